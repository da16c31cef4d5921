"""The posterior predictive of rows, from draws: p(y | x, data) ≈ (1/M) Σ p(y | wᵢ, x).

Nothing here is random, so a row's prediction depends neither on a seed nor on the other rows.
"""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.models.generalized_linear import linear_predictor
from langevin_ppl.regression.model.families import Family

COLUMNS = ["mean", "credible_lower", "credible_upper", "predictive_lower", "predictive_upper"]
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# Above this, floats no longer hold every whole number.
_LARGEST_COUNT = 2.0**52


def tail_probabilities(interval: float) -> np.ndarray:
    """The probabilities at the two ends of a central interval."""
    if not isinstance(interval, numbers.Real) or not 0 < interval < 1:
        raise InputError(f"interval={interval!r} cannot be used. Give a probability, such as 0.9.")
    return np.array([1 - interval, 1 + interval]) / 2


def with_density(table: pd.DataFrame, log_density: np.ndarray) -> pd.DataFrame:
    return table.assign(density=np.exp(log_density), log_density=log_density)


@dataclass(frozen=True, eq=False)
class Mixture:
    """A family's likelihood, mixed over draws. Each of the `sites` is `[draw, ...]`."""

    family: Family
    sites: dict[str, np.ndarray]

    @property
    def num_draws(self) -> int:
        return len(self.sites["coefficients"])

    @property
    def extra(self) -> list[np.ndarray]:
        return [self.sites[name] for name in self.family.auxiliary]

    def linear_predictor(self, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return linear_predictor(self.sites, X, offset)

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return self.family.log_density(y[:, None], eta, *self.extra)

    def log_density(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        # In place, which SciPy's logsumexp is not.
        logs = self.log_likelihood(y, eta)
        peak = np.nan_to_num(logs.max(axis=1), neginf=0)
        logs -= peak[:, None]
        return peak + np.log(np.exp(logs, out=logs).mean(axis=1))

    def noise(self) -> np.ndarray | None:
        """One residual for each draw, at evenly spaced probabilities in a well-mixed order.

        This has far less Monte Carlo error than independent noise.
        """
        if self.family.noise is None:
            return None
        count = self.num_draws
        ranks = np.argsort(np.argsort(np.arange(count) * _GOLDEN_RATIO % 1))
        return self.family.noise((ranks + 0.5) / count, *self.extra)

    def summarise(self, eta: np.ndarray, tails: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        """The `COLUMNS` for each row of `eta`."""
        credible = self.family.mean(_quantiles(eta, tails))
        predictive = self._counts(eta, tails) if noise is None else _quantiles(eta + noise, tails)
        if self.family.name == "gaussian":
            predictive = np.column_stack(
                [self._corrected(eta, *pair) for pair in zip(predictive.T, tails, strict=True)]
            )
        return np.column_stack([self.family.mean(eta).mean(axis=1), credible, predictive])

    def _corrected(self, eta: np.ndarray, guess: np.ndarray, tail: float) -> np.ndarray:
        """One Newton step on the mixture's distribution function, where that function is cheap."""
        excess = self.family.cdf(guess[:, None], eta, *self.extra).mean(axis=1) - tail
        slope = np.exp(self.log_likelihood(guess, eta)).mean(axis=1)
        # Where the noise is narrow beside the gaps between draws, the slope holds only nearby.
        reach = self.extra[0].mean() / 4
        return guess - np.clip(excess / np.maximum(slope, np.finfo(float).tiny), -reach, reach)

    def _counts(self, eta: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """Quantiles of a discrete mixture, by bisection on its distribution function."""
        if self.family.name == "bernoulli":
            return (self.family.mean(-eta).mean(axis=1, keepdims=True) < tails).astype(float)
        # A distribution function is slow, so it is mixed over evenly spaced ranks of eta only.
        kept = min(eta.shape[1], math.ceil(5 / tails[0]))
        picks = np.argsort(eta)[:, ((np.arange(kept) + 0.5) * eta.shape[1] / kept).astype(int)]
        eta, extra = np.take_along_axis(eta, picks, 1), [values[picks] for values in self.extra]
        return np.column_stack([self._count_quantile(eta, extra, tail) for tail in tails])

    def _count_quantile(self, eta: np.ndarray, extra: list[Any], tail: float) -> np.ndarray:
        assert self.family.variance is not None
        means = self.family.mean(eta)
        mean = means.mean(axis=1)
        sd = np.sqrt(self.family.variance(eta, *extra).mean(axis=1) + means.var(axis=1))
        # Cantelli's inequality brackets the quantile: F(low) < tail ≤ F(high).
        odds = math.sqrt(tail / (1 - tail))
        low = np.fmin(np.fmax(np.ceil(mean - sd / odds) - 1, -1), _LARGEST_COUNT - 1)
        high = np.fmin(np.ceil(mean + sd * odds), _LARGEST_COUNT)
        while (rows := np.flatnonzero(high - low > 1)).size:
            middle = (low[rows] + high[rows]) // 2
            share = self.family.cdf(middle[:, None], eta[rows], *(x[rows] for x in extra))
            reached = share.mean(axis=1) >= tail
            high[rows[reached]], low[rows[~reached]] = middle[reached], middle[~reached]
        return np.where(high < _LARGEST_COUNT, high, np.inf)


def _quantiles(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Of each row. Hazen's rule puts the draws at the probabilities that `noise` uses."""
    return np.quantile(values, probabilities, axis=1, method="hazen").T
