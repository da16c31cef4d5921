"""Does the model resemble the data? Replicated responses and residuals, as arrays."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from langevin_ppl.diagnostics.intervals import tail_probabilities
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.supports import Support
from langevin_ppl.regression.results.predictive import Mixture

_REPLICATES = 400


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


def normal_scores(shares: np.ndarray) -> np.ndarray:
    """Φ⁻¹, short of where rounding would make it infinite."""
    return special.ndtri(np.clip(shares, 1e-15, 1 - 1e-15))


def criticise(mixture: Mixture, data: Observations, rng: np.random.Generator) -> Criticism:
    mixture = mixture.thinned(_REPLICATES)
    family, eta = mixture.family, data.eta(mixture.sites)
    below, share = (each.mean(axis=1) for each in mixture.shares(data, eta))
    residuals = normal_scores(below + rng.uniform(size=len(share)) * (share - below))
    replicates = mixture.simulate(data, eta, rng)
    is_tally = family.support.has_trials or family.support.has_levels
    fitted = mixture.frozen(data, eta).mean() if is_tally else mixture.means(data, eta)
    return Criticism(family.support, data.y, fitted.mean(axis=1), replicates, residuals)


def check_statistics(criticism: Criticism, interval: float = 0.9) -> pd.DataFrame:
    """Statistics of the data, their range in replicates, and the share that is `higher`."""
    rows = {}
    for name, statistic in criticism.support.statistics.items():
        observed, copies = statistic(criticism.y, axis=0), statistic(criticism.replicates, axis=0)
        higher = np.mean(copies > observed) + np.mean(copies == observed) / 2
        rows[name] = [observed, *np.quantile(copies, tail_probabilities(interval)), higher]
    return pd.DataFrame.from_dict(rows, "index", float, ["data", "lower", "upper", "higher"])
