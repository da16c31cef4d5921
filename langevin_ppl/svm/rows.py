"""The rows of a table that an SVM is fitted to, and the rows that it classifies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.svm.table import Encoding, class_labels
from langevin_ppl.tables.columns import holds_dates
from langevin_ppl.tables.names import require_column
from langevin_ppl.tables.options import ReadOptions, Request
from langevin_ppl.tables.reading import column_names, read_columns, type_columns
from langevin_ppl.tables.sources import read_cells


@dataclass(frozen=True, eq=False)
class Training:
    """A table's complete rows, as a matrix `X` and labels `y` in text.

    Attributes:
        values: The classes in order, as numbers or truth values if the table had them so.
        notes: What a user should know about how the table was read.
    """

    target: str
    encoding: Encoding
    X: np.ndarray
    y: np.ndarray
    values: np.ndarray
    num_dropped: int
    notes: list[str]


@dataclass(frozen=True, eq=False)
class NewRows:
    """A `table` as it was read, which of its rows are `complete`, and their matrix."""

    table: pd.DataFrame
    complete: np.ndarray
    X: np.ndarray

    @property
    def notes(self) -> list[str]:
        blank, count = np.count_nonzero(~self.complete), len(self.table)
        return [f"No prediction for {blank} of {count} rows with blank cells."] if blank else []

    def labelled(self, labels: np.ndarray) -> pd.Series:
        """The labels of the complete rows in their places, under a name that is not taken."""
        column = np.full(len(self.table), np.nan, dtype=object)
        column[self.complete] = labels
        return pd.Series(column, self.table.index, object, self._free("prediction"))

    def scored(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Likewise for their scores, as `score[class]`."""
        values = np.full((len(self.table), scores.shape[1]), np.nan)
        values[self.complete] = scores
        return pd.DataFrame(values, self.table.index, [self._free(f"score[{x}]") for x in scores])

    def _free(self, name: str) -> str:
        while name in self.table.columns:
            name += "_"
        return name


def read_training(
    source: Any,
    options: ReadOptions,
    target: str,
    chosen: Sequence[str] | None,
    ignored: Sequence[str],
) -> Training:
    request = Request(options, [target, *chosen] if chosen else None, False, labels=[target])
    cells, conventions = read_cells(source, request)
    known = column_names(cells) if chosen else list(cells.columns)
    target = require_column(target, known)
    names = [require_column(name, known) for name in chosen] if chosen else known
    if chosen and target in names:
        raise InputError(f"{target!r} is the target, so it cannot be a feature. Leave it out.")
    left_out = {target, *(require_column(name, known) for name in ignored)}
    names = [name for name in dict.fromkeys(names) if name not in left_out]
    if not names:
        raise InputError(f"No column is left to predict {target!r} from. Give at least one more.")

    rows = type_columns(cells, conventions, [target, *names], [target])
    blanks = rows[[target, *names]].isna()
    complete = rows[~blanks.any(axis=1)].infer_objects()
    where = ", ".join(f"{name!r} ({count})" for name, count in blanks.sum().items() if count)
    if complete.empty:
        raise InputError(f"Every row has a blank cell: {where}. Leave columns out with --ignore.")
    dropped = len(rows) - len(complete)
    notes = [f"Dropped {dropped} of {len(rows)} rows with blank cells: {where}."] if where else []
    notes += [
        f"{name!r} holds dates, and counts as days since the first."
        for name in names
        if holds_dates(complete[name])
    ]
    y, encoding = class_labels(complete[target]), Encoding.learn(complete[names])
    classes, first = np.unique(y, return_index=True)
    values = np.asarray(complete[target].iloc[first])
    values = values if values.dtype.kind in "biuf" else classes
    return Training(target, encoding, encoding.matrix(complete[names]), y, values, dropped, notes)


def read_new(source: Any, options: ReadOptions, encoding: Encoding) -> NewRows:
    names = list(encoding.levels)
    categories = {name: levels for name, levels in encoding.levels.items() if levels is not None}
    rows = read_columns(source, options, names, categories, keep_blank_rows=True)
    used = rows[[require_column(name, list(rows.columns)) for name in names]]
    complete = used.notna().all(axis=1).to_numpy()
    return NewRows(rows, complete, encoding.matrix(used.set_axis(names, axis=1)[complete]))
