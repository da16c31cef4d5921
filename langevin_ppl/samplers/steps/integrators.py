"""The mathematics of one Langevin step, with U = −log p and a preconditioner A."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from langevin_ppl.density import Array
from langevin_ppl.samplers.steps.preconditioner import Preconditioner

Potential = Callable[[Array], tuple[Array, Array]]


class Point(NamedTuple):
    """A position with U and ∇U there, and a whitened momentum."""

    position: Array
    momentum: Array
    energy: Array
    gradient: Array


def potential_of(log_density: Any, *arguments: Array) -> Potential:
    return jax.value_and_grad(lambda position: -log_density(position, *arguments))


def euler(
    potential: Potential, start: Point, metric: Preconditioner, step_size: Array, noise: Array
) -> Point:
    """x' = x − η A Aᵀ ∇U(x) + √(2η) A ξ. Its bias is of first order in η."""
    move = -step_size * metric.pull_back(start.gradient) + jnp.sqrt(2 * step_size) * noise
    position = start.position + metric.colour(move)
    return Point(position, start.momentum, *potential(position))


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
    energy, gradient = potential(position)
    return Point(position, refreshed - length / 2 * metric.pull_back(gradient), energy, gradient)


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
