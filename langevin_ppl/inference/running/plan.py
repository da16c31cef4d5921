"""How long to sample: what the user asked for, and the rule that turns it into steps."""

import math
from dataclasses import asdict, dataclass
from typing import Any

# The default budget, in steps over all chains for each effective draw asked for.
_STEPS_PER_EFFECTIVE_DRAW = 500
_FEWEST_BUDGETED_STEPS = 200_000
_FEWEST_DRAWS = 100
# Steps after which chains that stay apart may be given up.
_FAIR_TRIAL = 3000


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

    @property
    def budget(self) -> int:
        """The most steps that a chain takes in one attempt."""
        total = max(_STEPS_PER_EFFECTIVE_DRAW * self.target_ess, _FEWEST_BUDGETED_STEPS)
        steps = self.max_steps or max(math.ceil(total / self.num_chains), 5000) * self.thinning
        return max(steps, self.thinning)

    @property
    def promised_ess(self) -> float | None:
        """What the verdict holds the run to. A run of fixed length promises none."""
        return None if self.num_samples else self.target_ess

    def settings(self) -> dict[str, Any]:
        """The arguments that applied, for the record."""
        unused = "target_ess" if self.num_samples else None
        return {k: v for k, v in asdict(self).items() if v is not None and k != unused}

    def first_goal(self, efficiency: float) -> int:
        """Steps that would just reach the target at `efficiency` effective draws a step."""
        if self.num_samples is not None:
            return self.num_samples
        steps = self.target_ess / self.num_chains * max(1 / efficiency, self.thinning)
        fewest = _FEWEST_DRAWS * max(self.thinning, 0.5 / efficiency)
        return min(math.ceil(max(steps, fewest)), max(self.budget // 8, self.thinning))

    def next_goal(self, steps: int, ess: float, num_modes: int = 1) -> int:
        """The steps to run to, given the ESS so far. It is `steps` when there is no more to do."""
        if self.num_samples is not None or ess >= self.target_ess or ess == 0:
            return steps
        growth = 1.06 * self.target_ess / ess
        # Chains in separate modes have an ESS that never grows, so the budget would be wasted.
        apart = steps >= _FAIR_TRIAL and (ess < 2 * self.num_chains or num_modes > 1)
        hopeless = (apart and steps * growth > 2 * self.budget) or (
            steps >= self.budget / 8 and steps * growth > 10 * self.budget
        )
        return steps if hopeless else min(math.ceil(steps * min(growth, 4)), self.budget)

    def ending(self, steps: int, ess: float, *, spent: bool) -> str:
        """Why a run ended short of its target, and what to do. `spent` is true at the budget."""
        if self.num_samples is not None or not 0 < ess < self.target_ess:
            return ""
        limit = f"max_steps={self.max_steps:,}" if self.max_steps else "the default max_steps"
        why = f"at the limit of {limit}" if spent else f"since the target lay far beyond {limit}"
        needed = float(f"{1.2 * steps * self.target_ess / ess:.2g}")
        return (
            f"Sampling ended after {steps:,} steps a chain, {why}. At this rate it takes "
            f"max_steps={needed:.0f}."
        )
