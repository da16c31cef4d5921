"""Average slopes and contrasts on the scale of the response."""

import ast
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.memory import require_memory
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.evaluation import holds_labels
from langevin_ppl.regression.formula.expressions import Call, Column, walk
from langevin_ppl.regression.formula.groupings import UNKNOWN
from langevin_ppl.regression.results.angles import gathered
from langevin_ppl.regression.results.averages import Averages, outcome_axis
from langevin_ppl.regression.results.population import Labels, Population
from langevin_ppl.regression.results.prediction import rows_of
from langevin_ppl.regression.results.variables import category_values, checked_values, factors_of
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.names import listing, match_column

_STEP, _SMALLEST_STEP = 1e-5, 1e-10
_AGREEMENT, _ROUNDING, _MOST_QUARTERINGS = 2e-4, 1e-12, 12
_COMPARE = "Compare two values instead, with values=(low, high) or --value twice."
_JUMPS = ("floor", "ceil", ast.FloorDiv, ast.Mod, ast.Eq, ast.NotEq)
_COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_SIGNS = {"difference": "-", "ratio": "/"}
_DAY = pd.Timedelta(days=1)


class NoSlope(InputError):
    """The response jumps as a column changes, or is infinitely steep."""


def scope_of(population: Population, variable: str) -> str:
    """A caution if the effect is averaged over fitted groups between which it varies."""
    design, formula = population.design, population.design.formula
    moves, named = not population.stays and bool(factors_of(design, variable)), population.names
    varying = {
        group.grouping
        for group in formula.groups
        if variable
        in formula.columns([*(x for t in group.terms for x in t.factors), *group.by * moves])
        and any(match_column(x, [*named, variable]) is None for x in formula.columns(group.by))
    }.difference(population.strangers)
    parts = rows_of(design, population.mixture.family, population.table, population.new_levels)
    fitted = dict.fromkeys(
        rows.name
        for _, data in (parts if varying else ())
        for rows in data.groups
        if rows.name in varying and (rows.codes != UNKNOWN).any()
    )
    return (
        f"The effect of {variable!r} varies by {listing(fitted)}, and this is its average in the "
        "fitted groups. The coefficients, which are for all groups, are less sure."
    ) * bool(fitted)


def _require_smooth(design: Design, variable: str) -> None:
    for name in factors_of(design, variable):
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
    population = replace(population, stays=True, turn=0.0)
    column, origin = population.column(variable), fitted.min()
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
    trees = (population.design.formula.factors[x] for x in factors_of(population.design, variable))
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


@dataclass(frozen=True)
class Contrast:
    """What `effects` is told to compare."""

    values: Any = None
    pairs: bool = False
    between: bool = False
    scale: str = "difference"

    def __post_init__(self) -> None:
        if not isinstance(self.scale, str) or self.scale not in _SIGNS:
            raise InputError(f"scale={self.scale!r} is unknown. Choose from {listing(_SIGNS)}.")

    def of(self, draws: np.ndarray, labels: Sequence[str]) -> tuple[np.ndarray, list[Labels]]:
        """Along the first axis: each later one against the first, or against every earlier one."""
        count = len(draws) * (len(draws) - 1) // 2 if self.pairs else len(draws) - 1
        require_memory(32 * count * draws[0].size, f"{count:,} contrasts", "Compare fewer values.")
        chosen = list(itertools.islice(itertools.combinations(range(len(draws)), 2), count))
        first, later = draws[np.transpose(chosen)]
        names = [(f"{labels[j]} {_SIGNS[self.scale]} {labels[i]}",) for i, j in chosen]
        return later / _positive(first) if self.scale == "ratio" else later - first, [*names]


def _positive(means: np.ndarray) -> np.ndarray:
    if (means <= 0).any():
        raise InputError(
            f"A ratio needs positive means, and a draw of one is {means.min():.3g}. Use "
            "scale='difference'."
        )
    return means


def average_effects(population: Population, fitted: pd.Series, contrast: Contrast) -> Averages:
    """The effect of the column `fitted`, averaged over each group of the population."""
    variable, values = str(fitted.name), contrast.values
    groups, outcomes = (population.names, population.labels), outcome_axis(population)
    if population.turn and contrast.scale == "ratio":
        raise InputError("Directions have no ratio, as their zero is arbitrary. Leave scale out.")
    if values is None:
        values = category_values(population.design, variable, fitted)
    elif isinstance(values, str) or not np.iterable(values) or len(values := list(values)) < 2:
        raise InputError(f"values={values!r} cannot be used. Give a reference, then the others.")
    else:
        values = checked_values(population.design, fitted, values)
    is_between = contrast.between or (contrast.pairs and values is None)
    if is_between and len(population.labels) < 2:
        raise InputError(
            f"There is one effect of {variable!r}, and no other to compare it with. Give by or at, "
            "with two or more values."
        )
    effects: tuple[list[str], list[Labels]]
    if values is None:
        draws = _slope(population, variable, fitted)[None]
        if contrast.scale == "ratio":
            draws = np.exp(draws / _positive(population.average()))
        effects = ([], [()]) if groups[0] or outcomes[0] else (["slope"], [(variable,)])
    else:
        texts = list(map(label_text, values))
        if len(texts) < 2:
            raise InputError(f"{variable!r} has only the value {texts[0]!r}, so it has no effect.")
        means = np.stack([population.average(variable, value) for value in values])
        draws, names = contrast.of(means, texts)
        against = [f"{variable} against {texts[0]}"], [(text,) for text in texts[1:]]
        effects = ([variable], names) if contrast.pairs else against
    if is_between:
        texts = [", ".join(map(label_text, each)) for each in population.labels]
        draws, names = contrast.of(draws.swapaxes(0, 1), texts)
        draws, groups = draws.swapaxes(0, 1), ([", ".join(population.names)], names)
    found = Averages.of(np.moveaxis(draws, 2, -1), effects, groups, outcomes)
    if population.turn and values is not None:
        found = replace(found, draws=gathered(found.draws, population.turn))
    return replace(found, noun="the effect of")
