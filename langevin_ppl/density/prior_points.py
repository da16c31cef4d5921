"""Positions spread about as the prior is, for a search to start from.

NumPyro's own samplers would be exact, but those of a Gamma and a Beta alone compile for as long as
a whole run takes. So noise from the host is shifted and scaled, site by site.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import biject_to

from langevin_ppl._compat.numpyro_internals import scan_step
from langevin_ppl.density.inspection import tracing_explained
from langevin_ppl.density.location_scale import gaussian_of, is_multivariate
from langevin_ppl.density.log_density import LogDensity
from langevin_ppl.density.potential import Density
from langevin_ppl.density.replay import Site, WholeData, is_latent, position_of, transform_of
from langevin_ppl.density.staging import Randomness, fetch
from langevin_ppl.density.tracing import trace_function
from langevin_ppl.density.values import evaluate_each

_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 512, 32, 2**21
# Every fourth draw is so much wider, for heavy tails and for data that overrule their prior.
_WIDENING = (1.0, 1.0, 1.0, 3.0)
# Where the prior says nothing.
_DEFAULT_SCALE = 3.0
_GOLDEN = (5**0.5 - 1) / 2
_WRAPPERS = (dist.ExpandedDistribution, dist.Independent, dist.MaskedDistribution)


class _Noise(NamedTuple):
    normal: Any
    logistic: Any
    uniform: Any


def prior_points(density: Density) -> Callable[[Randomness], np.ndarray]:
    """A function that gives a few hundred positions, `[draw, dimension]`."""
    count = int(np.clip(_MOST_NUMBERS // density.dimension, _FEWEST_DRAWS, _MOST_DRAWS))
    shape, widths = (count, density.dimension), np.resize(_WIDENING, (count, 1))
    program = None
    if isinstance(density, LogDensity):
        example = jax.ShapeDtypeStruct((density.dimension,), density.dtype)
        with density.precision(), tracing_explained():
            function = partial(_position, density)
            program = trace_function(function, _Noise(*[example] * 3), reuse=density.function.data)

    def draw(randomness: Randomness) -> np.ndarray:
        normal, (first, second) = (
            randomness.normal(shape),
            randomness.stream(0).uniform((2, *shape)),
        )
        noise = _Noise(widths * normal, widths * np.log(first / (1 - first)), second)
        if program is None:
            return _DEFAULT_SCALE * noise.normal
        with density.precision():
            cast = _Noise(*(x.astype(density.dtype) for x in noise))
            points = fetch(evaluate_each(program, cast, hasty=True))
        return np.where(np.isfinite(points), points, _DEFAULT_SCALE * noise.normal)

    return draw


def _position(density: LogDensity, noise: _Noise) -> jax.Array:
    parts = _Noise(*map(density.layout.unflatten, noise))

    def choose(site: Site) -> Any:
        name, step = site.get("name", ""), scan_step(site) if site["type"] == "sample" else None
        if name in parts.normal:
            own = _Noise(*(x[name] if step is None else x[name][step] for x in parts))
            if site["type"] == "param":
                return transform_of(site)(_DEFAULT_SCALE * own.normal)
            return _rough_draw(site["fn"], own)
        if is_latent(site):
            return _any_state(site, noise.uniform[0] * (1 + density.sites.summed_out.index(name)))
        return None

    model = handlers.seed(
        handlers.substitute(WholeData(density._bound_model), substitute_fn=choose), 0
    )
    trace = handlers.trace(model).get_trace()
    free = {name: position_of(trace[name]) for name in parts.normal}
    shaped = {name: jnp.broadcast_to(x, parts.normal[name].shape) for name, x in free.items()}
    return density.layout.flatten(shaped).astype(density.dtype)


def _any_state(site: Site, uniform: jax.Array) -> jax.Array:
    """States of a summed-out site, all about equally often."""
    fn = site["fn"]
    states = fn.enumerate_support(expand=False).reshape(-1, *fn.event_shape)
    offsets = _GOLDEN * np.arange(np.prod(fn.batch_shape, dtype=int)).reshape(fn.batch_shape)
    return states[((uniform + offsets) % 1 * len(states)).astype(int)]


def _rough_draw(fn: Any, noise: _Noise) -> jax.Array:
    """A value in the support of `fn`. `noise` has the shape of its unconstrained form."""
    transform = biject_to(fn.support)
    plain = transform(_DEFAULT_SCALE * noise.normal)
    # A distribution may lack a method, or keep its parameters in a form of its own.
    with suppress(NotImplementedError, AttributeError, TypeError, ValueError):
        return jnp.broadcast_to(_by_family(fn, noise), plain.shape).astype(plain.dtype)
    return plain


def _by_family(fn: Any, noise: _Noise) -> jax.Array:
    while isinstance(fn, _WRAPPERS):
        fn = fn.base_dist
    if hasattr(fn, "rough_draw"):
        return fn.rough_draw(noise.normal)
    if isinstance(fn, dist.MixtureSameFamily | dist.MixtureGeneral):
        return _any_component(fn, noise)
    if isinstance(fn, dist.TransformedDistribution):
        return dist.transforms.ComposeTransform(fn.transforms)(_by_family(fn.base_dist, noise))
    if not type(fn).__module__.startswith(("numpyro.", "langevin_ppl.")):
        key = jax.random.key((noise.uniform.ravel()[0] * 2**24).astype(np.uint32))
        return fn.sample(key, noise.normal.shape[: noise.normal.ndim - len(fn.shape())])
    transform = biject_to(fn.support)
    if hasattr(fn.support, "upper_bound") and hasattr(fn.support, "lower_bound"):
        anywhere = transform(noise.logistic)
        if not isinstance(fn, dist.TwoSidedTruncatedDistribution):
            return anywhere
        usual = _by_family(fn.base_dist, noise)
        return jnp.where(fn.support(usual), usual, anywhere)
    if (gaussian := gaussian_of(fn)) is None:
        return transform(transform.inv(jnp.asarray(fn.mean)) + 2 * noise.normal)
    if is_multivariate(fn):
        return gaussian.loc + (gaussian.scale @ noise.normal[..., None])[..., 0]
    steps = gaussian.scale * noise.normal
    return transform(gaussian.loc + (steps if gaussian.slope is None else steps.cumsum(-1)))


def _any_component(fn: Any, noise: _Noise) -> jax.Array:
    """Each is as likely as any other, since the data may favour one that the prior does not."""
    axis = -1 - fn.event_dim
    if isinstance(fn, dist.MixtureSameFamily):
        spread = _Noise(*(jnp.expand_dims(x, axis) for x in noise))
        draws = _by_family(fn.component_distribution, spread)
    else:
        parts = [_by_family(part, noise) for part in fn.component_distributions]
        draws = jnp.stack(jnp.broadcast_arrays(*parts), axis)
    uniform = jnp.expand_dims(noise.uniform, axis)[(..., *[slice(1)] * fn.event_dim)]
    order = np.arange(fn.mixture_size).reshape(-1, *[1] * fn.event_dim)
    return jnp.where(order == jnp.floor(uniform * fn.mixture_size), draws, 0).sum(axis)
