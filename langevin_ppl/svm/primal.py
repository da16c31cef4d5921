"""The primal of the linear support vector machine, as a CVXPY problem."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from langevin_ppl.errors import InputError
from langevin_ppl.svm.certificate import PrintsAsText
from langevin_ppl.svm.inputs import SCALING_ADVICE, as_points, as_signs, require_bound
from langevin_ppl.svm.subproblem import require_solver, solve_quietly


@dataclass(frozen=True, repr=False, eq=False)
class PrimalSolution(PrintsAsText):
    """The best hyperplane w·x − b = 0, with `classes[1]` on its positive side.

    `value` is the optimum. `alpha` holds the solver's multipliers of the margin constraints: up to
    its tolerance they solve the dual, and w = Σαᵢyᵢxᵢ.
    """

    w: np.ndarray
    b: float
    value: float
    slack: np.ndarray
    alpha: np.ndarray
    classes: np.ndarray

    def __str__(self) -> str:
        return (
            f"primal value  {self.value:.10g}\nw             {self.w}\nb             {self.b:.8g}"
        )


def solve_primal(X: Any, y: Any, *, C: float = 1.0, solver: str | None = None) -> PrimalSolution:
    """Minimise ½‖w‖² + C Σξᵢ subject to yᵢ(w·xᵢ − b) ≥ 1 − ξᵢ and ξ ≥ 0; with C=inf, ξ = 0.

    >>> round(solve_primal([[0.0], [2.0]], ["low", "up"], C=float("inf")).b, 6)
    1.0
    """
    X, C = as_points(X), require_bound(C)
    classes, signs = as_signs(y, X.shape[0])

    w, b = cp.Variable(X.shape[1]), cp.Variable()
    slack = cp.Variable(len(signs), nonneg=True) if np.inf > C else cp.Constant(0 * signs)
    margins = cp.multiply(signs, X @ w - b) >= 1 - slack
    penalty = C * cp.sum(slack) if np.inf > C else 0
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + penalty), [margins])

    status = solve_quietly(problem, require_solver(solver) or "CLARABEL")
    if np.inf == C and status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
        raise InputError("The classes are not separable by a hyperplane. Give a finite C.")
    if status != cp.OPTIMAL:
        raise InputError(f"The solver ended with the status {status!r}. {SCALING_ADVICE}")
    return PrimalSolution(
        w=np.asarray(w.value),
        b=np.asarray(b.value).item(),
        value=np.asarray(problem.value).item(),
        slack=np.asarray(slack.value),
        alpha=np.asarray(margins.dual_value),
        classes=classes,
    )
