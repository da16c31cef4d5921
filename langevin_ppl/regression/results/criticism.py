"""Does the model resemble the data? Replicated responses and residuals, as arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from langevin_ppl.regression.observations import Observations
from langevin_ppl.regression.results.predictive import Mixture

_REPLICATES = 400


@dataclass(frozen=True, eq=False)
class Criticism:
    """For some fitted rows: `y`, the `fitted` mean, and `replicates` of y as `[row, draw]`.

    `residuals` are Φ⁻¹ of the predictive distribution function at y, randomised within the step
    for a count. Under a model that is right they are standard Normal, whatever the family.
    """

    y: np.ndarray
    fitted: np.ndarray
    replicates: np.ndarray
    residuals: np.ndarray


def criticise(mixture: Mixture, data: Observations, rng: np.random.Generator) -> Criticism:
    picks = np.linspace(0, mixture.num_draws - 1, _REPLICATES).astype(int)
    family, extra = mixture.family, [values[picks] for values in mixture.extra]
    eta = mixture.linear_predictor(data.X, data.offset)[:, picks]
    share = family.cdf(data.y[:, None], eta, *extra).mean(axis=1)
    if family.is_discrete:
        below = family.cdf(data.y[:, None] - 1, eta, *extra).mean(axis=1)
        share = below + rng.uniform(size=len(share)) * (share - below)
    residuals = special.ndtri(np.clip(share, 1e-12, 1 - 1e-12))
    replicates = family.simulate(rng, eta, *extra)
    return Criticism(data.y, family.mean(eta).mean(axis=1), replicates, residuals)


def check_statistics(criticism: Criticism, family: str) -> pd.DataFrame:
    """Statistics of the data, their 90% range in replicates, and the share that is `higher`."""
    statistics: dict[str, Any] = {"mean": np.mean}
    if family != "bernoulli":
        statistics |= {"SD": np.std, "smallest": np.min, "largest": np.max}
    if family in ("poisson", "negative_binomial"):
        statistics["share of zeros"] = lambda y, axis: np.mean(y == 0, axis)
    rows = {}
    for name, statistic in statistics.items():
        observed, copies = statistic(criticism.y, axis=0), statistic(criticism.replicates, axis=0)
        higher = np.mean(copies > observed) + np.mean(copies == observed) / 2
        rows[name] = [observed, *np.quantile(copies, [0.05, 0.95]), higher]
    return pd.DataFrame.from_dict(rows, "index", float, ["data", "lower", "upper", "higher"])
