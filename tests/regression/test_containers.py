"""The same data give the same design matrix, whatever carried them."""

import csv
import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from langevin_ppl.regression.model.families import FAMILIES
from langevin_ppl.regression.observations import observe, observe_again
from langevin_ppl.tables.options import ReadOptions

pytestmark = pytest.mark.filterwarnings("error")

FORMULA = "y ~ x + I(x > 0.2) + count + C(dose) + town + flag + day"
NAMES = [
    *["Intercept", "x", "I(x > 0.2)", "count", "C(dose)[T.0.2]", "C(dose)[T.10.5]"],
    *["town[T.Oak Hill]", "town[T.Zürich]", "flag", "day"],
]
ROWS = 24


def random_table(rng):
    """A table with a gap in three columns, and its design and response, worked out directly."""
    days = np.append([0, 20], rng.integers(0, 900, ROWS - 2))
    table = pd.DataFrame(
        {
            "y": rng.normal(size=ROWS).round(2),
            "x": np.append(0.2, rng.normal(size=ROWS - 1).round(2)),
            "count": rng.integers(-100, 100, ROWS),
            "dose": rng.permutation([0.1, 0.2, 10.5] * 8),
            "town": rng.permutation(["Elm", "Oak Hill", "Zürich"] * 8).astype(object),
            "flag": rng.permutation([True, False] * 12),
            "day": pd.Timestamp("2031-01-05") + pd.to_timedelta(days, "D"),
        }
    )
    x, dose, town = table["x"], table["dose"], table["town"]
    dummies = [dose == 0.2, dose == 10.5, town == "Oak Hill", town == "Zürich"]
    X = np.column_stack([np.ones(ROWS), x, x > 0.2, table["count"], *dummies, table["flag"], days])
    gaps = rng.choice(np.arange(2, ROWS), 3, replace=False)
    for name, row in zip(["x", "town", "day"], gaps, strict=True):
        table[name] = table[name].mask(table.index == row)
    return table, np.delete(X, gaps, 0), np.delete(table["y"].to_numpy(), gaps)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def with_random_dtypes(table, rng):
    def decimals(column):
        cells = [None if np.isnan(x) else decimal.Decimal(str(x)) for x in column]
        return pd.Series(cells, dtype=pick(rng, object, pd.ArrowDtype(pa.decimal128(9, 2))))

    floats = ["float64", "float32", "Float32", "Float64", "float[pyarrow]", "double[pyarrow]"]
    day = table["day"]
    return table.assign(
        **{
            name: pick(rng, decimals(table[name]), *map(table[name].astype, floats))
            for name in ("y", "x", "dose")
        },
        count=table["count"].astype(pick(rng, "int8", "Int32", "int64[pyarrow]", "float32")),
        town=table["town"].astype(
            pick(rng, object, "string", "category", pd.ArrowDtype(pa.string()))
        ),
        flag=table["flag"].astype(pick(rng, bool, "boolean", "bool[pyarrow]", object)),
        day=pick(
            rng,
            day.astype("datetime64[s]"),
            day.dt.date,
            day.dt.strftime("%Y-%m-%d"),
            day.dt.tz_localize("UTC"),
            day.astype("date32[pyarrow]"),
        ),
    )


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def as_text(table, rng):
    separator = pick(rng, ",", ";", "\t", "|")
    text = table.to_csv(
        index=pick(rng, False, True),
        sep=separator,
        decimal=pick(rng, ".", ","),
        na_rep=pick(rng, "", "NA", "n/a", "#N/A"),
        quoting=pick(rng, csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        date_format=pick(rng, "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"),
        lineterminator=pick(rng, "\n", "\r\n"),
    )
    title = pick(rng, "", "Our survey\n\n", "# exported by the lab\n")
    return (title + text).encode(pick(rng, "utf-8", "utf-8-sig", "utf-16"))


def as_whitespace(table, rng):
    cells = table.assign(day=table["day"].dt.strftime("%Y-%m-%d"), town='"' + table["town"] + '"')
    rows = cells.to_numpy(object, na_value="NA").tolist()
    header, style = list(table), pick(rng, "plain", "r", "comment")
    if style == "r":
        header = [f'"{name}"' for name in header]
        rows = [[f'"{number}"', *row] for number, row in enumerate(rows, 1)]
    gaps = pick(rng, [" "], [" ", "   "], [" ", "\t", " \t", "\t\t"])
    lines = [
        "".join(f"{cell}{pick(rng, *gaps)}" for cell in row[:-1]) + row[-1] + pick(rng, "", *gaps)
        for row in [header, *rows]
    ]
    lines[1:] = [pick(rng, "", *gaps) * (style != "r") + line for line in lines[1:]]
    lines.insert(rng.integers(2, ROWS), pick(rng, "", "  ", "# a pause"))
    return ("# " * (style == "comment") + "\n".join(lines)).encode()


def as_polars(table, rng):
    return pl.from_pandas(with_random_dtypes(table, rng))


CONTAINERS = {
    "text": as_text,
    "whitespace": as_whitespace,
    "pandas": with_random_dtypes,
    "indexed": lambda table, rng: with_random_dtypes(table, rng).set_index(["count", "day"]),
    "polars": as_polars,
    "arrow": lambda table, rng: as_polars(table, rng).to_arrow(),
    "parquet": lambda table, rng: written(
        with_random_dtypes(table, rng).set_index("count").to_parquet
    ),
    "polars parquet": lambda table, rng: written(as_polars(table, rng).write_parquet),
    "excel": lambda table, rng: written(
        lambda file: table.to_excel(file, startrow=rng.integers(3))
    ),
}


def opened(source):
    return io.BytesIO(source) if isinstance(source, bytes) else source


@pytest.mark.parametrize("container", CONTAINERS)
def test_random_tables_give_one_design(container):
    family = FAMILIES["gaussian"]
    for seed in range(8):
        rng = np.random.default_rng([seed, len(container)])
        table, X, y = random_table(rng)
        source = opened(CONTAINERS[container](table, rng))
        design, fitted, read = observe(FORMULA, source, family, "drop", ReadOptions())
        other = opened(pick(rng, *CONTAINERS.values())(table, rng))
        again = observe_again(design, family, other, "drop", ReadOptions())
        assert (design.names, read.num_dropped) == (NAMES, 3), seed
        for data in (fitted, again):
            np.testing.assert_array_equal(data.X, X, err_msg=f"seed {seed}")
            np.testing.assert_array_equal(data.y, y, err_msg=f"seed {seed}")
