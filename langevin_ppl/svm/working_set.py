"""Solving the dual a few multipliers at a time: which ones, and from what start."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from langevin_ppl.svm.polish import EXACT, polish
from langevin_ppl.svm.state import DualState
from langevin_ppl.svm.subproblem import solve_rows

# CVXPY's time for a dense problem, divided by its rows, is least near this size.
_SET_SIZE = 100
_WHOLE_SIZE = 200
# A linear problem with up to this many features is cheap as a sum of squares, even on many rows.
_FEW_FEATURES = 64
_LINEAR_SET_SIZE = 1000
# The largest block for a Newton step: 450 MB.
_NEWTON_CAPACITY = 7500
_COARSE_FROM = 1500
_COARSE_RATIO = 6
_COARSE_GAP = 0.05


def improve(state: DualState, solver: str | None) -> Iterator[DualState]:
    """From α = 0, yield a better state after each round, until no better one can be found."""
    count = len(state.y)
    factor = state.gram.factor
    few_features = factor is not None and factor.shape[1] <= _FEW_FEATURES
    size = max(_LINEAR_SET_SIZE, count // 10) if few_features else _SET_SIZE
    if count <= _WHOLE_SIZE:
        size = count

    state, nearest = _coarse_start(state, solver, growth=1 if few_features else 0.5)
    guessed = len(nearest) > 0
    rows = nearest[:size] if guessed else _choose(state, nearest, size, spread=count)
    spread, since_newton = 4, 0
    while True:
        before = state
        state = state.moved(rows, solve_rows(state, rows, solver))
        # Neighbouring violators say the same thing. When few of a set moved, spread the next one.
        moved = np.mean(state.alpha[rows] != before.alpha[rows])
        spread = min(2 * spread, count) if moved < 0.7 else max(spread // 2, 1)
        since_newton += 1
        if not few_features and _newton_pays(state, since_newton):
            state, since_newton = polish(state, passes=1, capacity=_NEWTON_CAPACITY), 0
        yield state
        stuck = not guessed and not state.gain_over(before) > 0
        if stuck or not state.violations.max() > EXACT:
            return
        if few_features:  # growing sets end, at worst, in the whole problem
            size, spread = size if guessed else min(size * 3 // 2, count), 1
        rows, guessed = _choose(state, rows, size, spread), False


def _choose(state: DualState, recent: np.ndarray, size: int, spread: int) -> np.ndarray:
    """Keep up to half from the last set's free rows, and add KKT violators from either side of b.

    These are spaced evenly over the worst `spread` times as many, and include the very worst.
    """
    if size >= len(state.y):
        return np.arange(len(state.y))
    chosen = recent[state.free[recent]][-size // 2 :]
    count = (size - len(chosen)) // 2
    for room in (state.ceilings - state.b, state.b - state.floors):
        room[chosen] = np.inf
        pool = min(max(count, min(int((room < 0).sum()), spread * count)), len(room) - 1)
        worst = np.argpartition(room, pool)[:pool]
        worst = worst[np.argsort(room[worst])][np.arange(count) * pool // count]
        chosen = np.concatenate([chosen, worst[np.isfinite(room[worst])]])
    return chosen


def _newton_pays(state: DualState, rounds: int) -> bool:
    """Small sets converge slowly when many multipliers are free; one step in them all does not.

    Take it when the free set has nearly settled, and the rounds since the last have cost as much.
    """
    free = min(int(state.free.sum()), _NEWTON_CAPACITY)
    waiting = int((~state.free & (state.violations > 1e-3)).sum())
    cost = 1 + free / 200 + (free / 900) ** 2.5
    # While the gap is wide, a large step meets thousands of bounds, and each costs a solve.
    unsettled = min(state.relative_gap, 10) * free / 2000
    return free > _SET_SIZE // 4 and rounds >= cost * max(1, waiting / free, unsettled)


def _coarse_start(
    state: DualState, solver: str | None, growth: float
) -> tuple[DualState, np.ndarray]:
    """Guess which multipliers are at their bound from a rough fit to a sample of the rows.

    Return that state and the rows in order of doubt, or the state unchanged and no rows.
    """
    y, C, count = state.y, state.C, len(state.y)
    unchanged = state, np.empty(0, dtype=int)
    if count < _COARSE_FROM or np.isinf(C).any():
        return unchanged
    sample = np.random.default_rng(0).permutation(count)[: count // _COARSE_RATIO]
    if np.ptp(y[sample]) == 0:
        return unchanged
    # Each sampled row stands for several, so its bound is raised, in full if `growth` is 1.
    start = replace(state.subset(sample), C=C[sample] * _COARSE_RATIO**growth)
    for coarse in islice(improve(start, solver), len(sample) // 20):
        if coarse.relative_gap < _COARSE_GAP:
            break
    if not coarse.alpha[coarse.free].sum() < 0.75 * coarse.alpha.sum():
        return unchanged

    support = np.flatnonzero(coarse.alpha)
    scores = state.gram.times(sample[support], (coarse.alpha * coarse.y)[support])
    order = np.argsort(y * (scores - coarse.b))
    mass = coarse.alpha.sum() / 2 * _COARSE_RATIO ** (1 - growth)
    mass = min(mass, C[y > 0].sum(), C[y < 0].sum())
    alpha, doubt = np.zeros(count), np.zeros(count)
    for label in (1, -1):
        rows = order[y[order] == label]
        left = mass - (np.cumsum(C[rows]) - C[rows])
        alpha[rows], doubt[rows] = left.clip(0, C[rows]), -np.abs(left)
    return state.moved(np.arange(count), alpha), np.argsort(-doubt)
