"""A sparse Gaussian exp(r·v − v·Hv / 2) and its standard Normal z, inside a trace.

H is factorised as LDLᵀ by replaying a list of scalar updates, so one small program serves groups,
nested groups, chains, bands and maps of areas. What they leave is dense, and goes to LAPACK.

All numbers lie in one vector: H's diagonal, r, H's other entries with room for fill, and a zero.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from langevin_ppl._compat.jax_internals import row_by_row
from langevin_ppl.density import Array

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_LONG_SCHEDULE = 2**13


class Schedule(NamedTuple):
    """Updates are `[batch, 4, width]` places t, a, b and p, for `values[t] −= a · b / p`.

    No update reads what it or a later one writes. `corner` has the places of the dense rest.
    """

    factorise: Array
    substitute: Array
    corner: Array

    @property
    def work(self) -> int:
        """About how many numbers a factorisation and its gradient handle."""
        return int(4 * (self.factorise.size + self.substitute.size) + len(self.corner) ** 3)


class Factor(NamedTuple):
    """The vector after elimination, and the Cholesky factor R of the corner with R⁻¹r."""

    values: Array
    pivots: Array
    root: Array
    shift: Array

    @property
    def log_determinant(self) -> Array:
        """log |dv/dz|."""
        return -jnp.log(abs(self.pivots)).sum() / 2 - jnp.log(jnp.diagonal(self.root)).sum()


def take(values: Array, places: Array) -> Array:
    return values.at[places].get(**_IN_BOUNDS)


def add(values: Array, places: Array, added: Array) -> Array:
    return values.at[places].add(added, **_IN_BOUNDS) if places.size else values


def factorised(schedule: Schedule, values: Array, size: int) -> Factor:
    values, last = _updated(values, schedule.factorise), jnp.diagonal(schedule.corner)
    if not last.size:
        return Factor(values, values[:size], jnp.eye(0), jnp.zeros(0))
    root = jax.lax.linalg.cholesky(take(values, schedule.corner), symmetrize_input=False)
    shift = solve_triangular(root, take(values, size + last), lower=True)
    return Factor(values, _with(values[:size], last, 1), root, shift)


def coloured(schedule: Schedule, factor: Factor, white: Array) -> Array:
    """v = H⁻¹r + L⁻ᵀD^(−½) z."""
    (values, pivots, root, shift), size = factor, len(white)
    solved = (values[size : 2 * size] + jnp.sqrt(abs(pivots)) * white) / pivots
    if (last := jnp.diagonal(schedule.corner)).size:
        dense = solve_triangular(root, shift + take(white, last), lower=True, trans=1)
        solved = _with(solved, last, dense)
    values = jnp.concatenate([pivots, solved, values[2 * size :]])
    return _updated(values, schedule.substitute)[size : 2 * size]


def whitened(schedule: Schedule, factor: Factor, solved: Array) -> Array:
    """The inverse of `coloured`."""
    (values, pivots, root, shift), size = factor, len(solved)
    known, updates = values.at[size : 2 * size].set(solved), schedule.substitute
    if updates.size:
        left, right, pivot = take(known, jnp.moveaxis(updates[:, 1:], 1, 0))
        known = add(known, updates[:, 0], left * right / pivot)
    white = (known[size : 2 * size] * pivots - values[size : 2 * size]) / jnp.sqrt(abs(pivots))
    last = jnp.diagonal(schedule.corner)
    return _with(white, last, take(solved, last) @ root - shift) if last.size else white


def _with(values: Array, places: Array, new: Array) -> Array:
    return values.at[places].set(new, unique_indices=True, **_IN_BOUNDS)


def _updated(values: Array, updates: Array) -> Array:
    return _replayed(values, updates) if updates.size else values


# JAX's own rule would copy the whole vector for each batch.
@jax.custom_vjp
def _replayed(values: Array, updates: Array) -> Array:
    def batch(values: Array, places: Array) -> tuple[Array, None]:
        left, right, pivot = take(values, places[1:])
        return add(values, places[0], -left * (right / pivot)), None

    return _chain_by_chain(lambda *given: jax.lax.scan(batch, *given)[0], values, updates)


def _chain_by_chain(function: Callable[..., Array], *arguments: Array) -> Array:
    """XLA's batched scatter takes twice as long a number, but one loop less compiles sooner."""
    is_long = arguments[-1].size > _LONG_SCHEDULE
    return (row_by_row(function) if is_long else function)(*arguments)


def _forward(values: Array, updates: Array) -> tuple[Array, tuple[Array, Array]]:
    values = _replayed(values, updates)
    return values, (values, updates)


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, None]:
    def undone(cotangent: Array, values: Array, updates: Array) -> Array:
        def batch(cotangent: Array, places: Array) -> tuple[Array, None]:
            left, right, pivot = take(values, places[1:])
            left, right = left / pivot, right / pivot
            parts = take(cotangent, places[0]) * jnp.stack([-right, -left, left * right])
            return add(cotangent, places[1:], parts), None

        return jax.lax.scan(batch, cotangent, updates, reverse=True)[0]

    return _chain_by_chain(undone, cotangent, *saved), None


_replayed.defvjp(_forward, _backward)
