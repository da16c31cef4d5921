"""The row of statistics for one scalar."""

import math
from typing import NamedTuple

import numpy as np

from langevin_ppl.diagnostics import adapter
from langevin_ppl.diagnostics.tails import tail_index
from langevin_ppl.diagnostics.thresholds import FEWEST_DRAWS


class Row(NamedTuple):
    """What is known of one scalar. `tail_reach` is where its tail begins, in SDs."""

    mean: float = math.nan
    sd: float = math.nan
    q5: float = math.nan
    median: float = math.nan
    q95: float = math.nan
    mcse_mean: float = math.nan
    mcse_sd: float = math.nan
    ess_bulk: float = math.nan
    ess_tail: float = math.nan
    r_hat: float = math.nan
    autocorr_time: float = math.nan
    tail_index: float = math.nan
    tail_reach: float = math.nan


def least_ess(draws: np.ndarray) -> float:
    """The smaller of the bulk and tail ESS of `[chain, draw]`."""
    return min(adapter.ess(draws, "bulk"), adapter.ess(draws, "tail"))


def describe(draws: np.ndarray) -> Row:
    """Every statistic of finite, varying draws of shape `[chain, draw]`."""
    # Scaling keeps sums and fourth powers finite, and tiny spreads from looking constant.
    size = np.abs(draws).max()
    mean = (draws / size).mean() * size
    span = np.abs(draws - mean).max()
    centred = (draws - mean) / span
    squares = centred**2
    variance = squares.mean()
    sd = span * np.sqrt(variance * draws.size / (draws.size - 1))
    low, median, high = np.quantile(draws, (0.05, 0.5, 0.95))
    if draws.shape[1] < FEWEST_DRAWS:
        return Row(mean, sd, low, median, high)

    ess_mean, ess_tail = adapter.ess(centred, "mean"), adapter.ess(draws, "tail")
    # arviz-stats 0.8 takes the ESS of the draws for this error, where it needs their squares'.
    variance_of_sd = squares.var() / adapter.ess(centred, "sd") / variance / 4
    index, reach = tail_index(np.sort(np.abs(draws - median), axis=None), ess_tail)
    return Row(
        mean,
        sd,
        low,
        median,
        high,
        mcse_mean=sd / np.sqrt(ess_mean),
        mcse_sd=span * np.sqrt(variance_of_sd),
        ess_bulk=adapter.ess(draws, "bulk"),
        ess_tail=ess_tail,
        r_hat=adapter.r_hat(draws),
        autocorr_time=draws.size / ess_mean,
        tail_index=index,
        tail_reach=reach / sd,
    )
