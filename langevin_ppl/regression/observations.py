"""Bring a table and a formula together: find the columns, and set aside incomplete rows."""

import logging
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.regression.formula.checks import check_terms, require_few_for_dot
from langevin_ppl.regression.formula.design import Columns, Design, learn_design
from langevin_ppl.regression.formula.evaluation import (
    as_numbers,
    require_known_labels,
    warn_of_undefined_comparisons,
)
from langevin_ppl.regression.formula.expressions import WORD
from langevin_ppl.regression.formula.group_design import (
    NEW_LEVEL_ADVICE,
    NEW_LEVELS,
    group_rows,
    learn_groupings,
    require_groups_not_measurements,
)
from langevin_ppl.regression.formula.labels import declared_labels, fitted_labels
from langevin_ppl.regression.formula.parser import Formula, has_dot, parse_formula
from langevin_ppl.regression.formula.smooth_design import learn_smooths
from langevin_ppl.regression.model.additions import read_conditions, read_outcome
from langevin_ppl.regression.model.families import Family, require_able, require_fit_for
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.model.weights import checked_weights, one_by_one, weight_columns
from langevin_ppl.tables.columns import label_text
from langevin_ppl.tables.names import (
    among,
    describe_rows,
    listing,
    match_column,
    nearest_column,
    require_column,
)
from langevin_ppl.tables.options import ReadOptions, Request, checked_options as checked_options
from langevin_ppl.tables.reading import column_names, read_columns, type_columns
from langevin_ppl.tables.sources import read_cells
from langevin_ppl.text import escaped

# What . stands for until the table has been read. No cleaned name starts with a space.
_STAND_INS = (" a", " b")
# On a log scale this is a factor of 5e21, beyond which the smaller rows round to nothing.
_WIDEST_OFFSET = 50


def observe(
    text: str, data: Any, family: Family, missing: str, options: ReadOptions, weights: Any = None
) -> tuple[Design, Observations, Source]:
    """The design, the numbers to fit, and what they were made from."""
    if missing not in ("drop", "raise"):
        raise InputError(f"missing={missing!r} is unknown. Use 'drop' or 'raise'.")
    formula, table = _read(text, data, family.reserved_names, options, weight_columns(weights))
    require_able(family, formula)
    columns, kept, num_dropped = _complete(formula, table, missing, weights)
    rows = table.index[kept]
    if len(rows) < 2:
        raise InputError("The table has only one complete row. A regression needs at least two.")
    for name in (*formula.left, *formula.predictors, *formula.offsets, *formula.grouped_by):
        require_known_labels(formula.factors[name], columns)
        warn_of_undefined_comparisons(formula.factors[name], columns)
    require_groups_not_measurements(formula, columns)
    counts = np.ones(len(rows)) if weights is None else columns[weights].to_numpy(float)
    if (trials := family.support.trials(Design(formula), columns, rows)) is not None:
        counts = counts * trials
    design = learn_groupings(learn_design(formula, columns, rows, counts), columns, rows)
    learn_smooths(design, columns, rows, counts if counts.any() else counts + 1)
    for remark in design.remarks:
        logging.getLogger(__name__).warning(remark)
    numbers = _numbers(design, family, columns, rows, weights)
    require_fit_for(family.for_design(design), design)
    _check_offsets(design, family, columns, rows)
    return design, numbers, Source.of(formula, columns, kept, num_dropped, weights)


def _check_offsets(design: Design, family: Family, columns: Columns, rows: pd.Index) -> None:
    """Catch an exposure that lacks its log."""
    of_the_mean = [term.name for term in design.formula.offset_terms if not term.parameter]
    for name in () if family.link.has_units else of_the_mean:
        values = as_numbers(design.value(name, columns), name, rows)
        text = (
            f"{name!r} runs from {values.min():g} to {values.max():g}, and is added to the "
            f"{family.link.scale} as it is. For an exposure, write offset(log{name[6:]})."
        )
        if np.ptp(values) > _WIDEST_OFFSET:
            raise InputError(text)
        is_count = values.min() > 0 and not (values % 1).any()  # A log is hardly ever whole.
        if is_count and family.link.name == "log":
            warnings.warn(text, LangevinWarning, stacklevel=4)


