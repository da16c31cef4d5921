"""The columns of the table that a fit reads, and the values that each can be given."""

from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.evaluation import counted_columns, holds_labels
from langevin_ppl.regression.formula.expressions import Column
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.names import listing, match_column


def variables(design: Design) -> list[str]:
    """The columns of the table that the terms read."""
    return design.formula.columns(design.formula.predictors)


def variables_of(design: Design, parameter: str) -> list[str]:
    """Those that one parameter's terms read."""
    formula = design.formula
    varying = (term for group in formula.groups for term in group.terms)
    terms: list[Any] = [*formula.terms, *varying, *formula.smooths]
    return formula.columns(
        [x for term in terms if term.parameter == parameter for x in term.factors]
    )


def find_variable(design: Design, name: Any) -> str:
    formula = design.formula
    known = formula.columns([*formula.predictors, *formula.offsets, *formula.grouped_by])
    if isinstance(name, str):
        if (column := match_column(name.strip("`"), known)) is not None:
            return column
        if name in design.levels and len(inside := design.formula.columns([name])) == 1:
            return find_variable(design, inside[0])
    remedy = f"Choose from {listing(known, 20)}." if known else "The formula has none."
    raise InputError(f"{name!r} is not a column that the predictors use. {remedy}")


def factors_of(design: Design, variable: str) -> list[str]:
    names = (*design.formula.predictors, *design.formula.offsets)
    return [name for name in names if variable in design.formula.columns([name])]


def category_values(design: Design, variable: str, column: pd.Series) -> list[Any] | None:
    """The values of a column that the model takes for labels, the reference first, or None."""
    factors = factors_of(design, variable)
    trees = {name: design.formula.factors[name] for name in factors}
    direct = [
        name
        for name, tree in trees.items()
        if name in design.levels
        and (isinstance(tree, Column) or variable not in counted_columns(tree))
    ]
    if factors and not (direct or holds_labels(column) or column.dtype == bool):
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


def checked_values(design: Design, fitted: pd.Series, values: Any) -> list[Any]:
    """Each as one of the column's labels, or as a number or a date."""
    known = category_values(design, str(fitted.name), fitted)
    try:
        if known is not None:
            by_label = {label_text(value): value for value in known}
            return [by_label[label_text(value)] for value in values]
        found = [pd.Timestamp(x) if holds_dates(fitted) else float(x) for x in values]
        if not any(pd.isna(x) or x in (np.inf, -np.inf) for x in found):
            return found
    except (KeyError, TypeError, ValueError):
        pass
    kind = "dates" if holds_dates(fitted) else "numbers"
    wanted = kind if known is None else f"some of {listing(map(label_text, known), 12)}"
    raise InputError(f"{fitted.name!r} cannot be {listing(values)}. Give {wanted}.")
