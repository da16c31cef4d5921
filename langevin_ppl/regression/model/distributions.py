"""Distributions of a response that NumPyro or SciPy lack, or compute badly in the tails.

A likelihood is in JAX and is what is fitted. Its twin in NumPy, with the methods of a frozen
distribution of `scipy.stats`, predicts and simulates.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln


class Binomial(dist.BinomialLogits):
    """NumPyro's log_prob is written with |η|, and its derivatives are wrong at exactly η = 0."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        failures = self.total_count - value
        ways = gammaln(self.total_count + 1) - gammaln(value + 1) - gammaln(failures + 1)
        hits, misses = jax.nn.log_sigmoid(self.logits), jax.nn.log_sigmoid(-self.logits)
        return ways + value * hits + failures * misses

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        """NumPyro's own cannot take trials that are floats."""
        shape = (*sample_shape, *self.batch_shape)
        return jax.random.binomial(key, self.total_count, self.probs, shape)


class Categorical(dist.CategoricalLogits):
    """Of levels that are numbered by floats, as every response is."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        chosen = jnp.asarray(value)[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(-1)


def _padded(values: Any, before: int, after: int) -> Any:
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(before, after)])


def against_first(log_odds: Any) -> Categorical:
    """From the log odds of each later level against the first."""
    return Categorical(_padded(log_odds, 1, 0), validate_args=False)


def cumulative(log_odds: Any) -> Categorical:
    """From the log odds a_k that y ≤ k: p_k = σ(a_k) σ(−a_{k−1}) (1 − exp(a_{k−1} − a_k))."""
    steps = jnp.maximum(jnp.diff(log_odds), jnp.finfo(log_odds.dtype).tiny)
    logs = (
        _padded(jax.nn.log_sigmoid(log_odds), 0, 1)
        + _padded(jax.nn.log_sigmoid(-log_odds), 1, 0)
        + _padded(jnp.log(-jnp.expm1(-steps)), 1, 1)
    )
    return Categorical(logs, validate_args=False)


def gamma(log_mean: Any, shape: Any) -> dist.Distribution:
    return dist.Gamma(shape, shape * jnp.exp(-log_mean), validate_args=False)


def beta(log_odds: Any, precision: Any) -> dist.Distribution:
    return dist.Beta(precision * jax.nn.sigmoid(log_odds), precision * jax.nn.sigmoid(-log_odds))


def with_zeros(counts: dist.Distribution, share: Any) -> dist.Distribution:
    return dist.ZeroInflatedDistribution(counts, gate=share)


def centred_cutpoints(*gaps: Any) -> Any:
    """Cutpoints `[..., cutpoint]` of mean zero, with these distances between them."""
    steps = np.triu(np.ones((len(gaps), len(gaps) + 1)), 1)
    steps -= steps.mean(axis=1, keepdims=True)
    parts = (gap[..., None] * step for gap, step in zip(gaps, steps, strict=True))
    return sum(parts, np.zeros(1))


@dataclass(frozen=True, eq=False)
class Levels:
    """The numbers 0, 1, ..., with their `probabilities` on the last axis."""

    probabilities: np.ndarray

    @classmethod
    def from_cumulative(cls, shares: np.ndarray) -> "Levels":
        return cls(np.diff(shares, prepend=0.0, append=1.0).clip(0))

    @property
    def _numbers(self) -> np.ndarray:
        return np.arange(self.probabilities.shape[-1])

    def cdf(self, y: Any) -> Any:
        return (self.probabilities * (self._numbers <= np.asarray(y)[..., None])).sum(-1)

    def mean(self) -> Any:
        return self.probabilities @ self._numbers

    def var(self) -> Any:
        return (self.probabilities * (self._numbers - self.mean()[..., None]) ** 2).sum(-1)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Any:
        below = self.probabilities.cumsum(-1)[..., :-1]
        return (below < random_state.random(size)[..., None]).sum(-1)


@dataclass(frozen=True, eq=False)
class WithZeros:
    """Zero with the probability `share`, and otherwise one of `counts`."""

    counts: Any
    share: Any

    def cdf(self, y: Any) -> Any:
        return self.share * (np.asarray(y) >= 0) + (1 - self.share) * self.counts.cdf(y)

    def mean(self) -> Any:
        return (1 - self.share) * self.counts.mean()

    def var(self) -> Any:
        return (1 - self.share) * (self.counts.var() + self.share * self.counts.mean() ** 2)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Any:
        kept = random_state.random(size) >= self.share
        return self.counts.rvs(size, random_state=random_state) * kept
