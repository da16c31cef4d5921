"""A formula does what it says, or is refused."""

import io
import re
import warnings
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest

from langevin_ppl import InputError, LangevinWarning, load, regress, save
from langevin_ppl.regression.formula import algebra, design as designs
from langevin_ppl.regression.formula.parser import parse_formula
from langevin_ppl.regression.model.families import FAMILIES
from langevin_ppl.regression.observations import observe, observe_again
from langevin_ppl.tables.options import ReadOptions

pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": rng.normal(size=30),
        "x": rng.uniform(1, 9, 30),
        "z": rng.normal(size=30),
        "g": rng.choice(["a", "b", "c"], 30),
        "h": rng.choice(["u", "v"], 30),
    }
)
DAYS = np.tile([0, 3, 20], 10)
DATES = pd.Series(pd.Timestamp("2031-04-03") + pd.to_timedelta(DAYS, "D"))


def build(formula, table=TABLE, family="gaussian", **options):
    return observe(formula, table, FAMILIES[family], "drop", ReadOptions(**options))[:2]


def again(design, table):
    return observe_again(design, FAMILIES["gaussian"], table, "drop", ReadOptions()).X


def as_csv(table):
    return io.StringIO(table.to_csv(index=False))


@pytest.mark.parametrize(
    ("formula", "remark"),
    [
        *[
            (f"y ~ {terms}", r"I\(x\*\*2\)")
            for terms in ("x + x*x", "x + x:x", "(x + z)*x", "x*g*x", "x/x")
        ],
        ("y ~ log(x):log(x)", r"I\(log\(x\)\*\*2\)"),
        ("y ~ x - z", r"'- z' does nothing.*I\(a - b\)"),
        ("y ~ -z + x", "'- z' does nothing"),
        ("y ~ (x - 1)", "keeps its intercept"),
        ("y ~ ((x - 1) | g)", "keeps its intercept"),
        *[
            (f"y ~ I({test})", "apply before the comparison")
            for test in ("floor(x) == 1 | 2", "(z > 0) & x > 0.5", "~(z > 0) > 0.5")
        ],
        ("y ~ (x - z | g)", "'- z' does nothing"),
        ("y ~ I(log(z) < 0)", r"'log\(z\)' is undefined in the rows .* counts as False"),
        ("y ~ I((x > 3) & (log(z) < 0))", "is undefined"),
        ("y ~ where(z > 0, x, log(z) < 0)", "is undefined"),
        ("y ~ x + offset(z) + offset(z)", "counts once"),
    ],
)
def test_what_leaves_no_trace_is_said_aloud(formula, remark):
    with pytest.warns(LangevinWarning, match=remark):
        build(formula)


@pytest.mark.parametrize(
    "formula",
    ["y ~ (x + z)**2 - x:z", "y ~ (g + x)*(g + z)", "y ~ x*g + x", "y ~ 0 + x - 1", "y ~ . - y"],
)
def test_what_loses_nothing_gets_no_warning(formula):
    assert "x" in build(formula)[0].names


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "term",
    [
        "where(z > 0, log(z) < 0, 0)",
        "where(z <= 0, 0, log(z) < 0)",
        "I((z > 0) & (log(z) < 0))",
        "I(~((z <= 0) | (log(z) >= 0)))",
    ],
)
def test_a_guarded_comparison_gets_no_warning(term):
    np.testing.assert_array_equal(build(f"y ~ {term}")[1].X[:, 1], TABLE["z"].between(0, 1))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x - offset(z)", r"\+ offset\(-z\)"),
        ("y ~ x - offset(z + x)", r"\+ offset\(-\(z \+ x\)\)"),
        ("y ~ z + x:(g - g)", "would drop it"),
        ("y ~ z + x:0", "would drop it|Cannot read"),
        ("y ~ x + x:one", "'x:one' would get no coefficient"),
        ("y ~ x + poly(z, 0)", "no coefficient"),
        ("y ~ poly(dose, 3)", "more than 3 distinct values, and has 3"),
        ("y ~ poly(dose, degree=4)", "more than 4 distinct"),
        ("y ~ x:z + `x:z`", "both named 'x:z'"),
        (f"y ~ I({' + '.join(['x'] * 150)})", "too long: the limit is 100 operations"),
        ("y ~ I(x > 3 & z > 0)", "brackets of its own"),
        ("y ~ I(x > 3 and z > 0)", "brackets of its own"),
        ("y ~ I(2 < x < 5)", "brackets of its own"),
        ("y ~ poly(x, z, degree=2)", "give poly one column"),
        ("y ~ Treatment(x)", "needs numbers"),
        ("y ~ I(g & h)", "needs numbers"),
        ("y ~ (1 | h:I(g == 'A'))", "is never 'A'"),
        ("y ~ I(day > '03/04/2031')", "write the date"),
        ("y ~ I(day == '2031-04-04')", "is never"),
    ],
    ids=lambda value: value[:30],
)
def test_what_would_be_dropped_is_refused(formula, message):
    with pytest.raises(InputError, match=message):
        build(formula, TABLE.assign(one="k", dose=DAYS, day=DATES, **{"x:z": DAYS}))


