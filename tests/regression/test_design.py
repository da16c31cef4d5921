import builtins
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest

from langevin_ppl import InputError, LangevinWarning, regress
from langevin_ppl.regression.model.families import FAMILIES
from langevin_ppl.regression.observations import observe
from langevin_ppl.tables.options import ReadOptions

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": rng.normal(size=60),
        "x": rng.uniform(1, 9, 60),
        "z": rng.normal(size=60),
        "g": rng.choice(["a", "b", "c"], 60),
        "h": pd.Categorical(rng.choice(["low", "high"], 60), ["low", "high"]),
        "k": rng.choice([2, 10, 30], 60),
        "dose-mg": rng.uniform(1, 2, 60),
        "body mass (g)": rng.uniform(1, 2, 60),
        "größe": rng.normal(size=60),
    }
)


def build(formula, table=TABLE, family="gaussian", missing="drop"):
    return observe(formula, table, FAMILIES[family], missing, ReadOptions())


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ x + g + h",
        "y ~ 0 + g + x",
        "y ~ x * g - 1",
        "y ~ g * h + g:x",
        "y ~ g / x",
        "y ~ x %in% g",
        "y ~ (x + z + g)**2",
        "y ~ . - k",
        "y ~ . - 1",
        "log(x) ~ np.sqrt(x) + I(z**2) + {x * z} + I(z > 0)",
        "y ~ C(k) + C(g, contr.treatment('b')) + C(h, contr.sum)",
        "y ~ C(g, levels=['c', 'a', 'b']) + C(h, Treatment(reference='high'))",
        "y ~ bs(x, df=5) + cr(z, df=4, constraints='center')",
        "y ~ poly(x, 3) + scale(z):g + center(log(x))",
        "y ~ `dose-mg` + log(`body mass (g)`) + `größe` + Q('dose-mg'):z",
    ],
)
def test_the_design_is_formulaics(formula):
    design, data, _ = build(formula)
    y, X = formulaic.model_matrix(formula, TABLE)
    assert design.names == list(X.columns)
    np.testing.assert_allclose(data.X, X.to_numpy(float), atol=1e-12)
    np.testing.assert_allclose(data.y, y.to_numpy(float)[:, 0])
    # New rows reuse the fitted knots, means and levels.
    again = design.matrix(dict(TABLE.tail(2).items()), TABLE.index[-2:])
    np.testing.assert_allclose(again, data.X[-2:], atol=1e-12)


def test_offsets_add_up_and_get_no_column():
    design, data, _ = build("y ~ g + offset(log(x)) + offset(z)")
    assert design.names == ["Intercept", "g[T.b]", "g[T.c]"]
    np.testing.assert_allclose(data.offset, np.log(TABLE["x"]) + TABLE["z"])


def test_names_that_could_be_mistaken():
    table = TABLE.rename(columns={"x": "sigma", "z": "1", "k": "Sepal.Length", "g": "log"})
    design, _, _ = build("y ~ sigma + `1` + log(Sepal.Length) + log", table)
    assert design.names[:5] == ["Intercept", "`sigma`", "`1`", "log(Sepal.Length)", "log[T.b]"]


@pytest.mark.parametrize(
    "code",
    [
        "open('{marker}', 'w')",
        "I(__import__('pathlib').Path('{marker}').touch())",
        "scale(open('{marker}', 'w'))",
        "np.save('{marker}', x)",
        "x.to_csv('{marker}')",
        "I(x.__class__)",
        "I([open('{marker}', 'w') for _ in x])",
        "I((lambda: x)())",
        "I(x[0])",
        "scale(x, _state=1)",
        "log(**x)",
    ],
)
@pytest.mark.parametrize("place", ["y ~ {}", "{} ~ x"])
def test_a_formula_cannot_run_code(code, place, tmp_path):
    with pytest.raises(InputError, match="not allowed"):
        regress(place.format(code.format(marker=tmp_path / "marker")), TABLE)
    assert not list(tmp_path.iterdir())


