"""Where each part of a pytree of parameters lies in the flat vector."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl._compat.jax_internals import is_traced


@dataclass(frozen=True)
class Layout:
    """Leaves are laid end to end in JAX's order, which for sites is by sorted name."""

    tree: Any
    shapes: tuple[tuple[int, ...], ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, parameters: Any) -> "Layout":
        """The layout of a pytree of arrays, or of anything else with a shape."""
        leaves, tree = jax.tree.flatten_with_path(parameters)
        names = (jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves)
        shapes = tuple(tuple(np.shape(leaf)) for _, leaf in leaves)
        return cls(tree, shapes, tuple(name or "x" for name in names))

    @property
    def dimension(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def slices(self) -> dict[str, slice]:
        """Each leaf's name, and its stretch of the vector."""
        ends = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        return {name: slice(ends[i], ends[i + 1]) for i, name in enumerate(self.names)}

    def name_at(self, index: int) -> str:
        """The name of the leaf that holds one coordinate."""
        return next(name for name, part in self.slices.items() if index < part.stop)

    def unflatten(self, position: Any) -> Any:
        """Cut `[..., dimension]` into the pytree, keeping any leading axes."""
        parts = zip(self.slices.values(), self.shapes, strict=True)
        leaves = [position[..., part].reshape(position.shape[:-1] + shape) for part, shape in parts]
        return jax.tree.unflatten(self.tree, leaves)

    def flatten(self, parameters: Any, batch_shape: tuple[int, ...] = ()) -> Any:
        """Join a pytree into `[*batch_shape, dimension]`."""
        xp: Any = jnp if is_traced(parameters) else np
        leaves = jax.tree.leaves(parameters)
        return xp.concatenate([xp.asarray(x).reshape((*batch_shape, -1)) for x in leaves], axis=-1)
