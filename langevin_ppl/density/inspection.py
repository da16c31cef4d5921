"""Find a model's sites without running it, and say what is wrong with one that cannot be used."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

from langevin_ppl._compat.jaxprs import used_arguments
from langevin_ppl._compat.numpyro_internals import mask_of, stands_for_a_prior, was_scanned
from langevin_ppl.density.replay import (
    Site,
    WholeData,
    at_values,
    counted_entries,
    is_latent,
    transform_of,
)
from langevin_ppl.errors import InputError

LABELS = "langevin_ppl_labels"
_PRIOR = "langevin_ppl_prior"


class NotEnumerable(InputError):
    """A discrete latent site cannot be summed out. `sample_posterior` then samples it."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.reason = reason

    def __str__(self) -> str:
        other = "Only sample_posterior takes the model as it is."
        return str(InputError(" ".join(filter(None, [*self.args, other]))))


@dataclass(frozen=True)
class Sites:
    """What one abstract run of a model shows. Names are in the model's order.

    Attributes:
        unconstrained_shapes: The coordinates that samplers and optimisers move.
        latent: The user's parameters. They get the full verdict, whatever the coordinates are.
        reported: Those and the deterministic sites.
        bounded: The latent sites whose values are not their own coordinates.
        simplexes: Those of them that are shares of a whole.
        priors: The observed sites in which a reparameteriser records a prior.
        summed_out: The discrete latent sites.
        has_hidden_chain: Whether one of those is a state in a `scan`.
        labels: The names of a site's elements, where the model gives them in `infer`.
        broadcasts: For each observed site that is broadcast by accident, a message and a remedy.
    """

    unconstrained_shapes: dict[str, tuple[int, ...]]
    latent: tuple[str, ...]
    reported: tuple[str, ...]
    params: tuple[str, ...] = ()
    deterministic: tuple[str, ...] = ()
    observed: tuple[str, ...] = ()
    enumeration_dim: int | None = None
    bounded: tuple[str, ...] = ()
    simplexes: tuple[str, ...] = ()
    priors: tuple[str, ...] = ()
    summed_out: tuple[str, ...] = ()
    has_hidden_chain: bool = False
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    broadcasts: dict[str, tuple[str, str]] = field(default_factory=dict)


@contextmanager
def tracing_explained() -> Iterator[None]:
    """Turn JAX's errors about a model that cannot be traced into one with a remedy."""
    with warnings.catch_warnings():
        # Such values make the density infinite, and the error for that names the site.
        warnings.filterwarnings("ignore", "Out-of-support values")
        try:
            yield
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"The model cannot be traced by JAX ({type(error).__name__}): a latent value met "
                "NumPy, pandas or a Python `if`. Pass pandas data as arrays with .to_numpy(), and "
                "use jax.numpy and jnp.where on latent values."
            ) from error


def inspect_model(model: Callable[[], Any], include_params: bool) -> Sites:
    """Describe a model from shapes alone, so that nothing is compiled."""
    found = []

    def run() -> None:
        feasible = handlers.substitute(
            marking_priors(WholeData(model)), substitute_fn=feasible_value
        )
        trace = handlers.trace(handlers.seed(feasible, 0)).get_trace()
        found.append(_describe(trace, include_params))
        for name in found[0].summed_out:
            _require_within_plates(model, trace, name)

    jax.eval_shape(run)
    if found[0].summed_out and find_spec("funsor") is None:
        raise InputError(
            f"The latent site {found[0].summed_out[0]!r} is discrete, and summing it out needs "
            "funsor. Install it with `pip install funsor` (the `discrete` extra)."
        )
    return found[0]


def marking_priors(model: Callable[[], Any]) -> Callable[[], Any]:
    """The model, with its sites marked for `is_prior`."""

    def mark(site: Any) -> None:
        if site["type"] == "sample" and site["is_observed"] and stands_for_a_prior(site):
            site["infer"] = {**site["infer"], _PRIOR: True}

    # Of all handlers, only a substitution is taken into a `scan`.
    return handlers.substitute(model, substitute_fn=mark)


