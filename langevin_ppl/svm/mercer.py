"""Mercer's condition: a kernel's Gram matrices are symmetric and positive semi-definite."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from langevin_ppl.errors import InputError
from langevin_ppl.svm.certificate import PrintsAsText
from langevin_ppl.svm.inputs import as_points, require_square
from langevin_ppl.svm.kernels import Gram, KernelFunction, make_kernel, stored_gram

# Eigenvalues cost n³, so a fit tests at most this many rows at once.
_TESTED_ROWS = 1500


@dataclass(frozen=True, repr=False, eq=False)
class MercerCheck(PrintsAsText):
    """The result of `check_mercer`, which is true when the check passed.

    Attributes:
        symmetric: Whether K equals Kᵀ up to rounding.
        asymmetry: The largest entry of |K − Kᵀ|.
        smallest_eigenvalue: That of (K + Kᵀ)/2.
        witness: A unit vector v with vᵀKv < 0 beyond rounding, or None if there is none.
    """

    symmetric: bool
    asymmetry: float
    smallest_eigenvalue: float
    witness: np.ndarray | None

    @property
    def ok(self) -> bool:
        return self.symmetric and self.witness is None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        symmetry = "symmetric" if self.symmetric else f"not symmetric (by {self.asymmetry:.3g})"
        sign = "positive semi-definite" if self.witness is None else "not positive semi-definite"
        return (
            f"The Gram matrix is {symmetry} and {sign}: "
            f"its smallest eigenvalue is {self.smallest_eigenvalue:.4g}."
        )


def check_mercer(
    kernel: str | KernelFunction,
    X: Any,
    *,
    degree: int = 3,
    gamma: float | str = "scale",
    coef0: float = 0.0,
) -> MercerCheck:
    """Test the Gram matrix of `kernel` on the rows of `X`; with "precomputed", `X` is that matrix.

    A failure proves that the function is no kernel. A pass speaks only for these rows.

    >>> print(check_mercer("precomputed", [[1, 2], [2, 1]]))
    The Gram matrix is symmetric and not positive semi-definite: its smallest eigenvalue is -1.
    """
    X = as_points(X)
    count = X.shape[0]
    settled = make_kernel(kernel, X, np.ones(count), gamma=gamma, degree=degree, coef0=coef0)
    if kernel == "precomputed":
        X = require_square(X)
    return _check_matrix(settled.gram(X, X).block(np.arange(count)))


def require_mercer(gram: Gram, rows: np.ndarray) -> None:
    """Refuse a kernel that fails on `rows`, or on an even sample of them if they are many."""
    rows = _tested(rows)
    if not (check := _check_matrix(gram.block(rows))):
        raise _refusal(check, rows)


@dataclass(frozen=True, eq=False)
class Mended:
    """A `matrix` that meets the condition, made by taking `row_means` from rows and columns."""

    matrix: np.ndarray
    row_means: np.ndarray
    doubts: list[str]


def mend_precomputed(matrix: np.ndarray, rows: np.ndarray) -> Mended | None:
    """None if `matrix` meets the condition. If a matrix with the same dual does, return that.

    As Σαy = 0, centring a kernel changes only b. That makes a kernel of, say, minus a distance.
    """
    rows = _tested(rows)
    block = stored_gram(matrix).block(rows)
    if check := _check_matrix(block):
        return None
    means = matrix[:, rows].mean(axis=1, dtype=float)
    centred = matrix - means[:, None]
    centred -= means - means[rows].mean()
    if not check.symmetric:
        raise _refusal(check, rows)
    if again := _check_matrix(centred[np.ix_(rows, rows)]):
        return Mended(centred, means, [])
    # Rounding each entry to a whole number moves an eigenvalue by about 0.6 √n.
    ridge = -again.smallest_eigenvalue
    if (block % 1).any() or ridge > min(len(rows) ** 0.5, 0.02 * linalg.norm(block)):
        raise _refusal(check, rows)
    centred[np.diag_indices(len(centred))] += ridge
    doubt = (
        "The precomputed kernel holds whole numbers, and breaks Mercer's condition by no more than "
        f"their rounding. The fit and its certificate are for that kernel with {ridge:.3g} added "
        "to its diagonal. Give the unrounded values if you have them."
    )
    return Mended(centred, means, [doubt])


def _tested(rows: np.ndarray) -> np.ndarray:
    return rows[np.arange(min(len(rows), _TESTED_ROWS)) * len(rows) // min(len(rows), _TESTED_ROWS)]


def _refusal(check: MercerCheck, rows: np.ndarray) -> InputError:
    return InputError(
        f"The kernel breaks Mercer's condition on {len(rows)} of these rows. {check} The dual "
        "is then not concave and no fit can be certified. Use a kernel such as 'rbf', or add "
        "that eigenvalue's size to the diagonal of a symmetric precomputed matrix."
    )


def _check_matrix(matrix: np.ndarray) -> MercerCheck:
    largest = np.abs(matrix).max()
    # Values that were computed in single precision carry its rounding, whatever their type now.
    single = 0 < largest < 1e38 and np.array_equal(matrix, matrix.astype(np.float32))
    rounding = 1e-6 if single else 1e-10
    asymmetry = float(np.abs(matrix - matrix.T).max())
    values, vectors = linalg.eigh((matrix + matrix.T) / 2, subset_by_index=(0, 0))
    negative = values[0] < -rounding * linalg.norm(matrix.ravel())
    return MercerCheck(
        symmetric=bool(asymmetry <= 10 * rounding * largest),
        asymmetry=asymmetry,
        smallest_eigenvalue=float(values[0]),
        witness=vectors[:, 0] if negative else None,
    )
