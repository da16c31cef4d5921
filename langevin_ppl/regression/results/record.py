"""What a fit holds, and the summaries of it that take no new rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.inference.results.comparison import Comparison
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.model.families import Family, find_family
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.results import by_term, group_effects
from langevin_ppl.regression.results.absent_rows import AbsentRows
from langevin_ppl.regression.results.averages import summarise
from langevin_ppl.regression.results.cutpoints import estimates_of, statistics_of, with_cutpoints
from langevin_ppl.regression.results.model_checks import ModelChecks
from langevin_ppl.regression.results.predictive import Mixture, pooled, tail_probabilities
from langevin_ppl.regression.results.ratios import ratio_table
from langevin_ppl.regression.results.scores import r_squared_draws, why_no_r_squared
from langevin_ppl.regression.results.transforms import UNTRANSFORMED, undoable


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord:
    """`RegressionFit` describes the attributes."""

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
    prior_only: bool = False
    _source: Source | None = None
    _group_draws: dict[str, np.ndarray] = field(default_factory=dict)
    # The priors and sampling options that were given, to fit again. A file does not hold them.
    _asked: tuple[dict[str, Any], dict[str, Any]] | None = None

    @property
    def formula(self) -> str:
        return self._design.formula.text

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients."""
        return self._family.coefficient_names(self._design.names)

    @property
    def levels(self) -> list[str]:
        """The labels of an ordinal or categorical response, in order. Otherwise none."""
        return list(self._family.levels)

    @property
    def num_observations(self) -> int:
        """The rows that were fitted, each as often as its weight says."""
        data = self._observations
        return data.total if isinstance(data, AbsentRows) else int(data.counts.sum())

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """Each term and other parameter to its draws, `[chain, draw]`."""
        by_name = by_term.split(self.posterior.samples, self.terms)
        return with_cutpoints(self._family, by_name, self._fixed)

    def summary(self, *, interval: float = 0.9) -> pd.DataFrame:
        """A row per parameter: `mean`, `sd`, the central interval from `lower` to `upper`, `map`,
        `mle`, the smaller of bulk and tail `ess`, and `r_hat`."""
        tails, diagnosis = tail_probabilities(interval), self.posterior.diagnosis
        ends = [np.quantile(x[:, diagnosis.burn_in :], tails) for x in self.draws.values()]
        statistics = statistics_of(self.draws, diagnosis)
        table = statistics[["mean", "sd"]].copy()
        table[["lower", "upper"]] = np.array(ends)
        table[["map", "mle"]] = estimates_of(
            self._family, self.estimates[["map", "mle"]], self._fixed
        )
        table["ess"] = statistics[["ess_bulk", "ess_tail"]].min(axis=1)
        table["r_hat"] = statistics["r_hat"]
        return table

    def group_effects(self, *, interval: float = 0.9) -> pd.DataFrame:
        """A row per `group`, `level` and `term`: the `mean`, `sd`, `lower` and `upper` of how far
        that level's coefficient lies from the common one."""
        start, tails = self.posterior.diagnosis.burn_in, tail_probabilities(interval)
        return group_effects.table_of(self._design, self._family, self._group_draws, start, tails)

    def ratios(self, *, interval: float = 0.9) -> pd.DataFrame:
        """Odds ratios, rate ratios or the like: exp of each coefficient but the intercept and
        those of splines and polynomials.

        The frame has their `median`, and the central interval from `lower` to `upper`. The name of
        its index says which kind they are.
        """
        start, tails = self.posterior.diagnosis.burn_in, tail_probabilities(interval)
        draws = np.concatenate(self.posterior.samples["coefficients"][:, start:])
        return ratio_table(self._design, self._family, draws, tails)

    def r_squared(self, *, interval: float = 0.9, original_scale: bool = False) -> pd.Series:
        """Bayesian R², the share of the response's variance that the fitted means explain: its
        `mean`, `sd`, `lower` and `upper`. Group effects count as explained."""
        tails = tail_probabilities(interval)
        self._require_data("There is no R²")
        if reason := why_no_r_squared(self._family, self._observations):
            raise InputError(f"{reason} Use compare_models against a fit with no predictors.")
        draws = r_squared_draws(self._mixture(original=original_scale), self._observations)
        return summarise(draws[None], tails, ["r_squared"]).iloc[0]

    @cached_property
    def model_checks(self) -> ModelChecks:
        """Whether the model suits the data. `posterior.diagnosis` is about the computation."""
        if isinstance(self._observations, AbsentRows):
            return self._observations.checks
        if self.prior_only:
            return ModelChecks(notes=("The draws are from the priors alone.",))
        from langevin_ppl.regression.results.checks.running import check_model

        table = None if self._source is None else self._source.table()
        return check_model(self._design, self._mixture(), self._observations, self._rows, table)

    @property
    def _family(self) -> Family:
        return find_family(self.family, self.link).for_design(self._design)

    @property
    def _has_r_squared(self) -> bool:
        is_fitted = self._has_rows and not self.prior_only
        return is_fitted and not why_no_r_squared(self._family, self._observations)

    @property
    def _rows(self) -> pd.Index:
        """The fitted rows, as messages name them."""
        return (
            pd.RangeIndex(len(self._observations.y)) if self._source is None else self._source.rows
        )

    @property
    def _has_rows(self) -> bool:
        return not isinstance(self._observations, AbsentRows)

    def _require_data(self, lack: str) -> None:
        if self.prior_only:
            raise InputError(f"{lack}: the fit has only its priors. Fit it without prior_only.")

    def _mixture(self, *, whole: bool = False, original: bool = False) -> Mixture:
        """The draws as one flat set, without the burn-in unless `whole`."""
        start = None if whole else self.posterior.diagnosis.burn_in
        sites, effects = (pooled(x, start) for x in (self.posterior.samples, self._group_draws))
        covariances = group_effects.covariances_of(self._design, self._family)
        mixture = Mixture.of(self._family, sites, self._fixed, covariances, effects)
        transform = undoable(self._design, self._family) if original else UNTRANSFORMED
        return replace(mixture, transform=transform)