@pytest.mark.parametrize(
    "name", ["yield", "class", "lambda", "in", "is.new", "x.1", "2nd", "x²", "µg", "मात्रा", "C"]
)
def test_a_word_needs_no_backticks(name):
    table = TABLE.rename(columns={"x": name})
    design, data = build(f"y ~ {name} + log({name}) + I(({name} - 1e-1) * 2)", table)
    x = TABLE["x"]
    np.testing.assert_allclose(data.X[:, 1:].T, [x, np.log(x), (x - 0.1) * 2])
    assert design.names[1] == name


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("I((x > 3) & (z > 0))", (TABLE["x"] > 3) & (TABLE["z"] > 0)),
        ("I(((x > 3) | (z > 0)) == 0)", (TABLE["x"] <= 3) & (TABLE["z"] <= 0)),
        ("I((x > 3) == ~(z > 0))", (TABLE["x"] > 3) != (TABLE["z"] > 0)),
        ("scale(x, scale=FALSE)", TABLE["x"] - TABLE["x"].mean()),
        ("factor(h, levels=c('v', 'u'))", TABLE["h"] == "u"),
    ],
)
def test_logic_and_the_spellings_of_r(terms, expected):
    np.testing.assert_allclose(build(f"y ~ {terms}")[1].X[:, 1], expected.astype(float))


def test_python_keywords_on_both_sides():
    design, data = build(
        "log(yield) ~ C(class)", TABLE.rename(columns={"x": "yield", "g": "class"})
    )
    assert design.names == ["Intercept", "C(class)[T.b]", "C(class)[T.c]"]
    np.testing.assert_allclose(data.y, np.log(TABLE["x"]))


@pytest.mark.parametrize(
    "name", [".", "0", "a)", "(a", "it's", '5"', "a\\", "{a}", "50%", "a ~ b", "a|b", "None", "#"]
)
def test_any_name_works_in_backticks(name):
    data = build(f"y ~ `{name}` + log(`{name}`):z", TABLE.rename(columns={"x": name}))[1]
    np.testing.assert_allclose(data.X[:, 1:].T, [TABLE["x"], np.log(TABLE["x"]) * TABLE["z"]])


def test_brackets_and_backticks_within_quotes():
    table = TABLE.assign(band=["(0, 5]", "(5, 9]"] * 15, **{"a`b": TABLE["x"]})
    design, _ = build("y ~ C(band, Treatment('(5, 9]')) + Q('a`b')", table)
    assert design.names[1:] == ["C(band, Treatment('(5, 9]'))[T.(0, 5]]", "Q('a`b')"]


def test_float32_is_as_pandas_has_it():
    x = pd.Series([0.1, 0.2, 0.3] * 10, dtype="float32")
    assert build("y ~ I(x > 0.2)", TABLE.assign(x=x))[1].X[:, 1].tolist() == (x > 0.2).tolist()
    assert build("y ~ C(x)", TABLE.assign(x=x))[0].levels["C(x)"] == ["0.1", "0.2", "0.3"]


def test_a_polars_response_counts_the_same_label_from_parquet():
    y = pl.Series(["yes", "no"] * 15, dtype=pl.Categorical)
    frame, file = pl.DataFrame({"y": y, "x": TABLE["x"]}), io.BytesIO()
    frame.write_parquet(file)
    for source in (frame, io.BytesIO(file.getvalue())):
        assert build("y ~ x", source, "bernoulli")[1].y.tolist() == [1, 0] * 15


