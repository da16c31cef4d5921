"""Plan the factorisation of a sparse symmetric matrix, by multiple minimum degree (Liu 1985)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from langevin_ppl.optimize.effects.cholesky import Schedule

# Nanoseconds on a CPU, with the gradient: an update, the start of a batch, and a stored entry.
_UPDATE, _BATCH, _ENTRY = 35.0, 250.0, 40.0
_WIDTHS = (4, 16, 64, 256, 1024)


class Round(NamedTuple):
    """Pivots that share no entry. Each of the `neighbours` has its pivot in `owners`."""

    pivots: np.ndarray
    owners: np.ndarray
    neighbours: np.ndarray


@dataclass(frozen=True, eq=False)
class Elimination:
    """The rounds, the dense `corner` that they leave, and the nanoseconds that it all takes."""

    size: int
    rounds: list[Round]
    corner: np.ndarray
    cost: float

    @cached_property
    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns below the diagonal, with fill, in the order of their places."""
        return np.divmod(self._keys, self.size)

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where entries lie in the vector of `cholesky`."""
        beside = 2 * self.size + np.searchsorted(self._keys, self._key(rows, columns))
        return np.where(rows == columns, rows, beside)

    def schedule(self) -> Schedule:
        factorise, substitute = [], []
        for matrix, (_, owners, neighbours) in zip(self._updates, self.rounds, strict=True):
            own, pulls = self.places(owners, neighbours), (owners, neighbours)
            of_owners, of_neighbours = (self.size + x for x in pulls)
            factorise.append(np.hstack([matrix, [of_neighbours, own, of_owners, owners]]))
            substitute.append(np.array([of_owners, own, of_neighbours, owners]))
        zero, corner = 2 * self.size + len(self._keys), self._corner_places
        return Schedule(_batched(factorise, zero), _batched(substitute[::-1], zero), corner)

    def semidefinite(self, values: np.ndarray) -> np.ndarray:
        """The same matrix if it is positive semi-definite, and otherwise one near it that is.

        Pivots are raised as by Gill and Murray (1974), and the corner's eigenvalues are clipped.
        """
        rest, added = values.copy(), np.zeros_like(values)
        sizes = np.sqrt(np.maximum(abs(values[: self.size]), 1e-100))
        for (target, left, right, pivot), step in zip(self._updates, self.rounds, strict=True):
            least = np.maximum(abs(rest[: self.size]), 1e-14 * sizes**2)
            beside = rest[self.places(step.owners, step.neighbours)] / sizes[step.neighbours]
            np.maximum.at(least, step.owners, beside**2)
            added[step.pivots] = (least - rest[: self.size])[step.pivots]
            np.subtract.at(rest, target, rest[left] * rest[right] / least[pivot])
        units = np.outer(sizes[self.corner], sizes[self.corner])
        eigenvalues, axes = np.linalg.eigh(rest[self._corner_places] / units)
        added[self._corner_places] = units * ((axes * (-eigenvalues).clip(0)) @ axes.T)
        return values + added

    def _key(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.maximum(rows, columns).astype(np.int64) * self.size + np.minimum(rows, columns)

    @cached_property
    def _keys(self) -> np.ndarray:
        pairs = [self.corner[np.array(np.tril_indices(len(self.corner), -1))]]
        pairs += [np.array(step[1:]) for step in self.rounds]
        return np.sort(self._key(*np.hstack(pairs)))

    @cached_property
    def _corner_places(self) -> np.ndarray:
        return self.places(self.corner[:, None], self.corner[None])

    @cached_property
    def _updates(self) -> list[np.ndarray]:
        """For each round, an update for every pair of a pivot's neighbours."""
        found = []
        for _, owners, neighbours in self.rounds:
            first, own = np.searchsorted(owners, owners), self.places(owners, neighbours)
            counts = np.arange(len(owners)) - first + 1
            left = np.repeat(np.arange(len(owners)), counts)
            right = np.arange(len(left)) - (counts.cumsum() - counts - first)[left]
            target = self.places(neighbours[left], neighbours[right])
            found.append(np.array([target, own[left], own[right], owners[left]]))
        return found


def plan_elimination(
    pattern: sparse.csr_array, blocks: np.ndarray, limit: float
) -> Elimination | None:
    """The cheapest order that was found, unless it takes more than `limit` nanoseconds.

    Rows with one number in `blocks` must have one pattern. They are eliminated in a run.
    """
    size, random = len(blocks), np.random.default_rng(0)
    graph, alive, rounds = _without_diagonal(pattern), np.arange(size), list[Round]()
    best, spent = Elimination(size, [], alive, _dense_cost(size)), 0.0
    waiting = np.zeros(size, bool)
    while alive.size and spent + _UPDATE * graph.nnz / 2 < min(best.cost, limit):
        degrees = np.diff(graph.indptr)
        eligible = waiting if waiting.any() else degrees <= 1.2 * degrees.min() + 1
        chosen = _independent(graph, eligible, degrees + random.random(len(alive)))
        own, counts = graph[chosen][:, ~chosen], degrees[chosen].astype(float)
        pivots, alive = alive[chosen], alive[~chosen]
        rounds.append(Round(pivots, np.repeat(pivots, degrees[chosen]), alive[own.indices]))
        spent += _UPDATE * (counts @ (counts + 5)) / 2 + _ENTRY * counts.sum() + 2 * _BATCH
        if spent > limit:
            break
        graph = _without_diagonal(graph[~chosen][:, ~chosen] + own.T @ own)
        waiting = waiting[~chosen] | np.isin(blocks[alive], blocks[pivots])
        if not waiting.any() and (cost := spent + _dense_cost(len(alive))) < best.cost:
            best = Elimination(size, rounds.copy(), alive, cost)
    return best if best.cost <= limit else None


def _dense_cost(size: int) -> float:
    """The constant also stands for the time to compile."""
    return 1e5 + 50.0 * size**2 + 0.25 * size**3 if size else 0.0


def _without_diagonal(pattern: sparse.csr_array) -> sparse.csr_array:
    rows, columns = pattern.nonzero()
    beside = rows != columns
    return sparse.csr_array((beside[beside], (rows[beside], columns[beside])), pattern.shape)


def _independent(graph: sparse.csr_array, eligible: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """A maximal set of `eligible` nodes of which none are neighbours, by Luby's method."""
    chosen, (rows, columns) = np.zeros_like(eligible), graph.nonzero()
    while eligible.any():
        winners = eligible.copy()
        winners[rows[eligible[columns] & (ranks[columns] < ranks[rows])]] = False
        chosen, eligible = chosen | winners, eligible & ~winners & ~(graph @ winners)
    return chosen


def _batched(rounds: list[np.ndarray], zero: int) -> np.ndarray:
    """Batches of the cheapest width. Those that are not full multiply zeros."""
    counts = np.array([step.shape[1] for step in rounds], int)
    width = min(_WIDTHS, key=lambda x: np.ceil(counts / x).sum() * (x * _UPDATE + _BATCH))
    idle = np.array([[zero], [zero], [zero], [0]])
    padded = [np.hstack([step, idle.repeat(-step.shape[1] % width, 1)]) for step in rounds]
    return np.hstack([idle[:, :0], *padded]).reshape(4, -1, width).swapaxes(0, 1).astype(np.int32)
