"""Where the step is tuned, with the preconditioner: in windows, until both stop changing."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from langevin_ppl.density import BatchedPotential
from langevin_ppl.density.staging import Array, Randomness, loop, namespace
from langevin_ppl.diagnostics.thresholds import DIVERGENT_ENERGY
from langevin_ppl.optimize.search.modes import START_RADII
from langevin_ppl.samplers.adaptation.precision import least_rounding, measured_rounding
from langevin_ppl.samplers.adaptation.windows import (
    StepTotals,
    Window,
    highest_frequency,
    run_window,
)
from langevin_ppl.samplers.maps import to_sampler
from langevin_ppl.samplers.steps import Chain, Dynamics, Tuning
from langevin_ppl.samplers.steps.preconditioner import diagonal_scale
from langevin_ppl.samplers.steps.transitions import unpack

DEFAULT_TOLERANCE = 0.04
# With less friction, means would gain and variances lose, the more so at long steps.
LEAST_FRICTION, _FRICTION_PER_LENGTH = 0.45, 0.42
# Lengths are in whitened units. BAOAB is stable below 2, and gains little beyond this.
LONGEST_LENGTH = 1.55
_RESONANCE_BEGINS = 1.25
MOST_SUBSTEPS = 256.0
_FIRST_TIME, LAST_TIME = 16.0, 256.0
_MOST_WINDOWS, _MOST_WINDOW_STEPS = 14, 1500
# For each chain. Hard posteriors that can be sampled at all need about a third of this.
_MOST_GRADIENTS = 100_000
_DESCENT_STEPS, _MOST_DESCENT_WINDOWS = 16, 60


class Goal(NamedTuple):
    """What warm-up aims for. A `friction` of None is chosen. `brief` is as for `Dynamics`."""

    tolerance: float
    friction: float | None
    adapt_preconditioner: bool
    longest_length: float = LONGEST_LENGTH
    brief: bool = False


class WarmupResult(NamedTuple):
    """Chains in the typical set, their tuning, and the last window with what was measured in it."""

    chains: Chain
    tuning: Tuning
    window: Window
    frequency: Array
    rounding: Array


def default_tolerance(dimension: int) -> float:
    """At equal bias in each coordinate, the error adds up over coordinates."""
    return DEFAULT_TOLERANCE * max(1.0, dimension / 20) ** 0.75


def error_limit(tolerance: float, rounding: Array, length: Array = 0.5) -> Array:
    """The non-Gaussian error beyond which a step is subdivided: seven times the usual."""
    relative = max(tolerance / DEFAULT_TOLERANCE, 0.05) * namespace(length).maximum(2 * length, 1)
    return relative**0.5 + 8 * rounding


def next_length(length: Array, totals: StepTotals, tolerance: float, rounding: Array) -> Array:
    """Aim for an E[e²] of `tolerance` per unit of time, with at most a tenth of steps subdivided.

    E[e²] grows as the sixth power of the length. At a kink it falls far more slowly, so short
    steps are allowed the error of a step of 0.4. At √3 a step turns a Gaussian by a third of a
    circle and resonates with any skew, which widens SDs. So on the way there the allowance falls.
    """
    xp, mean = namespace(length, totals), totals.per_step()
    by_error = (
        (tolerance * xp.maximum(length, 0.4) + 2 * rounding**2) / (mean.squared_error + 1e-30)
    ) ** (1 / 6)
    by_subdivision = 0.1 / (mean.subdivided + 1e-30)
    wanted = length * xp.minimum(by_error, by_subdivision).clip(0.25, 2)
    return xp.minimum(wanted, xp.cbrt(_RESONANCE_BEGINS**2 * wanted))


def is_steady(window: Window) -> Array:
    """Whether the energy has stopped falling."""
    half, dimension = len(window.energy) // 2, window.position.shape[-1]
    fall = (window.energy[:half].mean(0) - window.energy[half:].mean(0)).mean()
    return abs(fall) < 1 + np.sqrt(dimension / 2)


def without_stragglers(chains: Chain) -> Chain:
    """Put the best chain in the place of any that is far above it and cannot take a step."""
    xp, energy = namespace(chains), chains.point.energy
    best = xp.where(xp.isfinite(energy), energy, xp.inf).argmin()
    near = energy - energy[best] < DIVERGENT_ENERGY + chains.point.position.shape[-1]
    kept = near | (unpack(chains.info).diverged == 0)
    sources = xp.where(kept, xp.arange(len(energy)), best)
    return jax.tree.map(lambda leaf: leaf[sources], chains)


def descend(
    dynamics: Dynamics,
    potential: BatchedPotential,
    chains: Chain,
    tuning: Tuning,
    goal: Goal,
    needed: Array,
    randomness: Randomness,
) -> tuple[Chain, Tuning]:
    """Bring chains down to the typical set without a mode, if `needed`.

    Full friction sheds the energy of the fall, and short windows let the scales change quickly.
    """
    xp, dimension = namespace(chains, needed), chains.point.position.shape[-1]

    mapped = partial(to_sampler, dynamics.hierarchy, tuning.reparameterization)

    def go(state: tuple[Array, Array, Chain, Tuning]) -> tuple[Array, Array, Chain, Tuning]:
        index, calm, before, tuning = state
        rounding = least_rounding(potential.dtype, before.point)
        loose = error_limit(40 * goal.tolerance, rounding)
        damped = tuning._replace(friction=1e9, most_substeps=24.0, error_limit=loose)
        steps, stream = _DESCENT_STEPS, randomness.stream(index)
        chains, window = run_window(dynamics, potential, before, damped, steps, stream)
        length = xp.sqrt(2 * tuning.step_size)
        subdivided = window.totals.per_step().subdivided
        length = xp.minimum(length * xp.where(subdivided > 0.5, 0.4, 2 - 2.5 * subdivided), 1.0)
        metric = tuning.preconditioner
        if goal.adapt_preconditioner:
            variance = metric.inverse_mass_matrix
            scale = xp.sqrt(xp.diag(variance) if variance.ndim == 2 else variance)
            metric = metric.with_scale(diagonal_scale(*mapped(window).centred(), scale))
        fall = (mapped(before.point).energy - mapped(chains.point).energy).max()
        quiet = (fall < 3 + 2 * np.sqrt(dimension)) & (subdivided < 0.5)
        tuning = tuning._replace(step_size=length**2 / 2, preconditioner=metric)
        return index + 1, xp.where(quiet, calm + 1, 0), without_stragglers(chains), tuning

    first = (xp.asarray(0), xp.where(needed, 0, 3), chains, tuning)
    return loop(lambda s: (s[1] < 3) & (s[0] < _MOST_DESCENT_WINDOWS), go, first)[2:]


class _State(NamedTuple):
    warmup: WarmupResult
    directions: Array
    time: Array
    index: Array
    finished: Array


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
    xp, (count, dimension) = namespace(chains), chains.point.position.shape

    def go(state: _State) -> _State:
        before, tuning = state.warmup.chains, state.warmup.tuning
        length = xp.sqrt(2 * tuning.step_size)
        steps = (state.time / length).clip(16, _MOST_WINDOW_STEPS).astype(int)
        stream = randomness.stream(state.index)
        chains, window = run_window(dynamics, potential, before, tuning, steps, stream)

        mapped = to_sampler(dynamics.hierarchy, tuning.reparameterization, window)
        metric, change = tuning.preconditioner, xp.asarray(0.0)
        if goal.adapt_preconditioner:
            draws, gradients = (xp.nan_to_num(x, posinf=0, neginf=0) for x in mapped.centred())
            metric, change = metric.refined(draws, gradients, count * steps * length / 2)
        tuning = tuning._replace(preconditioner=metric)
        probes = mapped.spread_out(len(START_RADII))
        frequency, directions = highest_frequency(potential, *probes, tuning, state.directions)
        rounding = measured_rounding(potential, chains.point, tuning, stream.stream(steps))
        wanted = next_length(length, window.totals, goal.tolerance, rounding)
        stable = goal.longest_length * xp.minimum(1.2 / frequency, 1.0)
        new_length = xp.minimum(wanted, stable)
        tuning = tuning._replace(
            step_size=new_length**2 / 2,
            friction=goal.friction or xp.maximum(_FRICTION_PER_LENGTH * new_length, LEAST_FRICTION),
            error_limit=error_limit(goal.tolerance, rounding, new_length),
        )

        # Errors have heavy tails, so a step that they limit needs a long window to be known.
        gaussian = (wanted > 1.05 * stable) & (new_length < 1.15 * length)
        step_known = (abs(xp.log(new_length / length)) < 0.2) & (gaussian | (state.time >= 64))
        last = state.time >= LAST_TIME
        finished = is_steady(mapped) & step_known & (change < xp.where(last, 0.7, 0.15))
        # A step that diverges costs hundreds of gradients, and more windows would not mend it.
        finished |= (state.index >= 2) & (window.totals.per_step().diverged > 0.2)
        finished |= potential.evaluations > _MOST_GRADIENTS * count
        time = xp.minimum(xp.where(change > 1, 1.0, 2.0) * state.time, LAST_TIME)
        warmup = WarmupResult(without_stragglers(chains), tuning, window, frequency, rounding)
        return _State(warmup, directions, time, state.index + 1, finished)

    directions = randomness.stream(_MOST_WINDOWS).normal((len(START_RADII), dimension))
    warmup = WarmupResult(chains, tuning, Window.blank(chains), xp.asarray(1.0), xp.asarray(0.0))
    first = _State(warmup, directions, xp.asarray(first_time), xp.asarray(0), xp.asarray(False))
    return loop(lambda s: ~s.finished & (s.index < _MOST_WINDOWS), go, first).warmup
