"""Constrain a site so that its density stays the model's own at the ends of its range.

No float lies within 10⁻⁷ of 1, yet Beta(0.05, 0.05) has a fifth of its mass there. NumPyro scores
the rounded value, which cuts that mass off. For the families that pile up at an end, what the
rounding took from the log density is put back from the unconstrained value.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import log_sigmoid
from numpyro.distributions.transforms import SigmoidTransform

from langevin_ppl.density.staging import Array, namespace

# So far above the least float that the gradient of a logarithm still fits in one.
_HEADROOM = 1e6


def constrained(fn: Any, transform: Any, free: jax.Array) -> tuple[jax.Array, jax.Array | None]:
    """The value and, if it is bounded, the log Jacobian together with what rounding took."""
    base = fn
    while isinstance(base, dist.ExpandedDistribution | dist.Independent):
        base = base.base_dist
    if family := _FAMILIES.get(getattr(type(base), "log_prob", None)):
        value, terms = family(base, free)
        own_axes = fn.event_dim - base.event_dim
    elif (value := transform(free)) is free:
        return value, None
    else:
        terms = transform.log_abs_det_jacobian(free, value)
        own_axes = jnp.ndim(terms) - jnp.ndim(value) + len(fn.event_shape)
    return value, jnp.sum(terms, tuple(range(-own_axes, 0)))


def _share(fn: Any, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    value, below, above = SigmoidTransform()(free), log_sigmoid(free), log_sigmoid(-free)
    lost = (fn.concentration1 - 1) * (below - jnp.log(value))
    lost += (fn.concentration0 - 1) * (above - jnp.log(1 - value))
    return jnp.asarray(value), below + above + lost


def _positive(fn: Any, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    held = _held(free)
    return jnp.exp(held), free + (fn.concentration - 1) * (free - held)


def _simplex(fn: Any, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The Jacobian is the product of the shares."""
    logs = log_shares(free)
    held = _held(logs)
    return jnp.exp(held), (logs + (fn.concentration - 1) * (logs - held)).sum(-1)


def log_shares(free: Array) -> Array:
    """NumPyro's stick-breaking, in logarithms."""
    xp, odds = namespace(free), free - _even_odds(free)
    nothing = xp.zeros((*free.shape[:-1], 1), free.dtype)
    left = xp.concatenate([nothing, xp.logaddexp(0, odds).cumsum(-1)], -1)
    return -left - xp.concatenate([xp.logaddexp(0, -odds), nothing], -1)


def free_of_shares(logs: Array) -> Array:
    later = namespace(logs).logaddexp.accumulate(logs[..., :0:-1], axis=-1)[..., ::-1]
    return logs[..., :-1] - later + _even_odds(later)


def _even_odds(free: Array) -> np.ndarray:
    return np.log(np.arange(free.shape[-1], 0, -1)).astype(free.dtype)


def _held(logs: jax.Array) -> jax.Array:
    return jnp.maximum(logs, float(np.log(_HEADROOM * np.finfo(logs.dtype).tiny)))


# By `log_prob`, which a subclass such as `Chi2` keeps.
_FAMILIES: dict[Any, Any] = {
    dist.Beta.log_prob: _share,
    dist.Gamma.log_prob: _positive,
    dist.Dirichlet.log_prob: _simplex,
}
