"""The search covers the whole prior, and a result that rests on an unfinished one is doubted."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, draws_of, run_mcmc
from scipy import special

from langevin_ppl import Langevin, LangevinWarning, LogDensity, fit_map, fit_mle, sample_posterior
from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.density.prior_points import prior_points
from langevin_ppl.optimize.modes.lines import minima_along
from langevin_ppl.optimize.modes.survey import Survey
from langevin_ppl.optimize.search.modes import find_modes, random_starts
from langevin_ppl.optimize.search.quasi_newton import sparing

pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
S, slow = numpyro.sample, pytest.mark.slow
DAYS = np.arange(365.0)
WEEKLY = np.sin(2 * np.pi * DAYS / 7) + 0.5 * np.random.default_rng(0).normal(size=365)


def weekly():
    period = S("period", dist.Uniform(2, 100))
    S("y", dist.Normal(jnp.sin(2 * np.pi * DAYS / period), 0.5), obs=WEEKLY)


def weekly_truth():
    periods = np.linspace(6.98, 7.02, 2001)
    squares = ((WEEKLY - np.sin(2 * np.pi * DAYS / periods[:, None])) ** 2).sum(1)
    weights = special.softmax(-2 * squares)
    return weights @ periods, np.sqrt(weights @ periods**2 - (weights @ periods) ** 2)


def far_apart():
    weights = dist.Categorical(np.array([0.3, 0.7]))
    return S("x", dist.MixtureSameFamily(weights, dist.Normal(np.array([0.0, 50.0]))))


def surveyed(model, seed):
    density = LogDensity(model, jacobian=True)
    potential, survey = (
        BatchedPotential(density),
        Survey(density, Randomness(seed)),
    )
    with np.errstate(all="ignore"):
        modes = survey(potential, random_starts(Randomness(seed), density.dimension))
    return density.constrain(modes.position[0]), survey, potential.evaluations


@pytest.mark.sweep
@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=slow) for x in range(1, 8))])
def test_a_weekly_cycle_is_found_among_all_periods(seed):
    assert_moments(sample_posterior(weekly, seed=seed).samples["period"], *weekly_truth())


@pytest.mark.slow
@pytest.mark.parametrize("fit", [fit_map, pytest.param(fit_mle, marks=slow)])
def test_point_estimates_find_the_weekly_cycle(fit):
    mean, sd = weekly_truth()
    for seed in range(2):
        assert abs(fit(weekly, seed=seed).params["period"] - mean) < 0.05 * sd


@pytest.mark.sweep
@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=slow) for x in range(1, 4))])
def test_a_distant_part_of_the_prior_gets_its_share(seed):
    assert_mean(1.0 * (sample_posterior(far_apart, seed=seed).samples["x"] > 25), 0.7)
    assert fit_map(far_apart, seed=seed).params["x"] == pytest.approx(50, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_best_step_of_a_stepped_density_is_found(seed):
    def model():
        change = S("t", dist.Normal(5, 6))
        S("y", dist.Normal(4.0 * (jnp.arange(20) > change)), obs=np.repeat([0.0, 4.0], [12, 8]))

    with pytest.warns(LangevinWarning, match="not smooth"):
        assert 11 <= fit_map(model, seed=seed).params["t"] < 12


@pytest.mark.full
@slow
def test_a_cycle_is_found_with_its_amplitude_phase_and_noise_unknown():
    def model():
        angle = 2 * np.pi * DAYS / S("period", dist.Uniform(2, 100)) + S("phase", dist.Normal())
        mean = S("amplitude", dist.HalfNormal(2)) * jnp.sin(angle)
        S("y", dist.Normal(mean, S("noise", dist.HalfNormal(1))), obs=WEEKLY)

    for seed in range(3):
        assert surveyed(model, seed)[0]["period"] == pytest.approx(7, abs=0.01)


@slow
def test_a_peak_that_needs_two_coordinates_at_once_is_found():
    time = np.linspace(0, 1, 200)
    y = np.sin(2 * np.pi * (13 * time + 21 * time**2)) + WEEKLY[:200] / 3

    def model():
        turns = S("start", dist.Uniform(0, 40)) * time + S("rise", dist.Uniform(0, 30)) * time**2
        S("y", dist.Normal(jnp.sin(2 * np.pi * turns), 0.3), obs=y)

    for seed in range(2):
        assert surveyed(model, seed)[0]["rise"] == pytest.approx(21, abs=0.3)


def test_a_narrow_mode_that_only_a_discrete_site_leads_to_is_found():
    def model():
        far = S("far", dist.Bernoulli(0.7), infer={"enumerate": "parallel"})
        S("x", dist.Normal(500.0 * far, jnp.where(far, 0.1, 10.0)))

    masses = np.exp(surveyed(model, 0)[1].landscape.modes.log_mass)
    np.testing.assert_allclose(masses, [0.7, 0.3], atol=0.01)


def test_one_mode_costs_few_more_gradients():
    def model():
        mean = S("a", dist.Normal(0, 5)) + S("b", dist.Normal()) * DAYS / 365
        S("y", dist.Normal(mean, S("noise", dist.HalfNormal(2))), obs=WEEKLY)

    alone = BatchedPotential(LogDensity(model, jacobian=True))
    find_modes(alone, random_starts(Randomness(0), 3))
    # A whole run takes over 3,000.
    assert surveyed(model, 0)[2] - alone.evaluations < 100


@slow
def test_rounding_error_at_huge_degrees_of_freedom_is_no_mode():
    def model():
        noise = dist.StudentT(S("nu", dist.HalfCauchy(10)), 0, S("scale", dist.Gamma(0.01, 0.01)))
        S("y", noise, obs=np.random.default_rng(0).standard_t(4, size=200))

    for seed in range(4):
        assert 2 < surveyed(model, seed)[0]["nu"] < 10


def test_a_search_in_which_no_descent_ends_is_given_up():
    calls = []

    def endless(rows):
        calls.append(len(rows))
        return -np.log1p(rows**2).sum(1), -2 * rows / (1 + rows**2)

    modes = find_modes(endless, random_starts(Randomness(0), 3), hope=5)
    assert not modes.regular.any() and np.isinf(modes.log_mass).all() and len(calls) < 8


def test_rows_that_stay_or_repeat_are_evaluated_once():
    seen = []

    def bowl(rows):
        seen.extend(rows[:, 0])
        return rows[:, 0] ** 2, 2 * rows

    spared = sparing(bowl)
    for rows in np.array([[1.0, 2, 1], [3, 2, 1]]):
        energies, gradients = spared(rows[:, None])
        assert (energies == rows**2).all() and (gradients[:, 0] == 2 * rows).all()
        gradients[:] = 0
    assert seen == [1, 2, 3]


@slow
def test_modes_beside_a_hierarchy_get_jumps_only_if_a_barrier_parts_them():
    def model(means):
        S("x", dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), dist.Normal(means)))
        effects = S("effects", dist.Normal(0, S("spread", dist.LogNormal(0, 0.2))).expand([8]))
        S("y", dist.Normal(effects, 0.5), obs=WEEKLY[:8])

    near, far = (sample_posterior(model, np.array([-x, x])) for x in (1.5, 2.8))
    assert near.settings["reparameterized"]["whitened"] and "mode_shares" not in near.settings
    assert_mean(near.samples["x"], 0.4 * 1.5)
    assert "mode_shares" in far.settings and "whitened" not in far.settings["reparameterized"]
    assert_mean(far.samples["x"], 0.4 * 2.8)


def test_every_ripple_of_a_line_is_found_or_the_line_is_called_unresolved():
    def energies(places):
        return 3 * np.cos(2 * np.pi * 500 * places)

    grid = np.sort(np.r_[0, np.random.default_rng(0).random(62), 1])
    minima = minima_along(energies, grid, energies(grid), 1e-16, 10**5)
    assert len(minima.place) > 480 and minima.unresolved < 0.01
    assert minima_along(energies, grid, energies(grid), 1e-16, 500).unresolved > 0.5


def test_rough_draws_lie_where_the_prior_does():
    def model():
        S("uniform", dist.Uniform(10, 20))
        S("child", dist.Normal(S("parent", dist.Normal(1000, 1)), 0.1))
        S("gamma", dist.Gamma(100, 0.01))
        S("truncated", dist.TruncatedNormal(7, 1, low=0, high=1e4))
        S("pareto", dist.Pareto(1e3, 5))
        S("simplex", dist.Dirichlet(np.ones(3)))
        S("flat", dist.ImproperUniform(dist.constraints.real, (), ()))

    density = LogDensity(model)
    middle = density.constrain(np.median(prior_points(density)(Randomness(0)), axis=0))
    wanted = {"uniform": 15, "child": 1000, "gamma": 1e4, "truncated": 7, "pareto": 1150}
    np.testing.assert_allclose([middle[name] for name in wanted], [*wanted.values()], rtol=0.1)


def weekly_among_many():
    weekly()
    S("others", dist.Normal().expand([300]))


def weekly_in_groups():
    effects = S("effects", dist.Normal(0, S("spread", dist.HalfNormal(1))).expand([12]))
    cycle = jnp.sin(2 * np.pi * DAYS / S("period", dist.Uniform(2, 100)))
    S("y", dist.Normal(cycle + effects[np.arange(365) // 31], 0.5), obs=WEEKLY + DAYS // 31 % 2)


@slow
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("model", [weekly_among_many, weekly_in_groups])
def test_the_top_level_of_a_large_model_is_searched(model, seed):
    period = sample_posterior(model, seed=seed, target_ess=400).samples["period"]
    assert abs(period.mean() - weekly_truth()[0]) < weekly_truth()[1]


@slow
def test_mcmc_finds_the_weekly_cycle():
    mcmc = run_mcmc(Langevin(weekly), num_chains=4, chain_method="vectorized", num_samples=500)
    assert_moments(draws_of(mcmc)["period"], *weekly_truth())


def far_apart_among_many():
    far_apart()
    S("others", dist.Normal().expand([300]))


def far_apart_in_all(sd=1.0):
    parts = dist.Normal(np.outer([0, 20], np.ones(300)), np.array([[1], [sd]])).to_event(1)
    S("x", dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), parts))


def far_apart_above_groups():
    S("effects", dist.Normal(far_apart(), S("spread", dist.HalfNormal(1))).expand([8]))


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(far_apart_above_groups, marks=slow),
        pytest.param(far_apart_among_many, marks=pytest.mark.full),
        pytest.param(far_apart_in_all, marks=pytest.mark.full),
        pytest.param(lambda: far_apart_in_all(2.0), marks=pytest.mark.full, id="of_unlike_widths"),
    ],
)
def test_modes_that_cannot_be_weighed_fail_the_verdict(model):
    with pytest.warns(LangevinWarning, match="give it its share"):
        sample_posterior(model, max_steps=2000)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(10, 14))
def test_the_search_goes_on_where_awkward_scales_stall_the_first_descents(seed, float64):
    """A far slower decay is a local mode, into which the chains may drift."""
    times = np.linspace(0, 4e-3, 25)
    y = np.random.default_rng(710).normal(3e-3 * np.exp(-times / 1.15e-3), 2e-5)

    def model():
        ohms, volts = S("ohms", dist.Normal(2.2e7, 2e6)), S("volts", dist.Normal(0, 0.01))
        farads = S("farads", dist.TruncatedNormal(4.7e-11, 1e-11, low=0))
        S("y", dist.Normal(volts * jnp.exp(-times / (ohms * farads)), 2e-5), obs=y)

    posterior = sample_posterior(model, seed=seed, target_ess=200)
    assert posterior.samples["volts"].mean() == pytest.approx(3e-3, rel=0.02)
