"""A column has one meaning, whatever carried it."""

import datetime
import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from langevin_ppl import InputError, LangevinWarning, read_table
from langevin_ppl.tables.dtypes import as_written
from langevin_ppl.tables.options import ReadOptions
from langevin_ppl.tables.reading import read_columns

pytestmark = pytest.mark.filterwarnings("error")


def parquet(frame):
    buffer = io.BytesIO()
    (frame.write_parquet if isinstance(frame, pl.DataFrame) else frame.to_parquet)(buffer)
    return io.BytesIO(buffer.getvalue())


def arrow(values, kind):
    return pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(pa.array(values, kind))})


@pytest.mark.parametrize("kind", [np.float16, np.float32])
def test_narrow_floats_are_the_decimals_that_they_print_as(kind):
    rng = np.random.default_rng(0)
    values = rng.normal(size=5000) * 10.0 ** rng.integers(-1, 4, 5000)
    values = np.concatenate([values, values.round(2), [0, np.nan, np.inf]]).astype(kind)
    np.testing.assert_array_equal(as_written(values), values.astype(str).astype(float))


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]", "category", object])
def test_a_missing_code_in_float32(dtype):
    column = pd.Series(list(np.float32([0.2, -99.9])), dtype=object if dtype is object else "f4")
    table = read_table({"x": column.astype(dtype)}, missing_values=["-99.9"])
    assert table["x"][0] == 0.2
    assert table["x"].isna().tolist() == [False, True]


@pytest.mark.parametrize(("word", "given"), [("unknown", ["unknown"]), ("NA", None), (" ", None)])
def test_a_missing_label_in_a_category(word, given):
    column = pd.Categorical(["low ", word, "high", "low"], ["low", word, "high", "low "])
    read = read_table({"x": column}, missing_values=given)["x"]
    assert list(read.cat.categories) == ["low", "high"]
    assert read.cat.codes.tolist() == [0, -1, 1, 0]


@pytest.mark.parametrize(
    ("frame", "order"),
    [
        (pl.DataFrame({"x": pl.Series(["yes", "no", None], dtype=pl.Categorical)}), ["no", "yes"]),
        (pl.DataFrame({"x": pl.Series(["a", "c", "b"], dtype=pl.Enum([*"cba"]))}), [*"cba"]),
        (pd.DataFrame({"x": pd.Categorical([*"acb"], [*"cba"])}), [*"cba"]),
        (pd.DataFrame({"x": pd.Categorical([30, 2, None, 10])}), [2, 10, 30]),
        (arrow(["yes", "no"], pa.dictionary(pa.int8(), pa.string())), ["no", "yes"]),
    ],
    ids=["polars", "enum", "pandas", "integers", "arrow"],
)
def test_categories_and_their_order_survive_parquet(frame, order):
    direct, stored = read_table(frame)["x"], read_table(parquet(frame))["x"]
    assert list(direct.cat.categories) == list(stored.cat.categories) == order
    assert direct.cat.codes.tolist() == stored.cat.codes.tolist()


def test_a_factor_from_r_keeps_its_order():
    factor = pa.DictionaryArray.from_arrays(pa.array([1, 0, 1], pa.int8()), ["dead", "alive"])
    pq.write_table(pa.table({"x": factor}), file := io.BytesIO())
    read = read_table(io.BytesIO(file.getvalue()))["x"]
    assert (list(read.cat.categories), read[0]) == (["dead", "alive"], "alive")


@pytest.mark.parametrize("index", [pd.Index([7, 3], name="t"), pd.RangeIndex(4, 6, name="t")])
def test_a_named_index_is_a_column(index):
    frame = pd.DataFrame({"y": [1, 2]}, index)
    for source in (frame, parquet(frame)):
        assert read_table(source, columns=["t", "y"]).to_dict("list") == {
            "t": [*index],
            "y": [1, 2],
        }
    assert list(read_table(parquet(frame.rename_axis(None)))) == ["y"]


