"""One reader for every table that a user hands in."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.tables.columns import type_column
from langevin_ppl.tables.names import FILE_ROW, is_among, require_column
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
) -> pd.DataFrame:
    """Read a table as it was saved, or raise an `InputError` that says what is ambiguous.

    Args:
        source: A CSV, TSV, Excel or Parquet file, as a path or an open file; "-" for standard
            input; a pandas or Polars data frame; or a dictionary of columns.
        columns: Return only these. Faults in the cells of other columns are then ignored.
        labels: Columns in which words may stand among numbers.
        separator: The character between cells, or "tab".
        decimal: "." or ",". The other one then groups thousands.
        encoding: Such as "cp1250", for text that is neither Unicode nor cp1252.
        header_row: The row with the column names, counting from 1. With 0 they are x1, x2, ...
        sheet: The name of a workbook's sheet, or its number counting from 1.
        missing_values: The spellings of "missing", in place of the usual ones.

    >>> import io
    >>> read_table(io.StringIO("dose;mass\\n0,5;1.200\\n1,5;n/a\\n"))
       dose    mass
    0   0.5  1200.0
    1   1.5     NaN
    """
    options = ReadOptions(separator, decimal, encoding, header_row, sheet, missing_values)
    table = read_columns(source, options, columns, labels)
    if columns is not None:
        table = pd.DataFrame(
            {name: table[require_column(name, list(table))] for name in columns}, copy=False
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
    request = Request(options, wanted, keep_blank_rows)
    cells, conventions = read_cells(source, request)
    if cells.empty:
        raise InputError("The table has no data rows. Check that the file was saved completely.")
    for position, (name, column) in enumerate(list(cells.items())):
        if not request.wants(name):
            continue
        if list(cells.columns).count(name) > 1:
            raise InputError(f"The table has several columns named {name!r}. Rename all but one.")
        typed = type_column(column, conventions, as_labels=is_among(name, labels))
        if typed is not column:
            cells.isetitem(position, typed.array)
    return cells
