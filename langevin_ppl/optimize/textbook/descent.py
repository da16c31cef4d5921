"""Gradient descent, with its guarantees set beside what it achieved."""

import math
from typing import Any

import jax
import numpy as np
import pandas as pd

from langevin_ppl.memory import require_memory
from langevin_ppl.optimize.search.oracle import Iterate, Oracle
from langevin_ppl.optimize.textbook import guarantees, loops, run as runs
from langevin_ppl.optimize.textbook.spectrum import Curvature, Geometry

BLOCK = 1000
# What a step adds to the log and to the columns of `history`.
_HISTORY_NUMBERS = 20
_DEFAULT_STEPS = 100_000
# Up to this many parameters, noting each step for a plot costs next to nothing.
_TRACED_DIMENSION = 200


def run_block(
    oracle: Oracle,
    factor: np.ndarray | None,
    point: Iterate,
    step_sizes: np.ndarray,
    limits: loops.Limits,
    keep_path: bool = False,
) -> tuple[Iterate, loops.Block]:
    """Up to `BLOCK` compiled steps from `point`."""
    with np.errstate(over="ignore"):
        floats = jax.tree.map(
            lambda x: np.asarray(x, oracle.dtype),
            (factor, tuple(point), np.resize(step_sizes, BLOCK), limits[1:3]),
        )
    level, ceiling = floats[3]
    limits = loops.Limits(np.int32(limits.steps), level, ceiling, np.bool_(limits.backtrack))
    with oracle.density.precision():
        block = jax.device_get(loops.descend(oracle.function, *floats[:3], limits, keep_path))
    end = Iterate(block.position.astype(float), float(block.value), block.gradient.astype(float))
    return end, block


