"""Floats lose the ends of a range and the last digits of data. Neither changes a trusted result."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, codes, draws_of, run_mcmc
from scipy import special, stats

from langevin_ppl import (
    InputError,
    Langevin,
    LangevinWarning,
    LogDensity,
    diagnose,
    fit_map,
    fit_mle,
    sample_posterior,
)

pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
S, slow = numpyro.sample, pytest.mark.slow


def all_successes(trials):
    S("y", dist.Binomial(trials, S("p", dist.Beta(0.05, 0.05))), obs=trials)


@pytest.mark.parametrize("x", [-200.0, -20.0, 0.3, 15.0, 200.0])
def test_the_density_is_exact_far_into_the_ends(x):
    def model():
        S("a", dist.Beta(0.05, 0.1))
        S("b", dist.Dirichlet(np.array([0.05, 0.1])))
        S("c", dist.Gamma(0.01, 1.0))

    share = -0.05 * np.logaddexp(0, -x) - 0.1 * np.logaddexp(0, x) - special.betaln(0.05, 0.1)
    exact = 2 * share - 0.01 * abs(x) - np.exp(-abs(x)) - special.gammaln(0.01)
    value, gradient = LogDensity(model, jacobian=True).value_and_grad([x, x, -abs(x)])
    np.testing.assert_allclose(value, exact, atol=1e-3)
    np.testing.assert_allclose(gradient[:2], 0.05 - 0.15 * special.expit(x), atol=1e-4)


@pytest.mark.sweep
@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=slow) for x in (1, 2))])
def test_small_beta_shapes(seed):
    alone, seen = (sample_posterior(all_successes, np.array(n), seed=seed) for n in (0, 5))
    assert_mean(alone.samples["p"], 0.5)
    assert_mean(seen.samples["p"] < 0.99, stats.beta.cdf(0.99, 5.05, 0.05))


@slow
def test_small_dirichlet_shapes_under_mcmc():
    kernel = Langevin(lambda: S("w", dist.Dirichlet(np.full(4, 0.05))))
    mcmc = run_mcmc(kernel, num_chains=4, chain_method="vectorized", num_samples=3000)
    assert diagnose(mcmc).ok
    assert_moments(draws_of(mcmc)["w"], 0.25, np.sqrt(0.25 * 0.75 / 1.2))


@pytest.mark.parametrize(
    ("model", "lost"),
    [
        (lambda: S("p", dist.Kumaraswamy(1.0, 0.05)), "the density"),
        pytest.param(lambda: S("p", dist.InverseGamma(0.01, 0.01)), "the density", marks=slow),
        pytest.param(
            lambda: numpyro.deterministic("odds", -jnp.log1p(-S("p", dist.Beta(1, 0.05)))),
            "'odds'",
            marks=slow,
        ),
    ],
)
def test_mass_that_no_float_holds_fails_the_verdict(model, lost):
    with pytest.warns(LangevinWarning, match=f"end of its range.*{lost} is wrong"):
        assert "low_precision" in codes(sample_posterior(model).diagnosis)


NOISE = 10 * np.random.default_rng(0).normal(size=100)
TIMES = 1.7e9 + np.linspace(0, 3e7, 100).round()


def delayed(t, y):
    S("y", dist.Normal(jnp.asarray(t) + 5, S("s", dist.HalfNormal(100))), obs=y)


def latent_delay(t, y):
    S("y", dist.Normal(t + S("delay", dist.Normal(0, 100)), S("s", dist.HalfNormal(100))), obs=y)


@pytest.mark.parametrize("model", [delayed, pytest.param(latent_delay, marks=slow)])
def test_data_that_float32_would_round_are_sampled_in_float64(model, tmp_path):
    arguments, file = (model, TIMES, TIMES + 5 + NOISE), tmp_path / "run.npz"
    posterior = sample_posterior(*arguments, checkpoint=file)
    assert posterior.settings["precision"] == "float64" and not jax.config.jax_enable_x64
    assert posterior.samples["s"].mean() == pytest.approx(NOISE.std(), rel=0.03)
    assert (posterior.predict()["y"] - TIMES).std() == pytest.approx(NOISE.std(), rel=0.05)
    resumed = sample_posterior(*arguments, checkpoint=file)
    np.testing.assert_array_equal(resumed.samples["s"], posterior.samples["s"])


@pytest.mark.parametrize(
    ("fit", "kind"), [(fit_map, float), pytest.param(fit_mle, int, marks=slow)]
)
def test_point_estimates_keep_the_digits_too(fit, kind):
    noise = NOISE.round()
    estimate = fit(delayed, TIMES.astype(kind), (TIMES + 5 + noise).astype(kind))
    assert estimate.params["s"] == pytest.approx(np.sqrt(np.mean(noise**2)), rel=1e-3)


def held_in_float32(array):
    """As an earlier run of NUTS holds its data."""
    program = jax.jit(lambda x: x + array)
    program(1.0)
    return program


def test_each_precision_has_its_own_copy_of_an_argument():
    def model(times):
        S("y", dist.Normal(1.7e9 + S("delay", dist.Normal()), 1), obs=times)

    times = np.full(2, 1.7e9 + 5)
    _program = held_in_float32(times)
    with jax.enable_x64(True):
        assert LogDensity(model, times).gradient([0.0]) == pytest.approx(10)


# These two clear JAX's caches, which the quick tests share.
@pytest.mark.full
@pytest.mark.parametrize("convert", [jnp.asarray, np.asarray])
def test_data_are_not_left_rounded_by_an_earlier_program(convert):
    def model():
        S("y", dist.Normal(1.7e9 + S("delay", dist.Normal(0, 100)), 1), obs=convert(times))

    times = 1.7e9 + np.linspace(0, 10, 50)
    _program = held_in_float32(times)
    assert_mean(sample_posterior(model).samples["delay"], 5.0)


@pytest.mark.full
def test_effects_are_integrated_out_of_data_that_an_earlier_program_holds():
    def model():
        S(
            "y",
            dist.Normal(S("a", dist.Normal(0, S("s", dist.HalfNormal(5))).expand([9])), 1),
            obs=y,
        )

    y = np.linspace(-4, 4, 9)
    _program = held_in_float32(y)
    assert fit_mle(model).params["s"] == pytest.approx(np.sqrt(y.var() - 1), rel=1e-3)


def test_mcmc_refuses_such_data():
    with pytest.raises(InputError, match="enable_x64"):
        run_mcmc(Langevin(delayed), TIMES, TIMES + 5 + NOISE)


def test_large_data_with_large_noise_stay_in_float32():
    posterior = sample_posterior(delayed, TIMES / 1000, TIMES / 1000 + 5 + NOISE)
    assert posterior.settings["precision"] == "float32"
