"""How well a fit predicts its own rows: Bayesian R², and leave-one-out cross-validation."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from langevin_ppl.diagnostics import adapter
from langevin_ppl.diagnostics.thresholds import RELIABLE_K
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.results.predictive import Mixture, log_mean_exp

# The more rows, the less R² varies between draws, and the fewer draws it needs.
_R_SQUARED_CELLS, _FEWEST_DRAWS = 20_000_000, 40
# Importance ratios whose logs span less than this have no tail to smooth.
_NARROW_RATIOS = 0.5


def why_no_r_squared(family: Family, data: Observations) -> str:
    if family.levels or family.support.is_circular:
        kind = "labels" if family.levels else "angles"
        return f"The {family.name} family is of {kind}, which have no variance to explain."
    if "censored" in data.additions:
        return "The variance of a censored response is not seen, so there is no R²."
    return "A quantile explains no variance, so there is no R²." * ("quantile" in family.parameters)


def r_squared_draws(mixture: Mixture, data: Observations) -> np.ndarray:
    """Var(mean) / (Var(mean) + Var(y − mean)) over the rows, of Gelman et al. (2019)."""
    count = min(max(_R_SQUARED_CELLS // len(data.y), _FEWEST_DRAWS), mixture.num_draws)
    mixture, weights, y = mixture.thinned(count), data.counts, mixture.transform.inverse(data.y)
    if data.trials is not None:
        weights, y = weights * data.trials, y / np.maximum(data.trials, 1)
    weights = weights / weights.sum()
    centre, moments = weights @ y, np.zeros((2, 2, count))
    for block, eta in mixture.linear_predictors(data):
        means = mixture.means(data.take(block), eta)
        for sums, part in zip(moments, (means - centre, y[block, None] - means), strict=True):
            sums += weights[block] @ part, weights[block] @ part**2
    explained, residual = (moments[:, 1] - moments[:, 0] ** 2).clip(0)
    if data.trials is not None:  # The trials of a row differ too, as they would in single rows.
        residual += weights @ (y * (1 - y))
    return explained / (explained + residual)


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """For each row, which occurs `counts` times: its log score when it is left out and when it
    is not, and whether its Pareto k is low enough to trust the first."""

    elpd: np.ndarray
    in_sample: np.ndarray
    is_reliable: np.ndarray
    counts: np.ndarray

    def total(self, values: np.ndarray) -> tuple[float, float]:
        """The sum of a value for each observation, and its standard error."""
        total, count = self.counts @ values, self.counts.sum()
        return total, math.sqrt(self.counts @ (values - total / count) ** 2)

    @property
    def effective_parameters(self) -> float:
        return self.counts @ (self.in_sample - self.elpd)

    @property
    def num_unreliable(self) -> int:
        return int(self.counts @ ~self.is_reliable)


def cross_validate(mixture: Mixture, data: Observations) -> CrossValidation:
    blocks = mixture.linear_predictors(data)
    logs = (mixture.log_likelihood(data.take(block), eta) for block, eta in blocks)
    return leave_one_out(logs, data.counts)


@np.errstate(all="ignore")
def leave_one_out(blocks: Iterable[np.ndarray], counts: np.ndarray) -> CrossValidation:
    """ArviZ's Pareto-smoothed importance sampling, from log likelihoods as `[row, draw]`."""
    parts = []
    for logs in blocks:
        elpd, spans = -log_mean_exp(-logs), np.ptp(logs, axis=1)
        reliable = np.isfinite(spans)
        if (wide := np.flatnonzero(reliable & (spans > _NARROW_RATIOS))).size:
            log_weights, pareto_k = adapter.leave_one_out_weights(logs[wide])
            elpd[wide] = log_mean_exp(log_weights + logs[wide]) - log_mean_exp(log_weights)
            reliable[wide] = pareto_k <= RELIABLE_K
        parts.append((elpd, log_mean_exp(logs), reliable))
    elpd, in_sample, reliable = map(np.concatenate, zip(*parts, strict=True))
    return CrossValidation(elpd, in_sample, reliable, counts)
