"""Cross-validation by refitting: which rows are held out together, and a formula's scores."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning, require_count
from langevin_ppl.inference.refitting import argument_named, for_each_row
from langevin_ppl.inference.results.rows import Rows
from langevin_ppl.inference.running.workers import outcomes
from langevin_ppl.progress import progress_bar_for
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.fitting import fit_rows
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.weights import one_by_one
from langevin_ppl.regression.results.predictive import Mixture, log_mean_exp
from langevin_ppl.regression.results.transforms import Transform
from langevin_ppl.tables.names import match_column

Fit = RegressionFit | Rows


def groups_of(fits: Mapping[str, Fit], leave_out: Any, count: int) -> np.ndarray:
    """A number for the group of each of `count` observations."""
    fit, labels = next(iter(fits.values())), leave_out
    if isinstance(leave_out, str):
        found = ((each, _column(each, leave_out)) for each in fits.values())
        fit, labels = next((pair for pair in found if pair[1] is not None), (fit, None))
        if labels is None:
            raise InputError(
                f"leave_out={leave_out!r} is no column that a formula reads, and no argument of a "
                "model. Give the labels themselves, one for each fitted row."
            )
    labels = np.asarray(labels)
    if isinstance(fit, Rows):
        labels = for_each_row(fit, labels)
    elif labels.shape == fit._observations.y.shape:
        labels = labels.repeat(fit._observations.counts.astype(int))
    if labels.shape != (count,):
        raise InputError(
            f"leave_out has {labels.size:,} labels, and there are {count:,} observations. Give "
            "one for each fitted row."
        )
    groups = pd.factorize(labels)[0]
    if groups.min() < 0 or groups.max() < 1:
        raise InputError("leave_out needs a label in every row, and two groups or more.")
    return groups


def _column(fit: Fit, name: str) -> Any:
    if isinstance(fit, Rows):
        return argument_named(fit, name)
    table = pd.DataFrame() if fit._source is None else fit._source.table()
    return None if (found := match_column(name, list(table))) is None else table[found]


def folds_of(groups: np.ndarray, folds: Any, seed: int) -> np.ndarray:
    """Each observation's fold. Whole groups are dealt out at random, or have a fold each."""
    count = groups.max() + 1
    if folds is not None and require_count("folds", folds, 2) > count:
        raise InputError(f"folds={folds}, but only {count:,} rows or groups can be left out.")
    return (np.random.default_rng(seed).permutation(count) % (folds or count))[groups]


def formula_scores(
    fit: RegressionFit, transform: Transform, folds: np.ndarray, seed: int
) -> tuple[np.ndarray, list[str]]:
    """Each observation's log density under the fit without its fold, and what those fits doubt."""
    if fit._asked is None:
        raise InputError("A loaded fit cannot be fitted again. Give the result of regress.")
    data, held = one_by_one(fit._observations), [folds == fold for fold in np.unique(folds)]
    priors, sampling = fit._asked
    refit = partial(fit_rows, fit._design, fit._family, priors=priors)
    seeds = np.random.SeedSequence(seed).generate_state(len(held)).tolist()
    tasks = [
        partial(_score_fold, partial(refit, sampling=sampling | {"seed": own}), data, x, transform)
        for x, own in zip(held, seeds, strict=True)
    ]
    scores, doubts = np.full(len(folds), np.nan), []
    with progress_bar_for(None, delay=1, total=len(held), unit=" fits") as bar:
        for own, outcome in zip(held, outcomes(tasks, None), strict=True):
            scores[own], problems = outcome
            doubts += problems[:1]
            bar.update()
    return scores, doubts


def _score_fold(
    refit: Any, data: Observations, held: np.ndarray, transform: Transform
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The design stays, so a group that has lost its rows is drawn from the population."""
    with warnings.catch_warnings(action="ignore", category=LangevinWarning):
        fit = refit(data.take(np.flatnonzero(~held)))
    mixture = replace(fit._mixture(), transform=transform)
    return log_densities(mixture, data.take(np.flatnonzero(held))), fit.posterior.diagnosis.problems


@np.errstate(all="ignore")
def log_densities(mixture: Mixture, data: Observations) -> np.ndarray:
    blocks = mixture.linear_predictors(data)
    return np.concatenate(
        [log_mean_exp(mixture.log_likelihood(data.take(x), eta)) for x, eta in blocks]
    )
