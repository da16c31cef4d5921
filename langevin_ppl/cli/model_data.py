"""A model's arguments from a JSON object or from the columns of a table."""

import io
import json
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.cli.output import note
from langevin_ppl.errors import InputError
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.names import match_column, warn_of_alike_labels
from langevin_ppl.tables.options import ReadOptions
from langevin_ppl.tables.reading import read_columns, read_table

_LEVELS_SHOWN = 8
Reader = Callable[[list[str]], dict[str, Any]]


def _from_json(name: str, value: Any) -> Any:
    """Lists become arrays, with null as NaN. A whole number stays one, for a plate's size."""
    if isinstance(value, dict):
        return {key: _from_json(f"{name}.{key}", item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    try:
        array = np.array(value)
        if array.dtype.kind == "U" and array.ndim == 1 and all(isinstance(x, str) for x in value):
            if pd.to_numeric(pd.Series(value), errors="coerce").notna().any():
                raise InputError(f"{name!r} in the data has numbers in quotes. Remove the quotes.")
            return _from_column(name, read_table({name: value}, missing_values=[]).iloc[:, 0])
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name!r} in the data is not a rectangular array of numbers ({error}). "
            "Give rows of equal length, with null for a missing value."
        ) from error


def _from_column(name: str, column: pd.Series) -> np.ndarray:
    """Numbers stay numbers, and labels and dates become the indices 0, 1, ... in sorted order."""
    if pd.api.types.is_numeric_dtype(column):
        if blanks := int(column.isna().sum()):
            note(
                f"{name!r} is blank in {blanks:,} of {len(column):,} data rows, first in row "
                f"{column.isna().argmax() + 1}. The model gets NaN there."
            )
        whole = column.dtype.kind in "biu" and not column.hasnans
        return column.to_numpy(int) if whole else column.to_numpy(float, na_value=np.nan)
    if column.hasnans:
        raise InputError(
            f"Data row {column.isna().argmax() + 1} has no {name!r}. Fill it in or drop the row."
        )
    codes, levels = pd.factorize(column, sort=True)
    labels = [label_text(level) for level in levels]
    warn_of_alike_labels(name, labels)
    shown = [f"{code} = {label}" for code, label in enumerate(labels[:_LEVELS_SHOWN])]
    kind = "indices of its dates, not as days" if holds_dates(column) else "indices"
    note(f"{name!r} is passed as {kind}: {', '.join(shown)}{', ...' * (len(labels) > len(shown))}")
    return codes


def _json_object(source: str, content: bytes) -> dict[str, Any]:
    try:
        values = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source!r} is not valid JSON: {error}. Correct the file.") from error
    if isinstance(values, list) and values and all(isinstance(row, dict) for row in values):
        names = dict.fromkeys(name for row in values for name in row)
        return {name: [row.get(name) for row in values] for name in names}
    if not isinstance(values, dict):
        raise InputError(f'{source!r} holds no names. Give an object such as {{"y": [1, 2]}}.')
    return values


def open_data(
    source: str, options: Mapping[str, Any], arguments: Collection[str]
) -> tuple[list[str], Reader]:
    """The names in a file, and a function that reads those that are wanted.

    A table's columns are spelt as the `arguments` that they match in another letter case.
    """
    try:
        content = (
            sys.stdin.buffer.read() if source == "-" else Path(source).expanduser().read_bytes()
        )
    except OSError as error:
        raise InputError(f"Cannot read {source!r}: {error.strerror}. Check the path.") from error
    if source.lower().endswith(".json") or content.lstrip().startswith((b"{", b"[{")):
        values = _json_object(source, content)
        return list(values), lambda names: {name: _from_json(name, values[name]) for name in names}

    def read(names: list[str]) -> dict[str, Any]:
        table = read_table(io.BytesIO(content), columns=names, **options)
        return {name: _from_column(name, table[name]) for name in names}

    columns = list(read_columns(io.BytesIO(content), ReadOptions(**options), wanted=()))
    spellings = {match_column(name, columns): name for name in arguments}
    return [x if x in arguments else spellings.get(x, x) for x in columns], read
