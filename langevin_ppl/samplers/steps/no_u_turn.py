"""NumPyro's No-U-Turn trajectory (Hoffman and Gelman, 2014) as a step in our coordinates."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import IntegratorState, build_tree

from langevin_ppl.density.staging import Array, Randomness
from langevin_ppl.diagnostics.thresholds import DIVERGENT_ENERGY
from langevin_ppl.samplers.steps.integrators import potential_of
from langevin_ppl.samplers.steps.transitions import Chain, Noise, Tuning, chain_after

MOST_DOUBLINGS = 10


def key_words(randomness: Randomness, shape: tuple[int, ...]) -> Array:
    """The data of a JAX key for each step, since a trajectory's need for noise is not known."""
    return randomness.integers((*shape, 2), 2**31 - 1)


def _kinetic_energy(_: Array, momentum: Array) -> Array:
    return jnp.sum(momentum**2) / 2


def no_u_turn_step(log_density: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
    """A whole trajectory of leapfrog steps of length √(2η), which `gradients` counts.

    Momenta are whitened, so NumPyro sees an identity mass matrix, and judges turns there.
    """
    start, metric, potential = chain.point, tuning.preconditioner, potential_of(log_density)

    def leapfrog(length: Array, _: Array, state: Any) -> IntegratorState:
        position, momentum, _, (gradient, *_) = state
        momentum = momentum - length / 2 * metric.pull_back(gradient)
        position = position + metric.colour(length * momentum)
        energy, gradient, *origin = potential(position)
        momentum = momentum - length / 2 * metric.pull_back(gradient)
        # NumPyro only carries the gradient along, so the model's own state rides with it.
        return IntegratorState(position, momentum, energy, (gradient, *origin))

    tree = build_tree(
        leapfrog,
        _kinetic_energy,
        IntegratorState(start.position, noise.normal, start.energy, start[3:]),
        jnp.ones_like(noise.normal),
        tuning.length,
        jax.random.wrap_key_data(noise.extra.astype(jnp.uint32), impl="threefry2x32"),
        DIVERGENT_ENERGY,
        MOST_DOUBLINGS,
    )
    return chain_after(
        type(start)(tree.z_proposal, start.momentum, tree.z_proposal_pe, *tree.z_proposal_grad),
        gradients=tree.num_proposals,
        diverged=tree.diverging,
        acceptance=tree.sum_accept_probs / tree.num_proposals,
    )