def observe_again(
    design: Design,
    family: Family,
    data: Any,
    missing: str,
    options: ReadOptions,
    weights: Any = None,
) -> Observations:
    """Other rows, under a design that is already learnt. Their groups may be new."""
    table = read_new_rows(design, data, options, weight_columns(weights))
    if weights is not None and match_column(weights, list(table)) is None:
        weights = None
    columns, kept, _ = _complete(design.formula, table, missing, weights)
    return one_by_one(_numbers(design, family, columns, table.index[kept], weights, "sample"))


def read_new_rows(
    design: Design, source: Any, options: ReadOptions, others: Sequence[str] = ()
) -> pd.DataFrame:
    """A table for a fitted design, with no row left out for being blank."""
    wanted = [*design.formula.used_columns, *others]
    return read_columns(source, options, wanted, fitted_labels(design), keep_blank_rows=True)


def _complete(
    formula: Formula, table: pd.DataFrame, missing: str, weights: str | None
) -> tuple[Columns, np.ndarray, int]:
    """The columns of the rows to use, which rows those are, and how many lack a value."""
    columns = pick_columns(table, [*formula.used_columns, *weight_columns(weights)])
    needed = {name: x for name, x in columns.items() if name not in formula.optional_columns}
    complete = complete_rows(needed, len(table))
    if not complete.all():
        _announce_missing(needed, table.index, complete, missing)
    kept = complete.copy()
    if weights is not None:
        kept[complete] = checked_weights(columns[weights][complete], weights) > 0
    return take_rows(columns, kept), kept, int((~complete).sum())


def _numbers(
    design: Design,
    family: Family,
    columns: Columns,
    rows: pd.Index,
    weights: str | None,
    new_levels: str = "error",
) -> Observations:
    y, censoring = read_outcome(design, family, columns, rows)
    return replace(
        as_rows(design, columns, rows, y, new_levels),
        trials=family.support.trials(design, columns, rows),
        weights=None if weights is None else columns[weights].to_numpy(float),
        additions=read_conditions(design, family, columns, rows) | censoring,
    )


def as_rows(
    design: Design,
    columns: Columns,
    rows: pd.Index,
    y: np.ndarray,
    new_levels: str = "error",
    supposed: Columns | None = None,
    moves: Columns | None = None,
    exceptions: Mapping[str, str] | None = None,
) -> Observations:
    """Rows whose predictors are complete, as numbers.

    `supposed` columns replace predictors, but leave each row in its group: a plot of land that is
    sown with another variety is still the same plot. A column that does nothing but name groups
    moves the row, and so do `moves`, where they name a fitted level.
    """
    supposed, predictors = supposed or {}, design.formula.columns(design.formula.predictors)
    ids = {**columns, **{name: x for name, x in supposed.items() if name not in predictors}}
    columns = {**columns, **supposed}
    groups = group_rows(design, columns, ids, rows, new_levels, moves, exceptions)
    X, offset = design.matrix(columns, rows), design.offset(columns, rows)
    return Observations(X, y, offset, groups, feeds=design.feeds)


def require_new_levels(new_levels: object) -> None:
    if not isinstance(new_levels, str) or new_levels not in NEW_LEVELS:
        raise InputError(
            f"new_levels={new_levels!r} is unknown. Choose from {listing(NEW_LEVELS)}."
        )


def predictor_columns(
    design: Design, table: pd.DataFrame, new_levels: str = "error"
) -> tuple[Columns, np.ndarray]:
    """The columns that a prediction reads, and which rows have all the values that it needs."""
    require_new_levels(new_levels)
    formula = design.formula
    wanted = formula.columns([*formula.predictors, *formula.offsets])
    if new_levels == "zero":  # A typical group has no slopes of its own.
        common = formula.columns([*replace(formula, groups=()).predictors, *formula.offsets])
        wanted = [x for x in wanted if x in common or match_column(x, list(table)) is not None]
    needed = pick_columns(table, wanted)
    names, absent = formula.columns(formula.grouped_by), absent_groups(design, table)
    if absent and new_levels == "error":
        raise InputError(
            f"The table has no column {absent[0]!r}, which names the groups. Its columns are "
            f"{listing(table, 20)}. {NEW_LEVEL_ADVICE}"
        )
    is_used = among(formula.used_columns)
    spare = [column for column in table if not is_used(column)]
    for name in absent:
        close = nearest_column(name, spare)
        for column in (x for x in spare if _names_groups(design, table[x], x == close)):
            raise InputError(
                f"The table has {column!r} but no column {name!r}, so no row would be in a fitted "
                f"group. If {column!r} names the groups, rename it. If not, leave it out."
            )
    columns = {**needed, **pick_columns(table, [name for name in names if name not in absent])}
    return columns, complete_rows(columns if new_levels == "error" else needed, len(table))


