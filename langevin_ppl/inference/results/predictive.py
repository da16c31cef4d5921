"""Run a model at each posterior draw, to simulate its data or to score it."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from langevin_ppl.density.replay import Site, WholeData
from langevin_ppl.errors import InputError

_DRAWS_AT_ONCE = 500
SiteDraws = Mapping[str, np.ndarray]
Reader = Callable[[Mapping[str, Site], jax.Array], dict[str, Any]]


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


def _at_every_draw(
    model: Callable[[], Any], draws: SiteDraws, read: Reader, seed: int
) -> SiteDraws:
    def run(inputs: tuple[jax.Array, Mapping[str, jax.Array]]) -> dict[str, Any]:
        model_key, reader_key = jax.random.split(inputs[0])
        fixed = handlers.substitute(
            WholeData(model), substitute_fn=lambda site: _substitute(inputs[1], site)
        )
        return read(handlers.trace(handlers.seed(fixed, model_key)).get_trace(), reader_key)

    shape = next(iter(draws.values())).shape[:2]
    count = shape[0] * shape[1]
    batches = -(-count // _DRAWS_AT_ONCE)
    size = -(-count // batches)
    # Repeating a few draws makes the batches equal, so that one program serves them all.
    rows = np.resize(np.arange(count), (batches, size))
    flat = {site: values.reshape(count, *values.shape[2:])[rows] for site, values in draws.items()}

    @jax.jit
    def run_all(key: jax.Array, values: SiteDraws) -> dict[str, jax.Array]:
        return jax.lax.map(jax.vmap(run), (jax.random.split(key, rows.shape), values))

    with jax.enable_x64(any(values.dtype == np.float64 for values in draws.values())):
        results = run_all(jax.random.key(seed), flat)
    return {
        site: np.array(x).reshape(rows.size, *x.shape[2:])[:count].reshape(*shape, *x.shape[2:])
        for site, x in results.items()
    }


def is_data(site: Site) -> bool:
    if site["type"] != "sample" or not site["is_observed"]:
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


def simulate(model: Callable[[], Any], draws: SiteDraws, seed: int) -> SiteDraws:
    """Posterior predictive draws of the data sites, and the deterministic sites."""

    def read(trace: Mapping[str, Site], key: jax.Array) -> dict[str, Any]:
        values = {}
        for number, (name, site) in enumerate(trace.items()):
            if is_data(site):
                values[name] = _replicate(site, jax.random.fold_in(key, number))
            elif site["type"] == "deterministic" or (
                site["type"] == "sample" and not site["is_observed"] and name not in draws
            ):
                values[name] = site["value"]
        if not values:
            raise InputError("The model has no observed or deterministic site to predict.")
        return values

    return _at_every_draw(model, draws, read, seed)


def pointwise_log_likelihood(model: Callable[[], Any], draws: SiteDraws) -> SiteDraws:
    """The log density of each observation at each draw."""

    def read(trace: Mapping[str, Site], _: jax.Array) -> dict[str, Any]:
        for name, site in trace.items():
            if site["type"] == "sample" and not site["is_observed"] and name not in draws:
                raise InputError(
                    f"There is no pointwise log likelihood, because {name!r} was summed out. "
                    "Write the mixture with numpyro.distributions.Mixture to get one."
                )
        return {name: s["fn"].log_prob(s["value"]) for name, s in trace.items() if is_data(s)}

    return _at_every_draw(model, draws, read, 0)
