"""The links between a response and the linear predictor, `eta`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from scipy import special


@dataclass(frozen=True)
class Link:
    """A monotone `function` from the response's scale to that of eta, with its `inverse`.

    Attributes:
        log_slope: The log of the size of the function's derivative.
        level: The intercept's prior mean, given the mean response, the offsets and their shares.
        scale: What a coefficient is an effect on, such as "log odds", where that needs saying.
        ratio: What the exponential of a coefficient is called, if it is a ratio.
        natural: In JAX, from eta to what likelihoods take: the log of a positive mean, or the log
            odds of a probability. Going through the mean would lose the tails.
        has_units: Whether eta changes with the units of the response.
        has_wall: Whether eta must stay on one side of zero.
    """

    name: str
    function: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    log_slope: Callable[[Any], Any]
    level: Callable[[float, np.ndarray, np.ndarray], Any]
    scale: str = ""
    ratio: str = ""
    natural: Callable[[Any], Any] = lambda eta: eta
    has_units: bool = False
    has_wall: bool = False


def _even_odds(mean: float, offset: np.ndarray, shares: np.ndarray) -> Any:
    return -offset @ shares


def _positive(values: Any) -> Any:
    return np.where(np.asarray(values) > 0, values, np.nan)


def _cloglog_log_odds(eta: Any) -> Any:
    rate = jnp.exp(jnp.clip(eta, -30.0, 300.0))
    return jnp.where(eta < -30, eta, rate + jnp.log(-jnp.expm1(-rate)))


def _softmax(eta: Any) -> Any:
    return special.softmax(np.insert(eta, 0, 0.0, axis=-1), axis=-1)


IDENTITY = Link(
    "identity",
    np.asarray,
    np.asarray,
    log_slope=np.zeros_like,
    level=lambda mean, offset, shares: mean - offset @ shares,
    has_units=True,
)
LOG = Link(
    "log",
    np.log,
    np.exp,
    log_slope=lambda y: -np.log(y),
    level=lambda mean, offset, shares: math.log(mean) - special.logsumexp(offset, b=shares),
    scale="log",
    ratio="ratio of means",
)
LOG_RATE = replace(LOG, ratio="rate ratio")
LOG_TIME = replace(LOG, ratio="time ratio")
# For a likelihood that takes the mean itself, of a response that may be negative.
LOG_OF_THE_MEAN = replace(LOG, natural=jnp.exp)
LOG_RISK = replace(
    LOG,
    inverse=lambda eta: np.exp(-_positive(-eta)),
    scale="log of the chance",
    ratio="risk ratio",
    has_wall=True,
    natural=lambda eta: eta - jnp.log(-jnp.expm1(eta)),
)
DIRECTION = replace(IDENTITY, has_units=False)
POSITIVE_IDENTITY = replace(IDENTITY, inverse=_positive, natural=jnp.log, has_wall=True)
INVERSE = Link(
    "inverse",
    np.reciprocal,
    lambda eta: 1 / _positive(eta),
    log_slope=lambda y: -2 * np.log(y),
    level=lambda mean, offset, shares: 1 / mean - offset @ shares,
    scale="reciprocal",
    natural=lambda eta: -jnp.log(eta),
    has_units=True,
    has_wall=True,
)
LOGIT = Link(
    "logit",
    special.logit,
    special.expit,
    log_slope=lambda y: -np.log(y * (1 - y)),
    level=_even_odds,
    scale="log odds",
    ratio="odds ratio",
)
PROBIT = Link(
    "probit",
    special.ndtri,
    special.ndtr,
    log_slope=lambda y: (special.ndtri(y) ** 2 + math.log(2 * math.pi)) / 2,
    level=_even_odds,
    scale="probit of the chance",
    natural=lambda eta: log_ndtr(eta) - log_ndtr(-eta),
)
CLOGLOG = Link(
    "cloglog",
    lambda y: np.log(-np.log1p(-y)),
    lambda eta: -np.expm1(-np.exp(np.minimum(eta, 300))),
    log_slope=lambda y: -np.log((y - 1) * np.log1p(-y)),
    level=lambda mean, offset, shares: -special.logsumexp(offset, b=shares),
    scale="cloglog of the chance",
    ratio="hazard ratio",
    natural=_cloglog_log_odds,
)
# Eta has a last axis: the log odds of each later level against the first.
SOFTMAX = replace(LOGIT, inverse=_softmax)
FOR_PROBABILITIES = (LOGIT, PROBIT, CLOGLOG, LOG_RISK)
FOR_SHARES = tuple(replace(link, scale=link.name) for link in (LOGIT, PROBIT, CLOGLOG))
