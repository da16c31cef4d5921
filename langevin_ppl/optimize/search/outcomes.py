"""Finish a search, and name what it found."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from langevin_ppl.diagnostics.problem import listed
from langevin_ppl.optimize.search import naming, optimum_tests
from langevin_ppl.optimize.search.hessian import HessianAxes
from langevin_ppl.optimize.search.newton import Advance, Stop, aim, settle
from langevin_ppl.optimize.search.oracle import Iterate, Oracle

Outcome = Literal[
    "converged",
    "no optimum",
    "unbounded",
    "boundary",
    "not identified",
    "saddle",
    "not smooth",
    "many optima",
    "out of steps",
    "out of precision",
]
_MOST_RESTARTS = 30
_STALLED = (
    "The search stalled where the density is not smooth, so the point cannot be verified and has "
    "no standard errors. Smooth any abs, max or where in the model, or sample the posterior."
)


@dataclass(frozen=True)
class SearchEnd:
    """The end of a search over the `free` coordinates. The `steady` axes give standard errors."""

    outcome: Outcome
    message: str
    point: Iterate
    axes: HessianAxes
    steady: np.ndarray
    free: np.ndarray
    noise: optimum_tests.Rounding

    @property
    def stalled(self) -> bool:
        return self.outcome in ("not smooth", "out of precision")


class Examiner:
    """Carries a search to its end with `advance`, and judges that end.

    `used` marks the coordinates that the objective depends on. Coordinates that reach a boundary
    or a corner are held there while the others go on.
    """

    def __init__(
        self, oracle: Oracle, kind: str, used: np.ndarray, advance: Advance, max_steps: int
    ) -> None:
        self.oracle, self.kind, self.used = oracle, kind, used
        self.advance, self.steps_left = advance, max_steps
        self.target = "likelihood" if kind == "MLE" else "density"
        self.tolerance = 100 * aim(oracle)
        self.kinked, self.at_limit = np.zeros_like(used), np.zeros_like(used)
        self.finite_limits: list[str] = []
        self.infinite_limits: list[str] = []

    def conclude(self, point: Iterate) -> SearchEnd:
        for _ in range(_MOST_RESTARTS):
            end = self._descend(point)
            if end.outcome not in ("converged", "saddle"):
                if restart := self._back_from_rounding(end):
                    point = restart
                    continue
                if unbounded := self._unbounded(end):
                    return replace(end, outcome="unbounded", message=unbounded)
                if end.outcome == "out of steps":
                    return end
                travel = optimum_tests.free_travel(self.oracle, end.point, end.axes, end.steady)
                evidence = self.oracle, end.point, travel, end.noise
                if restart := optimum_tests.lower_point_behind(*evidence):
                    point = restart
                    continue
                if (endless := optimum_tests.endless_part(*evidence)) is not None:
                    point = end.point
                    self._note_limits(point, endless)
                    if self.infinite_limits:
                        return self._summed_up(end)
                    continue
            point = end.point
            if not self._update_corners(end):
                return self._summed_up(end)
        return replace(end, outcome="not smooth", message=_STALLED)

    def _descend(self, point: Iterate) -> SearchEnd:
        free = self.used & ~self.kinked & ~self.at_limit
        stop = settle(self.oracle, point, free, self.advance, self.steps_left)
        self.steps_left -= stop.steps
        noise = optimum_tests.rounding_noise(self.oracle, stop.point, stop.axes, free)
        distance = max(stop.axes.distance(stop.point), noise.distance)
        steady = optimum_tests.steady_axes(self.oracle, stop.point, stop.axes, distance)
        if distance <= self.tolerance:
            outcome, message = self._at_rest(stop, steady, distance)
        else:
            outcome, message = self._short_of_rest(stop, noise, distance)
        return SearchEnd(outcome, message, stop.point, stop.axes, steady, free, noise)

    def _at_rest(self, stop: Stop, steady: np.ndarray, distance: float) -> tuple[Outcome, str]:
        point, axes = stop.point, stop.axes
        if (downhill := steady & (axes.sign < 0)).any():
            names = naming.moving(self.oracle, point, axes.basis[:, downhill.argmax()])
            return "saddle", (
                f"The search ended on a saddle: the gradient is zero, but the {self.target} "
                f"rises along {names}. Start elsewhere with init_params or seed."
            )
        if steady.all():
            return "converged", f"Converged to within {max(distance, 1e-9):.0e} standard errors."
        errors = naming.standard_errors(self.oracle, point, axes, steady)
        names = naming.marked(self.oracle, {site: np.isinf(x) for site, x in errors.items()})
        rounding = " In float32 rounding alone can do this." * (self.oracle.dtype == np.float32)
        return "not identified", (
            f"The {self.target} is flat along a combination of {names}: not identified, so the "
            f"values are one choice of many. Drop a redundant term, or add a prior.{rounding}"
        )

    def _short_of_rest(
        self, stop: Stop, noise: optimum_tests.Rounding, distance: float
    ) -> tuple[Outcome, str]:
        point, axes = stop.point, stop.axes
        if stop.exhausted:
            return "out of steps", (
                f"The search ran out of steps, about {distance:.2g} standard errors from a "
                "stationary point. Raise max_steps, or give init_params."
            )
        if axes.distance(point) ** 2 <= 1000 * noise.value + self.tolerance**2:
            wider = ", or call numpyro.enable_x64()" * (self.oracle.dtype == np.float32)
            return "out of precision", (
                f"The search ran out of {self.oracle.dtype} precision: rounding hides the optimum "
                f"to about {distance:.2g} standard errors. Centre and scale the data{wider}."
            )
        if (move := optimum_tests.meets_a_wall(self.oracle, point, axes)) is not None:
            return "boundary", (
                f"The search stopped at a boundary: the {self.target} rises along "
                f"{naming.moving(self.oracle, point, move)} until it becomes zero or undefined. "
                "Other parameters may be short of their optimum. Give the site a bounded support."
            )
        return "not smooth", _STALLED

    def _back_from_rounding(self, end: SearchEnd) -> Iterate | None:
        for index in optimum_tests.extreme_coordinates(self.oracle, end.point, end.free):
            if point := optimum_tests.before_rounding(self.oracle, end.point, index, end.stalled):
                if point.gradient[index] * point.position[index] < 0:
                    self._note_limits(point, optimum_tests.only(point.position, index))
                return point
        return None

    def _unbounded(self, end: SearchEnd) -> str | None:
        point = end.point
        for index in optimum_tests.extreme_coordinates(self.oracle, point, end.free):
            if optimum_tests.falls_for_ever(self.oracle, point, index, end.noise):
                finite, infinite = naming.limits(
                    self.oracle, point, optimum_tests.only(point.position, index)
                )
                limit = listed(infinite + finite or [self.oracle.density.layout.name_at(index)])
                remedy = (
                    "The model can fit some of the data exactly. Use fewer parameters, or a prior"
                    if self.kind == "MLE"
                    else "Try jacobian=True, a prior that vanishes there or a non-centred form"
                )
                return (
                    f"The {self.target} is unbounded as {limit}, "
                    f"so there is no {self.kind}. {remedy}, or sample the posterior."
                )
        return None

    def _note_limits(self, point: Iterate, travel: np.ndarray) -> None:
        finite, infinite = naming.limits(self.oracle, point, travel)
        self.finite_limits += finite
        self.infinite_limits += infinite
        self.at_limit |= travel != 0

    def _update_corners(self, end: SearchEnd) -> bool:
        """Hold new corners and let go of those that no longer hold. True if anything changed."""
        held, suspects = self.kinked, self.kinked | (end.free & end.stalled)
        self.kinked = optimum_tests.kinked_coordinates(self.oracle, end.point, suspects)
        return bool((held != self.kinked).any())

    def _summed_up(self, end: SearchEnd) -> SearchEnd:
        """The finding on the free coordinates, with what is known of the held ones put first."""
        facts: list[tuple[Outcome, str]] = []
        if self.infinite_limits:
            text = (
                f"No {self.kind} exists: the {self.target} keeps rising as "
                f"{listed(self.infinite_limits)}. For coefficients, this means that the predictors "
                "separate the outcomes. A proper prior keeps the MAP finite."
            )
            facts.append(("no optimum", text))
        elif end.outcome != "converged":
            facts.append((end.outcome, end.message))
        if self.finite_limits:
            text = (
                f"The optimum is on the boundary, at {listed(self.finite_limits)}, where there is "
                "no standard error. Sample the posterior for an interval."
            )
            facts.append(("boundary", text))
        if not self.used.all():
            names = naming.moving(self.oracle, end.point, ~self.used)
            text = (
                f"The {self.target} does not depend on {names}: not identified, and left as NaN. "
                "Only a prior can give a value there."
            )
            facts.append(("not identified", text))
        facts = facts or [(end.outcome, end.message)]
        if self.kinked.any():
            names = naming.moving(self.oracle, end.point, self.kinked)
            facts.append(("converged", f"It is a corner, with no standard error, in {names}."))
        return replace(end, outcome=facts[0][0], message=" ".join(text for _, text in facts))
