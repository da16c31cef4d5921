import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_iris, make_moons
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from langevin_ppl import InputError, LangevinWarning
from langevin_ppl.svm import DualSVC

X, y = make_moons(120, noise=0.25, random_state=0)


def test_scikit_learn_accepts_the_estimator():
    results = check_estimator(DualSVC(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_grid_search_over_a_pipeline_scores_as_svc_does():
    scores = []
    for svc in (DualSVC(), SVC(tol=1e-8)):
        grid = {f"{type(svc).__name__.lower()}__C": [0.1, 10]}
        search = GridSearchCV(make_pipeline(StandardScaler(), svc), grid, cv=3).fit(X, y)
        scores.append(search.cv_results_["mean_test_score"])
    np.testing.assert_allclose(*scores)


def test_cross_validation_slices_a_precomputed_kernel():
    scores = cross_val_score(DualSVC(kernel="precomputed"), rbf_kernel(X, gamma=1), y, cv=3)
    np.testing.assert_allclose(scores, cross_val_score(DualSVC(gamma=1), X, y, cv=3))


@pytest.mark.parametrize("seed", range(12))
def test_certificate_can_be_recomputed_from_the_public_attributes(seed):
    rng = np.random.default_rng(seed)
    rows, C = rng.integers(5, 300), 10 ** rng.uniform(-4, 3)
    points = rng.normal(size=(rows, rng.integers(1, 6))).round(rng.integers(0, 3))
    signs = np.where(np.argsort(points[:, 0] + rng.normal(size=rows)).argsort() < rows / 3, -1, 1)
    bounds = C * rng.integers(1, 4, rows)
    svc = DualSVC(C=C, gamma=0.5).fit(points, signs, bounds / C)

    signed = svc.dual_coef_[0]
    norm = signed @ rbf_kernel(svc.support_vectors_, gamma=0.5) @ signed
    margins = signs * svc.decision_function(points)
    certificate = svc.certificate_
    assert certificate.ok
    assert certificate.dual == pytest.approx(np.abs(signed).sum() - norm / 2)
    assert certificate.primal == pytest.approx(norm / 2 + bounds @ (1 - margins).clip(0))
    assert certificate.margin == pytest.approx(norm**-0.5, rel=1e-4)
    assert abs(signed.sum()) <= 1e-9 * np.abs(signed).sum()
    assert np.all((certificate.alpha >= 0) & (certificate.alpha <= bounds * (1 + 1e-12)))
    assert np.all(margins[certificate.positions == "outside"] >= 1 - 1e-3)
    assert np.all(np.abs(margins[certificate.positions == "on"] - 1) <= 1e-3)
    assert np.all(margins[certificate.positions == "bound"] <= 1 + 1e-3)


def test_a_fit_cut_short_is_not_certified_and_still_brackets_the_optimum():
    points, labels = make_moons(1000, noise=0.3, random_state=0)
    with pytest.warns(LangevinWarning, match="not certified"):
        short = DualSVC(max_iter=1).fit(points, labels).certificate_
    assert not short.ok
    assert "NOT certified" in str(short)
    assert short.dual < DualSVC().fit(points, labels).certificate_.dual < short.primal


def test_each_pair_of_classes_has_its_certificate():
    points, labels = load_iris(return_X_y=True)
    svc = DualSVC(gamma=1).fit(points, labels)
    alone = DualSVC(gamma=1).fit(points[50:], labels[50:]).certificate_
    assert list(svc.certificates_) == [(0, 1), (0, 2), (1, 2)]
    assert svc.certificates_[1, 2].dual == pytest.approx(alone.dual)
    np.testing.assert_array_equal(svc.certificates_[1, 2].rows, np.arange(50, 150))


def test_cvxpy_solves_it(monkeypatch):
    """With the exact finish taken away, the solver's own answer is already near the optimum."""
    exact = DualSVC().fit(X, y).certificate_.dual
    for module in ("subproblem", "working_set", "driver"):
        monkeypatch.setattr(f"langevin_ppl.svm.{module}.polish", lambda state, **_: state)
    rough = DualSVC(solver="CLARABEL", tol=1e-3).fit(X, y)
    assert rough.certificate_.dual == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C=0"),
        ({"C": np.nan}, "C=nan"),
        ({"C": "1"}, "C='1'"),
        ({"kernel": "gauss"}, "kernel='gauss'"),
        ({"kernel": lambda a, b: 1.0}, "two matrices"),
        ({"kernel": lambda a, b: np.nan * (a @ b.T)}, "NaN"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": "poly", "degree": 400, "gamma": 9}, "overflows"),
        ({"gamma": -1}, "gamma=-1"),
        ({"gamma": "wide"}, "gamma='wide'"),
        ({"degree": 1.5}, "degree=1.5"),
        ({"coef0": None}, "coef0=None"),
        ({"solver": "nothing"}, "solver='nothing'"),
        ({"solver": "SCIPY"}, "quadratic"),
        ({"tol": 0}, "tol=0"),
        ({"max_iter": 0}, "max_iter=0"),
        ({"class_weight": {"1": 2}}, "names '1'"),
        ({"class_weight": {1: -2}}, "above 0"),
        ({"decision_function_shape": "all"}, "'ovr' or 'ovo'"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(InputError, match=message):
        DualSVC(**options).fit(X, y)


def test_a_refused_fit_keeps_the_earlier_one():
    svc = DualSVC().fit(X, y)
    before = svc.predict(X)
    with pytest.raises(InputError, match="sample_weight holds -1"):
        svc.fit(X[:, :1], y + 5, sample_weight=-np.ones(len(y)))
    np.testing.assert_array_equal(svc.predict(X), before)


def test_progress_goes_to_stderr_when_asked(capfd):
    DualSVC().fit(X, y)
    assert capfd.readouterr() == ("", "")
    DualSVC(progress_bar=True).fit(X, y)
    out, err = capfd.readouterr()
    assert (out, "SVM: round" in err) == ("", True)


@pytest.mark.slow
def test_the_svm_loads_neither_jax_nor_matplotlib():
    code = (
        "import sys; from langevin_ppl.svm import DualSVC; DualSVC().fit([[0], [1]], [0, 1]);"
        "print({'jax', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
