"""Gradients from a batch of rows, less that batch's own error at a fixed position."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from langevin_ppl.density.staging import Array, select, when
from langevin_ppl.samplers.steps.integrators import Potential, potential_of
from langevin_ppl.samplers.steps.preconditioner import Preconditioner


class ControlVariate(NamedTuple):
    """SGLD's control variate: the full U and ∇U at one position.

    `rows` is one fixed batch, whose length is the batch size. `checksum` is its energy at the
    position, by which a change of data is noticed. A `weight` of 0 turns the variate off.
    """

    position: Array
    energy: Array
    gradient: Array
    weight: Array
    rows: Array
    checksum: Array


def minibatch_potential(estimator: Any, variate: ControlVariate, rows: Array) -> Potential:
    """An unbiased U and ∇U from `rows`, less the batch's own error at the variate's position."""
    on_rows = potential_of(estimator, rows)

    def potential(position: Array) -> tuple[Array, Array]:
        (energy, gradient), (at_centre, slope) = on_rows(position), on_rows(variate.position)
        gradient_error = slope - variate.gradient
        energy_error = at_centre - variate.energy + gradient_error @ (position - variate.position)
        return energy - variate.weight * energy_error, gradient - variate.weight * gradient_error

    return potential


def renewed(
    variate: ControlVariate, log_density: Any, estimator: Any, metric: Preconditioner
) -> tuple[ControlVariate, Array]:
    """The variate for the present data, and whether it was made for others.

    One from other data would give the other data's posterior.
    """
    potential, is_first = potential_of(log_density), jnp.isnan(variate.checksum)

    def renew(variate: ControlVariate) -> ControlVariate:
        def towards_mode(turn: Array, best: ControlVariate) -> ControlVariate:
            move = jnp.where(turn == 0, 0, metric.colour(metric.pull_back(best.gradient)))
            energy, gradient = potential(best.position - move)
            moved = best._replace(position=best.position - move, energy=energy, gradient=gradient)
            return select((turn == 0) | (energy < best.energy), moved, best)

        with jax.default_matmul_precision("highest"):
            variate = jax.lax.fori_loop(0, jnp.where(is_first, 0, 12), towards_mode, variate)
        return variate._replace(checksum=estimator(variate.position, variate.rows))

    checksum = estimator(variate.position, variate.rows)
    # Two compilations of one sum may round differently.
    slack = 8 * jnp.finfo(checksum.dtype).eps * abs(checksum)
    stale = ~(abs(checksum - variate.checksum) <= slack)
    return when(stale, renew, variate), stale & ~is_first
