"""`regress`: from a formula and a table to a checked posterior."""

import logging
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from langevin_ppl.density import LogDensity
from langevin_ppl.errors import LangevinWarning
from langevin_ppl.inference.comparison import compare_estimates
from langevin_ppl.inference.posterior import Posterior
from langevin_ppl.inference.sampling import sample_posterior
from langevin_ppl.optimize.estimate import PointEstimate
from langevin_ppl.optimize.fit import maximise
from langevin_ppl.regression.conflict import find_conflicts
from langevin_ppl.regression.families import Family, find_family
from langevin_ppl.regression.labels import Labels
from langevin_ppl.regression.model import BoundModel, approximate, bind
from langevin_ppl.regression.observations import checked_options, observe
from langevin_ppl.regression.priors import default_priors, descriptions, with_user_priors
from langevin_ppl.regression.reduction import Reduction
from langevin_ppl.regression.result import RegressionFit
from langevin_ppl.samplers import SGLD
from langevin_ppl.tables.names import listing

# From about here, a step on all rows costs far more than one on a batch.
_ROWS_FOR_SGLD = 50_000
_USABLE = ("converged", "boundary")
_INTERPOLATION = "The terms can fit every row exactly, so the density is unbounded as sigma → 0."


def regress(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    priors: Mapping[str, Any] | None = None,
    missing: str = "drop",
    sampler: Any = None,
    seed: int = 0,
    num_chains: int = 4,
    target_ess: float = 1000,
    progress_bar: bool | None = None,
    read_options: Mapping[str, Any] | None = None,
) -> RegressionFit:
    """Fit a Bayesian regression, in float64, and set its MAP and MLE beside the posterior.

    Args:
        formula: Such as "y ~ x + log(dose) * group". It may call only the listed functions.
        data: Anything that `read_table` takes: a data frame, or the path of a file.
        family: "gaussian", "student_t", "bernoulli", "poisson" or "negative_binomial".
        priors: A term, a column, "sigma", "nu" or "dispersion" to a NumPyro distribution in
            original units, or to text such as "Normal(0, 10)". The rest are scaled to the data.
        missing: "drop" leaves out rows that lack a value the formula uses; "raise" refuses them.
        sampler: As in `sample_posterior`, and so are `seed`, `num_chains`, `target_ess` and
            `progress_bar`.
        read_options: Options of `read_table` for an ambiguous file, such as `{"decimal": ","}`.

    >>> fit = regress("y ~ x", {"x": range(40), "y": [2 * x + x % 2 for x in range(40)]})
    >>> fit.posterior.diagnosis.ok, round(float(fit.summary().loc["x", "mean"]), 1)
    (True, 2.0)
    """
    kind = find_family(family)
    design, rows, num_dropped = observe(formula, data, kind, missing, checked_options(read_options))
    rough = approximate(kind, rows, design.formula.response)
    defaults = default_priors(kind, rough.reduction, design.has_intercept, rough.level)
    labels = Labels(design.names)
    with jax.enable_x64(True):
        chosen = with_user_priors(defaults, priors, design, kind)
        texts = descriptions(chosen, design, kind)
        notes = _advise_on_sampler(kind, len(rows.y), _is_sgld(sampler))
        bound = bind(kind, rows, chosen, rough, by_rows=_is_sgld(sampler))
        posterior = _sample(
            bound,
            sampler=sampler,
            seed=seed,
            num_chains=num_chains,
            target_ess=target_ess,
            progress_bar=progress_bar,
        )
        mode = _maximum(bind(kind, rows, chosen, rough, by_rows=False), "posterior", seed)
        interpolates = "sigma" in kind.auxiliary and rough.freedom <= 0
        if interpolates and not mode.converged:
            mode = replace(mode, outcome="unbounded", message=_INTERPOLATION)

        # The MLE and the check for conflict must not depend on a prior, not even on its bounds.
        fixed = {name: x for name, x in chosen.auxiliary.items() if isinstance(x, float)}
        plain = bind(kind, rows, replace(defaults, auxiliary=fixed), rough, by_rows=False)
        obstacle = _why_no_mle(rough.reduction, design.names, interpolates)
        mle = None if obstacle else _maximum(plain, "likelihood", seed)
        evidence = mle
        if chosen.chosen and (mle is None or mle.outcome not in _USABLE):
            evidence = _maximum(plain, "posterior", seed)
        conflicts = find_conflicts(chosen, _usable(evidence, labels), texts, seed)
        posterior = labels.posterior(posterior)
        comparison = labels.comparison(compare_estimates(posterior, *filter(None, (mode, mle))))

    notes += [f"There is no MLE: {obstacle}"] if obstacle else []
    # Advice to call fit_map is of no use here, where the MAP is already in the table.
    notes += [re.sub(r" Use fit_map[^.]*\.", "", note) for note in comparison.notes]
    fit = RegressionFit(
        family=kind.name,
        posterior=posterior,
        priors=texts,
        estimates=pd.DataFrame(
            {"map": _usable(mode, labels)["estimate"], "mle": _usable(mle, labels)["estimate"]},
            index=posterior.diagnosis.table.index,
        ),
        comparison=comparison,
        conflicts=tuple(conflicts),
        notes=tuple(notes),
        num_dropped=num_dropped,
        _design=design,
        _observations=rows,
        _fixed=fixed,
    )
    _warn(fit, obstacle)
    return fit


