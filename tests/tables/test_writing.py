import csv
import io

import pandas as pd

from langevin_ppl.tables import write_csv


def test_text_cannot_become_a_formula(tmp_path):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    texts = [*risky, "a\r=1", "-1.5", "größe"]
    table = pd.DataFrame({"=name": texts, "kind": pd.Categorical(texts), "number": -2.5})
    write_csv(table, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8", newline="") as stream:
        header, *rows = csv.reader(stream)
    expected = [*(f"'{text}" for text in risky), "a\n=1", "-1.5", "größe"]
    assert header == ["'=name", "kind", "number"]
    assert rows == [[text, text, "-2.5"] for text in expected]
    assert table["=name"].tolist() == texts


def test_streams(capsys):
    stream, table = io.StringIO(), pd.DataFrame({"a": [1], "b": ["x"]}, index=[7])
    write_csv(table, stream)
    write_csv(table, None)
    assert stream.getvalue().split() == capsys.readouterr().out.split() == ["a,b", "1,x"]
