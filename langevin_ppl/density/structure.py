"""Which sites set the scale or the support of which others. It explains a run that failed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from langevin_ppl._compat.jaxprs import used_arguments
from langevin_ppl.density.inspection import tracing_explained
from langevin_ppl.density.log_density import LogDensity
from langevin_ppl.density.potential import Density
from langevin_ppl.density.replay import Site, at_values, is_latent

Parents = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Structure:
    """`centred` latent sites have a scale, and `bounded` observed ones a support, set by others."""

    centred: Parents = field(default_factory=dict)
    bounded: Parents = field(default_factory=dict)


def structure_of(density: Density) -> Structure:
    """Read from the traced program. Only a model that has such sites compiles anything."""
    if not isinstance(density, LogDensity):
        return Structure()
    with density.precision(), tracing_explained():
        return Structure(_parents(density, _scale), _parents(density, _support))


def _scale(site: Site) -> Any:
    fn = site["fn"]
    while hasattr(fn, "base_dist"):
        fn = fn.base_dist
    spreads = [vars(fn).get(name) for name in ("scale", "scale_tril")]
    return spreads if is_latent(site) else None


def _support(site: Site) -> Any:
    return None if is_latent(site) else jax.tree.leaves(site["fn"].support)


def _parents(density: LogDensity, part: Callable[[Site], Any]) -> Parents:
    """For each sample site, the latent sites that this part of it is computed from."""
    model = density._bound_model

    @jax.jit
    def parts(values: dict[str, Any]) -> dict[str, Any]:
        trace = handlers.trace(handlers.seed(at_values(model, values), 0)).get_trace()
        return {name: part(site) for name, site in trace.items() if site["type"] == "sample"}

    def parents_of(name: str) -> tuple[str, ...]:
        (used,) = used_arguments(lambda values: parts(values)[name], values)
        return tuple(parent for parent in values if used[parent] and parent != name)

    shapes = density.sites.unconstrained_shapes.items()
    values = {name: jax.ShapeDtypeStruct(shape, density.dtype) for name, shape in shapes}
    names = [name for name, x in jax.eval_shape(parts, values).items() if jax.tree.leaves(x)]
    found = {name: parents for name in names if (parents := parents_of(name))}
    if not found:
        return {}
    # `LocScaleReparam(0)` raises a scale to the power 0, which only its values show.
    first, second = (
        jax.device_get(parts(density.layout.unflatten(at.astype(density.dtype))))
        for at in np.random.default_rng(0).uniform(-1, 1, (2, density.dimension))
    )
    same = jax.tree.map(np.array_equal, first, second)
    return {name: parents for name, parents in found.items() if not jax.tree.all(same[name])}
