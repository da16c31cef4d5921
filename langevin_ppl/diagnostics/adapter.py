"""The one place that calls ArviZ, and that knows how its generations differ.

Statistics come from ArviZ's array layer, which is the same on 0.23 and 1.x and loads no
Matplotlib. Its usual entry points rank the draws anew for every statistic, so the statistics are
asked for in their "identity" form, on series that the caller has ranked and split once.
"""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr


def _array_stats() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


def preload() -> None:
    """Import what a diagnosis needs, for example in a thread while JAX compiles."""
    _array_stats()


def split_chains(draws: np.ndarray) -> np.ndarray:
    """Make each half of a chain a chain: `[..., chain, draw]` to `[..., 2 chain, draw // 2]`."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2)


def ess(series: np.ndarray) -> np.ndarray:
    """The effective sample size of the mean of `[..., chain, draw]`, with chains as given."""
    return np.asarray(_array_stats().ess(series, method="identity"), dtype=float)


def r_hat(series: np.ndarray) -> np.ndarray:
    """R-hat of `[..., chain, draw]`, with chains as given."""
    return np.asarray(_array_stats().rhat(series, method="identity"), dtype=float)


def quantiles(values: np.ndarray, probabilities: tuple[float, ...]) -> np.ndarray:
    """Quantiles over the last axis, which they replace."""
    return _array_stats().quantile(values, probabilities, axis=-1)


def autocorrelation(draws: np.ndarray) -> np.ndarray:
    """The autocorrelation of each chain of `[..., chain, draw]` at every lag."""
    with np.errstate(all="ignore"):
        return _array_stats().autocorr(np.asarray(draws, dtype=float), axis=-1)


def standard_error_of_mean(draws: np.ndarray) -> np.ndarray:
    """The Monte Carlo standard error of the mean of `[..., chain, draw]`."""
    with np.errstate(all="ignore"):
        sd = draws.std(axis=(-2, -1), ddof=1)
        # ArviZ takes a range below 1e-15 for a constant, so it is given draws of unit scale.
        scaled = draws / np.where(sd > 0, sd, 1)[..., None, None]
        return sd / np.sqrt(ess(split_chains(scaled)))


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
