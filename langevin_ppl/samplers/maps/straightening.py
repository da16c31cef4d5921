"""Increasing maps x = h(y) of single coordinates, which make a skewed scale a standard Normal.

h is a line whose slope changes smoothly at a few knots. It is straight again beyond them, so it
assumes no more of unseen tails than of the last that were seen.
"""

from typing import NamedTuple

import numpy as np

from langevin_ppl.density import Array, namespace

KNOTS, _WIDTH = np.linspace(-3.0, 3.0, 7), 1.0
_SPAN = np.linspace(-3.5, 3.5, 29)[:, None]
_MOST_ITERATIONS = 100


class Curves(NamedTuple):
    """One map for each of the `coordinates`, with a positive slope before and after each knot."""

    coordinates: Array
    offset: Array
    slopes: Array

    @classmethod
    def identity(cls, coordinates: tuple[int, ...]) -> "Curves":
        count = len(coordinates)
        return cls(np.array(coordinates, int), np.zeros(count), np.ones((count, len(KNOTS) + 1)))

    @property
    def bent(self) -> Array:
        return np.ptp(self.slopes, axis=-1) > 0

    @property
    def stiffness(self) -> float:
        """The most curvature that a map adds to U, where the slope of U is a Normal's."""
        _, slope, turn = curve(self.offset, self.slopes, _SPAN)
        return float((_SPAN * turn / slope).max(initial=0))

    def bend(self, straight: Array) -> tuple[Array, Array]:
        """The position at `straight`, and the log of the Jacobian determinant."""
        value, slope, _ = curve(self.offset, self.slopes, straight[..., self.coordinates])
        return self._with(straight, value), namespace(slope).log(slope).sum(-1)

    def straightened(self, position: Array, energy: Array, gradient: Array) -> tuple[Array, ...]:
        """Positions, U and ∇U in y, from those in x, on the host."""
        straight = inverse_curve(self.offset, self.slopes, position[..., self.coordinates])
        _, slope, turn = curve(self.offset, self.slopes, straight)
        own = gradient[..., self.coordinates] * slope - turn / slope
        energy = energy - np.log(slope).sum(-1)
        return self._with(position, straight), energy, self._with(gradient, own)

    def _with(self, position: Array, values: Array) -> Array:
        if namespace(position, values) is not np:
            return position.at[..., self.coordinates].set(values, unique_indices=True)
        position = position.astype(float)
        position[..., self.coordinates] = values
        return position


def curve(offset: Array, slopes: Array, straight: Array) -> tuple[Array, Array, Array]:
    """h and its first two derivatives."""
    xp, changes = namespace(slopes, straight), slopes[..., 1:] - slopes[..., :-1]
    distance = straight[..., None] - xp.asarray(KNOTS, straight.dtype)
    root = xp.sqrt(distance**2 + _WIDTH**2)
    return (
        offset + slopes[..., 0] * straight + (changes * (distance + root)).sum(-1) / 2,
        slopes[..., 0] + (changes * (1 + distance / root)).sum(-1) / 2,
        (changes * _WIDTH**2 / (root * root**2)).sum(-1) / 2,
    )


def inverse_curve(offset: np.ndarray, slopes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Newton's method inside a bracket. SciPy's takes 10 ms a call, a tenth of a whole run."""
    gap = curve(offset, slopes, np.zeros(len(offset)))[0] - values
    low, high = np.sort([-gap / slopes.min(-1), -gap / slopes.max(-1)], axis=0)
    straight, moved = (low + high) / 2, np.inf
    for _ in range(_MOST_ITERATIONS):
        value, slope, _ = curve(offset, slopes, straight)
        step = (values - value) / slope
        if not np.any(abs(step) > 1e-9 * (1 + abs(straight))):
            return straight + step
        low, high = np.where(step > 0, straight, low), np.where(step < 0, straight, high)
        # Near a sharp bend Newton's steps can cycle, so one that does not halve is a bisection.
        moved = np.where(abs(step) <= abs(moved) / 2 + 1e-9, step, (low + high) / 2 - straight)
        moved = (straight + moved).clip(low, high) - straight
        straight = straight + moved
    return straight
