"""How each kernel moves one chain by one step, at the cost of a bounded number of gradients."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from langevin_ppl.density.staging import Array, namespace, select
from langevin_ppl.diagnostics.thresholds import DIVERGENT_ENERGY, STUCK_HALVINGS, STUCK_STEPS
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
    refreshed,
    stiffness,
    turned,
)
from langevin_ppl.samplers.steps.preconditioner import Preconditioner

_MOST_HALVINGS = 40
# A gradient may overflow this far uphill, where little mass is lost with it.
_NEGLIGIBLE_RISE = 10.0


class Tuning(NamedTuple):
    """All that tuning decides. `step_size` is η, in whitened units.

    Attributes:
        preconditioner: For the coordinates that `reparameterization` gives.
        error_limit: The non-Gaussian error beyond which even an unadjusted step is tested.
        adjusted: Whether every step has an accept test, so that the draws have no bias.
        walled: Whether NaN is known to mean a density of zero.
        leapfrogs: How many leapfrog steps share one accept test, on average.
    """

    step_size: Array
    friction: Array
    preconditioner: Preconditioner
    error_limit: Array
    control_variate: ControlVariate | None = None
    reparameterization: Reparameterization = IDENTITY
    modes: ModeMixture | None = None
    adjusted: Array = False
    walled: Array = False
    leapfrogs: Array = 1.0

    @property
    def length(self) -> Array:
        """The time that a step with momentum lasts, √(2η)."""
        return namespace(self.step_size).sqrt(2 * self.step_size)

    def with_length(self, length: Array) -> "Tuning":
        return self._replace(step_size=length**2 / 2)

    @property
    def inverse_mass_matrix(self) -> Array:
        return self.preconditioner.inverse_mass_matrix


class Noise(NamedTuple):
    """The randomness of one step. `extra` is a uniform, or SGLD's rows."""

    normal: Array
    extra: Array = None


class StepInfo(NamedTuple):
    """The step just taken. The next one reads `refusals` and `threshold`.

    Attributes:
        error: The non-Gaussian error of the proposal.
        refused: Whether the proposal was refused, or shortened because earlier ones were.
        acceptance: The chance that the accept test gives it, whether or not the test is on.
        refusals: How many steps in a row were refused.
        threshold: The accept test's uniform, on (−1, 1).
    """

    gradients: Array = 1.0
    error: Array = 0.0
    refused: Array = 0.0
    diverged: Array = 0.0
    acceptance: Array = 1.0
    stiffness: Array = 0.0
    refusals: Array = 0.0
    threshold: Array = 0.0


class Chain(NamedTuple):
    """`info` holds the fields of `StepInfo` on its last axis, which compiles faster."""

    point: Point
    info: Array

    @classmethod
    def at(cls, point: Point, threshold: Array = 0.0) -> "Chain":
        xp, shape = namespace(point, threshold), point.position.shape[:-1]
        thresholds = xp.broadcast_to(threshold, shape)[..., None]
        is_threshold = xp.asarray([name == "threshold" for name in StepInfo._fields])
        return cls(point, xp.where(is_threshold, thresholds, 0).astype(point.position.dtype))


def unpack(info: Array) -> StepInfo:
    return StepInfo(*(info[..., index] for index in range(len(StepInfo._fields))))


def chain_after(point: Point, **info: Array) -> Chain:
    fields = [jnp.asarray(field, point.position.dtype) for field in StepInfo(**info)]
    return Chain(point, jnp.stack(fields))


def is_finite(point: Point) -> Array:
    return namespace(point).isfinite(point.energy + (0 * point.gradient).sum(-1))


def _is_undefined(start: Point, end: Point) -> Array:
    """An infinite energy is a density of zero. A NaN, in the gradient too, may hide any mass."""
    return ~is_finite(end) & ~(end.energy > start.energy + _NEGLIGIBLE_RISE)


