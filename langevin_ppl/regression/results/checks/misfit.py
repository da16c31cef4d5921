"""Tests of a model against its data, as functions of residuals `[row, draw]`.

Under any one draw from the posterior of a right model, the rows' residuals are independent and of
known distribution, with or without group terms (Johnson, 2007). Each test is made for every draw,
and the median taken, which at worst doubles its rate of false alarms.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, spatial, special, stats

from langevin_ppl.regression.formula.design import blocks
from langevin_ppl.regression.model.reduction import reduce_rows

_FEWEST_IN_A_LEVEL = 8
_MOST_LEVELS = 30


class Test(NamedTuple):
    """A p-value, and the size of the fault in the units that its function states."""

    p: float = 1.0
    size: float = 0.0


def orthonormal(columns: np.ndarray, scale: Any = None) -> np.ndarray:
    """A basis of the columns' span, without what is only rounding error beside their `scale`."""
    scale = np.linalg.norm(columns, axis=0) if scale is None else scale
    left, singular, _ = np.linalg.svd(columns / np.where(scale > 0, scale, 1), full_matrices=False)
    return left[:, singular > 1e-7]


def centred_ranks(x: np.ndarray) -> np.ndarray:
    return stats.rankdata(x, axis=0) / (len(x) + 1) * 2 - 1


def bends(x: np.ndarray) -> np.ndarray:
    """Smooth functions of x that no single row dominates."""
    ranks, tamed = centred_ranks(x), np.clip(x, *np.quantile(x, [0.02, 0.98]))
    return np.column_stack([ranks, ranks**2, ranks**3, (tamed - tamed.mean()) ** 2])


def curve(residuals: np.ndarray, candidates: np.ndarray, fitted: np.ndarray) -> Test:
    """A score test of `candidates` beyond the orthonormal `fitted`. The size is in residual SDs.

    It takes the more cautious of the model's variance and the rows' own, so that neither unequal
    spread nor a few rare events pass for a curve.
    """
    beyond = candidates - fitted @ (fitted.T @ candidates)
    basis = orthonormal(beyond, np.linalg.norm(candidates, axis=0))
    if not basis.size:
        return Test()
    scores = basis.T @ residuals
    rest = (residuals - basis @ scores) / (1 - (basis**2).sum(1, keepdims=True)).clip(0.1)
    robust = [
        score @ np.linalg.pinv((basis.T * each**2) @ basis, hermitian=True) @ score
        for score, each in zip(scores.T, rest.T, strict=True)
    ]
    variance = np.maximum(((residuals - basis @ scores) ** 2).mean(0), 1)
    statistic = np.median(np.minimum((scores**2).sum(0) / variance, robust))
    return Test(stats.chi2.sf(statistic, len(scores)), np.sqrt(statistic / len(basis)))


