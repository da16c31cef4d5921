"""Look for jumps in the density around the end of a search, which no derivative can show."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from langevin_ppl.optimize.search import naming
from langevin_ppl.optimize.search.optimum_tests import only, rounding_noise
from langevin_ppl.optimize.search.oracle import Iterate, Oracle
from langevin_ppl.optimize.search.outcomes import SearchEnd

# Where to look, in standard errors. Uneven, so that no look lands on a round number.
_REACHES = np.sqrt([0.13, 0.7, 2.0, 4.5, 9.5])
# A smaller jump changes the density by less than 1%.
_SMALLEST_JUMP = 0.01
_MOST_HALVINGS, _MOST_ROUNDS = 40, 8
_GRID, _ZOOMS = 201, 3
_EXAMINED = ("converged", "boundary", "not identified", "not smooth", "out of precision")
Conclude = Callable[[Iterate, np.ndarray], SearchEnd]


def across_jumps(
    oracle: Oracle, end: SearchEnd, used: np.ndarray, conclude: Conclude
) -> tuple[SearchEnd, np.ndarray]:
    """`end` if F is continuous around it, or else the best point found by values alone.

    Also returns the coordinates along which F jumps. `conclude` finishes a search among others.
    """
    stepped = np.zeros_like(used)
    if end.outcome not in _EXAMINED:
        return end, stepped
    # Where the gradient is zero throughout, curvature gives no scale.
    axes, unseen = end.axes.basis[:, end.steady], ~used * (1 + abs(end.point.position))
    scales = np.linalg.norm(axes, axis=1) + unseen
    random, lowest = np.random.default_rng(0), end.point
    for _ in range(1 if oracle.large else 3):
        direction = axes @ random.choice([-1.0, 1.0], axes.shape[1])
        direction += unseen * random.choice([-1.0, 1.0], len(used))
        for sign in (1, -1) if direction.any() else ():
            way = [oracle.at(end.point.position + sign * x * direction) for x in _REACHES]
            lowest = min(lowest, *way, key=lambda each: each.value)
            if jump := _first_jump(oracle, _with_plain_noise(oracle, end, way[0]), way):
                stepped[_culprit(oracle, *jump)] = True
    if not stepped.any():
        # Steps too small or too dense to tell from rounding can still add up to a lower point.
        is_lower = lowest.value < end.point.value - _least_change(oracle, end, lowest)
        if is_lower and end.outcome == "converged":
            return across_jumps(oracle, conclude(lowest, used), used, conclude)
        return end, stepped

    point = lowest
    for _ in range(_MOST_ROUNDS):
        start = point
        for index in np.flatnonzero(stepped).tolist():
            point = _lowest_along(oracle, point, only(scales, index))
        if (smooth := used & ~stepped).any():
            point = min(point, conclude(point, smooth).point, key=lambda each: each.value)
        if not point.value < start.value - _SMALLEST_JUMP:
            break
    message = (
        f"The density is not smooth: it jumps as {naming.moving(oracle, point, stepped)} changes, "
        "which gradients cannot see. This is the best point found, not verified and without "
        "standard errors. Replace the step by a sigmoid, or sample the posterior."
    )
    return replace(end, outcome="not smooth", message=message, point=point), stepped


def _unexplained(before: Iterate, after: Iterate) -> float:
    """The change in F that the gradients at the two ends do not account for."""
    rise = (before.gradient + after.gradient) @ (after.position - before.position) / 2
    return abs(after.value - before.value - rise) if np.isfinite(after.value + before.value) else 0


def _with_plain_noise(oracle: Oracle, end: SearchEnd, nearby: Iterate) -> SearchEnd:
    """A search that stalls on the very edge of a jump has measured that jump as rounding."""
    if not (end.stalled and np.isfinite(nearby.value)):
        return end
    return replace(end, noise=rounding_noise(oracle, nearby, end.axes, end.free))


def _least_change(oracle: Oracle, end: SearchEnd, point: Iterate) -> float:
    return _SMALLEST_JUMP + 20 * end.noise.value + 100 * oracle.eps * abs(point.value)


def _first_jump(
    oracle: Oracle, end: SearchEnd, way: list[Iterate]
) -> tuple[Iterate, Iterate] | None:
    """Points on the two sides of a jump. Halving shrinks any other error, but not that."""
    for before, after in pairwise([end.point, *way]):
        # Far above the optimum there is no mass, and rounding makes steps of its own.
        if not before.value < end.point.value + 5 * len(before.position) + 20:
            break
        if jump := _halved(oracle, before, after, _least_change(oracle, end, after)):
            return jump
    return None


def _halved(
    oracle: Oracle, before: Iterate, after: Iterate, least: float
) -> tuple[Iterate, Iterate] | None:
    first = before, after
    for _ in range(_MOST_HALVINGS):
        if not _unexplained(before, after) > least:
            return None
        middle = oracle.at((before.position + after.position) / 2)
        if any((middle.position == each.position).all() for each in (before, after)):
            break
        before, after = max((before, middle), (middle, after), key=lambda x: _unexplained(*x))
    # Rounding inside the model makes F ragged everywhere, where a jump has smooth sides.
    stride = 3 * oracle.eps**0.5 * (first[1].position - first[0].position)
    sides = [
        _unexplained(point, oracle.at(point.position + sign * k * stride))
        for point, sign in ((before, -1), (after, 1))
        for k in (0.3, 1)
    ]
    return (before, after) if 10 * sorted(sides)[-2] < _unexplained(before, after) else None


def _culprit(oracle: Oracle, before: Iterate, after: Iterate) -> int:
    """The coordinate that crosses the jump, when they are moved across one by one."""
    low, high, order = 0, len(before.position), np.arange(len(before.position))
    while high - low > 1:
        cut = (low + high) // 2
        value = oracle.at(np.where(order < cut, after.position, before.position)).value
        crossed = abs(value - after.value) < abs(value - before.value)
        low, high = (low, cut) if crossed else (cut, high)
    return low


def _lowest_along(oracle: Oracle, point: Iterate, scale: np.ndarray) -> Iterate:
    """The best of a grid over four times `scale` either way, and of finer ones around it."""
    for zoom in range(_ZOOMS):
        offsets = np.linspace(-4, 4, _GRID) * (2 / _GRID) ** zoom
        trials = [oracle.at(point.position + offset * scale) for offset in offsets]
        point = min([point, *trials], key=lambda trial: trial.value)
    return point
