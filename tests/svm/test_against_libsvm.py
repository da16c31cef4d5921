"""The fitted model against scikit-learn's SVC at a tight tolerance."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.metrics.pairwise import laplacian_kernel, pairwise_kernels, rbf_kernel
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from langevin_ppl.svm import DualSVC

pytestmark = pytest.mark.filterwarnings("error")


def breast_cancer():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    return scale(X), y


def digits():
    return datasets.load_digits(return_X_y=True)


def moons(rows=500):
    return datasets.make_moons(rows, noise=0.25, random_state=0)


def wine():
    X, y = datasets.load_wine(return_X_y=True)
    return scale(X), y


def libsvm_dual(svc):
    """The sum over pairs of Σα − ½ αᵀQα, from libsvm's coefficients."""
    K = pairwise_kernels(
        svc.support_vectors_, metric=svc.kernel, filter_params=True, gamma=svc._gamma, coef0=0
    )
    owner = np.repeat(np.arange(len(svc.classes_)), svc.n_support_)
    total = 0.0
    for i, j in combinations(range(len(svc.classes_)), 2):
        signed = (owner == i) * svc.dual_coef_[j - 1] + (owner == j) * svc.dual_coef_[i]
        total += np.abs(signed).sum() - signed @ K @ signed / 2
    return total


def fit_both(X, y, sample_weight=None, **options):
    ours = DualSVC(**options).fit(X, y, sample_weight)
    assert ours.certificate_.ok
    return ours, SVC(tol=1e-8, **options).fit(X, y, sample_weight)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("load", [breast_cancer, digits, moons])
def test_dual_value_and_predictions(load, kernel):
    X, y = load()
    ours, oracle = fit_both(X[::2], y[::2], kernel=kernel)
    assert ours.certificate_.dual == pytest.approx(libsvm_dual(oracle), rel=1e-5)
    assert np.mean(ours.predict(X) == oracle.predict(X)) >= 0.995


@pytest.mark.parametrize(
    ("X", "y", "options"),
    [
        (*moons(3000), {}),
        (*moons(3000), {"kernel": "linear"}),
        (*datasets.make_classification(2000, random_state=0), {"C": 10}),
        (*datasets.make_classification(1600, 80, random_state=0), {"kernel": "linear", "C": 0.01}),
    ],
    ids=["low rank", "few features", "many free", "many features"],
)
def test_working_sets_from_a_coarse_start(X, y, options):
    ours, oracle = fit_both(X, y, **options)
    assert ours.certificate_.dual == pytest.approx(libsvm_dual(oracle), rel=1e-5)
    np.testing.assert_allclose(ours.decision_function(X), oracle.decision_function(X), atol=3e-3)


@pytest.mark.parametrize("load", [breast_cancer, wine])
@pytest.mark.parametrize("shape", ["ovr", "ovo"])
def test_attributes_have_the_layout_and_signs_of_svc(load, shape):
    X, y = load()
    ours, oracle = fit_both(X, y, kernel="linear", C=0.1, decision_function_shape=shape)
    for name in ("classes_", "support_", "n_support_", "support_vectors_"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(oracle, name))
    for name in ("dual_coef_", "coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(oracle, name), atol=1e-4)
    np.testing.assert_allclose(ours.decision_function(X), oracle.decision_function(X), atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"},
        {"class_weight": {0: 5.0}},
        {"gamma": "auto", "C": 100},
        {"kernel": "poly", "degree": 2, "coef0": 1.0},
        {"kernel": laplacian_kernel},
    ],
)
def test_options(options):
    X, y = wine()
    ours, oracle = fit_both(X, y, **options)
    np.testing.assert_allclose(ours.decision_function(X), oracle.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("break_ties", [False, True])
def test_tied_votes(break_ties):
    X, y = datasets.make_blobs(60, centers=4, cluster_std=5, random_state=0)
    ours, oracle = fit_both(X, y, kernel="linear", break_ties=break_ties)
    grid = np.random.default_rng(0).uniform(-20, 20, (2000, 2))
    assert np.mean(ours.predict(grid) == oracle.predict(grid)) >= 0.999


def test_sample_weights():
    X, y = moons(300)
    weights = np.random.default_rng(0).uniform(0.1, 5, len(y))
    ours, oracle = fit_both(X, y, weights, gamma=1.0)
    np.testing.assert_allclose(ours.decision_function(X), oracle.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_precomputed(dtype):
    X, y = wine()
    K = rbf_kernel(X[:, :2].astype(dtype), X[::2, :2].astype(dtype))
    ours, oracle = fit_both(K[::2], y[::2], kernel="precomputed")
    np.testing.assert_allclose(ours.decision_function(K), oracle.decision_function(K), atol=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_sparse_rows(kernel):
    X = sparse.random(250, 300, density=0.05, format="csr", random_state=0)
    y = X @ np.random.default_rng(0).normal(size=300) > 0
    ours, oracle = fit_both(X, y, kernel=kernel)
    for rows in (X, X.toarray()):
        np.testing.assert_allclose(
            ours.decision_function(rows), oracle.decision_function(X), atol=1e-4
        )


def test_a_table_of_repeated_rows():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (1500, 3)).astype(float)
    y = X.sum(axis=1) + rng.normal(size=len(X)) > 3
    ours, oracle = fit_both(X, y, C=0.1)
    assert ours.certificate_.dual == pytest.approx(libsvm_dual(oracle), rel=1e-5)
    assert ours.certificate_.counts["on"] <= 27