def test_arrow_decimals_and_string_views():
    amounts = arrow([decimal.Decimal("1.10"), None], pa.decimal128(5, 2))
    np.testing.assert_array_equal(read_table(amounts)["x"].to_numpy(), [1.1, np.nan])
    assert read_table(arrow(["a ", "b"], pa.string_view()))["x"].tolist() == ["a", "b"]
    unused = arrow(["a", "b"], pa.string_view()).assign(y=["1.5", "2"])
    assert read_table(unused, columns=["y"])["y"].tolist() == [1.5, 2]


def dates(cells, **options):
    text = pd.DataFrame({"day": cells, "n": 1}).to_csv(index=False)
    return read_columns(io.StringIO(text), ReadOptions(**options), None)["day"].tolist()


DAYS = [datetime.datetime(2031, 4, 3), datetime.datetime(2031, 9, 25)]


@pytest.mark.parametrize(
    "spelling",
    [
        *["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y"],
        *["%m/%d/%y", "%d/%m/%y", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%A, %d %B %Y"],
        *["%Y年%m月%d日", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%Y-%m-%d 02:00:00+02:00"],
    ],
)
def test_a_date_however_it_is_spelt(spelling):
    assert dates([*(day.strftime(spelling) for day in DAYS), "n/a"]) == [*DAYS, pd.NaT]


def test_months_times_and_mixed_spellings():
    assert dates(["2031-04", "May 2031"]) == [pd.Timestamp(2031, 4, 1), pd.Timestamp(2031, 5, 1)]
    assert dates(["3rd April 2031", "2031-09-25 18:30"]) == [
        DAYS[0],
        pd.Timestamp(2031, 9, 25, 18, 30),
    ]
    assert dates(["2031Q2", "Q3 2031"]) == [pd.Timestamp(2031, 4, 1), pd.Timestamp(2031, 7, 1)]
    assert dates(["Apr-31"], date_format="%b-%y") == [pd.Timestamp(2031, 4, 1)]
    assert dates(["1900-01-01", "2031-04-03"], missing_values="1900-01-01") == [pd.NaT, DAYS[0]]


@pytest.mark.parametrize(
    "labels",
    [
        ["2010-11", "2011-12"],
        ["1001-01", "1002-01"],
        ["1.2.3", "1.10.2"],
        ["May", "June"],
        ["1-5", "6-10"],
    ],
)
def test_labels_that_are_not_dates(labels):
    assert dates(labels) == labels


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            ["03/04/2031", "05/04/2031"],
            "'03/04/2031' in row 2.*03 April 2031 or 04 March.*%d/%m/%Y",
        ),
        (["24-05-03", "24-05-25"], "ambiguous"),
        (["2031-04-03", "soon", "2031-04-05"], "'soon' in row 3.*dates"),
        (["2031-04-03", "2031-02-30", "2031-04-05"], "'2031-02-30' in row 3"),
        (["25/04/2031", "26/04/2031", "04/27/2031"], "'04/27/2031' in row 4"),
        (["1/31/55", "1/31/75"], "century"),
        ([f"1/31/{pd.Timestamp.now().year % 100 + 5}", "1/31/88"], "century"),
        (["23/04/55", "25/06/60"], "'25/06/60' in row 3.*century"),
    ],
)
def test_a_date_in_doubt_is_named(cells, message):
    with pytest.raises(InputError, match=message):
        dates(cells)


@pytest.mark.parametrize("cells", [["Jan-31", "Feb-31"], ["3 März 2031"], ["2031-W05"]])
def test_a_date_that_cannot_be_placed_is_said_to_be_a_label(cells):
    with pytest.warns(LangevinWarning, match="looks like a date.*read as labels"):
        assert dates(cells) == cells


def test_a_format_settles_a_date():
    assert dates(["03/04/2031"], date_format="%d/%m/%Y") == DAYS[:1]
    assert dates(["04/03/2031"], date_format="%m/%d/%Y") == DAYS[:1]
    with pytest.raises(InputError, match="date_format='dmy'"):
        dates(["03/04/2031"], date_format="dmy")


def test_read_table_leaves_ambiguous_dates_as_text():
    with pytest.warns(LangevinWarning, match="ambiguous.*left as text"):
        assert read_table({"day": ["03/04/2031"]})["day"].tolist() == ["03/04/2031"]
