"""From a job to chains that are ready to sample."""

from dataclasses import replace

import jax
import numpy as np

from langevin_ppl.density import BatchedPotential
from langevin_ppl.density.rounding import NeedsFloat64, require_data_held
from langevin_ppl.diagnostics.thresholds import COARSEST_GRID, MODE_DISTANCE
from langevin_ppl.inference.running.job import Job
from langevin_ppl.inference.running.remedies import JUMP
from langevin_ppl.inference.running.run import Run
from langevin_ppl.optimize.modes.survey import Landscape
from langevin_ppl.samplers.adaptation import (
    FEWEST_CHAINS,
    ModeStart,
    TunedChains,
    initial_positions,
)
from langevin_ppl.samplers.searching import search_and_tune

# A fixed step has no tuning to bring the chains to the posterior.
_FIXED_STEP_WARMUP = 1000


def first_run(job: Job) -> Run:
    """Tune from the job's start if that suits the density, and otherwise search first."""
    potential, known = job.tuning_potential(job.plan.tuning_budget), job.start
    count = max(job.plan.num_chains, FEWEST_CHAINS)
    with np.errstate(all="ignore"):
        if known is not None and known.suits(potential, job.randomness.stream(7)):
            positions = known.position[np.arange(count) % len(known.position)]
            stream = job.randomness.stream(1)
            tuned = job.method.prepare_near(potential, positions, known.tuning, stream)
            run = replace(_run_from(job, tuned, potential.evaluations), began_warm=True)
        else:
            run = _after_search(job, potential, count)
        run = run.paid(require_data_held(job.density, run.points.position))
    if job.density.dtype == np.float32 and run.report.coarseness > COARSEST_GRID:
        raise NeedsFloat64
    # Half the budget is left for draws, even where the least tuning took more.
    most = job.plan.num_chains * job.plan.budget // 2
    return replace(run, charged=min(run.earlier_gradients, most))


def _after_search(job: Job, potential: BatchedPotential, count: int) -> Run:
    """Between modes that are far apart, the chains jump from the start."""
    method, density, randomness = job.method, job.density, job.randomness.stream(1)
    initial = initial_positions(density, method.init_strategy, count, job.randomness.stream(0))
    wants_jumps = _lie_apart if job.automatic else lambda *_: False
    tuned, landscape = search_and_tune(method, potential, initial, randomness, wants_jumps)
    run = replace(_run_from(job, tuned, potential.evaluations), landscape=landscape)
    return run if tuned.tuning.modes is None else run.after(JUMP)


def _lie_apart(landscape: Landscape, start: ModeStart) -> bool:
    """Other modes may be mere ripples, which Langevin crosses faster than jumps would."""
    distances = np.linalg.norm(landscape.modes.whitened(landscape.modes.centre), axis=-1)
    return bool(start.from_mode and distances.max() > MODE_DISTANCE)


def _run_from(job: Job, tuned: TunedChains, gradients: int) -> Run:
    plan, usual = job.plan, 0 if job.method.step_size is None else _FIXED_STEP_WARMUP
    discarded = usual if plan.num_warmup is None else plan.num_warmup
    return Run(
        points=jax.tree.map(lambda leaf: leaf[: plan.num_chains], tuned.chains.point),
        tuning=tuned.tuning,
        report=tuned.report,
        modes_started_in=len(set(tuned.start.mode_index[: plan.num_chains].tolist())),
        steps=-discarded,
        discarded=discarded,
        goal=plan.first_goal(job.method.best_efficiency(tuned.tuning)),
        stride=plan.thinning,
        earlier_gradients=gradients,
        expected_step_cost=job.method.step_cost(tuned.tuning),
    )
