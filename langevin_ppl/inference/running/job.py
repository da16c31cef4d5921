"""What one call of `sample_posterior` was asked to do with one of our kernels."""

import math
import time
from dataclasses import dataclass
from typing import Any

from jax.sharding import Mesh

from langevin_ppl.density import BatchedPotential, LogDensity, Randomness
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.inference.running.run import Run
from langevin_ppl.inference.running.warm_start import Start
from langevin_ppl.samplers.exact import ExactMethod
from langevin_ppl.samplers.method import Method

# It inherits any map, and learns none.
EXACT = ExactMethod(reparameterize=False)


@dataclass(frozen=True)
class Job:
    """`method` begins the run. If the job is `automatic`, NUTS may take over.

    Attributes:
        start: Where to tune from, in place of a search.
        kept: The sites whose draws are returned, if not all.
        deadline: When to end, by `time.monotonic`.
    """

    method: Method
    density: LogDensity
    plan: Plan
    mesh: Mesh | None
    automatic: bool
    start: Start | None = None
    kept: tuple[str, ...] | None = None
    deadline: float = math.inf

    def tuning_potential(self, budget: float) -> BatchedPotential:
        """Tuning may take half of the time that is left."""
        return BatchedPotential(self.density, budget, (time.monotonic() + self.deadline) / 2)

    @property
    def randomness(self) -> Randomness:
        return Randomness(self.plan.seed)

    def method_of(self, run: Run) -> Method:
        return EXACT if run.rung else self.method

    def may_adjust(self, run: Run) -> bool:
        """Whether the accept test is off, and could be turned on."""
        return bool(self.method.may_adjust and not run.tuning.adjusted and run.report.allows_test)

    def __getstate__(self) -> dict[str, Any]:
        # Devices belong to one process.
        return vars(self) | {"mesh": None}
