"""Sentences on what went wrong in a run, each with its remedy."""

import numpy as np

from langevin_ppl.density.potential import Density
from langevin_ppl.samplers.method import Method, TuningReport

_USE_FLOAT64 = "Call numpyro.enable_x64() at the start of the program"
_COARSEST_GRID = 0.1
_LARGEST_ROUNDING = 0.15


def explain_divergence(method: Method, iteration: int, stiffness: float, count: int = 0) -> str:
    """For the first step that diverged; `count` is their number, where it is known."""
    if method.step_size is not None and method.unadjusted:
        limit = 2 / stiffness if 0 < stiffness < np.inf else np.inf
        if limit < method.step_size:
            return (
                f"The chain blew up at iteration {iteration}: step_size={method.step_size:g} is "
                f"unstable where the curvature is {stiffness:.3g}. A stable step is below "
                f"{limit:.3g}, and an accurate one about {limit / 40:.2g}. Use that, or leave "
                "step_size out to have it tuned."
            )
        return (
            f"The chain blew up at iteration {iteration}: a step of step_size={method.step_size:g} "
            "ended where the log density is not finite. Check the model and data for NaN, use a "
            "smaller step, or leave step_size out to have it tuned."
        )
    steps = f"{count:,} steps diverged, first" if count > 1 else "A step diverged"
    return (
        f"{steps} at iteration {iteration}: the log density there is not finite, or too sharply "
        "curved for any step. Write hierarchical scales in non-centred form, give bounds as the "
        "support of a prior, and check the model and data for NaN."
    )


def explain_report(
    method: Method, density: Density, report: TuningReport, modes_started_in: int
) -> list[str]:
    """The reasons for doubt that were already known when sampling began."""
    problems = []
    remedy = _USE_FLOAT64 if density.dtype == np.float32 else "Reparameterise the model"
    if report.coarseness > _COARSEST_GRID:
        site = density.layout.name_at(int(report.coarsest))
        problems.append(
            f"{density.dtype} is not enough for {site!r}: "
            f"neighbouring numbers are {report.coarseness:.2g} conditional SDs apart. "
            f"{remedy}, or centre and scale the data."
        )
    elif report.rounding > _LARGEST_ROUNDING and not method.unadjusted:
        problems.append(
            f"{density.dtype} is not enough for the accept test: rounding moves the log density "
            f"by about {report.rounding:.2g}. {remedy}, or use Langevin, which has no such test."
        )
    if modes_started_in < report.num_modes:
        problems.append(
            f"The posterior has at least {int(report.num_modes)} modes that matter, and the "
            f"chains started in {modes_started_in}. Run 4 or more vectorised chains, which are "
            "spread over the modes, or constrain the model to one mode."
        )
    return problems
