"""The Metropolis-adjusted Langevin algorithm: Euler steps, tuned to a rate of acceptance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from langevin_ppl.density import BatchedPotential, Density
from langevin_ppl.density.staging import Array, Randomness, loop, namespace
from langevin_ppl.samplers.adaptation import TunedChains
from langevin_ppl.samplers.adaptation.windows import StepTotals, run_window
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Chain, Dynamics, Tuning, transitions
from langevin_ppl.samplers.steps.mode_jumps import with_jumps


@dataclass(frozen=True, kw_only=True)
class MalaMethod(Method):
    name = "mala"
    bias_order = None
    takes_map = True

    target_accept_prob: float = 0.574

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        local = Dynamics.on(density, tuning, transitions.mala_substep, Randomness.uniform)
        return with_jumps(local, tuning)

    def describe(self, tuning: Tuning, totals: StepTotals) -> dict[str, Any]:
        return {"acceptance_rate": float(totals.per_step().acceptance)}

    def _finish(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        """The log of the acceptance rate falls roughly as η to the power 3/2."""
        xp, dynamics = namespace(tuned), self.dynamics(potential.density, tuned.tuning)

        def adjust(state: tuple[Array, Chain, Tuning]) -> tuple[Array, Chain, Tuning]:
            index, chains, tuning = state
            steps, stream = 24 * (index + 1), randomness.stream(index)
            chains, window = run_window(dynamics, potential, chains, tuning, steps, stream)
            rate = window.totals.per_step().acceptance.clip(1e-6, 1 - 1e-6)
            factor = (np.log(self.target_accept_prob) / xp.log(rate)) ** 0.6
            step_size = tuning.step_size * factor.clip(0.2, 3)
            return index + 1, chains, tuning._replace(step_size=step_size)

        guess = tuned.tuning.step_size * potential.density.dimension ** (-1 / 3)
        first = (xp.asarray(0), tuned.chains, tuned.tuning._replace(step_size=guess))
        _, chains, tuning = loop(lambda state: state[0] < 5, adjust, first)
        return tuned._replace(chains=chains, tuning=tuning)
