"""How long to sample: what the user asked for, and the rule that turns it into steps."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from langevin_ppl.errors import InputError

# The default budget, in gradients over all chains for each effective draw asked for.
_STEPS_PER_EFFECTIVE_DRAW = 500
_FEWEST_BUDGETED_STEPS, _SMALL_DIMENSION = 200_000, 10
_FEWEST_DRAWS, _LEAST_FOR_TUNING = 100, 4000
# Steps after which chains that stay apart may be given up.
_FAIR_TRIAL = 3000
_GOES_ON = ", and extend() with that goes on from these draws"


@dataclass(frozen=True)
class Plan:
    """The arguments of `sample_posterior` that decide the draws. Counts are for one chain."""

    num_chains: int
    num_warmup: int | None
    num_samples: int | None
    target_ess: float
    thinning: int
    max_steps: int | None
    seed: int
    max_seconds: float | None = field(default=None, compare=False)
    dimension: int | None = field(default=None, compare=False, repr=False)

    @property
    def budget(self) -> int:
        """The most gradients that a chain takes in tuning, checks and all attempts together."""
        # A leapfrog step must shrink as the fourth root of the dimension (Beskos et al. 2013).
        growth = max((self.dimension or 1) / _SMALL_DIMENSION, 1) ** 0.25
        total = growth * max(_STEPS_PER_EFFECTIVE_DRAW * self.target_ess, _FEWEST_BUDGETED_STEPS)
        steps = self.max_steps or max(math.ceil(total / self.num_chains), 5000) * self.thinning
        return max(steps, self.thinning)

    @property
    def tuning_budget(self) -> float:
        """The gradients of all chains after which tuning ends. A short run still gets a start."""
        return max(self.num_chains * self.budget / 2, _LEAST_FOR_TUNING)

    @property
    def promised_ess(self) -> float | None:
        """What the verdict holds the run to. A run of fixed length promises none."""
        return None if self.num_samples else self.target_ess

    def settings(self) -> dict[str, Any]:
        """The arguments that applied, for the record."""
        unused = "dimension", "target_ess" if self.num_samples else None
        return {k: v for k, v in asdict(self).items() if v is not None and k not in unused}

    def first_goal(self, efficiency: float) -> int:
        """Steps that would just reach the target at `efficiency` effective draws a step."""
        if self.num_samples is not None:
            return self.num_samples
        steps = self.target_ess / self.num_chains * max(1 / efficiency, self.thinning)
        fewest = _FEWEST_DRAWS * max(self.thinning, 0.5 / efficiency)
        return min(math.ceil(max(steps, fewest)), max(self.budget // 8, self.thinning))

    def next_goal(
        self, steps: int, ess: float, limit: int | None = None, num_modes: int = 1
    ) -> int:
        """The steps to run to, within `limit` or the budget. It is `steps` when done."""
        limit = limit or self.budget
        if self.num_samples is not None or ess >= self.target_ess or ess == 0:
            return steps
        growth = 1.06 * self.target_ess / ess
        # Chains in separate modes have an ESS that never grows, so the budget would be wasted.
        apart = steps >= _FAIR_TRIAL and (ess < 2 * self.num_chains or num_modes > 1)
        hopeless = (apart and steps * growth > 2 * limit) or (
            steps >= limit / 8 and steps * growth > 10 * limit
        )
        return steps if hopeless else min(math.ceil(steps * min(growth, 4)), max(limit, steps))

    def extended(
        self,
        steps: int,
        spent: int,
        target_ess: float | None,
        num_samples: int | None,
        max_steps: int | None,
    ) -> "Plan":
        """To go on from `steps`. Without `max_steps`, a whole budget is added to that `spent`."""
        if num_samples is not None and num_samples < steps:
            raise InputError(
                f"num_samples={num_samples} is the length of the whole run, which has taken "
                f"{steps} steps a chain already. Give a larger number."
            )
        if target_ess is None and max_steps is None:
            num_samples = num_samples or (self.num_samples and 2 * self.num_samples)
        target = target_ess or self.target_ess
        plan = replace(self, target_ess=target, num_samples=num_samples)
        plan = replace(plan, max_steps=None, max_seconds=None)
        return replace(plan, max_steps=max_steps or (None if num_samples else spent + plan.budget))

    def ending(
        self, steps: int, ess: float, *, spent: bool, needed: float = 0, resumable: bool = False
    ) -> str:
        """Why a run ended short of its target, and what to do.

        Args:
            spent: Whether it ended at the budget.
            needed: The budget that the target would take at the rate so far, if not one a step.
            resumable: Whether the result has `extend`.
        """
        if self.num_samples is not None or not 0 < ess < self.target_ess:
            return ""
        limit = f"max_steps={self.max_steps:,}" if self.max_steps else "the default max_steps"
        why = f"at the limit of {limit}" if spent else f"since the target lay far beyond {limit}"
        needed = float(f"{1.2 * (needed or steps * self.target_ess / ess):.2g}")
        return (
            f"Sampling ended after {steps:,} steps a chain, {why}. At this rate it takes "
            f"max_steps={needed:.0f}{_GOES_ON * resumable}."
        )
