"""Read the cells of one sheet of an Excel or OpenDocument workbook."""

import io
import warnings
from typing import IO, NamedTuple

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.tables import layout
from langevin_ppl.tables.columns import Conventions, find_conventions
from langevin_ppl.tables.names import FILE_ROW, listing
from langevin_ppl.tables.options import Request, option
from langevin_ppl.tables.summaries import without_summaries


class Workbook(NamedTuple):
    """Every sheet, as cells that pandas has not interpreted, and the file if it is an .xlsx."""

    sheets: dict[str, pd.DataFrame]
    hidden: set[str]
    xlsx: bytes | None


def read_workbook(stream: IO[bytes]) -> Workbook:
    content = stream.read()
    # openpyxl remarks on styles, which do not matter here.
    with warnings.catch_warnings(action="ignore"), pd.ExcelFile(io.BytesIO(content)) as file:
        sheets = file.parse(None, header=None, dtype=object, na_filter=False)
        if file.engine != "openpyxl":
            return Workbook(sheets, set(), None)
        hidden = {name for name in sheets if file.book[name].sheet_state != "visible"}
        return Workbook(sheets, hidden, content)


def table_in(book: Workbook, request: Request) -> tuple[pd.DataFrame, Conventions]:
    """The cells of the chosen sheet under their names."""
    options = request.options
    sheet = _choose(book, options.sheet)
    rows = book.sheets[sheet].to_numpy().tolist()
    top = rows[: layout.sample_rows(book.sheets[sheet].shape[1]) + options.rows_above]
    start, names = layout.find_header(top, options.header_row)
    start = layout.skip_subheadings(top, start, options)
    values = layout.value_columns(layout.first_table(top)[start:])
    end = start + layout.count_rows(rows[start:], start, len(layout.filled(names)), values)
    conventions = find_conventions(
        zip(*top[start:end], strict=True), options, point_is_safe=False, typed=False
    )
    cells = book.sheets[sheet].set_axis(pd.RangeIndex(1, len(rows) + 1, name=FILE_ROW))[start:end]
    cells = cells.mask(cells.map(layout.is_blank).astype(bool))
    cells = cells if request.keep_blank_rows else cells.dropna(how="all")
    cells = cells.infer_objects()
    cells = without_summaries(cells, conventions.decimal, new_rows=request.keep_blank_rows)
    used = cells.loc[:, [bool(name) and request.wants(name) for name in names]]
    blanks = [(used.index[i], used.columns[j] + 1) for i, j in np.argwhere(used.isna())]
    if blanks and book.xlsx:
        _require_truly_blank(book.xlsx, sheet, blanks)
    return layout.name_columns(cells, names), conventions


def _require_truly_blank(xlsx: bytes, sheet: str, blanks: list[tuple[int, int]]) -> None:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):
        written = openpyxl.load_workbook(io.BytesIO(xlsx))[sheet]
        cells = [written.cell(*place) for place in blanks]
        formulas = [cell for cell in cells if cell.data_type == "f"]
        if formulas:  # One whose result is the empty text is blank.
            stored = openpyxl.load_workbook(io.BytesIO(xlsx), data_only=True)[sheet]
            formulas = [cell for cell in formulas if stored[cell.coordinate].data_type == "n"]
    if formulas:
        raise InputError(
            f"The cell {formulas[0].coordinate} holds a formula with no stored value. Open the "
            "workbook in a spreadsheet and save it, so that its formulas are computed."
        )
    if merged := [cell for cell in cells if isinstance(cell, openpyxl.cell.MergedCell)]:
        raise InputError(
            f"The cell {merged[0].coordinate} is merged with another, and has no value of its own. "
            "Unmerge the cells, and fill in each."
        )


def _choose(book: Workbook, sheet: str | int | None) -> str:
    sheets = book.sheets
    if sheet is not None:
        by_number = {str(number): name for number, name in enumerate(sheets, 1)}
        if (name := str(sheet) if str(sheet) in sheets else by_number.get(str(sheet))) is None:
            raise InputError(
                f"The workbook has no sheet {sheet!r}. Give one of {listing(sheets, 20)}, or its "
                "number, counting from 1."
            )
        return name
    visible = [name for name in sheets if name not in book.hidden] or list(sheets)
    tables = [name for name in visible if min(sheets[name].shape) > 1]
    if len(tables) > 1:
        warnings.warn(
            f"The workbook has the tables {listing(tables)}, and the first was read. For another, "
            f"give {option('sheet', tables[1])}.",
            LangevinWarning,
            stacklevel=2,
        )
    return tables[0] if tables else max(visible, key=lambda name: len(sheets[name]))
