"""Exact posterior moments by closed form or quadrature, in NumPy and SciPy alone."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

Pair = tuple[np.ndarray, np.ndarray]


def mixture_moments(weights: ArrayLike, means: ArrayLike, variances: ArrayLike = 0.0) -> Pair:
    """The mean and SD of a mixture whose components lie along the first axis."""
    mean = np.average(means, axis=0, weights=weights)
    return mean, np.sqrt(np.average((means - mean) ** 2 + variances, axis=0, weights=weights))


def grid(*axes: np.ndarray) -> np.ndarray:
    """Every combination of the axes' values, as `[point, axis]`."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def plane_moments(log_density: Callable[[np.ndarray], np.ndarray], half_width: float) -> Pair:
    """The moments of a density in two dimensions whose mass lies in a square about the origin."""
    axis = np.linspace(-half_width, half_width, 301)
    points = grid(axis, axis)
    weights = special.softmax(log_density(points))
    if weights[np.abs(points).max(axis=1) == half_width].sum() > 1e-7:
        raise ValueError(f"The density reaches the edge of a square of half-width {half_width}.")
    return mixture_moments(weights, points)


def group_moments(
    weights: np.ndarray,
    tau: np.ndarray,
    observed: np.ndarray,
    error_variance: np.ndarray,
    mu_prior: tuple[float, float],
) -> tuple[np.ndarray, dict[str, Pair]]:
    """Integrate observed ~ N(theta, error_variance), theta ~ N(mu, tau), mu ~ N(*mu_prior).

    Given the scales all is Gaussian, so only they need a grid: `weights` and `tau` are `[point]`
    and `error_variance` broadcasts to `[point, group]`. Returns the points' posterior weights and
    the moments of mu, tau and theta.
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
        "mu": mixture_moments(weights, mu, 1 / precision),
        "tau": mixture_moments(weights, tau),
        "theta": mixture_moments(weights, theta, theta_variance),
    }
