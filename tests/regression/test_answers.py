"""Draws, effects, ratios and R² on the scale of the question, against other programs."""

import json
import pickle
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from typer.testing import CliRunner

from langevin_ppl import InputError, LangevinWarning, compare_models, load, regress, save
from langevin_ppl.cli import app
from langevin_ppl.diagnostics.adapter import loo

# Four Monte Carlo errors of a mean at the default ESS, in SDs.
SLACK = 4 / 1000**0.5
VOTES = "vote ~ selfLR + age + I(age**2 / 100) + school"


@pytest.fixture(scope="module")
def voters():
    table = sm.datasets.anes96.load_pandas().data
    return table.assign(school=np.where(table["educ"] > 4, "college", "no college"))


@pytest.fixture(scope="module")
def votes(voters):
    return regress(VOTES, voters, family="bernoulli")


@pytest.fixture(scope="module")
def logged(penguins_path):
    return regress("log(body_mass_g) ~ bs(flipper_length_mm, df=3) + sex", penguins_path)


def flat(fit):
    return {name: x[:, fit.posterior.diagnosis.burn_in :].ravel() for name, x in fit.draws.items()}


def test_average_effects_are_those_of_get_margeff(votes, voters):
    theirs = smf.logit(VOTES, voters).fit(disp=0).get_margeff(dummy=True).summary_frame()
    for name, row in (("selfLR", "selfLR"), ("school", "school[T.no college]")):
        (ours,), (effect, error) = votes.effects(name).to_dict("records"), theirs.loc[row].iloc[:2]
        # The posterior mean of an effect is not quite the effect at the MLE.
        assert ours["mean"] == pytest.approx(effect, abs=(SLACK + 0.15) * error)
        assert ours["sd"] == pytest.approx(error, rel=0.12)
    assert list(votes.effects("school").index) == ["no college"]


def test_a_slope_goes_through_every_term_and_splits_by_group(votes, voters):
    p, w = (
        np.concatenate(votes.predict_draws()[:, votes.posterior.diagnosis.burn_in :]),
        flat(votes),
    )
    slopes = (
        p * (1 - p) * (w["age"][:, None] + np.outer(w["I(age ** 2 / 100)"], voters["age"] / 50))
    )
    table = votes.effects("age", by="school", interval=0.5)
    assert list(table) == ["mean", "sd", "lower", "upper"]
    for label, rows in voters.groupby("school").indices.items():
        draws = slopes[:, rows].mean(axis=1)
        expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.25, 0.75])]
        np.testing.assert_allclose(table.loc[label], expected, atol=1e-7)
    older = voters.assign(old=voters["age"] > 60)
    by_other = votes.effects("age", by="old", data=older)
    assert by_other.loc["True", "mean"] == pytest.approx(slopes[:, older["old"]].mean(), abs=1e-7)


def test_two_values_can_be_contrasted(votes, voters):
    at = [votes.predict(voters.assign(age=age))["mean"].mean() for age in (30, 70)]
    assert votes.effects("age", values=[30, 70]).loc["70", "mean"] == pytest.approx(at[1] - at[0])


def test_in_a_linear_model_effects_are_coefficients(fit):
    means = fit.summary()["mean"]
    assert fit.effects("flipper_length_mm")["mean"].item() == pytest.approx(
        means["flipper_length_mm"]
    )
    np.testing.assert_allclose(fit.effects("species")["mean"], means.filter(like="species"))


def test_references_steps_and_dates():
    rng, days = np.random.default_rng(0), pd.date_range("2031-01-01", periods=60)
    table = pd.DataFrame({"day": days, "k": [1, 2, 3] * 20, "x": rng.normal(size=60)})
    table["y"] = 0.1 * np.arange(60) + table["k"] + (table["x"] > 0) + rng.normal(0, 0.1, 60)
    fit = regress("y ~ day + C(k, Treatment(2)) + I(x > 0)", table)
    means = fit.summary()["mean"]
    assert fit.effects("day")["mean"].item() == pytest.approx(means["day"])
    contrasts = fit.effects("k")
    assert (contrasts.index.name, list(contrasts.index)) == ("k against 2", ["1", "3"])
    np.testing.assert_allclose(contrasts["mean"], means.filter(like="C(k"))
    with pytest.raises(InputError, match="can jump"):
        fit.effects("x")
    assert fit.effects("x", values=(-1, 1))["mean"].item() == pytest.approx(means.iloc[-2])


