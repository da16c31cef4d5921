"""Run a NumPyro model at unconstrained values and sort its log density into three terms."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import Normal, biject_to, constraints
from numpyro.infer.util import compute_log_probs
from numpyro.primitives import Messenger

from langevin_ppl._compat.jax_internals import is_traced
from langevin_ppl._compat.numpyro_internals import (
    Site,
    axis_names,
    choose_rows,
    enumerated_log_density,
    mark_if_reversed,
    mask_of,
    plate_sizes,
    scan_step,
)
from langevin_ppl.density.ends import constrained
from langevin_ppl.errors import InputError

JACOBIAN_PREFIX = "_log_jacobian/"
_REVERSED = "langevin_ppl_reversed"
_PRESENT, _MISSING = "_observed", "_unobserved"


class LogTerms(NamedTuple):
    """The log density of the unconstrained vector is the sum of these."""

    log_prior: Any
    log_likelihood: Any
    log_jacobian: Any


class WholeData(Messenger):
    """Make a model a plain function: subsampled plates take every row, and keys are fixed."""

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "plate" and msg["value"] is None:
            choose_rows(msg, jnp.arange(plate_sizes(msg)[0]))
        elif msg["type"] == "control_flow":
            mark_if_reversed(msg, _REVERSED)
        elif msg["type"] == "prng_key" and msg["value"] is None:
            msg["value"] = jax.random.key(0)
        elif (
            msg["type"] == "sample"
            and isinstance(msg["value"], np.ndarray)
            and is_traced(msg["fn"].support)
        ):
            # NumPyro would compare NumPy observations with a traced bound in NumPy, and fail.
            msg["value"] = jnp.asarray(msg["value"])


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_reversed(site: Site) -> bool:
    """Whether a site under `WholeData` is in a `scan` that runs backwards."""
    return _REVERSED in site.get("infer", ())


def in_data_order(model: Callable[[], Any], choose: Callable[[Site], Any]) -> Callable[[], Any]:
    """Substitute values as a trace shows them. NumPyro takes a series in the order of its steps."""

    def in_step_order(site: Site) -> Any:
        value = choose(site) if site["type"] in ("sample", "param") else None
        if value is not None and is_reversed(site) and jnp.ndim(value) > len(site["fn"].shape()):
            return value[::-1]
        return value

    return handlers.substitute(model, substitute_fn=in_step_order)


def transform_of(site: Site) -> Any:
    """The map from unconstrained space onto the support of a sample or param site."""
    if site["type"] == "param":
        return biject_to(site["kwargs"].get("constraint", constraints.real))
    try:
        return biject_to(site["fn"].support)
    except NotImplementedError:
        raise InputError(
            f"The site {site['name']!r} has the support {site['fn'].support}, which no "
            "unconstrained vector maps onto. Reparameterise it with numpyro.handlers.reparam."
        ) from None


def site_value(unconstrained: Mapping[str, Any], site: Site) -> Any:
    """Constrain one site's value with the support it has now, and record the log Jacobian."""
    if site["type"] not in ("sample", "param") or site["name"] not in unconstrained:
        return None
    free, transform = unconstrained[site["name"]], transform_of(site)
    if site["type"] == "param":
        return transform(free)
    step = scan_step(site)
    if step is not None and free.ndim > len(transform.inverse_shape(site["fn"].shape())):
        free = free[step]
    value, log_jacobian = constrained(site["fn"], transform, jnp.asarray(free))
    if log_jacobian is not None:
        numpyro.factor(JACOBIAN_PREFIX + site["name"], log_jacobian)
    return value


def jacobian_sites(names: Collection[str]) -> dict[str, str]:
    """For each constrained site, the factor with its Jacobian, whose name a `scope` prefixes."""
    return {name.partition(JACOBIAN_PREFIX)[2]: name for name in names if JACOBIAN_PREFIX in name}


def position_of(site: Site) -> Any:
    """A site of a finished trace as `site_value` takes it."""
    free = transform_of(site).inv(site["value"])
    return free[::-1] if is_reversed(site) else free


