"""The result of `regress`, and the questions that can be put to it."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import adapter
from langevin_ppl.diagnostics.datasets import to_dataset
from langevin_ppl.errors import InputError
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.weights import one_by_one
from langevin_ppl.regression.observations import checked_options, read_new_rows
from langevin_ppl.regression.results import display, group_effects
from langevin_ppl.regression.results.averages import Averages, average_means
from langevin_ppl.regression.results.effects import Contrast, average_effects, scope_of
from langevin_ppl.regression.results.fitted_posterior import FittedPosterior
from langevin_ppl.regression.results.population import Population, Question, population_of
from langevin_ppl.regression.results.prediction import (
    draws_for,
    note_absent_groups,
    note_renumbering,
    predict_table,
    require_kind,
    rows_of,
)
from langevin_ppl.regression.results.predictive import Mixture, tail_probabilities
from langevin_ppl.regression.results.record import FitRecord
from langevin_ppl.regression.results.survival import (
    checked_times,
    is_right_censored,
    kaplan_meier,
    survival_curves,
)
from langevin_ppl.regression.results.variables import find_variable
from langevin_ppl.tables.names import FILE_ROW

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(FitRecord):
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

    def __post_init__(self) -> None:
        # Through a copy, since a cycle would keep the rows in memory until the next collection.
        object.__setattr__(self, "posterior", FittedPosterior.of(self.posterior, copy.copy(self)))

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

    def _population(
        self, question: Question, kind: str, whole: bool, original: bool = False, variable: str = ""
    ) -> Population:
        require_kind(self._family, kind)
        mixture, known = self._mixture(whole=whole, original=original), self._source
        rows = population_of(question, self._design, mixture, known, self._observations, variable)
        turn = {"mean": mixture.turn, "link": 2 * np.pi * bool(mixture.turn)}.get(kind, 0.0)
        return replace(rows, quantity=partial(Mixture.values, kind=kind), turn=turn)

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
