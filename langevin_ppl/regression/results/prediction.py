"""Predict the rows of a table, a block at a time and each in its place."""

import numpy as np
import pandas as pd

from langevin_ppl.regression.formula.design import Design, blocks
from langevin_ppl.regression.observations import (
    as_rows,
    complete_rows,
    pick_columns,
    predictor_columns,
    take_rows,
)
from langevin_ppl.regression.results.predictive import COLUMNS, Mixture, as_table
from langevin_ppl.tables.names import match_column


def predict_table(
    design: Design,
    mixture: Mixture,
    table: pd.DataFrame,
    tails: np.ndarray,
    new_levels: str = "error",
) -> pd.DataFrame:
    """A row of predictions for each row of `table`, empty where a predictor is missing."""
    columns, complete = predictor_columns(design, table, new_levels)
    y = _responses(design, mixture, table)
    values = np.full((len(table), len(COLUMNS) + 1), np.nan)
    for block in blocks(len(table), len(design.names)):
        if (chosen := complete[block]).any():
            part = take_rows({name: x.iloc[block] for name, x in columns.items()}, chosen)
            rows = table.index[block][chosen]
            known = np.full(len(rows), np.nan) if y is None else y[block][chosen]
            values[block][chosen] = mixture.predict(
                as_rows(design, part, rows, known, new_levels), tails
            )
    return as_table(values, with_density=y is not None).set_axis(table.index)


def _responses(design: Design, mixture: Mixture, table: pd.DataFrame) -> np.ndarray | None:
    """The response, with NaN where it is blank, if the table has it."""
    names = design.formula.columns([design.formula.response])
    if any(match_column(name, list(table)) is None for name in names):
        return None
    columns, y = pick_columns(table, names), np.full(len(table), np.nan)
    if (known := complete_rows(columns, len(table))).any():
        family, rows = mixture.family, table.index[known]
        y[known] = family.support.encode(family.name, design, take_rows(columns, known), rows)
    return y
