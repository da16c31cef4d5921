"""Reduce rows to sufficient statistics by QR, which does not square the condition number."""

from dataclasses import dataclass
from typing import Any

import numpy as np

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

    def _balanced(self) -> np.ndarray:
        lengths = np.linalg.norm(self.root, axis=0)
        lengths[lengths == 0] = 1
        return self.root / lengths

    def dependent_columns(self) -> np.ndarray:
        """Which columns take part in an exact linear dependence, whatever their units."""
        _, singular, directions = np.linalg.svd(self._balanced())
        return (np.abs(directions[singular <= self._negligible()]) > 1e-6).any(axis=0)

    def residual_sum_of_squares(self) -> tuple[float, int]:
        """That of least squares, and its degrees of freedom."""
        directions, singular, _ = np.linalg.svd(self._balanced())
        unreachable = directions[:, singular <= self._negligible()]
        rank = len(singular) - unreachable.shape[1]
        return self.remainder + np.sum((self.target @ unreachable) ** 2), self.num_rows - rank

    def _negligible(self) -> float:
        return 100 * np.finfo(float).eps * np.sqrt(len(self.root))


def reduce_rows(X: np.ndarray, y: np.ndarray) -> Reduction:
    """Factor [X y] a block of rows at a time, so that no copy of X is made."""
    width = X.shape[1] + 1
    triangle: Any = np.zeros((width, width))
    step = max(_BLOCK_ROWS, 4 * width)
    for start in range(0, len(X), step):
        block = np.column_stack([X[start : start + step], y[start : start + step]])
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    return Reduction(triangle[:-1, :-1], triangle[:-1, -1], triangle[-1, -1] ** 2, len(X))
