"""Checks of how often things happen: zeros, levels, and events in time."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special, stats

from langevin_ppl.diagnostics import thresholds
from langevin_ppl.regression.results.checks import misfit
from langevin_ppl.regression.results.checks.case import STEP, Case, shifted
from langevin_ppl.regression.results.checks.mending import to_try
from langevin_ppl.regression.results.model_checks import Misfit
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.regression.results.survival import follow_up, kaplan_meier, lasting
from langevin_ppl.tables.names import listing

_EVENTS_IN_A_SPAN, _MOST_SPANS = 10, 8


def excess_zeros(case: Case) -> Misfit | None:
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
        to_try(family, None),
        family=family,
    )


def unequal_zeros(case: Case) -> Misfit | None:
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
        to_try(None, mended, "Add a missing term."),
        (name,),
        formula=mended,
    )


def survival_curve(case: Case) -> Misfit | None:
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
        to_try(family, None, "Try another family, or add a missing term."),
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


def wrong_shares(case: Case) -> Misfit | None:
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
        remedy = to_try(None, mended, "Add a missing term.")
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
