"""Handing a set of multipliers to CVXPY, and making its answer exact."""

import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from langevin_ppl.errors import InputError
from langevin_ppl.svm.dual import dual_problem, reused_dual
from langevin_ppl.svm.kernels import HeldGram
from langevin_ppl.svm.polish import polish, snap
from langevin_ppl.svm.state import DualState

# OSQP is the fastest to a rough answer, and polishing needs no more.
_QUICK = ("OSQP", {"eps_abs": 1e-3, "eps_rel": 1e-3, "max_iter": 200, "polishing": False})
_CAREFUL = ("CLARABEL", {"max_threads": 1})
_SOLVED = 1e-7


def require_solver(solver: Any) -> str | None:
    """Return the name of an installed CVXPY solver that takes quadratic programs, or None."""
    if solver is None:
        return None
    name = str(solver).upper()
    try:
        dual_problem(np.array([1.0, -1.0]), None, hessian=np.eye(2))[0].get_problem_data(name)
    except cp.SolverError:
        raise InputError(
            f"solver={solver!r} is not an installed CVXPY solver of quadratic programs. "
            "Leave it out, or give one such as 'CLARABEL', 'OSQP' or 'SCS'."
        ) from None
    return name


def solve_quietly(problem: cp.Problem, solver: str, **options: Any) -> str:
    """Return the solver's status. Its warnings are dropped, since callers judge the accuracy."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            problem.solve(solver=solver, **options)
        except cp.SolverError:
            return cp.SOLVER_ERROR
    return problem.status


def solve_rows(state: DualState, rows: np.ndarray, solver: str | None) -> np.ndarray:
    """Return the best multipliers for `rows` with the others fixed; never worse ones than now."""
    features = None if state.gram.factor is None else state.gram.factor[rows]
    attempts: list[tuple[str, dict[str, Any]]]
    if features is not None and features.shape[1] < len(rows) / 2:
        start = state.subset(rows)
        quadratic, attempts = {"features": features}, [_CAREFUL]
        capacity = 4 * features.shape[1] + 100
    else:
        block = state.gram.block(rows)
        start = state.subset(rows, HeldGram.of(block))
        quadratic, attempts = {"gram": block}, [_QUICK, _CAREFUL]
        capacity = len(rows)

    best = start
    for name, options in [(solver, {})] if solver else attempts:
        alpha = _run_cvxpy(start, quadratic, name, options)
        candidate = best
        if alpha is not None:
            candidate = snap(start.moved(np.arange(len(rows)), alpha), start.y @ start.alpha)
        candidate = polish(candidate, passes=20, capacity=capacity)
        if candidate.gain_over(best) > 0:
            best = candidate
        if best.violations.max() < _SOLVED:
            break
    return best.alpha


def _run_cvxpy(
    state: DualState, quadratic: dict[str, Any], solver: str, options: dict[str, Any]
) -> np.ndarray | None:
    """Return the solver's multipliers, or None if it found none."""
    y, signed = state.y, state.alpha * state.y
    own_scores = state.gram.times(np.arange(len(y)), signed)
    # Solvers have absolute tolerances, so α is measured in units that bring it near 1.
    unit = min(state.C.max(), max(state.alpha.max(), 1.0))
    C = state.C / unit if np.isfinite(state.C).all() else None
    linear: dict[str, Any] = {
        "reward": 1 - y * (state.scores - own_scores - (state.b if state.alpha.any() else 0)),
        "balance": signed.sum() / unit,
    }
    if "gram" in quadratic:
        problem, alpha = reused_dual(y, C, gram=unit * quadratic["gram"], solver=solver, **linear)
    else:
        problem, alpha = dual_problem(y, C, features=unit**0.5 * quadratic["features"], **linear)
    # A warm start would make this fit depend on the one before it.
    solve_quietly(problem, solver, warm_start=False, **options)
    if alpha.value is None or not np.isfinite(alpha.value).all():
        return None
    return np.clip(unit * np.asarray(alpha.value)[: len(y)], 0, state.C)