def neighbours(residuals: np.ndarray, places: np.ndarray) -> Test:
    """Whether rows that are nearest in `[row, dimension]` err alike. The size is a correlation."""
    # Two each: on a line of ranks, chance would choose between the left and the right one.
    nearest = spatial.KDTree(places).query(places, [2, 3])[1].ravel()
    pairs = np.unique(np.sort(np.column_stack([np.arange(len(nearest)) // 2, nearest])), axis=0)
    products = residuals[pairs].prod(axis=1)
    scores = products.sum(0) / np.sqrt((products**2).sum(0))
    return Test(special.ndtr(-np.median(scores)), np.median(products.mean(0) / residuals.var(0)))


def trends(x: np.ndarray) -> np.ndarray:
    ranks = centred_ranks(x)
    return np.column_stack([ranks, ranks**2])


def fifths(x: np.ndarray) -> np.ndarray:
    """Each value's fifth of its column, from 0. Ties stay together."""
    return ((centred_ranks(x) + 1) * 2.5).astype(int)


def indicators(codes: np.ndarray) -> np.ndarray:
    """Of the commonest levels that have rows enough to show a spread."""
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    return (codes[:, None] == common[counts[common] >= _FEWEST_IN_A_LEVEL]).astype(float)


def spread(scores: np.ndarray, candidates: np.ndarray) -> Test:
    """Glejser's test of |residual| on `candidates`, studentised so that heavy tails do not count.

    The size is the ratio of the spread in the widest fifth of the rows to that in the narrowest.
    """
    basis = orthonormal(candidates - candidates.mean(0), np.linalg.norm(candidates, axis=0))
    if not basis.size:
        return Test()
    sizes = np.minimum(np.abs(scores), 4)
    explained = basis.T @ ((sizes - sizes.mean(0)) / sizes.std(0))
    level, typical = basis @ explained.mean(1), np.abs(scores).mean(1)
    low, high = np.quantile(level, [0.2, 0.8]) + np.array([1e-9, -1e-9])
    if low > high:  # Most rows are alike, and the few others are wider or narrower.
        low = high = (level.min() + level.max()) / 2
    ratio = typical[level >= high].mean() / typical[level <= low].mean()
    return Test(stats.chi2.sf(np.median((explained**2).sum(0)), len(explained)), ratio)


def heavy_tails(scores: np.ndarray) -> Test:
    """Anscombe and Glynn's test. The size is the excess kurtosis."""
    p = stats.kurtosistest(scores, alternative="greater").pvalue
    return Test(np.median(p), np.median(stats.kurtosis(scores)))


def skew(scores: np.ndarray) -> Test:
    """The mean less the median, in SDs, which one wild row sways less than a third moment."""
    size = np.median((scores.mean(0) - np.median(scores, axis=0)) / scores.std(0))
    return Test(2 * special.ndtr(-abs(size) * np.sqrt(len(scores) / (np.pi / 2 - 1))), size)


def dispersion(scores: np.ndarray, pearson: np.ndarray) -> Test:
    """The sum of squared Normal scores. The size is Pearson's ratio of variances."""
    p = stats.chi2.sf(np.median((scores**2).sum(0)), len(scores))
    return Test(p, np.median((pearson**2).mean(0)))


def shares(hits: np.ndarray, chances: np.ndarray, trials: Any, bins: np.ndarray) -> Any:
    """Each bin's Normal score for its number of hits, with the share seen and that expected.

    `chances` and `bins` are `[row, draw]`, and the results `[bin, draw]`. Unequal chances make a
    count vary less than the binomial that is taken for it (Hoeffding, 1956). Without `trials`,
    they are expected numbers of events, which vary as a Poisson count does.
    """
    draws, are_rates, trials = chances.shape[1], trials is None, 1 if trials is None else trials
    places = (bins * draws + np.arange(draws)).ravel()
    seen, expected, total = (
        np.bincount(
            places, np.broadcast_to(x, chances.shape).ravel(), (bins.max() + 1) * draws
        ).reshape(-1, draws)
        for x in (hits, trials * chances, trials)
    )
    law = stats.binom(total, (expected / total.clip(1)).clip(0, 1))
    law = stats.poisson(expected) if are_rates else law
    below, above = (x + law.pmf(seen) / 2 for x in (law.cdf(seen - 1), law.sf(seen)))
    scores = np.sign(above - below) * special.ndtri(np.minimum(below, above).clip(1e-300))
    return np.where(total > 0, scores, np.nan), seen / total, expected / total


def varying_slope(residuals: np.ndarray, slopes: np.ndarray, x: Any, codes: np.ndarray) -> Test:
    """Whether residuals rise along x in some groups and fall in others, against the same residuals
    with random signs. The size is the variance of the groups' slopes over that expected."""
    adder, weights = sparse.csr_array((np.ones(len(x)), (codes, np.arange(len(x))))), slopes**2
    means = adder @ (weights * x) / (adder @ weights).clip(1e-300)
    terms = (slopes * (x - means[codes]))[:, None] * residuals
    squares = adder @ terms**2
    ratio = ((adder @ terms) ** 2).sum(0) / squares.sum(0)
    freedom = squares.sum(0) ** 2 / ((squares**2).sum(0) - (terms**4).sum(0))
    p = np.median(stats.chi2.sf(ratio * freedom, freedom))
    return Test(p, np.median(ratio)) if np.isfinite(p) else Test()


def excess_zeros(
    y: np.ndarray,
    replicates: np.ndarray,
    here: Any,
    moved: Sequence[Any],
    eta: np.ndarray,
) -> Test:
    """Neyman's C(α) test of the number of zeros. The size is the number that is expected.

    A fit bends its parameters towards the zeros, which would hide them from a plain count. So the
    part of that count which the parameters' scores explain in `replicates` is taken out.
    `moved` has the distribution `here` with each parameter a little larger, first the mean's `eta`.
    """
    chance = here.cdf(0)

    def parts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = here.logpmf(counts)
        slopes = [each.logpmf(counts) - logs for each in moved]
        scores = np.stack([*slopes, slopes[0] * (eta - eta.mean())], axis=-1)
        return (counts == 0) - chance, np.nan_to_num(scores, posinf=0, neginf=0)

    zeros, scores = parts(replicates)
    weights = np.linalg.lstsq(scores.reshape(zeros.size, -1), zeros.ravel(), rcond=1e-9)[0]
    # Where zeros are too rare to be replicated, their variance is known all the same.
    variance = ((chance * (1 - chance)).sum(0) - ((scores @ weights) ** 2).sum(0)).mean()
    variance = max(variance, ((zeros - scores @ weights) ** 2).sum(0).mean(), 1e-300)
    zeros, scores = parts(y[:, None])
    excess = np.median((zeros - scores @ weights).sum(0))
    # The tail of a Poisson count of this variance, which holds for few zeros as well as many.
    return Test(special.gammainc(variance + max(excess, 0), variance), chance.sum(0).mean())


def events(seen: np.ndarray, expected: np.ndarray) -> float:
    """The p-value of the events `seen` in spans of time, against each draw's cumulative hazards
    over the time at risk in them, `[span, draw]` (Akritas, 1988)."""
    seen = seen[:, None]
    deviance = 2 * (special.xlogy(seen, seen / expected.clip(1e-300)) - seen + expected).sum(0)
    return stats.chi2.sf(np.median(deviance), len(seen))


def influence(
    X: np.ndarray, counts: np.ndarray, slopes: np.ndarray, pearson: np.ndarray, scores: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """How surprising each row is to the others, as a p-value that allows for there being many, and
    how far it moves the coefficients, in SDs (the root of Cook's distance, undivided).

    `slopes` is the change in `pearson` residuals with eta. A discrete response has `scores`, the
    Normal scores of its tail probabilities. Rows of high leverage get more of the alarm rate.
    """
    reduction = reduce_rows(X, pearson / slopes, counts * slopes**2)
    lengths = np.linalg.norm(reduction.root, axis=0).clip(1e-300)
    inverse = np.linalg.pinv(reduction.root / lengths, rcond=1e-11) / lengths[:, None]
    reach, refit = np.empty((2, len(X)))
    for block in blocks(*X.shape):
        whitened = X[block] @ inverse
        reach[block], refit[block] = (whitened**2).sum(1), whitened @ reduction.target
    leverage = reach * slopes**2
    share = (reach / (counts @ reach) + leverage / (counts @ leverage)) / 2
    freedom = counts.sum() - counts @ leverage
    if scores is None:
        # One step of least squares takes out the pull of the priors, and Monte Carlo error.
        pearson = np.where(leverage < 1 - 1e-9, pearson - slopes * refit, 0)
        rest = (1 - leverage).clip(1e-9)
        noise = np.sqrt(
            (counts @ pearson**2 - pearson**2 / rest).clip(1e-300) / max(freedom - 1, 1)
        )
        p = 2 * special.stdtr(max(freedom - 1, 1), -np.abs(pearson) / noise / np.sqrt(rest))
    else:
        rest = (1 - leverage).clip(0.1)
        noise = np.sqrt(np.maximum((counts @ scores**2 - scores**2) / max(freedom, 1), 1))
        # If the other rows are overdispersed too, their tail is far longer than a wider Normal's.
        p = 2 * special.ndtr(-scores / noise**2 / np.sqrt(rest))
    return p / share, np.abs(pearson) / noise * np.sqrt(leverage) / rest
