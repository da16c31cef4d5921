"""The search in a hierarchy or in many dimensions: along the few top-level parameters.

The other coordinates are held at a draw.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from langevin_ppl.density import Density, Randomness, hierarchy_of
from langevin_ppl.optimize.modes.exploration import Quest, explore
from langevin_ppl.optimize.modes.scout import Scout
from langevin_ppl.optimize.search.modes import BATCH, HOPELESS, Modes, find_modes
from langevin_ppl.optimize.search.quasi_newton import Evaluate, minimize

_MOST_COORDINATES, _MOST_VALUES, _ITERATIONS = 8, 2**14, 100
# A whitened site this small, such as a mean, still counts as top-level.
_LARGEST_TOP_LEVEL, _PRIOR_DRAWS = 2, 128
# Chains cross a lower rise of the energy often enough for R-hat to judge them.
_BARRIER = 4.0
# How much lower than a draw its own mode may lie on one line.
_OWN_DEPTH = 10.0
_NUDGE = 1e-2


class View(NamedTuple):
    """The potential and one draw in some coordinates, and the way into those from the model's."""

    evaluate: Evaluate
    draw: np.ndarray
    carry: Callable[[np.ndarray], np.ndarray] = np.asarray


class Places(NamedTuple):
    """A position in each mode that matters. There are none if the draw is in the only one."""

    positions: np.ndarray
    finished: bool = True


class _TopScout(Scout):
    """A scout whose positions are the `top` coordinates alone."""

    def __init__(self, whole: Scout, view: View, top: np.ndarray) -> None:
        super().__init__(whole.density, whole.randomness)
        (self.evaluate, self.draw, self.carry), self.top, self.unheld = view, top, whole
        self.coordinates, self._heavy = np.arange(len(top)), True
        self._budget = min(self._budget, _MOST_VALUES)

    def whole(self, places: np.ndarray) -> np.ndarray:
        positions = np.tile(self.draw, (len(places), 1))
        positions[:, self.top] = places
        return positions

    def potential(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        energies, gradients = self.evaluate(self.whole(places))
        return energies, gradients[:, self.top]

    def energies(self, positions: np.ndarray) -> np.ndarray:
        energies = self.potential(positions)[0] if len(positions) else np.zeros(0)
        return np.where(np.isfinite(energies), energies, np.inf)

    def _drawn(self, index: int) -> np.ndarray:
        draws = self.unheld._drawn(index) if index else self.unheld.prior
        positions = self.carry(draws[:_PRIOR_DRAWS])[:, self.top]
        return np.where(np.isfinite(positions), positions, self.draw[self.top])


def search_top_level(
    density: Density, held: View, whitened: View | None, randomness: Randomness
) -> tuple[Places, bool]:
    """The places, and whether they are in `whitened` coordinates. `held` is in the model's.

    Whitened levels follow a parent to a far mode, but their drift would hide a period's ripples.
    """
    places_of_levels = [level.place for level in hierarchy_of(density).levels] if whitened else []
    levels = {place.name for place in places_of_levels if place.size > _LARGEST_TOP_LEVEL}
    parts = [part for name, part in density.layout.slices.items() if name not in levels]
    top = np.r_[np.zeros(0, int), *sorted(parts, key=lambda x: x.stop - x.start)]
    whole = Scout(density, randomness)
    for view in filter(None, (held, whitened)):
        scout = _TopScout(whole, view, top[:_MOST_COORDINATES])
        if len(top) and (_is_rugged(scout) or (view is (whitened or held) and _has_barrier(scout))):
            places = _explored(scout)
            if len(places.positions) or not places.finished:
                return places, view is whitened
    return Places(held.draw[None][:0] if whitened else _far_off(scout)), False


def _is_rugged(scout: _TopScout) -> bool:
    own = scout.draw[scout.top]
    leads = scout.along_lines(own)
    energies = scout.energies(np.vstack([own, leads.starts[: BATCH - 1]]))
    return bool(leads.rugged or energies.min() < energies[0] - _OWN_DEPTH)


def _has_barrier(scout: _TopScout) -> bool:
    own = scout.draw[scout.top]
    return bool(_are_apart(scout.potential, own, scout.screened(0, own[None])).any())


def _explored(scout: _TopScout) -> Places:
    def descend(starts: np.ndarray, known: Modes) -> Modes:
        modes = known.joined(find_modes(scout.potential, starts, known))
        return modes.rows(modes.regular & (modes.log_mass > -np.inf))

    own, nowhere = scout.draw[scout.top], np.zeros((0, len(scout.draw)))
    first = find_modes(scout.potential, own[None])
    first = first._replace(regular=np.array([True]))
    if not np.isfinite(first.log_mass[0]):
        return Places(nowhere)
    quest = Quest(scout.potential, descend, lambda modes: int(modes.weighty.sum()))
    modes, finished = explore(scout, quest, first)
    places = _distinct(scout.potential, modes.rows(modes.significant).position)
    is_own = len(places) == 1 and not _are_apart(scout.potential, first.position[0], places)[0]
    return Places(nowhere if is_own else scout.whole(places), finished)


def _far_off(scout: _TopScout) -> np.ndarray:
    """Modes that many coordinates must move to at once. Their masses are only roughly known."""
    evaluate, draw = scout.evaluate, scout.draw
    starts = scout.unheld.prior[:BATCH]
    if not len(starts := starts[_are_apart(evaluate, draw, starts)]):
        return starts
    starts = np.vstack([draw, starts[: BATCH - 1]])
    ends = minimize(evaluate, starts, max_iterations=_ITERATIONS)
    rivals = ends.finished | (np.arange(len(starts)) == 0)
    if not (apart := rivals & _are_apart(evaluate, ends.position[0], ends.position)).any():
        return starts[:0]
    widths = _log_widths(evaluate, ends.position, scout.randomness)
    depths = np.nan_to_num([ends.energy, ends.energy - widths], nan=np.inf)
    usable = rivals & (depths < depths[:, rivals].min(1, keepdims=True) + HOPELESS).any(0)
    return _distinct(evaluate, ends.position[usable]) if (usable & apart).any() else starts[:0]


def _log_widths(evaluate: Evaluate, optima: np.ndarray, randomness: Randomness) -> np.ndarray:
    """Roughly −½ log det H at each, from the sizes of H's rows. All get the same probes."""
    nudges = _NUDGE * randomness.normal((BATCH, optima.shape[1]))
    pulls = np.stack([evaluate(optimum + nudges)[1] for optimum in optima])
    return -np.log(pulls.std(1).clip(1e-30)).sum(1) / 2


def _distinct(evaluate: Evaluate, positions: np.ndarray) -> np.ndarray:
    """The first position, and each later one that a barrier parts from those kept before it."""
    kept = positions[:1]
    for position in positions[1:BATCH]:
        if _are_apart(evaluate, position, kept).all():
            kept = np.vstack([kept, position])
    return kept


def _are_apart(evaluate: Evaluate, start: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Whether the energy rises and falls again on the straight way to each of `ends`."""
    shares = np.linspace(0, 1, max(BATCH, 4 * BATCH // len(ends)))[:, None, None]
    between = (start + shares * (ends - start)).reshape(-1, len(start))
    energies = np.nan_to_num(evaluate(between)[0], nan=np.inf).reshape(len(shares), -1)
    before, after = np.minimum.accumulate(energies), np.minimum.accumulate(energies[::-1])[::-1]
    sides = np.maximum(before, after)
    return (energies > sides + _BARRIER + 1e-5 * abs(sides)).any(0)
