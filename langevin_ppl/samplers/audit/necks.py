"""Does the posterior narrow at one end of a scalar's range, as a funnel does?

Steps are refused where the whitened gradient is large, and it is known for every draw.
"""

import numpy as np

from langevin_ppl.diagnostics.thresholds import CLEAR_NECK, LEAST_NECK, NECK_SKEW
from langevin_ppl.samplers.audit.tails import TAIL


def neck_stiffness(draws: np.ndarray, stiffness: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """For the lower and upper tail, how many times stiffer than usual a neck there is, or 0.

    A neck is denser than the bulk. A wall is not, and lies on the short side of the draws.
    """
    low, median, high = np.quantile(draws, (TAIL, 0.5, 1 - TAIL))
    tails, lengths = (draws <= low, draws >= high), np.array([median - low, high - median])
    ratios = np.array([stiffness[tail].mean() for tail in tails]) / np.median(stiffness)
    denser = np.array([energies[tail].mean() for tail in tails]) < energies.mean()
    least = np.where(lengths >= NECK_SKEW * lengths[::-1], LEAST_NECK, CLEAR_NECK)
    return np.where(denser & (ratios > least), ratios, 0.0)
