"""Reduce rows to sufficient statistics by QR, which does not square the condition number."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

_BLOCK_ROWS = 8192


@dataclass(frozen=True, eq=False)
class Reduction:
    """For every w, |y − X w|² = |target − root · w|² + remainder.

    `root` is upper triangular and square, with rows of zeros if X has fewer rows than columns.
    """

    root: np.ndarray
    target: np.ndarray
    remainder: float
    num_rows: int

    def repeated(self, count: int) -> "Reduction":
        """As many copies of the problem, each with its own coefficients."""
        return self if count == 1 else self.joined([(self, 1.0)] * count)

    @classmethod
    def joined(cls, parts: Sequence[tuple["Reduction", float]]) -> "Reduction":
        """Problems with coefficients of their own, each times a factor."""
        return cls(
            linalg.block_diag(*(factor * x.root for x, factor in parts)),
            np.concatenate([factor * x.target for x, factor in parts]),
            sum(factor**2 * x.remainder for x, factor in parts),
            sum(x.num_rows for x, _ in parts),
        )

    def first_of(self, count: int) -> "Reduction":
        """The problem that was `repeated` so many times."""
        if count == 1:
            return self
        width = len(self.root) // count
        root, target = self.root[:width, :width], self.target[:width]
        return Reduction(root, target, self.remainder / count, self.num_rows // count)

    def spreads(self, has_intercept: bool) -> np.ndarray:
        """Each column's SD, or its size if it is constant or there is no intercept."""
        # With a first column of ones, the first row holds the means, and the rest spreads.
        first, rows = int(has_intercept), max(self.num_rows, 2)
        spreads = np.linalg.norm(self.root[first:], axis=0) / np.sqrt(rows - first)
        sizes = np.linalg.norm(self.root, axis=0) / np.sqrt(rows)
        return np.where(spreads > 1e-13 * sizes, spreads, np.where(sizes > 0, sizes, 1))

    def null_directions(self) -> np.ndarray:
        """As rows, the changes of the coefficients that change no fitted value."""
        lengths = np.linalg.norm(self.root, axis=0)
        return self._null_spaces[1] / np.where(lengths == 0, 1, lengths)

    def dependent_columns(self) -> np.ndarray:
        """Which columns take part in an exact linear dependence, whatever their units."""
        return (np.abs(self._null_spaces[1]) > 1e-6).any(axis=0)

    def residual_sum_of_squares(self) -> tuple[float, int]:
        """That of least squares, and its degrees of freedom."""
        unreachable = self._null_spaces[0]
        rank = len(self.root) - unreachable.shape[1]
        return self.remainder + np.sum((self.target @ unreachable) ** 2), self.num_rows - rank

    @cached_property
    def _null_spaces(self) -> tuple[np.ndarray, np.ndarray]:
        """The left one as columns and the right one as rows, with `root` in balanced units."""
        lengths = np.linalg.norm(self.root, axis=0)
        left, singular, right = np.linalg.svd(self.root / np.where(lengths == 0, 1, lengths))
        negligible = singular <= 100 * np.finfo(float).eps * np.sqrt(len(self.root))
        return left[:, negligible], right[negligible]


def reduce_rows(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> Reduction:
    """Factor [X y] a block of rows at a time, so that no copy of X is made.

    A row counts as often as its weight says.
    """
    width = X.shape[1] + 1
    triangle: Any = np.zeros((width, width))
    step = max(_BLOCK_ROWS, 4 * width)
    for start in range(0, len(X), step):
        block = np.column_stack([X[start : start + step], y[start : start + step]])
        if weights is not None:
            block *= np.sqrt(weights[start : start + step, None])
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    count = len(X) if weights is None else int(weights.sum())
    return Reduction(triangle[:-1, :-1], triangle[:-1, -1], triangle[-1, -1] ** 2, count)
