"""The families. Each is one row of `_ROWS`, and no other code knows one by its name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import scipy  # scipy.stats is slow to import, and loads only when a row's `distribution` runs.

from langevin_ppl.errors import InputError
from langevin_ppl.models import generalized_linear as likelihoods
from langevin_ppl.regression.formula.checks import MOST_COLUMNS
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.parser import Formula
from langevin_ppl.regression.formula.responses import CENSORING, TRUNCATION
from langevin_ppl.regression.model import distributions, links, supports, tails, twins
from langevin_ppl.regression.model.family import ROWS, Family as Family, Form, Parameter
from langevin_ppl.regression.model.twins import AboveZero, Levels, WithZeros
from langevin_ppl.tables.names import listing


def _of_a_trial(mean: float, variance: float) -> float:
    return mean * (1 - mean)


def _at_least_poisson(mean: float, variance: float) -> float:
    return max(variance, mean)


def _about(level: float, information: float = 0.5) -> Parameter:
    """A positive parameter whose order of size is hardly known."""
    return Parameter(lambda unit: dist.LogNormal(level, 3.0), level=level, information=information)


_CHANCE = Parameter(lambda unit: dist.Beta(1.0, 1.0), links.LOGIT, information=0.15)
_SIGMA = {
    "sigma": Parameter(lambda unit: dist.Exponential(1 / unit), information=2.0, has_units=True)
}
_NU = {"nu": Parameter(lambda unit: dist.Gamma(2.0, 0.1), level=2.0, information=0.05)}
_SHAPE, _PRECISION = {"shape": _about(1.0)}, {"precision": _about(2.0)}
_DISPERSION = {
    "dispersion": Parameter(lambda unit: likelihoods.dispersion_prior(), information=0.2)
}
_ZEROS, _HURDLE = {"zero_inflation": _CHANCE}, {"zero_probability": _CHANCE}
_SHAPES, _OF_ZEROS = {"heavy_tails": "", "unequal_spread": ""}, {"unequal_zeros": ""}
_OF_TIMES = "Coefficients are effects on the {scale} of {response}: a positive one lengthens it."
_PAST_A_HURDLE = "Coefficients are effects on the {scale} of the size of {response}, zeros aside."
_OF_AN_EVENT = "Coefficients are effects on the {scale} {event}."
_OF_COUNTS = "Coefficients are effects on the {scale} of the mean of {response}, extra zeros aside."
_ROWS = (
    Family(
        "gaussian",
        "Linear regression",
        supports.REAL,
        (links.IDENTITY, links.LOG_OF_THE_MEAN),
        likelihood=dist.Normal,
        tails=tails.normal,
        pull=twins.normal_pull,
        distribution=lambda mean, sigma: scipy.stats.norm(mean, sigma),
        parameters=_SIGMA,
        noise="sigma",
        is_normal=True,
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
        parameters=_SIGMA | _NU,
        tails=tails.student_t,
        pull=twins.student_t_pull,
        noise="sigma",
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
        distribution=twins.lognormal,
        tails=tails.lognormal,
        pull=twins.lognormal_pull,
        parameters=_SIGMA,
        noise="sigma",
        is_normal=True,
        noise_link=links.LOG,
        expectation=lambda median, sigma: median * np.exp(sigma**2 / 2),
        remedies={
            "heavy_tails": "",
            "unequal_spread": "gaussian",
            "skew": "gamma",
            "survival_curve": "weibull",
        },
    ),
    Family(
        "gamma",
        "Gamma regression",
        supports.POSITIVE,
        (links.LOG, links.INVERSE, links.POSITIVE_IDENTITY),
        likelihood=distributions.gamma,
        distribution=twins.gamma,
        parameters=_SHAPE,
        tails=tails.gamma,
        pull=twins.gamma_pull,
        noise_link=links.LOG,
        remedies={
            "heavy_tails": "",
            "unequal_spread": "gaussian",
            "skew": "lognormal",
            "survival_curve": "lognormal",
        },
    ),
    Family(
        "weibull",
        "Weibull regression",
        supports.POSITIVE,
        (links.LOG_TIME,),
        likelihood=distributions.weibull,
        distribution=lambda scale, shape: scipy.stats.weibull_min(shape, scale=scale),
        parameters={"shape": _about(0.0, 1.8)},
        tails=tails.weibull,
        pull=twins.weibull_pull,
        expectation=lambda scale, shape: scale * scipy.special.gamma(1 + 1 / shape),
        meaning=_OF_TIMES,
        noise_link=links.LOG,
        remedies=_SHAPES | {"skew": "lognormal", "survival_curve": "lognormal"},
    ),
    Family(
        "exponential",
        "Exponential regression",
        supports.POSITIVE,
        (links.LOG_TIME,),
        likelihood=distributions.weibull,
        distribution=lambda mean: scipy.stats.expon(scale=mean),
        tails=tails.weibull,
        pull=twins.gamma_pull,
        meaning=_OF_TIMES,
        noise_link=links.LOG,
        variance=lambda mean, variance: mean**2,
        remedies=dict.fromkeys(
            ("overdispersion", "heavy_tails", "skew", "survival_curve"), "weibull"
        ),
    ),
    Family(
        "inverse_gaussian",
        "Inverse Gaussian regression",
        supports.POSITIVE,
        (links.LOG, links.INVERSE, links.POSITIVE_IDENTITY),
        likelihood=distributions.inverse_gaussian,
        distribution=lambda mean, shape: scipy.stats.invgauss(mean / shape, scale=shape),
        parameters={"shape": Parameter(distributions.about_the_unit, has_units=True)},
        tails=tails.inverse_gaussian,
        pull=twins.inverse_gaussian_pull,
        remedies=_SHAPES | {"skew": "gamma"},
        aliases=("wald", "inverse.gaussian"),
    ),
    Family(
        "hurdle_gamma",
        "Hurdle gamma regression",
        supports.POSITIVE_OR_ZERO,
        (links.LOG,),
        likelihood=distributions.past_a_hurdle(distributions.gamma),
        distribution=lambda mean, shape, share: WithZeros(twins.gamma(mean, shape), share),
        parameters=_SHAPE | _HURDLE,
        tails=tails.with_zeros(tails.gamma),
        expectation=lambda mean, shape, share: mean * (1 - share),
        meaning=_PAST_A_HURDLE,
        remedies=_SHAPES | _OF_ZEROS | {"skew": "hurdle_lognormal"},
    ),
    Family(
        "hurdle_lognormal",
        "Hurdle log-normal regression",
        supports.POSITIVE_OR_ZERO,
        (links.LOG,),
        likelihood=distributions.past_a_hurdle(dist.LogNormal),
        distribution=lambda median, sigma, share: WithZeros(twins.lognormal(median, sigma), share),
        parameters={
            "sigma": Parameter(lambda unit: dist.Exponential(0.5), information=1),
            **_HURDLE,
        },
        tails=tails.with_zeros(tails.lognormal),
        expectation=lambda median, sigma, share: median * np.exp(sigma**2 / 2) * (1 - share),
        meaning=_PAST_A_HURDLE,
        remedies=_SHAPES | _OF_ZEROS | {"skew": "hurdle_gamma"},
    ),
    Family(
        "quantile",
        "Quantile regression",
        supports.REAL,
        (links.IDENTITY,),
        likelihood=distributions.check_loss,
        distribution=twins.asymmetric_laplace,
        parameters=_SIGMA | {"quantile": replace(_CHANCE, prior=lambda unit: 0.5)},
        tails=tails.asymmetric_laplace,
        noise="sigma",
        noise_link=links.IDENTITY,
        is_working=True,
        aliases=("asymmetric_laplace", "asym_laplace"),
    ),
    Family(
        "von_mises",
        "Circular (von Mises) regression",
        supports.ANGLES,
        (links.DIRECTION,),
        likelihood=distributions.von_mises,
        distribution=twins.Angle,
        parameters={"kappa": _about(1.0)},
        # Wider priors would reach the same direction a whole turn away.
        unit=0.5,
        remedies=_SHAPES,
    ),
    Family(
        "beta",
        "Beta regression",
        supports.SHARES,
        links.FOR_SHARES,
        likelihood=distributions.beta,
        distribution=lambda mean, precision: scipy.stats.beta(*twins.beta_shapes(mean, precision)),
        parameters=_PRECISION,
        tails=tails.beta,
        pull=twins.beta_pull,
        remedies=_SHAPES,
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
        remedies={"overdispersion": "beta_binomial"},
    ),
    Family(
        "beta_binomial",
        "Beta-binomial regression",
        supports.SUCCESSES,
        (links.LOGIT, links.PROBIT, links.CLOGLOG),
        likelihood=distributions.beta_binomial,
        distribution=lambda mean, precision, trials: twins.BetaBinomial(
            trials, *twins.beta_shapes(mean, precision)
        ),
        parameters=_PRECISION,
        meaning=_OF_AN_EVENT,
        variance=_of_a_trial,
    ),
    Family(
        "poisson",
        "Poisson regression",
        supports.COUNTS,
        (links.LOG_RATE,),
        likelihood=likelihoods.poisson,
        distribution=lambda mean: scipy.stats.poisson(mean),
        tails=tails.poisson,
        pull=twins.count_pull,
        variance=lambda mean, variance: mean,
        remedies={"overdispersion": "negative_binomial", "excess_zeros": "zero_inflated_poisson"},
    ),
    Family(
        "negative_binomial",
        "Negative binomial regression",
        supports.COUNTS,
        (links.LOG_RATE,),
        likelihood=likelihoods.negative_binomial,
        distribution=twins.negative_binomial,
        tails=tails.negative_binomial,
        pull=twins.count_pull,
        parameters=_DISPERSION,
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
        parameters=_ZEROS,
        meaning=_OF_COUNTS,
        variance=lambda mean, variance: mean,
        tails=tails.with_zeros(tails.poisson),
        expectation=lambda mean, share: mean * (1 - share),
        remedies=_OF_ZEROS | {"overdispersion": "zero_inflated_negative_binomial"},
    ),
    Family(
        "zero_inflated_negative_binomial",
        "Zero-inflated negative binomial regression",
        supports.COUNTS,
        (links.LOG_RATE,),
        likelihood=lambda eta, alpha, share: distributions.with_zeros(
            likelihoods.negative_binomial(eta, alpha), share
        ),
        distribution=lambda mean, alpha, share: WithZeros(
            twins.negative_binomial(mean, alpha), share
        ),
        parameters=_DISPERSION | _ZEROS,
        meaning=_OF_COUNTS,
        variance=_at_least_poisson,
        tails=tails.with_zeros(tails.negative_binomial),
        expectation=lambda mean, alpha, share: mean * (1 - share),
        remedies=_OF_ZEROS,
        aliases=("zero_inflated_negbinomial",),
    ),
    Family(
        "hurdle_poisson",
        "Hurdle Poisson regression",
        supports.COUNTS,
        (links.LOG_RATE,),
        likelihood=distributions.past_a_hurdle(likelihoods.poisson, are_counts=True),
        distribution=lambda mean, share: WithZeros(AboveZero(scipy.stats.poisson(mean)), share),
        parameters=_HURDLE,
        tails=tails.with_zeros(tails.poisson, is_hurdle=True),
        expectation=lambda mean, share: (1 - share) / scipy.special.exprel(-mean),
        meaning=_PAST_A_HURDLE,
        variance=lambda mean, variance: mean,
        remedies=_OF_ZEROS | {"overdispersion": "hurdle_negative_binomial"},
    ),
    Family(
        "hurdle_negative_binomial",
        "Hurdle negative binomial regression",
        supports.COUNTS,
        (links.LOG_RATE,),
        likelihood=distributions.past_a_hurdle(likelihoods.negative_binomial, are_counts=True),
        distribution=lambda mean, alpha, share: WithZeros(
            AboveZero(twins.negative_binomial(mean, alpha)), share
        ),
        parameters=_DISPERSION | _HURDLE,
        tails=tails.with_zeros(tails.negative_binomial, is_hurdle=True),
        expectation=lambda mean, alpha, share: (
            (share - 1) * mean / np.expm1(-np.log1p(alpha * mean) / alpha)
        ),
        meaning=_PAST_A_HURDLE,
        variance=_at_least_poisson,
        remedies=_OF_ZEROS,
        aliases=("hurdle_negbinomial",),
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
        gap=Parameter(lambda unit: dist.Exponential(0.4 / unit)),
        aliases=("cumulative",),
    ),
    Family(
        "sequential",
        "Sequential ordinal regression",
        supports.ORDERED_LABELS,
        (links.LOGIT, links.PROBIT, replace(links.CLOGLOG, ratio="")),
        likelihood=lambda odds, *gaps: distributions.stopping(odds),
        distribution=lambda chances, *gaps: Levels.from_stops(chances),
        meaning="The order is {order}. The {scale} of stopping at a level, having reached it, is "
        "its cutpoint less the terms, so a positive coefficient favours higher levels.",
        variance=_of_a_trial,
        gap=Parameter(lambda unit: dist.Normal(0.0, 2.5 * unit)),
        aliases=("sratio",),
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
ROWS.update((family.name, family) for family in _ROWS)
FAMILIES = ROWS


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
    if (count := family.num_sets * len(design.names)) > MOST_COLUMNS:
        raise InputError(
            f"With {len(family.levels)} levels of the response and {len(design.names):,} columns, "
            f"the model would have {count:,} coefficients, and the limit is {MOST_COLUMNS:,}. "
            "Merge rare levels, or use fewer terms."
        )


def require_able(family: Family, formula: Formula) -> None:
    """Refuse what a formula says of the response or of a parameter, if the family cannot use it."""
    free = [name for name, x in family.parameters.items() if not isinstance(x.prior(1.0), float)]
    for name in (x for x in formula.parameters[1:] if x not in free):
        able = [each.name for each in _ROWS if name in each.parameters and name != "quantile"]
        own = f"Choose from {listing(free)}." if free else "It has only its mean."
        others = f" The families with one are {', '.join(able)}." * bool(able)
        raise InputError(
            f"The {family.name} family has no parameter {name!r} to give a formula. {own}{others} "
            "For several responses, fit a model to each."
        )
    abilities: list[tuple[Sequence[str], str, Callable[[Family], object]]] = [
        (CENSORING, "be censored", lambda each: each.tails),
        (TRUNCATION, "be truncated", lambda each: each.pull),
        (("errors", "precisions"), "have known errors or precisions", _has_plain_noise),
    ]
    for keys, what, is_able in abilities:
        if not formula.additions.keys().isdisjoint(keys) and not is_able(family):
            raise InputError(
                f"In the {family.name} family, the response cannot {what}. The families in which "
                f"it can are {', '.join(each.name for each in _ROWS if is_able(each))}."
            )
    if family.has_eta_by_level and formula.smooths:
        raise InputError(
            f"The {family.name} family has a curve for each level, and {formula.smooths[0].name} "
            "cannot be penalised for each. Write bs(x, df=5) in its place."
        )
    uses_noise = "precisions" in formula.additions or family.noise in formula.parameters
    if uses_noise and formula.additions.keys() & {"errors", "sigma"} == {"errors"}:
        raise InputError(
            f"With se(...), {family.noise} is 0, so nothing can vary it. For noise beside the "
            "known errors, write se(s, sigma=True)."
        )


def _has_plain_noise(family: Family) -> bool:
    return family.noise_link is links.IDENTITY and not family.is_working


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
    return family.in_form(Form(position, levels))
