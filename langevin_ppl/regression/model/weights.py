"""Frequency weights: a row of weight 3 is three rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.memory import require_memory
from langevin_ppl.regression.formula.evaluation import as_numbers
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.tables.columns import label_text
from langevin_ppl.tables.names import describe_rows

# Beyond this, a float no longer counts.
_MOST_OBSERVATIONS = 1e15


def weight_columns(weights: object) -> list[str]:
    """The name of the column of weights, as a list of one or none."""
    if weights is not None and not isinstance(weights, str):
        raise InputError(
            f"weights is a {type(weights).__name__}. Add the weights to the table as a column, "
            "and give its name."
        )
    return [] if weights is None else [weights]


def checked_weights(column: pd.Series, name: str) -> np.ndarray:
    weights = as_numbers(column.infer_objects(), name, column.index)
    if (bad := (weights < 0) | (weights != np.floor(weights))).any():
        raise InputError(
            f"Weights say how many times a row was observed, and {name!r} is negative or "
            f"fractional in {describe_rows(column.index[bad])} (the first is "
            f"{label_text(weights[bad][0])}). Taken for counts, other weights would give intervals "
            f"of the wrong width. For precision weights, write 'y | precision({name}) ~'. Survey "
            "weights are not supported: fit without, and post-stratify with means."
        )
    if not 0 < weights.sum() <= _MOST_OBSERVATIONS:
        raise InputError(
            f"The weights {name!r} add up to {weights.sum():g}. Give counts whose sum is above 0 "
            f"and at most {_MOST_OBSERVATIONS:g}."
        )
    return weights


def one_by_one(data: Observations) -> Observations:
    """Each row as often as its weight says, for whatever knows nothing of weights."""
    if data.weights is None:
        return data
    total = int(data.weights.sum())
    request = f"Writing out the {total:,} observations that the weights stand for"
    require_memory(8 * total * (data.X.shape[1] + 4), request, "Use fewer rows.")
    rows = np.repeat(np.arange(len(data.y)), data.weights.astype(int))
    return replace(data.take(rows), weights=None)


def sample_rows(data: Observations, count: int, rng: np.random.Generator) -> np.ndarray:
    """The rows of at most `count` random observations, in order. A weighted row may repeat."""
    ends = np.cumsum(data.counts.astype(int))
    picks = np.arange(ends[-1]) if ends[-1] <= count else rng.choice(ends[-1], count, replace=False)
    return np.searchsorted(ends, np.sort(picks), side="right")
