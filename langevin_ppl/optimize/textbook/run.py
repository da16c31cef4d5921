"""The result of gradient descent or SGD, and what the two drivers share."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.formatting import Shown
from langevin_ppl.errors import InputError, LangevinWarning, require_positive
from langevin_ppl.optimize.estimate import ROWS_SHOWN, by_scalar
from langevin_ppl.optimize.objective import Objective
from langevin_ppl.optimize.search.newton import aim, newton_step, settle
from langevin_ppl.optimize.search.oracle import Iterate, Oracle
from langevin_ppl.optimize.textbook.spectrum import Curvature

Schedule = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class DescentRun(Shown):
    """Where a descent ended, how it got there, and what theory promised.

    Attributes:
        params: Site name to constrained value at the end.
        position: The same as a flat unconstrained vector.
        objective: F there.
        outcome: "converged", "out of steps", "out of precision" or "diverged". For a likelihood,
            also "no optimum" or "not identified".
        message: The outcome in words, with a remedy.
        history: By `step`: `example_gradients` spent so far, `step_size`, `objective`,
            `gradient_norm`, the `gap` to the minimum and its `gap_bound`.
        guarantees: A row for each promise: its `bound`, what was `achieved`, and if it `holds`.
            They are theorems only if `curvature.is_global`.
        curvature: L and μ in the coordinates of the run: global, or else at its end.
        tolerance: The gap ε that was aimed for.
        gradient_variance: σ², for SGD.
        path: With `keep_path`, the position at each row of `history`.
        method: "GD" or "SGD".
    """

    params: dict[str, np.ndarray]
    position: np.ndarray
    objective: float
    outcome: str
    message: str
    history: pd.DataFrame
    guarantees: pd.DataFrame
    curvature: Curvature
    tolerance: float
    gradient_variance: float = 0.0
    path: np.ndarray | None = None
    method: str = "GD"
    # What a plot of the path needs: the function, and positions along the way.
    _objective: Objective | None = None
    _trail: np.ndarray | None = None

    @property
    def converged(self) -> bool:
        """Whether the gap was shown to be within `tolerance`."""
        return self.outcome == "converged"

    def summary(self) -> pd.DataFrame:
        """A row for each scalar, with its `estimate`."""
        labels = self._objective.density.sites.labels if self._objective else None
        return by_scalar(self.params, labels).to_frame("estimate")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_objective": None}  # A model may not pickle.

    def _guarantee_table(self) -> pd.DataFrame:
        table = self.guarantees[["bound", "achieved"]].map("{:.4g}".format).replace("nan", "-")
        table["holds"] = self.guarantees["holds"].astype("string").fillna("-")
        return table

    def _blocks(self) -> list[str | pd.DataFrame]:
        estimates = self.summary()
        heading = f"{self.method}: {self.outcome}; F = {self.objective:.10g}; {self.curvature}"
        hidden = len(estimates[ROWS_SHOWN:])
        rest = f"{hidden:,} more rows are in summary(). " * bool(hidden)
        shown = estimates[:ROWS_SHOWN].map("{:.6g}".format)
        return [heading, shown, self._guarantee_table(), rest + self.message]


def as_schedule(step_size: Any) -> Schedule:
    """A function from step numbers to checked step sizes, out of a number or a user's function."""
    if not callable(step_size):
        fixed = require_positive("step_size", step_size)
        return lambda steps: np.full(len(steps), fixed)

    def schedule(steps: np.ndarray) -> np.ndarray:
        try:
            sizes = np.broadcast_to(np.asarray(step_size(steps), float), steps.shape)
        except (TypeError, ValueError):
            sizes = np.array([step_size(int(step)) for step in steps], float)
        if (bad := ~((sizes >= 0) & np.isfinite(sizes))).any():
            raise InputError(
                f"The schedule gives {sizes[bad][0]} at step {steps[bad][0]}. Return a finite step "
                "size of 0 or more for every step from 0 on."
            )
        return sizes

    return schedule


def is_unstable(step_sizes: np.ndarray, curvature: Curvature) -> bool:
    """Whether a step is beyond 2 / L, with a warning if so."""
    if step_sizes.max() * curvature.smoothness <= 2:
        return False
    warnings.warn(
        f"The step size {step_sizes.max():.4g} is beyond 2/L = {2 / curvature.smoothness:.4g}, "
        f"where the descent is unstable. Use 1/L = {1 / curvature.smoothness:.4g} or less.",
        LangevinWarning,
        stacklevel=4,
    )
    return True


def blow_up_level(start: Iterate) -> float:
    """An objective above this has diverged."""
    return start.value + 1e4 * (1 + abs(start.value))


def lowest_value(oracle: Oracle, point: Iterate) -> float:
    """min F, by Newton's method from the end of a run, or NaN if that does not settle."""
    with np.errstate(all="ignore"):
        stop = settle(oracle, point, np.ones(len(point.position), bool), newton_step, 50)
        settled = stop.axes.distance(stop.point) <= 100 * aim(oracle)
    return stop.point.value if settled else math.nan


def promise(bound: float, achieved: float, slack: float = 0.0) -> tuple[float, float, Any]:
    """A row of `guarantees` that says `achieved` ≤ `bound`, up to the rounding `slack`."""
    known = math.isfinite(bound) and math.isfinite(achieved)
    return bound, achieved, achieved <= bound + slack if known else pd.NA


def promises(rows: dict[str, tuple[float, float, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(list(rows.values()), list(rows), ["bound", "achieved", "holds"])
    return table.astype({"bound": float, "achieved": float, "holds": "boolean"})


def first_within(history: pd.DataFrame, tolerance: float) -> tuple[float, float]:
    """The step at which the gap was first seen within `tolerance`, and the cost until then."""
    reached = history[history["gap"] <= tolerance]
    if reached.empty:
        return math.nan, math.nan
    return float(reached.index[0]), float(reached["example_gradients"].iloc[0])
