"""The cutpoints of an ordinal fit, which are sampled as an intercept and the gaps between them.

In that form they need no constraint but a sign, and the family is like any other.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import Diagnosis, convergence
from langevin_ppl.regression.model.distributions import centred_cutpoints
from langevin_ppl.regression.model.families import Family


def with_cutpoints(
    family: Family, values: Mapping[str, np.ndarray], fixed: Mapping[str, float]
) -> dict[str, np.ndarray]:
    """Parameters by name, with any cutpoints last, in place of the intercept and the gaps."""
    others = dict(values)
    if not family.has_cutpoints:
        return others
    intercept = others.pop("Intercept")
    gaps = [np.asarray(fixed[x]) if x in fixed else others.pop(x) for x in family.auxiliary]
    cutpoints = np.moveaxis(centred_cutpoints(*gaps) - intercept[..., None], -1, 0)
    pairs = zip(family.levels, family.levels[1:], cutpoints, strict=False)
    return others | {f"cutpoint[{low}|{high}]": x for low, high, x in pairs}


def estimates_of(
    family: Family, estimates: pd.DataFrame, fixed: Mapping[str, float]
) -> pd.DataFrame:
    """The same for a table with a row for each parameter."""
    by_name = dict(zip(estimates.index, estimates.to_numpy(), strict=True))
    rows = with_cutpoints(family, by_name, fixed)
    return pd.DataFrame(list(rows.values()), list(rows), estimates.columns)


def statistics_of(draws: Mapping[str, np.ndarray], diagnosis: Diagnosis) -> pd.DataFrame:
    """The diagnosis's rows for these draws, with the main statistics of any that it lacks."""
    table = diagnosis.table.reindex(list(draws))
    for name in table.index.difference(diagnosis.table.index):
        x = draws[name][:, diagnosis.burn_in :]
        row: dict[str, Any] = {"mean": x.mean(), "sd": x.std(ddof=1), "r_hat": convergence.r_hat(x)}
        row |= {"ess_bulk": convergence.ess(x, "bulk"), "ess_tail": convergence.ess(x, "tail")}
        table.loc[name, list(row)] = [float(value) for value in row.values()]
    return table
