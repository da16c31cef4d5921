"""The likelihood with the group effects integrated out by Laplace's method, and its gradient.

For effects u = Λv and A = ZΛ, it is ℓ(η̂) − |v̂|²/2 − log det(H)/2, with H = I + AᵀWA at the mode v̂
(Bates, Mächler, Bolker and Walker 2015). With Normal noise that is exact. The levels of the largest
grouping are eliminated one by one, and the other effects form one dense block.
"""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from langevin_ppl.regression.formula.groupings import runs
from langevin_ppl.regression.model.group_sums import by_predictor, designs_of
from langevin_ppl.regression.multilevel.equations import inverses, positive_part
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.scores import Scorer, Scores

_MOST_STEPS, _HALVINGS, _SETTLED = 60, 30, 1e-15
# Third derivatives are differences over this share of eta's posterior SD.
_DIFFERENCE = 3e-3


class Marginal(NamedTuple):
    """The log likelihood, and its derivatives by each of its three arguments."""

    value: float
    coefficients: np.ndarray
    roots: list[np.ndarray]
    position: np.ndarray


class ByRow(NamedTuple):
    """The same, with its derivatives by each row's eta and A, and by the family's parameters."""

    value: float
    slopes: np.ndarray
    by_A: np.ndarray
    position: np.ndarray


def work_of_an_evaluation(model: Multilevel) -> float:
    """In about nanoseconds: the rows' products, and those of the dense block."""
    largest, rows = max(model.sizes), len(model.fixed.data.y)
    entries, rest = sum(width for width, _ in model.shapes), sum(model.sizes) - largest
    by_row = 250 * model.num_predictors**2 + 50 * entries**2 + 2 * len(model.fixed.names)
    return rows * by_row + largest * rest * (20 + rest / 2) + rest**3 / 3


class _Factored:
    """H, by the blocks of the first grouping and the Schur complement of the rest."""

    def __init__(self, laplace: "Laplace", products: np.ndarray) -> None:
        (width, count), rest, places = laplace.first, laplace.rest, laplace.places

        def totals(index: np.ndarray, part: np.ndarray, *shape: int) -> np.ndarray:
            return np.bincount(index.ravel(), part.ravel(), math.prod(shape)).reshape(shape)

        own = np.eye(width) + totals(places[0], products[:, :width, :width], count, width, width)
        cross = totals(places[1], products[:, :width, width:], count, width, rest)
        others = np.eye(rest) + totals(places[2], products[:, width:, width:], rest, rest)
        lower, self.inverse, self.places = np.linalg.cholesky(own), inverses(own), places
        self.solved = (self.inverse @ cross).reshape(count * width, rest)
        self.schur = np.linalg.cholesky(others - cross.reshape(self.solved.shape).T @ self.solved)
        diagonals = np.diagonal(lower, 0, 1, 2), np.diag(self.schur)
        self.half_log_determinant = sum(np.log(each).sum() for each in diagonals)

    def solve(self, right: np.ndarray) -> np.ndarray:
        first, rest = np.split(right, [len(self.solved)])
        rest = linalg.cho_solve((self.schur, True), rest - first @ self.solved, check_finite=False)
        own = self.inverse @ first.reshape(len(self.inverse), -1, 1)
        return np.concatenate([own.ravel() - self.solved @ rest, rest])

    def covariances(self) -> np.ndarray:
        """For each row, the part of H⁻¹ that belongs to its effects."""
        others = linalg.cho_solve((self.schur, True), np.eye(len(self.schur)), check_finite=False)
        shape = (*self.inverse.shape[:2], len(others))
        cross = -(self.solved @ others).reshape(shape)
        own = self.inverse - cross @ self.solved.reshape(shape).swapaxes(1, 2)
        a, b, c = (x.ravel()[at] for x, at in zip((own, cross, others), self.places, strict=True))
        return np.block([[a, b], [b.swapaxes(1, 2), c]])


