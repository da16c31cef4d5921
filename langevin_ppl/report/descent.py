"""The plot and the report on one run of GD or SGD, or on several."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from langevin_ppl.errors import InputError
from langevin_ppl.optimize.estimate import ROWS_SHOWN
from langevin_ppl.optimize.textbook.landscape import Landscape, landscape
from langevin_ppl.optimize.textbook.run import DescentRun
from langevin_ppl.report.figures import COLOURS, GUIDE, NotebookFigure, label
from langevin_ppl.report.page import Page, Picture, Section

Runs = DescentRun | Sequence[DescentRun] | Mapping[str, DescentRun]
_COSTS = {"step": "steps", "example_gradients": "gradients of single rows"}
_MOST_POINTS = 600


def plot_descent(runs: Runs, parameters: Sequence[str] | None = None) -> Figure:
    """The gap to the optimum and its bound, against steps and against gradients of single rows,
    and the path over the contours of the objective.

    Args:
        runs: A result of `gradient_descent` or `stochastic_gradient_descent`, a list of them, or
            a dictionary that names them.
        parameters: The two scalars of the path, as in `run.summary()`. By default, the first two.
    """
    named = _named(runs)
    obstacle = _why_no_path(list(named.values()))
    if obstacle and parameters is not None:
        raise InputError(f"{obstacle} Leave out parameters.")
    figure = NotebookFigure(figsize=(11, 4), layout="constrained", facecolor="white")
    axes = figure.subplots(1, 2 if obstacle else 3)
    for panel, cost in zip(axes, _COSTS, strict=False):
        _draw_gaps(panel, list(named.values()), cost)
    if not obstacle:
        best = min(named.values(), key=lambda run: run.objective)
        trails: Any = [run._trail for run in named.values()]
        assert best._objective is not None
        _draw_paths(axes[2], landscape(best._objective, best.position, trails, parameters))
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    entries = [(label(name), {"color": _colour(i)}) for i, name in enumerate(named)]
    if bounded := [run for run in named.values() if run.history["gap_bound"][1:].notna().any()]:
        proved = all(run.curvature.is_global for run in bounded)
        name = "bound" if proved else "bound from the curvature at the end: only a guide"
        entries.append((name, {"color": GUIDE, "linestyle": "--"}))
    handles = [Line2D([], [], **style) for _, style in entries]  # type: ignore[arg-type]
    names = [name for name, _ in entries]
    figure.legend(handles, names, loc="outside upper center", ncols=5, frameon=False)
    return figure


def _colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _named(runs: Any) -> dict[str, DescentRun]:
    listed = list(runs.values()) if isinstance(runs, Mapping) else runs
    listed = listed if isinstance(listed, list | tuple) else [listed]
    if odd := [type(run).__name__ for run in listed if not isinstance(run, DescentRun)]:
        raise InputError(f"A {odd[0]} is not a descent. Give results of gradient_descent or SGD.")
    if not listed:
        raise InputError("There is no run to show. Give at least one.")
    if isinstance(runs, Mapping):
        return {str(name): run for name, run in runs.items()}
    methods = [run.method for run in listed]
    return {
        run.method + f" {methods[: i + 1].count(run.method)}" * (methods.count(run.method) > 1): run
        for i, run in enumerate(listed)
    }


def _why_no_path(runs: list[DescentRun]) -> str | None:
    objectives = [run._objective for run in runs if run._objective and run._trail is not None]
    if len(objectives) < len(runs):
        return "No path is drawn, since a pickled run has no model."
    if any(len(run.position) < 2 for run in runs):
        return "No path is drawn, since there is only one parameter."
    first = objectives[0]
    rounding = 1000 * max(np.finfo(each.density.dtype).eps for each in objectives)
    for run in runs[1:]:
        alike = run.summary().index.equals(runs[0].summary().index)
        if not (alike and len(run.position) == first.dimension) or not np.isclose(
            first(run.position), run.objective, rounding, rounding
        ):
            return "No path is drawn, since the runs minimise different objectives."
    return None


def _draw_gaps(panel: Axes, runs: list[DescentRun], cost: str) -> None:
    seen, measured = [], True
    for number, run in enumerate(runs):
        history = run.history.reset_index()
        # Where min F was not found, the lowest value seen stands in for it.
        measured &= history["gap"].notna().all()
        gaps = history["gap"].fillna(history["objective"] - history["objective"].min())
        kept = np.unique(np.geomspace(1, len(history), _MOST_POINTS).round().astype(int) - 1)
        spent, gaps, bounds = (
            x.to_numpy()[kept] for x in (history[cost], gaps, history["gap_bound"])
        )
        gaps, bounds = (np.where((x > 1e-100) & (x < 1e100), x, np.nan) for x in (gaps, bounds))
        panel.plot(spent, gaps, color=_colour(number), marker="." * (len(kept) < 100), ms=3)
        panel.plot(spent, bounds, color=_colour(number), linestyle="--", linewidth=1)
        seen.append(gaps[np.isfinite(gaps)])
    first = min(run.history.reset_index()[cost].iloc[1:2].sum() or 1 for run in runs)
    panel.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(first)), linscale=0.5)
    panel.set_xlim(left=0)
    if (gaps := np.concatenate(seen)).size:
        panel.set_yscale("log")
        highest = max(gaps.max(), min(panel.dataLim.y1, 1000 * gaps.max()))
        panel.set_ylim(gaps.min() / 3, 3 * highest)
    panel.set_xlabel(_COSTS[cost])
    panel.set_ylabel("gap, F − min F" if measured else "F above its lowest value")


def _draw_paths(panel: Axes, view: Landscape) -> None:
    heights = np.ma.masked_invalid(view.heights)
    heights = heights - heights.min() if heights.count() else heights
    drawable = heights.count() and np.isfinite(view.grid).all()
    if drawable and (top := np.quantile(heights.compressed(), 0.9)) > 0:
        levels = top * 3.0 ** np.arange(-7, 2)
        lines = panel.contour(*view.grid.T, heights.T, levels, colors=GUIDE, linewidths=0.6)
        panel.clabel(lines, levels[3::2], fontsize=7, fmt=lambda x: f"{float(f'{x:.2g}'):g}")
    for number, path in enumerate(view.paths):
        panel.plot(*path.T, color=_colour(number), marker=".", markersize=3, linewidth=1)
        panel.plot(*path[0], "o", color="black", markerfacecolor="white", zorder=4)
        panel.plot(
            *path[-1], "*", color=_colour(number), markersize=11, mec="black", mew=0.5, zorder=5
        )
    panel.set_xlabel(label(view.names[0]))
    panel.set_ylabel(label(view.names[1]))


def page(runs: Runs, parameters: Sequence[str] | None = None) -> Page:
    """The outcomes and estimates side by side, the plot, and each run's guarantees."""
    named = _named(runs)
    caption = (
        "The gap to the optimum, by two measures of cost. A dashed line is what theory promises: "
        "for SGD, a bound on the mean over runs. "
    ) + (
        _why_no_path(list(named.values()))
        or "On the right, each path runs from a circle to a star, over the contours of the gap. "
        "There any other parameters follow the two that are shown."
    )
    facts = {
        name: {
            "outcome": run.outcome,
            "steps": f"{run.history.index[-1]:,}",
            "gradients of single rows": f"{run.history['example_gradients'].iloc[-1]:,}",
            "F": f"{run.objective:.10g}",
            "gap": float(run.history["gap"].iloc[-1]),
            "tolerance": float(run.tolerance),
        }
        for name, run in named.items()
    }
    estimates = pd.DataFrame({name: run.summary()["estimate"] for name, run in named.items()})
    estimates = estimates.reindex(
        next(iter(named.values())).summary().index.union(estimates.index, sort=False)
    )
    more = [f"The first {ROWS_SHOWN} of {len(estimates):,}."] * (len(estimates) > ROWS_SHOWN)
    sections = [
        Section("Summary", [pd.DataFrame.from_dict(facts, orient="index")]),
        Section("Descent", [Picture(plot_descent(named, parameters), caption)]),
        Section("Estimates", [*more, estimates[:ROWS_SHOWN]]),
    ]
    for name, run in named.items():
        status = "theorems" if run.curvature.is_global else "only a guide"
        constants = f"{run.curvature}, so these bounds are {status}."
        sections.append(
            Section(f"Guarantees: {name}", [run.message, constants, run._guarantee_table()])
        )
    problems = [f"{name}: {run.message}" for name, run in named.items() if not run.converged]
    assurance = "Each run ended within its tolerance of a minimum."
    if not all(run.curvature.is_global for run in named.values()):
        assurance += " F was not shown to be convex, so it may have a lower one elsewhere."
    models = {
        getattr(run._objective.density.model, "__name__", "")
        for run in named.values()
        if run._objective
    }
    title = "Descent report" + (f": {models.pop()}" if len(models) == 1 and all(models) else "")
    return Page(title, problems, sections, assurance)
