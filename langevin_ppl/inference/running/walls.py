"""Whether steps diverge because the density ends at a wall, which an accept test can handle."""

import numpy as np

from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.inference.running.run import Run
from langevin_ppl.samplers.adaptation.mode_start import BATCH

_PROBES, _HALVINGS = 64, 20
_REACH = 3.0


def find_wall(potential: BatchedPotential, run: Run, randomness: Randomness) -> bool | None:
    """Probe around the draws that diverged. None if the density is NaN where it has mass.

    A NaN says nothing of the mass behind it, so it is a wall only where the density has all but
    vanished on the way there.
    """
    draws = run.draws()
    origins = draws.position[draws.diverging] if draws.diverging.any() else run.points.position
    inside = np.resize(origins.astype(float), (_PROBES, origins.shape[-1]))
    moves = run.tuning.preconditioner.colour(randomness.normal(inside.shape))
    outside = inside + _REACH * np.sqrt(2 * run.tuning.step_size) * moves
    energies = _energies(potential, outside)
    if not np.isnan(energies).any():
        return bool(np.isinf(energies).any())
    inside, outside = inside[np.isnan(energies)][:BATCH], outside[np.isnan(energies)][:BATCH]
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        broken = np.isnan(_energies(potential, middle))[:, None]
        inside, outside = np.where(broken, inside, middle), np.where(broken, middle, outside)
    vanished = np.median(draws.energy) + 10 + 3 * np.sqrt(inside.shape[-1])
    return True if (potential(inside)[0] > vanished).all() else None


def _energies(potential: BatchedPotential, positions: np.ndarray) -> np.ndarray:
    """NaN also where only the gradient is, since no step can end there either."""
    energies, gradients = potential(positions)
    return np.where(np.isfinite(energies) & ~np.isfinite(gradients).all(-1), np.nan, energies)
