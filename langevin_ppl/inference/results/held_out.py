"""Score several sets of parameter draws by how well they predict data that they have not seen."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import logsumexp

from langevin_ppl._compat.numpyro_internals import mask_of
from langevin_ppl.density.replay import counted_entries, is_latent
from langevin_ppl.errors import InputError
from langevin_ppl.inference.results.pointwise import pointwise_log_likelihood
from langevin_ppl.inference.results.predictive import (
    SiteDraws,
    is_data,
    precision_of,
    simulate,
    trace_at,
)

LEVEL = 0.9
_MOST_SCORES = 4_000_000


def predictive_scores(
    model: Callable[[], Any],
    draws: Mapping[str, SiteDraws],
    seed: int,
    prior_factors: Collection[str],
) -> pd.DataFrame:
    """A row for each set of `[draw, ...]` arrays. Differences are from the first set.

    A point estimate is a set of one draw, so its predictive is the plug-in distribution.
    """
    first = next(iter(draws.values()))
    observed, rows, entries = _observations(
        model, {site: values[0] for site, values in first.items()}
    )
    count = int(np.clip(_MOST_SCORES // sum(y.size for y in observed.values()), 200, 2000))
    stacked = {
        site: np.stack([_spread(each[site], count) for each in draws.values()]).astype(x.dtype)
        for site, x in first.items()
    }
    scored = pointwise_log_likelihood(model, stacked, prior_factors)
    # A factor of one number is a constraint or a prior, and no row.
    scored = {site: x for site, x in scored.items() if site in observed or x[0, 0].size > 1}
    log_densities = _by_observation(scored, rows)
    scores = logsumexp(log_densities, axis=1) - np.log(count)
    replicas = simulate(model, stacked, seed)
    below, up_to = (
        _by_observation({k: under(replicas[k], y) for k, y in observed.items()}, entries).mean(1)
        for under in (np.less, np.less_equal)
    )
    return score_table(list(draws), scores, below, up_to)


def score_table(
    names: list[str], scores: np.ndarray, below: np.ndarray, up_to: np.ndarray
) -> pd.DataFrame:
    """From each observation's log score, P(Y < y) and P(Y ≤ y), all `[name, observation]`."""
    with np.errstate(all="ignore"):
        differences = scores - scores[0]
        columns = {
            "log_score": scores.mean(1),
            "difference": differences.mean(1),
            "difference_se": np.sqrt(differences.var(1) / (scores.shape[1] - 1)),
            "coverage": _share_inside(below, up_to).mean(1),
        }
    return pd.DataFrame(columns, names)


def _observations(model: Callable[[], Any], draw: SiteDraws) -> list[SiteDraws]:
    """The data, and which of their rows and of their entries no mask hides."""

    def read(values: SiteDraws) -> list[dict[str, Any]]:
        trace = trace_at(model, values, 0)
        data = {name: site for name, site in trace.items() if is_data(site)}
        unknown = [name for name, x in trace.items() if is_latent(x) and name not in values]
        if data and unknown:
            raise InputError(
                f"Held-out rows cannot be scored, because {unknown[0]!r} was summed out. Write the "
                "mixture with numpyro.distributions.Mixture, or use to_arviz(log_likelihood=True)."
            )
        return [
            {name: site["value"] for name, site in data.items()},
            {name: mask_of(site["fn"]) for name, site in data.items()},
            {name: counted_entries(site["fn"]) for name, site in data.items()},
        ]

    with precision_of(draw):
        observed, rows, entries = jax.device_get(jax.jit(read)(dict(draw)))
    if not any(y.size and entries[site].any() for site, y in observed.items()):
        raise InputError("The held-out arguments observe no site. Include the responses in them.")
    for site, y in observed.items():
        if (entries[site] & ~np.isfinite(y)).any():
            raise InputError(
                f"The held-out values of {site!r} are not all finite. Drop those rows."
            )
    return [observed, rows, entries]


def _spread(values: np.ndarray, count: int) -> np.ndarray:
    return values[np.arange(count) * len(values) // count]


def _by_observation(sites: SiteDraws, masks: SiteDraws) -> np.ndarray:
    kept = [x[:, :, np.broadcast_to(masks.get(k, True), x.shape[2:])] for k, x in sites.items()]
    return np.concatenate(kept, axis=2)


def _share_inside(below: np.ndarray, up_to: np.ndarray) -> np.ndarray:
    """Whether an observation is in the central interval. A count on its edge is partly inside."""
    low, high = (1 - LEVEL) / 2, (1 + LEVEL) / 2
    overlap = (np.minimum(up_to, high) - np.maximum(below, low)).clip(0)
    return np.where(up_to > below, overlap / (up_to - below), (low <= below) & (below < high))
