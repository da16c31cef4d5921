"""Where else to descend from: values of the density, at draws of the prior and along lines.

A value costs a fraction of a gradient and many go in one batch, so a density with one mode pays
little. Only a line that shows ripples is followed closely.
"""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from langevin_ppl.density import Density, Randomness
from langevin_ppl.density.prior_points import prior_points
from langevin_ppl.density.staging import fetch
from langevin_ppl.density.values import evaluate_each
from langevin_ppl.optimize.modes.lines import minima_along
from langevin_ppl.optimize.search.modes import BATCH

# Each pair is for a light density and for any other.
_LINES, _POINTS_ON_A_LINE, _SCREENED = (32, 12), (64, 20), (512, 48)
# Ripples may take about ten seconds, within these counts of values.
_MOST_WORK, _FEWEST_VALUES, _MOST_VALUES = 1e10, 2**11, 2**18
_MOST_ROWS, _MOST_NUMBERS = 256, 2**20
_RIPPLES, _NEIGHBOURS = 6, 8
# More of the prior than this, with ripples too fine to follow, may hide a higher peak.
_UNRESOLVED = 0.05
# At extreme parameters an adaptive solver may turn stiff, and take for ever.
_SOLVER_REACH = 2.0
# Any sampler crosses a rise of the energy that is lower than this.
LEAST_BARRIER = 0.5


class Leads(NamedTuple):
    """Starts, the lowest first. Some line is `rugged` if it has several minima."""

    starts: np.ndarray
    rugged: bool
    resolved: bool


