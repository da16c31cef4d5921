"""The site `coefficients` as a site for each term, which is how fits are shown and saved."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.statistics import describe
from langevin_ppl.inference.results.posterior import Posterior


def split(samples: Mapping[str, np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
    others = dict(samples)
    return dict(zip(names, np.moveaxis(others.pop("coefficients"), -1, 0), strict=True)) | others


def joined(draws: Mapping[str, np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
    """The samples that `split` was given."""
    others = dict(draws)
    return {"coefficients": np.stack([others.pop(name) for name in names], -1), **others}


def with_samples(posterior: Posterior, samples: dict[str, np.ndarray]) -> Posterior:
    """The same draws under other sites, which no model has."""
    diagnosis = replace(posterior.diagnosis, samples=samples)
    return replace(
        posterior, samples=samples, diagnosis=diagnosis, density=None, _continuation=None
    )


@np.errstate(all="ignore")
def redescribed(
    posterior: Posterior, samples: dict[str, np.ndarray], changed: Mapping[str, np.ndarray]
) -> Posterior:
    """With other `samples`, in which the scalars of these names have `changed`."""
    diagnosis, table = posterior.diagnosis, posterior.diagnosis.table.copy()
    for name, draws in changed.items():
        row = pd.Series(describe(draws[:, diagnosis.burn_in :])._asdict())
        table.loc[name] = row.reindex(table.columns).fillna(table.loc[name])
    diagnosis = replace(diagnosis, samples=samples, table=table)
    return replace(posterior, samples=samples, diagnosis=diagnosis)


def terms_first(posterior: Posterior, names: Sequence[str]) -> Posterior:
    """A model may need its noise before its coefficients, but readers want them first."""

    def ordered(table: pd.DataFrame) -> pd.DataFrame:
        return table.sort_index(key=lambda index: ~index.isin(names), kind="stable")

    old = posterior.diagnosis
    samples = {"coefficients": posterior.samples["coefficients"], **posterior.samples}
    bias = old.bias if old.bias.table is None else replace(old.bias, table=ordered(old.bias.table))
    diagnosis = replace(old, samples=samples, table=ordered(old.table), bias=bias)
    return replace(posterior, samples=samples, diagnosis=diagnosis)
