"""The ladder of remedies: read what is wrong with a run, and take the cheapest cure that fits.

Any sampler may run longer, and Langevin may turn its accept test on. Only an automatic job goes
further: to jumps between modes, and to NUTS for whatever is left. A remedy is taken only if the
budget that is left can pay for it.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from langevin_ppl.density import BatchedPotential
from langevin_ppl.density.batching import one_blas_thread
from langevin_ppl.diagnostics.screening import smallest_ess
from langevin_ppl.diagnostics.thresholds import FEWEST_STEPS, LEAST_ESS
from langevin_ppl.errors import InputError
from langevin_ppl.inference.bias.signals import free_bias
from langevin_ppl.inference.results.posterior import Lengths, Posterior
from langevin_ppl.inference.running import remedies
from langevin_ppl.inference.running.checkpoint import Checkpoint, settings_of
from langevin_ppl.inference.running.devices import require_agreement
from langevin_ppl.inference.running.driver import Driver
from langevin_ppl.inference.running.job import EXACT, Job
from langevin_ppl.inference.running.limits import require_affordable
from langevin_ppl.inference.running.run import Remedy, Run
from langevin_ppl.inference.running.start import first_run
from langevin_ppl.inference.running.walls import find_wall
from langevin_ppl.inference.running.warm_start import Start
from langevin_ppl.optimize.search.quasi_newton import DENSE_LIMIT

_MOST_HALVINGS, _MOST_LENGTHENINGS = 2, 2
# Gradients a chain that a new attempt needs at the least, and NUTS before it is worth compiling.
_LEAST_FOR_ATTEMPT, _LEAST_FOR_NUTS = 1000, 5000
_STEPS_TO_TUNE_NUTS = 100
# Steps for each effective draw beyond which chains count as slow.
_SLOW = 40
# How many times the energy's ESS must exceed the least, for less friction to be worth a new start.
_OVERDAMPED = 6
_MEASURABLE_ESS = 50
_BIASED = ("large_bias", "unclear_bias")
_MENDED_BY_TEST = ("inconsistent_gradient", "divergence", "funnel", "short_tail", *_BIASED)
_SIGNS_OF_MODES = (
    "separate_modes",
    "missed_modes",
    "not_settled",
    "high_r_hat",
    "low_ess",
    "unvisited_region",
    "funnel",
)


def climb(job: Job, run: Run | None, checkpoint: Checkpoint | None, bar: tqdm) -> Posterior:
    """Sample from `run`, the checkpoint or the start, until no remedy is needed or none is left."""
    with one_blas_thread():
        return _climb(job, run, checkpoint, bar)


def _climb(job: Job, run: Run | None, checkpoint: Checkpoint | None, bar: tqdm) -> Posterior:
    if checkpoint is not None:
        run = checkpoint.load(automatic=job.automatic)
    require_agreement(job.plan, job.density, job.mesh, run.steps if run else -1, job.method)
    if run is not None and run.lost_map:
        run = remedies.with_new_map(job, run)
    driver = Driver(job, run or first_run(job), checkpoint, bar)
    earlier: Posterior | None = None
    try:
        while True:
            _sample_to_target(driver)
            posterior = _result(driver)
            if (again := _after_verdict(driver, posterior)) is None:
                return posterior
            earlier, driver.run = posterior, again
    except KeyboardInterrupt:
        driver.save(now=True)
        if earlier is not None and earlier.diagnosis.ess > driver.ess():
            return earlier
        if not driver.run.blocks:
            raise
        return _result(driver, interrupted=True)


def _result(driver: Driver, *, interrupted: bool = False) -> Posterior:
    posterior, run = driver.posterior(interrupted=interrupted), driver.run
    checks = posterior.gradient_evaluations - run.earlier_gradients - run.sampling_gradients
    driver.run = run.paid(checks)
    return replace(posterior, _continuation=_Continuation(driver.job, driver.run))


@dataclass(frozen=True)
class _Continuation:
    job: Job
    run: Run

    def __call__(self, lengths: Lengths, bar: tqdm) -> Posterior:
        job, run = self.job, self.run
        plan = job.plan.extended(run.steps, math.ceil(run.spent), *lengths)
        job = replace(job, plan=plan, deadline=math.inf)
        with job.density.precision():
            require_affordable(plan, job.density, keeps_every_step=False)
            return climb(job, run.continued_under(plan), None, bar)


def start_after(earlier: object, job: Job) -> Start | None:
    """What `warm_start` gives: nothing, unless it was a like and sound run of one mode."""
    link = getattr(earlier, "_continuation", None)
    if not (isinstance(earlier, Posterior) and isinstance(link, _Continuation)):
        raise InputError(
            f"warm_start is a {type(earlier).__name__} that holds no tuning. Give the result of "
            'sample_posterior in this process, with any sampler but "nuts".'
        )
    then, now = (
        (x.density.layout, x.density.dtype, settings_of(x.method)) for x in (link.job, job)
    )
    tunes = job.method.step_size is None and not job.method.reads_batches
    is_sound = earlier.diagnosis.ok and link.run.landscape is None
    return Start.after(link.run, link.job.density) if then == now and tunes and is_sound else None


def _sample_to_target(driver: Driver) -> None:
    """Go on in stages, and after each look for signs that this attempt will not succeed."""
    plan = driver.job.plan
    while True:
        # One divergence decides the verdict, so it is looked into at once.
        blocks = driver.blocks()
        while not _has_new_divergence(driver) and next(blocks, None):
            pass
        ess = driver.ess()
        if (again := _before_verdict(driver, ess)) is not None:
            driver.run = again
            continue
        run = driver.run
        goal = plan.next_goal(run.steps, ess, run.limit(plan.budget), run.modes_started_in)
        if plan.num_samples is not None:
            goal = plan.num_samples
        elif run.hopeless:
            goal = run.steps
        if driver.is_late:
            driver.run = replace(run, goal=max(goal, run.steps))
        if goal <= run.steps or driver.is_late:
            driver.save(now=True)
            return
        driver.run = replace(run, goal=goal)


def _has_new_divergence(driver: Driver) -> bool:
    run = driver.run
    unexamined = run.examined != run.attempt and not (run.continued or run.blown_up)
    return bool(driver.method.may_adjust and unexamined and run.totals.diverged and run.blocks)


def _before_verdict(driver: Driver, ess: float) -> Run | None:
    """Act on the signs that cost little: divergences, the audits, and the errors of the steps."""
    job, plan = driver.job, driver.job.plan
    if driver.run.continued or driver.run.blown_up or not driver.run.blocks or driver.is_late:
        return None
    codes: set[str] = set()
    if _has_new_divergence(driver):
        codes, driver.run = {"divergence"}, replace(driver.run, examined=driver.run.attempt)
    far_to_go = plan.num_samples is None and ess < plan.target_ess / 3
    if job.automatic and (codes or (far_to_go and not driver.run.rung)):
        potential = BatchedPotential(job.density)
        codes |= {problem.code for problem in driver.audit(potential, whole_run=False)}
        driver.run = driver.run.paid(potential.evaluations)
    if far_to_go and _is_slow(driver.run, ess):
        codes.add("low_ess")
    # So few draws have not been everywhere yet, and chains that are apart can look like a funnel.
    codes -= {"unvisited_region"} if ess > _MEASURABLE_ESS else {"unvisited_region", "funnel"}
    run = driver.run
    is_measured = run.totals.steps >= FEWEST_STEPS and job.may_adjust(run)
    if is_measured and free_bias(driver.method, run.report, run.totals, ess) is None:
        codes.add("unclear_bias")
    again = _other_steps(driver, codes, ess)
    return _with_less_friction(driver, ess) if far_to_go and again is None else again


def _after_verdict(driver: Driver, posterior: Posterior) -> Run | None:
    """The next attempt, if one could mend the verdict."""
    job, plan, ess, run = driver.job, driver.job.plan, driver.ess(), driver.run
    codes = {finding.code for finding in posterior.diagnosis.findings} - {"accidental_broadcast"}
    if not codes or run.blown_up or driver.is_late:
        return None
    if again := _other_steps(driver, codes, ess) or _stepped_down(driver, ess):
        return again
    run, reached = driver.run, plan.num_samples is not None or ess >= plan.target_ess
    if cause := _first(_BIASED, codes):
        # Only a step that cannot have the test comes here.
        may_halve = job.method.step_size is None and run.step_reductions < _MOST_HALVINGS
        if may_halve and reached and _affords(driver, 2 * run.steps):
            return remedies.with_half_the_step(job, run, cause, ess)
        return None
    if not (cause := remedies.reason_to_double(codes)) or plan.num_samples is not None:
        return None
    if reached and run.extensions < remedies.MOST_DOUBLINGS and _affords(driver, run.steps):
        return remedies.doubled(run, cause)
    if "short_tail" in codes:
        return _nuts(driver, "short_tail")
    stalled = not reached and not run.continued and run.sampling_gradients > _SLOW * ess
    return _nuts(driver, "low_ess") if stalled else None


def _stepped_down(driver: Driver, ess: float) -> Run | None:
    """Where NUTS has not even mixed, the sampler before it may give the better draws."""
    run, plan = driver.run, driver.job.plan
    if run.lower is None or run.continued:
        return None
    lower, lower_ess = run.lower
    left = 0 if plan.num_samples else max(plan.budget * plan.num_chains - run.charged, 0)
    within_reach = lower_ess * (1 + left / lower.sampling_gradients)
    return remedies.stepped_down(run) if ess < min(LEAST_ESS, within_reach / 2) else None


def _other_steps(driver: Driver, codes: Collection[str], ess: float) -> Run | None:
    """The remedy for problems that more draws would not mend."""
    job, run = driver.job, driver.run
    if "low_precision" in codes or not _affords(driver, _LEAST_FOR_ATTEMPT, 1):
        return None
    if job.automatic and run.tuning.modes is None and (again := _between_modes(driver, codes)):
        return again
    if job.may_adjust(run) and (cause := _first(_MENDED_BY_TEST, codes)):
        driver.show("tuning the accept test")
        return remedies.handed_to(job, driver.run, job.method, Remedy("adjust", cause))
    if "divergence" in codes and driver.method.may_adjust:
        return _past_divergences(driver, "funnel" if "funnel" in codes else "divergence", ess)
    return _nuts(driver, "funnel") if "funnel" in codes else None


def _with_less_friction(driver: Driver, ess: float) -> Run | None:
    """Friction γ slows a motion of SD σ as γσ², and the energy's as 1/γ. So balance the two."""
    run = driver.run
    if not driver.method.tunes_friction or not _affords(driver, _LEAST_FOR_ATTEMPT, 1):
        return None
    energy_ess = smallest_ess({"energy": run.draws().energy.T})
    tries = run.remedies.count(remedies.LESS_FRICTION)
    if tries == _MOST_LENGTHENINGS or not 0 < _OVERDAMPED * ess < energy_ess:
        return None
    return remedies.with_less_friction(driver.job, run, math.sqrt(ess / energy_ess))


