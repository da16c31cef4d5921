import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC
from typer.testing import CliRunner

from langevin_ppl.cli import app
from langevin_ppl.svm import fit_svm
from langevin_ppl.svm.validation import held_out_rows


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = make_moons(120, noise=0.15, random_state=0)
    table = pd.DataFrame({"$a_$": X[:, 0], "mass (g)": 4000 + 500 * X[:, 1]})
    table["site"] = np.resize(["north", "south", "west"], len(y))
    table["kind"] = np.array(["=low", "_high"])[y]
    table.to_csv("train.csv", index=False)
    return table


def run(*arguments):
    return CliRunner().invoke(app, ["svm", "train.csv", "--target", "kind", *arguments])


def test_prints_certificate_and_accuracy(table):
    result = run()
    assert (result.exit_code, result.stderr) == (0, "")
    for words in ("Certified optimal", "duality gap", "Held-out accuracy", "on 30 rows"):
        assert words in result.stdout
    assert result.stdout.startswith("Held-out accuracy") and "AUC" in result.stdout.split("\n\n")[0]


def test_json_agrees_with_svc_on_scaled_numbers_and_indicators(table):
    result = json.loads(run("--json", "--predict", "train.csv", "-C", "3").stdout)
    X = np.hstack([scale(table.iloc[:, :2]), pd.get_dummies(table["site"])])
    oracle = SVC(C=3, tol=1e-8).fit(X, table["kind"])
    assert result["predictions"] == oracle.predict(X).tolist()
    np.testing.assert_allclose(
        result["scores"]["score[_high]"], oracle.decision_function(X), atol=1e-4
    )
    assert result["support_vectors"] == len(oracle.support_)
    low, high = result["held_out"]["interval"]
    assert result["held_out"]["baseline"] < low < result["held_out"]["accuracy"] <= high


@pytest.mark.parametrize("target", ["kind", "site"])
def test_the_auc_and_the_scores_are_those_of_libsvm(table, target):
    X, y = table.iloc[:, :2], table[target].to_numpy(str)
    fit = fit_svm(table, target, features=list(X), decision_function_shape="ovo")
    held, oracle = held_out_rows(y, 0.25, 0), make_pipeline(StandardScaler(), SVC(tol=1e-8))
    scores = np.atleast_2d(oracle.fit(X[~held], y[~held]).decision_function(X[held]).T)
    pairs = zip(oracle.classes_[-len(scores) :], scores, strict=True)
    areas = [np.mean(x[y[held] == label, None] > x[y[held] != label]) for label, x in pairs]
    assert fit.held_out.auc == pytest.approx(np.mean(areas))
    found = fit.scores(X.mask(X.eq(X.iloc[0])))
    assert found.iloc[0].isna().all()
    np.testing.assert_allclose(
        found[1:].squeeze(), oracle.fit(X, y).decision_function(X[1:]), atol=1e-4
    )


def test_held_out_rows_are_not_trained_on(table):
    table["kind"] = np.random.default_rng(0).permutation(table["kind"])
    table.to_csv("train.csv", index=False)
    result = json.loads(run("--json", "--gamma", "100", "-C", "1000").stdout)
    assert result["held_out"]["accuracy"] < 0.5 + 3 * np.sqrt(0.25 / 30)


def test_predicted_rows_keep_their_place_and_labels_stay_text(table):
    new = table.iloc[:6, [2, 1, 0]].copy()
    new.iloc[1, 1] = np.nan
    new.to_csv("new.csv", index=False)
    result = run("--predict", "new.csv")
    predictions = pd.read_csv(io.StringIO(result.stdout))["prediction"]
    assert predictions.isna().tolist() == [False, True, False, False, False, False]
    assert set(predictions.dropna()) == {"'=low", "_high"}
    assert "Certified optimal" in result.stderr
    assert run("--predict", "new.csv", "--output", "out.csv").exit_code == 0
    assert pd.read_csv("out.csv")["prediction"].equals(predictions)


def test_blank_cells_count_only_in_used_columns(table):
    table.loc[:4, "site"] = None
    table.to_csv("train.csv", index=False)
    assert "Dropped 5 of 120 rows" in run().stderr
    assert json.loads(run("--json", "--ignore", "site").stdout)["rows"] == 120


def test_plot(table, tmp_path):
    result = run("--ignore", "site", "--plot", "fit.svg")
    assert result.exit_code == 0, result.output
    picture = (tmp_path / "fit.svg").read_text(encoding="utf-8")
    assert all(words in picture for words in ("$a_$", "_high", "margin"))


def test_an_uncertified_fit_exits_with_3(table):
    result = run("--no-scale", "--kernel", "poly", "--gamma", "1", "--json")
    assert result.exit_code == 3
    assert json.loads(result.stdout)["ok"] is False
    assert "Scale the features" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "knid"], "'kind'"),
        (["--target", "mass (g)"], "does not name classes"),
        (["--feature", "kind"], "is the target"),
        (["--kernel", "linear", "-C", "inf"], "not separable"),
        (["--gamma", "wide"], "gamma='wide'"),
        (["--holdout", "1"], "not a share"),
        (["--plot", "fit.png"], "two columns of numbers"),
        (["--plot", "fit.doc"], ".png"),
        (["--predict", "unseen.csv"], "'east' in row 2"),
        (["--predict", "unseen.csv", "--output", "train.csv"], "also reads"),
    ],
)
def test_bad_input(table, arguments, message):
    table.head(1).assign(site="east").to_csv("unseen.csv", index=False)
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_an_identifier_is_not_made_into_indicators(table):
    table.assign(name=[f"bird {n}" for n in range(120)]).to_csv("train.csv", index=False)
    assert "--ignore 'name'" in run().stderr
    assert run("--ignore", "name").exit_code == 0
