"""Gradients by forward mode, for models that JAX cannot differentiate in reverse."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def with_forward_gradient(function: Callable[[jax.Array], Any]) -> Callable[[jax.Array], Any]:
    """`function` from a vector to scalars, on which `jax.grad` takes a pass a coordinate."""

    @jax.custom_jvp
    def wrapped(position: jax.Array) -> Any:
        return function(position)

    @wrapped.defjvp
    def rule(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[Any, Any]:
        slopes, value = jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(primals[0])
        return value, jax.tree.map(lambda slope: jnp.sum(slope * tangents[0]), slopes)

    return wrapped


def has_reverse_gradient(function: Callable[[Any], Any], example: jax.ShapeDtypeStruct) -> bool:
    """False where the value passes through a `lax.while_loop`, whose steps are not recorded."""
    try:
        jax.eval_shape(jax.grad(lambda position: function(position)), example)
    except ValueError:
        return False
    return True
