"""How heavy a tail is, and how much of the variance lies beyond the draws that were made."""

import math

import numpy as np

_FEWEST_TAIL_DRAWS = 16


def kurtosis(draws: np.ndarray) -> np.ndarray:
    """Along the first axis: 3 for a Normal, and 9 for an exponential."""
    return np.square(((draws - draws.mean(0)) / draws.std(0)) ** 2).mean(0)


def hill(distances: np.ndarray, count: int) -> float:
    """Hill's estimate of k in P(distance > x) ∝ x^(-1/k), from the last `count` sorted values."""
    threshold = distances[-count - 1]
    return float(np.log(distances[-count:] / threshold).mean()) if threshold > 0 else math.nan


def _pareto_shape(distances: np.ndarray, count: int) -> float:
    """The generalised Pareto shape of the last `count` sorted values, by weighted moments."""
    excess = distances[-count:] - distances[-count - 1]
    mean, weighted = excess.mean(), np.mean(excess * np.linspace(1, 0, count))
    return float(2 - mean / (mean - 2 * weighted))


def effective_tail_draws(ess: np.ndarray | float) -> np.ndarray:
    """How many independent draws count as the tail: 2%, and a falling share of long runs."""
    return np.minimum(0.02 * ess, 1.3 * np.sqrt(ess))


def tail_index(distances: np.ndarray, ess: float) -> tuple[float, float]:
    """The index k of sorted distances from the median, and the distance where the tail begins.

    Moments of order 1/k and above do not exist. Both are NaN where the draws are too few.
    """
    effective = float(effective_tail_draws(ess))
    if not effective / ess * distances.size >= _FEWEST_TAIL_DRAWS:
        return math.nan, math.nan
    count = int(effective / ess * distances.size)
    # Hill's estimate is the most precise for a power tail, but too high for any other. So it is
    # capped, with room for noise, by two that see through a bound or a small far mode, and
    # through an exponential tail.
    noise = 1 / math.sqrt(effective)
    further_out = hill(distances, count // 4) * (1 + 5 * noise)
    pareto = _pareto_shape(distances, 5 * count) + 1.4 * noise
    index = np.fmin(hill(distances, count), np.fmin(further_out, pareto))
    return float(np.maximum(index, 0)), float(distances[-count - 1])


def unseen_sd(index: np.ndarray, reach: np.ndarray, ess: np.ndarray) -> np.ndarray:
    """The share of the SD expected from values too rare to turn up in `ess` draws.

    With m draws beyond `reach` SDs, the tail passes reach·m^k once in `ess` draws, and its mean
    square from there on is that value squared over 1 - 2k.
    """
    rarest = reach * effective_tail_draws(ess) ** index
    return np.where(index >= 0.5, np.inf, rarest**2 / (1 - 2 * index) / ess / 2)
