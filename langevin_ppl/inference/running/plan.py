"""How long to sample: what the user asked for, and the rule that turns it into steps."""

import math
from dataclasses import asdict, dataclass
from typing import Any

# The default budget, in steps over all chains for each effective draw asked for.
_STEPS_PER_EFFECTIVE_DRAW = 500
_FEWEST_BUDGETED_STEPS = 200_000
_FEWEST_DRAWS = 100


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

    def next_goal(self, steps: int, ess: float) -> int:
        """The steps to run to, given the ESS so far. It is `steps` when there is no more to do."""
        if self.num_samples is not None or ess >= self.target_ess or ess == 0:
            return steps
        growth = 1.06 * self.target_ess / ess
        # Chains in separate modes have an ESS that never grows, so the budget would be wasted.
        hopeless = steps >= self.budget / 8 and steps * growth > 10 * self.budget
        return steps if hopeless else min(math.ceil(steps * min(growth, 4)), self.budget)
