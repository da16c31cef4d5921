"""Predict the rows of a table, a block at a time and each in its place."""

import logging
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.density.seeds import require_seed
from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.memory import require_memory
from langevin_ppl.regression.formula.design import Columns, Design, blocks
from langevin_ppl.regression.formula.evaluation import as_days, as_numbers, evaluate
from langevin_ppl.regression.formula.expressions import Call, Column, walk
from langevin_ppl.regression.formula.responses import CENSORING, tally_of
from langevin_ppl.regression.formula.smooth_design import inputs_of, smooths_of
from langevin_ppl.regression.model.additions import Arrays, read_conditions, read_outcome
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.observations import (
    absent_groups,
    as_rows,
    complete_rows,
    pick_columns,
    predictor_columns,
    take_rows,
)
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.tables.names import FILE_ROW, describe_rows, listing, match_column


def rows_of(
    design: Design,
    family: Family,
    table: pd.DataFrame,
    new_levels: str,
    *,
    with_y: bool = False,
    supposed: Columns | None = None,
    moves: Columns | None = None,
    exceptions: Mapping[str, str] | None = None,
) -> Iterator[tuple[np.ndarray, Observations]]:
    """Blocks of the rows that can be predicted: their positions in `table`, and their numbers.

    The last options are as in `as_rows`.
    """
    (columns, complete), supposed = predictor_columns(design, table, new_levels), supposed or {}
    complete = within_splines(design, {**columns, **supposed}, complete, table.index)
    y, additions = _responses(design, family, table, with_y, supposed)
    trials = trials_of(design, family, table)
    for block in blocks(len(table), len(design.names)):
        if (chosen := complete[block]).any():
            part, changes, moved = (
                take_rows({name: x.iloc[block] for name, x in each.items()}, chosen)
                for each in (columns, supposed, moves or {})
            )
            positions = block.start + np.flatnonzero(chosen)
            data = as_rows(
                design,
                part,
                table.index[positions],
                y[positions],
                new_levels,
                changes,
                moved,
                exceptions,
            )
            own = {key: x[positions] for key, x in additions.items()}
            data = replace(
                data, trials=None if trials is None else trials[positions], additions=own
            )
            yield positions, data


def predict_table(
    design: Design,
    mixture: Mixture,
    table: pd.DataFrame,
    tails: np.ndarray,
    new_levels: str = "error",
) -> pd.DataFrame:
    """A row of predictions for each row of `table`, empty where a predictor is missing."""
    values = np.full((len(table), len(mixture.columns) + 3), np.nan)
    for positions, data in rows_of(design, mixture.family, table, new_levels, with_y=True):
        values[positions] = mixture.predict(data, tails)
    note_absent_groups(design, table, new_levels)
    has_y = _has(table, _outcome_columns(design))
    return mixture.as_table(values, table.index, has_y).set_axis(table.index)


def note_absent_groups(design: Design, table: pd.DataFrame, new_levels: str) -> None:
    """Leaving a column out may be deliberate, so this is no warning."""
    if new_levels in ("sample", "zero") and (absent := absent_groups(design, table)):
        logging.getLogger(__name__).warning(
            f"The table has no column {listing(absent)}, so its rows are predicted for one "
            f"{'new' if new_levels == 'sample' else 'typical'} group."
        )


def note_renumbering(source: Source | None, num_dropped: int) -> None:
    """pandas assigns by index, so predictions numbered from 0 would land in the wrong rows."""
    if source is None:
        lines_up = not num_dropped
    else:
        rows, is_whole = source.rows, bool(source.kept.all())
        lines_up = is_whole and (rows.name == FILE_ROW or rows.equals(pd.RangeIndex(len(rows))))
    if not lines_up:
        logging.getLogger(__name__).warning(
            "These are the fitted rows, numbered from 0, and do not line up with the rows of the "
            "table. For predictions that do, give predict the table."
        )


def require_kind(family: Family, kind: object, *others: str) -> None:
    kinds = ["mean", "link", *others, *family.form.modelled]
    if kind == "link" and family.levels and not others:
        raise InputError(f"Averages of the {family.name} family are of its probabilities only.")
    if not isinstance(kind, str) or kind not in kinds:
        raise InputError(f"kind={kind!r} is unknown. Choose from {listing(kinds, 9)}.")


def draws_for(
    mixture: Mixture,
    parts: Iterable[tuple[np.ndarray, Observations]],
    num_rows: int,
    kind: str,
    seed: Any,
) -> np.ndarray:
    """`[draw, row, ...]` for the rows in `parts`, as `rows_of` gives them, and NaN for the rest."""
    family, rng = mixture.family, np.random.default_rng(require_seed(seed))
    last = {"mean": len(family.levels), "link": family.num_sets * family.has_eta_by_level}
    require_kind(family, kind, "response")
    shape = (mixture.num_draws, num_rows, *[last.get(kind, 0)] * bool(last.get(kind)))
    require_memory(
        8 * math.prod(shape),
        f"Keeping {shape[0]:,} draws for each of {num_rows:,} rows",
        "Give the rows a part at a time, or use predict or effects, which keep only summaries.",
    )
    draws = np.full(shape, np.nan)
    for positions, data in parts:
        if kind == "response" and data.trials is not None and np.isnan(data.trials).any():
            raise InputError(
                "A new number of successes needs the number of trials, which some rows lack. Add "
                "the columns that the response names, or use kind='mean' for probabilities."
            )
        for block, eta in mixture.linear_predictors(data):
            eta = mixture.on_one_turn(eta)
            with np.errstate(over="ignore"):
                if kind == "response":
                    values = mixture.simulate(data.take(block), eta, rng)
                else:
                    values = mixture.values(data.take(block), eta, kind)
            draws[:, positions[block]] = values.swapaxes(0, 1).reshape(shape[0], -1, *shape[2:])
    return draws


