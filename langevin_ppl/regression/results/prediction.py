"""Predict the rows of a table, a block at a time and each in its place."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from langevin_ppl.regression.formula.design import Design, blocks
from langevin_ppl.regression.observations import (
    Observations,
    complete_rows,
    pick_columns,
    response_values,
    take_rows,
)
from langevin_ppl.regression.results.predictive import COLUMNS, Mixture, with_density
from langevin_ppl.tables.names import match_column


def predict_table(
    design: Design, mixture: Mixture, table: pd.DataFrame, tails: np.ndarray
) -> pd.DataFrame:
    """A row of predictions for each row of `table`, empty where a predictor is missing."""
    formula = design.formula
    columns = pick_columns(table, formula.columns([*formula.predictors, *formula.offsets]))
    complete = complete_rows(columns, len(table))
    y = _responses(design, mixture, table)
    values = np.full((len(table), len(COLUMNS) + 1), np.nan)
    summarise = _summariser(mixture, tails)
    for block in blocks(len(table), len(design.names)):
        if (chosen := complete[block]).any():
            part = take_rows({name: x.iloc[block] for name, x in columns.items()}, chosen)
            rows = table.index[block][chosen]
            X, offset = design.matrix(part, rows), design.offset(part, rows)
            known = np.full(len(rows), np.nan) if y is None else y[block][chosen]
            values[block][chosen] = summarise(Observations(X, known, offset))
    result = pd.DataFrame(values[:, :-1], table.index, COLUMNS)
    return result if y is None else with_density(result, values[:, -1])


def predict_fitted(mixture: Mixture, data: Observations, tails: np.ndarray) -> pd.DataFrame:
    values = _summariser(mixture, tails)(data)
    return with_density(pd.DataFrame(values[:, :-1], columns=COLUMNS), values[:, -1])


def _responses(design: Design, mixture: Mixture, table: pd.DataFrame) -> np.ndarray | None:
    """The response, with NaN where it is blank, if the table has it."""
    names = design.formula.columns([design.formula.response])
    if any(match_column(name, list(table)) is None for name in names):
        return None
    columns, y = pick_columns(table, names), np.full(len(table), np.nan)
    if (known := complete_rows(columns, len(table))).any():
        rows = table.index[known]
        y[known] = response_values(design, mixture.family, take_rows(columns, known), rows)
    return y


def _summariser(mixture: Mixture, tails: np.ndarray) -> Callable[[Observations], np.ndarray]:
    noise = mixture.noise()

    def summarise(data: Observations) -> np.ndarray:
        values = np.full((len(data.y), len(COLUMNS) + 1), np.nan)
        # Far outside the data a rate overflows, and infinity is then the honest prediction.
        with np.errstate(all="ignore"):
            for block in blocks(len(data.y), mixture.num_draws):
                part = data.take(block)
                eta = mixture.linear_predictor(part.X, part.offset)
                values[block, :-1] = mixture.summarise(eta, tails, noise)
                if not np.isnan(part.y).all():
                    values[block, -1] = mixture.log_density(part.y, eta)
        return values

    return summarise
