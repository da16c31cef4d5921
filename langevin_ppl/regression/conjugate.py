"""The exact posterior of linear regression under a conjugate prior."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy import linalg

from langevin_ppl.errors import InputError, require_count, require_positive
from langevin_ppl.memory import require_memory
from langevin_ppl.regression.model.reduction import reduce_rows
from langevin_ppl.regression.results.predictive import as_table, tail_probabilities

# The prior's root, the data's, and the stacks in which they are factored.
_SQUARE_MATRICES = 10


@dataclass(frozen=True, eq=False, repr=False)
class ExactPosterior:
    """w | σ ~ Normal(mean, σ² (rootᵀ root)⁻¹), with σ known or σ² ~ InverseGamma(shape, scale).

    Attributes:
        sigma: The known SD of the noise, or None.
        log_evidence: The log marginal likelihood, log p(y | X).
    """

    mean: np.ndarray
    root: np.ndarray
    sigma: float | None
    shape: float
    scale: float
    log_evidence: float

    @property
    def covariance(self) -> np.ndarray:
        """Of the coefficients. It is infinite unless σ is known or `shape` exceeds 1."""
        factor = linalg.solve_triangular(self.root, np.eye(len(self.mean)))
        if self.sigma is not None:
            return self.sigma**2 * factor @ factor.T
        return (self.scale / (self.shape - 1) if self.shape > 1 else math.inf) * factor @ factor.T

    def summary(self) -> pd.DataFrame:
        """The `mean` and `sd` of each coefficient."""
        return pd.DataFrame({"mean": self.mean, "sd": np.sqrt(np.diag(self.covariance))})

    def sample(self, num_samples: int = 1000, *, seed: int = 0) -> dict[str, np.ndarray]:
        """Independent draws of `coefficients` and `sigma`."""
        count = require_count("num_samples", num_samples)
        needed = 8 * count * (3 * len(self.mean) + 1)
        require_memory(needed, f"num_samples={count:,}", "Ask for fewer draws.")
        rng = np.random.default_rng(require_count("seed", seed, 0))
        if self.sigma is None:
            sigma = np.sqrt(self.scale / rng.gamma(self.shape, size=count))
        else:
            sigma = np.full(count, self.sigma)
        noise = linalg.solve_triangular(self.root, rng.standard_normal((len(self.mean), count)))
        return {"coefficients": self.mean + (sigma * noise).T, "sigma": sigma}

    def predict(self, X: Any, y: Any = None, *, interval: float = 0.9) -> pd.DataFrame:
        """The same columns as `RegressionFit.predict`, from a Normal or Student-t predictive."""
        X, known = _checked(X, y)
        if X.shape[1] != len(self.mean):
            raise InputError(f"X has {X.shape[1]} columns. Give the {len(self.mean)} of the fit.")
        tails = tail_probabilities(interval)
        mean = X @ self.mean
        leverage = np.sum(linalg.solve_triangular(self.root, X.T, trans="T") ** 2, axis=0)
        unit = self.sigma or math.sqrt(self.scale / self.shape)
        spread = unit * np.sqrt(1 + leverage)
        freedom = 2 * self.shape  # Infinite if σ is known, which makes the Student-t a Normal.
        ends = scipy.stats.t.ppf(tails, freedom)
        log_density = scipy.stats.t.logpdf(known, freedom, mean, spread)
        bands = [mean[:, None] + np.outer(sd, ends) for sd in (unit * np.sqrt(leverage), spread)]
        return as_table(np.column_stack([mean, *bands, log_density]), with_density=y is not None)

    def __repr__(self) -> str:
        noise = f"sigma² ~ InverseGamma({self.shape:.6g}, {self.scale:.6g})"
        noise = noise if self.sigma is None else f"sigma = {self.sigma:.6g}"
        return f"Exact posterior, {noise}\n\n{self.summary()}"


def exact_posterior(
    X: Any,
    y: Any,
    *,
    prior_covariance: Any,
    prior_mean: Any = 0.0,
    sigma: float | None = None,
    shape: float | None = None,
    scale: float | None = None,
) -> ExactPosterior:
    """The posterior of y ~ Normal(X w, σ). Give `X` a column of ones for an intercept.

    With `sigma` known, the prior is w ~ Normal(prior_mean, prior_covariance). With `shape` and
    `scale` instead, it is σ² ~ InverseGamma(shape, scale) and
    w | σ ~ Normal(prior_mean, σ² prior_covariance).

    Args:
        prior_covariance: One variance, a variance for each coefficient, or a matrix.

    >>> exact_posterior([[1.0]], [2.0], prior_covariance=1.0, sigma=1.0).mean.round(6).tolist()
    [1.0]
    """
    X, y = _checked(X, np.nan if y is None else y)
    if (sigma is None) == (shape is None and scale is None):
        raise InputError(
            "Give either sigma, if the noise is known, or its prior's shape and scale."
        )
    needed = 8 * _SQUARE_MATRICES * X.shape[1] ** 2
    require_memory(needed, f"X with {X.shape[1]:,} columns", "Use fewer, or sample_posterior.")
    unit = 1.0 if sigma is None else require_positive("sigma", sigma)
    prior_root, prior_target = _prior_rows(prior_mean, prior_covariance, X.shape[1], unit)
    # The prior is d more observations, and the posterior the least squares of them all.
    data = reduce_rows(X, y)
    both = reduce_rows(np.vstack([data.root, prior_root]), np.append(data.target, prior_target))
    mean, squares = linalg.solve_triangular(both.root, both.target), data.remainder + both.remainder
    evidence = np.log(np.abs(np.diag(prior_root) / np.diag(both.root))).sum()
    evidence -= len(y) / 2 * math.log(2 * math.pi * unit**2)
    if sigma is not None:
        evidence -= squares / (2 * unit**2)
        return ExactPosterior(mean, both.root, unit, math.inf, math.inf, float(evidence))
    shape, scale = require_positive("shape", shape), require_positive("scale", scale)
    new_shape, new_scale = shape + len(y) / 2, float(scale + squares / 2)
    evidence += shape * math.log(scale) - new_shape * math.log(new_scale)
    evidence += math.lgamma(new_shape) - math.lgamma(shape)
    return ExactPosterior(mean, both.root, None, new_shape, new_scale, float(evidence))


def _checked(X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        X = np.asarray(X, float)
        y = np.zeros(X.shape[:1]) if y is None else np.asarray(y, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"X and y are not arrays of numbers ({error}). Convert them.") from None
    if X.ndim != 2 or y.shape != X.shape[:1]:
        raise InputError(f"X has the shape {X.shape} and y {y.shape}. Give [n, d] and [n].")
    if not (np.isfinite(X).all() and np.isfinite(y).all()):
        raise InputError("X or y holds NaN or infinity. Leave those rows out.")
    return X, y


def _prior_rows(mean: Any, covariance: Any, size: int, unit: float) -> tuple[Any, Any]:
    """A triangular A with AᵀA = unit² covariance⁻¹, and A · mean."""
    try:
        matrix = np.asarray(covariance, float)
        matrix = matrix if matrix.ndim == 2 else np.diag(np.broadcast_to(matrix, size))
        if not linalg.issymmetric(matrix, rtol=1e-8):
            raise ValueError("it is not symmetric")
        root = linalg.solve_triangular(linalg.cholesky(matrix).T, unit * np.eye(size), lower=True)
        return root, root @ np.asarray_chkfinite(np.broadcast_to(mean, size), float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The prior does not fit {size} coefficients ({error}). Give a finite prior_mean, and "
            "positive variances or a positive definite matrix as prior_covariance."
        ) from None
