"""Checks of the linear predictor: rows that decide it, and curves or slopes that it lacks."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import thresholds
from langevin_ppl.regression.formula.functions import MOST_BASIS_COLUMNS
from langevin_ppl.regression.results.checks import misfit
from langevin_ppl.regression.results.checks.case import (
    MOST_PREDICTORS,
    SMOOTH_VALUES,
    Case,
    is_tallied,
    residuals_of,
    smooth_of,
)
from langevin_ppl.regression.results.checks.mending import as_term, to_try, with_term
from langevin_ppl.regression.results.criticism import normal_scores
from langevin_ppl.regression.results.model_checks import Misfit
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.tables.names import describe_rows, listing

_ROWS_FOR_A_MEDIAN, _FEWEST_VALUES = 10_000, 24
# A row with this share of a column's variation decides its coefficient alone.
_WHOLE_VARIATION = 0.95


def influential_rows(case: Case) -> Misfit | None:
    data, family = case.whole, case.mixture.family
    means = {site: x.mean(axis=0, keepdims=True) for site, x in case.posterior.sites.items()}
    sets, shifts = max(len(family.levels) * family.has_eta_by_level, 1), np.zeros(len(data.y))
    for values, slopes, y, frozen in residuals_of(Mixture(family, means), data, data.eta(means)):
        scores = None
        if is_tallied(family, data):
            tail = np.minimum(frozen.cdf(y), 1 - frozen.cdf(y - 1))[:, 0]
            scores = -normal_scores(tail.clip(0, 0.5))
        p, shift = misfit.influence(data.part(0).X, data.counts, slopes[:, 0], values[:, 0], scores)
        is_odd = (sets * p < thresholds.MISFIT) & (shift > thresholds.INFLUENTIAL_SHIFT)
        shifts = np.maximum(shifts, np.where(is_odd, shift, 0))
    for name, column in zip(case.design.names, data.X.T, strict=True):
        squares = (column - np.median(column[:: len(column) // _ROWS_FOR_A_MEDIAN + 1])) ** 2
        row = int(squares.argmax())
        is_alone = squares[row] > _WHOLE_VARIATION * (data.counts @ squares)
        if is_alone and len(np.unique(column)) > _FEWEST_VALUES:
            return Misfit(
                "influential_rows",
                f"Influential row: {name!r} is {column[row]:.6g} in "
                f"{describe_rows(case.labels[[row]])}, so far from the rest that this row alone "
                "decides its coefficient.",
                "Check it for an error or a code for 'missing', and fit again without it, or "
                "take the log of a skewed predictor.",
                (name,),
            )
    if not shifts.any():
        return None
    rows = np.argsort(-shifts)[: np.count_nonzero(shifts)]
    robust = case.family_for("heavy_tails") or case.family_for("overdispersion")
    return Misfit(
        "influential_rows",
        f"Influential rows: the others would hardly predict {describe_rows(case.labels[rows])}. "
        f"Leaving {'it' if len(rows) == 1 else 'the first'} out would move the coefficients by "
        f"about {shifts.max():.1f} SDs.",
        "Check for an error, and compare with a fit without."
        + f" The family {robust!r} gives such rows less weight." * bool(robust),
        family=robust,
    )


def _finer_than_a_smooth(case: Case) -> dict[str, float]:
    """The p-value, for a column of each smooth, that the data turn faster than its basis can."""
    formula, chances = case.design.formula, {}
    for term in (x for x in formula.smooths if not x.parameter):
        if names := [x for x in formula.columns(term.along) if x in case.numbers]:
            places = [misfit.centred_ranks(case.numbers[x]) for x in names]
            by = (case.categories.get(x) for x in formula.columns(term.factors))
            places += [2.0 * each.codes for each in by if each]
            ties = 1e-9 * case.rng.random((len(places[0]), len(places)))
            test = misfit.neighbours(case.residuals[0].values, np.column_stack(places) + ties)
            if test.size > thresholds.NEIGHBOURS:
                chances[names[0]] = test.p * len(case.numbers)
    return chances


def missing_curve(case: Case) -> Misfit | None:
    chances = dict.fromkeys(case.numbers, 1.0) | _finer_than_a_smooth(case)
    for values, slopes, *_ in case.residuals:
        weights = slopes.mean(axis=1, keepdims=True)
        fitted = misfit.orthonormal(weights * case.sample.part(0).X)
        for name, x in case.numbers.items():
            test = misfit.curve(values, weights * misfit.bends(x), fitted)
            chances[name] = min(chances[name], test.p * len(case.residuals) * len(chances))
    if not (
        bent := sorted(
            (x for x in chances if chances[x] < thresholds.MISFIT), key=chances.__getitem__
        )
    ):
        return None
    name, x = bent[0], case.numbers[bent[0]]
    formula, count = case.design.formula, len(np.unique(x))
    term = name if name in case.design.names else as_term(name)
    others = f" So they do along {listing(bent[1:], 3)}." * (len(bent) > 1)
    freer, simpler = f"s({term})", [f"poly({term}, 2)"]
    simpler += [f"log({term})"] * bool(x.max() > 3 * x.min() > 0)
    own = [
        x.name for x in formula.terms if formula.columns(x.factors) == [name] and not x.parameter
    ]
    if smooth := smooth_of(formula, "", name):
        size = 2 * case.design.states[smooth.name]["basis"]["weights"].shape[1] + 10
        own, freer = (
            [smooth.name],
            f"{smooth.name[:-1]}, k={min(size // 10 * 10, MOST_BASIS_COLUMNS)})",
        )
    elif count < SMOOTH_VALUES:
        freer = f"C({term})"
    elif case.mixture.family.has_eta_by_level:
        freer = f"bs({term}, df={5 if own == [name] else 8})"
    mended = with_term(formula, "", freer, term if own in ([], [name]) else own[0])
    return Misfit(
        "missing_curve",
        f"Missing curve: the residuals rise and fall along {name!r}, in a way that the terms do "
        f"not follow.{others}",
        to_try(None, mended) + f" Or {' or '.join(simpler)} may do." * (own == [name]),
        tuple(bent),
        formula=mended,
    )


def common_slopes(case: Case) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """The terms of one column that change within a grouping's levels, and may not vary by it."""
    design = case.design
    for grouping, rows in zip(design.groupings, case.sample.groups, strict=False):
        varying = {name for terms in grouping.terms for name in terms}
        if "Intercept" not in varying and any(":" not in x and x in design.levels for x in varying):
            continue  # An effect for each level of a category holds its contrasts.
        for term, names in itertools.islice(design.part("").terms.items(), MOST_PREDICTORS):
            if len(names) == 1 and ":" not in term and term not in varying:
                x = case.sample.X[:, design.names.index(names[0])]
                if pd.Series(x).groupby(rows.codes).nunique().max() > 1:
                    yield term, grouping.name, x, rows.codes


def varying_slope(case: Case) -> Misfit | None:
    found = [
        (misfit.varying_slope(each.values, each.slopes.mean(1), x, codes), term, grouping)
        for term, grouping, x, codes in common_slopes(case)
        for each in case.residuals
    ]
    (p, size), term, grouping = min(found)
    if p * len(found) >= thresholds.MISFIT or size < thresholds.SLOPE_VARIANCE:
        return None
    formula, varying, mended = case.design.formula, f"({term} | {grouping})", None
    if f"(1|{grouping})" in formula.text.partition(";")[0].replace(" ", ""):
        mended = with_term(formula, "", varying, f"(1 | {grouping})")
    return Misfit(
        "varying_slope",
        f"Varying slope: the effect of {term!r} differs between the groups of {grouping!r}, so its "
        "interval is too narrow.",
        to_try(None, mended, f"Let it vary, as in {varying}."),
        (term, grouping),
        formula=mended,
    )
