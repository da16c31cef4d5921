"""`stochastic_gradient_descent`, with its guarantees set beside what it achieved."""

import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from langevin_ppl.density import LogDensity
from langevin_ppl.errors import InputError, require_count, require_positive
from langevin_ppl.memory import require_memory
from langevin_ppl.optimize.objective import Objective, as_objective
from langevin_ppl.optimize.textbook import guarantees, run as runs
from langevin_ppl.optimize.textbook.batching import Batcher
from langevin_ppl.optimize.textbook.spectrum import Curvature, Geometry

_MOST_STEPS = 1_000_000


def stochastic_gradient_descent(
    density: LogDensity | Objective,
    initial: Any = None,
    *,
    batch_size: int | None = None,
    step_size: float | Callable[[int], float] | Literal["decay"] | None = None,
    num_steps: int | None = None,
    tolerance: float | None = None,
    average: bool = False,
    optimizer: Any = None,
    plate: str | None = None,
    seed: int = 0,
    whiten: bool = False,
    curvature: Curvature | None = None,
    measure_gap: bool = True,
    num_records: int = 30,
    keep_path: bool = False,
) -> runs.DescentRun:
    """Minimise F by w' = w − η g, where g is an unbiased gradient from uniformly drawn rows.

    The options that `gradient_descent` has too mean the same here.

    Args:
        batch_size: Rows a step, from 1 up; 32 by default.
        step_size: η, a function from the step's number to η, or "decay" for 2 / μ(t + t₀). The
            default is min(με / Lσ², 1/L), with the variance σ² of g estimated at the start.
        num_steps: The steps to take. By default, those that theory asks for, up to a million,
            and fewer if ‖∇F‖²/2μ certifies the tolerance earlier.
        tolerance: The gap ε to aim for; by default a thousandth of ‖∇F‖²/2L at the start.
        average: Report the mean of the iterates, weighted by their step numbers.
        optimizer: An Optax optimiser, to take the steps in place of `step_size`.
        plate: The name of the data plate, if it is not the largest around an observed site.
        num_records: The rows of `history`. Each reads all the data once, and is not counted.
    """
    objective = as_objective(density)
    only_counted_steps = tolerance is None and num_steps is not None
    limit = None if num_steps is None else require_count("num_steps", num_steps)
    records = require_count("num_records", num_records)
    # Every step's size is kept for the bounds, and each record's position and gradient.
    steps = limit or _MOST_STEPS
    numbers = 3 * (steps + records) + 2 * min(steps, records) * objective.dimension
    request = f"SGD with {steps:,} steps and {records:,} records"
    require_memory(8 * numbers, request, "Lower num_steps or num_records.")
    if optimizer is not None:
        optimizer = _checked_optimizer(optimizer, step_size)
    batcher = Batcher(objective, batch_size, plate, seed)
    geometry = Geometry(objective, initial, whiten)
    descent = _Descent(geometry, batcher, geometry.measure(curvature), tolerance, optimizer)
    schedule = descent.schedule(step_size)
    descent.run(schedule, limit or descent.steps_needed(), records, average, stop_early=not limit)
    return runs.warn_if_short(descent.result(measure_gap, keep_path), only_counted_steps)


def _checked_optimizer(optimizer: Any, step_size: Any) -> Any:
    import optax

    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"optimizer={optimizer!r} cannot be used. Give one like optax.adam(0.01).")
    if step_size is not None:
        raise InputError("An Optax optimizer has its own learning rate. Leave out step_size.")
    return optax.with_extra_args_support(optimizer)


