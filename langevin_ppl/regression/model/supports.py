"""The values that a response can take: how to read them, and what to check a fit against."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.design import Columns, Design, levels_of
from langevin_ppl.regression.formula.expressions import as_numbers, holds_labels
from langevin_ppl.tables.columns import label_text
from langevin_ppl.tables.names import describe_rows, listing


@dataclass(frozen=True)
class Support:
    """A set of responses.

    Attributes:
        statistics: The summaries, of `(y, axis)`, in which replicated responses should match.
        refusal: What a family needs and what to do, for numbers that the set `excludes`.
        is_binary: Whether the response is two labels, which count as 0 and 1.
    """

    statistics: Mapping[str, Callable[..., Any]]
    excludes: Callable[[np.ndarray], np.ndarray] = np.isnan
    refusal: str = ""
    is_discrete: bool = False
    is_binary: bool = False

    def encode(self, family: str, design: Design, columns: Columns, rows: pd.Index) -> np.ndarray:
        """The response of complete rows as numbers. `design` learns its labels from the first."""
        name = design.formula.response
        value = design.value(name, columns)
        if self.is_binary:
            if name not in design.levels:
                design.levels[name] = _two_labels(family, name, levels_of(value))
            return design.codes(name, value, rows).astype(float)
        if holds_labels(value):
            raise InputError(
                f"The response {name!r} holds labels ({listing(levels_of(value), 3)}), and the "
                f"{family} family needs numbers. For two labels, use the family 'bernoulli'."
            )
        y = np.array(as_numbers(value, name, rows))
        if (bad := self.excludes(y)).any():
            first = f"{label_text(y[bad][0])} in {describe_rows(rows[bad][:1])}"
            refusal = self.refusal.format(name=name, first=first, rows=describe_rows(rows[bad]))
            raise InputError(f"The {family} family needs {refusal}")
        return y


def _two_labels(family: str, name: str, levels: list[str]) -> list[str]:
    for pair in (["0", "1"], ["False", "True"]):
        if set(levels) <= set(pair):
            return pair
    if len(levels) != 2:
        raise InputError(
            f"The {family} family needs two labels, and {name!r} has {len(levels):,}: "
            f"{listing(levels)}. To set one against the rest, write I({name} == {levels[-1]!r})."
        )
    return levels


REAL = Support({"mean": np.mean, "SD": np.std, "smallest": np.min, "largest": np.max})
POSITIVE = Support(
    REAL.statistics,
    excludes=lambda y: y <= 0,
    refusal="values above zero, and {name!r} is zero or negative in {rows} (it is {first}). "
    "Correct or remove those rows, or use the family 'gaussian' or, for counts, "
    "'negative_binomial'.",
)
COUNTS = Support(
    {**REAL.statistics, "share of zeros": lambda y, axis: np.mean(y == 0, axis)},
    excludes=lambda y: (y < 0) | (y != np.floor(y)),
    refusal="counts, and {name!r} is {first}. Use another family, or for a rate give the count "
    "and add offset(log(exposure)).",
    is_discrete=True,
)
BINARY = Support({"mean": np.mean}, is_discrete=True, is_binary=True)
