"""Run the tests of `misfit` that can fail for a family, and say what to try for each that does."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from langevin_ppl.diagnostics import thresholds
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.evaluation import holds_labels
from langevin_ppl.regression.formula.functions import MOST_BASIS_COLUMNS
from langevin_ppl.regression.model.families import FAMILIES
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.supports import SHARES
from langevin_ppl.regression.model.weights import sample_rows
from langevin_ppl.regression.results import misfit
from langevin_ppl.regression.results.checked_case import (
    SMOOTH_VALUES,
    STEP,
    Case,
    Labelled,
    is_tallied,
    quantile_scores,
    residuals_of,
    shifted,
    smooth_of,
)
from langevin_ppl.regression.results.criticism import normal_scores
from langevin_ppl.regression.results.mending import as_term, with_noise, with_term
from langevin_ppl.regression.results.model_checks import Fault, Misfit, ModelChecks
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.regression.results.survival import (
    follow_up,
    is_right_censored,
    kaplan_meier,
    lasting,
)
from langevin_ppl.regression.results.variables import category_values, variables
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.names import describe_rows, listing

_ROWS, _FEWEST_SPARE_ROWS = 10_000, 12
_MOST_PREDICTORS = 100
_EVENTS_IN_A_SPAN, _MOST_SPANS = 10, 8
# A row with this share of a column's variation decides its coefficient alone.
_WHOLE_VARIATION = 0.95


def _to_try(family: str | None, formula: str | None, otherwise: str = "") -> str:
    options = [f"the family {family!r}"] * bool(family) + [f'the formula "{formula}"'] * bool(
        formula
    )
    return f"Try {', or '.join(options)}." if options else otherwise


def _influential_rows(case: Case) -> Misfit | None:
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
        squares = (column - np.median(column[:: len(column) // _ROWS + 1])) ** 2
        row = int(squares.argmax())
        is_alone = squares[row] > _WHOLE_VARIATION * (data.counts @ squares)
        if is_alone and len(np.unique(column)) > 2 * _FEWEST_SPARE_ROWS:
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


def _missing_curve(case: Case) -> Misfit | None:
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
        _to_try(None, mended) + f" Or {' or '.join(simpler)} may do." * (own == [name]),
        tuple(bent),
        formula=mended,
    )


def _overdispersion(case: Case) -> Misfit | None:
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
        _to_try(family, mended, remedy),
        family=family,
        formula=mended,
    )


def _excess_zeros(case: Case) -> Misfit | None:
    mixture, data, eta = case.mixture, case.sample, case.eta
    kind, sites = mixture.family, mixture.sites
    moved = [mixture.frozen(data, shifted(kind, eta, STEP, x)) for x in range(kind.num_predictors)]
    for name in kind.auxiliary:
        moved.append(Mixture(kind, sites | {name: sites[name] * (1 + STEP)}).frozen(data, eta))
    replicates, here = mixture.simulate(data, eta, case.rng), mixture.frozen(data, eta)
    test = misfit.excess_zeros(data.y, replicates, here, moved, kind.of_the_mean(eta))
    seen, expected = np.mean(data.y == 0), test.size / len(data.y)
    if test.p >= thresholds.MISFIT or seen <= expected:
        return None
    family = case.family_for("excess_zeros")
    return Misfit(
        "excess_zeros",
        f"Excess zeros: {seen:.1%} of the counts are zero, and the model expects {expected:.1%}.",
        _to_try(family, None),
        family=family,
    )


def _unequal_zeros(case: Case) -> Misfit | None:
    chance = case.mixture.frozen(case.sample, case.eta).cdf(0)
    weights = np.sqrt(chance * (1 - chance)).clip(1e-8)
    values, weights = ((case.sample.y == 0)[:, None] - chance) / weights, weights.mean(1)[:, None]
    level = misfit.orthonormal(weights)
    tests = case.along_each(lambda columns: misfit.curve(values, weights * columns, level))
    name = min(tests, key=lambda name: tests[name].p)
    if tests[name].p * len(tests) >= thresholds.MISFIT:
        return None
    mended = case.following(list(case.mixture.family.parameters)[-1], name, values)
    return Misfit(
        "unequal_zeros",
        f"Unequal zeros: their share changes with {name!r}, and the model does not follow it.",
        _to_try(None, mended, "Add a missing term."),
        (name,),
        formula=mended,
    )


def _survival_curve(case: Case) -> Misfit | None:
    """The events in each span of time, against the hazard of the rows that were then at risk."""
    data, (starts, ends, is_event) = case.sample, follow_up(case.sample)
    count = min(is_event.sum() // _EVENTS_IN_A_SPAN, _MOST_SPANS)
    if count < 2:
        return None
    cuts = np.unique(np.quantile(ends[is_event], np.arange(1, count) / count))
    frozen = case.mixture.frozen(data.untruncated(), case.eta)
    hazards = [
        -np.log1p(-frozen.cdf(np.clip(cut, starts, ends)[:, None]).clip(0, 1 - 1e-15)).sum(0)
        for cut in (-np.inf, *cuts, np.inf)
    ]
    seen = np.bincount(cuts.searchsorted(ends[is_event]), minlength=len(cuts) + 1)
    if misfit.events(seen, np.diff(hazards, axis=0)) >= thresholds.MISFIT:
        return None
    ours, theirs = (
        lasting(case.mixture, data, case.eta, cuts).mean((0, 1)),
        kaplan_meier(data, cuts),
    )
    at, family = np.abs(ours - theirs).argmax(), case.family_for("survival_curve")
    if abs(ours[at] - theirs[at]) < thresholds.SURVIVAL_GAP:
        return None
    return Misfit(
        "survival_curve",
        f"Survival curve: the model has {ours[at]:.0%} of the rows last beyond {cuts[at]:.4g}, and "
        f"Kaplan and Meier's estimate is {theirs[at]:.0%}.",
        _to_try(family, None, "Try another family, or add a missing term."),
        family=family,
    )


def _events(case: Case) -> Iterator[tuple[str, np.ndarray, np.ndarray, Any]]:
    """What may be said of a discrete response, with each row's hits, chances and trials."""
    family, data, y = case.mixture.family, case.sample, case.sample.y[:, None]
    frozen, labels = case.residuals[0].frozen, case.design.levels.get(case.design.formula.response)
    if family.has_eta_by_level:
        for label, each in zip(family.levels, case.residuals, strict=True):
            yield f"are {label!r}", each.y, each.frozen.mean(), 1
    elif family.support.has_levels:
        for level, label in enumerate(family.levels[:-1]):
            yield f"are {label!r}{' or lower' * bool(level)}", y <= level, frozen.cdf(level), 1
        ends = frozen.probabilities[..., [0, -1]].sum(-1)
        yield "are at an end of the scale", np.isin(y, [0, len(family.levels) - 1]), ends, 1
    elif labels or data.trials is not None:
        trials = 1 if data.trials is None else data.trials[:, None]
        yield (
            f"are {repr(labels[1]) if labels else 'successes'}",
            y,
            case.mixture.means(data, case.eta),
            trials,
        )
    elif case.counts_events:
        yield "are 1", y, frozen.mean(), None
    else:
        cuts = np.unique([0, *np.quantile(y, [0.25, 0.5, 0.75], method="lower")])
        for cut in cuts:
            yield f"are {cut:g}{' or less' * bool(cut)}", y <= cut, frozen.cdf(cut), 1


