"""The effects of each level: as a table, for ArviZ, and beside what a level's own rows say."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.datasets import free_name, to_dataset
from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.design import Design, blocks
from langevin_ppl.regression.model.covariances import Covariance
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.results.predictive import at_ranks

if TYPE_CHECKING:
    import xarray as xr

# By grouping, `[chain, draw, level, effect]`.
Effects = dict[str, np.ndarray]


def covariances_of(design: Design, family: Family) -> list[Covariance]:
    return [Covariance.of(each, family) for each in design.groupings]


def table_of(
    design: Design, family: Family, effects: Effects, start: int | None, tails: np.ndarray
) -> pd.DataFrame:
    if not design.groupings:
        raise InputError(
            f"The formula {design.formula.text!r} has no group terms, so there are no group "
            "effects. Add one, such as (1 | group)."
        )
    parts = []
    for grouping, covariance in zip(design.groupings, covariances_of(design, family), strict=True):
        draws = effects[grouping.name][:, start:]
        size = draws[:, :, 0].size
        values = np.vstack(
            [_statistics(draws[:, :, x], tails) for x in blocks(draws.shape[2], size)]
        )
        names = [grouping.name], grouping.levels, covariance.effects
        index = pd.MultiIndex.from_product(names, names=["group", "level", "term"])
        parts.append(pd.DataFrame(values, index, ["mean", "sd", "lower", "upper"]))
    return pd.concat(parts)


def _statistics(draws: np.ndarray, tails: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(draws.reshape(draws.shape[0] * draws.shape[1], -1).T)
    moments = rows.mean(1, dtype=float), rows.std(1, dtype=float, ddof=1)
    return np.column_stack([*moments, at_ranks(rows, tails * (rows.shape[1] - 1))])


def with_effects(
    design: Design, family: Family, effects: Effects, posterior: "xr.Dataset"
) -> "xr.Dataset":
    """A variable such as "Days|Subject" for each effect, with the levels as its coordinates."""
    taken = {*map(str, posterior.variables)}
    for grouping, covariance in zip(design.groupings, covariances_of(design, family), strict=True):
        draws, axis = effects[grouping.name], free_name(grouping.name, taken)
        own = to_dataset(
            {f"{x}|{grouping.name}": draws[..., at] for at, x in enumerate(covariance.effects)}
        )
        dims = ("chain", "draw", axis)
        variables = {
            free_name(str(name), taken): (dims, x.data, x.attrs) for name, x in own.items()
        }
        posterior = posterior.assign(variables).assign_coords({axis: grouping.levels})
    return posterior


def remarks(design: Design) -> list[str]:
    """How many groups there are."""
    counts = [f"{each.num_levels:,} of {each.name}" for each in design.groupings]
    return [f"Groups: {', '.join(counts)}."] * bool(counts)
