"""Fit a level's pseudo-observation, by regressing the gradient of the rest of the model on it.

The gradient is linear in θ wherever the likelihood is Gaussian. So a few draws are enough, and
they need not be draws from the posterior.
"""

import numpy as np

from langevin_ppl.samplers.maps import PseudoObservation
from langevin_ppl.samplers.maps.whitening import Evidence

_CELLS_AT_ONCE, _ITERATIONS, _RIDGE = 256, 4, 1e-7
# A variance that is the square of a scale gives 2.
_LARGEST_EXPONENT = 2.5


def fit_observation(
    evidence: Evidence, top: np.ndarray, scales: np.ndarray, previous: PseudoObservation
) -> PseudoObservation:
    """`evidence` is `[draw, cell, width]`; `top` is `[draw, regressor]`, with log `scales`."""
    top = np.nan_to_num(top, posinf=0, neginf=0)
    centre, spread = top.mean(0), _positive(top.std(0))
    offsets, cells = top - centre, evidence.effects.shape[1]
    known = np.trace(previous.precision, axis1=1, axis2=2) / previous.precision.shape[1]
    known = known * np.exp(np.clip(previous.exponents @ (centre - previous.centre), -30, 30))

    def regression(chosen: np.ndarray | slice) -> "_Regression":
        part = Evidence(*(field[:, chosen].swapaxes(0, 1) for field in evidence))
        return _Regression(part, offsets / spread, known[chosen])

    exponents = previous.exponents.copy()
    some = regression(np.unique(np.linspace(0, cells - 1, _CELLS_AT_ONCE).astype(int)))
    for _ in range(_ITERATIONS * bool(len(scales))):
        change = some.exponent_step(offsets @ exponents, offsets[:, scales], exponents[scales])
        exponents[scales] = (exponents[scales] + change).clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    parts = [
        regression(slice(first, first + _CELLS_AT_ONCE)).solved(offsets @ exponents)
        for first in range(0, cells, _CELLS_AT_ONCE)
    ]
    precision, pull = map(np.concatenate, zip(*parts, strict=True))
    return PseudoObservation(precision, pull / np.r_[1, spread], exponents, centre, np.True_)


class _Regression:
    """Weighted least squares of g / w on θ, 1 and t for each cell, with w = exp(`log_factor`)."""

    def __init__(self, evidence: Evidence, top: np.ndarray, known: np.ndarray) -> None:
        usable = np.isfinite(sum(evidence)).all(-1, keepdims=True)
        effects, self.gradient, variance = (np.where(usable, x, 0) for x in evidence)
        self.variance, self.known = variance.mean(-1, keepdims=True), known[:, None, None]
        self.mean = np.median(effects, axis=1, keepdims=True)
        self.spread = _positive(abs(effects - self.mean).mean(1, keepdims=True))
        self.width, shape = effects.shape[-1], (len(effects), *top.shape)
        columns = (effects - self.mean) / self.spread, np.ones_like(self.variance)
        self.design = np.concatenate([*columns, np.broadcast_to(top, shape)], axis=-1)

    def solved(self, log_factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Q, made positive semi-definite, and the best r given that."""
        design, target = self._weighted(log_factor)
        slopes = _least_squares(design, target)[:, : self.width] / self.spread.mT
        values, axes = np.linalg.eigh((slopes + slopes.mT) / 2)
        precision = axes * values.clip(0)[:, None] @ axes.mT
        own, others = np.split(design, [self.width], axis=-1)
        pull = _least_squares(others, (own * self.spread) @ precision - target)
        pull[:, :1] += self.mean @ precision
        return precision, pull.mT

    def exponent_step(
        self, log_factor: np.ndarray, scales: np.ndarray, exponents: np.ndarray
    ) -> np.ndarray:
        """A Gauss-Newton step with the linear coefficients projected out, under a N(0, 1) prior."""
        design, target = self._weighted(log_factor)
        fitted = design @ _least_squares(design, target)
        effect = (fitted[..., None] * scales[:, None]).reshape(*fitted.shape[:2], -1)
        effect = (effect - design @ _least_squares(design, effect)).reshape(-1, len(exponents))
        residual = (target - fitted).ravel()
        # Draws in turn are far from independent, so the noise is taken as larger than it seems.
        noise = 16 * (residual**2).mean() + 1e-12
        normal = effect.T @ effect + noise * np.eye(len(exponents))
        return np.linalg.lstsq(normal, effect.T @ residual - noise * exponents)[0]

    def _weighted(self, log_factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An error in the gradient matters in proportion to θ's conditional SD."""
        factor = np.exp(log_factor.clip(-30, 30))[:, None]
        sd = np.sqrt(self.variance / (1 + factor * self.known * self.variance))
        return self.design * (factor * sd), self.gradient * sd


def _least_squares(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    gram = design.mT @ design
    sizes = _positive(np.sqrt(np.diagonal(gram, axis1=1, axis2=2)))[..., None]
    gram = gram / sizes / sizes.mT + _RIDGE * np.eye(gram.shape[-1])
    return np.linalg.solve(gram, design.mT @ target / sizes) / sizes


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, 1.0)
