"""The posterior predictive of rows, from draws: p(y | x, data) ≈ (1/M) Σ p(y | wᵢ, x).

Nothing here is random, so a row's prediction depends neither on a seed nor on the other rows.
"""

import functools
import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.design import blocks
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.program import Observations

COLUMNS = ["mean", "credible_lower", "credible_upper", "predictive_lower", "predictive_upper"]
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# Above this, floats no longer hold every whole number.
_LARGEST_COUNT = 2.0**52


def tail_probabilities(interval: float) -> np.ndarray:
    """The probabilities at the two ends of a central interval."""
    if not isinstance(interval, numbers.Real) or not 0 < interval < 1:
        raise InputError(f"interval={interval!r} cannot be used. Give a probability, such as 0.9.")
    return np.array([1 - interval, 1 + interval]) / 2


def as_table(values: np.ndarray, *, with_density: bool = True) -> pd.DataFrame:
    """Predictions from their `COLUMNS`, and a last column of log densities."""
    table, logs = pd.DataFrame(values[:, :-1], columns=COLUMNS), values[:, -1]
    return table.assign(density=np.exp(logs), log_density=logs) if with_density else table


@dataclass(frozen=True, eq=False)
class Mixture:
    """A family's likelihood, mixed over draws. Each of the `sites` is `[draw, ...]`."""

    family: Family
    sites: dict[str, np.ndarray]

    @property
    def num_draws(self) -> int:
        return len(self.sites["coefficients"])

    @property
    def auxiliary(self) -> list[np.ndarray]:
        return [self.sites[name] for name in self.family.auxiliary]

    def linear_predictors(self, data: Observations) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows, each with its `eta` as `[row, draw]`."""
        for block in blocks(len(data.y), self.num_draws):
            yield block, data.take(block).eta(self.sites)

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(_log_likelihood(self.family, y[:, None], eta, self.auxiliary))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.family.link.inverse(eta + self.family.mean_shift(*self.auxiliary)).mean(axis=1)

    # Far outside the data a rate overflows, and infinity is then the honest prediction.
    @np.errstate(all="ignore")
    def predict(self, data: Observations, tails: np.ndarray) -> np.ndarray:
        """For each row, the `COLUMNS` and then the log density, which is NaN where y is."""
        values, family = np.full((len(data.y), len(COLUMNS) + 1), np.nan), self.family
        ends = self._discrete_quantiles if family.support.is_discrete else self._noisy_quantiles
        for block, eta in self.linear_predictors(data):
            shifted = eta + family.mean_shift(*self.auxiliary)
            credible = family.link.inverse(_quantiles(shifted, tails))
            values[block, :-1] = np.column_stack([self.mean(eta), credible, ends(eta, tails)])
            if not np.isnan(data.y[block]).all():
                values[block, -1] = _log_mean_exp(self.log_likelihood(data.y[block], eta))
        return values

    @functools.cached_property
    def _noise(self) -> np.ndarray:
        """link(y) − eta for each draw, at evenly spaced probabilities in a well-mixed order.

        This has far less Monte Carlo error than independent noise.
        """
        link, count = self.family.link, self.num_draws
        ranks = np.argsort(np.argsort(np.arange(count) * _GOLDEN_RATIO % 1))
        levels = (ranks + 0.5) / count
        if self.family.has_normal_noise:  # Spares the usual case the import of scipy.stats.
            return self.auxiliary[0] * special.ndtri(levels)
        at_zero = self.family.distribution(link.inverse(0.0), *self.auxiliary)
        return link.function(at_zero.ppf(levels))

    def _noisy_quantiles(self, eta: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """Of a continuous response, whose noise on the scale of eta must not depend on eta."""
        ends = _quantiles(eta + self._noise, tails)
        if self.family.has_normal_noise:
            pairs = zip(ends.T, tails, strict=True)
            ends = np.column_stack([_newton_step(*pair, eta, *self.auxiliary) for pair in pairs])
        return self.family.link.inverse(ends)

    def _discrete_quantiles(self, eta: np.ndarray, tails: np.ndarray) -> np.ndarray:
        if self.family.support.is_binary:
            return (1 - self.mean(eta)[:, None] < tails).astype(float)
        # A distribution function is slow, so it is mixed over evenly spaced ranks of eta only.
        kept = min(eta.shape[1], math.ceil(5 / tails[0]))
        picks = np.argsort(eta)[:, ((np.arange(kept) + 0.5) * eta.shape[1] / kept).astype(int)]
        means = self.family.link.inverse(np.take_along_axis(eta, picks, 1))
        parameters = [means, *(values[picks] for values in self.auxiliary)]
        variance = self.family.distribution(*parameters).var().mean(axis=1) + means.var(axis=1)
        moments = means.mean(axis=1), np.sqrt(variance)
        return np.column_stack([self._bisect(parameters, *moments, tail) for tail in tails])

    def _bisect(self, parameters: list[Any], mean: Any, sd: Any, tail: float) -> np.ndarray:
        # Cantelli's inequality brackets the quantile: F(low) < tail ≤ F(high).
        odds = math.sqrt(tail / (1 - tail))
        low = np.fmin(np.fmax(np.floor(mean - sd / odds) - 1, -1), _LARGEST_COUNT - 1)
        high = np.fmin(np.ceil(mean + sd * odds), _LARGEST_COUNT)
        while (rows := np.flatnonzero(high - low > 1)).size:
            middle = (low[rows] + high[rows]) // 2
            share = self.family.distribution(*(x[rows] for x in parameters)).cdf(middle[:, None])
            reached = np.nan_to_num(share).mean(axis=1) >= tail  # NaN is from an infinite mean.
            high[rows[reached]], low[rows[~reached]] = middle[reached], middle[~reached]
        return np.where(high < _LARGEST_COUNT, high, np.inf)


@functools.partial(jax.jit, static_argnums=0)
def _log_likelihood(family: Family, y: Any, eta: Any, auxiliary: list[Any]) -> jax.Array:
    logs = family.given(eta, *auxiliary).log_prob(y)
    # NumPyro gives −∞ for a blank response, and NaN for a mean that overflows.
    return jnp.where(jnp.isnan(y + eta), jnp.nan, jnp.fmax(logs, -jnp.inf))


def _log_mean_exp(logs: np.ndarray) -> np.ndarray:
    """Of each row. SciPy's logsumexp is several times slower."""
    peak = np.nan_to_num(logs.max(axis=1), neginf=0)
    return peak + np.log(np.exp(logs - peak[:, None]).mean(axis=1))


def _newton_step(guess: np.ndarray, tail: float, eta: np.ndarray, sigma: Any) -> np.ndarray:
    """Improve a quantile of a mixture of Normals, whose distribution function is cheap."""
    scores = (guess[:, None] - eta) / sigma
    excess = special.ndtr(scores).mean(axis=1) - tail
    slope = (np.exp(-0.5 * scores**2) / sigma).mean(axis=1) / math.sqrt(2 * math.pi)
    # Where the noise is narrow beside the gaps between draws, the slope holds only nearby.
    reach = sigma.mean() / 4
    return guess - np.clip(excess / np.maximum(slope, np.finfo(float).tiny), -reach, reach)


def _quantiles(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Of each row. Hazen's rule puts the draws at the probabilities that `_noise` uses."""
    return np.quantile(values, probabilities, axis=1, method="hazen").T
