"""Families, links and weights, from a table to a saved fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from benchmarks.targets import families as real_tables
from langevin_ppl import InputError, load, regress, save
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.observations import observe
from langevin_ppl.tables.options import ReadOptions

CASES = [
    "binomial-logit",
    *(
        pytest.param(name, marks=pytest.mark.slow)
        for name in (
            *("bernoulli-probit", "binomial-cloglog", "beta-logit", "gamma-log", "gamma-inverse"),
            *("ordinal-logit", "ordinal-cloglog", "categorical-logit"),
            *("zero_inflated_poisson-log", "zero_inflated_negative_binomial-log"),
        )
    ),
]
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=30),
        "k": RNG.integers(0, 6, 30),
        "n": RNG.integers(6, 9, 30),
        "rating": ["low", "mid", "high"] * 10,
        "sex": ["male", "female"] * 15,
        "year": [2007, 2008, 2009] * 10,
    }
)


def build(formula, family, table=TABLE, weights=None):
    return observe(formula, table, find_family(family), "drop", ReadOptions(), weights)[:2]


@pytest.mark.sweep
@pytest.mark.parametrize("name", CASES)
def test_the_mle_is_that_of_statsmodels_and_the_fit_can_be_saved(name, tmp_path):
    case = real_tables.CASES[name]
    data = case.data()
    fit = regress(case.formula, data, family=case.family, link=case.link, held_out=data[:20])
    assert fit.comparison.predictive["log_score"].notna().all()
    assert fit.posterior.diagnosis.ok, fit
    estimates, errors = case.reference()
    table = fit.summary().iloc[: len(estimates)]
    assert (np.abs(table["mle"] - estimates) < 0.01 * errors).all()
    assert (np.abs(table["mean"] - estimates) < errors).all()
    save(fit, tmp_path / "fit.nc")
    again = load(tmp_path / "fit.nc")
    assert str(again) == str(fit)
    pd.testing.assert_frame_equal(again.predict(data[:5]), fit.predict(data[:5]))
    assert fit.predict(data[:5]).notna().all(axis=None)


@pytest.mark.parametrize("family", ["gaussian", pytest.param("poisson", marks=pytest.mark.slow)])
def test_a_weighted_row_is_so_many_rows(family):
    table = TABLE.assign(w=np.arange(30) % 4)
    weighted = regress("k ~ x + sex", table, family=family, weights="w", held_out=table)
    repeated = table.loc[table.index.repeat(table["w"])]
    plain = regress("k ~ x + sex", repeated, family=family, held_out=repeated)
    assert weighted.priors == plain.priors
    assert weighted.num_observations == len(repeated)
    assert "22 rows, weighted to 43." in str(weighted)
    ours, theirs = weighted.summary(), plain.summary()
    np.testing.assert_allclose(ours[["map", "mle"]], theirs[["map", "mle"]], atol=1e-4)
    assert (np.abs(ours["mean"] - theirs["mean"]) < 4 * (2 / 1000) ** 0.5 * theirs["sd"]).all()
    scores = [fit.comparison.predictive.loc["map", "log_score"] for fit in (weighted, plain)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    kind = getattr(sm.families, family.capitalize())()
    truth = smf.glm("k ~ x + sex", table, family=kind, freq_weights=table["w"]).fit()
    assert (np.abs(ours["mle"] - truth.params).dropna() < 0.01 * truth.bse.min()).all()


def test_the_column_of_weights_is_no_predictor():
    assert build("k ~ .", "poisson", TABLE[["k", "x", "n"]], "n")[0].names == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (TABLE["n"] / 2, "fractional in the rows with index"),
        (-TABLE["n"], "negative"),
        (0 * TABLE["n"], "add up to 0"),
        (TABLE["sex"], "needs numbers"),
    ],
)
def test_weights_must_be_counts(weights, message):
    with pytest.raises(InputError, match=message):
        build("k ~ x", "poisson", TABLE.assign(w=weights), "w")
    with pytest.raises(InputError, match="give its name"):
        build("k ~ x", "poisson", TABLE, weights)


@pytest.mark.parametrize(
    "response", ["cbind(k, n - k)", "p(k, n)", "prop(k, n)", "k | trials(n)", "cbind(k, missed)"]
)
def test_every_spelling_of_successes_out_of_trials(response):
    data = build(f"{response} ~ x", "binomial", TABLE.assign(missed=TABLE["n"] - TABLE["k"]))[1]
    assert (data.y.tolist(), data.trials.tolist()) == (list(TABLE["k"]), list(TABLE["n"]))


def test_habits_from_other_packages():
    for response in ("sex['female']", "sex[female]"):
        assert build(f"{response} ~ x", "bernoulli")[1].y.tolist() == [0, 1] * 15
    assert build("x ~ factor(year)", "t")[0].names[1:] == [
        f"factor(year)[T.{x}]" for x in (2008, 2009)
    ]
    data = build("I(k > 2) ~ x", "binomial")[1]
    assert (data.y == (TABLE["k"] > 2)).all() and (data.trials == 1).all()


def test_an_ordinal_response_takes_the_stated_order():
    order = ["low", "mid", "high"]
    ordered = TABLE.assign(rating=pd.Categorical(TABLE["rating"], order, ordered=True))
    for formula, table in (("rating ~ x", ordered), (f"C(rating, levels={order}) ~ x", TABLE)):
        assert build(formula, "ordinal", table)[1].y.tolist() == [0, 1, 2] * 10
    for table in (TABLE, TABLE.astype({"rating": "category"})):
        with pytest.raises(InputError, match=r"will not guess.*C\(rating, levels="):
            build("rating ~ x", "ordinal", table)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("k ~ x", "gamma", "zero or negative in the rows with index .*'negative_binomial'"),
        ("n ~ x", "beta", "outside them in the rows with index 0, 1.*'poisson'"),
        ("exp(x) ~ k", "zero_inflated_poisson", "in the rows with index 0, 1.*'gamma'"),
        ("k ~ x", "binomial", r"neither 0 nor 1 in the rows .*cbind\(successes, failures\)"),
        ("p(n, k) ~ x", "binomial", "more successes than trials in the rows with index 0"),
        ("p(k / 7, n) ~ x", "binomial", "whole numbers.*'beta'"),
        ("cbind(k, n) ~ x", "gaussian", "Use the family 'binomial'"),
        ("cbind(k, n, x) ~ 1", "binomial", r"Write cbind\(successes, failures\)"),
        ("x ~ cbind(k, n)", "gaussian", "only be the whole response"),
        ("rating ~ x", "bernoulli", "'ordinal' or 'categorical'"),
        ("k ~ 0 + x", "ordinal", "cutpoints stand for the intercept"),
        ("rating ~ offset(x)", "categorical", "no one meaning"),
        ("k | weights(n) ~ x", "poisson", "weights='n'"),
        ("k | mi(n) ~ x", "poisson", "is not supported"),
    ],
)
def test_a_response_that_does_not_suit_is_explained(formula, family, message):
    with pytest.raises(InputError, match=message):
        build(formula, family)


def test_a_link_of_another_family_is_refused():
    with pytest.raises(InputError, match=r"Choose from log\. .* beta, bernoulli"):
        regress("k ~ x", TABLE, family="poisson", link="probit")