def _is_sgld(sampler: Any) -> bool:
    """Whether the sampler reads rows in batches. A callable is asked by making its kernel."""
    if not callable(sampler):
        return str(sampler).lower() == "sgld"
    return isinstance(sampler(lambda: None), SGLD)


def _advise_on_sampler(family: Family, num_rows: int, is_sgld: bool) -> list[str]:
    if family.name == "gaussian" and is_sgld:
        advice = (
            "The default sampler would be faster than SGLD: it reduces Gaussian data once, and "
            "its steps then read no rows at all."
        )
    elif family.name != "gaussian" and not is_sgld and num_rows >= _ROWS_FOR_SGLD:
        advice = (
            f"Every step reads all {num_rows:,} rows. SGLD reads a batch and is likely to be "
            'faster: give sampler="sgld", or --sampler sgld.'
        )
    else:
        return []
    logging.getLogger(__name__).warning(advice)  # Now, while the advice can still save time.
    return [advice]


def _sample(bound: BoundModel, **options: Any) -> Posterior:
    with warnings.catch_warnings():
        # The verdict is given later, under the names of the terms.
        warnings.filterwarnings("ignore", "These draws should not be trusted", LangevinWarning)
        return sample_posterior(bound.model, *bound.args, model_kwargs=bound.kwargs, **options)


def _maximum(bound: BoundModel, target: Any, seed: int) -> PointEstimate:
    density = LogDensity(bound.model, *bound.args, model_kwargs=bound.kwargs, target=target)
    return maximise(density, seed=seed)


def _why_no_mle(reduction: Reduction, names: list[str], interpolates: bool) -> str | None:
    if interpolates or len(names) > reduction.num_rows:
        return (
            f"the design has {len(names):,} columns and only {reduction.num_rows:,} rows, so the "
            "posterior leans on the priors."
        )
    if (dependent := np.flatnonzero(reduction.dependent_columns())).size:
        return (
            f"the data do not identify {listing(names[column] for column in dependent)}, whose "
            "columns are all zero or repeat one another, so there the posterior leans on the "
            "priors. Remove a redundant term."
        )
    return None


def _usable(estimate: PointEstimate | None, labels: Labels) -> pd.DataFrame:
    """The `estimate` and `standard_error` by term, or no rows if the search found no optimum."""
    if estimate is None or estimate.outcome not in _USABLE:
        return pd.DataFrame(columns=["estimate", "standard_error"], dtype=float)
    return labels.table(estimate.summary())


def _warn(fit: RegressionFit, obstacle: str | None) -> None:
    doubts = list(fit.conflicts)
    if obstacle:
        doubts.append(f"There is no MLE: {obstacle}")
    if problems := fit.posterior.diagnosis.problems:
        doubts.append("\n- ".join(["These draws should not be trusted:", *problems]))
    for doubt in doubts:
        warnings.warn(doubt, LangevinWarning, stacklevel=3)
