"""Explicit feature maps φ, for which a kernel is the plain product K(x, z) = φ(x)·φ(z)."""

import math
from typing import Any

import numpy as np
from scipy.special import gammaln
from sklearn.preprocessing import PolynomialFeatures

from langevin_ppl.errors import InputError, require_count, require_positive
from langevin_ppl.svm.inputs import as_points

_MOST_ENTRIES = 10**8


def lift(X: Any) -> np.ndarray:
    """Map x to (x, x²), entry by entry. A flat list is read as points on a line.

    >>> lift([-2, 3]).tolist()
    [[-2.0, 4.0], [3.0, 9.0]]
    """
    X = _as_rows(X)
    return np.hstack([X, X**2])


def polynomial_features(
    X: Any, *, degree: int = 2, gamma: float = 1.0, coef0: float = 0.0
) -> np.ndarray:
    """The map of (γ x·z + coef0)ᵈ: each monomial times the root of its multinomial coefficient.

    Pure powers come first, so (x·z)² in two dimensions gives (x₁², x₂², √2 x₁x₂).

    >>> polynomial_features([[1, 3]]).round(3).tolist()
    [[1.0, 9.0, 4.243]]
    """
    X = _as_rows(X) * math.sqrt(require_positive("gamma", gamma))
    degree = require_count("degree", degree)
    if coef0 != 0:  # a negative one has no real feature map
        X = np.column_stack([X, np.full(len(X), math.sqrt(require_positive("coef0", coef0)))])
    monomials, powers = _monomials(X, degree, degree)
    features = monomials * np.exp((gammaln(degree + 1) - gammaln(powers + 1).sum(axis=1)) / 2)
    return features[:, np.argsort(np.count_nonzero(powers, axis=1), kind="stable")]


def rbf_features(X: Any, *, gamma: float = 1.0, degree: int = 10) -> np.ndarray:
    """The map of exp(−γ‖x‖²) exp(−γ‖z‖²) Σₖ (2γ x·z)ᵏ/k!, with k up to `degree`.

    As the degree grows this converges to the RBF kernel exp(−γ‖x − z‖²), fastest near the origin.
    """
    X = _as_rows(X) * math.sqrt(2 * require_positive("gamma", gamma))
    monomials, powers = _monomials(X, 0, require_count("degree", degree, 0))
    decay = (X**2).sum(axis=1, keepdims=True)
    return monomials * np.exp(-(decay + gammaln(powers + 1).sum(axis=1)) / 2)


def _as_rows(X: Any) -> np.ndarray:
    return as_points(np.reshape(X, (-1, 1)) if np.ndim(X) == 1 else X, accept_sparse=False)


def _monomials(X: np.ndarray, lowest: int, highest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the monomials of the given degrees, and each one's exponents."""
    count = math.comb(X.shape[1] + highest, highest)
    if count * max(X.shape) > _MOST_ENTRIES:
        raise InputError(
            f"degree={highest} needs {count:,} monomials for each of {len(X):,} rows. "
            "Lower it, or use the kernel itself, which needs none."
        )
    expansion = PolynomialFeatures((lowest, highest), include_bias=lowest == 0)
    with np.errstate(over="ignore", invalid="ignore"):
        monomials = np.asarray(expansion.fit_transform(X))
    if not np.isfinite(monomials).all():
        raise InputError(f"degree={highest} overflows on these rows. Lower it, or scale them.")
    return monomials, expansion.powers_
