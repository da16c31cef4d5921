"""Fits with group terms, and all that is done with one."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from checking import assert_moments
from grouped import LME4, lme4_table, simulated
from scipy import special, stats
from typer.testing import CliRunner

from langevin_ppl import InputError, LangevinWarning, load, regress, save, write_report
from langevin_ppl.cli import app
from langevin_ppl.regression.model.families import FAMILIES
from langevin_ppl.regression.results.shrinkage import shrinkages

slow = pytest.mark.slow
TABLE = simulated()


@pytest.fixture(scope="module")
def grouped():
    return regress("y ~ x + (x | a:b) + (1 | a)", TABLE)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [x if x == "cbpp" else pytest.param(x, marks=slow) for x in LME4])
def test_the_mle_is_lme4s(name):
    case = LME4[name]
    fit = regress(case.formula, lme4_table(name), family=case.family)
    assert fit.posterior.diagnosis.ok, fit
    assert " mixed model: " in str(fit).splitlines()[0]
    table, errors = fit.summary(), fit.comparison.table.eval("mle_width * sd")
    assert (np.abs(table["mle"] - case.estimates) <= 0.02 * errors.fillna(0)).all()
    np.testing.assert_allclose(errors[: len(case.errors)], case.errors, rtol=0.01)
    assert ("The MLE misleads: it puts sd(" in fit.comparison.conclusion) == (0 in case.estimates)


@pytest.mark.sweep
@slow
@pytest.mark.parametrize(
    ("groups", "sampler"), [(4, None), (40, None), (40, "langevin"), (4, "nuts")]
)
def test_the_posterior_is_that_of_quadrature(groups, sampler):
    """The groups have 1 to 3 rows and a true SD of 0, and sigma is known."""
    rng = np.random.default_rng(1)
    counts = 1 + np.arange(groups) % 3
    table = pd.DataFrame({"g": np.repeat(np.arange(groups), counts)})
    table["y"] = rng.normal(size=len(table))
    priors = {"sigma": 1.0, "Intercept": "Normal(0, 3)", "sd(Intercept|g)": "HalfNormal(2)"}
    fit = regress("y ~ (1 | g)", table, priors=priors, sampler=sampler, target_ess=2000)
    assert fit.posterior.diagnosis.ok or sampler == "nuts", fit
    tau, mu = np.linspace(0.002, 10, 2500)[:, None, None], np.linspace(-9, 9, 361)[:, None]
    means, variances = table.groupby("g")["y"].mean().to_numpy(), tau**2 + 1 / counts
    logs = stats.norm(mu, np.sqrt(variances)).logpdf(means).sum(-1, keepdims=True)
    weights = special.softmax(logs - tau**2 / 8 - mu**2 / 18)
    share = tau**2 / variances[..., :1]
    first = np.asarray(fit.to_arviz().posterior["Intercept|g"].sel(g="0"))
    for draws, centre, spread in [
        (fit.draws["Intercept"], mu, 0),
        (fit.draws["sd(Intercept|g)"], tau, 0),
        (first, share * (means[0] - mu), share / counts[0]),
    ]:
        mean = np.sum(weights * centre)
        sd = np.sqrt(np.sum(weights * (spread + (centre - mean) ** 2)))
        assert_moments(draws, mean, sd, bias=0.03 if sampler == "langevin" else 0.002)


def responses(family):
    rng, eta = np.random.default_rng(2), TABLE["eta"].to_numpy()
    chance, kept = special.expit(eta), rng.uniform(size=len(eta)) > 0.25
    overdispersed = rng.poisson(np.exp(eta + 1) * rng.gamma(3, 1 / 3, len(eta)))
    return {
        "gaussian": TABLE["y"],
        "student_t": eta + rng.standard_t(4, len(eta)) / 2,
        "lognormal": np.exp(TABLE["y"]),
        "gamma": rng.gamma(4, np.exp(eta) / 4),
        "beta": rng.beta(20 * chance, 20 * (1 - chance)),
        "bernoulli": rng.binomial(1, chance),
        "binomial": rng.binomial(6, chance),
        "poisson": TABLE["k"],
        "negative_binomial": overdispersed,
        "zero_inflated_poisson": kept * rng.poisson(np.exp(eta + 1)),
        "zero_inflated_negative_binomial": kept * overdispersed,
        "ordinal": np.digitize(rng.logistic(eta), [-1, 0.3, 1.5]),
        "categorical": np.argmax(np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(len(eta), 3)), 1),
        "weibull": np.exp(eta) * rng.weibull(2, len(eta)),
        "exponential": rng.exponential(np.exp(eta)),
        "inverse_gaussian": rng.wald(np.exp(eta), 8),
        "hurdle_gamma": kept * rng.gamma(4, np.exp(eta) / 4),
        "hurdle_lognormal": kept * np.exp(TABLE["y"]),
        "quantile": TABLE["y"],
        "von_mises": rng.vonmises(eta, 8),
        "beta_binomial": rng.binomial(6, rng.beta(8 * chance, 8 * (1 - chance))),
        "hurdle_poisson": kept * rng.poisson(np.exp(eta + 1)),
        "hurdle_negative_binomial": kept * overdispersed,
        "sequential": np.cumprod(rng.logistic(eta, size=(3, len(eta))) > -0.5, 0).sum(0),
    }[family]


@pytest.mark.sweep
@slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family(family, tmp_path):
    table = TABLE.assign(r=responses(family))
    left = "cbind(r, 6 - r)" if family in ("binomial", "beta_binomial") else "r"
    formula = f"{left} ~ x + (1 | g) + (1 | a)"
    fit = regress(formula, table, family=family, held_out=table[:20], target_ess=400)
    assert fit.posterior.diagnosis.ok, fit
    summary, slope = fit.summary(), "x[1]" if family == "categorical" else "x"
    assert abs(summary.loc[slope, "mean"] - 0.5) < 0.1 + 3.5 * summary.loc[slope, "sd"]
    mle, mean, sd = summary.loc[slope, ["mle", "mean", "sd"]]
    # Laplace's approximation does not suit a kinked likelihood, and the fit must say so.
    is_left_out = family == "quantile" and any("over a kink" in x for x in fit.notes)
    assert np.isnan(mle) if is_left_out else abs(mle - mean) < sd / 2
    assert fit.comparison.predictive["log_score"].notna().all()
    effects = fit.group_effects().loc["g"].groupby("level", sort=False)["mean"].first()
    truth = (table["eta"] - table["x"] / 2).groupby(table["g"]).mean()
    assert np.corrcoef(effects, truth)[0, 1] > 0.5
    save(fit, tmp_path / "fit.nc")
    again, new = load(tmp_path / "fit.nc"), table[:4].assign(g=[0, 1, 98, 99])
    assert str(again) == str(fit)
    predicted = fit.predict(new, new_levels="sample")
    pd.testing.assert_frame_equal(again.predict(new, new_levels="sample"), predicted)
    assert predicted.notna().all(axis=None)


@pytest.mark.sweep
@slow
@pytest.mark.parametrize("link", ["inverse", "identity"])
def test_a_link_whose_predictor_must_stay_positive(link):
    """The response is in the hundreds, so under the inverse link every effect is tiny."""
    rng, g = np.random.default_rng(0), np.arange(300) % 20
    mean = 300 + 60 * rng.normal(size=20)
    table = {"g": g, "y": rng.gamma(100, mean[g] / 100)}
    fit = regress("y ~ (1 | g)", table, family="gamma", link=link)
    assert fit.posterior.diagnosis.ok, fit
    truth, row = (1 / mean if link == "inverse" else mean).std(ddof=1), fit.summary().iloc[1]
    assert abs(row["mean"] - truth) < row["sd"] and abs(row["mle"] - truth) < row["sd"]


@slow
def test_groups_that_are_a_category_too_are_questioned():
    """The data then say nothing of the SD, which keeps its prior if the coefficients' are flat."""
    priors = {"sd": "HalfNormal(1)", "Intercept": "Normal(0, 100)", "slopes": "Normal(0, 100)"}
    with pytest.warns(LangevinWarning, match="already give each 'g' its own 'Intercept'"):
        fit = regress("y ~ C(g) + (1 | g)", TABLE, priors=priors)
    assert fit.posterior.diagnosis.ok, fit
    assert_moments(fit.draws["sd(Intercept|g)"], stats.halfnorm.mean(), stats.halfnorm.std())


