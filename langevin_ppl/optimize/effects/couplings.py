"""Find which effects a term of U couples, and how few gradients measure its curvature.

Differences of gradients need no second derivatives, and no rule for each of JAX's operations.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

# From rows of moves to the change of the gradient, which is 0 where there is only rounding.
Respond = Callable[[np.ndarray], np.ndarray]
# This many effects are moved one at a time. The others are moved in buckets.
_SINGLY, _BUCKETS, _BRANCHES = 256, 64, 4
_MOST_NEIGHBOURS, _MOST_HUBS, _CROWD_COLOURS, _LOW_RANK, _SKETCH = 32, 512, 128, 4, 64


class Couplings(NamedTuple):
    """A term's symmetric `pattern`, in which `hubs` are the effects with many neighbours.

    Effects of one colour can be moved together (Curtis, Powell and Reid 1974). Those of the
    colour −1 are not in the term. Among too many hubs, only a noisy diagonal is measured.
    """

    pattern: sparse.csr_array
    hubs: np.ndarray
    colours: np.ndarray
    is_whole: bool
    is_low_rank: bool

    def curvature(self, changes: np.ndarray, moves: np.ndarray) -> sparse.csr_array:
        """The Hessian, from the change of the gradient as each colour makes its `moves`."""
        rows, columns = self.pattern.nonzero()
        # A hub's own row mixes its neighbours up, so those entries are read from theirs.
        share = (1.0 + self.hubs[columns] - self.hubs[rows]) / 2
        values = share * changes[self.colours[columns], rows] / moves[columns]
        half = sparse.csr_array((values, (rows, columns)), self.pattern.shape)
        return half + half.T


def find_couplings(respond: Respond, owners: np.ndarray) -> Couplings:
    """`owners` has each effect's level."""
    size, random = len(owners), np.random.default_rng(0)
    sizes = np.bincount(owners)
    order = np.argsort(sizes, kind="stable")
    is_small = np.isin(owners, order[sizes[order].cumsum() <= _SINGLY])
    shown = respond(np.vstack([np.ones(size), random.normal(size=(3, size))]))
    moves = np.flatnonzero(shown.any(0) & is_small)
    columns, rows = (
        respond(moves[:, None] == np.arange(size)).nonzero() if moves.size else [moves] * 2
    )
    ends, hubs = np.array([rows, moves[columns]]), np.zeros(size, bool)
    if (others := np.flatnonzero(shown.any(0) & ~is_small)).size:
        pairs, hubs[others] = _in_buckets(respond, others, size, random)
        ends = np.hstack([ends, others[pairs]])
    pattern = _symmetric(size, *ends) + _symmetric(size, *[np.flatnonzero(shown.any(0))] * 2)
    hubs |= is_small & (np.diff(pattern.indptr) > _MOST_NEIGHBOURS)

    crowd = np.flatnonzero(hubs)
    colours = np.full(size, -1)
    plain = np.flatnonzero(~hubs & (np.diff(pattern.indptr) > 0))
    colours[plain] = _coloured(pattern[plain][:, plain])
    count = len(crowd) if len(crowd) <= _MOST_HUBS else _CROWD_COLOURS
    colours[crowd] = colours.max() + 1 + np.arange(len(crowd)) % max(count, 1)
    if len(crowd) == count:
        pattern += _symmetric(size, crowd.repeat(count), np.tile(crowd, count))
    is_low_rank = len(crowd) > _MOST_NEIGHBOURS and _is_low_rank(respond, crowd, size, random)
    return Couplings(pattern, hubs, colours, len(crowd) == count, is_low_rank)


def _is_low_rank(
    respond: Respond, crowd: np.ndarray, size: int, random: np.random.Generator
) -> bool:
    """Whether the rank is a handful or, among too many hubs, under about half their number.

    A sketch of rank r by m moves has a spectrum that reaches down to (1 − √(m/r))² of its middle.
    """
    count = _SKETCH if len(crowd) > _MOST_HUBS else 2 * _LOW_RANK + 1
    moves = random.normal(size=(count, size))
    seen = np.nan_to_num(respond(moves)[:, crowd], posinf=0, neginf=0)
    spectrum = np.linalg.svd(seen @ moves[:, crowd].T, compute_uv=False)
    reach = (1 - np.sqrt(2 * count / len(crowd))) ** 2 if count == _SKETCH else 0.0
    middle = np.median(spectrum)
    return bool(middle < 1e-4 * spectrum[0] or spectrum[-1] < reach * middle)


def _in_buckets(
    respond: Respond, effects: np.ndarray, size: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The coupled pairs of `effects`, and which of them have too many neighbours to tell.

    Runs of effects are dealt into buckets. A row that a bucket leaves still has no entry in any of
    its runs. The runs that remain are split and dealt again, until they are single effects.
    """
    count, width = len(effects), 1
    while width * _BUCKETS < count:
        width *= _BRANCHES
    rows, runs = np.indices((count, -(-count // width))).reshape(2, -1)
    crowded, before = np.zeros(count, bool), np.inf
    while rows.size:
        bucket, moves = (
            random.permutation(-(-count // width)) % _BUCKETS,
            np.zeros((_BUCKETS, size)),
        )
        moves[bucket[np.arange(count) // width], effects] = random.uniform(0.5, 1.5, count)
        moved = respond(moves[: bucket.max() + 1])[:, effects] != 0
        crowded |= moved.sum(0) > _MOST_NEIGHBOURS
        kept = moved[bucket[runs], rows] & ~crowded[rows]
        rows, runs = rows[kept], runs[kept]
        if width > 1:
            width, parts = width // _BRANCHES, _BRANCHES * runs[:, None] + np.arange(_BRANCHES)
            exists = parts * width < count
            rows, runs = rows.repeat(exists.sum(1)), parts[exists]
            continue
        kept = crowded[runs] | np.isin(rows * count + runs, runs * count + rows)
        rows, runs = rows[kept], runs[kept]
        if len(rows) == before or np.all(rows == runs):
            break
        before = len(rows)
    return np.array([rows, runs]), crowded


def _symmetric(size: int, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    pattern = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (size, size))
    return pattern + pattern.T


def _coloured(pattern: sparse.csr_array) -> np.ndarray:
    """Greedy colours, such that no row has two columns of one colour."""
    conflicts, colours = pattern @ pattern, np.full(pattern.shape[0], -1)
    for index, others in enumerate(np.split(conflicts.indices, conflicts.indptr[1:])[:-1]):
        taken = set(colours[others].tolist())
        colours[index] = next(x for x in range(len(taken) + 1) if x not in taken)
    return colours
