"""A fit as the model checks see it: its residuals, its predictors, and how it could be changed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.parser import Formula
from langevin_ppl.regression.formula.terms import SmoothTerm
from langevin_ppl.regression.model.families import FAMILIES, Family
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.supports import COUNTS
from langevin_ppl.regression.results.checks import misfit
from langevin_ppl.regression.results.checks.mending import as_term, with_term
from langevin_ppl.regression.results.criticism import normal_scores
from langevin_ppl.regression.results.model_checks import Fault
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.regression.results.transforms import transform_of
from langevin_ppl.regression.results.variables import variables

_DRAWS, STEP, MOST_PREDICTORS = 25, 1e-4, 100
# A smooth is advised for so many values, and if a line is refused at this level.
SMOOTH_VALUES, _BENT = 7, 0.05


class Labelled(NamedTuple):
    codes: np.ndarray
    labels: list[str]


class _Residuals(NamedTuple):
    """Of variance 1, with their `slopes` in eta, and the distribution of the response `y`."""

    values: np.ndarray
    slopes: np.ndarray
    y: np.ndarray
    frozen: Any


def is_tallied(family: Family, data: Observations) -> bool:
    """Whether the response is discrete and seen whole."""
    return family.support.is_discrete and not data.additions


def shifted(family: Family, eta: np.ndarray, step: float, at: int = 0) -> np.ndarray:
    return eta + (step * np.eye(family.num_predictors)[at] if family.form.modelled else step)


def quantile_scores(mixture: Mixture, data: Observations, eta: np.ndarray) -> np.ndarray:
    """Standard Normal under a right model: a count or a censored row gets a random share of its
    step in the distribution function."""
    below, upto = mixture.shares(data, eta)
    return normal_scores(below + np.random.default_rng(0).random(upto.shape) * (upto - below))


def residuals_of(mixture: Mixture, data: Observations, eta: np.ndarray) -> Iterator[_Residuals]:
    """Normal scores, or Pearson's if y is discrete. Labels with no order have a set for each."""
    family, y, frozen = mixture.family, data.y[:, None], mixture.frozen(data, eta)
    own = family.of_the_mean(eta)
    if "quantile" in family.parameters:  # It says only how often a row is below.
        share, below = mixture.sites["quantile"], quantile_scores(mixture, data, eta)
        below = below < normal_scores(share)
        yield _Residuals(
            (share - below) / np.sqrt(share * (1 - share)), np.ones(own.shape), y, None
        )
    elif not is_tallied(family, data):
        # Rows are unequally informative if their spreads differ on the scale of eta.
        slopes = np.ones(own.shape)
        if family.noise_scale is None:
            whole, step = data.untruncated(), STEP * (own.std() or 1)
            here, there = (mixture.frozen(whole, shifted(family, eta, x)) for x in (0, step))
            found = np.nan_to_num(np.abs(there.mean() - here.mean()) / np.sqrt(here.var()))
            slopes = found.clip(1e-300) if found.any() else slopes
        yield _Residuals(quantile_scores(mixture, data, eta), slopes / slopes.mean(), y, frozen)
    elif family.has_eta_by_level:
        for level, chance in enumerate(np.moveaxis(frozen.probabilities, -1, 0)):
            sd, event = np.sqrt(chance * (1 - chance)).clip(1e-8), (y == level).astype(float)
            yield _Residuals((event - chance) / sd, sd, event, stats.bernoulli(chance))
    else:
        mean, sd = frozen.mean(), np.sqrt(frozen.var()).clip(1e-8)
        slopes = (mixture.frozen(data, shifted(family, eta, STEP)).mean() - mean) / STEP / sd
        yield _Residuals((y - mean) / sd, slopes.clip(1e-8), y, frozen)


@dataclass(frozen=True, eq=False)
class Case:
    """A fit, with the `sample` of its rows that most checks use, and their predictors."""

    design: Design
    posterior: Mixture
    whole: Observations
    labels: pd.Index
    sample: Observations
    numbers: Mapping[str, np.ndarray]
    categories: Mapping[str, Labelled]
    rng: np.random.Generator

    @cached_property
    def mixture(self) -> Mixture:
        return self.posterior.thinned(_DRAWS)

    @cached_property
    def eta(self) -> np.ndarray:
        return self.sample.eta(self.mixture.sites)

    @cached_property
    def residuals(self) -> list[_Residuals]:
        return list(residuals_of(self.mixture, self.sample, self.eta))

    @property
    def counts_events(self) -> bool:
        """Of counts that are all 0 or 1, as in survival data, only the mean is modelled."""
        return self.mixture.family.support is COUNTS and bool(self.whole.y.max() <= 1)

    @property
    def is_transformed(self) -> bool:
        return not getattr(transform_of(self.design), "is_affine", True)

    def family_for(self, fault: Fault) -> str | None:
        """The family to try, if there is one and it can take this response."""
        name = self.mixture.family.remedies.get(fault)
        if not name or FAMILIES[name].support.excludes(self.whole.y).any():
            return None
        return None if self.is_transformed and FAMILIES[name].link.name == "log" else name

    def along_each(self, test: Callable[[np.ndarray], misfit.Test]) -> dict[str, misfit.Test]:
        """A test of the columns that each predictor's trend or levels span."""
        tests = {name: test(misfit.trends(x)) for name, x in self.numbers.items()}
        return tests | {
            name: test(misfit.indicators(x.codes)) for name, x in self.categories.items()
        }

    def following(self, parameter: str, column: str, values: np.ndarray) -> str | None:
        """The formula in which `parameter` follows a column, as some `values` of the rows do."""
        formula, term = self.design.formula, as_term(column)
        if column not in variables(self.design):  # A grouping.
            groups = (x for x in formula.groups if x.terms[0].parameter == parameter)
            is_there = any(each.grouping == column for each in groups)
            return None if is_there else with_term(formula, parameter, f"(1 | {column})")
        terms: list[Any] = [*formula.terms, *formula.smooths]
        own = [x.factors for x in terms if x.parameter == parameter]
        is_there = any(column in formula.columns(factors) for factors in own)
        if column in self.numbers and len(np.unique(x := self.numbers[column])) >= SMOOTH_VALUES:
            line = misfit.orthonormal(np.column_stack([np.ones(len(x)), x]))
            bends = misfit.curve((values - values.mean(0)) / values.std(0), misfit.bends(x), line)
            if (is_there or bends.p < _BENT) and not smooth_of(formula, parameter, column):
                return with_term(formula, parameter, f"s({term})", term)
        term = f"C({term})" if column in formula.in_category_calls() else term
        return None if is_there else with_term(formula, parameter, term)


def smooth_of(formula: Formula, parameter: str, column: str) -> SmoothTerm | None:
    own = (x for x in formula.smooths if x.parameter == parameter)
    return next((x for x in own if column in formula.columns(x.along)), None)