class _Descent:
    def __init__(
        self,
        geometry: Geometry,
        batcher: Batcher,
        constants: Curvature,
        tolerance: float | None,
        optimizer: Any,
    ) -> None:
        self.geometry, self.batcher, self.constants = geometry, batcher, constants
        self.optimizer, self.diverged_by = optimizer, 0
        self.variance = batcher.variance(geometry.factor, geometry.start)
        self.points, self.steps, self.sizes = [geometry.start], [0], [np.array([math.nan])]
        if tolerance is None:
            first_fall = self.geometry.gradient_norm(geometry.start) ** 2 / (
                2 * constants.smoothness or 1.0
            )
            tolerance = max(
                1e-3 * first_fall, geometry.oracle.eps * (1 + abs(geometry.start.value))
            )
        self.tolerance = require_positive("tolerance", tolerance)

    def _theoretical_step(self) -> float:
        smoothness, convexity = self.constants.smoothness, self.constants.strong_convexity
        return guarantees.stochastic_step_size(smoothness, convexity, self.variance, self.tolerance)

    def schedule(self, step_size: Any) -> runs.Schedule:
        if self.optimizer is not None:
            return lambda steps: np.full(len(steps), math.nan)
        decays = isinstance(step_size, str) and step_size == "decay"
        if step_size is not None and not decays:
            return runs.as_schedule(step_size)
        if self.constants.strong_convexity <= 0:
            self.constants = self.geometry.at(self.geometry.start)
        if (convexity := self.constants.strong_convexity) <= 0:
            raise InputError(
                f"This step size needs a strongly convex objective, and here μ = {convexity:.3g}. "
                "Give a step_size or an optimizer, start nearer the optimum, or use "
                "fit_map(method='sgd')."
            )
        if not decays:
            return runs.as_schedule(self._theoretical_step())
        start, whole = self.geometry.start, self.constants.smoothness
        stiffest = self.batcher.smoothness(self.geometry.factor, start, whole)
        return lambda steps: 1 / (stiffest + convexity * steps / 2)

    def steps_needed(self) -> int:
        """Those at the constant step of the theory: log(2 gap₀ / ε) / ημ."""
        if self.constants.strong_convexity <= 0:
            return _MOST_STEPS
        first_gap = self.geometry.gap_bound(self.geometry.start, self.constants)
        per_e_fold = 1 / (self._theoretical_step() * self.constants.strong_convexity)
        needed = guarantees.gd_steps(per_e_fold, 2 * first_gap, self.tolerance)
        return math.ceil(np.clip(needed, 1000, _MOST_STEPS))

    def run(
        self, schedule: runs.Schedule, limit: int, records: int, average: bool, stop_early: bool
    ) -> None:
        oracle, position = self.geometry.oracle, self.geometry.start.position
        mean, state, warned, done = position, None, self.optimizer is not None, 0
        if self.optimizer is not None:
            with oracle.density.precision():
                state = jax.jit(self.optimizer.init)(position.astype(oracle.dtype))
        for record in np.unique(np.geomspace(limit, 1, records).round().astype(int)):
            sizes = schedule(np.arange(done, record))
            warned = warned or runs.is_unstable(sizes, self.constants)
            for block in self.batcher.blocks(sizes):
                numbers = np.arange(done + 1, done + len(block) + 1.0)
                weights, done = numbers / (numbers[-1] * (numbers[-1] + 1) / 2), done + len(block)
                end, state, pull = self.batcher.steps(
                    self.geometry.factor,
                    position,
                    block,
                    weights,
                    optimizer=self.optimizer,
                    state=state,
                )
                if not np.isfinite(end).all():
                    self.diverged_by = done
                    return
                mean, position = mean + weights.sum() * (position - mean) + pull, end
            with np.errstate(over="ignore"):
                point = oracle.at(mean if average else position)
            if not point.value < runs.blow_up_level(self.geometry.start):
                self.diverged_by = done
                return
            self.points.append(point)
            self.steps.append(done)
            self.sizes.append(sizes)
            certified = self.geometry.gap_bound(point, self.constants) <= self.tolerance
            if stop_early and certified and self.constants.is_global:
                return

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
        outcome, message = self._verdict(certificate if np.isnan(lowest) else gaps[-1], constants)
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
        if gap <= self.tolerance:
            return "converged", (
                f"After {steps:,} steps the gap is at most {gap:.2g}, within the tolerance of "
                f"{self.tolerance:.2g}."
            )
        return "out of steps", (
            f"SGD ran out of steps: after {steps:,} the gap may be {gap:.2g}, above the tolerance "
            f"of {self.tolerance:.2g}. Raise num_steps or batch_size, or use step_size='decay' "
            "with average=True and whiten=True."
        )
