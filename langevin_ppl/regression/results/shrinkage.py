"""What each level's own rows say of its effects, beside what the model concludes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from langevin_ppl.regression.model.group_sums import effects_site
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.results.predictive import Mixture

_STEP = 1e-3


class Shrinkage(NamedTuple):
    """For one effect of one grouping, by level: its posterior `mean`, and its `own` estimate."""

    grouping: int
    effect: int
    mean: np.ndarray
    own: np.ndarray


def shrinkages(mixture: Mixture, data: Observations) -> Iterator[Shrinkage]:
    """The own estimate is one step of scoring from the posterior mean, with all else held there.

    With Normal noise that is the level's least squares. It is NaN where the rows say nothing.
    """
    sites = {site: x.mean(axis=0, keepdims=True, dtype=float) for site, x in mixture.sites.items()}
    at_mean, eta, family = Mixture(mixture.family, sites), data.eta(sites), mixture.family
    step = _STEP * (sites[family.noise_scale][0] if family.noise_scale else 1.0)
    derivatives = []
    for shift in step * np.eye(family.num_predictors):
        down, level, up = (at_mean.log_likelihood(data, eta + x * shift)[:, 0] for x in (-1, 0, 1))
        slopes, weights = (up - down) / (2 * step), (2 * level - up - down) / step**2
        derivatives.append((data.counts * slopes, data.counts * weights.clip(0)))
    for at, rows in enumerate(data.groups):
        means, width = sites[effects_site(rows.name)][0], rows.values.shape[1]
        for effect, mean in enumerate(means.T):
            (slopes, weights), x = derivatives[effect // width], rows.values[:, effect % width]
            pull, precision = (
                np.bincount(rows.codes, y, len(mean)) for y in (slopes * x, weights * x**2)
            )
            yield Shrinkage(
                at, effect, mean, mean + pull / np.where(precision > 0, precision, np.nan)
            )
