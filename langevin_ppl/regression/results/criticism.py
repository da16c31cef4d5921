"""Does the model resemble the data? Replicated responses and residuals, as arrays."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.supports import Support
from langevin_ppl.regression.results.predictive import Mixture

_REPLICATES = 400
# NumPy refuses to draw counts of a much larger mean.
_LARGEST_MEAN = 1e15


@dataclass(frozen=True, eq=False)
class Criticism:
    """For some fitted rows: `y`, the `fitted` mean, and `replicates` of y as `[row, draw]`.

    `residuals` are Φ⁻¹ of the predictive distribution function at y, randomised within the step
    for a count. Under a model that is right they are standard Normal, whatever the family.
    """

    support: Support
    y: np.ndarray
    fitted: np.ndarray
    replicates: np.ndarray
    residuals: np.ndarray


def criticise(mixture: Mixture, data: Observations, rng: np.random.Generator) -> Criticism:
    picks = np.linspace(0, mixture.num_draws - 1, _REPLICATES).astype(int)
    mixture = Mixture(mixture.family, {site: x[picks] for site, x in mixture.sites.items()})
    family, eta = mixture.family, data.eta(mixture.sites)
    location = family.link.inverse(eta)
    if family.support.is_discrete:
        location = np.minimum(location, _LARGEST_MEAN)
    distribution = family.distribution(location, *mixture.auxiliary)
    share = distribution.cdf(data.y[:, None]).mean(axis=1)
    if family.support.is_discrete:
        below = distribution.cdf(data.y[:, None] - 1).mean(axis=1)
        share = below + rng.uniform(size=len(share)) * (share - below)
    residuals = special.ndtri(np.clip(share, 1e-12, 1 - 1e-12))
    replicates = distribution.rvs(eta.shape, random_state=rng)
    return Criticism(family.support, data.y, mixture.mean(eta), replicates, residuals)


def check_statistics(criticism: Criticism) -> pd.DataFrame:
    """Statistics of the data, their 90% range in replicates, and the share that is `higher`."""
    rows = {}
    for name, statistic in criticism.support.statistics.items():
        observed, copies = statistic(criticism.y, axis=0), statistic(criticism.replicates, axis=0)
        higher = np.mean(copies > observed) + np.mean(copies == observed) / 2
        rows[name] = [observed, *np.quantile(copies, [0.05, 0.95]), higher]
    return pd.DataFrame.from_dict(rows, "index", float, ["data", "lower", "upper", "higher"])
