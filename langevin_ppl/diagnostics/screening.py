"""The smallest effective sample size of a run, quickly enough to decide when to stop."""

import math
from collections.abc import Mapping

import numpy as np

from langevin_ppl.diagnostics.columns import each_scalar, scalar_columns, varying_scalars
from langevin_ppl.diagnostics.statistics import least_ess
from langevin_ppl.diagnostics.thresholds import FEWEST_DRAWS, MEASURED_SCALARS

_BATCHES_PER_CHAIN = 16


def _slowness(draws: np.ndarray) -> float:
    """A rough autocorrelation time, from the variance of batch means of the bulk and the tails."""
    length = max(draws.shape[1] // _BATCHES_PER_CHAIN, 1)
    batches = draws[:, : draws.shape[1] // length * length].reshape(-1, length)
    ordered = np.sort(draws, axis=None)
    low, high = ordered[ordered.size // 20], ordered[-1 - ordered.size // 20]
    bulk = np.clip(batches, low, high)
    tails = (np.count_nonzero(side, axis=1) / length for side in (batches <= low, batches >= high))
    bulk_share = bulk.mean(axis=1).var() / bulk.var() if high > low else 0.0
    return max(bulk_share, *(share.var() / (0.05 * 0.95) for share in tails))


def smallest_ess(samples: Mapping[str, np.ndarray]) -> float:
    """The least bulk or tail ESS of the scalars that vary, or 0 if none can be measured.

    A deterministic site may be NaN by design, so only finite scalars count. Of very many, only the
    slowest are measured, and the true least can be a little lower.
    """
    columns = scalar_columns(samples)[1]
    positions = varying_scalars(columns)
    if columns.shape[1] < FEWEST_DRAWS or not positions.size:
        return 0.0
    with np.errstate(all="ignore"):
        if positions.size > MEASURED_SCALARS:
            slowness = [_slowness(draws) for draws in each_scalar(columns, positions)]
            positions = positions[np.argsort(slowness)[-MEASURED_SCALARS:]]
        least = float(np.min([least_ess(draws) for draws in each_scalar(columns, positions)]))
    return least if math.isfinite(least) else 0.0
