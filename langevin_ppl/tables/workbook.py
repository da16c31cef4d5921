"""Read the cells of one sheet of an Excel or OpenDocument workbook."""

import warnings
from typing import IO

import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.tables import layout
from langevin_ppl.tables.columns import Conventions, find_conventions
from langevin_ppl.tables.names import FILE_ROW, listing
from langevin_ppl.tables.options import Request, option


def read_sheets(stream: IO[bytes]) -> dict[str, pd.DataFrame]:
    """Every sheet, as cells that pandas has not interpreted."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl remarks on styles, which do not matter here.
        return pd.read_excel(stream, sheet_name=None, header=None, dtype=object, na_filter=False)


def table_in(sheets: dict[str, pd.DataFrame], request: Request) -> tuple[pd.DataFrame, Conventions]:
    """The cells of the chosen sheet under their names."""
    options = request.options
    grid = _choose(sheets, options.sheet)
    top = (
        grid.head(layout.sample_rows(grid.shape[1]) + (options.header_row or 0)).to_numpy().tolist()
    )
    start, names = layout.find_header(top, options.header_row)
    body = grid.set_axis(pd.RangeIndex(1, len(grid) + 1, name=FILE_ROW)).iloc[start:]
    last = body.tail(layout.SAMPLE_ROWS).to_numpy().tolist()
    kept = layout.count_data_rows(last, len(grid), len(layout.filled(names)))
    cells = layout.name_columns(body.iloc[: len(body) - len(last) + kept], names)
    sample = zip(*top[start:], strict=True)
    conventions = find_conventions(sample, options, point_is_safe=False, typed=False)
    cells = cells.mask(cells.map(layout.is_blank).astype(bool))
    cells = cells if request.keep_blank_rows else cells.dropna(how="all")
    return cells.infer_objects(), conventions


def _choose(sheets: dict[str, pd.DataFrame], sheet: str | int | None) -> pd.DataFrame:
    if sheet is not None:
        by_number = {str(number): grid for number, grid in enumerate(sheets.values(), 1)}
        if (grid := (by_number | sheets).get(str(sheet))) is None:
            raise InputError(
                f"The workbook has no sheet {sheet!r}. Give one of {listing(sheets, 20)}, or its "
                "number, counting from 1."
            )
        return grid
    tables = [name for name, grid in sheets.items() if min(grid.shape) > 1]
    if len(tables) > 1:
        warnings.warn(
            f"The workbook has the tables {listing(tables)}, and the first was read. For another, "
            f"give {option('sheet', tables[1])}.",
            LangevinWarning,
            stacklevel=2,
        )
    return sheets[tables[0]] if tables else max(sheets.values(), key=len)
