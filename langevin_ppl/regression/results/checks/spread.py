"""Checks of the residuals' spread and shape."""

from functools import partial

import numpy as np

from langevin_ppl.diagnostics import thresholds
from langevin_ppl.regression.model.families import FAMILIES
from langevin_ppl.regression.model.supports import SHARES
from langevin_ppl.regression.results.checks import misfit
from langevin_ppl.regression.results.checks.case import Case, quantile_scores
from langevin_ppl.regression.results.checks.mending import to_try, with_noise
from langevin_ppl.regression.results.model_checks import Misfit


def overdispersion(case: Case) -> Misfit | None:
    test = misfit.dispersion(
        quantile_scores(case.mixture, case.sample, case.eta), case.residuals[0].values
    )
    if test.p >= thresholds.MISFIT or test.size < thresholds.OVERDISPERSION:
        return None
    family, formula = case.family_for("overdispersion"), case.design.formula
    mended = with_noise(formula) if "errors" in formula.additions else None
    remedy = "Give each row an effect of its own: number the rows in a column, and add (1 | row)."
    return Misfit(
        "overdispersion",
        f"Overdispersion: the {'counts' if case.mixture.family.support.is_discrete else 'rows'} "
        f"vary {test.size:.1f} times as much as the model allows, so its intervals are too narrow.",
        to_try(family, mended, remedy),
        family=family,
        formula=mended,
    )


def unequal_spread(case: Case) -> Misfit | None:
    scores = case.residuals[0].values
    tests, kind = case.along_each(partial(misfit.spread, scores)), case.mixture.family
    column, eta = min(tests, key=lambda x: tests[x].p, default=""), kind.of_the_mean(case.eta)
    # The posterior mean of eta depends on the residuals, so each draw is set against its own.
    by_draw = [misfit.spread(scores[:, [i]], misfit.trends(x)) for i, x in enumerate(eta.T)]
    tests[""] = misfit.Test(*np.median(by_draw, axis=0))
    name, (p, ratio) = min(tests.items(), key=lambda pair: pair[1].p)
    if p * len(tests) >= thresholds.MISFIT or ratio < thresholds.SPREAD_RATIO:
        return None
    # The remedy's spread grows with the mean if the family's own does not, and the reverse.
    growth = np.corrcoef(misfit.centred_ranks(eta[:, 0]), np.abs(scores[:, 0]))[0, 1]
    growth *= 1 if case.mixture.family.link.name == "identity" else -1
    is_of_mean = tests[""].p * len(tests) < thresholds.MISFIT and growth > 0
    family = case.family_for("unequal_spread") if is_of_mean else None
    spread, mended = next(iter(kind.parameters), ""), None
    if column and spread in (*kind.auxiliary, *kind.form.modelled):
        mended = case.following(spread, column, np.abs(scores))
    return Misfit(
        "unequal_spread",
        f"Unequal spread: with {repr(name) if name else 'the fitted value'}, the residuals' spread "
        f"changes by a factor of {ratio:.1f}, so intervals are too wide for some rows and too "
        "narrow for others.",
        to_try(family, mended, f"Add a missing term, or {_transform(case)}."),
        (name,) * bool(name),
        family,
        mended,
    )


def _transform(case: Case) -> str:
    return "try another transform" if case.is_transformed else "transform the response"


def skew(case: Case) -> Misfit | None:
    test = misfit.skew(case.residuals[0].values)
    if test.p >= thresholds.MISFIT / 2 or abs(test.size) < thresholds.SKEW:
        return None
    family = case.family_for("skew")
    if family and (test.size > 0) != (FAMILIES[family].has_normal_noise):
        family = None  # The log-normal has the longest right tail of all, and the gamma's is less.
    return Misfit(
        "skew",
        f"Skew: the residuals have a long {'upper' if test.size > 0 else 'lower'} tail, so "
        "predictive intervals are lopsided.",
        to_try(family, None, f"Add a missing term, or {_transform(case)}."),
        family=family,
    )


def heavy_tails(case: Case) -> Misfit | None:
    test = misfit.heavy_tails(case.residuals[0].values)
    if test.p >= thresholds.MISFIT or test.size < thresholds.EXCESS_KURTOSIS:
        return None
    family, name = case.family_for("heavy_tails"), case.design.formula.response
    is_share = case.mixture.family.support is SHARES
    scale = f"log({name} / (1 - {name}))" if is_share else f"log({name})"
    return Misfit(
        "heavy_tails",
        "Heavy tails: large residuals are commoner than the model allows (their excess kurtosis "
        f"is {test.size:.1f}).",
        f"Try the family 'student_t'{'' if family else f' on {scale}'}.",
        family=family,
    )
