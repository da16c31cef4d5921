"""Run one of our kernels until its draws are good enough, or the budget ends."""

import math
from dataclasses import replace

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from langevin_ppl.density import LogDensity
from langevin_ppl.density.energy import Energy
from langevin_ppl.density.staging import Randomness
from langevin_ppl.diagnostics import Bias, Diagnosis, diagnose_arrays, scalar_columns, smallest_ess
from langevin_ppl.inference.checkpoint import Checkpoint
from langevin_ppl.inference.checks import find_bias, free_bias
from langevin_ppl.inference.coupling import coupled_bias, halved
from langevin_ppl.inference.devices import require_agreement
from langevin_ppl.inference.plan import INTERRUPTED, Plan
from langevin_ppl.inference.posterior import Posterior
from langevin_ppl.inference.progress import show
from langevin_ppl.inference.run import Run, towards_goal
from langevin_ppl.inference.values import site_values
from langevin_ppl.samplers.explanations import explain_divergence, explain_findings
from langevin_ppl.samplers.initial import origins_from_strategy
from langevin_ppl.samplers.methods import FEWEST_CHAINS, Method
from langevin_ppl.samplers.windows import Signals

_MOST_ATTEMPTS, _MOST_EXTENSIONS = 3, 2
# A fixed step has no tuning to bring the chains to the posterior.
_FIXED_STEP_WARMUP = 1000
_MOST_KEPT_NUMBERS = 30_000_000


