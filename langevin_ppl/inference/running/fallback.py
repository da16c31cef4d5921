"""Where the gradient does not tell the whole density, the default sampler gives way to MALA."""

from collections.abc import Callable
from dataclasses import replace

from langevin_ppl.inference.results.posterior import Posterior


def exact_if_needed(posterior: Posterior, sample_exactly: Callable[[], Posterior]) -> Posterior:
    """`posterior`, or a Metropolis-adjusted run that says why it was made and counts both costs."""
    found = {finding.code: finding for finding in posterior.diagnosis.findings}
    if "inconsistent_gradient" not in found or "interrupted" in found:
        return posterior
    exact = sample_exactly()
    note = (
        "The log density has a jump, or a gradient that disagrees with it. So these draws are from "
        "MALA, whose accept test allows for both."
    )
    return replace(
        exact,
        diagnosis=replace(exact.diagnosis, notes=(note, *exact.diagnosis.notes)),
        gradient_evaluations=exact.gradient_evaluations + posterior.gradient_evaluations,
    )
