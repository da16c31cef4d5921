"""One test for each thing that `_compat` assumes of JAX and NumPyro.

If one fails after an upgrade, mend the function that it names; nothing else should need to change.
"""

import ast
import functools
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, Gibbs

import langevin_ppl
from langevin_ppl import ULA
from langevin_ppl._compat import (
    compiling,
    dataflow,
    degrees,
    jax_internals,
    jaxprs,
    lookups,
    numpyro_internals,
)


def test_is_traced_is_tracing_and_eagerly():
    def inside(x):
        with jax_internals.eagerly():
            assert not jax_internals.is_tracing()
            assert float(jnp.ones(2).sum()) == 2
        assert jax_internals.is_tracing()
        assert jax_internals.is_traced({"x": x})

    jax.eval_shape(inside, 1.0)
    assert not jax_internals.is_tracing()
    assert not jax_internals.is_traced(jnp.ones(1), 1.0)


def test_process_allgather():
    assert np.asarray(jax_internals.process_allgather(np.arange(3))).tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("hasty", [False, True])
def test_quick_jit_runs_alone_and_inside_a_trace(hasty):
    double = functools.partial(compiling.quick_jit(lambda x: 2 * x), hasty=hasty)
    assert double(3.0) == jax.jit(double)(3.0) == jax.jit(lambda: double(3.0))() == 6


