"""`Method`: all that differs between the kernels. `MCMC` and `sample_posterior` ask it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from numpy.linalg import LinAlgError
from numpyro.infer import init_to_uniform

from langevin_ppl.density import Array, BatchedPotential, Density, Randomness, hierarchy_of
from langevin_ppl.optimize.search.modes import find_modes
from langevin_ppl.optimize.search.quasi_newton import DENSE_LIMIT
from langevin_ppl.samplers.adaptation import StepTotals
from langevin_ppl.samplers.adaptation.hierarchy_start import start_in_hierarchy
from langevin_ppl.samplers.adaptation.initial import InitialPositions, first_preconditioner
from langevin_ppl.samplers.adaptation.mode_start import (
    ModeStart,
    Search,
    points_at,
    start_from_modes,
)
from langevin_ppl.samplers.adaptation.step_size import (
    LEAST_FRICTION,
    LONGEST_LENGTH,
    acceptance_for,
    default_tolerance,
    error_limit,
    tolerance_factor,
)
from langevin_ppl.samplers.adaptation.traced import Aim, warm_up_in_trace
from langevin_ppl.samplers.adaptation.tuner import (
    TunedChains,
    TuningReport,
    finite_positions,
    tune_langevin,
    tuned_by,
)
from langevin_ppl.samplers.adaptation.warmup import Goal, warm_up
from langevin_ppl.samplers.maps import IDENTITY, Reparameterization, Warp, Whitening
from langevin_ppl.samplers.steps import Chain, Dense, Dynamics, Point, Tuning, transitions
from langevin_ppl.samplers.steps.integrators import unevaluated


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A sampler's settings, its step, and what the verdict must know about it.

    Fields are the kernel's arguments, and a checkpoint must match those that are compared.

    Attributes:
        bias_order: The power of a step's duration that its bias grows with, if it has no test.
        reads_batches: Whether energies and gradients are noisy estimates from a batch of rows.
        takes_map: Whether its steps can move in coordinates that warm-up learns.
        is_nuts: Whether each step goes on until it turns back.
        inflation_cause: What widens even a Gaussian, as the subject of a sentence.
        bias_remedy: What to use if the tuned step is too long.
    """

    name: ClassVar[str]
    bias_order: ClassVar[int] = 1
    reads_batches: ClassVar[bool] = False
    takes_map: ClassVar[bool] = False
    is_nuts: ClassVar[bool] = False
    inflation_cause: ClassVar[str] = "The step"
    bias_remedy: ClassVar[str] = "a smaller tolerance"

    step_size: float | None = None
    init_strategy: Callable[..., Any] = init_to_uniform
    inverse_mass_matrix: Any = None
    dense_mass: bool | None = None
    adapt_mass_matrix: bool = True
    forward_mode: bool = field(default=False, compare=False)
    reparameterize: bool = True
    has_fixed_data: bool = field(default=False, compare=False)

    @abstractmethod
    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        """The step, and the noise that it takes."""

    @abstractmethod
    def _finish(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        """Turn the shared warm-up into this method's own step size."""

    def _finish_in_trace(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        """The same for one chain, inside a trace. The test that warm-up had on is now off."""
        unadjusted = tuned._replace(tuning=tuned.tuning._replace(adjusted=False))
        return self._finish(potential, unadjusted, randomness)

    @property
    def aim(self) -> Aim | None:
        """What its step is tuned to, if it can have an accept test."""
        return None

    @property
    def has_momentum(self) -> bool:
        """If so a step lasts √(2η), and otherwise η."""
        return False

    @property
    def tunes_friction(self) -> bool:
        return False

    @property
    def may_adjust(self) -> bool:
        """Whether the accept test may be turned on when the errors of the steps call for it."""
        return False

    @property
    def has_test(self) -> bool:
        """Whether the accept test is on or may be. Jumps and Gibbs blocks need it to be exact."""
        return self.aim is not None and (self.may_adjust or not self.has_momentum)

    def goal(self, dimension: int) -> Goal:
        tolerance = default_tolerance(dimension)
        return Goal(tolerance, None, self.adapt_mass_matrix)

    def draw_steps(self, tuning: Tuning) -> Array:
        """The steps from one draw of `MCMC` to the next. They never depend on the position."""
        return 1

    def for_sample_posterior(self) -> Self:
        """The method for a run whose data are fixed, and whose every step is a draw."""
        return replace(self, has_fixed_data=True)

    def follow_data(
        self, density: Density, dynamics: Dynamics, tuning: Tuning
    ) -> tuple[Tuning, Array]:
        """Renew what is tied to the data, which `MCMC` may change, and say if they did change."""
        return tuning, False

    def describe(self, tuning: Tuning, totals: StepTotals) -> dict[str, Any]:
        """What `Posterior.settings` records besides the step size."""
        described: dict[str, Any] = {"adjusted": bool(tuning.adjusted)}
        if tuning.adjusted:
            described["acceptance_rate"] = float(totals.per_step().acceptance)
        has_friction = self.has_momentum and not self.is_nuts
        motion = {"friction": float(tuning.friction), "leapfrog_steps": float(tuning.leapfrogs)}
        return described | (motion if has_friction else {})

    def best_efficiency(self, tuning: Tuning) -> float:
        """About the effective draws a step that a perfectly whitened Gaussian would give."""
        if self.step_size is not None:
            return 0.25
        if self.has_momentum:
            return min(0.52 * float(tuning.length) * self.step_cost(tuning), 0.81)
        return min(float(tuning.step_size), 0.5)

    def step_cost(self, tuning: Tuning) -> float:
        """About the gradients that a step takes."""
        return 1.0

    def most_gradients(self, tuning: Tuning) -> int:
        """What a step can take at the worst."""
        return round(1.5 * self.step_cost(tuning) - 0.5)

    def take_over(
        self, potential: BatchedPotential, chains: Chain, tuning: Tuning, randomness: Randomness
    ) -> TunedChains:
        """Go on with tuned chains, with the accept test on, and tune only the step anew."""
        start = ModeStart.at(chains.point.position, tuning.preconditioner)
        tuned = TunedChains(chains, tuning._replace(adjusted=True), start)
        return self._finish(potential, tuned, randomness)

    def halved(self, tuning: Tuning) -> Tuning:
        """The tuning for steps of half the duration."""
        step_size = tuning.step_size / (4 if self.has_momentum else 2)
        return tuning._replace(step_size=step_size, error_limit=tuning.error_limit / 2)

    def first_tuning(self, density: Density) -> Tuning:
        """Tuning before anything is known, and for good if the user fixed the step."""
        metric = first_preconditioner(density.layout, self.inverse_mass_matrix, self.dense_mass)
        if self.step_size is not None and self.inverse_mass_matrix is None:
            metric = first_preconditioner(density.layout, None, dense=False)
        goal = self.goal(density.dimension)
        limit, friction = error_limit(goal.tolerance, 0.0), goal.friction or LEAST_FRICTION
        tuning = Tuning(self.step_size or 0.5, friction, metric, limit)
        tuning = tuning._replace(adjusted=self.step_size is not None and self.aim is not None)
        # A regression's posterior can move by many SDs with new data, away from a warp's centre.
        may_warp = self._may_map and isinstance(metric, Dense)
        if may_warp and (self.has_fixed_data or self._may_whiten(density)):
            warp = Warp.identity(density.dimension)
            return tuning._replace(reparameterization=Reparameterization(warp=warp))
        return tuning

    @property
    def _may_map(self) -> bool:
        adapts = self.step_size is None and self.adapt_mass_matrix
        return self.takes_map and self.reparameterize and adapts

    def _may_whiten(self, density: Density) -> bool:
        return self._may_map and bool(hierarchy_of(density).levels)

    def find_start(
        self,
        potential: BatchedPotential,
        initial: InitialPositions,
        randomness: Randomness,
        search: Search = find_modes,
    ) -> ModeStart:
        """Where the chains begin, after a `search` if the model suits one."""
        searched, positions = finite_positions(potential, initial, randomness.stream(0))
        tuning, whitened = self.first_tuning(potential.density), None
        if self._may_whiten(potential.density):
            arguments = None if initial.pinned else searched, tuning.preconditioner
            with suppress(LinAlgError):
                whitened = start_in_hierarchy(
                    potential, positions, *arguments, randomness.stream(4)
                )
            if whitened and not whitened.parted:
                return whitened
        start = ModeStart.at(positions, tuning.preconditioner)
        if self.step_size is not None or potential.density.dimension > DENSE_LIMIT:
            return start
        modes, adapt = search(potential, searched), self.adapt_mass_matrix
        start = start_from_modes(potential, modes, start, adapt, randomness.stream(2))
        # Several modes are best handled in the model's coordinates, if those show them too.
        return whitened if whitened and start.num_modes == 1 else start

    def prepare_from(
        self, potential: BatchedPotential, start: ModeStart, randomness: Randomness
    ) -> TunedChains:
        tuning = self.first_tuning(potential.density)
        if self.step_size is not None:
            points = points_at(potential, start.position, randomness.stream(1))
            return TunedChains(Chain.at(points), tuning, start)
        goal, randomness = self._goal_for(potential.density, start.whitening), randomness.stream(3)
        tuned = tune_langevin(potential, start, tuning, goal, randomness)
        return self._finish(potential, tuned, randomness.stream(3))

    def prepare_near(
        self, potential: BatchedPotential, positions: Array, tuning: Tuning, randomness: Randomness
    ) -> TunedChains:
        """Tune from positions in the posterior, and a tuning whose map is kept as it is."""
        density, start = potential.density, ModeStart.at(positions, tuning.preconditioner)
        dynamics = Dynamics.langevin(density, tuning)
        chains = Chain.at(points_at(potential, positions, randomness.stream(0)))
        goal = self._goal_for(density, tuning.reparameterization.whitening)
        warmup = warm_up(dynamics, potential, chains, tuning, goal, randomness.stream(1))
        return self._finish(potential, tuned_by(warmup, potential, start), randomness.stream(2))

    def prepare_in_trace(
        self, density: Density, position: Array, randomness: Randomness
    ) -> TunedChains:
        """Tuning for one chain whose data or start are traced. There is no search and no map."""
        tuning = self.first_tuning(density)._replace(reparameterization=IDENTITY)
        momentum = randomness.stream(0).normal(position.shape)
        chain = Chain.at(unevaluated(Point(position, momentum, position[0], position)))
        start = ModeStart.at(position[None], tuning.preconditioner)
        if self.step_size is not None:
            return TunedChains(jax.tree.map(lambda leaf: leaf[None], chain), tuning, start)
        dynamics = Dynamics(density.function, transitions.langevin_step)
        goal = self.goal(density.dimension)
        aim = Aim(acceptance_for, LONGEST_LENGTH, self.adapt_mass_matrix, goal.friction is None)
        chain, tuning, window = warm_up_in_trace(dynamics, chain, tuning, aim, randomness.stream(1))
        chains = jax.tree.map(lambda leaf: leaf[None], chain)
        # No power iteration has run, but a step that is accepted bounds the frequency.
        report, frequency = TuningReport.at(density.dtype, chains.point), 2 / tuning.length
        if not self.has_test:
            factor = tolerance_factor(tuning.length, window.totals, goal.tolerance, report.rounding)
            factor, error = jnp.minimum(factor, 1), window.totals.per_step().squared_error
            tuning = tuning.with_length(factor * tuning.length)
            report = report._replace(squared_error=factor**6 * error)
        tuned = TunedChains(chains, tuning, start, report, window, frequency)
        return self._finish_in_trace(BatchedPotential(density), tuned, randomness.stream(2))

    def _goal_for(self, density: Density, whitening: Whitening | None) -> Goal:
        """Whitened levels leave their errors to a few scales, so their size earns little leeway."""
        return self.goal(density.dimension // (32 if whitening else 1))