@pytest.mark.sweep
@slow
@pytest.mark.parametrize("plots", ["a:b", "a:g"], ids=["labels reused", "labels of their own"])
def test_an_effect_leaves_each_row_in_its_group(plots):
    """As in a split plot, whose treatment `a` also names the plots."""
    table = TABLE.assign(g=TABLE["a"] + TABLE["b"].astype(str))
    fit = regress(f"y ~ a + (1 | {plots})", table)
    found, columns = fit.effects("a"), ["mean", "sd", "lower", "upper"]
    np.testing.assert_allclose(found, fit.summary()[columns][1 : 1 + len(found)], rtol=1e-5)


@slow
def test_a_weighted_row_is_so_many_rows():
    weighted = regress("y ~ x + (1 | g)", TABLE, weights="w")
    plain = regress("y ~ x + (1 | g)", TABLE.loc[TABLE.index.repeat(TABLE["w"])])
    assert weighted.priors == plain.priors
    first, second = weighted.summary(), plain.summary()
    assert (np.abs(first["mle"] - second["mle"]) < 0.001 * first["sd"]).all()
    assert (np.abs(first["mean"] - second["mean"]) < 0.2 * first["sd"]).all()


@pytest.mark.full
def test_priors_by_name():
    priors = {"sd": "Exponential(20)", "sd(x | g)": 0.3, "cor(Intercept,x|g)": "LKJ(30)"}
    with pytest.warns(LangevinWarning, match=r"conflict for 'sd\(Intercept\|g\)'"):
        fit = regress("y ~ x + (x | g)", TABLE, priors=priors | {"x": "Uniform(0, 1)"})
    assert fit.posterior.diagnosis.ok
    assert [fit.priors[x] for x in ("sd(Intercept|g)", "sd(x|g)", "cor(Intercept,x|g)")] == [
        "Exponential(20)",
        "fixed at 0.3",
        "LKJ(30)",
    ]
    summary = fit.summary()
    assert "sd(x|g)" not in summary.index and summary.loc["cor(Intercept,x|g)", "sd"] < 0.13
    assert summary.loc["sd(Intercept|g)", "map"] < summary.loc["sd(Intercept|g)", "mle"] - 0.05
    assert fit.predict({"x": [1]}, new_levels="sample").notna().all(axis=None)


