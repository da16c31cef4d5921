"""The warp that straightens a posterior whose spread one parameter sets."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_moments
from scipy import special

from langevin_ppl import Langevin, sample_posterior
from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.samplers.adaptation.warp_fit import fit_warp
from langevin_ppl.samplers.maps import Reparameterization, Warp, to_sampler
from langevin_ppl.samplers.steps.integrators import Point

WARP = Warp(np.array([1.0, -2.0, 30.0]), np.array([0.0, 1.0, 0.0]), np.array([0.5, 0.0, -0.3]), 2.0)
MAP = Hierarchy(), Reparameterization(warp=WARP)
pytestmark = pytest.mark.usefixtures("float64")


def points(log_density, positions):
    evaluate = jnp.vectorize(jax.value_and_grad(log_density), signature="(d)->(),(d)")
    value, gradient = jax.device_get(jax.jit(evaluate)(positions))
    return Point(positions, 0 * positions, -value, -gradient)


def lumpy(x):
    return jnp.sum(jnp.sin(x) * jnp.roll(x, 1))


def test_the_jacobian_and_the_gradient_agree_with_autodiff():
    straight = WARP.centre + np.random.default_rng(0).normal(size=(5, 3))
    positions, log_jacobians = WARP.bend(straight)
    jacobians = jax.vmap(jax.jacfwd(lambda y: WARP.bend(y)[0]))(straight)
    np.testing.assert_allclose(log_jacobians, np.linalg.slogdet(jacobians)[1])

    energy, gradient, origin = jax.vmap(
        MAP[1].mapped(MAP[0], jax.tree_util.Partial(lumpy)).potential
    )(straight)
    in_x = points(lumpy, positions)
    in_y = to_sampler(*MAP, in_x)
    for found, expected in [((straight, energy, gradient), in_y), (origin, in_x)]:
        jax.tree.map(np.testing.assert_allclose, found, (expected.position, *expected[2:]))


def test_beyond_its_reach_a_warp_only_rescales():
    """A warp that went on stretching hid the lower tail of a non-centred hierarchy's scale."""
    far = WARP.centre + np.array([[1.0, -30.0, 1.0], [1.0, -3000.0, 1.0]])
    stretch = (WARP.bend(far)[0] - WARP.centre)[:, 0]
    np.testing.assert_allclose(stretch, np.exp(-0.5 * WARP.reach), rtol=1e-4)


def test_the_identity_changes_no_digit():
    positions = np.array([[1e-300, 1e300, -3.3]])
    np.testing.assert_array_equal(Warp.identity(3).bend(positions)[0], positions)


def test_the_fit_recovers_a_known_warp_and_finds_none_in_a_gaussian():
    def gaussian(x):
        return -jnp.sum((x - WARP.centre) ** 2) / 2

    draws = WARP.centre + np.random.default_rng(0).normal(size=(128, 4, 3))
    assert fit_warp(points(lambda x: gaussian(x) - jnp.sum((x - WARP.centre) ** 4), draws)) is None
    position, energy, gradient = WARP.restored(draws, *points(gaussian, draws)[2:])
    found = fit_warp(Point(position, position, energy, gradient))
    np.testing.assert_array_equal(found.driver, WARP.driver)
    np.testing.assert_allclose(found.slope, WARP.slope, atol=0.03)
    # The driver is a standard Normal, and the fit may assume nothing beyond its draws.
    far_below = found.centre - 100 * found.driver
    assert 1.5 < -found.drive(far_below)[0].item() < 2.5


def few_rows(freedom):
    """A regression's posterior: coefficients far from zero, whose spread is the noise's."""
    variance = numpyro.sample("variance", dist.InverseGamma(freedom / 2, freedom / 2))
    beta = numpyro.sample("beta", dist.ImproperUniform(dist.constraints.real, (), (6,)))
    numpyro.sample("y", dist.Normal(beta, jnp.sqrt(variance)), obs=np.full(6, 1000.0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "freedom", [16.0, *(pytest.param(x, marks=pytest.mark.full) for x in (32.0, 60.0))]
)
def test_long_warped_steps_keep_the_exact_moments(freedom):
    posterior = sample_posterior(few_rows, np.array(freedom), num_samples=25_000)
    assert posterior.diagnosis.ok
    assert "beta" in posterior.settings["reparameterized"]["rescaled"]
    unwarped = sample_posterior(
        few_rows, np.array(freedom), num_samples=25_000, reparameterize=False
    )
    assert posterior.diagnosis.ess > 1.3 * unwarped.diagnosis.ess
    shape = freedom / 2
    mean, sd = np.log(shape) - special.digamma(shape), np.sqrt(special.polygamma(1, shape))
    assert_moments(np.log(posterior.samples["variance"]), mean, sd, bias=0.015)
    assert_moments(posterior.samples["beta"], 1000.0, np.sqrt(shape / (shape - 1)), bias=0.015)

    expected = points(posterior.density.function, posterior.positions[:, :50])
    np.testing.assert_allclose(posterior.sample_stats["lp"][:, :50], -expected.energy)
    np.testing.assert_allclose(posterior.gradients[:, :50], -expected.gradient, atol=1e-8)


@pytest.mark.full
@pytest.mark.parametrize(("freedom", "least"), [(16.0, 0.3), (32.0, 0.4), (60.0, 0.45)])
def test_a_warped_run_keeps_its_efficiency(freedom, least):
    """One run's efficiency has an SD of 0.03, so eight are averaged."""
    runs = (
        sample_posterior(few_rows, np.array(freedom), num_samples=25_000, seed=seed)
        for seed in range(8)
    )
    rates = [run.diagnosis.ess / run.settings["sampling_gradient_evaluations"] for run in runs]
    assert np.mean(rates) > least


def test_a_finished_checkpoint_keeps_its_warp(tmp_path):
    options = {"checkpoint": tmp_path / "run.npz", "num_samples": 600}
    first, second = (sample_posterior(few_rows, np.array(32.0), **options) for _ in range(2))
    np.testing.assert_array_equal(first.samples["beta"], second.samples["beta"])
    saved = np.load(options["checkpoint"])
    slope = json.loads(str(saved["header"]))["run"]["tuning"]["reparameterization"]["warp"]["slope"]
    assert saved[slope["name"]].any()


def test_a_regression_under_mcmc_gets_no_warp_since_its_data_may_change():
    state = Langevin(few_rows).init(jax.random.key(0), 0, None, (np.array(32.0),), {})
    assert state.adapt_state.reparameterization.warp is None