@pytest.mark.parametrize("scale", [1.0, 5e4, 1e7])
@pytest.mark.parametrize("lowest", [0, -1])
def test_a_slope_follows_a_bend_far_finer_than_the_spread(scale, lowest):
    rng = np.random.default_rng(0)
    x = scale * rng.uniform(lowest, 1, 100) * (np.arange(100) % 10 > 0)
    table = pd.DataFrame({"x": x, "y": rng.normal(np.arcsinh(x))})
    term = "log1p(x)" if lowest == 0 else "I(x / (1 + abs(x)))"
    fit = regress(f"y ~ {term}", table)
    exact = fit.summary()["mean"].iloc[1] * np.mean((1 + abs(x)) ** (lowest - 1.0))
    assert fit.effects("x")["mean"].item() == pytest.approx(exact, rel=1e-3)


def test_a_root_has_no_slope_at_zero():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"d": np.arange(60) % 5, "x": np.arange(60) % 4})
    table["y"] = rng.normal(table["d"] ** 0.5 + table["x"] ** 3, 0.3)
    fit = regress("y ~ sqrt(d) + I(x**3)", table)
    root, cube = fit.summary()["mean"].iloc[1:3]
    with pytest.raises(InputError, match="too steep"):
        fit.effects("d")
    dosed = table.query("d > 0")
    exact = root * np.mean(0.5 / dosed["d"] ** 0.5)
    assert fit.effects("d", data=dosed)["mean"].item() == pytest.approx(exact, rel=1e-4)
    assert fit.effects("x", data=table.query("x == 0"))["mean"].item() == pytest.approx(0, abs=1e-6)
    exact = cube * np.mean(3 * table["x"] ** 2)
    assert fit.effects("x")["mean"].item() == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variable": "income"}, "Choose from 'selfLR', 'age', 'school'"),
        ({"variable": "age", "by": "educ"}, "Give the table again"),
        ({"variable": "age", "by": 3}, "name of a column"),
        ({"variable": "age", "values": [1]}, "a reference, then the others"),
        ({"variable": "school", "values": ["college", "none"]}, "some of 'college'"),
        ({"variable": "age", "interval": 95}, "interval=95"),
    ],
)
def test_bad_requests_for_effects(votes, options, message):
    with pytest.raises(InputError, match=message):
        votes.effects(**options)


def test_draws_line_up_with_the_coefficients(votes, voters):
    new = voters[:4].assign(age=[30, np.nan, 50, 60], school="college")
    w, age = {name: x[..., None] for name, x in votes.draws.items()}, new["age"].to_numpy()
    eta = w["Intercept"] + w["selfLR"] * new["selfLR"].to_numpy() + w["age"] * age
    eta += w["I(age ** 2 / 100)"] * age**2 / 100
    np.testing.assert_allclose(votes.predict_draws(new, "link"), eta)
    np.testing.assert_allclose(votes.predict_draws(new), special.expit(eta))
    drawn = votes.predict_draws(new, "response", seed=1)
    np.testing.assert_allclose(drawn.mean((0, 1)), special.expit(eta).mean((0, 1)), atol=SLACK / 2)
    np.testing.assert_array_equal(drawn, votes.predict_draws(new, "response", seed=1))
    with pytest.raises(InputError, match="kind='median'"):
        votes.predict_draws(kind="median")


