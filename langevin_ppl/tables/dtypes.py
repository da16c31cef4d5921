"""Bring the many types of pandas, Arrow and Polars down to a few of NumPy's and categories."""

from typing import IO, Any

import numpy as np
import pandas as pd


def plain_column(column: pd.Series) -> pd.Series:
    """The column as float64, integers, truth values, dates in UTC, a category or Python objects."""
    if isinstance(column.dtype, pd.ArrowDtype):
        values = _from_arrow(column.array.__arrow_array__(), has_order=False)
        column = values.set_axis(column.index).rename(column.name)
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return column.cat.rename_categories(plain_column(pd.Series(dtype.categories)).array)
    if isinstance(dtype, pd.SparseDtype):
        return plain_column(column.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.start_time
    if isinstance(dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    if dtype.kind in "biuf" and not isinstance(dtype, np.dtype):
        roomy = {"b": object, "f": dtype.numpy_dtype}.get(dtype.kind, float)
        values = column.to_numpy(roomy, na_value=np.nan) if column.hasnans else column.to_numpy()
        column = pd.Series(values, column.index, name=column.name)
    if dtype.kind == "f" and column.dtype.itemsize < 8:
        return pd.Series(as_written(column.to_numpy()), column.index, name=column.name)
    return column


def as_written(values: np.ndarray) -> np.ndarray:
    """Narrow floats as the shortest decimals that stand for them: 0.2, not 0.20000000298.

    This is what going through text gives, at a small part of the cost.
    """
    wide = values.astype(float)
    pending = np.flatnonzero(np.isfinite(wide) & (wide != 0))
    sure_digits = np.finfo(values.dtype).precision
    for digits in range(sure_digits, sure_digits + 4):
        exact = wide[pending]
        places = digits - 1 - np.floor(np.log10(np.abs(exact)))
        up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
        rounded = np.round(exact * up / down) * down / up
        with np.errstate(over="ignore"):
            fits = rounded.astype(values.dtype) == values[pending]
        wide[pending[fits]] = rounded[fits]
        pending = pending[~fits]
    return wide


def from_polars(frame: Any) -> pd.DataFrame:
    """Column by column, because `to_pandas`, in Polars and in narwhals, needs PyArrow."""
    columns = {}
    for series in frame.get_columns():
        values, kind = series.to_numpy(), type(series.dtype).__name__
        if kind in ("Enum", "Categorical"):
            order = series.dtype.categories.to_list() if kind == "Enum" else None
            values = pd.Categorical(values, categories=order, ordered=kind == "Enum")
        columns[series.name] = values
    return pd.DataFrame(columns, copy=False)


def read_parquet(stream: IO[bytes]) -> pd.DataFrame:
    import pyarrow.parquet

    return from_arrow_table(pyarrow.parquet.read_table(stream))


def from_arrow_table(table: Any) -> pd.DataFrame:
    """With what pandas noted of categories and of its index, which is a column if it has a name."""
    noted = table.schema.pandas_metadata or {}
    categories = {
        each["field_name"]
        for each in noted.get("columns", ())
        if each["pandas_type"] == "categorical" and "pyarrow" not in each["numpy_type"]
    }
    names, columns = [], []
    for index in noted.get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None:  # A range is not stored.
            counter = range(index["start"], index["stop"], index["step"])
            if len(counter) == len(table) and index["name"] not in table.column_names:
                names.append(index["name"])
                columns.append(pd.Series(counter))
    for field, values in zip(table.schema, table.columns, strict=True):
        if not (name := field.name).startswith("__index_level_"):
            # A dictionary is in the user's order, as R's factors are, unless it comes from an Arrow
            # column of pandas or from Polars, which alone has unsigned codes.
            is_polars = str(getattr(field.type, "index_type", "")).startswith("uint")
            column = _from_arrow(values, has_order=name in categories if noted else not is_polars)
            names.append(name)
            columns.append(column.astype("category") if name in categories else column)
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(names, axis=1)


def _from_arrow(values: Any, *, has_order: bool) -> pd.Series:
    import pyarrow as pa

    kind = values.type
    if pa.types.is_dictionary(kind):
        values = values.unify_dictionaries().combine_chunks()
        labels = _from_arrow(values.dictionary, has_order=False)
        positions = values.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        order = labels.dropna().drop_duplicates()
        order = order if has_order or kind.ordered else order.sort_values()
        codes = np.append(pd.Index(order).get_indexer(labels), -1)[positions]
        return pd.Series(pd.Categorical.from_codes(codes, order, ordered=kind.ordered))
    if pa.types.is_string_view(kind):
        values = values.cast(pa.large_string())
    return values.to_pandas()
