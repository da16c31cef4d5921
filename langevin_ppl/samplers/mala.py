"""The Metropolis-adjusted Langevin algorithm: Euler steps, tuned to a rate of acceptance."""

from dataclasses import dataclass

import jax
import numpy as np

from langevin_ppl.density import BatchedPotential, Density, Randomness
from langevin_ppl.samplers.adaptation import TunedChains
from langevin_ppl.samplers.adaptation.traced import Aim, warm_up_in_trace
from langevin_ppl.samplers.adaptation.warmup import tune_acceptance
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Dynamics, Tuning, transitions
from langevin_ppl.samplers.steps.mode_jumps import with_jumps


@dataclass(frozen=True, kw_only=True)
class MalaMethod(Method):
    name = "mala"
    takes_map = True

    target_accept_prob: float = 0.574

    @property
    def aim(self) -> Aim:
        return Aim(lambda _: self.target_accept_prob, np.inf, self.adapt_mass_matrix)

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        local = Dynamics.on(density, tuning, transitions.mala_step, Randomness.uniform)
        return with_jumps(local, tuning)

    def _finish(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        guess = tuned.tuning.step_size * potential.density.dimension ** (-1 / 3)
        tuning = tuned.tuning._replace(step_size=guess, adjusted=True)
        dynamics = self.dynamics(potential.density, tuning)
        arguments = dynamics, potential, tuned.chains, tuning, randomness
        chains, tuning = tune_acceptance(
            *arguments, target=self.aim.acceptance, first_steps=32, precision=0.02
        )
        return tuned._replace(chains=chains, tuning=tuning)

    def _finish_in_trace(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        dynamics = self.dynamics(potential.density, tuned.tuning)
        chain = jax.tree.map(lambda leaf: leaf[0], tuned.chains)
        aim = self.aim._replace(adapt_preconditioner=False)
        chain, tuning, _ = warm_up_in_trace(dynamics, chain, tuned.tuning, aim, randomness)
        return tuned._replace(chains=jax.tree.map(lambda leaf: leaf[None], chain), tuning=tuning)
