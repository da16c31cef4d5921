"""Sample a model with group terms, and set its effects apart from the other parameters."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from langevin_ppl.density import site_values
from langevin_ppl.diagnostics import Problem
from langevin_ppl.diagnostics.diagnosis import scalar_positions
from langevin_ppl.errors import InputError
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.running.limits import MOST_CHAINS
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.memory import require_memory
from langevin_ppl.regression.formula.groupings import runs
from langevin_ppl.regression.model.compiled import compiled
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.program import Program
from langevin_ppl.regression.runs import plan_for, sample_near_zero

# Effects are drawn in batches of about so many numbers.
_BATCH_NUMBERS, _LARGEST_BATCH = 500_000, 256
_IF_NARROW = (
    "Centre the predictors whose slopes vary, give the SDs tighter priors, or simplify the group "
    'terms. sampler="nuts" is a second opinion.'
)
_CONTESTED = Problem(
    "missed_modes",
    (),
    "The posterior has two modes of like weight: one fits rows with outlying predictors, and the "
    "other takes them for outliers. The draws are from one of them.",
    "Check those rows, and then leave them out or give them a term of their own.",
)


def storage_type(num_effects: int) -> type:
    """Many effects are kept in single precision, which is far finer than their uncertainty."""
    return np.float32 if num_effects > 1000 else np.float64


def checked_plan(model: Multilevel, options: Mapping[str, Any]) -> Plan:
    """The plan for `regress`'s options, if its draws fit in memory."""
    plan = plan_for(options)
    count, draws = sum(model.sizes), max(2 * math.ceil(plan.target_ess), 100 * plan.num_chains)
    # Draws are held twice while they are joined, and warm-up holds windows of four fields.
    numbers = count * np.dtype(storage_type(count)).itemsize + 32 * len(model.fixed.names) + 200
    needed = 2 * draws * numbers + 64 * count * max(240, 12 * plan.num_chains)
    request = (
        f"A fit of {count:,} group effects with num_chains={plan.num_chains:,} and "
        f"target_ess={plan.target_ess:,.15g}"
    )
    require_memory(needed, request, "Let fewer terms vary, or ask for fewer chains or draws.")
    if plan.num_chains > MOST_CHAINS:
        raise InputError(f"{request} is past the limit of {MOST_CHAINS:,} chains. Run fewer.")
    return plan


def sample_parameters(program: Program, options: Mapping[str, Any]) -> Posterior:
    """The draws without the effects. The verdict covers those too."""
    sites, advise = program.parameter_sites, partial(advised, program)
    return sample_near_zero(partial(program), sites, options, advised=advise)


def advised(program: Program, posterior: Posterior) -> Posterior:
    """With what the pilot knows. The usual remedies for a funnel are about a model's code."""
    findings = tuple(
        replace(finding, remedy=_IF_NARROW) if finding.code in ("divergence", "funnel") else finding
        for finding in posterior.diagnosis.findings
    )
    if program.pilot.is_contested and _CONTESTED not in findings:
        findings = (_CONTESTED, *findings)
    return replace(posterior, diagnosis=replace(posterior.diagnosis, findings=findings))


def effects_of(program: Program, posterior: Posterior, seed: int) -> list[np.ndarray]:
    """Each grouping's effects as `[chain, draw, level, effect]`."""
    assert posterior.density is not None and posterior.positions is not None
    model, sites = program.model, program.effect_sites
    flat = site_values(posterior.density, posterior.positions, sites) if sites else {}
    effects: dict[int, np.ndarray] = {}
    for site, block in sites.items():
        flat[site] = flat[site].astype(storage_type(sum(model.sizes)), copy=False)
        places = runs([model.sizes[at] for at in block])
        effects |= {at: flat[site][..., place] for at, place in zip(block, places, strict=True)}
    if model.integrated is not None:
        effects[model.integrated] = _draw_integrated(program, posterior.samples | flat, seed)
    shaped = (effects[at].reshape(*effects[at].shape[:2], *x) for at, x in enumerate(model.shapes))
    return [each.swapaxes(2, 3) for each in shaped]


def for_reader(posterior: Posterior, sites: list[str]) -> Posterior:
    """With the `sites` in this order, and without the density, which is no model of the user's."""
    old = posterior.diagnosis
    samples = {site: np.ascontiguousarray(posterior.samples[site]) for site in sites}
    table = old.table.iloc[scalar_positions(old, sites)]
    diagnosis = replace(old, samples=samples, table=table)
    settings = {name: x for name, x in posterior.settings.items() if name != "not_kept"}
    dropped: dict[str, Any] = dict.fromkeys(("density", "positions", "gradients"))
    return replace(posterior, samples=samples, diagnosis=diagnosis, settings=settings, **dropped)


def _draw_integrated(program: Program, draws: Mapping[str, np.ndarray], seed: int) -> np.ndarray:
    """Exact draws of the grouping that was integrated out, one for each draw of the rest."""
    assert program.model.integrated is not None
    size, shape = program.model.sizes[program.model.integrated], draws["coefficients"].shape[:2]
    flat = {site: x.reshape(-1, *x.shape[2:]) for site, x in draws.items()}
    count, kind = math.prod(shape), storage_type(size)
    batch = min(max(_BATCH_NUMBERS // size, 1), _LARGEST_BATCH)

    def draw(pair: tuple[dict[str, Any], Any]) -> Any:
        return handlers.substitute(program.run, pair[0])()(pair[1]).astype(kind)

    def inputs(first: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        rows = np.arange(first, first + batch) % count
        return {x: flat[x][rows].astype(float) for x in flat}, rng.standard_normal((batch, size))

    rng = np.random.default_rng([seed, 1])
    effects: np.ndarray = np.empty((count, size), kind)
    function = compiled(partial(jax.lax.map, draw), inputs(0), numbers=count * program.numbers)
    for first in range(0, count, batch):
        effects[first : first + batch] = np.asarray(function(inputs(first)))[: count - first]
    return effects.reshape(*shape, size)
