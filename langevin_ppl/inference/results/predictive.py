"""Run a model at each posterior draw, and simulate its data."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from langevin_ppl.density.indices import require_indices_in_range
from langevin_ppl.density.inspection import is_prior, marking_priors
from langevin_ppl.density.replay import Site, WholeData, counted_entries, in_data_order, is_latent
from langevin_ppl.density.staging import Randomness
from langevin_ppl.density.tracing import trace_function
from langevin_ppl.density.values import evaluate_each, named_arrays
from langevin_ppl.errors import InputError
from langevin_ppl.memory import require_memory

_DRAWS_AT_ONCE, _NUMBERS_AT_ONCE = 500, 2**22
_SECOND = itemgetter(1)
SiteDraws = Mapping[str, np.ndarray]
# From a trace, its draw and a key to a pair: what no mask hides, and the results.
Reader = Callable[[Mapping[str, Site], Mapping[str, Any], jax.Array], tuple[Any, dict[str, Any]]]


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


def at_draw(model: Callable[[], Any], draw: Mapping[str, Any]) -> Callable[[], Any]:
    return in_data_order(marking_priors(WholeData(model)), partial(_substitute, draw))


def trace_at(model: Callable[[], Any], draw: Mapping[str, Any], key: Any) -> dict[str, Site]:
    """One run of the model. Latent sites that `draw` lacks are drawn afresh."""
    return handlers.trace(handlers.seed(at_draw(model, draw), key)).get_trace()


def precision_of(draws: SiteDraws) -> AbstractContextManager[Any]:
    return jax.enable_x64(any(values.dtype == np.float64 for values in draws.values()))


def map_draws(function: Callable[..., Any], draws: SiteDraws, seed: int) -> dict[str, np.ndarray]:
    """The second result of `function(key, draw)` at every draw, as `[chain, draw, ...]`.

    The first is whatever no mask hides, which tells whether an index out of range matters.
    """
    shape = next(iter(draws.values())).shape[:2]
    count = math.prod(shape)
    words = Randomness(seed).integers((count, 2), 2**31 - 1).astype(np.uint32)
    rows = words, {site: x.reshape(count, *x.shape[2:]) for site, x in draws.items()}

    def run(row: tuple[jax.Array, SiteDraws]) -> Any:
        return function(jax.random.wrap_key_data(row[0], impl="threefry2x32"), row[1])

    def take(index: Any) -> Any:
        return jax.tree.map(itemgetter(index), rows)

    with precision_of(draws):
        traced = trace_function(run, take(0))
        require_indices_in_range(traced, lambda: [take(0), take(-1)])
        traced = traced.then(_SECOND)
        outline = jax.eval_shape(lambda f, row: f(row), traced, take(0))
        require_memory(
            count * sum(x.size * x.dtype.itemsize for x in outline.values()),
            f"{count:,} draws of {list(outline)}",
            "Ask for fewer rows at a time, or keep fewer draws with thinning=.",
        )
        results = {site: np.empty((count, *x.shape), x.dtype) for site, x in outline.items()}
        # Blocks of one size share a program, whatever the number of draws.
        widest = max((x.size for x in jax.tree.leaves((outline, take(0)))), default=1)
        size = int(np.clip(_NUMBERS_AT_ONCE // widest, 1, _DRAWS_AT_ONCE))
        for first in range(0, count, size):
            block = take(np.arange(first, first + size) % count)
            for site, values in evaluate_each(traced, block, hasty=traced.is_light).items():
                results[site][first : first + size] = np.asarray(values)[: count - first]
    return {site: x.reshape(*shape, *x.shape[1:]) for site, x in results.items()}


def at_every_draw(model: Callable[[], Any], draws: SiteDraws, read: Reader, seed: int) -> SiteDraws:
    def run(key: jax.Array, draw: Mapping[str, jax.Array]) -> tuple[Any, dict[str, Any]]:
        model_key, reader_key = jax.random.split(key)
        return read(trace_at(model, draw, model_key), draw, reader_key)

    return map_draws(run, draws, seed)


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

    def read(trace: Mapping[str, Site], _: Any, key: jax.Array) -> tuple[Any, dict[str, Any]]:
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

    return at_every_draw(model, draws, read, seed)
