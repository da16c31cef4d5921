"""Decide whether a run's step size biased it: from free signals if they suffice, else by paying."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from langevin_ppl.density.gradients import BatchedPotential
from langevin_ppl.density.staging import Randomness, fetch
from langevin_ppl.diagnostics import Bias
from langevin_ppl.diagnostics.bias import BIAS_LIMIT
from langevin_ppl.diagnostics.screening import finite_ess
from langevin_ppl.inference.bias.coupling import coupled_bias
from langevin_ppl.samplers.adaptation.mode_start import points_at
from langevin_ppl.samplers.adaptation.windows import StepTotals
from langevin_ppl.samplers.mcmc.kernel import LangevinKernel
from langevin_ppl.samplers.method import FEWEST_CHAINS, Method, TuningReport
from langevin_ppl.samplers.problems import explain_divergence, explain_report
from langevin_ppl.samplers.steps.transitions import Chain, Tuning

# Empirical: on the targets in diagnostics/validation, bias nears its limit only above these.
_SAFE_ACCUMULATED_ERROR = 0.15
_SAFE_SUBDIVIDED = 0.01
_SAFE_ROUNDING = 0.1
_FEWEST_STEPS = 400

EXACT = Bias("exact", "The sampler is Metropolis-adjusted, so its step size causes no bias.", 0, 0)


def accumulated_error(squared_error: float, totals: StepTotals, ess: float) -> float:
    """The squared non-Gaussian error that adds up over the steps of one effective draw.

    Each step's error heats the chain, and the heat drains at the rate at which the chain mixes.
    So this, not the error of one step, is what the bias follows, on smooth and kinked densities.
    """
    return squared_error * totals.steps / max(ess, 1.0)


def free_bias(method: Method, report: TuningReport, totals: StepTotals, ess: float) -> Bias | None:
    """The finding where the signals already collected settle it, and otherwise None."""
    if not method.unadjusted:
        return EXACT
    # SGLD's energies are noisy, so what counts is its warm-up, at a longer step on all rows.
    seen: Any = report if method.name == "sgld" else totals.per_step()
    widening = math.sqrt(1 + report.known_inflation) - 1
    accumulated = accumulated_error(seen.squared_error, totals, ess)
    settled = (
        method.step_size is None
        and totals.steps >= _FEWEST_STEPS
        and totals.diverged == 0
        and accumulated <= _SAFE_ACCUMULATED_ERROR
        and seen.subdivided <= _SAFE_SUBDIVIDED
        and report.rounding <= _SAFE_ROUNDING
        and widening <= 0.7 * BIAS_LIMIT
        # Euler's bias is of first order, so its own errors are not enough to go by.
        and (method.has_momentum or report.subdivided <= _SAFE_SUBDIVIDED / 5)
    )
    if not settled:
        return None
    cause = "Gradient noise" if method.name == "sgld" else "The Euler step"
    known = f" {cause} widens SDs by up to {widening:.1%}." if widening else ""
    message = (
        f"Step-size bias is small: the squared non-Gaussian error adds up to {accumulated:.3f} "
        f"over one effective draw, where {_SAFE_ACCUMULATED_ERROR} would call for a check.{known}"
    )
    return Bias("small", message, sd_error=widening or math.nan)


def find_bias(
    method: Method,
    report: TuningReport,
    totals: StepTotals,
    ess: float,
    tuning: Tuning,
    measure: Callable[[], Bias],
) -> Bias:
    """Call `measure` only in doubt, and add the remedy that fits the kernel."""
    if (free := free_bias(method, report, totals, ess)) is not None:
        return free
    if method.step_size is not None and totals.diverged:
        return Bias(message="Step-size bias was not checked, since the chain blew up.")
    bias = measure()
    if bias.status == "small":
        return bias
    if method.step_size is not None:
        excess = max(np.nan_to_num([bias.mean_error, abs(bias.sd_error)]).max() / BIAS_LIMIT, 1)
        smaller = f"step_size={tuning.step_size / (2.5 * excess):.2g}, or leave step_size out"
    elif method.name == "ula":
        smaller = 'sampler="langevin"'
    else:
        smaller = "a smaller tolerance"
    remedy = (
        f' Use {smaller}; or write hierarchical terms in non-centred form; or use sampler="mala" '
        'or "nuts".'
    )
    return replace(bias, message=bias.message + remedy)


def check_mcmc(mcmc: Any) -> tuple[Bias, list[str]] | None:
    """The bias and other problems of a finished `MCMC` run, or None if its kernel is not ours."""
    if not isinstance(mcmc.sampler, LangevinKernel):
        return None
    single = np.dtype(mcmc.last_state.potential_energy.dtype) == np.float32
    with jax.enable_x64(not single):
        return _check_state(mcmc, mcmc.sampler, mcmc.last_state)


def _check_state(mcmc: Any, kernel: LangevinKernel, state: Any) -> tuple[Bias, list[str]]:
    state = fetch(state._replace(rng_key=None))
    if state.i.ndim == 0:
        state = jax.tree.map(lambda leaf: leaf[None], state)
    # Chains that ran in turn were tuned apart. The one with the largest errors stands for all.
    worst = np.nan_to_num(StepTotals(*state.totals.T).per_step().squared_error).argmax()
    chosen = jax.tree.map(lambda leaf: leaf[worst], state)
    method, tuning = kernel.method, chosen.adapt_state
    report = TuningReport(*chosen.report)._replace(num_modes=state.report[:, 0].max())
    totals = StepTotals(*state.totals.sum(0))
    density = kernel.density(mcmc._args, mcmc._kwargs, chosen.z)

    if method.step_size is not None and not totals.diverged:
        report = TuningReport.at(density.dtype, state.chain.point)
    problems = explain_report(method, density, report, len(set(state.mode_index.tolist())))
    if totals.diverged:
        first = np.where(
            state.divergence.iteration > 0, state.divergence.iteration, np.inf
        ).argmin()
        where = int(state.divergence.iteration[first]), state.divergence.stiffness[first]
        problems.insert(0, explain_divergence(method, *where, int(totals.diverged)))

    draws = jax.tree.leaves(mcmc.get_samples(group_by_chain=True))
    ess = finite_ess({str(index): site for index, site in enumerate(draws)})
    # The signals cover every run since warm-up, and the draws only the last.
    total_ess = ess * (chosen.i - chosen.num_warmup) / mcmc.num_samples

    def measure() -> Bias:
        randomness = Randomness(state.i)
        positions = state.chain.point.position
        positions = positions[np.arange(max(len(positions), FEWEST_CHAINS)) % len(positions)]
        chains = Chain.at(
            points_at(BatchedPotential(density.function), positions, randomness.stream(0))
        )
        draws_in_all = mcmc.num_samples * len(state.i)
        steps = math.ceil(draws_in_all * method.draw_steps(tuning) / len(positions))
        dynamics = method.dynamics(density, tuning)
        return coupled_bias(
            method, density, dynamics, chains, tuning, steps, ess, randomness.stream(1)
        )

    return find_bias(method, report, totals, total_ess, tuning, measure), problems
