"""Look where chains seldom go: far beyond their draws, and into a spike at zero.

Each coordinate is moved along a line through a central draw, and the others follow as they do in
the draws. Masses are shares of that line's, on which the draws are about a standard Normal.
"""

import math
from dataclasses import dataclass

import numpy as np

from langevin_ppl.diagnostics.thresholds import NEARLY_INDEPENDENT
from langevin_ppl.optimize.search.quasi_newton import Evaluate

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# All in SDs. Further out, rounding can spoil a density, so only a flat tail is followed there.
_DISTANCES = (6.0, 24.0, 96.0)
_SPIKE_REACH, _FURTHEST_SPIKE = 0.3, 6.0
_SPIKE_GRID = _SPIKE_REACH * 0.5 ** np.arange(16)
# A kink, as of a Laplace prior, is less deep than this.
_LEAST_DEPTH = 0.5
_CLEAR_CORRELATION = 0.5


@dataclass(frozen=True)
class Lines:
    """Positions `centre + t · directions[line]`, where a unit of t is a coordinate's SD."""

    potential: Evaluate
    centre: np.ndarray
    directions: np.ndarray

    def at(self, lines: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """U and its slope, for each pair of a line and a time."""
        if not len(lines):
            return np.zeros(0), np.zeros(0)
        directions = self.directions[lines]
        positions = self.centre + times[:, None] * directions
        energies, gradients = self.potential(positions)
        return energies.astype(float), (gradients * directions).sum(1)


def clear_slopes(draws: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """The slope of each column of `draws` on each of `coordinates`, or 0 if it may be chance.

    Chance correlations with many columns would add up to a tilt of several nats. The halves of the
    run show their size, and Donoho and Johnstone's universal threshold is about the largest.
    """
    scores = draws - draws.mean(0, dtype=float)
    sds = np.sqrt(np.einsum("ij,ij->j", scores, scores) / len(draws))
    scores /= np.where(sds > 0, sds, 1)
    early, late = (x[:, coordinates].T @ x / len(draws) for x in np.array_split(scores, 2))
    chance = np.sqrt(2 * np.log(len(sds)) * np.mean((early - late) ** 2))
    clear = abs(early + late) >= np.clip(chance, NEARLY_INDEPENDENT, _CLEAR_CORRELATION)
    return clear * (early + late) * sds / sds[coordinates, None]


def far_variance(times: np.ndarray, rises: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """What the density from each of `times` outwards adds to the variance."""
    widths = abs(times) / np.maximum(slopes * times, 1)
    return np.nan_to_num(np.exp(-rises) * times**2 * widths / _ROOT_TWO_PI, posinf=0)


def unseen_variance(lines: Lines, level: float, visited: np.ndarray) -> np.ndarray:
    """For each line, the most variance found beyond its draws, which are `[draw, line]`."""
    count = len(lines.directions)
    line, side = np.repeat(np.arange(count), 2), np.tile([-1.0, 1.0], count)
    found = np.zeros(count)
    for distance in _DISTANCES:
        times = side * distance
        energies, slopes = lines.at(line, times)
        beyond = (times < visited.min(0)[line]) | (times > visited.max(0)[line])
        np.maximum.at(found, line, beyond * far_variance(times, energies - level, slopes))
        # The variance goes on growing where the density falls more slowly than 1 / t³.
        flat = slopes * times < 3
        line, side = line[flat], side[flat]
    return found


def unseen_spikes(lines: Lines, level: float, visited: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    """For each line, the mass of a spike at the time `zeros` that its draws lack."""
    near, found = np.flatnonzero(abs(zeros) < _FURTHEST_SPIKE), np.zeros(len(zeros))
    times = np.concatenate([zeros[near], zeros[near] + _SPIKE_REACH])
    energies, slopes = (x.reshape(2, -1) for x in lines.at(np.tile(near, 2), times))
    depths = energies[1] - energies[0] - slopes.mean(0) * _SPIKE_REACH
    for line in near[depths > _LEAST_DEPTH]:
        times = zeros[line] + np.concatenate([-_SPIKE_GRID, _SPIKE_GRID])
        energies = lines.at(np.full(len(times), line), times)[0].reshape(2, -1)
        heights = np.nan_to_num(np.exp(np.minimum(level - energies, 50))).sum(0)
        masses = (heights - heights[0]).clip(0) * _SPIKE_GRID * math.log(2) / _ROOT_TWO_PI
        inside = abs(visited[:, line] - zeros[line]) < 3 * _SPIKE_GRID[masses.argmax()]
        found[line] = masses.sum() / (1 + masses.sum()) - inside.mean()
    return found
