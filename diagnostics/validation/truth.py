"""Exact posterior summaries by closed form or quadrature, in NumPy and SciPy alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

Pair = tuple[np.ndarray, np.ndarray]
TAIL = 0.05
LEVELS = (TAIL, 1 - TAIL)


class Answer(NamedTuple):
    """What is true of a quantity. The fields broadcast against each other."""

    mean: ArrayLike
    sd: ArrayLike
    q5: ArrayLike
    q95: ArrayLike


def exact_answer(distribution: Any, shape: int | tuple[int, ...] = ()) -> Answer:
    """The answer for a frozen SciPy distribution, repeated to fill `shape`."""
    mean = distribution.mean() + np.zeros(shape)
    return Answer(mean, distribution.std(), *map(distribution.ppf, LEVELS))


def mixture_moments(weights: ArrayLike, means: ArrayLike, variances: ArrayLike = 0.0) -> Pair:
    """The mean and SD of a mixture whose components lie along the first axis."""
    mean = np.average(means, axis=0, weights=weights)
    return mean, np.sqrt(np.average((means - mean) ** 2 + variances, axis=0, weights=weights))


def mixture_answer(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Answer:
    """The answer for a mixture of Normals whose components lie along the first axis."""
    mean, sd = mixture_moments(weights, means, variances)
    matter = weights > 1e-12 * weights.max()
    weights, means, sds = weights[matter], means[matter], np.sqrt(variances[matter])

    def quantile(level: float) -> np.ndarray:
        # Bisection. By Cantelli's inequality, these quantiles are within 4.4 SDs of the mean.
        x = mean
        for step in 2.5 * 0.5 ** np.arange(24):
            below = np.average(special.ndtr((x - means) / sds), axis=0, weights=weights)
            x = x + step * sd * np.sign(level - below)
        return x

    return Answer(mean, sd, *map(quantile, LEVELS))


def weighted_answer(weights: np.ndarray, values: np.ndarray) -> Answer:
    """The answer from weighted draws or grid points, which lie along the first axis."""

    def quantiles(column: np.ndarray) -> np.ndarray:
        # A point stands for a cell. Between the cells' edges, the probit is nearly straight.
        distinct, index = np.unique(column, return_inverse=True)
        below = np.cumsum(np.bincount(index, weights))[:-1] / weights.sum()
        probits = special.ndtri(np.clip(below, 1e-12, 1 - 1e-12))
        return np.interp(special.ndtri(LEVELS), probits, (distinct[:-1] + distinct[1:]) / 2)

    return Answer(*mixture_moments(weights, values), *np.apply_along_axis(quantiles, 0, values))


def midpoints(low: float, high: float, cells: int) -> np.ndarray:
    return low + (high - low) * (np.arange(cells) + 0.5) / cells


def grid(*axes: np.ndarray) -> np.ndarray:
    """Every combination of the axes' values, as `[point, axis]`."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def plane_answer(log_density: Callable[[np.ndarray], np.ndarray], half_width: float) -> Answer:
    """The answer for a density in two dimensions whose mass lies in a square about the origin."""
    axis = np.linspace(-half_width, half_width, 301)
    points = grid(axis, axis)
    weights = special.softmax(log_density(points))
    if weights[np.abs(points).max(axis=1) == half_width].sum() > 1e-7:
        raise ValueError(f"The density reaches the edge of a square of half-width {half_width}.")
    return weighted_answer(weights, points)


def group_answers(
    weights: np.ndarray,
    tau: np.ndarray,
    observed: np.ndarray,
    error_variance: np.ndarray,
    mu_prior: tuple[float, float],
) -> tuple[np.ndarray, dict[str, Answer]]:
    """Integrate observed ~ N(theta, error_variance), theta ~ N(mu, tau), mu ~ N(*mu_prior).

    Given the scales all is Gaussian, so only they need a grid: `weights` and `tau` are `[point]`
    and `error_variance` broadcasts to `[point, group]`. Returns the points' posterior weights and
    the answers for mu, log tau and theta.
    """
    centre, spread = mu_prior
    total = np.broadcast_to(tau[:, None] ** 2 + error_variance, (len(tau), len(observed)))
    precision = spread**-2 + (1 / total).sum(axis=1)
    mu = (centre / spread**2 + (observed / total).sum(axis=1)) / precision
    misfit = ((observed - mu[:, None]) ** 2 / total).sum(axis=1) + ((mu - centre) / spread) ** 2
    log_evidence = -0.5 * (misfit + np.log(total).sum(axis=1) + np.log(precision))
    weights = weights * special.softmax(log_evidence)
    pooling = error_variance / total
    theta = pooling * mu[:, None] + (1 - pooling) * observed
    theta_variance = pooling * tau[:, None] ** 2 + pooling**2 / precision[:, None]
    return weights, {
        "mu": mixture_answer(weights, mu, 1 / precision),
        "tau": weighted_answer(weights, np.log(tau)),
        "theta": mixture_answer(weights, theta, theta_variance),
    }
