"""A level's Gaussian prior θ = loc + S u. Arrays have a row for each element, block or chain."""

import jax
import jax.numpy as jnp

from langevin_ppl.density import Array
from langevin_ppl.density.location_scale import Gaussian, previous

# Up to this width, written-out arithmetic is far quicker than a product of matrices for each block.
_NARROW = 4


def effects_of(prior: Gaussian, standard: Array) -> Array:
    """θ from u."""
    if in_blocks(prior):
        return prior.loc + product(prior.scale, standard[..., None])[..., 0]
    return _recurrence(prior.slope, prior.loc + prior.scale * standard)


def mean_of(prior: Gaussian) -> Array:
    return _recurrence(prior.slope, prior.loc)


def standardized(prior: Gaussian, effects: Array) -> Array:
    """u from θ, and 0 where the scale has underflowed."""
    if in_blocks(prior):
        return jnp.linalg.solve(prior.scale, (effects - prior.loc)[..., None])[..., 0]
    mean = prior.loc if prior.slope is None else prior.loc + prior.slope * previous(effects)
    return quotient(effects - mean, prior.scale)


def quotient(values: Array, scale: Array) -> Array:
    usable = abs(scale) > jnp.finfo(values.dtype).tiny ** 0.5
    return jnp.where(usable, values / jnp.where(usable, scale, 1), 0)


def log_determinant(prior: Gaussian) -> Array:
    """log |dθ/du|, for a triangular S."""
    on_diagonal = jnp.eye(prior.scale.shape[-1], dtype=bool) if in_blocks(prior) else True
    return jnp.log(abs(jnp.where(on_diagonal, prior.scale, 1))).sum()


def in_blocks(prior: Gaussian) -> bool:
    return prior.scale.ndim == 3


def product(left: Array, right: Array) -> Array:
    """Of two stacks of matrices."""
    return left @ right if left.shape[-1] > _NARROW else (left[..., None] * right[:, None]).sum(2)


def _recurrence(slope: Array | None, added: Array) -> Array:
    """x = slope · the x before it + added."""
    if slope is None:
        return added

    def step(before: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        value = now[0] * before + now[1]
        return value, value

    return jax.lax.scan(step, jnp.zeros_like(added[:, 0]), (slope.T, added.T))[1].T
