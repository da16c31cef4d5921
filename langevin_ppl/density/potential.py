"""A bare `potential_fn` with the parts of `LogDensity` that samplers use."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl.density.bare import scalar_potential
from langevin_ppl.density.forward_mode import has_reverse_gradient
from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.density.inspection import Sites
from langevin_ppl.density.layout import Layout
from langevin_ppl.density.log_density import LogDensity
from langevin_ppl.density.tracing import trace_function


class PotentialDensity:
    """The log density −potential_fn(z), for pytrees z with the given layout."""

    def __init__(
        self, potential_fn: Callable[[Any], Any], layout: Layout, forward_mode: bool = False
    ) -> None:
        self.layout, self.dimension = layout, layout.dimension
        self.dtype = np.dtype(jnp.result_type(float))
        shapes = dict(zip(layout.names, layout.shapes, strict=True))
        self.sites = Sites(shapes, latent=layout.names, reported=layout.names)
        example = jax.ShapeDtypeStruct((self.dimension,), self.dtype)

        def log_density(position: jax.Array) -> jax.Array:
            return -scalar_potential(potential_fn, layout.unflatten(position))

        def by_name(position: jax.Array) -> dict[str, jax.Array]:
            return dict(zip(layout.names, jax.tree.leaves(layout.unflatten(position)), strict=True))

        function = trace_function(log_density, example)
        needed = function.has_open_loop and not has_reverse_gradient(function, example)
        self.function = function.in_forward_mode(forward_mode or needed)
        self.values = trace_function(by_name, example)

    def explain_not_finite(self, position: Any) -> str:
        return f"potential_fn or its gradient is not finite at {position}. Give other init_params."

    def precision(self) -> AbstractContextManager[Any]:
        return jax.enable_x64(self.dtype == np.float64)


Density = LogDensity | PotentialDensity


def hierarchy_of(density: Density) -> Hierarchy:
    """A model's levels, found on first use. A bare potential shows none."""
    return density._hierarchy if isinstance(density, LogDensity) else Hierarchy()
