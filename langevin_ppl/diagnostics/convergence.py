"""ArviZ's effective sample sizes and R-hat (Vehtari et al. 2021), for many scalars at once.

Every function takes `[..., chain, draw]`. The tests hold them to ArviZ's own results. ArviZ loops
over scalars in Python, which on a model of thousands takes longer than the sampling.
"""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy

_CHAINS_AND_DRAWS = (-2, -1)
# Most sums of autocorrelations end early, and so few lags cost less than a Fourier transform.
_FIRST_LAGS = (16, 48)


def halves(draws: np.ndarray) -> np.ndarray:
    """Each chain as two, so that a drift shows as a disagreement."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2)


class Ranking(NamedTuple):
    """Each scalar's draws from all chains as an `ordered` row, and the flat `places` they had."""

    ordered: np.ndarray
    places: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def of(cls, draws: np.ndarray) -> "Ranking":
        rows = draws.reshape(-1, draws.shape[-2] * draws.shape[-1])
        places = _flat_order(rows, None)
        return cls(rows.take(places), places, draws.shape)

    def folded(self) -> "Ranking":
        """Of the distances from the median. They are two sorted runs, so sorting is one merge."""
        count = self.ordered.shape[1]
        median = self.ordered[:, [(count - 1) // 2, count // 2]].mean(1, keepdims=True)
        distances = abs(self.ordered - median)
        order = _flat_order(distances, "stable")
        return Ranking(distances.take(order), self.places.take(order), self.shape)

    def scores(self) -> np.ndarray:
        """The Normal quantile of each draw's rank. Ties share their mean rank."""
        count, scores = self.ordered.shape[1], np.empty(self.ordered.size)
        table, ties = _blom_table(count), np.zeros((len(self.ordered), count + 1), bool)
        scores[self.places] = table[2::2]
        ties[:, 1:-1] = self.ordered[:, 1:] == self.ordered[:, :-1]
        first, last = np.flatnonzero(ties[:, 1:] != ties[:, :-1]).reshape(-1, 2).T
        tied = self.places.take(np.flatnonzero(ties[:, 1:] | ties[:, :-1]))
        scores[tied] = np.repeat(table[2 * (first % count) + last - first + 2], last - first + 1)
        scores[self.places[np.isnan(self.ordered)]] = np.nan
        return scores.reshape(self.shape)


def _flat_order(rows: np.ndarray, kind: Literal["stable"] | None) -> np.ndarray:
    order = np.argsort(rows, kind=kind)
    order += rows.shape[1] * np.arange(len(rows))[:, None]
    return order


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


def _covariances(split: np.ndarray, means: np.ndarray, lags: int) -> np.ndarray:
    """At the first lags of `[scalar, chain, draw]`, averaged over the chains."""
    if lags > _FIRST_LAGS[-1]:
        return scipy.fft.irfft(_spectrum(split).mean(-2))[:, :lags]
    padded = np.zeros((*split.shape[:2], split.shape[2] + lags))
    np.subtract(split, means[..., None], out=padded[..., :-lags])
    rows = padded.reshape(len(split), -1)
    shifted = np.lib.stride_tricks.sliding_window_view(rows, rows.shape[1] - lags + 1, 1)
    return np.vecdot(shifted[:, :1], shifted) / split[0].size


@np.errstate(all="ignore")
def plain_ess(split: np.ndarray) -> Any:
    """Of the mean of chains that are split already, by Geyer's initial monotone sequence."""
    *shape, chains, count = split.shape
    rows, size = np.asarray(split, float).reshape(-1, chains, count), chains * count
    found, pending = np.full(len(rows), np.nan), np.arange(len(rows) * (count >= 2))
    most = max(count - 3, 0) // 2 * 2 + 2
    for lags in (*(x for x in _FIRST_LAGS if x < most), most):
        if not len(pending):
            break
        means = rows.mean(-1)
        covariance = _covariances(rows, means, lags)
        total = covariance[:, :1] + means.var(-1, ddof=1, keepdims=True)
        rho = 1 - (covariance[:, :1] * count / (count - 1) - covariance) / total
        rho[:, 0] = 1
        time, has_ended = _geyer_time(rho)
        found[pending] = np.where(total[:, 0] == 0, size, size / time.clip(1 / np.log10(size)))
        rows, pending = rows[~has_ended], pending[~has_ended]
    return found.reshape(shape)[()]


def _geyer_time(rho: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The autocorrelation time, and whether its sum ended before these lags did."""
    pairs, rows = rho[:, ::2] + rho[:, 1::2], np.arange(len(rho))
    places = np.arange(pairs.shape[1])
    end = ((pairs <= 0) | (places == places[-1])).argmax(-1)
    kept = np.minimum.accumulate(pairs, -1) * (places < end[:, None])
    even, pair = rho[rows, 2 * end], pairs[rows, end]
    return 2 * kept.sum(-1) - 1 + np.where((even > 0) | (pair >= 0), even, 0), pair <= 0


def tail_ess(split: np.ndarray, low: Any, high: Any) -> Any:
    """The smaller ESS of the shares below the quantiles `low` and `high`."""
    return np.minimum(*(plain_ess(split <= np.expand_dims(x, (-2, -1))) for x in (low, high)))


def ess(draws: np.ndarray, method: Literal["bulk", "tail", "mean"]) -> Any:
    """The effective sample size. The tails are at 5% and 95%."""
    if method == "tail":
        return tail_ess(halves(draws), *np.quantile(draws, (0.05, 0.95), axis=_CHAINS_AND_DRAWS))
    return plain_ess(Ranking.of(halves(draws)).scores() if method == "bulk" else halves(draws))


@np.errstate(all="ignore")
def plain_r_hat(scores: np.ndarray) -> Any:
    """Of Normal scores, whose mean is too near 0 to cost their squares any digits."""
    count, means = scores.shape[-1], scores.mean(-1)
    within = (np.vecdot(scores, scores) - count * means**2).clip(0).mean(-1) / (count - 1)
    return np.sqrt(means.var(-1, ddof=1) / within + 1 - 1 / count)


def r_hat(draws: np.ndarray) -> Any:
    """Rank-normalised split R-hat. A lone chain counts as its two halves."""
    if draws.shape[-2] == 1:
        draws = draws[..., 0, draws.shape[-1] % 2 :].reshape(*draws.shape[:-2], 2, -1)
    ranking = Ranking.of(halves(draws))
    return np.fmax(plain_r_hat(ranking.scores()), plain_r_hat(ranking.folded().scores()))


@np.errstate(all="ignore")
def standard_error_of_mean(draws: np.ndarray) -> np.ndarray:
    """The Monte Carlo standard error."""
    sd = draws.std(axis=_CHAINS_AND_DRAWS, ddof=1)
    return sd / np.sqrt(ess(draws / np.where(sd > 0, sd, 1)[..., None, None], "mean"))
