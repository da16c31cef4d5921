"""NUTS with Langevin's tuning: its preconditioner, its coordinates and its chains."""

from dataclasses import dataclass

import numpy as np

from langevin_ppl.density import BatchedPotential, Density, Randomness
from langevin_ppl.samplers.adaptation import TunedChains
from langevin_ppl.samplers.adaptation.warmup import tune_acceptance
from langevin_ppl.samplers.langevin import LangevinMethod
from langevin_ppl.samplers.steps import Dynamics, Tuning
from langevin_ppl.samplers.steps.mode_jumps import with_jumps
from langevin_ppl.samplers.steps.no_u_turn import MOST_DOUBLINGS, key_words, no_u_turn_step

# Above NUTS's usual 0.8, since only a hard posterior comes here, and one divergence spoils a run.
_ACCEPTANCE = 0.9


@dataclass(frozen=True, kw_only=True)
class ExactMethod(LangevinMethod):
    """It runs on the host only, so it has no kernel for `MCMC`."""

    name = "exact"
    is_nuts = True

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        return with_jumps(Dynamics.on(density, tuning, no_u_turn_step, key_words), tuning)

    def best_efficiency(self, tuning: Tuning) -> float:
        return 1.0

    def step_cost(self, tuning: Tuning) -> float:
        """A whitened Gaussian turns back after a time of π, which doubling may overshoot."""
        return float(np.clip(2 * np.pi / tuning.length, 4, self.most_gradients(tuning)))

    def most_gradients(self, tuning: Tuning) -> int:
        return int(2**MOST_DOUBLINGS - 1)

    def _finish(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        tuning = tuned.tuning._replace(adjusted=True)
        dynamics = self.dynamics(potential.density, tuning)
        arguments = dynamics, potential, tuned.chains, tuning, randomness
        chains, tuning = tune_acceptance(*arguments, target=lambda _: _ACCEPTANCE, first_steps=8)
        return tuned._replace(chains=chains, tuning=tuning)