def _wrong_shares(case: Case) -> Misfit | None:
    fifths = [f"in its {x} fifth" for x in ("lowest", "second", "middle", "fourth", "highest")]
    ways = {name: (x.codes[:, None], x.labels) for name, x in case.categories.items()}
    ways |= {name: (misfit.fifths(x)[:, None], fifths) for name, x in case.numbers.items()}
    family, mended = case.mixture.family, None
    if not family.has_eta_by_level:  # An exposure may depend on the response, as a time does.
        eta = family.of_the_mean(replace(case.sample, offset=None).eta(case.mixture.sites))
        ways[""] = misfit.fifths(eta.round(12)), fifths
    found = []
    cases = itertools.product(_events(case), ways.items())
    for (event, hits, chances, trials), (name, (bins, labels)) in cases:
        scores, *both = misfit.shares(hits, chances, trials, bins)
        p = np.median(stats.chi2.sf(np.nansum(scores**2, 0), np.isfinite(scores).sum(0)))
        worst = np.abs(np.nan_to_num(scores).mean(1)).argmax()
        found.append((p, name, event, labels[worst], *(np.nanmean(x[worst]) for x in both)))
    alarms = [
        each
        for each in found
        if each[0] * len(found) < thresholds.MISFIT
        and np.exp(np.ptp(special.logit(np.clip(each[-2:], 0, 1)))) > thresholds.SHARE_ODDS
    ]
    if not alarms:
        return None
    _, name, event, place, seen, expected = min(alarms)
    columns = tuple(dict.fromkeys(each[1] for each in sorted(alarms) if each[1]))
    others = [each for each in columns if each != name]
    remedy = "Add a missing interaction or curve."
    if family.has_cutpoints and name:
        remedy = f"The family 'categorical' lets {name!r} act on each level in its own way."
    elif family.support.labels is None and not (family.support.has_trials or case.counts_events):
        if name and family.parameters:
            mended = case.following(
                next(iter(family.parameters)), name, abs(case.residuals[0].values)
            )
        remedy = _to_try(None, mended, "Add a missing term.")
        remedy = f"The zeros or the spread are not the family's. {remedy}"
    elif len(family.links) > 1:
        remedy = "Add a missing interaction or curve, or try another link."
    return Misfit(
        "wrong_shares",
        f"Wrong shares: where {repr(name) if name else 'the fitted value'} is {place}, {seen:.1%} "
        f"of the responses {event}, and the model expects {expected:.1%}."
        + f" They are also wrong along {listing(others, 5)}."
        * bool(others),
        remedy,
        columns,
        "categorical" if family.has_cutpoints and name else None,
        mended,
    )


