"""Run one of our kernels until its draws are good enough, or the budget ends."""

import math
from dataclasses import replace

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from langevin_ppl.density import BatchedPotential, LogDensity, Randomness
from langevin_ppl.density.values import count_scalars, site_values, unconstrained_values
from langevin_ppl.diagnostics import adapter
from langevin_ppl.diagnostics.screening import smallest_ess
from langevin_ppl.diagnostics.thresholds import LEAST_ESS
from langevin_ppl.inference.assembly import assemble_verdict, own_evidence
from langevin_ppl.inference.bias.coupling import Measured, coupled_bias
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.running.checkpoint import Checkpoint
from langevin_ppl.inference.running.devices import require_agreement
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.inference.running.precompile import compile_ahead
from langevin_ppl.inference.running.retries import next_attempt, shortened_early
from langevin_ppl.inference.running.run import Run, towards_goal
from langevin_ppl.progress import show
from langevin_ppl.samplers.adaptation import FEWEST_CHAINS, initial_positions
from langevin_ppl.samplers.advice import Advisor
from langevin_ppl.samplers.audit import Sample, audit
from langevin_ppl.samplers.method import Method

# A fixed step has no tuning to bring the chains to the posterior.
_FIXED_STEP_WARMUP = 1000
_MOST_KEPT_NUMBERS = 30_000_000


