"""An objective as NumPy code sees it: values, gradients and curvature from one compiled program."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl._compat.jax_internals import process_allgather
from langevin_ppl.density import LogDensity
from langevin_ppl.density.log_density import differentiate, value_and_gradient
from langevin_ppl.optimize.search.quasi_newton import sparing

# Beyond this many numbers of data, a second program that skips the curvature repays compiling it.
_LARGE_DATA = 300_000


class Iterate(NamedTuple):
    """A position with F and ∇F there. `value` is infinite where either is not finite."""

    position: np.ndarray
    value: float
    gradient: np.ndarray


@quick_jit
def _real_sites(values: Any, position: jax.Array) -> dict[str, jax.Array]:
    return {name: jnp.asarray(x, position.dtype) for name, x in values(position).items()}


@jax.jit
def _evaluate(function: Any, values: Any, position: jax.Array) -> Any:
    return *differentiate(function, position), _real_sites(values, position)


@quick_jit
def _expand(function: Any, values: Any, position: jax.Array, direction: jax.Array) -> Any:
    """F, ∇F and the sites, then their derivatives along `direction`."""
    return jax.jvp(partial(_evaluate, function, values), (position,), (direction,))


@quick_jit
def _evaluate_batch(function: Any, positions: jax.Array) -> Any:
    return jax.vmap(partial(differentiate, function))(positions)


@quick_jit
def _hessian_times_batch(function: Any, position: jax.Array, directions: jax.Array) -> Any:
    def product(direction: jax.Array) -> jax.Array:
        return jax.jvp(partial(differentiate, function), (position,), (direction,))[1][1]

    return jax.vmap(product)(directions)


@quick_jit
def _site_slopes_batch(values: Any, position: jax.Array, directions: jax.Array) -> Any:
    def slopes(direction: jax.Array) -> Any:
        return jax.jvp(partial(_real_sites, values), (position,), (direction,))[1]

    return jax.vmap(slopes)(directions)


def _to_host(array: Any) -> np.ndarray:
    if isinstance(array, jax.Array) and not (
        array.is_fully_addressable or array.is_fully_replicated
    ):
        array = process_allgather(array, tiled=True)
    return np.array(array, float)


class Oracle:
    """`function` over the vector of `density`. It counts gradients and records each new low.

    With a `batch_size` above 1, work on many directions is vectorised. That needs second
    derivatives, more compilation and so many times the memory, so it is the caller's choice.
    """

    def __init__(self, function: Any, density: LogDensity, batch_size: int = 1) -> None:
        self.batch_size = batch_size
        self.function, self.density, self.dtype = function, density, density.dtype
        self.eps = float(np.finfo(self.dtype).eps)
        self.evaluations = 0
        self.lows: list[tuple[int, float, float]] = []
        self.large = sum(leaf.size for leaf in jax.tree.leaves(function)) > _LARGE_DATA
        self._twice_differentiable = density._twice_differentiable
        self._rows = sparing(self._one_by_one)

    def at(self, position: np.ndarray) -> Iterate:
        position = position.astype(self.dtype)
        if self.large:
            with self.density.precision():
                value, gradient = value_and_gradient(self.function, position)
        else:
            value, gradient, _ = self._expanded(position, np.zeros_like(position))[0]
        return self._counted(position, value, gradient)

    def each(self, positions: np.ndarray) -> list[Iterate]:
        """`at` for each row."""
        if self.batch_size == 1:
            return [self.at(position) for position in positions]
        positions = positions.astype(self.dtype)
        found = self._in_batches(partial(_evaluate_batch, self.function), positions)
        return [self._counted(row, *pair) for row, pair in zip(positions, found, strict=True)]

    def _counted(self, position: np.ndarray, value: Any, gradient: Any) -> Iterate:
        self.evaluations += 1
        value, gradient = float(value), np.array(gradient, float)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            value = np.inf
        elif not self.lows or value < self.lows[-1][1]:
            self.lows.append((self.evaluations, value, float(np.linalg.norm(gradient))))
        return Iterate(position.astype(float), value, gradient)

    def __call__(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """F and ∇F for a batch."""
        return self._rows(positions)

    def _one_by_one(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = list(map(self.at, positions))
        return np.array([p.value for p in points]), np.array([p.gradient for p in points])

    def hessian_times(self, position: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """∇²F times each column of `directions`."""
        self.evaluations += directions.shape[1]
        if self.batch_size == 1:
            products = [self._expanded(position, column)[1][1] for column in directions.T]
        else:
            times = partial(_hessian_times_batch, self.function, position.astype(self.dtype))
            products = list(self._in_batches(times, directions.T))
        return np.array(products, float).T.reshape(directions.shape)

    def sites(self, position: np.ndarray) -> dict[str, np.ndarray]:
        """The model's own parameters and its deterministic sites."""
        if self.batch_size == 1:
            return self._in_order(self._expanded(position, np.zeros_like(position))[0][2])
        with self.density.precision():
            return self._in_order(_real_sites(self.density.values, position.astype(self.dtype)))

    def site_slopes(self, position: np.ndarray, direction: np.ndarray) -> dict[str, np.ndarray]:
        """How fast each of them changes along `direction`."""
        return self._in_order(self._expanded(position, direction)[1][2])

    def each_site_slopes(
        self, position: np.ndarray, directions: np.ndarray
    ) -> Iterator[dict[str, np.ndarray]]:
        """`site_slopes` for each column of `directions`."""
        if self.batch_size == 1:
            return (self.site_slopes(position, column) for column in directions.T)
        slopes = partial(_site_slopes_batch, self.density.values, position.astype(self.dtype))
        return map(self._in_order, self._in_batches(slopes, directions.T))

    def _in_batches(self, compiled: Callable[[np.ndarray], Any], rows: np.ndarray) -> Iterator[Any]:
        """The result for each row. The last batch is filled up, so that one shape is compiled."""
        for start in range(0, len(rows), self.batch_size):
            batch = rows[start : start + self.batch_size].astype(self.dtype)
            with self.density.precision():
                found = compiled(np.resize(batch, (self.batch_size, rows.shape[1])))
            found = jax.tree.map(_to_host, found)
            yield from (jax.tree.map(itemgetter(row), found) for row in range(len(batch)))

    def _in_order(self, sites: dict[str, jax.Array]) -> dict[str, np.ndarray]:
        return {name: _to_host(sites[name]) for name in self.density.sites.reported}

    def _expanded(self, position: np.ndarray, direction: np.ndarray) -> Any:
        position, direction = position.astype(self.dtype), direction.astype(self.dtype)
        with self.density.precision():
            if self._twice_differentiable:
                try:
                    return _expand(self.function, self.density.values, position, direction)
                # JAX has no forward mode for an ODE solver, and no second derivative of igamma.
                except (TypeError, NotImplementedError):
                    self._twice_differentiable = False
            return self._differenced(position, direction)

    def _differenced(self, position: np.ndarray, direction: np.ndarray) -> Any:
        def evaluate(offset: Any) -> Any:
            found = _evaluate(self.function, self.density.values, position + offset)
            return jax.tree.map(_to_host, found)

        if not direction.any():
            here = evaluate(0)
            return here, jax.tree.map(np.zeros_like, here)
        step = self.eps ** (1 / 3) / (abs(direction) / (abs(position) + 0.01)).max()
        ends = evaluate(step * direction), evaluate(-step * direction)
        return None, jax.tree.map(lambda after, before: (after - before) / (2 * step), *ends)
