"""The pointwise log likelihood holds all of the likelihood, and nothing of the prior."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.reparam import CircularReparam
from scipy import stats
from scipy.special import logsumexp

from langevin_ppl import compare_estimates, fit_map, sample_posterior

Y, LIMITS = np.array([0.3, 1.2, 0.7]), np.array([1.5, 2.0])


def censored(y, limits):
    rate = numpyro.sample("rate", dist.Gamma(3.0))
    numpyro.sample("y", dist.Exponential(rate), obs=y)
    numpyro.factor("censored", -rate * limits)


def test_censored_rows_count():
    posterior = sample_posterior(censored, Y, LIMITS)
    scores = posterior.to_arviz(log_likelihood=True)["log_likelihood"]
    scale = 1 / posterior.samples["rate"][..., None]
    exact = stats.expon.logpdf(Y, scale=scale), stats.expon.logsf(LIMITS, scale=scale)
    np.testing.assert_allclose(scores["y"], exact[0], atol=1e-5)
    np.testing.assert_allclose(scores["censored"], exact[1], atol=1e-5)
    assert set(posterior.predict()) == {"y"}

    held_out = compare_estimates(posterior, fit_map(censored, Y, LIMITS), held_out=(Y, LIMITS))
    rows = np.concatenate(exact, axis=-1).reshape(-1, 5)
    expected = (logsumexp(rows, axis=0) - np.log(len(rows))).mean()
    assert held_out.predictive["log_score"]["posterior"] == pytest.approx(expected, abs=0.02)


@pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
def test_a_reparameterised_prior_does_not():
    @numpyro.handlers.reparam(config={"t": CircularReparam()})
    def angle():
        t = numpyro.sample("t", dist.VonMises(0.0, 20.0))
        numpyro.sample("y", dist.Normal(jnp.sin(t)), obs=Y)

    posterior = sample_posterior(angle, num_samples=100)
    assert list(posterior.to_arviz(log_likelihood=True)["log_likelihood"].data_vars) == ["y"]
