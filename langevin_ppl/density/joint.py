"""A model's log density as a function of its effects and of the other sites, which are its top."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

from langevin_ppl._compat.dataflow import Program
from langevin_ppl._compat.numpyro_internals import scan_step
from langevin_ppl.density.inspection import tracing_explained
from langevin_ppl.density.layout import Layout
from langevin_ppl.density.log_density import LogDensity
from langevin_ppl.density.replay import (
    LogTerms,
    Site,
    WholeData,
    at_values,
    jacobian_sites,
    site_value,
    sort_terms,
)
from langevin_ppl.density.tracing import TracedFunction, trace_function

Reads = Mapping[str, frozenset[str]]


class Parts(NamedTuple):
    """The terms that read an effect, the others, and the point in the model's own coordinates."""

    inner: jax.Array
    outer: LogTerms
    position: jax.Array


def reads_of(density: LogDensity) -> Reads:
    """For each term of the log density, the sites that it depends on."""
    shapes = density.sites.unconstrained_shapes.items()

    def log_probs(values: Mapping[str, Any]) -> Any:
        return compute_log_probs(at_values(density._bound_model, values), (), {}, {})[0]

    with density.precision(), tracing_explained():
        program = Program(log_probs, {k: jax.ShapeDtypeStruct(x, density.dtype) for k, x in shapes})
        return {name: program.part(x).arguments for name, x in program.results.items()}


def layouts_of(density: LogDensity, effects: Collection[str]) -> list[Layout]:
    """Of the top, and of the effects."""
    shapes = {k: np.broadcast_to(0.0, x) for k, x in density.sites.unconstrained_shapes.items()}
    return [
        Layout.of({name: x for name, x in shapes.items() if (name in effects) == side})
        for side in (False, True)
    ]


def joint_of(density: LogDensity, effects: Collection[str], reads: Reads) -> TracedFunction:
    """From the two vectors to `Parts`.

    Gaussian effects are standardised, which changes no integral and keeps a scale near 0 from
    rounding them away. A chain in `scan` is not, since that would couple all its steps.
    """
    layouts = layouts_of(density, effects)

    def parts(*vectors: jax.Array) -> Parts:
        values = layouts[0].unflatten(vectors[0]) | layouts[1].unflatten(vectors[1])
        coloured: dict[str, jax.Array] = {}
        choose = partial(_value, values, effects, coloured)
        model = handlers.substitute(WholeData(density._bound_model), substitute_fn=choose)
        log_probs, trace = compute_log_probs(model, (), {}, {})
        log_probs |= {name: dist.Normal().log_prob(values[name]).sum() for name in coloured}
        jacobians = jacobian_sites(log_probs)
        own = {*effects, *(jacobians.get(name) for name in effects)}
        priors = {*values, *jacobians.values(), *density.prior_factors} - own
        outer = {k: x for k, x in log_probs.items() if k in priors and reads[k].isdisjoint(effects)}
        # An MLE has no use for the prior of a top site, even if an effect sets it.
        dropped = {*values, *jacobians.values()} - own if density.target == "likelihood" else ()
        inner = sum(x for name, x in log_probs.items() if name not in outer and name not in dropped)
        position = density.layout.flatten(values | coloured)
        return Parts(jnp.asarray(inner), sort_terms(outer, trace, density.prior_factors), position)

    examples = (jax.ShapeDtypeStruct((x.dimension,), density.dtype) for x in layouts)
    with density.precision(), tracing_explained():
        return trace_function(parts, *examples, reuse=density.function.data)


def _value(
    values: Mapping[str, Any], effects: Collection[str], coloured: dict[str, Any], site: Site
) -> Any:
    law: Any = site.get("fn")
    while isinstance(law, dist.ExpandedDistribution | dist.Independent):
        law = law.base_dist
    is_plain = site.get("name") in effects and site["type"] == "sample" and site["scale"] is None
    if not is_plain or scan_step(site) is not None or site["value"] is not None:
        return site_value(values, site)
    if type(law) is dist.Normal:
        coloured[site["name"]] = law.loc + law.scale * values[site["name"]]
    elif type(law) is dist.MultivariateNormal:
        moves = jnp.tril(law.scale_tril) @ values[site["name"]][..., None]
        coloured[site["name"]] = law.loc + moves[..., 0]
    else:
        return site_value(values, site)
    return coloured[site["name"]]
