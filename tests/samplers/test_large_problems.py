"""Minibatches, and many dimensions."""

from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, draws_of, run_mcmc

from langevin_ppl import SGLD, InputError, Langevin, LangevinWarning, LogDensity, sample_posterior
from langevin_ppl.density import BatchedPotential
from langevin_ppl.samplers.adaptation.windows import Window, refined_or_kept
from langevin_ppl.samplers.steps import Dense, LowRank, Tuning

pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(1000, 3)) * [1, 10, 0.1] + 1
Y = X @ [1.0, -0.2, 3.0] + RNG.normal(size=1000)
# The prior is strong, so that scaling it with the batch would show.
COVARIANCE = np.linalg.inv(X.T @ X + 100 * np.eye(3))
MEAN, SD = COVARIANCE @ X.T @ Y, np.sqrt(np.diag(COVARIANCE))


def ordinary(X, y):
    mean = X @ numpyro.sample("w", dist.Normal(np.zeros(3), 0.1))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(mean), obs=y)


def subsampled(X, y):
    w = numpyro.sample("w", dist.Normal(np.zeros(3), 0.1))
    with numpyro.plate("rows", len(y), subsample_size=20):
        numpyro.sample("y", dist.Normal(numpyro.subsample(X, 1) @ w), obs=numpyro.subsample(y, 0))


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [10, 100, 1000, None])
def test_every_batch_size_gives_the_same_posterior(batch_size):
    sampler = partial(SGLD, batch_size=batch_size)
    posterior = sample_posterior(ordinary, X, Y, sampler=sampler, target_ess=4000)
    assert_moments(posterior.samples["w"], MEAN, SD)
    assert posterior.settings["batch_size"] == batch_size or posterior.settings["batch_size"] < 500


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["sgld", "langevin", "nuts"])
def test_a_subsampled_plate(sampler):
    assert_moments(sample_posterior(subsampled, X, Y, sampler=sampler).samples["w"], MEAN, SD)


@pytest.mark.slow
def test_without_control_variates_the_step_is_shorter_and_still_right():
    sampler = partial(SGLD, batch_size=400, control_variates=False)
    posterior = sample_posterior(ordinary, X, Y, sampler=sampler)
    assert_moments(posterior.samples["w"], MEAN, SD)
    assert posterior.settings["step_size"] < 0.01


def mean_of(y):
    mean = numpyro.sample("mean", dist.Normal(0, 100.0))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(mean), obs=y)


def test_a_fixed_step_has_the_textbook_variance_and_its_noise_fails_the_verdict():
    y, step_size, batch_size = RNG.normal(size=1000), 1e-4, 20
    sampler = partial(SGLD, batch_size=batch_size, step_size=step_size, control_variates=False)
    with pytest.warns(LangevinWarning, match="step size biases"):
        posterior = sample_posterior(mean_of, y, sampler=sampler)
    kicks = 2 * step_size + step_size**2 * 1000**2 * y.var() / batch_size
    assert_mean((posterior.samples["mean"] - y.mean()) ** 2, kicks / (1 - 0.9**2))


def test_latent_sites_in_the_plate_are_refused():
    def model(y):
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Normal(numpyro.sample("local", dist.Normal())), obs=y)

    with pytest.raises(InputError, match="'local' is inside the data plate"):
        sample_posterior(model, Y, sampler="sgld")


def groups(y):
    mu = numpyro.sample("mu", dist.Normal(0, 10))
    numpyro.sample("y", dist.Normal(mu + numpyro.sample("z", dist.Normal(0 * y)), 0.3), obs=y)


@pytest.mark.slow
def test_many_dimensions_need_no_square_matrix():
    y = RNG.normal(3, 1, 400)
    precision = 400 / 1.09 + 0.01
    mcmc = run_mcmc(Langevin(groups), y, num_samples=4000)
    assert_moments(draws_of(mcmc)["mu"], y.sum() / 1.09 / precision, precision**-0.5)
    assert max(leaf.size for leaf in jax.tree.leaves(mcmc.last_state)) <= 32 * 401


@pytest.mark.slow
def test_one_stiff_direction_among_thousands_is_removed(float64):
    """Draws alone would show it only to within a quarter, which leaves most of its curvature."""

    def model():
        x = numpyro.sample("x", dist.Normal().expand([2000]))
        numpyro.factor("centring", -(x.sum() ** 2) / 10)

    unit, random = np.full(2000, 2000**-0.5), np.random.default_rng(0)
    draws = random.normal(size=(64, 4, 2000))
    draws += (401**-0.5 - 1) * (draws @ unit)[..., None] * unit
    window = Window(draws, draws + 400 * (draws @ unit)[..., None] * unit, draws[..., 0], None)
    tuning = Tuning(0.5, 1.0, LowRank.identity(2000, 32), 1.0)
    potential = BatchedPotential(LogDensity(model))
    metric = refined_or_kept(potential, tuning, window, 256)[0]
    assert 400 * (metric.pull_back(unit) ** 2).sum() < 4

    overflowed = Window(draws[..., :40], 1e300 * draws[..., :40], draws[..., 0], None)
    with np.errstate(all="ignore"):
        for first in (LowRank.identity(40, 32), Dense(np.zeros((40, 40)))):
            kept = refined_or_kept(potential, tuning._replace(preconditioner=first), overflowed, 9)
            assert kept[0] is first
