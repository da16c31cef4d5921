"""A rough fit, from which the sampler's coordinates are made. Within a mode, it affects speed only.

Each round takes a Newton step for the coefficients and effects, and a step of Fellner and Schall's
fixed-point iteration for the covariances. The likelihood is averaged over the uncertainty of eta,
which keeps the weights sensible for a group with no events.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from langevin_ppl.regression.formula.groupings import runs
from langevin_ppl.regression.model.covariances import Covariance, Penalty
from langevin_ppl.regression.model.group_sums import by_predictor
from langevin_ppl.regression.model.resistant import DECISIVE
from langevin_ppl.regression.model.whitening import prior_rows
from langevin_ppl.regression.multilevel.equations import (
    Equations,
    by_level,
    inverses,
    own_blocks,
    sparse_design,
)
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.scores import Scorer, Scores
from langevin_ppl.regression.multilevel.smoothness import Smoothness
from langevin_ppl.regression.multilevel.straightening import Shape, rough_shape

_MOST_ROUNDS, _PROBES, _HALVINGS = 40, 6, 30
# In standard errors, as the change of a round below which the fit is good enough.
_SETTLED = 0.25
_WIDEST_ETA = 2.0


@dataclass(frozen=True, eq=False)
class Pilot:
    """The fit, with the equations of which it is the solution.

    Attributes:
        basis: The dense block holds `basis @ coefficients`, which is well conditioned.
        dense_prior: The prior's precision of the dense block.
        pull: The slope of the weighted least squares at the `solution`.
        roots: The Cholesky factor of each grouping's covariance.
        shapes: That of the posterior of each of its SDs.
        position: The coordinates of the family's own parameters, with their `position_errors`.
        noise: The family's noise scale, or 1.
        eta: The linear predictor, `[row, predictor]`.
        log_mass: Laplace's estimate of this mode's, up to a constant of the model.
        is_contested: Whether another mode may hold as much.
    """

    equations: Equations
    basis: np.ndarray
    solution: np.ndarray
    dense_prior: np.ndarray
    pull: np.ndarray
    roots: list[np.ndarray]
    shapes: list[Shape]
    position: np.ndarray
    position_errors: np.ndarray
    noise: float
    eta: np.ndarray
    log_mass: float = math.nan
    is_contested: bool = False


def heavier(first: Pilot, second: Pilot, noise: float) -> Pilot:
    """Of two fits of one model from different starts. Within the `noise` they are one mode."""
    lighter, best = sorted((first, second), key=lambda x: np.nan_to_num(x.log_mass, nan=-np.inf))
    are_apart = np.mean((first.eta - second.eta)[:, 0] ** 2) > noise**2
    return replace(best, is_contested=are_apart and best.log_mass - lighter.log_mass < DECISIVE)


def fit_pilot(model: Multilevel, scorer: Scorer) -> Pilot:
    search = _Search(model, scorer)
    with np.errstate(all="ignore"):
        if model.fixed.start is not None:
            search.approach(model.fixed.start)
        for _ in range(_MOST_ROUNDS):
            pilot, change = search.next_round()
            if change < _SETTLED:
                break
        return replace(pilot, log_mass=search.log_mass(pilot))


class _Search:
    def __init__(self, model: Multilevel, scorer: Scorer) -> None:
        fixed, width = model.fixed, model.num_predictors
        self.model, self.scorer = model, scorer
        unit = fixed.rough.noise if fixed.family.is_additive or fixed.family.link.has_units else 1.0
        # The coefficients start at the least squares of the rough problem and the prior together.
        root, target = prior_rows(fixed.priors)
        rough = fixed.rough.reduction.root, fixed.rough.reduction.target
        stacked = np.vstack([np.column_stack(rough) / fixed.rough.noise, np.c_[root, target]])
        triangle = linalg.qr(stacked, mode="r")[0][: len(root)]
        self.basis, start = triangle[:, :-1], triangle[:, -1]
        inverse = linalg.solve_triangular(self.basis, np.eye(len(root)))
        self.prior_root, self.prior_target = root @ inverse, target
        X = (
            fixed.data.X @ by_predictor(inverse.T, fixed.data.feeds, width).transpose(1, 2, 0)
        ).swapaxes(0, 1)
        self.designs = designs = [
            sparse_design(rows, count, width)
            for rows, (_, count) in zip(fixed.data.groups, model.shapes, strict=True)
        ]
        small = [designs[at] for at in model.small]
        self.dense = [X.reshape(-1, len(root)), *([sparse.hstack(small, "csr")] if small else [])]
        self.large = [designs[at] for at in model.large]
        self.order = [*model.small, *model.large]
        self.places = runs([len(root), *(model.sizes[at] for at in self.order)])
        self.split = len(root) + sum(model.sizes[at] for at in model.small)
        self.x = np.concatenate([start, np.zeros(sum(model.sizes))])
        self.position, self.spread = np.zeros(scorer.size), np.zeros((1, width))
        shrink = unit / float(fixed.priors.unit[0]) / 5
        self.smoothness = {
            at: Smoothness(x) for at, x in enumerate(model.covariances) if isinstance(x, Penalty)
        }
        self.roots = [
            self.smoothness[at].root
            if at in self.smoothness
            else _within_priors(np.diag(x.scales * shrink), x)
            for at, x in enumerate(model.covariances)
        ]

    def approach(self, start: np.ndarray) -> None:
        """By least squares. Bounded scores would take a round for each sigma of the way."""
        fixed, gaps = self.model.fixed, np.zeros((len(start), self.model.num_predictors))
        noise = fixed.priors.fixed.get(fixed.family.noise or "", fixed.rough.noise)
        weights = fixed.data.counts[:, None] / noise**2
        gaps[:, 0] = start - self._eta(self.x)[:, 0]
        equations = self._equations(weights[..., None] * np.eye(gaps.shape[1]))[0]
        parts = np.split(self._transposed(weights * gaps)[:, None], [self.split])
        self.x = self.x + np.vstack(equations.solve(*parts))[:, 0]

    def _equations(self, weights: np.ndarray) -> tuple[Equations, np.ndarray, list[np.ndarray]]:
        """With the prior's precision of the dense block, and that of each grouping."""
        precisions = [linalg.cho_solve((root, True), np.eye(len(root))) for root in self.roots]
        shapes = self.model.shapes
        dense_prior = linalg.block_diag(
            self.prior_root.T @ self.prior_root,
            *(np.kron(precisions[at], np.eye(shapes[at][1])) for at in self.model.small),
        )
        priors = [precisions[at] for at in self.model.large]
        equations = Equations(self.dense, self.large, weights, dense_prior, priors)
        return equations, dense_prior, precisions

    def next_round(self) -> tuple[Pilot, float]:
        """The fit so far, and how far this round moved it."""
        eta, roots = self._eta(self.x), self.roots
        scores = self._smoothed(eta, self.position)
        weights = self._weights(eta, scores)
        equations, dense_prior, precisions = self._equations(weights)
        gradient = self._transposed(scores.slopes) - self._prior_pull(self.x, precisions)
        parts = np.split(gradient[:, None], [self.split])
        step = np.vstack(equations.solve(*parts))[:, 0]
        solution, fall = self.x + step, abs(gradient @ step) / len(step)
        # From the rows, since a Normal likelihood is built on it and the step is only approximate.
        solved = self._eta(solution)
        pull = self._transposed(scores.slopes - np.einsum("nij,nj->ni", weights, solved - eta))

        def value_after(step: np.ndarray) -> float:
            x = self.x + step
            return self._smoothed(self._eta(x), self.position).value - self._penalty(x)

        self.x = self.x + _halved(step, value_after, scores.value - self._penalty(self.x))
        sd_shapes, change = self._update_roots(equations, solution, dense_prior)
        self._update_spread(equations, precisions)
        position_errors, moved = self._update_position()
        pilot = Pilot(
            equations=equations,
            basis=self.basis,
            solution=solution,
            dense_prior=dense_prior,
            pull=pull,
            roots=roots,
            shapes=sd_shapes,
            position=self.position,
            position_errors=position_errors,
            noise=self._noise(scores),
            eta=solved,
        )
        return pilot, max(math.sqrt(fall), change, moved)

    def log_mass(self, pilot: Pilot) -> float:
        """The levels of large groupings are taken one by one, and the scales as known."""
        blocks = [pilot.equations.gram + pilot.dense_prior]
        for at, stage in zip(self.model.large, pilot.equations.stages, strict=True):
            root = pilot.roots[at]
            blocks.append(stage.gram + linalg.cho_solve((root, True), np.eye(len(root))))
        log_volume = -sum(np.linalg.slogdet(block)[1].sum() for block in blocks) / 2
        log_volume -= np.linalg.slogdet(self.basis)[1]
        for root, (_, count) in zip(pilot.roots, self.model.shapes, strict=True):
            log_volume -= count * np.linalg.slogdet(root)[1]
        value = self.scorer(self._eta(self.x), self.position, prior=True, jacobian=True).value
        return float(value - self._penalty(self.x) + log_volume)

    def _weights(self, eta: np.ndarray, scores: Scores) -> np.ndarray:
        family, counts = self.model.fixed.family, self.model.fixed.data.counts
        if eta.shape[1] > 1 and not family.form.modelled:
            return scores.weights
        weights = (scores.weights * np.eye(eta.shape[1])).clip(0)  # One row may be a saddle.
        if family.is_working:
            # All of a kink's curvature is in a few rows, so the scores' variance stands for it.
            precisions = counts * np.exp(-2 * eta[:, 1:].sum(1))
            weights[:, 0, 0] = precisions * np.sum(scores.slopes[:, 0] ** 2 / precisions)
            weights[:, 0, 0] /= counts.sum()
        return weights

    def _noise(self, scores: Scores) -> float:
        fixed = self.model.fixed
        values = fixed.priors.fixed | dict(zip(self.scorer.names, scores.parameters, strict=True))
        return float(values[fixed.family.noise_scale]) if fixed.family.noise_scale else 1.0

    def _eta(self, x: np.ndarray) -> np.ndarray:
        parts = [*self.dense, *self.large]
        pairs = zip(parts, runs([part.shape[1] for part in parts]), strict=True)
        total: Any = sum(part @ x[place] for part, place in pairs)
        return total.reshape(-1, self.model.num_predictors) + self.model.offset

    def _transposed(self, slopes: np.ndarray) -> np.ndarray:
        return np.concatenate([part.T @ slopes.ravel() for part in (*self.dense, *self.large)])

    def _by_grouping(self, x: np.ndarray, matrix_of: Any) -> np.ndarray:
        """Apply a function of each grouping's root to its effects in `x`, and zero the rest."""
        result = np.zeros_like(x)
        for at, place in zip(self.order, self.places[1:], strict=True):
            root = self.roots[at]
            result[place] = (matrix_of(root) @ x[place].reshape(len(root), -1)).reshape(
                x[place].shape
            )
        return result

    def _prior_pull(self, x: np.ndarray, precisions: list[np.ndarray]) -> np.ndarray:
        """The gradient of minus the log prior."""
        pulls = [self.prior_root.T @ (self.prior_root @ x[self.places[0]] - self.prior_target)]
        for at, place in zip(self.order, self.places[1:], strict=True):
            pulls.append((precisions[at] @ x[place].reshape(self.model.shapes[at])).ravel())
        return np.concatenate(pulls)

    def _penalty(self, x: np.ndarray) -> float:
        misfit = self.prior_root @ x[self.places[0]] - self.prior_target
        return float(misfit @ misfit + np.sum(self._by_grouping(x, linalg.inv) ** 2)) / 2

    def _smoothed(self, eta: np.ndarray, position: np.ndarray) -> Scores:
        """Averaged over a Normal of SD `spread` about eta, by the three-point rule on each axis."""
        width = eta.shape[1]
        shifts = math.sqrt(width + 2) * np.eye(width)[:, None] * self.spread
        points = [(2.0, eta), *((0.5, eta + sign * x) for x in shifts for sign in (1, -1))]
        totals: Any = [0.0] * len(Scores._fields)
        for weight, point in points:
            scores = self.scorer(point, position, prior=True, jacobian=True)
            totals = [
                total + weight / (width + 2) * x for total, x in zip(totals, scores, strict=True)
            ]
        return Scores(*totals)

    def _explained(self, equations: Equations) -> list[np.ndarray]:
        """For each grouping, the identity less the covariance of its standardised effects, summed
        over its levels. For the large ones it is estimated from random probes (Hutchinson)."""
        probes = np.zeros((len(self.x), _PROBES))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], probes[self.split :].shape)
        probes[self.split :] = signs / math.sqrt(_PROBES)
        right = self._by_grouping(probes, lambda root: linalg.inv(root).T)
        solved = np.vstack(equations.solve(right[: self.split], right[self.split :]))
        solved, covariance = self._by_grouping(solved, linalg.inv), equations.dense_covariance()
        explained = {}
        for at, place in zip(self.order, self.places[1:], strict=True):
            width, count = self.model.shapes[at]
            if at in self.model.small:
                inverse = linalg.inv(self.roots[at])
                total = own_blocks(covariance[place, place], count).sum(0)
                explained[at] = count * np.eye(width) - inverse @ total @ inverse.T
            else:
                noise = probes[place].reshape(width, -1)
                explained[at] = noise @ (noise - solved[place].reshape(width, -1)).T
        return [explained[at] for at in range(len(explained))]

    def _update_roots(
        self, equations: Equations, solution: np.ndarray, dense_prior: np.ndarray
    ) -> tuple[list[Shape], float]:
        """The shapes of the SDs' posteriors, and the largest change in their standard errors."""
        standardised, roots, shapes, change = self._by_grouping(self.x, linalg.inv), [], [], 0.0
        for at, explained in enumerate(self._explained(equations)):
            covariance, (width, count) = self.model.covariances[at], self.model.shapes[at]
            place = self.places[1 + self.order.index(at)]
            if own_fit := self.smoothness.get(at):
                moved = own_fit.update(equations.marginal, dense_prior, solution, place)
                roots.append(own_fit.root)
                shapes.append(own_fit.shape)
                change = max(change, moved)
                continue
            effects = standardised[place].reshape(width, count)
            # Half an observation more keeps an SD from zero, as its posterior is kept.
            seen, root = effects @ effects.T + np.eye(width) / 2, np.zeros((width, width))
            for block in covariance.blocks:
                own = explained[block, block]
                values, axes = np.linalg.eigh((own + own.T) / 2)
                scaled = self.roots[at][block, block] @ (axes / values.clip(0.02) ** 0.5) @ axes.T
                half = scaled @ np.linalg.cholesky(seen[block, block])
                root[block, block] = linalg.qr(half.T, mode="r")[0].T
            roots.append(_within_priors(root * np.sign(np.diag(root)), covariance))
            shapes.append(rough_shape(np.linalg.norm(roots[-1], axis=1), np.diag(explained), count))
            ratios = shapes[-1].centres / np.linalg.norm(self.roots[at], axis=1)
            change = max(change, *(np.abs(np.log(ratios)) / shapes[-1].errors))
        self.roots = roots
        return shapes, change

    def _update_spread(self, equations: Equations, precisions: list[np.ndarray]) -> None:
        """The SD of eta, as if each level's effects were uncertain given all the others."""
        variances: Any = 0.0
        for at, place in zip(self.order, self.places[1:], strict=True):
            if at in self.model.small:
                gram = own_blocks(equations.gram[place, place], self.model.shapes[at][1])
            else:
                gram = equations.stages[self.model.large.index(at)].gram
            design = self.designs[at]
            variances += (design @ by_level(inverses(gram + precisions[at])) * design).sum(axis=1)
        spread = np.sqrt(variances.clip(0)).reshape(-1, self.model.num_predictors)
        family = self.model.fixed.family
        widest = np.full(spread.shape, _WIDEST_ETA)
        if family.is_additive:
            widest[:, 0] = np.inf
        elif family.link.has_wall:
            widest[:, 0] = np.abs(self._eta(self.x)[:, 0]) / 4
        self.spread = np.minimum(spread, widest)

    def _update_position(self) -> tuple[np.ndarray, float]:
        """A Newton step for the family's parameters: their standard errors, and its length."""
        if not self.scorer.size:
            return self.position, 0.0
        eta, small = self._eta(self.x), 1e-4
        here = self._smoothed(eta, self.position)
        nearby = self.position + small * np.eye(self.scorer.size)
        hessian = (
            np.array([here.gradient - self._smoothed(eta, x).gradient for x in nearby]) / small
        )
        values, axes = np.linalg.eigh(np.nan_to_num(hessian + hessian.T) / 2)
        covariance = (axes / np.abs(values).clip(0.5)) @ axes.T
        errors, step = np.sqrt(np.diag(covariance)), np.nan_to_num(covariance @ here.gradient)
        step = _halved(
            step / max(np.abs(step).max() / 2, 1),
            lambda step: self._smoothed(eta, self.position + step).value,
            here.value,
        )
        self.position = self.position + step
        return errors, float(np.abs(step / errors).max())


def _halved(step: np.ndarray, value_after: Callable[[np.ndarray], float], before: float) -> Any:
    """The step, halved until it loses nothing."""
    for _ in range(_HALVINGS):
        if value_after(step) >= before - 1e-9 * abs(before):
            return step
        step = step / 2
    return np.zeros_like(step)


def _within_priors(root: np.ndarray, covariance: Covariance) -> np.ndarray:
    """The root with each SD where its prior allows it to be."""
    sds = np.linalg.norm(root, axis=1)
    wanted = np.minimum(sds, covariance.scales)
    for at, name in enumerate(covariance.sd_names):
        if name in covariance.chosen:
            wanted[at] = np.clip(sds[at], *covariance.likely_ranges[name])
    return root * (wanted / sds)[:, None]
