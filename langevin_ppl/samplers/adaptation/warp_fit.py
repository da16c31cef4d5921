"""Choose a warp's driver and slopes from the draws of warm-up."""

import numpy as np

from langevin_ppl.samplers.maps import Warp
from langevin_ppl.samplers.steps.integrators import Point, non_gaussian_error

_CANDIDATES, _ITERATIONS = 3, 4
_REACH_IN_SDS = 2.0
# Errors must fall to this share on draws that the fit has not seen, which lengthens steps by 20%.
_WORTHWHILE = 0.63


def fit_warp(draws: Point) -> Warp | None:
    """The warp under which `[row, chain, ...]` draws look most Gaussian, if that is worthwhile.

    Half the chains choose the slopes, and the other half judge them.
    """
    centre, reach = draws.position.mean((0, 1)), _REACH_IN_SDS * draws.position.std((0, 1))
    seen, unseen = halves(draws)
    flat = [Warp(centre, axis, 0 * axis, reach @ axis) for axis in _likely_drivers(seen)]
    fitted = [_refined(warp, seen) for warp in flat]
    best = min(fitted, key=lambda warp: typical_error(_straightened(warp, unseen)))
    if not typical_error(_straightened(best, unseen)) < _WORTHWHILE * typical_error(unseen):
        return None
    return _refined(best, draws)


def halves(draws: Point) -> list[Point]:
    """The even chains and the odd ones."""
    return [Point(*(field[:, half::2] for field in draws)) for half in (0, 1)]


def _straightened(warp: Warp, draws: Point) -> Point:
    position, energy, gradient = warp.straightened(draws.position, draws.energy, draws.gradient)
    return Point(position, draws.momentum, energy, gradient)


def _moves(draws: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From each row to the next: the non-Gaussian error e, Δx, and Δx · Δg in each coordinate.

    To first order a warp lowers e by ½ Δs Σ slope · Δx · Δg.
    """
    start, end = (Point(*(field[rows] for field in draws)) for rows in (np.s_[:-1], np.s_[1:]))
    shift, turn = (np.concatenate(np.diff(x, axis=0)) for x in (draws.position, draws.gradient))
    return non_gaussian_error(start, end).ravel(), shift, shift * turn


def typical_error(draws: Point) -> float:
    return float(np.nan_to_num(abs(_moves(draws)[0]).mean(), nan=np.inf))


def _likely_drivers(draws: Point) -> np.ndarray:
    """The axes that explain most of the error if all other coordinates share one slope."""
    error, shift, work = _moves(draws)
    effect = shift * (work.sum(1, keepdims=True) - work)
    explained = np.nan_to_num((error @ effect) ** 2 / (effect**2).sum(0))
    return np.eye(len(explained))[np.argsort(-explained)[:_CANDIDATES]]


def _refined(warp: Warp, draws: Point) -> Warp:
    """Gauss-Newton steps on Σ e², for as long as they help."""
    driven = warp.driver == 0
    for _ in range(_ITERATIONS):
        error, _, work = _moves(_straightened(warp, draws))
        effect = (
            np.concatenate(np.diff(warp.drive(draws.position)[0], axis=0)) * work[:, driven] / 2
        )
        if not np.isfinite(effect.sum() + error.sum()):
            break
        slope = warp.slope.copy()
        slope[driven] += np.linalg.lstsq(effect, error)[0]
        trial = warp._replace(slope=slope)
        if not typical_error(_straightened(trial, draws)) < abs(error).mean():
            break
        warp = trial
    return warp
