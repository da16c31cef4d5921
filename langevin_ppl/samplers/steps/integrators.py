"""The mathematics of one Langevin step, with U = −log p and a preconditioner A."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from langevin_ppl.density import Array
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


def potential_of(log_density: Any, *arguments: Array) -> Potential:
    if isinstance(log_density, MappedDensity):
        return log_density.potential
    return jax.value_and_grad(lambda position: -log_density(position, *arguments))


def euler(
    potential: Potential, start: Point, metric: Preconditioner, step_size: Array, noise: Array
) -> Point:
    """x' = x − η A Aᵀ ∇U(x) + √(2η) A ξ. Its bias is of first order in η."""
    move = -step_size * metric.pull_back(start.gradient) + jnp.sqrt(2 * step_size) * noise
    position = start.position + metric.colour(move)
    return type(start)(position, start.momentum, *potential(position))


def baoab(
    potential: Potential,
    start: Point,
    metric: Preconditioner,
    length: Array,
    decay: Array,
    noise: Array,
) -> Point:
    """Kick, drift, refresh, drift, kick, over a time `length` = √(2η) (Leimkuhler and Matthews).

    `decay` = exp(−friction · length) is the part of the momentum that the refreshment keeps.
    Positions have no bias on any Gaussian, and a bias of second order in `length` elsewhere.
    """
    kicked = start.momentum - length / 2 * metric.pull_back(start.gradient)
    refreshed = decay * kicked + jnp.sqrt(1 - decay**2) * noise
    position = start.position + metric.colour(length / 2 * (kicked + refreshed))
    end = type(start)(position, refreshed, *potential(position))
    return end._replace(momentum=refreshed - length / 2 * metric.pull_back(end.gradient))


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
