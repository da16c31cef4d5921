"""Sample a model with group terms, and set its effects apart from the other parameters."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from langevin_ppl.diagnostics.diagnosis import scalar_positions
from langevin_ppl.errors import (
    InputError,
    LangevinWarning,
    optional_count,
    require_count,
    require_positive,
)
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.running.limits import MOST_CHAINS
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.inference.sampling import sample_posterior
from langevin_ppl.memory import require_memory
from langevin_ppl.progress import progress_bar_for
from langevin_ppl.regression.formula.groupings import runs
from langevin_ppl.regression.model.compiled import compiled
from langevin_ppl.regression.multilevel.adjusted import AdjustedRun, storage_type
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.program import Program

# Effects are drawn in batches of about so many numbers.
_BATCH_NUMBERS, _LARGEST_BATCH = 500_000, 256


def checked_plan(model: Multilevel, options: Mapping[str, Any]) -> Plan:
    """The plan for `regress`'s options, if its draws fit in memory."""
    plan = Plan(
        num_chains=require_count("num_chains", options["num_chains"]),
        num_warmup=None,
        num_samples=None,
        target_ess=require_positive("target_ess", options["target_ess"]),
        thinning=1,
        max_steps=optional_count("max_steps", options["max_steps"], 1),
        seed=require_count("seed", options["seed"], 0),
    )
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


def sample_with_effects(
    program: Program, plan: Plan, options: Mapping[str, Any]
) -> tuple[Posterior, list[np.ndarray]]:
    """The posterior without the effects, whose verdict covers them too, and each grouping's
    effects as `[chain, draw, level, effect]`."""
    model, sites = program.model, program.effect_sites
    if options["sampler"] is None:
        posterior, flat = _sample_adjusted(program, plan, options["progress_bar"])
    else:
        posterior = sample_posterior(program, **options)
        flat = {site: posterior.samples[site] for site in sites}
    posterior = _only(posterior, program.parameter_sites)
    effects: dict[int, np.ndarray] = {}
    for site, block in sites.items():
        places = runs([model.sizes[at] for at in block])
        effects |= {at: flat[site][..., place] for at, place in zip(block, places, strict=True)}
    if model.integrated is not None:
        effects[model.integrated] = _draw_integrated(program, posterior.samples | flat, plan.seed)
    shaped = (effects[at].reshape(*effects[at].shape[:2], *x) for at, x in enumerate(model.shapes))
    return posterior, [each.swapaxes(2, 3) for each in shaped]


def _sample_adjusted(
    program: Program, plan: Plan, progress_bar: bool | None
) -> tuple[Posterior, dict[str, np.ndarray]]:
    style = {"desc": "tuning", "unit": " trajectories", "leave": progress_bar is not None}
    with progress_bar_for(progress_bar, delay=1, **style) as bar:
        posterior, effects = AdjustedRun(program, plan, bar).sample()
    if not posterior.diagnosis.ok:
        reasons = "".join(f"\n- {problem}" for problem in posterior.diagnosis.problems)
        warnings.warn(f"These draws should not be trusted:{reasons}", LangevinWarning, stacklevel=5)
    return posterior, effects


def _only(posterior: Posterior, sites: list[str]) -> Posterior:
    """With the same verdict. What is left is no model's, so it has no density."""
    old = posterior.diagnosis
    samples = {site: np.ascontiguousarray(posterior.samples[site]) for site in sites}
    diagnosis = replace(old, samples=samples, table=old.table.iloc[scalar_positions(old, sites)])
    dropped: dict[str, Any] = dict.fromkeys(("density", "positions", "gradients"))
    return replace(posterior, samples=samples, diagnosis=diagnosis, **dropped)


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