def _between_modes(driver: Driver, codes: Collection[str]) -> Run | None:
    """A second mode can show as any kind of poor mixing, so it is looked for before all else."""
    job, run = driver.job, driver.run
    if not _first(_SIGNS_OF_MODES, codes):
        return None
    is_due = not run.resurveyed or "separate_modes" in codes
    if run.landscape is None and is_due and job.density.dimension <= DENSE_LIMIT:
        driver.show("searching for modes")
        run = driver.run = remedies.resurveyed(job, run)
    if run.landscape is None or run.landscape.kind in ("many", "copies"):
        return None
    if run.landscape.kind == "relabellings":
        # Chains that keep to their labelling fail for some other reason.
        strayed = run.landscape.modes.nearest(run.draws().position).any()
        if not (strayed or "unvisited_region" in codes):
            return None
        began_astray = run.resurveyed or run.modes_started_in > 1
        if began_astray and remedies.ONE_LABELLING not in run.remedies:
            return remedies.in_one_labelling(job, run)
        if run.labelling is not None:
            return None
    driver.show("tuning jumps")
    return remedies.jumping(job, run)


def _past_divergences(driver: Driver, cause: str, ess: float) -> Run | None:
    potential, run = BatchedPotential(driver.job.density), driver.run
    with np.errstate(all="ignore"):
        wall = find_wall(potential, run, driver.job.randomness.stream(6).stream(run.attempt))
    run = driver.run = run.paid(potential.evaluations)
    if wall is None:
        return None
    if wall and cause != "funnel" and run.totals.blocked and not run.tuning.walled:
        walled = replace(run, tuning=run.tuning._replace(walled=True))
        return remedies.handed_to(driver.job, walled, driver.method, Remedy("wall", "wall"))
    # A shorter step is the cheaper cure for a chain that stuck now and then, but not for a funnel.
    if (run.step_reductions or cause == "funnel") and (again := _nuts(driver, cause)):
        return again
    needed = run.steps * driver.job.plan.target_ess / ess if ess > _MEASURABLE_ESS else 4 * run.goal
    if run.step_reductions <= _MOST_HALVINGS and _affords(driver, 2 * needed):
        return remedies.with_half_the_step(driver.job, run, cause, ess)
    return None


