"""The result of `regress`."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import adapter
from langevin_ppl.diagnostics.datasets import to_dataset
from langevin_ppl.errors import InputError
from langevin_ppl.inference.results.comparison import Comparison
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.model.families import Family, find_family
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.model.weights import one_by_one
from langevin_ppl.regression.observations import checked_options, read_new_rows
from langevin_ppl.regression.results import by_term, display, group_effects
from langevin_ppl.regression.results.absent_rows import AbsentRows
from langevin_ppl.regression.results.averages import Averages, average_means, summarise
from langevin_ppl.regression.results.cutpoints import estimates_of, statistics_of, with_cutpoints
from langevin_ppl.regression.results.effects import Contrast, average_effects, scope_of
from langevin_ppl.regression.results.fitted_posterior import FittedPosterior
from langevin_ppl.regression.results.model_checks import ModelChecks
from langevin_ppl.regression.results.population import Population, Question, population_of
from langevin_ppl.regression.results.prediction import (
    draws_for,
    note_absent_groups,
    note_renumbering,
    predict_table,
    require_kind,
    rows_of,
)
from langevin_ppl.regression.results.predictive import Mixture, pooled, tail_probabilities
from langevin_ppl.regression.results.ratios import ratio_table
from langevin_ppl.regression.results.scores import r_squared_draws, why_no_r_squared
from langevin_ppl.regression.results.survival import (
    checked_times,
    is_right_censored,
    kaplan_meier,
    survival_curves,
)
from langevin_ppl.regression.results.transforms import UNTRANSFORMED, undoable
from langevin_ppl.regression.results.variables import find_variable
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
        prior_only: Whether the draws are from the priors, and have not seen the response.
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
    prior_only: bool = False
    _source: Source | None = None
    _group_draws: dict[str, np.ndarray] = field(default_factory=dict)
    # The priors and sampling options that were given, to fit again. A file does not hold them.
    _asked: tuple[dict[str, Any], dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        # Through a copy, since a cycle would keep the rows in memory until the next collection.
        object.__setattr__(self, "posterior", FittedPosterior.of(self.posterior, copy.copy(self)))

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

    def predict(
        self,
        new_data: Any = None,
        *,
        interval: float = 0.9,
        read_options: Mapping[str, Any] | None = None,
        original_scale: bool = False,
        new_levels: str = "error",
    ) -> pd.DataFrame:
        """A row of predictions for each row of `new_data`, or for the fitted rows.

        `mean` is the expected response, which lies between `credible_lower` and `credible_upper`
        with probability `interval`. A new observation lies between `predictive_lower` and
        `predictive_upper`. If the response is given, `density` and `log_density` are its
        p(y | x, data). A row with a blank predictor keeps its place, and is NaN.

        Args:
            new_data: Anything that `read_table` takes. Without it the fitted rows are numbered
                from 0, so to line up with a table that had rows dropped, give that table.
            read_options: Options of `read_table`, as in `regress`.
            original_scale: For a response such as log(y), predict y itself.
            new_levels: For a group that was not fitted, or is not given: "error"; "sample", a
                new group, with the spread between groups; or "zero", a typical one.
        """
        tails, mixture = tail_probabilities(interval), self._mixture(original=original_scale)
        if new_data is None:
            note_renumbering(self._source, self.num_dropped)
            return mixture.as_table(mixture.predict(self._observations, tails), self._rows, True)
        table = read_new_rows(self._design, new_data, checked_options(read_options))
        result = predict_table(self._design, mixture, table, tails, new_levels)
        return result.reset_index(drop=True) if table.index.name == FILE_ROW else result

    def predict_draws(
        self,
        new: Any = None,
        kind: str = "mean",
        *,
        seed: int = 0,
        new_levels: str = "error",
        original_scale: bool = False,
        read_options: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """Draws for each row of `new`, or each fitted row, as `[chain, draw, row]`.

        They line up with those of `draws`. The other options are those of `predict`.

        Args:
            kind: "mean" for the expected response, "link" for the linear predictor, or "response"
                for new observations, which use `seed`. If the response has several labels, "mean"
                has a last axis of their probabilities, and "response" numbers them as in `levels`.
                A parameter with a formula, such as "sigma", gives its value in each row.
        """
        mixture = self._mixture(whole=True, original=original_scale)
        if new is None:
            count = len(self._observations.y)
            parts: Any = [(np.arange(count), self._observations)]
        else:
            table = read_new_rows(self._design, new, checked_options(read_options))
            note_absent_groups(self._design, table, new_levels)
            count, parts = len(table), rows_of(self._design, self._family, table, new_levels)
        draws = draws_for(mixture, parts, count, kind, seed)
        return draws.reshape(*self.posterior.samples["coefficients"].shape[:2], *draws.shape[1:])

    def means(
        self,
        by: str | Sequence[str] | None = None,
        data: Any = None,
        weights: Any = None,
        at: Mapping[str, Any] | None = None,
        *,
        groups: str = "fitted",
        kind: str = "mean",
        draws: bool = False,
        interval: float = 0.9,
        new_levels: str = "error",
        original_scale: bool = False,
        read_options: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """The expected response, averaged over rows: its `mean`, `sd`, `lower` and `upper`.

        With a census as `data` and `weights`, this is post-stratification. The last options are
        those of `predict`.

        Args:
            by: Average among the rows that have each value of these columns.
            data: The rows to average over, if not the fitted ones.
            weights: A column, or a number for each row: how many the row stands for, in any unit.
            at: Columns to one value or several, each of which is given to every row in turn.
            groups: "fitted" leaves each row in its group. "typical" puts all in a group with no
                effects, and "new" in one yet unseen. A grouping in `by` or `at` is left alone.
            kind: What to average: "mean", "link", or a parameter that has a formula.
            draws: Give a row for each chain and draw, and a column for each average.
        """
        tails = tail_probabilities(interval)
        question = Question(by, data, weights, at, groups, new_levels, read_options)
        population = self._population(question, kind, draws, original_scale)
        return self._tabulated(
            average_means(population), tails, draws, population.mixture.is_bounded
        )

    def effects(
        self,
        variable: str,
        by: str | Sequence[str] | None = None,
        *,
        values: Sequence[Any] | None = None,
        pairs: bool = False,
        between: bool = False,
        scale: str = "difference",
        data: Any = None,
        weights: Any = None,
        at: Mapping[str, Any] | None = None,
        groups: str = "fitted",
        kind: str = "mean",
        draws: bool = False,
        interval: float = 0.9,
        new_levels: str = "error",
        original_scale: bool = False,
        read_options: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """How the expected response changes with a column, on average over the rows.

        For numbers this is the slope, and for labels or groups each one's contrast with the
        reference level. The frame and the other options are those of `means`.

        Args:
            values: Contrast each later one of these with the first.
            pairs: Contrast each with every earlier one.
            between: Contrast the effects at the values of `by` and `at`, as an interaction does.
            scale: "ratio" divides the means. For a slope, that is the factor for each unit.
        """
        tails, contrast = tail_probabilities(interval), Contrast(values, pairs, between, scale)
        variable = find_variable(self._design, variable)
        question = Question(by, data, weights, at, groups, new_levels, read_options)
        population = self._population(question, kind, draws, original_scale, variable)
        fitted = self._fitted_column(variable, population.table)
        if scope := scope_of(population, variable):
            logging.getLogger(__name__).warning(scope)
        is_bounded = population.mixture.is_bounded and scale != "ratio"
        return self._tabulated(
            average_effects(population, fitted, contrast), tails, draws, is_bounded
        )

    def survival(
        self,
        times: Any = None,
        by: str | Sequence[str] | None = None,
        *,
        data: Any = None,
        weights: Any = None,
        at: Mapping[str, Any] | None = None,
        groups: str = "fitted",
        draws: bool = False,
        interval: float = 0.9,
        new_levels: str = "error",
        read_options: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """The chance that the response exceeds each of `times`, averaged as in `means`.

        For the fitted rows as they are, and no censoring but on the right, the column
        `kaplan_meier` has that estimate from the data alone.
        """
        tails, fitted = tail_probabilities(interval), self._observations
        question = Question(by, data, weights, at, groups, new_levels, read_options)
        population, times = self._population(question, "mean", draws), checked_times(times, fitted)
        table = self._tabulated(survival_curves(population, times), tails, draws, True)
        if not draws and all(x is None for x in (data, weights, at)) and is_right_censored(fitted):
            parts = (fitted.take(population.group == x) for x in range(len(population.labels)))
            table["kaplan_meier"] = np.concatenate([kaplan_meier(x, times) for x in parts])
        return table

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
        from langevin_ppl.regression.results.checking import check_model

        table = None if self._source is None else self._source.table()
        return check_model(self._design, self._mixture(), self._observations, self._rows, table)

    def to_arviz(self, *, log_likelihood: bool = False) -> Any:
        """ArviZ data of the installed generation, with a variable for each term.

        Args:
            log_likelihood: Add the log density of each observation under each draw, which
                `arviz.loo` and `arviz.compare` need. A weighted row is then repeated.
        """
        if log_likelihood:
            self._require_data("There is nothing for LOO to score")
        data = one_by_one(self._observations) if log_likelihood else self._observations
        groups = self._groups(data)
        if log_likelihood:
            groups["log_likelihood"] = self._log_likelihood(data)
        return adapter.container(groups)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)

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

    @property
    def _table(self) -> pd.DataFrame:
        if self._source is None or not self._has_rows:
            raise InputError("This fit was saved without its predictors' columns. Fit it again.")
        return self._source.table()

    def _fitted_column(self, variable: str, table: pd.DataFrame) -> pd.Series:
        """If that was not saved, its levels or the column of `table` stand in."""
        if self._source is not None and self._has_rows:
            return self._source.table()[variable]
        levels = self._design.levels.get(variable)
        return table[variable] if levels is None else pd.Series(levels, name=variable)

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

    def _population(
        self, question: Question, kind: str, whole: bool, original: bool = False, variable: str = ""
    ) -> Population:
        require_kind(self._family, kind)
        mixture, known = self._mixture(whole=whole, original=original), self._source
        rows = population_of(question, self._design, mixture, known, self._observations, variable)
        return replace(rows, quantity=partial(Mixture.values, kind=kind))

    def _tabulated(
        self, averages: Averages, tails: np.ndarray, draws: bool, is_bounded: bool
    ) -> pd.DataFrame:
        num_chains = len(self.posterior.samples["coefficients"])
        return (
            averages.by_draw(num_chains)
            if draws
            else averages.summary(tails, is_bounded=is_bounded)
        )

    def _groups(self, data: Observations) -> dict[str, "xr.Dataset"]:
        groups = {
            "posterior": group_effects.with_effects(
                self._design, self._family, self._group_draws, to_dataset(self.draws)
            )
        }
        if self._has_rows:
            observed = {self._design.formula.response: data.y}
            groups["observed_data"] = to_dataset(observed, leading=())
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
