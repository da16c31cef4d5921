"""Split lines into cells, and find the separator that does it."""

import collections
import csv
import re
import warnings
from collections.abc import Iterable, Iterator

from langevin_ppl.errors import LangevinWarning
from langevin_ppl.tables.dates import is_date
from langevin_ppl.tables.names import listing
from langevin_ppl.tables.options import option
from langevin_ppl.tables.spelling import is_number

# As a separator, this stands for any run of spaces and tabs.
WHITESPACE = " "
_SPACED_PART = re.compile(r"""("(?:\\"|[^"])*")|(?<!\S)'([^'"]*)'(?!\S)|\t""")
_RULE = re.compile(r"(?:[-=]{3,}\s*)+")


def tidy_spaced(line: str) -> str:
    """A line of a whitespace table as CSV whose separator is a run of spaces."""

    def as_csv(part: re.Match[str]) -> str:
        if part[0] == "\t":
            return " "
        return part[1].replace('\\"', '""') if part[1] else f'"{part[2]}"'  # R escapes quotes.

    line = line.strip()
    if line.startswith("#") and line.count('"') % 2:
        line = line.replace('"', "")
    return "\n" if _RULE.fullmatch(line) else _SPACED_PART.sub(as_csv, line) + "\n"


def records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """The cells of each row, as pandas will split them. Lines with `WHITESPACE` must be tidy."""
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        if row and row[0].startswith("# ") and any("\n" in cell for cell in row):
            raise csv.Error(f"the comment {row[0][:40]!r} runs on into the next rows")
        # Among spaces, the mark of a comment is no cell of its own.
        yield [" ".join(row[:2]), *row[2:]] if separator == WHITESPACE and row[:1] == ["#"] else row


def find_separator(lines: list[str]) -> str:
    """The separator that splits the most rows into equally many cells."""
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        return declared[1]
    lines = [line for line in lines if line.strip() and not line.startswith(("#", "```"))]
    if len(lines) > 1 and all(is_date(line.strip()) for line in lines[1:]):
        return ";"  # One column, though its cells have spaces or commas.
    if len(lines) > 1 and all(is_number(line) for line in lines[1:]) and "," not in lines[0]:
        return WHITESPACE if _is_spaced(lines, None) else ";"  # One column may have decimal commas.
    # Commas come last because they also occur inside cells, and the first of equals wins.
    extents = {separator: _extent(lines, separator) for separator in "\t;|,"}
    rows = max(extents.values(), key=len)
    if len(rows) > 2 and rows[-1] - rows[0] < 2 * len(rows):  # Titles and notes have no say.
        lines = lines[max(rows[0] - 1, 0) : rows[-1] + 1]
    agreements = {separator: _agreement(lines, separator)[0] for separator in extents}
    best = max(agreements, key=agreements.__getitem__)
    rival = best if agreements[best] else None
    return WHITESPACE if _is_spaced(lines, rival) else rival or ","


def _extent(lines: list[str], separator: str) -> list[int]:
    """Which lines are split into several cells with a number among them, and equally many."""
    widths = collections.defaultdict(list)
    for number, line in enumerate(lines):
        for row in _split([line], separator):
            if len(row) > 1 and any(map(is_number, row)):
                widths[len(row)].append(number)
    return max(widths.values(), key=len, default=[])


def _split(lines: list[str], separator: str) -> list[list[str]]:
    try:
        return list(
            records(map(tidy_spaced, lines) if separator == WHITESPACE else lines, separator)
        )
    except csv.Error:  # Under the wrong separator, a long line is one cell that is too long.
        return []


def _agreement(lines: list[str], separator: str) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    widths = collections.Counter(map(len, _split(lines, separator)))
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    return count * (width > 1), width


def _is_spaced(lines: list[str], rival: str | None) -> bool:
    """Whether whitespace explains the lines better than the best single separator does."""
    rows = _split(lines, WHITESPACE)
    # Words alone could be one column of names or sentences.
    if not any(any(map(is_number, row)) for row in rows) and '" "' not in "".join(lines[:1]):
        return False
    if rival is None:
        count, width = _agreement(lines, WHITESPACE)
        # Under one word, cells such as "Hall 1" are one column, unless R quoted the word.
        if len(rows[0]) == 1 < len(rows) and any(map(is_number, rows[1])):
            return lines[0].startswith('"') and count > 0
        return 2 * count > len(lines) or (count > 1 and len(rows[-1]) == width)
    rival_count, rival_width = _agreement(lines, rival)
    cells = _split(lines, rival)
    first = next(number for number, row in enumerate(cells) if len(row) == rival_width)
    if not any(map(is_number, " ".join(cells[first]).split())):
        lines, rows = lines[first:], rows[first:]  # That is the header, so these are titles.
    count, width = _agreement(lines, WHITESPACE)
    header = next((row for row in rows if len(row) == width), [])
    if rival != "\t":
        return count > rival_count and rival not in "".join(header)
    rival_count = max(rival_count, _agreement([line.rstrip() for line in lines], rival)[0])
    if count == rival_count:
        return width > rival_width and all(any(map(_is_crowded, row)) for row in cells[first + 1 :])
    if count > rival_count and first and 1 < len(cells[first - 1]) == rival_width - 1:
        warnings.warn(
            "The header has one tab fewer than the rows, so it was split at spaces too: "
            f"{listing(header)}. If instead the rows start with row names, give "
            f"{option('separator', 'tab')}.",
            LangevinWarning,
            stacklevel=2,
        )
    return count > rival_count


def _is_crowded(cell: str) -> bool:
    """Whether what stands between two tabs is several cells, rather than one with a space in it."""
    several = sum(map(is_number, cell.split())) > 1 or "  " in cell.strip() or ' "' in cell
    return several and not is_number(cell)