def _has(table: pd.DataFrame, names: Sequence[str]) -> bool:
    return all(match_column(name, list(table)) is not None for name in names)


def _where_known(
    table: pd.DataFrame, names: Sequence[str], read: Callable[[Columns, pd.Index], Any]
) -> np.ndarray:
    """A number from the named columns for each row, or NaN where any is blank or absent."""
    values = np.full(len(table), np.nan)
    if _has(table, names):
        # The row numbers stand in for columns, of which a constant needs none.
        columns = pick_columns(table, names) or {"": table.index.to_series()}
        if (known := complete_rows(columns, len(table))).any():
            values[known] = read(take_rows(columns, known), table.index[known])
    return values


def _outcome_columns(design: Design) -> list[str]:
    formula = design.formula
    censoring = (x for key, x in formula.additions.items() if key in CENSORING)
    return formula.columns([formula.response, *censoring])


def _responses(
    design: Design, family: Family, table: pd.DataFrame, with_y: bool, supposed: Columns
) -> tuple[np.ndarray, Arrays]:
    """The response of each row or NaN, and the additions that go with it."""
    formula, y, names = design.formula, np.full(len(table), np.nan), _outcome_columns(design)
    columns = pick_columns(table, [x for x in formula.columns(formula.left) if _has(table, [x])])
    additions = read_conditions(design, family, {**columns, **supposed}, table.index)
    if with_y and _has(table, names):
        needed = {x: columns[x] for x in names if x not in formula.optional_columns}
        known = (
            complete_rows(needed, len(table))
            & table[[columns[x].name for x in names]].notna().any(axis=1).to_numpy()
        )
        if known.any():
            y[known], censoring = read_outcome(
                design, family, take_rows(columns, known), table.index[known]
            )
            for key, values in censoring.items():
                additions[key] = np.zeros(len(table), values.dtype)
                additions[key][known] = values
    return y, additions


def trials_of(design: Design, family: Family, table: pd.DataFrame) -> np.ndarray | None:
    if not family.support.has_trials:
        return None
    tally = tally_of(design.formula.factors[design.formula.response])
    names = [x.name for x in walk(tally and tally.trials) if isinstance(x, Column)]
    return _where_known(table, names, partial(family.support.trials, design))


def spline_ranges(design: Design) -> Iterator[tuple[Call, float, float]]:
    """Each spline that has no value beyond its fitted range, with the ends of that range."""
    for name in design.formula.predictors:
        for node in walk(design.formula.factors[name]):
            if isinstance(node, Call) and "lower_bound" in (
                state := design.states.get(node.text, {})
            ):
                default = "raise" if node.function == "bs" else "extend"
                if node.keywords.get("extrapolation", default) in ("raise", "na"):
                    yield node, state["lower_bound"], state["upper_bound"]


def _ranges(
    design: Design, columns: Columns, rows: pd.Index
) -> Iterator[tuple[str, np.ndarray, float, float, str]]:
    """Each term that has values only in a range: its input, that range, and the remedy."""
    for call, low, high in spline_ranges(design):
        if all(node.name in columns for node in walk(call) if isinstance(node, Column)):
            inner = as_days(evaluate(call.arguments[0], columns, design.states), design.states)
            remedy = "fit it with a wider lower_bound and upper_bound, or use cr(...)"
            yield call.text, as_numbers(inner, call.text, rows), low, high, remedy
    for term, basis in {x.term: x.basis for x in smooths_of(design) if x.term.kind == "gp"}.items():
        for x, (low, high) in zip(
            inputs_of(term, design, columns, rows).T, basis.reach.T, strict=True
        ):
            yield term.name, x, low, high, "use s(...), which goes on in a straight line"


def within_splines(
    design: Design, columns: Columns, complete: np.ndarray, rows: pd.Index
) -> np.ndarray:
    """The `complete` rows, less those outside the range of a term, which get a warning."""
    if not complete.any():
        return complete
    rows, inside = rows[complete], np.ones(complete.sum(), bool)
    for name, values, low, high, remedy in _ranges(design, take_rows(columns, complete), rows):
        if (outside := inside & ((values < low) | (values > high))).any():
            warnings.warn(
                f"No prediction for {describe_rows(rows[outside])}: {name!r} was fitted from "
                f"{low:g} to {high:g}, and has no value at {values[outside][0]:g}. To go beyond, "
                f"{remedy}.",
                LangevinWarning,
                stacklevel=5,
            )
            inside &= ~outside
    complete = complete.copy()
    complete[complete] = inside
    return complete
