"""From a solver's approximate multipliers to exact ones.

A numerical solver leaves every multiplier a little off its bound, so that all rows look like
support vectors. Here they are snapped to their bounds, and the rest are solved for exactly.
"""

from itertools import islice

import numpy as np
from scipy.linalg import lapack

from langevin_ppl.svm.kernels import Gram
from langevin_ppl.svm.state import DualState

# The KKT conditions are in units of the margin, so one threshold suits every problem.
EXACT = 1e-11
_ROUNDING = 1e-13
_MOST_PINS = 1000
_BATCH = 48


def snap(state: DualState, balance: float) -> DualState:
    """Put on its bound each multiplier that is nearer to it than its row is to the margin."""
    alpha, C = state.alpha, state.C
    scale = np.minimum(C, alpha.max())
    inside = np.minimum(alpha, C - alpha).clip(0) ** 2
    b = inside @ state.offsets / inside.sum() if inside.sum() > 0 else state.b
    excess = state.y * (state.offsets - b)
    at_zero, at_bound = alpha <= scale * excess.clip(0), C - alpha <= scale * (-excess).clip(0)
    near_zero = alpha < C / 2
    snapped = np.where(at_zero & near_zero, 0.0, np.where(at_bound & ~near_zero, C, alpha))
    order = np.lexsort((np.abs(excess), snapped != alpha))
    return state.moved(np.arange(len(alpha)), rebalanced(snapped, state.y, C, balance, order))


def polish(state: DualState, *, passes: int, capacity: int) -> DualState:
    """Take Newton steps in the free multipliers, freeing any others that break a KKT condition."""
    for _ in range(passes):
        if not state.violations.max() > EXACT:
            break
        free = np.flatnonzero(state.free)
        violators = np.flatnonzero(~state.free & (state.violations > EXACT))
        violators = _worst(state, violators, len(free) // 4 + 10)
        rows = _worst(state, np.concatenate([free, violators]), capacity)
        rows = np.union1d(rows, [state.ceilings.argmin(), state.floors.argmax()])
        polished = state.moved(rows, _newton_walk(state, rows))
        if not polished.gain_over(state) > 0:
            break
        state = polished
    return state


def _worst(state: DualState, rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.argsort(-state.violations[rows])[:count]]


def _newton_walk(state: DualState, rows: np.ndarray) -> np.ndarray:
    """Walk toward the optimum over `rows`, pinning each multiplier that meets a bound on the way.

    The walk is in c = αy. A linear constraint u·Δc = 0 turns the inverse Hessian H into
    H − (Hu)(Hu)ᵀ/(uᵀHu), so one factorisation serves for Σc and for every pinned multiplier.
    """
    y, C, start = state.y[rows], state.C[rows], state.alpha[rows]
    factor = _ridged_cholesky(state.gram, rows)
    if factor is None:
        return start
    size = len(rows)
    signed, low, high = start * y, np.minimum(y * C, 0), np.maximum(y * C, 0)
    corrections = np.empty((min(size, _MOST_PINS), size))
    columns: dict[int, np.ndarray] = {}
    column, step = _solve(factor, np.column_stack([np.ones(size), state.b - state.offsets[rows]]))
    corrections[0] = column / np.sqrt(column.sum())
    step -= column * (step.sum() / column.sum())
    moving, left = np.ones(size), 1.0  # The step that is left is `left` times `step`.

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for pinned in range(1, len(corrections)):
            reach = np.where(step > 0, high, low) - signed
            reach /= step
            reach[step == 0] = np.inf
            first = int(reach.argmin())
            length = min(max(float(reach[first]), 0.0), left)
            if length:
                signed += length * step
            if not (left := left - length) > 0:
                break
            signed[first], moving[first] = (high if step[first] > 0 else low)[first], 0
            if first not in columns:
                columns = _inverse_columns(factor, reach, columns)
            column = columns[first] - corrections[:pinned, first] @ corrections[:pinned]
            if not (pivot := float(column[first])) > 0:
                break
            column = np.multiply(column, pivot**-0.5, out=corrections[pinned])
            step -= column * (float(step[first]) * pivot**-0.5)
            step *= moving

    alpha = (signed * y).clip(0, C)
    return rebalanced(alpha, y, C, y @ start, np.argsort(-np.minimum(alpha, C - alpha)))


def _ridged_cholesky(gram: Gram, rows: np.ndarray) -> np.ndarray | None:
    """Factorise with the least ridge that works. Along a flat direction a step runs to a bound."""
    for ridge in (1e-12, 1e-9, 1e-6):
        block = gram.block(rows)
        np.fill_diagonal(block, block.diagonal() + ridge * (block.diagonal().mean() or 1.0))
        block, failed = lapack.dpotrf(block.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            return block
        del block
    return None


def _solve(factor: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    return lapack.dpotrs(factor, right_sides, lower=True)[0].T


def _inverse_columns(
    factor: np.ndarray, reach: np.ndarray, known: dict[int, np.ndarray]
) -> dict[int, np.ndarray]:
    """Add the columns of H likely to be needed next: a batch costs little more than one."""
    order = np.argsort(reach, kind="stable")
    known = known if len(known) < _MOST_PINS else {}  # bounds the memory
    wanted = list(islice((index for index in order.tolist() if index not in known), _BATCH))
    units = np.zeros((len(order), len(wanted)), order="F")
    units[wanted, np.arange(len(wanted))] = 1
    return known | dict(zip(wanted, _solve(factor, units), strict=True))


def rebalanced(
    alpha: np.ndarray, y: np.ndarray, C: np.ndarray, balance: float, order: np.ndarray
) -> np.ndarray:
    """Restore Σαy = balance within the bounds, moving the rows in the given order."""
    missing = balance - y @ alpha
    direction = (np.sign(missing) * y)[order]
    room = np.minimum(np.where(direction > 0, (C - alpha)[order], alpha[order]), abs(missing))
    taken = (abs(missing) - (np.cumsum(room) - room)).clip(0, room)
    alpha = alpha.copy()
    alpha[order] += direction * taken
    # An error the size of rounding is no reason for a multiplier to be off its bound.
    dust = _ROUNDING * np.minimum(C, alpha.max())
    return np.where(alpha < dust, 0.0, np.where(C - alpha < dust, C, alpha))
