"""The plot and the report section that set point estimates beside a posterior."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

from langevin_ppl.diagnostics.columns import scalar_columns
from langevin_ppl.errors import InputError
from langevin_ppl.inference.results.comparison import Comparison
from langevin_ppl.report import posterior
from langevin_ppl.report.figures import COLOURS, GUIDE, panels
from langevin_ppl.report.page import Page, Picture, Section

_PANELS = 12
_LEGEND_HEIGHT = 0.3


def plot_comparison(comparison: Comparison) -> Figure:
    """Each marginal posterior, with a line at every estimate and its Gaussian around it.

    With more than 12 scalars, those in which the estimate differs most are shown.
    """
    if not isinstance(comparison, Comparison):
        raise InputError(f"A {type(comparison).__name__} is not the result of compare_estimates.")
    table = comparison._most_different(_PANELS)
    names = list(comparison.posterior.diagnosis.table.index)
    columns = scalar_columns(comparison.posterior.samples)[1]
    figure, axes = panels(list(table.index))
    labels = [label for label in comparison.labels if label != "laplace"]
    handles: dict[str, Any] = {}
    for panel, (name, row) in zip(axes, table.iterrows(), strict=True):
        draws = columns[:, comparison.posterior.diagnosis.burn_in :, names.index(name)].ravel()
        low, high = np.quantile(draws, [0.002, 0.998])
        counts, edges = np.histogram(draws, 40, (low, high))
        heights = counts / (len(draws) * np.diff(edges))
        handles["posterior"] = panel.stairs(heights, edges, fill=True, color=GUIDE, alpha=0.4)
        points = row[labels].dropna().to_numpy(float)
        ends = min(low, points.min(initial=low)), max(high, points.max(initial=high))
        margin = (ends[1] - ends[0]) / 10
        grid = np.linspace(ends[0] - margin, ends[1] + margin, 300)
        for number, label in enumerate(labels):
            style: Any = {"color": COLOURS[number % len(COLOURS)], "ls": "--" if number else "-"}
            if np.isfinite(row[label]):
                handles[label.upper()] = panel.axvline(row[label], linewidth=1.4, **style)
            if 0 < (error := row[f"{label}_width"] * row["sd"]) < np.inf:
                panel.plot(grid, norm.pdf(grid, row[label], error), linewidth=1, **style)
        panel.set_ylim(0, min(panel.get_ylim()[1], 2.5 * heights.max()))
        panel.set_yticks([])
        panel.spines["left"].set_visible(False)
    height = figure.get_figheight()
    figure.set_figheight(height + _LEGEND_HEIGHT)
    for panel in axes:
        panel.set_position(
            np.multiply(panel.get_position().bounds, [1, height / figure.get_figheight()] * 2)
        )
    figure.legend(
        handles.values(), handles, loc="upper center", ncols=len(handles), frameon=False, fontsize=9
    )
    return figure


def section(comparison: Comparison) -> Section:
    """The conclusion first, then the picture and the tables."""
    *evidence, conclusion = comparison._blocks()
    caption = (
        "The posterior in grey. Each estimate is a vertical line, and its curve is the Gaussian "
        "with its standard error. Where the curve follows the grey, the estimate is enough."
    )
    picture = Picture(plot_comparison(comparison), caption)
    return Section("Point estimates against the posterior", [conclusion, picture, *evidence])


def page(comparison: Comparison) -> Page:
    """The posterior's report, with the comparison after its summary."""
    whole = posterior.page(comparison.posterior)
    return replace(whole, sections=[whole.sections[0], section(comparison), *whole.sections[1:]])
