"""The Gaussian that fits a density around a point, from differences of gradients.

Differences over about half a standard deviation need no second derivatives, so nothing more is
compiled, and they stay meaningful at kinks and in single precision.
"""

from typing import NamedTuple

import numpy as np

from langevin_ppl.density.staging import Array
from langevin_ppl.optimize.search.quasi_newton import Evaluate

_PROBE = 0.5
_MOST_PASSES = 6


class Whitening(NamedTuple):
    """A `factor` A with A Aᵀ the inverse curvature; `settled` if that was confirmed positive."""

    factor: Array
    settled: Array


@np.errstate(all="ignore")
def whiten(evaluate: Evaluate, position: Array, factor: Array) -> Whitening:
    """Improve `factor` until the curvature in its coordinates is close to the identity."""
    for _ in range(_MOST_PASSES):
        curvature = _secant_curvature(evaluate, position, factor)
        usable = np.isfinite(curvature).all(-1)
        # A probe that left the support counts as very stiff, so the next pass stays closer.
        stiff = np.diag(np.where(usable, 0.0, 100.0))
        curvature = np.where(usable[:, None] & usable, (curvature + curvature.T) / 2, stiff)
        values, vectors = np.linalg.eigh(curvature)
        settled = usable.all() & (values[0] > 1 / 16) & (values[-1] < 16)
        factor = factor @ vectors / np.sqrt(abs(values).clip(1e-4, 1e8))
        if settled:
            break
    return Whitening(factor, settled)


def _secant_curvature(evaluate: Evaluate, position: Array, factor: Array) -> Array:
    """Aᵀ H A by central differences along the columns of A."""
    energies, gradients = evaluate(position + _PROBE * np.vstack([factor.T, -factor.T]))
    gradients = np.where(np.isfinite(energies)[:, None], gradients, np.nan)
    return np.subtract(*np.split(gradients, 2)) @ factor / (2 * _PROBE)


def misfit(evaluate: Evaluate, mode: Array, energy: Array, factor: Array, noise: Array) -> Array:
    """How far the energy at draws of the Gaussian is from its prediction (70% quantile)."""
    gaps = abs(evaluate(mode + noise @ factor.T)[0] - energy - (noise**2).sum(-1) / 2)
    return np.quantile(np.where(np.isfinite(gaps), gaps, 1e30), 0.7)
