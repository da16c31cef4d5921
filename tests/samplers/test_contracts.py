"""One table of kernels through everything that NumPyro's `MCMC` lets a user do."""

import pickle
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, draws_of, run_mcmc
from numpyro.infer import MCMC, NUTS, Gibbs, init_to_median, init_to_value
from numpyro.infer.mcmc import MCMCKernel
from scipy import special, stats

from langevin_ppl import MALA, SGLD, ULA, InputError, Langevin, diagnose
from langevin_ppl.diagnostics.adapter import groups_of, import_arviz


def kernels(*classes, quick=(Langevin,)):
    """Each takes seconds to compile. ULA and MALA share most of their code with Langevin."""
    later = {ULA: pytest.mark.full, MALA: pytest.mark.full}
    rows = [
        pytest.param(x, marks=[] if x in quick else later.get(x, pytest.mark.slow)) for x in classes
    ]
    return pytest.mark.parametrize("kernel", rows)


ALL = Langevin, ULA, MALA, SGLD
every_kernel = kernels(*ALL)
# SGLD needs a model with rows and no discrete site.
full_gradient = kernels(Langevin, ULA, MALA)
pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
Y = np.random.default_rng(0).normal(3.0, 2.0, 200).astype(np.float32)
LONG = {"num_samples": 20_000}


def normal_model(y):
    variance = numpyro.sample("variance", dist.InverseGamma(3.0, 2.0))
    sd = numpyro.deterministic("sd", jnp.sqrt(variance))
    mean = numpyro.sample("mean", dist.Normal(0.0, 10 * sd))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(mean, sd), obs=y)


def assert_conjugate(draws, y=Y):
    count, precision = len(y), len(y) + 0.01
    centre = y.sum(dtype=float) / precision
    variance = stats.invgamma(3 + count / 2, scale=2 + (np.sum(y**2.0) - precision * centre**2) / 2)
    assert_moments(draws["variance"], variance.mean(), variance.std())
    assert_moments(draws["mean"], centre, np.sqrt(variance.mean() / precision))


@pytest.mark.parametrize(
    "kernel", [ALL[0], *(pytest.param(x, marks=pytest.mark.slow) for x in ALL[1:])]
)
def test_sequential_chains_fields_summary_arviz_and_verdict(kernel, capsys):
    fields = ("potential_energy", "accept_prob", "num_steps", "adapt_state.step_size", "z.variance")
    fields += ("energy", "mean_accept_prob", "z_grad", "adapt_state.inverse_mass_matrix")
    options = {"num_chains": 2, "chain_method": "sequential", "thinning": 2}
    mcmc = run_mcmc(kernel(normal_model), Y, run={"extra_fields": fields}, **options, **LONG)
    draws, extra = draws_of(mcmc), mcmc.get_extra_fields(group_by_chain=True)
    assert isinstance(mcmc.sampler, MCMCKernel)
    assert draws["mean"].shape == extra["diverging"].shape == (2, 10_000)
    assert_conjugate(draws)
    np.testing.assert_allclose(draws["sd"] ** 2, np.exp(extra["z.variance"]), rtol=1e-5)
    assert_mean(extra["z_grad"]["mean"], 0.0)
    assert np.mean(extra["accept_prob"]) == pytest.approx(0.574 if kernel is MALA else 1, abs=0.08)

    mcmc.print_summary()
    assert "variance" in capsys.readouterr().out
    groups = groups_of(import_arviz().from_numpyro(mcmc, log_likelihood=False))
    np.testing.assert_allclose(groups["posterior"]["mean"], draws["mean"])
    np.testing.assert_allclose(groups["sample_stats"]["lp"], -np.asarray(extra["potential_energy"]))
    diagnosis = diagnose(mcmc)
    assert diagnosis.ok, diagnosis.problems
    assert diagnosis.bias.status == ("exact" if kernel is MALA else "small")


@every_kernel
def test_vectorized_chains_see_new_data(kernel):
    options = {"num_chains": 3, "chain_method": "vectorized", "jit_model_args": True}
    mcmc = run_mcmc(kernel(normal_model), Y, **options)
    assert_conjugate(draws_of(mcmc))
    mcmc.run(jax.random.key(1), Y + 10)
    assert_conjugate(draws_of(mcmc), Y + 10)


@pytest.mark.slow
@every_kernel
def test_chains_mapped_by_a_callable(kernel):
    y = 1000 * Y
    mcmc = run_mcmc(kernel(normal_model), y, num_chains=2, chain_method=jax.vmap, **LONG)
    assert_conjugate(draws_of(mcmc), y)


@pytest.mark.sweep
@kernels(*ALL, quick=[])
def test_tuning_is_staged_out_when_the_data_are_traced(kernel):
    @jax.jit
    def sample(y):
        return run_mcmc(kernel(normal_model), y, **LONG).get_samples(group_by_chain=True)

    assert_conjugate(jax.device_get(sample(1000 * Y)), 1000 * Y)


