"""Write CSV in which no text can be taken for a spreadsheet formula."""

import os
import sys
from typing import IO, Any

import pandas as pd

from langevin_ppl.files import replacing
from langevin_ppl.tables.spelling import is_number


def write_csv(table: pd.DataFrame, destination: str | os.PathLike[str] | IO[str] | None) -> None:
    """Write `table`, without its index, to a file (atomically), a stream, or None for stdout.

    Text that starts with =, +, - or @ gets a leading apostrophe, unless it is a plain number.
    """
    safe = table.set_axis([_inert(name) for name in table.columns], axis=1)
    for position, (_, column) in enumerate(table.items()):
        if column.dtype.kind not in "biufcmM":
            safe.isetitem(position, column.astype(object).map(_inert).array)
    if destination is None or str(destination) == "-":
        if hasattr(sys.stdout, "buffer"):  # UTF-8, whatever the locale.
            sys.stdout.flush()
            safe.to_csv(sys.stdout.buffer, index=False, encoding="utf-8", mode="wb")
            return
        destination = sys.stdout
    if isinstance(destination, str | os.PathLike):
        with replacing(destination) as scratch:
            safe.to_csv(scratch, index=False, encoding="utf-8")
    else:
        safe.to_csv(destination, index=False, lineterminator="\n")


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # An unquoted carriage return would start a new row, and with it a new chance of a formula.
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    risky = text.startswith(("\t", "\n")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{text}" if risky and not (is_number(text) and text[-1].isdigit()) else text
