"""Inputs on which support vector machines built on a QP solver tend to go wrong."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics.pairwise import sigmoid_kernel
from sklearn.svm import SVC

from langevin_ppl import InputError, LangevinWarning
from langevin_ppl.svm import DualSVC

pytestmark = pytest.mark.filterwarnings("error")

X, y = make_moons(100, noise=0.2, random_state=0)
XOR = np.array([[1.0, 1], [-1, -1], [1, -1], [-1, 1]]), [0, 0, 1, 1]


@pytest.mark.parametrize("kernel", ["linear", "precomputed"])
def test_singular_gram_matrix(kernel):
    rows = X if kernel == "linear" else X @ X.T
    ours = DualSVC(kernel=kernel).fit(rows, y)
    expected = SVC(kernel="linear", tol=1e-9).fit(X, y).decision_function(X)
    np.testing.assert_allclose(ours.decision_function(rows), expected, atol=1e-5)


def test_intercept_without_a_free_support_vector_is_the_midpoint():
    svc = DualSVC(kernel="linear", C=0.001).fit([[0.0], [1], [3], [7]], [0, 0, 1, 1])
    w = 0.001 * (3 + 7 - 0 - 1)
    assert svc.certificate_.counts == {"outside": 0, "on": 0, "bound": 4}
    assert -svc.intercept_[0] == pytest.approx(((7 * w - 1) + (0 * w + 1)) / 2, abs=1e-12)


@pytest.mark.parametrize("solver", [None, "CLARABEL", "osqp", "SCS"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_only_true_support_vectors(solver, kernel):
    ours = DualSVC(kernel=kernel, solver=solver).fit(X, y)
    np.testing.assert_array_equal(ours.support_, SVC(kernel=kernel, tol=1e-9).fit(X, y).support_)


def test_xor_needs_a_kernel():
    with pytest.raises(InputError, match="not separable"):
        DualSVC(kernel="linear", C=np.inf).fit(*XOR)
    svc = DualSVC(kernel="poly", degree=2, gamma=1, C=np.inf).fit(*XOR)
    np.testing.assert_allclose(svc.decision_function(XOR[0]), [-1, -1, 1, 1])
    assert svc.certificate_.margin == pytest.approx(np.sqrt(2))


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_many_overlapping_rows_have_no_hard_margin(kernel):
    with pytest.raises(InputError, match="not separable"):
        DualSVC(kernel=kernel, C=np.inf).fit(*make_moons(2000, noise=0.3, random_state=0))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_hard_margin_in_any_unit(kernel, unit):
    points, labels = make_blobs(1200, centers=[[0, 0], [6, 6]], random_state=0)
    svc = DualSVC(kernel=kernel, C=np.inf).fit(unit * points, labels)
    assert np.min((2 * labels - 1) * svc.decision_function(unit * points)) == pytest.approx(1)


@pytest.mark.parametrize("gamma", ["scale", 1.0])
@pytest.mark.parametrize("rows", [X + np.array([1e5, 0]), X + 1e5, X * [1e5, 1]])
def test_polynomial_kernel_on_a_huge_feature_ends_and_advises_scaling(rows, gamma):
    with pytest.warns(LangevinWarning, match="Scale the features"):
        svc = DualSVC(kernel="poly", gamma=gamma).fit(rows, y)
    assert svc.n_iter_[0] <= 10


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_far_from_the_origin(kernel):
    near, far = (DualSVC(kernel=kernel, gamma=1).fit(X + shift, y) for shift in (0, 1e8))
    np.testing.assert_allclose(far.decision_function(X + 1e8), near.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("kernel", ["sigmoid", lambda A, B: np.tanh(2 * A @ B.T - 1)])
def test_indefinite_kernel_is_refused_with_its_eigenvalue(kernel):
    smallest = np.linalg.eigvalsh(sigmoid_kernel(X, gamma=2, coef0=-1))[0]
    with pytest.raises(InputError, match=f"smallest eigenvalue is {smallest:.4g}"):
        DualSVC(kernel=kernel, gamma=2, coef0=-1).fit(X, y)


def test_one_class():
    with pytest.raises(InputError, match="only one class, 'a'"):
        DualSVC().fit(X, ["a"] * len(X))


def test_nan():
    damaged = X.copy()
    damaged[7, 1] = np.nan
    with pytest.raises(InputError, match="NaN in row 7, column 1"):
        DualSVC().fit(damaged, y)


def test_a_missing_label():
    with pytest.raises(InputError, match="None among text labels"):
        DualSVC().fit(X[:3], ["a", None, "b"])


def test_string_labels():
    names = np.array(["no", "yes"])
    expected = names[DualSVC().fit(X, y).predict(X)]
    np.testing.assert_array_equal(DualSVC().fit(X, names[y]).predict(X), expected)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_duplicate_rows_with_opposite_labels(kernel):
    rows, labels = np.vstack([X, X[:10]]), np.concatenate([y, 1 - y[:10]])
    ours = DualSVC(kernel=kernel).fit(rows, labels)
    oracle = SVC(kernel=kernel, tol=1e-9).fit(rows, labels)
    np.testing.assert_allclose(ours.decision_function(X), oracle.decision_function(X), atol=1e-4)
    with pytest.raises(InputError, match="not separable"):
        DualSVC(kernel=kernel, C=np.inf).fit(rows, labels)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_identical_rows_give_the_majority(kernel):
    svc = DualSVC(kernel=kernel).fit(np.zeros((5, 2)), [0, 1, 1, 1, 0])
    assert svc.predict([[0, 0]]) == [1]
    assert svc.certificate_.dual == pytest.approx(4)
