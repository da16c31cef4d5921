"""Checks of what users hand to the SVM."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from langevin_ppl.errors import InputError, require_positive
from langevin_ppl.svm.kernels import Points

SCALING_ADVICE = "Scale the features first, for example with scikit-learn's StandardScaler."


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Raise scikit-learn's complaints about the input as `InputError`."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(" ".join(str(error).split())) from None


def as_points(X: Any, *, accept_sparse: bool = True) -> Points:
    with as_input_errors():
        sparse_format = "csr" if accept_sparse else False
        X = check_array(X, accept_sparse=sparse_format, dtype=float, ensure_all_finite=False)
    return require_finite(X)


def require_sortable(y: np.ndarray) -> None:
    if y.dtype == object and len({isinstance(label, str) for label in y.flat}) > 1:
        odd = next(label for label in y.flat if not isinstance(label, str))
        raise InputError(f"y holds {odd!r} among text labels. Drop that row, or label it in text.")


def as_signs(y: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two classes in order, and −1 or +1 for each row."""
    with as_input_errors():
        y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
    require_sortable(y)
    classes, codes = np.unique(y, return_inverse=True)
    if y.shape != (count,) or len(classes) != 2:
        raise InputError(
            f"y has shape {y.shape} and {len(classes)} classes. Give {count} labels of two classes."
        )
    return classes, 2.0 * codes - 1


def require_finite(X: Points) -> Points:
    """Return `X`, or name its first entry that is NaN, infinite, or too large to square."""
    values = X.data if sparse.issparse(X) else X
    if not float(max(-values.min(initial=0), values.max(initial=0))) < 1e150:
        entries = sparse.coo_array(X)
        first = np.flatnonzero(~(np.abs(entries.data) < np.float64(1e150)))[0]
        value = "NaN" if np.isnan(entries.data[first]) else entries.data[first]
        raise InputError(
            f"X holds {value} in row {entries.row[first]}, column {entries.col[first]} (counting "
            "from 0). Drop the row or fill it in, for example with scikit-learn's SimpleImputer."
        )
    return X


def require_square(X: Points) -> np.ndarray:
    if X.shape[0] != X.shape[1]:
        raise InputError(
            f"A precomputed kernel must be a square matrix, but X has shape {X.shape}. "
            "Give K(xᵢ, xⱼ) for every pair of training rows."
        )
    return X.toarray() if sparse.issparse(X) else X


def require_bound(C: Any) -> float:
    if isinstance(C, bool) or not isinstance(C, int | float | np.number) or not C > 0:
        raise InputError(f"C={C!r} cannot be used. Give a number above 0, or inf for no slack.")
    return float(C)


def require_sample_weights(sample_weight: Any, count: int) -> np.ndarray:
    with as_input_errors():
        weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=float)
    if weights.shape not in ((), (count,)):
        raise InputError(
            f"sample_weight has shape {weights.shape}. Give {count} weights, one a row."
        )
    bad = weights[~((weights >= 0) & (weights < math.inf))]
    if bad.size:
        raise InputError(f"sample_weight holds {bad[0]}. Give finite weights of 0 or more.")
    if not weights.any():
        raise InputError("Every sample weight is zero. Give some rows a weight above zero.")
    return np.broadcast_to(weights, count)


def class_weights(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return each class's factor on C, given the total sample weight of each."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (len(classes) * totals)
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, dict):
        raise InputError(
            f"class_weight={class_weight!r} cannot be used. Give 'balanced' or {{label: weight}}."
        )
    labels = classes.tolist()
    # A fold of a cross-validation may lack a class, so extra labels alone are no mistake.
    unknown = [label for label in class_weight if label not in labels]
    if unknown and not all(label in class_weight for label in labels):
        raise InputError(f"class_weight names {unknown[0]!r}. Use labels from {labels}.")
    return np.array(
        [
            require_positive(f"class_weight[{label!r}]", class_weight.get(label, 1.0))
            for label in labels
        ]
    )


def swamped_feature(X: Points) -> str | None:
    """Describe a feature whose variation is tiny beside the largest value in `X`, if any."""
    low, high = X.min(axis=0), X.max(axis=0)
    if sparse.issparse(X):
        low, high = low.toarray().ravel(), high.toarray().ravel()
    size, spread = np.maximum(-low, high), np.where(high > low, high - low, np.inf)
    if size.max() < 1000 * spread.min() or size.max() < 1000:
        return None
    return (
        f"feature {size.argmax()} reaches {size.max():.3g} while feature {spread.argmin()} "
        f"varies by only {spread.min():.3g}"
    )
