"""Run a model at each posterior draw, to simulate its data or to score it."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from langevin_ppl.density.indices import require_indices_in_range
from langevin_ppl.density.inspection import is_prior, marking_priors
from langevin_ppl.density.replay import Site, WholeData, counted_entries, is_latent
from langevin_ppl.density.seeds import key_of
from langevin_ppl.density.tracing import trace_function
from langevin_ppl.density.values import named_arrays
from langevin_ppl.errors import InputError

_DRAWS_AT_ONCE = 500
SiteDraws = Mapping[str, np.ndarray]
# From a trace and a key to a pair: what no mask hides, and the results.
Reader = Callable[[Mapping[str, Site], jax.Array], tuple[Any, dict[str, Any]]]


def _substitute(draw: Mapping[str, jax.Array], site: Site) -> jax.Array | None:
    if site["type"] != "sample" or site["is_observed"] or site["name"] not in draw:
        return None
    value, shape = draw[site["name"]], site["fn"].shape(site["kwargs"].get("sample_shape", ()))
    # Inside a scan the value has a leading time axis, which NumPyro slices afterwards.
    if shape and value.shape[-len(shape) :] != shape:
        raise InputError(
            f"The site {site['name']!r} was sampled with shape {value.shape}, but these arguments "
            f"give it shape {shape}. Keep the size that it was fitted with."
        )
    return value


def trace_at(model: Callable[[], Any], draw: Mapping[str, Any], key: Any) -> dict[str, Site]:
    """One run of the model. Latent sites that `draw` lacks are drawn afresh."""
    fixed = handlers.substitute(
        marking_priors(WholeData(model)), substitute_fn=lambda site: _substitute(draw, site)
    )
    return handlers.trace(handlers.seed(fixed, key)).get_trace()


def precision_of(draws: SiteDraws) -> AbstractContextManager[Any]:
    return jax.enable_x64(any(values.dtype == np.float64 for values in draws.values()))


def map_draws(function: Callable[..., Any], draws: SiteDraws, seed: Any) -> dict[str, np.ndarray]:
    """`function(key, draw)` at every draw, as `[chain, draw, ...]`."""
    shape = next(iter(draws.values())).shape[:2]
    count = shape[0] * shape[1]
    batches = -(-count // _DRAWS_AT_ONCE)
    size = -(-count // batches)
    # Repeating a few draws makes the batches equal, so that one program serves them all.
    rows = np.resize(np.arange(count), (batches, size))
    flat = {site: values.reshape(count, *values.shape[2:])[rows] for site, values in draws.items()}

    @jax.jit
    def run_all(key: jax.Array, values: SiteDraws) -> dict[str, jax.Array]:
        keys = jax.random.split(key, rows.shape)
        return jax.lax.map(lambda batch: jax.vmap(function)(*batch), (keys, values))

    with precision_of(draws):
        results = run_all(key_of(seed), flat)
    return {
        site: np.array(x).reshape(rows.size, *x.shape[2:])[:count].reshape(*shape, *x.shape[2:])
        for site, x in results.items()
    }


def _at_every_draw(
    model: Callable[[], Any], draws: SiteDraws, read: Reader, seed: int
) -> SiteDraws:
    def run(key: jax.Array, draw: Mapping[str, jax.Array]) -> tuple[Any, dict[str, Any]]:
        model_key, reader_key = jax.random.split(key)
        return read(trace_at(model, draw, model_key), reader_key)

    with precision_of(draws):
        ends = [(jax.random.key(0), {k: x[i, i] for k, x in draws.items()}) for i in (0, -1)]
        require_indices_in_range(trace_function(run, *ends[0]), lambda: ends)
    return map_draws(lambda key, draw: run(key, draw)[1], draws, seed)


def is_likelihood(site: Site) -> bool:
    """Whether a site of `trace_at` is an observation or a `numpyro.factor` of the user's."""
    return site["type"] == "sample" and site["is_observed"] and not is_prior(site)


def is_data(site: Site) -> bool:
    if not is_likelihood(site):
        return False
    distribution = site["fn"]
    while isinstance(distribution, dist.ExpandedDistribution | dist.MaskedDistribution):
        distribution = distribution.base_dist
    return not isinstance(distribution, dist.Unit)


def _replicate(site: Site, key: jax.Array) -> jax.Array:
    """A fresh draw in place of an observation, which may be larger than its distribution."""
    distribution, shape = site["fn"], jnp.shape(site["value"])
    rows = shape[: len(shape) - distribution.event_dim]
    return distribution.expand(jnp.broadcast_shapes(rows, distribution.batch_shape)).sample(key)


def _unmasked(distribution: Any, value: jax.Array) -> list[jax.Array]:
    """The entries of a draw that count, and their log density, which shows a count's odds."""
    parts = [jnp.where(counted_entries(distribution), value, 0)]
    with suppress(NotImplementedError):
        parts.append(distribution.log_prob(value))
    return parts


def simulate(model: Callable[[], Any], draws: SiteDraws, seed: int) -> SiteDraws:
    """Posterior predictive draws of the data sites, and the deterministic sites."""

    def read(trace: Mapping[str, Site], key: jax.Array) -> tuple[Any, dict[str, Any]]:
        values = {}
        for number, (name, site) in enumerate(trace.items()):
            if is_data(site):
                values[name] = _replicate(site, jax.random.fold_in(key, number))
            elif site["type"] == "deterministic" or (is_latent(site) and name not in draws):
                values[name] = site["value"]
        drawn = [name for name in values if trace[name]["type"] == "sample"]
        return [_unmasked(trace[name]["fn"], values[name]) for name in drawn], named_arrays(
            values, values
        )

    return _at_every_draw(model, draws, read, seed)


def pointwise_log_likelihood(
    model: Callable[[], Any], draws: SiteDraws, prior_factors: Collection[str] = ()
) -> SiteDraws:
    """The log density of each observation at each draw. A factor counts, as it does in NumPyro."""

    def read(trace: Mapping[str, Site], _: jax.Array) -> tuple[Any, dict[str, Any]]:
        for name, site in trace.items():
            if is_latent(site) and name not in draws:
                raise InputError(
                    f"There is no pointwise log likelihood, because {name!r} was summed out. "
                    "Write the mixture with numpyro.distributions.Mixture to get one."
                )
        scored = {k: x for k, x in trace.items() if is_likelihood(x) and k not in prior_factors}
        scores = {name: site["fn"].log_prob(site["value"]) for name, site in scored.items()}
        if sum(map(jnp.size, scores.values())) == 1 and not any(map(is_data, scored.values())):
            # One number for all the data leaves no observation to hold out.
            scores = {}
        return scores, scores

    return _at_every_draw(model, draws, read, 0)
