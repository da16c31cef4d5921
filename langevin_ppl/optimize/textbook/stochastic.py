"""Stochastic gradient descent, with its guarantees set beside what it achieved."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError, require_count
from langevin_ppl.memory import require_memory
from langevin_ppl.optimize.search.oracle import Iterate
from langevin_ppl.optimize.textbook import guarantees, run as runs
from langevin_ppl.optimize.textbook.batching import Batcher
from langevin_ppl.optimize.textbook.schedules import MeasuredSteps
from langevin_ppl.optimize.textbook.spectrum import Curvature, Geometry

_MOST_STEPS = 1_000_000
_DEFAULT_EPOCHS, _DEFAULT_STEPS = 100, 10_000
_LEAST_BATCH, _LONGEST_EPOCH = 32, 1000


@dataclass(frozen=True)
class Plan:
    """What the user asked for. None leaves a choice to the run."""

    step_size: Any
    optimizer: Any
    average: bool | None
    batch_size: int | None
    num_steps: int | None
    epochs: float | None
    tolerance: float | None
    num_records: int

    @property
    def has_length(self) -> bool:
        return self.num_steps is not None or self.epochs is not None


class _Progress(NamedTuple):
    steps: int
    position: np.ndarray
    mean: np.ndarray
    state: Any


def _checked_optimizer(optimizer: Any, step_size: Any) -> Any:
    import optax

    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"optimizer={optimizer!r} cannot be used. Give one like optax.adam(0.01).")
    if step_size is not None:
        raise InputError("An Optax optimizer has its own learning rate. Leave out step_size.")
    return optax.with_extra_args_support(optimizer)


class StochasticDescent:
    """One run: call `run`, and then `result`."""

    def __init__(
        self, geometry: Geometry, given: Curvature | None, plan: Plan, plate: str | None, seed: int
    ) -> None:
        objective, size = geometry.objective, plan.batch_size
        if size is None and plan.tolerance is None:
            size = objective.num_rows // _LONGEST_EPOCH
            size = size if size > _LEAST_BATCH else None
        self.geometry, self.plan, self.diverged_by = geometry, plan, 0
        self.records = require_count("num_records", plan.num_records)
        self._require_room(plan.num_steps or _MOST_STEPS)
        self.optimizer = plan.optimizer
        if plan.optimizer is not None:
            self.optimizer = _checked_optimizer(plan.optimizer, plan.step_size)
        self.batcher = Batcher(objective, size, plate, seed)
        self.constants = self.local = geometry.measure(given)
        self.variance = self.batcher.variance(geometry.factor, geometry.start)
        self.points, self.steps, self.sizes = [geometry.start], [0], [np.array([math.nan])]
        self.tolerance = plan.tolerance or self._default_tolerance()
        self.schedule = self._schedule(plan.step_size)
        self.measured = self.schedule if isinstance(self.schedule, MeasuredSteps) else None
        self.average = bool(self.measured if plan.average is None else plan.average)

    def _default_tolerance(self) -> float:
        objective, start = self.geometry.objective, self.geometry.start
        # A draw from the posterior is half a nat from the mode for each parameter.
        tolerance = 0.1 + 0.02 * objective.dimension
        if objective.kind == "loss":  # It has no natural unit.
            first_fall = self.geometry.gradient_norm(start) ** 2 / (
                2 * self.constants.smoothness or 1.0
            )
            tolerance = max(1e-3 * first_fall, self.geometry.oracle.eps * (1 + abs(start.value)))
        return tolerance

    def _theoretical_step(self) -> float:
        smoothness, convexity = self.constants.smoothness, self.constants.strong_convexity
        return guarantees.stochastic_step_size(smoothness, convexity, self.variance, self.tolerance)

    def _schedule(self, step_size: Any) -> runs.Schedule:
        if self.optimizer is not None:
            return lambda steps: np.full(len(steps), math.nan)
        decays = isinstance(step_size, str) and step_size == "decay"
        if step_size is not None and not decays:
            return runs.as_schedule(step_size)
        by_theory = decays or (self.plan.tolerance is not None and self.plan.epochs is None)
        if by_theory and self.constants.strong_convexity <= 0:
            self.constants = self.local = self.geometry.at(self.geometry.start)
        if not decays and not (by_theory and self.constants.strong_convexity > 0):
            return MeasuredSteps(self.geometry, self.batcher, self.constants)
        if (convexity := self.constants.strong_convexity) <= 0:
            raise InputError(
                f"This step size needs a strongly convex objective, and here μ = {convexity:.3g}. "
                "Leave it out, or start nearer the optimum."
            )
        if not decays:
            return runs.as_schedule(self._theoretical_step())
        start, whole = self.geometry.start, self.constants.smoothness
        stiffest = self.batcher.smoothness(self.geometry.factor, start, whole)
        return lambda steps: 1 / (stiffest + convexity * steps / 2)

    def _length(self) -> int:
        plan, epoch = self.plan, self.batcher.count / self.batcher.size
        if plan.has_length:
            return plan.num_steps or math.ceil(min((plan.epochs or 0) * epoch, 1e18))
        if plan.tolerance is None:
            return min(max(math.ceil(_DEFAULT_EPOCHS * epoch), _DEFAULT_STEPS), _MOST_STEPS)
        return self._steps_needed()

    def _steps_needed(self) -> int:
        """Those at the constant step of the theory: log(2 gap₀ / ε) / ημ."""
        if self.constants.strong_convexity <= 0:
            return _MOST_STEPS
        first_gap = self.geometry.gap_bound(self.geometry.start, self.constants)
        per_e_fold = 1 / (self._theoretical_step() * self.constants.strong_convexity)
        needed = guarantees.gd_steps(per_e_fold, 2 * first_gap, self.tolerance)
        return math.ceil(np.clip(needed, 1000, _MOST_STEPS))

    def _require_room(self, limit: int) -> None:
        # Every step's size is kept for the bounds, and each record's position and gradient.
        numbers = (
            3 * (limit + self.records)
            + 2 * min(limit, self.records) * self.geometry.objective.dimension
        )
        request = f"SGD with {limit:,} steps and {self.records:,} records"
        require_memory(8 * numbers, request, "Lower num_steps, epochs or num_records.")

    def run(self) -> None:
        oracle, start, limit = self.geometry.oracle, self.geometry.start, self._length()
        self._require_room(limit)
        now = _Progress(0, start.position, start.position, None)
        if self.optimizer is not None:
            with oracle.density.precision():
                state = jax.jit(self.optimizer.init)(start.position.astype(oracle.dtype))
            now = now._replace(state=state)
        records = set(np.geomspace(limit, 1, self.records).round().astype(int).tolist())
        stages = set(MeasuredSteps.stage_ends(limit).tolist() if self.measured else ())
        warned, taken = bool(self.optimizer or self.measured), []
        for end in sorted(records | stages):
            sizes = self.schedule(np.arange(now.steps, end))
            warned = warned or runs.is_unstable(sizes, self.constants)
            later = self._advanced(now, sizes)
            if self.measured and not self._is_sound(later.position):
                self.measured.back_off()
                later, sizes = now._replace(steps=end), 0 * sizes
            elif self.measured and end in stages and not self.constants.is_global:
                self.measured.measure(later.position)
            now = later
            taken.append(sizes)
            if end in records:
                if not self._record(now, np.concatenate(taken)):
                    return
                taken = []
                if not self.plan.has_length and self._is_certified(self.points[-1]):
                    return

    def _advanced(self, now: _Progress, sizes: np.ndarray) -> _Progress:
        """After these steps, or after the block in which they left the finite numbers."""
        for block in self.batcher.blocks(sizes):
            numbers = np.arange(now.steps + 1, now.steps + len(block) + 1.0)
            weights = numbers / (numbers[-1] * (numbers[-1] + 1) / 2)
            end, state, pull = self.batcher.steps(
                self.geometry.factor,
                now.position,
                block,
                weights,
                optimizer=self.optimizer,
                state=now.state,
            )
            mean = now.mean + weights.sum() * (now.position - now.mean) + pull
            now = _Progress(now.steps + len(block), end, mean, state)
            if not np.isfinite(end).all():
                break
        return now

    def _is_sound(self, position: np.ndarray) -> bool:
        with np.errstate(over="ignore"):
            value = self.geometry.oracle.at(position).value
        return value < runs.blow_up_level(min(self.points, key=lambda point: point.value))

    def _record(self, now: _Progress, sizes: np.ndarray) -> bool:
        """Add a row to the history, or return False if the run has diverged."""
        with np.errstate(over="ignore"):
            point = self.geometry.oracle.at(now.mean if self.average else now.position)
        if not point.value < runs.blow_up_level(self.geometry.start):
            self.diverged_by = now.steps
            return False
        self.points.append(point)
        self.steps.append(now.steps)
        self.sizes.append(sizes)
        return True

    def _is_certified(self, point: Iterate) -> bool:
        """Whether ‖∇F‖²/2μ is within the tolerance, with μ here unless theory set the step."""
        geometry, constants = self.geometry, self.constants
        if constants.is_global and geometry.gap_bound(point, constants) <= self.tolerance:
            return True
        # A local μ costs a Hessian, so wait until even a μ as large as L would do.
        if not self.measured or geometry.gradient_norm(point) ** 2 > 2 * self.tolerance * (
            self.local.strong_convexity if self.local is not constants else self.measured.smoothness
        ):
            return False
        local = geometry.at(point)
        self.local = local if local.strong_convexity > 0 else self.local
        return geometry.gap_bound(point, local) <= self.tolerance

    def result(self, measure_gap: bool, keep_path: bool) -> runs.DescentRun:
        oracle, end, constants = self.geometry.oracle, self.points[-1], self.constants
        if not self.diverged_by and not (constants.is_global and constants.strong_convexity > 0):
            constants = self.geometry.at(end)
        variance = self.variance
        if not self.diverged_by:
            variance = max(variance, self.batcher.variance(self.geometry.factor, end))
        values = np.array([point.value for point in self.points])
        lowest = (
            runs.lowest_value(oracle, self.points[values.argmin()]) if measure_gap else math.nan
        )
        gaps = (values - lowest).clip(0)
        bounds = [
            self.geometry.gap_bound(self.points[0], constants) if np.isnan(lowest) else gaps[0]
        ]
        smoothness, convexity = constants.smoothness, constants.strong_convexity
        for sizes in self.sizes[1:]:
            bounds.append(
                guarantees.expected_gap_bound(bounds[-1], sizes, smoothness, convexity, variance)
            )
        if self.average:
            bounds = guarantees.averaged_bounds(np.array(bounds), np.array(self.steps)).tolist()
        columns = {
            "example_gradients": np.array(self.steps) * self.batcher.size,
            "step_size": [sizes[-1] for sizes in self.sizes],
            "objective": values,
            "gradient_norm": [self.geometry.gradient_norm(point) for point in self.points],
            "gap": gaps,
            "gap_bound": bounds,
        }
        history = pd.DataFrame(columns, pd.Index(self.steps, name="step"))

        certificate = self.geometry.gap_bound(end, constants)
        kappa = constants.condition_number
        needed = guarantees.sgd_steps(kappa, convexity, variance, bounds[0], self.tolerance)
        steps, cost = runs.first_within(history, self.tolerance)
        slack = 64 * oracle.eps * abs(end.value)
        table = {
            "final gap, against the bound on its mean": runs.promise(bounds[-1], gaps[-1], slack),
            "final gap, against ‖∇F‖²/2μ": runs.promise(certificate, gaps[-1], slack),
            # An order of magnitude, with no constant, can neither hold nor fail.
            "steps to the tolerance, against κ log(gap₀/ε) + κσ²/με": (needed, steps, pd.NA),
            "example gradients, against the batch times that": (
                needed * self.batcher.size,
                cost,
                pd.NA,
            ),
        }
        gap = gaps[-1]
        if np.isnan(lowest):  # A run may have stopped on the sharper μ of its last point.
            stopped = self.measured and not self.diverged_by and constants.is_global
            gap = self.geometry.gap_bound(end, self.geometry.at(end)) if stopped else certificate
        outcome, message = self._verdict(gap, constants)
        return runs.DescentRun(
            params=oracle.sites(end.position),
            position=end.position,
            objective=end.value,
            outcome=outcome,
            message=message,
            history=history,
            guarantees=runs.promises(table),
            curvature=constants,
            tolerance=self.tolerance,
            gradient_variance=self.variance,
            path=np.array([point.position for point in self.points]) if keep_path else None,
            method="SGD",
            _objective=self.geometry.objective,
            _trail=np.array([point.position for point in self.points]),
        )

    def _verdict(self, gap: float, constants: Curvature) -> tuple[str, str]:
        start, steps = self.geometry.start, self.steps[-1]
        if self.diverged_by:
            stiffest = self.batcher.smoothness(
                self.geometry.factor, start, constants.smoothness or 1.0
            )
            return "diverged", (
                f"SGD diverged by step {self.diverged_by:,} and was stopped; the result is that of "
                f"step {steps:,}. Use a step_size below {1 / stiffest:.3g}, a larger batch_size, "
                "or step_size='decay'."
            )
        length = f"{steps:,} steps ({steps * self.batcher.size / self.batcher.count:,.4g} epochs)"
        if gap <= self.tolerance:
            errors = f" That is about {(2 * gap) ** 0.5:.2g} standard errors from the optimum."
            return "converged", (
                f"After {length} the gap is at most {gap:.2g}, within the tolerance of "
                f"{self.tolerance:.2g}." + errors * (self.geometry.objective.kind != "loss")
            )
        return "out of steps", (
            f"SGD ran out of steps: after {length} the gap may be {gap:.2g}, above the tolerance "
            f"of {self.tolerance:.2g}. Raise epochs or batch_size, or lower κ = "
            f"{constants.condition_number:.3g} by standardising the data or with whiten=True. "
            "fit_map(method='sgd') needs neither."
        )
