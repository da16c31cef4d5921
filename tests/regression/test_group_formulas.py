"""Group terms from text to rows, without fitting."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from grouped import simulated

from langevin_ppl import InputError, LangevinWarning, load, regress
from langevin_ppl.regression.formula.groupings import UNKNOWN
from langevin_ppl.regression.model.covariances import Covariance
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.observations import (
    as_rows,
    observe,
    observe_again,
    predictor_columns,
    read_new_rows,
)
from langevin_ppl.tables.options import ReadOptions

TABLE, GAUSSIAN = simulated(), find_family("gaussian")


def build(formula, table=TABLE):
    return observe(formula, table, GAUSSIAN, "drop", ReadOptions())[:2]


def parameters(formula):
    return [x for each in build(formula)[0].groupings for x in Covariance.of(each, GAUSSIAN).names]


def new_rows(design, source, new_levels="error"):
    table = read_new_rows(design, source, ReadOptions())
    columns, _ = predictor_columns(design, table, new_levels)
    return as_rows(design, columns, table.index, np.zeros(len(table)), new_levels).groups


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("(1|g)", "sd(Intercept|g)"),
        ("(x | g)", "sd(Intercept|g) sd(x|g) cor(Intercept,x|g)"),
        ("(1 + x || g)", "sd(Intercept|g) sd(x|g)"),
        ("(x - 1 | g)", "sd(x|g)"),
        ("(-1 + x | g)", "sd(x|g)"),
        ("(1 | a/b)", "sd(Intercept|a) sd(Intercept|a:b)"),
        ("(1 | a/b/f)", "sd(Intercept|a) sd(Intercept|a:b) sd(Intercept|a:b:f)"),
        ("(1 | a:b)", "sd(Intercept|a:b)"),
        ("((1 | g) + (1 | h))", "sd(Intercept|g) sd(Intercept|h)"),
        ("(0 + f || g)", "sd(f[p]|g) sd(f[q]|g) sd(f[r]|g)"),
        ("(f || g)", "sd(Intercept|g) sd(f[T.q]|g) sd(f[T.r]|g)"),
        ("(1 + x*z || g)", "sd(Intercept|g) sd(x|g) sd(z|g) sd(x:z|g)"),
        ("(0 + exp(x) | g)", "sd(exp(x)|g)"),
    ],
)
def test_the_parameters_of_a_term(terms, names):
    assert parameters(f"y ~ x + {terms}") == names.split()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("(x | a/b)", "(x | a) + (x | a:b)"),
        ("(1 | g) + (0 + x | g)", "(x || g)"),
        ("(1 | C(g))", "(1 | g)"),
        ("(1 | a) + (1 | a/b)", "(1 | a/b)"),
        ("(1 | a:b) + (0 + x | b:a)", "(x || a:b)"),
    ],
)
def test_two_ways_to_write_one_model(first, second):
    assert parameters(f"y ~ {first}") == parameters(f"y ~ {second}")
    for one, other in zip(*(build(f"y ~ {x}")[1].groups for x in (first, second)), strict=True):
        np.testing.assert_array_equal(one.codes, other.codes)
        np.testing.assert_array_equal(one.values, other.values)


def test_labels_that_are_reused_within_parents_are_different_groups():
    design, rows = build("y ~ (1 | a/b)")
    assert [each.num_levels for each in design.groupings] == [5, 40]
    levels = np.array(design.groupings[1].levels)[rows.groups[1].codes]
    assert list(levels) == list(TABLE["a"] + ":" + TABLE["b"].astype(str))


def test_labels_with_colons_stay_apart():
    table = TABLE.assign(a=["p:q", "p"] * 200, b=["r", "q:r"] * 200)
    assert len(set(build("y ~ (1 | a:b)", table)[0].groupings[0].levels)) == 2


def test_the_dot_leaves_the_groups_out():
    assert build("y ~ . + (1 | g)", TABLE[["y", "x", "g"]])[0].names == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ (g | x)", r"write \(x \| g\)"),
        ("y ~ (a | x)", r"write \(x \| a\)"),
        ("y ~ (C(g) | b)", r"write \(b \| C\(g\)\)"),
        ("y ~ x + 1 | g", "round brackets"),
        ("y ~ (1 | g | h)", "one bar"),
        ("y ~ ((1 | g) | h)", "one bar"),
        ("y ~ ( | g)", "one bar"),
        ("y ~ (0 | g)", "something that varies"),
        ("y ~ (x | 1)", "a column of groups"),
        ("y ~ x * (1 | g)", "part of an interaction"),
        ("y ~ x - (1 | g)", "added with"),
        ("y ~ (1 | g) + (x | g)", r"twice.*\(0 \+ x \| g\)"),
        ("y ~ (1 | y)", "both response and predictor"),
        ("y ~ (offset(x) | g)", "term of its own"),
        ("y ~ (1 | nowhere)", "no column 'nowhere'"),
        ("y ~ (1 | I(x > 99))", "same value in all"),
        ("y ~ (1 | __import__('os'))", "cannot run code"),
        ("y ~ (eval('1') | g)", "cannot run code"),
    ],
)
def test_a_term_that_makes_no_sense(formula, message):
    with pytest.raises(InputError, match=message):
        build(formula)


def test_doses_may_name_groups():
    assert (
        build("y ~ (x | dose)", TABLE.assign(dose=TABLE["b"] / 4))[0].groupings[0].num_levels == 8
    )
    with pytest.warns(LangevinWarning, match="same within each group"):
        build("y ~ (b | b)")


@pytest.mark.parametrize("label", [10, "10", 10.0, " 10", "10.0", np.float32(10)])
@pytest.mark.parametrize("fitted", [[1, 2, 10], ["1", "2", "10"], [1.0, 2.0, 10.0]])
def test_an_id_is_the_same_however_it_is_written(fitted, label):
    design = build("y ~ (1 | g)", TABLE[:30].assign(g=fitted * 10))[0]
    code = design.groupings[0].levels.index("10")
    assert new_rows(design, {"g": [label]})[0].codes.tolist() == [code]
    assert new_rows(design, {"g": [label, "new"]}, "zero")[0].codes.tolist() == [code, UNKNOWN]


def levels(design):
    return design.groupings[0].levels if design.groupings else design.levels["C(g)"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("formula", ["y ~ (1 | g)", "y ~ C(g)"])
@pytest.mark.parametrize(("first", "last"), [("7", "007"), ("100", "1E02"), ("2.1", "2.10")])
def test_ids_are_as_written_however_late_they_come(formula, first, last):
    table = pd.DataFrame({"y": range(402), "g": ["1", "2"] * 200 + [first, last]})
    for source in (table, *(io.StringIO(table.to_csv(index=False, quoting=x)) for x in (0, 1))):
        assert levels(build(formula, source)[0]) == ["1", "2", first, last]


@pytest.mark.parametrize(("fitted", "new"), [("7", "007"), ("007", "7"), ("1.1", "1.10")])
def test_another_spelling_of_an_id_is_a_new_group(fitted, new):
    design = build("y ~ (1 | g)", io.StringIO(f"y,g\n1,{fitted}\n2,8\n4,8\n7,8\n"))[0]
    with pytest.warns(LangevinWarning, match=f"'{new}' is taken for another label"):
        rows = new_rows(design, io.StringIO(f"g,x\n{new},1\n{fitted},1\n"), "sample")
    assert rows[0].codes.tolist() == [UNKNOWN, 0]
    assert new_rows(design, {"g": [float(new)]})[0].codes == [0]  # A number has no spelling.


def test_a_number_finds_no_group_among_two_spellings():
    design = build("y ~ (1 | g)", TABLE.assign(g=["007", "07", "8", "008"] * 100))[0]
    assert new_rows(design, {"g": [7]}, "zero")[0].codes == [UNKNOWN]
    with pytest.warns(LangevinWarning, match="'8' and '8.0'"):
        build("y ~ (1 | g)", io.StringIO("y,g\n1,7\n2,8\n3,8.0\n"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ g + (1 | g)", ["g"]),
        ("y ~ C(g)", ["C(g)[T.1.50]"]),
        ("y ~ C(g * 2)", ["C(g * 2)[T.3]"]),
        ("y ~ C(g, Treatment(1.5))", ["C(g, Treatment(1.5))[T.0.50]"]),
        ("y ~ C(g, levels=[1.5, 0.5])", ["C(g, levels=[1.5, 0.5])[T.0.5]"]),
    ],
)
def test_a_formula_may_still_take_padded_numbers_by_value(formula, names):
    text = "y,g\n1,0.50\n2,1.50\n4,1.50\n9,0.50\n"
    design, fitted = build(formula, io.StringIO(text))
    assert design.names[1:] == names
    again = observe_again(design, GAUSSIAN, io.StringIO(text), "drop", ReadOptions())
    np.testing.assert_array_equal(again.X, fitted.X)


def test_a_released_fit_still_takes_ids_by_value():
    fit = load(Path(__file__).parents[1] / "storage/0.2.0/mixed.nc")
    design = build("y ~ (1 | g)", io.StringIO("y,g\n1,7\n2,8\n4,8\n"))[0]
    design = replace(design, states=fit._design.states)
    assert new_rows(design, io.StringIO("g,x\n007,1\n"))[0].codes == [0]


def test_a_group_called_none_is_found_when_it_stands_alone():
    design = build("y ~ (1 | g)", TABLE.assign(g=["None", "Some"] * 200))[0]
    assert new_rows(design, {"g": ["None"]}, "sample")[0].codes == [0]


def test_long_ids_in_a_file_stay_apart(tmp_path):
    ids = [str(2**62 + each) for each in range(4)]
    TABLE.assign(g=ids * 100).to_csv(path := tmp_path / "long.csv", index=False)
    assert build("y ~ (1 | g)", path)[0].groupings[0].levels == ids
    TABLE.assign(g=[*ids * 99, *ids[:3], ""]).to_csv(path, index=False)
    assert build("y ~ (1 | g)", path)[0].groupings[0].levels == ids
    with pytest.raises(InputError, match="last digits"):
        build("y ~ (1 | g)", pd.read_csv(path))


def test_all_below_a_new_ancestor_is_new():
    design = build("y ~ (1 | a/b/f)")[0]
    table = pd.DataFrame({"a": ["v", "new", "v"], "b": [0, 0, 99], "f": [TABLE["f"][0]] * 3})
    known = [(each.codes != UNKNOWN).tolist() for each in new_rows(design, table, "sample")]
    assert known == [[True, False, True], [True, False, False], [True, False, False]]
    with pytest.raises(
        InputError, match=r"'a' has the level 'new' in the row with index 1.*sample"
    ):
        new_rows(design, table)


@pytest.mark.parametrize("new_levels", ["sample", "zero"])
def test_a_new_label_that_looks_like_a_fitted_one_is_named(new_levels):
    design = build("y ~ (1 | a/b)")[0]
    with pytest.warns(LangevinWarning, match="'V', which is taken for another group than.* 'v'"):
        new_rows(design, {"a": ["V", "new"], "b": [0, 0]}, new_levels)


@pytest.mark.filterwarnings("error")
def test_a_misnamed_column_of_groups_is_named():
    design = build("y ~ plots + (1 | plot)", TABLE.rename(columns={"g": "plot", "x": "plots"}))[0]
    new_rows(design, {"plots": [1.0], "plot_size": [2.5]}, "sample")
    with pytest.raises(InputError, match="has 'Plot_ID' but no column 'plot'"):
        new_rows(design, {"plots": [1.0], "Plot_ID": [TABLE["g"][0]]}, "sample")


def test_an_absent_column_of_groups_gets_a_note(caplog):
    fit = load(Path(__file__).with_name("fit_groups_format_1.nc"))
    table, group = fit._source.table(), fit._design.formula.grouped_by[0]
    for predict in (fit.predict, fit.predict_draws):
        caplog.clear()
        predict(table[:2], new_levels="sample")
        assert not caplog.text
        predict(table[:2].drop(columns=group), new_levels="sample")
        assert f"no column {group!r}, so its rows are predicted for one new group" in caplog.text


def test_an_unseen_level_of_a_slope_is_refused_even_for_a_new_group():
    with pytest.raises(InputError, match="'f' has the level 's'"):
        new_rows(build("y ~ (0 + f | g)")[0], {"g": [999], "f": ["s"]}, "sample")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (1 | row)", {}, r"sd\(Intercept\|row\) and sigma are unidentified"),
        ("b ~ x + (1 | g)", {}, "same in all rows of each 'g'"),
        ("I(b + x) ~ x + (1 | g)", {}, "exact function of the groups and the predictors"),
        ("y ~ C(row // 4) + (1 | I(row // 4))", {}, r"say nothing of sd\(Intercept"),
        ("ordered(f) ~ x", {"family": "ordinal"}, r"as in C\(y, levels="),
        ("y ~ (1 | g)", {"sampler": "sgld"}, "SGLD cannot"),
        ("y ~ (1 | g)", {"target_ess": 1e12}, "of memory"),
        ("y ~ (1 | g)", {"num_chains": 0}, "num_chains"),
        ("y ~ (1 | g)", {"priors": {"sd(x|g)": 1}}, r"Choose from 'sd\(Intercept\|g\)'"),
        ("y ~ (1 | g)", {"priors": {"sd": "Normal(1, 1)"}}, "is positive"),
        ("y ~ (x | g)", {"priors": {"cor": "Normal(0, 1)"}}, r"LKJ\(1\)"),
        (
            "y ~ (x + z | g)",
            {"priors": {"cor(x,z|g)": "LKJ(1)", "cor(Intercept,x|g)": "LKJ(3)"}},
            "one matrix",
        ),
    ],
)
def test_a_model_that_cannot_be_fitted(formula, options, message):
    with pytest.raises(InputError, match=message):
        regress(formula, TABLE.assign(row=range(len(TABLE))), **options)
