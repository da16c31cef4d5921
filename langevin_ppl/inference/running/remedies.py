"""The remedies themselves. Each takes a run, and gives one that goes on from the same chains."""

import math
from collections.abc import Collection
from dataclasses import replace

import jax
import numpy as np

from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.inference.running.job import Job
from langevin_ppl.inference.running.run import Remedy, Run
from langevin_ppl.optimize.modes.survey import Survey
from langevin_ppl.samplers.adaptation import FEWEST_CHAINS, ModeStart
from langevin_ppl.samplers.adaptation.initial import InitialPositions
from langevin_ppl.samplers.adaptation.mode_start import BATCH
from langevin_ppl.samplers.adaptation.trajectories import refitted_trajectory
from langevin_ppl.samplers.adaptation.warmup import without_stragglers
from langevin_ppl.samplers.langevin import LangevinMethod
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.searching import tune_jumps
from langevin_ppl.samplers.steps import Chain, Dense, Tuning

ONE_LABELLING = Remedy("one_labelling", "separate_modes")
JUMP = Remedy("jump", "separate_modes")
LESS_FRICTION = Remedy("less_friction", "low_ess")
# Steps that the chains take to settle with an exact sampler, after those that tuned it.
_SETTLING_STEPS = 16
MOST_DOUBLINGS = 2
_MENDED_BY_DRAWS = (
    "short_tail",
    "unvisited_region",
    "heavy_tails",
    "uncertain_moments",
    "low_ess",
    "high_r_hat",
    "not_settled",
    "burn_in",
)


def reason_to_double(codes: Collection[str]) -> str:
    """The first of these problems, if more draws could mend them all."""
    causes = [code for code in _MENDED_BY_DRAWS if code in codes]
    return causes[0] if causes and set(causes) == set(codes) else ""


def doubled(run: Run, cause: str) -> Run:
    longer = replace(run, goal=2 * run.steps, extensions=run.extensions + 1)
    return longer.after(Remedy("run_longer", cause))


def with_half_the_step(job: Job, run: Run, cause: str, ess: float) -> Run:
    method, goal = job.method_of(run), job.plan.num_samples or 2 * run.steps
    discarded = _forgetting_steps(run, ess)
    if run.tuning.adjusted:
        discarded, goal = _SETTLING_STEPS, run.goal
        run = replace(run, expected_step_cost=method.step_cost(method.halved(run.tuning)))
    report = run.report._replace(known_inflation=run.report.known_inflation / 2)
    restarted = replace(run, report=report).restarted(method.halved(run.tuning), discarded, goal)
    return restarted.after(Remedy("shorten_step", cause))


def with_less_friction(job: Job, run: Run, factor: float) -> Run:
    """Carry the momentum further, for motions that the preconditioner has left slow."""
    tuning = refitted_trajectory(run.tuning._replace(friction=run.tuning.friction * factor))
    return _restarted(job, run, job.method, run.chains, tuning).after(LESS_FRICTION)


def handed_to(job: Job, run: Run, method: Method, remedy: Remedy) -> Run:
    """Go on with the accept test, from the same positions, preconditioner and map."""
    potential, chains = _tuning_potential(job, run), without_stragglers(run.chains)
    with np.errstate(all="ignore"):
        tuned = method.take_over(potential, chains, run.tuning, _stream(job, run))
    run = _restarted(job, run.paid(potential.evaluations), method, tuned.chains, tuned.tuning)
    return run.after(remedy)


def _tuning_potential(job: Job, run: Run) -> BatchedPotential:
    """Tuning anew may take half of what is left."""
    left = job.plan.budget * job.plan.num_chains - run.charged
    return job.tuning_potential(job.plan.tuning_budget if job.plan.num_samples else left / 2)


def stepped_down(run: Run) -> Run:
    """Go back to the run that NUTS took over from, and keep its draws."""
    assert run.lower is not None
    lower = run.lower[0]
    earlier = run.earlier_gradients + run.sampling_gradients - lower.sampling_gradients
    remedies = (*run.remedies, Remedy("step_down", "slower"))
    return replace(lower, earlier_gradients=earlier, charged=run.charged, remedies=remedies)


