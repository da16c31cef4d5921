"""The row of statistics for each scalar."""

import math
from typing import Any, NamedTuple

import numpy as np

from langevin_ppl.diagnostics import convergence
from langevin_ppl.diagnostics.tails import tail_index
from langevin_ppl.diagnostics.thresholds import FEWEST_DRAWS


class Row(NamedTuple):
    """What is known of one scalar. `tail_reach` is where its tail begins, in SDs."""

    mean: Any = math.nan
    sd: Any = math.nan
    q5: Any = math.nan
    median: Any = math.nan
    q95: Any = math.nan
    mcse_mean: Any = math.nan
    mcse_sd: Any = math.nan
    ess_bulk: Any = math.nan
    ess_tail: Any = math.nan
    r_hat: Any = math.nan
    autocorr_time: Any = math.nan
    tail_index: Any = math.nan
    tail_reach: Any = math.nan


def least_ess(draws: np.ndarray) -> Any:
    """The smaller of the bulk and tail ESS of `[..., chain, draw]`."""
    return np.minimum(convergence.ess(draws, "bulk"), convergence.ess(draws, "tail"))


def describe(draws: np.ndarray) -> Row:
    """Every statistic of finite, varying draws of shape `[chain, draw]`."""
    return Row(*describe_each(draws[None])[0])


def describe_each(draws: np.ndarray) -> np.ndarray:
    """The same for `[scalar, chain, draw]`, as `[scalar, field of Row]`."""
    count, length = draws[0].size, draws.shape[2]
    if length < FEWEST_DRAWS:
        ordered = np.sort(draws.reshape(len(draws), -1))
    else:
        ranking = convergence.Ranking.of(split := convergence.halves(draws))
        ordered = ranking.ordered
        if length % 2:
            ordered = np.sort(np.hstack([ordered, draws[..., length // 2]]), kind="stable")
    low, median, high = _quantiles(ordered, np.array([0.05, 0.5, 0.95]))
    # Scaling keeps sums and fourth powers finite, and tiny spreads from looking constant.
    size = abs(ordered[:, [0, -1]]).max(1)
    mean = (ordered / size[:, None]).mean(1) * size
    span = np.maximum(mean - ordered[:, 0], ordered[:, -1] - mean)
    squares = np.square((ordered - mean[:, None]) / span[:, None])
    variance = squares.mean(1)
    sd = span * np.sqrt(variance * count / (count - 1))
    row = Row(mean, sd, low, median, high)
    if length >= FEWEST_DRAWS:
        centred = (split - mean[:, None, None]) / span[:, None, None]
        ess_mean, ess_squares = map(convergence.plain_ess, (centred, centred**2))
        ess_tail, folded = convergence.tail_ess(split, low, high), ranking.folded()
        scores = ranking.scores()
        r_hat = np.fmax(*map(convergence.plain_r_hat, (scores, folded.scores())))
        index, reach = tail_index(folded.ordered, ess_tail)
        row = row._replace(
            mcse_mean=sd / np.sqrt(ess_mean),
            mcse_sd=span * np.sqrt(squares.var(1) / ess_squares / variance / 4),
            ess_bulk=convergence.plain_ess(scores),
            ess_tail=ess_tail,
            r_hat=r_hat if draws.shape[1] > 1 else convergence.r_hat(draws),
            autocorr_time=count / ess_mean,
            tail_index=index,
            tail_reach=reach / sd,
        )
    return np.stack(np.broadcast_arrays(*row), axis=1)


def _quantiles(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """NumPy's, for rows that are sorted already."""
    share, place = np.modf(levels * (ordered.shape[1] - 1))
    below, above = (ordered[:, place.astype(int) + step] for step in (0, 1))
    return (below + share * (above - below)).T
