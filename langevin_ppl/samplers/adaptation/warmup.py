"""Where the step is tuned, with the preconditioner: in windows, until both stop changing."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.diagnostics.thresholds import DIVERGENT_ENERGY, LARGEST_ROUNDING, STUCK_HALVINGS
from langevin_ppl.optimize.search.modes import START_RADII
from langevin_ppl.samplers.adaptation.precision import least_rounding, measured_rounding
from langevin_ppl.samplers.adaptation.step_size import (
    LONGEST_LENGTH,
    acceptance_factor,
    acceptance_for,
    error_limit,
    friction_for,
    next_length,
    with_reflections,
)
from langevin_ppl.samplers.adaptation.windows import (
    Window,
    highest_frequency,
    refined_or_kept,
    run_window,
)
from langevin_ppl.samplers.maps import to_sampler
from langevin_ppl.samplers.steps import Chain, Dynamics, Tuning
from langevin_ppl.samplers.steps.preconditioner import diagonal_scale
from langevin_ppl.samplers.steps.transitions import is_finite, unpack

_FIRST_TIME, LAST_TIME = 16.0, 256.0
_MOST_WINDOWS, _MOST_WINDOW_STEPS = 14, 1500
_DESCENT_STEPS, _MOST_DESCENT_WINDOWS = 16, 60
_MOST_ACCEPTANCE_WINDOWS = 6


class Goal(NamedTuple):
    """What warm-up aims for. A `friction` of None is chosen.

    If the draws `may_be_tested`, a step may be as long as the accept test would allow.
    """

    tolerance: float
    friction: float | None
    adapt_preconditioner: bool
    may_be_tested: bool = False


class WarmupResult(NamedTuple):
    """Chains in the typical set, their tuning, and the last window with what was measured in it.

    `window_length` is the step that the window was run with.
    """

    chains: Chain
    tuning: Tuning
    window: Window
    window_length: float
    frequency: float
    rounding: float


def is_steady(window: Window) -> bool:
    """Whether the energy has stopped falling."""
    half, dimension = len(window.energy) // 2, window.position.shape[-1]
    fall = (window.energy[:half].mean(0) - window.energy[half:].mean(0)).mean()
    return bool(abs(fall) < 1 + np.sqrt(dimension / 2))


def without_stragglers(chains: Chain) -> Chain:
    """Restart from the best chain any that has overflowed, is stuck, or struggles far above it."""
    energy, refusals = chains.point.energy, unpack(chains.info).refusals
    sound = is_finite(chains.point) & (refusals < STUCK_HALVINGS)
    if not sound.any():
        return chains
    best = np.where(sound, energy, np.inf).argmin()
    near = energy - energy[best] < DIVERGENT_ENERGY + chains.point.position.shape[-1]
    sources = np.where(sound & (near | (refusals < 4)), np.arange(len(energy)), best)
    return jax.tree.map(lambda leaf: leaf[sources], chains)


def descend(
    dynamics: Dynamics,
    potential: BatchedPotential,
    chains: Chain,
    tuning: Tuning,
    goal: Goal,
    randomness: Randomness,
) -> tuple[Chain, Tuning]:
    """Bring chains down to the typical set without a mode.

    Full friction sheds the energy of the fall, and short windows let the scales change quickly.
    """
    mapped, calm = partial(to_sampler, dynamics.hierarchy, tuning.reparameterization), 0
    for index in range(_MOST_DESCENT_WINDOWS):
        before, stream = chains.point, randomness.stream(index)
        loose = error_limit(40 * goal.tolerance, least_rounding(potential.dtype, before))
        damped = tuning._replace(friction=1e30, error_limit=loose)
        chains, window = run_window(dynamics, potential, chains, damped, _DESCENT_STEPS, stream)
        refused = window.totals.per_step().refused
        length = min(tuning.length * (0.4 if refused > 0.5 else 2 - 2.5 * refused), 1.0)
        metric = tuning.preconditioner
        if goal.adapt_preconditioner:
            variance = metric.inverse_mass_matrix
            scale = np.sqrt(np.diag(variance) if variance.ndim == 2 else variance)
            metric = metric.with_scale(diagonal_scale(*mapped(window).centred(), scale))
        fall = (mapped(before).energy - mapped(chains.point).energy).max()
        quiet = fall < 3 + 2 * np.sqrt(before.position.shape[-1]) and refused < 0.5
        tuning = tuning.with_length(length)._replace(preconditioner=metric)
        chains, calm = without_stragglers(chains), calm + 1 if quiet else 0
        if calm == 3 or potential.is_spent:
            break
    return chains, tuning


def warm_up(
    dynamics: Dynamics,
    potential: BatchedPotential,
    chains: Chain,
    tuning: Tuning,
    goal: Goal,
    randomness: Randomness,
    first_time: float = _FIRST_TIME,
) -> WarmupResult:
    """Windows double in time. A near-Gaussian posterior needs one or two, a hard one about six."""
    dimension, time = chains.point.position.shape[-1], first_time
    directions = randomness.stream(_MOST_WINDOWS).normal((len(START_RADII), dimension))
    for index in range(_MOST_WINDOWS):
        length, stream = tuning.length, randomness.stream(index)
        steps = int(np.clip(time / length, 16, _MOST_WINDOW_STEPS))
        chains, window = run_window(dynamics, potential, chains, tuning, steps, stream)
        mapped, change = to_sampler(dynamics.hierarchy, tuning.reparameterization, window), 0.0
        if goal.adapt_preconditioner:
            effective = window.totals.steps * length / 2
            metric, change = refined_or_kept(potential, tuning, mapped, effective)
            tuning = tuning._replace(preconditioner=metric)
        probes = mapped.spread_out(len(START_RADII))
        frequency, directions = highest_frequency(potential, *probes, tuning, directions)
        rounding = measured_rounding(potential, chains.point, tuning, stream.stream(steps))
        wanted = next_length(length, window.totals, goal.tolerance, rounding)
        if goal.may_be_tested and rounding <= LARGEST_ROUNDING:
            wanted = max(
                wanted, length * acceptance_factor(window.totals, acceptance_for(length), rounding)
            )
        stable = LONGEST_LENGTH * min(1.2 / frequency, 1.0)
        new_length = min(wanted, stable)
        chains = without_stragglers(chains)
        tuning = tuning.with_length(new_length)._replace(
            friction=goal.friction or friction_for(new_length),
            error_limit=error_limit(goal.tolerance, rounding, new_length),
        )

        # Errors have heavy tails, so a step that they limit needs a long window to be known.
        gaussian = wanted > 1.05 * stable and new_length < 1.15 * length
        step_known = abs(np.log(new_length / length)) < 0.2 and (gaussian or time >= 64)
        metric_known = change < (0.7 if time >= LAST_TIME else 0.15)
        if (is_steady(mapped) and step_known and metric_known) or potential.is_spent:
            break
        time = min(time if change > 1 else 2 * time, LAST_TIME)
    return WarmupResult(chains, tuning, window, length, frequency, rounding)


def tune_acceptance(
    dynamics: Dynamics,
    potential: BatchedPotential,
    chains: Chain,
    tuning: Tuning,
    randomness: Randomness,
    *,
    target: Callable[[float], float],
    first_steps: int,
    longest: float = np.inf,
    rounding: float = 0.0,
    precision: float = 0.1,
    reflects: bool = False,
) -> tuple[Chain, Tuning]:
    """Set a step that has an accept test, to the rate that `target` gives for its length.

    Windows grow until one changes the length by less than the share `precision`.
    """
    for index in range(_MOST_ACCEPTANCE_WINDOWS):
        length, steps = tuning.length, first_steps * (index + 1)
        stream = randomness.stream(index)
        chains, window = run_window(dynamics, potential, chains, tuning, steps, stream, 0)
        totals = with_reflections(window.totals) if reflects else window.totals
        factor = max(acceptance_factor(totals, target(length), rounding), 0.4)
        wanted = min(length * factor, longest)
        tuning = tuning.with_length(wanted)
        if abs(np.log(wanted / length)) < precision or potential.is_spent:
            break
    return chains, tuning
