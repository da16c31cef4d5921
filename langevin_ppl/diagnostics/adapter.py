"""The one place that calls ArviZ, and that knows how its generations differ.

Statistics come from ArviZ's array layer, which is the same on 0.23 and 1.x and loads no
Matplotlib.
"""

import functools
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import special

if TYPE_CHECKING:
    import xarray as xr


def array_stats() -> Any:
    """It takes a second to import, so a sampler asks for it early, while JAX compiles."""
    from arviz_stats.base import array_stats

    return array_stats


def ess(draws: np.ndarray, method: Literal["bulk", "tail", "mean", "sd"]) -> Any:
    """The effective sample size of `[..., chain, draw]`. The tails are at 5% and 95%."""
    if method == "bulk" and draws.ndim == 2 and draws.shape[1] >= 8:
        return array_stats().ess(_normal_scores(_halves(draws)), method="identity")
    return array_stats().ess(draws, method=method, prob=(0.05, 0.95) if method == "tail" else None)


def r_hat(draws: np.ndarray) -> float:
    """Rank-normalised split R-hat of `[chain, draw]`. A lone chain counts as its two halves."""
    if len(draws) == 1:
        draws = draws[0, draws.size % 2 :].reshape(2, -1)
    halves = _halves(draws)
    both = halves, abs(halves - np.median(halves))
    return float(max(array_stats().rhat(_normal_scores(x), method="identity") for x in both))


def _halves(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.vstack([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """ArviZ's rank normalisation, with the Normal quantiles from a table that all scalars share.

    With ArviZ's own, the bulk ESS and R-hat take two to three times as long.
    """
    _, inverse, counts = np.unique(draws, return_inverse=True, return_counts=True)
    twice_the_rank = 2 * counts.cumsum() - counts + 1
    return np.where(np.isnan(draws), np.nan, _blom_table(draws.size)[twice_the_rank][inverse])


@functools.lru_cache(maxsize=2)
def _blom_table(count: int) -> np.ndarray:
    """The Normal score of each whole or tied rank, at twice that rank."""
    return special.ndtri((np.arange(2 * count + 1).clip(2) / 2 - 3 / 8) / (count + 1 / 4))


def autocorrelation(draws: np.ndarray) -> np.ndarray:
    """The autocorrelation of each chain of `[..., chain, draw]` at every lag."""
    with np.errstate(all="ignore"):
        return array_stats().autocorr(np.asarray(draws, dtype=float), axis=-1)


def standard_error_of_mean(draws: np.ndarray) -> np.ndarray:
    """The Monte Carlo standard error of the mean of `[..., chain, draw]`."""
    with np.errstate(all="ignore"):
        sd = draws.std(axis=(-2, -1), ddof=1)
        # ArviZ takes a range below 1e-15 for a constant, so it is given draws of unit scale.
        scaled = draws / np.where(sd > 0, sd, 1)[..., None, None]
        return sd / np.sqrt(ess(scaled, "mean"))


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
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return array_stats().psislw(log_likelihood)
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
