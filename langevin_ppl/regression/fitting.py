"""`regress`: from a formula and a table to a checked posterior."""

import logging
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.inference.results.comparison import compare_estimates, with_scores
from langevin_ppl.inference.sampling import reads_batches, sample_posterior
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.smooth_design import smooths_of
from langevin_ppl.regression.model.circular import facing, wound
from langevin_ppl.regression.model.conflict import find_conflicts, weighty_defaults
from langevin_ppl.regression.model.covariances import covariance_priors
from langevin_ppl.regression.model.default_priors import default_priors, with_scaled_horseshoe
from langevin_ppl.regression.model.families import Family, find_family
from langevin_ppl.regression.model.priors import Priors, descriptions, with_user_priors
from langevin_ppl.regression.model.program import Observations, Specification, approximate
from langevin_ppl.regression.model.resistant import DECISIVE, resistant_rival
from langevin_ppl.regression.model.working_scales import with_working_scales
from langevin_ppl.regression.multilevel.fitting import Fitted, fit_multilevel, with_sd_priors
from langevin_ppl.regression.observations import checked_options, observe, observe_again
from langevin_ppl.regression.points import best_draw, find_points
from langevin_ppl.regression.prior_draws import fit_priors
from langevin_ppl.regression.results.angles import on_one_turn
from langevin_ppl.regression.results.by_term import split, terms_first, with_samples
from langevin_ppl.regression.results.held_out import held_out_scores
from langevin_ppl.regression.results.predictive import Mixture, pooled
from langevin_ppl.regression.runs import sample_near_zero
from langevin_ppl.regression.sandwich import widened

# From about here, a step on all rows costs far more than one on a batch.
_ROWS_FOR_SGLD = 50_000
_LAPLACE_DRAWS = 2_000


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
    max_steps: int | None = None,
    link: str | None = None,
    weights: str | None = None,
    prior_only: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    quantile: float | None = None,
) -> RegressionFit:
    """Fit a Bayesian regression, in float64, and set its MAP and MLE beside the posterior.

    Args:
        formula: Such as "y ~ x + log(dose) * sex + (1 | site)". It may call only the listed
            functions.
        data: Anything that `read_table` takes: a data frame, or the path of a file.
        family: The response's distribution, such as "bernoulli". docs/regression.md lists them.
        priors: A term, a column, or a parameter such as "sigma" to a NumPyro distribution in
            original units, or to text such as "Normal(0, 10)". The rest are scaled to the data.
        missing: "drop" leaves out rows that lack a value the formula uses; "raise" refuses them.
        sampler: As in `sample_posterior`, and so are `seed`, `num_chains`, `target_ess`,
            `max_steps`, `checkpoint` and `progress_bar`.
        held_out: Other rows, on which to compare plug-in and posterior predictions.
        read_options: Options of `read_table` for an ambiguous file, such as `{"decimal": ","}`.
        link: Another than the family's first, such as "probit" or "cloglog".
        weights: The name of a column that says how many times each row was observed.
        prior_only: Draw from the priors alone, to see what they predict.
        quantile: The one that the family "quantile" fits, if not the median.

    >>> fit = regress("y ~ x", {"x": range(40), "y": [2 * x + x % 2 for x in range(40)]})
    >>> fit.posterior.diagnosis.ok, round(float(fit.summary().loc["x", "mean"]), 1)
    (True, 2.0)
    """
    if prior_only and held_out is not None:
        raise InputError("held_out scores estimates, and prior_only makes none. Leave one out.")
    kind, options = find_family(family, link), checked_options(read_options)
    if quantile is not None:
        if "quantile" not in kind.parameters:
            raise InputError(f'quantile={quantile!r} needs family="quantile". Give that too.')
        priors = {**(priors or {}), "quantile": quantile}
    design, rows, source = observe(formula, data, kind, missing, options, weights)
    kind = kind.for_design(design)
    new_rows = (
        None
        if held_out is None
        else observe_again(design, kind, held_out, missing, options, weights)
    )
    sampling = {
        "sampler": sampler,
        "seed": seed,
        "num_chains": num_chains,
        "target_ess": target_ess,
    }
    sampling |= {"max_steps": max_steps, "progress_bar": progress_bar, "checkpoint": checkpoint}
    fit = fit_rows(design, kind, rows, priors, sampling, new_rows, prior_only=prior_only)
    # A function given as sampler may not pickle, and refits need no bar or file of their own.
    again = {x: sampling[x] for x in ("num_chains", "target_ess", "max_steps")}
    again |= {"sampler": sampler if isinstance(sampler, str) else None, "progress_bar": False}
    asked = dict(priors or {}), dict.fromkeys(sampling) | again
    return replace(fit, num_dropped=source.num_dropped, _source=source, _asked=asked)


