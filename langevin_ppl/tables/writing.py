"""Write CSV in which no text can be taken for a spreadsheet formula."""

import os
import sys
from typing import IO, Any

import pandas as pd

from langevin_ppl.files import naming_failures, replacing
from langevin_ppl.tables.spelling import QUOTED_NA, is_number
from langevin_ppl.text import escaped


def write_csv(table: pd.DataFrame, destination: str | os.PathLike[str] | IO[str] | None) -> None:
    """Write `table`, without its index, to a file (atomically), a stream, or None for stdout.

    Text that starts with =, +, - or @ gets a leading apostrophe, unless it is a plain number.
    On a terminal, line breaks and control characters in text are spelt out.
    """
    if destination is None or str(destination) == "-":
        with naming_failures("standard output"):
            _write_stdout(_safe(table, sys.stdout))
    elif isinstance(destination, str | os.PathLike):
        with replacing(destination) as scratch:
            _safe(table, None).to_csv(scratch, index=False, encoding="utf-8")
    else:
        _safe(table, destination).to_csv(destination, index=False, lineterminator="\n")


def _write_stdout(table: pd.DataFrame) -> None:
    if hasattr(sys.stdout, "buffer"):  # UTF-8, whatever the locale.
        sys.stdout.flush()
        table.to_csv(sys.stdout.buffer, index=False, encoding="utf-8", mode="wb")
    else:
        table.to_csv(sys.stdout, index=False, lineterminator="\n")
    sys.stdout.flush()


def _safe(table: pd.DataFrame, stream: IO[str] | None) -> pd.DataFrame:
    # A file or a pipe feeds a program, which needs the labels as they are.
    clean = _shown if getattr(stream, "isatty", bool)() else _inert
    safe = table.set_axis([clean(name) for name in table.columns], axis=1)
    for position, (_, column) in enumerate(table.items()):
        if column.dtype.kind not in "biufcmM":
            safe.isetitem(position, column.astype(object).map(clean).array)
    return safe


def _shown(cell: Any) -> Any:
    return escaped(_inert(cell)) if isinstance(cell, str) else cell


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # An unquoted carriage return would start a new row, and with it a new chance of a formula.
    text = "NA" if cell == QUOTED_NA else cell.replace("\r\n", "\n").replace("\r", "\n")
    risky = text.startswith(("\t", "\n")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{text}" if risky and not (is_number(text) and text[-1].isdigit()) else text
