"""`sample_posterior`: from a model to draws with a verdict."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

from numpyro.infer import NUTS
from numpyro.infer.mcmc import MCMCKernel

from langevin_ppl._compat.jax_internals import is_traced
from langevin_ppl.density import LogDensity
from langevin_ppl.density.bare import BareModel
from langevin_ppl.density.inspection import NotEnumerable
from langevin_ppl.density.replay import WholeData
from langevin_ppl.density.rounding import widening
from langevin_ppl.density.seeds import require_seed
from langevin_ppl.diagnostics.diagnosis import chosen_sites
from langevin_ppl.errors import InputError, optional_count, require_count, require_positive
from langevin_ppl.inference.ladder import climb, start_after
from langevin_ppl.inference.results.posterior import Posterior, warned_if_doubted
from langevin_ppl.inference.running.checkpoint import Checkpoint
from langevin_ppl.inference.running.devices import chain_mesh
from langevin_ppl.inference.running.gibbs import sample_by_gibbs
from langevin_ppl.inference.running.job import Job
from langevin_ppl.inference.running.limits import require_affordable
from langevin_ppl.inference.running.numpyro_kernels import sample_numpyro_kernel
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.progress import sampling_bar
from langevin_ppl.samplers import MALA, SGLD, ULA, Langevin
from langevin_ppl.samplers.kernels import may_reparameterize, require_strategy, tuned_nuts
from langevin_ppl.samplers.keywords import refuse_keywords
from langevin_ppl.samplers.mcmc.kernel import LangevinKernel

Sampler = str | Callable[[Callable[..., Any]], MCMCKernel] | None
SAMPLERS: dict[str, Callable[..., MCMCKernel]] = {
    "langevin": Langevin,
    "ula": ULA,
    "mala": MALA,
    "sgld": SGLD,
    "exact": tuned_nuts,
    "nuts": lambda model, **options: NUTS(WholeData(model), **options),
}
_KERNEL_OPTIONS = set(signature(Langevin).parameters) - {"model", "potential_fn", "unknown"}


def sample_posterior(
    model: Callable[..., Any] | None = None,
    *model_args: Any,
    model_kwargs: Mapping[str, Any] | None = None,
    sampler: Sampler = None,
    num_chains: int = 4,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    target_ess: float = 1000,
    thinning: int = 1,
    seed: Any = 0,
    progress_bar: bool | None = None,
    max_steps: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    chain_devices: Sequence[Any] | None = None,
    init_strategy: Callable[..., Any] | None = None,
    reparameterize: bool | None = None,
    forward_mode_differentiation: bool = False,
    max_seconds: float | None = None,
    var_names: str | Sequence[str] | None = None,
    warm_start: Posterior | None = None,
    potential_fn: Callable[[Any], Any] | None = None,
    init_params: Any = None,
    **unknown: Any,
) -> Posterior:
    """Sample until the draws are good enough, and warn with the reasons if they are not.

    A run that falls short gets the cheapest remedy that fits: more draws, the accept test or, if
    no sampler is named, NUTS or jumps between modes. A note says what was done. Ctrl-C
    returns the draws so far. The same seed gives the same draws.

    Args:
        model: A NumPyro model. `model_args` and `model_kwargs` are passed to it.
        sampler: "langevin", "ula", "mala", "sgld", "exact" (NUTS with Langevin's tuning), "nuts"
            (NumPyro's own), or a function from a model to a kernel, such as
            `lambda model: ULA(model, step_size=0.01)`. By default Langevin begins.
        num_chains: How many chains run side by side.
        num_warmup: Steps to discard after tuning. By default none, or 1,000 for a fixed step.
        num_samples: Draws a chain, before any thinning, in place of `target_ess`.
        target_ess: The bulk and tail effective sample size that every scalar must reach.
        thinning: Keep every so many steps. On the way to `target_ess` slow chains are thinned
            further, and `settings["thinning"]` gives the final factor.
        seed: An integer of 0 or more, or a JAX key.
        progress_bar: By default shown in a terminal or notebook.
        max_steps: The gradients that a chain may take in tuning, checks and all attempts together.
            Tuning gets half at most, unless that is under 1,000. By default all chains together
            get 500 for each effective draw asked for, and more above ten dimensions.
        checkpoint: A file to save progress in. If it exists, the run resumes from it, also to
            a larger `target_ess`, `num_samples` or `max_steps`.
        chain_devices: JAX devices to spread the chains over.
        init_strategy: One of NumPyro's, for where the search for the posterior starts.
        reparameterize: False keeps the model's own coordinates, as it does for `Langevin`.
        forward_mode_differentiation: As for `NUTS`. A `lax.while_loop` gets it in any case.
        max_seconds: End by then with the draws so far and their verdict. Tuning gets half of it.
        var_names: The sites whose draws are kept. The verdict adds the slowest of the rest.
        warm_start: An earlier result of the same model, whose tuning is the start of this one's.
            If the posterior has moved far since, tuning begins afresh.
        potential_fn: In place of a model, minus the log density of a pytree like `init_params`.
        init_params: One point at which `potential_fn` is finite.
        unknown: Any other keyword is refused, with its equivalent.

    >>> import numpyro, numpyro.distributions as dist
    >>> posterior = sample_posterior(lambda: numpyro.sample("x", dist.Normal(3.0, 0.1)))
    >>> posterior.diagnosis.ok, round(float(posterior.samples["x"].mean()), 1)
    (True, 3.0)
    """
    began = time.monotonic()
    how_to_pass = "pass it as model_kwargs={{{0!r}: ...}}"
    refuse_keywords(sample_posterior, unknown, model, how_to_pass, _KERNEL_OPTIONS)
    if is_traced(model_args, dict(model_kwargs or {}), seed):
        raise InputError(
            "sample_posterior was called inside jit or vmap, but it looks at its draws as it goes. "
            "For many data sets use sample_many(model, datasets), or trace MCMC(Langevin(model))."
        )
    thinning = require_count("thinning", thinning)
    plan = Plan(
        num_chains=require_count("num_chains", num_chains),
        num_warmup=optional_count("num_warmup", num_warmup, 0),
        num_samples=optional_count("num_samples", num_samples, thinning),
        target_ess=require_positive("target_ess", target_ess),
        thinning=thinning,
        max_steps=optional_count("max_steps", max_steps, thinning),
        seed=require_seed(seed),
        max_seconds=None if max_seconds is None else require_positive("max_seconds", max_seconds),
    )
    if potential_fn is not None or init_params is not None:
        model = _bare_model(model, potential_fn, init_params)
        init_strategy = init_strategy or (None if callable(sampler) else model.init_strategy)
    options = {} if init_strategy is None else {"init_strategy": init_strategy}

    def run() -> Posterior:
        kernel = kernel_for(sampler, model, **options)
        density = LogDensity(
            # A sampler may wrap the model, as with a reparameterisation.
            getattr(kernel, "model", None) or model,  # type: ignore[arg-type]
            *model_args,
            model_kwargs=model_kwargs,
            jacobian=True,
            forward_mode_differentiation=forward_mode_differentiation
            or (isinstance(kernel, LangevinKernel) and kernel.method.forward_mode),
        )
        if density.forward_mode_differentiation and isinstance(sampler, str):
            kernel = kernel_for(sampler, model, **options, forward_mode_differentiation=True)
        kept = None
        if var_names is not None:
            kept = tuple(chosen_sites(dict.fromkeys(density.sites.reported), var_names))
        if not isinstance(kernel, LangevinKernel):
            ours = {"checkpoint": checkpoint, "chain_devices": chain_devices}
            _refuse_for(kernel, ours | {"max_seconds": max_seconds, "warm_start": warm_start})
            return sample_numpyro_kernel(kernel, density, plan, kept, progress_bar)
        method = kernel.method.for_sample_posterior()
        if not may_reparameterize(reparameterize):
            method = replace(method, reparameterize=False)
        mesh = chain_mesh(chain_devices, plan.num_chains, density)
        deadline = began + (plan.max_seconds or math.inf)
        job = Job(method, density, plan, mesh, sampler is None, kept=kept, deadline=deadline)
        if warm_start is not None:
            job = replace(job, start=start_after(warm_start, job))
        return run_job(job, checkpoint, progress_bar)

    def run_any() -> Posterior:
        try:
            return run()
        except NotEnumerable as error:
            cause = error
        if any(x is not None for x in (checkpoint, chain_devices, warm_start)):
            raise InputError(f"{cause.reason} Leave out checkpoint, chain_devices and warm_start.")
        forward = forward_mode_differentiation and not callable(sampler)
        own = options | ({"forward_mode_differentiation": True} if forward else {})
        kernel, deadline = kernel_for(sampler, model, **own), began + (max_seconds or math.inf)
        with sampling_bar(progress_bar) as bar:
            arguments = model_args, model_kwargs
            return sample_by_gibbs(cause, kernel, *arguments, plan, var_names, deadline, bar)

    return warned_if_doubted(widening(run_any))


def run_job(job: Job, checkpoint: str | os.PathLike[str] | None, shown: bool | None) -> Posterior:
    """Sample, with a progress bar if it is to be `shown`, and do not warn of the verdict."""
    job = replace(job, plan=replace(job.plan, dimension=job.density.dimension))
    require_affordable(job.plan, job.density, keeps_every_step=False)
    saved = Checkpoint(checkpoint, job.density, job.method, job.plan) if checkpoint else None
    with sampling_bar(shown) as bar:
        return climb(job, None, saved, bar)


def _bare_model(model: Any, potential_fn: Any, init_params: Any) -> BareModel:
    if model is not None and potential_fn is None:
        raise InputError(
            "init_params goes with a potential_fn. For a model, give constrained values as "
            "init_strategy=init_to_value(values=...)."
        )
    if model is not None or not callable(potential_fn) or init_params is None:
        raise InputError(
            f"sample_posterior got model={model!r}, potential_fn={potential_fn!r} and init_params="
            f"{init_params!r}. Give a model, or else a function and a point at which it is finite."
        )
    return BareModel(potential_fn, init_params)


def _refuse_for(kernel: MCMCKernel, options: Mapping[str, Any]) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(
            f"{' and '.join(given)} cannot be used with {type(kernel).__name__}. Use Langevin, "
            'ULA, MALA, SGLD or sampler="exact", which is NUTS with their tuning.'
        )


def reads_batches(sampler: Sampler) -> bool:
    """Whether this sampler needs a model that can be run on some of its rows."""
    kernel = kernel_for(sampler, lambda: None)
    return isinstance(kernel, LangevinKernel) and kernel.method.reads_batches


def kernel_for(sampler: Sampler, model: Any, **options: Any) -> MCMCKernel:
    if not callable(model):
        raise InputError(f"model={model!r} is not callable. Pass the model function itself.")
    chosen = "langevin" if sampler is None else sampler
    make = SAMPLERS.get(chosen.lower()) if isinstance(chosen, str) else chosen
    if options and callable(chosen):
        raise InputError(
            "init_strategy was given beside a function as sampler. Give it to the kernel, as in "
            "`sampler=lambda model: MALA(model, init_strategy=...)`."
        )
    if "init_strategy" in options:
        require_strategy(options["init_strategy"])
    kernel = make(model, **options) if callable(make) else None
    if not isinstance(kernel, MCMCKernel):
        raise InputError(
            f"sampler={sampler!r} is unknown. Give one of {list(SAMPLERS)}, or a function from a "
            "model to a kernel, such as `lambda model: ULA(model, step_size=0.01)`."
        )
    return kernel
