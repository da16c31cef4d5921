"""Find the table within a sheet: its header, and the rows above and below that are not data."""

import itertools
import re
import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.tables.columns import label_text
from langevin_ppl.tables.names import listing
from langevin_ppl.tables.options import option
from langevin_ppl.tables.spelling import is_number

Row = Sequence[Any]

# How many rows at the top are examined for the header, the separator and the decimal mark.
SAMPLE_ROWS = 200
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal)\s*:?", re.I)


def is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else bool(pd.isna(cell))


def filled(row: Row) -> list[int]:
    """The positions of the cells that hold something."""
    return [position for position, cell in enumerate(row) if not is_blank(cell)]


def is_comment(row: Row) -> bool:
    return bool(row) and isinstance(row[0], str) and row[0].startswith(("#", "```"))


def find_header(rows: Sequence[Row], header_row: int | None) -> tuple[int, list[str]]:
    """How many rows precede the data, and the column names, with "" for a column without one."""
    if not any(map(filled, rows)):
        raise InputError("The table is empty. Check that the file was saved completely.")
    if header_row == 0:
        width = max(len(row) for row in rows if not is_comment(row))
        return 0, [f"x{position + 1}" for position in range(width)]
    if header_row is None:
        header_row = _guess_header(rows) + 1
        _require_names(rows[header_row - 1], header_row)
    elif header_row > len(rows) or not filled(rows[header_row - 1]):
        raise InputError(f"header_row={header_row} is an empty row. Rows count from 1.")
    names = ["" if is_blank(cell) else label_text(cell) for cell in rows[header_row - 1]]
    names[0] = names[0].removeprefix("# ")
    return header_row, names


def _guess_header(rows: Sequence[Row]) -> int:
    """The first row that names every column. Titles and group headings leave some empty."""
    occupied = [number for number, row in enumerate(rows) if filled(row)]
    remarks = {n for n in occupied if is_comment(rows[n]) or _is_export_detail(rows[n])}
    plain = [number for number in occupied if number not in remarks] or occupied
    counts = pd.Series([position for number in plain for position in filled(rows[number])])
    shares = counts.value_counts() / len(plain)
    used = sorted(shares.index[shares >= shares.max() / 2])
    needed = set(used[1:] or used)  # An index column has no name.

    def has_numbers(number: int) -> bool:
        return any(map(is_number, rows[number]))

    def mostly_filled(number: int) -> bool:
        positions = set(filled(rows[number]))
        return needed <= positions or 2 * len(positions) > len(used)

    first = next(filter(mostly_filled, plain), plain[0])
    full = next((number for number in plain if needed <= set(filled(rows[number]))), first)
    following = [number for number in plain if number > full][:3]
    if not has_numbers(full) and any(map(has_numbers, following)):
        first = full
    above = first - 1
    # numpy.savetxt writes the header as a comment, and "#" is a common name for a counter.
    if has_numbers(first) and above in occupied and is_comment(rows[above]):
        return above if len(rows[above]) == len(rows[first]) else first
    return first


def _is_export_detail(row: Row) -> bool:
    """A label and its value, such as "Exported:" and a date."""
    texts = [str(row[position]).strip() for position in filled(row)]
    return len(texts) == 2 and texts[0].endswith(":") and not texts[1].endswith(":")


def _require_names(row: Row, number: int) -> None:
    cells = [label_text(row[position]) for position in filled(row)]
    numbers = [cell for cell in cells if is_number(cell)]
    # Counters and years, in even steps, are names: "0, 1, 2" or "2019, 2020, 2021".
    if len(numbers) > 1 and all(cell.isdecimal() for cell in numbers):
        steps = {int(b) - int(a) for a, b in itertools.pairwise(numbers)}
        if steps == {1}:
            return
    if 2 * len(numbers) > len(cells):
        raise InputError(
            f"Row {number} holds numbers ({listing(cells, 3)}) where the column names should be. "
            f"If the table has no names, give {option('header_row', 0)} to call them x1, x2, ...; "
            f"if these are the names, give {option('header_row', number)}."
        )


def count_data_rows(last_rows: Sequence[Row], last_number: int, width: int) -> int:
    """How many of a table's last rows are data, rather than blanks, notes or a row of totals."""
    end = len(last_rows)
    while end and _could_be_note(last_rows[end - 1], width):
        end -= 1
    # A lone cell is data, unless a blank row or a missing separator sets it apart as a note.
    while end < len(last_rows) and filled(last_rows[end]) and len(last_rows[end]) > 1:
        end += 1
    if end == 0:
        return len(last_rows)
    firsts = [label_text(row[filled(row)[0]]) if filled(row) else "" for row in last_rows]
    if _TOTAL.fullmatch(firsts[end - 1]) and firsts.count(firsts[end - 1]) == 1:
        end -= 1
    for position in range(end, len(last_rows)):
        if firsts[position] and not is_comment(last_rows[position]):
            number = last_number - len(last_rows) + position + 1
            warnings.warn(
                f"Left out row {number}, which starts with {firsts[position][:60]!r}: it looks "
                "like a total or a note below the table.",
                LangevinWarning,
                stacklevel=2,
            )
    return end


def _could_be_note(row: Row, width: int) -> bool:
    cells = [row[position] for position in filled(row)]
    return not cells or (width > 1 and len(cells) == 1 and not is_number(cells[0]))


def name_columns(cells: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Give the columns their names. Unnamed ones go if they are empty, or an index on the left."""
    names = [*names, *[""] * (cells.shape[1] - len(names))]
    kept: list[int] = []
    labels = []
    for position, name in enumerate(names):
        if not name or re.fullmatch(r"Unnamed: \d+", name):
            column = cells.iloc[:, position]
            if all(map(is_blank, column)) or (not kept and column.dropna().is_unique):
                continue
            name = f"column_{position + 1}"
        kept.append(position)
        labels.append(name)
    return cells.iloc[:, kept].set_axis(labels, axis=1)
