"""The Karush–Kuhn–Tucker conditions of any small convex CVXPY problem."""

from dataclasses import asdict, dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import PSD, Equality, Inequality, NonNeg, Zero
from scipy import sparse

from langevin_ppl.errors import InputError, require_positive
from langevin_ppl.svm.certificate import KKTResiduals, PrintsAsText
from langevin_ppl.svm.subproblem import solve_quietly
from langevin_ppl.text import escaped

_TIGHT = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}


@dataclass(frozen=True, repr=False, eq=False)
class KKTReport(PrintsAsText):
    """The result of `check_kkt`. The last three tuples have an entry for each constraint.

    Attributes:
        ok: Whether every residual is within the tolerance, which proves the point optimal.
        value: The objective at the point.
        point: Each variable's value, by name.
        constraints: Each constraint as text.
        multipliers: Its Lagrange multipliers.
        active: Whether it holds with equality, entry by entry.
    """

    ok: bool
    value: float
    point: dict[str, np.ndarray]
    residuals: KKTResiduals
    constraints: tuple[str, ...]
    multipliers: tuple[np.ndarray, ...]
    active: tuple[np.ndarray, ...]

    def __str__(self) -> str:
        lines = [f"KKT conditions {'hold' if self.ok else 'do NOT hold'}; value {self.value:.6g}"]
        lines += [f"  {escaped(name)} = {_short(value)}" for name, value in self.point.items()]
        lines.append("Constraints")
        for text, values, active in zip(
            self.constraints, self.multipliers, self.active, strict=True
        ):
            some = f"{active.sum()} of {active.size} active" if active.any() else "inactive"
            lines.append(
                f"  {text}: {'active' if active.all() else some}, multiplier {_short(values)}"
            )
        return "\n".join([*lines, "KKT residuals", *self.residuals.lines()])


@dataclass(frozen=True)
class _Term:
    """A constraint's part of the Lagrangian, and its breach of the other three conditions."""

    lagrangian: cp.Expression
    multipliers: np.ndarray
    active: np.ndarray
    breaches: tuple[float, float, float]


def check_kkt(problem: cp.Problem, *, tol: float = 1e-5) -> KKTReport:
    """Check the values that a convex problem's variables hold; solve it first if it is unsolved.

    With L = f + Σλᵢgᵢ + Σνⱼhⱼ the conditions are ∇L = 0, g ≤ 0, h = 0, λ ≥ 0 and λᵢgᵢ = 0.
    At a kink, as of an absolute value, any subgradient may serve. Residuals are relative to the
    size of their terms where that is above 1.

    >>> x = cp.Variable(2)
    >>> report = check_kkt(cp.Problem(cp.Minimize(cp.sum_squares(x)), [cp.sum(x) >= 2, x[0] <= 3]))
    >>> report.ok, [round(float(m), 4) for m in report.multipliers], list(map(bool, report.active))
    (True, [2.0, 0.0], [True, False])
    """
    tol = require_positive("tol", tol)
    if not isinstance(problem, cp.Problem) or not problem.is_dcp() or problem.is_mixed_integer():
        raise InputError("check_kkt needs a convex cvxpy.Problem: DCP, with no integer variable.")
    if any(variable.is_complex() for variable in problem.variables()):
        raise InputError("check_kkt needs real variables. Split each into its two parts.")
    status = problem.status or solve_quietly(problem, "CLARABEL", **_TIGHT)
    if status not in cp.settings.SOLUTION_PRESENT:
        raise InputError(f"The problem is {status}, so it has no optimum to check. Change it.")

    sign = 1 if isinstance(problem.objective, cp.Minimize) else -1
    objective = sign * problem.objective.expr
    value = np.asarray(problem.objective.value).item()
    terms = [_term(constraint, tol, max(1.0, abs(value))) for constraint in problem.constraints]
    breaches = np.max([(0.0, 0.0, 0.0), *(term.breaches for term in terms)], axis=0)
    point = {variable.name(): _dense(variable.value) for variable in problem.variables()}
    stationarity = _stationarity([objective, *(term.lagrangian for term in terms)], tol)
    residuals = KKTResiduals(stationarity, *np.abs(breaches).tolist())
    return KKTReport(
        ok=all(size <= tol for size in asdict(residuals).values()),
        value=value,
        point=point,
        residuals=residuals,
        constraints=tuple(escaped(" ".join(str(each).split())) for each in problem.constraints),
        multipliers=tuple(term.multipliers for term in terms),
        active=tuple(term.active for term in terms),
    )