def test_no_part_of_a_formula_reaches_eval(monkeypatch):
    formula = "scale(y) ~ bs(x, df=4) + C(g, Sum)"
    build(formula)  # Imports use eval.
    monkeypatch.setattr(builtins, "eval", lambda *_: pytest.fail("eval was called"))
    assert len(build(formula)[0].names) == 7


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ dose-mg", "backticks, `dose-mg`"),
        ("y ~ body mass (g)", r"backticks, `body mass \(g\)`"),
        ("y ~ log(body mass (g))", "backticks"),
        ("y ~ grösse_", "Did you mean 'größe'"),
        ("y ~ x - zz", "no column 'zz'"),
        ("y ~ log(k - 2)", r"undefined in the rows with index \d+, \d+"),
        ("y ~ log(g)", "needs numbers"),
        ("y ~ I(g * 9)", "needs numbers"),
        ("y ~ I(x + 9**9**9)", "infinite"),
        ("y ~ log(x, z)", "exactly 1"),
        ("y ~ bs(x, df=10**9)", "more than 100"),
        ("y ~ bs(x, nonsense=1)", "Cannot compute"),
        ("y ~ bs()", "uses no column"),
        ("y ~ C(g, Treatment('nope'))", "nope"),
        ("y ~ C(g, levels=['a'])", "level 'b'"),
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"write \*\*"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ (x + z + g)**40", "multiplies out"),
        ("y ~ x + 1 | g", "round brackets"),
        ("y ~ offset(x):g", "term of its own"),
        ("y ~ y", "both response and predictor"),
        ("y + x ~ z", "one response"),
        ("y - x ~ z", r"one response.*I\(a - b\)"),
        ("(y - 1) ~ z", "one response"),
        ("I(g == 'A') ~ x", "'g' is never 'A'.*'a', 'b', 'c'"),
        ("y ~ where('hi' != h, x, z)", "'h' is never 'hi'"),
        ("x + z", "one ~"),
        ("", "one ~"),
        ("y ~ 0", "no terms"),
        ("y ~ x z", "Cannot read"),
        ("y ~ (x", "Cannot read"),
        ("y ~ x +", "Cannot read"),
        ("y ~ `x", "Cannot read"),
        ("g ~ x", "bernoulli"),
        (None, "Give text"),
    ],
)
def test_a_bad_formula_says_what_to_do(formula, message):
    with pytest.raises(InputError, match=message):
        regress(formula, TABLE)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"x": 3.0}, {}, "'x' is constant"),
        ({"x": "same"}, {}, "'x' is constant"),
        ({"y": 3.0}, {}, "'y' is constant"),
        ({"y": 2 * TABLE["x"] + 1}, {}, "exact function"),
        ({"x": np.nan}, {}, "Every row"),
        ({"x": TABLE["x"].mask(TABLE.index == 4, np.inf)}, {}, "index 4"),
        ({"x": TABLE["x"].mask(TABLE.index == 4)}, {"missing": "raise"}, "index 4"),
        ({"x": pd.to_timedelta(range(60), "D")}, {}, "durations"),
        ({"x": [f"id{n}" for n in range(60)]}, {}, "identifier"),
        ({}, {"family": "poisson"}, "needs counts"),
        ({"y": TABLE["g"]}, {"family": "bernoulli"}, "two labels"),
        ({}, {"family": "tweedie"}, "Choose from gaussian"),
        ({}, {"missing": "impute"}, "'drop' or 'raise'"),
        ({}, {"read_options": {"sep": ";"}}, "separator"),
        ({}, {"sampler": "gibbs"}, "langevin"),
        ({}, {"priors": {"xx": "Normal(0, 1)"}}, "Did you mean 'x'"),
        ({}, {"priors": {"x": "Normal(0, -1)"}}, "valid"),
        ({}, {"priors": {"x": "print(1)"}}, "Choose from Normal"),
        ({}, {"priors": {"x": 3.0}}, "offset"),
        ({}, {"priors": {"sigma": "Normal(1, 1)"}}, "is positive"),
    ],
)
def test_bad_data_and_options_say_what_to_do(changes, options, message):
    with pytest.raises(InputError, match=message):
        regress("y ~ x", TABLE.assign(**changes), **options)


def test_errors_point_to_the_row_of_the_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("A title\n\ny,x,w\n1,2,1\n\n2,0,2\n3,4,about 3\n5,1,4\n")
    with pytest.raises(InputError, match=r"'log\(x\)' is infinite or undefined in row 6"):
        regress("y ~ log(x)", path)
    with pytest.raises(InputError, match="'about 3' in row 7 of the column 'w'"):
        regress("y ~ w", path)
    assert len(build("y ~ C(w)", path)[0].names) == 4


def test_blank_cells_drop_rows_only_in_used_columns(penguins_path, caplog):
    assert build("year ~ species", penguins_path)[2].num_dropped == 0
    assert not caplog.text
    _, data, source = build("body_mass_g ~ sex", penguins_path)
    assert (len(data.y), source.num_dropped) == (333, 11)
    assert "Dropped 11 of 344 rows" in caplog.text


@pytest.mark.parametrize(
    ("values", "success"),
    [(["yes", "no"], "yes"), ([True, False], "True"), ([1, -1], "1"), ([2.0, 1.0], "2")],
)
def test_bernoulli_takes_any_two_labels(values, success):
    design, data, _ = build("y ~ x", TABLE.assign(y=values * 30), "bernoulli")
    assert design.levels["y"][1] == success
    assert data.y.tolist() == [1, 0] * 30


def test_levels_that_differ_in_case_get_a_warning():
    with pytest.warns(LangevinWarning, match="'A' and 'a'"):
        build("y ~ g", TABLE.assign(g=["A", "a", "b"] * 20))


@pytest.mark.parametrize("formula", ["y ~ C(a)", "y ~ C(b):C(c)"])
def test_a_huge_design_is_refused_before_memory_is_spent(formula):
    n = np.arange(40_000)
    table = pd.DataFrame({"y": n % 7, "a": n // 4, "b": n % 500, "c": n % 499})
    tracemalloc.start()
    with pytest.raises(InputError, match="limits are 2,000 columns"):
        regress(formula, table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_number_equals_the_label_that_spells_it():
    _, data, _ = build("I(y == 1) ~ x", TABLE.assign(y=["1", "2", "3"] * 20), "bernoulli")
    assert data.y.tolist() == [1, 0, 0] * 20
