"""The pictures of a regression report."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.results.criticism import Criticism
from langevin_ppl.report.figures import ALERT, COLOURS, GUIDE, NotebookFigure, label

MOST_TERMS = 30
_REPLICATES_DRAWN = 40
_LEGEND = {"frameon": False, "fontsize": 8.5}
_LEGEND_ABOVE = {**_LEGEND, "loc": "lower right", "bbox_to_anchor": (1, 0.98), "ncols": 2}


def _pair(*labels: tuple[str, str]) -> tuple[Figure, list[Axes]]:
    figure = NotebookFigure(figsize=(10, 3.3), facecolor="white")
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.16, top=0.91, wspace=0.22)
    axes = list(figure.subplots(1, 2))
    for panel, (across, up) in zip(axes, labels, strict=True):
        panel.set_xlabel(across, fontsize=9)
        panel.set_ylabel(up, fontsize=9)
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_coefficients(fit: RegressionFit) -> Figure:
    """Each term's 50% and 90% interval, MAP and MLE, on an axis of its own that includes zero."""
    table, half = fit.summary().loc[fit.terms], fit.summary(interval=0.5)
    clearest = np.argsort(-np.abs(table["mean"] / table["sd"]).to_numpy())[:MOST_TERMS]
    table = table.iloc[np.sort(clearest)]
    height = 0.52 * len(table) + 0.7
    figure = NotebookFigure(figsize=(10, height), facecolor="white")
    figure.subplots_adjust(0.28, 0.3 / height, 0.97, 1 - 0.4 / height, hspace=0.85)
    axes = figure.subplots(len(table), squeeze=False)[:, 0]
    for panel, (name, row) in zip(axes, table.iterrows(), strict=True):
        panel.axvline(0, color=GUIDE, linewidth=1)
        for ends, width, text in ((row, 1.5, "90%"), (half.loc[name], 5, "50%")):
            panel.hlines(0, ends["lower"], ends["upper"], COLOURS[0], linewidth=width, label=text)
        panel.plot(row["mean"], 0, "o", color="white", mec=COLOURS[0], ms=5, label="mean")
        panel.plot(row["map"], 0.65, "v", color=COLOURS[1], ms=5, label="MAP")
        panel.plot(row["mle"], -0.6, "^", color=COLOURS[2], ms=5, label="MLE")
        panel.set_ylim(-1.1, 1.1)
        panel.set_yticks([0], [label(name)])
        panel.tick_params("y", length=0, labelsize=9, pad=8)
        panel.tick_params("x", length=2, labelsize=7.5, pad=1, colors="#555555")
        panel.locator_params("x", nbins=6)
        panel.xaxis.set_major_formatter("{x:.6g}")
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.spines["bottom"].set_color("#cccccc")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="upper right", ncols=5, **_LEGEND)
    return figure


def plot_predictive_check(criticism: Criticism, response: str) -> Figure:
    """The data among its replicates: as a whole, and within groups of like fitted values."""
    y, replicates, name = criticism.y, criticism.replicates, label(response)
    is_binary = criticism.support.is_binary
    figure, (whole, grouped) = _pair(
        (f"mean of {name}", "replicates") if is_binary else (name, "share of rows"),
        ("fitted mean, by tenths of the rows", f"mean of {name}"),
    )
    if is_binary:
        whole.hist(replicates.mean(axis=0), 15, color=COLOURS[4], label="replicates")
        whole.axvline(y.mean(), color="black", label="data")
    else:
        edges = _bin_edges(y)
        step = replicates.shape[1] // _REPLICATES_DRAWN
        for number, copy in enumerate(replicates.T[::step]):
            shares, text = np.histogram(copy, edges)[0] / len(y), "" if number else "replicates"
            whole.stairs(shares, edges, color=COLOURS[4], alpha=0.35, label=text)
        shares = np.histogram(y, edges)[0] / len(y)
        whole.stairs(shares, edges, color="black", linewidth=1.6, label="data")
    whole.legend(**_LEGEND_ABOVE)
    groups = np.array_split(np.argsort(criticism.fitted, kind="stable"), min(10, len(y)))
    across = [criticism.fitted[rows].mean() for rows in groups]
    low, high = np.quantile(
        [replicates[rows].mean(axis=0) for rows in groups], [0.05, 0.95], axis=1
    )
    grouped.vlines(across, low, high, COLOURS[4], linewidth=5, label="90% of replicates")
    grouped.plot(across, [y[rows].mean() for rows in groups], "o", color="k", ms=3.5, label="data")
    grouped.legend(**_LEGEND_ABOVE)
    return figure


def _bin_edges(y: np.ndarray) -> np.ndarray:
    low, high = np.quantile(y, [0.002, 0.998])
    if (y == np.floor(y)).all() and low >= 0 and high < 200:
        width = np.ceil((high + 2) / 30)
        return np.arange(-0.5, 1.15 * high + 2 * width, width)
    margin = 0.15 * (high - low) or 1
    return np.linspace(low - margin, high + margin, 26)


def plot_residuals(criticism: Criticism) -> Figure:
    """Quantile residuals against the fitted mean, and against Normal quantiles."""
    residuals, count = criticism.residuals, len(criticism.y)
    figure, (scatter, normal) = _pair(
        ("fitted mean", "quantile residual"), ("Normal quantile", "sorted residual")
    )
    alpha = 0.7 if count < 1000 else 0.3
    dots: dict[str, Any] = {"color": COLOURS[0], "ms": 3.5, "mew": 0, "alpha": alpha}
    scatter.plot(criticism.fitted, residuals, "o", **dots)
    for level, style in ((0, "-"), (-2, ":"), (2, ":")):
        scatter.axhline(level, color=GUIDE, linewidth=1, linestyle=style)
    normal.plot(special.ndtri((np.arange(count) + 0.5) / count), np.sort(residuals), "o", **dots)
    normal.axline((0, 0), slope=1, color=ALERT, linewidth=1)
    return figure