SPELLINGS = {
    "datetime": DATES,
    "date": DATES.dt.date,
    "period": DATES.dt.to_period("D"),
    "iso": DATES.dt.strftime("%Y-%m-%d"),
    "day first": DATES.dt.strftime("%d/%m/%Y"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_date_is_a_trend_in_days_unless_it_is_in_c(spelling, caplog):
    table = TABLE.assign(day=SPELLINGS[spelling])
    design, data = build("y ~ C(day)", table)
    assert design.names[1:] == ["C(day)[T.2031-04-06]", "C(day)[T.2031-04-23]"]
    np.testing.assert_array_equal(again(design, as_csv(table)), data.X)
    assert not caplog.text
    design, data = build("y ~ day", table)
    assert data.X[:, 1].tolist() == DAYS.tolist()
    assert "trend in days since 2031-04-03" in caplog.text
    assert again(design, {"y": [0], "day": ["2 April 2031"]}).tolist() == [[1, -1]]


def test_arithmetic_on_dates():
    table = TABLE.assign(start=DATES, end=DATES + pd.to_timedelta(range(5, 35), "D"))
    data = build(
        "y ~ I(end - start) + I(start >= '2031-04-06') + I(start == '23 Apr 2031')", table
    )[1]
    np.testing.assert_array_equal(data.X[:, 1:].T, [range(5, 35), DAYS >= 3, DAYS == 20])


def test_an_ambiguous_date_is_named_unless_it_is_a_category():
    table = TABLE.assign(day=["03/04/2031", "05/04/2031"] * 15)
    with pytest.raises(InputError, match=r"'03/04/2031'.*ambiguous.*--date-format"):
        build("y ~ day", table)
    assert build("y ~ day", table, date_format="%m/%d/%Y")[1].X[1, 1] == 61
    assert len(build("y ~ C(day)", table)[0].names) == 2


@pytest.mark.parametrize(("fitted", "new"), [(DATES, DAYS + 47940), (DAYS, DATES)])
def test_dates_and_numbers_are_not_taken_for_each_other(fitted, new):
    with pytest.raises(InputError, match="dates in the fit"):
        again(build("y ~ day", TABLE.assign(day=fitted))[0], TABLE.assign(day=new))


@pytest.mark.slow
def test_a_saved_trend_predicts_from_its_own_origin(tmp_path):
    fit = regress("y ~ day", TABLE.assign(y=TABLE["y"] / 10 + 2 * DAYS, day=DATES))
    save(fit, tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc")
    assert "trend in days since 2031-04-03" in str(loaded)
    assert loaded.predict({"day": ["2031-04-13"]})["mean"][0] == pytest.approx(20, abs=0.2)


@pytest.mark.parametrize(
    "day", ["06/04/2031", "23/04/2031", "2031-04-06", pd.Timestamp(2031, 4, 23)]
)
def test_a_fit_saved_by_the_release_keeps_its_meaning(day):
    """Its formula is y ~ day + C(dose) + kind - offset(z): dummies for dates, and no offset."""
    fit = load(Path(__file__).with_name("fit_dates_format_1.nc"))
    new = {"day": [day], "dose": np.float32([0.2]), "kind": pd.Categorical(["missing"])}
    label = "23/04/2031" if "23" in str(day) else "06/04/2031"
    terms = ["Intercept", f"day[T.{label}]", "C(dose)[T.0.20000000298023224]", "kind[T.missing]"]
    expected = fit.summary().loc[terms, "mean"].sum()
    assert fit.predict(new)["mean"][0] == pytest.approx(expected)


def numbered(width, values):
    return pd.DataFrame(values((40, width + 1))).add_prefix("v").rename(columns={"v0": "y"})


def test_a_power_counts_distinct_terms():
    table = numbered(7, np.random.default_rng(0).standard_normal)
    assert len(build("y ~ .**7", table)[0].names) == 1 + 127


@pytest.mark.parametrize(
    ("width", "formula", "message"),
    [
        (100, "y ~ .**2", "5,051 terms.*2,000 columns"),
        (20_000, "y ~ .", "20,001 terms.*2,000 columns"),
        (1000, "y ~ .**2", "at least 1,00\\d,\\d+ products.*500,000"),
        (14, "y ~ " + ":".join(f"C(v{n})" for n in range(1, 15)), "16,384 columns.*2,000"),
        (14, "y ~ " + "*".join(f"C(v{n})" for n in range(1, 15)), "16,384 terms.*2,000"),
        (9, "y ~ " + ":".join(f"C(v{n})" for n in range(1, 10)), "9 categories.*limit is 8"),
    ],
    ids=["squared", "dot", "products", "interaction", "factorial", "no margins"],
)
def test_a_huge_design_is_refused_before_it_is_built(width, formula, message, monkeypatch):
    monkeypatch.setattr(designs, "PandasMaterializer", None)
    table = numbered(width, lambda shape: np.random.default_rng(0).integers(2, size=shape))
    with pytest.raises(InputError, match=message):
        build(formula, table)


def test_a_dot_on_a_wide_file_is_refused_by_its_header():
    names = ",".join(["y", *(f"v{n}" for n in range(20_000))])
    with pytest.raises(InputError, match=r"20,001 columns.*limit of a design is 2,000"):
        build(
            "y ~ .", io.StringIO(names + "\n" + "1," * 20_000 + "1\n1,a row that is never read\n")
        )


def random_terms(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["x", "z", "g", "h", "log(x)", "C(h)", "poly(z, 2)", "."])
    left, right = random_terms(rng, depth - 1), random_terms(rng, depth - 1)
    if rng.random() < 0.1:
        return f"({left} + {right})**{rng.integers(1, 4)}"
    text = f"{left} {rng.choice(['+', '+', '-', '*', ':', '/', '%in%'])} {right}"
    return f"({text})" if rng.random() < 0.5 else text


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_give_formulaics_design(seed, monkeypatch):
    warnings.simplefilter("ignore", LangevinWarning)
    counted = []
    monkeypatch.setattr(
        "langevin_ppl.regression.formula.checks.require_small",
        lambda sizes, _: counted.append(sizes),
    )
    rng, agreed = np.random.default_rng(seed), 0
    for _ in range(25):
        formula = (
            f"y ~ {rng.choice(['', '', '0 + '])}{random_terms(rng, 3)}{rng.choice(['', ' - 1'])}"
        )
        try:
            design, data = build(formula)
        except InputError:
            continue
        expected = formulaic.model_matrix(formula, TABLE).rhs
        assert design.names == list(expected.columns), formula
        np.testing.assert_allclose(data.X, expected.to_numpy(float), atol=1e-12, err_msg=formula)
        assert sum(counted[-1].values()) == data.X.shape[1], formula
        agreed += 1
    assert agreed >= 18


def test_random_text_gives_formulaics_terms_or_an_input_error():
    rng, agreed = np.random.default_rng(0), 0
    names = ["a", "b", "c", "log(a)", "`d e`", "0", "1"]
    operators = ["+", "+", "-", "*", ":", "/", "%in%"]
    noise = [*"()[]{}`'\"\\~|.,%2", "**2", "^", "I(", "+", "-", ":"]
    for _ in range(2000):
        pieces = [rng.choice(operators if n % 2 else names) for n in range(2 * rng.integers(5) + 1)]
        for _ in range(rng.integers(3)):
            pieces.insert(rng.integers(len(pieces) + 1), rng.choice(noise))
        text = "y ~ " + " ".join(pieces)
        try:
            formula = parse_formula(text, (), ())
        except InputError:
            continue
        # formulaic takes a 1 within a product for a scale, and tells a:1 from a.
        if formula.losses.has_empty_product or re.search(
            r"(in%|[*:/])[ (+]*[01]|[01][ )]*[*:/%]", text
        ):
            continue
        terms = formulaic.Formula(text).rhs
        expected = {frozenset(f.expr for f in term.factors) - {"1"} for term in terms}
        assert {frozenset(term.factors) for term in formula.terms} == expected, text
        agreed += 1
    assert agreed >= 300


@pytest.mark.parametrize("terms", [".**16", "*".join(["(.)"] * 30), "(.**3)**3", ".**2/.**2*."])
def test_the_work_on_a_formula_is_bounded(terms, monkeypatch):
    made = []
    monkeypatch.setattr(algebra, "MOST_PRODUCTS", 20_000)
    monkeypatch.setattr(algebra, "Term", lambda x, make=algebra.Term: made.append(x) or make(x))
    with pytest.raises(InputError, match="multiplies out"):
        parse_formula(f"y ~ {terms}", [f"v{n}" for n in range(30)], ())
    assert len(made) <= 20_001
