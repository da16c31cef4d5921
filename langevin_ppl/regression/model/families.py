"""The families. Each is one row of `_ROWS`, and no other code knows one by its name."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy  # scipy.stats is slow to import, and loads only when a row's `distribution` runs.

from langevin_ppl.errors import InputError
from langevin_ppl.models import generalized_linear as likelihoods
from langevin_ppl.regression.formula.checks import MOST_COLUMNS
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.model import distributions, links, supports
from langevin_ppl.regression.model.distributions import Levels, WithZeros
from langevin_ppl.regression.model.links import Link


@dataclass(frozen=True, eq=False)
class Family:
    """How a response depends on the linear predictor, `eta`, and on `auxiliary` parameters.

    Attributes:
        link: The one in use. `links` are all that may be chosen, with the default first.
        likelihood: NumPyro's distribution, of `(link.natural(eta), *auxiliary)` and any trials.
            It is what is fitted, and the source of every log density.
        distribution: The same in `scipy.stats`, of `(link.inverse(eta), *auxiliary)` and any
            trials, for the distribution function, quantiles, variance and draws.
        auxiliary: Each other parameter to its default prior, given the unit of eta.
        meaning: How to read a coefficient, if the link has a `scale`.
        noise_scale: If link(y) is eta plus noise, the parameter that scales the noise.
        has_normal_noise: If so, least squares on link(y) gives sufficient statistics.
        noise_link: A link on whose scale y's distance from its centre is the same for any eta.
        variance: For a family without `noise_scale`, a row's variance, given the mean and
            variance of all y. It scales the sampler's coordinates, so it may be rough.
        mean_factor: E[y] over link.inverse(eta), of `(*auxiliary)`.
        has_cutpoints: Whether the link is of cutpoints less eta. Their mean is the intercept,
            negated, and `auxiliary` has the gaps between them.
        has_eta_by_level: Whether each level after the first has its own coefficients. With
            more than two levels, eta then has a last axis.
        remedies: The faults that the model checks can find, each with the family to try, if any.
        levels: The labels of a response that has several.
    """

    name: str
    title: str
    support: supports.Support
    links: tuple[Link, ...]
    likelihood: Callable[..., dist.Distribution]
    distribution: Callable[..., Any]
    auxiliary: Mapping[str, Callable[[Any], dist.Distribution]] = field(default_factory=dict)
    meaning: str = "Coefficients are effects on the {scale} of the mean of {response}."
    noise_scale: str | None = None
    has_normal_noise: bool = False
    noise_link: Link | None = None
    variance: Callable[[float, float], float] = lambda mean, variance: variance
    mean_factor: Callable[..., Any] = lambda *auxiliary: 1.0
    has_cutpoints: bool = False
    has_eta_by_level: bool = False
    remedies: Mapping[str, str] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()
    link_position: int = 0
    levels: tuple[str, ...] = ()

    @property
    def link(self) -> Link:
        return self.links[self.link_position]

    @property
    def reserved_names(self) -> set[str]:
        """Those that a column cannot go by. Saved fits of every family reserve the first three."""
        return {"sigma", "nu", "dispersion", *self.auxiliary}

    @property
    def num_predictors(self) -> int:
        """How many linear predictors a row has."""
        return len(self.levels) - 1 if self.has_eta_by_level else 1

    def for_design(self, design: Design) -> "Family":
        """The family with the labels that `design` learnt of the response."""
        levels = design.levels[design.formula.response] if self.support.has_levels else ()
        return find_family(self.name, self.link.name, tuple(levels))

    def coefficient_names(self, columns: Sequence[str]) -> list[str]:
        """Those for these columns of the design, level by level if eta is."""
        if not self.has_eta_by_level:
            return list(columns)
        return [f"{name}[{level}]" for level in self.levels[1:] for name in columns]

    def information(self, mean: float, variance: float) -> float:
        """Roughly, the Fisher information about eta in a row or a trial."""
        spread = self.variance(mean, variance) or mean**2
        return math.exp(-2 * self.link.log_slope(mean)) / spread

    def given(self, eta: Any, *auxiliary: Any, trials: Any = None) -> dist.Distribution:
        """The likelihood, in JAX."""
        natural = self.link.natural(self._linked(eta, auxiliary))
        return self.likelihood(natural, *auxiliary, *[trials] * self.support.has_trials)

    def observe(
        self, eta: Any, auxiliary: Sequence[Any], y: Any, trials: Any, weights: Any
    ) -> None:
        """The site `y` of a model, in its plate."""
        with numpyro.plate("rows", len(eta)), numpyro.handlers.scale(scale=_or_one(weights)):
            numpyro.sample("y", self.given(eta, *auxiliary, trials=trials), obs=y)

    def frozen(self, eta: Any, *auxiliary: Any, trials: Any = None) -> Any:
        """The same distribution, in NumPy."""
        location = self.link.inverse(self._linked(eta, auxiliary))
        return self.distribution(location, *auxiliary, *[trials] * self.support.has_trials)

    def mean(self, eta: Any, *auxiliary: Any) -> Any:
        """The expected response; of a trial, if there are any; or each level's probability."""
        if self.support.has_levels:
            return self.frozen(eta, *auxiliary).probabilities
        return self.link.inverse(eta) * self.mean_factor(*auxiliary)

    def _linked(self, eta: Any, auxiliary: Sequence[Any]) -> Any:
        if self.has_cutpoints:
            return distributions.centred_cutpoints(*auxiliary) - eta[..., None]
        return eta[..., None] if self.has_eta_by_level and self.num_predictors == 1 else eta

    def __reduce__(self) -> tuple[Any, ...]:
        return find_family, (self.name, self.link.name, self.levels)  # Functions do not pickle.


