"""Choose which couplings of the effects are whitened, and lay out the matrix that holds them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.optimize.effects.elimination import Elimination, plan_elimination
from langevin_ppl.optimize.effects.whitening import BlockEntries, Sparsity


class Structure(NamedTuple):
    """Of a term that is not `kept`, only the diagonal is whitened."""

    kept: list[bool]
    elimination: Elimination
    sparsity: Sparsity


def affordable_structure(
    hierarchy: Hierarchy, patterns: Sequence[sparse.csr_array], limit: float
) -> Structure:
    """Leave out the terms with the most entries, until a step takes `limit` nanoseconds at most."""
    kept, rows = [True] * len(patterns), _rows(hierarchy)
    blocks, steps = np.arange(hierarchy.size), [np.zeros((2, 0), int)]
    for level, own in zip(hierarchy.levels, rows, strict=True):
        if level.form == "block":
            blocks[own] = own[:, :1]
        elif level.form == "chain":
            steps.append(np.array([own[:, 1:].ravel(), own[:, :-1].ravel()]))
    members, chains = _pattern(len(blocks), np.arange(len(blocks)), blocks), np.hstack(steps)
    mates, priors = members @ members.T, _pattern(len(blocks), *np.hstack([chains, chains[::-1]]))

    def planned(limit: float) -> Elimination | None:
        whole = sum((x for x, keep in zip(patterns, kept, strict=True) if keep), priors + mates)
        return plan_elimination(members @ (members.T @ whole @ members) @ members.T, blocks, limit)

    while (elimination := planned(limit if any(kept) else np.inf)) is None:
        kept[int(np.argmax(np.multiply([x.nnz + 1 for x in patterns], kept)))] = False
    links: list[BlockEntries | np.ndarray | None] = []
    for level, own in zip(hierarchy.levels, rows, strict=True):
        if level.form == "block":
            links.append(_block_entries(elimination, own))
        else:
            is_chain = level.form == "chain"
            links.append(elimination.places(own[:, 1:], own[:, :-1]) if is_chain else None)
    levels = hierarchy.owners[np.array(elimination.entries)]
    sparsity = Sparsity(*elimination.entries, levels, tuple(links), elimination.schedule())
    return Structure(kept, elimination, sparsity)


def _rows(hierarchy: Hierarchy) -> list[np.ndarray]:
    pairs = zip(hierarchy.levels, hierarchy.parts, strict=True)
    return [np.r_[part].reshape(-1, level.place.width) for level, part in pairs]


def _pattern(size: int, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (size, size))


def _block_entries(elimination: Elimination, own: np.ndarray) -> BlockEntries:
    """The pull is one more row outside the level."""
    blocks, (count, width) = np.arange(len(own)), own.shape
    ends = np.array(elimination.entries)
    rows, columns = np.hstack([ends, ends[::-1]]) - own[0, 0]
    at_first = (columns >= 0) & (columns < count * width) & (columns % width == 0)
    rows, owners = rows[at_first], columns[at_first] // width
    inside = (rows >= 0) & (rows < count * width)
    below = inside & (rows % width == 0) & (rows // width > owners)
    left, right = np.r_[blocks, rows[below] // width], np.r_[blocks, owners[below]]
    outside = elimination.places(rows[~inside, None] + own[0, 0], own[owners[~inside]])
    return BlockEntries(
        elimination.places(own[left][:, :, None], own[right][:, None]),
        left,
        right,
        np.vstack([outside, elimination.size + own]),
        np.r_[owners[~inside], blocks],
    )
