"""Running the solver on one pair of classes until it is certified, stuck, or proved hopeless."""

from collections import deque
from collections.abc import Callable

import numpy as np

from langevin_ppl.errors import InputError
from langevin_ppl.svm.certificate import is_optimal
from langevin_ppl.svm.kernels import Gram
from langevin_ppl.svm.polish import polish
from langevin_ppl.svm.state import DualState
from langevin_ppl.svm.working_set import improve

# Below this share of the data's radius, a margin is lost in the rounding of Σαᵢyᵢ K(xᵢ, x).
_THINNEST_MARGIN = 1e-6
_NOISIEST_SCORE = 1e-3
_PATIENCE = 30
_CHEAP_NEWTON = 600


def solve_dual(
    gram: Gram,
    y: np.ndarray,
    C: np.ndarray,
    *,
    tol: float,
    max_iter: int | None,
    solver: str | None,
    report: Callable[[DualState], None],
) -> tuple[DualState, int]:
    """Return the best state found, with freshly computed scores, and the number of rounds."""
    zeros = np.zeros(len(y))
    limit = max_iter or 300 + len(y) // 4
    duals: deque[float] = deque(maxlen=_PATIENCE)
    for rounds, state in enumerate(improve(DualState(gram, y, C, zeros, zeros), solver), start=1):
        report(state)
        if np.isinf(C).any():
            _require_separable(state)
        duals.append(state.dual)
        stalled = rounds >= _PATIENCE and not duals[-1] - duals[0] > 1e-13 * abs(duals[-1])
        drowned = rounds % 5 == 0 and _rounding(state) > _NOISIEST_SCORE
        if is_optimal(state, tol) or stalled or drowned or rounds >= limit:
            break

    state = state.refreshed()
    if np.count_nonzero(state.free) <= _CHEAP_NEWTON and rounds != max_iter:
        polished = polish(state, passes=5, capacity=2 * _CHEAP_NEWTON)
        if polished is not state and polished.relative_gap < state.relative_gap:
            state = polished
    return state, rounds


def _radius(state: DualState) -> float:
    """The length in feature space of the rows that carry most weight."""
    heaviest = np.argsort(-state.alpha)[:20]
    return float(np.sqrt(np.abs(state.gram.block(heaviest).diagonal()).max()))


def _rounding(state: DualState) -> float:
    """The likely rounding error of a score, in units of the margin."""
    return float(np.finfo(float).eps * np.linalg.norm(state.alpha) * _radius(state) ** 2)


def _require_separable(state: DualState) -> None:
    """Any feasible α bounds the margin by ‖w‖/Σα, half a distance between the classes' hulls."""
    if not state.alpha.any():
        return
    if np.sqrt(state.squared_norm) / state.alpha.sum() <= _THINNEST_MARGIN * _radius(state):
        raise InputError(
            "The classes are not separable with this kernel by a margin that can be computed, "
            f"as C=inf requires: none is wider than {_THINNEST_MARGIN:g} of the data's radius. "
            "Give a finite C or a richer kernel; if features differ greatly in size, scale them."
        )
