"""`compare_models`: which of several models would best predict a new row?"""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.density.seeds import require_seed
from langevin_ppl.diagnostics.thresholds import RELIABLE_K
from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.inference.refitting import held_out_scores
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.results.rows import Rows
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.folds import Fit, folds_of, formula_scores, groups_of, log_densities
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.model.weights import one_by_one
from langevin_ppl.regression.results.predictive import log_mean_exp
from langevin_ppl.regression.results.scores import CrossValidation, cross_validate, leave_one_out
from langevin_ppl.regression.results.transforms import UNTRANSFORMED, Transform, transform_of
from langevin_ppl.tables.names import describe_rows

_SAME_ROWS = (
    "Scores are sums over rows, so they compare only on the same ones. Drop the rows that any "
    "formula lacks a value for, and fit each model to the rest, in the same order."
)
_SAME_DATA = (
    "Scores compare only on the same observations, in the same order and units. For a model of "
    "log(y), observe y itself under LogNormal or a TransformedDistribution."
)


def compare_models(
    fits: Mapping[str, RegressionFit | Posterior],
    *,
    folds: int | None = None,
    leave_out: Any = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Rank fits of the same rows by how well they predict rows that are left out, best first.

    By default that is estimated without refitting, by ArviZ's PSIS-LOO. A formula's response
    such as log(y) is scored as y, so it can be set against y itself.

    Args:
        fits: Results of `regress` or `sample_posterior`, by name.
        folds: Fit each model so many times, each without one random part of the rows.
        leave_out: Leave out whole groups, one at a time or in `folds`. The name of a column or of
            an argument of a model, or else a label for each row.
        seed: For the folds and their fits.

    Returns:
        A row for each name. `elpd` is the expected log predictive density of all rows, with its
        standard error `se`. `elpd_diff` is that less the best one's, with `se_diff`; under twice
        that, it may be chance. `p_loo` is the effective number of parameters, and `high_k` the
        number of rows whose score is unreliable.
    """
    checked, seed = _checked(fits), require_seed(seed)
    formulas = {name: fit for name, fit in checked.items() if isinstance(fit, RegressionFit)}
    is_shared = len({fit._design.formula.response for fit in formulas.values()}) == 1
    is_shared &= len(formulas) == len(checked)
    transforms = {name: _transform(fit, is_shared) for name, fit in formulas.items()}
    for pair in combinations(formulas, 2):
        _require_same_rows({name: (formulas[name], transforms[name]) for name in pair})
    for name, transform in transforms.items():
        _require_finite_density(name, formulas[name], transform)
    if len(formulas) < len(checked):
        _require_same_data({name: _data(x, transforms.get(name)) for name, x in checked.items()})
        _require_same_weights(checked)
    first = next(iter(checked.values()))
    count = len(first) if isinstance(first, Rows) else first.num_observations
    groups = None if leave_out is None else groups_of(checked, leave_out, count)
    groups = np.arange(count) if groups is None and folds is not None else groups
    scores = {}
    for name, fit in checked.items():
        transform = transforms.get(name, UNTRANSFORMED)
        if groups is None:
            scores[name], doubts = _left_out(fit, transform, alike=len(formulas) < len(checked))
        else:
            with _named(name):
                parts = folds_of(groups, folds, seed)
                scores[name], doubts = _refitted(fit, transform, groups, parts, seed)
        if isinstance(fit, Rows) and (factors := fit.factors_beside_data):
            warnings.warn(
                f"In {name!r}, each entry of the factor {factors[0]!r} is scored as a row of data. "
                "If it is a prior, sum it in the model.",
                LangevinWarning,
                stacklevel=2,
            )
        if doubts:
            message = f"The score of {name!r} is unreliable: {', and '.join(doubts)}"
            warnings.warn(message.rstrip(".") + ".", LangevinWarning, stacklevel=2)
    order = pd.Series({name: x.total(x.elpd)[0] for name, x in scores.items()})
    order = order.sort_values(ascending=False, kind="stable")
    best, rows = scores[order.index[0]], []
    for score in map(scores.__getitem__, order.index):
        totals = (*score.total(score.elpd), *score.total(score.elpd - best.elpd))
        rows.append((*totals, score.effective_parameters, score.num_unreliable))
    columns = ["elpd", "se", "elpd_diff", "se_diff", "p_loo", "high_k"]
    return pd.DataFrame(rows, order.index, columns)


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name!r} cannot be scored. {error}") from error


def _checked(fits: object) -> dict[str, Fit]:
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError(
            "Give two or more fits by name, as in compare_models({'line': first, 'curve': second})."
        )
    checked: dict[str, Fit] = {}
    for name, fit in fits.items():
        fit = getattr(fit, "_fit", None) or fit
        if isinstance(fit, RegressionFit):
            fit._require_data(f"{name!r} cannot be scored")
        elif isinstance(fit, Posterior):
            with _named(name):
                if not len(fit := Rows.of(fit)):
                    raise InputError("Its model observes no rows. Give their site an obs=.")
        else:
            remedy = "regress or sample_posterior"
            remedy = "load(...) of a saved fit" if isinstance(fit, str | os.PathLike) else remedy
            raise InputError(f"{name!r} is a {type(fit).__name__}. Give the result of {remedy}.")
        checked[name] = fit
    return checked


def _data(fit: Fit, transform: Transform | None) -> tuple[int, np.ndarray, set[bool]]:
    """How many observations there are, their values, and whether those are discrete."""
    if isinstance(fit, Rows):
        kinds = {x.is_discrete for x in fit.sites.values() if x.value is not None}
        return len(fit), fit.values, kinds
    y = (transform or UNTRANSFORMED).inverse(one_by_one(fit._observations).y)
    return len(y), y, {fit._family.support.is_discrete}


def _require_same_data(data: Mapping[str, tuple[int, np.ndarray, set[bool]]]) -> None:
    """A factor shows no values, so only its rows are counted."""
    for (first, one), (second, two) in combinations(data.items(), 2):
        both, shown = f"{first!r} and {second!r}", one[1].size == two[1].size
        if one[0] != two[0]:
            sizes = f"{one[0]:,} and {two[0]:,}"
            raise InputError(f"{both} were fitted to different rows: {sizes}. {_SAME_DATA}")
        scale = 1e-6 * np.abs(one[1]).max(initial=0)
        if shown and not np.allclose(one[1], two[1], rtol=1e-5, atol=scale):
            raise InputError(f"{both} observe different values. {_SAME_DATA}")
        if one[2] and two[2] and one[2] != two[2]:
            raise InputError(
                f"Of {both}, one gives the data a probability and the other a density, and the "
                "two are in different units. Compare discrete models, or continuous ones."
            )


def _require_same_weights(fits: Mapping[str, Fit]) -> None:
    weights = {name: x.weights if isinstance(x, Rows) else 1.0 for name, x in fits.items()}
    for (first, one), (second, two) in combinations(weights.items(), 2):
        if not np.allclose(one, two):
            raise InputError(
                f"{first!r} and {second!r} scale their rows differently, so their scores are in "
                "different units. Give both the same handlers.scale."
            )


def _transform(fit: RegressionFit, is_shared: bool) -> Transform:
    """What to undo. One that all fits share need not be undone, if it cannot be."""
    transform = transform_of(fit._design) if fit._family.support.labels is None else None
    if transform is None or (is_shared and _too_steep(fit, transform).any()):
        return UNTRANSFORMED
    return transform


@np.errstate(all="ignore")
def _too_steep(fit: RegressionFit, transform: Transform) -> np.ndarray:
    return ~np.isfinite(transform.log_slope(fit._observations.y))


def _require_same_rows(pair: Mapping[str, tuple[RegressionFit, Transform]]) -> None:
    both, (one, two) = " and ".join(map(repr, pair)), (fit for fit, _ in pair.values())
    rows = one._observations, two._observations
    if len(rows[0].y) != len(rows[1].y):
        sizes = " and ".join(f"{len(each.y):,}" for each in rows)
        raise InputError(f"{both} were fitted to different rows: {sizes} of them. {_SAME_ROWS}")
    kept = [fit._source.kept for fit in (one, two) if fit._source is not None]
    if len(kept) == 2 and len(kept[0]) == len(kept[1]) and (kept[0] != kept[1]).any():
        raise InputError(f"{both} were fitted to different rows of the table. {_SAME_ROWS}")
    if (rows[0].counts != rows[1].counts).any():
        raise InputError(f"{both} weight their rows differently. Give both the same weights.")
    if one._family.support.is_discrete != two._family.support.is_discrete:
        raise InputError(
            f"Of {both}, one gives the response a probability and the other a density "
            f"({one.family}, {two.family}), and the two are in different units. Compare discrete "
            "families with one another, or continuous ones."
        )
    if one._family.support.has_zeros != two._family.support.has_zeros and not rows[0].y.all():
        raise InputError(
            f"Of {both}, one gives a zero a probability and the other a density ({one.family}, "
            f"{two.family}), and the two are in different units. Compare hurdles with one another."
        )
    if not np.array_equal(rows[0].response.censored, rows[1].response.censored):
        raise InputError(
            f"{both} do not censor the same rows, so one scores a density where the other scores "
            "a probability. Give both the same left side."
        )
    first, second = (transform.inverse(fit._observations.y) for fit, transform in pair.values())
    if any(fit._design.formula.response in fit._design.levels for fit in (one, two)):
        # Labels are the same if they part the rows alike, whatever their order in each fit.
        first, second = pd.factorize(first)[0], pd.factorize(second)[0]
    differs = ~np.isclose(first, second, rtol=1e-6, atol=1e-9 * np.abs(first).max())
    if rows[0].trials is not None and rows[1].trials is not None:
        differs |= rows[0].trials != rows[1].trials
    if differs.any():
        names = one._design.formula.response, two._design.formula.response
        remedy = _SAME_ROWS
        if names[0] != names[1]:
            remedy = (
                f"{names[0]!r} and {names[1]!r} compare only if both are one column, under at most "
                "one log, root or reciprocal and changes of units."
            )
        raise InputError(
            f"{both} were fitted to different rows or responses: they differ in "
            f"{describe_rows(one._rows[differs])}. {remedy}"
        )
    if (column := _reordered(one._source, two._source)) is not None:
        raise InputError(
            f"{both} were fitted to rows in different orders, as their {column} shows. Scores "
            "are compared row by row, so sort both tables alike and fit again."
        )


def _reordered(one: Source | None, two: Source | None) -> str | None:
    """What has the same values in both tables, but in other rows. Equal responses hide that."""
    if one is None or two is None:
        return None
    first, second = one.table(), two.table()
    pairs = {f"column {x!r}": (first[x], second[x]) for x in first if x in second}
    for name, pair in {**pairs, "index": (one.rows, two.rows)}.items():
        a, b = np.split(pd.factorize(np.concatenate([np.asarray(x, object) for x in pair]))[0], 2)
        if (a != b).any() and (np.sort(a) == np.sort(b)).all():
            return name
    return None


def _require_finite_density(name: str, fit: RegressionFit, transform: Transform) -> None:
    if (steep := _too_steep(fit, transform)).any():
        raise InputError(
            f"{name!r} gives the untransformed response an infinite density in "
            f"{describe_rows(fit._rows[steep])}, as a root does at zero, so it would win whatever "
            "its fit. Add a constant inside the transform, or use a family for counts."
        )


def _left_out(fit: Fit, transform: Transform, *, alike: bool) -> tuple[CrossValidation, list[str]]:
    """By reweighting. To be `alike` with a model written by hand, weighted rows are repeated."""
    if isinstance(fit, Rows):
        score = leave_one_out([fit.log_likelihood(fit.posterior)], np.ones(len(fit)))
        names = pd.RangeIndex(len(fit))
    else:
        data = one_by_one(fit._observations) if alike else fit._observations
        score = cross_validate(replace(fit._mixture(), transform=transform), data)
        names = fit._rows.repeat(fit._observations.counts.astype(int)) if alike else fit._rows
    doubts = [] if fit.posterior.diagnosis.ok else ["its draws failed their own checks"]
    if score.num_unreliable:
        doubts.append(
            f"leaving out {describe_rows(names[~score.is_reliable])} would change the fit too "
            f"much for reweighting (Pareto k above {RELIABLE_K}), which tends to flatter a model. "
            "compare_models(..., folds=10) fits it again instead"
        )
    return score, doubts


def _refitted(
    fit: Fit, transform: Transform, groups: np.ndarray, folds: np.ndarray, seed: int
) -> tuple[CrossValidation, list[str]]:
    """Rows of a group err together, so the standard errors count groups."""
    if isinstance(fit, Rows):
        elpd, problems = held_out_scores(fit, folds, seed)
        in_sample = log_mean_exp(fit.log_likelihood(fit.posterior))
    else:
        elpd, problems = formula_scores(fit, transform, folds, seed)
        mixture = replace(fit._mixture(), transform=transform)
        in_sample = log_densities(mixture, one_by_one(fit._observations))
    elpd, in_sample = (np.bincount(groups, x) for x in (elpd, in_sample))
    score = CrossValidation(elpd, in_sample, np.ones(len(elpd), bool), np.ones(len(elpd)))
    count = f"{len(problems):,} of its {folds.max() + 1:,} fits"
    return score, [f"{count} failed their own checks. The first says: {x}" for x in problems[:1]]
