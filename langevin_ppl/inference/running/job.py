"""What one call of `sample_posterior` was asked to do with one of our kernels."""

from dataclasses import dataclass
from typing import Any

from jax.sharding import Mesh

from langevin_ppl.density import LogDensity, Randomness
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.inference.running.run import Run
from langevin_ppl.samplers.exact import ExactMethod
from langevin_ppl.samplers.mala import MalaMethod
from langevin_ppl.samplers.method import Method

# They inherit any map, and learn none.
MALA, EXACT = MalaMethod(reparameterize=False), ExactMethod(reparameterize=False)
_RUNGS = {method.name: method for method in (MALA, EXACT)}


@dataclass(frozen=True)
class Job:
    """`method` begins the run. If the job is `automatic`, an exact one may take over."""

    method: Method
    density: LogDensity
    plan: Plan
    mesh: Mesh | None
    automatic: bool

    @property
    def randomness(self) -> Randomness:
        return Randomness(self.plan.seed)

    def method_of(self, run: Run) -> Method:
        return _RUNGS[run.rung] if run.rung else self.method

    def __getstate__(self) -> dict[str, Any]:
        # Devices belong to one process.
        return vars(self) | {"mesh": None}
