"""Assertions whose tolerance is the Monte Carlo standard error. NaN fails them."""

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC


def assert_mean(draws, expected, bias=0.0):
    """`draws` is [chain, draw, ...]; `bias` is an allowance in the units of the draws."""
    draws = np.asarray(draws, float)
    ess = np.minimum(effective_sample_size(draws), 2 * draws.shape[0] * draws.shape[1])
    assert np.all(ess > 100), f"ESS {ess} is too low for the comparison to mean anything"
    error = np.abs(draws.mean((0, 1)) - expected)
    allowed = 4.5 * draws.std((0, 1)) / np.sqrt(ess) + bias
    assert np.all(error <= allowed), f"mean {draws.mean((0, 1))}, expected {expected} ± {allowed}"


def assert_moments(draws, mean, sd, bias=0.03):
    """Mean and SD, each allowed `bias` SDs on top of the Monte Carlo error."""
    standardised = (np.asarray(draws, float) - mean) / sd
    assert_mean(standardised, 0.0, bias)
    assert_mean(standardised**2, 1.0, 2 * bias)


def run_mcmc(kernel, *args, seed=0, run=None, **options):
    options = {"num_warmup": 100, "num_samples": 6000, "progress_bar": False, **options}
    mcmc = MCMC(kernel, **options)
    mcmc.run(jax.random.key(seed), *args, **(run or {}))
    return mcmc


def draws_of(mcmc):
    return jax.device_get(mcmc.get_samples(group_by_chain=True))


def codes(diagnosis):
    return [finding.code for finding in diagnosis.findings]
