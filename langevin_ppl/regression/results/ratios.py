"""Coefficients as odds ratios, rate ratios and the like."""

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.expressions import Call, walk
from langevin_ppl.regression.formula.functions import BASES
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.links import IDENTITY, LOG_TIME
from langevin_ppl.regression.results.transforms import UNTRANSFORMED, transform_of


def ratio_table(
    design: Design, family: Family, draws: np.ndarray, tails: np.ndarray
) -> pd.DataFrame:
    """The quantiles of the exponential of each slope, from their `[draw, coefficient]`."""
    kind, unit = ratio_kind(design, family)
    if not kind:
        raise InputError(
            f"Under the {family.link.name} link, a coefficient of {design.formula.response!r} is "
            "not the log of a ratio. Use effects for differences in the response."
        )
    with np.errstate(over="ignore"):
        ends = np.exp(np.quantile(draws / unit, [0.5, *tails], axis=0).T)
    names = pd.Index(family.coefficient_names(design.names), name=kind)
    table = pd.DataFrame(ends, names, ["median", "lower", "upper"])
    # One column of a curve's basis cannot change while the others stay, so it has no ratio.
    formula, others = design.formula, ["Intercept"] * design.has_intercept
    for term in formula.terms:
        nodes = (node for name in term.factors for node in walk(formula.factors[name]))
        if term.parameter or any(isinstance(x, Call) and x.function in BASES for x in nodes):
            others += design.terms[term.name]
    return table.drop(family.coefficient_names(others))


def ratio_kind(design: Design, family: Family) -> tuple[str, float]:
    """What the ratios are called, if there are any, and the coefficient that is a ratio of e."""
    transform = UNTRANSFORMED if family.link.scale else transform_of(design)
    if transform is not None and transform.power == 0 and transform.inner[1] == 0:
        return f"ratio of {'quantiles' if family.is_working else 'medians'}", transform.outer[0]
    kind, modelled = family.link.ratio, family.form.modelled
    if kind and "sigma" in modelled and family.noise_link is not IDENTITY:
        kind = "ratio of medians"  # A log-normal's mean depends on its sigma.
    elif family.link is LOG_TIME and modelled:
        kind += " at the 63rd percentile"  # The only one that a Weibull's shape leaves alone.
    is_partial = any(family.parameters[x].link.name == "logit" for x in modelled)
    return kind + ", zeros aside" * is_partial, 1.0
