"""Run the checks that can fail for a family."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.evaluation import holds_labels
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.weights import sample_rows
from langevin_ppl.regression.results.checks import mean, shares, spread
from langevin_ppl.regression.results.checks.case import MOST_PREDICTORS, Case, Labelled
from langevin_ppl.regression.results.model_checks import Fault, Misfit, ModelChecks
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.regression.results.survival import is_right_censored
from langevin_ppl.regression.results.variables import category_values, variables
from langevin_ppl.tables.columns import holds_dates, label_text

_ROWS, _FEWEST_SPARE_ROWS = 10_000, 12
_CHECKS: dict[Fault, Callable[[Case], Misfit | None]] = {
    "influential_rows": mean.influential_rows,
    "overdispersion": spread.overdispersion,
    "excess_zeros": shares.excess_zeros,
    "unequal_zeros": shares.unequal_zeros,
    "survival_curve": shares.survival_curve,
    "missing_curve": mean.missing_curve,
    "varying_slope": mean.varying_slope,
    "wrong_shares": shares.wrong_shares,
    "unequal_spread": spread.unequal_spread,
    "skew": spread.skew,
    "heavy_tails": spread.heavy_tails,
}


def _predictors(
    design: Design, data: Observations, table: pd.DataFrame | None
) -> tuple[dict[str, np.ndarray], dict[str, Labelled]]:
    """Those with three or more values to bend along, and the others with the groupings."""
    if table is None:  # An early saved fit has only its design.
        singles = [names[0] for names in design.terms.values() if len(names) == 1]
        columns = {name: pd.Series(data.X[:, design.names.index(name)]) for name in singles}
    else:
        columns = {name: table[name] for name in variables(design)}
    numbers, categories = {}, {}
    for name, column in list(columns.items())[:MOST_PREDICTORS]:
        is_labels = table is not None and category_values(design, name, column) is not None
        if is_labels or holds_labels(column) or column.nunique() < 3:
            codes, labels = pd.factorize(column)
            categories[name] = Labelled(codes, list(map(label_text, labels)))
        else:
            numbers[name] = (column.astype("int64") if holds_dates(column) else column).to_numpy(
                float
            )
    for grouping, rows in zip(design.groupings, data.groups, strict=False):
        categories[grouping.name] = Labelled(rows.codes, list(grouping.levels))
    return numbers, {name: each for name, each in categories.items() if each.codes.any()}


def _able_to_fail(case: Case) -> set[str]:
    family, data = case.mixture.family, case.sample
    wanted = {"influential_rows", *["missing_curve"] * bool(case.numbers), *family.remedies}
    wanted |= {"varying_slope"} if any(mean.common_slopes(case)) else set()
    most = 1 if family.support.is_binary else np.inf if data.trials is None else data.trials.max()
    is_yes_or_no = case.counts_events or most <= 1
    if is_yes_or_no:
        wanted -= {"overdispersion", "excess_zeros"}
    # With a coefficient for each kind of row, these reproduce every share whatever the data.
    is_free = is_yes_or_no or family.support.has_trials or family.has_eta_by_level
    is_saturated = not data.groups and len(np.unique(data.X, axis=0)) <= data.X.shape[1]
    if family.support.is_discrete and not (is_free and is_saturated):
        wanted.add("wrong_shares")
    if family.noise and family.noise not in (*family.auxiliary, *family.form.modelled):
        wanted.add("overdispersion")  # Of known errors.
    if data.additions:  # These count rows, and need each one seen whole.
        wanted -= {"excess_zeros", "unequal_zeros", "wrong_shares"}
    if not (case.numbers or case.categories):
        wanted.discard("unequal_zeros")
    wanted.discard("survival_curve")
    is_time = "censored" in data.additions and not family.support.is_discrete
    wanted |= {"survival_curve"} if is_time and is_right_censored(data) else set()
    return wanted


@np.errstate(all="ignore")
def check_model(
    design: Design, mixture: Mixture, data: Observations, labels: pd.Index, table: Any
) -> ModelChecks:
    """The checks of a fit. `table` has the fitted rows' predictors as they were read, if known."""
    if data.counts.sum() - data.X.shape[1] < _FEWEST_SPARE_ROWS:
        return ModelChecks(notes=("There are too few rows for the terms to show a fault.",))
    if not all(np.isfinite(draws).all() for draws in mixture.sites.values()):
        return ModelChecks(notes=("The draws are not all finite.",))
    rng = np.random.default_rng(0)
    rows = sample_rows(data, _ROWS, rng)
    sample = replace(data.take(rows), weights=None)
    numbers, categories = _predictors(design, sample, None if table is None else table.iloc[rows])
    case = Case(design, mixture, data, labels, sample, numbers, categories, rng)
    wanted, found = _able_to_fail(case), dict[Fault, Misfit | None]()
    for fault in (x for x in _CHECKS if x in wanted):
        # Any fault of more exact name also makes the shares wrong.
        if fault != "wrong_shares" or not any(list(found.values())[1:]):
            found[fault] = _CHECKS[fault](case)
    if len(found) < 2 and not any(found.values()):
        return ModelChecks(notes=("The terms can fit any shares, so no fault could show.",))
    notes = ["The counts are all 0 or 1, so only their mean was checked."] * case.counts_events
    if len(rows) < data.counts.sum():
        notes.append(f"All checks but that of influence used {len(rows):,} random rows.")
    if len(variables(design)) > MOST_PREDICTORS:
        notes.append(f"Only the first {MOST_PREDICTORS} predictors were looked along.")
    return ModelChecks(tuple(filter(None, found.values())), tuple(found), tuple(notes))
