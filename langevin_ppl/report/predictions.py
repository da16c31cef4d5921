"""`plot_predictions`."""

import logging

import numpy as np
from matplotlib.figure import Figure

from langevin_ppl.errors import InputError
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.model.weights import sample_rows
from langevin_ppl.regression.results.curves import curve_of
from langevin_ppl.regression.results.prediction import require_kind
from langevin_ppl.regression.results.strata import strata_of
from langevin_ppl.regression.results.variables import find_variable
from langevin_ppl.report.figures import COLOURS
from langevin_ppl.report.regression_plots import plot_curves

# Pictures cost rows times draws, so they use a random sample of each.
_ROWS, _DRAWS, _MOST_CURVES = 2_000, 400, 36


def drawn_rows(fit: RegressionFit) -> np.ndarray:
    return sample_rows(fit._observations, _ROWS, np.random.default_rng(0))


def plot_predictions(
    fit: RegressionFit, x: str, by: str | None = None, *, interval: float = 0.9, kind: str = "mean"
) -> Figure:
    """The expected response along the column `x`, averaged over the other predictors.

    Dots are the data, adjusted for the other terms.

    Args:
        by: Another predictor, or a column of groups, for a curve at each of its values. A
            measurement is shown at its 10th, 50th and 90th percentile.
        kind: A parameter that has a formula, such as "sigma", to draw in place of the mean.
    """
    if not isinstance(fit, RegressionFit):
        raise InputError(f"A {type(fit).__name__} has no predictors. Give the result of regress.")
    if len(fit.levels) > len(COLOURS):
        raise InputError(f"The response has too many levels to plot: the most is {len(COLOURS)}.")
    design, whole, rows = fit._design, fit._table, drawn_rows(fit)
    x, table = find_variable(design, x), whole.iloc[rows]
    mixture, data = fit._mixture().thinned(_DRAWS), fit._observations.take(rows)
    outcome = design.formula.response if fit._family.support.labels is None else "probability"
    if kind != "mean":
        require_kind(fit._family, kind)
        outcome = kind
    if by is None:
        curves = {"": curve_of(design, mixture, data, table, x, interval, None, kind)}
        return plot_curves(curves, "", outcome, fit.levels)
    groups, by = design.formula.columns(design.formula.grouped_by), find_variable(design, by)
    if by == x:
        raise InputError(f"{x!r} is on the axis already. Give another column as by.")
    curves, strata = {}, strata_of(design, table, by, _MOST_CURVES)
    if len(strata) == _MOST_CURVES < (count := whole[by].nunique()):
        logging.getLogger(__name__).warning(
            f"Of the {count:,} values of {by!r}, the {_MOST_CURVES} commonest are drawn."
        )
    for each in strata:
        # A group may lie within another, so no other rows can be put into it.
        own = (data.take(each.rows), table[each.rows]) if by in groups else (data, table)
        stratum = None if by in groups else each
        curves[each.label] = curve_of(design, mixture, *own, x, interval, stratum, kind)
    return plot_curves(curves, by, outcome, fit.levels)
