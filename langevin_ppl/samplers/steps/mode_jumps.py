"""Exact jumps between known modes, around any exact step.

The chain moves on p(x) r_k(x), where r_k is mode k's share in x, and so x alone follows p (Pompe,
Holmes and Łatuszyński, 2020). A step draws k given x, proposes the point that has the same z in
another mode, and then moves within its mode, with that mode's own preconditioner. A poor centre,
shape or weight costs speed and never accuracy.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from langevin_ppl.density.staging import Array, Randomness, select
from langevin_ppl.optimize.modes.mixture import ModeMixture
from langevin_ppl.samplers.steps.dynamics import Dynamics, ExtraNoise, Step
from langevin_ppl.samplers.steps.integrators import Point, Potential, potential_of
from langevin_ppl.samplers.steps.preconditioner import Dense
from langevin_ppl.samplers.steps.transitions import Chain, Noise, Tuning, chain_after, unpack


def with_jumps(dynamics: Dynamics, tuning: Tuning) -> Dynamics:
    """`dynamics` with a jump before each step, if `tuning` has modes to jump between."""
    if tuning.modes is None:
        return dynamics
    noise = _JumpNoise(dynamics.extra_noise)
    return replace(dynamics, transition=_JumpThenStep(dynamics.transition), extra_noise=noise)


def _choose(log_weights: Array, uniform: Array) -> Array:
    totals = jnp.cumsum(jnp.exp(log_weights))
    return jnp.sum(totals[:-1] <= uniform * totals[-1])


def jump(
    potential: Potential, modes: ModeMixture, start: Point, uniforms: Array
) -> tuple[Point, Array]:
    """The point and its mode after one proposal.

    Modes are proposed by the root of their mass, so light ones are tried often. The present one
    may be proposed too, or a chain would alternate between two equal modes.
    """
    shares, log_proposal = modes.log_memberships(start.position), modes.log_mass / 2
    old, new = _choose(shares, uniforms[0]), _choose(log_proposal, uniforms[1])
    position = modes.centre[new] + modes.factor[new] @ modes.whitened(start.position)[old]
    end = Point(position, start.momentum, *potential(position))
    weights = modes.log_volume - log_proposal
    before = shares[old] + weights[old] - start.energy
    after = modes.log_memberships(position)[new] + weights[new] - end.energy
    usable = jnp.isfinite(end.energy + jnp.sum(0 * end.gradient))
    accepted = usable & (jnp.log(uniforms[2]) < after - before)
    return select(accepted, (end, new), (start, old))


def _within_mode(log_density: Any, modes: ModeMixture, mode: Array, position: Array) -> Array:
    return log_density(position) + modes.log_memberships(position)[mode]


@dataclass(frozen=True)
class _JumpNoise:
    local: ExtraNoise | None

    def __call__(self, randomness: Randomness, shape: tuple[int, ...]) -> Array:
        local = self.local and self.local(randomness.stream(1), shape)
        return randomness.stream(0).uniform((*shape, 3)), local


@dataclass(frozen=True)
class _JumpThenStep:
    local: Step

    def __call__(self, log_density: Any, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
        modes, (uniforms, extra) = tuning.modes, noise.extra
        assert modes is not None
        point, mode = jump(potential_of(log_density), modes, chain.point, uniforms)

        def log_share(position: Array) -> Array:
            return modes.log_memberships(position)[mode]

        def shifted(point: Point, sign: int) -> Point:
            value, slope = jax.value_and_grad(log_share)(point.position)
            energy, gradient = point.energy + sign * value, point.gradient + sign * slope
            return point._replace(energy=energy, gradient=gradient)

        moved = self.local(
            jax.tree_util.Partial(_within_mode, log_density, modes, mode),
            Chain(shifted(point, -1), chain.info),
            tuning._replace(preconditioner=Dense(modes.factor[mode])),
            Noise(noise.normal, extra),
        )
        info = unpack(moved.info)
        return chain_after(
            shifted(moved.point, 1), **info._replace(gradients=info.gradients + 1)._asdict()
        )