class Descent:
    """One run: call `run`, and give its outcome to `result`."""

    def __init__(
        self,
        geometry: Geometry,
        constants: Curvature,
        step_size: Any,
        tolerance: float | None,
        keep_path: bool,
    ) -> None:
        if tolerance is None:
            tolerance = float(geometry.oracle.eps**0.5 * geometry.objective.function.weights[1])
        schedule = None if step_size is None else runs.as_schedule(step_size)
        self.geometry, self.tolerance, self.point = geometry, tolerance, geometry.start
        self.constants = self.local = constants
        self.backtrack = schedule is None and not (constants.is_global and constants.smoothness)
        self.schedule = schedule or runs.as_schedule(1 / (constants.smoothness or 1.0))
        self.log = [np.array([[self.point.value, geometry.gradient_norm(self.point), math.nan, 0]])]
        self.path = [self.point.position[None]] if keep_path else None
        self.trail = [self.point.position[None]]
        self.traced = keep_path or geometry.objective.dimension <= _TRACED_DIMENSION
        self.steps = 0

    def run(self, limit: int | None) -> str:
        limit = limit or _DEFAULT_STEPS
        warned, trial_size, idle = self.backtrack, None, 0
        while True:
            count = min(BLOCK, limit - self.steps)
            # With a tolerance the run may end at any step, so only the next block is certain.
            self._require_room(self.steps + count if self.tolerance else limit)
            sizes = self.schedule(np.arange(self.steps, self.steps + count))
            warned = warned or runs.is_unstable(sizes, self.constants)
            # Without a μ, pause once the gradient is much smaller, and measure again.
            level = math.sqrt(2 * max(self.local.strong_convexity, 0) * self.tolerance)
            norm = self.geometry.gradient_norm(self.point)
            level = 0.999 * level or 1e-3 * norm * bool(self.tolerance)
            ceiling = runs.blow_up_level(self.geometry.start)
            self.point, block = run_block(
                self.geometry.oracle,
                self.geometry.factor,
                self.point,
                sizes if trial_size is None else trial_size,
                loops.Limits(count, level if self.tolerance else -1, ceiling, self.backtrack),
                self.traced,
            )
            trial_size = block.trial_size if self.backtrack else None
            self._record(block)
            idle = 0 if block.steps else idle + 1
            ended = block.stuck or block.blown_up or self.steps == limit or not block.steps
            # A μ from far back may ask for too small a gradient, so it is renewed as runs double.
            blocks = len(self.log) - 1
            paused = ended or block.steps < count or (self.tolerance and blocks.bit_count() == 1)
            if paused and not (self.constants.is_global and self.constants.strong_convexity > 0):
                self.local = self.geometry.at(self.point)
            if block.blown_up or (ended and self._has_risen()):
                return "diverged"
            if paused and self.geometry.gap_bound(self.point, self.local) <= self.tolerance:
                return "converged"
            if self.steps == limit:
                return "out of steps"
            if block.stuck or idle > 1:
                return "out of precision"

    def _require_room(self, steps: int) -> None:
        numbers = _HISTORY_NUMBERS + (0 if self.path is None else 2 * len(self.point.position))
        remedy = "Lower num_steps" + ", or leave out keep_path" * (self.path is not None)
        require_memory(8 * numbers * steps, f"The record of {steps:,} steps", f"{remedy}.")

    def _has_risen(self) -> bool:
        start = self.geometry.start.value
        return self.point.value > start + self.geometry.oracle.eps**0.5 * (1 + abs(start))

    def _record(self, block: loops.Block) -> None:
        if block.steps:
            spent = self.log[-1][-1, 3]
            self.log.append(block.log[: block.steps].astype(float) + np.array([0, 0, 0, spent]))
            if self.path is not None:
                self.path.append(block.path[: block.steps])
            if self.traced:  # Later steps are short, so a plot needs fewer of them.
                stride = 1 + self.steps // 100
                self.trail.append(
                    block.path[(block.steps - 1) % stride : block.steps : stride].copy()
                )
            else:
                self.trail.append(block.position[None])
        self.steps += int(block.steps)

    def result(self, outcome: str, measure_gap: bool) -> runs.DescentRun:
        oracle, rows = self.geometry.oracle, self.geometry.objective.num_rows
        constants = self.constants if self.constants.is_global else self.local
        convexity = constants.strong_convexity
        values, norms, sizes, evaluations = np.concatenate(self.log).T
        lowest = math.nan
        if measure_gap:
            lowest = runs.lowest_value(
                oracle, self.geometry.start if outcome == "diverged" else self.point
            )
        gaps = (values - lowest).clip(0)
        factors = sizes[1:] / 2
        if not self.backtrack:
            factors = guarantees.decrease_factor(sizes[1:], constants.smoothness)
        first_gap = float(
            np.where(np.isnan(lowest), guarantees.certificate(norms[0], convexity), gaps[0])
        )
        bounds = np.full(len(values), math.nan)
        if convexity > 0 and (factors >= 0).all():
            bounds = guarantees.gap_bounds(first_gap, factors, convexity)
        columns = {
            "example_gradients": evaluations.astype(np.int64) * rows,
            "step_size": sizes,
            "objective": values,
            "gradient_norm": norms,
            "gap": gaps,
            "gap_bound": bounds,
        }
        history = pd.DataFrame(columns).rename_axis("step")

        rounding = 64 * oracle.eps * (abs(values[1:]) + abs(values[:-1]))
        promised, fell = factors * norms[:-1] ** 2, -np.diff(values)
        visible = promised > 100 * rounding
        least = (fell[visible] / promised[visible]).min(initial=math.inf)
        slack = 64 * oracle.eps * (abs(values[-1]) + first_gap)
        steps, cost = runs.first_within(history, self.tolerance)
        needed = float(
            np.ceil(guarantees.gd_steps(constants.condition_number, first_gap, self.tolerance))
        )
        table = {
            "least decrease in a step, over the promised": (
                (1.0, least, bool((fell >= promised - rounding).all()))
                if visible.any()
                else runs.promise(1.0, math.nan)
            ),
            "final gap, against the linear rate": runs.promise(bounds[-1], gaps[-1], slack),
            "final gap, against ‖∇F‖²/2μ": runs.promise(
                float(guarantees.certificate(norms[-1], convexity)), gaps[-1], slack
            ),
            "steps to the tolerance, against κ log(gap₀/ε)": runs.promise(needed, steps),
            "example gradients, against n times that": runs.promise(needed * rows, cost),
        }
        guaranteed = runs.promises(table)
        if self.backtrack or not np.allclose(sizes[1:] * constants.smoothness, 1):
            guaranteed.iloc[-2:, 2] = pd.NA
        return runs.DescentRun(
            params=oracle.sites(self.point.position),
            position=self.point.position,
            objective=self.point.value,
            outcome=outcome,
            message=self._message(outcome),
            history=history,
            guarantees=guaranteed,
            curvature=constants,
            tolerance=self.tolerance,
            path=None if self.path is None else np.concatenate(self.path),
            method="GD",
            _objective=self.geometry.objective,
            _trail=np.concatenate(self.trail),
        )

    def _message(self, outcome: str) -> str:
        if outcome == "diverged":
            stable = 1 / max(self.constants.smoothness, self.local.smoothness, 1e-300)
            return (
                f"Gradient descent diverged, and was stopped after {self.steps:,} steps. Use a "
                f"step_size of 1/L = {stable:.4g} or less, or leave it out. If it was left out, "
                "the objective may have no minimum: fit_map says why."
            )
        gap = f"‖∇F‖²/2μ = {self.geometry.gap_bound(self.point, self.local):.2g}"
        gap += "" if self.local.is_global else ", with μ at the last point"
        if outcome == "converged":
            return f"Converged after {self.steps:,} steps: the gap is at most {gap}."
        if self.local.strong_convexity <= 0:
            gap = "no bound on the gap, since μ is not above 0 there"
        remedy = "Raise num_steps" if outcome == "out of steps" else "Use float64"
        return (
            f"Gradient descent ran {outcome} after {self.steps:,} steps, with {gap}. {remedy}, "
            f"or lower κ = {self.local.condition_number:.3g} with whiten=True."
        )
