"""What we need of JAX's tracers and processes, beyond its stable interface."""

from collections.abc import Callable
from itertools import repeat
from typing import Any

import jax
from jax.experimental.multihost_utils import process_allgather as process_allgather
from jax.extend import core

# Inside this context operations run at once, even while a caller is tracing.
eagerly = jax.core.eval_context
_TRACER = jax.core.Tracer


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, so that its value cannot be looked at."""
    return any(map(isinstance, jax.tree.leaves(trees), repeat(_TRACER)))


def is_tracing() -> bool:
    """Whether a caller is tracing, which can be so although no argument is a tracer."""
    current = core.get_opaque_trace_state()
    with eagerly():
        return current != core.get_opaque_trace_state()


def row_by_row(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap` it becomes a loop. It must close over no array, and is not differentiated."""
    return jax.custom_batching.sequential_vmap(function)
