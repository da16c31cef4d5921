"""The one assembly of a verdict: gather what a sampler knows, and have its draws judged.

`sample_posterior` and `diagnose(mcmc)` both come here, with any kernel.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from langevin_ppl.density.inspection import Sites
from langevin_ppl.diagnostics import Bias, Diagnosis, Problem, diagnose_arrays
from langevin_ppl.diagnostics.bias import FAILING
from langevin_ppl.diagnostics.checks import divergences
from langevin_ppl.diagnostics.thresholds import BIAS_LIMIT, HOPELESS_DIVERGENCES
from langevin_ppl.inference.bias.coupling import Measured
from langevin_ppl.inference.bias.signals import free_bias
from langevin_ppl.samplers.adaptation import StepTotals, TuningReport
from langevin_ppl.samplers.advice import Advisor
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.problems import divergence_problem, tuning_problems
from langevin_ppl.samplers.steps import Point, Tuning

# NumPyro's kernels that leave the posterior exactly invariant. HMCECS is approximate, and a Gibbs
# sampler is only as exact as its blocks.
_EXACT_KERNELS = {"HMC", "NUTS", "BarkerMH", "SA", "AIES", "ESS", "MixedHMC", "DiscreteHMCGibbs"}
_ADJUSTED = Bias(
    "exact", "The sampler is Metropolis-adjusted, so its step size causes no bias.", 0, 0
)
_UNCHECKED = "Step-size bias was not checked"
_INTERRUPTED = Problem(
    "interrupted",
    (),
    "Sampling was interrupted, and these are the draws so far.",
    "Run it again to the end; with checkpoint= it goes on from where it stopped.",
)


@dataclass(frozen=True)
class Evidence:
    """What a sampler knows of its run, and its draws do not show."""

    bias: Bias
    problems: list[Problem]
    advise: Advisor


@dataclass(frozen=True, eq=False, kw_only=True)
class RunSummary:
    """A run of one of our kernels. `points` are where its chains ended."""

    points: Point
    tuning: Tuning
    report: TuningReport
    modes_started_in: int
    totals: StepTotals = StepTotals()  # noqa: RUF009
    first_divergence: int = 0
    stiffness: float = 0.0


def own_evidence(
    method: Method,
    advise: Advisor,
    run: RunSummary,
    ess: float,
    audited: Iterable[Problem],
    measure: Callable[[], Measured] | str,
) -> Evidence:
    """For our kernels. `measure` is the check at half the step, or the reason to skip it."""
    density, report, diverged = advise.density, run.report, int(run.totals.diverged)
    assert density is not None
    problems = []
    if diverged:
        problems.append(divergence_problem(method, run.first_divergence, run.stiffness, diverged))
    elif method.step_size is not None:
        report = TuningReport.at(density.dtype, run.points)
    # At a wall a tail ends with no help from the gradient.
    has_wall, adjusted = diverged or run.totals.is_at_wall, bool(run.tuning.adjusted)
    audited = [x for x in audited if not (has_wall and x.code == "short_tail")]
    known = tuning_problems(density, report, run.modes_started_in, adjusted=adjusted)
    problems += [*audited, *known]
    problems = list(map(advise, {problem.code: problem for problem in problems}.values()))
    # What makes steps diverge comes before the divergences.
    problems.sort(key=lambda problem: problem.code != "funnel")

    if adjusted:
        return Evidence(_ADJUSTED, problems, advise)
    if any(problem.code != "short_tail" for problem in audited):
        measure = "half the step would have the same fault"
    elif (free := free_bias(method, report, run.totals, ess)) is not None:
        return Evidence(free, problems, advise)
    elif diverged and method.step_size is not None:
        measure = "the chain blew up"
    elif diverged >= HOPELESS_DIVERGENCES:
        measure = "too many steps diverged"
    if isinstance(measure, str):
        return Evidence(Bias(message=f"{_UNCHECKED}, since {measure}."), problems, advise)
    bias, sites = measure()
    if bias.status in FAILING:
        failure = Problem(FAILING[bias.status], sites, bias.message, _remedy(method, bias))
        problems.append(advise(failure))
        bias = replace(bias, message=str(problems[-1]))
    return Evidence(bias, problems, advise)


def numpyro_evidence(
    kernel: Any, advise: Advisor, diverging: np.ndarray | None, audited: Iterable[Problem] = ()
) -> Evidence:
    """For any other kernel. A subclass of an exact one is not known to be exact."""
    name = type(kernel).__name__
    bias = Bias(message=f"{_UNCHECKED}: there is no check for {name}.")
    if name in _EXACT_KERNELS and type(kernel).__module__.startswith("numpyro."):
        bias = Bias("exact", f"{name} is exact, so there is no step-size bias.", 0.0, 0.0)
    return Evidence(bias, list(map(advise, [*divergences(diverging), *audited])), advise)


def assemble_verdict(
    samples: Mapping[str, np.ndarray],
    sites: Sites,
    evidence: Evidence,
    *,
    target_ess: float | None = None,
    interrupted: bool = False,
    unconstrained: Mapping[str, np.ndarray] | None = None,
) -> Diagnosis:
    """Judge `samples`, with the problems of the run, the model and the sampler listed first."""
    problems = [_INTERRUPTED] if interrupted else []
    for name, doubt in sites.broadcasts.items():
        problems.append(Problem("accidental_broadcast", (name,), *doubt))
    return diagnose_arrays(
        samples,
        bias=evidence.bias,
        problems=[*problems, *evidence.problems],
        target_ess=target_ess,
        deterministic=set(samples) - set(sites.latent),
        labels=sites.labels,
        unconstrained=unconstrained,
        by_logarithm=unconstrained is None,
        scale_mixtures=evidence.advise.scale_mixtures,
        log_scales=evidence.advise.changed_sites.get("straightened", ()),
        advise=evidence.advise,
    )


def _remedy(method: Method, bias: Bias) -> str:
    smaller = method.bias_remedy
    if method.step_size is not None:
        excess = max(np.nan_to_num([bias.mean_error, abs(bias.sd_error)]).max() / BIAS_LIMIT, 1)
        smaller = f"step_size={method.step_size / (2.5 * excess):.2g}, or leave step_size out"
    return f"Use {smaller}."
