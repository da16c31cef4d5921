"""Solving the dual a few multipliers at a time: which ones, and from what start."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from langevin_ppl.svm.guess import rough_guess
from langevin_ppl.svm.kernels import HeldGram
from langevin_ppl.svm.polish import EXACT, polish
from langevin_ppl.svm.state import DualState
from langevin_ppl.svm.subproblem import solve_rows

# A round holds the Gram matrix of a pool of rows, or of all the rows if they are few.
_POOL_SIZE = 400
_WHOLE_SIZE = 700
# The rows of a pool that go to CVXPY. Beyond these its time for a dense problem climbs steeply.
_SET_SIZE, _LARGE_SET_SIZE = 60, 200
# A linear problem with up to this many features is cheap as a sum of squares, even on many rows.
_FEW_FEATURES = 64
_LINEAR_SET_SIZE = 1000
# The largest block for a Newton step: 450 MB.
_NEWTON_CAPACITY = 7500
_COARSE_FROM = 1500
_COARSE_RATIO = 6
_COARSE_GAP = 0.05

# Better multipliers for some rows of a state, with the others held fixed.
Solve = Callable[[DualState, np.ndarray], np.ndarray]


def improve(state: DualState, solver: str | None) -> Iterator[DualState]:
    """From α = 0, yield a better state after each round, until no better one can be found."""
    count = len(state.y)
    factor = state.gram.factor
    few_features = factor is not None and factor.shape[1] <= _FEW_FEATURES
    size = max(_LINEAR_SET_SIZE, count // 10) if few_features else _POOL_SIZE
    small = count <= _WHOLE_SIZE
    # Large sets are for a solver that was named, and a small problem that one round did not solve.
    set_size = _LARGE_SET_SIZE if solver or small else _SET_SIZE
    solve: Solve = partial(_solve_pool, solver=solver, set_size=set_size)
    if few_features:
        solve = partial(solve_rows, solver=solver)

    rows = np.empty(0, dtype=int)
    if small:
        size, rows = count, np.arange(count)
        state = state.moved(rows, solve(state, rows) if solver else _solve_pool(state, rows))
        yield state
    elif start := _coarse_start(state, solver, solve, size, growth=1 if few_features else 0.5):
        state, rows = start
        yield state

    spread, since_newton = 1 if len(rows) else count, 0
    while state.violations.max() > EXACT:
        before, rows = state, _choose(state, rows, size, spread)
        state = state.moved(rows, solve(state, rows))
        # Neighbouring violators say the same thing. When few of a set moved, spread the next one.
        moved = np.mean(state.alpha[rows] != before.alpha[rows])
        spread = min(2 * spread, count) if moved < 0.7 else max(min(spread // 2, 4), 1)
        since_newton += 1
        if not few_features and _newton_pays(state, since_newton):
            state, since_newton = polish(state, passes=1, capacity=_NEWTON_CAPACITY), 0
        yield state
        if not state.gain_over(before) > 0:
            return
        if few_features:  # growing sets end, at worst, in the whole problem
            size, spread = min(size * 3 // 2, count), 1


def _solve_pool(
    state: DualState, rows: np.ndarray, solver: str | None = None, set_size: int = _SET_SIZE
) -> np.ndarray:
    """Guess the multipliers of `rows`, give the most doubtful to CVXPY, and polish them all."""
    if len(rows) <= set_size:
        return solve_rows(state, rows, solver)
    gram = HeldGram.of(state.gram.block(rows))
    pool = rough_guess(state.subset(rows, gram), gram, few=set_size // 2)
    doubtful = _choose(pool, np.flatnonzero(pool.free), set_size, spread=1)
    pool = pool.moved(doubtful, solve_rows(pool, doubtful, solver))
    # The exact optimum of a pool is worth little while other rows have yet to move.
    passes = 8 if len(rows) == len(state.y) else 3
    return polish(pool, passes=passes, capacity=len(rows)).alpha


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
    cost = 1 + (free / 200 + (free / 900) ** 2.5) / 3
    # While the gap is wide, a large step meets thousands of bounds, and each costs a solve.
    unsettled = min(state.relative_gap, 10) * free / 2000
    return free > _POOL_SIZE // 2 and rounds >= cost * max(1, waiting / free, unsettled)


def _coarse_start(
    state: DualState, solver: str | None, solve: Solve, size: int, growth: float
) -> tuple[DualState, np.ndarray] | None:
    """Guess which multipliers are at their bound from a rough fit to a sample of the rows.

    Then `solve` the `size` most doubtful. Return that state and those rows, if there is a guess.
    """
    y, C, count = state.y, state.C, len(state.y)
    if count < _COARSE_FROM or np.isinf(C).any():
        return None
    sample = np.random.default_rng(0).permutation(count)[: count // _COARSE_RATIO]
    if np.ptp(y[sample]) == 0:
        return None
    # Each sampled row stands for several, so its bound is raised, in full if `growth` is 1.
    start = replace(state.subset(sample), C=C[sample] * _COARSE_RATIO**growth)
    for coarse in islice(improve(start, solver), len(sample) // 60):
        if coarse.relative_gap < _COARSE_GAP:
            break
    if not coarse.alpha[coarse.free].sum() < 0.75 * coarse.alpha.sum():
        return None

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
    near = np.argsort(-doubt)[:size]
    # Scores are costly, so the doubtful rows are settled before all the others get theirs.
    support = np.flatnonzero(alpha)
    scores = state.gram.rows(near).times(support, (alpha * y)[support])
    local = replace(state.subset(near), alpha=alpha[near], scores=scores)
    alpha[near] = solve(local, np.arange(len(near)))
    return state.moved(np.arange(count), alpha), near
