"""Masked observations count for nothing, and `obs_mask` leaves no coordinate without a prior."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats

from langevin_ppl import LogDensity, sample_posterior
from langevin_ppl.inference.results.held_out import predictive_scores

S, N = numpyro.sample, dist.Normal
Y = np.array([1.0, np.nan, 2.0, 0.5])
SEEN = np.isfinite(Y)


def imputed():
    mean = S("mean", N())
    with numpyro.plate("rows", 4):
        S("y", N(mean), obs=Y, obs_mask=SEEN)


def imputed_in_turn():
    mean = S("mean", N())
    scan(lambda _, x: (None, S("y", N(mean), obs=x[0], obs_mask=x[1])), None, (Y, SEEN))


def masked(y, mask=True):
    S("y", N(S("mean", N())).mask(mask), obs=y)


@pytest.mark.slow
def test_obs_mask_gives_the_conjugate_posterior():
    posterior = sample_posterior(imputed, target_ess=4000)
    mean, missing = posterior.samples["mean"], posterior.samples["y"][..., 1]
    assert posterior.diagnosis.ok
    found = [mean.mean(), mean.std(), missing.mean(), missing.std()]
    np.testing.assert_allclose(found, [3.5 / 4, 0.5, 3.5 / 4, 1.25**0.5], atol=0.07)


@pytest.mark.parametrize("model", [imputed, imputed_in_turn])
def test_only_the_unused_entries_get_a_standard_normal(model):
    position = np.array([0.3, 1.0, 2.0, 3.0, 4.0])
    expected = stats.norm([0, 0, 0.3, 0, 0]).logpdf(position).sum()
    assert LogDensity(model).log_prior(position) == pytest.approx(expected)


def test_a_masked_nan_is_not_blamed():
    def model():
        masked(Y, SEEN)
        numpyro.factor("broken", jnp.nan)

    assert "'broken'" in LogDensity(model).explain_not_finite([0.0])


def test_masked_rows_are_not_scored():
    draws = {"point": {"mean": np.ones(1, np.float32)}}
    scores = predictive_scores(lambda: masked(np.where(SEEN, Y, 50), SEEN), draws, 0, ())
    assert scores["log_score"].item() == pytest.approx(stats.norm(1).logpdf(Y[SEEN]).mean())
    assert scores["coverage"].item() == 1
