"""A Gaussian prior θ = loc + S u, times a likelihood exp(r·θ − θ·Qθ / 2).

Given both, u has the precision P = I + SᵀQS, and z is u whitened. With Q = 0, z is the non-centred
form, and with a large Q it is the centred one (Papaspiliopoulos, Roberts and Sköld 2007; Kleppe
2019). All arrays have a row for each element, block or chain.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from langevin_ppl.density import Array
from langevin_ppl.density.hierarchy import NARROW
from langevin_ppl.density.location_scale import Gaussian, previous


def effects_of(prior: Gaussian, standard: Array) -> Array:
    """θ from u."""
    if _in_blocks(prior):
        return prior.loc + _times(prior.scale, standard)
    return _recurrence(prior.slope, prior.loc + prior.scale * standard)


def standardized(prior: Gaussian, effects: Array) -> Array:
    """u from θ. A block's S must be lower triangular."""
    if _in_blocks(prior):
        return _solve_lower(prior.scale, effects - prior.loc)
    return (effects - _step_mean(prior, effects)) / prior.scale


def log_determinant(prior: Gaussian) -> Array:
    """log |dθ/du|, for a triangular S."""
    return _log_diagonal(prior.scale) if _in_blocks(prior) else jnp.log(abs(prior.scale)).sum()


def effect_gradient(prior: Gaussian, gradient: Array) -> Array:
    """S⁻ᵀ g: a gradient in u as one in θ."""
    if _in_blocks(prior):
        return jnp.linalg.solve(prior.scale.mT, gradient[..., None])[..., 0]
    return jax.vjp(lambda effects: standardized(prior, effects), prior.loc)[1](gradient)[0]


def coloured(prior: Gaussian, precision: Array, pull: Array, white: Array) -> tuple[Array, ...]:
    """u and θ at z, and log |du/dz|."""
    if _in_blocks(prior):
        root, shift = _block_posterior(prior, precision, pull)
        standard = _solve_lower(root, shift + white, transposed=True)
        return standard, effects_of(prior, standard), -_log_diagonal(root)
    precision, pull = _filtered(prior, precision, pull)
    total = 1 + prior.scale**2 * precision
    free = prior.scale * pull / total + white * jax.lax.rsqrt(total)
    slope = None if prior.slope is None else prior.slope / total
    effects = _recurrence(slope, prior.loc / total + prior.scale * free)
    standard = free - prior.scale * precision / total * _step_mean(prior, effects)
    return standard, effects, -jnp.log(total).sum() / 2


def whitened(
    prior: Gaussian, precision: Array, pull: Array, standard: Array, effects: Array
) -> tuple[Array, Array]:
    """z at u and θ, and log |dz/du|."""
    if _in_blocks(prior):
        root, shift = _block_posterior(prior, precision, pull)
        return _times(root.mT, standard) - shift, _log_diagonal(root)
    precision, pull = _filtered(prior, precision, pull)
    total = 1 + prior.scale**2 * precision
    mean = prior.scale * (pull - precision * _step_mean(prior, effects)) / total
    return (standard - mean) * jnp.sqrt(total), jnp.log(total).sum() / 2


def _in_blocks(prior: Gaussian) -> bool:
    return prior.scale.ndim == 3


def _step_mean(prior: Gaussian, effects: Array) -> Array:
    return prior.loc if prior.slope is None else prior.loc + prior.slope * previous(effects)


def _recurrence(slope: Array | None, added: Array) -> Array:
    """x = slope · the x before it + added."""
    if slope is None:
        return added

    def step(before: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        value = now[0] * before + now[1]
        return value, value

    return jax.lax.scan(step, jnp.zeros_like(added[:, 0]), (slope.T, added.T))[1].T


def _filtered(prior: Gaussian, precision: Array, pull: Array) -> tuple[Array, Array]:
    """What a step's own data and all later data say of it: the backward information filter."""
    if prior.slope is None:
        return precision, pull

    def step(later: Array, now: Array) -> tuple[Array, Array]:
        own, (loc, scale, slope) = later + now[:2], now[2:]
        passed = slope / (1 + scale**2 * own[0])
        return passed * jnp.stack([slope * own[0], own[1] - own[0] * loc]), own

    steps = jnp.moveaxis(jnp.stack([precision, pull, prior.loc, prior.scale, prior.slope]), -1, 0)
    found = jax.lax.scan(step, jnp.zeros_like(steps[0, :2]), steps, reverse=True)[1]
    return found[:, 0].T, found[:, 1].T


def _block_posterior(prior: Gaussian, precision: Array, pull: Array) -> tuple[Array, Array]:
    """The Cholesky factor R of P, and Rᵀ times the mean of u. Q may be just a diagonal."""
    scale = prior.scale
    weighted = _product(precision, scale) if precision.ndim == 3 else precision[..., None] * scale
    root = _cholesky(jnp.eye(scale.shape[-1], dtype=scale.dtype) + _product(scale.mT, weighted))
    return root, _solve_lower(root, _times(scale.mT, pull) - _times(weighted.mT, prior.loc))


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices * vectors[:, None]).sum(-1)


def _product(left: Array, right: Array) -> Array:
    return left @ right if left.shape[-1] > NARROW else (left[..., None] * right[:, None]).sum(2)


def _log_diagonal(matrices: Array) -> Array:
    on_diagonal = jnp.eye(matrices.shape[-1], dtype=bool)
    return jnp.log(abs(jnp.where(on_diagonal, matrices, 1))).sum()


def _each(function: Callable[..., Array], *blocks: Array) -> Array:
    """Block by block, since large batches of LAPACK calls can deadlock in `MCMC`'s program."""
    if len(blocks[0]) == 1:
        return function(*(block[0] for block in blocks))[None]
    return jax.lax.map(lambda block: function(*block), blocks)


def _cholesky(matrices: Array) -> Array:
    width, columns = matrices.shape[-1], []
    if width > NARROW:
        return _each(jnp.linalg.cholesky, matrices)
    for index in range(width):
        below = jnp.where(jnp.arange(width) >= index, matrices[..., index], 0)
        columns.append(below * jax.lax.rsqrt(matrices[:, index, index, None]))
        matrices -= columns[-1][..., None] * columns[-1][:, None]
    return jnp.stack(columns, axis=-1)


def _solve_lower(lower: Array, vectors: Array, *, transposed: bool = False) -> Array:
    width = lower.shape[-1]
    if width > NARROW:
        solve = partial(jax.scipy.linalg.solve_triangular, trans=int(transposed), lower=True)
        return _each(solve, lower, vectors)
    matrices, solved = lower.mT if transposed else lower, dict[int, Array]()
    for index in range(width)[:: -1 if transposed else 1]:
        known = sum(matrices[:, index, other] * value for other, value in solved.items())
        solved[index] = (vectors[:, index] - known) / matrices[:, index, index]
    return jnp.stack([solved[index] for index in range(width)], axis=-1)
