"""What each level's own rows say of its effects, beside what the model concludes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from langevin_ppl.regression.model.group_sums import effects_site
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.results.predictive import Mixture

_STEP = 1e-3
_CELLS, _FEWEST_DRAWS, _MOST_DRAWS = 10_000_000, 10, 1000


class Shrinkage(NamedTuple):
    """For one effect of one grouping, by level: its posterior `mean`, and its `own` estimate."""

    grouping: int
    effect: int
    mean: np.ndarray
    own: np.ndarray


def shrinkages(mixture: Mixture, data: Observations) -> Iterator[Shrinkage]:
    """The own estimate is one step of scoring from the posterior mean, with all else given.

    With Normal noise that is the level's least squares. It is NaN where the rows say nothing.
    """
    count = min(max(_CELLS // len(data.y), _FEWEST_DRAWS), _MOST_DRAWS, mixture.num_draws)
    derivatives = _derivatives(mixture.thinned(count), data)
    for at, rows in enumerate(data.groups):
        means = mixture.sites[effects_site(rows.name)].mean(axis=0, dtype=float)
        width = rows.values.shape[1]
        for effect, mean in enumerate(means.T):
            (slopes, weights), x = derivatives[effect // width], rows.values[:, effect % width]
            pull, precision = (
                np.bincount(rows.codes, y, len(mean)) for y in (slopes * x, weights * x**2)
            )
            yield Shrinkage(
                at, effect, mean, mean + pull / np.where(precision > 0, precision, np.nan)
            )


def _derivatives(mixture: Mixture, data: Observations) -> np.ndarray:
    """Each row's slope and minus its curvature in eta, over the draws: `[predictor, 2, row]`."""
    family = mixture.family
    step = _STEP * (mixture.sites[family.noise_scale].mean() if family.noise_scale else 1.0)
    values = np.empty((family.num_predictors, 2, len(data.y)))
    for block, eta in mixture.linear_predictors(data):
        part = data.take(block)
        for own, shift in zip(values, step * np.eye(len(values)), strict=True):
            down, level, up = (
                mixture.log_likelihood(part, eta + x * shift).mean(1) for x in (-1, 0, 1)
            )
            own[:, block] = (up - down) / (2 * step), (2 * level - up - down).clip(0) / step**2
    return values * data.counts
