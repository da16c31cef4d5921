"""Each family and link on a real table, with the same model in statsmodels.

`Case.reference` gives its estimates in the order of `summary()`, and their standard errors.
"""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from benchmarks.target import Formula, Target
from benchmarks.targets.plain_formulas import plain_family

LINKS = {
    "logit": sm.families.links.Logit,
    "probit": sm.families.links.Probit,
    "cloglog": sm.families.links.CLogLog,
    "log": sm.families.links.Log,
    "inverse": sm.families.links.InversePower,
    "identity": sm.families.links.Identity,
}
ERRORS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


class Case(NamedTuple):
    family: str
    link: str
    table: str
    formula: str

    def __str__(self):
        return f"{self.family}-{self.link}"

    def data(self):
        table = getattr(sm.datasets, self.table).load_pandas().data
        return table.iloc[:: max(len(table) // 1000, 1)]

    def target(self):
        formula = Formula(
            self.formula, self.data(), self.family, self.link, ("mle", self.reference)
        )
        return Target(formula, reference=partial(plain_family, formula))

    def reference(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result, convert = globals()[f"_{self.family}"](self.formula, self.data(), self.link)
        params = np.asarray(result.params)
        slopes = approx_fprime(params, convert, centered=True)
        return convert(params), np.sqrt(
            np.diag(slopes @ np.asarray(result.cov_params()) @ slopes.T)
        )


class _Estimates(NamedTuple):
    params: np.ndarray
    covariance: np.ndarray

    def cov_params(self):
        return self.covariance


def _polished(model, start=None):
    rough = model.fit(start, method="bfgs", maxiter=2000, disp=0)
    return model.fit(rough.params, method="newton", disp=0)


def _bernoulli(formula, data, link):
    family = sm.families.Binomial(LINKS[link]())
    return smf.glm(formula, data, family=family).fit(tol=1e-12), np.array


def _binomial(formula, data, link):
    return _bernoulli(formula.replace("cbind(NABOVE, NBELOW)", "NABOVE + NBELOW"), data, link)


def _gamma(formula, data, link):
    family = sm.families.Gamma(LINKS[link]())
    return smf.glm(formula, data, family=family).fit(tol=1e-12), np.array


def _beta(formula, data, link):
    model = BetaModel.from_formula(formula, data, link=LINKS[link]())
    return _polished(model), lambda x: np.append(x[:-1], np.exp(x[-1]))


def _ordinal(formula, data, link):
    model = OrderedModel.from_formula(formula, data, distr=ERRORS[link])
    count = model.k_vars
    return _polished(model), lambda x: np.append(
        x[:count], model.transform_threshold_params(x)[1:-1]
    )


def _categorical(formula, data, link):
    result = smf.mnlogit(formula, data).fit(disp=0)
    return _Estimates(result.params.to_numpy().ravel("F"), result.cov_params()), np.array


def _zero_inflated_poisson(formula, data, link, kind=sm.ZeroInflatedPoisson):
    model = kind.from_formula(formula, data)
    # statsmodels' gradient steps can end in NaN, unless a simplex has brought them near the peak.
    start = np.zeros(len(model.exog_names))
    start[1], start[1 + model.exog.shape[1] :] = np.log(model.endog.mean()), 0.5
    near = model.fit(start, method="nm", maxiter=10_000, disp=0).params
    params = _polished(model, near).params.to_numpy()
    # The Hessian that statsmodels has for these models lacks some terms.
    return _Estimates(
        params, np.linalg.inv(-approx_hess(params, model.loglike))
    ), lambda x: np.append(x[1:], stats.logistic.cdf(x[0]))


def _zero_inflated_negative_binomial(formula, data, link):
    return _zero_inflated_poisson(formula, data, link, sm.ZeroInflatedNegativeBinomialP)


_CASES = [
    *(Case("bernoulli", link, "anes96", "vote ~ selfLR + age") for link in ERRORS),
    *(
        Case("binomial", link, "star98", "cbind(NABOVE, NBELOW) ~ LOWINC + PTRATIO")
        for link in ERRORS
    ),
    *(Case("beta", link, "statecrime", "I(poverty / 100) ~ hs_grad + urban") for link in ERRORS),
    *(Case("ordinal", link, "anes96", "PID ~ selfLR + age") for link in ERRORS),
    *(Case("gamma", x, "scotland", "YES ~ COUTAX + MOR") for x in ("log", "inverse", "identity")),
    Case("categorical", "logit", "anes96", "PID ~ selfLR + age"),
    Case("zero_inflated_poisson", "log", "randhie", "mdvis ~ idp + disea"),
    Case("zero_inflated_negative_binomial", "log", "modechoice", "ttme ~ hinc + psize"),
]
CASES = {str(case): case for case in _CASES}
TARGETS = {name: case.target for name, case in CASES.items()}
