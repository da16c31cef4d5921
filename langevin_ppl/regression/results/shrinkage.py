"""What each level's own rows say of its effects, beside what the model concludes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from langevin_ppl.regression.formula.group_design import GroupRows
from langevin_ppl.regression.model.group_sums import effects_site
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.results.predictive import Mixture

_STEP, _FLAT = 1e-3, 1e-12
_CELLS, _FEWEST_DRAWS, _MOST_DRAWS = 10_000_000, 10, 1000


class Shrinkage(NamedTuple):
    """For one effect of one grouping, by level: its posterior `mean`, and its `own` estimate."""

    grouping: int
    effect: int
    mean: np.ndarray
    own: np.ndarray


def shrinkages(mixture: Mixture, data: Observations) -> Iterator[Shrinkage]:
    """The own estimate is one step of scoring from the posterior mean, with all else given.

    With Normal noise that is the level's least squares. It is NaN where the level's rows do not
    determine it, as one row determines neither an intercept nor a slope.
    """
    count = min(max(_CELLS // len(data.y), _FEWEST_DRAWS), _MOST_DRAWS, mixture.num_draws)
    derivatives = _derivatives(mixture.thinned(count), data)
    for at, rows in enumerate(data.groups):
        means = mixture.sites[effects_site(rows.name)].mean(axis=0, dtype=float)
        for predictor, (slopes, weights) in enumerate(derivatives if len(means) > 1 else ()):
            width = rows.values.shape[1]
            own = np.arange(width) if rows.feeds is None else np.flatnonzero(rows.feeds[predictor])
            if not own.size:
                continue
            steps = _steps(replace(rows, values=rows.values[:, own]), len(means), slopes, weights)
            for effect, step in zip(
                own + predictor * width * (rows.feeds is None), steps.T, strict=True
            ):
                yield Shrinkage(at, effect, means[:, effect], means[:, effect] + step)


def _steps(rows: GroupRows, num_levels: int, slopes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Newton's, in all the columns of a level at once: `[level, column]`."""
    x, shape = rows.values, (num_levels, len(rows.codes))
    add = sparse.csr_array((np.ones(len(x)), (rows.codes, np.arange(len(x)))), shape)
    precision = np.stack([add @ ((weights * column)[:, None] * x) for column in x.T], axis=1)
    scales = np.sqrt(np.einsum("lii->li", precision))
    scales = np.where(scales > 0, scales, 1.0)
    values, axes = np.linalg.eigh(np.nan_to_num(precision / scales[:, None] / scales[..., None]))
    is_flat = values < _FLAT
    pull = np.einsum("lij,li->lj", axes, add @ (slopes[:, None] * x) / scales)
    steps = np.einsum("lij,lj->li", axes, pull / np.where(is_flat, np.inf, values)) / scales
    return np.where(np.einsum("lij,lj->li", axes**2, is_flat) > _FLAT, np.nan, steps)


def _derivatives(mixture: Mixture, data: Observations) -> np.ndarray:
    """Each row's slope and minus its curvature in eta, over the draws: `[predictor, 2, row]`."""
    family = mixture.family
    steps = np.full(family.num_predictors, _STEP)
    if family.is_additive:
        steps[0] *= (
            mixture.sites[family.noise_scale].mean()
            if family.noise_scale
            else family.link.function(data.y).std()
        )
    values = np.empty((family.num_predictors, 2, len(data.y)))
    for block, eta in mixture.linear_predictors(data):
        part = data.take(block)
        for own, step, shift in zip(values, steps, np.diag(steps), strict=True):
            down, level, up = (
                mixture.log_likelihood(part, eta + x * shift).mean(1) for x in (-1, 0, 1)
            )
            own[:, block] = (up - down) / (2 * step), (2 * level - up - down).clip(0) / step**2
    return values * data.counts
