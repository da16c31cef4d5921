"""The same data give the same answer, however they are laid out, and a slip gets its cause."""

import numpy as np
import pandas as pd
import pytest

from langevin_ppl import InputError, LangevinWarning, compare_models, regress
from langevin_ppl.regression.model.default_priors import default_priors
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.model.program import approximate
from langevin_ppl.regression.observations import observe
from langevin_ppl.tables.options import ReadOptions

TRIAL = pd.DataFrame(
    {"arm": list("aabb"), "kit": ["pc", "tv"] * 2, "k": [500, 18, 600, 6], "n": [5000, 60] * 2}
)
LINE = pd.DataFrame({"x": np.arange(11.0), "y": np.arange(11.0) % 4, "k": np.arange(11) % 4 + 1})


def observed(formula, table, family="gaussian", weights=None):
    return observe(formula, table, find_family(family), "drop", ReadOptions(), weights)[:2]


def by_outcome(table):
    """A weighted row for the successes, and one for the failures."""
    parts = table.assign(y=1, w=table["k"]), table.assign(y=0, w=table["n"] - table["k"])
    return pd.concat(parts, ignore_index=True)


@pytest.mark.slow
def test_an_effect_is_averaged_over_trials():
    fit = regress("cbind(k, n - k) ~ arm * kit", TRIAL, family="binomial")
    truth = (606 - 518) / 5060
    for found in (fit.effects("arm"), fit.effects("arm", data=TRIAL)):
        assert abs(found.loc["b", "mean"] - truth) < 0.15 * found.loc["b", "sd"]
    by_rows = fit.effects("arm", data=TRIAL[["arm", "kit"]])
    assert abs(by_rows.loc["b", "mean"] + 0.09) < 0.15 * by_rows.loc["b", "sd"]
    weighted = regress("y ~ arm * kit", by_outcome(TRIAL), family="bernoulli", weights="w")
    first, second = fit.r_squared(), weighted.r_squared()
    assert abs(first["mean"] - second["mean"]) < 0.2 * first["sd"]


def test_aggregated_weighted_and_single_trials_get_one_design_and_prior():
    table = LINE.assign(n=[4, 9, 90, 5, 7, 4, 30, 6, 5, 8, 4], t=np.arange(11) % 3 / 2)
    weighted = by_outcome(table)
    single = weighted.loc[weighted.index.repeat(weighted["w"])].sample(frac=1, random_state=0)
    results = []
    for response, rows, name, weights in [
        ("y", single, "bernoulli", None),
        ("y", weighted, "bernoulli", "w"),
        ("cbind(k, n - k)", table, "binomial", None),
    ]:
        formula = f"{response} ~ bs(x, df=4) + scale(t) + offset(t)"
        design, data = observed(formula, rows, name, weights)
        family = find_family(name)
        priors = default_priors(family, data, approximate(family, data, "y"), True)
        X = design.matrix(dict(table.items()), table.index)
        results.append(np.vstack([X, priors.mixing, priors.loc, priors.scale]))
    np.testing.assert_allclose(results[1:], results[:1] * 2, atol=1e-9)


@pytest.mark.slow
def test_fits_of_rows_in_different_orders_are_not_compared():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=44), "z": rng.normal(size=44), "y": [0, 1] * 22})
    other = table.sample(frac=1, random_state=0).sort_values("y")
    first = regress("y ~ x", table.sort_values("y"))
    for formula, rows, cause in [
        ("y ~ x", other.reset_index(drop=True), "column 'x'"),
        ("y ~ z", other, "index"),
    ]:
        with pytest.raises(InputError, match=f"different orders, as their {cause}"):
            compare_models({"first": first, "second": regress(formula, rows)})


