"""A start for angles that wind round as a predictor grows.

Their likelihood has a narrow mode at the right slopes, among many ripples that hold any search.
"""

import itertools
from dataclasses import replace

import numpy as np
from scipy import linalg, special

from langevin_ppl.regression.model.priors import Priors
from langevin_ppl.regression.model.program import Approximation, Specification, approximate
from langevin_ppl.regression.model.resistant import DECISIVE
from langevin_ppl.regression.model.twins import wrapped
from langevin_ppl.regression.model.weights import sample_rows
from langevin_ppl.regression.model.whitening import prior_rows

_ROWS, _SCANS, _STEPS, _MOST_PAIRED, _MOST_SCANNED = 1000, 3, 20, 8, 30
# The slopes that are tried, in radians for an SD of the column: alone, and two at a time.
_ALONE, _PAIRED = np.arange(-100, 100, 0.25), np.arange(-16, 16, 0.25)


def wound(specification: Specification) -> Approximation | None:
    """A rough fit at the best slopes of a scan, if they are clearly better than no slopes."""
    data, old = specification.data.part(0), specification.rough
    angles, width = data.y - (0 if data.offset is None else data.offset), data.X.shape[1]
    rows = sample_rows(data, _ROWS, np.random.default_rng(0))
    X, y, count = data.X[rows], angles[rows], data.counts.sum()
    root, target = (x[:width] for x in prior_rows(specification.priors))
    root, inverse = root[:, :width], linalg.pinv(X)
    level = inverse.sum(1)  # The coefficients that add 1 to every row, if any can.

    def log_density(fit: np.ndarray) -> float:
        likelihood = len(y) * _profile(np.cos(y - X @ fit).mean())
        return float(likelihood - np.sum((root @ fit - target) ** 2) * len(y) / count / 2)

    def settled(fit: np.ndarray) -> np.ndarray:
        """Turned to the mean direction, on the turn nearest to the prior's."""
        turn = np.angle(np.exp(1j * (y - X @ fit)).sum()) + (X @ fit).mean() - old.level
        return fit + level * (wrapped(turn) + old.level - (X @ fit).mean())

    spreads, sds = X.std(0), specification.priors.sds[:width]
    varied = np.flatnonzero(spreads > 1e-12 * abs(X).max(0))[:_MOST_SCANNED]
    blocks = [*zip(varied), *itertools.combinations(varied[:_MOST_PAIRED], 2)]

    def scanned(fit: np.ndarray, block: tuple[int, ...]) -> np.ndarray:
        grids = [(_PAIRED if block[1:] else _ALONE) / spreads[at] for at in block]
        first, *second = (
            np.exp(-1j * np.outer(x, X[:, at])) for x, at in zip(grids, block, strict=True)
        )
        resultants = (first * np.exp(1j * (y - X @ fit))) @ (
            second[0].T if second else np.ones(len(y))
        )
        steps = np.stack(np.meshgrid(*grids, indexing="ij"), -1).reshape(-1, len(block))
        costs = (((fit[[*block]] + steps) / sds[[*block]]) ** 2).sum(1) / 2
        best = steps[np.argmax(count * _profile(abs(resultants).ravel() / len(y)) - costs)]
        return settled(fit + np.bincount(block, best, width))

    fit = flat = settled(np.zeros(width))
    for _ in range(_SCANS):
        fit = max([before := fit, *(scanned(fit, block) for block in blocks)], key=log_density)
        for _ in range(_STEPS):
            fit = max(fit, fit + inverse @ np.sin(y - X @ fit), key=log_density)
        if log_density(fit) < log_density(before) + 1:
            break
    if log_density(fit) < log_density(flat) + DECISIVE:
        return None
    rest = replace(specification.data, y=wrapped(angles - data.X @ fit), offset=None)
    new = approximate(specification.family, rest, "y")
    moved = new.reduction.target + new.reduction.root[:, :width] @ fit
    middle = float(np.average(data.X @ fit, weights=data.weights))
    return replace(new, reduction=replace(new.reduction, target=moved), level=middle)


def facing(priors: Priors, level: float) -> Priors:
    """With a default intercept about this direction, in the middle of its turn."""
    if 0 not in priors.centred_intercepts:
        return priors
    return replace(priors, loc=np.append(level, priors.loc[1:]))


def _profile(resultant: np.ndarray) -> np.ndarray:
    """A row's log likelihood at about the best kappa (Banerjee et al., 2005)."""
    length = np.clip(resultant, 0, 1 - 1e-12)
    kappa = length * (2 - length**2) / (1 - length**2)
    return kappa * (length - 1) - np.log(special.i0e(kappa))
