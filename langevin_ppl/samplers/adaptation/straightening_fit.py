"""Fit the curve that makes a coordinate a standard Normal, from the gradient at its draws.

The mean of ∇U given x is the slope of x's own energy. Its regression on x gives the marginal
density, however seldom the draws have been to its tails, and that gives the quantiles to match.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
import scipy

from langevin_ppl.samplers.maps.straightening import KNOTS, Curves, curve, inverse_curve
from langevin_ppl.samplers.steps import Point

# The slope of the marginal energy is linear between these quantiles.
_SHARES = np.array([NormalDist().cdf(score) for score in np.linspace(-2.7, 2.7, 9)])
_SCORES = np.linspace(-3.5, 3.5, 57)
_WEIGHTS = np.exp(-(_SCORES**2) / 8)
_BASIS = curve(0.0, np.eye(len(KNOTS) + 1), _SCORES[:, None])[0]
_GRID = np.sinh(np.linspace(-4, 4, 801))
# In SDs: the least slope of a curve, and of the energy in a tail.
_LEAST_SLOPE, _LEAST_DECAY = 0.05, 0.3
_MOST_CONTROLS, _SMOOTHING = 64, 0.3
# The squared error of the gradient must fall by this much on draws that the fit has not seen.
_WORTHWHILE = 0.01


def fit_curves(draws: Point, coordinates: np.ndarray, top: tuple[int, ...]) -> Curves:
    """Half the chains of `[row, chain, ...]` draws choose each curve, and the others judge it."""
    values, slopes = draws.position[..., coordinates], _marginal_slopes(draws, coordinates, top)
    seen, unseen = (
        [x[:, half::2].reshape(-1, len(coordinates)) for x in (values, slopes)] for half in (0, 1)
    )
    offset, bends = _fitted(*seen)
    straight = inverse_curve(offset, bends, unseen[0])
    _, slope, turn = curve(offset, bends, straight)
    smooth = np.column_stack(
        [_smoothed(x, g)(x) for x, g in zip(*(x.T for x in unseen), strict=True)]
    )
    gain = _misfit(unseen[0], smooth) - _misfit(straight, smooth * slope - turn / slope)
    kept, curves = gain > _WORTHWHILE, Curves.identity(tuple(coordinates))
    if kept.any():
        whole = (x.reshape(-1, len(coordinates))[:, kept] for x in (values, slopes))
        curves.offset[kept], curves.slopes[kept] = _fitted(*whole)
    return curves


def _marginal_slopes(draws: Point, coordinates: np.ndarray, top: tuple[int, ...]) -> np.ndarray:
    """∂U/∂x less what other coordinates' gradients explain, which changes no mean given x."""
    slopes = draws.gradient[..., coordinates]
    controls = np.array([*dict.fromkeys([*top, *coordinates[:_MOST_CONTROLS]])][:_MOST_CONTROLS])
    gradients = draws.gradient[..., controls].reshape(-1, len(controls))
    gram = gradients.T @ gradients
    inverse = np.linalg.inv(gram + np.diag(1e-6 * np.diag(gram) + 1e-30))
    _, own, among = np.intersect1d(coordinates, controls, return_indices=True)
    slopes[..., own] = (draws.gradient[..., controls] @ (inverse / np.diag(inverse)))[..., among]
    return slopes


def _misfit(values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The mean squared distance of the slopes from a line, in units of the draws' SD."""
    values, slopes = values - values.mean(0), slopes - slopes.mean(0)
    return values.var(0) * slopes.var(0) - (values * slopes).mean(0) ** 2


def _fitted(values: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found = np.array([_one_curve(*pair) for pair in zip(values.T, slopes.T, strict=True)])
    return found[:, 0], found[:, 1:]


def _one_curve(values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The offset and the slopes that match the quantiles best, with errors measured in y."""
    centre, spread = np.median(values), values.std()
    if not (spread > 0 and np.isfinite(slopes).all()):
        return np.r_[0, np.ones(len(KNOTS) + 1)]
    quantiles = _quantiles((values - centre) / spread, slopes * spread)
    weights = _WEIGHTS / np.gradient(quantiles, _SCORES).clip(_LEAST_SLOPE)
    excess, shares = quantiles - _LEAST_SLOPE * _SCORES, weights**2 / (weights**2).sum()
    design, target = (x - shares @ x for x in (_BASIS, excess))
    found = scipy.optimize.nnls(design * weights[:, None], target * weights)[0]
    offset = centre + spread * shares @ (excess - _BASIS @ found)
    return np.r_[offset, spread * (found + _LEAST_SLOPE)]


def _smoothed(values: np.ndarray, slopes: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The regression of the slopes on the values, which is level beyond the outer knots."""
    knots = np.unique(np.quantile(values, _SHARES))
    hats = np.column_stack([np.interp(values, knots, unit) for unit in np.eye(len(knots))])
    # The outer knots rest on a few draws, so each knot leans a little towards its neighbours.
    steps = np.diff(np.eye(len(knots)), axis=0)
    heights = np.linalg.lstsq(
        hats.T @ hats + _SMOOTHING * steps.T @ steps, hats.T @ np.nan_to_num(slopes)
    )[0]
    return lambda at: np.interp(at, knots, heights)


def _quantiles(values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """At `_SCORES`. A tail that is getting steeper goes on doing so, and others are exponential."""
    smooth, (low, inner_low, inner_high, high) = (
        _smoothed(values, slopes),
        np.quantile(values, _SHARES[[0, 1, -2, -1]]),
    )
    slope = smooth(_GRID)
    for end, inner, beyond, sign in (
        (low, inner_low, low > _GRID, -1),
        (high, inner_high, high < _GRID, 1),
    ):
        steepening = max((smooth(end) - smooth(inner)) / (end - inner or 1), 0)
        slope[beyond] = sign * max(sign * smooth(end), _LEAST_DECAY) + steepening * (
            _GRID[beyond] - end
        )
    energy = scipy.integrate.cumulative_trapezoid(slope, _GRID, initial=0)
    mass = scipy.integrate.cumulative_trapezoid(np.exp(energy.min() - energy), _GRID, initial=0)
    return np.interp(scipy.special.ndtr(_SCORES), mass / mass[-1], _GRID)