def langevin_step(log_density: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """A BAOAB step, with the accept test as a switch. A refused step reverses the momentum.

    With the test on, the momentum is refreshed before the step, which leaves a leapfrog step
    (Horowitz 1991). Given a uniform in `noise`, several short ones share the test, since their
    energy errors do not add up. Their number varies, or it could match the period of some motion.

    With the test off, only steps that are unstable or far from quadratic are tested, and the step
    is halved while they go on failing, so that a chain can leave any start.
    """
    start, was, metric = chain.point, unpack(chain.info), tuning.preconditioner
    adjusted, potential = tuning.adjusted, potential_of(log_density)
    halvings = jnp.where(adjusted, 0, jnp.clip(was.refusals - 1, 0, _MOST_HALVINGS))
    length, is_alone = tuning.length * jnp.exp2(-halvings), noise.extra is None
    usual = jnp.where(adjusted & (length > 0) & (not is_alone), tuning.leapfrogs, 1)
    count = None if is_alone else jnp.round(1 + (usual - 1) * (0.5 + noise.extra))
    decay = jnp.exp(-tuning.friction * length * usual)
    momentum = refreshed(start.momentum, jnp.where(adjusted, decay, 1), noise.normal)
    start = start._replace(momentum=momentum)
    arguments = length, jnp.where(adjusted, 1, decay), noise.normal, count
    end, energy_error, curvature, gradients = baoab(potential, start, metric, *arguments)

    finite, error = is_finite(end), non_gaussian_error(start, end)
    chance = jnp.where(finite & ~jnp.isnan(energy_error), jnp.exp(-energy_error), 0)
    # The uniform moves by as much as the momentum forgets. Slower, it would hold the energy still.
    threshold = turned(was.threshold, 1 - decay)
    passed = jnp.abs(threshold) < chance
    # Far above the typical set, an error that is small beside the energy lost does no harm.
    descent = jnp.maximum(start.energy - end.energy - 10 * tuning.error_limit, 0)
    stable = length**2 * curvature < 4
    quiet = stable & (jnp.abs(error) < tuning.error_limit + 0.1 * descent)
    accepted = passed | (quiet & ~adjusted) | (length == 0)

    # After a shortened step, the next is twice as long.
    refusals = jnp.where(length == 0, was.refusals, jnp.where(accepted, halvings, was.refusals + 1))
    stuck = refusals >= jnp.where(adjusted, STUCK_STEPS, STUCK_HALVINGS)
    return chain_after(
        select(accepted, end, start._replace(momentum=-momentum)),
        gradients=gradients,
        error=error,
        refused=~accepted | (halvings > 0),
        diverged=stuck | (_is_undefined(start, end) & ~tuning.walled) | (~finite & ~adjusted),
        acceptance=jnp.minimum(chance, 1),
        refusals=refusals,
        threshold=jnp.where(passed, threshold / chance, threshold),
    )


def _euler_step(potential: Potential, start: Point, tuning: Tuning, noise: Noise) -> Chain:
    metric, step_size = tuning.preconditioner, tuning.step_size
    end = euler(potential, start, metric, step_size, noise.normal)
    move = jnp.sqrt(2 * step_size) * noise.normal - step_size * metric.pull_back(start.gradient)
    curvature = stiffness(start, end, metric, jnp.sqrt(jnp.sum(move**2)))
    overshot = (end.energy - start.energy > DIVERGENT_ENERGY) & ~(step_size * curvature < 2)
    diverged = overshot | ~is_finite(end)
    return chain_after(
        end, error=non_gaussian_error(start, end), diverged=diverged, stiffness=curvature
    )


def euler_step(log_density: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """The Euler step and nothing else: a chain that blows up is left to show it."""
    return _euler_step(potential_of(log_density), chain.point, tuning, noise)


def guarded_euler_step(log_density: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """The Euler step, refused where it would blow up."""
    moved = euler_step(log_density, chain, tuning, noise)
    refused = (unpack(moved.info).diverged > 0) & is_finite(chain.point)
    return moved._replace(point=select(refused, chain.point, moved.point))


def mala_step(log_density: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """An Euler proposal and a Metropolis-Hastings test."""
    start, metric, step_size = chain.point, tuning.preconditioner, tuning.step_size
    end = euler(potential_of(log_density), start, metric, step_size, noise.normal)
    log_ratio = jnp.nan_to_num(log_acceptance(start, end, metric, step_size), nan=-jnp.inf)
    chance = jnp.exp(jnp.minimum(log_ratio, 0))
    accepted = (noise.extra < chance) | (step_size == 0)
    point = select(accepted, end, start)
    return chain_after(
        point,
        error=non_gaussian_error(start, end),
        refused=~accepted,
        diverged=~is_finite(point) | (_is_undefined(start, end) & jnp.isfinite(end.energy)),
        acceptance=chance,
        refusals=jnp.where(accepted, 0, unpack(chain.info).refusals + 1),
    )


def sgld_step(estimator: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """A BAOAB step on minibatch gradients, refused where they are not finite."""
    assert tuning.control_variate is not None
    potential = minibatch_potential(estimator, tuning.control_variate, noise.extra)
    start, decay = chain.point, jnp.exp(-tuning.friction * tuning.length)
    end = baoab(potential, start, tuning.preconditioner, tuning.length, decay, noise.normal)[0]
    finite = is_finite(end)
    point = select(finite, end, start._replace(momentum=-start.momentum))
    return chain_after(point, diverged=~finite)


def euler_sgld_step(estimator: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """The Euler step on minibatch gradients."""
    assert tuning.control_variate is not None
    potential = minibatch_potential(estimator, tuning.control_variate, noise.extra)
    return _euler_step(potential, chain.point, tuning, noise)
