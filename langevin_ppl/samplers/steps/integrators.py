"""The mathematics of one Langevin step, with U = −log p and a preconditioner A."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from langevin_ppl.density import Array
from langevin_ppl.density.gradients import potential_at
from langevin_ppl.diagnostics.thresholds import DIVERGENT_ENERGY
from langevin_ppl.samplers.maps import MappedDensity
from langevin_ppl.samplers.steps.preconditioner import Preconditioner

# From a position to the fields of a point that follow its momentum.
Potential = Callable[[Array], tuple[Array, ...]]


class Point(NamedTuple):
    """A position with U and ∇U there, and a whitened momentum."""

    position: Array
    momentum: Array
    energy: Array
    gradient: Array


class MappedPoint(NamedTuple):
    """A `Point` in the sampler's coordinates, with x, U and ∇U in the model's. Steps take both."""

    position: Array
    momentum: Array
    energy: Array
    gradient: Array
    origin: tuple[Array, Array, Array]


class Trajectory(NamedTuple):
    """`energy_error` is minus the log Metropolis-Hastings ratio.

    After one step, `curvature` is a lower bound on the largest along it, in whitened units.
    """

    end: Point
    energy_error: Array
    curvature: Array
    gradients: Array


def paired(mapped: Point, model: Point) -> Any:
    return MappedPoint(*mapped, (model.position, model.energy, model.gradient))


def in_model(point: Point | MappedPoint) -> Point:
    if isinstance(point, Point):
        return point
    position, energy, gradient = point.origin
    return Point(position, point.momentum, energy, gradient)


def unevaluated(point: Any) -> Any:
    """The point without its U and ∇U. A step of length 0, which is never refused, finds them."""
    return point._replace(energy=jnp.nan * point.energy, gradient=jnp.zeros_like(point.gradient))


def potential_of(log_density: Any, *arguments: Array) -> Potential:
    if isinstance(log_density, MappedDensity):
        return log_density.potential
    return lambda position: potential_at(log_density, position, *arguments)


def euler(
    potential: Potential, start: Point, metric: Preconditioner, step_size: Array, noise: Array
) -> Point:
    """x' = x − η A Aᵀ ∇U(x) + √(2η) A ξ. Its bias is of first order in η."""
    move = -step_size * metric.pull_back(start.gradient) + jnp.sqrt(2 * step_size) * noise
    position = start.position + metric.colour(move)
    return type(start)(position, start.momentum, *potential(position))


def refreshed(momentum: Array, decay: Array, noise: Array) -> Array:
    """Keep the part `decay` = exp(−friction · length), and leave a standard Normal as it is."""
    return decay * momentum + jnp.sqrt(1 - decay**2) * noise


def baoab(
    potential: Potential,
    start: Point,
    metric: Preconditioner,
    length: Array,
    decay: Array,
    noise: Array,
    count: Array | None = None,
) -> Trajectory:
    """Kick, drift, refresh, drift, kick, over a time `length` = √(2η) (Leimkuhler and Matthews).

    Positions have no bias on any Gaussian, and a bias of second order in `length` elsewhere.
    On a standard Normal the velocity settles at the variance 1 − length²/4, so the momentum is
    kept in those units. Then the energy error is zero there, in any number of dimensions.

    With a `count`, leapfrog steps follow until there are so many, or until U has blown up.
    """
    unit, first_pull = jnp.sqrt(1 - length**2 / 4), metric.pull_back(start.gradient)
    kicked = unit * start.momentum - length / 2 * first_pull
    stirred = refreshed(kicked, decay, noise)
    # No more than the kinetic energy can turn into U, unless the steps are unstable.
    highest = start.energy + DIVERGENT_ENERGY + start.position.size

    def leap(state: tuple[Array, Point, Array, Array]) -> tuple[Array, Point, Array, Array]:
        done, point, pull, drift = state
        velocity = point.momentum - length * pull
        position = point.position + metric.colour(length * drift)
        point = type(start)(position, velocity, *potential(position))
        pull = metric.pull_back(point.gradient)
        return done + 1, point, pull, velocity - length * pull

    def goes_on(state: tuple[Array, Point, Array, Array]) -> Array:
        done, point, *_ = state
        return (done == 0) | ((done < count) & (point.energy < highest))

    drift = (kicked + stirred) / 2
    state = 0, start._replace(momentum=stirred), jnp.zeros_like(drift), drift
    done, end, pull, _ = leap(state) if count is None else jax.lax.while_loop(goes_on, leap, state)
    momentum = (end.momentum - length / 2 * pull) / unit
    kinetic = jnp.sum(momentum**2 - start.momentum**2 - (stirred**2 - kicked**2)) / 2
    # A trajectory that was cut short could not be retraced, so it must be refused.
    error = jnp.where(done < (1 if count is None else count), jnp.inf, kinetic)
    curvature = jnp.linalg.norm(pull - first_pull) / (length * (jnp.linalg.norm(drift) + 1))
    end = end._replace(momentum=momentum)
    return Trajectory(end, end.energy - start.energy + error, curvature, done)


def turned(threshold: Array, amount: Array) -> Array:
    """Move a uniform on (−1, 1) round that interval.

    An accept test whose uniform moves slowly has its refusals together, and between them the
    momentum carries on for longer than with a fresh uniform (Neal 2020).
    """
    return (threshold + amount + 1) % 2 - 1


def non_gaussian_error(start: Point, end: Point) -> Array:
    """The error of the trapezoid rule for U(x') − U(x). It is zero on any quadratic."""
    mean_gradient = (start.gradient + end.gradient) / 2
    return end.energy - start.energy - (mean_gradient * (end.position - start.position)).sum(-1)


def log_acceptance(start: Point, end: Point, metric: Preconditioner, step_size: Array) -> Array:
    """The log Metropolis-Hastings ratio of an `euler` step."""
    before, after = metric.pull_back(start.gradient), metric.pull_back(end.gradient)
    return -non_gaussian_error(start, end) - step_size / 4 * jnp.sum(after**2 - before**2)


def stiffness(start: Point, end: Point, metric: Preconditioner, whitened_move: Array) -> Array:
    """|Δ∇U| / |Δx| in whitened units: a lower bound on the largest curvature along a step."""
    change = metric.pull_back(end.gradient) - metric.pull_back(start.gradient)
    return jnp.sqrt(jnp.sum(change**2)) / whitened_move
