"""A design of mostly zeros, as a factor of many levels gives, held as its other entries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

# An entry that is fetched by its index costs about as much as this many in a dense product.
_COST_OF_AN_INDEX = 16


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Each row's `values` and their `columns`, both `[entry, row]` and padded with zeros."""

    columns: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return self.values.shape[1]

    @property
    def size(self) -> int:
        return self.values.size

    def __matmul__(self, vector: Any) -> Any:
        return (vector[self.columns] * self.values).sum(0)


def cheapest_form(X: np.ndarray) -> np.ndarray | SparseRows:
    """`X`, or its sparse form if products with a vector are cheaper that way."""
    counts = np.count_nonzero(X, axis=1)
    if _COST_OF_AN_INDEX * counts.max() >= X.shape[1]:
        return X
    rows, columns = np.nonzero(X)
    entries = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    shape = (counts.max(), len(X))
    sparse = SparseRows(np.zeros(shape, np.int32), np.zeros(shape))
    sparse.columns[entries, rows], sparse.values[entries, rows] = columns, X[rows, columns]
    return sparse
