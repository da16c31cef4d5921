"""`compare_models`: which of several regressions would best predict a new row?"""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.thresholds import RELIABLE_K
from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.results.scores import CrossValidation, cross_validate
from langevin_ppl.regression.results.transforms import UNTRANSFORMED, Transform, transform_of
from langevin_ppl.tables.names import describe_rows

_SAME_ROWS = (
    "Scores are sums over rows, so they compare only on the same ones. Drop the rows that any "
    "formula lacks a value for, and fit each model to the rest, in the same order."
)


def compare_models(fits: Mapping[str, RegressionFit]) -> pd.DataFrame:
    """Rank fits of the same rows by leave-one-out cross-validation (ArviZ's PSIS-LOO), best first.

    A response such as log(y) is scored as y, so it can be set against y itself.

    Returns:
        A row for each name. `elpd` is the expected log predictive density of all rows, with its
        standard error `se`. `elpd_diff` is that less the best one's, with `se_diff`; under twice
        that, it may be chance. `p_loo` is the effective number of parameters, and `high_k` the
        number of rows whose score is unreliable.
    """
    _require_fits(fits)
    first, *others = fits
    is_shared = len({fit._design.formula.response for fit in fits.values()}) == 1
    transforms = {name: _transform(fit, is_shared) for name, fit in fits.items()}
    for name in others:
        _require_same_rows({each: (fits[each], transforms[each]) for each in (first, name)})
    scores = {name: _score(name, fit, transforms[name]) for name, fit in fits.items()}
    order = pd.Series({name: x.total(x.elpd)[0] for name, x in scores.items()})
    order = order.sort_values(ascending=False, kind="stable")
    best, rows = scores[order.index[0]], []
    for score in map(scores.__getitem__, order.index):
        totals = (*score.total(score.elpd), *score.total(score.elpd - best.elpd))
        rows.append((*totals, score.effective_parameters, score.num_unreliable))
    columns = ["elpd", "se", "elpd_diff", "se_diff", "p_loo", "high_k"]
    return pd.DataFrame(rows, order.index, columns)


def _require_fits(fits: object) -> None:
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError(
            "Give two or more fits by name, as in compare_models({'line': first, 'curve': second})."
        )
    for name, fit in fits.items():
        if not isinstance(fit, RegressionFit):
            remedy = "load(...) of a saved fit" if isinstance(fit, str | os.PathLike) else "regress"
            raise InputError(f"{name!r} is a {type(fit).__name__}. Give the result of {remedy}.")
        fit._require_data(f"{name!r} cannot be scored")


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


def _score(name: str, fit: RegressionFit, transform: Transform) -> CrossValidation:
    data = fit._observations
    if (steep := _too_steep(fit, transform)).any():
        raise InputError(
            f"{name!r} gives the untransformed response an infinite density in "
            f"{describe_rows(fit._rows[steep])}, as a root does at zero, so it would win whatever "
            "its fit. Add a constant inside the transform, or use a family for counts."
        )
    score = cross_validate(replace(fit._mixture(), transform=transform), data)
    doubts = [] if fit.posterior.diagnosis.ok else ["its draws failed their own checks"]
    if score.num_unreliable:
        doubts.append(
            f"leaving out {describe_rows(fit._rows[~score.is_reliable])} would change the fit too "
            f"much for reweighting (Pareto k above {RELIABLE_K}), which tends to flatter a model"
        )
    if doubts:
        message = f"The score of {name!r} is unreliable: {', and '.join(doubts)}."
        warnings.warn(message, LangevinWarning, stacklevel=4)
    return score
