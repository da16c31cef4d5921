"""Likelihoods, in JAX, that NumPyro lacks or computes badly in the tails."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln, i0e

from langevin_ppl.regression.model.tails import log_complement

# The check loss's kink is at most so many sigmas wide. The other limit is none, until data set it.
ROUNDING, WIDEST_KINK = 0.1, 1e30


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


def stopping(log_odds: Any) -> Categorical:
    """From the log odds of stopping at each level but the last, having reached it."""
    reached = _padded(jnp.cumsum(jax.nn.log_sigmoid(-log_odds), -1), 1, 0)
    return Categorical(reached + _padded(jax.nn.log_sigmoid(log_odds), 0, 1), validate_args=False)


class Density(NamedTuple):
    """A likelihood that only its twin draws from."""

    log_prob: Callable[[Any], Any]


def weibull(log_scale: Any, shape: Any = 1.0) -> Density:
    def log_prob(y: Any) -> Any:
        z = jnp.minimum(shape * (jnp.log(y) - log_scale), 300.0)
        return jnp.log(shape / y) + z - jnp.exp(z)

    return Density(log_prob)


def inverse_gaussian(log_mean: Any, shape: Any) -> Density:
    def log_prob(y: Any) -> Any:
        deviance = shape * (y * jnp.exp(-log_mean) - 1) ** 2 / y
        return (jnp.log(shape / (2 * np.pi)) - 3 * jnp.log(y) - deviance) / 2

    return Density(log_prob)


def about_the_unit(unit: Any) -> dist.Distribution:
    return dist.LogNormal(jnp.log(unit) if isinstance(unit, jax.Array) else np.log(unit), 4.0)


def von_mises(direction: Any, kappa: Any) -> Density:
    return Density(lambda y: kappa * (jnp.cos(y - direction) - 1) - jnp.log(2 * np.pi * i0e(kappa)))


def beta_binomial(log_odds: Any, precision: Any, trials: Any) -> Density:
    def ways(count: Any, shape: Any) -> Any:
        return gammaln(count + shape) - gammaln(shape) - gammaln(count + 1)

    precision = jnp.minimum(precision, 1e8)  # It is then a binomial, and beyond, rounding error.
    a, b = precision * jax.nn.sigmoid(log_odds), precision * jax.nn.sigmoid(-log_odds)
    return Density(lambda y: ways(y, a) + ways(trials - y, b) - ways(trials, precision))


def check_loss(location: Any, sigma: Any, quantile: Any, kink: Any) -> Density:
    """The asymmetric Laplace with its kink rounded, so that it has a curvature (Fasiolo et al.,
    2021). That moves the quantile a little, so the rounding is never wider than `kink`."""
    rounding = 1 / jnp.hypot(1 / ROUNDING, sigma / kink)
    a, b = rounding * (1 - quantile), rounding * quantile
    constant = gammaln(a + b) - gammaln(a) - gammaln(b) - jnp.log(rounding * sigma)

    def log_prob(y: Any) -> Any:
        z = (y - location) / (rounding * sigma)
        return constant + a * z - rounding * jnp.logaddexp(0.0, z)

    return Density(log_prob)


def past_a_hurdle(rest: Callable[..., Any], *, are_counts: bool = False) -> Callable[..., Density]:
    """Zero with the chance that is the last parameter, and otherwise the `rest` above zero."""

    def likelihood(*parameters: Any) -> Density:
        *own, share = parameters

        def log_prob(y: Any) -> Any:
            logs = rest(*own).log_prob(jnp.where(y == 0, 1.0, y))
            logs -= log_complement(rest(*own).log_prob(jnp.zeros_like(y))) if are_counts else 0.0
            return jnp.where(y == 0, jnp.log(share), jnp.log1p(-share) + logs)

        return Density(log_prob)

    return likelihood
