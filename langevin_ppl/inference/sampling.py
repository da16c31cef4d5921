"""`sample_posterior`: from a model to draws with a verdict."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

from numpyro.infer import NUTS
from numpyro.infer.mcmc import MCMCKernel

from langevin_ppl._compat.jax_internals import is_traced
from langevin_ppl.density import LogDensity
from langevin_ppl.density.replay import WholeData
from langevin_ppl.density.rounding import widening
from langevin_ppl.density.seeds import require_seed
from langevin_ppl.errors import InputError, optional_count, require_count, require_positive
from langevin_ppl.inference.ladder import climb
from langevin_ppl.inference.results.posterior import Posterior, warned_if_doubted
from langevin_ppl.inference.running.checkpoint import Checkpoint
from langevin_ppl.inference.running.devices import chain_mesh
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
    model: Callable[..., Any],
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
        num_samples: Steps a chain, in place of `target_ess`.
        target_ess: The bulk and tail effective sample size that every scalar must reach.
        thinning: Keep every so many steps. On the way to `target_ess` slow chains are thinned
            further, and `settings["thinning"]` gives the final factor.
        seed: An integer of 0 or more, or a JAX key.
        progress_bar: By default shown in a terminal or notebook.
        max_steps: The gradients that a chain may take in tuning, checks and all attempts together.
            Tuning gets half at most, unless that is under 1,000. By default all chains together
            get 500 for each effective draw asked for.
        checkpoint: A file to save progress in. If it exists, the run resumes from it, also to
            a larger `target_ess`, `num_samples` or `max_steps`.
        chain_devices: JAX devices to spread the chains over.
        init_strategy: One of NumPyro's, for where the search for the posterior starts.
        reparameterize: False keeps the model's own coordinates, as it does for `Langevin`.
        forward_mode_differentiation: As for `NUTS`. A `lax.while_loop` gets it in any case.
        unknown: Any other keyword is refused, with its equivalent.

    >>> import numpyro, numpyro.distributions as dist
    >>> posterior = sample_posterior(lambda: numpyro.sample("x", dist.Normal(3.0, 0.1)))
    >>> posterior.diagnosis.ok, round(float(posterior.samples["x"].mean()), 1)
    (True, 3.0)
    """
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
    )
    options = {} if init_strategy is None else {"init_strategy": init_strategy}

    def run() -> Posterior:
        kernel = _kernel_for(sampler, model, **options)
        density = LogDensity(
            # A sampler may wrap the model, as with a reparameterisation.
            getattr(kernel, "model", None) or model,
            *model_args,
            model_kwargs=model_kwargs,
            jacobian=True,
            forward_mode_differentiation=forward_mode_differentiation
            or (isinstance(kernel, LangevinKernel) and kernel.method.forward_mode),
        )
        if density.forward_mode_differentiation and isinstance(sampler, str):
            kernel = _kernel_for(sampler, model, **options, forward_mode_differentiation=True)
        require_affordable(plan, density, keeps_every_step=not isinstance(kernel, LangevinKernel))
        with sampling_bar(progress_bar) as bar:
            if isinstance(kernel, LangevinKernel):
                mesh = chain_mesh(chain_devices, plan.num_chains, density)
                method = kernel.method.for_sample_posterior()
                if not may_reparameterize(reparameterize):
                    method = replace(method, reparameterize=False)
                saved = Checkpoint(checkpoint, density, method, plan) if checkpoint else None
                return climb(Job(method, density, plan, mesh, sampler is None), None, saved, bar)
            if checkpoint is not None or chain_devices is not None:
                raise InputError(
                    f"checkpoint and chain_devices do not work with {type(kernel).__name__}. Leave "
                    'them out, or use Langevin, ULA, MALA, SGLD or sampler="exact", which is NUTS '
                    "with their tuning."
                )
            return sample_numpyro_kernel(kernel, density, plan, bar)

    return warned_if_doubted(widening(run))


def reads_batches(sampler: Sampler) -> bool:
    """Whether this sampler needs a model that can be run on some of its rows."""
    kernel = _kernel_for(sampler, lambda: None)
    return isinstance(kernel, LangevinKernel) and kernel.method.reads_batches


def _kernel_for(sampler: Sampler, model: Callable[..., Any], **options: Any) -> MCMCKernel:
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
