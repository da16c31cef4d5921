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

from langevin_ppl.density import Array, namespace

# A named tuple with the fields `position`, `energy` and `gradient`.
Draws = TypeVar("Draws")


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


def restore(warp: Warp | None, rows: Draws) -> Draws:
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


def straighten(warp: Warp | None, rows: Draws) -> Draws:
    """The inverse of `restore`."""
    return restore(warp and warp.inverse(), rows)
