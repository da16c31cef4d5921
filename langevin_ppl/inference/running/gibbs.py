"""Sample discrete sites that cannot be summed out, as a block of NumPyro's `Gibbs` beside ours."""

import math
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer import CustomGibbs, Gibbs
from tqdm import tqdm

from langevin_ppl.density import BatchedPotential, LogDensity, Randomness
from langevin_ppl.density.batching import for_each, one_blas_thread
from langevin_ppl.density.inspection import NotEnumerable, tracing_explained
from langevin_ppl.density.log_density import own_arguments
from langevin_ppl.density.replay import WholeData, is_latent
from langevin_ppl.density.rounding import NeedsFloat64
from langevin_ppl.density.seeds import key_of
from langevin_ppl.density.values import named_arrays
from langevin_ppl.diagnostics import Bias, Problem
from langevin_ppl.diagnostics.checks import divergences
from langevin_ppl.diagnostics.diagnosis import chosen_sites
from langevin_ppl.diagnostics.problem import listed
from langevin_ppl.diagnostics.screening import smallest_ess
from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.inference.assembly import Evidence, assemble_verdict
from langevin_ppl.inference.results.posterior import Lengths, Posterior
from langevin_ppl.inference.running.kept import only
from langevin_ppl.inference.running.limits import require_affordable
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.inference.running.remedies import MOST_DOUBLINGS, reason_to_double
from langevin_ppl.inference.running.run import Remedy
from langevin_ppl.inference.running.wording import remedy_note
from langevin_ppl.optimize.modes.survey import Survey
from langevin_ppl.progress import show
from langevin_ppl.samplers.adaptation import TuningReport, initial_positions
from langevin_ppl.samplers.advice import Advisor
from langevin_ppl.samplers.mcmc.kernel import LangevinKernel
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.problems import precision_problems
from langevin_ppl.samplers.steps.integer_steps import Values, sweep

_WARMUP, _CHUNK = 1000, 100
_STARTS, _MENDING_SWEEPS = 10, 200
_EXACT = Bias("exact", "Both blocks have an accept test, so there is no step-size bias.", 0, 0)
_NON_CENTRED = "A Gibbs run is not reparameterised, so write any hierarchy in non-centred form."
_HELD_FAST = (
    "The other sites hold its state fast. Give the site a plate, so that it is summed out, or keep "
    "it out of their priors: write x = mean[z] + noise."
)


class _Given(LogDensity):
    """The density of the continuous sites at some `states`. Its `model` is the user's own."""

    def __init__(self, states: Values, *arguments: Any, **options: Any) -> None:
        self.states = dict(states)
        super().__init__(*arguments, **options)

    def _bound_model(self) -> Any:
        return handlers.condition(super()._bound_model, self.states)()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"states": self.states}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.states = state.pop("states")
        super().__setstate__(state)


