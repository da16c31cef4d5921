"""Run any other NumPyro kernel, such as NUTS, to the same target and the same verdict."""

from typing import Any

import jax
import numpy as np
from numpyro.infer import AIES, ESS, HMC, MCMC, Gibbs, init_to_uniform
from tqdm import tqdm

from langevin_ppl.density import BatchedPotential, LogDensity, Randomness, site_values
from langevin_ppl.density.seeds import key_of
from langevin_ppl.density.values import unconstrained_values
from langevin_ppl.diagnostics.screening import smallest_ess
from langevin_ppl.errors import InputError
from langevin_ppl.inference.assembly import assemble_verdict, numpyro_evidence
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.running.devices import require_agreement
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.progress import show
from langevin_ppl.samplers.adaptation import initial_positions
from langevin_ppl.samplers.adaptation.tuner import finite_positions
from langevin_ppl.samplers.advice import Advisor
from langevin_ppl.samplers.audit.findings import unvisited_regions

_USUAL_STEPS = 1000
# One of NUTS's steps costs up to 1,023 gradients, so it gets a smaller share of the budget.
_BUDGET_SHARE = 1 / 25


def sample_numpyro_kernel(kernel: Any, density: LogDensity, plan: Plan, bar: tqdm) -> Posterior:
    """Chunks of equal length continue one `MCMC`, whose unconstrained draws are replayed here."""
    if isinstance(kernel, Gibbs) or hasattr(kernel, "inner_kernel"):
        # Their state mixes constrained and unconstrained values, which would be replayed wrongly.
        raise InputError(
            f"sampler gave a {type(kernel).__name__}, and composite kernels cannot be used here. "
            "Run it with numpyro.infer.MCMC, and pass the run to diagnose."
        )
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
    counts_steps = isinstance(kernel, HMC)
    mcmc = MCMC(
        kernel,
        num_warmup=warmup,
        num_samples=length,
        num_chains=plan.num_chains,
        chain_method="vectorized" if counts_steps or is_ensemble else "sequential",
        postprocess_fn=lambda z: z,
        progress_bar=False,
    )
    fields = ("num_steps", "potential_energy", "energy") if counts_steps else ()
    key, interrupted = key_of(plan.seed), False
    chunks: list[dict[str, np.ndarray]] = []

    def run(index: int, action: Any, **options: Any) -> dict[str, np.ndarray]:
        arguments = (jax.random.fold_in(key, index), *density.model_args)
        action(*arguments, extra_fields=fields, **options, **density.model_kwargs)
        draws = mcmc.get_samples(group_by_chain=True)
        free = {name: draws[name] for name in density.layout.names}
        batch_shape = next(iter(free.values())).shape[:2]
        extra = jax.device_get(mcmc.get_extra_fields(group_by_chain=True))
        return {**extra, "position": density.layout.flatten(free, batch_shape)}

    def kept(name: str) -> np.ndarray:
        joined = np.concatenate([chunk[name] for chunk in chunks], axis=1)
        return joined[:, plan.thinning - 1 :: plan.thinning]

    warming = run(0, mcmc.warmup, collect_warmup=True) if warmup else {}
    budget = plan.max_steps or plan.budget * _BUDGET_SHARE
    try:
        while True:
            chunks.append(run(len(chunks) + 1, mcmc.run))
            mcmc.post_warmup_state, steps = mcmc.last_state, len(chunks) * length
            ess = smallest_ess(site_values(density, kept("position")))
            goal = plan.next_goal(steps, ess)
            show(bar, "sampling", steps, goal)
            if goal <= steps or steps + length > budget:
                break
    except KeyboardInterrupt:
        if not chunks:
            raise
        interrupted = True

    samples = site_values(density, kept("position"))
    diverged = [chunk["diverging"] for chunk in chunks if "diverging" in chunk]
    name, taken, potential = (
        type(kernel).__name__.lower(),
        len(chunks) * length,
        BatchedPotential(density),
    )
    with np.errstate(all="ignore"):
        audited = list(unvisited_regions(potential, kept("position").swapaxes(0, 1)))
    ending = "" if interrupted else plan.ending(taken, ess, spent=taken + length > budget)
    advise = Advisor(density=density, sampler=name, ending=ending)
    flags = np.concatenate(diverged, axis=1) if diverged else None
    evidence = numpyro_evidence(kernel, advise, flags, audited)
    diagnosis = assemble_verdict(
        samples,
        density.sites,
        evidence,
        target_ess=plan.promised_ess,
        interrupted=interrupted,
        unconstrained=unconstrained_values(density, kept("position"), samples),
    )
    spent = [_gradients(chunk) for chunk in chunks]
    stats = {"diverging": kept("diverging")} if diverged else {}
    return Posterior(
        samples=samples,
        diagnosis=diagnosis,
        gradient_evaluations=sum(spent)
        + potential.evaluations
        + (_gradients(warming) if warming else 0),
        sample_stats=stats
        | ({"lp": -kept("potential_energy"), "energy": kept("energy")} if counts_steps else {}),
        settings={
            "sampler": name,
            **plan.settings(),
            "num_warmup": warmup,
            "steps_per_chain": taken,
            "sampling_gradient_evaluations": sum(spent),
            "precision": str(density.dtype),
        },
        density=density,
        positions=kept("position"),
    )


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
