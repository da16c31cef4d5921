"""Refuse or question groups from which a model could not learn what it asks."""

import itertools

import numpy as np

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.groupings import combinations
from langevin_ppl.regression.multilevel.layout import Multilevel

MOST_EFFECTS = 1_000_000
# A predictor this many SDs from zero makes the intercept an extrapolation.
_FAR_FROM_ZERO = 8
# Of the noise without the groups. Sums of squares lose all their digits below about this.
_NO_NOISE = 1e-8


def require_identified(model: Multilevel, response: str) -> None:
    fixed, data = model.fixed, model.fixed.data
    if (count := sum(model.sizes)) > MOST_EFFECTS:
        raise InputError(
            f"The model has {count:,} group effects, and the limit is {MOST_EFFECTS:,}. Let fewer "
            "terms vary, or fit a sample of the groups."
        )
    for at in model.large:
        if model.repeated[at] and not (fixed.priors.chosen or model.covariances[at].chosen):
            raise InputError(_repetition(model, at))
    noise = fixed.family.noise_scale
    if noise is None or noise in fixed.priors.fixed:
        return
    for grouping, covariance, rows in model.groups:
        if "Intercept" not in grouping.columns:
            continue
        name, sd = grouping.name, covariance.sd_names[grouping.columns.index("Intercept")]
        if grouping.num_levels == len(data.y) and sd not in covariance.fixed:
            raise InputError(
                f"{name!r} has as many groups as there are rows ({len(data.y):,}), so {sd} and "
                f"{noise} are unidentified: the data cannot tell one from the other. Remove the "
                f"term, or fix {noise} by giving a number as its prior."
            )
        y = fixed.family.link.function(data.y) - model.offset[:, 0]
        last = np.empty(grouping.num_levels)
        last[rows.codes] = y
        if grouping.num_levels < data.counts.sum() and np.array_equal(last[rows.codes], y):
            raise InputError(
                f"The response {response!r} is the same in all rows of each {name!r}, so there is "
                "no noise to estimate. Keep one row of each group, and remove the term."
            )


def require_noise(model: Multilevel, noise: float, response: str) -> None:
    """`noise` is the pilot's estimate of the family's noise scale."""
    fixed = model.fixed
    if fixed.family.noise_scale not in (None, *fixed.priors.fixed) and (
        noise < _NO_NOISE * fixed.rough.noise
    ):
        raise InputError(
            f"The response {response!r} is an exact function of the groups and the predictors, so "
            "there is no noise to estimate. Remove any predictor that was computed from it."
        )


def _repetition(model: Multilevel, at: int) -> str:
    name, column = model.groupings[at].name, model.repeated[at][0]
    return (
        f"The other terms already give each {name!r} its own {column!r}, so the data say nothing "
        f"of sd({column}|{name}), and its prior only widens the coefficients. Remove either the "
        "group term, or the terms that tell those groups apart."
    )


def doubts_about(model: Multilevel) -> list[str]:
    """Where the posterior is proper, but leans on the priors."""
    fixed, data = model.fixed, model.fixed.data
    doubts = [_repetition(model, at) for at, columns in enumerate(model.repeated) if columns]
    support = fixed.family.support
    are_labels = support.is_binary or support.has_levels or support.has_trials
    outcomes = data.outcomes.sum()
    triples = model.groups
    for grouping, covariance, rows in triples:
        name, width = grouping.name, len(grouping.columns)
        if are_labels and grouping.num_levels >= outcomes:
            doubts.append(
                f"{name!r} has a group for each outcome, so for a yes-or-no response or a label "
                "its SD is unidentified, and only inflates the coefficients. Remove the term."
            )
        elif fixed.family.noise_scale and width > 1 and np.bincount(rows.codes).max() <= width:
            doubts.append(
                f"No {name!r} has more rows than the {width} effects that vary by it, so their SDs "
                f"may be unidentified beside {fixed.family.noise_scale}. Let fewer terms vary."
            )
        means, spreads = np.abs(rows.values.mean(0)), rows.values.std(0)
        far = (means > _FAR_FROM_ZERO * spreads) & (spreads > 1e-13 * means)
        if far.any() and "Intercept" in grouping.columns and not covariance.fixed:
            column = grouping.columns[far.argmax()]
            doubts.append(
                f"{column!r} lies far from zero, where the intercepts of {name!r} are taken, so "
                "their SD and correlations describe an extrapolation, and the priors weigh on "
                f"them. Write center({column}) in its place."
            )
    for (first, _, rows), (second, _, others) in itertools.combinations(triples, 2):
        alike = first.num_levels == second.num_levels and set(first.columns) & set(second.columns)
        if alike and len(combinations([rows.codes, others.codes])[1]) == first.num_levels:
            doubts.append(
                f"{first.name!r} and {second.name!r} make the same groups, so only the sum of "
                "their variances is identified. Remove one of them."
            )
    return doubts