def test_the_posterior_of_a_gaussian_or_loaded_fit_predicts(fit, tmp_path):
    save(fit, tmp_path / "fit.nc")
    for each in (fit, load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        noise = each.posterior.predict()["y"] - fit.predict_draws()
        assert noise.shape == (*fit.draws["sigma"].shape, 333)
        assert noise.std() == pytest.approx(fit.draws["sigma"].mean(), rel=0.01)
        pd.testing.assert_frame_equal(each.effects("sex", "species"), fit.effects("sex", "species"))
    save(fit.posterior, tmp_path / "posterior.nc")


def test_an_earlier_release_s_fit_has_effects_given_its_table(penguins):
    old = load(Path(__file__).parent / "fit_format_1.nc")
    name = old._design.formula.columns(old._design.formula.predictors)[-1]
    with pytest.raises(InputError, match="Give the table again"):
        old.effects(name)
    assert old.effects(name, data=penguins.dropna().iloc[[0, 150, 300, 301]])["sd"].min() > 0


def test_odds_ratios_and_r_squared(votes, voters, fit, penguins):
    logit, ratios = smf.logit(VOTES, voters).fit(disp=0), votes.ratios(interval=0.8)
    assert (ratios.index.name, len(ratios)) == ("odds ratio", 4)
    theirs = [logit.params["selfLR"], *logit.conf_int(0.2).loc["selfLR"]]
    np.testing.assert_allclose(np.log(ratios.loc["selfLR"]), theirs, atol=0.4 * logit.bse["selfLR"])
    with pytest.raises(InputError, match="not the log of a ratio"):
        fit.ratios()
    r_squared = fit.r_squared()
    assert r_squared["lower"] < smf.ols(fit.formula, penguins).fit().rsquared < r_squared["upper"]
    means, y = np.concatenate(votes.predict_draws()), voters["vote"].to_numpy()
    expected = means.var(axis=1) / (means.var(axis=1) + (y - means).var(axis=1))
    assert votes.r_squared()["mean"] == pytest.approx(expected.mean(), abs=1e-3)


def test_the_columns_of_a_curve_have_no_ratio():
    x, z = np.random.default_rng(0).normal(size=(2, 50))
    table = {"x": x, "z": z, "k": np.arange(50) % 4}
    fit = regress("k ~ poly(x, 2) * z", table, family="poisson", prior_only=True)
    assert list(fit.ratios().index) == ["z"]


def test_predictions_of_y_after_its_log(logged, penguins):
    new = penguins.dropna()[:5]
    logs, plain = logged.predict(new), logged.predict(new, original_scale=True)
    ends = ["predictive_lower", "predictive_upper"]
    np.testing.assert_allclose(plain[ends], np.exp(logs[ends]))
    np.testing.assert_allclose(plain["density"], logs["density"] / new["body_mass_g"])
    sigma, eta = logged.draws["sigma"][..., None], logged.predict_draws(new, "link")
    means = stats.lognorm(sigma, scale=np.exp(eta)).mean()
    np.testing.assert_allclose(logged.predict_draws(new, original_scale=True), means)
    change = [
        logged.predict(penguins.dropna().assign(sex=x), original_scale=True)["mean"].mean()
        for x in ("female", "male")
    ]
    assert logged.effects("sex", original_scale=True)["mean"].item() == pytest.approx(
        np.diff(change)[0]
    )
    assert logged.ratios().index.name == "ratio of medians"


def test_a_row_outside_a_spline_is_named_and_the_rest_are_predicted(logged):
    new = pd.DataFrame({"flipper_length_mm": [190, 260, 210], "sex": "male"})
    with pytest.warns(LangevinWarning, match="the row with index 1.*from 172 to 231"):
        table = logged.predict(new)
    assert table.loc[1].isna().all()
    pd.testing.assert_frame_equal(table.drop(1), logged.predict(new.drop(1)))
    # The slope is one-sided in the rows at the ends of the range.
    assert logged.effects("flipper_length_mm")["lower"].item() > 0


@pytest.mark.slow
@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_labels_have_a_probability_and_an_effect_each(family, voters):
    table = voters.assign(side=np.digitize(voters["PID"], [2, 5]))
    fit = regress("side ~ selfLR", table, family=family)
    chances, effects = fit.predict_draws(table[:6]), fit.effects("selfLR")
    assert fit.levels == list(effects.index) == ["0", "1", "2"]
    assert effects["mean"].sum() == pytest.approx(0, abs=1e-8)
    predicted = fit.predict(table[:6])
    np.testing.assert_allclose(
        predicted.filter(like="probability"), chances.mean((0, 1)), atol=0.01
    )
    assert list(predicted["most_likely"]) == list(map(str, chances.mean((0, 1)).argmax(1)))
    if family == "ordinal":
        eta = fit.predict_draws(table[:6], "link")
        np.testing.assert_allclose(
            eta, fit.draws["selfLR"][..., None] * table["selfLR"][:6].to_numpy()
        )
        np.testing.assert_allclose(
            chances[..., 0], special.expit(fit.draws["cutpoint[0|1]"][..., None] - eta)
        )
    else:
        theirs = smf.mnlogit("side ~ selfLR", table).fit(disp=0).get_margeff()
        assert (
            np.abs(effects["mean"] - theirs.margeff[0]) < (SLACK + 0.15) * theirs.margeff_se[0]
        ).all()


@pytest.mark.slow
def test_memory_does_not_grow_with_rows_times_draws(votes, voters):
    many = voters.sample(30_000, replace=True, random_state=0).drop(columns="vote")
    tracemalloc.start()
    effects, predictions = votes.effects("age", "school", data=many), votes.predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(many) * votes.draws["age"].size / 4
    assert effects.notna().all(axis=None) and predictions.notna().all(axis=None)


@pytest.mark.slow
def test_the_commands(logged, votes, voters, penguins_path, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments)])
        assert result.exit_code == 0, result.output
        return result.stdout

    save(logged, path := tmp_path / "fit.nc")
    record = json.loads(
        run("effects", path, "sex", "--original-scale", "--interval", "0.5", "--json")
    )
    (row,) = record["effects"]["sex"]
    assert row.pop("labels") == {"sex against female": "male"}
    assert row == pytest.approx(
        logged.effects("sex", original_scale=True, interval=0.5).iloc[0].to_dict()
    )
    text = run("effects", path, "--by", "island", "--data", penguins_path)
    assert "mean of log(body_mass_g) with flipper_length_mm" in text and "Torgersen" in text
    record = json.loads(run("predict", path, penguins_path, "--original-scale", "--json"))
    assert 3000 < record["predictions"][0]["mean"] < 4500
    voters.to_csv(table := tmp_path / "voters.csv")
    text = run("regress", table, VOTES, "--family", "bernoulli", "--ratios", "--interval", "0.95")
    assert text.count("97.5%") == 2 and "odds ratio" in text and "Bayesian R²" in text


