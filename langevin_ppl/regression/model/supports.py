"""The values that a response can take: how to read them, and what to check a fit against."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.design import Columns, Design, levels_of
from langevin_ppl.regression.formula.evaluation import as_numbers, evaluate, holds_labels
from langevin_ppl.regression.formula.functions import Category
from langevin_ppl.regression.formula.responses import Tally, tally_of
from langevin_ppl.tables.columns import label_text
from langevin_ppl.tables.names import describe_rows, listing

MOST_LEVELS = 100


@dataclass(frozen=True)
class Support:
    """A set of responses.

    Attributes:
        statistics: The summaries, of `(y, axis)`, in which replicated responses should match.
        refusal: What a family needs and what to do, for numbers that the set `excludes`.
        labels: For a response of labels, their order, from `(family, name, value)`.
        is_binary: Whether the response is two labels, which count as 0 and 1.
        has_levels: Whether it is several labels, each of which has a probability.
        has_trials: Whether it is successes out of trials.
        has_zeros: Whether it is continuous but for zero, which has a probability.
        ends: Its distribution function is 0 up to the first of these, and 1 from the second.
    """

    statistics: Mapping[str, Callable[..., Any]]
    excludes: Callable[[np.ndarray], np.ndarray] = np.isnan
    refusal: str = ""
    labels: Callable[[str, str, Any], list[str]] | None = None
    is_discrete: bool = False
    is_binary: bool = False
    has_levels: bool = False
    has_trials: bool = False
    has_zeros: bool = False
    is_circular: bool = False
    ends: tuple[float, float] = (-np.inf, np.inf)

    def below(self, y: np.ndarray) -> np.ndarray:
        """Where the distribution function is P(Y < y)."""
        return y - (self.is_discrete | (self.has_zeros & (y == 0)))

    def encode(self, family: str, design: Design, columns: Columns, rows: pd.Index) -> np.ndarray:
        """The response of complete rows as numbers. `design` learns its labels from the first."""
        name = design.formula.response
        if (tally := tally_of(design.formula.factors[name])) is not None:
            if not self.has_trials:
                raise InputError(
                    f"{name!r} is successes out of trials, which the {family} family cannot "
                    "take. Use the family 'binomial'."
                )
            return _successes(tally, design, columns, rows)
        value = design.value(name, columns)
        if self.labels is not None:
            if name not in design.levels:
                design.levels[name] = self.labels(family, name, value)
            return design.codes(name, value, rows).astype(float)
        if holds_labels(value):
            raise InputError(
                f"The response {name!r} holds labels ({listing(levels_of(value), 3)}), and the "
                f"{family} family needs numbers. For two labels, use the family 'bernoulli'; for "
                "more, 'ordinal' or 'categorical'."
            )
        return self.checked(family, name, np.array(as_numbers(value, name, rows)), rows)

    def checked(self, family: str, name: str, y: np.ndarray, rows: pd.Index) -> np.ndarray:
        if (bad := self.excludes(y)).any():
            first = f"{label_text(y[bad][0])} in {describe_rows(rows[bad][:1])}"
            refusal = self.refusal.format(
                name=name, first=first, rows=describe_rows(rows[bad]), other=_families_for(y)
            )
            raise InputError(f"The {family} family needs {refusal}")
        return y

    def trials(self, design: Design, columns: Columns, rows: pd.Index) -> np.ndarray | None:
        """Those of complete rows, if the response has any. Two labels are one trial each."""
        if not self.has_trials:
            return None
        name = design.formula.response
        if (tally := tally_of(design.formula.factors[name])) is None:
            return np.ones(len(rows))
        return _counts(tally.trials, f"trials of {name!r}", design, columns, rows)

    def moments(
        self, y: np.ndarray, counts: np.ndarray, outcomes: np.ndarray
    ) -> tuple[float, float]:
        """The mean of a row, or of a trial, and the variance of a row, roughly."""
        if self.has_levels:
            return 0.5, 0.25
        if self.is_circular:
            resultant = np.average(np.exp(1j * y), weights=counts)
            return float(np.angle(resultant)), -2 * np.log(np.clip(abs(resultant), 0.1, 1 - 1e-12))
        # Half an event keeps the level finite when there are none.
        mean = (counts @ y + self.is_discrete / 2) / (outcomes.sum() + self.is_discrete)
        return mean, np.average((y - mean) ** 2, weights=counts)


def _not_counts(y: np.ndarray) -> np.ndarray:
    return (y < 0) | (y != np.floor(y))


def _families_for(y: np.ndarray) -> str:
    """Those that can take all of these numbers."""
    if np.isin(y, (0, 1)).all():
        return "'bernoulli'"
    if not _not_counts(y).any():
        return "'poisson' or 'negative_binomial'"
    if y.min() == 0 and y.max() > 1:
        return "'hurdle_gamma', 'hurdle_lognormal' or 'gaussian'"
    if y.min() >= 0 and y.max() <= 1:
        inside = "'beta'" if y.min() > 0 and y.max() < 1 else "'gaussian'"
        return f"{inside} or, with the counts behind the shares, 'binomial'"
    return "'gamma' or 'lognormal'" if y.min() > 0 else "'gaussian' or 'student_t'"


def _counts(tree: Any, what: str, design: Design, columns: Columns, rows: pd.Index) -> np.ndarray:
    numbers = as_numbers(evaluate(tree, columns, design.states), design.formula.response, rows)
    counts = np.array(np.broadcast_to(numbers, len(rows)))
    if (bad := _not_counts(counts)).any():
        raise InputError(
            f"The {what} must be whole numbers from 0, and are not in {describe_rows(rows[bad])} "
            f"(the first is {label_text(counts[bad][0])}). Give the counts or, if only shares are "
            "known, use the family 'beta'."
        )
    return counts


def _successes(tally: Tally, design: Design, columns: Columns, rows: pd.Index) -> np.ndarray:
    name = design.formula.response
    successes = _counts(tally.successes, f"successes of {name!r}", design, columns, rows)
    trials = as_numbers(evaluate(tally.trials, columns, design.states), name, rows)
    if (bad := successes > trials).any():
        raise InputError(
            f"{name!r} has more successes than trials in {describe_rows(rows[bad])}. Write "
            "cbind(successes, failures) or p(successes, trials), and correct those rows. For "
            "counts with no ceiling, use the family 'poisson'."
        )
    return successes


def _declared(value: Any) -> list[str]:
    """The levels of a response. On an ordered scale, those that nobody chose count too."""
    given = value if isinstance(value, Category) else Category(value)
    if given.levels is None and getattr(given.values.dtype, "ordered", False):
        given = given._replace(levels=list(given.values.dtype.categories))
    return levels_of(given)


def _two_labels(family: str, name: str, value: Any) -> list[str]:
    levels = _declared(value)
    levels = levels if len(levels) == 2 else levels_of(value)
    for pair in (["0", "1"], ["False", "True"]):
        if set(levels) < set(pair):
            return pair
    if len(levels) != 2:
        remedy = (
            f"To set one against the rest, write I({name} == {levels[-1]!r}). To keep them all, "
            "use the family 'ordinal' or 'categorical'."
        )
        if not holds_labels(value):
            y = np.asarray(value, float)
            odd = pd.Series(value).index[~np.isin(y, (0, 1))]
            remedy = (
                f"It is neither 0 nor 1 in {describe_rows(odd)}. For successes out of trials, "
                "write cbind(successes, failures) with the family 'binomial'. To set one value "
                f"against the rest, write I({name} == {levels[-1]}). Or use the family "
                f"{_families_for(y)}."
            )
        raise InputError(
            f"The {family} family needs two labels, and {name!r} has {len(levels):,}: "
            f"{listing(levels)}. {remedy}"
        )
    return levels


def _several_labels(family: str, name: str, value: Any) -> list[str]:
    levels = _declared(value)
    if not 2 <= len(levels) <= MOST_LEVELS:
        other = "" if holds_labels(value) else f" Or use {_families_for(np.asarray(value, float))}."
        raise InputError(
            f"The {family} family needs 2 to {MOST_LEVELS} labels, and {name!r} has "
            f"{len(levels):,}: {listing(levels)}. Check the column, or merge rare labels.{other}"
        )
    return levels


def _ordered_labels(family: str, name: str, value: Any) -> list[str]:
    levels = _several_labels(family, name, value)
    is_listed = isinstance(value, Category) and value.levels is not None
    values = value.values if isinstance(value, Category) else value
    is_ordered = getattr(values.dtype, "ordered", False)
    if not (is_listed or is_ordered or np.asarray(values).dtype.kind in "biuf"):
        column = getattr(values, "name", name)
        column = column if str(column).isidentifier() else f"`{column}`"
        raise InputError(
            f"The {family} family needs the order of the labels of {name!r}, and will not guess "
            f"it. List them from lowest to highest, as in C({column}, levels={levels[:12]!r}), "
            "or give an ordered categorical column. If they have no order, use the family "
            "'categorical'."
        )
    return levels


REAL = Support({"mean": np.mean, "SD": np.std, "smallest": np.min, "largest": np.max})
POSITIVE = Support(
    REAL.statistics,
    excludes=lambda y: y <= 0,
    refusal="values above zero, and {name!r} is zero or negative in {rows} (it is {first}). "
    "Correct or remove those rows, or use the family {other}.",
    ends=(0.0, np.inf),
)
_ZEROS = {**REAL.statistics, "share of zeros": lambda y, axis: np.mean(y == 0, axis)}
POSITIVE_OR_ZERO = Support(
    _ZEROS,
    excludes=lambda y: y < 0,
    refusal="values from zero up, and {name!r} is negative in {rows} (it is {first}). Correct or "
    "remove those rows, or use the family {other}.",
    has_zeros=True,
    ends=(-1e-30, np.inf),
)
ANGLES = Support(
    {f"mean {f.__name__}": lambda y, axis, f=f: f(y).mean(axis) for f in (np.sin, np.cos)},
    excludes=lambda y: np.abs(y) > 6.3,
    refusal="angles in radians, and {name!r} is more than a turn in {rows} (it is {first}). For "
    "degrees, write I(y * np.pi / 180).",
    is_circular=True,
)
SHARES = Support(
    REAL.statistics,
    excludes=lambda y: (y <= 0) | (y >= 1),
    refusal="shares above 0 and below 1, and {name!r} is outside them in {rows} (it is {first}). "
    "Divide percentages by 100, as in I(y / 100), correct those rows, or use the family {other}.",
    ends=(0.0, 1.0),
)
COUNTS = Support(
    _ZEROS,
    excludes=_not_counts,
    refusal="counts, and {name!r} is negative or fractional in {rows} (it is {first}). For a "
    "rate, give the count and add offset(log(exposure)). Or use the family {other}.",
    is_discrete=True,
    ends=(-0.5, np.inf),
)
BINARY = Support({"mean": np.mean}, labels=_two_labels, is_discrete=True, is_binary=True)
SUCCESSES = Support(COUNTS.statistics, labels=_two_labels, is_discrete=True, has_trials=True)
LABELS = Support({}, labels=_several_labels, is_discrete=True, has_levels=True)
ORDERED_LABELS = Support({}, labels=_ordered_labels, is_discrete=True, has_levels=True)
