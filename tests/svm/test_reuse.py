"""Tuning, saving, predicting again and reporting."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_moons
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix
from sklearn.metrics.pairwise import euclidean_distances, laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator
from typer.testing import CliRunner

from langevin_ppl import InputError, LangevinWarning, load, save, write_report
from langevin_ppl.cli import app
from langevin_ppl.svm import DualSVC, fit_svm
from langevin_ppl.svm.validation import held_out_rows

IRIS, SPECIES = load_iris(return_X_y=True)
PINNED = Path(__file__).with_name("fit_format_1.nc")


def flowers():
    table = pd.DataFrame(IRIS * [1, 1, 100, 1], columns=["a", "b", "c", "d"])
    table["site"] = np.resize(["north", "south"], len(table))
    table["kind"] = np.array(["<b>one", "two", "$three$"])[SPECIES]
    return table


def matrix(table):
    return np.hstack([table[["a", "b", "c", "d"]], pd.get_dummies(table["site"])]).astype(float)


def libsvm(**options):
    scaler = (preprocessing.StandardScaler(), [0, 1, 2, 3])
    columns = make_column_transformer(scaler, remainder="passthrough")
    return make_pipeline(columns, SVC(tol=1e-8, **options))


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flowers().to_csv("t.csv", index=False)
    return lambda *words: CliRunner().invoke(app, list(words))


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_tuning_agrees_with_a_grid_search_over_svc(kernel):
    table = flowers()[50:]
    fit = fit_svm(table, "kind", kernel=kernel, tune=True, seed=3)
    X, y = matrix(table), table["kind"].to_numpy(str)
    held = held_out_rows(y, 0.25, 3)
    grid = {f"svc__{name}": fit.tuning.table[name].unique() for name in fit.tuning.best}
    folds = StratifiedKFold(5, shuffle=True, random_state=3)
    oracle = GridSearchCV(libsvm(kernel=kernel), grid, cv=folds).fit(X[~held], y[~held])
    np.testing.assert_allclose(fit.tuning.table["score"], oracle.cv_results_["mean_test_score"])
    assert {f"svc__{name}": x for name, x in fit.tuning.best.items()} == oracle.best_params_
    np.testing.assert_array_equal(fit.confusion, confusion_matrix(y[held], oracle.predict(X[held])))
    assert fit.predict(table).tolist() == oracle.best_estimator_.fit(X, y).predict(X).tolist()


def test_tuning_never_sees_the_held_out_rows():
    table = flowers()[50:]
    spoilt = table.copy()
    spoilt.loc[held_out_rows(table["kind"].to_numpy(str), 0.25, 0), ["a", "d"]] *= -50
    clean, other = (fit_svm(x, "kind", tune=True, C=1).tuning for x in (table, spoilt))
    assert list(clean.best) == ["gamma"]
    pd.testing.assert_frame_equal(clean.table, other.table)


def test_tuning_says_when_candidates_fail():
    table = flowers()[50:]
    with pytest.warns(LangevinWarning):
        tuning = fit_svm(table, "kind", C=1, tol=1e-300, tune=True).tuning
    assert "scored on uncertified fits" in tuning.notes[-1]
    with pytest.raises(InputError, match="Mercer"):
        fit_svm(table, "kind", kernel="sigmoid", coef0=1, C=1, tune=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": True, "C": 1, "gamma": 1}, "nothing left to tune"),
        ({"tune": True, "holdout": 0.99}, "at least two rows each"),
        ({"tune": True, "gamma": "wide"}, "gamma='wide'"),
        ({"cost": 1}, "no option 'cost'"),
        ({"kernel": "precomputed"}, "not a kernel"),
        ({"holdout": "half"}, "not a share"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        fit_svm(flowers(), "kind", **options)


def test_labels_come_back_as_the_table_had_them():
    table = flowers().assign(kind=np.array([10, 2, 3])[SPECIES]).set_axis(np.arange(150) % 7)
    fit = fit_svm(table, "kind", class_weight={10: 2})
    assert fit.model[-1].class_weight_.tolist() == [2, 1, 1]
    assert (fit.predict(table) == table["kind"]).mean() > 0.9
    blanks = table.assign(a=np.where(np.arange(150) == 1, np.nan, table["a"]))
    assert np.flatnonzero(fit.predict(blanks).isna()).tolist() == [1]


def test_weights_are_those_of_svc_in_either_unit():
    table = flowers()
    fit = fit_svm(table, "kind", kernel="linear")
    oracle = libsvm(kernel="linear", decision_function_shape="ovo").fit(
        matrix(table), table["kind"]
    )
    np.testing.assert_allclose(fit.weights().iloc[1:].T, oracle[-1].coef_, atol=1e-4)
    raw = fit.weights(scaled=False).to_numpy()
    expected = oracle.decision_function(matrix(table))
    np.testing.assert_allclose(raw[0] + matrix(table) @ raw[1:], expected, atol=1e-3)


FRAME = pd.DataFrame(IRIS, columns=list("abcd"))
SCALERS = [getattr(preprocessing, f"{x}Scaler") for x in ("Standard", "MinMax", "MaxAbs", "Robust")]


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (DualSVC(class_weight={0: 2}, decision_function_shape="ovo"), IRIS, SPECIES),
        (DualSVC(kernel="linear"), FRAME, pd.Series(SPECIES).map("abc".__getitem__)),
        (DualSVC(kernel="poly", C=np.inf, coef0=1), np.asfortranarray(IRIS), SPECIES == 0),
        (DualSVC(), sparse.csr_matrix(IRIS), SPECIES),
        (DualSVC(kernel="precomputed"), rbf_kernel(IRIS), SPECIES),
        (make_pipeline(*(scaler() for scaler in SCALERS), DualSVC()), FRAME, SPECIES),
        (make_pipeline(SCALERS[0](), DualSVC()).set_output(transform="pandas"), FRAME, SPECIES),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_saved_model_predicts_exactly_as_the_fitted_one(model, X, y, tmp_path):
    save(model.fit(X, y), tmp_path / "svm.nc")
    loaded = load(tmp_path / "svm.nc")
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert loaded.predict(X).tolist() == model.predict(X).tolist()
    ours, theirs = (x if isinstance(x, DualSVC) else x[-1] for x in (loaded, model))
    assert ours.get_params() == theirs.get_params()
    assert list(ours.certificates_) == list(theirs.certificates_)
    np.testing.assert_equal(vars(ours.certificate_), vars(theirs.certificate_))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DualSVC(kernel=laplacian_kernel), "holds no code"),
        (make_pipeline(PCA(2), DualSVC()), "a PCA, cannot be saved"),
        (make_pipeline(SVC()), "Use a DualSVC"),
    ],
)
def test_what_needs_code_is_not_saved(model, message, tmp_path):
    with pytest.raises(InputError, match=message):
        save(model.fit(IRIS, SPECIES), tmp_path / "svm.nc")
    with pytest.raises(InputError, match="not been fitted"):
        save(DualSVC(), tmp_path / "svm.nc")
    assert not list(tmp_path.iterdir())


def test_the_pinned_file_predicts_as_libsvm_does():
    fit, table = load(PINNED), flowers()
    oracle = libsvm(**fit.tuning.best).fit(matrix(table[::3]), table["kind"][::3])
    assert fit.predict(table).tolist() == oracle.predict(matrix(table)).tolist()
    assert fit.ok
    assert "Tuning chose" in str(fit)


def test_a_damaged_file_is_refused(tmp_path):
    content, path = PINNED.read_bytes(), tmp_path / "svm.nc"
    svc = load(PINNED).model[-1]
    places = [content.index(x.tobytes()) for x in (svc.dual_coef_, svc.intercept_)]
    places.append(content.index(b"north"))
    flipped = [content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :] for i in places]
    for damaged in (content[: len(content) // 2], *flipped):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            load(path)


def test_the_command_saves_and_predict_reads_it(cli):
    new = flowers().iloc[::10, ::-1].copy()
    new.iloc[1, 2] = np.nan
    new.to_csv("new.csv", index=False)
    first = cli("svm", "t.csv", "--target", "kind", "--save", "m.nc", "--predict", "new.csv")
    again = cli("predict", "m.nc", "new.csv")
    assert (first.exit_code, again.exit_code, again.stdout) == (0, 0, first.stdout)
    assert pd.read_csv(io.StringIO(again.stdout))["prediction"].isna().sum() == 1
    assert str(load("m.nc")) in first.stderr
    assert json.loads(cli("predict", "m.nc", "new.csv", "--json").stdout)["predictions"][1] is None


def test_predict_takes_an_estimator_saved_in_python(cli):
    FRAME.to_csv("plain.csv", index=False)
    FRAME.iloc[:, ::-1].to_csv("reversed.csv", index=False)
    for X, name in ((FRAME, "reversed.csv"), (IRIS, "plain.csv")):
        save(svc := DualSVC().fit(X, SPECIES), "m.nc")
        result = json.loads(cli("predict", "m.nc", name, "--json").stdout)
        assert result["predictions"] == svc.predict(X).tolist()
    assert "4 unnamed columns" in cli("predict", "m.nc", "t.csv").stderr


def test_an_uncertified_model_stays_distrusted(cli):
    X, y = make_moons(1000, noise=0.3, random_state=0)
    with pytest.warns(LangevinWarning):
        save(DualSVC(max_iter=1).fit(pd.DataFrame(X, columns=["a", "b"]), y), "m.nc")
    result = cli("predict", "m.nc", "t.csv")
    assert result.exit_code == 3
    assert "NOT certified" in result.stderr


def test_the_command_prints_what_an_analyst_needs(cli):
    words = ["svm", "t.csv", "--target", "kind", "--kernel", "linear", "--tune"]
    printed = cli(*words).stdout
    for part in (
        "Tuning chose C =",
        "sums over 3 pairs",
        "site[north]",
        "Confusion matrix of the h",
    ):
        assert part in printed
    record = json.loads(cli(*words, "--json").stdout)
    assert record["C"] == record["tuning"]["best"]["C"]
    assert sum(sum(row.values()) for row in record["confusion"].values()) == 36
    assert "training rows" in cli(*words[:-1], "--holdout", "0").stdout


@pytest.mark.parametrize("features", [["a"], ["a", "c"], None])
def test_report(features, tmp_path):
    write_report(
        fit_svm(flowers(), "kind", features=features, kernel="linear"), tmp_path / "r.html"
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    for part in ("Verdict: OK", "Confusion matrix", "Boundary", "Weights", "duality gap"):
        assert part in page
    assert "<b>one" not in page
    assert ("slice through 6 dimensions" in page) == (features is None)


def test_reports_of_a_loaded_fit_and_of_an_estimator(tmp_path):
    for result, part in ((load(PINNED), "gamma = "), (DualSVC().fit(IRIS, SPECIES), "no rows")):
        write_report(result, tmp_path / "r.html")
        assert part in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.slow
def test_saving_reporting_and_predicting_load_no_jax(cli):
    code = """
