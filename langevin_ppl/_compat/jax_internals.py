"""What we need of JAX's tracers, batching and processes, beyond its stable interface."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.experimental.multihost_utils import process_allgather as process_allgather
from jax.extend import core

# Inside this context operations run at once, even while a caller is tracing.
eagerly = jax.core.eval_context


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, so that its value cannot be looked at."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_tracing() -> bool:
    """Whether a caller is tracing, which can be so although no argument is a tracer."""
    current = core.get_opaque_trace_state()
    with eagerly():
        return current != core.get_opaque_trace_state()


def xla_key(words: jax.Array) -> jax.Array:
    """A key of XLA's own generator from two words. Under `vmap` only the first key is read."""
    return jax.random.wrap_key_data(jnp.pad(words, (0, 2)), impl="rbg")


@custom_vmap
def largest_under_vmap(value: jax.Array) -> jax.Array:
    """`value`, or under `vmap` the largest of the batch."""
    return value


@largest_under_vmap.def_vmap
def _largest(size: int, batched: list[bool], values: jax.Array) -> tuple[jax.Array, bool]:
    return largest_under_vmap(values.max()), False