@pytest.mark.slow
@every_kernel
def test_warm_up_pickle_and_continue_on_new_data(kernel):
    mcmc = MCMC(kernel(normal_model), num_warmup=50, progress_bar=False, **LONG)
    key = jax.random.PRNGKey(0)
    mcmc.warmup(key, Y, collect_warmup=True)
    warm_up, tuning = draws_of(mcmc)["mean"][0], mcmc.post_warmup_state.adapt_state
    mcmc = pickle.loads(pickle.dumps(mcmc))
    mcmc.run(key, Y)
    assert mcmc.last_state.adapt_state.step_size == tuning.step_size
    assert mcmc.last_state.i == 20_050
    assert_conjugate(draws_of(mcmc))
    moves = [np.diff(x[:50]) for x in (warm_up, draws_of(mcmc)["mean"][0])]
    assert abs(np.corrcoef(moves)[0, 1]) < 0.6

    mcmc.post_warmup_state = mcmc.last_state
    changed = 1.2 * Y + 0.3
    mcmc.run(mcmc.last_state.rng_key, changed)
    assert_conjugate({name: x[:, 1000:] for name, x in draws_of(mcmc).items()}, changed)


@every_kernel
def test_progress_bar(kernel, monkeypatch, capsys):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    mcmc = run_mcmc(kernel(normal_model), Y, progress_bar=True, num_samples=200)
    assert "300/300" in capsys.readouterr().err
    assert abs(draws_of(mcmc)["mean"].mean() - Y.mean()) < 0.5


@full_gradient
def test_potential_fn_with_a_pytree(kernel):
    def potential(z):
        return jnp.sum((z["a"][0] - 1) ** 2) / 2 + (z["b"] / 10) ** 2 / 2

    start = {"a": (np.zeros(2),), "b": 1}
    mcmc = run_mcmc(kernel(potential_fn=potential), run={"init_params": start}, **LONG)
    assert_moments(draws_of(mcmc)["a"][0], 1.0, 1.0)
    assert_moments(draws_of(mcmc)["b"], 0.0, 10.0)


@pytest.mark.sweep
@kernels(*ALL, quick=[])
def test_gibbs_block(kernel):
    other = NUTS(normal_model) if kernel is Langevin else MALA(normal_model, step_size=0.015)
    blocks = [(kernel(normal_model), ["variance"]), (other, None)]
    assert_conjugate(draws_of(run_mcmc(Gibbs(blocks), Y, num_warmup=200, **LONG)))


@kernels(*ALL, quick=ALL)
def test_gibbs_refuses_a_support_set_by_another_block(kernel):
    def model():
        numpyro.sample("below", dist.Uniform(0, numpyro.sample("top", dist.Exponential())))

    with pytest.raises(InputError, match=r"'below'.*'top'"):
        run_mcmc(Gibbs([(kernel(model), ["below"]), (ULA(model), None)]))


