"""Learn the reparameterisation in warm-up, each time from draws in the coordinates so far."""

import numpy as np

from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.samplers.adaptation.map_fit import fit_map
from langevin_ppl.samplers.adaptation.mode_start import BATCH
from langevin_ppl.samplers.adaptation.precision import least_rounding
from langevin_ppl.samplers.adaptation.warmup import (
    LEAST_FRICTION,
    Goal,
    WarmupResult,
    error_limit,
    is_steady,
    next_length,
    warm_up,
    without_stragglers,
)
from langevin_ppl.samplers.adaptation.warp_fit import typical_error
from langevin_ppl.samplers.adaptation.windows import Window, highest_frequency, run_window
from langevin_ppl.samplers.maps import Reparameterization, to_sampler
from langevin_ppl.samplers.steps import Chain, Dynamics, Point, Tuning
from langevin_ppl.samplers.steps.preconditioner import diagonal_scale

_FIRST_TIME, _CURVES_TIME, _LAST_TIME = 16.0, 64.0, 256.0
_MOST_ROUNDS, _MOST_ROWS, _MOST_NUMBERS = 16, 1024, 2**22
_LEAST_GAIN = 1.15


def learn_hierarchy(
    dynamics: Dynamics,
    potential: BatchedPotential,
    chains: Chain,
    tuning: Tuning,
    goal: Goal,
    several_modes: bool,
    randomness: Randomness,
) -> tuple[Chain, Tuning]:
    """Refit after each window. Windows double once the chains have arrived, until little changes."""
    hierarchy, (count, dimension) = dynamics.hierarchy, chains.point.position.shape
    directions, time = randomness.stream(_MOST_ROUNDS).normal((BATCH, dimension)), _FIRST_TIME
    for index in range(_MOST_ROUNDS):
        length, rounding = (
            np.sqrt(2 * tuning.step_size),
            least_rounding(potential.dtype, chains.point),
        )
        steps = int(np.clip(time / length, 32, 3 * time))
        rows = min(steps * count, _MOST_ROWS, max(_MOST_NUMBERS // dimension, 256))
        brief = tuning._replace(most_substeps=32.0)
        chains, window = run_window(
            dynamics, potential, chains, brief, steps, randomness.stream(index), rows
        )
        chains, before = (
            without_stragglers(chains),
            to_sampler(hierarchy, tuning.reparameterization, window),
        )
        early = several_modes or time < _CURVES_TIME
        fitted = fit_map(
            hierarchy, tuning.reparameterization, _points(window), whitening_only=early
        )
        after = to_sampler(hierarchy, fitted, window)
        effective = count * steps * length / 2
        tuning = _with_map(tuning, fitted, after, effective)
        frequency, directions = highest_frequency(
            potential, *after.spread_out(BATCH), tuning, directions
        )
        gain = (typical_error(_points(before)) + 1e-3) / (typical_error(_points(after)) + 1e-3)
        wanted = next_length(length, window.totals, goal.tolerance, rounding) * np.cbrt(gain)
        stable = goal.longest_length * min(1.2 / frequency, 1.0)
        new_length = min(max(wanted, 0.5) if gain > 2 or wanted >= 2 * length else wanted, stable)
        tuning = tuning._replace(
            step_size=new_length**2 / 2,
            friction=goal.friction or 2 * LEAST_FRICTION,
            error_limit=error_limit(goal.tolerance, rounding, new_length),
        )
        import os

        if os.environ.get("DEBUG"):
            print(
                f"   round {index} T={time} h={length:.2f} steps={steps} sub={window.totals.per_step().subdivided:.2f} e2={window.totals.per_step().squared_error:.3f} gain={gain:.2f} freq={frequency:.2f} steady={is_steady(before)} evals={potential.evaluations}",
                fitted.sites(potential.density),
                [o.exponents.round(1)[o.exponents != 0].tolist() for o in fitted.observations],
            )
        if is_steady(before):
            settled = gain < _LEAST_GAIN and steps * length > 0.7 * time
            if settled and time >= (_CURVES_TIME if wanted > stable else _LAST_TIME):
                break
            time = min(2 * time, _LAST_TIME)
    return chains, tuning


def warm_up_refitted(
    dynamics: Dynamics,
    potential: BatchedPotential,
    warmup: WarmupResult,
    goal: Goal,
    randomness: Randomness,
) -> WarmupResult:
    """Tune again under a map fitted to the last window, and keep it if steps are clearly longer."""
    length, previous = np.sqrt(2 * warmup.tuning.step_size), warmup.tuning.reparameterization
    if length > 0.98 * goal.longest_length:
        return warmup
    fitted = fit_map(dynamics.hierarchy, previous, _points(warmup.window), whitening_only=False)
    if not fitted.sites(potential.density):
        return warmup
    guess = min(1.3 * length, goal.longest_length)
    tuning = warmup.tuning._replace(reparameterization=fitted, step_size=guess**2 / 2)
    refitted = warm_up(dynamics, potential, warmup.chains, tuning, goal, randomness)
    enough = min(_LEAST_GAIN * length, (length + goal.longest_length) / 2)
    return refitted if refitted.tuning.step_size > enough**2 / 2 else warmup


def _points(window: Window) -> Point:
    return Point(window.position, window.position[..., :0], window.energy, window.gradient)


def _with_map(
    tuning: Tuning, fitted: Reparameterization, mapped: Window, effective: float
) -> Tuning:
    """The old preconditioner is for other coordinates, so a new one starts from the diagonal."""
    draws, gradients = (np.nan_to_num(x, posinf=0, neginf=0) for x in mapped.centred())
    spread = draws.std(0)
    scale = diagonal_scale(draws, gradients, np.where(spread > 0, spread, 1.0))
    metric = tuning.preconditioner.with_scale(scale).refined(draws, gradients, effective)[0]
    return tuning._replace(reparameterization=fitted, preconditioner=metric)