@pytest.mark.sweep
@slow
@pytest.mark.parametrize("terms", ["x", "x + (1 | g)"])
def test_a_gap_between_cutpoints_can_be_fixed(terms):
    table = TABLE.assign(r=responses("ordinal"))
    fit = regress(f"r ~ {terms}", table, family="ordinal", priors={"gap[1]": 1.3}, target_ess=400)
    cutpoints = fit.summary().loc[["cutpoint[0|1]", "cutpoint[1|2]"], ["mean", "map", "mle"]]
    np.testing.assert_allclose(cutpoints.diff().iloc[1], 1.3)
    assert "cutpoint[2|3]" in str(fit) and fit.predict(table[:3]).notna().all(axis=None)


@pytest.mark.full
def test_a_group_for_each_row_suits_counts():
    fit = regress("k ~ x + (1 | row)", TABLE.assign(row=range(len(TABLE))), family="poisson")
    sd = fit.summary().loc["sd(Intercept|row)"]
    assert fit.posterior.diagnosis.ok
    assert abs(sd["mean"] - (TABLE["eta"] - TABLE["x"] / 2).std()) < 3 * sd["sd"]


@slow
def test_separation_leaves_a_posterior_and_no_mle():
    table = TABLE.assign(r=(TABLE["y"] > 0) | (TABLE["f"] == "r"))
    fit = regress("r ~ f + (1 | a)", table, family="bernoulli")
    assert fit.posterior.diagnosis.ok
    assert fit.summary()["mle"].isna().all() and fit.summary()["map"].notna().all()
    assert "separates" in " ".join(fit.notes)


@slow
def test_past_a_size_the_points_are_left_out_and_a_short_run_is_doubted(monkeypatch, tmp_path):
    monkeypatch.setattr("langevin_ppl.regression.multilevel.points.MOST_WORK", 0)
    with pytest.warns(LangevinWarning, match="max_steps=200"):
        fit = regress("y ~ x + (1 | g)", TABLE, max_steps=200, held_out=TABLE[:9])
    assert fit.summary()[["map", "mle"]].isna().all(axis=None)
    assert "The MAP and MLE are left out" in str(fit) and not fit.posterior.diagnosis.ok
    write_report(fit, tmp_path / "report.html")


