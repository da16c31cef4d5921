"""Run any other NumPyro kernel, such as NUTS, to the same target and the same verdict."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numpyro.infer import AIES, ESS, HMC, MCMC, Gibbs, init_to_uniform
from tqdm import tqdm

from langevin_ppl.density import BatchedPotential, LogDensity, Randomness, site_values
from langevin_ppl.density.rounding import require_data_held
from langevin_ppl.density.seeds import key_of
from langevin_ppl.diagnostics.screening import smallest_ess
from langevin_ppl.errors import InputError
from langevin_ppl.inference.assembly import assemble_verdict, numpyro_evidence
from langevin_ppl.inference.results.posterior import Lengths, Posterior
from langevin_ppl.inference.running.devices import require_agreement
from langevin_ppl.inference.running.kept import Judged, needed_sites, only
from langevin_ppl.inference.running.limits import require_affordable
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.progress import sampling_bar, show
from langevin_ppl.samplers.adaptation import initial_positions
from langevin_ppl.samplers.adaptation.tuner import finite_positions
from langevin_ppl.samplers.advice import Advisor
from langevin_ppl.samplers.audit.ends import cut_ends
from langevin_ppl.samplers.audit.findings import unvisited_regions

_USUAL_STEPS = 1000
_HMC_FIELDS = ("num_steps", "potential_energy", "energy")
# One of NUTS's steps costs up to 1,023 gradients, so it gets a smaller share of the budget.
_BUDGET_SHARE = 1 / 25


def sample_numpyro_kernel(
    kernel: Any, density: LogDensity, plan: Plan, kept: tuple[str, ...] | None, shown: bool | None
) -> Posterior:
    """Chunks of equal length continue one `MCMC`, whose unconstrained draws are replayed here."""
    if isinstance(kernel, Gibbs) or hasattr(kernel, "inner_kernel"):
        # Their state mixes constrained and unconstrained values, which would be replayed wrongly.
        raise InputError(
            f"sampler gave a {type(kernel).__name__}, and composite kernels cannot be used here. "
            "Run it with numpyro.infer.MCMC, and pass the run to diagnose."
        )
    require_affordable(plan, density, keeps_every_step=True)
    is_ensemble = isinstance(kernel, AIES | ESS)
    if is_ensemble:
        _require_walkers(type(kernel).__name__, plan.num_chains, density.dimension)
    require_agreement(plan, density, None, -1, type(kernel).__name__)
    # NumPyro's own failure to start does not name the site.
    initial = initial_positions(density, init_to_uniform, plan.num_chains, Randomness(0))
    potential = BatchedPotential(density)
    finite_positions(potential, initial, Randomness(1))
    warmup = _USUAL_STEPS if plan.num_warmup is None else plan.num_warmup
    length = plan.num_samples or min(_USUAL_STEPS * plan.thinning, plan.budget)
    mcmc = MCMC(
        kernel,
        num_warmup=warmup,
        num_samples=length,
        num_chains=plan.num_chains,
        chain_method="vectorized" if isinstance(kernel, HMC) or is_ensemble else "sequential",
        postprocess_fn=lambda z: z,
        progress_bar=False,
    )
    run = _Run(mcmc, density, plan, kept)
    if warmup:
        warming = run.chunk(0, mcmc.warmup, collect_warmup=True)
        run = replace(run, state=mcmc.post_warmup_state, warmup_gradients=_gradients(warming))
    with sampling_bar(shown) as bar:
        return run.sample(bar)


@dataclass(frozen=True)
class _Run:
    """The chunks so far and the `state` after them. Called, it goes on under a longer plan."""

    mcmc: MCMC
    density: LogDensity
    plan: Plan
    kept_sites: tuple[str, ...] | None
    state: Any = None
    chunks: tuple[dict[str, np.ndarray], ...] = ()
    warmup_gradients: int = 0
    # The steps that count. Those after them, in the last chunk, wait for a longer run.
    steps: int = 0

    def __call__(self, lengths: Lengths, bar: tqdm) -> Posterior:
        plan = self.plan.extended(self.steps, self.steps, *lengths)
        if plan.max_steps and lengths[2] is None:
            whole = replace(plan, max_steps=None).budget * _BUDGET_SHARE
            plan = replace(plan, max_steps=self.steps + math.ceil(whole))
        with self.density.precision():
            require_affordable(plan, self.density, keeps_every_step=True)
            return replace(self, plan=plan).sample(bar)

    def sample(self, bar: tqdm) -> Posterior:
        run, plan, length = self, self.plan, self.mcmc.num_samples
        budget = plan.max_steps or plan.budget * _BUDGET_SHARE
        try:
            while True:
                taken = len(run.chunks) * length
                run = replace(run, steps=min(taken, plan.num_samples or taken))
                if run.chunks:
                    goal = plan.num_samples or plan.next_goal(taken, run.ess())
                    show(bar, "sampling", run.steps, goal)
                    spent = plan.num_samples is None and taken + length > budget
                    if goal <= taken or spent:
                        return run.posterior(spent=spent)
                self.mcmc.post_warmup_state = run.state
                chunk = run.chunk(len(run.chunks) + 1, self.mcmc.run)
                run = replace(run, state=self.mcmc.last_state, chunks=(*run.chunks, chunk))
        except KeyboardInterrupt:
            if not run.steps:
                raise
            return run.posterior(interrupted=True)

    def chunk(self, index: int, action: Any, **options: Any) -> dict[str, np.ndarray]:
        mcmc, density = self.mcmc, self.density
        fields = _HMC_FIELDS if isinstance(mcmc.sampler, HMC) else ()
        arguments = (jax.random.fold_in(key_of(self.plan.seed), index), *density.model_args)
        action(*arguments, extra_fields=fields, **options, **density.model_kwargs)
        draws = mcmc.get_samples(group_by_chain=True)
        free = {name: draws[name] for name in density.layout.names}
        batch_shape = next(iter(free.values())).shape[:2]
        extra = jax.device_get(mcmc.get_extra_fields(group_by_chain=True))
        return {**extra, "position": density.layout.flatten(free, batch_shape)}

    def joined(self, name: str) -> np.ndarray:
        return np.concatenate([chunk[name] for chunk in self.chunks], axis=1)[:, : self.steps]

    def kept(self, name: str) -> np.ndarray:
        return self.joined(name)[:, self.plan.thinning - 1 :: self.plan.thinning]

    def ess(self) -> float:
        return smallest_ess(self.judged().samples)

    def judged(self) -> Judged:
        sites, kept = self.density.sites, self.kept_sites
        values = site_values(self.density, self.kept("position"), needed_sites(sites, kept))
        return Judged.of(values, sites, kept)

    def posterior(self, *, spent: bool = False, interrupted: bool = False) -> Posterior:
        kernel, density, plan, fields = self.mcmc.sampler, self.density, self.plan, self.chunks[0]
        positions, potential = self.kept("position"), BatchedPotential(density)
        judged, name = self.judged(), type(kernel).__name__.lower()
        samples = judged.samples
        with np.errstate(all="ignore"):
            potential.evaluations += require_data_held(
                density, positions[:, -4:].reshape(-1, density.dimension)
            )
            audited = list(cut_ends(potential, positions))
            audited = audited or list(unvisited_regions(potential, positions.swapaxes(0, 1)))
        ess = smallest_ess(samples)
        ending = "" if interrupted else plan.ending(self.steps, ess, spent=spent, resumable=True)
        advise = Advisor(density=density, sampler=name, ending=ending)
        flags = self.joined("diverging") if "diverging" in fields else None
        diagnosis = assemble_verdict(
            samples,
            judged.sites,
            numpyro_evidence(kernel, advise, flags, audited),
            target_ess=plan.promised_ess,
            interrupted=interrupted,
            unconstrained=judged.unconstrained(density, positions),
        )
        gradients = sum(map(_gradients, self.chunks))
        stats = {stat: self.kept(stat) for stat in fields if stat in ("diverging", "energy")}
        if "potential_energy" in fields:
            stats["lp"] = -self.kept("potential_energy")
        posterior = Posterior(
            samples=samples,
            diagnosis=diagnosis,
            gradient_evaluations=self.warmup_gradients + gradients + potential.evaluations,
            sample_stats=stats,
            settings={
                "sampler": name,
                **plan.settings(),
                "num_warmup": self.mcmc.num_warmup,
                "steps_per_chain": self.steps,
                "remedies": [],
                "sampling_gradient_evaluations": gradients,
                "precision": str(density.dtype),
            },
            density=density,
            positions=positions,
            _continuation=self,
        )
        return only(posterior, self.kept_sites)


def _require_walkers(name: str, num_chains: int, dimension: int) -> None:
    """Each half of an ensemble moves along differences within the other half."""
    fewest = max(2 * dimension, 4)
    if num_chains % 2 or num_chains < fewest:
        raise InputError(
            f"num_chains={num_chains} does not suit {name}, whose chains move as an ensemble. For "
            f"{dimension} parameters give an even number of {fewest} or more."
        )


def _gradients(chunk: dict[str, np.ndarray]) -> int:
    """A kernel that does not count its gradients is taken to spend one a step."""
    return int(chunk["num_steps"].sum()) if "num_steps" in chunk else chunk["position"][..., 0].size
