"""The levels of a hierarchical model: sites whose location or scale other latent sites set."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl.density.location_scale import Gaussian
from langevin_ppl.density.staging import Array
from langevin_ppl.density.tracing import TracedFunction

MOST_REGRESSORS = 32
# Up to this width, written-out arithmetic is far quicker than a call of LAPACK for each block.
NARROW = 4


class Reading(NamedTuple):
    """A level's prior given its parents, arranged in rows.

    `effects` is that of the group effects θ. In a centred model they are the site itself.
    Otherwise the model computes them from the site, whose own prior is `site`.
    """

    effects: Gaussian
    site: Gaussian | None = None


@dataclass(frozen=True)
class Place:
    """Where a site lies in the position. Its blocks or chains, if it has any, run along `axis`."""

    name: str
    start: int
    shape: tuple[int, ...]
    axis: int | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        return 1 if self.axis is None else self.shape[self.axis]

    def arranged(self, value: Array) -> Array:
        """An array of the site's shape, with a row for each element, block or chain."""
        value = jnp.broadcast_to(value, self.shape)
        return (
            jnp.moveaxis(value, self.axis, -1).reshape(-1, self.width)
            if self.axis is not None
            else value.reshape(-1, 1)
        )

    def shaped(self, rows: Array) -> Array:
        """The inverse of `arranged`."""
        if self.axis is None:
            return rows.reshape(self.shape)
        others = np.delete(self.shape, self.axis).tolist()
        return jnp.moveaxis(rows.reshape(*others, self.width), -1, self.axis)

    def take(self, position: Array) -> Array:
        return self.arranged(position[self.start : self.start + self.size].reshape(self.shape))

    def put(self, position: Array, rows: Array) -> Array:
        before, after = position[: self.start], position[self.start + self.size :]
        return jnp.concatenate([before, self.shaped(rows).ravel(), after])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Level:
    """`read` and `log_prior` take a position. `read` ignores this level and all later ones.

    The data are taken to bear on `coupled` elements of a row together, and on no others.
    """

    read: TracedFunction
    log_prior: TracedFunction
    place: Place = field(metadata={"static": True})
    in_blocks: bool = field(metadata={"static": True})
    coupled: int = field(metadata={"static": True})

    @property
    def is_wide(self) -> bool:
        return self.in_blocks and self.place.width > NARROW


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A model's levels, with parents first, and three sets of coordinates.

    Attributes:
        top: The few of no level, on which the data's pull on the levels may depend.
        scales: Those of `top` that may be the log of a scale.
        skewed: All whose posterior is likely to be far from a Gaussian, even once whitened.
    """

    levels: tuple[Level, ...] = ()
    top: tuple[int, ...] = field(default=(), metadata={"static": True})
    scales: tuple[int, ...] = field(default=(), metadata={"static": True})
    skewed: tuple[int, ...] = field(default=(), metadata={"static": True})

    def above(self, index: int) -> list[Level]:
        """The small levels before this one. Like `top`, they may bear on the data's pull on it."""
        room, chosen = MOST_REGRESSORS - len(self.top), []
        for level in self.levels[:index]:
            if level.place.size <= room and 2 * level.place.size <= self.levels[index].place.size:
                chosen.append(level)
                room -= level.place.size
        return chosen

    def num_regressors(self, index: int) -> int:
        return len(self.top) + sum(level.place.size for level in self.above(index))