def is_prior(site: Site) -> bool:
    return _PRIOR in site["infer"]


def feasible_value(site: Site) -> Any:
    if not is_latent(site) or site["value"] is not None or site["fn"].support.is_discrete:
        return None
    transform = transform_of(site)
    shape = transform.inverse_shape(site["fn"].shape(site["kwargs"].get("sample_shape", ())))
    return transform(jnp.zeros(shape))


def _describe(trace: Mapping[str, Site], include_params: bool) -> Sites:
    shapes, discrete = {}, []
    for name, site in trace.items():
        if is_latent(site) and site["fn"].support.is_discrete:
            _require_enumerable(site)
            discrete.append(name)
        elif is_latent(site) or (include_params and site["type"] == "param"):
            _require_array_site(site)
            shapes[name] = tuple(transform_of(site).inverse_shape(jnp.shape(site["value"])))
    if not sum(map(math.prod, shapes.values())):
        raise InputError(
            f"The model has no continuous latent site; its sites are {list(trace)}. "
            "Add a numpyro.sample statement without obs=."
        )
    samples = [site for site in trace.values() if site["type"] == "sample"]
    observed = [site for site in samples if site["is_observed"]]
    plate_dims = [frame.dim or 0 for site in samples for frame in site["cond_indep_stack"]]
    if discrete:
        _require_plates(samples)
    deterministic = tuple(name for name, site in trace.items() if site["type"] == "deterministic")
    return Sites(
        unconstrained_shapes=shapes,
        latent=tuple(shapes),
        params=tuple(name for name in shapes if trace[name]["type"] == "param"),
        deterministic=deterministic,
        observed=tuple(site["name"] for site in observed),
        reported=tuple(name for name in trace if name in shapes or name in deterministic),
        enumeration_dim=min(plate_dims, default=0) - 1 if discrete else None,
        bounded=tuple(name for name in shapes if _is_bounded(trace[name])),
        simplexes=tuple(name for name in shapes if _is_simplex(trace[name])),
        priors=tuple(site["name"] for site in observed if is_prior(site)),
        summed_out=tuple(discrete),
        has_hidden_chain=any(was_scanned(trace[name]) for name in discrete),
        labels={x["name"]: x["infer"][LABELS] for x in samples if LABELS in x["infer"]},
        broadcasts={x["name"]: doubt for x in observed if (doubt := _accidental_broadcast(x))},
    )


def _is_bounded(site: Site) -> bool:
    free = jnp.zeros(transform_of(site).inverse_shape(jnp.shape(site["value"])))
    return transform_of(site)(free) is not free


def _is_simplex(site: Site) -> bool:
    transform = transform_of(site)
    while isinstance(transform, dist.transforms.IndependentTransform):
        transform = transform.base_transform
    return isinstance(transform, dist.transforms.StickBreakingTransform)


def _require_enumerable(site: Site) -> None:
    name, kind = site["name"], type(getattr(site["fn"], "base_dist", site["fn"])).__name__
    if not site["fn"].has_enumerate_support or site["fn"].event_shape:
        raise NotEnumerable(
            f"The latent site {name!r} is discrete ({kind}) and cannot be summed out.",
            "Observe it with obs=, or replace it with a continuous distribution.",
        )


def _require_within_plates(model: Callable[[], Any], trace: Mapping[str, Site], name: str) -> None:
    """A plate's states are summed out one by one, which is wrong if a site outside reads them."""

    def plates(site: Site) -> set[str]:
        return {frame.name for frame in site["cond_indep_stack"] if frame.size > 1}

    samples = {key: site for key, site in trace.items() if site["type"] == "sample"}
    values = {key: site["value"] for key, site in samples.items() if is_latent(site)}
    outside = [key for key, site in samples.items() if plates(trace[name]) - plates(site)]

    def scores(states: Any) -> list[Any]:
        seeded = handlers.seed(WholeData(model), 0)
        log_probs = compute_log_probs(seeded, (), {}, values | {name: states})[0]
        return [log_probs[key] for key in outside]

    if outside and used_arguments(scores, values[name])[0]:
        raise NotEnumerable(
            f"The latent site {name!r} is discrete and is read outside its plate, so it cannot be "
            "summed out."
        )


