"""The whitening's two compiled programs, for any number of rows on the host."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density import Array, BatchedPotential, hierarchy_of
from langevin_ppl.density.batching import for_each
from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.density.staging import as_device_dtypes, real_dtype
from langevin_ppl.optimize.effects.whitening import Carried, Whitening, carry, term_gradient
from langevin_ppl.optimize.search.quasi_newton import Evaluate, sparing

# A search sends a few rows at a time, and a window thousands.
_ROWS_AT_ONCE, _MOST_GROUPS, _MOST_NUMBERS = 4, 32, 2**14
_LIGHT_DIMENSION, _LIGHT_WORK = 200, 40_000


def carried(
    hierarchy: Hierarchy, whitening: Whitening, points: np.ndarray, *, in_model: bool
) -> Carried:
    """`carry` for points with any leading axes, where there is no gradient to carry."""
    width = points.shape[-1]
    carry_rows = _carrier(hierarchy, whitening, in_model, width, often=points.size > _MOST_NUMBERS)
    found = _by_rows(carry_rows, points, np.zeros_like(points))
    ends = accumulate([0, width, width, 1, width, hierarchy.size, hierarchy.size])
    position, white, log_jacobian, *rest = (found[..., a:b] for a, b in pairwise(ends))
    return Carried(position, white, log_jacobian[..., 0], *rest)


def whitened_states(
    hierarchy: Hierarchy, whitening: Whitening, position: Array, energy: Array, gradient: Array
) -> tuple[Array, Array, Array]:
    """Positions, U and ∇U in the whitened coordinates, from those in the model's."""
    width = position.shape[-1]
    carry_rows = _carrier(hierarchy, whitening, True, width, often=position.size > _MOST_NUMBERS)
    return _states(carry_rows, position, energy, gradient)


def whitened_potential(potential: BatchedPotential, whitening: Whitening) -> Evaluate:
    """U and ∇U in the whitened coordinates, for any number of rows."""
    width = potential.density.dimension
    carry_rows = _carrier(hierarchy_of(potential.density), whitening, False, width, often=True)

    def evaluate(white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions = _by_rows(carry_rows, white, white, kept=slice(width))
        return _states(carry_rows, white, *potential(positions))[1:]

    return sparing(evaluate)


def _carrier(
    hierarchy: Hierarchy, whitening: Whitening, in_model: bool, width: int, *, often: bool
) -> Callable[..., Any]:
    is_light = width <= _LIGHT_DIMENSION and whitening.sparsity.schedule.work < _LIGHT_WORK
    hasty = is_light and all(x.read.is_light for x in hierarchy.levels)
    shared = as_device_dtypes((whitening, in_model))
    # Copying ahead costs more than a whole call, so it pays only if there are several.
    shared = jax.device_put(shared) if often else shared
    return partial(_carry_rows, hierarchy, shared, hasty=hasty, serial=True)


def _states(
    carry_rows: Callable[..., Any], points: Array, energy: Array, gradient: Array
) -> tuple[Array, Array, Array]:
    width = points.shape[-1]
    found = _by_rows(carry_rows, points, gradient, kept=slice(width, 3 * width + 1))
    return found[..., :width], energy - found[..., width], found[..., width + 1 :]


def term_gradients(
    hierarchy: Hierarchy, term: int, positions: np.ndarray, effects: np.ndarray
) -> np.ndarray:
    """One term's gradient at each of the `effects`, against which `positions` broadcast."""
    weights = as_device_dtypes(np.eye(hierarchy.num_terms)[term])
    options = {"hasty": hierarchy.terms.is_light, "serial": hierarchy.terms.is_small}
    program = partial(_term_rows, hierarchy, weights, **options)
    shape = (*effects.shape[:-1], positions.shape[-1])
    return _by_rows(program, np.broadcast_to(positions, shape), effects)


@quick_jit
def _carry_rows(hierarchy: Hierarchy, shared: Any, count: Array, rows: Array) -> Array:
    def one(row: Array) -> Array:
        point, gradient = jnp.split(row, 2)
        return jnp.hstack(carry(hierarchy, shared[0], point, gradient, shared[1]))

    return _each_row(one, count, rows, in_turn=True)


@quick_jit
def _term_rows(hierarchy: Hierarchy, weights: Array, count: Array, rows: Array) -> Array:
    def one(row: Array) -> Array:
        return term_gradient(hierarchy, row[: -hierarchy.size], row[-hierarchy.size :], weights)

    return _each_row(one, count, rows, in_turn=hierarchy.terms.is_small)


def _each_row(
    function: Callable[[Array], Array], count: Array, rows: Array, *, in_turn: bool
) -> Array:
    """Only the first `count` rows cost time."""
    several = jax.jit(partial(for_each, function, in_turn=in_turn))
    at_once = 1 if in_turn and jax.default_backend() == "cpu" else _ROWS_AT_ONCE
    groups = rows.reshape(-1, at_once, rows.shape[-1])

    def fill(index: Array, found: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(found, several(groups[index]), index, 0)

    with jax.default_matmul_precision("highest"):
        like = jax.eval_shape(several, groups[0])
        blank = jnp.zeros((len(groups), *like.shape), like.dtype)
        found = jax.lax.fori_loop(0, -(-count // at_once), fill, blank)
    return jax.lax.collapse(found, 0, 2)


def _by_rows(
    program: Callable[..., Any], *fields: np.ndarray, kept: slice = slice(None)
) -> np.ndarray:
    """Rows go in batches of one size, which compiles once and bounds the memory of a batch.

    Fields go side by side, there and back, since each array costs as much as a small program.
    """
    *shape, dimension = fields[0].shape
    groups = min(max(_MOST_NUMBERS // (_ROWS_AT_ONCE * dimension), 1), _MOST_GROUPS)
    rows = [field.reshape(-1, field.shape[-1]) for field in fields]
    size, count, found = _ROWS_AT_ONCE * groups, len(rows[0]), np.empty((0, 0))
    for first in range(0, count, size):
        used = min(count - first, size)
        batch = np.zeros((size, sum(x.shape[1] for x in rows)), real_dtype())
        with np.errstate(all="ignore"):
            np.concatenate([x[first : first + used] for x in rows], 1, batch[:used])
            batch = np.asarray(program(np.int32(used), batch))[:, kept]
            found = found if first else np.empty((count, batch.shape[1]))
            found[first : first + used] = batch[:used]
    return found.reshape(*shape, -1)
