"""The primal, the feature maps, Mercer's condition and the general KKT check."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel, sigmoid_kernel

from langevin_ppl import InputError, svm

pytestmark = pytest.mark.filterwarnings("error")

POINTS = np.random.default_rng(0).uniform(-1, 1, (30, 3))


@pytest.mark.parametrize(("C", "spread"), [(0.5, 3.0), (np.inf, 0.5)])
def test_primal_and_dual_meet(C, spread):
    X, y = make_blobs(80, centers=[[0, 0], [4, 3]], cluster_std=spread, random_state=0)
    primal, dual = svm.solve_primal(X, y, C=C), svm.DualSVC(kernel="linear", C=C).fit(X, y)
    assert primal.value == pytest.approx(dual.certificate_.dual, rel=1e-6)
    assert primal.b == pytest.approx(-dual.intercept_[0], abs=1e-5)
    np.testing.assert_allclose(primal.w, dual.dual_coef_[0] @ dual.support_vectors_, atol=1e-5)
    np.testing.assert_allclose(primal.w, (primal.alpha * (2 * y - 1)) @ X, atol=1e-5)


def test_primal_refusals():
    with pytest.raises(InputError, match="not separable"):
        svm.solve_primal([[0], [1], [2]], [0, 1, 0], C=np.inf)
    with pytest.raises(InputError, match="3 classes"):
        svm.solve_primal([[0], [1], [2]], [0, 1, 2])


def test_the_textbook_maps():
    np.testing.assert_array_equal(svm.lift([2, -3]), [[2, 4], [-3, 9]])
    np.testing.assert_allclose(svm.polynomial_features([[2, 3]]), [[4, 9, 6 * np.sqrt(2)]])


@pytest.mark.parametrize("degree", [1, 2, 5])
@pytest.mark.parametrize("coef0", [0, 1.5])
def test_polynomial_map_gives_its_kernel(degree, coef0):
    options = {"degree": degree, "gamma": 0.7, "coef0": coef0}
    features = svm.polynomial_features(POINTS, **options)
    expected = polynomial_kernel(POINTS, **options)
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-12)


def test_rbf_series_converges():
    maps = [svm.rbf_features(POINTS, gamma=0.5, degree=degree) for degree in (0, 4, 8, 20)]
    errors = [np.abs(each @ each.T - rbf_kernel(POINTS, gamma=0.5)).max() for each in maps]
    assert np.all(np.diff(errors) < 0)
    assert errors[-1] < 1e-10


def test_a_map_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match="monomials"):
        svm.rbf_features(np.ones((5, 100)), degree=10)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", rbf_kernel])
def test_true_kernels_pass_mercer(kernel):
    check = svm.check_mercer(kernel, POINTS)
    assert check.ok
    assert check.witness is None


def test_the_witness_proves_a_failure():
    check = svm.check_mercer("sigmoid", POINTS, gamma=3, coef0=-1)
    K = sigmoid_kernel(POINTS, gamma=3, coef0=-1)
    assert not check
    assert check.smallest_eigenvalue == pytest.approx(np.linalg.eigvalsh(K)[0])
    assert check.witness @ K @ check.witness == pytest.approx(check.smallest_eigenvalue)


def test_asymmetry_fails_mercer():
    check = svm.check_mercer("precomputed", [[2, 1], [0, 2]])
    assert (check.ok, check.symmetric, check.asymmetry) == (False, False, 1)


def smallest_example():
    x = cp.Variable(2, name="x")
    return x, cp.Problem(cp.Minimize(cp.sum_squares(x)), [cp.sum(x) >= 2, x[0] - x[1] <= 1])


def test_kkt_multipliers_and_active_constraints():
    report = svm.check_kkt(smallest_example()[1])
    assert report.ok
    np.testing.assert_allclose(report.point["x"], [1, 1])
    np.testing.assert_allclose(report.multipliers, [2, 0], atol=1e-8)
    assert list(report.active) == [True, False]


@pytest.mark.parametrize(
    ("point", "broken"),
    [
        ([1.2, 0.8], "stationarity"),
        ([0.5, 0.5], "primal_feasibility"),
        ([2, 2], "complementary_slackness"),
    ],
)
def test_kkt_fails_away_from_the_optimum(point, broken):
    x, problem = smallest_example()
    problem.solve()
    x.value = np.array(point)
    report = svm.check_kkt(problem)
    assert not report.ok
    assert getattr(report.residuals, broken) > 0.1
    np.testing.assert_array_equal(x.value, point)


def convex_problems():
    x, positive = cp.Variable(3), cp.Variable(3, nonneg=True)
    M, S = cp.Variable((2, 3)), cp.Variable((2, 2), symmetric=True)
    target = np.array([3.0, -2.0, 0.1])
    distance = cp.sum_squares(x - target)
    return {
        "maximum and equality": (cp.Maximize(cp.sum(cp.entr(x))), [cp.sum(x) == 1, x[0] <= 0.2]),
        "linear": (cp.Minimize(target @ x), [x >= -1, x <= 2]),
        "kink": (cp.Minimize(distance + cp.norm1(x)), []),
        "largest entry": (cp.Minimize(distance), [cp.norm_inf(x) <= 1]),
        "ball": (cp.Maximize(target @ x), [cp.norm(x) <= 1]),
        "declared sign": (cp.Minimize(cp.sum_squares(positive - target)), []),
        "matrix": (cp.Minimize(cp.sum_squares(M - POINTS[:2])), [M >= 0, cp.sum(M, axis=1) == 1]),
        "semidefinite": (cp.Minimize(cp.trace(S)), [S >> 0, S[0, 1] == 1]),
    }


@pytest.mark.parametrize("name", list(convex_problems()))
def test_kkt_tells_the_optimum_from_a_point_beside_it(name):
    problem = cp.Problem(*convex_problems()[name])
    report = svm.check_kkt(problem)
    assert report.ok, report
    (variable,) = problem.variables()
    variable.value = variable.value + 0.05
    assert not svm.check_kkt(problem).ok


def test_kkt_refusals():
    x = cp.Variable()
    with pytest.raises(InputError, match="convex"):
        svm.check_kkt(cp.Problem(cp.Maximize(x**2)))
    with pytest.raises(InputError, match="infeasible"):
        svm.check_kkt(cp.Problem(cp.Minimize(x), [x >= 1, x <= 0]))
