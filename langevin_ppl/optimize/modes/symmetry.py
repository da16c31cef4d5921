"""Labels that several sites share, such as the classes of a mixture, and draws in one labelling.

Permuting those axes together leaves the density as it is. So a chain may cross between labellings,
and its draws can all be turned into one afterwards without changing what they say of the data.
"""

import math
from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from langevin_ppl.density import Array, BatchedPotential, Density, Randomness, namespace
from langevin_ppl.density.ends import free_of_shares, log_shares

Axis = tuple[str, int]
_MOST_LABELS, _MOST_TRIES = 32, 256


class Labelling(NamedTuple):
    """How the entries of `_entries` move with the labels, and what each label looks like.

    Under the permutation p, entry j is read from j + strides[j] · (p − identity). `own[k]` lists
    the entries of label k alone, and `centre[k]` and `scale[k]` describe those in the main mode.
    """

    strides: Array
    own: Array
    centre: Array
    scale: Array

    def sites(self, density: Density) -> list[str]:
        """Those that have labels."""
        shapes = _shapes(density)
        parts = np.split(self.strides, np.cumsum([math.prod(x) for x in shapes.values()])[:-1])
        return [name for name, part in zip(shapes, parts, strict=True) if part.any()]

    def applied(self, density: Density, positions: Array) -> Array:
        """Each of `[..., dimension]`, with its labels matched to the main mode's, best first."""
        xp, labels = namespace(self, positions), np.arange(self.own.shape[0])
        entries = _entries(density, positions)
        scores = (entries[..., None, self.own] - self.centre[:, None]) / self.scale[:, None]
        costs = (3 * xp.log1p(scores**2 / 5) + xp.log(self.scale[:, None])).sum(-1)
        order = xp.zeros(costs.shape[:-1], int)
        for _ in labels:
            best = costs.reshape(*costs.shape[:-2], -1).argmin(-1)[..., None]
            slot, label = labels == best // len(labels), best % len(labels)
            order = xp.where(slot, label, order)
            costs = xp.where(slot[..., None] | (labels == label)[..., None, :], xp.inf, costs)
        moved = _permuted(density, self.strides, entries, order).astype(positions.dtype)
        return xp.where((order == labels).all(-1, keepdims=True), positions, moved)


def find_labelling(
    potential: BatchedPotential, position: np.ndarray, factor: np.ndarray
) -> Labelling | None:
    """For the mode at `position`, if the density is the same under every permutation of some axes.

    Of its labellings, that one is described in which the entry that differs most is ascending.
    """
    density = potential.density
    points = position + Randomness(0).normal((2, len(position))) @ factor.T
    energies = np.tile(potential(points)[0], 2)
    slack = 0.01 + 64 * np.finfo(density.dtype).eps * abs(energies)
    around = _entries(density, position + np.vstack([factor.T, -factor.T]) / 2)
    scale = np.linalg.norm(np.subtract(*np.split(around, 2)), axis=0) + 1e-30
    centre, entries = _entries(density, position), _entries(density, points)
    for strides in islice(_candidates(density), _MOST_TRIES):
        labels = np.arange(strides.shape[1])
        is_alone = np.count_nonzero(strides, axis=1) == 1
        own = np.array([np.flatnonzero(is_alone & (column > 0)) for column in strides.T])
        spread = np.ptp(centre[own], axis=0) / scale[own].mean(0)
        # Entries that are merely alike, as without data, have nothing to put in order.
        if spread.max(initial=0) < 1:
            continue
        # A swap and a rotation make up all permutations.
        orders = np.array([[1, 0, *labels[2:]], np.roll(labels, 1)])[:, None]
        moved = _permuted(density, strides, entries[None], orders).reshape(-1, len(position))
        if (abs(potential(moved)[0] - energies) < slack).all():
            first = own[np.argsort(centre[own][:, np.argmax(spread > spread.max() / 3)])]
            return Labelling(strides, own, centre[first], scale[first])
    return None


def _shapes(density: Density) -> dict[str, tuple[int, ...]]:
    """Those of the sites in `_entries`, where a simplex has all its shares."""
    pairs = zip(density.layout.names, density.layout.shapes, strict=True)
    return {k: (*x[:-1], x[-1] + 1) if k in density.sites.simplexes else x for k, x in pairs}


def _candidates(density: Density) -> Iterator[np.ndarray]:
    """`strides` for each set of axes of one length, the largest sets first."""
    shapes = _shapes(density)
    lengths = {n for shape in shapes.values() for n in shape if 2 <= n <= _MOST_LABELS}
    axes = {
        n: [(k, i) for k, x in shapes.items() for i in range(len(x)) if x[i] == n] for n in lengths
    }
    for fewer in range(max(map(len, axes.values()), default=0)):
        for length, alike in sorted(axes.items()):
            for chosen in combinations(alike, len(alike) - fewer) if fewer < len(alike) else ():
                yield np.vstack([_strides(k, x, chosen, length) for k, x in shapes.items()])


def _strides(
    name: str, shape: tuple[int, ...], chosen: tuple[Axis, ...], length: int
) -> np.ndarray:
    strides = np.zeros((math.prod(shape), length), int)
    for axis, index in enumerate(np.indices(shape)):
        if (name, axis) in chosen:
            strides += math.prod(shape[axis + 1 :]) * np.eye(length, dtype=int)[index.ravel()]
    return strides


def _entries(density: Density, positions: Array) -> Array:
    """The coordinates, but for each simplex the logarithms of its shares."""
    xp, parts = namespace(positions), []
    for name, shape in zip(density.layout.names, density.layout.shapes, strict=True):
        free = positions[..., density.layout.slices[name]].reshape((*positions.shape[:-1], *shape))
        part = log_shares(free) if name in density.sites.simplexes else free
        parts.append(part.reshape(*positions.shape[:-1], -1))
    return xp.concatenate(parts, -1)


def _permuted(density: Density, strides: Array, entries: Array, order: Array) -> Array:
    """The positions whose label k is the label `order[k]` of `entries`."""
    xp, first, parts = namespace(entries, order), 0, []
    sources = np.arange(len(strides)) + (order - np.arange(order.shape[-1])) @ strides.T
    entries = xp.take_along_axis(entries, sources, -1)
    for name, shape in _shapes(density).items():
        part = entries[..., first : (first := first + math.prod(shape))]
        if name in density.sites.simplexes:
            part = free_of_shares(part.reshape(*entries.shape[:-1], *shape))
        parts.append(part.reshape(*entries.shape[:-1], -1))
    return xp.concatenate(parts, -1)
