"""The dual of the support vector machine, as a CVXPY problem.

    maximise    Σ αᵢ − ½ ΣΣ αᵢ αⱼ yᵢ yⱼ K(xᵢ, xⱼ)
    subject to  Σ αᵢ yᵢ = 0,   0 ≤ αᵢ ≤ C

A point x is in the positive class when Σ αᵢ yᵢ K(xᵢ, x) − b ≥ 0.
"""

import cvxpy as cp
import numpy as np

from langevin_ppl.svm.kernels import Points


def dual_problem(
    y: np.ndarray,
    C: np.ndarray,
    *,
    gram: np.ndarray | None = None,
    features: Points | None = None,
    reward: np.ndarray | None = None,
    balance: float = 0.0,
) -> tuple[cp.Problem, cp.Variable]:
    """Return the dual and its variable α, from a Gram matrix or from explicit features.

    `C` holds a bound for each row, and infinity is the hard margin. With some multipliers held
    fixed, the others solve this same problem with a `reward` other than 1 and a `balance` other
    than 0: that is the subproblem of the working-set method.
    """
    alpha = cp.Variable(len(y), name="alpha")
    if features is not None:
        squared_norm = cp.sum_squares(features.T @ cp.multiply(y, alpha))
    else:
        # CVXPY's own test of convexity fails on singular matrices, which Gram matrices often are.
        squared_norm = cp.quad_form(alpha, cp.psd_wrap(np.outer(y, y) * gram))
    gain = cp.sum(alpha) if reward is None else reward @ alpha

    constraints = [y @ alpha == balance, alpha >= 0]
    if np.isfinite(C).all():
        constraints.append(alpha <= C)
    return cp.Problem(cp.Maximize(gain - squared_norm / 2), constraints), alpha