@pytest.mark.sweep
@pytest.mark.slow
@every_kernel
def test_parallel_chains_on_two_devices(kernel):
    script = f"""
import sys; sys.path[:0] = {sys.path!r} + [{__file__.rpartition("test_")[0]!r}]
import numpyro; numpyro.set_host_device_count(2)
from test_contracts import *
mcmc = run_mcmc(
    {kernel.__name__}(normal_model), 1000 * Y, num_chains=2, chain_method="parallel", **LONG
)
assert mcmc.chain_method == "parallel"
assert_conjugate(draws_of(mcmc), 1000 * Y)
assert diagnose(pickle.loads(pickle.dumps(mcmc))).ok
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def skewed():
    numpyro.sample("x", dist.Gamma(np.full(3, 0.5), 1.0))


@pytest.mark.parametrize("given", [None, 1, 7])
def test_a_draw_takes_several_steps_where_they_are_short(given):
    kernel = Langevin(skewed, steps_per_draw=given)
    mcmc = run_mcmc(kernel, run={"extra_fields": ("num_steps",)}, num_samples=12_000)
    length = np.sqrt(2 * mcmc.last_state.adapt_state.step_size)
    assert length < 0.8
    gradients = mcmc.get_extra_fields()["num_steps"]
    # Whole trajectories, each of which lasts about 1.1, come as near to a time of 4 as they can.
    is_near = abs(gradients.mean() * length - 4) < 0.55 + length / 2
    assert np.median(gradients) == given if given else is_near
    assert_mean(np.log(draws_of(mcmc)["x"]), special.digamma(0.5), bias=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_mapped_chains_with_unequal_steps_get_fresh_noise(generator):
    kernel = Langevin(lambda: numpyro.sample("x", dist.Normal()))
    state = kernel.init(jax.random.split(jax.random.key(0, impl=generator), 2), 0)
    tuning = state.adapt_state._replace(step_size=jnp.array([1.0, 0.02]))

    def draw(state, _):
        state = jax.vmap(lambda state: kernel.sample(state, (), {}))(state)
        return state, state.z["x"]

    draws = jax.lax.scan(draw, state._replace(adapt_state=tuning), length=3000)[1]
    assert_moments(draws.T[1:], 0.0, 1.0, bias=0)


def with_idle_rows(x):
    """Rows that tell nothing, so that SGLD can take the model."""
    with numpyro.plate("rows", 50):
        numpyro.sample("y", dist.Normal(0 * x), obs=0.0)


def two_modes():
    even = dist.Categorical(np.ones(2) / 2)
    with_idle_rows(numpyro.sample("x", dist.MixtureSameFamily(even, FAR_APART)))


FAR_APART = dist.Normal(np.array([-8.0, 8.0]), 0.5)


@every_kernel
def test_a_given_start_is_kept_to(kernel):
    state = kernel(two_modes).init(jax.random.key(0), 10, {"x": -7.0}, (), {})
    assert state.z["x"] == -7
    pinned = kernel(two_modes, init_strategy=init_to_value(values={"x": 7.0}))
    assert_moments(draws_of(run_mcmc(pinned, **LONG))["x"], 8.0, 0.5)


@every_kernel
def test_another_init_strategy(kernel):
    # A tuned kernel shows where tuning ended, so the start is seen in the mode that it finds.
    def model():
        uneven = dist.Normal(np.array([0.0, 300.0]), 1.0)
        x = numpyro.sample(
            "x", dist.MixtureSameFamily(dist.Categorical(np.array([1e-9, 1])), uneven)
        )
        with_idle_rows(x)

    state = kernel(model, init_strategy=init_to_median).init(jax.random.key(0), 0, None, (), {})
    assert abs(state.z["x"] - 300) < 5


@kernels(ULA, MALA, SGLD, quick=ALL)
def test_a_fixed_step_begins_where_its_init_strategy_says(kernel):
    fixed = kernel(normal_model, step_size=1e-3, init_strategy=init_to_median(num_samples=999))
    state = fixed.init(jax.random.key(0), 0, None, (Y,), {})
    assert np.exp(state.z["variance"]) == pytest.approx(stats.invgamma(3, scale=2).median(), 0.1)


@full_gradient
def test_discrete_sites_are_enumerated(kernel):
    def model():
        x = numpyro.sample("x", dist.Normal())
        label = numpyro.sample("label", dist.Bernoulli(0.3), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Normal(x + label), obs=1.0)

    weight = 0.3 / (0.3 + 0.7 * np.exp(-0.25))
    draws = draws_of(run_mcmc(kernel(model), **LONG))
    assert set(draws) == {"x"}
    assert_moments(draws["x"], (1 - weight) / 2, np.sqrt(0.5 + weight * (1 - weight) / 4))


@pytest.mark.slow
@every_kernel
def test_a_support_given_by_the_data_follows_them(kernel):
    def model(top):
        with_idle_rows(numpyro.sample("x", dist.Uniform(0, top)))

    mcmc = run_mcmc(kernel(model), 1.0, jit_model_args=True, **LONG)
    mcmc.run(jax.random.key(1), 100.0)
    assert_moments(draws_of(mcmc)["x"], 50.0, 100 / np.sqrt(12))


def test_a_given_mass_matrix_preconditions_a_fixed_step():
    def model():
        numpyro.sample("a", dist.Normal(0, 100.0))
        numpyro.sample("b", dist.Normal(0, 0.01))

    blocks = {("b", "a"): np.array([1e-4, 1e4])}
    draws = draws_of(run_mcmc(ULA(model, step_size=0.5, inverse_mass_matrix=blocks)))
    assert_moments(draws["a"], 0.0, 100 * np.sqrt(4 / 3), bias=0)
    assert_moments(draws["b"], 0.0, 0.01 * np.sqrt(4 / 3), bias=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Langevin, "exactly one"),
        (partial(Langevin, normal_model, jnp.sum), "exactly one"),
        (partial(Langevin, normal_model, tolerance=-1), "tolerance=-1"),
        (partial(Langevin, normal_model, steps_per_draw=0), "steps_per_draw=0"),
        (partial(Langevin, normal_model, init_strategy="median"), "init_strategy='median'"),
        (partial(ULA, normal_model, step_size=float("nan")), "step_size=nan"),
        (partial(MALA, normal_model, target_accept_prob=1.0), "between 0 and 1"),
        (partial(SGLD, normal_model, batch_size=0.5), "batch_size=0.5"),
        (partial(SGLD, normal_model, batch_size=500), "batch_size=500"),
        (partial(Langevin, potential_fn=jnp.sum), "init_params"),
        (partial(Langevin, normal_model, inverse_mass_matrix=np.ones(3)), r"shape \(3,\)"),
        (partial(Langevin, normal_model, inverse_mass_matrix=np.ones((2, 2))), "positive definite"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(InputError, match=message):
        run_mcmc(make(), Y)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"mean": 0.0}, "latent sites are"),
        ({"mean": 0.0, "variance": 0.0, "other": 1.0}, "other"),
        ({"mean": np.zeros(3), "variance": 0.0}, r"'mean'.*\(3,\)"),
        ({"mean": np.nan, "variance": 0.0}, "not finite at the given start"),
    ],
)
@kernels(*ALL, quick=ALL)
def test_bad_init_params(kernel, start, message):
    with pytest.raises(InputError, match=message):
        run_mcmc(kernel(normal_model), Y, run={"init_params": start})