def _common_slopes(case: Case) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """The terms of one column that change within a grouping's levels, and may not vary by it."""
    design = case.design
    for grouping, rows in zip(design.groupings, case.sample.groups, strict=False):
        varying = {name for terms in grouping.terms for name in terms}
        if "Intercept" not in varying and any(":" not in x and x in design.levels for x in varying):
            continue  # An effect for each level of a category holds its contrasts.
        for term, names in itertools.islice(design.part("").terms.items(), _MOST_PREDICTORS):
            if len(names) == 1 and ":" not in term and term not in varying:
                x = case.sample.X[:, design.names.index(names[0])]
                if pd.Series(x).groupby(rows.codes).nunique().max() > 1:
                    yield term, grouping.name, x, rows.codes


def _varying_slope(case: Case) -> Misfit | None:
    found = [
        (misfit.varying_slope(each.values, each.slopes.mean(1), x, codes), term, grouping)
        for term, grouping, x, codes in _common_slopes(case)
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
        _to_try(None, mended, f"Let it vary, as in {varying}."),
        (term, grouping),
        formula=mended,
    )


def _unequal_spread(case: Case) -> Misfit | None:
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
        _to_try(family, mended, f"Add a missing term, or {_transform(case)}."),
        (name,) * bool(name),
        family,
        mended,
    )


def _transform(case: Case) -> str:
    return "try another transform" if case.is_transformed else "transform the response"


def _skew(case: Case) -> Misfit | None:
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
        _to_try(family, None, f"Add a missing term, or {_transform(case)}."),
        family=family,
    )


def _heavy_tails(case: Case) -> Misfit | None:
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


_CHECKS: dict[Fault, Callable[[Case], Misfit | None]] = {
    "influential_rows": _influential_rows,
    "overdispersion": _overdispersion,
    "excess_zeros": _excess_zeros,
    "unequal_zeros": _unequal_zeros,
    "survival_curve": _survival_curve,
    "missing_curve": _missing_curve,
    "varying_slope": _varying_slope,
    "wrong_shares": _wrong_shares,
    "unequal_spread": _unequal_spread,
    "skew": _skew,
    "heavy_tails": _heavy_tails,
}


