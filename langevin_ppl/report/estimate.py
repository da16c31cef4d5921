"""The report on a MAP or an MLE."""

from matplotlib.figure import Figure

from langevin_ppl.optimize.estimate import PointEstimate
from langevin_ppl.report.figures import COLOURS, panels
from langevin_ppl.report.page import Page, Picture, Section
from langevin_ppl.report.posterior import versions


def _progress(estimate: PointEstimate) -> Figure:
    history = estimate.history
    curves = {
        "objective above its lowest value": history["objective"] - history["objective"].min(),
        "length of the gradient": history["gradient_norm"],
    }
    figure, axes = panels(list(curves), "gradient evaluations")
    for panel, curve in zip(axes, curves.values(), strict=True):
        shown = curve.where((curve > 1e-100) & (curve < 1e100))
        panel.plot(
            history["gradient_evaluations"], shown, color=COLOURS[0], marker=".", markersize=3
        )
        if shown.notna().any():
            panel.set_yscale("log")
    return figure


def page(estimate: PointEstimate) -> Page:
    """The outcome, the estimates with their standard errors, and the course of the search."""
    search = Picture(_progress(estimate), "Each dot is a new low of the search.")
    sections = [
        Section("Estimates", estimate._blocks()),
        Section("Search", [search, {"method": estimate.method, **versions()}]),
    ]
    assurance = f"{estimate.message} No check can see a higher optimum that no start led to."
    problems = [] if estimate.converged else [estimate.message]
    return Page(f"{estimate.kind} report", problems, sections, assurance)
