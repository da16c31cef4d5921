import gzip
import io
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest

from langevin_ppl import InputError, LangevinWarning, read_table

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = pd.DataFrame(
    {
        "site": ["Zürich", "Genève", np.nan, "Zürich", "Bern"],
        "größe": [1.5, -20.25, np.nan, 0.125, 3.0],
        "mass": [3750, 1200000, 950, 4100, 12000],
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = TEXT.splitlines()


def read(content, **options):
    data = content.encode() if isinstance(content, str) else content
    return read_table(io.BytesIO(data), **options)


def assert_clean(table):
    pd.testing.assert_frame_equal(table, CLEAN, check_dtype=False)


def with_mass(spell, **options):
    return CLEAN.assign(mass=CLEAN["mass"].map(spell)).to_csv(index=False, **options)


def workbook(sheets, **options):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, **{"index": False, **options})
    return buffer.getvalue()


GERMAN = {"sep": ";", "decimal": ","}
SAME = {
    "clean": TEXT,
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "bars": CLEAN.to_csv(index=False, sep="|"),
    "spaces": CLEAN.to_csv(index=False, sep=" ", na_rep="NA"),
    "semicolons": CLEAN.to_csv(index=False, sep=";"),
    "decimal commas": CLEAN.to_csv(index=False, **GERMAN),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "thousands commas": with_mass("{:,}".format),
    "thousands points": with_mass(lambda x: f"{x:,}".replace(",", "."), **GERMAN),
    "thousands spaces": with_mass(lambda x: f"{x:,}".replace(",", "\u202f"), **GERMAN),
    "currency": with_mass("${:,.2f}".format),
    "typographic minus": TEXT.replace("-20", "−20"),
    "accountant's minus": TEXT.replace("-20.25", "(20.25)"),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "utf-16 without bom": TEXT.encode("utf-16-le"),
    "decomposed accents": unicodedata.normalize("NFD", TEXT),
    "windows line ends": TEXT.replace("\n", "\r\n"),
    "old mac line ends": TEXT.replace("\n", "\r"),
    "gzip": gzip.compress(TEXT.encode()),
    "title": "Survey, second wave\n\n" + TEXT,
    "padded title": "Survey,,\n,,\n" + TEXT,
    "export details": "Exported:,2024-01-01\n# by the lab\n" + TEXT,
    "group headings": "Where,Values,\n" + TEXT,
    "separator line": "sep=;\n" + CLEAN.to_csv(index=False, sep=";"),
    "blank rows": "\n".join([HEADER, "", *ROWS[:2], ",,", "  ", *ROWS[2:], ",,", "", ""]),
    "comments": "\n".join([HEADER, "# 1, 2", *ROWS, "# done"]),
    "stray spaces": TEXT.replace(",", " , "),
    "trailing separators": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "index": CLEAN.to_csv(),
    "index saved twice": CLEAN.reset_index(names="Unnamed: 0").to_csv(),
    "r row names": "\n".join([HEADER, *(f"{n},{row}" for n, row in enumerate(ROWS, 1))]),
    **{
        f"missing as {word}": CLEAN.to_csv(index=False, na_rep=word)
        for word in ("NA", "n/a", "NaN", "NULL", "None", "#N/A", ".", "-", "?", "missing")
    },
    "parquet": CLEAN.to_parquet(),
    "excel": workbook({"data": CLEAN}),
    "excel with margins": workbook({"data": CLEAN}, startrow=2, startcol=1, index=True),
    "excel after notes": workbook({"notes": pd.DataFrame({"Read me": ["Hi"]}), "data": CLEAN}),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(name):
    assert_clean(read(SAME[name]))


@pytest.mark.parametrize(
    ("content", "remark"),
    [
        (TEXT.encode("cp1252"), "read as cp1252"),
        (TEXT + "Total,-15.625,1220800\n", "Left out row 7"),
        (TEXT + "\nSource: our survey\n", "Left out row 8"),
        (workbook({"one": CLEAN, "two": CLEAN.head(2)}), "--sheet 'two'"),
    ],
    ids=["encoding", "total", "note", "sheets"],
)
def test_a_guess_is_said_aloud(content, remark):
    with pytest.warns(LangevinWarning, match=remark):
        assert_clean(read(content))


@pytest.mark.parametrize(
    "source",
    [
        CLEAN,
        CLEAN.to_dict("list"),
        pl.from_pandas(CLEAN),
        pl.from_pandas(CLEAN).lazy(),
        pl.read_csv(CLEAN.to_csv(index=False, na_rep="NA").encode()),
    ],
    ids=["pandas", "dictionary", "polars", "lazy polars", "polars with NA as text"],
)
def test_frames(source):
    assert_clean(read_table(source))


def test_a_frame_is_not_changed_and_keeps_its_index():
    frame = pd.DataFrame({" x ": ["1.5", "n/a"]}, index=["a", "b"])
    before = frame.copy()
    assert read_table(frame)["x"].fillna(0).to_dict() == {"a": 1.5, "b": 0}
    pd.testing.assert_frame_equal(frame, before)


def test_standard_input_and_no_jax():
    code = (
        "import sys, langevin_ppl; print(langevin_ppl.read_table('-').shape, 'jax' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], input=SAME["utf-16"], capture_output=True)
    assert run.stdout.strip() == b"(5, 3) False"


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("a;b\n1.200;x\n950;y\n", "'1.200' in row 2.*--decimal", {"decimal": ","}, [1200, 950]),
        ('a,b\n"1,200",x\n3,y\n', "'1,200' in row 2.*--decimal", {"decimal": ","}, [1.2, 3]),
        ("a,b\n1,x\nlost,y\n3,z\n", "'lost' in row 3", {"missing_values": "lost"}, [1, -1, 3]),
        ("5.1,3.5\n4.9,3.0\n", "--header-row 0", {"header_row": 0}, [5.1, 4.9]),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(content, message, options, expected):
    with pytest.raises(InputError, match=message):
        read(content)
    assert read(content, **options).iloc[:, 0].fillna(-1).tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no data rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Row 3 has 3 cells"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Row 3 has 2 cells"),
        ("a,b\n1,5,2\n2,5,3\n7,5,4\n", "Row 2 has 3 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "quotation"),
        ("a,a\n1,2\n", "several columns named 'a'"),
        ("a;b\n1.5;1\n2.5;1\n3,5;1\n", "'3,5' in row 4"),
        ("a,b\n" + "".join(f"{n} kg,1\n" for n in range(20)), "unit"),
        ("a,b\n3,x\n10⁶,y\n4,z\n", "'10⁶' in row 3"),
        ("a,b\n3,x\n12¹,y\n4,z\n", "'12¹' in row 3"),
        ("a,b\n12%,x\n15,y\n0,z\n", "'15' in row 3.*percent"),
        ("a,b\n$10,x\n€10,y\n£10,z\n", "'€10', '£10' in rows 3, 4.*one currency"),
        (SAME["excel"][:300], "not a readable workbook"),
        (SAME["parquet"][:300], "not a readable Parquet"),
        (bytes(range(256)) * 8, "neither text"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_what_could_be_misread_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    "options",
    [{"separator": "ab"}, {"decimal": "x"}, {"encoding": "nope"}, {"encoding": "ascii"}],
)
def test_bad_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        read(TEXT, **options)


def test_missing_file_and_wrong_type(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="named columns"):
        read_table(np.zeros((3, 2)))


def test_only_the_columns_asked_for_are_checked():
    content = "Mass,remark\n1,1\n2,2\n3,odd\n"
    assert read(content, columns=["mass"]).to_dict("list") == {"mass": [1, 2, 3]}
    assert read(content, labels=["remark"])["remark"].tolist() == ["1", "2", "odd"]
    with pytest.raises(InputError, match="Did you mean 'Mass'"):
        read(content, columns=["mas"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,n\nNone,1\nLow,2\n", ["None", "Low"]),
        ("x,n\n+,1\n-,2\n", ["+", "-"]),
        ("x,n\nNa,1\nK,NA\n", ["Na", "K"]),
        ("x,n\nna,1\nyes,na\nno,2\n", [None, "yes", "no"]),
        ('x,n\nEU,1\n"NA",2\n', ["EU", "NA"]),
        ('"x","n"\n"Asia",NA\n"NA",2\nNA,3\n', ["Asia", "NA", None]),
        ('"x","n"\n"EU",1\nNA,2\n', ["EU", None]),
        ('"x","n"\n"EU","NA"\n"NA","2"\n', ["EU", None]),
        ("x,n\nEU,NA\nNA,2\n", ["EU", None]),
        ("x,n\nmale,1\nNA,2\n", ["male", None]),
    ],
)
def test_labels_that_look_missing(content, expected):
    assert [None if pd.isna(x) else x for x in read(content)["x"]] == expected


def test_na_among_codes_is_ambiguous_in_a_file():
    content = "region,n\nEU,1\nNA,2\nAS,5\n"
    with pytest.raises(InputError, match=r"'NA' in row 3.*ambiguous.*--missing-values"):
        read(content)
    assert read(content, missing_values="")["region"].tolist() == ["EU", "NA", "AS"]
    assert read(content, missing_values="NA")["region"].isna().tolist() == [False, True, False]
    assert read_table({"region": ["EU", "NA"]})["region"].tolist() == ["EU", "NA"]


def test_a_row_of_missing_values_is_a_row_and_a_numeric_code_can_be_missing():
    assert read("a,b\n1,2\nNA,NA\n3,4\n")["a"].isna().tolist() == [False, True, False]
    assert read("a,b\n-999.0,2\n3,4\n", missing_values=["-999"])["a"].isna().tolist() == [1, 0]


def test_one_column_with_decimal_commas():
    assert read("x\n1,5\n2,25\n")["x"].tolist() == [1.5, 2.25]


def test_evidence_far_down_a_file_settles_the_decimal_mark():
    table = read("a;b\n" + "1.200;x\n" * 500 + "1.200,5;y\n")
    assert table["a"].iloc[[0, -1]].tolist() == [1200, 1200.5]


def test_digits_stored_as_text_in_a_frame():
    assert read_table({"code": ["01", "02"]})["code"].tolist() == ["01", "02"]
    with pytest.raises(InputError, match="stored as text"):
        read_table({"mass": [str(n) for n in range(100)]})


@pytest.mark.parametrize("seed", range(12))
def test_random_numbers_survive_any_convention(seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(30, 3)) * 10.0 ** rng.integers(0, 8, 3)).round(2)
    marks = str.maketrans(",.", [",.", ".,", " ,", "'."][seed % 4])
    cells = pd.DataFrame(values, columns=list("abc")).map(lambda x: f"{x:,.2f}".translate(marks))
    table = read(cells.to_csv(index=False, sep=",;\t"[seed % 3]))
    np.testing.assert_allclose(table.to_numpy(float), values, rtol=1e-15)


@pytest.mark.parametrize(
    "content", ["a,b\n-999.0,x\nNA,y\n3.5,z\n", "a;b\n-999,00;x\nNA;y\n3,5;z\n"]
)
def test_a_numeric_code_is_missing_beside_a_word_however_it_is_written(content):
    column = read(content, missing_values=["-999", "NA"])["a"]
    assert column.fillna(0).tolist() == [0, 0, 3.5]


def test_percentages_beside_a_bare_zero():
    assert read("a,b\n50%,x\n0,y\n")["a"].tolist() == [0.5, 0]


def test_arrow_text_is_checked_like_any_other():
    frame = pd.read_csv(io.StringIO("a\n1\n2\nlost\n"), dtype_backend="pyarrow")
    with pytest.raises(InputError, match="'lost'"):
        read_table(frame)


def test_row_names_that_could_be_a_split_number_are_said_aloud():
    with pytest.warns(LangevinWarning, match="row names.*quotes"):
        read("name,mass\nAnn,61,5\nBob,80,25\n")