def _predictors(
    design: Design, data: Observations, table: pd.DataFrame | None
) -> tuple[dict[str, np.ndarray], dict[str, Labelled]]:
    """Those with three or more values to bend along, and the others with the groupings."""
    if table is None:  # An early saved fit has only its design.
        singles = [names[0] for names in design.terms.values() if len(names) == 1]
        columns = {name: pd.Series(data.X[:, design.names.index(name)]) for name in singles}
    else:
        columns = {name: table[name] for name in variables(design)}
    numbers, categories = {}, {}
    for name, column in list(columns.items())[:_MOST_PREDICTORS]:
        is_labels = table is not None and category_values(design, name, column) is not None
        if is_labels or holds_labels(column) or column.nunique() < 3:
            codes, labels = pd.factorize(column)
            categories[name] = Labelled(codes, list(map(label_text, labels)))
        else:
            numbers[name] = (column.astype("int64") if holds_dates(column) else column).to_numpy(
                float
            )
    for grouping, rows in zip(design.groupings, data.groups, strict=False):
        categories[grouping.name] = Labelled(rows.codes, list(grouping.levels))
    return numbers, {name: each for name, each in categories.items() if each.codes.any()}


def _able_to_fail(case: Case) -> set[str]:
    family, data = case.mixture.family, case.sample
    wanted = {"influential_rows", *["missing_curve"] * bool(case.numbers), *family.remedies}
    wanted |= {"varying_slope"} if any(_common_slopes(case)) else set()
    most = 1 if family.support.is_binary else np.inf if data.trials is None else data.trials.max()
    is_yes_or_no = case.counts_events or most <= 1
    if is_yes_or_no:
        wanted -= {"overdispersion", "excess_zeros"}
    # With a coefficient for each kind of row, these reproduce every share whatever the data.
    is_free = is_yes_or_no or family.support.has_trials or family.has_eta_by_level
    is_saturated = not data.groups and len(np.unique(data.X, axis=0)) <= data.X.shape[1]
    if family.support.is_discrete and not (is_free and is_saturated):
        wanted.add("wrong_shares")
    if family.noise and family.noise not in (*family.auxiliary, *family.form.modelled):
        wanted.add("overdispersion")  # Of known errors.
    if data.additions:  # These count rows, and need each one seen whole.
        wanted -= {"excess_zeros", "unequal_zeros", "wrong_shares"}
    if not (case.numbers or case.categories):
        wanted.discard("unequal_zeros")
    wanted.discard("survival_curve")
    is_time = "censored" in data.additions and not (family.support.is_discrete or family.is_working)
    wanted |= {"survival_curve"} if is_time and is_right_censored(data) else set()
    return wanted


@np.errstate(all="ignore")
def check_model(
    design: Design, mixture: Mixture, data: Observations, labels: pd.Index, table: Any
) -> ModelChecks:
    """The checks of a fit. `table` has the fitted rows' predictors as they were read, if known."""
    if data.counts.sum() - data.X.shape[1] < _FEWEST_SPARE_ROWS:
        return ModelChecks(notes=("There are too few rows for the terms to show a fault.",))
    if not all(np.isfinite(draws).all() for draws in mixture.sites.values()):
        return ModelChecks(notes=("The draws are not all finite.",))
    rng = np.random.default_rng(0)
    rows = sample_rows(data, _ROWS, rng)
    sample = replace(data.take(rows), weights=None)
    numbers, categories = _predictors(design, sample, None if table is None else table.iloc[rows])
    case = Case(design, mixture, data, labels, sample, numbers, categories, rng)
    wanted, found = _able_to_fail(case), dict[Fault, Misfit | None]()
    for fault in (x for x in _CHECKS if x in wanted):
        # Any fault of more exact name also makes the shares wrong.
        if fault != "wrong_shares" or not any(list(found.values())[1:]):
            found[fault] = _CHECKS[fault](case)
    if len(found) < 2 and not any(found.values()):
        return ModelChecks(notes=("The terms can fit any shares, so no fault could show.",))
    notes = ["The counts are all 0 or 1, so only their mean was checked."] * case.counts_events
    if len(rows) < data.counts.sum():
        notes.append(f"All checks but that of influence used {len(rows):,} random rows.")
    if len(variables(design)) > _MOST_PREDICTORS:
        notes.append(f"Only the first {_MOST_PREDICTORS} predictors were looked along.")
    return ModelChecks(tuple(filter(None, found.values())), tuple(found), tuple(notes))
