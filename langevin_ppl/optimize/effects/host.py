"""The whitening's two compiled programs, for any number of rows on the host."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density import Array, BatchedPotential, hierarchy_of
from langevin_ppl.density.batching import for_each
from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.density.staging import as_device_dtypes, fetch
from langevin_ppl.optimize.effects.whitening import Carried, Whitening, carry, term_gradient
from langevin_ppl.optimize.search.modes import evaluate_rows
from langevin_ppl.optimize.search.quasi_newton import Evaluate

# A search sends a few rows at a time, and a window thousands.
_ROWS_AT_ONCE, _MOST_GROUPS, _MOST_NUMBERS = 4, 32, 2**14
_LIGHT_DIMENSION = 64


def carried(
    hierarchy: Hierarchy,
    whitening: Whitening,
    points: np.ndarray,
    gradients: np.ndarray | None = None,
    *,
    in_model: bool,
) -> Carried:
    """`carry` for points with any leading axes."""
    hasty = points.shape[-1] <= _LIGHT_DIMENSION and all(x.read.is_light for x in hierarchy.levels)
    shared = as_device_dtypes((whitening, in_model))
    # Copying ahead costs more than a whole call, so it pays only if there are several.
    shared = jax.device_put(shared) if points.size > _MOST_NUMBERS else shared
    rows = points, np.zeros_like(points) if gradients is None else gradients
    return _by_rows(partial(_carry_rows, hierarchy, shared, hasty=hasty), rows)


def whitened_potential(potential: BatchedPotential, whitening: Whitening) -> Evaluate:
    """U and ∇U in the whitened coordinates, for any number of rows."""
    carry_rows = partial(carried, hierarchy_of(potential.density), whitening, in_model=False)

    def evaluate(white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        energy, gradient = evaluate_rows(potential, carry_rows(white).position)
        found = carry_rows(white, gradient)
        return energy - found.log_jacobian, found.gradient

    return evaluate


def term_gradients(
    hierarchy: Hierarchy, term: int, positions: np.ndarray, effects: np.ndarray
) -> np.ndarray:
    """One term's gradient at each of the `effects`, against which `positions` broadcast."""
    weights = as_device_dtypes(np.eye(hierarchy.num_terms)[term])
    program = partial(_term_rows, hierarchy, weights, hasty=hierarchy.terms.is_light)
    shape = (*effects.shape[:-1], positions.shape[-1])
    return _by_rows(program, (np.broadcast_to(positions, shape), effects))


@quick_jit
def _carry_rows(hierarchy: Hierarchy, shared: Any, count: Array, rows: Any) -> Carried:
    return _each_row(lambda x, g: carry(hierarchy, shared[0], x, g, shared[1]), count, rows)


@quick_jit
def _term_rows(hierarchy: Hierarchy, weights: Array, count: Array, rows: Any) -> Array:
    return _each_row(lambda x, y: term_gradient(hierarchy, x, y, weights), count, rows)


def _each_row(function: Callable[..., Any], count: Array, rows: Any) -> Any:
    """Only the first `count` rows cost time."""
    several = jax.jit(partial(for_each, function))
    groups = [x.reshape(-1, _ROWS_AT_ONCE, x.shape[-1]) for x in rows]

    def group(index: Array) -> Any:
        return several(*(x[index] for x in groups))

    def fill(index: Array, found: Any) -> Any:
        put = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(put, found, group(index))

    with jax.default_matmul_precision("highest"):
        shapes = jax.eval_shape(group, count)
        blank = jax.tree.map(lambda x: jnp.zeros((len(groups[0]), *x.shape), x.dtype), shapes)
        found = jax.lax.fori_loop(0, -(-count // _ROWS_AT_ONCE), fill, blank)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), found)


def _by_rows(program: Callable[..., Any], fields: tuple[np.ndarray, ...]) -> Any:
    """Rows go in batches of one size, which compiles once and bounds the memory of a batch."""
    *shape, dimension = fields[0].shape
    size = _ROWS_AT_ONCE * int(
        np.clip(_MOST_NUMBERS // (_ROWS_AT_ONCE * dimension), 1, _MOST_GROUPS)
    )
    rows = [field.reshape(-1, field.shape[-1]) for field in fields]
    count, found = len(rows[0]), None
    for first in range(0, count, size):
        used, picked = min(count - first, size), np.arange(first, first + size) % count
        batch = fetch(program(np.int32(used), as_device_dtypes([x[picked] for x in rows])))
        if found is None:
            found = jax.tree.map(lambda x: np.empty((count, *x.shape[1:])), batch)
        for whole, part in zip(jax.tree.leaves(found), jax.tree.leaves(batch), strict=True):
            whole[first : first + used] = part[:used]
    return jax.tree.map(lambda x: x.reshape((*shape, *x.shape[1:])), found)
