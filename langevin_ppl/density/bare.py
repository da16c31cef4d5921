"""A bare `potential_fn` as a NumPyro model, with a site for each array that it takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from langevin_ppl.density.layout import Layout
from langevin_ppl.errors import InputError


def scalar_potential(potential_fn: Callable[[Any], Any], z: Any) -> Any:
    if jnp.shape(potential := potential_fn(z)) != ():
        raise InputError(
            f"potential_fn returned the shape {jnp.shape(potential)}, not a scalar. Sum its terms."
        )
    return potential


@dataclass(frozen=True, eq=False)
class BareModel:
    potential_fn: Callable[[Any], Any]
    init_params: Any

    def __call__(self) -> None:
        layout = Layout.of(self.init_params)
        leaves = [
            numpyro.sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))
            for name, shape in zip(layout.names, layout.shapes, strict=True)
        ]
        z = jax.tree.unflatten(layout.tree, leaves)
        numpyro.factor("-potential_fn", -scalar_potential(self.potential_fn, z))

    @property
    def init_strategy(self) -> Callable[..., Any]:
        """Unlike `init_to_value`, it leaves the search for other modes free."""
        leaves = (np.asarray(leaf, float) for leaf in jax.tree.leaves(self.init_params))
        values = dict(zip(Layout.of(self.init_params).names, leaves, strict=True))
        return partial(_init_at, values=values)


def _init_at(site: dict[str, Any], values: dict[str, np.ndarray]) -> Any:
    return values.get(site["name"])
