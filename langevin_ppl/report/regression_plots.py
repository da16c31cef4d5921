"""The pictures of a regression report. Each is one small panel, so that they reflow on a phone."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from scipy import special

from langevin_ppl.diagnostics.intervals import percent, tail_probabilities
from langevin_ppl.regression.results.criticism import Criticism
from langevin_ppl.regression.results.curves import Curve
from langevin_ppl.report.figures import COLOURS, DATA, GUIDE, POSTERIOR, label, panels, small_panel

_REPLICATES_DRAWN = 30
_PALE = COLOURS[4]


def _legend(panel: Axes, **options: Any) -> None:
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 0.97), "ncols": 4}
    panel.legend(frameon=False, fontsize=8, handlelength=1.2, columnspacing=0.9, **place | options)


def _dots(count: int) -> dict[str, Any]:
    size, alpha = (4, 0.8) if count < 60 else (2.8, 0.45) if count < 600 else (2, 0.3)
    return {"marker": "o", "linestyle": "", "color": DATA, "ms": size, "mew": 0, "alpha": alpha}


def _name_places(panel: Axes, names: Any) -> None:
    texts = [label(name, 12) for name in names]
    is_crowded = len(texts) * max(map(len, texts)) > 36
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    panel.set_xticks(range(len(texts)), texts, **(slant if is_crowded else {}))
    panel.set_xlim(-0.6, len(texts) - 0.4)
    if is_crowded:
        panel.tick_params("x", labelsize=7.5 if len(texts) < 14 else 6)
        panel.figure.subplots_adjust(bottom=0.22 + 0.013 * max(map(len, texts)))


def plot_curves(curves: Mapping[str, Curve], by: str, outcome: str, levels: list[str]) -> Figure:
    """The expected response along one predictor among the data, for each value of `by`.

    Curves that colours cannot tell apart get a panel each.
    """
    first = next(iter(curves.values()))
    if len(curves) == 1 or (len(curves) <= len(COLOURS) and not levels):
        figure, panel = small_panel(first.variable, outcome)
        names = levels or list(curves)
        _draw_curves(panel, list(curves.values()), names)
        if len(names) > 1:
            name_curves(panel, names, "" if levels else by)
        return figure
    right = 0.85 if levels else 0.98  # Room for a legend.
    figure, axes = panels([f"{by} = {name}" for name in curves], label(first.variable), right)
    for panel, curve in zip(axes, curves.values(), strict=True):
        _draw_curves(panel, [curve], levels or [""])
    x_ends, y_ends = np.transpose([(x.get_xlim(), x.get_ylim()) for x in axes], (1, 0, 2))
    for panel in axes:
        panel.set(xlim=(x_ends.min(), x_ends.max()), ylim=(y_ends.min(), y_ends.max()))
    figure.supylabel(label(outcome), x=0.003, fontsize=9)
    if levels:
        figure.legend(*axes[0].get_legend_handles_labels(), loc="right", frameon=False, fontsize=8)
    return figure


def name_curves(panel: Axes, names: list[str], title: str) -> None:
    """A legend above the panel, which grows to make room."""
    columns = max(min(44 // (max(len(label(x, 20)) for x in names) + 5), 4), 1)
    figure: Any = panel.figure
    height, extra = figure.get_figheight(), 0.17 * (-(-len(names) // columns) + bool(title))
    figure.set_figheight(height + extra)
    bottom = figure.subplotpars.bottom * height / (height + extra)
    figure.subplots_adjust(bottom=bottom, top=(height - 0.15) / (height + extra))
    _legend(panel, ncols=columns, title=label(title), title_fontsize=8, labelspacing=0.2)


def _draw_curves(panel: Axes, curves: list[Curve], names: list[str]) -> None:
    lines = [(curve, at) for curve in curves for at in range(curve.mean.shape[1])]
    count, rng = len(lines), np.random.default_rng(0)
    for number, (curve, at) in enumerate(lines):
        colour = COLOURS[number % len(COLOURS)]
        mean, lower, upper, y = (x[:, at] for x in (curve.mean, curve.lower, curve.upper, curve.y))
        dots = _dots(sum(len(x.y) for x in curves))
        dots["color"] = colour if count > 1 else DATA
        # Matplotlib leaves a name that starts with _ out of a legend.
        name = re.sub("^_", " _", label(names[number], 20))
        if curve.labels:
            half, shift = 0.36 / count, 0.72 * (number - (count - 1) / 2) / count
            jitter = 0.7 * rng.uniform(-half, half, len(y)) * (len(y) > len(mean))
            places = curve.grid + shift
            panel.plot(curve.x + shift + jitter, y, **dots)
            panel.bar(places, upper - lower, 2 * half, lower, color=colour, alpha=0.3, zorder=3)
            panel.hlines(mean, places - half, places + half, colour, lw=1.8, zorder=4, label=name)
            panel.use_sticky_edges = False
        else:
            panel.plot(curve.x, y, **dots)
            panel.fill_between(curve.grid, lower, upper, color=colour, alpha=0.3, lw=0, zorder=3)
            panel.plot(curve.grid, mean, color=colour, linewidth=1.8, zorder=4, label=name)
    if curves[0].labels:
        _name_places(panel, curves[0].labels)
    elif curves[0].grid.dtype.kind == "M":
        panel.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def plot_term(term: str, rows: pd.DataFrame) -> Figure:
    """The columns of one term on one axis that includes zero, from their five `quantiles`."""
    height = 0.24 * len(rows) + 0.62
    figure, panel = small_panel("", "", height)
    names = [label(name, 18) for name in rows.index]
    left = 0.06 + 0.019 * max(map(len, names))
    figure.subplots_adjust(left, 0.28 / height, 0.95, 1 - 0.3 / height)
    figure.text(0.02, 1 - 0.2 / height, label(term, 44), fontsize=9.5, weight="bold")
    lower, low, middle, high, upper = rows.to_numpy().T
    places = np.arange(len(rows))
    panel.axvline(0, color=GUIDE, linewidth=1)
    panel.hlines(places, lower, upper, POSTERIOR, linewidth=1.5)
    panel.hlines(places, low, high, POSTERIOR, linewidth=5)
    panel.plot(middle, places, "o", color="white", mec=POSTERIOR, ms=5)
    panel.set(yticks=places, yticklabels=names, ylim=(len(rows) - 0.4, -0.6))
    panel.tick_params("y", length=0)
    panel.xaxis.set_major_formatter("{x:.6g}")
    panel.spines["left"].set_visible(False)
    return figure


def plot_replicates(
    criticism: Criticism, response: str, levels: list[str], interval: float
) -> Figure:
    """The distribution of the response, among those of data simulated from the fit."""
    y, replicates = criticism.y, criticism.replicates
    figure, panel = small_panel(response, "share of rows")
    if levels:
        places = np.arange(len(levels))
        shares = np.array([np.mean(replicates == place, axis=0) for place in places])
        ends = np.quantile(shares, tail_probabilities(interval), axis=1)
        panel.vlines(
            places,
            ends[0],
            ends[1],
            _PALE,
            linewidth=7,
            label=f"{percent(interval)} of simulations",
        )
        panel.plot(places, [np.mean(y == place) for place in places], **_dots(1), label="data")
        _name_places(panel, levels)
        panel.set_ylim(bottom=0)
    else:
        edges, step = _bin_edges(y), replicates.shape[1] // _REPLICATES_DRAWN
        for number, copy in enumerate(replicates.T[::step]):
            shares, text = np.histogram(copy, edges)[0] / len(y), "" if number else "simulations"
            panel.stairs(shares, edges, color=_PALE, alpha=0.35, label=text)
        shares = np.histogram(y, edges)[0] / len(y)
        panel.stairs(shares, edges, color=DATA, linewidth=1.6, label="data")
    _legend(panel)
    return figure


def _bin_edges(y: np.ndarray) -> np.ndarray:
    low, high = np.quantile(y, [0.002, 0.998])
    if (y == np.floor(y)).all() and low >= 0 and high < 200:
        width = np.ceil((high + 2) / 30)
        return np.arange(-0.5, 1.15 * high + 2 * width, width)
    margin = 0.15 * (high - low) or 1
    return np.linspace(low - margin, high + margin, 26)


def plot_residuals(residuals: np.ndarray, x: np.ndarray, name: str) -> Figure:
    """Quantile residuals along `x`, with their mean in each tenth of the rows."""
    figure, panel = small_panel(name, "residual")
    panel.plot(x, residuals, **_dots(len(x)))
    for level, style in ((0, "-"), (-2, ":"), (2, ":")):
        panel.axhline(level, color=GUIDE, linewidth=1, linestyle=style)
    tenths = np.array_split(np.argsort(x, kind="stable"), np.clip(len(x) // 12, 1, 10))
    means = [(np.median(x[rows]), residuals[rows].mean()) for rows in tenths]
    panel.plot(*np.transpose(means), color=POSTERIOR, linewidth=2, label="running mean")
    _legend(panel)
    return figure


def plot_normal_quantiles(residuals: np.ndarray) -> Figure:
    count = len(residuals)
    figure, panel = small_panel("as the model expects", "sorted residuals")
    panel.plot(special.ndtri((np.arange(count) + 0.5) / count), np.sort(residuals), **_dots(count))
    panel.axline((0, 0), slope=1, color=POSTERIOR, linewidth=1.5)
    return figure
