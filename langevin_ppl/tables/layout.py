"""Find the table within a sheet: its header, and the rows above and below that are not data."""

import collections
import datetime
import itertools
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.tables.columns import label_text
from langevin_ppl.tables.dates import is_date
from langevin_ppl.tables.names import listing
from langevin_ppl.tables.options import ReadOptions, option
from langevin_ppl.tables.spelling import MISSING, MISSING_NUMBER, is_number

Row = Sequence[Any]

# How many rows at the top are examined for the header, the separator and the decimal mark.
SAMPLE_ROWS = 200
MOST_COLUMNS = 100_000
_SAMPLE_CELLS = 100_000
# A block with fewer cells than this, above a blank row, may be the details of an export.
_SMALLEST_TABLE = 8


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
        header_row = _guess_header(first_table(rows)) + 1
        _require_names(rows, header_row)
    elif header_row > len(rows) or not filled(rows[header_row - 1]):
        raise InputError(f"header_row={header_row} is an empty row. Rows count from 1.")
    names = ["" if is_blank(cell) else label_text(cell) for cell in rows[header_row - 1]]
    names[0] = names[0].removeprefix("# ")
    return header_row, names


def first_table(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows up to the first blank one that follows names and some rows with numbers."""
    size, named = 0, False
    for number, row in enumerate(rows):
        width = len(filled(row))
        if not width and named and size >= _SMALLEST_TABLE:
            return rows[:number]
        if any(map(is_number, row)):
            size += width
        else:
            size, named = 0, width > 1
    return rows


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
    # Titles and notes have no say in which columns there are, however many they are.
    has_columns = sum(len(cells[number]) > 1 for number in plain) > 2
    votes: collections.Counter[int] = collections.Counter()
    for number in plain:
        votes.update(
            dict.fromkeys(cells[number], min(len(cells[number]) - 1, 2) if has_columns else 1)
        )
    most = max(votes.values())
    used = sorted(position for position, count in votes.items() if 2 * count >= most)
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


def _is_value(cell: Any) -> bool:
    is_text = isinstance(cell, str)
    return is_number(cell) or (
        is_date(cell.strip()) if is_text else isinstance(cell, datetime.date)
    )


def _is_word(cell: Any) -> bool:
    is_text = isinstance(cell, str) and cell.strip().lower() not in MISSING | MISSING_NUMBER
    return is_text and not _is_value(cell)


def value_columns(body: Sequence[Row]) -> set[int]:
    """The columns that hold mostly numbers or dates in the first rows."""
    votes: collections.Counter[int] = collections.Counter()
    for row in [row for row in body if len(filled(row)) > 1][:20]:
        votes.update({position: _is_value(x) - _is_word(x) for position, x in enumerate(row[:100])})
    return set(+votes)


def _misplaced_words(row: Row, values: Collection[int]) -> list[str]:
    """The words in the columns of values, of a row that has no value there."""
    cells = [row[position] for position in sorted(values) if position < len(row)]
    return [] if any(map(_is_value, cells)) else list(filter(_is_word, cells))


def skip_subheadings(top: Sequence[Row], start: int, options: ReadOptions) -> int:
    """How many rows precede the data. Units or questions under the header must be skipped."""
    if options.skip_rows is not None:
        return start + options.skip_rows
    body = first_table(top)[start:]
    values, count = value_columns(body[2:]), 0
    cells = [str(body[0][x]) for x in filled(body[0])] if body else []
    if len(cells) > 1 and values and all(re.fullmatch(r"[-=–—:\s]+", cell) for cell in cells):
        warnings.warn(
            f"Left out row {start + 1}, which holds only dashes. To keep it, give "
            f"{option('skip_rows', 0)}.",
            LangevinWarning,
            stacklevel=2,
        )
        return start + 1
    for number, row in enumerate(body[:4]):
        seen = {*(options.missing_values or ()), *itertools.chain(*body[4:20])}
        words = [word for word in _misplaced_words(row, values) if word not in seen]
        is_heading = number == count and len(words) > 1 and not is_comment(row)
        if is_heading or any(str(cell).startswith('{"ImportId"') for cell in row):
            count = number + 1
    if count:
        raise InputError(
            f"Row {start + 1} ({listing([body[0][x] for x in filled(body[0])], 3)}) seems to "
            f"describe the columns, as units or questions do. To start the data in row "
            f"{start + count + 1}, give {option('skip_rows', count)}; if it is data, give 0."
        )
    return start


def count_rows(rows: Iterable[Row], start: int, width: int, values: Collection[int]) -> int:
    """How many of the rows under a header are the table's.

    It ends at a blank row or a note, unless its data go on below without a new heading.
    """
    end = run = 0
    below: tuple[int, Any] | None = None
    for number, row in enumerate(rows):
        if number == end and len(row) > 1 and not (is_blank(row[-1]) or is_blank(row[-2])):
            end, run = end + 1, run + 1  # The usual row, quickly.
            continue
        cells = filled(row)
        if not cells or (is_comment(row) and len(row) != width):
            continue
        is_apart, is_lone = number > end, len(cells) == 1 < width
        has_words = (is_apart or is_lone) and bool(_misplaced_words(row, values))
        if is_lone and (below or not is_number(row[cells[0]])):
            is_data = len(row) > 1 and not (is_apart or has_words)
        else:
            is_data = not is_apart or len(row) >= width
        # Where every other row is blank, a blank row sets nothing apart.
        is_heading = has_words and not is_lone and run > 1
        if is_data and not is_heading:
            end, run, below = number + 1, 1 if is_apart else run + 1, None
        else:
            below = below or (start + number + 1, row[cells[0]])
            if is_heading:
                break
    if below and end:
        warnings.warn(
            f"Left out row {below[0]}, which starts with {listing(below[1:])}, and all below it: "
            "the table seems to end above. If it goes on, delete what interrupts it.",
            LangevinWarning,
            stacklevel=2,
        )
    return end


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
