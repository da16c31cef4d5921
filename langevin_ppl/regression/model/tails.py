"""Each family's log P(Y ≤ y) and log P(Y > y), in JAX, for a y inside its support.

JAX cannot differentiate its incomplete beta by its shapes, nor its incomplete gamma twice, and
NumPyro's censored distributions go through the probability itself, which loses the far tail.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, log_ndtr

Tails = tuple[Any, Any]
# A logarithm that stands for that of zero, and has a gradient.
LOG_ZERO = -1e300
# Takahasi and Mori's double exponential rule on (0, ∞), for a decay of scale 1.
_STEP = 0.2
_GRID = np.arange(-3.0, 5.7, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_LOG_WEIGHTS = np.log(_STEP * _NODES * (1 + np.exp(-_GRID)))


def log_complement(logs: Any) -> Any:
    """log(1 − exp(logs))."""
    return jnp.log(-jnp.expm1(jnp.minimum(logs, -1e-100)))


def _both(small: Any, is_upper: Any) -> Tails:
    small = jnp.where(small > 0, 0.0, small)  # By rounding, at absurd parameters.
    large = log_complement(small)
    return jnp.where(is_upper, large, small), jnp.where(is_upper, small, large)


def _integrated(log_density: Callable[[Any], Any], t: Any, slope: Any, curvature: Any) -> Tails:
    """Of a log-concave density, by quadrature of the tail that leads away from its mode."""
    is_upper = slope < 0
    scale = jax.lax.stop_gradient(1 / (jnp.abs(slope) + jnp.sqrt(curvature)))
    shape = (-1, *[1] * scale.ndim)
    logs = log_density(t + jnp.where(is_upper, scale, -scale) * _NODES.reshape(shape))
    return _both(jax.nn.logsumexp(logs + _LOG_WEIGHTS.reshape(shape), 0) + jnp.log(scale), is_upper)


def _incomplete_gamma(log_x: Any, a: Any) -> Tails:
    def log_density(t: Any) -> Any:
        t = jnp.minimum(t, 300.0)
        return a * t - jnp.exp(t) - gammaln(a)

    x = jnp.exp(jnp.minimum(log_x, 300.0))
    # Of a small shape, the density is level up to 1 and falls at once after it.
    return _integrated(log_density, log_x, a - x, jnp.maximum(x, jnp.where(x > a, 0.3, 0)))


def _incomplete_beta(log_odds: Any, a: Any, b: Any) -> Tails:
    def log_density(t: Any) -> Any:
        constant = gammaln(a + b) - gammaln(a) - gammaln(b)
        return a * t - (a + b) * jnp.logaddexp(0.0, t) + constant

    x, rest = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)
    return _integrated(log_density, log_odds, a * rest - b * x, (a + b) * x * rest)


def normal(y: Any, mean: Any, sigma: Any) -> Tails:
    z = (y - mean) / sigma
    return _both(log_ndtr(jnp.where(z > 0, -z, z)), z > 0)


def student_t(y: Any, mean: Any, sigma: Any, nu: Any) -> Tails:
    return _incomplete_beta(2 * jnp.arcsinh((y - mean) / sigma / jnp.sqrt(nu)), nu / 2, nu / 2)


def lognormal(y: Any, log_median: Any, sigma: Any) -> Tails:
    return normal(jnp.log(y), log_median, sigma)


def gamma(y: Any, log_mean: Any, shape: Any) -> Tails:
    return _incomplete_gamma(jnp.log(y * shape) - log_mean, shape)


def weibull(y: Any, log_scale: Any, shape: Any = 1.0) -> Tails:
    return _both(-jnp.exp(jnp.minimum(shape * (jnp.log(y) - log_scale), 300.0)), True)


def inverse_gaussian(y: Any, log_mean: Any, shape: Any) -> Tails:
    root, ratio = jnp.sqrt(shape / y), y * jnp.exp(-log_mean)
    first = normal(root * ratio, root, 1.0)
    second = 2 * shape * jnp.exp(-log_mean) + log_ndtr(-root * (ratio + 1))
    return jnp.logaddexp(first[0], second), first[1] + log_complement(second - first[1])


def beta(y: Any, log_odds: Any, precision: Any) -> Tails:
    shapes = precision * jax.nn.sigmoid(log_odds), precision * jax.nn.sigmoid(-log_odds)
    return _incomplete_beta(jnp.log(y) - jnp.log1p(-y), *shapes)


def poisson(y: Any, log_mean: Any) -> Tails:
    above, below = _incomplete_gamma(log_mean, y + 1)
    return below, above


def negative_binomial(y: Any, log_mean: Any, dispersion: Any) -> Tails:
    return _incomplete_beta(-log_mean - jnp.log(dispersion), 1 / dispersion, y + 1)


def with_zeros(tails: Callable[..., Tails], *, is_hurdle: bool = False) -> Callable[..., Tails]:
    """Its last parameter is the chance of extra zeros or, with a hurdle, of a count's only ones."""

    def mixed(y: Any, *parameters: Any) -> Tails:
        *own, share = parameters
        above = tails(jnp.maximum(y, 1e-30), *own)[1] - (
            tails(jnp.zeros_like(y), *own)[1] if is_hurdle else 0.0
        )
        return _both(jnp.log1p(-share) + above, True)

    return mixed


def log_mass(tails: Callable[[Any], Tails], low: Any, high: Any, ends: tuple[float, float]) -> Any:
    """log P(low < Y ≤ high). An end may be None, or at or beyond the support's `ends`."""

    def at(y: Any) -> Tails:
        is_below, is_above = y <= ends[0], y >= ends[1]
        below, above = tails(jnp.where(is_below | is_above, np.clip(1, None, ends[1] / 2), y))
        return (
            jnp.where(is_below, LOG_ZERO, jnp.where(is_above, 0.0, below)),
            jnp.where(is_below, 0.0, jnp.where(is_above, LOG_ZERO, above)),
        )

    if low is None or high is None:
        return at(high)[0] if low is None else at(low)[1]
    (below_low, above_low), (below_high, above_high) = at(low), at(high)
    is_upper = above_low < below_high  # The smaller tail has the more digits.
    whole = jnp.where(is_upper, above_low, below_high)
    return whole + log_complement(jnp.where(is_upper, above_high, below_low) - whole)
