"""The mathematics of each audit, on densities and draws that are known exactly."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats

from langevin_ppl.density import BatchedPotential
from langevin_ppl.density.layout import Layout
from langevin_ppl.density.potential import PotentialDensity
from langevin_ppl.samplers.adaptation.warmup import without_stragglers
from langevin_ppl.samplers.audit import Sample, audit
from langevin_ppl.samplers.audit.findings import studied_coordinates, unvisited_regions
from langevin_ppl.samplers.audit.jumps import unexplained_change
from langevin_ppl.samplers.audit.necks import neck_stiffness
from langevin_ppl.samplers.audit.tails import tail_ratios
from langevin_ppl.samplers.audit.unvisited import clear_slopes
from langevin_ppl.samplers.langevin import LangevinMethod
from langevin_ppl.samplers.steps import Chain, Point
from langevin_ppl.samplers.steps.transitions import StepInfo


def potential_of(energy):
    return BatchedPotential(PotentialDensity(lambda x: energy(x[0]), Layout.of(np.zeros(1))))


@pytest.mark.parametrize(
    ("energy", "change"),
    [
        (lambda x: x**2 / 2 + jnp.where(x > 0.3, 0.5, 0), 0.5),
        (lambda x: x**2 / 2 + jax.lax.stop_gradient(x), 3.0),
        (lambda x: 20 * jnp.abs(x - 0.3), 0),
        (lambda x: x**4 + jnp.sin(15 * x), 0),
        (lambda x: 3 * jax.nn.sigmoid(40 * x), 0),
    ],
    ids=["jump", "wrong gradient", "kink", "wiggle", "steep"],
)
def test_only_what_no_division_explains_is_reported(energy, change):
    starts, ends = np.array([[-1.0], [0.1]]), np.array([[2.0], [0.77]])
    found = unexplained_change(potential_of(energy), starts, ends, 0.1)
    assert found == pytest.approx(change, abs=0.01)


@pytest.mark.parametrize("draws", [1000, 1001, 1024])
def test_a_jump_between_chains_is_found(draws):
    potential = potential_of(lambda x: x**2 / 2 + jnp.where(x > 0, 30.0, 0))
    x = abs(np.random.default_rng(0).normal(size=(draws, 4, 1))) * np.array([1, -1, 1, 1])[:, None]
    sample = Sample(x, x, x[..., 0] ** 2 / 2 + 30 * (x[..., 0] > 0))
    method = LangevinMethod()
    tuning = method.first_tuning(potential.density)
    (problem,) = audit(method, potential, sample, tuning, whole_run=True)
    assert problem.code == "inconsistent_gradient" and "changes by 30 " in problem.message


def test_steins_ratio_is_one_unless_a_tail_is_cut_short():
    draws = np.random.default_rng(0).normal(size=(4, 20_000))
    ratios, errors = tail_ratios(draws, draws)
    assert np.all(abs(ratios - 1) < 4 * errors) and np.all(errors < 0.03)
    cut = stats.truncnorm(-2, np.inf)
    draws = cut.rvs((4, 20_000), random_state=0)
    # Integration by parts leaves the boundary term.
    expected = 1 - cut.pdf(-2) * (cut.ppf(0.05) + 2) / 0.05
    np.testing.assert_allclose(tail_ratios(draws, draws)[0], [expected, 1], atol=0.08)


def test_few_exact_draws_seldom_show_a_short_tail():
    runs = np.random.default_rng(0).normal(size=(2000, 4, 200))
    ratios, errors = np.array([tail_ratios(draws, draws) for draws in runs]).swapaxes(0, 1)
    assert ratios.std() == pytest.approx(1.13 / 40**0.5, rel=0.1)
    assert np.mean(ratios + 4 * errors < 1) < 0.001


@pytest.mark.parametrize(("spread", "is_neck"), [(2.0, True), (0.3, False)])
def test_a_neck_is_stiff_and_dense(spread, is_neck):
    u, *z = np.random.default_rng(0).normal(size=(10, 4000))
    squares = np.sum(np.square(z), axis=0)
    stiffness = u**2 + squares * np.exp(-spread * u)
    ratios = neck_stiffness(u, stiffness, (u**2 + squares + 9 * spread * u) / 2)
    assert (ratios > 0).tolist() == [is_neck, False]


def mixture_energy(weights, means, sds):
    return lambda x: (
        -jax.nn.logsumexp(
            jnp.log(np.array(weights))
            + jax.scipy.stats.norm.logpdf(x, np.array(means), np.array(sds))
        )
    )


@pytest.mark.parametrize(
    ("energy", "seen", "words"),
    [
        (mixture_energy([0.95, 0.05], [0, 0], [1, 10]), stats.norm(), "Far beyond"),
        (mixture_energy([0.5, 0.5], [0, 0], [1e-4, 1]), stats.norm(0, 1e-4), "Far beyond"),
        (mixture_energy([0.8, 0.2], [2, 0], [1, 1e-3]), stats.norm(2), r"lack about (19|20|21)%"),
        (lambda x: x**2 / 2, stats.norm(), None),
        (jnp.abs, stats.laplace(), None),
        (lambda x: 3 * jnp.log1p(x**2 / 5), stats.t(5), None),
        (lambda x: jnp.exp(x) - x / 5, stats.loggamma(0.2), None),
    ],
    ids=["wide part", "inside a spike", "spike", "normal", "laplace", "student", "log gamma"],
)
def test_mass_where_no_draw_lies(energy, seen, words):
    draws = seen.rvs((1000, 4, 1), random_state=0)
    found = list(unvisited_regions(potential_of(energy), draws))
    assert len(found) == (words is not None)
    assert all(re.search(words, problem.message) for problem in found)


def test_chance_correlations_among_many_coordinates_are_no_sign_of_mass():
    potential = BatchedPotential(PotentialDensity(lambda x: x @ x / 2, Layout.of(np.zeros(10_000))))
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=(220, 4, 10_000))
        draws = signal.lfilter([np.sqrt(1 - 0.45**2)], [1, -0.45], noise, axis=0)
        assert not list(unvisited_regions(potential, draws))


def test_clear_slopes_are_those_of_least_squares():
    x, noise, apart = np.random.default_rng(0).normal(size=(3, 4000))
    draws = np.column_stack([3 * x, 5 - x + noise, apart, np.ones(4000)])
    slope = np.polyfit(draws[:, 0], draws[:, 1], 1)[0]
    np.testing.assert_allclose(clear_slopes(draws, np.array([0])), [[1, slope, 0, 0]])


def test_every_small_site_is_studied_beside_a_large_one():
    layout = Layout.of({"a": np.zeros(5000), "scale": np.zeros(()), "w": np.zeros(3)})
    chosen = studied_coordinates(layout)
    assert {0, 4999, 5000, 5001, 5002, 5003} <= set(chosen) and len(set(chosen)) == 64


def test_only_a_chain_that_is_far_up_and_stuck_is_left_behind():
    energy, position = np.array([5.0, 1e117, 1e7, 9.0, np.nan]), np.arange(5.0)[:, None]
    info = np.outer([0, 5, 0, 5, 5], np.array(StepInfo._fields) == "refusals")
    chains = without_stragglers(Chain(Point(position, position, energy, position), info))
    assert chains.point.position.ravel().tolist() == [0, 0, 2, 3, 0]
