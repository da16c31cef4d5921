"""Whether two modes are one fit under two labellings, as the clusters of a mixture are."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from langevin_ppl.density import BatchedPotential, Density, LogDensity, site_values

# In posterior SDs, and in units of log density: no more than the search's own inaccuracy.
_SAME_VALUE, _SAME_HEIGHT = 0.5, 0.05
# A chain of hidden states that begins in a fixed one tells the labellings apart by one step.
_NEAR_VALUE, _NEAR_PRIOR = 1.5, 0.5
# Labels belong to rows of data. A symmetric density with no data just has two modes.
_FEWEST_ROWS = 8


class Portrait(NamedTuple):
    """A mode in the model's own parameters, as flat vectors, with U at its very bottom."""

    values: np.ndarray
    sds: np.ndarray
    energy: float
    position: np.ndarray


def portray(potential: BatchedPotential, position: np.ndarray, factor: np.ndarray) -> Portrait:
    density, steps = potential.density, np.vstack([0 * position, factor.T / 2, -factor.T / 2])
    sites = site_values(density, position + steps)
    rows = np.hstack([sites[name].reshape(len(steps), -1) for name in density.sites.latent])
    above, below = np.split(rows[1:].astype(float), 2)
    energy, gradient = (x[0] for x in potential(position[None]))
    bottom = energy - np.sum((gradient @ factor) ** 2) / 2
    return Portrait(rows[0].astype(float), np.linalg.norm(above - below, axis=0), bottom, position)


def swapped(first: Portrait, second: Portrait, tolerance: float = _NEAR_VALUE) -> bool:
    """Whether some values have changed places, and the others stay within `tolerance` SDs.

    A weight may turn into its complement on the way, and a log odds into its negative.
    """
    left, right = first.values[:, None], second.values
    allowed = tolerance * np.hypot(first.sds[:, None], second.sds) / 2**0.5 + 1e-5 * abs(left)
    alike, own = abs(left - right) <= allowed, np.eye(len(right), dtype=bool)
    complementary = (abs(1 - left - right) <= allowed) & (left > 0) & (left < 1)
    mirrored = complementary | (own & (abs(left + right) <= allowed))
    costs = np.where(alike, 1.0 * ~own, np.where(mirrored, 2.0, np.inf))
    try:
        chosen = costs[linear_sum_assignment(costs)]
    except ValueError:
        return False
    return bool((chosen == 1).any())


def is_relabelling(density: Density, first: Portrait, second: Portrait) -> bool:
    """Whether the modes are `swapped`, and the model has no way to prefer either."""
    rows = max((max(x.shape, default=1) for x in density.function.data), default=0)
    if not (isinstance(density, LogDensity) and density.sites.observed) or rows < _FEWEST_ROWS:
        return False
    rounding = 16 * np.finfo(density.dtype).eps * abs(first.energy)
    if abs(first.energy - second.energy) < _SAME_HEIGHT + rounding:
        return swapped(first, second, _SAME_VALUE)
    if not (density.sites.has_hidden_chain and swapped(first, second)):
        return False
    priors = [float(density.log_prior(mode.position)) for mode in (first, second)]
    return abs(priors[0] - priors[1]) < _NEAR_PRIOR


def usual_labelling(portraits: list[Portrait]) -> int:
    """The most probable or, of equals, that in which the values that differ most are ascending."""
    values, sds, energies, _ = map(np.array, zip(*portraits, strict=True))
    highest = energies < energies.min() + 2 * _SAME_HEIGHT
    spread = np.ptp(values, axis=0) / (sds.mean(0) + 1e-30)
    telling = values[:, spread > spread.max() / 3]
    return int(np.where(highest, telling @ np.arange(telling.shape[1]), -np.inf).argmax())
