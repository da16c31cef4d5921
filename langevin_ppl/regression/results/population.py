"""Rows to average a prediction over: the fitted ones, or a table such as a census."""

import itertools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from langevin_ppl.errors import InputError
from langevin_ppl.memory import require_memory
from langevin_ppl.regression.formula.design import Design, labels_of
from langevin_ppl.regression.formula.evaluation import as_numbers
from langevin_ppl.regression.formula.groupings import UNKNOWN, combinations
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.model.weights import checked_weights, weight_columns
from langevin_ppl.regression.observations import (
    checked_options,
    complete_rows,
    pick_columns,
    predictor_columns,
    read_new_rows,
    require_new_levels,
    take_rows,
)
from langevin_ppl.regression.results.absent_rows import AbsentRows
from langevin_ppl.regression.results.angles import direction, gathered
from langevin_ppl.regression.results.prediction import rows_of, trials_of, within_splines
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.regression.results.variables import checked_values, find_variable
from langevin_ppl.tables.columns import label_text
from langevin_ppl.tables.names import describe_rows, listing, match_column

_MOST_MEASURED_GROUPS = 100
_NEW_LEVELS = {"fitted": None, "typical": "zero", "new": "sample"}

Labels = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Population:
    """Complete rows to average over: each one's `group`, and its `share` of that group.

    Attributes:
        names: The columns that tell the groups apart. `labels` has each group's values of them.
        supposed: Values that replace those of the table.
        strangers: The groupings in which all rows are of one unknown level: a new one or, if
            `new_levels` is "zero", a typical one.
        exceptions: The other groupings, each to the `new_levels` that was asked for.
        stays: Whether rows keep their groups as the variable of `average` changes.
        turn: If the quantity is a direction, a whole turn. Averages are then circular.
        quantity: What is averaged, as `[row, draw, ...]`.
    """

    design: Design
    mixture: Mixture
    table: pd.DataFrame
    group: np.ndarray
    share: np.ndarray
    new_levels: str = "error"
    names: Sequence[str] = ()
    labels: Sequence[Labels] = ((),)
    supposed: Mapping[str, Any] = field(default_factory=dict)
    strangers: Sequence[str] = ()
    exceptions: Mapping[str, str] = field(default_factory=dict)
    stays: bool = False
    turn: float = 0.0
    quantity: Callable[[Mixture, Observations, np.ndarray], np.ndarray] = Mixture.means

    def column(self, name: str) -> pd.Series:
        return (
            self._as_column(name, self.supposed[name])
            if name in self.supposed
            else self.table[name]
        )

    @np.errstate(over="ignore", invalid="ignore")
    def average(self, variable: str = "", values: Any = None, factor: Any = 1.0) -> np.ndarray:
        """The quantity times `factor`, had `variable` these values: `[group, draw, ...]`."""
        changes = {**self.supposed, **({variable: values} if variable else {})}
        supposed = {name: self._as_column(name, x) for name, x in changes.items()}
        moves = {name: self.column(name) for name in self.supposed} if self.stays else supposed
        weights, mixture, done = self.share * factor, self.mixture, 0
        totals: Any = None
        parts = rows_of(
            self.design,
            mixture.family,
            self.table,
            self.new_levels,
            supposed=supposed,
            moves=moves,
            exceptions=self.exceptions,
        )
        for positions, data in parts:
            for block, eta in mixture.linear_predictors(self._among_strangers(data)):
                rows, each = positions[block], self.quantity(mixture, data.take(block), eta)
                each = np.exp(2j * np.pi / self.turn * each) if self.turn else each
                if totals is None:
                    totals = self._zeros(each.shape[1:]).astype(
                        np.result_type(each, float), copy=False
                    )
                groups, places = np.unique(self.group[rows], return_inverse=True)
                adder = sparse.csr_array((weights[rows], (places, np.arange(len(rows)))))
                totals[groups] += (adder @ each.reshape(len(rows), -1)).reshape(-1, *each.shape[1:])
            done += len(positions)
        if done < len(self.table):
            raise InputError(
                f"With {listing(changes)} changed, some rows have no prediction. Give values "
                "within the range that was fitted."
            )
        return gathered(direction(totals, self.turn), self.turn) if self.turn else totals

    def _as_column(self, name: str, values: Any) -> pd.Series:
        return pd.Series(values, self.table.index, name=name)

    def _zeros(self, shape: tuple[int, ...]) -> np.ndarray:
        count = self.group.max() + 1
        request = f"The averages in {count:,} groups"
        require_memory(8 * 4 * count * math.prod(shape), request, "Use fewer groups.")
        return np.zeros((count, *shape))

    def _among_strangers(self, data: Observations) -> Observations:
        groups = list(data.groups)
        for at, rows in enumerate(groups):
            if rows.name in self.strangers:
                seeds = None if self.new_levels == "zero" else np.full(len(data.y), at, np.uint64)
                groups[at] = replace(rows, codes=np.full_like(rows.codes, UNKNOWN), seeds=seeds)
        return replace(data, groups=tuple(groups))


