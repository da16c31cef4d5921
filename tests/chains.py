"""Chains with known answers, and results built from them without a sampler."""

import numpy as np
from scipy.signal import lfilter

from langevin_ppl import Posterior, Problem
from langevin_ppl.diagnostics import diagnose_arrays


def ar1(rho, shape=(4, 1000), seed=0):
    """Stationary AR(1) chains of unit variance, as `[chain, draw, ...]`."""
    noise = np.random.default_rng(seed).standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], noise, axis=1)


def posterior_of(samples, *, diagnosis_options=None, **fields):
    diagnosis = diagnose_arrays(samples, **(diagnosis_options or {}))
    return Posterior(diagnosis.samples, diagnosis, gradient_evaluations=1234, **fields)


def said(diagnosis):
    return " ".join(diagnosis.problems)


def told(sentence):
    return Problem("unknown", (), sentence, "")
