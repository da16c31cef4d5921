"""Marginal means and contrasts, against the arithmetic of a linear model's coefficients."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from langevin_ppl import InputError, save
from langevin_ppl.cli import app

FLIPPER = "flipper_length_mm"


def flat(fit, name):
    return fit.draws[name].ravel()


def test_means_average_the_rows_of_each_level_by_their_weights(fit, penguins):
    table = penguins.dropna().assign(n=lambda x: np.arange(len(x)) / 7)
    rows = table.assign(mean=fit.predict(table)["mean"].to_numpy())
    np.testing.assert_allclose(fit.means("sex")["mean"], rows.groupby("sex")["mean"].mean())
    weighted = (rows["mean"] * rows.n).groupby(rows.island).sum() / rows.groupby("island").n.sum()
    np.testing.assert_allclose(fit.means("island", table, "n")["mean"], weighted)
    overall = fit.means(weights=table.n)["mean"]
    assert overall.item() == pytest.approx(np.average(rows["mean"], weights=rows.n))


def test_at_gives_every_row_each_value_even_if_the_table_lacks_the_column(fit):
    table = {"species": ["Adelie"], "sex": ["female"]}
    draws = fit.means(data=table, at={FLIPPER: [190, 200]}, draws=True)
    assert draws.index.names == ["chain", "draw"]
    np.testing.assert_allclose(draws[200], flat(fit, "Intercept") + 200 * flat(fit, FLIPPER))


def test_pairs_and_ratios_are_those_of_the_means(fit):
    means = fit.means(at={"species": ["Adelie", "Chinstrap", "Gentoo"]}, draws=True)
    pairs = fit.effects("species", pairs=True, draws=True)
    assert list(pairs) == ["Chinstrap - Adelie", "Gentoo - Adelie", "Gentoo - Chinstrap"]
    expected = flat(fit, "species[T.Gentoo]") - flat(fit, "species[T.Chinstrap]")
    np.testing.assert_allclose(pairs["Gentoo - Chinstrap"], expected)
    ratios = fit.effects("species", scale="ratio", draws=True)
    np.testing.assert_allclose(ratios["Gentoo"], means["Gentoo"] / means["Adelie"])
    per_unit = fit.effects(FLIPPER, scale="ratio", draws=True).squeeze()
    overall = fit.means(draws=True).squeeze()
    np.testing.assert_allclose(np.log(per_unit), flat(fit, FLIPPER) / overall, rtol=1e-6)


def test_effects_are_contrasted_between_levels(fit):
    assert np.abs(fit.effects("sex", "species", between=True)["mean"]).max() < 1e-6
    each = fit.effects("sex", "species", scale="ratio", draws=True)["male"]
    between = fit.effects("sex", "species", scale="ratio", between=True, draws=True)["male"]
    np.testing.assert_allclose(between["Gentoo / Adelie"], each["Gentoo"] / each["Adelie"])


def test_the_commands_give_the_same_numbers(fit, tmp_path):
    save(fit, path := tmp_path / "fit.nc")
    census = pd.DataFrame({"species": ["Adelie", "Gentoo"], "sex": "male", "n": [0.5, 3]})
    census.to_csv(tmp_path / "census.csv", index=False)
    options = ["--data", str(tmp_path / "census.csv"), "--weights", "n", "--at", f"{FLIPPER}=200"]
    (row,) = json.loads(CliRunner().invoke(app, ["means", str(path), *options, "--json"]).stdout)[
        "means"
    ]
    assert row["mean"] == pytest.approx(fit.means(None, census, "n", {FLIPPER: 200})["mean"].item())
    run = CliRunner().invoke(app, ["effects", str(path), "species", "--pairs", "--scale", "ratio"])
    assert run.exit_code == 0 and "Gentoo / Chinstrap" in run.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "each of the 333 rows"),
        ({"weights": -np.ones(333)}, "negative"),
        ({"weights": np.zeros(333)}, "0 in every row"),
        ({"weights": "n"}, "not in the formula"),
        ({"at": {"sex": "other"}}, "'female', 'male'"),
        ({"at": {FLIPPER: np.nan}}, "Give numbers"),
        ({"at": {"island": "Dream"}}, "not a column that the predictors use"),
        ({"groups": "all"}, "'typical'"),
        ({"kind": "sigma"}, "'mean', 'link'"),
        ({"scale": "odds"}, "'ratio'"),
        ({"between": True}, "Give by or at"),
        ({"scale": "ratio", "at": {FLIPPER: -900}}, "positive means"),
    ],
)
def test_a_bad_question_is_refused(fit, options, message):
    with pytest.raises(InputError, match=message):
        fit.effects("species", **options)
