"""Kinetic Langevin dynamics: BAOAB steps, with an accept test unless their bias is negligible."""

from dataclasses import dataclass, field
from typing import Self

from langevin_ppl.density import Array, BatchedPotential, Density, Randomness, namespace
from langevin_ppl.errors import InputError
from langevin_ppl.samplers.adaptation import TunedChains
from langevin_ppl.samplers.adaptation.step_size import (
    LONGEST_LENGTH,
    acceptance_factor,
    acceptance_for,
    length_without_test,
    with_reflections,
)
from langevin_ppl.samplers.adaptation.traced import Aim
from langevin_ppl.samplers.adaptation.trajectories import (
    for_short_steps,
    refitted_trajectory,
    tune_trajectory,
)
from langevin_ppl.samplers.adaptation.warmup import Goal, tune_acceptance
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Dynamics, Tuning
from langevin_ppl.samplers.steps.mode_jumps import with_jumps

# Draws this far apart in time are nearly independent, in their tails too.
_DRAW_TIME, _MOST_GRADIENTS_PER_DRAW = 4.0, 64
# In radians a step. Longer steps widen a tail of 0.5% enough to show in the SD.
_LONGEST_IN_A_BEND = 1.3
# The time of the first window with the test on, which also forgets the bias of warm-up.
_SETTLING_TIME = 24.0


@dataclass(frozen=True, kw_only=True)
class LangevinMethod(Method):
    name = "langevin"
    bias_order = 2
    takes_map = True

    adjust: bool | None = None
    tolerance: float | None = None
    friction: float | None = None
    steps_per_draw: int | None = field(default=None, compare=False)

    @property
    def has_momentum(self) -> bool:
        return True

    @property
    def tunes_friction(self) -> bool:
        return self.friction is None and self.step_size is None and not self.is_nuts

    @property
    def may_adjust(self) -> bool:
        return self.adjust is not False

    @property
    def aim(self) -> Aim | None:
        return Aim(acceptance_for, LONGEST_LENGTH, self.adapt_mass_matrix, self.friction is None)

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        return with_jumps(Dynamics.langevin(density, tuning), tuning)

    def step_cost(self, tuning: Tuning) -> float:
        return float(tuning.leapfrogs)

    def halved(self, tuning: Tuning) -> Tuning:
        return refitted_trajectory(super().halved(tuning))

    def goal(self, dimension: int) -> Goal:
        usual = super().goal(dimension)
        tolerance = self.tolerance or usual.tolerance
        tested = self.may_adjust and not self.tolerance
        return usual._replace(tolerance=tolerance, friction=self.friction, may_be_tested=tested)

    def draw_steps(self, tuning: Tuning) -> Array:
        xp = namespace(tuning)
        gradients = xp.minimum(_DRAW_TIME / tuning.length, _MOST_GRADIENTS_PER_DRAW)
        return self.steps_per_draw or xp.maximum(xp.round(gradients / tuning.leapfrogs), 1)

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
        """Settle whether the test is on, and the step that goes with that."""
        tuning, rounding, window = tuned.tuning, tuned.report.rounding, tuned.window
        safest = tuning.length if self.tolerance else LONGEST_LENGTH * min(1.2 / tuned.frequency, 1)
        # A sharp bend lies in a tail that warm-up seldom visits, so its errors go uncounted.
        if (curves := tuning.reparameterization.curves) is not None:
            safest = min(safest, _LONGEST_IN_A_BEND / max(curves.stiffness, 1e-30) ** 0.5)
        longest = min(tuning.length, safest) if window else safest
        length = min(tuning.length, longest)
        if window:
            seen, totals = tuned.window_length, window.totals
            if self.adjust is False or not (self.adjust or tuned.report.allows_test):
                return tuned._replace(tuning=tuning.with_length(length))
            if not self.adjust and (safe := length_without_test(seen, totals, rounding)):
                return tuned._replace(tuning=tuning.with_length(min(safe, length)))
            # Warm-up's steps have worked out the chances that the test would have given them.
            factor = acceptance_factor(with_reflections(totals), acceptance_for(seen), rounding)
            length = min(seen * max(factor, 0.5), length)
        tuning = tuning.with_length(length)._replace(adjusted=True, leapfrogs=1.0)
        if window and self.adapt_mass_matrix:
            scales = tuning.reparameterization.hierarchy_for(potential.density).scales
            tuning = for_short_steps(tuning, scales)
        dynamics = self.dynamics(potential.density, tuning)
        chains, tuning = tune_acceptance(
            dynamics,
            potential,
            tuned.chains,
            tuning,
            randomness,
            target=acceptance_for,
            first_steps=int(min(_SETTLING_TIME / tuning.length, 128)),
            longest=longest,
            rounding=rounding,
            precision=0.2,
            reflects=True,
        )
        # Steps that the user counts stay single.
        if self.steps_per_draw is None:
            arguments = chains, tuning, randomness.stream(8), safest, rounding
            chains, tuning = tune_trajectory(dynamics, potential, *arguments)
        return tuned._replace(chains=chains, tuning=tuning)

    def _finish_in_trace(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        return tuned._replace(tuning=tuned.tuning._replace(adjusted=self.may_adjust))