import sys
from typer.testing import CliRunner
from langevin_ppl.cli import app
for words in ("svm t.csv --target kind --save m.nc --report r.html", "predict m.nc t.csv"):
    assert CliRunner().invoke(app, words.split()).exit_code == 0
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The precomputed kernel holds whole numbers")
def test_scikit_learn_accepts_a_precomputed_kernel():
    results = check_estimator(DualSVC(kernel="precomputed"), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.filterwarnings("error")
def test_a_kernel_that_is_valid_once_centred():
    K = -euclidean_distances(IRIS, IRIS[::2])
    ours, oracle = (
        kind(kernel="precomputed", tol=1e-8, decision_function_shape="ovo").fit(
            K[::2], SPECIES[::2]
        )
        for kind in (DualSVC, SVC)
    )
    np.testing.assert_allclose(ours.decision_function(K), oracle.decision_function(K), atol=1e-4)


def test_only_rounding_to_whole_numbers_is_mended_and_never_silently():
    with pytest.warns(LangevinWarning, match="added to its diagonal"):
        assert DualSVC(kernel="precomputed").fit(np.round(IRIS @ IRIS.T), SPECIES).certificate_.ok
    for K, y in (([[1, 2], [2, 1]], [0, 1]), (np.round(IRIS @ IRIS.T) / 2, SPECIES)):
        with pytest.raises(InputError, match="Mercer"):
            DualSVC(kernel="precomputed").fit(K, y)


def test_compiled_problems_carry_nothing_between_fits_or_threads():
    def decisions(C):
        return DualSVC(C=C).fit(IRIS, SPECIES).decision_function(IRIS)

    costs = [0.1, 1, 10, 100] * 2
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(decisions, costs)), [*map(decisions, costs)])