class Scout:
    """Reads the energy `sign * function`, which is the density's own unless another is given.

    Attributes:
        coordinates: Those that get a line: of the smallest sites, which are the top-level ones.
    """

    def __init__(
        self, density: Density, randomness: Randomness, function: Any = None, sign: int = -1
    ) -> None:
        self.density, self.randomness, self.sign = density, randomness, sign
        self.function = density.function if function is None else function
        self._heavy, work = not density.function.is_light, max(density.function.work, 1)
        self._rows = int(np.clip(_MOST_NUMBERS / work, BATCH, _MOST_ROWS))
        self._budget = int(np.clip(_MOST_WORK / work, _FEWEST_VALUES, _MOST_VALUES))
        parts = sorted(density.layout.slices.values(), key=lambda part: part.stop - part.start)
        self.coordinates = np.r_[*parts][: _LINES[self._heavy]]

    @cached_property
    def prior(self) -> np.ndarray:
        """Rough draws of the prior."""
        return self._drawn(0)

    def energies(self, positions: np.ndarray) -> np.ndarray:
        """Infinite wherever the density has no value."""
        found = [np.zeros(0)]
        for first in range(0, len(positions), self._rows):
            block = positions[first : first + self._rows].astype(self.density.dtype)
            padded = block[np.arange(self._rows) % len(block)]
            with self.density.precision():
                values = evaluate_each(self.function, padded, hasty=not self._heavy)
            found.append(self.sign * fetch(values)[: len(block)])
        return np.nan_to_num(np.concatenate(found), nan=np.inf, posinf=np.inf, neginf=np.inf)

    def along_lines(self, centre: np.ndarray) -> Leads:
        """The other minima as each coordinate in turn moves over its prior, away from `centre`."""
        levels = np.linspace(0, 1, _POINTS_ON_A_LINE[self._heavy] - 1)
        quantiles = np.quantile(self.prior[:, self.coordinates], levels, axis=0, method="nearest")
        grids = np.sort(np.vstack([quantiles, centre[self.coordinates]]).T)
        moved = np.repeat(self.coordinates, grids.shape[1])
        firsts = self._moved(centre, moved[:, None], grids.reshape(-1, 1)).reshape(grids.shape)
        eps, leads, rippled = float(np.finfo(self.density.dtype).eps), [], []
        rugged, resolved = False, True
        for index, grid, energies in zip(self.coordinates, grids, firsts, strict=True):
            line = partial(self._on_line, centre, index)
            minima = minima_along(line, grid, energies, eps, self._budget)
            rugged |= len(minima.place) > 1
            resolved &= minima.unresolved < _UNRESOLVED
            rippled += [index] * (len(minima.place) >= _RIPPLES)
            # Of a lone minimum, only one that is lower than the centre is news.
            own = energies[np.searchsorted(grid, centre[index])]
            is_news = minima.energy < own - LEAST_BARRIER
            if len(minima.place) > 1:
                is_news |= minima.place != centre[index]
            found = zip(minima.energy[is_news], minima.place[is_news], strict=True)
            leads += [(energy, [index], place) for energy, place in found]
        if len(rippled) > 1:
            leads += self._across_ripples(centre, rippled)
        best = sorted(leads, key=lambda lead: lead[0])[: 16 * BATCH]
        starts = np.tile(centre, (len(best), 1))
        for start, (_, indices, places) in zip(starts, best, strict=True):
            start[indices] = places
        return Leads(starts, rugged, resolved)

    def screened(self, index: int, known: np.ndarray) -> np.ndarray:
        """A batch of draws of the prior, by preference those that are lower than their neighbours.

        This is topographical selection (Törn and Viitanen). `known` positions count as lowest.
        """
        draws = (self._drawn(index) if index else self.prior)[: _SCREENED[self._heavy]]
        energies = np.r_[self.energies(draws), np.full(len(known), -np.inf)]
        spread = np.subtract(*np.quantile(draws[:, self.coordinates], [0.75, 0.25], axis=0))
        points = np.vstack([draws, known])[:, self.coordinates] / (spread + 1e-30)
        points -= np.median(points, axis=0)
        squares = (points**2).sum(1)
        distances = squares[: len(draws), None] + squares - 2 * points[: len(draws)] @ points.T
        near = np.argpartition(distances, _NEIGHBOURS, axis=1)[:, : _NEIGHBOURS + 1]
        own = energies[: len(draws)]
        beaten = (energies[near] < own[:, None]).sum(1)
        return draws[np.lexsort((own, beaten, np.isinf(own)))[:BATCH]]

    def parted(self, centre: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Whether the energy falls anywhere on the straight way out from `centre` to each end."""
        shares = np.linspace(0, 1, 6 if self._heavy else 24)[:, None, None]
        between = (centre + shares * (ends - centre)).reshape(-1, len(centre))
        energies = self.energies(between).reshape(len(shares), -1)
        rounding = 16 * np.finfo(self.density.dtype).eps * abs(energies)
        return (np.maximum.accumulate(energies) > energies + LEAST_BARRIER + rounding).any(0)

    @cached_property
    def _draw(self) -> Any:
        return prior_points(self.density)

    def _drawn(self, index: int) -> np.ndarray:
        draws = self._draw(self.randomness.stream(index))
        if self.density.function.has_open_loop:
            middle = np.median(draws, axis=0)
            return middle + _SOLVER_REACH * np.tanh((draws - middle) / _SOLVER_REACH)
        return draws

    def _on_line(self, centre: np.ndarray, index: int, places: np.ndarray) -> np.ndarray:
        return self._moved(centre, np.full((len(places), 1), index), places[:, None])

    def _moved(self, centre: np.ndarray, indices: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The energy with the coordinates in each row of `indices` at `places`."""
        found = [np.zeros(0)]
        for first in range(0, len(places), self._rows):
            rows = slice(first, first + self._rows)
            positions = np.tile(centre, (len(places[rows]), 1))
            np.put_along_axis(positions, indices[rows], places[rows], axis=1)
            found.append(self.energies(positions))
        return np.concatenate(found)

    def _across_ripples(self, centre: np.ndarray, rippled: list[int]) -> list[Any]:
        """A peak may need several coordinates to be right at once, as a chirp's does."""
        levels = self.randomness.uniform((len(rippled), self._budget // 4)) * (len(self.prior) - 1)
        ranks, columns = np.arange(len(self.prior)), np.sort(self.prior[:, rippled], axis=0).T
        places = np.array([np.interp(x, ranks, y) for x, y in zip(levels, columns, strict=True)]).T
        energies = self._moved(centre, np.broadcast_to(rippled, places.shape), places)
        return [(energies[row], rippled, places[row]) for row in np.argsort(energies)[:BATCH]]
