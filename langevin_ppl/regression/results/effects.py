"""Average slopes and contrasts on the scale of the response, a block of rows at a time."""

import ast
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from langevin_ppl.errors import InputError
from langevin_ppl.memory import require_memory
from langevin_ppl.regression.formula.design import Design, labels_of
from langevin_ppl.regression.formula.evaluation import counted_columns, holds_labels
from langevin_ppl.regression.formula.expressions import Call, Column, walk
from langevin_ppl.regression.formula.groupings import UNKNOWN, combinations
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.model.weights import checked_weights, weight_columns
from langevin_ppl.regression.observations import (
    checked_options,
    complete_rows,
    pick_columns,
    predictor_columns,
    read_new_rows,
    take_rows,
)
from langevin_ppl.regression.results import summaries
from langevin_ppl.regression.results.prediction import rows_of, trials_of, within_splines
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.names import describe_rows, listing, match_column

_STEP, _SMALLEST_STEP = 1e-5, 1e-10
_AGREEMENT, _ROUNDING, _MOST_QUARTERINGS = 2e-4, 1e-12, 12
_MOST_MEASURED_GROUPS = 100
_COMPARE = "Compare two values instead, with values=(low, high) or --value twice."
_JUMPS = ("floor", "ceil", ast.FloorDiv, ast.Mod, ast.Eq, ast.NotEq)
_COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_DAY = pd.Timedelta(days=1)


class NoSlope(InputError):
    """The response jumps as a column changes, or is infinitely steep."""


def summarise(draws: np.ndarray, tails: np.ndarray, index: Any) -> pd.DataFrame:
    """A row for each row of `[quantity, draw]`."""
    lower, upper = np.quantile(draws, tails, axis=1)
    columns = {"mean": draws.mean(axis=1), "sd": draws.std(axis=1, ddof=1)}
    return pd.DataFrame({**columns, "lower": lower, "upper": upper}, index)


def _checked_summary(
    mixture: Mixture, draws: np.ndarray, tails: np.ndarray, labels: list[tuple[str, ...]]
) -> pd.DataFrame:
    """Of the valid draws, and without a mean or an SD that the tails do not allow."""
    table = summarise(draws, tails, pd.MultiIndex.from_tuples(labels))
    invalid, indices = np.isnan(draws).mean(axis=1), mixture.tail_indices(draws)
    for row in np.flatnonzero((invalid > 0) & (invalid < summaries.FEWEST_VALID)):
        valid = draws[row, ~np.isnan(draws[row])][None]
        table.iloc[[row]], indices[[row]] = (
            summarise(valid, tails, [0]),
            mixture.tail_indices(valid),
        )
    table.loc[summaries.has_no_mean(indices), ["mean", "sd"]] = np.nan
    names = np.array([", ".join(label) for label in labels], object)
    summaries.warn_of_doubts(invalid, indices, lambda x: f"the effect of {listing(names[x])}")
    return table


@dataclass(frozen=True, eq=False)
class Population:
    """Complete rows to average over: each one's `group`, and its `share` of that group."""

    design: Design
    mixture: Mixture
    table: pd.DataFrame
    group: np.ndarray
    share: np.ndarray
    new_levels: str = "error"

    @np.errstate(over="ignore", invalid="ignore")
    def average(self, variable: str, values: Any, factor: Any = 1.0) -> np.ndarray:
        """The mean response times `factor`, had `variable` these values: `[group, draw, ...]`."""
        table, weights = self.table, self.share * factor
        supposed = {variable: pd.Series(values, table.index, name=variable)}
        family, count = self.mixture.family, self.group.max() + 1
        shape = (count, self.mixture.num_draws, *[len(family.levels)] * bool(family.levels))
        totals, done = np.zeros(shape), 0
        parts = rows_of(self.design, family, table, self.new_levels, supposed=supposed)
        for positions, data in parts:
            for block, eta in self.mixture.linear_predictors(data):
                rows = positions[block]
                groups, places = np.unique(self.group[rows], return_inverse=True)
                adder = sparse.csr_array((weights[rows], (places, np.arange(len(rows)))))
                sums = adder @ self.mixture.means(eta).reshape(len(rows), -1)
                totals[groups] += sums.reshape(-1, *shape[1:])
            done += len(positions)
        if done < len(table):
            raise InputError(
                f"With {variable!r} changed, some rows have no prediction. Give values within the "
                "range that was fitted."
            )
        return totals