def sample_by_gibbs(
    cause: NotEnumerable,
    kernel: Any,
    model_args: tuple[Any, ...],
    model_kwargs: Mapping[str, Any] | None,
    plan: Plan,
    var_names: str | Sequence[str] | None,
    deadline: float,
    bar: tqdm,
) -> Posterior:
    """`kernel` moves the continuous sites. `cause` says why the others were not summed out."""
    method = kernel.method if isinstance(kernel, LangevinKernel) else None
    if method is None or not method.has_test or method.is_nuts:
        raise InputError(
            f"{cause.reason} Such a site is sampled beside Langevin or MALA with the accept test "
            "on, so leave sampler out."
        )
    model_args, model_kwargs = own_arguments(model_args, model_kwargs)
    model = WholeData(partial(kernel.model, *model_args, **model_kwargs))
    # Gibbs leaves a site that is marked for enumeration to the other blocks.
    model = handlers.infer_config(model, lambda _: {"enumerate": None})
    keys = jax.random.split(key_of(plan.seed), (2, plan.num_chains))
    with tracing_explained():
        start = jax.jit(partial(_start, model, method.init_strategy))
        starts = [_usable(start, key) for key in keys[0]]
    states, names = starts[0][0], sorted(starts[0][0])
    options = {"model_kwargs": model_kwargs, "jacobian": True}
    density = _Given(states, kernel.model, *model_args, **options)
    require_affordable(plan, density, keeps_every_step=False)
    starts = _in_each_mode(method, density, plan) or starts
    if len(starts) > 1:
        # A state that the continuous sites hold fast must show as chains that disagree.
        others = starts[-1][1]
        starts[-1] = jax.jit(partial(sweep, model))(keys[0, -1], states, others, True)[0], others
    sites = dict.fromkeys((*states, *density.sites.reported))
    kept = None if var_names is None else tuple(chosen_sites(sites, var_names))

    def update(rng_key: jax.Array, gibbs_sites: Values, hmc_sites: Values) -> Any:
        return sweep(model, rng_key, gibbs_sites, hmc_sites)[0]

    block = LangevinKernel(model, None, method)
    # Ours goes first, so that each chain's continuous sites have suited its own states.
    gibbs = Gibbs([(block, list(density.sites.latent)), (CustomGibbs(update), names)])
    warmup = _WARMUP if plan.num_warmup is None else plan.num_warmup
    with warnings.catch_warnings(action="ignore", category=LangevinWarning):
        chains = [
            gibbs.init(key, warmup, discrete | continuous, (), {})
            for key, (discrete, continuous) in zip(keys[1], starts, strict=True)
        ]
    state = jax.tree.map(lambda *leaves: jnp.stack(leaves), *map(_silenced, chains))
    if density.dtype == np.float32 and _imprecise(density, state):
        raise NeedsFloat64
    note = f"{cause.reason} So {listed(names)} took Gibbs updates between the other sites' steps."
    advance = jax.jit(partial(_advance, gibbs))
    return _Run(advance, density, plan, method.name, note, kept, state, -warmup).sample(
        bar, deadline
    )


def _start(model: Any, strategy: Callable[..., Any], key: jax.Array) -> Any:
    """Discrete and continuous values, and how many terms have no density at them."""
    key, own = jax.random.split(key)
    trace = handlers.trace(
        handlers.substitute(handlers.seed(model, own), substitute_fn=strategy)
    ).get_trace()
    latent = {name: site for name, site in trace.items() if is_latent(site)}
    others = {k: x["value"] for k, x in latent.items() if not x["fn"].support.is_discrete}
    states = {k: jnp.asarray(x["value"], int) for k, x in latent.items() if k not in others}

    def mend(carry: Any) -> Any:
        return carry[0] + 1, *sweep(model, jax.random.fold_in(key, carry[0]), carry[1], others)

    _, states, faults = jax.lax.while_loop(
        lambda carry: (carry[0] < _MENDING_SWEEPS) & (carry[2] > 0), mend, (0, states, 1)
    )
    return states, others, faults


def _usable(start: Callable[[jax.Array], Any], key: jax.Array) -> tuple[Any, Any]:
    """If no start has a density, the block's `init` names the site at fault."""
    for each in jax.random.split(key, _STARTS):
        states, others, faults = start(each)
        if not faults:
            break
    return states, others


def _in_each_mode(method: Method, density: _Given, plan: Plan) -> list[tuple[Any, Any]]:
    """Starts dealt over the continuous sites' modes, if there are several, for R-hat to compare."""
    randomness, plain = Randomness(plan.seed), replace(method, reparameterize=False)
    initial = initial_positions(
        density, method.init_strategy, plan.num_chains, randomness.stream(0)
    )
    survey = Survey(density, randomness.stream(1), explores=not initial.pinned)
    with np.errstate(all="ignore"), one_blas_thread():
        start = plain.find_start(BatchedPotential(density), initial, randomness.stream(2), survey)
    found = map(density.constrain, start.position[: plan.num_chains] if start.num_modes > 1 else ())
    return [(density.states, {name: x[name] for name in density.sites.latent}) for x in found]


