"""The commands agree with `regress` on what a column means."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from langevin_ppl import LangevinWarning
from langevin_ppl.cli.model_file import load_model


def test_the_svm_counts_dates_in_days(cli):
    days = pd.date_range("2031-01-01", periods=40, freq="5D")
    table = pd.DataFrame({"day": days, "y": ["early"] * 20 + ["late"] * 20})
    table.to_csv("t.csv", index=False, date_format="%d/%m/%Y")
    Path("new.csv").write_text("day\n02/07/2031\n07/02/2031\n")
    words = ["svm", "t.csv", "--target", "y", "--predict", "new.csv", "--json"]
    assert "ambiguous" in cli(*words).stderr
    result = cli(*words, "--date-format", "%d/%m/%Y")
    assert json.loads(result.stdout)["predictions"] == ["late", "early"]
    assert "'day' holds dates, and counts as days" in result.stderr
    Path("new.csv").write_text("day\n47940\n")
    assert "held dates in the fit" in cli(*words).stderr


def test_the_svm_names_labels_that_look_alike(cli):
    table = pd.DataFrame({"g": ["Bern", "BERN", "Chur"] * 4, "y": ["yes", "no", "no."] * 4})
    table.to_csv("t.csv", index=False)
    remarks = cli("svm", "t.csv", "--target", "y").stderr
    assert "'BERN' and 'Bern'" in remarks
    assert "'no' and 'no.'" in remarks


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", "day,g\n25/01/2031,a\n03/02/2031,A\n"),
        ("d.json", '{"day": ["25/01/2031", "03/02/2031"], "g": ["a", "A"]}'),
    ],
)
def test_a_model_gets_dates_in_order_of_time(cli, name, content):
    Path("m.py").write_text("def model(day, g): pass\n")
    Path(name).write_text(content)
    with pytest.warns(LangevinWarning, match="'A' and 'a'"):
        loaded = load_model("m.py", name)
    assert loaded.kwargs["day"].tolist() == [0, 1]


def test_a_model_finds_its_columns_in_any_case_and_blanks_are_named(cli, capsys):
    Path("m.py").write_text("def model(dose, X, x=1, y=None): pass\n")
    Path("d.csv").write_text("DOSE,X,Y\n1,3,5\n,4,6\n")
    loaded = load_model("m.py", "d.csv")
    np.testing.assert_equal(loaded.kwargs, {"dose": [1, np.nan], "X": [3, 4], "y": [5, 6]})
    assert "'dose' is blank in 1 of 2 data rows, first in row 2" in capsys.readouterr().err


def test_remarks_beside_draws_are_left_out(cli):
    draws = pd.DataFrame({"mu": np.random.default_rng(0).normal(size=200)})
    clean = cli("diagnose", "-", input=draws.to_csv(index=False))
    result = cli("diagnose", "-", input=draws.assign(Remarks="checked").to_csv(index=False))
    assert result.stdout == clean.stdout != "" and "Left out the column 'Remarks'" in result.stderr
