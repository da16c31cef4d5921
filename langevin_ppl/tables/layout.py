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
MOST_COLUMNS = 100_000
_SAMPLE_CELLS = 100_000
_TOTAL = re.compile(
    r"((grand |sub-?|overall )?(totals?|averages?|means?)|avg\.?|sum|summe|gesamt|totale|totaal"
    r"|mittelwert|durchschnitt|moyenne|promedio)\s*:?",
    re.I,
)
# These are a summary only beside one of the above.
_STATISTIC = re.compile(r"(median|sd|std\.?( ?dev\.?)?|min(imum)?|max(imum)?|count)\s*:?", re.I)


def sample_rows(width: int) -> int:
    """How many rows to examine: fewer of a wide table."""
    return min(max(_SAMPLE_CELLS // max(width, 1), 8), SAMPLE_ROWS)


def require_few_columns(width: int) -> None:
    if width > MOST_COLUMNS:
        raise InputError(
            f"The table has {width:,} columns, and the limit is {MOST_COLUMNS:,}. Save only the "
            "columns that you need, or transpose it if each column is an observation."
        )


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
        _require_names(rows, header_row)
    elif header_row > len(rows) or not filled(rows[header_row - 1]):
        raise InputError(f"header_row={header_row} is an empty row. Rows count from 1.")
    names = ["" if is_blank(cell) else label_text(cell) for cell in rows[header_row - 1]]
    names[0] = names[0].removeprefix("# ")
    return header_row, names


def _guess_header(rows: Sequence[Row]) -> int:
    """The first row that names every column. Titles and group headings leave some empty."""
    cells = [filled(row) for row in rows]
    occupied = [number for number, positions in enumerate(cells) if positions]
    remarks = {
        n
        for n in occupied
        if is_comment(rows[n]) or (len(cells[n]) == 2 and _is_export_detail(rows[n]))
    }
    plain = [number for number in occupied if number not in remarks] or occupied
    counts = pd.Series([position for number in plain for position in cells[number]])
    shares = counts.value_counts() / len(plain)
    used = sorted(shares.index[shares >= shares.max() / 2])
    needed = set(used[1:] or used)  # An index column has no name.

    def has_numbers(number: int) -> bool:
        return any(is_number(cell) or cell in ("NA", "NaN") for cell in rows[number])

    def is_prose(number: int, below: int) -> bool:
        """Whether a title has as many words as the names below it, or more."""
        if has_numbers(below) or cells[below] != used:
            return False
        apart = below > number + 1 and not has_numbers(number)
        return apart or len(cells[number]) > len(used)

    def mostly_filled(number: int) -> bool:
        positions = set(cells[number])
        return needed <= positions or 2 * len(positions) > len(used)

    data = next((n for n in plain if has_numbers(n) and cells[n] == used), 0)
    titles = [n for n, below in itertools.pairwise(plain) if below < data and is_prose(n, below)]
    plain = [number for number in plain if number > max(titles, default=-1)]
    first = next(filter(mostly_filled, plain), plain[0])
    full = next((number for number in plain if needed <= set(cells[number])), first)
    following = [number for number in plain if number > full][:3]
    if not has_numbers(full) and any(map(has_numbers, following)):
        first = full
    if has_numbers(first) and first - 1 in plain and len(rows[first - 1]) + 1 == len(used) == 2:
        first -= not has_numbers(first - 1)  # One name, above row names and one column.
    # numpy.savetxt writes the header as a comment, and "#" is a common name for a counter.
    comments = [n for n in range(first) if is_comment(rows[n]) and len(rows[n]) == len(rows[first])]
    if not (has_numbers(first) and comments) or any(comments[-1] < n < first for n in plain):
        return first
    if len(comments) > 1 or comments[-1] < first - 1:
        warnings.warn(
            f"The column names were taken from the comment in row {comments[-1] + 1}: "
            f"{listing(rows[comments[-1]])}. If they are in another row, give --header-row "
            "(header_row= in Python), or 0 for none.",
            LangevinWarning,
            stacklevel=2,
        )
    return comments[-1]


def _is_export_detail(row: Row) -> bool:
    """A label and its value, such as "Exported:" and a date."""
    label, value = (str(row[position]).strip() for position in filled(row))
    return label.endswith(":") and not value.endswith(":")


def _require_names(rows: Sequence[Row], number: int) -> None:
    row = rows[number - 1]
    cells = [label_text(row[position]) for position in filled(row)]
    numbers = [cell for cell in cells if is_number(cell)]
    # Counters and years, in even steps, are names: "0, 1, 2" or "2019, 2020, 2021".
    if len(numbers) > 1 and all(cell.isdecimal() for cell in numbers):
        steps = {int(b) - int(a) for a, b in itertools.pairwise(numbers)}
        if steps == {1}:
            return
    remedy = (
        f"If the table has no names, give {option('header_row', 0)} to call them x1, x2, ...; "
        f"if these are the names, give {option('header_row', number)}."
    )
    if number > 1 and (above := filled(rows[number - 2])):
        count = f"{len(above)} cell{'s' * (len(above) > 1)}"
        remedy = f"The row above has {count}, and this one has {len(cells)}. {remedy}"
    if 2 * len(numbers) > len(cells):
        raise InputError(
            f"Row {number} holds numbers ({listing(cells, 3)}) where the column names should be. "
            + remedy
        )
    below = next(filter(filled, rows[number:]), ())
    if numbers and list(map(is_number, row)) == list(map(is_number, below)):
        warnings.warn(
            f"Row {number} ({listing(cells, 3)}) was taken as the column names, though it looks "
            f"like the rows below it. {remedy}",
            LangevinWarning,
            stacklevel=2,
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
    firsts = [label_text(next(itertools.filterfalse(is_blank, row), "")) for row in last_rows]
    summary = end
    while summary > 1 and _is_summary(firsts[summary - 1], firsts):
        summary -= 1
    if any(map(_TOTAL.fullmatch, firsts[summary:end])):
        end = summary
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


def _is_summary(label: str, labels: list[str]) -> bool:
    return bool(_TOTAL.fullmatch(label) or _STATISTIC.fullmatch(label)) and labels.count(label) == 1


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
    return (cells if len(kept) == len(names) else cells.iloc[:, kept]).set_axis(labels, axis=1)
