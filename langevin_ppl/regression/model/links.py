"""The links between a response and the linear predictor, `eta`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Link:
    """An increasing `function` from the response's scale to that of eta, with its `inverse`.

    Attributes:
        log_slope: The log of the function's derivative.
        level: The intercept's prior mean, given the mean response and the offsets.
        meaning: How to read a coefficient, where that needs saying.
        natural: In JAX, from eta to what likelihoods take: the log of a positive mean, or the log
            odds of a probability. Going through the mean would lose the tails.
    """

    function: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    log_slope: Callable[[Any], Any]
    level: Callable[[float, np.ndarray], Any]
    meaning: str = ""
    natural: Callable[[Any], Any] = lambda eta: eta


IDENTITY = Link(np.asarray, np.asarray, np.zeros_like, lambda mean, offset: mean - offset.mean())
LOG = Link(
    np.log,
    np.exp,
    log_slope=lambda y: -np.log(y),
    level=lambda mean, offset: math.log(mean) - special.logsumexp(offset, b=1 / len(offset)),
    meaning="Coefficients are effects on the log of the mean of {response}.",
)
LOGIT = Link(
    special.logit,
    special.expit,
    log_slope=lambda y: -np.log(y * (1 - y)),
    level=lambda mean, offset: -offset.mean(),
    meaning="Coefficients are log odds that {response} is {event}.",
)