def at_values(model: Callable[[], Any], unconstrained: Mapping[str, Any]) -> Callable[[], Any]:
    """The model, with its latent sites set from `unconstrained`."""
    return handlers.substitute(WholeData(model), substitute_fn=partial(site_value, unconstrained))


def replay(
    model: Callable[[], Any],
    unconstrained: Mapping[str, Any],
    prior_factors: Collection[str],
    enumeration_dim: int | None,
) -> tuple[LogTerms, dict[str, Any]]:
    """The three terms, and the constrained and deterministic values.

    `enumeration_dim` is the first axis free for summing out discrete sites, if there are any.
    """
    if enumeration_dim is None:
        log_probs, trace = compute_log_probs(at_values(model, unconstrained), (), {}, {})
        log_probs |= {
            name: log_probs[name] + _placeholders(name, unconstrained[name], trace)
            for name in unconstrained
            if _is_imputed(name, trace)
        }
        terms = sort_terms(log_probs, trace, prior_factors)
    else:
        terms, trace = _replay_enumerated(model, unconstrained, prior_factors, enumeration_dim)
    values = {
        name: site["value"]
        for name, site in trace.items()
        if name in unconstrained or site["type"] == "deterministic"
    }
    return terms, values


def _is_imputed(name: str, trace: Mapping[str, Site]) -> bool:
    """Whether it is the site that `obs_mask` makes for the missing values."""
    stem = name.removesuffix(_MISSING)
    return stem != name and stem in trace and stem + _PRESENT in trace and is_latent(trace[name])


def _placeholders(name: str, free: jax.Array, trace: Mapping[str, Site]) -> jax.Array:
    """A standard Normal for each entry of such a site at which there is an observation.

    Nothing reads those entries and NumPyro gives them no prior, so they would drift for ever.
    """
    site, observed = trace[name], trace[name.removesuffix(_MISSING) + _PRESENT]
    unused = jnp.logical_and(mask_of(observed["fn"]), jnp.logical_not(mask_of(site["fn"])))
    batch_ndim = jnp.ndim(site["value"]) - site["fn"].event_dim
    terms = Normal().log_prob(free).sum(tuple(range(batch_ndim, free.ndim)))
    return jnp.where(unused, terms, 0).sum()


def counted_entries(distribution: Any) -> jax.Array:
    """Which entries of its values no mask hides. It broadcasts against them."""
    mask = mask_of(distribution)
    return jnp.reshape(mask, jnp.shape(mask) + (1,) * distribution.event_dim)


def sort_terms(
    log_probs: Mapping[str, Any], trace: Mapping[str, Site], prior_factors: Collection[str]
) -> LogTerms:
    prior = likelihood = jacobian = jnp.zeros(())
    for name, log_prob in log_probs.items():
        if JACOBIAN_PREFIX in name:
            jacobian += log_prob
        elif is_latent(trace[name]) or name in prior_factors:
            prior += log_prob
        else:
            likelihood += log_prob
    return LogTerms(prior, likelihood, jacobian)


def _replay_enumerated(
    model: Callable[[], Any],
    unconstrained: Mapping[str, Any],
    prior_factors: Collection[str],
    enumeration_dim: int,
) -> tuple[LogTerms, Mapping[str, Site]]:
    """Whatever touches a discrete site is summed over it, and counts as likelihood."""
    substitute = partial(at_values, unconstrained=unconstrained)
    total, trace = enumerated_log_density(model, enumeration_dim, substitute)
    samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
    discrete = {name for name in samples if is_latent(trace[name]) and name not in unconstrained}
    separable = {}
    for name, site in samples.items():
        if name not in discrete and discrete.isdisjoint(axis_names(site).values()):
            scale = 1.0 if site["scale"] is None else site["scale"]
            separable[name] = jnp.sum(scale * site["fn"].log_prob(site["value"]))
    prior, _, jacobian = sort_terms(separable, trace, prior_factors)
    return LogTerms(prior, total - prior - jacobian, jacobian), trace
