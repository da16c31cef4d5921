"""When a run should start again with a shorter step, or go on for longer."""

import math
from dataclasses import replace

from langevin_ppl.diagnostics.thresholds import FAILING_ERROR
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.inference.running.run import Run
from langevin_ppl.samplers.audit.pilot import excess_error, shortened
from langevin_ppl.samplers.method import Method

_MOST_ADJUSTMENTS, _MOST_HALVINGS, _MOST_EXTENSIONS = 2, 2, 2
_MENDED_BY_DRAWS = {
    "burn_in",
    "not_settled",
    "high_r_hat",
    "low_ess",
    "heavy_tails",
    "uncertain_moments",
    "short_tail",
}


def shortened_early(run: Run, method: Method, plan: Plan, ess: float) -> Run | None:
    """Shorten Langevin's step as soon as the first draws show that errors add up too far.

    Warm-up cannot see this: it is too short to measure slow mixing, or to reach far tails.
    """
    early = plan.num_samples is not None or ess < plan.target_ess
    # Draws thinned to near independence no longer show how slowly the chain mixes.
    measurable = ess > 50 and (run.stride == 1 or ess < 0.5 * run.num_draws * plan.num_chains)
    allowed = method.may_revise_step and run.adjustments < _MOST_ADJUSTMENTS
    if run.hopeless or not (allowed and early and measurable):
        return None
    dimension = run.points.position.shape[-1]
    accumulated = excess_error(method, dimension, run.totals, run.report.rounding, ess)
    if accumulated < FAILING_ERROR:
        return None
    tuning = shortened(run.tuning, accumulated)
    goal = plan.num_samples or min(plan.next_goal(run.steps, ess), plan.budget)
    restarted = run.restarted(tuning, _forgetting_steps(run, plan, ess) // 2, goal)
    return replace(restarted, adjustments=run.adjustments + 1)


def next_attempt(
    run: Run, method: Method, plan: Plan, posterior: Posterior, ess: float
) -> Run | None:
    """A run at half the step or of twice the length, if either could mend the verdict."""
    fixed_length, diagnosis = plan.num_samples is not None, posterior.diagnosis
    affordable = fixed_length or (ess >= plan.target_ess and 2 * run.steps <= plan.budget)
    if diagnosis.ok or not affordable or run.blown_up:
        return None
    run = replace(run, earlier_gradients=posterior.gradient_evaluations - run.sampling_gradients)
    codes = {finding.code for finding in diagnosis.findings}
    if codes & {"large_bias", "unclear_bias"}:
        if method.step_size is not None or run.attempt - run.adjustments >= _MOST_HALVINGS:
            return None
        report = run.report._replace(known_inflation=run.report.known_inflation / 2)
        discarded, goal = _forgetting_steps(run, plan, ess), plan.num_samples or 2 * run.steps
        return replace(run, report=report).restarted(method.halved(run.tuning), discarded, goal)
    if fixed_length or not codes <= _MENDED_BY_DRAWS or run.extensions >= _MOST_EXTENSIONS:
        return None
    return replace(run, goal=2 * run.steps, extensions=run.extensions + 1)


def _forgetting_steps(run: Run, plan: Plan, ess: float) -> int:
    """Steps in which the chains forget the bias of a longer step: ten effective draws' worth."""
    return math.ceil(10 * run.steps * plan.num_chains / max(ess, 100))
