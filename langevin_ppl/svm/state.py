"""A feasible point of the dual, with what every stage of the solver asks about it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from langevin_ppl.svm.kernels import Gram


@dataclass(frozen=True)
class DualState:
    """Multipliers `alpha` in [0, C], and the `scores` Σⱼ αⱼ yⱼ K(xⱼ, xᵢ) they give each row."""

    gram: Gram
    y: np.ndarray
    C: np.ndarray
    alpha: np.ndarray
    scores: np.ndarray

    @cached_property
    def offsets(self) -> np.ndarray:
        """For each row, the b that would put it exactly on the margin."""
        return self.scores - self.y

    @cached_property
    def free(self) -> np.ndarray:
        return (self.alpha > 0) & (self.alpha < self.C)

    @cached_property
    def ceilings(self) -> np.ndarray:
        """The KKT conditions ask each row for b ≤ its ceiling, and b ≥ its floor."""
        can_rise = np.where(self.y > 0, self.alpha < self.C, self.alpha > 0)
        return np.where(can_rise, self.offsets, np.inf)

    @cached_property
    def floors(self) -> np.ndarray:
        can_fall = np.where(self.y > 0, self.alpha > 0, self.alpha < self.C)
        return np.where(can_fall, self.offsets, -np.inf)

    @cached_property
    def b(self) -> float:
        """The mean over the rows on the margin, or else the midpoint of the KKT interval."""
        if self.free.any():
            return float(self.offsets[self.free].mean())
        ends = np.array([self.floors.max(), self.ceilings.min()])
        return float(ends[np.isfinite(ends)].mean())

    @cached_property
    def violations(self) -> np.ndarray:
        """By how much each row breaks its KKT condition; negative where it has room to spare."""
        return np.maximum(self.floors - self.b, self.b - self.ceilings)

    @cached_property
    def margins(self) -> np.ndarray:
        return self.y * (self.scores - self.b)

    @cached_property
    def squared_norm(self) -> float:
        """‖w‖² in the kernel's feature space."""
        return max(float((self.alpha * self.y) @ self.scores), 0.0)

    @property
    def dual(self) -> float:
        return float(self.alpha.sum()) - self.squared_norm / 2

    @cached_property
    def primal(self) -> float:
        """The primal value of (w, b), or of the multiple of it that needs no slack if lower."""
        short = self.margins < 1
        with_slack = self.squared_norm / 2 + self.C[short] @ (1 - self.margins[short])
        narrowest = self.margins.min()
        without_slack = self.squared_norm / 2 / narrowest**2 if narrowest > 0 else np.inf
        return float(min(with_slack, without_slack))

    @property
    def relative_gap(self) -> float:
        return abs(self.primal - self.dual) / self.dual if self.dual > 0 else np.inf

    def subset(self, rows: np.ndarray, gram: Gram | None = None) -> Self:
        """The problem over `rows`, with every other multiplier held where it is."""
        gram = gram or self.gram.subset(rows)
        return type(self)(gram, self.y[rows], self.C[rows], self.alpha[rows], self.scores[rows])

    def moved(self, rows: np.ndarray, values: np.ndarray) -> Self:
        """The state with `alpha[rows] = values`. Only the kernel columns that changed are made."""
        alpha = self.alpha.copy()
        alpha[rows] = values
        changed = np.flatnonzero(alpha != self.alpha)
        step = (alpha[changed] - self.alpha[changed]) * self.y[changed]
        return replace(self, alpha=alpha, scores=self.scores + self.gram.times(changed, step))

    def refreshed(self) -> Self:
        """The same multipliers with scores computed afresh, free of accumulated rounding."""
        support = np.flatnonzero(self.alpha)
        return replace(self, scores=self.gram.times(support, (self.alpha * self.y)[support]))

    def gain_over(self, earlier: Self) -> float:
        """The rise of the dual objective since `earlier`, without subtracting two large values."""
        step = (self.alpha - earlier.alpha) * self.y
        return float(step @ (earlier.b - (self.offsets + earlier.offsets) / 2))
