"""How long a step should be: by its errors without the accept test, and by its chances with it."""

import numpy as np

from langevin_ppl.density import Array, namespace
from langevin_ppl.diagnostics.thresholds import COST_OF_TEST, NEGLIGIBLE_ERROR, SAFE_REFUSED
from langevin_ppl.samplers.adaptation.windows import StepTotals

DEFAULT_TOLERANCE = 0.04
# With less friction, means would gain and variances lose, the more so at long steps.
LEAST_FRICTION, _FRICTION_PER_LENGTH = 0.45, 0.42
# Lengths are in whitened units. BAOAB is stable below 2, and gains little beyond this.
LONGEST_LENGTH = 1.55
_RESONANCE_BEGINS = 1.25


def default_tolerance(dimension: int) -> float:
    """At equal bias in each coordinate, the error adds up over coordinates."""
    return DEFAULT_TOLERANCE * max(1.0, dimension / 20) ** 0.75


def error_limit(tolerance: float, rounding: float, length: float = 0.5) -> float:
    """The non-Gaussian error beyond which an unadjusted step is tested: seven times the usual."""
    return (max(tolerance / DEFAULT_TOLERANCE, 0.05) * max(2 * length, 1)) ** 0.5 + 8 * rounding


def friction_for(length: Array) -> Array:
    return namespace(length).maximum(_FRICTION_PER_LENGTH * length, LEAST_FRICTION)


def next_length(length: float, totals: StepTotals, tolerance: float, rounding: float) -> float:
    """Aim for an E[e²] of `tolerance` per unit of time, with at most a tenth of steps refused.

    E[e²] grows as the sixth power of the length. At a kink it falls far more slowly, so short
    steps are allowed the error of a step of 0.4. At √3 a step turns a Gaussian by a third of a
    circle and resonates with any skew, which widens SDs. So on the way there the allowance falls.
    """
    mean = totals.per_step()
    by_error = tolerance_factor(length, totals, tolerance, rounding)
    wanted = length * np.clip(min(by_error, 0.1 / (mean.refused + 1e-30)), 0.25, 2)
    return min(wanted, np.cbrt(_RESONANCE_BEGINS**2 * wanted))


def tolerance_factor(length: Array, totals: StepTotals, tolerance: float, rounding: Array) -> Array:
    """By what to multiply the length for that error."""
    allowed = tolerance * namespace(length).maximum(length, 0.4)
    return _error_factor(totals.per_step(), allowed, rounding)


def _error_factor(mean: StepTotals, allowed: float, rounding: float) -> float:
    return ((allowed + 2 * rounding**2) / (mean.squared_error + 1e-30)) ** (1 / 6)


def length_without_test(length: float, totals: StepTotals, rounding: float) -> float | None:
    """The longest step whose bias is negligible, or None if the accept test would cost less.

    `totals` are those of steps of `length`. The error is summed over all coordinates, with no
    allowance for their number, since so is the bias of a sum over them.
    """
    mean = totals.per_step()
    safe = length * _error_factor(mean, NEGLIGIBLE_ERROR, rounding)
    return safe if mean.refused <= SAFE_REFUSED and safe >= COST_OF_TEST * LONGEST_LENGTH else None


def acceptance_for(length: Array) -> Array:
    """The rate to aim for with momentum. A refusal reverses it, which long steps can afford.

    Means would gain from a lower rate, but chains would stick in the steep side of a skew.
    """
    return 1 - namespace(length).clip(0.15 * length, 0.04, 0.08)


def with_reflections(totals: StepTotals) -> StepTotals:
    """A step that a wall refuses reverses the momentum, as the wall would. So it counts little."""
    return totals._replace(acceptance=totals.acceptance + 0.75 * totals.blocked)


def acceptance_factor(totals: StepTotals, target: Array, rounding: Array) -> Array:
    """By what to multiply the length for the `target` rate. Refusals grow as its cube.

    Its logarithm is linear in the rate, so that even one step gives it without bias. Refusals
    that come from the rounding of the energy would remain at any length, so they are allowed for.
    Dual averaging needs hundreds of updates, and the host makes one a window.
    """
    xp = namespace(totals, target, rounding)
    reachable = target * (1 - xp.minimum(0.6 * rounding, 0.5))
    excess = (totals.per_step().acceptance - reachable) / (1 - reachable)
    return xp.exp(excess / 3)
