"""Survival curves of a censored regression, over Kaplan and Meier's."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from langevin_ppl.diagnostics.intervals import tail_probabilities
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.results.strata import strata_of
from langevin_ppl.regression.results.survival import follow_up, kaplan_meier, lasting
from langevin_ppl.regression.results.variables import variables
from langevin_ppl.report.figures import COLOURS, label, small_panel
from langevin_ppl.report.regression_plots import name_curves

_DRAWS, _TIMES, _MOST_PANELS, _MOST_CURVES = 100, 30, 6, 4


def survival_figures(fit: RegressionFit, rows: np.ndarray, interval: float) -> dict[str, Figure]:
    """For these fitted rows together, and for those at each value of a predictor."""
    data, mixture = replace(fit._observations.take(rows), weights=None), fit._mixture()
    mixture, ends = mixture.thinned(_DRAWS), follow_up(data)[1]
    times = np.linspace(min(ends.min(), 0), ends.max(), _TIMES)
    shares = lasting(mixture, data, data.eta(mixture.sites), times)
    panels = {"": {"": np.ones(len(rows), bool)}}
    for name in variables(fit._design)[: _MOST_PANELS - 1]:
        strata = strata_of(fit._design, fit._table.iloc[rows], name, _MOST_CURVES)
        panels[name] = {each.label: each.rows for each in strata if each.rows.any()}
    figures = {}
    for name, masks in panels.items():
        figure, panel = small_panel(fit._design.formula.response, "share lasting longer")
        for colour, (text, mask) in zip(COLOURS, masks.items(), strict=False):
            curves, steps = shares[mask].mean(0), np.unique(np.append(times[0], ends[mask]))
            band = np.quantile(curves, tail_probabilities(interval), axis=0)
            panel.fill_between(times, *band, color=colour, alpha=0.25, lw=0)
            panel.plot(times, curves.mean(0), color=colour, lw=1.8, label=f" {label(text, 20)}")
            seen = kaplan_meier(data.take(mask), steps)
            panel.step(steps, seen, where="post", color=colour, lw=0.8)
        if name:
            name_curves(panel, list(masks), name)
        figures[f"survival by {name}" if name else "survival"] = figure
    return figures