def _term(constraint: cp.Constraint, tol: float, objective_size: float) -> _Term:
    if not isinstance(constraint, Equality | Zero | Inequality | NonNeg | PSD):
        raise InputError(
            f"check_kkt cannot read a {type(constraint).__name__} constraint. "
            "Write it with <=, >=, == or >>."
        )
    if constraint.dual_value is None:
        raise InputError(f"{constraint} has no multiplier. Solve the problem with another solver.")
    g = -constraint.expr if isinstance(constraint, NonNeg | PSD) else constraint.expr
    multipliers = _dense(constraint.dual_value).reshape(g.shape)
    values = _dense(g.value)
    size = max(1.0, *(np.abs(_dense(side.value)).max() for side in constraint.args))
    if isinstance(constraint, Equality | Zero):
        active, breaches = np.ones(g.shape, dtype=bool), (np.abs(values).max() / size, 0.0, 0.0)
        return _Term(cp.sum(cp.multiply(multipliers, g)), multipliers, active, breaches)

    slackness = abs(np.sum(multipliers * values)) / objective_size
    signs, weights = multipliers, multipliers.clip(0)
    if isinstance(constraint, PSD):
        values, signs = (np.linalg.eigvalsh(m + m.T) / 2 for m in (values, multipliers))
        values, weights = values.max(), multipliers
    breaches = (values.max() / size, -signs.min() / max(1.0, signs.max()), slackness)
    active = np.asarray(values >= -tol * size)
    return _Term(cp.sum(cp.multiply(weights, g)), multipliers, active, breaches)


def _stationarity(parts: list[cp.Expression], tol: float) -> float:
    """The size of the gradient of the Lagrangian, the sum of `parts`."""
    lagrangian = cp.sum(parts)
    variables = lagrangian.variables()
    gradients = np.array([_gradient(part, variables) for part in parts])
    size = max(1.0, np.abs(np.nan_to_num(gradients)).max(initial=0))
    residual = np.abs(gradients.sum(axis=0)).max(initial=0) / size
    if residual <= tol:
        return float(residual)

    # Perhaps a kink, or a bound declared on a variable. Measure the steepest slope down from here
    # over a short distance: it is zero only at a minimum of L.
    held = [variable.value for variable in variables]
    values = [_dense(value) for value in held]
    reach = 1e-3 * max(1.0, *(np.abs(value).max() for value in values))
    near = [cp.abs(x - value) <= reach for x, value in zip(variables, values, strict=True)]
    here = np.asarray(lagrangian.value).item()
    local = cp.Problem(cp.Minimize(lagrangian), near)
    try:
        solved = solve_quietly(local, "CLARABEL", **_TIGHT) in cp.settings.SOLUTION_PRESENT
    finally:
        for variable, value in zip(variables, held, strict=True):
            variable.save_value(value)
    return max(here - local.value, 0.0) / (reach * size) if solved else float(residual)


def _gradient(expression: cp.Expression, variables: list[cp.Variable]) -> np.ndarray:
    """Return one flat gradient, with NaN where CVXPY has none."""
    try:
        found = {variable.id: value for variable, value in expression.grad.items()}
    except (NotImplementedError, TypeError, ValueError):
        found = {variable.id: None for variable in expression.variables()}
    pieces = [np.empty(0)]
    for variable in variables:
        pieces.append(np.broadcast_to(_dense(found.get(variable.id, 0.0)).ravel(), variable.size))
    return np.concatenate(pieces)


def _dense(value: Any) -> np.ndarray:
    """CVXPY gives a sparse matrix for a gradient, and for the value of a diagonal variable."""
    return np.array(value.toarray() if sparse.issparse(value) else value, dtype=float)


def _short(values: np.ndarray) -> str:
    rounded = np.where(np.abs(values) < 1e-9, 0.0, values)
    return np.array2string(rounded, formatter={"float_kind": "{:.6g}".format}, threshold=12)
