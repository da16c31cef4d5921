"""The default priors yield to the data, and do not depend on how a predictor is written."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

from langevin_ppl import regress
from langevin_ppl.regression.model.covariances import covariance_priors
from langevin_ppl.regression.model.default_priors import default_priors
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.model.program import approximate
from langevin_ppl.regression.observations import observe
from langevin_ppl.tables.options import ReadOptions

slow = pytest.mark.slow


def years(seed=0):
    table = pd.DataFrame({"year": np.tile(np.arange(2010, 2021), 4), "t": np.arange(44) // 22})
    noise = np.random.default_rng(seed).normal(size=44)
    return table.assign(y=(table["t"] - 0.5) * (table["year"] - 2015) + noise)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ year * t", "curved ~ year + I(year**2)"])
def test_a_year_in_an_interaction_or_a_power(formula):
    table = years().eval("curved = y + (year - 2015) ** 2 / 2")
    fit, ols = regress(formula, table), smf.ols(formula, table).fit(method="qr")
    found = fit.summary().iloc[: len(ols.params)]
    assert fit.posterior.diagnosis.ok and not fit.conflicts and not fit.notes
    assert (np.abs(found["mean"].to_numpy() - ols.params) < 0.15 * ols.bse).all()
    np.testing.assert_allclose(found["sd"], ols.bse, rtol=0.12)


def test_the_difference_of_two_like_predictors():
    x, gap, noise = np.random.default_rng(0).normal(size=(3, 44))
    table = pd.DataFrame({"a": x, "b": x + gap / 1000, "y": gap + noise})
    row, ols = regress("y ~ a + b", table).summary().loc["b"], smf.ols("y ~ a + b", table).fit()
    assert abs(row["mean"] - ols.params["b"]) < 0.15 * ols.bse["b"]


@pytest.mark.parametrize("middle", [50, 15])
def test_a_steep_logistic_slope(middle):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 200)
    table = pd.DataFrame({"x": x, "y": rng.binomial(1, special.expit(0.6 * (x - middle)))})
    fit = regress("y ~ x", table, family="bernoulli")
    row, theirs = fit.summary().loc["x"], smf.logit("y ~ x", table).fit(disp=False)
    assert fit.posterior.diagnosis.ok and not fit.conflicts
    assert abs(row["mean"] - theirs.params["x"]) < 0.5 * theirs.bse["x"]


def test_separation_leaves_a_proper_posterior():
    x = np.random.default_rng(0).uniform(0, 100, 200)
    fit = regress("y ~ x", {"x": x, "y": x > 50}, family="bernoulli")
    assert fit.posterior.diagnosis.ok and fit.summary()["mle"].isna().all()
    chances = fit.predict({"x": [45, 55]})
    assert chances["credible_upper"][0] < 0.1 and chances["credible_lower"][1] > 0.9


@slow
def test_a_steep_slope_has_the_posterior_of_quadrature_under_a_joint_cauchy():
    rng = np.random.default_rng(0)
    x = stats.zscore(rng.uniform(0, 100, 200), ddof=1)
    table = {"x": x, "y": rng.logistic(17 * x) > 0}
    fit = regress("y ~ x", table, family="bernoulli")
    assert fit.posterior.diagnosis.ok and fit.priors["x"] == "Cauchy(0, 2.5)"
    a, b = np.meshgrid(np.linspace(-15, 15, 150), np.linspace(0.5, 200, 400))
    logs = special.log_expit((2 * table["y"] - 1) * (a[..., None] + b[..., None] * x)).sum(-1)
    logs += stats.multivariate_t([0, 0], 2.5**2, df=1).logpdf(np.dstack([a, b]))
    mean = np.sum(special.softmax(logs - (a**2 + b**2) / 50**2 / 2) * b)
    row = fit.summary().loc["x"]
    assert abs(row["mean"] - mean) < 4 * row["sd"] / np.sqrt(row["ess"])

    # The prior alone, against a Cauchy's draws of which the far ones are rejected.
    options = {"family": "bernoulli", "prior_only": True, "priors": {"Intercept": "Normal(0, 1)"}}
    draws, plain = regress("y ~ x", table, **options).draws, 2.5 * rng.standard_cauchy(10_000)
    kept = plain[rng.random(10_000) < np.exp(-((plain / 50) ** 2) / 2)]
    assert stats.ks_2samp(draws["x"].ravel(), kept).pvalue > 1e-3
    assert stats.kstest(draws["Intercept"].ravel(), "norm").pvalue > 1e-3


def mixed_table():
    rng, place = np.random.default_rng(0), np.arange(120)
    x, z, noise = rng.normal(size=(3, 120))
    level, slope = rng.normal(0, [[1], [0.6]], (2, 12))[:, place % 12]
    eta = level + (2 + slope) * x + x * z - z**2 / 2
    columns = {"x": x, "z": z, "g": place % 12, "f": rng.choice(list("abc"), 120), "y": eta + noise}
    columns |= {"hit": rng.logistic(4 * x) > 0, "k": rng.poisson(np.exp(eta / 3))}
    return pd.DataFrame(columns).assign(grade=np.digitize(rng.logistic(4 * x), [-2, 0, 3]))


def recoded(table, seed):
    rng = np.random.default_rng(seed)
    shifts, scales = rng.uniform(-300, 300, 2), rng.choice([-1, 1], 2) * 10 ** rng.uniform(-3, 3, 2)
    moved = (table[["x", "z"]] + shifts) * scales
    return table.assign(**moved, f=pd.Categorical(table["f"], rng.permutation(list("abc"))))


def prior_of_eta(formula, family, table):
    """The mean and covariance of eta over the rows, for SDs of groups at their priors' scales."""
    family = find_family(family)
    design, rows, _ = observe(formula, table, family, "drop", ReadOptions())
    family = family.for_design(design)
    priors = default_priors(family, rows, approximate(family, rows, "y"), design.has_intercept)
    X = np.kron(np.eye(family.num_predictors), rows.X) @ priors.unmixing
    roots = [X * priors.scale]
    covariances, _ = covariance_priors(design, family, rows.groups, None, priors.unit[0], None)
    roots += [
        own.values @ each.as_written(np.diag(each.scales)).T
        for each, own in zip(covariances, rows.groups, strict=True)
    ]
    return np.column_stack([X @ priors.loc, *(root @ root.T for root in roots)])


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x * z * f", "gaussian"),
        ("y ~ I(x**2) + x + I(x * z) + z", "student_t"),
        ("y ~ 0 + f + f:x", "gaussian"),
        ("y ~ x * z + I(x + z) + I(2 * x)", "gaussian"),
        ("y ~ x * z + (x * z | g)", "gaussian"),
        ("hit ~ x * f + (x | g)", "bernoulli"),
        ("k ~ poly(x, 2, raw=True) * f", "poisson"),
        ("grade ~ x * z", "ordinal"),
        ("grade ~ x * f", "categorical"),
    ],
)
def test_no_shift_scale_or_order_of_levels_changes_the_prior_of_eta(formula, family):
    table = mixed_table()
    expected = prior_of_eta(formula, family, table)
    for seed in range(3):
        found = prior_of_eta(formula, family, recoded(table, seed))
        np.testing.assert_allclose(found, expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x * z + I(z**2) + f", "gaussian"),
        pytest.param("hit ~ x * z + f", "bernoulli", marks=slow),
        pytest.param("y ~ x * z + (x | g)", "gaussian", marks=slow),
    ],
)
def test_shifted_and_rescaled_predictors_give_the_same_predictions(formula, family):
    tables = mixed_table(), recoded(mixed_table(), 0)
    fits = [regress(formula, table, family=family) for table in tables]
    assert all(fit.posterior.diagnosis.ok and not fit.conflicts for fit in fits)
    first, second = (
        fit.predict_draws(table.assign(g=table["g"] + 6), "link", new_levels="sample")
        for fit, table in zip(fits, tables, strict=True)
    )
    # Each mean has an error of at most 1 / sqrt(1000) SDs.
    sds, limit = first.std((0, 1)), 4 * np.sqrt(2 / 1000)
    assert (np.abs(first.mean((0, 1)) - second.mean((0, 1))) < limit * sds).all()
    np.testing.assert_allclose(second.std((0, 1)), sds, rtol=limit)


def test_no_level_of_a_categorical_response_is_special():
    table = {"y": list("abc") * 5}
    draws = regress("y ~ 1", table, family="categorical", prior_only=True, target_ess=8000).draws
    b, c = draws["Intercept[b]"], draws["Intercept[c]"]
    np.testing.assert_allclose([b.std(), c.std(), (b - c).std()], 2.5, rtol=4 / np.sqrt(16000))
