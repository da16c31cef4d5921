"""What fits make of rows and of changes to them, against closed forms, from known draws."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from langevin_ppl import InputError
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.observations import checked_options, observe
from langevin_ppl.regression.results.ratios import ratio_kind

TABLE = pd.DataFrame({"y": [1.0, 2, 4, 3], "a": [0.5, 1, 0.2, 0], "w": [4.0, 25, 4, 25], "e": 1})


def read(formula, table=TABLE, family="gaussian", missing="drop"):
    return observe(formula, table, find_family(family), missing, checked_options(None))


@pytest.fixture
def known(fit):
    """Makes a fit of a formula whose 2 chains of 4 draws have these values."""

    def make(formula, coefficients, table=TABLE, family="gaussian", effects=(), **others):
        design, rows, source = read(formula, table, family)
        samples = {name: np.full((2, 4), x) for name, x in others.items()}
        samples["coefficients"] = np.broadcast_to(coefficients, (2, 4, len(design.names)))
        diagnosis = replace(fit.posterior.diagnosis, burn_in=0)
        return replace(
            fit,
            family=family,
            link=None,
            posterior=replace(fit.posterior, samples=samples, diagnosis=diagnosis),
            _design=design,
            _observations=rows,
            _source=source,
            _group_draws={x: np.tile(np.c_[effects[x]], (2, 4, 1, 1)) for x in effects},
        )

    return make


def test_the_chance_of_a_zero_has_no_units(known):
    table, values = {"y": [0.0, 2000, 500]}, {"shape": 2.0, "zero_probability": 0.3}
    fit = known("I(y / 1000) ~ 1", [0.0], table, "hurdle_gamma", **values)
    expected = [0.3, *0.7 * stats.gamma(2, scale=500).pdf([2000, 500])]
    np.testing.assert_allclose(fit.predict(table, original_scale=True)["density"], expected)


def test_a_blank_entry_time_is_missing_and_a_blank_bound_is_open():
    table = TABLE.assign(a=[0.5, np.nan, 0.2, 0])
    assert read("Surv(a, y, e) ~ 1", table, "weibull")[1].y.tolist() == [1, 4, 3]
    assert read("y | trunc(lb=a) ~ 1", table)[1].response.floor[1] == -np.inf
    with pytest.raises(InputError, match=r"missing \(a: 1\)"):
        read("Surv(a, y, e) ~ 1", table, "weibull", "raise")


def test_a_quantile_has_no_survival_curve(known):
    with pytest.raises(InputError, match="only one quantile"):
        known("y ~ 1", [2.0], family="quantile").survival([1])


def test_averages_have_each_rows_error_and_precision(known):
    fit, sds = known("log(y) | precision(w) ~ 1", [0.5], sigma=3.0), 3 / np.sqrt(TABLE.w)
    for data in (None, TABLE):
        found = fit.means(data=data, original_scale=True)["mean"].item()
        assert found == pytest.approx(stats.lognorm(sds, scale=np.exp(0.5)).mean().mean())
    assert fit.survival([1])["mean"].item() == pytest.approx(stats.norm.sf(1, 0.5, sds).mean())
    found = known("y | se(w) + trunc(lb=0) ~ 1", [0.0]).means()["mean"].item()
    assert found == pytest.approx(stats.halfnorm(scale=TABLE.w).mean().mean())


def test_no_precision_is_made_up_for_a_row_that_lacks_one(known):
    fit, new = known("log(y) | precision(w) ~ 1", [0.5], sigma=3.0), {"y": [1, 1], "w": [9, None]}
    given, blank = (row for _, row in fit.predict(new).iterrows())
    assert given["predictive_upper"] == pytest.approx(stats.norm.ppf(0.95, 0.5))
    assert blank["mean"] == 0.5 and blank["predictive_lower":].isna().all()
    with pytest.raises(InputError, match="precision"):
        fit.predict(new, original_scale=True)
    with pytest.raises(InputError, match="precision"):
        fit.predict_draws(new, "response")
    with pytest.raises(InputError, match="precision"):
        fit.survival([1], data={"y": [1]})


@pytest.mark.parametrize(
    ("formula", "family", "kind"),
    [
        ("log(y) ~ a", "quantile", "ratio of quantiles"),
        ("y ~ a; shape ~ a", "weibull", "time ratio at the 63rd percentile"),
        ("y ~ a; sigma ~ a; hu ~ a", "hurdle_lognormal", "ratio of medians, zeros aside"),
    ],
)
def test_a_ratio_is_named_for_what_it_is_of(formula, family, kind):
    design = read(formula, family=family)[0]
    assert ratio_kind(design, find_family(family).for_design(design))[0] == kind


def test_at_moves_a_bound_that_is_also_a_predictor(known):
    fit = known("Surv(a, y, e) ~ a", [0.0, 0.1], family="exponential")
    found = fit.means(at={"a": [0, 5]})["mean"]
    np.testing.assert_allclose(found, [1, 5 + np.exp(0.5)])  # An exponential has no memory.


@pytest.fixture
def cells(known):
    """The means of f and m are 0 and 3 in A, and 1 and -3 in B. C has only f, at 5."""
    table = {"sex": [*"ffmmf"], "eth": [*"ABABC"], "y": [0.0, 1, 3, -3, 5]}
    effects, sds = {"sex:eth": [0.0, 1, 5, 2, -4]}, {"sd(Intercept|sex:eth)": 10.0}
    return known("y ~ sex + (1 | sex:eth)", [0.0, 1], table, effects=effects, sigma=1.0, **sds)


def test_a_change_moves_a_row_to_the_fitted_group_that_it_names(cells):
    np.testing.assert_allclose(cells.effects("sex", by="eth")["mean"], [3, -4, 1])
    assert cells.effects("sex", data={"sex": ["f"], "eth": ["B"]})["mean"].item() == -4
    for order in ("fm", "mf"):
        found = cells.means(data={"eth": ["B"]}, at={"sex": [*order]})["mean"]
        assert found.to_dict() == {"f": 1, "m": -3}
        with pytest.raises(InputError, match="m:C"):
            cells.means(data={"eth": ["C"]}, at={"sex": [*order]})


def test_new_levels_decides_for_a_grouping_that_is_named(cells):
    question = {"by": ["sex", "eth"], "data": {"sex": ["m"], "eth": ["Z"]}}
    with pytest.raises(InputError, match="m:Z"):
        cells.means(**question, groups="typical")
    sampled = cells.means(**question, new_levels="sample")
    assert sampled["sd"].item() > 5
    assert cells.means(**question, groups="typical", new_levels="sample").equals(sampled)
    assert cells.means(**question, groups="new", new_levels="zero")["sd"].item() == 0


def test_directions_a_turn_apart_are_the_same(known):
    table, turns = (
        {"y": [3.0, -3, 0, 1], "g": [*"aabb"]},
        2 * np.pi * np.array([[0], [-1], [2], [0]]),
    )
    fit = known("y ~ g", np.array([3.0, 0.5]) + turns, table, "von_mises", kappa=8.0)
    rows, expected = fit.predict({"g": ["a", "b"]}), np.array([3, 3.5 - 2 * np.pi])
    np.testing.assert_allclose(rows["mean"], expected)
    np.testing.assert_allclose(rows["predictive_upper"], expected + stats.vonmises.ppf(0.95, 8))
    np.testing.assert_allclose(fit.means("g")["upper"], expected)
    assert fit.means()["mean"].item() == pytest.approx(stats.circmean(expected, np.pi, -np.pi))
    assert fit.effects("g")["mean"].item() == pytest.approx(0.5)
