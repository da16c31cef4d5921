"""Laplace's estimate of a hierarchy's scales, with the effects integrated out.

The centred form has no mode, but the form whitened given the scales does, and that is the estimate.
So the whitening and the mode are found in turn.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.optimize.effects.host import carried, whitened_potential
from langevin_ppl.optimize.effects.whitener import Whitener
from langevin_ppl.optimize.effects.whitening import Whitening
from langevin_ppl.optimize.search.laplace import whiten
from langevin_ppl.optimize.search.modes import without_pits
from langevin_ppl.optimize.search.quasi_newton import Evaluate, minimize

STARTS = 4
_MOST_ROUNDS, _ITERATIONS, _FIRST_ITERATIONS, _MOST_SOLVER_STEPS = 16, 15, 40, 80
# A whitening is trusted only this far from the log scales at which it was fitted.
_REACH = 3.0


class Laplace(NamedTuple):
    """Each start's optimum in whitened coordinates, and a root of the top's covariance."""

    whitening: Whitening
    white: np.ndarray
    energy: np.ndarray
    factor: np.ndarray

    @property
    def mode(self) -> np.ndarray:
        return self.white[self.energy.argmin()]


def fitting_the_data(whitener: Whitener, starts: np.ndarray) -> np.ndarray:
    """Descend in the non-centred form, best first. Its scales end too large, which is no trap."""
    hierarchy, whitening, white = whitener.hierarchy, whitener.non_centred(), starts.copy()
    white[:, hierarchy.coordinates] *= 0.01
    evaluate = whitened_potential(whitener.potential, whitening)
    white, energy = _descended(evaluate, white, hierarchy, None, _FIRST_ITERATIONS)
    energy = without_pits(evaluate, white, energy)
    if not np.isfinite(energy).any():
        return starts
    best = np.resize(np.argsort(energy)[: np.isfinite(energy).sum()], STARTS)
    return carried(hierarchy, whitening, white[best], in_model=False).position


def laplace_estimate(
    whitener: Whitener, whitening: Whitening, positions: np.ndarray
) -> Laplace | None:
    """Fit the whitening around the best position and descend under it, until that gains little."""
    potential, hierarchy, top = whitener.potential, whitener.hierarchy, whitener.top
    found, around, rows = None, positions[:1], np.arange(len(positions))
    factor = 0.01 * np.eye(len(top))
    offset = np.zeros(positions.shape[1])
    offset[hierarchy.coordinates] = np.random.default_rng(0).choice([-1, 1], hierarchy.size)
    for _ in range(_MOST_ROUNDS):
        whitening = whitener.fit(whitening, around, np.linalg.norm(factor, axis=1))
        evaluate = _either_side(whitened_potential(potential, whitening), offset)
        # z = 0 is Newton's step for the effects, which may overshoot.
        trials = np.array([carried(hierarchy, whitening, positions, in_model=True).white] * 3)
        trials[..., hierarchy.coordinates] *= np.array([1, 0.7, 0])[:, None, None]
        energies = finite_energies(evaluate, trials)
        if not np.isfinite(energies).any():
            offset = offset / 10
            continue
        white, before = _descended(
            evaluate, trials[energies.argmin(0), rows], hierarchy, 0 * factor
        )
        before = without_pits(evaluate, white, before)
        factor = _top_factor(evaluate, white[before.argmin()], top, factor)
        white, energy = _descended(evaluate, white, hierarchy, factor)
        energy = without_pits(evaluate, white, energy)
        if not np.isfinite(energy).any():
            break
        gain = (found.energy.min() if found else np.inf) - energy.min()
        found = Laplace(whitening, white, energy, factor) if gain > 0 else found
        if gain < 1 + 1e-3 * len(offset) or potential.is_spent:
            break
        best = white[energy.argmin()]
        white = np.vstack(
            [best + offset, best - offset, np.where(np.isfinite(energy)[:, None], white, best)]
        )
        around, positions = np.split(
            carried(hierarchy, whitening, white, in_model=False).position, [2]
        )
    return found


def _either_side(evaluate: Evaluate, offset: np.ndarray) -> Evaluate:
    """The mean energy one SD to either side in every effect.

    Under an exact whitening it has Laplace's optimum. Under a poor one it is larger, as a
    variational bound is, whereas the energy at the centre would reward the whitening's errors.
    """

    def mean(white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        energy, gradient = evaluate(np.vstack([white + offset, white - offset]))
        return np.mean(np.split(energy, 2), 0), np.mean(np.split(gradient, 2), 0)

    return mean


def _top_factor(
    evaluate: Evaluate, white: np.ndarray, top: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    def on_top(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.tile(white, (len(values), 1))
        rows[:, top] = values
        energy, gradient = evaluate(rows)
        return energy, gradient[:, top]

    return whiten(on_top, white[top], factor).factor if len(top) else factor


def _descended(
    evaluate: Evaluate,
    white: np.ndarray,
    hierarchy: Hierarchy,
    factor: np.ndarray | None,
    iterations: int = _ITERATIONS,
) -> tuple[np.ndarray, np.ndarray]:
    """Some steps of BFGS, with the top whitened by `factor`, and the scales held within reach."""
    top, scales = np.array(hierarchy.top, int), np.array(hierarchy.scales, int)
    factor = np.eye(len(top)) if factor is None else factor

    def at(moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moves = moves.copy()
        moves[:, top] = moves[:, top] @ factor.T
        damping = (1 + (moves[:, scales] / _REACH) ** 2) ** -0.5
        moves[:, scales] *= damping
        return white + moves, damping**3

    def scaled(moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, slopes = at(moves)
        energy, gradient = evaluate(rows)
        gradient[:, scales] *= slopes
        gradient[:, top] = gradient[:, top] @ factor
        return energy, gradient

    end = minimize(scaled, 0 * white, tolerance=0.05, max_iterations=iterations, patience=3)
    return at(end.position)[0], end.energy


def slowness(
    whitener: Whitener,
    whitening: Whitening,
    white: np.ndarray,
    covariance: Callable[[np.ndarray], np.ndarray],
) -> float:
    """About how many times as many steps a draw takes, for the couplings that are left out.

    Around the rows of `white`, and with a preconditioner that multiplies by the `covariance`,
    conjugate gradients take the root of the condition number. Chains take somewhat more.
    A preconditioner from chains that hardly moved is worse than none, which is no fault of the
    couplings. So the better of the two counts.
    """
    evaluate, size = whitened_potential(whitener.potential, whitening), white.shape[1]
    is_effect = np.isin(np.arange(size), whitener.hierarchy.coordinates)

    def curvature(vector: np.ndarray) -> np.ndarray:
        length = 0.01 * np.sqrt(size) / (np.linalg.norm(vector) or 1)
        gradients = evaluate(np.vstack([white + length * vector, white - length * vector]))[1]
        return (
            is_effect * np.nan_to_num(np.subtract(*np.split(gradients, 2))).mean(0) / (2 * length)
        )

    target = is_effect * np.random.default_rng(0).normal(size=size)
    operator = LinearOperator((size, size), curvature, dtype=float)
    fitted = LinearOperator((size, size), lambda x: is_effect * covariance(x), dtype=float)
    fewest = _MOST_SOLVER_STEPS
    for inverse in (fitted, None):
        steps: list[np.ndarray] = []
        cg(operator, target, rtol=0.01, maxiter=max(fewest, 1), M=inverse, callback=steps.append)
        fewest = len(steps)
    return (fewest / 4) ** 1.5


def finite_energies(evaluate: Evaluate, positions: np.ndarray) -> np.ndarray:
    """Infinite where the energy or the gradient is not finite."""
    energy, gradient = evaluate(positions.reshape(-1, positions.shape[-1]))
    usable = np.isfinite(energy) & np.isfinite(gradient).all(-1)
    return np.where(usable, energy, np.inf).reshape(positions.shape[:-1])
