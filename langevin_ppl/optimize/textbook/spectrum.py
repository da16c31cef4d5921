"""`curvature`: the largest and smallest eigenvalues of an objective's Hessian."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from langevin_ppl.density import LogDensity
from langevin_ppl.errors import InputError
from langevin_ppl.optimize.objective import Objective, as_objective, starting_position
from langevin_ppl.optimize.search.hessian import LARGEST_HESSIAN, hessian_axes
from langevin_ppl.optimize.search.oracle import Iterate, Oracle
from langevin_ppl.optimize.textbook.bounds import hessian_bounds
from langevin_ppl.optimize.textbook.guarantees import certificate

_MATRIX_FREE_ABOVE = 200


@dataclass(frozen=True)
class Curvature:
    """μ ≼ ∇²F ≼ L, everywhere if `is_global` and otherwise at one point.

    Attributes:
        smoothness: L, the largest eigenvalue in size.
        strong_convexity: μ, the smallest eigenvalue. Zero or less means none.
    """

    smoothness: float
    strong_convexity: float
    is_global: bool

    @property
    def condition_number(self) -> float:
        """κ = L / μ."""
        return self.smoothness / self.strong_convexity if self.strong_convexity > 0 else math.inf

    def __str__(self) -> str:
        where = "global" if self.is_global else "at one point only"
        return (
            f"L = {self.smoothness:.4g}, μ = {self.strong_convexity:.4g}, "
            f"κ = {self.condition_number:.4g} ({where})"
        )


def curvature(
    density: LogDensity | Objective, position: Any = None, *, whiten: bool = False
) -> Curvature:
    """The smoothness L and strong convexity μ of F = −`density`, or of an `Objective`.

    They are global when F is a quadratic plus logistic losses, which is read from its program.
    Above 200 dimensions they come from Hessian-vector products alone.

    Args:
        position: Site values or a flat vector, for the constants that hold only at a point.
            The default is where `gradient_descent` starts.
        whiten: Measure in the coordinates in which the Hessian at `position` is the identity.

    >>> import numpyro, numpyro.distributions as dist, numpy as np
    >>> print(curvature(LogDensity(lambda: numpyro.sample("x", dist.Normal(0, np.array([1, 2]))))))
    L = 1, μ = 0.25, κ = 4 (global)
    """
    return Geometry(as_objective(density), position, whiten).measure()


class Geometry:
    """An objective, the point where a descent starts, and the coordinates that it works in."""

    def __init__(self, objective: Objective, initial: Any, whiten: bool) -> None:
        self.objective, density = objective, objective.density
        self.oracle = Oracle(objective.function, density)
        self.start = self.oracle.at(starting_position(density, initial))
        if not np.isfinite(self.start.value):
            cause = density.explain_not_finite(self.start.position)
            raise InputError(f"The objective is not finite at the start. {cause}")
        self.factor = None
        if whiten and density.dimension > LARGEST_HESSIAN:
            raise InputError(
                f"whiten=True needs a square matrix, and {density.dimension:,} parameters are more "
                f"than {LARGEST_HESSIAN:,}. Leave it out, and standardise the data instead."
            )
        if whiten:
            axes = hessian_axes(self.oracle, self.start, np.ones(density.dimension, bool))
            # A flat axis has no length of its own, and gets that of an unwhitened step.
            self.factor = axes.basis / np.where(axes.sign, 1, np.linalg.norm(axes.basis, axis=0))

    def whitened(self, gradient: np.ndarray) -> np.ndarray:
        """Gradients, by rows, in the working coordinates."""
        return gradient if self.factor is None else gradient @ self.factor

    def gradient_norm(self, point: Iterate) -> float:
        return float(np.linalg.norm(self.whitened(point.gradient)))

    def gap_bound(self, point: Iterate, constants: Curvature) -> float:
        return float(certificate(self.gradient_norm(point), constants.strong_convexity))

    def measure(self, given: Curvature | None = None) -> Curvature:
        """The global constants if there are any, and else those at the start."""
        if given is not None:
            if not isinstance(given, Curvature) or not 0 < given.smoothness < math.inf:
                raise InputError(
                    f"curvature={given!r} cannot be used. Give a Curvature with L > 0."
                )
            return given
        if (bounds := hessian_bounds(self.objective)) is None:
            return self.at(self.start)
        lower, upper = (Oracle(bound, self.objective.density) for bound in bounds)
        low, high = self._extremes(upper, self.start)
        if bounds[0] is not bounds[1]:
            low = self._extremes(lower, self.start)[0]
        return Curvature(max(high, -low), low, True)

    def at(self, point: Iterate) -> Curvature:
        low, high = self._extremes(self.oracle, point)
        return Curvature(max(high, -low), low, False)

    def _extremes(self, oracle: Oracle, point: Iterate) -> tuple[float, float]:
        def times(columns: np.ndarray) -> np.ndarray:
            directions = columns if self.factor is None else self.factor @ columns
            products = oracle.hessian_times(point.position, directions)
            if not np.isfinite(products).all():
                raise InputError(
                    "The second derivatives of the objective are not finite here. Start elsewhere, "
                    "and look for a sqrt, norm or log at zero in the model."
                )
            return self.whitened(products.T).T

        dimension = len(point.position)
        if dimension > _MATRIX_FREE_ABOVE:
            return _lanczos_extremes(times, dimension, oracle.eps)
        matrix = times(np.eye(dimension))
        low, high = np.linalg.eigvalsh(matrix + matrix.T)[[0, -1]] / 2
        return float(low) * bool(abs(low) > 10 * oracle.eps * abs(high)), float(high)


def _lanczos_extremes(
    times: Callable[[np.ndarray], np.ndarray], dimension: int, eps: float
) -> tuple[float, float]:
    """The smallest and largest eigenvalue, each moved outwards by its own error bound."""
    start = np.random.default_rng(0).standard_normal(dimension)
    size = float(np.linalg.norm(times(start[:, None])) / np.linalg.norm(start))

    def largest(sign: float, shift: float, tolerance: float) -> tuple[float, float]:
        # ARPACK's tolerance is relative, so the spectrum is shifted away from zero.
        def product(vector: np.ndarray) -> np.ndarray:
            return shift * vector.ravel() + sign * times(vector.reshape(-1, 1))[:, 0]

        operator = LinearOperator((dimension, dimension), product, dtype=float)
        try:
            top = eigsh(operator, 1, which="LA", v0=start, ncv=40, maxiter=40, tol=tolerance)[0][0]
        except ArpackNoConvergence:
            return largest(sign, shift, 100 * tolerance)
        return float(top - shift), float(tolerance * abs(top))

    if size == 0:
        return 0.0, 0.0
    high = sum(largest(1, 2 * size, eps**0.7))
    low, error = largest(-1, 2 * max(high, size), eps**0.7)
    return 0.0 if abs(low) <= error else -low - error, high
