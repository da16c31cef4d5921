"""Rule out step-size bias from the errors that the steps have already measured, at no cost."""

import math

from langevin_ppl.diagnostics import Bias, thresholds
from langevin_ppl.samplers.adaptation import StepTotals, TuningReport
from langevin_ppl.samplers.method import Method


def free_bias(method: Method, report: TuningReport, totals: StepTotals, ess: float) -> Bias | None:
    """The finding where the signals settle it, and otherwise None."""
    # Energies from batches are noisy, so what counts is the warm-up, at a longer step on all rows.
    seen = report if method.reads_batches else totals.per_step()
    widening = math.sqrt(1 + report.known_inflation) - 1
    # Errors add up, and wear off at the rate at which the chain mixes. So bias follows their sum
    # over the steps of one effective draw, on smooth and kinked densities alike.
    accumulated = seen.squared_error * totals.steps / max(ess, 1.0)
    settled = (
        method.step_size is None
        and totals.steps >= thresholds.FEWEST_STEPS
        and totals.diverged == 0
        and accumulated <= thresholds.SAFE_ACCUMULATED_ERROR
        and seen.refused <= thresholds.SAFE_REFUSED
        and report.rounding <= thresholds.SAFE_ROUNDING
        and widening <= thresholds.SAFE_WIDENING
        and (method.has_momentum or report.refused <= thresholds.SAFE_REFUSED)
    )
    if not settled:
        return None
    known = f" {method.inflation_cause} widens SDs by up to {widening:.1%}." if widening else ""
    message = (
        f"Step-size bias is small: the errors of the steps add up to {accumulated:.3f}, and only "
        f"above {thresholds.SAFE_ACCUMULATED_ERROR} would they need a closer check.{known}"
    )
    return Bias("small", message, sd_error=widening or math.nan)