def test_the_tables_of_a_fit(grouped):
    sds = ["sd(Intercept|a:b)", "sd(x|a:b)", "cor(Intercept,x|a:b)", "sd(Intercept|a)"]
    assert (
        list(grouped.summary().index) == list(grouped.priors) == ["Intercept", "x", *sds, "sigma"]
    )
    assert "Groups: 40 of a:b, 5 of a." in str(grouped) and grouped.posterior.diagnosis.ok
    effects, data = grouped.group_effects(interval=0.5), grouped.to_arviz(log_likelihood=True)
    assert len(effects) == 2 * 40 + 5
    draws = np.asarray(data.posterior["x|a:b"].sel({"a:b": "w:3"}))
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.25, 0.75])]
    np.testing.assert_allclose(effects.loc["a:b", "w:3", "x"], expected)
    assert data.log_likelihood["y"].shape[2] == len(TABLE)


def test_known_groups_are_predicted_by_their_effects(grouped):
    means, effects = grouped.summary()["mean"], grouped.group_effects()["mean"].to_dict()
    expected = [
        means["Intercept"]
        + effects["a", a, "Intercept"]
        + effects["a:b", f"{a}:{b}", "Intercept"]
        + x * (means["x"] + effects["a:b", f"{a}:{b}", "x"])
        for a, b, x in zip(TABLE["a"], TABLE["b"], TABLE["x"], strict=True)
    ]
    whole = grouped.predict()
    np.testing.assert_allclose(whole["mean"], expected, atol=1e-9)
    pd.testing.assert_frame_equal(grouped.predict(TABLE[7:8]), whole[7:8])


def test_new_and_typical_groups(grouped):
    draws, new = grouped.draws, {"x": [2.0] * 3, "a": ["p", "q", "p"], "b": [0] * 3}
    typical = draws["Intercept"] + 2 * draws["x"]
    level, slope = draws["sd(Intercept|a:b)"], 2 * draws["sd(x|a:b)"]
    variance = level**2 + slope**2 + 2 * level * slope * draws["cor(Intercept,x|a:b)"]
    variance += draws["sd(Intercept|a)"] ** 2
    for source in (new, {"x": [2.0]}, {"x": [2.0], "a": [None], "b": [0]}):
        row = grouped.predict(source, new_levels="zero").iloc[0]
        assert row["mean"] == pytest.approx(typical.mean())
        row = grouped.predict(source, new_levels="sample").iloc[0]
        below = stats.norm(typical, np.sqrt(variance)).cdf(row["credible_upper"]).mean()
        assert below == pytest.approx(0.95, abs=4 * np.sqrt(0.05 * 0.95 / typical.size))
    with pytest.raises(InputError, match=r"no column 'a'.*new_levels='sample'"):
        grouped.predict({"x": [2.0]})
    with pytest.raises(InputError, match="new_levels='new' is unknown"):
        grouped.predict(new, new_levels="new")


def test_rows_of_one_new_group_share_its_effect(grouped):
    new = {"x": [0.0] * 4, "a": ["v"] * 4, "b": ["p", "q", "p", 0]}
    p, q, again, known = np.moveaxis(grouped.predict_draws(new, new_levels="sample"), 2, 0)
    typical = grouped.predict_draws(new, new_levels="zero")
    np.testing.assert_array_equal(p, again)
    np.testing.assert_array_equal(known, typical[..., 3])
    own = [(x - typical[..., 0]).ravel() for x in (p, q)]
    assert abs(np.corrcoef(own)[0, 1]) < 4.5 / np.sqrt(p.size)
    assert own[0].std() == pytest.approx(grouped.draws["sd(Intercept|a:b)"].mean(), rel=0.05)


@pytest.mark.parametrize("shift", [0, 2000])
def test_a_groups_own_estimate_is_its_least_squares(grouped, shift):
    """Far from zero, intercept and slope trade off. The first group keeps only one row."""
    data = grouped._observations
    rows, others = data.groups
    rows = replace(rows, values=rows.values + np.array([0, shift]))
    weights = np.where(rows.codes == 0, np.arange(len(TABLE)) == 0, TABLE["w"]).astype(float)
    data = replace(data, groups=(rows, others), weights=weights)
    sites = {name: x.mean(0, float, keepdims=True) for name, x in grouped._mixture().sites.items()}
    sites["effects|a:b"] = sites["effects|a:b"] @ np.array([[1, 0], [-shift, 1]])
    mixture = replace(grouped._mixture(), sites=sites)
    intercept, slope, _ = shrinkages(mixture, data)
    rest = data.y - replace(data, groups=(others,)).eta(mixture.sites)[:, 0]
    assert np.isnan([intercept.own[0], slope.own[0]]).all()
    for level in range(1, len(slope.own)):
        own = rows.codes == level
        line = np.polyfit(rows.values[own, 1], rest[own], 1, w=np.sqrt(weights[own]))
        np.testing.assert_allclose([slope.own[level], intercept.own[level]], line, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "is_said"),
    [
        ({}, True),
        ({"by": "a"}, True),
        ({"by": ["b", "A"]}, False),
        ({"data": TABLE, "new_levels": "zero"}, True),
        ({"data": TABLE[["x"]], "new_levels": "zero"}, False),
        ({"data": TABLE.assign(a="new"), "new_levels": "sample"}, False),
    ],
)
def test_an_average_over_fitted_groups_says_so(grouped, caplog, options, is_said):
    grouped.effects("x", **options)
    assert ("its average in the fitted groups" in caplog.text) == is_said


