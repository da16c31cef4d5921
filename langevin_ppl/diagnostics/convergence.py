"""ArviZ's effective sample sizes and R-hat (Vehtari et al. 2021), for many scalars at once.

Every function takes `[..., chain, draw]`. The tests hold them to ArviZ's own results. ArviZ loops
over scalars in Python, which on a model of thousands takes longer than the sampling.
"""

import functools
from typing import Any, Literal

import numpy as np
import scipy

_CHAINS_AND_DRAWS = (-2, -1)


def halves(draws: np.ndarray) -> np.ndarray:
    """Each chain as two, so that a drift shows as a disagreement."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2)


def normal_scores(draws: np.ndarray) -> np.ndarray:
    """The Normal quantile of each draw's rank among all chains. Ties share their mean rank."""
    rows = draws.reshape(-1, draws.shape[-2] * draws.shape[-1])
    count, scores = rows.shape[1], np.empty(rows.size)
    order = (np.argsort(rows) + count * np.arange(len(rows))[:, None]).ravel()
    ordered = rows.ravel()[order]
    is_first = np.r_[True, ordered[1:] != ordered[:-1]]
    is_first[::count] = True
    firsts = np.flatnonzero(is_first)
    ties = np.diff(firsts, append=rows.size)
    scores[order] = np.repeat(_blom_table(count)[2 * (firsts % count) + ties + 1], ties)
    return np.where(np.isnan(draws), np.nan, scores.reshape(draws.shape))


@functools.lru_cache(maxsize=2)
def _blom_table(count: int) -> np.ndarray:
    """The Normal score of each whole or tied rank, at twice that rank."""
    return scipy.special.ndtri((np.arange(2 * count + 1).clip(2) / 2 - 3 / 8) / (count + 1 / 4))


def _spectrum(draws: np.ndarray) -> np.ndarray:
    """Of each chain about its mean, padded so that no lag wraps round."""
    size = 2 * scipy.fft.next_fast_len(draws.shape[-1], real=True)
    waves = scipy.fft.rfft(draws - draws.mean(-1, keepdims=True), size)
    return (waves.real**2 + waves.imag**2) / draws.shape[-1]


@np.errstate(all="ignore")
def autocorrelation(draws: np.ndarray) -> np.ndarray:
    """Of each chain, at every lag."""
    covariance = scipy.fft.irfft(_spectrum(np.asarray(draws, float)))[..., : draws.shape[-1]]
    return covariance / covariance[..., :1]


@np.errstate(all="ignore")
def plain_ess(split: np.ndarray) -> Any:
    """Of the mean of chains that are split already, by Geyer's initial monotone sequence."""
    split = np.asarray(split, float)
    chains, count = split.shape[-2:]
    if count < 2:
        return np.full(split.shape[:-2], np.nan)[()]
    last = max(count - 3, 0) // 2
    covariance = scipy.fft.irfft(_spectrum(split).mean(-2))[..., : 2 * last + 2]
    total = covariance[..., :1] + split.mean(-1).var(-1, ddof=1)[..., None]
    rho = 1 - (covariance[..., :1] * count / (count - 1) - covariance) / total
    rho[..., 0] = 1
    pairs = rho[..., ::2] + rho[..., 1::2]
    end = ((pairs <= 0) | (np.arange(last + 1) == last)).argmax(-1)[..., None]
    kept = np.minimum.accumulate(pairs, -1) * (np.arange(last + 1) < end)
    even, pair = np.take_along_axis(rho, 2 * end, -1), np.take_along_axis(pairs, end, -1)
    time = 2 * kept.sum(-1) - 1 + np.where((even > 0) | (pair >= 0), even, 0)[..., 0]
    size = chains * count
    return np.where(total[..., 0] == 0, size, size / np.maximum(time, 1 / np.log10(size)))[()]


def tail_ess(draws: np.ndarray, low: Any, high: Any) -> Any:
    """The smaller ESS of the shares below the quantiles `low` and `high`."""
    split = halves(draws)
    return np.minimum(*(plain_ess(split <= np.expand_dims(x, (-2, -1))) for x in (low, high)))


def ess(draws: np.ndarray, method: Literal["bulk", "tail", "mean"]) -> Any:
    """The effective sample size. The tails are at 5% and 95%."""
    if method == "tail":
        return tail_ess(draws, *np.quantile(draws, (0.05, 0.95), axis=_CHAINS_AND_DRAWS))
    return plain_ess(normal_scores(halves(draws)) if method == "bulk" else halves(draws))


@np.errstate(all="ignore")
def _plain_r_hat(split: np.ndarray) -> Any:
    between, within = split.mean(-1).var(-1, ddof=1), split.var(-1, ddof=1).mean(-1)
    return np.sqrt(between / within + 1 - 1 / split.shape[-1])


def r_hat(draws: np.ndarray, scores: np.ndarray | None = None) -> Any:
    """Rank-normalised split R-hat. A lone chain counts as its two halves.

    `scores` are the `normal_scores` of the `halves`, if the caller has them.
    """
    if draws.shape[-2] == 1:
        even = draws[..., 0, draws.shape[-1] % 2 :]
        draws, scores = even.reshape(*draws.shape[:-2], 2, -1), None
    split = halves(draws)
    folded = abs(split - np.median(split, _CHAINS_AND_DRAWS, keepdims=True))
    scores = normal_scores(split) if scores is None else scores
    return np.fmax(_plain_r_hat(scores), _plain_r_hat(normal_scores(folded)))


@np.errstate(all="ignore")
def standard_error_of_mean(draws: np.ndarray) -> np.ndarray:
    """The Monte Carlo standard error."""
    sd = draws.std(axis=_CHAINS_AND_DRAWS, ddof=1)
    return sd / np.sqrt(ess(draws / np.where(sd > 0, sd, 1)[..., None, None], "mean"))
