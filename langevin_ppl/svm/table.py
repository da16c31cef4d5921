"""From a table's columns to the matrix that the SVM takes."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from langevin_ppl.errors import InputError
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.dates import in_days
from langevin_ppl.tables.names import describe_rows, listing, warn_of_alike_labels

# Below this many distinct values, a column is believed to be a category whatever its length.
_FEW_LEVELS = 20


@dataclass(frozen=True)
class Encoding:
    """Each feature's levels, which get a column of 0 and 1 each, or None if it holds numbers.

    A feature in `origins` holds dates, which count as days since the date there.
    """

    levels: dict[str, list[str] | None]
    origins: dict[str, str] = field(default_factory=dict)

    @classmethod
    def learn(cls, table: pd.DataFrame) -> Self:
        levels: dict[str, list[str] | None] = {}
        for name, column in table.items():
            if _holds_numbers(column) or holds_dates(column):
                levels[name] = None
            elif _mostly_distinct(column):
                raise InputError(
                    f"The column {name!r} has {column.nunique()} different labels in {len(column)} "
                    f"rows, as an identifier would. Leave it out with --ignore {name!r}."
                )
            else:
                levels[name] = labels = sorted(column.map(label_text).unique())
                warn_of_alike_labels(name, labels)
        dates = {name: x.min() for name, x in table.items() if holds_dates(x)}
        return cls(levels, {name: label_text(first) for name, first in dates.items()})

    @property
    def numeric(self) -> list[str]:
        """The features that hold numbers. They are the matrix's first columns."""
        return [name for name, levels in self.levels.items() if levels is None]

    @property
    def columns(self) -> list[str]:
        """A name for each column of the matrix."""
        levels = ((name, level) for name, each in self.levels.items() for level in each or ())
        return [*self.numeric, *(f"{name}[{level}]" for name, level in levels)]

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        """Encode rows that have no blank cell."""
        blocks = [_numbers(table[name], self.origins.get(name)) for name in self.numeric]
        for name, levels in self.levels.items():
            if levels is not None:
                labels = table[name].map(label_text)
                unseen = labels[~labels.isin(levels)]
                if len(unseen):
                    raise InputError(
                        f"The column {name!r} has the level {unseen.iloc[0]!r} in "
                        f"{describe_rows(unseen.index[unseen == unseen.iloc[0]])}, which the fit "
                        f"never saw. Use one of {listing(levels, 8)}, or clear the cell."
                    )
                blocks.append(pd.get_dummies(pd.Categorical(labels, levels), dtype=float))
        return np.column_stack(blocks)


class NumberScaler(StandardScaler):
    """Standardises the first `count` columns, and leaves the indicators after them as they are."""

    def __init__(self, count: int = 0) -> None:
        super().__init__()
        self.count = count

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        super().fit(X, y, sample_weight)
        self.mean_[self.count :], self.scale_[self.count :] = 0, 1
        return self


def class_labels(column: pd.Series) -> np.ndarray:
    if _mostly_distinct(column) or (_holds_numbers(column) and _many_fractions(column)):
        raise InputError(
            f"The target {column.name!r} has {column.nunique()} different values, so it does not "
            "name classes. Choose a column of labels, or use `langevin-ppl regress` for amounts."
        )
    labels = column.map(label_text).to_numpy(dtype=str)
    if len(set(labels)) < 2:
        raise InputError(
            f"The target {column.name!r} has only one class, {str(labels[0])!r}. "
            "Give rows from at least two."
        )
    warn_of_alike_labels(str(column.name), np.unique(labels).tolist())
    return labels


def _holds_numbers(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _mostly_distinct(column: pd.Series) -> bool:
    return column.nunique() > max(_FEW_LEVELS, len(column) // 2)


def _many_fractions(column: pd.Series) -> bool:
    return column.nunique() > _FEW_LEVELS and bool((column % 1 != 0).any())


def _numbers(column: pd.Series, origin: str | None) -> np.ndarray:
    if len(column) and holds_dates(column) != (origin is not None):
        raise InputError(
            f"The column {column.name!r} held {'dates' if origin else 'numbers'} in the fit, and "
            f"here it has {label_text(column.iloc[0])!r}. Write it as it was fitted."
        )
    if origin is not None and len(column):
        column = in_days(column, pd.Timestamp(origin))
    values = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float)
    bad = column[~(np.abs(values) < 1e150)]
    if len(bad):
        raise InputError(
            f"The column {column.name!r} has {str(bad.iloc[0])!r} in {describe_rows(bad.index)}, "
            "where a finite number is needed. Correct or clear the cell."
        )
    return values
