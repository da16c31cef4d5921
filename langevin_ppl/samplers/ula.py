"""The unadjusted Langevin algorithm: Euler steps, short enough for a small bias."""

from dataclasses import dataclass

from langevin_ppl.density import BatchedPotential, Density, Randomness, namespace
from langevin_ppl.samplers.adaptation import TunedChains
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Dynamics, Tuning, transitions

# The relative excess of variance that a tuned step allows itself on a Gaussian.
_VARIANCE_BIAS = 0.03


@dataclass(frozen=True, kw_only=True)
class UlaMethod(Method):
    name = "ula"
    inflation_cause = "The Euler step"
    bias_remedy = "Langevin in place of ULA"

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        tuned = self.step_size is None
        step = transitions.guarded_euler_step if tuned else transitions.euler_step
        return Dynamics(density.function, step)

    def _finish(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        """At a frequency ω the variance is too large by η ω² / 2."""
        xp = namespace(tuned)
        frequency = xp.maximum(tuned.frequency, 1.0)
        step_size = xp.minimum(2 * _VARIANCE_BIAS / frequency**2, tuned.tuning.step_size / 8)
        return tuned._replace(
            tuning=tuned.tuning._replace(step_size=step_size),
            report=tuned.report._replace(known_inflation=step_size * frequency**2 / 2),
        )
