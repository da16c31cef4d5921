"""The smallest effective sample size of a run, quickly enough to decide when to stop."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from langevin_ppl.diagnostics.columns import Columns, checked_samples, varying_scalars
from langevin_ppl.diagnostics.statistics import least_ess
from langevin_ppl.diagnostics.thresholds import FEWEST_DRAWS, MEASURED_SCALARS

_BATCHES_PER_CHAIN, _BLOCK_NUMBERS = 16, 2**19


def _slowness(draws: np.ndarray) -> np.ndarray:
    """A rough autocorrelation time of each scalar of `[chain, draw, scalar]`.

    It is the share of the variance that means over batches keep, in the bulk or in either tail.
    """
    length, count = max(draws.shape[1] // _BATCHES_PER_CHAIN, 1), draws.shape[-1]
    batches = draws[:, : draws.shape[1] // length * length].reshape(-1, length, count)
    some = np.sort(batches[:, :: max(length // 8, 1)].reshape(-1, count), axis=0)
    low, high = some[len(some) // 20], some[-1 - len(some) // 20]
    bulk = np.clip(batches, low, high) - low
    shares = [bulk.mean(1).var(0) / bulk.var((0, 1))]
    for side in batches <= low, batches >= high:
        means = np.count_nonzero(side, axis=1) / length
        shares.append(means.var(0) / (means.mean(0) * (1 - means.mean(0))))
    return np.nan_to_num(shares).max(0)


@np.errstate(all="ignore")
def _slowest(columns: Columns, among: np.ndarray, count: int) -> np.ndarray:
    width = max(_BLOCK_NUMBERS // math.prod(columns.shape[:2]), 1)
    blocks = (x[..., at : at + width] for x in columns.parts for at in range(0, x.shape[2], width))
    slowness = np.concatenate([_slowness(np.array(block, float)) for block in blocks])
    return np.sort(among[np.argsort(slowness[among])[-count:]])


def slowest_columns(parts: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The places and the draws of the slowest scalars, among `parts` laid side by side."""
    columns = Columns(parts)
    places = _slowest(columns, np.arange(columns.shape[2]), count)
    return places, np.moveaxis(columns.take(places), 0, 2)


def smallest_ess(samples: Mapping[str, np.ndarray]) -> float:
    """The least bulk or tail ESS of the scalars that vary, or 0 if none can be measured.

    A deterministic site may be NaN by design, so only finite scalars count. Of very many, only the
    slowest are measured, and the true least can be a little lower.
    """
    columns = Columns.of(checked_samples(samples))
    positions = varying_scalars(columns)
    if columns.shape[1] < FEWEST_DRAWS or not positions.size:
        return 0.0
    with np.errstate(all="ignore"):
        if positions.size > MEASURED_SCALARS:
            positions = _slowest(columns, positions, MEASURED_SCALARS)
        least = float(np.concatenate(list(map(least_ess, columns.blocks(positions)))).min())
    return least if math.isfinite(least) else 0.0
