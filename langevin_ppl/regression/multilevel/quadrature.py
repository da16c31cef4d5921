"""Laplace's approximation, corrected by adaptive quadrature over each level's effects.

With one grouping that is the likelihood itself, as with lme4's nAGQ. With several, each is
integrated with the others held at their modes, which only tells how far off Laplace's method is.
"""

import itertools
import operator

import numpy as np
from scipy import special

from langevin_ppl.regression.multilevel.laplace import ByRow, Laplace, times
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.scores import Scorer

# Ever finer rules: Gauss and Hermite's nodes on each axis by the number of axes, or else Sobol's.
_ON_AN_AXIS = {1: (9, 27, 81, 161), 2: (7, 13, 25, 41), 3: (5, 8, 12, 17)}
_SOBOL = (256, 1024, 4096, 16384)
FINEST = len(_SOBOL)


def rule(width: int, fineness: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes `[node, axis]` and weights for a standard Normal, with a `fineness` from 1."""
    if width in _ON_AN_AXIS:
        axis = special.roots_hermitenorm(_ON_AN_AXIS[width][fineness - 1])
        nodes, weights = (np.array([*itertools.product(x, repeat=width)]) for x in axis)
        return nodes, weights.prod(1) / weights.prod(1).sum()
    from scipy.stats import qmc

    count = _SOBOL[fineness - 1]
    half = qmc.MultivariateNormalQMC(np.zeros(width), seed=0).random(count // 2)
    left, _, right = np.linalg.svd(np.vstack([half, -half]), full_matrices=False)
    # With the first three moments exact, a Normal integrand gets no correction.
    return left @ right * np.sqrt(count), np.full(count, 1 / count)


def work_of_a_correction(model: Multilevel, fineness: int) -> float:
    """In about nanoseconds."""
    rows = len(model.fixed.data.y) * model.num_predictors
    return sum(len(rule(x, fineness)[1]) * (1e5 + (50 + 10 * x) * rows) for x, _ in model.shapes)


class Quadrature(Laplace):
    def __init__(self, model: Multilevel, scorer: Scorer, fineness: int) -> None:
        super().__init__(model, scorer)
        # A smooth has too many effects for any rule, and each of them has many rows.
        self.parts = [
            (Laplace(model, scorer, only=at), span, own, rule(model.shapes[at][0], fineness))
            for at, span, own in zip(self.order, self.spans, self.entries, strict=True)
            if at < len(model.groups)
        ]

    def correction(
        self, A: np.ndarray, eta: np.ndarray, position: np.ndarray
    ) -> tuple[ByRow, np.ndarray] | None:
        value, slopes, gradient = 0.0, np.zeros(eta.shape), np.zeros(len(position))
        by_A, pull, v = np.zeros(A.shape), np.zeros(self.index.shape), self.mode[self.index]
        for part, span, own, (nodes, weights) in self.parts:
            part.mode, held = self.mode[span], eta - times(A[..., own], v[:, own])
            if (rough := part.by_row(A[..., own], held, position, False)) is None:
                return None
            fine = _integral(part, A[..., own], held, position, nodes, weights)
            change = ByRow._make(map(operator.sub, fine, rough))
            value, slopes = value + change.value, slopes + change.slopes
            gradient = gradient + change.position
            # The other groupings enter through `held`, and this one through its own columns.
            through, moved = (
                change.slopes[..., None] * v[:, None],
                times(A.swapaxes(1, 2), change.slopes),
            )
            through[..., own], moved[:, own] = change.by_A, 0
            by_A, pull = by_A + through, pull + moved
        return ByRow(value, slopes, by_A, gradient), pull


def _integral(
    part: Laplace,
    A: np.ndarray,
    held: np.ndarray,
    position: np.ndarray,
    nodes: np.ndarray,
    weights: np.ndarray,
) -> ByRow:
    """About the mode that `part` has just found. A derivative is the posterior mean of a score."""
    width, count = part.first
    codes, spread = part.index[:, 0] // width, np.linalg.cholesky(part.factored.inverse)

    def at(node: np.ndarray) -> tuple[np.ndarray, ...]:
        v = part.mode.reshape(count, width) + spread @ node
        logs, *scores = part.scorer.by_row(held + times(A, v[codes]), position)
        return np.bincount(codes, logs, count) + (node @ node - (v**2).sum(1)) / 2, v, *scores

    peak, total = at(np.zeros(width))[0], np.zeros(count)
    sums = [np.zeros(shape) for shape in (held.shape, A.shape, (len(held), len(position)))]
    for node, weight in zip(nodes, weights, strict=True):
        logs, v, *scores = at(node)
        # Beyond the range of a link the likelihood is zero, and its scores are NaN.
        share = np.fmax(weight * np.exp(logs - peak), 0)
        rows = share[codes, None]
        slopes, own = (np.where(rows > 0, rows * x, 0) for x in scores)
        total += share
        for each, x in zip(sums, (slopes, slopes[..., None] * v[codes, None], own), strict=True):
            each += x
    slopes, by_A, own = ((x.T / total[codes]).T for x in sums)
    value = np.sum(peak + np.log(total)) - part.factored.half_log_determinant
    return ByRow(value, slopes, by_A, own.sum(0))
