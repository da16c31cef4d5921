"""One reader for every table that a user hands in."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.tables.columns import Conventions, type_column
from langevin_ppl.tables.names import FILE_ROW, among, match_column, require_column
from langevin_ppl.tables.options import ReadOptions, Request
from langevin_ppl.tables.sources import read_cells


def read_table(
    source: Any,
    *,
    columns: Collection[str] | None = None,
    labels: Collection[str] = (),
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | int | None = None,
    missing_values: Collection[str] | None = None,
    date_format: str | None = None,
    skip_rows: int | None = None,
) -> pd.DataFrame:
    """Read a table as it was saved, or raise an `InputError` that says what is ambiguous.

    Args:
        source: A CSV, TSV, Excel or Parquet file, as a path or an open file; "-" for standard
            input; a pandas or Polars data frame; or a dictionary of columns.
        columns: Return only these. Faults in the cells of other columns are then ignored.
        labels: Columns of ids or categories. Words may stand among numbers, and 007 is not 7.
        separator: The character between cells, or "tab".
        decimal: "." or ",". The other one then groups thousands.
        encoding: Such as "cp1250", for text that is neither Unicode nor cp1252.
        header_row: The row with the column names, counting from 1. With 0 they are x1, x2, ...
        sheet: The name of a workbook's sheet, or its number counting from 1.
        missing_values: The spellings of "missing", in place of the usual ones.
        date_format: Such as "%d/%m/%Y", for dates that could be read in more than one way.
        skip_rows: How many rows under the header are not data, such as one of units.

    >>> import io
    >>> read_table(io.StringIO("dose;mass\\n0,5;1.200\\n1,5;n/a\\n"))
       dose    mass
    0   0.5  1200.0
    1   1.5     NaN
    """
    options = ReadOptions(
        separator, decimal, encoding, header_row, sheet, missing_values, date_format, skip_rows
    )
    cells, conventions = read_cells(
        source, Request(options, columns, keep_blank_rows=False, labels=labels)
    )
    table = type_columns(cells, replace(conventions, needs_dates=False), columns, labels)
    if columns is not None:
        table = pd.DataFrame(
            {name: table[require_column(name, table.columns)] for name in columns}, copy=False
        )
    return table.reset_index(drop=True) if table.index.name == FILE_ROW else table


def read_columns(
    source: Any,
    options: ReadOptions,
    wanted: Collection[str] | None,
    labels: Collection[str] = (),
    *,
    keep_blank_rows: bool = False,
) -> pd.DataFrame:
    """The whole table, with the `wanted` columns checked and the others as they were written.

    A file's rows keep their numbers as the index, so that later messages can point to them.
    """
    return type_columns(
        *read_cells(source, Request(options, wanted, keep_blank_rows, labels=labels)),
        wanted,
        labels,
    )


def column_names(cells: pd.DataFrame) -> list[str]:
    """The names that can be asked for: the columns, and then a data frame's named index."""
    named = (name for name in cells.index.names if isinstance(name, str) and name != FILE_ROW)
    return [*cells.columns, *(name for name in named if match_column(name, cells.columns) is None)]


def type_columns(
    cells: pd.DataFrame,
    conventions: Conventions,
    wanted: Collection[str] | None,
    labels: Collection[str] = (),
) -> pd.DataFrame:
    """Give the `wanted` columns their meaning. `labels` may map each name to its known labels."""
    if cells.empty:
        raise InputError("The table has no data rows. Check that the file was saved completely.")
    is_asked_for, is_labels = among(wanted or ()), among(labels)
    repeated = set(cells.columns[cells.columns.duplicated()])
    names, typed = column_names(cells), {}
    for position, name in enumerate(names):
        is_index = position >= cells.shape[1]
        if not (is_asked_for(name) or (wanted is None and not is_index)):
            continue
        if name in repeated:
            raise InputError(f"The table has several columns named {name!r}. Rename all but one.")
        known = None
        if is_labels(name):
            given = labels if isinstance(labels, Mapping) else {}
            known = frozenset(given.get(match_column(name, given) or name, ()))
        column = (
            cells.index.get_level_values(name).to_series(cells.index) if is_index else cells[name]
        )
        result = type_column(column, conventions, known)
        if is_index or result is not column:
            typed[position] = result.array
    if not typed:
        return cells
    # Built at once, since replacing columns one by one is quadratic in a wide table.
    arrays = {position: column.array for position, (_, column) in enumerate(cells.items())} | typed
    table = pd.DataFrame(arrays, cells.index, copy=False)
    return table.set_axis([names[position] for position in arrays], axis=1)
