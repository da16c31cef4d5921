"""What the group effects add to the linear predictor of some rows, for many draws at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from langevin_ppl.regression.formula.group_design import GroupRows
from langevin_ppl.regression.formula.groupings import UNKNOWN
from langevin_ppl.regression.model.covariances import Covariance


def effects_site(grouping: str) -> str:
    """The name of a grouping's effects, `[draw, level, effect]`."""
    return f"effects|{grouping}"


def root_site(grouping: str) -> str:
    """The name of a square root of their covariance, `[draw, effect, effect]`."""
    return f"root|{grouping}"


def group_sites(
    covariances: Sequence[Covariance],
    draws: Mapping[str, np.ndarray],
    effects: Mapping[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """Both of each grouping, from flat draws of the SDs and correlations, and of the effects."""
    sites = {effects_site(name): x for name, x in effects.items()}
    return sites | {root_site(each.grouping): each.roots(draws) for each in covariances}


def laid_out_for(sites: Mapping[str, np.ndarray], groups: Sequence[GroupRows]) -> dict[str, Any]:
    """The same values. Where rows outnumber levels, each level's draws lie together in memory,
    which repays the copy."""
    laid = dict(sites)
    for rows in groups:
        if len(rows.codes) > (draws := sites[effects_site(rows.name)]).shape[1]:
            laid[effects_site(rows.name)] = np.ascontiguousarray(draws.swapaxes(0, 1)).swapaxes(
                0, 1
            )
    return laid


def group_sum(sites: Mapping[str, np.ndarray], rows: GroupRows) -> np.ndarray:
    """`[row, draw, predictor]`. A level has an effect for each linear predictor and column."""
    draws = sites[effects_site(rows.name)]
    effects, unknown = draws.swapaxes(0, 1)[rows.codes], rows.codes == UNKNOWN
    if rows.seeds is None:
        effects[unknown] = 0
    elif unknown.any():
        seeds, kinds = np.unique(rows.seeds[unknown], return_inverse=True)
        effects[unknown] = _new_effects(sites[root_site(rows.name)], seeds)[kinds]
    by_predictor = effects.reshape(*effects.shape[:2], -1, rows.values.shape[1])
    return np.einsum("ndck,nk->ndc", by_predictor, rows.values)


def _new_effects(roots: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Evenly spaced Normal scores, which each new level takes in an order of its own.

    So a level's effect depends on no other row, and has little Monte Carlo error.
    """
    count, size = roots.shape[:2]
    scores = np.tile(special.ndtri((np.arange(count) + 0.5) / count), (size, 1))
    noise = np.stack([np.random.default_rng(seed).permuted(scores, axis=1) for seed in seeds])
    return np.einsum("dij,njd->ndi", roots, noise)
