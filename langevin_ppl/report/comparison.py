"""The plot and the report section that set point estimates beside a posterior."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import norm

from langevin_ppl.diagnostics.columns import Columns
from langevin_ppl.errors import InputError
from langevin_ppl.inference.results.comparison import Comparison
from langevin_ppl.report import posterior
from langevin_ppl.report.figures import COLOURS, ESTIMATES, POSTERIOR, panels, small_panel
from langevin_ppl.report.page import Block, Gallery, Page, Picture, Section

_PANELS, _FEW_PANELS = 12, 3
_CAPTION = (
    "The posterior is shaded. Each estimate is a vertical line, and its curve is the Gaussian with "
    "its standard error. Where the curve follows the shading, the estimate is enough."
)
_LEGEND_HEIGHT = 0.3


def _draw(panel: Axes, comparison: Comparison, name: str) -> dict[str, Any]:
    """One scalar's posterior and estimates. Returns what a legend would show."""
    row, diagnosis = comparison.table.loc[name], comparison.posterior.diagnosis
    position = list(diagnosis.table.index).index(name)
    draws = Columns.of(comparison.posterior.samples).after(diagnosis.burn_in)[position].ravel()
    labels = [label for label in comparison.labels if label != "laplace"]
    low, high = np.quantile(draws, [0.002, 0.998])
    counts, edges = np.histogram(draws, 40, (low, high))
    heights = counts / (len(draws) * np.diff(edges))
    handles: dict[str, Any] = {}
    handles["posterior"] = panel.stairs(heights, edges, fill=True, color=POSTERIOR, alpha=0.3)
    points = row[labels].dropna().to_numpy(float)
    ends = min(low, points.min(initial=low)), max(high, points.max(initial=high))
    margin = (ends[1] - ends[0]) / 10
    grid = np.linspace(ends[0] - margin, ends[1] + margin, 300)
    for number, label in enumerate(labels):
        colour = ESTIMATES.get(label, COLOURS[3 + number % (len(COLOURS) - 3)])
        style: Any = {"color": colour, "ls": "--" if number else "-"}
        if np.isfinite(row[label]):
            handles[label.upper()] = panel.axvline(row[label], linewidth=1.4, **style)
        if 0 < (error := row[f"{label}_width"] * row["sd"]) < np.inf:
            panel.plot(grid, norm.pdf(grid, row[label], error), linewidth=1, **style)
    panel.set_ylim(0, min(panel.get_ylim()[1], 2.5 * heights.max()))
    panel.set_yticks([])
    panel.spines["left"].set_visible(False)
    return handles


def plot_comparison(comparison: Comparison) -> Figure:
    """Each marginal posterior, with a line at every estimate and its Gaussian around it.

    With more than 12 scalars, those in which the estimate differs most are shown.
    """
    if not isinstance(comparison, Comparison):
        raise InputError(f"A {type(comparison).__name__} is not the result of compare_estimates.")
    if not comparison.labels:
        raise InputError(f"There is nothing to plot. {comparison.conclusion}")
    names = list(comparison._most_different(_PANELS).index)
    figure, axes = panels(names)
    handles: dict[str, Any] = {}
    for panel, name in zip(axes, names, strict=True):
        handles |= _draw(panel, comparison, name)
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
    picture = [Picture(plot_comparison(comparison), _CAPTION)] if comparison.labels else []
    return Section(
        "Point estimates against the posterior", [conclusion, *picture, *_plain(evidence)]
    )


def brief_section(comparison: Comparison) -> Section:
    """The conclusion and the few scalars that differ most, with the tables folded away."""
    *evidence, conclusion = comparison._blocks()
    figures = {}
    for name in comparison._most_different(_FEW_PANELS).index:
        figures[name], panel = small_panel(name, "", 1.9)
        figures[name].subplots_adjust(left=0.04)
        handles = _draw(panel, comparison, name)
        place: dict[str, Any] = {
            "loc": "lower right",
            "bbox_to_anchor": (1, 0.95),
            "ncols": len(handles),
        }
        panel.legend(handles.values(), handles, frameon=False, fontsize=8, **place)
    chosen = " These are the parameters that differ most." * (len(comparison.table) > len(figures))
    numbers = Section("The numbers", _plain(evidence), is_folded=True)
    blocks: list[Block] = [conclusion, Gallery(figures, _CAPTION + chosen), numbers]
    return Section("MAP against the posterior", blocks)


def _plain(blocks: Sequence[Block]) -> list[Block]:
    """With words for the headers of tables: "MAP shift" for map_shift."""

    def heading(name: str) -> str:
        words = [x.upper() if x in ("map", "mle", "sd", "se") else x for x in name.split("_")]
        return " ".join([words[0][0].upper() + words[0][1:], *words[1:]])

    return [x.rename(columns=heading) if isinstance(x, pd.DataFrame) else x for x in blocks]


def page(comparison: Comparison, interval: float = 0.9) -> Page:
    """The posterior's report, with the comparison after its summary."""
    whole = posterior.sampling_page(comparison.posterior, interval)
    return replace(whole, sections=[whole.sections[0], section(comparison), *whole.sections[1:]])
