"""Once a second mode has turned up, search on until no new ones do.

Jumps would make a run over some of the modes look sound, so they need a finished search.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from langevin_ppl.density import BatchedPotential, Density, Randomness
from langevin_ppl.optimize.modes.exploration import MOST_MODES, Quest, explore
from langevin_ppl.optimize.modes.mixture import ModeMixture
from langevin_ppl.optimize.modes.relabelling import (
    Portrait,
    is_relabelling,
    portray,
    swapped,
    usual_labelling,
)
from langevin_ppl.optimize.modes.scout import LEAST_BARRIER, Scout
from langevin_ppl.optimize.modes.symmetry import Labelling, find_labelling
from langevin_ppl.optimize.search.laplace import whiten
from langevin_ppl.optimize.search.modes import BATCH, Modes, find_modes, without_pits
from langevin_ppl.optimize.search.quasi_newton import Evaluate

# In nats: of the heights along one ridge, and of the masses of a spike and its slab.
_RIDGE_DROP, _COMPARABLE = 2.0, 5.0
_NARROWEST = 1e-5


class Landscape(NamedTuple):
    """The modes that matter, the main one first, and how they are related.

    They are "relabellings" of the first; "swapped", which is nearly that; "distinct"; or so "many"
    that the search was still finding new ones when it ended. Relabellings that are an exact
    symmetry of the model have a `labelling`, as have "copies": a few distinct modes, each in so
    many labellings that chains cannot jump between them all.
    """

    modes: ModeMixture
    kind: Literal["relabellings", "swapped", "distinct", "copies", "many"]
    labelling: Labelling | None = None


class Survey:
    """A `Search` that leaves its findings in `landscape`, if there are several modes.

    Unless it `explores`, as when the user chose the start, only the given starts are tried.
    """

    def __init__(self, density: Density, randomness: Randomness, *, explores: bool = True) -> None:
        self.density, self.randomness, self.explores = density, randomness, explores
        self.landscape: Landscape | None = None
        self.main: Modes | None = None
        self._portraits: dict[bytes, Portrait] = {}

    def __call__(self, potential: BatchedPotential, starts: np.ndarray) -> Modes:
        """The modes to start in. Of relabellings, all but one are given no mass."""
        found, finished = _kept(potential, find_modes(potential, starts)), True
        if self.explores:

            def descend(starts: np.ndarray, known: Modes) -> Modes:
                return _kept(potential, known.joined(find_modes(potential, starts, known)))

            quest = Quest(potential, descend, partial(self._kinds_of, potential))
            found, finished = explore(Scout(self.density, self.randomness), quest, found)
        self.main = found.rows([0])
        if not found.regular[0]:
            return found
        modes, minor = found.rows(found.significant), found.rows(~found.significant)
        if finished and form_one_ridge(potential, modes):
            return modes.rows([0]).joined(minor)
        portraits = self._portrayed(potential, modes)
        kind: Any = "distinct"
        labelling = None
        if not finished:
            kind = "many"
        elif len(self._first_of_each_kind(portraits)) == 1:
            kind = "relabellings"
            usual = usual_labelling(portraits)
            modes = modes.rows(np.roll(np.arange(len(portraits)), -usual))
            labelling = find_labelling(potential, modes.position[0], modes.factor[0])
        elif len(portraits) > MOST_MODES:
            labelling = find_labelling(potential, modes.position[0], modes.factor[0])
            kind = "many" if labelling is None else "copies"
            if labelling is not None:
                modes = modes.rows(self._first_of_each_kind(portraits))
                ordered = labelling.applied(self.density, modes.position)
                # Their curvature was measured under other labels.
                modes = find_modes(potential, ordered[:BATCH])
                modes = modes.rows(modes.significant)
                kind = kind if len(ordered) <= BATCH else "many"
        elif all(swapped(portraits[0], other) for other in portraits[1:]):
            kind = "swapped"
        mixture = ModeMixture.of(modes.position, modes.factor, modes.log_mass)
        self.landscape = Landscape(mixture, kind, labelling)
        if kind == "relabellings":
            modes.log_mass[1:] = -np.inf
        return modes

    def with_broad_part(
        self, potential: BatchedPotential, positions: np.ndarray, energies: np.ndarray
    ) -> Landscape | None:
        """If these draws spread widely over a lone mode that they never enter, both as modes.

        The broad part of a spike and slab has no optimum of its own for a search to find.
        """
        main, dimension = self.main, positions.shape[-1]
        positions, energies = positions.reshape(-1, dimension), energies.ravel()
        if main is None or self.landscape or not main.regular[0] or len(energies) < 20 * dimension:
            return None
        if not np.quantile(energies, 0.05) > main.energy[0] + _RIDGE_DROP + dimension / 2:
            return None
        values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(positions.T)))
        factor = vectors * np.sqrt(values.clip(1e-30))
        log_mass = np.linalg.slogdet(factor)[1] - energies.mean() + dimension / 2
        # The search may have measured the curvature right across the spike.
        spike = whiten(potential, main.position[0], _NARROWEST * factor)
        spike_mass = np.linalg.slogdet(spike.factor)[1] - main.energy[0]
        if not (spike.settled and abs(spike_mass - log_mass) < _COMPARABLE):
            return None
        parts = (
            (positions.mean(0), main.position[0]),
            (factor, spike.factor),
            (log_mass, spike_mass),
        )
        return Landscape(ModeMixture.of(*map(np.array, parts)), "distinct")

    def _portrayed(self, potential: BatchedPotential, modes: Modes) -> list[Portrait]:
        for position, factor in zip(modes.position, modes.factor, strict=True):
            if position.tobytes() not in self._portraits:
                self._portraits[position.tobytes()] = portray(potential, position, factor)
        return [self._portraits[position.tobytes()] for position in modes.position]

    def _kinds_of(self, potential: BatchedPotential, modes: Modes) -> int:
        weighty = modes.rows(modes.weighty)
        if len(weighty.energy) == 1:
            return 1
        return len(self._first_of_each_kind(self._portrayed(potential, weighty)))

    def _first_of_each_kind(self, portraits: list[Portrait]) -> list[int]:
        """All relabellings of a mode are one kind."""
        kinds: list[int] = []
        for index, portrait in enumerate(portraits):
            if not any(is_relabelling(self.density, portraits[at], portrait) for at in kinds):
                kinds.append(index)
        return kinds


def _kept(potential: BatchedPotential, modes: Modes) -> Modes:
    """The regular ones, and the heaviest of all that is no pit of rounding."""
    if not modes.regular[modes.log_mass.argmax()]:
        sound = -without_pits(potential, modes.position, -modes.log_mass)
        modes = modes._replace(log_mass=sound) if np.isfinite(sound).any() else modes
    modes = modes.rows(np.argsort(-modes.log_mass, kind="stable"))
    return modes.rows(
        (modes.regular & (modes.log_mass > -np.inf)) | (np.arange(len(modes.energy)) == 0)
    )


def form_one_ridge(potential: Evaluate, modes: Modes) -> bool:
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
    energies = potential(between.reshape(-1, dimension))[0].reshape(BATCH, -1)
    # A spike on the slope of a broad mode has no barrier either, but is far deeper.
    is_level = np.ptp(modes.energy[pairs], axis=1) < _RIDGE_DROP
    joined = pairs[is_level & (energies.max(0) < modes.energy[pairs].max(1) + LEAST_BARRIER)]
    graph = np.zeros((count, count))
    graph[*joined.T] = 1
    return connected_components(graph)[0] == 1
