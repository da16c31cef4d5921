"""The potential energy U = −log p and its gradient, for a batch of positions at a time."""

from typing import Any

import jax
import jax.numpy as jnp

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density.potential import Density
from langevin_ppl.density.staging import Array, fetch, namespace


@quick_jit
def _energy_and_gradient(function: Any, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
    """U and ∇U at each row, in full precision on any accelerator."""
    with jax.default_matmul_precision("highest"):
        value, gradient = jax.vmap(jax.value_and_grad(function))(positions)
    return -value, -gradient


class BatchedPotential:
    """Call with positions `[batch, dimension]` for U and ∇U as NumPy arrays, or tracers.

    Each batch size compiles once. `evaluations` counts the gradients taken on the host.
    """

    def __init__(self, density: Density) -> None:
        self.density = density
        self.dtype = jnp.result_type(float)
        self.evaluations = 0

    def __call__(self, positions: Array) -> tuple[Array, Array]:
        self.evaluations += len(positions)
        positions = namespace(positions).asarray(positions, self.dtype)
        function = self.density.function
        return fetch(_energy_and_gradient(function, positions, hasty=function.is_light))
