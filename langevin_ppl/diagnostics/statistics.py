"""The row of statistics for one scalar. Each series is sorted once and shared."""

import functools
import math
from typing import NamedTuple

import numpy as np

from langevin_ppl.diagnostics import adapter
from langevin_ppl.diagnostics.tails import tail_index
from langevin_ppl.diagnostics.thresholds import FEWEST_DRAWS

_QUANTILES = (0.05, 0.5, 0.95)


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


@functools.lru_cache(maxsize=2)
def _scores_by_doubled_rank(size: int) -> np.ndarray:
    """Blom's normal scores of the ranks 1, 1.5, ..., size: ties share half ranks."""
    from scipy.special import ndtri

    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _normal_scores(ordered: np.ndarray, order: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Rank-normalise the values that `order` sorted into `ordered`."""
    table = _scores_by_doubled_rank(ordered.size)
    scores = np.empty(ordered.size)
    changes = ordered[1:] != ordered[:-1]
    if changes.all():
        scores[order] = table[::2]
    else:
        edges = np.concatenate([[0], np.flatnonzero(changes) + 1, [ordered.size]])
        scores[order] = np.repeat(table[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores.reshape(shape)


class _Ranked:
    """One scalar's `[chain, draw]` values, split into half chains and sorted."""

    def __init__(self, draws: np.ndarray) -> None:
        self.halves = adapter.split_chains(draws)
        self.order = self.halves.argsort(axis=None)
        self.ordered = self.halves.ravel()[self.order]
        self.scores = _normal_scores(self.ordered, self.order, self.halves.shape)
        every_draw = self.ordered if draws.size == self.ordered.size else draws.ravel()
        self.quantiles = adapter.quantiles(every_draw, _QUANTILES)

    def rank_series(self) -> list[np.ndarray]:
        """The series whose ESS are the bulk ESS and the two tail ESS."""
        return [self.scores, self.halves <= self.quantiles[0], self.halves <= self.quantiles[2]]

    def r_hat_and_distances(self) -> tuple[float, np.ndarray]:
        """Rank-normalised split R-hat, and the sorted distances from the median."""
        middle = self.ordered.size // 2
        distances = np.abs(self.ordered - (self.ordered[middle - 1] + self.ordered[middle]) / 2)
        # The distances are two sorted runs, which a stable sort merges in one pass.
        order = distances.argsort(kind="stable")
        distances = distances[order]
        folded = _normal_scores(distances, self.order[order], self.halves.shape)
        return float(np.fmax(*adapter.r_hat(np.stack([self.scores, folded])))), distances


def least_ess(draws: np.ndarray) -> float:
    """The smaller of the bulk and tail ESS of `[chain, draw]`."""
    return float(adapter.ess(np.stack(_Ranked(draws).rank_series())).min())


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
    if draws.shape[1] < FEWEST_DRAWS:
        return Row(mean, sd, *adapter.quantiles(draws.ravel(), _QUANTILES))

    ranked = _Ranked(draws)
    moments = adapter.split_chains(np.stack([centred, squares]))
    bulk, low, high, ess_mean, ess_sd = adapter.ess(np.stack([*ranked.rank_series(), *moments]))
    worst_r_hat, distances = ranked.r_hat_and_distances()
    spread_of_squares = max(np.mean(squares**2) - variance**2, 0)
    index, reach = tail_index(distances, min(low, high))
    return Row(
        mean,
        sd,
        q5=ranked.quantiles[0],
        median=ranked.quantiles[1],
        q95=ranked.quantiles[2],
        mcse_mean=sd / np.sqrt(ess_mean),
        mcse_sd=span * np.sqrt(spread_of_squares / ess_sd / variance / 4),
        ess_bulk=bulk,
        ess_tail=min(low, high),
        r_hat=worst_r_hat,
        autocorr_time=ranked.halves.size / ess_mean,
        tail_index=index,
        tail_reach=reach / sd,
    )
