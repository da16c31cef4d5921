"""From a job to chains that are ready to sample."""

from dataclasses import replace

import jax
import numpy as np

from langevin_ppl.density import BatchedPotential
from langevin_ppl.density.rounding import NeedsFloat64, require_data_held
from langevin_ppl.inference.running.job import Job
from langevin_ppl.inference.running.remedies import JUMP
from langevin_ppl.inference.running.run import Run
from langevin_ppl.samplers.adaptation import FEWEST_CHAINS, TunedChains, initial_positions
from langevin_ppl.samplers.adaptation.mode_start import BATCH
from langevin_ppl.samplers.adaptation.precision import cancellation_noise, tolerable_noise
from langevin_ppl.samplers.problems import precision_problems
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
        if job.density.dtype == np.float32 and job.method.step_size is None:
            _require_precision(potential, run)
            run = run.paid(2 * BATCH)
    # Half the budget is left for draws, even where the least tuning took more.
    most = job.plan.num_chains * job.plan.budget // 2
    return replace(run, charged=min(run.earlier_gradients, most))


def _require_precision(potential: BatchedPotential, run: Run) -> None:
    """Ask for float64 now where float32 would fail the verdict later."""
    known = precision_problems(potential.density, run.report, adjusted=run.tuning.adjusted)
    is_noisy = cancellation_noise(potential, run.points.position) > tolerable_noise(run.tuning)
    if is_noisy or any(known):
        raise NeedsFloat64


def _after_search(job: Job, potential: BatchedPotential, count: int) -> Run:
    """Between modes that are far apart, the chains jump from the start."""
    method, density, randomness = job.method, job.density, job.randomness.stream(1)
    initial = initial_positions(density, method.init_strategy, count, job.randomness.stream(0))
    tuned, landscape = search_and_tune(
        method, potential, initial, randomness, may_jump=job.automatic
    )
    run = replace(_run_from(job, tuned, potential.evaluations), landscape=landscape)
    return run if tuned.tuning.modes is None else run.after(JUMP)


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
