"""A start for Student-t noise that outliers among the predictors cannot pull.

Such rows drag least squares to themselves, and the posterior has a mode there. Its mass may lie in
another, which fits the bulk of the rows and is too narrow for a search to come upon.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

from langevin_ppl.regression.model.program import Specification, approximate
from langevin_ppl.regression.model.weights import sample_rows

_ROWS, _ROWS_A_COLUMN, _ROUNDS = 2000, 10, 15
_DEGREES_OF_FREEDOM = (1, 2, 4, 8, 32)
# The weight of a row that is left out. It still decides a column that no other row has.
_LEFT_OUT = 1e-8
# How far two modes' log likelihoods, or rough log masses, must differ for one to be left out.
DECISIVE = 10.0


class Rival(NamedTuple):
    """The model with its coordinates about the resistant fit, and that fit's log likelihood over
    that of least squares."""

    specification: Specification
    gain: float


def resistant_rival(specification: Specification) -> Rival | None:
    """None if the noise is not Student's, or if that fit is within its noise of least squares."""
    if "nu" not in specification.family.parameters:
        return None
    data = specification.data.part(0)
    X, y = data.X, data.y - (0 if data.offset is None else data.offset)
    rows = sample_rows(data, max(_ROWS, _ROWS_A_COLUMN * X.shape[1]), np.random.default_rng(0))
    if len(rows) <= 3 * X.shape[1]:
        return None
    own, response = X[rows], y[rows]
    plain = _least_squares(own, response, np.ones(len(rows)))
    starts = (_central_half(columns) for columns in (own, own @ plain[:, None]))
    fits = [_cauchy_fit(own, response, weights) for weights in starts]
    values = [_profile_likelihood(response - own @ fit) for fit in fits]
    best = fits[np.argmax(values)]
    noise = _spread(response - own @ best)
    if not np.mean((own @ (best - plain)) ** 2) > noise**2:
        return None
    weights = data.counts * np.maximum(_cauchy_weights(y - X @ best, noise), _LEFT_OUT)
    weighted = replace(specification.data, weights=weights * data.counts.sum() / weights.sum())
    old, new = specification.rough, approximate(specification.family, weighted, "y")
    reduction = replace(new.reduction, num_rows=old.reduction.num_rows)
    rough = replace(new, reduction=reduction, freedom=old.freedom)
    gain = max(values) - _profile_likelihood(response - own @ plain)
    return Rival(replace(specification, rough=rough), gain)


def _central_half(columns: np.ndarray) -> np.ndarray:
    """Weights that keep the rows nearest to the columns' medians."""
    low, middle, high = np.quantile(columns, [0.25, 0.5, 0.75], axis=0)
    distances = (((columns - middle) / np.where(high > low, high - low, np.inf)) ** 2).sum(1)
    return np.where(distances <= np.median(distances), 1, _LEFT_OUT)


def _cauchy_fit(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By iteratively reweighted least squares."""
    for _ in range(_ROUNDS):
        residuals = y - X @ (fit := _least_squares(X, y, weights))
        weights = _cauchy_weights(residuals, _spread(residuals))
    return fit


def _cauchy_weights(residuals: np.ndarray, scale: float) -> np.ndarray:
    return 1 / (1 + (residuals / scale) ** 2)


def _spread(residuals: np.ndarray) -> float:
    """The median size, kept above zero in case most rows are fitted exactly."""
    return float(max(np.median(abs(residuals)), 1e-4 * abs(residuals).mean(), 1e-150))


def _least_squares(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    roots = np.sqrt(weights)
    weighted = X * roots[:, None]
    lengths = np.linalg.norm(weighted, axis=0) + 1e-300
    return linalg.lstsq(weighted / lengths, y * roots, lapack_driver="gelsy")[0] / lengths


def _profile_likelihood(residuals: np.ndarray) -> float:
    """The log likelihood at the best scale and degrees of freedom, by EM for each of those."""
    nu, squares = np.array(_DEGREES_OF_FREEDOM)[:, None], residuals**2
    variances = np.full(nu.shape, _spread(residuals) ** 2)
    for _ in range(_ROUNDS):
        variances = np.mean((nu + 1) * squares / (nu + squares / variances), 1, keepdims=True)
    return float(stats.t.logpdf(residuals, nu, scale=np.sqrt(variances)).sum(1).max())