def _names_groups(design: Design, column: pd.Series, has_like_name: bool) -> bool:
    """Numbers match the ids of groups by chance, so they need a like name too."""
    found = set(map(label_text, column.dropna().drop_duplicates().astype(object)))
    known = found & {x for each in design.groupings for labels in each.labels for x in labels}
    is_text = pd.to_numeric(pd.Series(list(found), dtype=object), errors="coerce").isna().any()
    return bool(known or is_text) if has_like_name else is_text and 2 * len(known) > len(found)


def absent_groups(design: Design, table: pd.DataFrame) -> list[str]:
    """The columns that name groups, and that the table lacks."""
    names = design.formula.columns(design.formula.grouped_by)
    return [name for name in names if match_column(name, list(table)) is None]


def _read(
    text: str, data: Any, reserved: set[str], options: ReadOptions, others: Sequence[str]
) -> tuple[Formula, pd.DataFrame]:
    try:
        formula = parse_formula(text, _STAND_INS, reserved)
    except InputError:
        if isinstance(text, str):
            _suggest_backticks(text, list(read_columns(data, options, ())))
        raise
    named = [name for name in formula.columns(list(formula.factors)) if name not in _STAND_INS]
    named += others
    request = Request(options, named, keep_blank_rows=False, labels=declared_labels(formula))
    if has_dot(text):
        request = replace(
            request, wanted=None, check_width=partial(require_few_for_dot, len(named))
        )
    cells, conventions = read_cells(data, request)
    names = dict.fromkeys(column_names(cells))
    unmatched = any(match_column(name, names) is None for name in named)
    # Without backticks, dose-mg is a valid formula that takes mg away, so it is always refused.
    _suggest_backticks(text, [name for name in names if unmatched or "-" in name])
    spelling = {require_column(name, names): name for name in named}
    if has_dot(text):
        spoken_for = formula.columns([*formula.left, *formula.offsets, *formula.grouped_by])
        every = [spelling.get(name, name) for name in cells]
        dot = [name for name in every if name not in (*spoken_for, *others)]
        formula = parse_formula(text, dot, reserved)
    else:
        formula = replace(formula, dot=())
    check_terms(formula)
    return formula, type_columns(
        cells, conventions, [*formula.used_columns, *others], declared_labels(formula)
    )


def _suggest_backticks(text: str, names: Sequence[str]) -> None:
    bare = re.sub(r"`[^`]*`|Q\((['\"]).*?\1\)", "`", text)
    for name in sorted(names, key=len, reverse=True):
        plain = re.fullmatch(f"{WORD}*", name)
        if not plain and name in bare and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
            raise InputError(
                f"The column name {name!r} has spaces or signs in it. Put it in backticks, "
                f"`{name}`, and in a shell put the whole formula in single quotes."
            ) from None


def pick_columns(table: pd.DataFrame, names: Sequence[str]) -> Columns:
    """Columns under the names by which the formula knows them."""
    present = dict.fromkeys(table)
    return {name: table[require_column(name, present)] for name in names}


def complete_rows(columns: Columns, num_rows: int) -> np.ndarray:
    complete = np.ones(num_rows, dtype=bool)
    for column in columns.values():
        complete &= column.notna().to_numpy()
    return complete


def take_rows(columns: Columns, chosen: np.ndarray) -> Columns:
    # Truth values were objects while some were missing.
    parts = {name: x if chosen.all() else x[chosen] for name, x in columns.items()}
    return {name: x.infer_objects() if x.dtype == object else x for name, x in parts.items()}


def _announce_missing(
    columns: Columns, index: pd.Index, complete: np.ndarray, missing: str
) -> None:
    counts = {name: column.isna().sum() for name, column in columns.items()}
    where = ", ".join(f"{escaped(name)}: {count:,}" for name, count in counts.items() if count)
    if not complete.any():
        raise InputError(
            f"Every row has a missing value ({where}). Take the emptiest column out of the formula."
        )
    if missing != "drop":
        raise InputError(
            f"Values are missing ({where}) in {describe_rows(index[~complete])}. Fill them in, or "
            "give missing='drop' to leave those rows out."
        )
    logging.getLogger(__name__).warning(
        f"Dropped {(~complete).sum():,} of {len(index):,} rows with missing values ({where})."
    )
