"""The mathematics of one Langevin step, with U = −log p and a preconditioner A."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from langevin_ppl.density import Array
from langevin_ppl.density.gradients import potential_at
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
) -> tuple[Point, Array, Array]:
    """Kick, drift, refresh, drift, kick, over a time `length` = √(2η) (Leimkuhler and Matthews).

    Positions have no bias on any Gaussian, and a bias of second order in `length` elsewhere.
    On a standard Normal the velocity settles at the variance 1 − length²/4, so the momentum is
    kept in those units. Then the energy error is zero there, in any number of dimensions.

    Returns:
        The end, the energy error (minus the log Metropolis-Hastings ratio), and how far the step
        went in whitened units.
    """
    unit = jnp.sqrt(1 - length**2 / 4)
    kicked = unit * start.momentum - length / 2 * metric.pull_back(start.gradient)
    stirred = refreshed(kicked, decay, noise)
    move = length / 2 * (kicked + stirred)
    position = start.position + metric.colour(move)
    end = type(start)(position, stirred, *potential(position))
    momentum = (stirred - length / 2 * metric.pull_back(end.gradient)) / unit
    kinetic = jnp.sum(momentum**2 - start.momentum**2 - (stirred**2 - kicked**2)) / 2
    energy_error = end.energy - start.energy + kinetic
    return end._replace(momentum=momentum), energy_error, jnp.sqrt(jnp.sum(move**2))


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
