"""A change of coordinates for posteriors in which one parameter sets the spread of others.

In a regression the coefficients spread in proportion to sigma. No linear map removes that, and
it is most of the non-Gaussian error. With s a function of one driving coordinate,

    x = centre + (y − centre) · exp(slope · s),

and the chains move in y. The driver's own slope is 0, so s is the same in both, the inverse is
the same map with −slope, and the log Jacobian is s · Σ slope. Any slope gives the same posterior.

s is the driver's distance from the centre, levelling off where the fit has seen no draws. A
spread may stop changing there, as in a non-centred hierarchy, and the warp would make a funnel.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from langevin_ppl.density.staging import Array, namespace
from langevin_ppl.samplers.steps.integrators import Point, non_gaussian_error

# A named tuple with the fields `position`, `energy` and `gradient`.
Rows = TypeVar("Rows")
_CANDIDATES, _ITERATIONS = 3, 4
_REACH_IN_SDS = 2.0
# Errors must fall to this share on draws that the fit has not seen, which lengthens steps by 20%.
_WORTHWHILE = 0.63


class Warp(NamedTuple):
    """`driver` is 1 at the driving coordinate and 0 elsewhere. |s| stays below `reach`."""

    centre: Array
    driver: Array
    slope: Array
    reach: Array

    @classmethod
    def identity(cls, dimension: int) -> "Warp":
        return cls(np.zeros(dimension), np.zeros(dimension), np.zeros(dimension), 1.0)

    def drive(self, position: Array) -> tuple[Array, Array]:
        """s and its derivative, with a last axis of length 1."""
        distance = ((position - self.centre) * self.driver).sum(-1, keepdims=True)
        damping = (1 + (distance / self.reach) ** 4) ** -0.25
        return distance * damping, damping**5

    def bend(self, straight: Array) -> tuple[Array, Array]:
        """x at y, and the log of the Jacobian determinant. A slope of 0 changes no digit."""
        xp, offset = namespace(self, straight), straight - self.centre
        exponent = self.slope * self.drive(straight)[0]
        return straight + offset * xp.expm1(exponent), exponent.sum(-1)

    def straightened(self, log_density: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """The log density of y, from that of x."""

        def of_straight(straight: Array) -> Array:
            position, log_jacobian = self.bend(straight)
            return log_density(position) + log_jacobian

        return of_straight

    def inverse(self) -> "Warp":
        return self._replace(slope=-self.slope)


def restore(warp: Warp | None, rows: Rows) -> Rows:
    """Positions, energies and gradients in the model's coordinates, from those in y."""
    if warp is None or not warp.slope.any():
        return rows
    given: Array = rows
    offset, (drive, rate) = given.position - warp.centre, warp.drive(given.position)
    position, log_jacobian = warp.bend(given.position)
    along_driver = (offset * given.gradient - 1) @ warp.slope
    gradient = given.gradient * np.exp(-warp.slope * drive)
    return given._replace(
        position=position,
        energy=given.energy + log_jacobian,
        gradient=gradient - rate * along_driver[..., None] * warp.driver,
    )


def straighten(warp: Warp | None, rows: Rows) -> Rows:
    """The inverse of `restore`."""
    return restore(warp and warp.inverse(), rows)


def fit_warp(draws: Point) -> Warp | None:
    """The warp under which `[row, chain, ...]` draws look most Gaussian, if that is worthwhile.

    Half the chains choose the slopes, and the other half judge them.
    """
    centre, reach = draws.position.mean((0, 1)), _REACH_IN_SDS * draws.position.std((0, 1))
    seen, unseen = (Point(*(field[:, half::2] for field in draws)) for half in (0, 1))
    flat = [Warp(centre, axis, 0 * axis, reach @ axis) for axis in _likely_drivers(seen)]
    fitted = [_refined(warp, seen) for warp in flat]
    best = min(fitted, key=lambda warp: _typical_error(straighten(warp, unseen)))
    if not _typical_error(straighten(best, unseen)) < _WORTHWHILE * _typical_error(unseen):
        return None
    return _refined(best, draws)


def _moves(draws: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From each row to the next: the non-Gaussian error e, Δx, and Δx · Δg in each coordinate.

    To first order a warp lowers e by ½ Δs Σ slope · Δx · Δg.
    """
    start, end = (Point(*(field[rows] for field in draws)) for rows in (np.s_[:-1], np.s_[1:]))
    shift, turn = (np.concatenate(np.diff(x, axis=0)) for x in (draws.position, draws.gradient))
    return non_gaussian_error(start, end).ravel(), shift, shift * turn


def _typical_error(draws: Point) -> float:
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
        error, _, work = _moves(straighten(warp, draws))
        effect = (
            np.concatenate(np.diff(warp.drive(draws.position)[0], axis=0)) * work[:, driven] / 2
        )
        if not np.isfinite(effect.sum() + error.sum()):
            break
        slope = warp.slope.copy()
        slope[driven] += np.linalg.lstsq(effect, error)[0]
        trial = warp._replace(slope=slope)
        if not _typical_error(straighten(trial, draws)) < abs(error).mean():
            break
        warp = trial
    return warp
