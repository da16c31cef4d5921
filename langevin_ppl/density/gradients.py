"""The potential energy U = −log p and its gradient, for a batch of positions at a time."""

import math
import time
from functools import partial
from typing import Any

import jax
import numpy as np

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density.batching import for_each
from langevin_ppl.density.potential import Density
from langevin_ppl.density.staging import Array, fetch, namespace, real_dtype

BATCH = 8


@jax.jit
def potential_at(function: Any, position: Array, *arguments: Array) -> tuple[Array, Array]:
    """U and ∇U. Every program that needs them calls this, so the model is differentiated once."""
    return jax.value_and_grad(lambda x: -function(x, *arguments))(position)


@quick_jit
def _at_each(function: Any, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
    with jax.default_matmul_precision("highest"):
        return for_each(partial(potential_at, function), positions, in_turn=function.is_small)


def energy_and_gradient(function: Any, positions: Array) -> tuple[Array, Array]:
    positions = namespace(positions).asarray(positions, real_dtype())
    return fetch(_at_each(function, positions, hasty=function.is_light, serial=function.is_small))


class BatchedPotential:
    """Call with positions `[row, dimension]` for U and ∇U as NumPy arrays, or tracers.

    Rows go in batches of one size, which compiles once. `evaluations` counts the gradients taken
    on the host, and tuning ends with what it has once they pass the `budget`, or `time.monotonic`
    the `deadline`.
    """

    def __init__(
        self, density: Density, budget: float = math.inf, deadline: float = math.inf
    ) -> None:
        self.density, self.budget, self.deadline = density, budget, deadline
        self.dtype = real_dtype()
        self.evaluations = 0

    @property
    def is_spent(self) -> bool:
        return self.evaluations >= self.budget or time.monotonic() >= self.deadline

    def __call__(self, positions: Array) -> tuple[Array, Array]:
        count, function = len(positions), self.density.function
        padded = positions[np.arange(count + -count % BATCH) % count]
        self.evaluations += len(padded)
        batches = padded.reshape(-1, BATCH, padded.shape[-1])
        parts = zip(*(energy_and_gradient(function, rows) for rows in batches), strict=True)
        energies, gradients = (namespace(x).concatenate(x)[:count] for x in parts)
        return energies, gradients
