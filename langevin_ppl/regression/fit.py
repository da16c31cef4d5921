"""The result of `regress`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import adapter
from langevin_ppl.diagnostics.datasets import to_dataset
from langevin_ppl.inference.results.comparison import Comparison
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.model.families import Family, find_family
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.observations import checked_options, read_new_rows
from langevin_ppl.regression.results import by_term, display
from langevin_ppl.regression.results.cutpoints import estimates_of, statistics_of, with_cutpoints
from langevin_ppl.regression.results.prediction import predict_table
from langevin_ppl.regression.results.predictive import Mixture, tail_probabilities
from langevin_ppl.tables.names import FILE_ROW

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit:
    """A fitted regression. Every number is in the units of the data.

    Attributes:
        posterior: The draws and their verdict. Its sites are `coefficients`, in the order of
            `terms`, and the family's own, such as `sigma`.
        priors: Each parameter's prior, as text.
        estimates: The `map` and `mle` of each parameter, NaN where there is none.
        comparison: The point estimates against the posterior, and whether the MAP is enough.
        conflicts: Where a prior and the data disagree, as sentences.
        notes: Other things to know, such as why there is no MLE.
        num_dropped: How many rows were left out for missing values.
        link: The name of the link.
    """

    family: str
    posterior: Posterior
    priors: dict[str, str]
    estimates: pd.DataFrame
    comparison: Comparison
    conflicts: tuple[str, ...]
    notes: tuple[str, ...]
    num_dropped: int
    _design: Design
    _observations: Observations
    _fixed: dict[str, float]
    link: str | None = None
    _source: Source | None = None

    @property
    def formula(self) -> str:
        return self._design.formula.text

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients."""
        return self._family.coefficient_names(self._design.names)

    @property
    def num_observations(self) -> int:
        """The rows that were fitted, each as often as its weight says."""
        return int(self._observations.counts.sum())

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """Each term and other parameter to its draws, `[chain, draw]`."""
        return with_cutpoints(self._family, by_term.split(self.posterior.samples, self.terms))

    def summary(self, *, interval: float = 0.9) -> pd.DataFrame:
        """A row per parameter: `mean`, `sd`, the central interval from `lower` to `upper`, `map`,
        `mle`, the smaller of bulk and tail `ess`, and `r_hat`."""
        tails, diagnosis = tail_probabilities(interval), self.posterior.diagnosis
        ends = [np.quantile(x[:, diagnosis.burn_in :], tails) for x in self.draws.values()]
        statistics = statistics_of(self.draws, diagnosis)
        table = statistics[["mean", "sd"]].copy()
        table[["lower", "upper"]] = np.array(ends)
        table[["map", "mle"]] = estimates_of(self._family, self.estimates[["map", "mle"]])
        table["ess"] = statistics[["ess_bulk", "ess_tail"]].min(axis=1)
        table["r_hat"] = statistics["r_hat"]
        return table

    def predict(
        self,
        new_data: Any = None,
        *,
        interval: float = 0.9,
        read_options: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """A row of predictions for each row of `new_data`, or for the fitted rows.

        `mean` is the expected response, which lies between `credible_lower` and `credible_upper`
        with probability `interval`. A new observation lies between `predictive_lower` and
        `predictive_upper`. If the response is given, `density` and `log_density` are its
        p(y | x, data). A row with a blank predictor keeps its place, and is NaN.

        Args:
            new_data: Anything that `read_table` takes.
            read_options: Options of `read_table`, as in `regress`.
        """
        tails = tail_probabilities(interval)
        if new_data is None:
            mixture = self._mixture()
            return mixture.as_table(mixture.predict(self._observations, tails))
        table = read_new_rows(self._design, new_data, checked_options(read_options))
        result = predict_table(self._design, self._mixture(), table, tails)
        return result.reset_index(drop=True) if table.index.name == FILE_ROW else result

    def to_arviz(self, *, log_likelihood: bool = False) -> Any:
        """ArviZ data of the installed generation, with a variable for each term.

        Args:
            log_likelihood: Add the log density of each observation under each draw, which
                `arviz.loo` and `arviz.compare` need.
        """
        groups = self._groups()
        if log_likelihood:
            groups["log_likelihood"] = self._log_likelihood(self._observations)
        return adapter.container(groups)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)

    @property
    def _family(self) -> Family:
        return find_family(self.family, self.link).for_design(self._design)

    def _mixture(self, *, whole: bool = False) -> Mixture:
        """The draws as one flat set, without the burn-in unless `whole`."""
        start = None if whole else self.posterior.diagnosis.burn_in
        flat = {site: np.concatenate(x[:, start:]) for site, x in self.posterior.samples.items()}
        fixed = {name: np.full(len(flat["coefficients"]), x) for name, x in self._fixed.items()}
        return Mixture(self._family, flat | fixed)

    def _groups(self) -> dict[str, "xr.Dataset"]:
        observed = to_dataset({self._design.formula.response: self._observations.y}, leading=())
        groups = {"posterior": to_dataset(self.draws), "observed_data": observed}
        if self.posterior.sample_stats:
            groups["sample_stats"] = to_dataset(self.posterior.sample_stats)
        return groups

    def _log_likelihood(self, data: Observations) -> "xr.Dataset":
        mixture = self._mixture(whole=True)
        values = np.empty((mixture.num_draws, len(data.y)))
        for block, eta in mixture.linear_predictors(data):
            values[:, block] = mixture.log_likelihood(data.take(block), eta).T
        shape = (*self.posterior.samples["coefficients"].shape[:2], -1)
        return to_dataset({self._design.formula.response: values.reshape(shape)})
