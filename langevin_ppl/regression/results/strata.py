"""Where one number cannot tell a predictor's effect: in interactions, and along curves."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.formatting import to_scale
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.results.prediction import rows_of
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.regression.results.variables import category_values
from langevin_ppl.tables.columns import holds_dates, label_text

_FEW_VALUES, _ROWS_TRIED, _STRAIGHT = 5, 40, 1e-6


class Stratum(NamedTuple):
    """One value of a column, and a mask of the rows that have it or are nearest to it."""

    column: str
    value: Any
    label: str
    rows: np.ndarray

    def applied(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(**{self.column: self.value})


def strata_of(design: Design, table: pd.DataFrame, name: str, most: int) -> list[Stratum]:
    """The `most` commonest labels or groups. Of many numbers, a low, a middle and a high one."""
    column, values = table[name], category_values(design, name, table[name])
    is_group = name in design.formula.columns(design.formula.grouped_by)
    if values is None and (is_group or column.nunique() <= _FEW_VALUES):
        values = list(column.drop_duplicates().sort_values())
    if values is not None:
        commonest = set(column.value_counts().index[:most])
        masks = {x: (column == x).to_numpy() for x in values if x in commonest}
        return [Stratum(name, x, label_text(x), rows) for x, rows in masks.items()]
    values = landmarks(column, [0.1, 0.5, 0.9])
    nearest = np.argmin([(column - x).abs().to_numpy() for x in values], axis=0)
    return [Stratum(name, x, short(x, column), nearest == at) for at, x in enumerate(values)]


def landmarks(column: pd.Series, shares: Any) -> list[Any]:
    """The different values that a column has at these quantiles."""
    return list(column.quantile(shares, interpolation="nearest").drop_duplicates())


def short(value: Any, column: pd.Series) -> str:
    """One of a column's values, without digits that its spread makes needless."""
    text = label_text(value)
    return text if holds_dates(column) or len(text) < 6 else to_scale(value, column.std())


def is_curved(design: Design, mixture: Mixture, table: pd.DataFrame, name: str) -> bool:
    """Whether the linear predictor bends or jumps along a column of numbers or dates."""
    values = pd.Series(landmarks(table[name], np.linspace(0, 1, 7)))
    if len(values) < 3:
        return False
    some = np.linspace(0, len(table) - 1, _ROWS_TRIED).astype(int)
    copies = table.iloc[np.repeat(some, len(values))]
    supposed = {name: pd.Series(np.tile(values, len(some)), copies.index, name=name)}
    parts = rows_of(design, mixture.family, copies, "error", supposed=supposed)
    sites, family = mixture.thinned(2).sites, mixture.family
    eta = np.concatenate([family.of_the_mean(data.eta(sites)) for _, data in parts])
    if len(eta) < len(copies):
        return True
    eta = eta.reshape(len(some), len(values), -1)
    along = ((values - values[0]) / (values.max() - values[0])).to_numpy(float)[:, None]
    rises = eta - eta[:, :1]
    return bool(np.abs(rises - along * rises[:, -1:]).max() > _STRAIGHT * np.abs(rises).max())