def test_quick_jit_finishes_batches_of_factorisations_side_by_side():
    """Without its option for the scheduler, this hangs on two cores under JAX 0.10."""
    code = """
import jax, numpy as np
from langevin_ppl._compat.compiling import quick_jit
def total(A):
    solve = jax.scipy.linalg.solve_triangular
    return sum(solve(jax.numpy.linalg.cholesky(k * A), A, lower=True).sum() for k in range(1, 7))
gradient = quick_jit(jax.grad(total))
for _ in range(50):
    gradient(np.tile(np.eye(15), (64, 1, 1))).block_until_ready()
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=300, check=False).returncode == 0


def test_largest_lapack_call():
    programs = (jax.make_jaxpr(f)(np.eye(2)).jaxpr for f in (jax.numpy.linalg.inv, jax.numpy.exp))
    assert list(map(jaxprs.largest_lapack_call, programs)) == [2**3, 0]


@pytest.mark.parametrize(
    ("function", "work"),
    [
        (jnp.exp, 100),
        (jax.jit(lambda x: x @ x), 1000),
        (lambda x: jax.lax.scan(lambda y, _: (jnp.sin(y), None), x, length=7)[0], 700),
        (lambda x: jax.lax.while_loop(lambda y: y.sum() > 1, jnp.sin, x), np.inf),
    ],
)
def test_work_of(function, work):
    assert jaxprs.work_of(jax.make_jaxpr(function)(np.ones((10, 10))).jaxpr) == work


def test_dataflow_follows_an_argument_through_a_call_and_a_scan():
    def function(values):
        steps = jax.numpy.exp(values["scale"]) * values["z"]
        return jax.numpy.cumsum(steps), jax.lax.scan(lambda x, step: (x + step,) * 2, 0.0, steps)[1]

    given = {"scale": np.float32(0), "unused": np.float32(1), "z": np.ones(3, np.float32)}
    program = dataflow.Program(function, given)
    images = program.affine_images(program.results, "z")
    assert [(images[x].mixing, images[x].scalings) for x in program.results] == [("chain", 1)] * 2
    steps = program.part(program.last_scalings(images))
    assert steps.arguments == {"scale", "z"} and steps.function(given)[0].tolist() == [1, 1, 1]


def test_without_constants_and_evaluate():
    data = np.arange(3.0, dtype=np.float32)
    closed = jax.make_jaxpr(lambda x: x @ data)(data)
    assert len(closed.consts) == 1, "arrays that a function closes over are no longer constants"
    assert jaxprs.evaluate(jaxprs.without_constants(closed), [data + 1], data)[0] == 8


def test_structure_of_and_has_while():
    def program(function):
        return jax.make_jaxpr(function)(1.0).jaxpr

    def structure(scale):
        return jaxprs.structure_of(program(lambda x: jax.nn.relu(scale * x)))

    assert structure(2.0) == structure(2.0), "a library's derivative rule is no longer recognised"
    assert structure(2.0) != structure(3.0)
    halve = jax.jit(lambda x: jax.lax.while_loop(lambda y: y > 1, lambda y: y / 2, x))
    assert jaxprs.has_while(program(halve))
    assert not jaxprs.has_while(program(jnp.sin))


def test_used_arguments():
    used = jaxprs.used_arguments(lambda a, b: a["y"] * np.ones(2), {"x": 1.0, "y": 2.0}, 3.0)
    assert used == ({"x": False, "y": True}, False)


@pytest.mark.parametrize(
    ("function", "degree"),
    [
        (lambda x: jnp.concatenate([x, 2 * x[::-1]]).sum(), 1),
        (lambda x: jax.jit(jnp.square)(x).sum() + x @ x + (x**2).sum(), 2),
        (lambda x: jnp.logaddexp(0.0, x).sum(), 2),
        (lambda x: jnp.exp(x).sum(), np.inf),
    ],
)
def test_interpret_knows_the_primitives(function, degree):
    x = jnp.ones(3)
    found = degrees.interpret(
        jax.make_jaxpr(function)(x), [degrees.Polynomial(x, 1)], jax.nn.softplus
    )
    assert found[0].degree == degree


def test_scan_step_and_was_scanned():
    steps = {}

    def model():
        numpyro.sample("outside", dist.Normal())
        scan(lambda x, _: (numpyro.sample("inside", dist.Normal(x)), None), 0.0, None, length=3)

    def look(site):
        if site["type"] == "sample":
            steps[site["name"]] = (
                steps.get(site["name"]) or numpyro_internals.scan_step(site) is not None
            )

    trace = handlers.trace(
        handlers.substitute(handlers.seed(model, 0), substitute_fn=look)
    ).get_trace()
    assert steps == {"outside": False, "inside": True}
    assert {name: numpyro_internals.was_scanned(trace[name]) for name in steps} == steps


def test_plate_sizes_and_choose_rows():
    class Choose(numpyro.primitives.Messenger):
        def process_message(self, message):
            if message["type"] == "plate":
                assert numpyro_internals.plate_sizes(message) == (10, 5)
                numpyro_internals.choose_rows(message, jnp.array([3, 4]))

    def model():
        with numpyro.plate("rows", 10, subsample_size=5) as rows:
            numpyro.sample("y", dist.Normal(), obs=rows)

    site = handlers.trace(Choose(model)).get_trace()["y"]
    assert (site["value"].tolist(), site["scale"]) == ([3, 4], 5)


def test_enumerated_log_density_and_axis_names():
    def model():
        def step(state, y):
            state = numpyro.sample("state", dist.Bernoulli(0.25 + state / 2))
            numpyro.sample("y", dist.Bernoulli(0.25 + state / 2), obs=y)
            return state, None

        numpyro.sample("apart", dist.Bernoulli(0.5), obs=1)
        scan(step, 0, jnp.ones(2))

    total, trace = numpyro_internals.enumerated_log_density(model, -1, lambda model: model)
    forward, chance = np.array([1.0, 0.0]), np.array([[0.75, 0.25], [0.25, 0.75]])
    assert np.exp(total) == pytest.approx(((forward @ chance * chance[1]) @ chance @ chance[1]) / 2)
    assert "state" in numpyro_internals.axis_names(trace["y"]).values()
    assert not any("PREV" in axis for axis in numpyro_internals.axis_names(trace["state"]).values())
    assert not numpyro_internals.axis_names(trace["apart"])


def test_find_lookups_and_watch():
    g = np.array([0, 3])

    def function(a):
        steps = jax.lax.scan(lambda total, i: (total + a[i], None), 0.0, g)[0]
        return a[g], jnp.take(a, g), a.at[g].add(1), steps, a.at[g].get(mode="clip"), a[a.argmax()]

    closed = jax.make_jaxpr(function)(jnp.ones(3))
    jaxpr = jaxprs.without_constants(closed)
    found = lookups.find_lookups(jaxpr, len(closed.consts))
    assert [x.kind for x in found] == ["clamps", "clamps", "fills", "drops"]
    assert all(x.sizes == (3,) and __file__ in dict(x.stack) for x in found)
    paths = dict.fromkeys(x.path for x in found)
    results, extremes = lookups.watch(jaxpr, closed.consts, [jnp.ones(3)], paths)
    assert [(low.item(), high.item()) for low, high in extremes.values()] == [(0, 3)] * 4
    assert results[3] == 2


def test_outline_of():
    def outline(scale):
        return jaxprs.outline_of(jax.make_jaxpr(jax.jit(lambda x: scale * x))(1.0).jaxpr)

    assert outline(2.0) == outline(2.0) != outline(3.0)


def test_mask_of():
    masked = dist.Normal(np.zeros(2)).mask(np.array([True, False])).expand([3, 2])
    assert np.broadcast_to(numpyro_internals.mask_of(masked), (3, 2)).sum(0).tolist() == [3, 0]


def test_stands_for_a_prior():
    found = {}

    def look(site):
        if site["type"] == "sample" and site["is_observed"]:
            found[site["name"]] = numpyro_internals.stands_for_a_prior(site)

    @handlers.reparam(config={"t": numpyro.infer.reparam.CircularReparam()})
    def model():
        numpyro.factor("own", numpyro.sample("t", dist.VonMises(0.0, 1.0)))

    handlers.substitute(handlers.substitute(model, {"t_unwrapped": 0.0}), substitute_fn=look)()
    assert found == {"t_factor": True, "own": False}


def test_plain_name_and_axis_positions():
    def model():
        def step(state, _):
            return numpyro.sample("z", dist.Bernoulli(0.25 + state / 2)), None

        scan(step, 0, None, length=3)

    def run():
        trace = numpyro_internals.enumerated_log_density(model, -1, lambda model: model)[1]
        assert [*map(numpyro_internals.plain_name, trace)] == [("z", 1), ("z", 0)]
        assert [*map(numpyro_internals.axis_positions, trace.values())] == [(-1, None), (-2, -3)]

    jax.eval_shape(run)


def pair(scale=1.0, *, shift=0.0):
    numpyro.sample("a", dist.Normal(shift, scale))
    numpyro.sample("b", dist.Normal())


def test_model_arguments_and_resumable_kernel(monkeypatch):
    mcmc = MCMC(ULA(pair, step_size=0.1), num_warmup=1, num_samples=2, progress_bar=False)
    mcmc.warmup(jax.random.key(0), 2.0, shift=1.0)
    monkeypatch.setattr(ULA, "init", lambda *_, **__: pytest.fail("MCMC tuned again on resuming"))
    mcmc.run(jax.random.key(0), 3.0, shift=4.0)
    assert numpyro_internals.model_arguments(mcmc) == ((3.0,), {"shift": 4.0})


def test_gibbs_passes_the_other_blocks_under_its_keyword(monkeypatch):
    def init(self, key, num_warmup, init_params, model_args, model_kwargs):
        assert set(model_kwargs[numpyro_internals.GIBBS_SITES_KWARG]) == {"b"}
        raise StopIteration

    monkeypatch.setattr(ULA, "init", init)
    with pytest.raises(StopIteration):
        Gibbs([(ULA(pair), ["a"]), (NUTS(pair), None)]).init(jax.random.key(0), 1, None, (), {})


def test_is_prng_key():
    for key in (jax.random.key(0), jax.random.PRNGKey(0)):
        assert numpyro_internals.is_prng_key(key)
        assert not numpyro_internals.is_prng_key(jax.random.split(key, 2))


def test_no_private_key_of_a_site_is_read_elsewhere():
    """Ruff bans the unstable modules. It cannot see `site["_private"]` or `site.get(...)`."""
    for path in Path(langevin_ppl.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_get = isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "get"
            key = node.args[0] if is_get and node.args else getattr(node, "slice", None)
            private = isinstance(key, ast.Constant) and str(key.value).startswith("_")
            assert not private or "_compat" in path.parts or key.value == "__name__", path
