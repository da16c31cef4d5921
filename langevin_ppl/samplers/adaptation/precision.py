"""How much floating-point rounding disturbs energies and positions."""

import numpy as np

from langevin_ppl.density import Array, BatchedPotential, Randomness, namespace
from langevin_ppl.diagnostics.thresholds import LARGEST_ROUNDING
from langevin_ppl.samplers.adaptation.mode_start import BATCH
from langevin_ppl.samplers.maps import mapped_potential, to_sampler
from langevin_ppl.samplers.steps import Point, Tuning


def least_rounding(dtype: np.dtype, points: Point) -> Array:
    """The error of a difference of energies, from the last digit of U and of the position."""
    xp = namespace(points)
    size = abs(points.energy) + xp.linalg.norm(points.position * points.gradient, axis=-1)
    return np.finfo(dtype).eps * xp.median(xp.where(xp.isfinite(size), size, 0.0))


def measured_rounding(
    potential: BatchedPotential, points: Point, tuning: Tuning, randomness: Randomness
) -> Array:
    """The same with the error of long sums, seen over moves too short for any other error."""
    least = least_rounding(potential.dtype, points)
    if potential.dtype == np.float64:
        return least
    chosen = tuning.reparameterization
    mapped = to_sampler(chosen.hierarchy_for(potential.density), chosen, points).position
    centres = mapped[np.arange(BATCH) % len(mapped)]
    move = tuning.preconditioner.colour(0.02 * randomness.normal(centres.shape))
    evaluate = mapped_potential(potential, chosen)
    (below, slope_below), (above, slope_above) = evaluate(centres - move), evaluate(centres + move)
    errors = above - below - ((slope_below + slope_above) * move).sum(-1)
    typical = 1.5 * np.median(np.where(np.isfinite(errors), abs(errors), 0.0))
    return typical.clip(least, 30 * least)


def cancellation_noise(potential: BatchedPotential, positions: np.ndarray) -> float:
    """The rounding of U over moves of a few floats, which shows large terms that cancel.

    Such a move all but never crosses a true jump.
    """
    centres = positions[np.linspace(0, len(positions) - 1, BATCH).astype(int)]
    sizes = 64 * np.finfo(potential.dtype).eps * (abs(centres) + positions.std(0))
    ends = (centres + sizes * Randomness(0).normal(centres.shape)).astype(potential.dtype)
    (before, slope), (after, _) = potential(centres), potential(ends)
    errors = after - before - (slope * (ends - centres)).sum(-1)
    return float(np.sqrt(np.mean(np.sort(np.nan_to_num(errors) ** 2)[:-1])))


def tolerable_noise(tuning: Tuning) -> float:
    return LARGEST_ROUNDING if tuning.adjusted else tuning.error_limit / 4


def grid_coarseness(dtype: np.dtype, positions: Array, gradients: Array) -> Array:
    """For each coordinate, the gap between neighbouring floats in conditional SDs."""
    xp = namespace(positions)
    # The root mean square of a gradient is one over the conditional SD.
    return np.finfo(dtype).eps * xp.sqrt(((positions * gradients) ** 2).mean((0, 1)))