@pytest.mark.slow
def test_all_of_it_with_group_terms(caplog):
    rng, unit = np.random.default_rng(0), np.arange(240) % 12
    table = pd.DataFrame({"x": rng.normal(size=240), "unit": unit})
    slopes = 0.4 + rng.normal(0, 0.3, 12)
    table["y"] = rng.poisson(np.exp(1 + rng.normal(0, 0.6, 12)[unit] + slopes[unit] * table["x"]))
    fit = regress("y ~ x + (x | unit)", table, family="poisson")
    drawn, start = fit.to_arviz().posterior, fit.posterior.diagnosis.burn_in
    level, slope = (
        fit.draws[x][..., None] + drawn[f"{x}|unit"].values[..., unit] for x in ("Intercept", "x")
    )
    means = np.exp(level + slope * table["x"].to_numpy())
    np.testing.assert_allclose(fit.predict_draws(), means, rtol=1e-5)
    own = pd.Series((means * slope)[:, start:].mean((0, 1))).groupby(unit).mean()
    np.testing.assert_allclose(fit.effects("x", by="unit")["mean"], own, rtol=1e-4)
    assert not caplog.text
    assert fit.effects("x")["mean"].item() == pytest.approx(own.mean(), rel=1e-4)
    assert "varies by 'unit', and this is its average in the fitted groups" in caplog.text
    typical = fit.effects("x", data={"x": [0.0]}, new_levels="zero")["mean"].item()
    assert typical == pytest.approx(
        (np.exp(flat(fit)["Intercept"]) * flat(fit)["x"]).mean(), rel=1e-4
    )
    assert len(fit.effects("unit")) == 11
    pooled = regress("y ~ x", table, family="poisson")
    assert fit.model_checks.ok and not pooled.model_checks.ok
    assert fit.r_squared()["lower"] > pooled.r_squared()["upper"]
    with warnings.catch_warnings(action="ignore"):
        ranked = compare_models({"pooled": pooled, "groups": fit})
    assert ranked.index[0] == "groups"
    assert ranked["elpd"].iloc[0] == pytest.approx(
        loo(fit.to_arviz(log_likelihood=True))["elpd"].sum(), abs=0.5
    )


def test_a_fit_that_was_saved_with_its_link_weights_and_columns_still_answers():
    """Never write this file again: every later release must open it."""
    old = load(Path(__file__).parent / "fit_ordinal_format_1.nc")
    assert (old.family, old.link, old.levels) == ("ordinal", "probit", ["low", "mid", "high"])
    assert old.num_observations == 60
    w = {name: x.ravel() for name, x in flat(old).items()}
    chance = special.ndtr(w["cutpoint[low|mid]"] - 2 * w["x"] - w["g[T.b]"]).mean()
    assert old.predict({"x": [2], "g": ["b"]})["probability[low]"].item() == pytest.approx(chance)
    assert list(old.effects("g").index) == [("b", level) for level in old.levels]
