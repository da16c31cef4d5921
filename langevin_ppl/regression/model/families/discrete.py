"""The families of counts and labels."""

from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import scipy  # scipy.stats is slow to import, and loads only when a row's `distribution` runs.

from langevin_ppl.models import generalized_linear as likelihoods
from langevin_ppl.regression.model import distributions, links, supports, tails, twins
from langevin_ppl.regression.model.families.shared import (
    CHANCE,
    HURDLE,
    OF_ZEROS,
    PAST_A_HURDLE,
    PRECISION,
)
from langevin_ppl.regression.model.family import Family, Parameter
from langevin_ppl.regression.model.twins import AboveZero, Levels, WithZeros


def _of_a_trial(mean: float, variance: float) -> float:
    return mean * (1 - mean)


def _at_least_poisson(mean: float, variance: float) -> float:
    return max(variance, mean)


_DISPERSION = {
    "dispersion": Parameter(lambda unit: likelihoods.dispersion_prior(), information=0.2)
}
_ZEROS = {"zero_inflation": CHANCE}
_OF_AN_EVENT = "Coefficients are effects on the {scale} {event}."
_OF_COUNTS = "Coefficients are effects on the {scale} of the mean of {response}, extra zeros aside."
ROWS = (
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
        parameters=PRECISION,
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
        remedies=OF_ZEROS | {"overdispersion": "zero_inflated_negative_binomial"},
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
        remedies=OF_ZEROS,
        aliases=("zero_inflated_negbinomial",),
    ),
    Family(
        "hurdle_poisson",
        "Hurdle Poisson regression",
        supports.COUNTS,
        (links.LOG_RATE,),
        likelihood=distributions.past_a_hurdle(likelihoods.poisson, are_counts=True),
        distribution=lambda mean, share: WithZeros(AboveZero(scipy.stats.poisson(mean)), share),
        parameters=HURDLE,
        tails=tails.with_zeros(tails.poisson, is_hurdle=True),
        expectation=lambda mean, share: (1 - share) / scipy.special.exprel(-mean),
        meaning=PAST_A_HURDLE,
        variance=lambda mean, variance: mean,
        remedies=OF_ZEROS | {"overdispersion": "hurdle_negative_binomial"},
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
        parameters=_DISPERSION | HURDLE,
        tails=tails.with_zeros(tails.negative_binomial, is_hurdle=True),
        expectation=lambda mean, alpha, share: (
            (share - 1) * mean / np.expm1(-np.log1p(alpha * mean) / alpha)
        ),
        meaning=PAST_A_HURDLE,
        variance=_at_least_poisson,
        remedies=OF_ZEROS,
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
