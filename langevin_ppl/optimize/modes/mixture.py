"""Known modes, each with a centre, a shape and a weight, and which of them a position is in."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from langevin_ppl.density import Array, namespace

# Student's tails hand a position over from one mode to the next gently.
_DEGREES = 6.0


class ModeMixture(NamedTuple):
    """Mode k is x = centre[k] + factor[k] z for a standard Normal z. `whitener` is the inverse."""

    centre: Array
    factor: Array
    whitener: Array
    log_mass: Array

    @classmethod
    def of(cls, centre: np.ndarray, factor: np.ndarray, log_mass: np.ndarray) -> "ModeMixture":
        """Factors are made triangular, so that a given z is alike in every mode."""
        lower = np.linalg.qr(factor.swapaxes(1, 2)).R.swapaxes(1, 2)
        lower = lower * np.sign(np.diagonal(lower, axis1=1, axis2=2))[:, None]
        return cls(centre, lower, np.linalg.inv(lower), log_mass - np.logaddexp.reduce(log_mass))

    @property
    def log_volume(self) -> Array:
        xp = namespace(self)
        return xp.log(xp.diagonal(self.factor, axis1=1, axis2=2)).sum(-1)

    def whitened(self, position: Array) -> Array:
        """z in each mode, `[..., mode, dimension]`."""
        offset = position[..., None, :] - self.centre
        return (self.whitener @ offset[..., None])[..., 0]

    def log_memberships(self, position: Array) -> Array:
        """The log of each mode's share in a position, `[..., mode]`."""
        xp, dimension = namespace(self, position), position.shape[-1]
        distance = (self.whitened(position) ** 2).sum(-1)
        decay = (_DEGREES + dimension) / 2 * xp.log1p(distance / _DEGREES)
        logits = self.log_mass - self.log_volume - decay
        return (special if xp is np else jax.nn).log_softmax(logits, axis=-1)

    def nearest(self, positions: np.ndarray) -> np.ndarray:
        """The mode with the largest share in each of `[row, chain, dimension]`."""
        parts = np.array_split(positions, -(-positions.size * len(self.centre) // 2**22))
        return np.concatenate([self.log_memberships(x).argmax(-1) for x in parts if len(x)])