def _or_one(weights: Any) -> Any:
    return 1.0 if weights is None else weights


def _negative_binomial(mean: Any, dispersion: Any) -> Any:
    return scipy.stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))


def _beta(mean: Any, precision: Any) -> Any:
    mean = np.clip(mean, 1e-15, 1 - 1e-15)  # Far from the data it rounds to 0 or 1.
    return scipy.stats.beta(mean * precision, (1 - mean) * precision)


def _of_a_trial(mean: float, variance: float) -> float:
    return mean * (1 - mean)


def _at_least_poisson(mean: float, variance: float) -> float:
    return max(variance, mean)


def _gap_prior(unit: Any) -> dist.Distribution:
    return dist.Exponential(0.4 / unit)


_SIGMA = {"sigma": lambda unit: dist.Exponential(1 / unit)}
_DISPERSION = {"dispersion": lambda unit: likelihoods.dispersion_prior()}
_ZEROS = {"zero_inflation": lambda unit: dist.Beta(1.0, 1.0)}
_OF_AN_EVENT = "Coefficients are effects on the {scale} {event}."
_OF_COUNTS = "Coefficients are effects on the {scale} of the mean of {response}, extra zeros aside."
_ROWS = (
    Family(
        "gaussian",
        "Linear regression",
        supports.REAL,
        (links.IDENTITY,),
        likelihood=dist.Normal,
        distribution=lambda mean, sigma: scipy.stats.norm(mean, sigma),
        auxiliary=_SIGMA,
        noise_scale="sigma",
        has_normal_noise=True,
        noise_link=links.IDENTITY,
        remedies={"heavy_tails": "student_t", "unequal_spread": "lognormal", "skew": "lognormal"},
        aliases=("normal",),
    ),
    Family(
        "student_t",
        "Robust (Student-t) regression",
        supports.REAL,
        (links.IDENTITY,),
        likelihood=likelihoods.student_t,
        distribution=lambda mean, sigma, nu: scipy.stats.t(nu, mean, sigma),
        auxiliary=_SIGMA | {"nu": lambda unit: dist.Gamma(2.0, 0.1)},
        noise_scale="sigma",
        noise_link=links.IDENTITY,
        remedies={"unequal_spread": "lognormal", "skew": "lognormal"},
        aliases=("t", "student"),
    ),
    Family(
        "lognormal",
        "Log-normal regression",
        supports.POSITIVE,
        (links.LOG,),
        likelihood=dist.LogNormal,
        distribution=lambda median, sigma: scipy.stats.lognorm(sigma, scale=median),
        auxiliary=_SIGMA,
        noise_scale="sigma",
        has_normal_noise=True,
        noise_link=links.LOG,
        mean_factor=lambda sigma: np.exp(sigma**2 / 2),
        remedies={"heavy_tails": "", "unequal_spread": "gaussian", "skew": "gamma"},
    ),
    Family(
        "gamma",
        "Gamma regression",
        supports.POSITIVE,
        (links.LOG, links.INVERSE, links.POSITIVE_IDENTITY),
        likelihood=distributions.gamma,
        distribution=lambda mean, shape: scipy.stats.gamma(shape, scale=mean / shape),
        auxiliary={"shape": lambda unit: dist.LogNormal(1.0, 3.0)},
        noise_link=links.LOG,
        remedies={"heavy_tails": "", "unequal_spread": "gaussian", "skew": "lognormal"},
    ),
    Family(
        "beta",
        "Beta regression",
        supports.SHARES,
        links.FOR_SHARES,
        likelihood=distributions.beta,
        distribution=_beta,
        auxiliary={"precision": lambda unit: dist.LogNormal(2.0, 3.0)},
        remedies={"heavy_tails": "", "unequal_spread": ""},
    ),
    Family(
        "bernoulli",
        "Logistic regression",
        supports.BINARY,
        links.FOR_PROBABILITIES,
        likelihood=likelihoods.Bernoulli,
        distribution=lambda mean: scipy.stats.bernoulli(mean),
        meaning=_OF_AN_EVENT,
        variance=_of_a_trial,
        aliases=("logistic",),
    ),
    Family(
        "binomial",
        "Binomial regression",
        supports.SUCCESSES,
        links.FOR_PROBABILITIES,
        likelihood=lambda odds, trials: distributions.Binomial(odds, trials, validate_args=False),
        distribution=lambda mean, trials: scipy.stats.binom(np.asarray(trials, int), mean),
        meaning=_OF_AN_EVENT,
        variance=_of_a_trial,
        remedies={"overdispersion": ""},
    ),
    Family(
        "poisson",
        "Poisson regression",
        supports.COUNTS,
        (links.LOG_RATE,),
        likelihood=likelihoods.poisson,
        distribution=lambda mean: scipy.stats.poisson(mean),
        variance=lambda mean, variance: mean,
        remedies={"overdispersion": "negative_binomial", "excess_zeros": "zero_inflated_poisson"},
    ),
    Family(
        "negative_binomial",
        "Negative binomial regression",
        supports.COUNTS,
        (links.LOG_RATE,),
        likelihood=likelihoods.negative_binomial,
        distribution=_negative_binomial,
        auxiliary=_DISPERSION,
        variance=_at_least_poisson,
        remedies={"excess_zeros": "zero_inflated_negative_binomial"},
        aliases=("negbinomial",),
    ),
    Family(
        "zero_inflated_poisson",
        "Zero-inflated Poisson regression",
        supports.COUNTS,
        (links.LOG_RATE,),
        likelihood=lambda eta, share: distributions.with_zeros(likelihoods.poisson(eta), share),
        distribution=lambda mean, share: WithZeros(scipy.stats.poisson(mean), share),
        auxiliary=_ZEROS,
        meaning=_OF_COUNTS,
        variance=lambda mean, variance: mean,
        mean_factor=lambda share: 1 - share,
        remedies={"overdispersion": "zero_inflated_negative_binomial"},
    ),
    Family(
        "zero_inflated_negative_binomial",
        "Zero-inflated negative binomial regression",
        supports.COUNTS,
        (links.LOG_RATE,),
        likelihood=lambda eta, alpha, share: distributions.with_zeros(
            likelihoods.negative_binomial(eta, alpha), share
        ),
        distribution=lambda mean, alpha, share: WithZeros(_negative_binomial(mean, alpha), share),
        auxiliary=_DISPERSION | _ZEROS,
        meaning=_OF_COUNTS,
        variance=_at_least_poisson,
        mean_factor=lambda alpha, share: 1 - share,
        aliases=("zero_inflated_negbinomial",),
    ),
    Family(
        "ordinal",
        "Ordinal regression",
        supports.ORDERED_LABELS,
        # Under the cloglog link, a positive coefficient lowers the hazard.
        (links.LOGIT, links.PROBIT, replace(links.CLOGLOG, ratio="")),
        likelihood=lambda odds, *gaps: distributions.cumulative(odds),
        distribution=lambda shares, *gaps: Levels.from_cumulative(shares),
        meaning="The order is {order}. The {scale} of a level or a lower one is its cutpoint "
        "less the terms, so a positive coefficient favours higher levels. The cutpoints are "
        "sampled as their mean, which is minus the Intercept, and the gaps between them.",
        variance=_of_a_trial,
        has_cutpoints=True,
        aliases=("cumulative",),
    ),
    Family(
        "categorical",
        "Multinomial logistic regression",
        supports.LABELS,
        (links.SOFTMAX,),
        likelihood=distributions.against_first,
        distribution=Levels,
        meaning="Coefficients are effects on the {scale} that {response} is the level in the last "
        "brackets rather than {first}.",
        variance=_of_a_trial,
        has_eta_by_level=True,
    ),
)
FAMILIES = {family.name: family for family in _ROWS}


