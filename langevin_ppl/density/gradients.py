"""The potential energy U = −log p and its gradient, for a batch of positions at a time."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density.batching import for_each
from langevin_ppl.density.potential import Density
from langevin_ppl.density.staging import Array, fetch, namespace


@quick_jit
def _energy_and_gradient(function: Any, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
    """U and ∇U at each row, in full precision on any accelerator."""
    with jax.default_matmul_precision("highest"):
        value, gradient = for_each(jax.value_and_grad(function), positions)
    return -value, -gradient


def energy_and_gradient(function: Any, positions: Array) -> tuple[Array, Array]:
    positions = namespace(positions).asarray(positions, jnp.result_type(float))
    return fetch(_energy_and_gradient(function, positions, hasty=function.is_light))


class BatchedPotential:
    """Call with positions `[batch, dimension]` for U and ∇U as NumPy arrays, or tracers.

    Each batch size compiles once. `evaluations` counts the gradients taken on the host, and
    tuning ends with what it has once they pass the `budget`.
    """

    def __init__(self, density: Density, budget: float = math.inf) -> None:
        self.density, self.budget = density, budget
        self.dtype = jnp.result_type(float)
        self.evaluations = 0

    @property
    def is_spent(self) -> bool:
        return self.evaluations >= self.budget

    def __call__(self, positions: Array) -> tuple[Array, Array]:
        self.evaluations += len(positions)
        return energy_and_gradient(self.density.function, positions)
