"""Run the tests of `misfit` that can fail for a family, and say what to try for each that does."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from langevin_ppl.diagnostics import thresholds
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.evaluation import holds_labels
from langevin_ppl.regression.formula.parser import Formula
from langevin_ppl.regression.formula.terms import SmoothTerm
from langevin_ppl.regression.model.families import FAMILIES, Family
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.supports import COUNTS, SHARES
from langevin_ppl.regression.model.weights import sample_rows
from langevin_ppl.regression.results import misfit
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
from langevin_ppl.regression.results.transforms import transform_of
from langevin_ppl.regression.results.variables import category_values, variables
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.names import describe_rows, listing

_ROWS, _DRAWS, _FEWEST_SPARE_ROWS = 10_000, 25, 12
_MOST_PREDICTORS = 100
_STEP = 1e-4
_EVENTS_IN_A_SPAN, _MOST_SPANS = 10, 8
# A smooth is advised for so many values, and if a line is refused at this level.
_SMOOTH_VALUES, _BENT = 7, 0.05
# A row with this share of a column's variation decides its coefficient alone.
_WHOLE_VARIATION = 0.95


class _Labelled(NamedTuple):
    codes: np.ndarray
    labels: list[str]


class _Residuals(NamedTuple):
    """Of variance 1, with their `slopes` in eta, and the distribution of the response `y`."""

    values: np.ndarray
    slopes: np.ndarray
    y: np.ndarray
    frozen: Any


def _is_tallied(family: Family, data: Observations) -> bool:
    """Whether the response is discrete and seen whole."""
    return family.support.is_discrete and not data.additions


def _shifted(family: Family, eta: np.ndarray, step: float, at: int = 0) -> np.ndarray:
    return eta + (step * np.eye(family.num_predictors)[at] if family.form.modelled else step)


def _scores(mixture: Mixture, data: Observations, eta: np.ndarray) -> np.ndarray:
    """Standard Normal under a right model: a count or a censored row gets a random share of its
    step in the distribution function."""
    below, upto = mixture.shares(data, eta)
    return normal_scores(below + np.random.default_rng(0).random(upto.shape) * (upto - below))


def _residuals(mixture: Mixture, data: Observations, eta: np.ndarray) -> Iterator[_Residuals]:
    """Normal scores, or Pearson's if y is discrete. Labels with no order have a set for each."""
    family, y, frozen = mixture.family, data.y[:, None], mixture.frozen(data, eta)
    own = family.of_the_mean(eta)
    if "quantile" in family.parameters:  # It says only how often a row is below.
        share, below = mixture.sites["quantile"], _scores(mixture, data, eta)
        below = below < normal_scores(share)
        yield _Residuals(
            (share - below) / np.sqrt(share * (1 - share)), np.ones(own.shape), y, None
        )
    elif not _is_tallied(family, data):
        # Rows are unequally informative if their spreads differ on the scale of eta.
        slopes = np.ones(own.shape)
        if family.noise_scale is None:
            whole, step = data.untruncated(), _STEP * (own.std() or 1)
            here, there = (mixture.frozen(whole, _shifted(family, eta, x)) for x in (0, step))
            found = np.nan_to_num(np.abs(there.mean() - here.mean()) / np.sqrt(here.var()))
            slopes = found.clip(1e-300) if found.any() else slopes
        yield _Residuals(_scores(mixture, data, eta), slopes / slopes.mean(), y, frozen)
    elif family.has_eta_by_level:
        for level, chance in enumerate(np.moveaxis(frozen.probabilities, -1, 0)):
            sd, event = np.sqrt(chance * (1 - chance)).clip(1e-8), (y == level).astype(float)
            yield _Residuals((event - chance) / sd, sd, event, stats.bernoulli(chance))
    else:
        mean, sd = frozen.mean(), np.sqrt(frozen.var()).clip(1e-8)
        slopes = (mixture.frozen(data, _shifted(family, eta, _STEP)).mean() - mean) / _STEP / sd
        yield _Residuals((y - mean) / sd, slopes.clip(1e-8), y, frozen)