def variables(design: Design) -> list[str]:
    """The columns of the table that the terms read."""
    return design.formula.columns(design.formula.predictors)


def find_variable(design: Design, name: Any) -> str:
    known = design.formula.columns([*design.formula.predictors, *design.formula.offsets])
    if isinstance(name, str):
        if (column := match_column(name.strip("`"), known)) is not None:
            return column
        if name in design.levels and len(inside := design.formula.columns([name])) == 1:
            return find_variable(design, inside[0])
    remedy = f"Choose from {listing(known, 20)}." if known else "The formula has none."
    if name in design.formula.grouped_by:
        remedy = "It names the groups, whose effects are in group_effects()."
    raise InputError(f"{name!r} is not a column that the predictors use. {remedy}")


def scope_of(
    design: Design,
    family: Family,
    table: pd.DataFrame,
    variable: str,
    by: Sequence[str] = (),
    new_levels: str = "error",
) -> str:
    """A caution if the effect is averaged over fitted groups between which it varies."""
    formula = design.formula
    varying = {
        group.grouping
        for group in formula.groups
        if any(variable in formula.columns(term.factors) for term in group.terms)
        and any(match_column(name, by) is None for name in formula.columns(group.by))
    }
    fitted = dict.fromkeys(
        rows.name
        for _, data in (rows_of(design, family, table, new_levels) if varying else ())
        for rows in data.groups
        if rows.name in varying and (rows.codes != UNKNOWN).any()
    )
    return (
        f"The effect of {variable!r} varies by {listing(fitted)}, and this is its average in the "
        "fitted groups. The coefficients, which are for all groups, are less sure."
    ) * bool(fitted)


def _factors_of(design: Design, variable: str) -> list[str]:
    names = (*design.formula.predictors, *design.formula.offsets)
    return [name for name in names if variable in design.formula.columns([name])]


def category_values(design: Design, variable: str, column: pd.Series) -> list[Any] | None:
    """The values of a column that the model takes for labels, the reference first, or None."""
    factors = _factors_of(design, variable)
    trees = {name: design.formula.factors[name] for name in factors}
    direct = [
        name
        for name, tree in trees.items()
        if name in design.levels
        and (isinstance(tree, Column) or variable not in counted_columns(tree))
    ]
    if not (direct or holds_labels(column) or column.dtype == bool):
        return None
    values = {label_text(x): x for x in column.drop_duplicates().sort_values()}
    if not direct:
        return list(values.values())
    levels = [level for level in (*design.levels[direct[0]], *values) if level in values]
    columns = "\n".join(design.names)
    unnamed = [level for level in levels if f"{direct[0]}[T.{level}]" not in columns]
    return [
        values[level] for level in dict.fromkeys([unnamed[0] if unnamed else levels[0], *levels])
    ]


def _require_smooth(design: Design, variable: str) -> None:
    for name in _factors_of(design, variable):
        for node in walk(design.formula.factors[name]):
            jumps = isinstance(node, Call) and node.function in (*_JUMPS, *_COMPARISONS, "C")
            if jumps and Column(variable) in walk(node):
                raise NoSlope(
                    f"{name!r} can jump as {variable!r} changes, and a slope would miss that. "
                    f"{_COMPARE}"
                )