def _imprecise(density: LogDensity, chains: Any) -> list[Problem]:
    """What the tuning of any chain found against the precision."""
    reports = (TuningReport(*row) for row in np.asarray(chains.block_states[0].report))
    found = (precision_problems(density, x, adjusted=True, in_gibbs=True) for x in reports)
    return next(filter(None, map(list, found)), [])


def _advised(problem: Problem, states: Values) -> Problem:
    is_held = problem.code == "stuck" and not states.keys().isdisjoint(problem.sites)
    return replace(problem, remedy=_HELD_FAST) if is_held else problem


def _silenced(state: Any) -> Any:
    """The verdict reports divergences, so the block need not."""
    own, discrete = state.block_states
    own = own._replace(divergence=own.divergence._replace(reported=np.True_))
    return state._replace(block_states=(own, discrete))


def _advance(gibbs: Gibbs, chains: Any) -> Any:
    def step(state: Any, _: None) -> Any:
        state = gibbs.sample(state, (), {})
        own = state.block_states[0]
        stats = {"diverging": own.diverging, "lp": -own.potential_energy, "cost": own.num_steps}
        return state, (gibbs.postprocess_fn((), {})(state.z), stats)

    return for_each(lambda state: jax.lax.scan(step, state, length=_CHUNK), chains)


