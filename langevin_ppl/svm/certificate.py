"""The proof that a fit is optimal: two objective values that meet, and the KKT conditions."""

import html
import math
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from langevin_ppl.svm.state import DualState

POSITIONS = ("outside", "on", "bound")


class PrintsAsText:
    """Shows `str(self)` at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


@dataclass(frozen=True)
class KKTResiduals:
    """The largest breach of each Karush–Kuhn–Tucker condition. All are zero at an optimum."""

    stationarity: float
    primal_feasibility: float
    dual_feasibility: float
    complementary_slackness: float

    def lines(self) -> list[str]:
        return [f"  {name.replace('_', ' '):<25}{size:.1e}" for name, size in asdict(self).items()]


@dataclass(frozen=True, repr=False, eq=False)
class Certificate(PrintsAsText):
    """How near a fit is to the optimum, which lies between `dual` and `primal`.

    Attributes:
        ok: Whether the relative gap is within `tol`, and the KKT residuals within 100 times that.
        primal: ½‖w‖² + Σ Cᵢξᵢ at a feasible point, so an upper bound on the optimum.
        dual: Σαᵢ − ½‖w‖², a lower bound.
        kkt: The residuals of the KKT conditions, free of units.
        margin: 1/‖w‖, the distance from the boundary to either margin in feature space.
        rows: The training rows that the next three arrays describe.
        alpha: Each row's multiplier.
        functional_margins: Each row's yᵢ f(xᵢ), which is 1 on the margin.
        positions: "outside" the margin (α = 0), "on" it (0 < α < C), or at the "bound" (α = C).
        pairs: The pairs of classes that this joins. A row appears once for each of its pairs.
    """

    ok: bool
    primal: float
    dual: float
    kkt: KKTResiduals
    margin: float
    rows: np.ndarray
    alpha: np.ndarray
    functional_margins: np.ndarray
    positions: np.ndarray
    pairs: int = 1

    @property
    def gap(self) -> float:
        return self.primal - self.dual

    @property
    def relative_gap(self) -> float:
        return abs(self.gap) / self.dual if self.dual > 0 else math.inf

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows in each position."""
        return {name: int(np.count_nonzero(self.positions == name)) for name in POSITIONS}

    def to_dict(self) -> dict[str, Any]:
        """Everything but the arrays, as plain Python values."""
        names = ("ok", "primal", "dual", "gap", "relative_gap", "margin", "counts", "pairs")
        return {**{name: getattr(self, name) for name in names}, "kkt": asdict(self.kkt)}

    def _about_pairs(self) -> list[str]:
        if self.pairs == 1:
            return []
        return [
            f"Values and counts are sums over {self.pairs} pairs of classes, so a row counts once "
            "in each of its pairs. The margin and residuals are those of the worst pair."
        ]

    def __str__(self) -> str:
        points = "{outside} outside the margin, {on} on it, {bound} at the bound"
        return "\n".join(
            [
                "Certified optimal" if self.ok else "NOT certified optimal",
                *(line for text in self._about_pairs() for line in textwrap.wrap(text, 88)),
                f"primal value  {self.primal:.10g}",
                f"dual value    {self.dual:.10g}",
                f"duality gap   {self.gap:.1e} (relative {self.relative_gap:.1e})",
                f"margin        {self.margin:.4g}",
                f"points        {points.format(**self.counts)}",
                "KKT residuals",
                *self.kkt.lines(),
            ]
        )


def kkt_residuals(state: DualState) -> KKTResiduals:
    """Measure the conditions, with slack ξᵢ = 1 − yᵢf(xᵢ) allowed only where αᵢ = C."""
    alpha, excess = state.alpha, state.margins - 1
    total = float(alpha.sum()) or 1.0
    return KKTResiduals(
        # w = Σαᵢyᵢφ(xᵢ) holds by construction, which leaves the derivative in b.
        stationarity=abs(float(alpha @ state.y)) / total,
        primal_feasibility=abs(float(excess[alpha < state.C].min(initial=0.0))),
        dual_feasibility=abs(float(np.minimum(alpha, state.C - alpha).min(initial=0.0))) / total,
        complementary_slackness=float(excess[alpha > 0].max(initial=0.0)),
    )


def is_optimal(state: DualState, tol: float) -> bool:
    # The gap alone is not enough: with a small C it is tiny for boundaries that are far apart.
    if not state.relative_gap <= tol:
        return False
    kkt = kkt_residuals(state)
    return (
        max(kkt.stationarity, kkt.dual_feasibility) <= tol
        and max(kkt.primal_feasibility, kkt.complementary_slackness) <= 100 * tol
    )


def certify(state: DualState, rows: np.ndarray, tol: float) -> Certificate:
    return Certificate(
        ok=is_optimal(state, tol),
        primal=state.primal,
        dual=state.dual,
        kkt=kkt_residuals(state),
        margin=state.squared_norm**-0.5 if state.squared_norm else math.inf,
        rows=rows,
        alpha=state.alpha,
        functional_margins=state.margins,
        positions=np.array(POSITIONS)[(state.alpha > 0).astype(int) + (state.alpha >= state.C)],
    )


def combine(certificates: Sequence[Certificate]) -> Certificate:
    """Certify independent problems as one: the values add, and the worst residuals count."""
    residuals = np.max([list(asdict(each.kkt).values()) for each in certificates], axis=0)
    arrays = ("rows", "alpha", "functional_margins", "positions")
    return Certificate(
        ok=all(each.ok for each in certificates),
        primal=sum(each.primal for each in certificates),
        dual=sum(each.dual for each in certificates),
        kkt=KKTResiduals(*residuals.tolist()),
        pairs=sum(each.pairs for each in certificates),
        margin=min(each.margin for each in certificates),
        **{name: np.concatenate([getattr(each, name) for each in certificates]) for name in arrays},
    )
