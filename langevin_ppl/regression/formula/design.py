"""From a formula and columns to a design matrix, in the same way for fitted rows and new ones."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor, Term as FormulaicTerm
from formulaic.transforms.contrasts import C, Contrasts

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.checks import require_affordable, require_small, warn_of_square
from langevin_ppl.regression.formula.evaluation import (
    CALENDAR,
    as_days,
    as_numbers,
    counted_columns,
    evaluate,
    holds_labels,
)
from langevin_ppl.regression.formula.expressions import Column, walk
from langevin_ppl.regression.formula.functions import STATEFUL, Category
from langevin_ppl.regression.formula.groupings import Grouping
from langevin_ppl.regression.formula.parser import Formula
from langevin_ppl.regression.formula.terms import Term, prefixed
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.dates import readings
from langevin_ppl.tables.names import describe_rows, listing, warn_of_alike_labels

# A category with more levels than this, and nearly one for each row, is an identifier.
_FEW_LEVELS = 50
_BLOCK_CELLS = _MOST_REPEATS = 1_000_000
_ONE = Factor("1", eval_method="literal")

Columns = Mapping[str, pd.Series]


def blocks(num_rows: int, width: int, cells: int | None = None) -> Iterator[slice]:
    """Slices of rows that are small enough to work on at this width."""
    size = max((cells or _BLOCK_CELLS) // max(width, 1), 1)
    return (slice(start, start + size) for start in range(0, num_rows, size))


@dataclass(frozen=True, eq=False)
class Design:
    """A formula with what it learnt from the fitted rows. All of it is plain data.

    Attributes:
        levels: For each factor that is a category, its labels in order.
        states: The knots, means and scales of transforms, and the calendar of dates.
        terms: Each term, such as "species", to the names of its columns in the matrix.
        groupings: The groups, and what varies between them.
    """

    formula: Formula
    levels: dict[str, list[str]] = field(default_factory=dict)
    states: dict[str, Any] = field(default_factory=dict)
    terms: dict[str, list[str]] = field(default_factory=dict)
    groupings: list[Grouping] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [name for names in self.terms.values() for name in names]

    @property
    def has_intercept(self) -> bool:
        """If so, it is the first column."""
        return not self.formula.terms[0].factors

    @property
    def feeds(self) -> np.ndarray | None:
        """If several parameters have a formula: `[parameter, column]`, whose each column is."""
        terms = self.formula.terms
        return self.feeds_of([term.parameter for term in terms for _ in self.terms[term.name]])

    def feeds_of(self, owners: list[str]) -> np.ndarray | None:
        parameters = self.formula.parameters
        return np.array(parameters)[:, None] == np.array(owners) if len(parameters) > 1 else None

    def part(self, parameter: str) -> "Design":
        """The ordinary terms of one parameter."""
        terms = tuple(term for term in self.formula.terms if term.parameter == parameter)
        formula = replace(self.formula, terms=terms, groups=(), smooths=(), parameters=(parameter,))
        names = {x.name: self.terms[x.name] for x in terms if x.name in self.terms}
        return replace(self, formula=formula, terms=names, groupings=[])

    @property
    def date_columns(self) -> list[str]:
        """The columns of dates that count as days."""
        return self.states.get(CALENDAR, {}).get("columns", [])

    @property
    def remarks(self) -> list[str]:
        """What a reader of the coefficients must know of how the columns were taken."""
        return [
            f"{name!r} holds dates, and is fitted as a trend in days since "
            f"{self.states[CALENDAR]['origin']}. For a level per date, write C(...) around it."
            for name in self.date_columns
        ]

    def matrix(self, columns: Columns, rows: pd.Index) -> np.ndarray:
        """The design matrix of complete rows."""
        matrix = np.empty((len(rows), len(self.names)))
        for block in blocks(*matrix.shape):
            part = {name: column.iloc[block] for name, column in columns.items()}
            values, terms = self._materialize(part, rows[block])
            if terms != self.terms:
                raise InputError("The formula no longer gives the fitted columns. Fit it again.")
            matrix[block] = values
        return matrix

    def offset(self, columns: Columns, rows: pd.Index) -> np.ndarray | None:
        """With a last axis, if several parameters have a formula."""
        if not self.formula.offsets:
            return None
        sums = {parameter: np.zeros(len(rows)) for parameter in self.formula.parameters}
        for name, term in zip(self.formula.offsets, self.formula.offset_terms, strict=True):
            sums[term.parameter] += as_numbers(self.value(name, columns), name, rows)
        return np.column_stack(list(sums.values())) if len(sums) > 1 else sums[""]

    def value(self, name: str, columns: Columns) -> Any:
        tree = self.formula.factors[name]
        if name in self.levels and isinstance(tree, Column) and tree.name not in self.date_columns:
            return columns[tree.name]  # Even dates, to each of which an earlier fit gave a level.
        for column in counted_columns(tree):
            if holds_dates(columns[column]) != (column in self.date_columns):
                had = "dates" if column in self.date_columns else "no dates"
                raise InputError(
                    f"The column {column!r} held {had} in the fit, and here it has "
                    f"{label_text(columns[column].iloc[0])!r}. Write it as it was fitted."
                )
        return as_days(evaluate(tree, columns, self.states), self.states)

    def codes(self, name: str, value: Any, rows: pd.Index) -> np.ndarray:
        """The position of each row's label among the levels of the factor `name`."""
        positions, labels = labels_of(value)
        known = {level: code for code, level in enumerate(self.levels[name])}
        if not known.keys() >= set(labels):
            known = other_spellings(self.levels[name]) | known
        codes = np.array([known.get(label, -1) for label in labels])
        if (unseen := codes < 0).any():
            raise InputError(
                f"{name!r} has the level {listing(labels[unseen])} in "
                f"{describe_rows(rows[unseen[positions]])}, which is not among those of the fit: "
                f"{listing(self.levels[name], 12)}. Correct or remove those rows."
            )
        return codes[positions]

    def _encoded(self, name: str, columns: Columns, rows: pd.Index) -> Any:
        value = self.value(name, columns)
        if name in self.levels:
            labels = pd.Categorical.from_codes(self.codes(name, value, rows), self.levels[name])
            return C(pd.Series(labels), _contrasts(name, value), levels=self.levels[name])
        if _width(value) is None:
            return as_numbers(value, name, rows)
        for part in value.values() if isinstance(value, dict) else np.transpose(value):
            as_numbers(part, name, rows)
        return value

    def _materialize(self, columns: Columns, rows: pd.Index) -> tuple[Any, dict[str, list[str]]]:
        own = dict.fromkeys(term.parameter for term in self.formula.terms)
        matrices, names = zip(*(self.part(x)._one_part(columns, rows) for x in own), strict=True)
        return np.hstack(matrices), {term: x for part in names for term, x in part.items()}

    def _one_part(self, columns: Columns, rows: pd.Index) -> tuple[Any, dict[str, list[str]]]:
        values = {name: self._encoded(name, columns, rows) for name in self.formula.predictors}
        # Every factor is a lookup of a value computed above, so formulaic evaluates nothing.
        terms = [
            [Factor(name, eval_method="lookup") for name in term.factors] or [_ONE]
            for term in self.formula.terms
        ]
        materializer = PandasMaterializer(pd.DataFrame(index=range(len(rows))), context=values)
        try:
            with np.errstate(over="raise"):
                matrix: Any = materializer.get_model_matrix(
                    SimpleFormula(map(FormulaicTerm, terms)), output="numpy", na_action="ignore"
                )
        except (ArithmeticError, TypeError, ValueError) as error:
            raise InputError(f"Cannot build the design of the formula: {error}") from error
        names = {
            term.name: [prefixed(term.parameter, name) for name in structure.columns]
            for term, structure in zip(self.formula.terms, matrix.model_spec.structure, strict=True)
        }
        return np.asarray(matrix), names


