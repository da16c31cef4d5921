"""The plots of a report. Each takes anything that `diagnose` takes, and returns a figure.

Without `var_names`, a plot shows every scalar, or the twelve least certain of many.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from langevin_ppl.diagnostics import Diagnosis
from langevin_ppl.diagnostics.columns import Columns, within_rounding
from langevin_ppl.diagnostics.diagnosis import shown_positions
from langevin_ppl.diagnostics.intervals import tail_probabilities
from langevin_ppl.diagnostics.thinning import autocorrelation
from langevin_ppl.diagnostics.thresholds import NEARLY_INDEPENDENT
from langevin_ppl.errors import InputError
from langevin_ppl.inference.diagnosing import diagnose
from langevin_ppl.report.figures import ALERT, COLOURS, GUIDE, NotebookFigure, label, panels

PANELS_SHOWN = 12
_MOST_PANELS = 120
_TRACE_STRETCHES = 200
_RANK_BINS = 20
_BIAS_ROWS = 20
# Matplotlib cannot lay out an axis whose range overflows.
_LARGEST_PLOTTED = 1e150

Names = str | Sequence[str] | None


def _plot(
    result: Any, var_names: Names, x_label: str, draw: Callable[[Axes, np.ndarray, Diagnosis], None]
) -> Figure:
    diagnosis = diagnose(result)
    count = PANELS_SHOWN if var_names is None else _MOST_PANELS
    positions = shown_positions(diagnosis, count, var_names)
    figure, axes = panels(list(diagnosis.table.index[positions]), x_label)
    for panel, position in zip(axes, positions, strict=True):
        draws = Columns.of(diagnosis.samples)[position]
        draw(panel, np.where(np.abs(draws) < _LARGEST_PLOTTED, draws, np.nan), diagnosis)
    return figure


def _settled(panel: Axes, draws: np.ndarray, diagnosis: Diagnosis) -> np.ndarray | None:
    """The draws after burn-in, or None once the panel says why there is nothing to show."""
    draws = draws[:, diagnosis.burn_in :]
    if not np.isfinite(draws).all():
        reason = "not finite"
    elif within_rounding(draws.min(), draws.max()):
        reason = f"constant at {draws[0, 0]:.6g}"
    elif draws.shape[1] < 4:
        reason = "too few draws"
    else:
        return draws
    panel.text(0.5, 0.5, reason, ha="center", va="center", color=GUIDE, transform=panel.transAxes)
    panel.set(xticks=[], yticks=[], xlabel="")
    return None


def _outline(chain: np.ndarray) -> np.ndarray:
    """The draws to plot of a long chain: the extremes of each stretch, so no excursion is lost."""
    length = -(-len(chain) // _TRACE_STRETCHES)
    stretches = np.pad(chain, (0, -len(chain) % length), mode="edge").reshape(-1, length)
    starts = np.arange(len(stretches)) * length
    picks = np.concatenate([starts + stretches.argmin(axis=1), starts + stretches.argmax(axis=1)])
    return np.unique(np.minimum(picks, len(chain) - 1))


def _draw_trace(panel: Axes, draws: np.ndarray, diagnosis: Diagnosis) -> None:
    marker = "." if draws.shape[1] < 30 else ""
    for chain, colour in zip(draws, COLOURS, strict=False):
        times = _outline(chain)
        panel.plot(times, chain[times], color=colour, linewidth=0.6, alpha=0.65, marker=marker)
    if diagnosis.burn_in:
        panel.axvspan(0, diagnosis.burn_in, color=ALERT, alpha=0.18, linewidth=0, gid="burn-in")
    broken = np.flatnonzero(np.isnan(draws).any(axis=0))
    if broken.size:
        panel.axvline(broken[0], color=ALERT, linestyle=":")
    panel.margins(x=0.01)


def _draw_autocorrelation(panel: Axes, all_draws: np.ndarray, diagnosis: Diagnosis) -> None:
    if (draws := _settled(panel, all_draws, diagnosis)) is None:
        return
    function = autocorrelation(draws)[: max(3 * diagnosis.thinning, 20) + 1]
    lags = np.arange(len(function))[:: -(-len(function) // 300)]
    panel.axhspan(-NEARLY_INDEPENDENT, NEARLY_INDEPENDENT, color=GUIDE, alpha=0.2, linewidth=0)
    panel.plot(lags, function[lags], color=COLOURS[0], marker="." if len(lags) < 40 else "")
    panel.axvline(diagnosis.thinning, color=ALERT, linestyle="--", linewidth=1, gid="thinning")
    panel.set_ylim(min(np.nan_to_num(function).min(), -0.15) - 0.05, 1.05)


def _draw_ranks(panel: Axes, all_draws: np.ndarray, diagnosis: Diagnosis) -> None:
    if (draws := _settled(panel, all_draws, diagnosis)) is None:
        return
    # Ties are broken at random, or a discrete site would pile into one bin.
    shuffle = np.random.default_rng(0).random(draws.size)
    ranks = np.lexsort((shuffle, draws.ravel())).argsort().reshape(draws.shape) / draws.size
    edges = np.linspace(0, 1, _RANK_BINS + 1)
    shares = np.array([np.histogram(chain, edges)[0] for chain in ranks]) / draws.shape[1]
    scale = 0.95 / max(shares.max(), 1.4 / _RANK_BINS)
    for number, (share, colour) in enumerate(zip(shares, COLOURS, strict=False)):
        panel.stairs(
            number + scale * share, edges, baseline=number, fill=True, color=colour, alpha=0.8
        )
    shown = np.arange(min(len(draws), len(COLOURS)))
    panel.hlines(shown + scale / _RANK_BINS, 0, 1, color="black", linewidth=0.6, linestyle="--")
    panel.set(xlim=(0, 1), yticks=shown + 0.4, yticklabels=[f"chain {each}" for each in shown])


def _draw_marginal(
    panel: Axes, all_draws: np.ndarray, diagnosis: Diagnosis, tails: np.ndarray
) -> None:
    if (draws := _settled(panel, all_draws, diagnosis)) is None:
        return
    low, median, high, lower, upper = np.quantile(draws, (0.002, 0.5, 0.998, *tails))
    values, counts = np.unique(draws, return_counts=True)
    if len(values) <= 30 or not high > low:
        kept = np.argsort(-counts)[:30]
        panel.vlines(values[kept], 0, counts[kept] / draws.size, color=COLOURS[0], linewidth=3)
    else:
        edges = np.linspace(low, high, int(np.clip(draws.size**0.4, 10, 60)))
        shares = np.array([np.histogram(chain, edges)[0] for chain in draws]) / draws.shape[1]
        panel.stairs(shares.mean(axis=0), edges, fill=True, color=GUIDE, alpha=0.4)
        for share, colour in zip(shares, COLOURS, strict=False):
            panel.plot((edges[1:] + edges[:-1]) / 2, share, color=colour, linewidth=0.7, alpha=0.8)
    panel.plot([lower, median, upper], [0, 0, 0], "k-o", linewidth=2.5, markevery=[1], markersize=5)
    panel.set_yticks([])
    panel.spines["left"].set_visible(False)


def plot_trace(result: Any, *, var_names: Names = None) -> Figure:
    """Each chain against time, with the burn-in shaded. At most eight chains are drawn."""
    return _plot(result, var_names, "draw", _draw_trace)


def plot_autocorrelation(result: Any, *, var_names: Names = None) -> Figure:
    """The autocorrelation after burn-in, with the thinning lag marked."""
    return _plot(result, var_names, "lag", _draw_autocorrelation)


def plot_ranks(result: Any, *, var_names: Names = None) -> Figure:
    """A histogram per chain of its ranks among all draws. Chains that agree are flat."""
    return _plot(result, var_names, "rank among all draws", _draw_ranks)


def plot_marginals(result: Any, *, var_names: Names = None, interval: float = 0.9) -> Figure:
    """The distribution of each scalar, pooled and by chain, with its median and interval."""
    return _plot(result, var_names, "", partial(_draw_marginal, tails=tail_probabilities(interval)))


def _largest_biases(table: pd.DataFrame) -> pd.DataFrame:
    size = table[["mean_error", "sd_error"]].abs().max(axis=1).fillna(0).to_numpy()
    return table.iloc[np.sort(np.argsort(-size, kind="stable")[:_BIAS_ROWS])]


def plot_bias(result: Any) -> Figure:
    """The step-size bias of each mean and SD, with two standard errors either side."""
    bias = diagnose(result).bias
    if bias.table is None:
        raise InputError(f"There is no estimate of the bias to plot. {bias.message}")
    table = _largest_biases(bias.table).replace([np.inf, -np.inf], np.nan)
    size = (10, 0.9 + 0.24 * max(len(table), 3))
    figure = NotebookFigure(figsize=size, layout="constrained", facecolor="white")
    rows = np.arange(len(table))
    axes = figure.subplots(1, 2, sharey=True)
    titles = {"mean_error": "shift of the mean, in SDs", "sd_error": "relative error of the SD"}
    for panel, (column, title) in zip(axes, titles.items(), strict=True):
        panel.axvspan(-0.1, 0.1, color=GUIDE, alpha=0.2, linewidth=0)
        panel.axvline(0, color=GUIDE, linewidth=0.8)
        errors = 2 * table[f"{column}_se"]
        panel.errorbar(table[column], rows, xerr=errors, fmt="o", color=COLOURS[0], markersize=4)
        panel.set_xlabel(title, fontsize=9)
        panel.tick_params(labelsize=8.5)
        panel.spines[["top", "right"]].set_visible(False)
    axes[0].set(yticks=rows, yticklabels=[*map(label, table.index)], ylim=(len(table) - 0.4, -0.6))
    return figure
