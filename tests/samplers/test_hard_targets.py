"""Densities on which samplers are known to go wrong: each is right, or says that it is not."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, codes, draws_of, run_mcmc
from numpyro.distributions import constraints

from langevin_ppl import (
    MALA,
    ULA,
    InputError,
    Langevin,
    LangevinWarning,
    LogDensity,
    diagnose,
    sample_posterior,
)
from langevin_ppl.density.gradients import BatchedPotential
from langevin_ppl.density.staging import Randomness
from langevin_ppl.optimize.search.modes import find_modes
from langevin_ppl.samplers.adaptation.mode_start import ModeStart, start_from_modes
from langevin_ppl.samplers.steps.preconditioner import Dense

may_doubt = pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
trusted = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
tuned = pytest.mark.parametrize("sampler", ["langevin", "ula"])


def flat(name):
    return numpyro.sample(name, dist.ImproperUniform(constraints.real, (), ()))


def test_an_unstable_step_names_the_iteration_and_a_stable_step():
    def model():
        numpyro.sample("x", dist.Normal(0, 0.01))

    advice = r"blew up at iteration 1: step_size=0.1 .* stable step is below 0.0002"
    with pytest.warns(LangevinWarning, match=advice) as caught:
        mcmc = run_mcmc(ULA(model, step_size=0.1), num_samples=200)
        draws_of(mcmc)
    assert len(caught) == 1
    assert "blew up at iteration 1" in diagnose(mcmc).problems[0]
    assert codes(diagnose(mcmc))[0] == "unstable_step"
    with pytest.warns(LangevinWarning, match=advice):
        posterior = sample_posterior(model, sampler=lambda model: ULA(model, step_size=0.1))
    assert not posterior.diagnosis.ok


@tuned
@trusted
def test_scales_eight_orders_apart(sampler):
    sds = np.array([1e-4, 1e4])
    posterior = sample_posterior(lambda: numpyro.sample("x", dist.Normal(0, sds)), sampler=sampler)
    assert_moments(posterior.samples["x"], 0.0, sds)


@tuned
@may_doubt
def test_the_step_recovers_at_a_wall_of_nan(sampler):
    def model():
        numpyro.factor("wall", 2 * jnp.log(1 - flat("x") ** 2))

    posterior = sample_posterior(model, sampler=sampler)
    assert np.all(np.abs(posterior.samples["x"]) < 1)
    assert posterior.settings["step_size"] > 1e-3
    if sampler == "langevin" or posterior.diagnosis.ok:
        assert_moments(posterior.samples["x"], 0.0, np.sqrt(1 / 7))


def bounded():
    numpyro.sample("gamma", dist.Gamma(0.5))
    numpyro.sample("beta", dist.Beta(0.5, 0.5))
    numpyro.sample("simplex", dist.Dirichlet(np.array([1.0, 2.0, 3.0])))
    numpyro.sample("correlation", dist.LKJ(2, 2.0))
    top = numpyro.sample("top", dist.Uniform(1, 2))
    numpyro.sample("below", dist.Uniform(0, top).expand([2]).to_event(1))


@pytest.mark.sweep
@pytest.mark.slow
@trusted
@pytest.mark.parametrize("sampler", ["langevin", "ula"])
def test_bounded_supports_are_trusted(sampler, float64):
    posterior = sample_posterior(bounded, sampler=sampler, target_ess=2000)
    assert_moments(posterior.samples["gamma"], 0.5, np.sqrt(0.5), bias=0.05)


@may_doubt
@pytest.mark.sweep
@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["langevin", "ula"])
def test_bounded_supports(sampler, float64):
    draws = sample_posterior(bounded, sampler=sampler, num_samples=40_000, thinning=10).samples
    assert_moments(draws["gamma"], 0.5, np.sqrt(0.5), bias=0.05)
    assert_moments(draws["beta"], 0.5, np.sqrt(1 / 8))
    shares = np.array([1, 2, 3]) / 6
    assert_moments(draws["simplex"], shares, np.sqrt(shares * (1 - shares) / 7))
    assert_moments(draws["correlation"][..., 0, 1], 0.0, np.sqrt(1 / 5))
    assert_moments(draws["below"], 0.75, np.sqrt(7 / 9 - 9 / 16))
    assert np.all(draws["gamma"] > 0)
    assert np.all((draws["below"] > 0) & (draws["below"] < draws["top"][..., None]))
    np.testing.assert_allclose(draws["simplex"].sum(-1), 1)


@trusted
def test_observations_that_bound_a_parameter():
    def model(y):
        top = numpyro.sample("top", dist.Pareto(y.max(), 8.0))
        numpyro.sample("y", dist.Uniform(0, top), obs=y)

    assert_mean(sample_posterior(model, np.array([0.5, 2.0])).samples["top"], 2 * 10 / 9, 0.01)


def mixture(weights, means):
    parts = dist.Normal(np.array(means), 0.3)
    numpyro.sample("x", dist.MixtureSameFamily(dist.Categorical(np.array(weights)), parts))


@pytest.mark.parametrize("seed", range(3))
@trusted
def test_a_negligible_mode_beside_the_starts_is_left(seed):
    posterior = sample_posterior(mixture, [1e-12, 1 - 1e-12], [-1.0, 5.0], seed=seed)
    assert_moments(posterior.samples["x"], 5.0, 0.3)


@may_doubt
def test_a_curved_main_mode_beats_a_round_one_beside_the_starts(float64):
    def model():
        x, y = flat("x"), flat("y")
        minor = -20 - (x**2 + y**2) / 2
        main = -((x - 9) ** 2) / 2 - (y - 2 * (x - 9) ** 2) ** 2 / 0.08
        numpyro.factor("modes", jnp.logaddexp(minor, main) - (jnp.abs(y) / 100) ** 2)

    posterior = sample_posterior(model, max_steps=20_000)
    assert not posterior.diagnosis.ok or abs(posterior.samples["x"].mean() - 9) < 0.2


def test_a_curved_main_mode_that_was_found_is_not_given_up_for_a_round_one(float64):
    def model():
        x, y = flat("x"), flat("y")
        minor = -20 - (x**2 + y**2) / 2
        main = -((x - 9) ** 2) / 2 - (y - 2 * (x - 9) ** 2) ** 2 / 0.08
        numpyro.factor("modes", jnp.logaddexp(minor, main))

    searched = np.vstack([np.ones((7, 2)), [9.1, 0.1]])
    fallback = ModeStart.at(np.zeros((4, 2)), Dense(np.eye(2)))
    potential = BatchedPotential(LogDensity(model))
    modes = find_modes(potential, searched)
    start = start_from_modes(potential, modes, fallback, True, Randomness(0))
    assert not start.from_mode
    np.testing.assert_allclose(start.position[:, 0], 9, atol=3)


def test_two_far_modes_are_not_trusted_without_jumps():
    with pytest.warns(LangevinWarning, match="separate modes"):
        sample_posterior(mixture, [0.3, 0.7], [-6.0, 6.0], max_steps=4000, sampler="langevin")
    with pytest.warns(LangevinWarning, match="2 modes"):
        mcmc = run_mcmc(Langevin(mixture, adjust=False), [0.3, 0.7], [-6.0, 6.0])
    assert "2 modes" in diagnose(mcmc).problems[0]
    assert codes(diagnose(mcmc))[0] == "missed_modes"


def funnel():
    numpyro.sample(
        "x", dist.Normal(np.zeros(9), jnp.exp(numpyro.sample("v", dist.Normal(0, 3)) / 2))
    )


@pytest.mark.full
@may_doubt
def test_a_deep_funnel_as_written_is_doubted_for_its_scale(float64):
    posterior = sample_posterior(funnel, reparameterize=False)
    findings = {finding.code: finding for finding in posterior.diagnosis.findings}
    assert findings["funnel"].sites[0] == "v"
    assert "write x in non-centred form" in findings["funnel"].remedy


def test_an_improper_posterior_is_not_trusted():
    def model():
        numpyro.sample("y", dist.Normal(flat("a") + flat("b")), obs=1.0)

    with pytest.warns(LangevinWarning):
        assert not sample_posterior(model, max_steps=4000).diagnosis.ok


@pytest.mark.slow
@trusted
def test_a_centred_hierarchy_far_from_the_starts(float64):
    y = np.random.default_rng(0).normal(4000, 500, 12)

    def model(y):
        mu = numpyro.sample("mu", dist.Normal(0, 1e5))
        tau = numpyro.sample("tau", dist.HalfNormal(1e5))
        theta = numpyro.sample("theta", dist.Normal(mu, tau).expand([12]))
        numpyro.sample("y", dist.Normal(theta), obs=y)

    # The groups are measured almost exactly, so mu has a Student t posterior with 10 degrees.
    sd = np.sqrt(np.sum((y - y.mean()) ** 2) / 12 / 8)
    assert_moments(sample_posterior(model, y).samples["mu"], y.mean(), sd)


@pytest.mark.parametrize(
    ("y", "message"),
    [([1.0, np.nan], r"'y' hold nan at index \[1\]"), ([1.0, -1.0], "'y' lie outside the support")],
)
def test_bad_observations_are_named(y, message):
    def model(y):
        numpyro.sample("y", dist.Gamma(2.0, numpyro.sample("rate", dist.Exponential())), obs=y)

    with pytest.raises(InputError, match=message):
        sample_posterior(model, np.array(y))


@pytest.mark.parametrize(
    ("mean", "sd"), [(1e4, 1e-3), pytest.param(1e8, 0.5, marks=pytest.mark.slow)]
)
def test_float64_takes_over_where_single_precision_is_not_enough(mean, sd):
    def model():
        numpyro.sample("x", dist.Normal(mean, sd))

    assert_moments(sample_posterior(model).samples["x"], mean, sd)
    with pytest.warns(LangevinWarning, match="float32 is not enough.*enable_x64"):
        run_mcmc(Langevin(model), num_samples=10)


@trusted
def test_rounded_energies_leave_langevin_right_and_only_a_fixed_mala_doubted():
    def model():
        numpyro.factor("as from ten million rows", jnp.float32(-1e7))
        numpyro.sample("x", dist.Normal().expand([3]))

    posterior = sample_posterior(model)
    assert_moments(posterior.samples["x"], 0.0, 1.0)
    assert posterior.settings["step_size"] > 0.1
    assert sample_posterior(model, sampler="mala").settings["precision"] == "float64"
    with pytest.warns(LangevinWarning, match="not enough for the accept test"):
        sample_posterior(model, sampler=lambda model: MALA(model, step_size=0.5), max_steps=2000)
