"""How Langevin, ULA and MALA prepare their chains. `MCMC` and `sample_posterior` share this."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpyro.infer import init_to_uniform

from langevin_ppl.density.gradients import BatchedPotential
from langevin_ppl.density.potential import Density
from langevin_ppl.density.staging import Array, Randomness, loop, namespace
from langevin_ppl.density.tracing import is_traced
from langevin_ppl.errors import InputError
from langevin_ppl.optimize.search.modes import finite_starts
from langevin_ppl.optimize.search.quasi_newton import DENSE_LIMIT
from langevin_ppl.samplers.adaptation.initial import InitialPositions, first_preconditioner
from langevin_ppl.samplers.adaptation.mode_start import (
    BATCH,
    ModeStart,
    points_at,
    start_from_modes,
)
from langevin_ppl.samplers.adaptation.precision import grid_coarseness, least_rounding
from langevin_ppl.samplers.adaptation.warmup import (
    DEFAULT_TOLERANCE,
    LEAST_FRICTION,
    LONGEST_LENGTH,
    MOST_SUBSTEPS,
    Goal,
    WarmupResult,
    descend,
    error_limit,
    warm_up,
    warm_up_warped,
)
from langevin_ppl.samplers.adaptation.windows import run_window
from langevin_ppl.samplers.steps import transitions
from langevin_ppl.samplers.steps.dynamics import Dynamics
from langevin_ppl.samplers.steps.integrators import Point
from langevin_ppl.samplers.steps.preconditioner import Dense
from langevin_ppl.samplers.steps.transitions import Chain, Tuning
from langevin_ppl.samplers.steps.warp import Warp

# Tuning pools this many chains at least, however few are kept.
FEWEST_CHAINS = 4
# The relative excess of variance that a tuned ULA allows itself on a Gaussian.
_ULA_VARIANCE_BIAS = 0.03
# A whitened Gaussian forgets its position in this time, about that of a NUTS trajectory.
_DRAW_TIME, _MOST_STEPS_PER_DRAW = 2.0, 64


class TuningReport(NamedTuple):
    """What tuning learned that bears on the verdict.

    `known_inflation` is the excess variance that the scheme has even on a Gaussian.
    `coarseness` is the worst of `grid_coarseness`, at the coordinate `coarsest`.
    """

    num_modes: Array = 1.0
    rounding: Array = 0.0
    coarseness: Array = 0.0
    coarsest: Array = 0.0
    known_inflation: Array = 0.0
    squared_error: Array = 0.0
    subdivided: Array = 0.0

    @classmethod
    def at(cls, dtype: np.dtype, points: Point) -> "TuningReport":
        """For a fixed step, which has no tuning: what the last points of a run show."""
        coarseness = grid_coarseness(dtype, points.position[None], points.gradient[None])
        return cls(1.0, least_rounding(dtype, points), coarseness.max(), coarseness.argmax())


class TunedChains(NamedTuple):
    """Chains ready to sample, at least `FEWEST_CHAINS` of them."""

    chains: Chain
    tuning: Tuning
    mode_index: Array
    report: TuningReport


@dataclass(frozen=True, kw_only=True)
class Method:
    """Langevin's settings and preparation, on which the other kernels build."""

    name: ClassVar[str] = "langevin"
    unadjusted: ClassVar[bool] = True

    step_size: float | None = None
    tolerance: float | None = None
    friction: float | None = None
    # Only `MCMC` reads this, so it is no part of what a checkpoint must match.
    steps_per_draw: int | None = field(default=1, compare=False)
    # A warp is tied to where the posterior lies, and `MCMC` may change the data after tuning.
    may_warp: bool = field(default=False, compare=False)
    longest_length: float = LONGEST_LENGTH
    init_strategy: Callable[..., Any] = init_to_uniform
    inverse_mass_matrix: Any = None
    dense_mass: bool | None = None
    adapt_mass_matrix: bool = True

    @property
    def has_momentum(self) -> bool:
        return True

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        return Dynamics(density.function, transitions.langevin_substep)

    def draw_steps(self, tuning: Tuning) -> Array:
        """The steps from one draw of `MCMC` to the next. They never depend on the position."""
        xp = namespace(tuning)
        fitting = xp.round(_DRAW_TIME / xp.sqrt(2 * tuning.step_size))
        return self.steps_per_draw or fitting.clip(1, _MOST_STEPS_PER_DRAW)

    def goal(self, dimension: int) -> Goal:
        # At equal bias in each coordinate, the error adds up over coordinates.
        tolerance = self.tolerance or DEFAULT_TOLERANCE * max(1.0, dimension / 20) ** 0.75
        return Goal(tolerance, self.friction, self.adapt_mass_matrix, self.longest_length)

    def first_tuning(self, density: Density) -> Tuning:
        """Tuning before anything is known, and for good if the user fixed the step."""
        metric = first_preconditioner(density.layout, self.inverse_mass_matrix, self.dense_mass)
        if self.step_size is not None and self.inverse_mass_matrix is None:
            metric = first_preconditioner(density.layout, None, dense=False)
        limit = error_limit(self.goal(density.dimension).tolerance, 0.0)
        friction = self.friction or LEAST_FRICTION
        tuning = Tuning(self.step_size or 0.5, friction, metric, limit, MOST_SUBSTEPS)
        if self.may_warp and self.adapt_mass_matrix and isinstance(metric, Dense):
            # It is there from the start, so that a fitted one compiles nothing.
            return tuning._replace(warp=Warp.identity(density.dimension))
        return tuning

    def prepare(
        self,
        density: Density,
        potential: BatchedPotential,
        initial: InitialPositions,
        randomness: Randomness,
    ) -> TunedChains:
        """Find a start, and tune unless the step is fixed. `potential` counts the gradients."""
        tuning = self.first_tuning(density)
        searched, positions = _usable(density, potential, initial, randomness.stream(0))
        start = ModeStart.at(positions, tuning.preconditioner)
        if self.step_size is not None:
            return self._prepare_fixed(density, potential, start, tuning, randomness.stream(1))
        if density.dimension <= DENSE_LIMIT:
            adapt = self.adapt_mass_matrix
            start = start_from_modes(potential, searched, start, adapt, randomness.stream(2))
        return self.tune(density, potential, start, tuning, randomness.stream(3))

    def tune(
        self,
        density: Density,
        potential: BatchedPotential,
        start: ModeStart,
        tuning: Tuning,
        randomness: Randomness,
    ) -> TunedChains:
        """Every kernel learns its preconditioner from Langevin's steps, which are the safest."""
        xp, goal = namespace(start), self.goal(density.dimension)
        dynamics = Dynamics(density.function, transitions.langevin_substep)
        chains = Chain.at(points_at(potential, start.position, randomness.stream(0)))
        length = xp.where(start.from_mode & self.adapt_mass_matrix, 0.9 * goal.longest_length, 0.1)
        tuning = tuning._replace(step_size=length**2 / 2, preconditioner=start.preconditioner)
        chains, tuning = descend(
            dynamics, potential, chains, tuning, goal, ~start.from_mode, randomness.stream(1)
        )
        warmup = warm_up(dynamics, potential, chains, tuning, goal, randomness.stream(2))
        if tuning.warp is not None and density.dimension > 1 and start.num_modes <= 1:
            warmup = warm_up_warped(dynamics, potential, warmup, goal, randomness.stream(4))
        coarseness = grid_coarseness(
            potential.dtype, warmup.window.position, warmup.window.gradient
        )
        totals = warmup.window.totals.per_step()
        report = TuningReport(
            num_modes=start.num_modes,
            rounding=warmup.rounding,
            coarseness=coarseness.max(),
            coarsest=coarseness.argmax(),
            squared_error=totals.squared_error,
            subdivided=totals.subdivided,
        )
        tuned = TunedChains(warmup.chains, warmup.tuning, start.mode_index, report)
        return self._finish(density, potential, tuned, start, warmup, randomness.stream(3))

    def _finish(
        self,
        density: Density,
        potential: BatchedPotential,
        tuned: TunedChains,
        start: ModeStart,
        warmup: WarmupResult,
        randomness: Randomness,
    ) -> TunedChains:
        return tuned

    def _prepare_fixed(
        self,
        density: Density,
        potential: BatchedPotential,
        start: ModeStart,
        tuning: Tuning,
        randomness: Randomness,
    ) -> TunedChains:
        points = points_at(potential, start.position, randomness)
        return TunedChains(Chain.at(points), tuning, start.mode_index, TuningReport())


