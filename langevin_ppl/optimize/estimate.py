"""The result of `fit_map` and `fit_mle`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from langevin_ppl.density import LogDensity, site_values
from langevin_ppl.diagnostics.columns import Labels, scalar_names
from langevin_ppl.diagnostics.formatting import Shown, to_scale
from langevin_ppl.errors import InputError, require_count
from langevin_ppl.memory import require_memory
from langevin_ppl.optimize.marginal import MarginalDensity

ROWS_SHOWN = 40


@dataclass(frozen=True, eq=False, repr=False)
class PointEstimate(Shown):
    """A MAP or an MLE, with the result of checking it.

    Attributes:
        params: Site name to constrained value, deterministic sites included.
        standard_errors: The same from the curvature: infinite where a value is not identified,
            NaN where curvature says nothing.
        outcome: "converged", "no optimum", "unbounded", "boundary", "not identified", "saddle",
            "not smooth", "many optima", "inexact", "out of steps" or "out of precision".
        message: The outcome in words, with a remedy.
        log_density: The maximised log density, or log likelihood.
        history: Each new low of the search: `gradient_evaluations`, `example_gradients`,
            `objective` (minus the log density) and `gradient_norm`.
        kind: "MAP" or "MLE".
        method: "newton", "gd" or "sgd".
        deterministic: The sites in `params` that are computed from the others.
        position: The estimate as the flat unconstrained vector of `density`.
        covariance_factor: A matrix A with A Aᵀ the inverse curvature at `position`, if it has one.
        density: The log density that was maximised. A loaded estimate has none.
        integrated: The sites that were integrated out. They are at their mode given the others.
    """

    params: dict[str, np.ndarray]
    standard_errors: dict[str, np.ndarray]
    outcome: str
    message: str
    log_density: float
    history: pd.DataFrame
    kind: str
    method: str
    deterministic: tuple[str, ...]
    position: np.ndarray
    covariance_factor: np.ndarray | None = None
    density: LogDensity | None = None
    integrated: tuple[str, ...] = ()

    @property
    def converged(self) -> bool:
        """Whether the point was verified to be an isolated optimum inside the support."""
        return self.outcome == "converged"

    def summary(self) -> pd.DataFrame:
        """A row for each scalar: its `estimate` and `standard_error`."""
        columns = {"estimate": self.params, "standard_error": self.standard_errors}
        labels = self.density.sites.labels if self.density else None
        return pd.DataFrame({name: by_scalar(sites, labels) for name, sites in columns.items()})

    def sample_laplace(self, num_samples: int = 1000, *, seed: int = 0) -> dict[str, np.ndarray]:
        """Site name to `[draw, ...]` from the Gaussian with the curvature at the estimate.

        The Gaussian lies in unconstrained space, so every draw is inside its support.
        """
        if self.covariance_factor is None:
            raise InputError(f"This {self.kind} has no Laplace approximation. {self.message}")
        if self.density is None:
            raise InputError("A loaded estimate has no model to draw from. Fit it again.")
        size = getattr(self.density, "whole", self.density).dimension
        shape = (require_count("num_samples", num_samples), size)
        numbers = 3 * size + sum(map(np.size, self.params.values()))
        require_memory(8 * shape[0] * numbers, f"num_samples={shape[0]:,}", "Ask for fewer draws.")
        noise = np.random.default_rng(require_count("seed", seed, 0)).standard_normal(shape)
        if isinstance(self.density, MarginalDensity):
            return self.density.gaussian(self.position, self.covariance_factor).sites(noise)
        positions = (self.position + noise @ self.covariance_factor.T).astype(self.density.dtype)
        with self.density.precision():
            draws = site_values(self.density, positions)
        return {site: draws[site] for site in self.params}

    def _blocks(self) -> list[str | pd.DataFrame]:
        """A heading, the first rows of the summary as text, and the closing words."""
        table = self.summary()
        last = table.index.str.split("[").str[0].isin(self.deterministic)
        last = 2 * last + table.index.str.split("[").str[0].isin(self.integrated)
        shown = table.iloc[np.argsort(last, kind="stable")[:ROWS_SHOWN]]
        cells = [(to_scale(value, sd), to_scale(sd, sd)) for value, sd in shown.to_numpy()]
        target = "likelihood" if self.kind == "MLE" else "density"
        kind = "Marginal " * bool(self.integrated) + self.kind
        heading = f"{kind}: {self.outcome}, log {target} {self.log_density:.8g}"
        hidden = len(table) - len(shown)
        rest = f"{hidden:,} more rows are in summary(). " * bool(hidden)
        return [heading, pd.DataFrame(cells, shown.index, shown.columns), rest + self.message]


def by_scalar(sites: Mapping[str, np.ndarray], labels: Labels | None = None) -> pd.Series:
    """Values by site as one series, indexed by names such as "beta[0]"."""
    names = [name for site, x in sites.items() for name in scalar_names(site, np.shape(x), labels)]
    return pd.Series(np.concatenate([np.ravel(value) for value in sites.values()]), names)