def fit_rows(
    design: Design,
    kind: Family,
    rows: Observations,
    priors: Mapping[str, Any] | None,
    sampling: Mapping[str, Any],
    new_rows: Observations | None = None,
    *,
    prior_only: bool = False,
) -> RegressionFit:
    """`regress` once the table is read. `sampling` has options of `sample_posterior`."""
    seed, sampler = sampling["seed"], sampling["sampler"]
    rough = approximate(kind, rows, design.formula.response)
    defaults = default_priors(kind, rows, rough, design.has_intercept)
    names, by_rows = tuple(kind.coefficient_names(design.names)), reads_batches(sampler)
    with jax.enable_x64(True):
        unit = float(defaults.unit[0])
        covariances, priors = covariance_priors(
            design, kind, rows.groups, rows.outcomes, unit, priors
        )
        chosen = with_user_priors(defaults, priors, design, kind)
        chosen = with_scaled_horseshoe(chosen, kind, rough, design.has_intercept)
        specification = Specification(kind, rows, rough, chosen, names)
        if kind.is_working:
            chosen = (specification := with_working_scales(specification)).priors
        if kind.support.is_circular and (scan := wound(specification)):
            defaults, chosen = (facing(x, scan.level) for x in (defaults, chosen))
            specification = replace(specification, rough=scan, priors=chosen)
        notes: list[str] = []
        if prior_only:
            fitted = fit_priors(
                specification, [*design.groupings, *smooths_of(design)], covariances, sampling
            )
        elif covariances:
            fitted = fit_multilevel(
                specification, defaults, design, covariances, new_rows, sampling
            )
        else:
            notes += _advise_on_sampler(kind, len(rows.y), by_rows)
            fitted = _fit_one_level(specification, defaults, new_rows, sampling)
        posterior, points, comparison = fitted.posterior, fitted.points, fitted.comparison
        texts, fixed = descriptions(chosen, design, kind), chosen.fixed
        for each in covariances:
            texts, fixed = texts | each.descriptions(), fixed | each.fixed
        texts = {name: texts[name] for name in (*names, *points.table.index, *texts)}
        checked = with_sd_priors(chosen, covariances, points.evidence)
        conflicts = find_conflicts(checked, points.evidence, texts, seed)
        notes += weighty_defaults(chosen, points.evidence, names)
    # The comparison is saved and plotted with a site for each term. Its notes are the fit's.
    by_term = with_samples(posterior, split(posterior.samples, names))
    for doubt in (*conflicts, *points.doubts):
        warnings.warn(doubt, LangevinWarning, stacklevel=3)
    return RegressionFit(
        family=kind.name,
        posterior=posterior,
        priors=texts,
        estimates=points.table.reindex(posterior.diagnosis.table.index),
        comparison=replace(comparison, posterior=by_term, notes=()),
        conflicts=tuple(conflicts),
        notes=(*notes, *points.doubts, *points.notes),
        num_dropped=0,
        _design=design,
        _observations=rows,
        _fixed=fixed,
        link=kind.link.name,
        prior_only=bool(prior_only),
        _group_draws=fitted.effects,
    )


def _fit_one_level(
    specification: Specification,
    defaults: Priors,
    held_out: Observations | None,
    options: Mapping[str, Any],
) -> Fitted:
    # From the narrow mode a search finds the broad one, so a close rival is the better start.
    if (rival := resistant_rival(specification)) and rival.gain > -DECISIVE:
        specification = rival.specification
    bound, seed = specification.bind(by_rows=reads_batches(options["sampler"])), options["seed"]
    family, fixed = specification.family, specification.priors.fixed
    if specification.priors.has_horseshoe:
        kept = ["coefficients", *(name for name in family.auxiliary if name not in fixed)]
        # Its modes say nothing of where its mass is, so the slopes start near zero.
        posterior = sample_near_zero(bound, kept, options, spread=0.5, length=0.3)
    else:
        posterior = sample_posterior(
            bound.func, *bound.args, model_kwargs=bound.keywords, **options
        )
    posterior = terms_first(posterior, specification.names)
    if family.is_working:
        mixture = Mixture.of(family, pooled(posterior.samples, posterior.diagnosis.burn_in), fixed)
        posterior, _ = widened(posterior, {}, mixture, specification.data)
    draw = best_draw(posterior)
    if family.support.is_circular:
        posterior = on_one_turn(posterior, specification.data.part(0).X, draw["coefficients"])
    points = find_points(specification, defaults, seed, draw)
    comparison = compare_estimates(posterior, *points.estimates, seed=seed)
    if held_out is not None:
        start, lead = posterior.diagnosis.burn_in, points.estimates[0]
        sets = {"posterior": pooled(posterior.samples, start)}
        for each in (x for x in points.estimates if x.outcome in ("converged", "boundary")):
            sets[each.kind.lower()] = {k: np.asarray(x)[None] for k, x in each.params.items()}
        if "laplace" in comparison.table:
            sets["laplace"] = lead.sample_laplace(_LAPLACE_DRAWS, seed=seed)
        mixtures = {name: Mixture.of(family, x, fixed) for name, x in sets.items()}
        comparison = with_scores(
            replace(comparison, predictive=held_out_scores(mixtures, held_out)), lead
        )
    return Fitted(posterior, points, comparison, {})


def _advise_on_sampler(family: Family, num_rows: int, by_batches: bool) -> list[str]:
    if family.has_normal_noise and by_batches:
        advice = (
            "The default sampler would be faster than SGLD: it reduces Gaussian data once, and "
            "its steps then read no rows at all."
        )
    elif not family.has_normal_noise and not by_batches and num_rows >= _ROWS_FOR_SGLD:
        advice = (
            f"Every step reads all {num_rows:,} rows. SGLD reads a batch and is likely to be "
            'faster: give sampler="sgld", or --sampler sgld.'
        )
    else:
        return []
    logging.getLogger(__name__).warning(advice)  # Now, while the advice can still save time.
    return [advice]