@dataclass(frozen=True)
class _Run:
    """The chains after `taken` sweeps past warm-up. Called, it goes on under a longer plan."""

    advance: Callable[[Any], Any] | None
    density: _Given
    plan: Plan
    sampler: str
    note: str
    kept_sites: tuple[str, ...] | None
    state: Any
    taken: int
    chunks: tuple[Any, ...] = ()
    gradients: int = 0
    diverged: int = 0
    remedies: tuple[Remedy, ...] = ()

    def __call__(self, lengths: Lengths, bar: tqdm) -> Posterior:
        if self.advance is None:
            raise InputError(
                "A Gibbs run cannot go on once it has left its process. Sample again, with a "
                "larger target_ess."
            )
        plan = self.plan.extended(self.steps, self.gradients // self.plan.num_chains, *lengths)
        require_affordable(plan, self.density, keeps_every_step=False)
        with self.density.precision():
            return replace(self, plan=plan).sample(bar, math.inf)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"advance": None, "state": None, "chunks": ()}

    @property
    def steps(self) -> int:
        """Those that count. The rest of the last chunk waits for a longer run."""
        return min(self.taken, self.plan.num_samples or self.taken)

    @property
    def is_spent(self) -> bool:
        plan = self.plan
        return plan.num_samples is None and self.gradients >= plan.budget * plan.num_chains

    def sample(self, bar: tqdm, deadline: float) -> Posterior:
        run, plan, halfway = self, self.plan, (time.monotonic() + deadline) / 2
        goal = plan.num_samples or max(plan.first_goal(0.5), self.taken)
        try:
            while True:
                while run.taken < plan.thinning or (run.taken < goal and not run.is_spent):
                    if run.taken < 0 and time.monotonic() > halfway:
                        run = run.without_more_warmup()
                    if run.taken >= plan.thinning and time.monotonic() > deadline:
                        return run.posterior(late=True)
                    run = run.advanced()
                    show(bar, "sampling" if run.taken > 0 else "tuning", max(run.taken, 0), goal)
                limit = int(plan.budget / run.step_cost)
                goal = plan.next_goal(run.taken, smallest_ess(run.kept()[0]), limit)
                if goal > run.taken and not run.is_spent:
                    continue
                posterior = run.posterior()
                if not (cause := run.reason_to_double(posterior)):
                    return posterior
                goal = 2 * run.taken
                run = replace(run, remedies=(*run.remedies, Remedy("run_longer", cause)))
        except KeyboardInterrupt:
            if run.taken < plan.thinning:
                raise
            return run.posterior(interrupted=True)

    def reason_to_double(self, posterior: Posterior) -> str:
        plan, codes = self.plan, {finding.code for finding in posterior.diagnosis.findings}
        affords = plan.num_samples is None and not self.is_spent
        reached = smallest_ess(self.kept()[0]) >= plan.target_ess
        may_double = affords and reached and len(self.remedies) < MOST_DOUBLINGS
        return reason_to_double(codes - {"accidental_broadcast"}) if may_double else ""

    def without_more_warmup(self) -> "_Run":
        own, discrete = self.state.block_states
        state = self.state._replace(block_states=(own._replace(num_warmup=own.i), discrete))
        return replace(self, state=state, taken=0)

    @property
    def step_cost(self) -> float:
        return max(float(self.kept()[1]["cost"].mean()), 1.0)

    def advanced(self) -> "_Run":
        assert self.advance is not None
        state, drawn = self.advance(self.state)
        (values, stats), steps = jax.device_get(drawn), self.taken + np.arange(1, _CHUNK + 1)
        kept = (steps > 0) & (steps % self.plan.thinning == 0)
        order = (*self.density.states, *self.density.sites.reported)
        chunk = jax.tree.map(lambda leaf: leaf[:, kept], (values, stats))
        return replace(
            self,
            state=state,
            taken=self.taken + _CHUNK,
            chunks=(*self.chunks, (named_arrays(chunk[0], order), chunk[1])),
            gradients=self.gradients + int(stats["cost"].sum()),
            diverged=self.diverged + int(stats["diverging"][:, steps > 0].sum()),
        )

    def kept(self) -> list[dict[str, np.ndarray]]:
        """The draws by site, and their statistics."""
        count = self.steps // self.plan.thinning
        return [
            {name: np.concatenate([x[name] for x in parts], 1)[:, :count] for name in parts[0]}
            for parts in zip(*self.chunks, strict=True)
        ]

    def posterior(self, *, interrupted: bool = False, late: bool = False) -> Posterior:
        (samples, stats), plan, density = self.kept(), self.plan, self.density
        ess, cost = smallest_ess(samples), self.step_cost
        more = cost * self.steps * (plan.target_ess / max(ess, 1) - 1)
        needed = self.gradients / plan.num_chains + more
        ending = plan.ending(self.steps, ess, spent=self.is_spent, needed=needed, resumable=True)
        notes = [self.note, *remedy_note(self.remedies)]
        if late:
            notes.append(f"Time ran out at max_seconds={plan.max_seconds:g}.")
            ending = f"{notes[-1]} extend() goes on from here."
        tuning = self.state.block_states[0].adapt_state
        tested = bool(tuning.adjusted.all())
        flags = np.arange(plan.num_chains * self.taken) < self.diverged
        problems = [replace(x, remedy=_NON_CENTRED) for x in divergences(flags)]
        problems += _imprecise(density, self.state)
        # The other samplers take no such model, so none is offered.
        advise = Advisor(density=None, sampler="exact", ending="" if interrupted else ending)
        diagnosis = assemble_verdict(
            samples,
            replace(density.sites, latent=(*density.states, *density.sites.latent)),
            Evidence(_EXACT if tested else Bias(), problems, advise),
            target_ess=plan.promised_ess,
            interrupted=interrupted,
        )
        findings = tuple(_advised(x, density.states) for x in diagnosis.findings)
        whole = Posterior(
            samples=samples,
            diagnosis=replace(diagnosis, findings=findings, notes=(*notes, *diagnosis.notes)),
            gradient_evaluations=self.gradients,
            sample_stats={name: stats[name] for name in ("diverging", "lp")},
            settings={
                "sampler": self.sampler,
                **plan.settings(),
                "gibbs_sites": list(density.states),
                "adjusted": tested,
                "steps_per_chain": self.steps,
                "remedies": [remedy._asdict() for remedy in self.remedies],
                "sampling_gradient_evaluations": int(cost * self.steps * plan.num_chains),
                "precision": str(density.dtype),
            },
            density=density,
            _continuation=self,
        )
        posterior = only(whole, self.kept_sites)
        if dropped := [site for site in whole._latent() if site not in posterior.samples]:
            posterior.settings["not_kept"] = dropped
        return posterior
