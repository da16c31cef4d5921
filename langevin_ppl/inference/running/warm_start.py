"""Begin from an earlier fit's tuning, if the posterior has hardly moved since."""

from typing import NamedTuple

import numpy as np

from langevin_ppl.density import BatchedPotential, LogDensity, Randomness
from langevin_ppl.inference.running.run import Run
from langevin_ppl.optimize.modes.scout import Scout
from langevin_ppl.samplers.adaptation import points_at
from langevin_ppl.samplers.adaptation.step_size import LONGEST_LENGTH
from langevin_ppl.samplers.maps import to_sampler
from langevin_ppl.samplers.steps import Point, Tuning
from langevin_ppl.samplers.steps.transitions import is_finite

_COMPARED = 16
# Along any whitened axis: a shift in SDs, and the factor by which the posterior may widen.
_LARGEST_SHIFT, _LARGEST_WIDENING = 3.0, 2.0


class Start(NamedTuple):
    """Positions `[row, dimension]` in the posterior, and a tuning for Langevin that suits it.

    If they come from another density, `pulls` are its whitened gradients there.
    """

    position: np.ndarray
    tuning: Tuning
    pulls: np.ndarray | None = None

    @classmethod
    def after(cls, run: Run, density: LogDensity) -> "Start":
        position, gradient, energy = (x.reshape(-1, *x.shape[2:]) for x in run.draws()[:3])
        rows = np.linspace(len(energy) // 2, len(energy) - 1, _COMPARED).astype(int)
        position, gradient = position[rows].astype(float), gradient[rows].astype(float)
        points = Point(position, position, energy[rows], gradient)
        tuning = run.tuning.with_length(min(run.tuning.length, LONGEST_LENGTH))
        tuning = tuning._replace(adjusted=False, walled=False, leapfrogs=1.0)
        return cls(points.position, tuning, _pulls(density, tuning, points))

    def suits(self, potential: BatchedPotential, randomness: Randomness) -> bool:
        """New data can also raise another mode, which values along the prior's lines show."""
        density, points = potential.density, points_at(potential, self.position, randomness)
        if self.pulls is None:
            return bool(is_finite(points).any())
        assert isinstance(density, LogDensity)
        pulls = _pulls(density, self.tuning, points)
        shift, before, now = (_size(x) for x in (pulls - self.pulls, self.pulls, pulls))
        is_near = (shift <= _LARGEST_SHIFT).all() and (before <= _LARGEST_WIDENING * now).all()
        return bool(is_near) and not Scout(density, randomness).along_lines(self.position[0]).rugged


def _pulls(density: LogDensity, tuning: Tuning, points: Point) -> np.ndarray:
    chosen = tuning.reparameterization
    mapped = to_sampler(chosen.hierarchy_for(density), chosen, points)
    return tuning.preconditioner.pull_back(mapped.gradient)


def _size(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(rows**2, axis=0))