@dataclass(frozen=True, eq=False)
class _Case:
    """A fit, with the `sample` of its rows that most checks use, and their predictors."""

    design: Design
    posterior: Mixture
    whole: Observations
    labels: pd.Index
    sample: Observations
    numbers: Mapping[str, np.ndarray]
    categories: Mapping[str, _Labelled]
    rng: np.random.Generator

    @cached_property
    def mixture(self) -> Mixture:
        return self.posterior.thinned(_DRAWS)

    @cached_property
    def eta(self) -> np.ndarray:
        return self.sample.eta(self.mixture.sites)

    @cached_property
    def residuals(self) -> list[_Residuals]:
        return list(_residuals(self.mixture, self.sample, self.eta))

    @property
    def counts_events(self) -> bool:
        """Of counts that are all 0 or 1, as in survival data, only the mean is modelled."""
        return self.mixture.family.support is COUNTS and bool(self.whole.y.max() <= 1)

    @property
    def is_transformed(self) -> bool:
        return not getattr(transform_of(self.design), "is_affine", True)

    def family_for(self, fault: Fault) -> str | None:
        """The family to try, if there is one and it can take this response."""
        name = self.mixture.family.remedies.get(fault)
        if not name or FAMILIES[name].support.excludes(self.whole.y).any():
            return None
        return None if self.is_transformed and FAMILIES[name].link.name == "log" else name

    def along_each(self, test: Callable[[np.ndarray], misfit.Test]) -> dict[str, misfit.Test]:
        """A test of the columns that each predictor's trend or levels span."""
        tests = {name: test(misfit.trends(x)) for name, x in self.numbers.items()}
        return tests | {
            name: test(misfit.indicators(x.codes)) for name, x in self.categories.items()
        }

    def following(self, parameter: str, column: str, values: np.ndarray) -> str | None:
        """The formula in which `parameter` follows a column, as some `values` of the rows do."""
        formula, term = self.design.formula, as_term(column)
        if column not in variables(self.design):  # A grouping.
            groups = (x for x in formula.groups if x.terms[0].parameter == parameter)
            is_there = any(each.grouping == column for each in groups)
            return None if is_there else with_term(formula, parameter, f"(1 | {column})")
        terms: list[Any] = [*formula.terms, *formula.smooths]
        own = [x.factors for x in terms if x.parameter == parameter]
        is_there = any(column in formula.columns(factors) for factors in own)
        if column in self.numbers and len(np.unique(x := self.numbers[column])) >= _SMOOTH_VALUES:
            line = misfit.orthonormal(np.column_stack([np.ones(len(x)), x]))
            bends = misfit.curve((values - values.mean(0)) / values.std(0), misfit.bends(x), line)
            if (is_there or bends.p < _BENT) and not _smooth_of(formula, parameter, column):
                return with_term(formula, parameter, f"s({term})", term)
        term = f"C({term})" if column in formula.in_category_calls() else term
        return None if is_there else with_term(formula, parameter, term)


def _smooth_of(formula: Formula, parameter: str, column: str) -> SmoothTerm | None:
    own = (x for x in formula.smooths if x.parameter == parameter)
    return next((x for x in own if column in formula.columns(x.along)), None)


def _to_try(family: str | None, formula: str | None, otherwise: str = "") -> str:
    options = [f"the family {family!r}"] * bool(family) + [f'the formula "{formula}"'] * bool(
        formula
    )
    return f"Try {', or '.join(options)}." if options else otherwise


def _influential_rows(case: _Case) -> Misfit | None:
    data, family = case.whole, case.mixture.family
    means = {site: x.mean(axis=0, keepdims=True) for site, x in case.posterior.sites.items()}
    sets, shifts = max(len(family.levels) * family.has_eta_by_level, 1), np.zeros(len(data.y))
    for values, slopes, y, frozen in _residuals(Mixture(family, means), data, data.eta(means)):
        scores = None
        if _is_tallied(family, data):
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


def _missing_curve(case: _Case) -> Misfit | None:
    chances = dict.fromkeys(case.numbers, 1.0)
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
    if smooth := _smooth_of(formula, "", name):
        own, freer = [smooth.name], f"{smooth.name[:-1]}, k={min(2 * (smooth.size or 25), 100)})"
    elif count < _SMOOTH_VALUES:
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


def _overdispersion(case: _Case) -> Misfit | None:
    test = misfit.dispersion(_scores(case.mixture, case.sample, case.eta), case.residuals[0].values)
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


def _excess_zeros(case: _Case) -> Misfit | None:
    mixture, data, eta = case.mixture, case.sample, case.eta
    kind, sites = mixture.family, mixture.sites
    moved = [
        mixture.frozen(data, _shifted(kind, eta, _STEP, x)) for x in range(kind.num_predictors)
    ]
    for name in kind.auxiliary:
        moved.append(Mixture(kind, sites | {name: sites[name] * (1 + _STEP)}).frozen(data, eta))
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


def _unequal_zeros(case: _Case) -> Misfit | None:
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


def _survival_curve(case: _Case) -> Misfit | None:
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


def _events(case: _Case) -> Iterator[tuple[str, np.ndarray, np.ndarray, Any]]:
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


def _wrong_shares(case: _Case) -> Misfit | None:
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


def _common_slopes(case: _Case) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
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


def _varying_slope(case: _Case) -> Misfit | None:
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


def _unequal_spread(case: _Case) -> Misfit | None:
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


def _transform(case: _Case) -> str:
    return "try another transform" if case.is_transformed else "transform the response"


def _skew(case: _Case) -> Misfit | None:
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


def _heavy_tails(case: _Case) -> Misfit | None:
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


_CHECKS: dict[Fault, Callable[[_Case], Misfit | None]] = {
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
) -> tuple[dict[str, np.ndarray], dict[str, _Labelled]]:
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
            categories[name] = _Labelled(codes, list(map(label_text, labels)))
        else:
            numbers[name] = (column.astype("int64") if holds_dates(column) else column).to_numpy(
                float
            )
    for grouping, rows in zip(design.groupings, data.groups, strict=False):
        categories[grouping.name] = _Labelled(rows.codes, list(grouping.levels))
    return numbers, {name: each for name, each in categories.items() if each.codes.any()}


def _able_to_fail(case: _Case) -> set[str]:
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
    is_time = "censored" in data.additions and not (family.support.is_discrete or family.caveat)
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
    case = _Case(design, mixture, data, labels, sample, numbers, categories, rng)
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