def _usable(
    density: Density, potential: BatchedPotential, initial: InitialPositions, randomness: Randomness
) -> tuple[Array, Array]:
    """Finite positions for the search and for the chains, or an error that names the cause."""
    count = max(len(initial.chains), FEWEST_CHAINS)
    positions = initial.chains[np.arange(count) % len(initial.chains)]
    points = points_at(potential, positions, randomness)
    xp = namespace(points)
    good = xp.isfinite(points.energy) & xp.isfinite(points.gradient).all(-1)
    searched, found = initial.searched, good
    if not initial.pinned:
        searched, found = finite_starts(potential, initial.searched, randomness)
    if not is_traced(found) and not (found.all() if initial.pinned else found.any()):
        where = "at the given start" if initial.pinned else "at any of 480 starts"
        cause = density.explain_not_finite(positions[good.argmin()])
        raise InputError(f"The log density is not finite {where}. {cause}")
    if not initial.pinned:
        searched = xp.where(found[:, None], searched, searched[found.argmax()])
        positions = xp.where(good[:, None], positions, searched[np.arange(count) % BATCH])
    return searched, positions


@dataclass(frozen=True, kw_only=True)
class UlaMethod(Method):
    name: ClassVar[str] = "ula"

    @property
    def has_momentum(self) -> bool:
        return False

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        tuned = self.step_size is None
        substep = transitions.guarded_euler_substep if tuned else transitions.euler_substep
        return Dynamics(density.function, substep)

    def _finish(
        self,
        density: Density,
        potential: BatchedPotential,
        tuned: TunedChains,
        start: ModeStart,
        warmup: WarmupResult,
        randomness: Randomness,
    ) -> TunedChains:
        """At a frequency ω the variance is too large by η ω² / 2."""
        xp = namespace(warmup)
        frequency = xp.maximum(warmup.frequency, 1.0)
        step_size = xp.minimum(2 * _ULA_VARIANCE_BIAS / frequency**2, warmup.tuning.step_size / 8)
        return tuned._replace(
            tuning=warmup.tuning._replace(step_size=step_size),
            report=tuned.report._replace(known_inflation=step_size * frequency**2 / 2),
        )


