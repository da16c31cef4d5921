"""Kernels, and Gram matrices that are evaluated a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from langevin_ppl.errors import InputError, require_count, require_positive

# Points are the rows of a NumPy array or of a SciPy CSR matrix.
Points = Any
KernelFunction = Callable[[Points, Points], np.ndarray]

KERNEL_NAMES = ("linear", "poly", "rbf", "sigmoid", "precomputed")
# A block of this many entries stays in the processor's cache between the passes over it.
_BLOCK_ENTRIES = 2**16
_BLOCK_COLUMNS = 512
# This floor keeps subnormal numbers, which are very slow, out of everything downstream.
_LOWEST_EXPONENT = -100.0


@dataclass(frozen=True)
class Gram:
    """The matrix `function(left, right)`, which is never held whole."""

    function: KernelFunction
    left: Points
    right: Points

    @property
    def factor(self) -> Points | None:
        """The X for which this matrix is X Xᵀ, if the kernel is linear."""
        return self.left if self.function is _dot else None

    def subset(self, rows: np.ndarray) -> Self:
        return replace(self, left=self.left[rows], right=self.right[rows])

    def rows(self, rows: np.ndarray) -> "Gram":
        """K[rows, :]."""
        return Gram(self.function, self.left[rows], self.right)

    def block(self, rows: np.ndarray) -> np.ndarray:
        """Return K[rows, rows] as a new array, made in strips so that no second copy is held."""
        block, right = np.empty((len(rows), len(rows))), self.right[rows]
        for top in range(0, len(rows), _BLOCK_COLUMNS):
            strip = slice(top, top + _BLOCK_COLUMNS)
            block[strip] = self.function(self.left[rows[strip]], right)
        return block

    def times(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return K[:, columns] @ weights."""
        if self.factor is not None:
            return self.left @ (self.right[columns].T @ weights)
        product = np.zeros((self.left.shape[0], *weights.shape[1:]))
        for first in range(0, len(columns), _BLOCK_COLUMNS):
            part = slice(first, first + _BLOCK_COLUMNS)
            right = self.right[columns[part]]
            height = _BLOCK_ENTRIES // right.shape[0]
            # Wide or sparse rows cost more to hand over than the cache saves.
            if sparse.issparse(right) or right.shape[-1] > 64:
                height *= 16
            for top in range(0, len(product), height):
                rows = slice(top, top + height)
                product[rows] += self.function(self.left[rows], right) @ weights[part]
        return product


@dataclass(frozen=True)
class HeldGram(Gram):
    """A symmetric matrix that is small enough to hold, which makes every method much faster."""

    matrix: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> Self:
        return cls(**vars(stored_gram(matrix)), matrix=matrix)

    def subset(self, rows: np.ndarray) -> Self:
        return self.of(self.block(rows))

    def block(self, rows: np.ndarray) -> np.ndarray:
        return self.matrix.take(rows, axis=0).take(rows, axis=1)

    def times(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if 4 * len(columns) < len(self.matrix):
            return weights @ self.matrix[columns]
        return self.matrix @ np.bincount(columns, weights, len(self.matrix))


def stored_gram(matrix: np.ndarray) -> Gram:
    """Wrap a matrix that is already in memory."""
    rows, columns = (np.arange(size)[:, None] for size in matrix.shape)
    return Gram(lambda i, j: matrix[i, j.T].astype(float, copy=False), rows, columns)


@dataclass(frozen=True)
class Kernel:
    """A kernel with every parameter settled."""

    form: str | KernelFunction
    gamma: float
    degree: int
    coef0: float

    @property
    def always_mercer(self) -> bool:
        return self.form in ("linear", "rbf") or (self.form == "poly" and self.coef0 >= 0)

    def gram(self, left: Points, right: Points) -> Gram:
        """Return K(left, right). For a precomputed kernel, `left` is that matrix already."""
        if self.form == "precomputed":
            return stored_gram(left)
        if sparse.issparse(left) or sparse.issparse(right):
            left, right = sparse.csr_array(left), sparse.csr_array(right)
        if self.form == "linear":
            return Gram(_dot, left, right)
        if self.form == "rbf":
            return _rbf_gram(left, right, self.gamma)
        return Gram(self._call_user if callable(self.form) else self._of_dot, left, right)

    def _of_dot(self, left: Points, right: Points) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            inner = _dot(left, self.gamma * right) + self.coef0
            if self.form == "sigmoid":
                return np.tanh(inner)
            power = np.ones_like(inner)
            for _ in range(self.degree):  # several times faster than `**`
                power *= inner
        if not max(-power.min(), power.max()) < 1e150:
            raise InputError(
                f"The polynomial kernel of degree {self.degree} overflows on these rows. "
                "Scale the features first, or lower the degree."
            )
        return power

    def _call_user(self, left: Points, right: Points) -> np.ndarray:
        assert callable(self.form)
        values: Any = self.form(left, right)
        values = np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=float)
        expected = (left.shape[0], right.shape[0])
        if values.shape != expected:
            raise InputError(
                f"The kernel returned shape {values.shape}, not {expected}. It is called with two "
                "matrices, kernel(A, B), and must return a value for every pair of their rows."
            )
        if not np.isfinite(values).all():
            raise InputError("The kernel returned NaN or infinity. Make it finite on these rows.")
        return values


