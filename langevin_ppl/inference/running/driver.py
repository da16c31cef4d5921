"""Advance the chains of one of our kernels, and judge their draws. The ladder says how far."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from langevin_ppl.density import BatchedPotential
from langevin_ppl.density.values import count_scalars, site_values
from langevin_ppl.diagnostics import Problem
from langevin_ppl.diagnostics.screening import smallest_ess
from langevin_ppl.diagnostics.thresholds import LEAST_ESS
from langevin_ppl.inference.assembly import assemble_verdict, own_evidence
from langevin_ppl.inference.bias.coupling import Measured, coupled_bias
from langevin_ppl.inference.modes.shares import audit_run, report_modes
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.running.checkpoint import Checkpoint
from langevin_ppl.inference.running.job import Job
from langevin_ppl.inference.running.kept import Judged, needed_sites, only
from langevin_ppl.inference.running.run import Run, towards_goal
from langevin_ppl.inference.running.wording import label, remedy_note
from langevin_ppl.progress import show
from langevin_ppl.samplers.advice import Advisor
from langevin_ppl.samplers.audit import Sample
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Dynamics

_MOST_KEPT_NUMBERS, _BRIEF_STEPS = 30_000_000, 10_000
# For one draw of one scalar, roughly.
_SECONDS_TO_JUDGE = 1e-6


class _Reading(NamedTuple):
    """The draws of a `run` by site, and the least ESS of those that are judged."""

    run: Run
    values: dict[str, np.ndarray]
    judged: Judged
    ess: float


class Driver:
    """`run` is always a whole state, for Ctrl-C to fall back on."""

    def __init__(self, job: Job, run: Run, checkpoint: Checkpoint | None, bar: tqdm) -> None:
        self.job, self.run, self.checkpoint, self.bar = job, run, checkpoint, bar
        self._sites = needed_sites(job.density.sites, job.kept)
        self._num_scalars = count_scalars(job.density, self._sites)
        self._cached: _Reading | None = None

    @property
    def method(self) -> Method:
        return self.job.method_of(self.run)

    @property
    def is_late(self) -> bool:
        """Whether the time that is left is needed to judge the draws."""
        numbers = self.run.num_draws * self.job.plan.num_chains * self._num_scalars
        return time.monotonic() + _SECONDS_TO_JUDGE * numbers >= self.job.deadline

    def blocks(self) -> Iterator[Run]:
        """Advance to the run's goal or the end of the budget, and yield after each block."""
        plan = self.job.plan
        self.save()
        self.run = self.run.thinned_to(self._most_draws())
        budget, stream = None if plan.num_samples else plan.budget, self.job.randomness.stream(2)
        dynamics, dearest = self._dynamics(), self.method.most_gradients(self.run.tuning)
        for self.run in towards_goal(self.run, dynamics, budget, dearest, stream):  # noqa: B020
            self.show("sampling")
            self.save()
            yield self.run
            if self.is_late and self.run.blocks:
                return

    def ess(self) -> float:
        return self._measured().ess if self.run.blocks else 0.0

    def audit(self, potential: BatchedPotential, *, whole_run: bool) -> list[Problem]:
        """What the density says against the draws so far."""
        method, tuning, sample = self.method, self.run.tuning, Sample(*self.run.draws()[:3])
        # A neck that trajectories cannot enter shows as divergences, or as a lack of draws.
        falls_short = self.ess() < self.job.plan.target_ess and self.job.plan.num_samples is None
        necks = not method.is_nuts or bool(self.run.totals.diverged) or falls_short
        return audit_run(
            method, potential, sample, tuning, self.run.labelling, whole_run=whole_run, necks=necks
        )

    def posterior(self, *, interrupted: bool = False) -> Posterior:
        (_, _, judged, ess), run, method = self._measured(), self.run, self.method
        samples, is_cut_short = judged.samples, self.is_late and run.steps < run.goal
        plan, density, draws = self.job.plan, self.job.density, run.draws()
        positions, potential = self._positions(), BatchedPotential(density)
        has_gradients = not method.reads_batches and (
            run.labelling is None or np.array_equal(positions, draws.position.swapaxes(0, 1))
        )

        def measure() -> Measured:
            self.show("checking bias")
            stream = self.job.randomness.stream(3).stream(run.attempt)
            left = math.inf if plan.num_samples else plan.budget * plan.num_chains - run.charged
            arguments = (run.chains, run.tuning, positions, run.steps, ess, stream, left)
            return coupled_bias(method, density, self._dynamics(), *arguments)

        advise = self._advisor("" if interrupted else self._ending(ess))
        # Such a run is not trusted in any case, and there is no time to learn more of why.
        audited = [] if is_cut_short and advise.ending else self.audit(potential, whole_run=True)
        skipped = "the run was interrupted" * interrupted
        if advise.ending:
            skipped = "the run ended short of its target"
        # Such a run fails for its ESS, which explains unvisited parts. Modes may differ in width.
        if advise.ending and ess < min(LEAST_ESS, plan.target_ess / 2):
            apart = advise.num_modes > 1 or (ess < 2 * plan.num_chains and not advise.is_centred)
            explained = ("unvisited_region", "short_tail", *["funnel"] * apart)
            audited = [problem for problem in audited if problem.code not in explained]
            skipped = "the chains have not mixed"
        evidence = own_evidence(method, advise, run, ess, audited, skipped or measure)
        diagnosis = assemble_verdict(
            samples,
            judged.sites,
            evidence,
            target_ess=plan.promised_ess,
            interrupted=interrupted,
            unconstrained=judged.unconstrained(density, positions),
        )
        latent = {name: samples[name] for name in density.sites.latent if name in samples}
        modes = report_modes(
            run.landscape, run.tuning.modes, draws.position, latent, density.sites.labels
        )
        notes = (*modes.notes, *diagnosis.notes, *remedy_note(run.remedies))
        notes += (f"Time ran out at max_seconds={plan.max_seconds:g}.",) if is_cut_short else ()
        settings = {
            "sampler": method.name,
            **plan.settings(),
            "thinning": run.stride,
            "steps_per_chain": run.steps,
            "step_size": float(run.tuning.step_size),
            "step_reductions": run.step_reductions,
            "remedies": [remedy._asdict() for remedy in run.remedies],
            "tuning_gradient_evaluations": run.earlier_gradients,
            "sampling_gradient_evaluations": run.sampling_gradients,
            "warm_start": run.began_warm,
            "precision": str(density.dtype),
            "reparameterized": run.tuning.reparameterization.sites(density),
            **method.describe(run.tuning, run.totals),
            **modes.settings,
        }
        stats = {"diverging": draws.diverging.T, **modes.stats}
        spent = run.earlier_gradients + run.sampling_gradients + evidence.bias.gradient_evaluations
        posterior = Posterior(
            samples=samples,
            diagnosis=replace(diagnosis, notes=notes),
            gradient_evaluations=spent + potential.evaluations,
            sample_stats=stats if method.reads_batches else stats | {"lp": -draws.energy.T},
            settings=settings,
            density=density,
            positions=positions,
            gradients=-draws.gradient.swapaxes(0, 1) if has_gradients else None,
        )
        return only(posterior, self.job.kept)

    def show(self, phase: str) -> None:
        told = [f"ESS {self._cached.ess:,.0f}"] if self._cached else []
        told += map(label, self.run.remedies[-1:])
        self.bar.set_postfix_str(", ".join(told), refresh=False)
        show(self.bar, phase, max(self.run.steps, 0), self.run.goal)

    def save(self, *, now: bool = False) -> None:
        if self.checkpoint is not None:
            self.checkpoint.save(self.run, now=now)

    def _dynamics(self) -> Dynamics:
        dynamics = self.method.dynamics(self.job.density, self.run.tuning)
        brief = self.run.goal * self.run.expected_step_cost <= _BRIEF_STEPS
        return replace(dynamics, mesh=self.job.mesh, brief=brief)

    def _most_draws(self) -> int:
        """Slow chains are thinned as they go, so that memory follows the ESS and not the steps.

        Draws that the user has been given are thinned only when memory calls for it.
        """
        plan, affordable = self.job.plan, _MOST_KEPT_NUMBERS / self._num_scalars
        if plan.num_samples is not None:
            return plan.num_samples
        usual = math.inf if self.run.continued else max(12 * plan.target_ess, 40_000)
        total = max(min(usual, affordable), 4 * plan.target_ess)
        return max(math.ceil(total / plan.num_chains), 400)

    def _measured(self) -> _Reading:
        """The model is run only on the draws that are new since the last time."""
        last, density = self._cached, self.job.density
        last = last if last and last.run.labelling is self.run.labelling else None
        if last is not None and last.run.blocks is self.run.blocks:
            return last
        run = self.run = replace(self.run, blocks=(self.run.draws(),))
        if last is not None and (last.run.attempt, last.run.stride) != (run.attempt, run.stride):
            last = None
        known, done = (last.values, len(last.run.draws().energy)) if last else ({}, 0)
        self._cached = last = None
        values = site_values(density, self._positions(done), self._sites)
        if known:
            values = {x: np.concatenate([known.pop(x), values.pop(x)], 1) for x in list(values)}
        judged = Judged.of(values, density.sites, self.job.kept)
        self._cached = _Reading(run, values, judged, smallest_ess(judged.samples))
        return self._cached

    def _positions(self, first: int = 0) -> np.ndarray:
        """`[chain, draw, dimension]` from the `first` draw on, in one labelling."""
        positions, labelling = self.run.draws().position[first:].swapaxes(0, 1), self.run.labelling
        if labelling is None or not positions.size:
            return positions
        parts = np.array_split(positions, -(-positions.size * len(labelling.own) // 2**22), axis=1)
        return np.concatenate([labelling.applied(self.job.density, x) for x in parts], axis=1)

    def _ending(self, ess: float) -> str:
        run, plan = self.run, self.job.plan
        more = run.steps * run.step_cost * (plan.target_ess / max(ess, 1) - 1)
        needed, spent = run.spent + more, run.steps >= run.limit(plan.budget)
        ending = plan.ending(run.steps, ess, spent=spent, needed=needed, resumable=True)
        if ending and self.is_late:
            return (
                f"Sampling ended at max_seconds={plan.max_seconds:g}. extend() goes on from here."
            )
        if run.hopeless and ending:
            return "Sampling ended early because of the divergences: mend those first."
        return ending

    def _advisor(self, ending: str) -> Advisor:
        landscape, count = self.run.landscape, int(self.run.report.num_modes)
        if landscape is not None and landscape.kind != "relabellings":
            count = len(landscape.modes.centre)
        return Advisor(
            density=self.job.density,
            sampler=self.method.name,
            ending=ending,
            num_modes=count,
            reparameterization=self.run.tuning.reparameterization,
            may_jump=not self.job.automatic
            and landscape is not None
            and landscape.kind in ("distinct", "swapped"),
            tried_nuts=any(remedy.action == "exact" for remedy in self.run.remedies),
        )
