"""The dual of the support vector machine, as a CVXPY problem.

    maximise    Σ αᵢ − ½ ΣΣ αᵢ αⱼ yᵢ yⱼ K(xᵢ, xⱼ)
    subject to  Σ αᵢ yᵢ = 0,   0 ≤ αᵢ ≤ C

A point x is in the positive class when Σ αᵢ yᵢ K(xᵢ, x) − b ≥ 0.
"""

import threading
from functools import lru_cache

import cvxpy as cp
import numpy as np

from langevin_ppl.svm.kernels import Points

Data = np.ndarray | cp.Parameter
# Problems are padded to a multiple of this size, so that few are ever compiled.
_SIZE_STEP = 20


def dual_problem(
    y: Data,
    C: Data | None,
    *,
    hessian: Data | None = None,
    features: Points | None = None,
    reward: Data | None = None,
    balance: Data | float = 0.0,
) -> tuple[cp.Problem, cp.Variable]:
    """Return the dual and its variable α, from the matrix yᵢyⱼK(xᵢ, xⱼ) or from explicit features.

    `C` holds a bound for each row, and None is the hard margin. With some multipliers held fixed,
    the others solve this same problem with a `reward` other than 1 and a `balance` other than 0:
    that is the subproblem of the working-set method.
    """
    alpha = cp.Variable(y.size, name="alpha")
    if features is not None:
        squared_norm = cp.sum_squares(features.T @ cp.multiply(y, alpha))
    else:
        # CVXPY's own test of convexity fails on singular matrices, which Gram matrices often are.
        squared_norm = cp.quad_form(alpha, cp.psd_wrap(hessian))
    gain = cp.sum(alpha) if reward is None else reward @ alpha

    constraints = [y @ alpha == balance, alpha >= 0]
    if C is not None:
        constraints.append(alpha <= C)
    return cp.Problem(cp.Maximize(gain - squared_norm / 2), constraints), alpha


def reused_dual(
    y: np.ndarray,
    C: np.ndarray | None,
    *,
    gram: np.ndarray,
    reward: np.ndarray,
    balance: float,
    solver: str,
) -> tuple[cp.Problem, cp.Variable]:
    """The same problem, as new values for one that CVXPY has already compiled for `solver`.

    Compiling takes longer than solving. The variable ends in padding, whose optimum is zero.
    """
    count = len(y)
    size = count + -count % _SIZE_STEP
    problem, alpha = _with_parameters(size, C is not None, solver, threading.get_ident())
    values = {"y": np.zeros(size), "C": np.ones(size), "reward": -np.ones(size)}
    for name, given in (("y", y), ("C", 1 if C is None else C), ("reward", reward)):
        values[name][:count] = given
    hessian = np.eye(size)
    hessian[:count, :count] = np.outer(y, y) * gram
    values |= {"hessian": hessian, "balance": np.array(balance)}
    for parameter in problem.parameters():
        parameter.value = values[parameter.name()]
    alpha.value = None
    return problem, alpha


@lru_cache(maxsize=64)
def _with_parameters(
    size: int, bounded: bool, solver: str, thread: int
) -> tuple[cp.Problem, cp.Variable]:
    """A problem holds values and one solver's compilation, so threads and solvers share none."""
    return dual_problem(
        cp.Parameter(size, name="y"),
        cp.Parameter(size, name="C") if bounded else None,
        hessian=cp.Parameter((size, size), name="hessian"),
        reward=cp.Parameter(size, name="reward"),
        balance=cp.Parameter(name="balance"),
    )
