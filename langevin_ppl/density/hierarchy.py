"""The levels of a hierarchical model: sites whose location or scale other latent sites set."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl.density.location_scale import Gaussian
from langevin_ppl.density.staging import Array
from langevin_ppl.density.tracing import TracedFunction


class Reading(NamedTuple):
    """A level's prior given its parents, arranged in rows.

    `effects` is that of the group effects θ. In a centred model they are the site itself.
    Otherwise the model computes them from the site, whose own prior is `site`. It may also
    multiply each by a `gain`.
    """

    effects: Gaussian
    site: Gaussian | None = None
    gain: Array = 1.0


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


def _static(**default: Any) -> Any:
    return field(metadata={"static": True}, **default)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Level:
    """`read` takes a position in which this level and all later ones are zero.

    Attributes:
        form: What each of the site's rows is.
        is_normal: Whether its prior is exactly a Gaussian.
        is_flat: Whether its prior is of no known family, and so is among the other terms.
        is_nested: Whether its prior depends on another level.
        is_non_centred: Whether the model computes the effects from it.
        is_fixed: Whether it is only a coefficient, which is whitened beside the groups.
    """

    read: TracedFunction
    place: Place = field(metadata={"static": True})
    form: Literal["element", "block", "chain"] = _static()
    is_normal: bool = _static()
    is_flat: bool = _static()
    is_nested: bool = _static()
    is_non_centred: bool = _static()
    is_fixed: bool = _static()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A model's levels, with parents first, and what else bears on them.

    Attributes:
        terms: From a position and `num_terms` weights, a weighted sum of the terms of the log
            density that read a level, but for the priors that the levels give.
        top: The few coordinates of no level, on which those terms may depend.
        scales: Those of `top` that may change their curvature.
        skewed: All whose posterior is likely to be far from a Gaussian, even once whitened.
    """

    levels: tuple[Level, ...] = ()
    terms: Any = None
    num_terms: int = _static(default=0)
    top: tuple[int, ...] = _static(default=())
    scales: tuple[int, ...] = _static(default=())
    skewed: tuple[int, ...] = _static(default=())

    @property
    def size(self) -> int:
        return sum(level.place.size for level in self.levels)

    @property
    def parts(self) -> list[slice]:
        """Where each level lies among the effects, which are the levels' rows end to end."""
        ends = np.cumsum([0, *(level.place.size for level in self.levels)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def coordinates(self) -> np.ndarray:
        """Those of all the levels."""
        places = (level.place for level in self.levels)
        return np.concatenate([x.start + np.arange(x.size) for x in places])

    @property
    def owners(self) -> np.ndarray:
        """The number of each effect's level."""
        return np.repeat(np.arange(len(self.levels)), [x.place.size for x in self.levels])
