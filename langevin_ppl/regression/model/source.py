"""What a fit keeps of its table, so that it can ask what other values would have given."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.regression.formula.design import Columns
from langevin_ppl.regression.formula.parser import Formula
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.names import FILE_ROW


@dataclass(frozen=True, eq=False)
class Source:
    """The predictors of the fitted rows as they were read, and where those rows were. Plain data.

    Attributes:
        columns: Each to its `values`. With `labels` these are codes, and with a `unit`, times.
        kept: For each row of the table, whether it was fitted.
        index: The fitted rows as messages name them: like a column, with `is_file`.
        num_dropped: How many rows lacked a value.
        weights: The name of the column of weights.
    """

    columns: dict[str, dict[str, Any]]
    kept: np.ndarray
    index: dict[str, Any]
    num_dropped: int
    weights: str | None

    @classmethod
    def of(
        cls, formula: Formula, columns: Columns, kept: np.ndarray, dropped: int, weights: str | None
    ) -> "Source":
        factors = [*formula.predictors, *formula.offsets, *formula.grouped_by, *formula.conditions]
        names = formula.columns(factors)
        rows = next(iter(columns.values())).index
        index = _plain(pd.Series(rows.to_flat_index())) | {"is_file": rows.name == FILE_ROW}
        return cls({name: _plain(columns[name]) for name in names}, kept, index, dropped, weights)

    def without_rows(self) -> "Source":
        index = {"values": np.arange(0), "is_file": False}
        return Source({}, np.ones(0, bool), index, self.num_dropped, self.weights)

    @property
    def rows(self) -> pd.Index:
        return pd.Index(_restored(self.index), name=FILE_ROW if self.index["is_file"] else None)

    def table(self) -> pd.DataFrame:
        columns = {name: _restored(column) for name, column in self.columns.items()}
        return pd.DataFrame(columns, self.rows, copy=False)


def _plain(column: pd.Series) -> dict[str, Any]:
    if holds_dates(column):
        times = column.to_numpy("datetime64[us]")
        return {"values": times.astype(np.int64), "unit": "us"}
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return {"values": column.to_numpy(copy=True)}
    codes, labels = pd.factorize(column, sort=isinstance(column.dtype, pd.CategoricalDtype))
    return {"values": codes.astype(np.int32), "labels": [label_text(each) for each in labels]}


def _restored(column: dict[str, Any]) -> Any:
    if "unit" in column:
        return column["values"].astype(f"datetime64[{column['unit']}]")
    if "labels" in column:
        return np.array(column["labels"], object)[column["values"]]
    return column["values"]
