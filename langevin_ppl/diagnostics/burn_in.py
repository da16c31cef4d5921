"""How many leading draws to discard. The second half of the run stands for the settled state."""

import numpy as np
import scipy

from langevin_ppl.diagnostics.convergence import standard_error_of_mean
from langevin_ppl.diagnostics.tails import hill
from langevin_ppl.diagnostics.thresholds import BURN_IN_FALSE_ALARM_RATE

_TAIL_SHARE = 0.05
# The tail index is only estimated. Crediting it with this many draws widens the tail to suit.
_TAIL_EVIDENCE = 25


def _log_chance_of_distance(distances: np.ndarray, settled: np.ndarray) -> np.ndarray:
    """Log P(a settled draw is this far out), by scalar. A power law extends sorted `settled`."""
    size = settled.shape[1]
    as_far = size - np.array(list(map(np.searchsorted, settled, distances)))
    count = max(int(_TAIL_SHARE * size), 5)
    threshold = settled[:, -count - 1, None, None]
    index = hill(settled, np.full(len(settled), count))[:, None, None]
    excess = np.log(np.maximum(distances / threshold, 1)) / index
    tail = np.log(count / size) - _TAIL_EVIDENCE * np.log1p(excess / _TAIL_EVIDENCE)
    return np.where((distances > threshold) & (index > 0), tail, np.log((as_far + 1) / (size + 1)))


def far_start(draws: np.ndarray, num_scalars: int) -> int:
    """When each of `[scalar, chain, draw]` has reached its median, or 0 if none began far out.

    Draws 0, 1, 3, 7, ... are tested, each chain alone and all together by Fisher's method. The
    false alarm rate is shared between those tests and the `num_scalars` scalars of the run.
    """
    count, num_chains, num_draws = draws.shape
    half = num_draws // 2
    settled = np.sort(draws[..., half:].reshape(count, -1))
    median = settled[:, settled.shape[1] // 2, None]
    stages = np.arange(half.bit_length())
    times = 2**stages - 1
    log_chance = _log_chance_of_distance(
        abs(draws[..., times] - median[..., None]), np.sort(abs(settled - median))
    )
    alone = num_chains * np.exp(log_chance.min(axis=1))
    together = scipy.special.chdtrc(2 * num_chains, -2 * log_chance.sum(axis=1))
    level = BURN_IN_FALSE_ALARM_RATE / (2 * num_scalars * (stages + 1) * (stages + 2))
    is_far = np.minimum(alone, together) < level
    far = np.flatnonzero(is_far.any(1))
    return max((_arrival(draws[x] - median[x], times[is_far[x]][-1]) for x in far), default=0)


def _arrival(offsets: np.ndarray, first: int) -> int:
    """By when, from the `first` draw on, every chain has crossed zero."""
    sides = np.sign(offsets[:, first:])
    arrived = sides * sides[:, :1] <= 0
    return int(first + arrived.argmax(1).max()) if arrived.any(1).all() else offsets.shape[1]


def _least_error_cut(draws: np.ndarray, latest: int) -> int:
    """The cut d ≤ `latest` that minimises variance / draws kept: the MSER rule."""
    backwards = (draws[:, ::-1] - draws[:, -1].mean()) / np.ptp(draws)
    kept = np.arange(1, draws.shape[1] + 1)
    mean = backwards.mean(axis=0).cumsum() / kept
    variance = (backwards**2).mean(axis=0).cumsum() / kept - mean**2
    return int((variance / kept)[::-1][: latest + 1].argmin())


def early_drift(draws: np.ndarray, latest: int, num_scalars: int) -> int:
    """The MSER cut of `[chain, draw]`, or 0 if what it discards could be chance."""
    cut = _least_error_cut(draws, latest)
    if not cut:
        return 0
    # Clipping keeps one visit to a long tail from passing for a drift.
    clipped = np.clip(draws, *np.quantile(draws[:, cut:], (0.01, 0.99)))
    early, rest = clipped[:, :cut], clipped[:, cut:]
    error = standard_error_of_mean(rest)
    variance = min(rest.var(), error**2 * rest.size / cut) + error**2
    distance = np.sum((early.mean(axis=1) - rest.mean()) ** 2) / variance
    # The cut was chosen to make the early part look odd, hence the far stricter level.
    return (
        cut
        if scipy.special.chdtrc(len(draws), distance)
        < BURN_IN_FALSE_ALARM_RATE / (100 * num_scalars)
        else 0
    )