def test_effects_name_the_column_that_leaves_no_rows(grouped):
    with pytest.raises(InputError, match="Fill in 'a'"):
        grouped.effects("x", data=TABLE.assign(a=None))


def test_a_pinned_fit_with_groups_still_predicts():
    fit = load(Path(__file__).with_name("fit_groups_format_1.nc"))
    assert fit.formula == "y ~ x + (x | a)" and fit.group_effects().shape == (10, 4)
    new = pd.DataFrame({"x": [1.0, 1.0], "a": ["v", "new"]})
    np.testing.assert_allclose(
        fit.predict(new, new_levels="zero")["mean"], [1.150789, 0.9440303], rtol=1e-6
    )


def test_saving_and_pickling_keep_the_groups(grouped, tmp_path):
    save(grouped, tmp_path / "fit.nc")
    for again in (load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(grouped))):
        assert str(again) == str(grouped)
        pd.testing.assert_frame_equal(again.group_effects(), grouped.group_effects())
        pd.testing.assert_frame_equal(again.predict(), grouped.predict())


def test_a_mixed_model_goes_on_from_its_draws(grouped):
    longer, first = grouped.posterior.extend(2500), grouped.posterior
    assert longer.diagnosis.ok and longer.diagnosis.ess >= 2500
    for site, draws in first.samples.items():
        np.testing.assert_allclose(longer.samples[site][:, : draws.shape[1]], draws)


@slow
def test_a_mixed_model_resumes_from_a_checkpoint(tmp_path):
    path = tmp_path / "run.npz"
    first = regress("y ~ x + (1 | g)", TABLE, checkpoint=path)
    longer = regress("y ~ x + (1 | g)", TABLE, checkpoint=path, target_ess=3000)
    assert longer.posterior.diagnosis.ess >= 3000
    np.testing.assert_array_equal(longer.draws["x"][:, :100], first.draws["x"][:, :100])
    with pytest.raises(InputError, match="other data"):
        regress("y ~ x + (1 | g)", TABLE.assign(y=TABLE["y"] + TABLE["x"] ** 2), checkpoint=path)


def test_a_fit_without_groups_has_no_effects(fit):
    with pytest.raises(InputError, match="no group terms"):
        fit.group_effects()


@slow
def test_the_command_line(tmp_path):
    def run(*words):
        return CliRunner().invoke(app, [*map(str, words)])

    data, saved, report = (tmp_path / name for name in ("data.csv", "fit.nc", "out.html"))
    TABLE.assign(a="<b>" + TABLE["a"]).to_csv(data, index=False)
    options = ["--prior", "sd(x|a)=HalfNormal(1)", "--prior", "cor=LKJ(1)", "--json"]
    fitted = run("regress", data, "y ~ x + (x | a)", *options, "--save", saved, "--report", report)
    assert fitted.exit_code == 0, fitted.output
    record = json.loads(fitted.stdout)
    assert record["priors"]["sd(x|a)"] == "HalfNormal(1)" and "sd(x|a)" in record["summary"]
    assert [record["group_effects"][1][x] for x in ("group", "level", "term")] == ["a", "<b>v", "x"]
    assert "<b>v" not in (html := report.read_text("utf-8")) and "Group effects" in html
    TABLE[:3].to_csv(data, index=False)
    refused = run("predict", saved, data)
    assert refused.exit_code == 2 and "--new-levels" in refused.stderr
    predicted = json.loads(run("predict", saved, data, "--new-levels", "zero", "--json").stdout)
    assert len(predicted["predictions"]) == 3
