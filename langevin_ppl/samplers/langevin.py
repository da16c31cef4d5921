"""Kinetic Langevin dynamics: BAOAB steps at the length that warm-up chose."""

from dataclasses import dataclass, field
from typing import Self

from langevin_ppl.density import Array, BatchedPotential, Density, Randomness, namespace
from langevin_ppl.errors import InputError
from langevin_ppl.samplers.adaptation import TunedChains
from langevin_ppl.samplers.adaptation.warmup import Goal
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Dynamics, Tuning, transitions

# Draws this far apart in time are nearly independent, in their tails too.
_DRAW_TIME, _MOST_STEPS_PER_DRAW = 4.0, 64
# In radians a step. Longer steps widen a tail of 0.5% enough to show in the SD.
_LONGEST_IN_A_BEND = 1.3


@dataclass(frozen=True, kw_only=True)
class LangevinMethod(Method):
    name = "langevin"
    bias_order = 2
    takes_map = True

    tolerance: float | None = None
    friction: float | None = None
    steps_per_draw: int | None = field(default=None, compare=False)

    @property
    def has_momentum(self) -> bool:
        return True

    @property
    def may_revise_step(self) -> bool:
        return self.tolerance is None

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        return Dynamics.on(density, tuning, transitions.langevin_substep, brief=self.only_tunes)

    def goal(self, dimension: int) -> Goal:
        usual = super().goal(dimension)
        return usual._replace(tolerance=self.tolerance or usual.tolerance, friction=self.friction)

    def draw_steps(self, tuning: Tuning) -> Array:
        xp = namespace(tuning)
        fitting = xp.round(_DRAW_TIME / xp.sqrt(2 * tuning.step_size))
        return self.steps_per_draw or fitting.clip(1, _MOST_STEPS_PER_DRAW)

    def for_sample_posterior(self) -> Self:
        if (steps := self.steps_per_draw or 1) > 1:
            raise InputError(
                f"steps_per_draw={steps} is for NumPyro's MCMC. Leave it out, and give "
                f"thinning={steps} to sample_posterior."
            )
        return super().for_sample_posterior()

    def _finish(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        """A sharp bend lies in a tail that warm-up seldom visits, so its errors go uncounted."""
        curves = tuned.tuning.reparameterization.curves
        if curves is None:
            return tuned
        step_size = tuned.tuning.step_size
        excess = max(2 * step_size * curves.stiffness / _LONGEST_IN_A_BEND**2, 1)
        return tuned._replace(tuning=tuned.tuning._replace(step_size=step_size / excess))