class Driver:
    """One call of `sample_posterior`. `run` is always a whole state, for Ctrl-C to fall back on."""

    def __init__(
        self,
        method: Method,
        density: LogDensity,
        plan: Plan,
        mesh: Mesh | None,
        checkpoint: Checkpoint | None,
        bar: tqdm,
    ) -> None:
        self.method, self.density, self.plan = method, density, plan
        self.checkpoint, self.bar = checkpoint, bar
        self._num_scalars = count_scalars(density)
        self.randomness = Randomness(plan.seed)
        saved = checkpoint.load() if checkpoint else None
        require_agreement(plan, density, mesh, saved.steps if saved else -1, method)
        self.run = saved or self._tuned()
        self.dynamics = replace(method.dynamics(density, self.run.tuning), mesh=mesh)
        self._cached: tuple[Run, dict[str, np.ndarray]] | None = None

    def sample(self) -> Posterior:
        earlier: Posterior | None = None
        try:
            while True:
                ess = self._sample_to_target()
                posterior = self._posterior(ess)
                again = next_attempt(self.run, self.method, self.plan, posterior, ess)
                if again is None:
                    return posterior
                earlier, self.run = posterior, again
        except KeyboardInterrupt:
            self._save(now=True)
            if earlier is not None and earlier.diagnosis.ess > self._ess():
                return earlier
            if not self.run.blocks:
                raise
            return self._posterior(self._ess(), interrupted=True)

    def _tuned(self) -> Run:
        method, plan, potential = self.method, self.plan, BatchedPotential(self.density)
        count = max(plan.num_chains, FEWEST_CHAINS)
        initial = initial_positions(
            self.density, method.init_strategy, count, self.randomness.stream(0)
        )
        compiler = compile_ahead(method, self.density, count)
        try:
            potential(initial.searched)
            adapter.array_stats()
            with np.errstate(all="ignore"):
                tuned = method.prepare(potential, initial, self.randomness.stream(1))
        finally:
            compiler.join()
        usual = 0 if method.step_size is None else _FIXED_STEP_WARMUP
        discarded = usual if plan.num_warmup is None else plan.num_warmup
        return Run(
            points=jax.tree.map(lambda leaf: leaf[: plan.num_chains], tuned.chains.point),
            tuning=tuned.tuning,
            report=tuned.report,
            modes_started_in=len(set(tuned.start.mode_index[: plan.num_chains].tolist())),
            steps=-discarded,
            discarded=discarded,
            goal=plan.first_goal(self._best_efficiency(tuned.tuning.step_size)),
            stride=plan.thinning,
            earlier_gradients=potential.evaluations,
        )

    def _best_efficiency(self, step_size: float) -> float:
        """About the effective draws a step that a perfectly whitened Gaussian would give."""
        if self.method.step_size is not None:
            return 0.25
        return 0.52 * math.sqrt(2 * step_size) if self.method.has_momentum else min(step_size, 0.5)

    def _sample_to_target(self) -> float:
        while True:
            self._save()
            self.run = self.run.thinned_to(self._most_draws())
            for self.run in towards_goal(self.run, self.dynamics, self.randomness.stream(2)):  # noqa: B020
                show(self.bar, "sampling", max(self.run.steps, 0), self.run.goal)
                self._save()
            ess = self._ess()
            if (adjusted := shortened_early(self.run, self.method, self.plan, ess)) is not None:
                self.run = adjusted
                continue
            goal = (
                self.run.steps
                if self.run.hopeless
                else self.plan.next_goal(self.run.steps, ess, self.run.modes_started_in)
            )
            if goal <= self.run.steps:
                self._save(now=True)
                return ess
            self.run = replace(self.run, goal=goal)

    def _most_draws(self) -> int:
        """Slow chains are thinned as they go, so that memory follows the ESS and not the steps."""
        plan = self.plan
        if plan.num_samples is not None:
            return plan.num_samples
        affordable = _MOST_KEPT_NUMBERS / self._num_scalars
        total = max(min(max(12 * plan.target_ess, 40_000), affordable), 4 * plan.target_ess)
        return max(math.ceil(total / plan.num_chains), 400)

    def _samples(self) -> dict[str, np.ndarray]:
        if self._cached is None or self._cached[0] is not self.run:
            positions = self.run.draws().position.swapaxes(0, 1)
            self._cached = self.run, site_values(self.density, positions)
        return self._cached[1]

    def _ess(self) -> float:
        return smallest_ess(self._samples()) if self.run.blocks else 0.0

    def _posterior(self, ess: float, *, interrupted: bool = False) -> Posterior:
        run, plan, method, density = self.run, self.plan, self.method, self.density

        samples, draws, potential = self._samples(), run.draws(), BatchedPotential(density)
        positions = draws.position.swapaxes(0, 1)

        def measure() -> Measured:
            show(self.bar, "checking bias", run.steps, run.goal)
            stream = self.randomness.stream(3).stream(run.attempt)
            arguments = (run.chains, run.tuning, positions, run.steps, ess, stream)
            return coupled_bias(method, density, self.dynamics, *arguments)

        ending = "" if interrupted else plan.ending(run.steps, ess, spent=run.steps >= plan.budget)
        if run.hopeless and ending:
            ending = "Sampling ended early because of the divergences: mend those first."
        modes = int(run.report.num_modes)
        advise = Advisor(
            density=density,
            sampler=method.name,
            ending=ending,
            num_modes=modes,
            reparameterization=run.tuning.reparameterization,
        )
        audited = audit(method, potential, Sample(*draws[:3]), run.tuning, whole_run=True)
        skipped = "the run was interrupted" * interrupted
        # Such a run fails for its ESS, which explains unvisited parts. Modes may differ in width.
        if ending and ess < min(LEAST_ESS, plan.target_ess / 2):
            explained = ("unvisited_region", "short_tail", *["funnel"] * (modes > 1))
            audited = [problem for problem in audited if problem.code not in explained]
            skipped = "the chains have not mixed"
        evidence = own_evidence(method, advise, run, ess, audited, skipped or measure)
        diagnosis = assemble_verdict(
            samples,
            density.sites,
            evidence,
            target_ess=plan.promised_ess,
            interrupted=interrupted,
            unconstrained=unconstrained_values(density, positions, samples),
        )
        settings = {
            "sampler": method.name,
            **plan.settings(),
            "thinning": run.stride,
            "steps_per_chain": run.steps,
            "step_size": float(run.tuning.step_size),
            "step_reductions": run.attempt,
            "sampling_gradient_evaluations": run.sampling_gradients,
            "precision": str(self.density.dtype),
            "reparameterized": run.tuning.reparameterization.sites(density),
            **method.describe(run.tuning, run.totals),
        }
        stats = {"diverging": draws.diverging.T}
        spent = run.earlier_gradients + run.sampling_gradients + evidence.bias.gradient_evaluations
        return Posterior(
            samples=samples,
            diagnosis=diagnosis,
            gradient_evaluations=spent + potential.evaluations,
            sample_stats=stats if method.reads_batches else stats | {"lp": -draws.energy.T},
            settings=settings,
            density=density,
            positions=positions,
            gradients=None if method.reads_batches else -draws.gradient.swapaxes(0, 1),
        )

    def _save(self, *, now: bool = False) -> None:
        if self.checkpoint is not None:
            self.checkpoint.save(self.run, now=now)
