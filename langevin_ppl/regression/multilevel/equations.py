"""The normal equations of weighted least squares with group effects, solved by their structure.

The unknowns are the coefficients and the effects of small groupings, which form one dense block,
and then those of each large grouping, the largest last. A grouping's effects are flattened from
`[effect, level]`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from langevin_ppl.regression.formula.group_design import GroupRows
from langevin_ppl.regression.formula.groupings import runs

_TOLERANCE, _MOST_ITERATIONS = 1e-7, 500


def sparse_design(rows: GroupRows, num_levels: int, num_predictors: int) -> sparse.csr_array:
    """A row for each row and predictor, and a column for each effect and level."""
    count, width = rows.values.shape
    effects = np.arange(num_predictors * width).reshape(num_predictors, width)
    feeds, size = (True, effects.size) if rows.feeds is None else (rows.feeds, width)
    columns = effects % size * num_levels + rows.codes[:, None, None]
    values = np.broadcast_to(rows.values[:, None] * feeds, columns.shape)
    starts = np.arange(count * num_predictors + 1) * width
    shape = (count * num_predictors, size * num_levels)
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape)


def by_level(blocks: np.ndarray) -> sparse.csr_array:
    """The matrix that applies each of `blocks`, `[level, effect, effect]`, to its own level."""
    count, size, _ = blocks.shape
    columns = np.tile((np.arange(count)[:, None] + count * np.arange(size)).ravel(), size)
    starts = np.arange(count * size + 1) * size
    return sparse.csr_array((blocks.swapaxes(0, 1).ravel(), columns, starts), (count * size,) * 2)


def level_products(left: Any, right: Any, count: int) -> np.ndarray:
    """The blocks of left · rightᵀ that belong to one of `count` levels, without the rest."""
    parts = runs([count] * (left.shape[0] // count))
    lefts, rights = ([sparse.csr_array(x)[part] for part in parts] for x in (left, right))
    return np.array([[(a * b).sum(axis=1) for b in rights] for a in lefts]).transpose(2, 0, 1)


def own_blocks(matrix: Any, count: int) -> np.ndarray:
    """The entries of `matrix` within each of `count` levels, as `by_level` takes them."""
    entries, size = sparse.coo_array(matrix), matrix.shape[0] // count
    blocks = np.zeros((count, size, size))
    own = entries.row % count == entries.col % count
    rows, columns = entries.row[own], entries.col[own]
    blocks[rows % count, rows // count, columns // count] = entries.data[own]
    return blocks


def inverses(blocks: np.ndarray) -> np.ndarray:
    return 1 / blocks if blocks.shape[-1] == 1 else np.linalg.inv(blocks)


def positive_part(matrix: np.ndarray) -> np.ndarray:
    """Symmetric matrices, without their negative eigenvalues."""
    if matrix.shape[-1] == 1:
        return matrix.clip(0)
    sizes = np.sqrt(np.abs(np.diagonal(matrix, 0, -2, -1)))
    scales = sizes[..., None] * sizes[..., None, :]
    values, axes = np.linalg.eigh(matrix / np.where(scales > 0, scales, 1))
    return (axes * values.clip(0)[..., None, :]) @ axes.swapaxes(-1, -2) * scales


@dataclass(frozen=True, eq=False)
class Stage:
    """A large grouping's part in the equations. Blocks are `[level, effect, effect]`.

    Attributes:
        gram: The data's precision about each level. `coupling` and `cells` are its cross-products
            with the dense block and with the earlier large groupings.
        precision: What is left of `gram` once the later groupings are integrated out, without
            the terms between levels.
        share: `precision` over `gram`, by which the `cells` shrink too.
        inverse: That of `precision` plus the prior's.
    """

    place: slice
    gram: np.ndarray
    coupling: np.ndarray
    cells: sparse.csr_array
    precision: np.ndarray
    share: sparse.csr_array
    inverse: sparse.csr_array


class Equations:
    """Aᵀ W A plus the prior's precision, for the design A = [dense parts, large groupings].

    Args:
        weights: W, as `[row, predictor, predictor]`.
        dense_prior: The prior's precision of the dense block. `priors` has that of one level of
            each large grouping.

    Attributes:
        gram: The data's precision of the dense block. `marginal` is the same with the large
            groupings integrated out.
        responses: How far the mean of the large effects falls with each entry of the dense block.
    """

    def __init__(
        self,
        dense: Sequence[Any],
        large: Sequence[sparse.csr_array],
        weights: np.ndarray,
        dense_prior: np.ndarray,
        priors: Sequence[np.ndarray],
    ) -> None:
        count = len(weights)
        W = sparse.bsr_array((weights, np.arange(count), np.arange(count + 1))).tocsr()
        weighted = [W @ part for part in dense]

        def with_dense(part: Any) -> np.ndarray:
            products = (part.T @ each for each in weighted)
            return np.hstack([x.toarray() if sparse.issparse(x) else x for x in products])

        self.gram = np.vstack([with_dense(part) for part in dense])
        self.coupling = np.vstack([np.zeros((0, len(self.gram))), *map(with_dense, large)])
        self.stages: list[Stage] = []
        self.responses = self.coupling
        if large:
            whole = sparse.hstack(large, "csr")
            self._matrix = sparse.csr_array(whole.T @ (W @ whole))
            counts = [x.shape[1] // len(prior) for x, prior in zip(large, priors, strict=True)]
            self.stages = self._eliminate(counts, priors)
            pairs = zip(priors, counts, strict=True)
            self._matrix += sparse.block_diag(
                [sparse.kron(x, sparse.eye_array(n)) for x, n in pairs]
            )
            self.responses = self._solve_large(self.coupling)
        self.marginal = positive_part(self.gram - self.coupling.T @ self.responses)
        self._factor = linalg.cho_factor(self.marginal + dense_prior)

    def solve(self, dense: np.ndarray, large: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The solution in the same two parts as the right-hand sides, which are columns."""
        first = linalg.cho_solve(self._factor, dense - self.responses.T @ large)
        return first, self._solve_large(large) - self.responses @ first

    def dense_covariance(self) -> np.ndarray:
        return linalg.cho_solve(self._factor, np.eye(len(self.gram)))

    def _eliminate(self, counts: Sequence[int], priors: Sequence[np.ndarray]) -> list[Stage]:
        """An approximate block Cholesky factorisation, which is exact for two nested groupings."""
        places = runs([count * len(prior) for count, prior in zip(counts, priors, strict=True)])
        grams = [own_blocks(self._matrix[x, x], n) for x, n in zip(places, counts, strict=True)]
        alone = [by_level(inverses(x + y)) for x, y in zip(grams[1:], priors[1:], strict=True)]
        stages = []
        for at, (place, gram, prior) in enumerate(zip(places, grams, priors, strict=True)):
            precision, share = gram, sparse.eye_array(place.stop - place.start, format="csr")
            if alone[at:]:
                # Each later grouping adds its own variance to that of a level's estimate.
                floor = 1e-6 * prior
                variance = own = inverses(gram + floor)
                for later, inverse in zip(places[at + 1 :], alone[at:], strict=True):
                    cells = self._matrix[place, later]
                    left = positive_part(gram - level_products(cells @ inverse, cells, len(gram)))
                    variance = variance + inverses(left + floor) - own
                precision = positive_part(inverses(variance) - floor)
                share = by_level(precision @ own)
            cells, inverse = self._matrix[place, : place.start], inverses(precision + prior)
            parts = gram, self.coupling[place], cells, precision, share, by_level(inverse)
            stages.append(Stage(place, *parts))
        return stages

    def _approximate_solution(self, right: np.ndarray) -> np.ndarray:
        x = right.copy()
        for stage in self.stages[:0:-1]:
            solved = stage.share.T @ (stage.inverse @ x[stage.place])
            x[: stage.place.start] -= stage.cells.T @ solved
        for stage in self.stages:
            pulled = stage.share @ (stage.cells @ x[: stage.place.start])
            x[stage.place] = stage.inverse @ (x[stage.place] - pulled)
        return x

    def _solve_large(self, right: np.ndarray) -> np.ndarray:
        """Preconditioned conjugate gradients on all columns at once."""
        direction = self._approximate_solution(right)
        if len(self.stages) < 2:
            return direction
        x, residual = np.zeros_like(right), right.copy()
        size = first_size = np.sum(residual * direction, 0)
        for _ in range(_MOST_ITERATIONS):
            if np.all(size <= _TOLERANCE**2 * first_size):
                break
            image = self._matrix @ direction
            step = size / np.maximum(np.sum(direction * image, 0), np.finfo(float).tiny)
            x += step * direction
            residual -= step * image
            solved = self._approximate_solution(residual)
            size, previous = np.sum(residual * solved, 0), size
            direction = solved + size / np.maximum(previous, np.finfo(float).tiny) * direction
        return x
