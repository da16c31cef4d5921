"""The families. Each is one row of `_ROWS`, and no other code knows one by its name."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpyro.distributions as dist
import scipy  # scipy.stats is slow to import, and loads only when a row's `distribution` runs.

from langevin_ppl.errors import InputError
from langevin_ppl.models import generalized_linear as likelihoods
from langevin_ppl.regression.model import links, supports


@dataclass(frozen=True, eq=False)
class Family:
    """How a response depends on the linear predictor, `eta`, and on `auxiliary` parameters.

    Attributes:
        likelihood: NumPyro's distribution, of `(link.natural(eta), *auxiliary)`. It is what is
            fitted, and the source of every log density.
        distribution: The same in `scipy.stats`, of `(link.inverse(eta), *auxiliary)`, for the
            distribution function, quantiles, variance and draws.
        auxiliary: Each other parameter to its default prior, given the unit of eta.
        noise_scale: If link(y) is eta plus noise, the parameter that scales the noise.
        has_normal_noise: If so, least squares on link(y) gives sufficient statistics.
        information: For a family without such noise, a row's Fisher information about eta, given
            the mean and variance of y. It scales the sampler's coordinates, so it may be rough.
        mean_shift: link(E[y]) − eta, of `(*auxiliary)`.
    """

    name: str
    title: str
    support: supports.Support
    link: links.Link
    likelihood: Callable[..., dist.Distribution]
    distribution: Callable[..., Any]
    auxiliary: Mapping[str, Callable[[Any], dist.Distribution]] = field(default_factory=dict)
    noise_scale: str | None = None
    has_normal_noise: bool = False
    information: Callable[[float, float], float] = lambda mean, variance: 1.0
    mean_shift: Callable[..., Any] = lambda *auxiliary: 0.0

    @property
    def reserved_names(self) -> set[str]:
        """Those that a column cannot go by. Saved fits of every family reserve the first three."""
        return {"sigma", "nu", "dispersion", *self.auxiliary}

    def given(self, eta: Any, *auxiliary: Any) -> dist.Distribution:
        return self.likelihood(self.link.natural(eta), *auxiliary)

    def __reduce__(self) -> tuple[Any, ...]:
        return find_family, (self.name,)  # Its functions cannot be pickled.


_SIGMA = {"sigma": lambda unit: dist.Exponential(1 / unit)}
_ROWS = (
    Family(
        "gaussian",
        "Linear regression",
        supports.REAL,
        links.IDENTITY,
        likelihood=dist.Normal,
        distribution=lambda mean, sigma: scipy.stats.norm(mean, sigma),
        auxiliary=_SIGMA,
        noise_scale="sigma",
        has_normal_noise=True,
    ),
    Family(
        "student_t",
        "Robust (Student-t) regression",
        supports.REAL,
        links.IDENTITY,
        likelihood=likelihoods.student_t,
        distribution=lambda mean, sigma, nu: scipy.stats.t(nu, mean, sigma),
        auxiliary=_SIGMA | {"nu": lambda unit: dist.Gamma(2.0, 0.1)},
        noise_scale="sigma",
    ),
    Family(
        "bernoulli",
        "Logistic regression",
        supports.BINARY,
        links.LOGIT,
        likelihood=likelihoods.Bernoulli,
        distribution=lambda mean: scipy.stats.bernoulli(mean),
        information=lambda mean, variance: mean * (1 - mean),
    ),
    Family(
        "poisson",
        "Poisson regression",
        supports.COUNTS,
        links.LOG,
        likelihood=likelihoods.poisson,
        distribution=lambda mean: scipy.stats.poisson(mean),
        information=lambda mean, variance: mean,
    ),
    Family(
        "negative_binomial",
        "Negative binomial regression",
        supports.COUNTS,
        links.LOG,
        likelihood=likelihoods.negative_binomial,
        distribution=lambda mean, alpha: scipy.stats.nbinom(1 / alpha, 1 / (1 + alpha * mean)),
        auxiliary={"dispersion": lambda unit: dist.Exponential(1.0)},
        information=lambda mean, variance: mean**2 / max(variance, mean),
    ),
    Family(
        "lognormal",
        "Log-normal regression",
        supports.POSITIVE,
        links.LOG,
        likelihood=dist.LogNormal,
        distribution=lambda median, sigma: scipy.stats.lognorm(sigma, scale=median),
        auxiliary=_SIGMA,
        noise_scale="sigma",
        has_normal_noise=True,
        mean_shift=lambda sigma: sigma**2 / 2,
    ),
)
FAMILIES = {family.name: family for family in _ROWS}


def find_family(name: str) -> Family:
    """The family of this name, however it is hyphenated or capitalised."""
    wanted = re.sub(r"[-_ ]", "", str(name).lower())
    for family in FAMILIES.values():
        if wanted == family.name.replace("_", ""):
            return family
    raise InputError(f"family={name!r} is unknown. Choose from {', '.join(FAMILIES)}.")
