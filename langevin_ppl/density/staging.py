"""Helpers for code that takes NumPy arrays on the host, and tracers inside a compiled loop.

On small models the time of a run is its compilation, so the host computes in NumPy.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl._compat.jax_internals import is_traced

State = TypeVar("State")
Array = Any  # a NumPy array or a JAX tracer


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is traced, else `numpy`."""
    return jnp if is_traced(*trees) else np


def when(condition: Array, update: Callable[[State], State], value: State) -> State:
    """A loop of at most one turn. Unlike `lax.cond`, it skips the work under `vmap` too."""

    def turn(state: tuple[Array, State]) -> tuple[Array, State]:
        return jnp.zeros_like(state[0]), update(state[1])

    return jax.lax.while_loop(lambda state: state[0], turn, (condition, value))[1]


def select(condition: Array, chosen: State, otherwise: State) -> State:
    """Choose between two pytrees, by a condition on their leading axes."""
    xp = namespace(condition, chosen, otherwise)
    condition = xp.asarray(condition)

    def pick(left: Array, right: Array) -> Array:
        trailing = (1,) * (xp.ndim(left) - condition.ndim)
        return xp.where(condition.reshape(condition.shape + trailing), left, right)

    return jax.tree.map(pick, chosen, otherwise)


def fetch(tree: State) -> State:
    """Bring concrete results to the host, with floats in double precision."""
    if is_traced(tree):
        return tree

    def to_host(leaf: Array) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(float, copy=False) if array.dtype.kind == "f" else array

    with np.errstate(invalid="ignore"):
        return jax.tree.map(to_host, tree)


def real_dtype() -> np.dtype:
    """That of JAX's floats here and now. `jnp.result_type` takes ten times as long to say."""
    return jax.dtypes.canonicalize_dtype(float)


def as_device_dtypes(tree: Any) -> Any:
    """Give every leaf one fixed dtype for its kind, so that nothing compiles twice."""
    dtypes = {"f": real_dtype(), "b": np.dtype(bool)}

    def cast(leaf: Array) -> Array:
        xp = namespace(leaf)
        leaf = xp.asarray(leaf)
        return xp.asarray(leaf, dtypes.get(leaf.dtype.kind, np.int32))

    with np.errstate(over="ignore"):
        return jax.tree.map(cast, tree)


class Randomness:
    """Independent streams named by integers, from a seed on the host or from a traced key."""

    def __init__(self, source: Any) -> None:
        self._traced = is_traced(source)
        self._source = source if self._traced else np.ravel(source).tolist()
        if self._traced:
            # Under `vmap`, JAX's other generators read only the first chain's key.
            words = jax.random.key_data(source)[:2]
            self._source = jax.random.wrap_key_data(words, impl="threefry2x32")

    def stream(self, index: Array) -> "Randomness":
        if self._traced:
            return Randomness(jax.random.fold_in(self._source, index))
        # NumPy pads a seed with zeros, so a trailing 0 would name the parent's own stream.
        return Randomness(np.array([*self._source, int(index) + 1], dtype=object))

    def normal(self, shape: tuple[int, ...]) -> Array:
        if self._traced:
            # The double-precision sampler is slow to compile, and noise gains nothing from it.
            return jax.random.normal(self._source, shape, jnp.float32).astype(float)
        return np.random.default_rng(self._source).standard_normal(shape)

    def uniform(self, shape: tuple[int, ...]) -> Array:
        if self._traced:
            return jax.random.uniform(self._source, shape, jnp.float32).astype(float)
        return np.random.default_rng(self._source).random(shape)

    def integers(self, shape: tuple[int, ...], count: int) -> Array:
        if self._traced:
            return jax.random.randint(self._source, shape, 0, count, jnp.int32)
        return np.random.default_rng(self._source).integers(count, size=shape, dtype=np.int32)