class Laplace:
    """Each evaluation starts from the mode of the last one. Effects are `[level, effect]` here."""

    def __init__(self, model: Multilevel, scorer: Scorer, only: int | None = None) -> None:
        """With `only`, the other groupings are left out."""
        self.model, self.scorer, rows = model, scorer, model.fixed.data.groups
        self.order = sorted(range(len(rows)), key=lambda at: -model.sizes[at])
        self.order = self.order if only is None else [only]
        self.spans = runs(sizes := [model.sizes[at] for at in self.order])
        self.entries = runs([model.shapes[at][0] for at in self.order])
        self.first, self.rest = model.shapes[self.order[0]], sum(sizes[1:])
        count, indices = model.num_predictors, []
        self.designs = [designs_of(rows[at].values, rows[at].feeds, count) for at in self.order]
        for at, span in zip(self.order, self.spans, strict=True):
            width = model.shapes[at][0]
            indices.append(
                span.start + width * rows[at].codes[:, None].astype(int) + np.arange(width)
            )
        self.index, width = np.hstack(indices), self.first[0]
        first, rest = self.index[:, :width, None], self.index[:, None, width:] - sizes[0]
        self.places = (
            first * width + np.arange(width),
            first * self.rest + rest,
            rest.swapaxes(1, 2) * self.rest + rest,
        )
        self.mode = np.zeros(sum(sizes))

    def __call__(
        self, coefficients: np.ndarray, roots: list[np.ndarray], position: np.ndarray, prior: bool
    ) -> Marginal | None:
        """None where there is no mode. With `prior`, that of the family's parameters is added."""
        data, pairs = self.model.fixed.data, zip(self.designs, self.order, strict=True)
        A = np.concatenate([design @ roots[at] for design, at in pairs], axis=2)
        sets = by_predictor(coefficients, data.feeds, self.model.num_predictors)
        fixed = data.X @ sets.T + self.model.offset
        if (found := self.by_row(A, fixed, position, prior)) is None:
            return None
        by_root = {
            at: np.tensordot(design, found.by_A[..., entries], ((0, 1), (0, 1)))
            for at, design, entries in zip(self.order, self.designs, self.entries, strict=True)
        }
        in_order = [by_root[x] for x in sorted(by_root)]
        by_set = found.slopes.T @ data.X
        by_coefficient = by_set.ravel() if data.feeds is None else (by_set * data.feeds).sum(0)
        return Marginal(found.value, by_coefficient, in_order, found.position)

    def correction(
        self, A: np.ndarray, eta: np.ndarray, position: np.ndarray
    ) -> tuple[ByRow, np.ndarray] | None:
        """What a finer method adds at the mode, with its derivative by each row's effects."""
        return ByRow(0.0, *np.zeros(3)), np.zeros(1)

    def by_row(
        self, A: np.ndarray, fixed: np.ndarray, position: np.ndarray, prior: bool
    ) -> ByRow | None:
        try:
            if (found := self._find_mode(A, fixed, position, prior)) is None:
                return None
        except np.linalg.LinAlgError:
            return None
        self.mode, scores, factored = found
        self.factored = factored
        v, W, covariances = self.mode[self.index], scores.weights, factored.covariances()
        eta, spread = fixed + times(A, v), A @ covariances
        if (correction := self.correction(A, eta, position)) is None:
            return None
        added, pull = correction

        def difference(direction: np.ndarray) -> list[Scores]:
            return [self.scorer(eta + x * direction, position, prior=prior) for x in (1, -1)]

        # The determinant's slope through W: half the change of the curvature along eta's spread.
        slopes, gradient = np.zeros_like(eta), scores.gradient
        for direction in _root_columns(spread @ A.swapaxes(1, 2)):
            up, down = difference(_DIFFERENCE * direction)
            slopes += (up.slopes + down.slopes - 2 * scores.slopes) / _DIFFERENCE**2 / 2
            gradient = (
                gradient + (up.gradient + down.gradient - 2 * scores.gradient) / _DIFFERENCE**2 / 2
            )
        # The mode moves with every parameter, and takes W along.
        adjoint = factored.solve(self._collected(A, slopes, pull))[self.index]
        shift = times(A, adjoint)
        if self.scorer.size:
            up, down = difference(_DIFFERENCE * shift)
            gradient = gradient + (up.gradient - down.gradient) / _DIFFERENCE / 2
        slopes += scores.slopes - times(W, shift)
        by_A = (
            slopes[..., None] * v[:, None]
            + scores.slopes[..., None] * adjoint[:, None]
            - W @ spread
        )
        value = float(scores.value - self.mode @ self.mode / 2 - factored.half_log_determinant)
        return ByRow._make(map(operator.add, (value, slopes, by_A, gradient), added))

    def effects(self, roots: list[np.ndarray]) -> list[np.ndarray]:
        """Each grouping's modes at the last evaluation, whose `roots` these are."""
        spans = dict(zip(self.order, self.spans, strict=True))
        return [self.mode[spans[at]].reshape(-1, len(x)) @ x.T for at, x in enumerate(roots)]

    def _collected(self, A: np.ndarray, slopes: np.ndarray, pull: Any = 0.0) -> np.ndarray:
        """Aᵀ times the rows' slopes, and any `pull` on their effects."""
        products = times(A.swapaxes(1, 2), slopes) + pull
        return np.bincount(self.index.ravel(), products.ravel(), len(self.mode))

    def _find_mode(
        self, A: np.ndarray, fixed: np.ndarray, position: np.ndarray, prior: bool
    ) -> tuple[np.ndarray, Scores, _Factored] | None:
        def at(v: np.ndarray) -> tuple[Scores, float]:
            scores = self.scorer(fixed + times(A, v[self.index]), position, prior=prior)
            return scores, scores.value - v @ v / 2

        def factor(weights: np.ndarray) -> _Factored:
            return _Factored(
                self, np.einsum("nci,ncj->nij", A, np.einsum("ncd,ndj->ncj", weights, A))
            )

        v, factored, last = self.mode, None, np.inf
        scores, value = at(v)
        for _ in range(_MOST_STEPS if np.isfinite(value) else 0):
            is_exact = True
            if factored is None or not self.model.fixed.family.has_normal_noise:
                try:
                    factored = factor(scores.weights)
                except np.linalg.LinAlgError:  # Away from the mode of a likelihood not log-concave.
                    factored, is_exact = factor(positive_part(scores.weights)), False
            gradient = self._collected(A, scores.slopes) - v
            step = factored.solve(gradient)
            # Rounding may stop the steps from shrinking before they are negligible.
            size = gradient @ step / len(v)
            if size < _SETTLED or last / 4 < size < 1e-9:
                return (v, scores, factored) if is_exact else None
            for _ in range(_HALVINGS):
                scores, reached = at(v + step)
                if reached >= value - 1e-12 * abs(value):
                    break
                step /= 2
            v, value, last = v + step, reached, size
        return None


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nj->ni", matrices, vectors)


def _root_columns(covariances: np.ndarray) -> np.ndarray:
    """Directions `[direction, row, predictor]` whose outer products add up to each row's matrix."""
    if covariances.shape[1] == 1:
        return np.sqrt(covariances.clip(0)).swapaxes(0, 1)
    values, axes = np.linalg.eigh(covariances)
    return np.moveaxis(axes * np.sqrt(values.clip(0))[:, None], 2, 0)