@dataclass(frozen=True, kw_only=True)
class MalaMethod(Method):
    name: ClassVar[str] = "mala"
    unadjusted: ClassVar[bool] = False

    target_accept_prob: float = 0.574

    @property
    def has_momentum(self) -> bool:
        return False

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        return Dynamics(density.function, transitions.mala_substep)

    def _finish(
        self,
        density: Density,
        potential: BatchedPotential,
        tuned: TunedChains,
        start: ModeStart,
        warmup: WarmupResult,
        randomness: Randomness,
    ) -> TunedChains:
        """The log of the acceptance rate falls roughly as η to the power 3/2."""
        xp, dynamics = namespace(warmup), self.dynamics(density, warmup.tuning)

        def adjust(state: tuple[Array, Chain, Tuning]) -> tuple[Array, Chain, Tuning]:
            index, chains, tuning = state
            steps, stream = 24 * (index + 1), randomness.stream(index)
            chains, window = run_window(dynamics, potential, chains, tuning, steps, stream)
            rate = window.totals.per_step().acceptance.clip(1e-6, 1 - 1e-6)
            factor = (np.log(self.target_accept_prob) / xp.log(rate)) ** 0.6
            step_size = tuning.step_size * factor.clip(0.2, 3)
            return index + 1, chains, tuning._replace(step_size=step_size)

        guess = warmup.tuning.step_size * density.dimension ** (-1 / 3)
        first = (xp.asarray(0), warmup.chains, warmup.tuning._replace(step_size=guess))
        _, chains, tuning = loop(lambda state: state[0] < 5, adjust, first)
        return tuned._replace(chains=chains, tuning=tuning)
