"""How often Monte Carlo error alone would put an unbiased run past the limits."""

import numpy as np
from arviz_stats.base import array_stats
from harness import Limits
from scipy import special, stats
from truth import LEVELS

CONFIDENCE = 0.95


def standard_errors(draws: np.ndarray) -> np.ndarray:
    """Of the mean in SDs, the SD as a share, and the two tails' shares, as `[statistic, scalar]`.

    Each statistic of `[chain, draw, scalar]` is an average, and has its own variance and ESS.
    """

    def of_average(series: np.ndarray) -> float:
        return series.std() / np.sqrt(array_stats.ess(series, method="mean"))

    def of_scalar(x: np.ndarray) -> list[float]:
        z = (x - x.mean()) / x.std()
        low, high = np.quantile(z, LEVELS)
        return [of_average(series) for series in (z, z**2 / 2, 1.0 * (z <= low), 1.0 * (z >= high))]

    return np.transpose([of_scalar(x) for x in np.moveaxis(draws, -1, 0)])


def chance_of_miss(draws: np.ndarray, limits: Limits) -> float:
    """The chance that any statistic errs past its limit, were the errors Normal and independent.

    Draws that are broken or frozen have no Monte Carlo error to excuse them.
    """
    if not np.isfinite(draws).all() or (np.ptp(draws, axis=1) == 0).any():
        return 0.0
    allowed = np.array([limits.mean, limits.sd, limits.tail, limits.tail])[:, None]
    return float(1 - np.prod(1 - 2 * special.ndtr(-allowed / standard_errors(draws))))


def most_explained(expected: float) -> int:
    """The largest count of misses that is no surprise, when `expected` are due by chance."""
    return int(stats.poisson.ppf(CONFIDENCE, expected))
