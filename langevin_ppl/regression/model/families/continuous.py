"""The families of measurements, times, shares and angles."""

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
    about,
)
from langevin_ppl.regression.model.family import Family, Parameter
from langevin_ppl.regression.model.twins import WithZeros

_SIGMA = {
    "sigma": Parameter(lambda unit: dist.Exponential(1 / unit), information=2.0, has_units=True)
}
_NU = {"nu": Parameter(lambda unit: dist.Gamma(2.0, 0.1), level=2.0, information=0.05)}
_SHAPE, _SHAPES = {"shape": about(1.0)}, {"heavy_tails": "", "unequal_spread": ""}
_OF_TIMES = "Coefficients are effects on the {scale} of {response}: a positive one lengthens it."
ROWS = (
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
        parameters={"shape": about(0.0, 1.8)},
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
        parameters=_SHAPE | HURDLE,
        tails=tails.with_zeros(tails.gamma),
        expectation=lambda mean, shape, share: mean * (1 - share),
        meaning=PAST_A_HURDLE,
        remedies=_SHAPES | OF_ZEROS | {"skew": "hurdle_lognormal"},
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
            **HURDLE,
        },
        tails=tails.with_zeros(tails.lognormal),
        expectation=lambda median, sigma, share: median * np.exp(sigma**2 / 2) * (1 - share),
        meaning=PAST_A_HURDLE,
        remedies=_SHAPES | OF_ZEROS | {"skew": "hurdle_gamma"},
    ),
    Family(
        "quantile",
        "Quantile regression",
        supports.REAL,
        (links.IDENTITY,),
        likelihood=distributions.check_loss,
        distribution=twins.asymmetric_laplace,
        parameters={
            **_SIGMA,
            "quantile": replace(CHANCE, prior=lambda unit: 0.5),
            "kink": Parameter(lambda unit: distributions.WIDEST_KINK),
        },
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
        parameters={"kappa": about(1.0)},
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
        parameters=PRECISION,
        tails=tails.beta,
        pull=twins.beta_pull,
        remedies=_SHAPES,
    ),
)
