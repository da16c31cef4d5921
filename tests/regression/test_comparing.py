"""Leave-one-out comparison, against ArviZ's own and against leaving rows out in closed form."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from langevin_ppl import InputError, LangevinWarning, compare_models, regress, save
from langevin_ppl.cli import app
from langevin_ppl.diagnostics.adapter import loo
from langevin_ppl.regression.model.families import FAMILIES
from langevin_ppl.regression.observations import observe
from langevin_ppl.regression.results.transforms import transform_of
from langevin_ppl.tables.options import ReadOptions

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=200), "z": RNG.normal(size=200)})
TABLE["y"] = RNG.lognormal(6 + 0.5 * TABLE["x"], 0.4)


@pytest.fixture(scope="module")
def fits():
    return {formula: regress(formula, TABLE) for formula in ("y ~ x", "log(y) ~ x", "y ~ z")}


def exact_loo(z):
    """The log density of each row given the others, under flat priors."""
    X = np.column_stack([np.ones(len(z)), TABLE["x"]])
    hat = X @ np.linalg.pinv(X)
    errors, rest, freedom = z - hat @ z, 1 - np.diag(hat), len(z) - 3
    variances = (errors @ errors - errors**2 / rest) / freedom / rest
    return stats.t.logpdf(errors / rest, freedom, scale=np.sqrt(variances))


@pytest.mark.filterwarnings("ignore:The score of")
def test_a_transformed_response_is_scored_as_the_response(fits):
    table, logs = compare_models(fits), np.log(TABLE["y"].to_numpy())
    assert list(table.index) == ["log(y) ~ x", "y ~ x", "y ~ z"]
    best, plain = exact_loo(logs) - logs, exact_loo(TABLE["y"].to_numpy())
    assert table.loc["log(y) ~ x", "elpd"] == pytest.approx(best.sum(), abs=0.4)
    assert table.loc["y ~ x", "elpd_diff"] == pytest.approx((plain - best).sum(), abs=1.5)
    assert table.loc["y ~ x", "se_diff"] == pytest.approx((plain - best).std() * 200**0.5, rel=0.1)
    assert table.iloc[0][["elpd_diff", "se_diff"]].tolist() == [0, 0]
    for name in ("y ~ x", "y ~ z"):
        theirs = loo(fits[name].to_arviz(log_likelihood=True))
        assert table.loc[name, "elpd"] == pytest.approx(theirs["elpd"].sum(), abs=0.2)
        assert table.loc[name, "p_loo"] == pytest.approx(theirs["p"], abs=0.2)


@pytest.mark.parametrize(
    "response",
    [
        *("log(y)", "log10(y + 3)", "log1p(y / 2)", "sqrt(y)", "I(y / 1000)", "I(1 / y)"),
        *("scale(log2(y))", "I(5 - y**0.25)", "log(9000 - y)", "I(-(y**-0.5))"),
    ],
)
def test_a_transform_is_undone_with_its_jacobian(response):
    def read(table):
        return observe(f"{response} ~ x", table, FAMILIES["gaussian"], "drop", ReadOptions())[:2]

    design, data = read(TABLE)
    transform, y = transform_of(design), TABLE["y"].to_numpy()
    np.testing.assert_allclose(transform.inverse(data.y), y)
    moved = np.asarray(design.value(design.formula.response, {"y": TABLE["y"] * (1 + 1e-6)}))
    slopes = np.abs(moved - data.y) / (1e-6 * y)
    np.testing.assert_allclose(transform.log_slope(data.y), np.log(slopes), atol=1e-4)
    if transform.power >= 0:
        noise = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000, scale=data.y.std())
        mean = transform.normal_mean(data.y[0], data.y.std())
        assert mean == pytest.approx(transform.inverse(data.y[0] + noise).mean(), rel=1e-3)


@pytest.mark.parametrize(
    ("formula", "table", "message"),
    [
        ("y ~ x", TABLE[1:], "different rows: 200 and 199"),
        ("y ~ x", TABLE[::-1], "different rows or responses"),
        ("z ~ x", TABLE, "'y' and 'z' compare only if"),
        ("log(y + exp(z)) ~ x", TABLE, "compare only if both are one column"),
    ],
)
def test_fits_to_different_rows_are_refused(fits, formula, table, message):
    with pytest.raises(InputError, match=message):
        compare_models({"first": fits["y ~ x"], "second": regress(formula, table)})


def test_different_dropped_rows_are_refused_although_the_responses_agree():
    table = TABLE.assign(y=[1.0, 1.0, *TABLE["y"][2:]])
    table.loc[0, "x"] = table.loc[1, "z"] = np.nan
    with pytest.raises(InputError, match="different rows of the table"):
        compare_models({name: regress(f"y ~ {name}", table) for name in "xz"})


@pytest.mark.slow
def test_weights_count_and_a_mass_is_not_set_against_a_density():
    counts = pd.DataFrame({"x": TABLE["x"] > 0, "y": TABLE["y"] // 200})
    tallied = counts.value_counts().reset_index()
    tables = [
        compare_models({x: regress(f"y ~ {x}", data, family="poisson", weights=w) for x in "x1"})
        for data, w in ((counts, None), (tallied, "count"))
    ]
    np.testing.assert_allclose(*tables, atol=0.5)
    with pytest.raises(InputError, match="a probability and the other a density"):
        compare_models({x: regress("y ~ x", counts, family=x) for x in ("poisson", "gaussian")})


def test_a_row_that_cannot_be_left_out_by_reweighting_is_named():
    table = TABLE.assign(y=[40.0, *TABLE["z"][1:]])
    with pytest.warns(LangevinWarning, match="the row with index 0"):
        ranked = compare_models({name: regress(f"y ~ {name}", table) for name in "xz"})
    assert ranked["high_k"].tolist() == [1, 1]


def test_the_command_compares_saved_fits(fits, tmp_path):
    paths = [str(tmp_path / f"{number}.nc") for number in range(2)]
    for path, fit in zip(paths, fits.values(), strict=False):
        save(fit, path)
    run = CliRunner().invoke(app, ["compare", *paths, "--json"])
    assert run.exit_code == 0 and list(json.loads(run.stdout)["models"]) == paths[::-1]
    assert f"{paths[1]} predicts best" in CliRunner().invoke(app, ["compare", *paths]).stdout
    assert CliRunner().invoke(app, ["compare", paths[0], paths[0]]).exit_code == 2
    for bad in ({"one": fits["y ~ x"]}, list(fits.values()), dict(enumerate(paths))):
        with pytest.raises(InputError, match="Give"):
            compare_models(bad)
