"""What theory promises for an L-smooth, μ-strongly convex F. The gap is F − min F."""

import math

import numpy as np


def certificate(gradient_norm: np.ndarray | float, strong_convexity: float) -> np.ndarray:
    """Polyak-Łojasiewicz: gap ≤ ‖∇F‖² / 2μ."""
    squared = np.square(gradient_norm)
    return (
        squared / (2 * strong_convexity) if strong_convexity > 0 else np.full_like(squared, np.inf)
    )


def decrease_factor(step_size: np.ndarray, smoothness: float) -> np.ndarray:
    """A gradient step lowers F by at least this times ‖∇F‖²: 1 / 2L at η = 1 / L."""
    return step_size * (1 - smoothness * step_size / 2)


def gap_bounds(first_gap: float, factors: np.ndarray, strong_convexity: float) -> np.ndarray:
    """The gap before and after each step of GD: (1 − μ/L)ᵀ times the first at η = 1 / L."""
    rates = (1 - 2 * strong_convexity * factors).clip(0)
    return first_gap * np.cumprod(np.concatenate([[1.0], rates]))


def expected_gap_bound(
    gap: float, step_sizes: np.ndarray, smoothness: float, strong_convexity: float, variance: float
) -> float:
    """The mean gap after steps of SGD with η ≤ 1 / L: each is gap' ≤ (1 − ημ) gap + Lη²σ² / 2.

    A longer step gains less, or loses, since ‖∇F‖² lies between 2μ and 2L times the gap.
    """
    if strong_convexity <= 0:
        return math.nan
    factors = np.minimum(decrease_factor(step_sizes, smoothness), step_sizes / 2)
    rates = (1 - 2 * factors * np.where(factors < 0, smoothness, strong_convexity)).clip(0)
    with np.errstate(over="ignore", invalid="ignore"):
        remaining = np.cumprod(np.concatenate([[1.0], rates[::-1]]))[::-1]
        return float(remaining[0] * gap + remaining[1:] @ step_sizes**2 * smoothness * variance / 2)


def averaged_bounds(bounds: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """From bounds on the iterates at `steps` to bounds on their mean weighted by step number.

    F is convex, so it is no higher at the mean. Each stretch takes the worse of its two ends.
    """
    totals = steps * (steps + 1.0) / 2
    sums = np.cumsum(np.diff(totals) * np.maximum(bounds[1:], bounds[:-1]))
    return np.concatenate([bounds[:1], sums / totals[1:]])


def stochastic_step_size(
    smoothness: float, strong_convexity: float, variance: float, tolerance: float
) -> float:
    """η = min(με / Lσ², 1 / L), at which the noise keeps a mean gap of at most ε / 2."""
    return min(strong_convexity * tolerance / variance if variance else 1.0, 1.0) / smoothness


def gd_steps(condition_number: float, first_gap: float, tolerance: float) -> float:
    """κ log(gap₀ / ε) steps at η = 1 / L bring the gap to ε."""
    if first_gap <= tolerance:
        return 0.0
    return condition_number * math.log(first_gap / tolerance) if tolerance else math.inf


def sgd_steps(
    condition_number: float,
    strong_convexity: float,
    variance: float,
    first_gap: float,
    tolerance: float,
) -> float:
    """The order of the steps that SGD needs: κ log(gap₀ / ε) + κσ² / με."""
    if strong_convexity <= 0:
        return math.inf
    noise = condition_number * variance / (strong_convexity * tolerance)
    return gd_steps(condition_number, first_gap, tolerance) + noise