@dataclass(frozen=True, eq=False)
class Question:
    """What `means`, `effects` and `survival` are told of the rows, as the user gave it."""

    by: Any = None
    data: Any = None
    weights: Any = None
    at: Any = None
    groups: Any = "fitted"
    new_levels: Any = "error"
    read_options: Any = None


def population_of(
    question: Question,
    design: Design,
    mixture: Mixture,
    source: Source | None,
    fitted: Observations,
    variable: str = "",
) -> Population:
    """With a copy of the rows for each combination of the values in `at`."""
    if not isinstance(groups := question.groups, str) or groups not in _NEW_LEVELS:
        raise InputError(f"groups={groups!r} is unknown. Choose from {listing(_NEW_LEVELS)}.")
    by, at = _checked_names(question.by), _checked_at(design, source, question.at)
    require_new_levels(asked := question.new_levels)
    question = replace(question, by=by, at=at, new_levels=_NEW_LEVELS[groups] or asked)
    if question.data is None:
        table, counts = _fitted_rows(question, design, source, fitted)
    else:
        table, counts = _given_rows(question, design, mixture, source)
    table, counts = table[counts > 0], counts[counts > 0]
    group, labels = _groups(table, by)
    share = counts / np.bincount(group, counts)[group]
    cases = list(itertools.product(*at.values()))
    request = f"{len(cases):,} copies of {len(table):,} rows"
    require_memory(8 * len(cases) * (table.size + 8 * len(table)), request, "Give at fewer values.")
    case, rows = np.divmod(np.arange(len(cases) * len(table)), len(table))
    named, columns = [variable, *by, *at], design.formula.columns
    strangers = [
        each.name
        for each in (design.groupings if groups != "fitted" else ())
        if any(match_column(name, named) is None for name in columns(each.by))
    ]
    supposed = {x: pd.Series([each[i] for each in cases]).array[case] for i, x in enumerate(at)}
    copies = table.iloc[rows] if len(cases) > 1 else table
    is_as_fitted = question.data is None and question.weights is None
    return Population(
        design,
        mixture,
        copies.assign(**{name: x for name, x in supposed.items() if name not in table}),
        group[rows] * len(cases) + case,
        share[rows],
        question.new_levels,
        names=[*by, *at],
        labels=[(*own, *each) for own in labels for each in cases],
        supposed=supposed,
        strangers=strangers,
        exceptions={x.name: asked for x in design.groupings if x.name not in strangers},
        stays=is_as_fitted and _is_of_all_blocks(design, variable, table, group, list(at)),
    )


def _is_of_all_blocks(
    design: Design, variable: str, table: pd.DataFrame, group: np.ndarray, at: Sequence[str]
) -> bool:
    """Whether each average has all the blocks of each (1 | block:variable).

    An effect is then asked of blocks at large, as in a split plot, and moving rows between the
    fitted plots would count their differences as known effects of the variable.
    """
    for names in (design.formula.columns(each.by) for each in design.groupings):
        if variable in names:
            others = [name for name in names if name != variable]
            if not others or not set(others).isdisjoint(at):
                return False
            blocks = combinations([labels_of(table[name])[0] for name in others])[0]
            if len(combinations([group, blocks])[1]) < (group.max() + 1) * (blocks.max() + 1):
                return False
    return True


def weight_names(source: Source | None) -> list[str]:
    return weight_columns(source and source.weights)


def _checked_names(by: Any) -> list[str]:
    names = [] if by is None else [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"by is a {type(by).__name__}. Give the name of a column, or a list of names."
        )
    return list(dict.fromkeys(names))


def _checked_at(design: Design, source: Source | None, at: Any) -> dict[str, list[Any]]:
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise InputError(f"at is a {type(at).__name__}. Give values by column, as {{'x': [0, 1]}}.")
    if at and (source is None or not source.columns):
        raise InputError("This fit was saved without its predictors' columns, which at needs.")
    table, found = source.table() if source else pd.DataFrame(), {}
    for key, values in at.items():
        name = find_variable(design, key)
        values = [values] if isinstance(values, str) or not np.iterable(values) else list(values)
        if not values:
            raise InputError(f"at gives no value for {key!r}. Give at least one.")
        found[name] = checked_values(design, table[name], values)
    return found


