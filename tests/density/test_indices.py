"""An index that the data put out of range is an error everywhere, and no right model is refused."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import run_mcmc
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC

from langevin_ppl import (
    ULA,
    InputError,
    Langevin,
    LogDensity,
    compare_estimates,
    fit_map,
    fit_mle,
    sample_posterior,
)
from langevin_ppl.optimize import Objective, gradient_descent, stochastic_gradient_descent

G, Y = np.array([1, 1, 2, 2, 3, 3]), np.array([0.1, -0.1, 5.1, 4.9, 9.1, 8.9])
NAMED = "index 3 for an axis of size 3"


def groups(g, y=None, pick=lambda a, g: a[g], mask=True):
    a = numpyro.sample("a", dist.Normal(0, 10).expand([3]).to_event(1))
    with numpyro.plate("rows", len(g)), numpyro.handlers.mask(mask=mask):
        numpyro.sample("y", dist.Normal(numpyro.deterministic("mean", pick(a, g))), obs=y)


def picking(pick, g=G):
    return LogDensity(partial(groups, pick=pick), g, Y)


ENTRY_POINTS = {
    **{
        name: partial(sample_posterior, groups, G, Y, sampler=name)
        for name in ("langevin", "ula", "mala", "sgld", "nuts")
    },
    "mcmc": lambda: run_mcmc(Langevin(groups), G, Y),
    "mcmc vectorized": lambda: run_mcmc(
        Langevin(groups), G, Y, num_chains=2, chain_method="vectorized", jit_model_args=True
    ),
    "mcmc traced": lambda: run_mcmc(Langevin(groups), G, Y, num_chains=2, chain_method=jax.vmap),
    "map": lambda: fit_map(groups, jnp.asarray(G), Y),
    "mle": lambda: fit_mle(groups, G, Y),
    "gd": lambda: gradient_descent(LogDensity(groups, G, Y)),
    "sgd": lambda: stochastic_gradient_descent(LogDensity(groups, G, Y)),
    "loss": lambda: Objective.from_loss(lambda w, g, y: (w[g] - y) ** 2, G, Y, initial=np.zeros(3)),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_groups_counted_from_one(name):
    with pytest.raises(InputError, match=NAMED + r".*test_indices\.py.*\[g\].*subtract 1"):
        ENTRY_POINTS[name]()


def test_new_data_after_a_warm_up():
    mcmc = MCMC(ULA(groups, step_size=0.1), num_warmup=2, num_samples=2, progress_bar=False)
    mcmc.warmup(jax.random.key(0), G - 1, Y)
    with pytest.raises(InputError, match=NAMED):
        mcmc.run(jax.random.key(1), G, Y)


@pytest.mark.slow
def test_predictions_and_held_out_data():
    posterior = sample_posterior(groups, G - 1, Y)
    for arguments in [(G,), (G, Y)]:
        with pytest.raises(InputError, match=NAMED):
            posterior.predict(*arguments)
    with pytest.raises(InputError, match=NAMED):
        compare_estimates(posterior, fit_map(groups, G - 1, Y), held_out=(G, Y))
    predicted = posterior.predict(G, model_kwargs={"mask": G < 3})["y"]
    assert predicted[..., 2].mean() == pytest.approx(9, abs=0.3)


def stepwise(a, g):
    return jax.lax.scan(lambda total, i: (total + a[i], a[i]), 0.0, g)[1]


def by_counter(a, g):
    return jax.lax.scan(lambda i, _: (i + 1, a[jnp.asarray(g)[i]]), 0, length=len(g))[1]


def in_branch(limit, a, g):
    return jax.lax.map(lambda i: jax.lax.cond(i < limit, lambda: a[i], lambda: a[0]), g)


WRONG = {
    "take": jnp.take,
    "get": lambda a, g: a.at[g].get(),
    "scalar": lambda a, g: a[3] + 0 * g,
    "second axis": lambda a, g: jnp.stack([a, a])[0 * g, g],
    "rows of a matrix": lambda a, g: jnp.stack([a, a], 1)[g].sum(1),
    "table": lambda a, g: a[jnp.array([0, 1, 0])[g]],
    "vmap": lambda a, g: jax.vmap(lambda i: a[i])(g),
    "jit": jax.jit(lambda a, g: a[g]),
    "checkpoint": jax.checkpoint(lambda a, g: a[g]),
    "scan": stepwise,
    "counter": by_counter,
    "cond": partial(in_branch, 4),
    "segment sum": lambda a, g: a @ jax.ops.segment_sum(Y, g, 3) + 0 * g,
    "add": lambda a, g: a @ jnp.zeros(3).at[g].add(Y) + 0 * g,
    "unsigned": lambda a, g: a[g.astype(np.uint8)],
}


@pytest.mark.parametrize("name", WRONG)
def test_every_way_to_index(name):
    with pytest.raises(InputError, match=NAMED):
        picking(WRONG[name])
    if name != "scalar":
        picking(WRONG[name], G - 1)


RIGHT = {
    "negative": lambda a, g: a[-g],
    "clip": lambda a, g: a.at[g].get(mode="clip") + jnp.take(a, g, mode="clip"),
    "clip a step": lambda a, g: jax.lax.map(lambda i: a.at[i].get(mode="clip"), g),
    "wrap": lambda a, g: jnp.take(a, g, mode="wrap"),
    "fill": lambda a, g: a.at[g].get(mode="fill", fill_value=0),
    "fill and replace": lambda a, g: jnp.nan_to_num(jnp.take(a, g)),
    "where": lambda a, g: jnp.where(g < 3, a[g], 0),
    "where in a scan": lambda a, g: jnp.where(g < 3, stepwise(a, g), 0),
    "multiplied": lambda a, g: jnp.exp(a[g]) * (g < 3),
    "cond": partial(in_branch, 3),
    "latent": lambda a, g: a[g + jnp.floor(a[0]).astype(int)],
    "padded sum": lambda a, g: a @ jax.ops.segment_sum(Y, np.array([0, 1, 2, 3, 3, -1]), 3) + 0 * g,
    "library": lambda a, g: (
        jnp.interp(Y, a.sort(), a) + a[jnp.nonzero(jnp.asarray(g), size=3)[0]][0]
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_model_is_accepted(name):
    assert np.isfinite(picking(RIGHT[name])(np.full(3, 0.1)))


def test_masked_rows_may_hold_any_index_and_others_may_not():
    g = np.where(G == 3, 999, G)
    LogDensity(partial(groups, mask=g < 3), g, Y)
    with pytest.raises(InputError, match="index 999 for an axis of size 3"):
        LogDensity(partial(groups, mask=np.arange(6) < 5), g, Y)
    with pytest.raises(InputError, match="index -5 for an axis of size 3"):
        LogDensity(groups, G - 6, Y)
    LogDensity(groups, G, Y, check=False)


def test_one_row_among_many():
    g = np.arange(300_000) % 3
    g[7] = 3
    with pytest.raises(InputError, match=NAMED):
        LogDensity(lambda y: groups(g, y), np.zeros(len(g)))


def test_a_site_that_is_only_reported():
    def model():
        numpyro.deterministic("new", numpyro.sample("a", dist.Normal(np.zeros(3)))[G])

    with pytest.raises(InputError, match=NAMED):
        LogDensity(model)


def test_numpyro_scan_and_enumerated_states():
    def chain(states, shift):
        a = numpyro.sample("a", dist.Normal(np.zeros(3)).to_event(1))

        def step(_, row):
            z = numpyro.sample("z", dist.Categorical(jnp.ones(states) / states))
            numpyro.sample("y", dist.Normal(a[z] + a[row[0]]), obs=row[1])
            return None, None

        scan(step, None, (jnp.asarray(G - shift), jnp.asarray(Y)))

    LogDensity(chain, 3, 1)
    for arguments in [(4, 1), (3, 0)]:
        with pytest.raises(InputError, match=NAMED):
            LogDensity(chain, *arguments)


@pytest.mark.parametrize("masked", [False, True])
def test_new_data_of_the_same_shape_compile_nothing(masked, caplog):
    def build(g):
        LogDensity(partial(groups, mask=g < 3), g, Y)

    build(G - 1 + masked)
    with jax.log_compiles():
        build(G[::-1] - 1 + masked)
    assert "Compiling" not in caplog.text