def _nuts(driver: Driver, cause: str) -> Run | None:
    """NUTS is tried once, and not at a wall, where it is bound to fail."""
    job, run = driver.job, driver.run
    tried = any(remedy.action == EXACT.name for remedy in run.remedies)
    steps = _STEPS_TO_TUNE_NUTS + job.plan.target_ess / job.plan.num_chains
    least = max(_LEAST_FOR_NUTS, steps * EXACT.step_cost(run.tuning))
    if tried or run.totals.is_at_wall or not job.automatic or not _affords(driver, least, 1):
        return None
    driver.show("tuning NUTS")
    exact = remedies.handed_to(job, run, EXACT, Remedy(EXACT.name, cause))
    return replace(exact, lower=(run, driver.ess()))


def _affords(driver: Driver, steps: float, step_cost: float | None = None) -> bool:
    """Whether each chain can take so many more. A run of fixed length has no budget."""
    run, plan = driver.run, driver.job.plan
    needed = run.spent + steps * (step_cost or run.step_cost)
    return plan.num_samples is not None or needed <= plan.budget


def _is_slow(run: Run, ess: float) -> bool:
    return run.steps * len(run.points.energy) > _SLOW * ess


def _first(wanted: Collection[str], codes: Collection[str]) -> str:
    return next((code for code in wanted if code in codes), "")
