"""A quick guess at which multipliers end on a bound, so that CVXPY gets the doubtful ones."""

import numpy as np

from langevin_ppl.svm.kernels import HeldGram
from langevin_ppl.svm.polish import rebalanced
from langevin_ppl.svm.state import DualState

_MOST_STEPS = 100
_MEMORY = 5
_SETTLED = 3
# Within this many margins of the KKT conditions, these steps free more rows than they settle.
_NEAR = 0.1


def rough_guess(state: DualState, gram: HeldGram, few: int) -> DualState:
    """Some steps of projected gradient in c = αy, with Barzilai and Borwein's step length.

    Each costs a product with `gram`, and may move every multiplier to a bound at once. They end
    when only `few` still move.
    """
    if state.violations.max() < _NEAR:
        return state
    y, C = state.y, state.C
    low, high = np.minimum(y * C, 0), np.maximum(y * C, 0)
    signed, offsets, b = state.alpha * y, state.offsets, state.b
    total, length = signed.sum(), 1 / (gram.matrix.diagonal().mean() or 1.0)
    losses, free, unchanged = [0.0], state.free, 0
    for _ in range(_MOST_STEPS):
        target, b = _projected(signed - length * offsets, length, b, low, high, total)
        step = target - signed
        moving = step.nonzero()[0]
        change = gram.times(moving, step[moving])
        slope, bend = step @ (offsets - b), step @ change
        if len(moving) <= few or not (slope < 0 and bend > 0):
            break
        # A full step may lose for a while, which is what makes these step lengths fast.
        share = 1.0 if losses[-1] + slope + bend / 2 <= max(losses[-_MEMORY:]) else -slope / bend
        signed = target if share == 1 else signed + share * step
        offsets = offsets + share * change
        losses.append(losses[-1] + share * slope + share**2 * bend / 2)
        length = step @ step / bend
        free, before = (signed > low) & (signed < high), free
        unchanged = unchanged + 1 if np.count_nonzero(free != before) <= 1 else 0
        if unchanged >= _SETTLED and np.abs(offsets[free] - b).max(initial=0.0) < _NEAR:
            break
    alpha = (signed * y).clip(0, C)
    alpha = rebalanced(alpha, y, C, total, np.argsort(-np.minimum(alpha, C - alpha)))
    guess = state.moved(np.arange(len(y)), alpha)
    return guess if guess.gain_over(state) > 0 else state


def _projected(
    point: np.ndarray, length: float, b: float, low: np.ndarray, high: np.ndarray, total: float
) -> tuple[np.ndarray, float]:
    """Clip `point` + `length` · b to the box, with the b at which the sum is `total`."""
    below, above = -np.inf, np.inf
    for _ in range(50):
        shifted = point + length * b
        clipped = np.minimum(np.maximum(shifted, low), high)
        missing = total - clipped.sum()
        if abs(missing) <= 1e-5 * length:
            break
        below, above = (b, above) if missing > 0 else (below, b)
        b += missing / (length * max(int(np.count_nonzero(clipped == shifted)), 1))
        if not below < b < above:
            if np.isinf(above - below):  # the step was lost in rounding
                break
            b = (below + above) / 2
    return clipped, b
