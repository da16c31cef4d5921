"""`regress`: from a formula and a table to a checked posterior."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import jax

from langevin_ppl.errors import LangevinWarning
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.sampling import sample_posterior
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.model.conflict import find_conflicts, weighty_defaults
from langevin_ppl.regression.model.families import Family, find_family
from langevin_ppl.regression.model.priors import default_priors, descriptions, with_user_priors
from langevin_ppl.regression.model.program import BoundModel, Specification, approximate
from langevin_ppl.regression.observations import checked_options, observe, observe_again
from langevin_ppl.regression.points import find_points
from langevin_ppl.regression.results.labels import Labels
from langevin_ppl.samplers import SGLD

# From about here, a step on all rows costs far more than one on a batch.
_ROWS_FOR_SGLD = 50_000


def regress(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    priors: Mapping[str, Any] | None = None,
    missing: str = "drop",
    sampler: Any = None,
    seed: int = 0,
    held_out: Any = None,
    num_chains: int = 4,
    target_ess: float = 1000,
    progress_bar: bool | None = None,
    read_options: Mapping[str, Any] | None = None,
) -> RegressionFit:
    """Fit a Bayesian regression, in float64, and set its MAP and MLE beside the posterior.

    Args:
        formula: Such as "y ~ x + log(dose) * group". It may call only the listed functions.
        data: Anything that `read_table` takes: a data frame, or the path of a file.
        family: The response's distribution, such as "bernoulli". docs/regression.md lists them.
        priors: A term, a column, or a parameter such as "sigma" to a NumPyro distribution in
            original units, or to text such as "Normal(0, 10)". The rest are scaled to the data.
        missing: "drop" leaves out rows that lack a value the formula uses; "raise" refuses them.
        sampler: As in `sample_posterior`, and so are `seed`, `num_chains`, `target_ess` and
            `progress_bar`.
        held_out: Other rows, on which to compare plug-in and posterior predictions.
        read_options: Options of `read_table` for an ambiguous file, such as `{"decimal": ","}`.

    >>> fit = regress("y ~ x", {"x": range(40), "y": [2 * x + x % 2 for x in range(40)]})
    >>> fit.posterior.diagnosis.ok, round(float(fit.summary().loc["x", "mean"]), 1)
    (True, 2.0)
    """
    kind, options = find_family(family), checked_options(read_options)
    design, rows, num_dropped = observe(formula, data, kind, missing, options)
    new_rows = None if held_out is None else observe_again(design, kind, held_out, missing, options)
    rough = approximate(kind, rows, design.formula.response)
    defaults = default_priors(kind, rough.reduction, design.has_intercept, rough.level)
    labels, by_rows = Labels(design.names), _is_sgld(sampler)
    with jax.enable_x64(True):
        chosen = with_user_priors(defaults, priors, design, kind)
        specification = Specification(kind, rows, rough, chosen)
        notes = _advise_on_sampler(kind, len(rows.y), by_rows)
        posterior = _sample(
            specification.bind(by_rows=by_rows),
            sampler=sampler,
            seed=seed,
            num_chains=num_chains,
            target_ess=target_ess,
            progress_bar=progress_bar,
        )
        posterior = labels.posterior(posterior)
        points = find_points(specification, defaults, labels, seed)
        comparison = points.compare(posterior, specification, new_rows, seed)
        texts = descriptions(chosen, design, kind)
        conflicts = find_conflicts(chosen, points.evidence, texts, seed)
        notes += weighty_defaults(chosen, points.evidence, design.names)
    fit = RegressionFit(
        family=kind.name,
        posterior=posterior,
        priors=texts,
        estimates=points.table.reindex(posterior.diagnosis.table.index),
        comparison=labels.comparison(comparison),
        conflicts=tuple(conflicts),
        notes=(*notes, *points.doubts, *points.notes),
        num_dropped=num_dropped,
        _design=design,
        _observations=rows,
        _fixed=chosen.fixed,
    )
    doubts = [*conflicts, *points.doubts]
    if problems := posterior.diagnosis.problems:
        doubts.append("\n- ".join(["These draws should not be trusted:", *problems]))
    for doubt in doubts:
        warnings.warn(doubt, LangevinWarning, stacklevel=2)
    return fit


def _is_sgld(sampler: Any) -> bool:
    """Whether the sampler reads rows in batches. A callable is asked by making its kernel."""
    if not callable(sampler):
        return str(sampler).lower() == "sgld"
    return isinstance(sampler(lambda: None), SGLD)


def _advise_on_sampler(family: Family, num_rows: int, is_sgld: bool) -> list[str]:
    if family.has_normal_noise and is_sgld:
        advice = (
            "The default sampler would be faster than SGLD: it reduces Gaussian data once, and "
            "its steps then read no rows at all."
        )
    elif not family.has_normal_noise and not is_sgld and num_rows >= _ROWS_FOR_SGLD:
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
