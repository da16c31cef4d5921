"""Flat positions as the model's own sites, many at a time."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density.batching import for_each
from langevin_ppl.density.potential import Density

_MOST_ROWS, _MOST_NUMBERS = 1024, 2**22


@quick_jit
def evaluate_each(function: Any, rows: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return for_each(function, rows)


def _call(function: Any, position: Any) -> Any:
    """One function for all models, so that JAX remembers its traces."""
    return function(position)


def count_scalars(density: Density, names: Iterable[str] | None = None) -> int:
    """How many numbers one draw has in the sites that are named, or else in all."""
    position = jax.ShapeDtypeStruct((density.dimension,), density.dtype)
    shapes = jax.eval_shape(_call, density.values, position)
    shapes = shapes if names is None else [shapes[name] for name in names]
    return max(sum(leaf.size for leaf in jax.tree.leaves(shapes)), 1)


def site_values(
    density: Density, positions: np.ndarray, names: Iterable[str] | None = None
) -> dict[str, np.ndarray]:
    """Constrained and deterministic sites for `[..., dimension]`: those named, or else all.

    Rows go in blocks of one size, which compiles once and bounds the memory of a block.
    """
    longest = max([density.dimension, *(max(x.shape, default=1) for x in density.values.data)])
    size = int(np.clip(_MOST_NUMBERS // longest, 1, _MOST_ROWS))
    rows = positions.reshape(-1, density.dimension)
    wanted = list(density.sites.reported if names is None else names)
    sites: dict[str, np.ndarray] = {}
    for first in range(0, len(rows), size):
        block = rows[first : first + size]
        padded = np.resize(block, (size, density.dimension)).astype(density.dtype)
        values = evaluate_each(density.values, padded, hasty=density.values.is_light)
        for name, value in named_arrays(values, wanted).items():
            if name not in sites:
                sites[name] = np.empty((len(rows), *value.shape[1:]), value.dtype)
            sites[name][first : first + size] = np.asarray(value)[: len(block)]
    return {name: x.reshape(positions.shape[:-1] + x.shape[1:]) for name, x in sites.items()}


def unconstrained_values(
    density: Density, positions: np.ndarray, values: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The coordinates of those sites among `values` that are not their own coordinates."""
    free = zip(
        density.layout.names, jax.tree.leaves(density.layout.unflatten(positions)), strict=True
    )
    return {
        name: x
        for name, x in free
        if name in values and not np.array_equal(x.astype(values[name].dtype), values[name])
    }


def named_arrays(values: dict[str, Any], names: Iterable[str]) -> dict[str, jax.Array]:
    """A deterministic site that holds a container gives one entry for each array in it."""
    return {
        name + jax.tree_util.keystr(path): leaf
        for name in names
        for path, leaf in jax.tree.leaves_with_path(values[name])
    }