def _slope(population: Population, variable: str, fitted: pd.Series) -> np.ndarray:
    """By central differences, which turn one-sided at the ends of the fitted range."""
    _require_smooth(population.design, variable)
    column, origin = population.table[variable], fitted.min()
    is_date = holds_dates(fitted)
    if holds_labels(column) or holds_dates(column) != is_date:
        raise InputError(f"The column {variable!r} is not of the kind that was fitted. Correct it.")
    x, seen = (np.asarray((x - origin) / _DAY if is_date else x, float) for x in (column, fitted))
    spread = seen.std() or abs(seen[0]) or 1.0
    # Where a log may be taken, the step stays small beside the value.
    step = _STEP * (np.minimum(spread, np.abs(x)) if seen.min() > 0 else spread)
    step = np.maximum(step, _SMALLEST_STEP * spread)

    def difference(step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the size of its rounding error."""
        step = np.maximum(step, 1e3 * np.spacing(np.abs(x)))
        low, high = np.maximum(x - step, np.minimum(x, seen.min())), x + step
        high = np.where((x <= seen.max()) & (low < x), np.minimum(high, seen.max()), high)
        ends = [origin + pd.to_timedelta(end, "D") if is_date else end for end in (low, high)]
        width = np.asarray((ends[1] - ends[0]) / _DAY) if is_date else high - low
        below, above = (population.average(variable, end, 1 / width) for end in ends)
        return above - below, _ROUNDING * _size(above)

    slope, noise = difference(step)
    trees = (population.design.formula.factors[x] for x in _factors_of(population.design, variable))
    if not any(isinstance(tree, Call) for tree in trees):
        return slope
    # A function can bend within the step, as log1p does at an income of 0.
    allowed = noise + _AGREEMENT * _size(slope)
    for count in range(1, _MOST_QUARTERINGS + 1):
        finer = difference(step / 4**count)[0]
        if not (_size(finer - slope) > allowed + _AGREEMENT * _size(finer)).any():
            return slope
        slope = finer
    raise NoSlope(
        f"At some values of {variable!r} the response is too steep for a slope, as a square root "
        f"is at 0. {_COMPARE}"
    )


def _size(draws: np.ndarray) -> np.ndarray:
    return np.nansum(np.abs(draws), axis=1)


def _contrasts(population: Population, variable: str, values: list[Any]) -> Iterator[np.ndarray]:
    reference = population.average(variable, values[0])
    return (population.average(variable, value) - reference for value in values[1:])


def _checked_values(values: Any, fitted: pd.Series, known: list[Any] | None) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values) or len(values := list(values)) < 2:
        raise InputError(f"values={values!r} cannot be used. Give a reference, then the others.")
    try:
        if known is not None:
            by_label = {label_text(value): value for value in known}
            return [by_label[label_text(value)] for value in values]
        return [pd.Timestamp(x) if holds_dates(fitted) else float(x) for x in values]
    except (KeyError, TypeError, ValueError):
        kind = "dates" if holds_dates(fitted) else "numbers"
        wanted = kind if known is None else f"some of {listing(map(label_text, known), 12)}"
        raise InputError(f"{fitted.name!r} cannot be {listing(values)}. Give {wanted}.") from None


def _groups(table: pd.DataFrame, by: Sequence[str]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Each row's group, and the labels of each group."""
    if not by:
        return np.zeros(len(table), int), [()]
    positions, labels = zip(*(labels_of(table[name]) for name in by), strict=True)
    for name, each in zip(by, labels, strict=True):
        is_measured = table[name].dtype.kind == "f" and (table[name] % 1 != 0).any()
        if is_measured and len(each) > _MOST_MEASURED_GROUPS:
            raise InputError(
                f"by={name!r} has {len(each):,} different values, so it is a measurement. Cut it "
                "into ranges in a new column, and give that table as data."
            )
    codes, members = combinations(positions)
    return codes, [tuple(x[i] for x, i in zip(labels, row, strict=True)) for row in members]


def checked_names(by: Any) -> list[str]:
    names = [] if by is None else [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"by is a {type(by).__name__}. Give the name of a column, or a list of names."
        )
    return list(dict.fromkeys(names))


def weight_names(source: Source | None) -> list[str]:
    return weight_columns(source and source.weights)


def rows_to_average(
    design: Design,
    family: Family,
    source: Source | None,
    fitted: Observations,
    data: Any,
    by: Sequence[str],
    new_levels: str,
    read_options: Any,
) -> tuple[pd.DataFrame, np.ndarray]:
    """The fitted rows or those of `data`, complete and with the columns `by`, and their weights.

    A row counts once for each of its trials, if it gives them.
    """
    if data is None:
        remedy = "Give the table again, as data= or on the command line."
        if source is None or not source.columns:
            raise InputError(f"This fit was saved without its predictors' columns. {remedy}")
        if absent := [name for name in by if match_column(name, source.columns) is None]:
            raise InputError(f"{absent[0]!r} is not in the formula, so the fit lacks it. {remedy}")
        table = source.table()
        for name, column in pick_columns(table, by).items():
            table[name] = column.array  # Under the user's spelling.
        return table[fitted.outcomes > 0], fitted.outcomes[fitted.outcomes > 0]
    weights = weight_names(source)
    table = read_new_rows(design, data, checked_options(read_options), [*by, *weights])
    weights = [name for name in weights if match_column(name, list(table)) is not None]
    columns, complete = predictor_columns(design, table, new_levels)
    trials = trials_of(design, family, table)
    trials = np.ones(len(table)) if trials is None or np.isnan(trials).all() else trials
    complete &= ~np.isnan(trials)
    others = pick_columns(table, [*by, *weights])
    complete = within_splines(
        design, columns, complete & complete_rows(others, len(table)), table.index
    )
    if not complete.any():
        blank = [name for name, x in {**columns, **others}.items() if x.isna().any()]
        remedy = f"Fill in {listing(blank)}." if blank else "Give some within the fitted range."
        raise InputError(f"No row has all the values that a prediction needs. {remedy}")
    if not complete.all():
        logging.getLogger(__name__).warning(f"Left out {describe_rows(table.index[~complete])}.")
    arrays = {name: x.array for name, x in take_rows({**others, **columns}, complete).items()}
    table = pd.DataFrame(arrays, table.index[complete], copy=False)
    counts = checked_weights(table[weights[0]], weights[0]) if weights else np.ones(len(table))
    counts = counts * (trials[complete] if trials[complete].any() else 1)
    return table[counts > 0], counts[counts > 0]


def average_effects(
    design: Design,
    mixture: Mixture,
    table: pd.DataFrame,
    counts: np.ndarray,
    fitted: pd.Series,
    by: Sequence[str],
    values: Any,
    new_levels: str,
    tails: np.ndarray,
) -> pd.DataFrame:
    """The effect of the column `fitted`, averaged over the rows of `table` in each group."""
    variable, levels = str(fitted.name), mixture.family.levels
    known = category_values(design, variable, fitted)
    values = known if values is None else _checked_values(values, fitted, known)
    group, groups = _groups(table, by)
    size = 8 * 4 * len(groups) * mixture.num_draws * max(len(levels), 1)
    require_memory(size, f"The effects in {len(groups):,} groups", "Use fewer groups.")
    share = counts / np.bincount(group, counts)[group]
    population = Population(design, mixture, table, group, share, new_levels)
    if values is None:
        title, names, draws = "slope", [variable], iter([_slope(population, variable, fitted)])
    else:
        reference, *names = map(label_text, values)
        title = f"{variable} against {reference}"
        draws = _contrasts(population, variable, values)
    outcomes: list[tuple[str, ...]] = [(level,) for level in levels] or [()]
    parts = []
    for name, each in zip(names, draws, strict=True):
        labels = [(name, *group, *outcome) for group in groups for outcome in outcomes]
        rows = np.moveaxis(each, 1, -1).reshape(len(labels), -1)
        parts.append(_checked_summary(mixture, rows, tails, labels))
    result = pd.concat(parts).rename_axis([title, *by, *[design.formula.response] * bool(levels)])
    if values is None and result.index.nlevels > 1:
        result = result.droplevel(0)
    return result if result.index.nlevels > 1 else result.set_axis(result.index.get_level_values(0))