def jumping(job: Job, run: Run) -> Run:
    assert run.landscape is not None
    potential, count = _tuning_potential(job, run), job.plan.num_chains
    with np.errstate(all="ignore"):
        tuned = tune_jumps(job.method, potential, run.landscape.modes, count, _stream(job, run))
    # Which modes the chains reach is now read from their draws.
    run = replace(run.paid(potential.evaluations), report=run.report._replace(num_modes=1))
    return _restarted(job, run, job.method, tuned.chains, tuned.tuning).after(JUMP)


def in_one_labelling(job: Job, run: Run) -> Run:
    """Tune afresh in the first mode, since the tuning so far was a compromise between several."""
    assert run.landscape is not None
    modes, potential, plan = run.landscape.modes, _tuning_potential(job, run), job.plan
    positions = np.tile(modes.centre[0], (max(plan.num_chains, FEWEST_CHAINS), 1))
    start = ModeStart.at(positions, Dense(modes.factor[0]))._replace(from_mode=np.True_)
    with np.errstate(all="ignore"):
        tuned = job.method.prepare_from(potential, start, _stream(job, run))
    chains = jax.tree.map(lambda leaf: leaf[: plan.num_chains], tuned.chains)
    run = _restarted(job, run.paid(potential.evaluations), job.method, chains, tuned.tuning)
    report = tuned.report._replace(unweighed=run.report.unweighed)
    return replace(run, report=report, modes_started_in=1).after(ONE_LABELLING)


def with_new_map(job: Job, run: Run) -> Run:
    """Tune afresh from where the chains are, and keep the draws."""
    potential, method = _tuning_potential(job, run), job.method_of(run)
    if isinstance(method, LangevinMethod):
        # The verdict takes all the draws to be tested, or none.
        method = replace(method, adjust=bool(run.tuning.adjusted))
    rows = np.arange(max(count := job.plan.num_chains, FEWEST_CHAINS)) % count
    initial, stream = InitialPositions.given(run.points.position[rows]), _stream(job, run)
    with np.errstate(all="ignore"):
        tuned = method.prepare_from(
            potential, method.find_start(potential, initial, stream), stream
        )
    points = jax.tree.map(lambda leaf: leaf[:count], tuned.chains.point)
    run = replace(run, points=points, tuning=tuned.tuning, lost_map=False, lower=None)
    return run.paid(potential.evaluations)


def resurveyed(job: Job, run: Run) -> Run:
    """Search again from the draws, in case the chains have come upon a mode of their own."""
    potential, stream = _tuning_potential(job, run), _stream(job, run)
    survey = Survey(job.density, stream.stream(2))
    with np.errstate(all="ignore"):
        survey(potential, _far_apart(run.draws().position.reshape(-1, job.density.dimension)))
    landscape, run = survey.landscape, run.paid(potential.evaluations)
    unweighed = run.report.unweighed or (landscape is not None and landscape.kind == "many")
    report = run.report._replace(unweighed=unweighed)
    return replace(run, landscape=landscape, report=report, resurveyed=True)


def _far_apart(draws: np.ndarray) -> np.ndarray:
    """A batch of draws, each as far as can be from those before it."""
    scores, chosen = draws / (draws.std(0) + 1e-30), [len(draws) - 1]
    distances = np.full(len(draws), np.inf)
    while len(chosen) < BATCH:
        distances = np.minimum(distances, ((scores - scores[chosen[-1]]) ** 2).sum(1))
        chosen.append(int(distances.argmax()))
    return draws[chosen].astype(float)


def _restarted(job: Job, run: Run, method: Method, chains: Chain, tuning: Tuning) -> Run:
    # The step may be short only because the preconditioner is wide, as it is beside a wall.
    goal = job.plan.first_goal(max(method.best_efficiency(tuning), 0.25))
    return replace(
        run.restarted(tuning, max(job.plan.num_warmup or 0, _SETTLING_STEPS), goal),
        points=chains.point,
        rung="" if method.name == job.method.name else method.name,
        stride=job.plan.thinning,
        extensions=0,
        lower=None,
        expected_step_cost=method.step_cost(tuning),
    )


def _stream(job: Job, run: Run) -> Randomness:
    return job.randomness.stream(5).stream(run.attempt)


def _forgetting_steps(run: Run, ess: float) -> int:
    """Steps in which the chains forget the bias of a longer step: ten effective draws' worth."""
    return math.ceil(10 * run.steps * len(run.points.energy) / max(ess, 100))
