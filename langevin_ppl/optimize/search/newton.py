"""Descend until the Newton decrement is negligible, measuring the curvature anew at each step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from langevin_ppl.optimize.search.hessian import HessianAxes, hessian_axes
from langevin_ppl.optimize.search.oracle import Iterate, Oracle

# A method's move from a point, given the axes there: a lower point, or None if it finds none.
Advance = Callable[[Oracle, Iterate, HessianAxes], Iterate | None]


class Stop(NamedTuple):
    """Where a descent ended, and after how many steps. `exhausted` if it had no more."""

    point: Iterate
    axes: HessianAxes
    steps: int
    exhausted: bool


def aim(oracle: Oracle) -> float:
    """The distance, in standard errors, at which to stop."""
    return 1e-6 if oracle.dtype == np.float64 else 1e-4


def settle(
    oracle: Oracle, point: Iterate, free: np.ndarray, advance: Advance, max_steps: int
) -> Stop:
    """Repeat `advance` over the `free` coordinates until it finds nothing lower."""
    steps = idle = 0
    while True:
        axes = hessian_axes(oracle, point, free)
        if steps >= max_steps or idle == 3:
            return Stop(point, axes, steps, idle < 3)
        lower = advance(oracle, point, axes) or point
        # Along a flat axis F is linear, so there is no natural step and it is searched apart.
        flat = axes.sign == 0
        lower = line_search(oracle, lower, axes, flat) or lower
        if lower is point:
            return Stop(point, axes, steps, False)
        closer = axes.distance(lower) < 0.9 * axes.distance(point)
        idle = 0 if closer or point.value - lower.value > 1e-7 else idle + 1
        point, steps = lower, steps + 1


def newton_step(oracle: Oracle, point: Iterate, axes: HessianAxes) -> Iterate | None:
    """Newton's step with the absolute curvature, or else a step off a saddle."""
    lower = line_search(oracle, point, axes, axes.sign != 0)
    if lower is None and axes.sign.min(initial=0) < 0:
        downhill = axes.basis[:, axes.sign.argmin()]
        trials = (oracle.at(point.position + t * downhill) for t in (1, -1, 0.1, -0.1, 0.01, -0.01))
        return next((p for p in trials if p.value < point.value - _rounding(oracle, point)), None)
    return lower


def line_search(
    oracle: Oracle, point: Iterate, axes: HessianAxes, among: np.ndarray
) -> Iterate | None:
    """Backtrack along the part of Newton's step that lies in the axes `among`."""
    slopes = axes.slopes(point) * among
    if not np.linalg.norm(slopes) > aim(oracle):
        return None
    move = -axes.basis @ slopes
    for _ in range(60):
        trial = oracle.at(point.position + move)
        if (trial.position == point.position).all():
            break
        if is_progress(oracle, point, trial, axes):
            return trial
        move /= 4
    return None


def is_progress(oracle: Oracle, point: Iterate, trial: Iterate, axes: HessianAxes) -> bool:
    """Whether `trial` is lower or, where rounding hides the change in F, clearly more level."""
    gain, rounding = point.value - trial.value, _rounding(oracle, point)
    if abs(gain) > rounding:
        return gain > 0
    return axes.distance(trial) < 0.9 * axes.distance(point)


def _rounding(oracle: Oracle, point: Iterate) -> float:
    # Cancellation inside the model can cost F more digits than its own size suggests.
    return 16 * oracle.eps * abs(point.value) + oracle.eps**0.5 / 10
