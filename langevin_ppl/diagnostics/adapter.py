"""The one place that calls ArviZ, and that knows how its generations differ."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr


def import_arviz() -> Any:
    """The whole of ArviZ, without the notice that 0.23 gives once a day."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        import arviz

    return arviz


def container(groups: Mapping[str, "xr.Dataset"]) -> Any:
    """Groups as the installed ArviZ holds them: `InferenceData` on 0.23, `DataTree` on 1.x."""
    import xarray as xr

    arviz = import_arviz()
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(dict(groups))


def loo(data: Any) -> dict[str, Any]:
    """PSIS leave-one-out: `elpd` and `pareto_k` per observation, and `p` in all."""
    arviz = import_arviz()
    # ArviZ warns of a high Pareto k, which the caller reports in its own words.
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        result = arviz.loo(data, pointwise=True)
    old = arviz.__version__.startswith("0.")
    elpd, p = (result.loo_i, result.p_loo) if old else (result.elpd_i, result.p)
    return {"elpd": np.asarray(elpd), "pareto_k": np.asarray(result.pareto_k), "p": float(p)}


def leave_one_out_weights(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `[row, draw]`: Pareto-smoothed log weights that leave the row out, and each row's k.

    Where the draws are too few or too alike to fit a tail, the weights are raw, and k is infinite.
    """
    from arviz_stats.base import array_stats

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return array_stats.psislw(log_likelihood)
        except ValueError:
            if len(log_likelihood) == 1:
                return -log_likelihood, np.array([np.inf])
    weights, k = zip(*(leave_one_out_weights(row[None]) for row in log_likelihood), strict=True)
    return np.concatenate(weights), np.concatenate(k)


def groups_of(data: Any) -> dict[str, "xr.Dataset"] | None:
    """The groups of ArviZ data of either generation, or None for anything else."""
    kinds = {kind.__name__ for kind in type(data).__mro__}
    if "InferenceData" in kinds:
        return {name: data[name] for name in data.groups()}
    if "DataTree" in kinds:
        groups = {name: child.to_dataset() for name, child in data.children.items()}
        return groups or {"posterior": data.to_dataset()}
    if "Dataset" in kinds and hasattr(data, "data_vars"):
        return {"posterior": data}
    if "DataArray" in kinds:
        return {"posterior": data.to_dataset(name=data.name or "x")}
    return None
