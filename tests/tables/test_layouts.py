"""Tables set apart by whitespace, and tables whose header and rows disagree."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from langevin_ppl import InputError, LangevinWarning, read_table
from langevin_ppl.tables.options import ReadOptions
from langevin_ppl.tables.reading import read_columns
from langevin_ppl.tables.spelling import is_number

pytestmark = pytest.mark.filterwarnings("error")


def read(text, **options):
    return read_table(io.BytesIO(text.encode()), **options).to_dict("list")


AB = {"a": [2, 3], "b": [5, 7]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            'id town score\n1 \t"Elm" \t.91\n2 \t"Oak Hill" \t.85\n3 \t"Fir" \t.77',
            {"id": [1, 2, 3], "town": ["Elm", "Oak Hill", "Fir"], "score": [0.91, 0.85, 0.77]},
        ),
        ('"a" "b"\n"1" 2 5\n"2" 3 7', AB),
        ('"a" "b"\n"12" 2 5\n"4" 3 7', AB),
        ('"a" "b"\n"Mazda RX4" 2 5\n"Fiat, 128" 3 7', AB),
        ('"a"\t"b"\n"1"\t2\t5\n"2"\t3\t7', AB),
        ('"a"\n"1" 2\n"2" 3', {"a": [2, 3]}),
        ('"a"\n"Ann" 2\n"Bob" 3', {"a": [2, 3]}),
        ('"a" "b"\n"1" "x" "u v"\n"2" "y" "w"', {"a": ["x", "y"], "b": ["u v", "w"]}),
        (
            "id width time\n1 4.5 1.2 \n1 4.5 1.4\n2 3.5 1.1 ",
            {"id": [1, 1, 2], "width": [4.5, 4.5, 3.5], "time": [1.2, 1.4, 1.1]},
        ),
        (
            'a b c\tname\n1.5  2  3\t"red fox"',
            {"a": [1.5], "b": [2], "c": [3], "name": ["red fox"]},
        ),
        ("   a    b\n   2    5\n \t\n   3    7\n\n", AB),
        ("a\t\tb\n2\t5\n3\t\t\t7\n", AB),
        ("a b\r\n2 5 \r\n3 7\r\n", AB),
        ("# a b\n2.0e+00 5.0e+00\n3.0e+00 7.0e+00\n", AB),
        ("# Run 12 of the day\n#  a  b\n2 5\n# 9 9\n3 7\n", AB),
        ("# Some words\na b\n2 5\n3 7\n", AB),
        ("Results of our survey, 2031\na b\n2 5\n3 7\n", AB),
        ("Our survey\n\na b\n2 5\n3 7\n", AB),
        ("Our survey\na\tb\n2\t5\n3\t7\n", AB),
        ("Our survey\na, b\n2, 5\n3, 7\n", AB),
        ("a b\n1,5 2,25\n3,5 4\n", {"a": [1.5, 3.5], "b": [2.25, 4]}),
        ("a b\n2 500\n3 700\n", {"a": [2, 3], "b": [500, 700]}),
        (
            "full name\tage\nAnn Lee\t30\nBo Ek\t4\n",
            {"full name": ["Ann Lee", "Bo Ek"], "age": [30, 4]},
        ),
        ("the dose\tn\n10 mg\t3\n20 mg\t4\n", {"the dose": ["10 mg", "20 mg"], "n": [3, 4]}),
        ("full name\nAnn Lee\nBo Ek\n", {"full name": ["Ann Lee", "Bo Ek"]}),
        ("room\nHall 1\nHall 2\nHall 1\n", {"room": ["Hall 1", "Hall 2", "Hall 1"]}),
        ('"a" "b"\n"1" "5\\" x" 5\n"2" "y\tz" 7\n', {"a": ['5" x', "y\tz"], "b": [5, 7]}),
        ("a b\n'x y' 1\nO'Hara 2\n", {"a": ["x y", "O'Hara"], "b": [1, 2]}),
        ('# "open\na b\n--- ---\n2 5\n# and "six\n3 7\n', AB),
        ("a b\n0.2D+01 5\n0.3D+01 7\n", AB),
        (
            "start date\n1 Jan 2031\n2 Jan 2031\n",
            {"start date": [*pd.date_range("2031", periods=2)]},
        ),
        ("body mass\n30\n40\n", {"body mass": [30, 40]}),
    ],
)
def test_whitespace(text, expected):
    assert read(text) == expected


def test_a_hash_before_the_first_name_is_not_needed():
    assert read("#a b\n2 5\n3 7\n", columns=["a", "b"]) == AB


@pytest.mark.parametrize(
    ("text", "remark", "expected"),
    [
        (
            "day,depth,flow\n2031-01,0.5,12.5,3\n2031-02,0.7,13.5,4",
            "one name is missing.*'2031-01'.*row names.*'day' starts with '0.5'",
            {"day": [0.5, 0.7], "depth": [12.5, 13.5], "flow": [3, 4]},
        ),
        ("a b\nAnn 2 5\nBob 3 7\n", "one name is missing", AB),
        (
            "day\tin out\n1\t20\t7\n2\t25\t9",
            "split at spaces too",
            {"day": [1, 2], "in": [20, 25], "out": [7, 9]},
        ),
        ("# two words\n# a b\n2 5\n3 7\n", "comment in row 2", AB),
        ("Ann,30\nBob,40\n", "looks like the rows below", {"Ann": ["Bob"], "30": [40]}),
    ],
)
def test_a_header_in_doubt_is_said_aloud(text, remark, expected):
    with pytest.warns(LangevinWarning, match=remark):
        assert read(text) == expected


def test_row_names_as_r_writes_them_are_noted(caplog):
    read("a b\n1 2 5\n2 3 7\n3 4 9\n")
    assert "taken as row names" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "#   clock  mean\n#   time  level\n1  0.5  12.5\n2  0.7  13.5",
            "Row 3 holds numbers.*above has 2 cells, and this one has 3",
        ),
        ("a b c\n1 2 3\n4   6\n7 8 9\n", "Row 3 has 2 cells"),
        ("town n\nElm 1\nOak Hill 2\nFir 3\n", "Row 3 has 3 cells"),
        ('a,b,c\n1,2,3\n# so,"far\n4,5,6\n', "comment '# so' runs on"),
        ("a,b\n1," + "x" * 200_000 + "\n2,y\n", "more than 131,072 characters"),
    ],
    ids=["comments", "short", "long", "quote", "huge cell"],
)
def test_a_header_that_does_not_fit_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


SITES = "site,a,b\nElm,1,9\nOak,2,8\nAsh,3,7\nFir,4,6\nYew,5,5\nBox,6,4\n"


def excel(text):
    rows = [
        [float(x) if is_number(x) else x for x in line.split(",")] for line in text.splitlines()
    ]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("container", [io.StringIO, excel])
@pytest.mark.parametrize(
    "ending",
    [
        *[",21,39", "Total,21,39", "合計,21,39", "\nAll,21,39", ",21,", "Total,21,0.54"],
        *["Mean:,3.5,6.5", ",3.5,6.5", "Total,21,39\nAverage,3.5,6.5"],
        *["Min,1,4\nMean,3.5,6.5\nSD,1.87,1.87", "\nSource: us\n2019.", "\nBy Ann, Bo and Cy"],
        *["\nk,v,w\n" + "x,1,2\n" * 30, "\nTable 2\nk,v,w,z\n" + "x,1,2,3\n" * 30, "\n" + SITES],
    ],
    ids=lambda ending: ending[:24],
)
def test_what_lies_below_the_table_is_left_out_with_one_message(ending, container):
    with pytest.warns(LangevinWarning, match="Left out rows? (8|9)") as caught:
        assert read_table(container(SITES + ending)).to_dict("list") == read(SITES)
    assert len(caught) == 1


def test_a_total_may_come_first():
    with pytest.warns(LangevinWarning, match="Left out row 2"):
        assert read(SITES.replace("Elm", "Nation,21,39\nElm"), columns=["a"])["a"] == [*range(1, 7)]


@pytest.mark.parametrize("last", ["Total,7,3", "Average,3,2", "Max,6,9", "Mean,3.5,9", "\nBay,4,7"])
def test_a_row_whose_numbers_sum_nothing_up_is_data(last):
    assert read(SITES + last)["site"][-1] == last.split(",")[0].strip()


def test_rows_of_data_are_hardly_ever_taken_for_summaries():
    rng = np.random.default_rng(0)
    for _ in range(100):
        values = rng.integers(0, rng.choice([2, 5, 40]), (rng.integers(3, 12), rng.integers(1, 4)))
        table = pd.DataFrame(values).add_prefix("x")
        assert read(table.to_csv(index=False)) == table.to_dict("list")
    centre = "t,p,y\n150,10,3.1\n200,10,4.5\n150,90,5.2\n200,90,7.7\n175,50,6.1\n"
    assert len(read(centre)["y"]) == 5


def test_a_row_at_the_means_can_be_predicted():
    rows = read_columns(io.StringIO(SITES + ",3.5,6.5"), ReadOptions(), None, keep_blank_rows=True)
    assert len(rows) == 7


@pytest.mark.parametrize("separator", ["\t", ";", ","])
@pytest.mark.parametrize("note", ['"Query {}: deaths, by year"', '"201{}."', "See a, b; or c{}"])
def test_many_notes_do_not_decide_how_the_table_is_read(separator, note):
    table, notes = SITES.replace(",", separator), [note.format(n % 10) + "\n" for n in range(12)]
    with pytest.warns(LangevinWarning, match="row 8, which starts with '---'") as caught:
        assert read("".join([table, '"---"\n', *notes])) == read(SITES)
    assert len(caught) == 1
    assert read("".join([*notes, "\n", table])) == read(SITES)


SURVEY = (
    'id,Q1\nResponse ID,"How old, in years?"\n"{""ImportId"":""_id""}","{""ImportId"":""Q1""}"\n'
)


@pytest.mark.parametrize(
    ("text", "count", "expected"),
    [
        (SURVEY + "R_1,young\nR_2,old\n", 2, {"id": ["R_1", "R_2"], "Q1": ["young", "old"]}),
        (SURVEY + "R_1,30\nR_2,41\n", 2, {"id": ["R_1", "R_2"], "Q1": [30, 41]}),
        ("a,b\nkg,m/s\n2,5\n3,7\n", 1, AB),
        ("a b\n[kg] [%]\n2 5\n3 7\n", 1, AB),
        ("a,b\nkg,\n2,5\n3,7\n", 1, AB),
    ],
)
def test_rows_under_the_header_are_named_and_can_be_skipped(text, count, expected):
    with pytest.raises(InputError, match=f"(?i)row 2.*--skip-rows {count}"):
        read(text)
    assert read(text, skip_rows=count) == expected


@pytest.mark.parametrize("row", ["-,-", "---,---", "=====,====="])
def test_a_rule_under_the_header_is_no_row(row):
    with pytest.warns(LangevinWarning, match="row 2, which holds only dashes"):
        assert read(f"a,b\n{row}\n2,5\n3,7\n4,8\n") == {"a": [2, 3, 4], "b": [5, 7, 8]}


def test_signs_under_the_header_are_data():
    assert read("a,b\n-,-\n+,-\n-,+\n+,+\n") == {"a": [*"-+-+"], "b": [*"--++"]}


@pytest.mark.parametrize("label", ["Subtotal", "North total", ""])
@pytest.mark.parametrize("last", ["", "Total,27,35\n"])
def test_subtotals_are_left_out(label, last):
    text = "g,a,b\nx,1,9\nx,2,8\nx,4,6\n@,7,23\nz,3,2\n@,3,2\ny,3,7\ny,5,1\ny,9,2\n@,17,10\n"
    with pytest.warns(LangevinWarning, match="Left out") as caught:
        assert read(text.replace("@", label) + last)["a"] == [1, 2, 4, 3, 3, 5, 9]
    assert "rows 5, 7, 11" in str(caught[0].message)
    assert len(read(text.replace("@,7,23", "@,4,2").replace("@", label))["a"]) == 10


def workbook(change):
    book = openpyxl.load_workbook(excel(SITES))
    change(book)
    book.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def test_a_hidden_sheet_is_read_only_when_asked_for():
    def hide(book):
        sheet = book.create_sheet("old", 0)
        for row in (["a", "b"], [2, 5], [3, 7]):
            sheet.append(row)
        sheet.sheet_state, book.active = "hidden", 1

    assert read_table(workbook(hide)).to_dict("list") == read(SITES)
    assert read_table(workbook(hide), sheet="old").to_dict("list") == AB


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda book: book.active.cell(3, 2, "=B2+1"), "B3 holds a formula with no stored value"),
        (lambda book: book.active.merge_cells("A2:A4"), "A3 is merged"),
    ],
)
def test_a_cell_that_only_seems_blank_is_named(change, cause):
    with pytest.raises(InputError, match=cause):
        read_table(workbook(change))
    assert read_table(workbook(change), columns=["b"])["b"].tolist() == read(SITES)["b"]


def wide(width):
    names = ",".join(f"x{n}" for n in range(width))
    return "\n".join([names, *[",".join(["1.5"] * width)] * 2])


def test_too_many_columns_is_the_cause_that_is_given():
    with pytest.raises(InputError, match="200,000 columns, and the limit is 100,000"):
        read(wide(200_000))
    with pytest.raises(InputError, match="100,001 columns"):
        read_table(pd.DataFrame([range(100_001)]))


@pytest.mark.slow
def test_a_line_longer_than_the_longest_cell():
    assert read(wide(22_000), columns=["x21999"]) == {"x21999": [1.5, 1.5]}
