"""The problems that one of our kernels finds in its own run."""

from collections.abc import Iterator

import numpy as np

from langevin_ppl.density import Density
from langevin_ppl.diagnostics.problem import Problem
from langevin_ppl.diagnostics.thresholds import COARSEST_GRID
from langevin_ppl.samplers.adaptation import TuningReport
from langevin_ppl.samplers.method import Method

USE_FLOAT64 = "Call numpyro.enable_x64() at the start of the program"


def divergence_problem(method: Method, iteration: int, stiffness: float, count: int = 0) -> Problem:
    """For the first step that diverged; `count` is their number, where it is known."""
    if method.step_size is None or method.aim:
        steps = f"{count:,} steps diverged, first" if count > 1 else "A step diverged"
        return Problem(
            "divergence",
            (),
            f"{steps} at iteration {iteration}: the log density or its gradient there is not "
            "finite, or it is so sharply curved that the chain got stuck.",
            "Give any bound as the support of a prior, and check the model and data for NaN, also "
            "in the branch that a jnp.where does not take.",
        )
    step, limit = f"step_size={method.step_size:g}", 2 / stiffness if stiffness > 0 else np.inf
    cause = f"a step of {step} ended where the log density is not finite"
    remedy = "Check the model and data for NaN, use a smaller step"
    if 0 < limit < method.step_size:
        cause = f"{step} is unstable where the curvature is {stiffness:.3g}"
        remedy = (
            f"A stable step is below {limit:.3g}, and an accurate one about {limit / 40:.2g}. "
            "Use that"
        )
    message = f"The chain blew up at iteration {iteration}: {cause}."
    return Problem(
        "unstable_step", (), message, f"{remedy}, or leave step_size out to have it tuned."
    )


def precision_problems(
    density: Density, report: TuningReport, *, adjusted: bool, in_gibbs: bool = False
) -> Iterator[Problem]:
    remedy = USE_FLOAT64 if density.dtype == np.float32 else "Reparameterise the model"
    if report.coarseness > COARSEST_GRID:
        site = density.layout.name_at(int(report.coarsest))
        message = (
            f"{density.dtype} is not enough for {site!r}: "
            f"neighbouring numbers are {report.coarseness:.2g} conditional SDs apart."
        )
        yield Problem("low_precision", (site,), message, f"{remedy}, or centre and scale the data.")
    elif adjusted and not report.allows_test:
        message = (
            f"{density.dtype} is not enough for the accept test: rounding moves the log density "
            f"by about {report.rounding:.2g}."
        )
        if in_gibbs:
            message += " Without the test a Gibbs block can be far off."
        remedy += "." if in_gibbs else ", or use Langevin(adjust=False), which has no such test."
        yield Problem("low_precision", (), message, remedy)


def tuning_problems(
    density: Density, report: TuningReport, modes_started_in: int, *, adjusted: bool
) -> Iterator[Problem]:
    """The reasons for doubt that were already known when sampling began."""
    yield from precision_problems(density, report, adjusted=adjusted)
    if report.unweighed:
        yield Problem(
            "missed_modes",
            (),
            "The posterior has too many modes, or too hard a shape, for the search to find each "
            "mode and give it its share within the budget.",
            "Constrain the model to one mode, as by a narrower prior for a period. If they are "
            "copies, as in a neural network, record what they share with numpyro.deterministic "
            "and diagnose that.",
        )
    elif modes_started_in < report.num_modes:
        yield Problem(
            "missed_modes",
            (),
            f"The posterior has at least {int(report.num_modes)} modes that matter, and the "
            f"chains started in {modes_started_in}.",
            "Constrain the model to one mode.",
        )