@pytest.mark.parametrize(
    ("family", "values", "levels"),
    [
        ("ordinal", ["low", "top", "low"], ["low", "mid", "top"]),
        ("ordinal", [2, 3, 4], [1, 2, 3, 4, 5]),
        ("bernoulli", [0, 1, 1], [1, 0]),
        ("bernoulli", [False, True, True], [True, False]),
    ],
)
def test_declared_levels_hold_however_they_are_declared(family, values, levels):
    column = pd.Categorical(values, levels, ordered=family == "ordinal")
    for formula, y in [("y ~ 1", column), (f"C(y, levels={levels}) ~ 1", values)]:
        design, data = observed(formula, {"y": y}, family)
        assert list(design.levels.values()) == [list(map(str, levels))]
        assert list(data.y) == [levels.index(value) for value in values]


def test_knots_may_come_in_any_order():
    sorted_, *others = (
        observed(f"y ~ bs(x, {knots})", LINE)[1].X
        for knots in ("knots=[3, 7]", "knots=[7, 3]", "None, c(7, 3)")
    )
    np.testing.assert_array_equal(others, [sorted_] * 2)


def test_raw_powers_count_from_one():
    design, data = observed("y ~ poly(x, 2, raw=TRUE)", LINE)
    assert [name[-3:] for name in design.names[1:]] == ["[1]", "[2]"]
    np.testing.assert_array_equal(data.X[:, 2], LINE["x"] ** 2)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ C(k, contr.treatment(4))", "counts levels"),
        ("y ~ C(k, contr.treatment(base=2))", "counts levels"),
        ("y ~ C(k, contr.helmert(4))", "counts levels"),
        ("y ~ bs(x, knots=[3, 70])", "knot outside its range, 0 to 10"),
        ("y ~ offset(days) + (1 | k)", r"from 30 to 900.*offset\(log\(days\)\)"),
        ("y ~ offset(days)", r"offset\(log\(days\)\)"),
        ("y ~ offset(log(x))", "no exposure tells nothing of a rate.$"),
    ],
)
def test_a_slip_is_refused_with_its_cause(formula, message):
    with pytest.raises(InputError, match=message):
        regress(formula, LINE.assign(days=np.linspace(30, 900, 11)), family="poisson")


def test_a_survival_response_is_not_taken_for_code():
    with pytest.raises(InputError, match="Surv") as caught:
        regress("Surv(k, y) ~ x", LINE)
    assert "run code" not in str(caught.value)


def test_a_short_exposure_without_its_log_is_questioned():
    with pytest.warns(LangevinWarning, match=r"offset\(log\(k\)\)"):
        observed("y ~ offset(k)", LINE, "poisson")


def test_a_lone_cubic_spline_is_told_of_its_constant():
    with pytest.warns(LangevinWarning, match="give it constraints='center'"):
        regress("y ~ cr(x, df=4)", LINE)


@pytest.fixture(scope="module")
def grouped():
    table = pd.concat([LINE] * 3).assign(subject=list("abc") * 11)
    return regress("y ~ 1 + (x | subject)", table, prior_only=True)


def test_each_blank_group_is_a_new_one(grouped):
    new = {"x": [0.0] * 3, "subject": [None, None, "a"]}
    own = grouped.predict_draws(new, new_levels="sample") - grouped.draws["Intercept"][..., None]
    first, second = np.sign(own[..., 0]), np.sign(own[..., 1])
    assert abs(np.mean(first * second)) < 4 / np.sqrt(first.size)


@pytest.mark.parametrize("new_levels", ["sample", "zero"])
@pytest.mark.parametrize(("name", "ids"), [("subjct", "ab"), ("subjct", "pq"), ("person", "ab")])
def test_a_misnamed_column_of_groups_is_an_error(grouped, new_levels, name, ids):
    with pytest.raises(InputError, match=f"has '{name}' but no column 'subject'"):
        grouped.predict({"x": [0, 1], name: list(ids)}, new_levels=new_levels)


def test_a_typical_group_needs_no_column_for_its_slope(grouped):
    found = grouped.predict({"other": [1]}, new_levels="zero")
    assert found["mean"][0] == pytest.approx(grouped.draws["Intercept"].mean())
    with pytest.raises(InputError, match="no column 'x', whose effect varies"):
        grouped.predict({"subject": ["a"]}, new_levels="zero")