def require_fit_for(family: Family, design: Design) -> None:
    """Refuse terms that mean nothing under this family, or that it makes too many of."""
    if family.has_cutpoints and not design.has_intercept:
        raise InputError(
            f"In the {family.name} family the cutpoints stand for the intercept, which cannot be "
            "removed. Take the 0 or the - 1 out of the formula."
        )
    if family.has_eta_by_level and design.formula.offsets:
        raise InputError(
            f"The {family.name} family has a linear predictor for each level, so "
            f"{design.formula.offsets[0]!r} has no one meaning. Make it an ordinary term."
        )
    if (count := family.num_predictors * len(design.names)) > MOST_COLUMNS:
        raise InputError(
            f"With {len(family.levels)} levels of the response and {len(design.names):,} columns, "
            f"the model would have {count:,} coefficients, and the limit is {MOST_COLUMNS:,}. "
            "Merge rare levels, or use fewer terms."
        )


def _bare(name: object) -> str:
    return re.sub(r"[-_ ]", "", str(name).lower())


def find_family(name: str, link: str | None = None, levels: tuple[str, ...] = ()) -> Family:
    """The family of this name, however it is hyphenated or capitalised, with this link."""
    for family in FAMILIES.values():
        if _bare(name) in map(_bare, (family.name, *family.aliases)):
            break
    else:
        raise InputError(f"family={name!r} is unknown. Choose from {', '.join(FAMILIES)}.")
    known = [each.name for each in family.links]
    if link is not None and _bare(link) not in known:
        able = [x.name for x in FAMILIES.values() if _bare(link) in (y.name for y in x.links)]
        others = f" The families with that link are {', '.join(able)}." * bool(able)
        raise InputError(
            f"link={link!r} is not a link of the {family.name} family. Choose from "
            f"{', '.join(known)}.{others}"
        )
    position = 0 if link is None else known.index(_bare(link))
    return _variant(family, position, levels) if position or levels else family


@functools.lru_cache(maxsize=256)  # Compiled code is kept by the identity of a family.
def _variant(family: Family, link_position: int, levels: tuple[str, ...]) -> Family:
    gaps = {f"gap[{level}]": _gap_prior for level in levels[1:-1] if family.has_cutpoints}
    auxiliary = {**family.auxiliary, **gaps}
    return replace(family, link_position=link_position, levels=levels, auxiliary=auxiliary)
