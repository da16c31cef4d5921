"""How heavy a tail is, and how much of the variance lies beyond the draws that were made."""

import numpy as np

_FEWEST_TAIL_DRAWS = 16


def kurtosis(draws: np.ndarray) -> np.ndarray:
    """Along the first axis: 3 for a Normal, and 9 for an exponential."""
    squares = np.square(draws - draws.mean(0))
    squares /= squares.mean(0)
    return np.square(squares, out=squares).mean(0)


def _last(distances: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value before the last `count` of each sorted row, and how far those exceed it.

    The largest comes first, and rows are filled up with zeros.
    """
    falling = distances[:, : -count.max() - 2 : -1]
    threshold = falling[np.arange(len(count)), count]
    return threshold, (falling - threshold[:, None]).clip(0)


def hill(distances: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Hill's estimate of k in P(distance > x) ∝ x^(-1/k), from the last `count` of sorted rows."""
    threshold, excess = _last(distances, count)
    return np.log(1 + excess / np.where(threshold > 0, threshold, np.nan)[:, None]).sum(1) / count


def _pareto_shape(distances: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The generalised Pareto shape of the last `count` of sorted rows, by weighted moments."""
    excess = _last(distances, count)[1]
    total, weighted = excess.sum(1), excess @ np.arange(excess.shape[1]) / (count - 1)
    return 2 - total / (total - 2 * weighted)


def effective_tail_draws(ess: np.ndarray | float) -> np.ndarray:
    """How many independent draws count as the tail: 2%, and a falling share of long runs."""
    return np.minimum(0.02 * ess, 1.3 * np.sqrt(ess))


@np.errstate(all="ignore")
def tail_index(distances: np.ndarray, ess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index k of rows of sorted distances from the median, and where each tail begins.

    Moments of order 1/k and above do not exist. Both are NaN where the draws are too few.
    """
    effective = effective_tail_draws(ess)
    count = effective / ess * distances.shape[1]
    is_known = count >= _FEWEST_TAIL_DRAWS
    count = np.where(is_known, count, 0).astype(int)
    # Hill's estimate is the most precise for a power tail, but too high for any other. So it is
    # capped, with room for noise, by two that see through a bound or a small far mode, and
    # through an exponential tail.
    noise = effective**-0.5
    further_out = hill(distances, count // 4) * (1 + 5 * noise)
    pareto = _pareto_shape(distances, 5 * count) + 1.4 * noise
    index = np.fmin(hill(distances, count), np.fmin(further_out, pareto)).clip(0)
    reach = _last(distances, count)[0]
    return np.where(is_known, index, np.nan), np.where(is_known, reach, np.nan)


def unseen_sd(index: np.ndarray, reach: np.ndarray, ess: np.ndarray) -> np.ndarray:
    """The share of the SD expected from values too rare to turn up in `ess` draws.

    With m draws beyond `reach` SDs, the tail passes reach·m^k once in `ess` draws, and its mean
    square from there on is that value squared over 1 - 2k.
    """
    rarest = reach * effective_tail_draws(ess) ** index
    return np.where(index >= 0.5, np.inf, rarest**2 / (1 - 2 * index) / ess / 2)
