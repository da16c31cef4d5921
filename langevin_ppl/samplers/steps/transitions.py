"""How each kernel moves one chain. A substep costs one gradient, and most steps are just one."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from langevin_ppl.density.staging import Array, namespace, select
from langevin_ppl.diagnostics.thresholds import DIVERGENT_ENERGY
from langevin_ppl.optimize.modes.mixture import ModeMixture
from langevin_ppl.samplers.maps import IDENTITY, Reparameterization
from langevin_ppl.samplers.steps.control_variate import ControlVariate, minibatch_potential
from langevin_ppl.samplers.steps.integrators import (
    Point,
    Potential,
    baoab,
    euler,
    log_acceptance,
    non_gaussian_error,
    potential_of,
    stiffness,
)
from langevin_ppl.samplers.steps.preconditioner import Preconditioner

_SMALLEST_FRACTION = 2.0**-10


class Tuning(NamedTuple):
    """All that tuning decides. `step_size` is η, in whitened units.

    The preconditioner is for the coordinates that `reparameterization` gives.
    """

    step_size: Array
    friction: Array
    preconditioner: Preconditioner
    error_limit: Array
    most_substeps: Array
    control_variate: ControlVariate | None = None
    reparameterization: Reparameterization = IDENTITY
    modes: ModeMixture | None = None

    @property
    def inverse_mass_matrix(self) -> Array:
        return self.preconditioner.inverse_mass_matrix


class Noise(NamedTuple):
    """The randomness of one step. `extra` is MALA's uniform or SGLD's rows."""

    normal: Array
    extra: Array = None


class StepInfo(NamedTuple):
    """The step under way or, once `remaining` is 0, the step just taken.

    `error` is the non-Gaussian error of the first attempt. Only Euler steps give a `stiffness`.
    """

    remaining: Array = 0.0
    fraction: Array = 1.0
    substeps: Array = 1.0
    error: Array = 0.0
    diverged: Array = 0.0
    acceptance: Array = 1.0
    stiffness: Array = 0.0


class Chain(NamedTuple):
    """`info` holds the fields of `StepInfo` on its last axis, which compiles faster."""

    point: Point
    info: Array

    @classmethod
    def at(cls, point: Point) -> "Chain":
        shape = (*point.position.shape[:-1], len(StepInfo._fields))
        return cls(point, namespace(point).zeros(shape, point.position.dtype))


def unpack(info: Array) -> StepInfo:
    return StepInfo(*(info[..., index] for index in range(len(StepInfo._fields))))


def chain_after(point: Point, **info: Array) -> Chain:
    fields = [jnp.asarray(field, point.position.dtype) for field in StepInfo(**info)]
    return Chain(point, jnp.stack(fields))


def _is_finite(point: Point) -> Array:
    return jnp.isfinite(point.energy + jnp.sum(0 * point.gradient))


def langevin_substep(log_density: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """A BAOAB step, or the next piece of one that had to be subdivided.

    A piece is halved while it is unstable or far from quadratic. Only the first piece refreshes
    the momentum, so the step's noise is used once. Where even the smallest piece fails, the
    momentum is reversed, as at a wall.
    """
    start, was, metric = chain.point, unpack(chain.info), tuning.preconditioner
    fresh = was.remaining == 0
    remaining, fraction = jnp.where(fresh, 1, was.remaining), jnp.where(fresh, 1, was.fraction)
    bouncing = fraction < _SMALLEST_FRACTION
    whole = jnp.sqrt(2 * tuning.step_size)
    length = jnp.where(bouncing, 0, fraction * whole)
    decay = jnp.where(remaining == 1, jnp.exp(-tuning.friction * whole), 1)
    end = baoab(potential_of(log_density), start, metric, length, decay, noise.normal)

    error = non_gaussian_error(start, end)
    limit = tuning.error_limit * jnp.maximum(fraction, 0.5)
    # Far above the typical set, an error that is small beside the energy lost does no harm.
    limit += 0.1 * jnp.maximum(start.energy - end.energy - 10 * tuning.error_limit, 0)
    drift = end.momentum + length / 2 * metric.pull_back(end.gradient)
    distance = length * (1 + jnp.sqrt(jnp.sum(drift**2)))
    stable = length**2 * stiffness(start, end, metric, distance) < 4
    accepted = bouncing | ((jnp.abs(error) < limit) & stable)

    # A bounce evaluates the same position again, which also heals values cached from old data.
    at_wall = bouncing & ~(jnp.abs(error) > _SMALLEST_FRACTION)
    end = end._replace(momentum=jnp.where(bouncing, -end.momentum, end.momentum))
    piece = jnp.maximum(fraction, _SMALLEST_FRACTION)
    remaining = jnp.where(accepted, remaining - piece, remaining)
    pairs = remaining / (2 * piece)
    may_double = (pairs == jnp.floor(pairs)) & (jnp.abs(error) < limit / 8)
    fraction = jnp.where(accepted, jnp.where(may_double, 2 * piece, piece), fraction / 2)
    substeps = jnp.where(fresh, 1, was.substeps + 1)
    exhausted = (substeps >= tuning.most_substeps) & (remaining > 0)
    return chain_after(
        select(accepted, end, start),
        remaining=jnp.where(exhausted, 0, remaining),
        fraction=fraction,
        substeps=substeps,
        error=jnp.where(fresh, error, was.error),
        diverged=at_wall | exhausted | (~fresh & (was.diverged > 0)),
    )


def _euler_step(potential: Potential, start: Point, tuning: Tuning, noise: Noise) -> Chain:
    metric, step_size = tuning.preconditioner, tuning.step_size
    end = euler(potential, start, metric, step_size, noise.normal)
    move = jnp.sqrt(2 * step_size) * noise.normal - step_size * metric.pull_back(start.gradient)
    curvature = stiffness(start, end, metric, jnp.sqrt(jnp.sum(move**2)))
    overshot = (end.energy - start.energy > DIVERGENT_ENERGY) & ~(step_size * curvature < 2)
    diverged = overshot | ~_is_finite(end)
    return chain_after(
        end, error=non_gaussian_error(start, end), diverged=diverged, stiffness=curvature
    )


def euler_substep(log_density: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """The Euler step and nothing else: a chain that blows up is left to show it."""
    return _euler_step(potential_of(log_density), chain.point, tuning, noise)


def guarded_euler_substep(log_density: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """The Euler step, refused where it would blow up."""
    moved = euler_substep(log_density, chain, tuning, noise)
    refused = (unpack(moved.info).diverged > 0) & _is_finite(chain.point)
    return moved._replace(point=select(refused, chain.point, moved.point))


def mala_substep(log_density: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """An Euler proposal and a Metropolis-Hastings test."""
    start, metric = chain.point, tuning.preconditioner
    # An energy cached from old data could refuse every proposal. So a refusal beyond all reason
    # is now and then followed by a substep that only evaluates the same position again.
    checking = unpack(chain.info).remaining > 0
    step_size = jnp.where(checking, 0, tuning.step_size)
    end = euler(potential_of(log_density), start, metric, step_size, noise.normal)
    log_ratio = jnp.nan_to_num(log_acceptance(start, end, metric, step_size), nan=-jnp.inf)
    probability = jnp.where(checking, 0, jnp.exp(jnp.minimum(log_ratio, 0)))
    point = select(checking | (noise.extra < probability), end, start)
    doubtful = ~checking & (log_ratio < -20) & (noise.extra < 0.2)
    return chain_after(
        point,
        remaining=doubtful,
        substeps=1 + checking,
        diverged=~_is_finite(point),
        acceptance=probability,
    )


def sgld_substep(estimator: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """A BAOAB step on minibatch gradients, refused where they are not finite."""
    assert tuning.control_variate is not None
    potential, start = (
        minibatch_potential(estimator, tuning.control_variate, noise.extra),
        chain.point,
    )
    length = jnp.sqrt(2 * tuning.step_size)
    decay = jnp.exp(-tuning.friction * length)
    end = baoab(potential, start, tuning.preconditioner, length, decay, noise.normal)
    finite = _is_finite(end)
    point = select(finite, end, start._replace(momentum=-start.momentum))
    return chain_after(point, diverged=~finite)


def euler_sgld_substep(estimator: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """The Euler step on minibatch gradients."""
    assert tuning.control_variate is not None
    potential = minibatch_potential(estimator, tuning.control_variate, noise.extra)
    return _euler_step(potential, chain.point, tuning, noise)
