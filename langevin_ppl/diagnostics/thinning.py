"""The autocorrelation function, and the thinning that makes kept draws nearly independent."""

import numpy as np

from langevin_ppl.diagnostics import convergence
from langevin_ppl.diagnostics.thresholds import NEARLY_INDEPENDENT


def autocorrelation(draws: np.ndarray) -> np.ndarray:
    """The autocorrelation of `[chain, draw]` by lag, averaged over the chains that move."""
    moving = draws[np.ptp(draws, axis=1) > 0]
    if not moving.size:
        return np.full(draws.shape[1], np.nan)
    return convergence.autocorrelation(moving / np.ptp(moving)).mean(axis=0)


def independence_lag(draws: np.ndarray) -> int:
    """The first lag k at which the autocorrelation is within ±0.1 and stays so up to lag 3k.

    Momentum makes the function swing through zero, so one small value is not enough. Beyond k,
    three of Bartlett's standard errors are allowed for noise.
    """
    size = np.abs(autocorrelation(draws))[: max(draws.shape[1] // 2, 2)]
    noise = np.sqrt((2 * np.cumsum(size**2) - 1) / draws.size)
    for lag in np.flatnonzero(size <= NEARLY_INDEPENDENT):
        if size[lag : 3 * lag + 1].max() <= max(NEARLY_INDEPENDENT, 3 * noise[lag]):
            return int(lag)
    return len(size)
