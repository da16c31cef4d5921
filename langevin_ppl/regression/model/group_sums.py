"""What the group effects add to the linear predictor of some rows, for many draws at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from langevin_ppl.regression.formula.group_design import GroupRows
from langevin_ppl.regression.formula.groupings import UNKNOWN
from langevin_ppl.regression.model.covariances import Covariance, Penalty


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
    groups = (each for each in covariances if not isinstance(each, Penalty))
    return sites | {root_site(each.grouping): each.roots(draws) for each in groups}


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


def by_predictor(values: Any, feeds: np.ndarray | None, count: int) -> Any:
    """From `[..., coefficient]` to `[..., predictor, column]`. In NumPy and in JAX.

    Without `feeds`, each of `count` linear predictors has a coefficient for every column.
    """
    if feeds is None:
        return values.reshape(*values.shape[:-1], count, -1)
    return values[..., None, :] * feeds


def designs_of(values: np.ndarray, feeds: np.ndarray | None, count: int) -> np.ndarray:
    """From `[row, column]` to what each coefficient multiplies, `[row, predictor, coefficient]`."""
    if feeds is None:
        return np.kron(np.eye(count)[None], values[:, None])
    return values[:, None] * feeds


def group_sum(sites: Mapping[str, np.ndarray], rows: GroupRows) -> np.ndarray:
    """`[row, draw, predictor]`."""
    draws = sites[effects_site(rows.name)]
    count = draws.shape[-1] // rows.values.shape[1]
    if draws.shape[1] == 1:  # A smooth.
        return np.tensordot(rows.values, by_predictor(draws[:, 0], rows.feeds, count), (1, 2))
    effects, unknown = draws.swapaxes(0, 1)[rows.codes], rows.codes == UNKNOWN
    if rows.seeds is None:
        effects[unknown] = 0
    elif unknown.any():
        seeds, kinds = np.unique(rows.seeds[unknown], return_inverse=True)
        effects[unknown] = _new_effects(sites[root_site(rows.name)], seeds)[kinds]
    return np.einsum("ndck,nk->ndc", by_predictor(effects, rows.feeds, count), rows.values)


def _new_effects(roots: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Evenly spaced Normal scores, which each new level takes in an order of its own.

    So a level's effect depends on no other row, and has little Monte Carlo error.
    """
    count, size = roots.shape[:2]
    scores = np.tile(special.ndtri((np.arange(count) + 0.5) / count), (size, 1))
    noise = np.stack([np.random.default_rng(seed).permuted(scores, axis=1) for seed in seeds])
    return np.einsum("dij,njd->ndi", roots, noise)
