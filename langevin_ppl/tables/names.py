"""Find a column by the name a user typed, and point to rows in messages."""

import datetime
import difflib
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning

# The index of a table from a file has this name, and counts rows as a spreadsheet shows them.
FILE_ROW = "file row"


def clean_text(text: str) -> str:
    """Text without the differences that nobody can see: padding and the encoding of accents."""
    return unicodedata.normalize("NFC", text.strip().strip("\0\ufeff\u200b").strip())


def label_text(cell: Any) -> str:
    """A cell as a label, with 3.0 the same label as 3."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return clean_text(str(cell))


def _folded(name: str) -> str:
    # A header that is also a comment starts with #.
    return unicodedata.normalize("NFKC", name).casefold().removeprefix("#")


def match_column(name: str, columns: Collection[str]) -> str | None:
    """The column of this name, or else the only one that differs from it in letter case alone."""
    if name in columns:
        return name
    alike = [column for column in columns if _folded(column) == _folded(name)]
    return alike[0] if len(alike) == 1 else None


def among(names: Iterable[str]) -> Callable[[str], bool]:
    """A test of whether one of the names that a user typed could mean a column."""
    folded = set(map(_folded, names))
    return lambda column: _folded(column) in folded


def nearest_column(name: str, columns: Iterable[str]) -> str | None:
    """The column that may have been meant by a name that none has."""
    bare = {re.sub(r"[\W_]+", "", _folded(column)): column for column in columns}
    close = difflib.get_close_matches(re.sub(r"[\W_]+", "", _folded(name)), list(bare), n=1)
    return bare[close[0]] if close else None


def require_column(name: str, columns: Collection[str]) -> str:
    """Like `match_column`, but raise an `InputError` that suggests what was meant."""
    column = match_column(name, columns)
    if column is not None:
        return column
    close = nearest_column(name, columns)
    suggestion = "" if close is None else f" Did you mean {close!r}?"
    raise InputError(
        f"The table has no column {name!r}.{suggestion} Its columns are {listing(columns, 20)}."
    )


def without_slips(label: str) -> str:
    """The same for labels that differ only as a slip of typing would make them."""
    return re.sub(r"\.0*$|\.+$", "", re.sub(r"\s+", " ", _folded(label)))


def warn_of_alike_labels(column: str, labels: Iterable[str]) -> None:
    """Say if two labels differ only as a slip of typing would make them."""
    spellings: dict[str, str] = {}
    for label in labels:
        if spellings.setdefault(folded := without_slips(label), label) != label:
            warnings.warn(
                f"{column!r} has the levels {spellings[folded]!r} and {label!r}, which are fitted "
                "as different ones. If they are the same, spell them alike.",
                LangevinWarning,
                stacklevel=2,
            )
            return


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, quoted if they are text, and a count of the rest."""
    everything = list(items)
    shown = [repr(item[:60]) if isinstance(item, str) else str(item) for item in everything[:limit]]
    rest = len(everything) - limit
    return ", ".join(shown) + (f" and {rest:,} more" if rest > 0 else "")


def describe_rows(index: pd.Index) -> str:
    """'rows 3, 7' for a file, and 'the rows with index 1, 5' for a data frame."""
    noun = "row" if len(index) == 1 else "rows"
    if index.name == FILE_ROW:
        return f"{noun} {listing(index)}"
    return f"the {noun} with index {listing(index)}"
