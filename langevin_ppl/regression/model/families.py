"""The families, in NumPy: what prediction and the report need of each likelihood.

`eta` is the linear predictor. `extra` holds the family's other parameters, such as sigma, in the
order of `Family.auxiliary`. All arguments broadcast.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from langevin_ppl.errors import InputError

Function = Callable[..., np.ndarray]


@dataclass(frozen=True)
class Family:
    """A likelihood.

    Attributes:
        model: The name of its NumPyro model in `langevin_ppl.models`.
        mean: Of `eta`: the inverse of the link.
        log_density: Of `(y, eta, *extra)`, as is `cdf`.
        noise: For a continuous family, the quantile of y − eta, of `(probability, *extra)`.
        variance: For a discrete family, of `(eta, *extra)`.
        simulate: Of `(rng, eta, *extra)`.
    """

    name: str
    title: str
    model: str
    auxiliary: tuple[str, ...]
    mean: Function
    log_density: Function
    cdf: Function
    simulate: Function
    noise: Function | None = None
    variance: Function | None = None

    @property
    def is_discrete(self) -> bool:
        return self.noise is None

    def __reduce__(self) -> tuple[Any, ...]:
        return find_family, (self.name,)  # Its functions cannot be pickled.


def student_t_log_density(y: Any, eta: Any, sigma: Any, nu: Any) -> np.ndarray:
    normaliser = special.betaln(0.5, nu / 2) + np.log(sigma * np.sqrt(nu))
    return -(nu + 1) / 2 * np.log1p(((y - eta) / sigma) ** 2 / nu) - normaliser


def normal_log_density(y: Any, eta: Any, sigma: Any) -> np.ndarray:
    return -0.5 * ((y - eta) / sigma) ** 2 - np.log(sigma * math.sqrt(2 * math.pi))


def _negative_binomial_log_density(y: Any, eta: Any, dispersion: Any) -> np.ndarray:
    size, odds = 1 / dispersion, eta + np.log(dispersion)
    ways = -special.betaln(size, y + 1) - np.log(size + y)
    return ways + y * special.log_expit(odds) + size * special.log_expit(-odds)


def _negative_binomial_cdf(y: Any, eta: Any, dispersion: Any) -> np.ndarray:
    failure = special.expit(-eta - np.log(dispersion))
    return np.where(y < 0, 0, special.betainc(1 / dispersion, np.maximum(y, 0) + 1, failure))


def _poisson_counts(rng: np.random.Generator, rate: np.ndarray) -> np.ndarray:
    return rng.poisson(np.minimum(rate, 1e18))  # NumPy refuses a larger rate.


_FAMILIES = (
    Family(
        "gaussian",
        "Linear regression",
        "linear_regression",
        ("sigma",),
        mean=np.asarray,
        log_density=normal_log_density,
        cdf=lambda y, eta, sigma: special.ndtr((y - eta) / sigma),
        simulate=lambda rng, eta, sigma: rng.normal(eta, sigma),
        noise=lambda p, sigma: sigma * special.ndtri(p),
    ),
    Family(
        "student_t",
        "Robust (Student-t) regression",
        "robust_regression",
        ("sigma", "nu"),
        mean=np.asarray,
        log_density=student_t_log_density,
        cdf=lambda y, eta, sigma, nu: special.stdtr(nu, (y - eta) / sigma),
        simulate=lambda rng, eta, sigma, nu: eta + sigma * rng.standard_t(nu, eta.shape),
        noise=lambda p, sigma, nu: sigma * special.stdtrit(nu, p),
    ),
    Family(
        "bernoulli",
        "Logistic regression",
        "logistic_regression",
        (),
        mean=special.expit,
        log_density=lambda y, eta: special.log_expit((2 * y - 1) * eta),
        cdf=lambda y, eta: np.where(y < 0, 0, np.where(y < 1, special.expit(-eta), 1)),
        simulate=lambda rng, eta: rng.binomial(1, special.expit(eta)),
        variance=lambda eta: special.expit(eta) * special.expit(-eta),
    ),
    Family(
        "poisson",
        "Poisson regression",
        "poisson_regression",
        (),
        mean=np.exp,
        log_density=lambda y, eta: y * eta - np.exp(eta) - special.gammaln(y + 1),
        cdf=lambda y, eta: np.where(y < 0, 0, special.pdtr(np.maximum(y, 0), np.exp(eta))),
        simulate=lambda rng, eta: _poisson_counts(rng, np.exp(eta)),
        variance=np.exp,
    ),
    Family(
        "negative_binomial",
        "Negative binomial regression",
        "negative_binomial_regression",
        ("dispersion",),
        mean=np.exp,
        log_density=_negative_binomial_log_density,
        cdf=_negative_binomial_cdf,
        simulate=lambda rng, eta, a: _poisson_counts(rng, rng.gamma(1 / a, a * np.exp(eta))),
        variance=lambda eta, dispersion: np.exp(eta) + dispersion * np.exp(2 * eta),
    ),
)
FAMILIES = {family.name: family for family in _FAMILIES}


def find_family(name: str) -> Family:
    """The family of this name, however it is hyphenated or capitalised."""
    wanted = re.sub(r"[-_ ]", "", str(name).lower())
    for family in _FAMILIES:
        if wanted == family.name.replace("_", ""):
            return family
    raise InputError(f"family={name!r} is unknown. Choose from {', '.join(FAMILIES)}.")
