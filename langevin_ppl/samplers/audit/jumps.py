"""Does the gradient add up to the change in the energy? Gradients cannot see a jump.

Along any line, U(b) − U(a) = ∫ ∇U · dx. The error of a quadrature shrinks as the line is split,
so what remains is a jump in the density, or a derivative rule that disagrees with its function.
"""

import numpy as np
from scipy.integrate import simpson

from langevin_ppl.density import BatchedPotential

# Lines kept at each halving. Most are settled by their midpoint, and only the worst are pursued.
_LINES_KEPT = (24, 12, 6, 4, 4, 4, 4)


def unexplained_change(
    potential: BatchedPotential, starts: np.ndarray, ends: np.ndarray, tolerance: float
) -> float:
    """The largest change of U between `starts` and `ends` that ∇U does not explain, or 0."""
    moves = ends - starts
    (first, slope_first), (last, slope_last) = (potential(x) for x in (starts, ends))
    slopes = np.column_stack([(slope_first * moves).sum(1), (slope_last * moves).sum(1)])
    rises, history = last - first, np.empty((len(moves), 0))
    kept = np.arange(len(moves))
    for count in _LINES_KEPT:
        starts, moves, rises, slopes, history = (
            x[kept[:count]] for x in (starts, moves, rises, slopes, history)
        )
        pieces = slopes.shape[1] - 1
        middles = starts[:, None] + (np.arange(pieces)[:, None] + 0.5) / pieces * moves[:, None]
        gradients = potential(np.concatenate(middles))[1].reshape(middles.shape)
        between = (gradients * moves[:, None]).sum(-1)
        slopes = np.insert(slopes, np.arange(1, pieces + 1), between, axis=1)
        history = np.column_stack([history, rises - simpson(slopes, dx=1 / (slopes.shape[1] - 1))])
        sizes = np.nan_to_num(abs(history[:, -1]), posinf=0)
        kept = np.argsort(-sizes)[: np.count_nonzero(sizes > tolerance)]
        if not kept.size:
            return 0.0
    # At a kink the error still falls with every halving, if slowly.
    steady = np.ptp(history[kept, -3:], axis=1) < 0.25 * sizes[kept]
    return float(sizes[kept][steady].max(initial=0))