def make_kernel(
    form: Any, X: Points, weights: np.ndarray, *, gamma: Any, degree: Any, coef0: Any
) -> Kernel:
    """Check a kernel's parameters, and settle `gamma` from the data as scikit-learn does."""
    if not callable(form) and not (isinstance(form, str) and form in KERNEL_NAMES):
        raise InputError(
            f"kernel={form!r} is not known. Give one of {', '.join(KERNEL_NAMES)}, or a function."
        )
    if not isinstance(coef0, int | float | np.number) or not np.isfinite(coef0):
        raise InputError(f"coef0={coef0!r} cannot be used. Give a finite number.")
    if not isinstance(gamma, str):
        gamma = require_positive("gamma", gamma)
    elif gamma not in ("scale", "auto"):
        raise InputError(f"gamma={gamma!r} is not known. Give 'scale', 'auto' or a number above 0.")
    elif gamma == "scale" and form in ("poly", "rbf", "sigmoid"):
        variance = _variance(X, weights / weights.sum())
        gamma = 1 / (X.shape[1] * variance) if variance > 0 else 1.0
    else:
        gamma = 1 / X.shape[1]
    return Kernel(form, gamma, require_count("degree", degree, 0), float(coef0))


def _variance(X: Points, shares: np.ndarray) -> float:
    """The variance of all entries, weighted so that a weight of 2 equals a repeated row."""
    mean = (X.T @ shares).mean()
    if sparse.issparse(X):
        return shares @ row_norms(X, squared=True) / X.shape[1] - mean**2
    return shares @ row_norms(X - mean, squared=True) / X.shape[1]


def _dot(left: Points, right: Points) -> np.ndarray:
    return (
        safe_sparse_dot(left, right.T, dense_output=True)
        if sparse.issparse(left)
        else left @ right.T
    )


def _exp_dot(left: Points, right: Points) -> np.ndarray:
    exponent = _dot(left, right)
    return np.exp(exponent, out=exponent)


def _clipped_exp_dot(left: Points, right: Points) -> np.ndarray:
    exponent = _dot(left, right)
    return np.exp(exponent.clip(_LOWEST_EXPONENT, 0.0, out=exponent), out=exponent)


def _rbf_gram(left: Points, right: Points, gamma: float) -> Gram:
    """Extend the rows so that one matrix product gives −γ‖x − z‖² = 2γ x·z − γ‖x‖² − γ‖z‖²."""
    if not sparse.issparse(left):
        centre = right.mean(axis=0)  # far from the origin, the three terms would cancel
        left, right = left - centre, right - centre

    def extend(points: Points, norms: np.ndarray, scale: float, order: int) -> Points:
        extra = np.column_stack([norms, np.ones_like(norms)][::order])
        if sparse.issparse(points):
            return sparse.hstack([scale * points, sparse.csr_array(extra)], format="csr")
        return np.hstack([scale * points, extra])

    norms = [-gamma * row_norms(points, squared=True) for points in (left, right)]
    all_near = 2 * sum(each.min(initial=0.0) for each in norms) > _LOWEST_EXPONENT
    factors = extend(left, norms[0], 1.0, 1), extend(right, norms[1], 2 * gamma, -1)
    return Gram(_exp_dot if all_near else _clipped_exp_dot, *factors)