def _groups(table: pd.DataFrame, by: Sequence[str]) -> tuple[np.ndarray, list[Labels]]:
    """Each row's group, and the labels of each group."""
    if not by:
        return np.zeros(len(table), int), [()]
    positions, labels = zip(*(labels_of(table[name]) for name in by), strict=True)
    for name, each in zip(by, labels, strict=True):
        is_measured = table[name].dtype.kind == "f" and (table[name] % 1 != 0).any()
        if is_measured and len(each) > _MOST_MEASURED_GROUPS:
            raise InputError(
                f"by={name!r} has {len(each):,} different values, so it is a measurement. Cut it "
                "into ranges in a new column, and give that table as data. Or choose values of "
                "it with at."
            )
    codes, members = combinations(positions)
    return codes, [tuple(x[i] for x, i in zip(labels, row, strict=True)) for row in members]


def _fitted_rows(
    question: Question, design: Design, source: Source | None, fitted: Observations
) -> tuple[pd.DataFrame, np.ndarray]:
    remedy, weights = "Give the table again, as data= or on the command line.", question.weights
    if source is None or isinstance(fitted, AbsentRows):
        raise InputError(f"This fit was saved without its predictors' columns. {remedy}")
    table, formula = source.table(), design.formula
    if lacking := [name for name in formula.columns(formula.conditions) if name not in table]:
        raise InputError(f"This fit was saved without {listing(lacking)}. {remedy}")
    if source.weights is not None:
        table[source.weights] = fitted.counts
    names = [*question.by, *[weights] * isinstance(weights, str)]
    if absent := [name for name in names if match_column(name, list(table)) is None]:
        raise InputError(f"{absent[0]!r} is not in the formula, so the fit lacks it. {remedy}")
    for name, column in pick_columns(table, names).items():
        table[name] = column.array  # Under the user's spelling.
    return table, fitted.outcomes if weights is None else _sizes(weights, table)


def _given_rows(
    question: Question, design: Design, mixture: Mixture, source: Source | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """The complete ones. Without `weights`, a row counts for its frequency and its trials."""
    by, weights, options = question.by, question.weights, checked_options(question.read_options)
    names = weight_names(source) if weights is None else [weights] * isinstance(weights, str)
    table = read_new_rows(design, question.data, options, [*by, *names])
    supplied = [name for name in question.at if match_column(name, list(table)) is None]
    for name in supplied:
        table[name] = question.at[name][0]
    columns, complete = predictor_columns(design, table, question.new_levels)
    counts, bounds = np.ones(len(table)), design.formula.columns(design.formula.conditions)
    if weights is not None:
        counts, names = _sizes(weights, table), []
    elif (trials := trials_of(design, mixture.family, table)) is not None and trials.any():
        counts = counts if np.isnan(trials).all() else trials
    names, bounds = ([x for x in each if match_column(x, list(table))] for each in (names, bounds))
    others = pick_columns(table, [*by, *names])
    complete &= ~np.isnan(counts) & complete_rows(others, len(table))
    firsts = {x: pd.Series(values[0], table.index) for x, values in question.at.items()}
    complete = within_splines(design, {**columns, **firsts}, complete, table.index)
    if not complete.any():
        blank = [name for name, x in {**columns, **others}.items() if x.isna().any()]
        remedy = f"Fill in {listing(blank)}." if blank else "Give some within the fitted range."
        raise InputError(f"No row has all the values that a prediction needs. {remedy}")
    if not complete.all():
        lost = (
            "" if weights is None else f", {counts[~complete].sum() / counts.sum():.1%} by weight"
        )
        logging.getLogger(__name__).warning(
            f"Left out {describe_rows(table.index[~complete])}{lost}."
        )
    kept = take_rows({**pick_columns(table, bounds), **others, **columns}, complete)
    kept = {name: x for name, x in kept.items() if name in by or name not in supplied}
    table = pd.DataFrame({x: y.array for x, y in kept.items()}, table.index[complete], copy=False)
    return table, counts[complete] * (checked_weights(table[names[0]], names[0]) if names else 1)


def _sizes(weights: Any, table: pd.DataFrame) -> np.ndarray:
    """How much of the population each row stands for, in any unit."""
    if isinstance(name := weights, str):
        column = pick_columns(table, [name])[name]
    elif np.ndim(weights) == 1 and len(weights) == len(table):
        name, column = "weights", pd.Series(np.asarray(weights), table.index)
    else:
        raise InputError(
            f"weights has the shape {np.shape(weights)}. Give the name of a column, or a number "
            f"for each of the {len(table):,} rows."
        )
    sizes = as_numbers(column.infer_objects(), name, table.index, finite=False)
    if (bad := ~(np.isfinite(sizes) & (sizes >= 0))).any():
        raise InputError(
            f"{name!r} is blank, negative or infinite in {describe_rows(table.index[bad])} (the "
            f"first is {label_text(sizes[bad][0])}). Give each row its size, from 0 up."
        )
    if not sizes.any():
        raise InputError(f"{name!r} is 0 in every row, so there is nobody to average over.")
    return sizes
