"""The rows that `langevin-ppl svm` is fitted to, and the rows that it classifies."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from langevin_ppl.cli.output import note
from langevin_ppl.errors import InputError
from langevin_ppl.svm.table import Encoding
from langevin_ppl.tables.columns import holds_dates
from langevin_ppl.tables.names import require_column
from langevin_ppl.tables.options import ReadOptions
from langevin_ppl.tables.reading import read_columns


def read_training(
    table: Path, options: ReadOptions, target: str, chosen: list[str] | None, ignored: list[str]
) -> tuple[pd.Series, pd.DataFrame, int]:
    """Return the labels and features of the complete rows, and how many rows were dropped."""
    wanted = [target, *chosen] if chosen else None
    # An ignored column is read as labels, which any cell can be.
    rows = read_columns(table, options, wanted, labels=[target, *ignored])
    known = list(rows.columns)
    target = require_column(target, known)
    names = [require_column(name, known) for name in chosen] if chosen else known
    if chosen and target in names:
        raise InputError(f"{target!r} is the target, so it cannot be a feature. Leave it out.")
    left_out = {target, *(require_column(name, known) for name in ignored)}
    names = [name for name in dict.fromkeys(names) if name not in left_out]
    if not names:
        raise InputError(f"No column is left to predict {target!r} from. Give at least one more.")

    blanks = rows[[target, *names]].isna()
    complete = rows[~blanks.any(axis=1)].infer_objects()
    where = ", ".join(f"{name!r} ({count})" for name, count in blanks.sum().items() if count)
    if complete.empty:
        raise InputError(f"Every row has a blank cell: {where}. Leave columns out with --ignore.")
    if where:
        note(f"Dropped {len(rows) - len(complete)} of {len(rows)} rows with blank cells: {where}.")
    for name in names:
        if holds_dates(complete[name]):
            note(f"{name!r} holds dates, and counts as days since the first.")
    return complete[target], complete[names], len(rows) - len(complete)


def read_new(
    table: Path, options: ReadOptions, layout: Encoding
) -> tuple[pd.DataFrame, pd.Index, np.ndarray]:
    """Return the table as it is, the index of its complete rows, and their matrix."""
    categories = {name: levels for name, levels in layout.levels.items() if levels is not None}
    rows = read_columns(table, options, list(layout.levels), categories, keep_blank_rows=True)
    used = rows[[require_column(name, list(rows.columns)) for name in layout.levels]]
    complete = used.set_axis(list(layout.levels), axis=1).dropna()
    if len(complete) < len(rows):
        note(f"No prediction for {len(rows) - len(complete)} of {len(rows)} rows with blank cells.")
    return rows, complete.index, layout.matrix(complete)


def with_predictions(
    model: Pipeline, rows: pd.DataFrame, complete: pd.Index, X: np.ndarray
) -> pd.DataFrame:
    """Add a last column of predicted labels, empty where a row had a blank cell."""
    name = "prediction"
    while name in rows.columns:
        name += "_"
    labels = pd.Series(model.predict(X) if len(X) else [], index=complete, dtype=object)
    return rows.assign(**{name: labels})