class Driver:
    """One call of `sample_posterior`. `run` always holds a whole state, for Ctrl-C to fall back on."""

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
        self.randomness = Randomness(plan.seed)
        saved = checkpoint.load() if checkpoint else None
        require_agreement(plan, density, mesh, saved.steps if saved else -1)
        self.run = saved or self._tuned()
        self.dynamics = replace(method.dynamics(density, self.run.tuning), mesh=mesh)
        self._cached: tuple[Run, dict[str, np.ndarray]] | None = None

    def sample(self) -> Posterior:
        earlier: Posterior | None = None
        try:
            while True:
                ess = self._sample_to_target()
                bias = self._bias(ess)
                posterior = self._posterior(bias)
                if not self._try_again(posterior.diagnosis, ess):
                    return posterior
                earlier = posterior
        except KeyboardInterrupt:
            self._save(now=True)
            if earlier is not None and earlier.diagnosis.ess > self._ess():
                return earlier
            if not self.run.blocks:
                raise
            bias = free_bias(self.method, self.run.findings, self.run.signals)
            unchecked = Bias(message="Step-size bias was not checked: the run was interrupted.")
            return self._posterior(bias or unchecked, INTERRUPTED)

    def _tuned(self) -> Run:
        method, plan, energy = self.method, self.plan, Energy(self.density.function)
        count = max(plan.num_chains, FEWEST_CHAINS)
        origins = origins_from_strategy(
            self.density, method.init_strategy, count, self.randomness.stream(0)
        )
        with np.errstate(all="ignore"):
            prepared = method.prepare(self.density, energy, origins, self.randomness.stream(1))
        usual = 0 if method.step_size is None else _FIXED_STEP_WARMUP
        discarded = usual if plan.num_warmup is None else plan.num_warmup
        return Run(
            chains=jax.tree.map(lambda leaf: leaf[: plan.num_chains], prepared.chains),
            tuning=prepared.tuning,
            findings=prepared.findings,
            modes_started_in=len(set(prepared.mode_index[: plan.num_chains].tolist())),
            steps=-discarded,
            discarded=discarded,
            goal=plan.first_goal(self._best_efficiency(prepared.tuning.step_size)),
            stride=plan.thinning,
            earlier_gradients=energy.evaluations,
        )

    def _best_efficiency(self, step_size: float) -> float:
        """About the effective draws a step that a perfectly whitened Gaussian would give."""
        if self.method.step_size is not None:
            return 0.25
        return 0.48 * math.sqrt(2 * step_size) if self.method.has_momentum else min(step_size, 0.5)

    def _sample_to_target(self) -> float:
        while True:
            self._save()
            self.run = self.run.thinned_to(self._most_draws())
            for self.run in towards_goal(self.run, self.dynamics, self.randomness.stream(2)):  # noqa: B020
                show(self.bar, "sampling", max(self.run.steps, 0), self.run.goal)
                self._save()
            # With a set length and no doubt about bias, nothing needs the ESS before the diagnosis.
            free = free_bias(self.method, self.run.findings, self.run.signals)
            ess = 0.0 if self.plan.num_samples and free else self._ess()
            goal = self.run.steps if self.run.blown_up else self.plan.next_goal(self.run.steps, ess)
            if goal <= self.run.steps:
                self._save(now=True)
                return ess
            self.run = replace(self.run, goal=goal)

    def _most_draws(self) -> int:
        """Slow chains are thinned as they go, so that memory follows the ESS and not the steps."""
        plan = self.plan
        if plan.num_samples is not None:
            return plan.num_samples
        affordable = _MOST_KEPT_NUMBERS / self.density.dimension
        total = max(min(max(12 * plan.target_ess, 40_000), affordable), 4 * plan.target_ess)
        return max(math.ceil(total / plan.num_chains), 400)

    def _samples(self) -> dict[str, np.ndarray]:
        if self._cached is None or self._cached[0] is not self.run:
            positions = self.run.draws().position.swapaxes(0, 1)
            self._cached = self.run, site_values(self.density, positions)
        return self._cached[1]

    def _ess(self) -> float:
        if not self.run.blocks:
            return 0.0
        columns = scalar_columns(self._samples())[1]
        # A deterministic site may be NaN by the model's own doing; the rest must still mix.
        finite = np.isfinite(columns).all((0, 1))
        return smallest_ess(columns if finite.all() or not finite.any() else columns[..., finite])

    def _bias(self, ess: float) -> Bias:
        run, stream = self.run, self.randomness.stream(3).stream(self.run.attempt)

        def measure() -> Bias:
            show(self.bar, "checking bias", run.steps, run.goal)
            arguments = (run.chains, run.tuning, run.steps, ess, stream)
            return coupled_bias(self.method, self.density, self.dynamics, *arguments)

        return find_bias(self.method, run.findings, run.signals, run.tuning, measure)

    def _try_again(self, diagnosis: Diagnosis, ess: float) -> bool:
        """Set up a smaller step or a longer run, if either could mend the verdict."""
        run, plan, bias = self.run, self.plan, diagnosis.bias
        spent = run.earlier_gradients + bias.gradient_evaluations
        reached = plan.num_samples is not None or ess >= plan.target_ess
        affordable = plan.num_samples is not None or 2 * run.steps <= plan.budget
        if diagnosis.ok or not (reached and affordable) or run.blown_up:
            return False
        if bias.status in ("large", "unclear"):
            if self.method.step_size is not None or run.attempt + 1 >= _MOST_ATTEMPTS:
                return False
            # The steps discarded let the chains forget the bias of the longer step.
            discarded = math.ceil(20 * run.steps * plan.num_chains / max(ess, 100))
            self.run = replace(
                run,
                tuning=halved(self.method, run.tuning),
                findings=run.findings._replace(known_inflation=run.findings.known_inflation / 2),
                attempt=run.attempt + 1,
                steps=-discarded,
                discarded=discarded,
                goal=plan.num_samples or 2 * run.steps,
                earlier_gradients=spent + run.sampling_gradients,
                sampling_gradients=0,
                signals=Signals(),
                first_divergence=0,
                blocks=(),
            )
            return True
        only_draws = set(diagnosis.problems) <= set(diagnosis.draw_problems)
        if not only_draws or plan.num_samples is not None or run.extensions >= _MOST_EXTENSIONS:
            return False
        more = {"goal": 2 * run.steps, "extensions": run.extensions + 1}
        self.run = replace(run, earlier_gradients=spent, **more)  # type: ignore[arg-type]
        return True

    def _posterior(self, bias: Bias, *more_problems: str) -> Posterior:
        run, plan, method = self.run, self.plan, self.method
        problems = explain_findings(method, self.density, run.findings, run.modes_started_in)
        if run.signals.diverged:
            where = run.first_divergence, run.stiffness, int(run.signals.diverged)
            problems.insert(0, explain_divergence(method, *where))
        samples, draws = self._samples(), run.draws()
        diagnosis = diagnose_arrays(
            samples,
            bias=bias,
            problems=[*more_problems, *self.density.sites.doubts, *problems],
            target_ess=None if plan.num_samples else plan.target_ess,
            deterministic=self.density.sites.deterministic,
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
        }
        if method.has_momentum:
            settings["friction"] = float(run.tuning.friction)
        if not method.unadjusted:
            settings["acceptance_rate"] = float(run.signals.per_step().acceptance)
        if run.tuning.anchor is not None:
            settings["batch_size"] = len(run.tuning.anchor.rows)
        exact = run.tuning.anchor is None
        return Posterior(
            samples=samples,
            diagnosis=diagnosis,
            gradient_evaluations=(
                run.earlier_gradients + run.sampling_gradients + bias.gradient_evaluations
            ),
            sample_stats={"diverging": draws.diverging.T}
            | ({"lp": -draws.energy.T} if exact else {}),
            settings=settings,
            density=self.density,
            positions=draws.position.swapaxes(0, 1),
            gradients=-draws.gradient.swapaxes(0, 1) if exact else None,
        )

    def _save(self, *, now: bool = False) -> None:
        if self.checkpoint is not None:
            self.checkpoint.save(self.run, now=now)