def other_spellings(levels: list[str]) -> dict[str, int]:
    """What the levels become when another container, or a file with fewer rows, carries them."""
    candidates: dict[str, set[int]] = defaultdict(set)
    for code, level in enumerate(levels):
        with contextlib.suppress(ValueError), np.errstate(over="ignore"):
            # An earlier release named the float32 0.2 by all of its digits.
            if float(narrow := np.float32(level)) == float(level) and level == str(float(level)):
                candidates[label_text(float(str(narrow)))].add(code)
    spellings = {label: codes.pop() for label, codes in candidates.items() if len(codes) == 1}
    if len(found := readings(levels)) == 1:
        spellings |= {label_text(date): code for code, date in found[0].dropna().items()}
    return spellings


def _contrasts(name: str, value: Any) -> Contrasts | None:
    coding = value.contrasts if isinstance(value, Category) else None
    if coding is not None and not isinstance(coding, Contrasts):
        raise InputError(f"In {name!r}, give a coding such as Treatment('reference') or Sum.")
    return coding


def _width(value: Any) -> int | None:
    """The number of columns of a spline or polynomial, and None for a single column."""
    if isinstance(value, dict):
        return len(value)
    return value.shape[1] if getattr(value, "ndim", 1) == 2 else None


def labels_of(value: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each row the position of its label, and the labels in their natural order."""
    values = value.values if isinstance(value, Category) else value
    if getattr(values, "ndim", 0) != 1:
        raise InputError("C(...) takes one column. Give it the name of one.")
    positions, uniques = pd.factorize(pd.Series(values), sort=True, use_na_sentinel=False)
    return positions, np.array([label_text(each) for each in uniques], dtype=object)


def levels_of(value: Any) -> list[str]:
    """The levels that `C` was given, or else those that occur."""
    given = value.levels if isinstance(value, Category) else None
    if given is not None and not isinstance(given, list):
        raise InputError("Give the levels of C(...) as a list, as in levels=['low', 'high'].")
    return list(dict.fromkeys(map(label_text, labels_of(value)[1] if given is None else given)))


def learn_design(
    formula: Formula, columns: Columns, rows: pd.Index, counts: np.ndarray | None = None
) -> Design:
    """Learn levels and transforms from complete rows, and refuse a design that is too large.

    A transform learns from each row as often as its count says.
    """
    design = Design(formula, states=_learn_calendar(formula, columns))
    if counts is not None and (counts != 1).any():
        _learn_from_repeats(design, columns, counts)
    widths = {}
    for name in formula.predictors:
        value = design.value(name, columns)
        if holds_labels(value):
            levels = design.levels[name] = levels_of(value)
            _check_levels(name, levels, len(rows))
            widths[name] = len(levels)
            constant = np.ptp(design.codes(name, value, rows)) == 0
        else:
            widths[name] = _width(value) or 1
            constant = _width(value) is None and np.ptp(as_numbers(value, name, rows)) == 0
            if name in formula.losses.squared:
                warn_of_square(name)
        if constant and design.has_intercept and Term((name,)) in formula.terms:
            raise InputError(
                f"{name!r} is constant: it has the same value in all {len(rows):,} rows used, so "
                "its effect cannot be told from the intercept. Remove it from the formula."
            )
    parts = (design.part(parameter).formula for parameter in formula.parameters)
    for terms in (*(x.terms for x in parts), *(group.terms for group in formula.groups)):
        require_affordable(terms, widths, design.levels, len(rows))
    return with_terms(design, columns, rows)


def _learn_from_repeats(design: Design, columns: Columns, counts: np.ndarray) -> None:
    formula, share = design.formula, min(_MOST_REPEATS / max(counts.sum(), 1), 1)
    for name, tree in formula.factors.items():
        if any(getattr(node, "function", "") in STATEFUL for node in walk(tree)):
            evaluate(tree, columns, dict(design.states))  # So that an error names each row once.
            # A row of no trials stays, since a spline must reach it.
            picks = np.repeat(np.arange(len(counts)), np.ceil(counts * share).clip(1).astype(int))
            evaluate(
                tree, {x: columns[x].iloc[picks] for x in formula.columns([name])}, design.states
            )


def with_terms(design: Design, columns: Columns, rows: pd.Index) -> Design:
    """The design with the names of its columns, once it knows its levels and transforms."""
    _require_distinct([term.name for term in design.formula.terms])
    first_row = {name: column.iloc[:1] for name, column in columns.items()}
    design = replace(design, terms=design._materialize(first_row, rows[:1])[1])
    require_small({term: len(names) for term, names in design.terms.items()}, len(rows))
    _require_distinct(design.names)
    if empty := [term for term, names in design.terms.items() if not names]:
        raise InputError(
            f"The term {empty[0]!r} would get no coefficient, as when a category has one level "
            "or a polynomial no degree. Remove it from the formula."
        )
    return design


def _learn_calendar(formula: Formula, columns: Columns) -> dict[str, Any]:
    """All columns share one origin, so that the difference of two is the days between them."""
    trees = (formula.factors[x] for x in (*formula.left, *formula.predictors, *formula.offsets))
    counted = dict.fromkeys(name for tree in trees for name in counted_columns(tree))
    if not (dated := [name for name in counted if holds_dates(columns[name])]):
        return {}
    origin = min(columns[name].min() for name in dated).normalize()
    return {CALENDAR: {"origin": label_text(origin), "columns": dated}}


def _require_distinct(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"Two terms are both named {repeated[0]!r}. Rename one of the columns, or write it "
            "as Q('name')."
        )


def _check_levels(name: str, levels: list[str], num_rows: int) -> None:
    if len(levels) > max(_FEW_LEVELS, 0.9 * num_rows):
        raise InputError(
            f"{name!r} has {len(levels):,} different labels in {num_rows:,} rows "
            f"({listing(levels, 3)}), so it is an identifier rather than a category. "
            "Leave it out of the formula, or convert it to a number."
        )
    warn_of_alike_labels(name, levels)
