"""The MAP and MLE of a model with group terms, set beside its posterior."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.formatting import to_scale
from langevin_ppl.inference.results.comparison import Comparison, compare_estimates, with_scores
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.multilevel.estimates import MOST_WORK, Found, Search, work_of_search
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.program import Program
from langevin_ppl.regression.points import SPIKED, Optima, not_sought, why_no_mle
from langevin_ppl.regression.results.held_out import held_out_scores
from langevin_ppl.regression.results.predictive import Mixture, pooled

_TOO_LARGE = (
    "The MAP and MLE are left out, since integrating out {count:,} group effects over {rows:,} "
    "rows would take longer than the sampling."
)
_KINKED = "The MAP and MLE are left out, since Laplace's method cannot integrate over a kink."


def find_group_points(
    program: Program, neutral: Callable[[], Program] | None
) -> tuple[Optima, list[Found]]:
    """`neutral` makes the model without the user's priors, if there are any."""
    model, fixed = program.model, program.model.fixed
    obstacle = why_no_mle(fixed.rough, fixed.names, False)
    doubts = [f"There is no MLE: {obstacle}"] if obstacle else []
    empty = pd.DataFrame(np.nan, model.free_names, ["estimate", "standard_error"])
    if (is_kinked := fixed.family.is_working) or work_of_search(model) > MOST_WORK:
        note = _TOO_LARGE.format(count=sum(model.sizes), rows=len(fixed.data.y))
        note = _KINKED if is_kinked else note
        missing = not_sought(len(fixed.names), model.free_names, note)
        table = pd.DataFrame(np.nan, empty.index, ["map", "mle"])
        return Optima([missing], table, empty, doubts, [note]), []
    if fixed.priors.has_horseshoe:
        missing = not_sought(len(fixed.names), model.free_names, SPIKED)
        found = [Found(missing, empty, {}, [], {}, np.zeros(0))]
    else:
        found = [(search := Search(program)).find("MAP")]
    # The MLE and the check for conflict must not depend on a prior, not even on its bounds.
    plain = Search(neutral()) if neutral else search
    found += [] if obstacle else [plain.find("MLE")]
    evidence = likeliest = empty if obstacle else found[1].table
    if neutral and evidence["estimate"].isna().all():
        evidence = plain.find("MAP").table
    table = pd.DataFrame({"map": found[0].table["estimate"], "mle": likeliest["estimate"]})
    estimates = [each.estimate for each in found]
    notes = [f"{x.kind}: {x.message}" for x in estimates if not x.converged]
    return Optima(estimates, table, evidence, doubts, notes), found


def compare_group_points(
    model: Multilevel,
    posterior: Posterior,
    effects: Mapping[str, np.ndarray],
    optima: tuple[Optima, list[Found]],
    held_out: Observations | None,
    seed: int,
) -> Comparison:
    points, found = optima
    comparison = compare_estimates(posterior, *points.estimates, seed=seed)
    if held_out is not None:
        scores = _scores(model, posterior, effects, found, held_out)
        comparison = replace(comparison, predictive=scores)
        comparison = with_scores(comparison, points.estimates[0]) if found else comparison
    if not found:
        return replace(comparison, conclusion="There is no point estimate to compare.")
    # That of the MLE, which other programs report, if it has one.
    of_groups = {name for _, each, _ in model.groups for name in each.names}
    warnings = [
        _misleading(x, name, posterior)
        for x in found
        for name in [*filter(of_groups.__contains__, x.edges)][:1]
    ]
    return replace(comparison, conclusion=" ".join([comparison.conclusion, *warnings[-1:]]))


def _misleading(found: Found, name: str, posterior: Posterior) -> str:
    edge, row = found.edges[name], posterior.diagnosis.table.loc[name]
    low, high = (to_scale(row[end], row["sd"]) for end in ("q5", "q95"))
    meaning = "the groups did not differ in it" if edge == 0 else "one effect fixed the other"
    return (
        f"The {found.estimate.kind} misleads: it puts {name} at {edge:g}, as if {meaning}, where "
        f"the posterior gives {low} to {high} a probability of 90%."
    )


def mixture_of(model: Multilevel, posterior: Posterior, effects: Mapping[str, Any]) -> Mixture:
    sites, effects = (pooled(x, posterior.diagnosis.burn_in) for x in (posterior.samples, effects))
    return Mixture.of(model.fixed.family, sites, model.fixed_values, model.covariances, effects)


def _scores(
    model: Multilevel,
    posterior: Posterior,
    effects: Mapping[str, np.ndarray],
    found: list[Found],
    data: Observations,
) -> pd.DataFrame:
    """A point estimate predicts with the modes of known groups, and with none for a new one."""
    mixtures = {"posterior": mixture_of(model, posterior, effects)}
    for each in found:
        if each.estimate.outcome in ("converged", "boundary"):
            pair = each.values, dict(zip(effects, each.effects, strict=True))
            sites, modes = ({k: x[None] for k, x in y.items()} for y in pair)
            mixtures[each.estimate.kind.lower()] = Mixture.of(
                model.fixed.family, sites, model.fixed_values, model.covariances, modes
            )
    return held_out_scores(mixtures, data)
