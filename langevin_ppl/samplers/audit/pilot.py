"""A pilot run for NumPyro's `MCMC`, which has no moment after sampling at which to check."""

from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import effective_sample_size

from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.diagnostics import thresholds
from langevin_ppl.diagnostics.problem import Problem
from langevin_ppl.samplers.adaptation import StepTotals, TunedChains
from langevin_ppl.samplers.adaptation.warmup import DEFAULT_TOLERANCE
from langevin_ppl.samplers.adaptation.windows import Window, run_window
from langevin_ppl.samplers.audit.findings import Sample, audit, studied_coordinates
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Chain, Tuning

_PILOT_ESS, _FEWEST_STEPS, _MOST_STEPS = 600, 100, 4000
# In a doubted run, a draw counts as diverging if its errors are this many times the usual.
_ALARM = 2.0
_MOST_ROWS, _MOST_NUMBERS = 4096, 2**22


class Pilot(NamedTuple):
    """Chains after their pilot run, and the reasons to doubt a run from there."""

    tuned: TunedChains
    problems: list[Problem]


def accumulated_error(squared_error: float, totals: StepTotals, ess: float) -> float:
    """The squared non-Gaussian error that adds up over the steps of one effective draw.

    The steps' errors add up, and wear off at the rate at which the chain mixes.
    So this, not the error of one step, is what the bias follows, on smooth and kinked densities.
    """
    return squared_error * totals.steps / max(ess, 1.0)


def excess_error(
    method: Method, dimension: int, totals: StepTotals, rounding: float, ess: float
) -> float:
    """`accumulated_error` without rounding, on the scale of a posterior of few dimensions."""
    accumulated = accumulated_error(totals.per_step().squared_error - 2 * rounding**2, totals, ess)
    return accumulated * DEFAULT_TOLERANCE / method.goal(dimension).tolerance


def shortened(tuning: Tuning, accumulated: float) -> Tuning:
    """A step's error goes as the sixth power of its length, and their number as the inverse."""
    factor = max((thresholds.PASSING_ERROR / accumulated) ** 0.2, 0.5)
    return tuning._replace(step_size=tuning.step_size * factor**2)


def watch(
    method: Method,
    potential: BatchedPotential,
    chains: Chain,
    tuning: Tuning,
    steps_per_effective: float,
    randomness: Randomness,
) -> tuple[Chain, Window]:
    """Run for long enough to see the 5% tails."""
    count, dimension = chains.point.position.shape
    steps = int(np.clip(_PILOT_ESS * steps_per_effective / count, _FEWEST_STEPS, _MOST_STEPS))
    rows = min(steps * count, _MOST_ROWS, _MOST_NUMBERS // dimension)
    dynamics = method.dynamics(potential.density, tuning)
    return run_window(dynamics, potential, chains, tuning, steps, randomness, rows)


def pilot(
    method: Method, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
) -> Pilot:
    """Audit warm-up's last window or, if its errors leave doubt, a longer one.

    Langevin's step is shortened once if the errors add up too far.
    """
    assert tuned.window is not None
    dimension, rounding = potential.density.dimension, tuned.report.rounding
    coordinates = studied_coordinates(potential.density.layout)

    def measured(window: Window) -> tuple[float, float]:
        sizes = effective_sample_size(window.position[..., coordinates].swapaxes(0, 1))
        # Draws that alternate can give any estimate, and are no worse than independent ones.
        ess = min(np.where(sizes > 0, sizes, np.inf).min(), window.totals.steps)
        return window.totals.steps / ess, excess_error(
            method, dimension, window.totals, rounding, ess
        )

    chains, tuning, window, accumulated = tuned.chains, tuned.tuning, tuned.window, 0.0
    # Warm-up took Langevin's steps, so its errors say little about those of another method.
    if method.has_momentum and not method.reads_batches and tuned.start.num_modes <= 1:
        slowness, accumulated = measured(window)
        subdivided = window.totals.per_step().subdivided > thresholds.SAFE_SUBDIVIDED
        if accumulated > thresholds.SAFE_ACCUMULATED_ERROR or subdivided:
            chains, window = watch(
                method, potential, chains, tuning, slowness, randomness.stream(0)
            )
            slowness, accumulated = measured(window)
    problems = audit(method, potential, Sample(*window[:3]), tuning, whole_run=False)
    if not problems and accumulated > thresholds.FAILING_ERROR and method.may_revise_step:
        tuning = shortened(tuning, accumulated)
        chains, window = watch(method, potential, chains, tuning, slowness, randomness.stream(1))
        accumulated = measured(window)[1]
    if not problems and accumulated > thresholds.FAILING_ERROR:
        message = (
            "The step size probably biases the draws: the errors of the steps add up to "
            f"{accumulated:.2g} over one effective draw, where {thresholds.PASSING_ERROR} is safe."
        )
        problems = [
            Problem("unclear_bias", (), message, "Call diagnose(mcmc) to measure the bias.")
        ]
    usual = window.totals.per_step().squared_error
    report = tuned.report._replace(alarm=_ALARM * usual + 1e-30 if problems else 0.0)
    return Pilot(tuned._replace(chains=chains, tuning=tuning, report=report), problems)
