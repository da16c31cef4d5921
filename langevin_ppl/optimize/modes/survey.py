"""Once a second mode has turned up, search on until no new ones do.

Jumps would make a run over some of the modes look sound, so they need a finished search.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from langevin_ppl.density import BatchedPotential, LogDensity, Randomness
from langevin_ppl.optimize.modes.mixture import ModeMixture
from langevin_ppl.optimize.modes.relabelling import (
    Portrait,
    is_relabelling,
    portray,
    swapped,
    usual_labelling,
)
from langevin_ppl.optimize.search.modes import (
    BATCH,
    START_RADII,
    Modes,
    evaluate_rows,
    find_modes,
    finite_starts,
    random_starts,
)

MOST_MODES = 16
_MOST_ROUNDS, _FEWEST_QUIET_ROUNDS = 32, 2
# An optimum this much lighter than the main mode does not prolong the search.
_NEGLIGIBLE = np.log(1e-4)
# Any sampler crosses a rise of the energy that is lower than this.
_LEAST_BARRIER = 0.5
# Even steps in one coordinate, and the golden ratio in the other.
_LATTICE_POINTS = 64
_LATTICE_STEPS = (1 / _LATTICE_POINTS, (5**0.5 - 1) / 2)


class Landscape(NamedTuple):
    """The modes that matter, the main one first, and how they are related.

    They are "relabellings" of the first; "swapped", which is nearly that; "distinct"; or so "many"
    that the search was still finding new ones when it ended.
    """

    modes: ModeMixture
    kind: Literal["relabellings", "swapped", "distinct", "many"]


class Survey:
    """A `Search` that leaves its findings in `landscape`, if there are several modes.

    With `strategy` None, as when the user chose the start, only the given starts are tried.
    """

    def __init__(
        self, density: LogDensity, strategy: Callable[..., Any] | None, randomness: Randomness
    ) -> None:
        self.density, self.strategy, self.randomness = density, strategy, randomness
        self.landscape: Landscape | None = None
        self._portraits: dict[bytes, Portrait] = {}

    def __call__(self, potential: BatchedPotential, starts: np.ndarray) -> Modes:
        """The modes to start in. Of relabellings, all but one are given no mass."""
        first = find_modes(potential, starts)
        if first.regular.sum() == 1 and self._may_scan:
            first = _scanned(potential, first)
        if first.regular.sum() < 2 or not first.regular[first.log_mass.argmax()]:
            return first
        found, finished = self._searched_on(potential, _rows(first, first.regular))
        modes, minor = _rows(found, found.significant), _rows(found, ~found.significant)
        if _form_one_ridge(potential, modes):
            return _joined(_rows(modes, [0]), minor)
        portraits = self._portrayed(potential, modes)
        kind: Any = "distinct"
        if not finished:
            kind = "many"
        elif self._count_kinds(portraits) == 1:
            kind = "relabellings"
            usual = usual_labelling(portraits)
            modes = _rows(modes, np.roll(np.arange(len(portraits)), -usual))
        elif len(portraits) > MOST_MODES:
            kind = "many"
        elif all(swapped(portraits[0], other) for other in portraits[1:]):
            kind = "swapped"
        mixture = ModeMixture.of(modes.position, modes.factor, modes.log_mass)
        self.landscape = Landscape(mixture, kind)
        if kind == "relabellings":
            modes.log_mass[1:] = -np.inf
        return modes

    @property
    def _may_scan(self) -> bool:
        """An adaptive solver may take for ever at extreme parameters."""
        few = self.density.dimension <= len(_LATTICE_STEPS)
        return few and self.strategy is not None and not self.density.function.has_open_loop

    def _searched_on(self, potential: BatchedPotential, modes: Modes) -> tuple[Modes, bool]:
        """It is finished after as many rounds without news as there are kinds of mode."""
        quiet, kinds = 0, self._kinds_of(potential, modes)
        for index in range(_MOST_ROUNDS):
            if self.strategy is None or quiet >= max(kinds, _FEWEST_QUIET_ROUNDS):
                return modes, True
            if kinds > MOST_MODES:
                break
            stream = self.randomness.stream(index)
            starts, usable = finite_starts(potential, self._starts(modes, stream), stream.stream(2))
            found = find_modes(potential, starts, modes) if usable.any() else _rows(modes, [])
            both = _joined(modes, found)
            modes = _rows(both, both.regular)
            before, kinds = kinds, self._kinds_of(potential, modes)
            quiet = quiet + 1 if kinds == before else 0
        return modes, False

    def _starts(self, modes: Modes, randomness: Randomness) -> np.ndarray:
        """Half are the usual ones, and half lie between and beyond the modes found so far."""
        usual = random_starts(randomness.stream(0).stream(1), self.density.dimension)
        if self.density.function.has_open_loop:
            usual = usual.clip(-2, 2)
        centres = modes.position[_weighty(modes)]
        low, high = centres.min(0), centres.max(0)
        reach = np.maximum(high - low, 3 * np.linalg.norm(modes.factor[0], axis=1))
        around = (low + high) / 2 + reach * (2 * randomness.stream(1).uniform(usual.shape) - 1)
        return np.where(np.arange(BATCH)[:, None] % 2, usual, around)

    def _portrayed(self, potential: BatchedPotential, modes: Modes) -> list[Portrait]:
        for position, factor in zip(modes.position, modes.factor, strict=True):
            if position.tobytes() not in self._portraits:
                self._portraits[position.tobytes()] = portray(potential, position, factor)
        return [self._portraits[position.tobytes()] for position in modes.position]

    def _kinds_of(self, potential: BatchedPotential, modes: Modes) -> int:
        return self._count_kinds(self._portrayed(potential, _rows(modes, _weighty(modes))))

    def _count_kinds(self, portraits: list[Portrait]) -> int:
        """How many modes there are, with all relabellings of one counted once."""
        kinds: list[Portrait] = []
        for portrait in portraits:
            if not any(is_relabelling(self.density, known, portrait) for known in kinds):
                kinds.append(portrait)
        return len(kinds)


def _scanned(potential: BatchedPotential, modes: Modes) -> Modes:
    """Descend from points of a lattice at which the density rises away from the only mode.

    On a line or a plane this finds narrow basins, for one gradient a point. Of 80 random pairs of
    Normals far apart, both modes were found in 54 with it, and in 26 without.
    """
    known = _rows(modes, modes.regular)
    steps = _LATTICE_STEPS[: known.position.shape[1]]
    points = max(START_RADII) * (2 * (np.outer(np.arange(_LATTICE_POINTS) + 0.5, steps) % 1) - 1)
    energies, gradients = evaluate_rows(potential, points)
    rising = np.isfinite(energies) & ((gradients * (points - known.position)).sum(1) < 0)
    if not rising.any():
        return modes
    starts = points[rising][np.argsort(energies[rising])]
    found = find_modes(potential, starts[np.arange(BATCH) % len(starts)], known)
    return _joined(modes, _rows(found, found.regular))


def _form_one_ridge(potential: BatchedPotential, modes: Modes) -> bool:
    """Whether no barrier parts the modes, as along a ring. Each is tried against its nearest."""
    count, dimension = modes.position.shape
    if count == 1:
        return True
    mixture = ModeMixture.of(modes.position, modes.factor, modes.log_mass)
    nearest = np.argsort(np.linalg.norm(mixture.whitened(modes.position), axis=-1))[:, 1:4]
    pairs = np.column_stack([np.repeat(np.arange(count), nearest.shape[1]), nearest.ravel()])
    pairs = np.unique(np.sort(pairs), axis=0)
    ends, shares = modes.position[pairs], np.linspace(0, 1, BATCH + 2)[1:-1, None, None]
    between = ends[:, 0] + shares * (ends[:, 1] - ends[:, 0])
    energies = evaluate_rows(potential, between.reshape(-1, dimension))[0].reshape(BATCH, -1)
    joined = pairs[energies.max(0) < modes.energy[pairs].max(1) + _LEAST_BARRIER]
    graph = np.zeros((count, count))
    graph[*joined.T] = 1
    return connected_components(graph)[0] == 1


def _weighty(modes: Modes) -> np.ndarray:
    return modes.significant | (modes.log_mass > modes.log_mass.max() + _NEGLIGIBLE)


def _joined(first: Modes, second: Modes) -> Modes:
    return Modes(*map(np.concatenate, zip(first, second, strict=True)))


def _rows(modes: Modes, chosen: Any) -> Modes:
    """Those with these indices or, for a mask, those that it keeps, the heaviest first."""
    chosen = np.asarray(chosen)
    if chosen.dtype == bool:
        chosen = np.argsort(np.where(chosen, -modes.log_mass, np.inf))[: chosen.sum()]
    return Modes(*(field[chosen.astype(int)] for field in modes))
