"""The stage of the map for one parameter that sets the spread of others through the likelihood.

In a regression the coefficients spread in proportion to sigma. No linear map removes that, and
it is most of the non-Gaussian error. With s a function of one driving coordinate,

    x = centre + (y − centre) · exp(slope · s),

and the chains move in y. The driver's own slope is 0, so s is the same in both, the inverse is
the same map with −slope, and the log Jacobian is s · Σ slope. Any slope gives the same posterior.

s is the driver's distance from the centre, levelling off where the fit has seen no draws. A
spread may stop changing there, as in a non-centred hierarchy, and the warp would make a funnel.
"""

from typing import NamedTuple

import numpy as np

from langevin_ppl.density import Array, namespace


class Warp(NamedTuple):
    """`driver` is 1 at the driving coordinate and 0 elsewhere. |s| stays below `reach`."""

    centre: Array
    driver: Array
    slope: Array
    reach: Array

    @classmethod
    def identity(cls, dimension: int) -> "Warp":
        return cls(np.zeros(dimension), np.zeros(dimension), np.zeros(dimension), 1.0)

    def idle(self) -> "Warp":
        return Warp.identity(len(self.slope))

    def drive(self, position: Array) -> tuple[Array, Array]:
        """s and its derivative, with a last axis of length 1."""
        distance = ((position - self.centre) * self.driver).sum(-1, keepdims=True)
        growth = 1 + ((distance / self.reach) ** 2) ** 2
        damping = growth**-0.25
        return distance * damping, damping / growth

    def bend(self, straight: Array) -> tuple[Array, Array]:
        """x at y, and the log of the Jacobian determinant. A slope of 0 changes no digit."""
        xp, offset = namespace(self, straight), straight - self.centre
        exponent = self.slope * self.drive(straight)[0]
        return straight + offset * xp.expm1(exponent), exponent.sum(-1)

    def restored(self, straight: Array, energy: Array, gradient: Array) -> tuple[Array, ...]:
        """Positions, U and ∇U in x, from those in y."""
        xp, (drive, rate) = namespace(self, straight), self.drive(straight)
        position, log_jacobian = self.bend(straight)
        along_driver = (((straight - self.centre) * gradient - 1) * self.slope).sum(-1)
        gradient = gradient * xp.exp(-self.slope * drive)
        return (
            position,
            energy + log_jacobian,
            gradient - rate * along_driver[..., None] * self.driver,
        )

    def straightened(self, position: Array, energy: Array, gradient: Array) -> tuple[Array, ...]:
        """The inverse of `restored`."""
        return self._replace(slope=-self.slope).restored(position, energy, gradient)