def _require_plates(samples: list[Site]) -> None:
    """Enumeration takes any axis outside the plates for its own, and would sum over it."""
    for site in samples:
        shape = _batch_shape(site)
        declared = {frame.dim for frame in site["cond_indep_stack"]}
        scanned = int(was_scanned(site))
        if any(shape[dim] > 1 and dim not in declared for dim in range(scanned - len(shape), 0)):
            raise NotEnumerable(
                f"The site {site['name']!r} has the batch shape {shape}, and summing out discrete "
                "sites needs a numpyro.plate for each axis.",
                "Add one, or use .to_event().",
            )


def _require_array_site(site: Site) -> None:
    if isinstance(site["fn"], dist.Delta):
        raise InputError(
            f"The latent site {site['name']!r} has a Delta distribution, which has no density. "
            "Record the value with numpyro.deterministic instead."
        )
    if not jax.tree_util.all_leaves([site["value"]]):
        raise InputError(
            f"The site {site['name']!r} holds a {type(site['value']).__name__}, not an array. "
            "Give each array a site of its own."
        )


def _value_batch_shape(site: Site) -> tuple[int, ...]:
    shape = np.shape(site["value"])
    return shape[: len(shape) - len(site["fn"].event_shape)]


def _batch_shape(site: Site) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(_value_batch_shape(site), site["fn"].batch_shape)
    except ValueError:
        raise InputError(
            f"The site {site['name']!r} has a value of shape {np.shape(site['value'])} and a "
            f"distribution of shape {site['fn'].shape()}. Make the two shapes agree."
        ) from None


def _accidental_broadcast(site: Site) -> tuple[str, str] | None:
    shape, count = _batch_shape(site), math.prod(_value_batch_shape(site))
    if count == 1 or shape.count(count) < 2:
        return None
    return (
        f"The observations of {site['name']!r} have the shape {np.shape(site['value'])} and their "
        f"distribution {site['fn'].shape()}. These broadcast to {shape}, so every observation is "
        f"counted {count} times, against every row.",
        "Drop the extra axis, as in y[:, 0].",
    )


def explain_not_finite(model: Callable[[], Any], unconstrained: Mapping[str, Any]) -> str:
    """Name the site that makes the log density or its gradient NaN or infinite at one point."""
    seeded = handlers.seed(at_values(model, unconstrained), 0)
    with warnings.catch_warnings(), numpyro.validation_enabled(False), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        log_probs, trace = compute_log_probs(seeded, (), {}, {}, sum_log_prob=False)
    for name, log_prob in log_probs.items():
        site = trace[name]
        if site["is_observed"] and np.size(site["value"]):
            values, counted = np.broadcast_arrays(site["value"], counted_entries(site["fn"]))
            if (bad := counted & ~np.isfinite(values)).any():
                return (
                    f"The observations of {name!r} hold {values[bad][0]} at index "
                    f"{np.argwhere(bad)[0].tolist()} ({bad.sum()} in all). Drop or fill them."
                )
            inside = np.asarray(site["fn"].support(values))
            if (bad := np.asarray(mask_of(site["fn"])) & ~inside).any():
                return (
                    f"The observations of {name!r} lie outside the support of their distribution, "
                    f"{site['fn'].support}, first at index {np.argwhere(bad)[0].tolist()}. Correct "
                    "them, change the distribution, or start where the support covers them."
                )
        if (bad := ~np.isfinite(log_prob)).any():
            return (
                f"The log density of the site {name!r} is {np.asarray(log_prob)[bad][0]} at index "
                f"{np.argwhere(bad)[0].tolist()}. Look for NaN or infinite values in its inputs "
                "and for parameters out of range, such as a negative scale."
            )
    return (
        f"The gradient is not finite, although the sites {list(unconstrained)} give a finite "
        "value. Look for sqrt, log or division at zero, also in the unused branch of a jnp.where."
    )
