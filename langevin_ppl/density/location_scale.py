"""A site's prior as a location and a scale, on the unconstrained scale that samplers move on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import transforms

from langevin_ppl._compat.numpyro_internals import mask_of
from langevin_ppl.density.staging import Array


class Gaussian(NamedTuple):
    """θ = loc + scale · u for standard Normal u, plus `slope` times the θ before it if a chain.

    For a block, `scale` has one more axis than `loc`, and is a matrix.
    """

    loc: Array
    scale: Array
    slope: Array | None = None


def previous(chains: Array) -> Array:
    """Each element's predecessor along the last axis, and 0 for the first."""
    return jnp.concatenate([jnp.zeros_like(chains[..., :1]), chains[..., :-1]], axis=-1)


def _own(fn: Any) -> Gaussian:
    return Gaussian(fn.loc, fn.scale)


def _log_of_positive(loc: Array, scale: Array) -> Gaussian:
    """For the log of a Normal that is cut off at 0."""
    root = jnp.sqrt(loc**2 + 4 * scale**2)
    mode = jnp.where(loc > 0, (loc + root) / 2, 2 * scale**2 / (root + abs(loc)))
    return Gaussian(jnp.log(mode), (1 + (mode / scale) ** 2) ** -0.5)


def _truncated(fn: Any) -> Gaussian:
    return _log_of_positive(fn.base_dist.loc - fn.low, fn.base_dist.scale)


def _log_gamma(fn: Any, sign: float = 1.0) -> Gaussian:
    return Gaussian(sign * jnp.log(fn.concentration / fn.rate), fn.concentration**-0.5)


def _logit_beta(fn: Any) -> Gaussian:
    ones, zeros = fn.concentration1, fn.concentration0
    return Gaussian(jnp.log(ones / zeros), jnp.sqrt(1 / ones + 1 / zeros))


def _transformed(fn: Any) -> Gaussian | None:
    """Affine maps of a real base, and then perhaps the map that its support undoes."""
    steps, base = list(fn.transforms), _unwrapped(fn.base_dist)
    if steps and type(steps[-1]) in (transforms.ExpTransform, transforms.SigmoidTransform):
        steps.pop()
    affine = all(type(step) is transforms.AffineTransform for step in steps)
    if not affine or _FAMILIES.get(type(base)) is not _own:
        return None
    loc, scale = base.loc, base.scale
    for step in steps:
        loc, scale = step.loc + step.scale * loc, step.scale * scale
    return Gaussian(loc, scale)


# A family without a location and a scale of its own gives its mode and the curvature there.
_FAMILIES: dict[type, Callable[[Any], Gaussian | None]] = {
    **dict.fromkeys((dist.Normal, dist.StudentT, dist.Laplace, dist.Cauchy, dist.LogNormal), _own),
    **dict.fromkeys((dist.Logistic, dist.Gumbel, dist.SoftLaplace), _own),
    dist.HalfNormal: lambda fn: Gaussian(jnp.log(fn.scale), 0.5**0.5),
    dist.HalfCauchy: lambda fn: Gaussian(jnp.log(fn.scale), 1.0),
    dist.Exponential: lambda fn: Gaussian(-jnp.log(fn.rate), 1.0),
    dist.LeftTruncatedDistribution: _truncated,
    dist.Gamma: _log_gamma,
    dist.InverseGamma: lambda fn: _log_gamma(fn, -1.0),
    dist.Beta: _logit_beta,
    dist.TransformedDistribution: _transformed,
    dist.ZeroSumNormal: lambda fn: Gaussian(0.0, fn.scale),
    dist.MultivariateNormal: lambda fn: Gaussian(fn.loc, fn.scale_tril),
    dist.MultivariateStudentT: lambda fn: Gaussian(fn.loc, fn.scale_tril),
    dist.GaussianRandomWalk: lambda fn: Gaussian(0.0, jnp.expand_dims(fn.scale, -1), 1.0),
}
_MULTIVARIATE = (dist.MultivariateNormal, dist.MultivariateStudentT)
_NORMAL = (dist.Normal, dist.LogNormal, dist.ZeroSumNormal, dist.GaussianRandomWalk)


def _unwrapped(fn: Any) -> Any:
    while isinstance(fn, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        fn = fn.base_dist
    return fn


def gaussian_of(fn: Any) -> Gaussian | None:
    """A Gaussian like the distribution `fn`, if it is of a known family. Shapes may broadcast."""
    base, mask = _unwrapped(fn), mask_of(fn)
    found = _FAMILIES[type(base)](base) if type(base) in _FAMILIES and mask is not False else None
    if found is None or mask is True or base.event_dim:
        return found
    # Imputed sites have a standard Normal wherever there is an observation.
    mask = jnp.reshape(mask, jnp.shape(mask) + (1,) * fn.event_dim)
    return Gaussian(jnp.where(mask, found.loc, 0.0), jnp.where(mask, found.scale, 1.0))


def is_multivariate(fn: Any) -> bool:
    return isinstance(_unwrapped(fn), _MULTIVARIATE)


def is_normal(fn: Any) -> bool:
    """Whether it is exactly a Gaussian, once unconstrained."""
    return isinstance(_unwrapped(fn), (*_NORMAL, dist.MultivariateNormal))
