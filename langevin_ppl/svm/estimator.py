"""`DualSVC`: the certified SVM as a scikit-learn classifier."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from langevin_ppl.errors import InputError, LangevinWarning, require_count, require_positive
from langevin_ppl.progress import progress_bar_for
from langevin_ppl.svm import inputs
from langevin_ppl.svm.certificate import certify, combine
from langevin_ppl.svm.driver import solve_dual
from langevin_ppl.svm.duplicates import first_copies, merge, share_out
from langevin_ppl.svm.kernels import Gram, KernelFunction, Points, make_kernel, stored_gram
from langevin_ppl.svm.mercer import mend_precomputed, require_mercer
from langevin_ppl.svm.one_vs_one import class_pairs, pair_sums, require_few_classes, slot, tally
from langevin_ppl.svm.state import DualState
from langevin_ppl.svm.subproblem import require_solver

_MOST_DECISIONS = 2**24
_thread_pools = cache(ThreadpoolController)


def _one_thread() -> AbstractContextManager[Any]:
    """The blocks are small, and the thread pools of NumPy and SciPy would fight over them."""
    return _thread_pools().limit(limits=1, user_api="blas")


class DualSVC(ClassifierMixin, BaseEstimator):
    """A support vector classifier, solved through its dual in CVXPY and certified optimal.

    It maximises Σαᵢ − ½ ΣΣ αᵢαⱼyᵢyⱼ K(xᵢ, xⱼ) subject to Σαᵢyᵢ = 0 and 0 ≤ αᵢ ≤ C, for each pair of
    classes. Names shared with scikit-learn's `SVC` mean the same, except `tol` and `max_iter`.

    Args:
        C: The price of slack. `inf` is the hard margin.
        kernel: "linear", "poly", "rbf", "sigmoid", "precomputed", or a function of two matrices.
        degree: The d of the polynomial kernel (γ x·z + coef0)ᵈ.
        gamma: The γ of that and of exp(−γ‖x − z‖²): a number, "scale" or "auto".
        coef0: The constant of the polynomial and sigmoid kernels.
        class_weight: "balanced", or a factor on C for each label.
        solver: The name of a CVXPY solver. None chooses between OSQP and Clarabel.
        tol: The duality gap, relative to the dual value, at which a fit is certified.
        max_iter: The most working-set rounds for a pair of classes. None grows with the rows.
        decision_function_shape: "ovr" for a column a class, or "ovo" for a column a pair.
        break_ties: Whether tied votes go to the more confident class, and not to the first.
        progress_bar: None shows progress after two seconds, in a terminal or a notebook.

    Attributes:
        certificate_: The `Certificate` of the fit. With several classes, of all pairs together.
        certificates_: The certificate of each pair, by (positive label, negative label).
        support_: The training rows with α > 0, grouped by class.
        dual_coef_: Their αy, of shape (classes − 1, support vectors).
        intercept_: −b, for each pair.

    >>> xor = [[1, 1], [-1, -1], [1, -1], [-1, 1]]
    >>> svc = DualSVC(C=float("inf"), kernel="poly", degree=2).fit(xor, ["a", "a", "b", "b"])
    >>> svc.predict([[2, -3]]).tolist(), svc.certificate_.ok
    (['b'], True)
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        solver: str | None = None,
        tol: float = 1e-5,
        max_iter: int | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        progress_bar: bool | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.progress_bar = progress_bar

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the dual. A row's bound is C times its sample weight and its class's weight."""
        earlier = dict(vars(self))
        try:
            with _one_thread():
                doubts = self._fit(X, y, sample_weight)
        except BaseException:
            self.__dict__ = earlier  # never half of one fit and half of another
            raise
        for doubt in doubts:
            warnings.warn(doubt, LangevinWarning, stacklevel=2)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return Σαᵢyᵢ K(xᵢ, x) − b; with several classes, see `decision_function_shape`."""
        return np.concatenate([self._scores(block) for block in self._decision_blocks(X)])

    def predict(self, X: Any) -> np.ndarray:
        """Return the label that wins most pairs."""
        winners = []
        for decisions in self._decision_blocks(X):
            votes, confidence = tally(decisions, len(self.classes_))
            winners.append(np.argmax(votes + confidence if self.break_ties else votes, axis=1))
        return self.classes_[np.concatenate(winners)]

    @property
    def coef_(self) -> np.ndarray:
        """w = Σαᵢyᵢxᵢ for each pair of classes. Only the linear kernel has it."""
        check_is_fitted(self)
        if self._normals is None:
            raise AttributeError("coef_ exists only for kernel='linear'.")
        return self._normals.copy()

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[str]:
        with inputs.as_input_errors():
            X, y = validate_data(self, X, y, **self._accepted())
            inputs.require_sortable(y)
            check_classification_targets(y)
        inputs.require_finite(X)
        if self.kernel == "precomputed":
            inputs.require_square(X)
        if self.decision_function_shape not in ("ovr", "ovo"):
            shape = self.decision_function_shape
            raise InputError(f"decision_function_shape={shape!r} is unknown. Give 'ovr' or 'ovo'.")
        weights = inputs.require_sample_weights(sample_weight, len(y))
        codes, bounds = self._encode(y, weights)
        self._kernel = make_kernel(
            self.kernel, X, weights, gamma=self.gamma, degree=self.degree, coef0=self.coef0
        )

        # As Σαy = 0, a shift changes only b, and centred features keep their digits.
        centred = self.kernel == "linear" and not sparse.issparse(X)
        centre = weights @ X / weights.sum() if centred else np.zeros(X.shape[1])
        points = X - centre if centred else X
        gram = self._kernel.gram(points, points)
        mended = None
        if self.kernel == "precomputed":
            if mended := mend_precomputed(X, np.flatnonzero(weights)):
                X, gram = mended.matrix, stored_gram(mended.matrix)
        elif not self._kernel.always_mercer:
            require_mercer(gram, np.flatnonzero(weights))
        solved = self._solve_pairs(gram, codes, bounds, first_copies(X, codes))
        if mended:
            self.intercept_ -= [mended.row_means[rows] @ signed for rows, signed in solved]
        self._store_support(X, codes, solved)
        self._normals = None
        if self.kernel == "linear":
            self._normals = np.array([points[rows].T @ signed for rows, signed in solved])
            self.intercept_ -= self._normals @ centre
        if not self._kernel.always_mercer and len(self.support_):
            require_mercer(gram, self.support_)
        return self._doubts(X) + (mended.doubts if mended else [])

    def _accepted(self) -> dict[str, Any]:
        precomputed = self.kernel == "precomputed"
        return {
            "accept_sparse": False if precomputed else "csr",
            "dtype": [np.float64, np.float32] if precomputed else np.float64,
            "ensure_all_finite": False,
        }

    def _encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's class number and bound. Rows of no weight are in class −1."""
        used = weights > 0
        codes, bounds = np.full(len(y), -1), np.zeros(len(y))
        self.classes_, codes[used] = np.unique(y[used], return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(
                f"y has only one class, {self.classes_.tolist()[0]!r}, in rows of weight above "
                "zero. Give rows from at least two classes."
            )
        require_few_classes(len(self.classes_))
        totals = np.bincount(codes[used], weights[used])
        self.class_weight_ = inputs.class_weights(self.class_weight, self.classes_, totals)
        C = inputs.require_bound(self.C)
        bounds[used] = C * weights[used] * self.class_weight_[codes[used]]
        return codes, bounds

    def _solve_pairs(
        self, gram: Gram, codes: np.ndarray, bounds: np.ndarray, originals: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the rows and the αy of each pair, and keep its certificate and intercept."""
        tol = require_positive("tol", self.tol)
        max_iter = None if self.max_iter is None else require_count("max_iter", self.max_iter)
        solver = require_solver(self.solver)
        pairs, labels = class_pairs(len(self.classes_)), self.classes_.tolist()
        solved: list[tuple[np.ndarray, np.ndarray]] = []
        self.certificates_ = {}
        self.intercept_ = np.zeros(len(pairs))
        self.n_iter_ = np.zeros(len(pairs), dtype=int)
        line = "SVM: round {n}, {elapsed}{postfix}"
        with progress_bar_for(self.progress_bar, delay=2, bar_format=line, leave=False) as bar:

            def report(state: DualState) -> None:
                pair = f"pair {len(solved) + 1} of {len(pairs)}, " if len(pairs) > 1 else ""
                gap = f"duality gap {state.relative_gap:.0e}, stopping at {tol:.0e}"
                bar.set_postfix_str(pair + gap, refresh=False)
                bar.update()

            for index, (positive, negative) in enumerate(pairs):
                rows = np.flatnonzero((codes == positive) | (codes == negative))
                distinct, groups, merged_bounds = merge(originals[rows], bounds[rows])
                state, self.n_iter_[index] = solve_dual(
                    gram.subset(distinct) if len(distinct) < len(codes) else gram,
                    np.where(codes[distinct] == positive, 1.0, -1.0),
                    merged_bounds,
                    tol=tol,
                    max_iter=max_iter,
                    solver=solver,
                    report=report,
                )
                state = share_out(state, groups, bounds[rows])
                self.intercept_[index] = -state.b
                self.certificates_[labels[positive], labels[negative]] = certify(state, rows, tol)
                solved.append((rows, state.alpha * state.y))
        self.certificate_ = combine(list(self.certificates_.values()))
        return solved

    def _store_support(
        self, X: Points, codes: np.ndarray, solved: list[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        count = len(self.classes_)
        coefficients = np.zeros((count - 1, len(codes)))
        for pair, (rows, signed) in zip(class_pairs(count), solved, strict=True):
            own = codes[rows]
            coefficients[slot(own, sum(pair) - own), rows] = signed
        support = np.flatnonzero(coefficients.any(axis=0))
        self.support_ = support[np.argsort(codes[support], kind="stable")]
        self.n_support_ = np.bincount(codes[support], minlength=count)
        # Rounding depends on the layout in memory, which must survive saving.
        self.dual_coef_ = np.ascontiguousarray(coefficients[:, self.support_])
        vectors = np.empty((0, 0)) if self.kernel == "precomputed" else X[self.support_]
        self.support_vectors_ = vectors if sparse.issparse(X) else np.ascontiguousarray(vectors)

    def _doubts(self, X: Points) -> list[str]:
        if not self.certificate_.ok:
            worst = max(each.relative_gap for each in self.certificates_.values())
            return [
                f"The fit is not certified optimal: its relative duality gap is {worst:.1e}, and "
                f"tol={self.tol:g}. {inputs.SCALING_ADVICE} Or lower C, or raise max_iter."
            ]
        if self.kernel == "poly" and (swamped := inputs.swamped_feature(X)):
            return [
                f"The polynomial kernel can hardly see some features: {swamped}. "
                + inputs.SCALING_ADVICE
            ]
        return []

    def _scores(self, decisions: np.ndarray) -> np.ndarray:
        if len(self.classes_) == 2:
            return decisions[:, 0]
        if self.decision_function_shape == "ovo":
            return decisions
        return np.add(*tally(decisions, len(self.classes_)))

    def _decision_blocks(self, X: Any) -> Iterator[np.ndarray]:
        """Each pair's decision, for so many rows at a time that memory does not grow with them."""
        check_is_fitted(self)
        if self.kernel == "precomputed":  # scikit-learn asks that NaN be named before the shape
            inputs.as_points(X, accept_sparse=False)
        with inputs.as_input_errors():
            X = validate_data(self, X, reset=False, **self._accepted())
        inputs.require_finite(X)
        rows = max(_MOST_DECISIONS // len(self.intercept_), 1)
        for start in range(0, X.shape[0], rows):
            with _one_thread():
                decisions = self._pair_decisions(X[start : start + rows])
            yield decisions

    def _pair_decisions(self, X: Points) -> np.ndarray:
        if self._normals is not None:
            return X @ self._normals.T + self.intercept_
        gram = self._kernel.gram(X, self.support_vectors_)
        places = np.arange(len(self.support_))
        columns = self.support_ if self._kernel.form == "precomputed" else places
        by_class = [
            gram.times(columns[part], self.dual_coef_.T[part])
            for part in np.split(places, np.cumsum(self.n_support_)[:-1])
        ]
        return pair_sums(by_class) + self.intercept_
