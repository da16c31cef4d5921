"""NUTS with Langevin's tuning: its preconditioner, its coordinates and its chains."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from langevin_ppl.density import BatchedPotential, Density, Randomness
from langevin_ppl.samplers.adaptation import StepTotals, TunedChains
from langevin_ppl.samplers.adaptation.windows import run_window
from langevin_ppl.samplers.langevin import LangevinMethod
from langevin_ppl.samplers.steps import Dynamics, Tuning
from langevin_ppl.samplers.steps.mode_jumps import with_jumps
from langevin_ppl.samplers.steps.no_u_turn import MOST_DOUBLINGS, key_words, no_u_turn_substep

# Above NUTS's usual 0.8, since only a hard posterior comes here, and one divergence spoils a run.
_ACCEPTANCE = 0.9
_TUNING_STEPS = (8, 16, 32)


@dataclass(frozen=True, kw_only=True)
class ExactMethod(LangevinMethod):
    """It runs on the host only, so it has no kernel for `MCMC`."""

    name = "exact"
    bias_order = None  # type: ignore[assignment]
    longest_trajectory = 2**MOST_DOUBLINGS - 1

    @property
    def may_revise_step(self) -> bool:
        return False

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        return with_jumps(Dynamics.on(density, tuning, no_u_turn_substep, key_words), tuning)

    def best_efficiency(self, tuning: Tuning) -> float:
        return 1.0

    def step_cost(self, tuning: Tuning) -> float:
        """A whitened Gaussian turns back after a time of π, which doubling may overshoot."""
        return float(np.clip(2 * np.pi / np.sqrt(2 * tuning.step_size), 4, self.longest_trajectory))

    def describe(self, tuning: Tuning, totals: StepTotals) -> dict[str, Any]:
        return {"acceptance_rate": float(totals.per_step().acceptance)}

    def _finish(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        """The share of a trajectory that is rejected grows about as η."""
        chains, tuning = tuned.chains, tuned.tuning
        dynamics = self.dynamics(potential.density, tuning)
        for index, steps in enumerate(_TUNING_STEPS):
            stream = randomness.stream(index)
            chains, window = run_window(dynamics, potential, chains, tuning, steps, stream)
            rejected = max(1 - window.totals.per_step().acceptance, 1e-6)
            factor = np.clip((1 - _ACCEPTANCE) / rejected, 0.2, 3) ** 0.8
            tuning = tuning._replace(step_size=tuning.step_size * factor)
        return tuned._replace(chains=chains, tuning=tuning)
