"""The verdict on a run of NumPyro's `MCMC`, with any kernel."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from langevin_ppl._compat.numpyro_internals import model_arguments
from langevin_ppl.density import BatchedPotential, LogDensity
from langevin_ppl.density.batching import one_blas_thread
from langevin_ppl.density.inspection import Sites
from langevin_ppl.density.layout import Layout
from langevin_ppl.density.staging import Randomness, fetch
from langevin_ppl.diagnostics import Diagnosis
from langevin_ppl.diagnostics.diagnosis import chosen_sites
from langevin_ppl.diagnostics.screening import smallest_ess
from langevin_ppl.errors import InputError
from langevin_ppl.inference.assembly import (
    Evidence,
    RunSummary,
    assemble_verdict,
    numpyro_evidence,
    own_evidence,
)
from langevin_ppl.inference.bias.coupling import Measured, coupled_bias
from langevin_ppl.inference.modes.shares import audit_run
from langevin_ppl.samplers.adaptation import FEWEST_CHAINS, StepTotals, TuningReport, points_at
from langevin_ppl.samplers.adaptation.windows import run_window
from langevin_ppl.samplers.advice import Advisor
from langevin_ppl.samplers.audit import Sample
from langevin_ppl.samplers.mcmc.kernel import LangevinKernel
from langevin_ppl.samplers.steps import Chain

# The run for the audits is long enough to see the 5% tails.
_AUDITED_ESS, _FEWEST_STEPS, _MOST_STEPS = 600, 100, 4000
_MOST_ROWS, _MOST_NUMBERS = 4096, 2**22


def diagnose_mcmc(mcmc: Any, var_names: str | Sequence[str] | None) -> Diagnosis:
    state = mcmc.last_state
    has_gone_on = np.any(getattr(state, "i", 0) > mcmc.num_warmup)
    if state is None or (state is mcmc.post_warmup_state and not has_gone_on):
        raise InputError("This MCMC has no draws yet. Call mcmc.run(...) first.")
    # A kernel with a potential_fn draws any pytree, or a bare array.
    draws = mcmc.get_samples(group_by_chain=True)
    samples = dict(zip(Layout.of(draws).names, jax.tree.leaves(draws), strict=True))
    chosen = chosen_sites(samples, var_names)
    if isinstance(mcmc.sampler, LangevinKernel):
        with (
            jax.enable_x64(np.dtype(state.potential_energy.dtype) != np.float32),
            one_blas_thread(),
        ):
            return assemble_verdict(chosen, *_own_run(mcmc, smallest_ess(samples)))
    fields = mcmc.get_extra_fields(group_by_chain=True)
    flags = [np.asarray(values) for name, values in fields.items() if name.endswith("diverging")]
    advise = Advisor(
        density=_model_of(mcmc), sampler=type(mcmc.sampler).__name__.lower(), in_mcmc=True
    )
    evidence = numpyro_evidence(mcmc.sampler, advise, np.any(flags, axis=0) if flags else None)
    latent = getattr(state, mcmc.sampler.sample_field, None)
    names = Layout.of(latent if isinstance(latent, Mapping) else draws).names
    return assemble_verdict(chosen, Sites({}, latent=names, reported=tuple(samples)), evidence)


def _model_of(mcmc: Any) -> LogDensity | None:
    """The model, checked as from any entry point, unless only its own kernel can run it."""
    arguments, keywords = model_arguments(mcmc)
    model: Any = getattr(mcmc.sampler, "model", None)
    with warnings.catch_warnings(action="ignore"):
        try:
            LogDensity(model, *arguments, model_kwargs=keywords, check=False)
        except Exception:
            return None
        return LogDensity(model, *arguments, model_kwargs=keywords)


def _own_run(mcmc: Any, ess: float) -> tuple[Sites, Evidence]:
    state = fetch(mcmc.last_state._replace(rng_key=None))
    if state.i.ndim == 0:
        state = jax.tree.map(lambda leaf: leaf[None], state)
    # Chains that ran in turn were tuned apart. The one most at risk of bias stands for all.
    errors = np.nan_to_num(StepTotals(*state.totals.T).per_step().squared_error)
    worst = np.lexsort((errors, ~state.adapt_state.adjusted))[-1]
    chosen = jax.tree.map(lambda leaf: leaf[worst], state)
    method, tuning = mcmc.sampler.method, chosen.adapt_state
    density = mcmc.sampler.density(*model_arguments(mcmc), chosen.z)
    iterations, stiffnesses, _ = state.divergence
    first = np.where(iterations > 0, iterations, np.inf).argmin()
    run = RunSummary(
        points=state.chain.point,
        tuning=tuning,
        report=TuningReport(*chosen.report)._replace(num_modes=state.report[:, 0].max()),
        modes_started_in=len(set(state.mode_index.tolist())),
        totals=StepTotals(*state.totals.sum(0)),
        first_divergence=int(iterations[first]),
        stiffness=stiffnesses[first],
    )

    # `MCMC` keeps no gradients, and may keep only constrained draws. So the chains go on a little.
    randomness, count = Randomness(state.i), max(len(state.i), FEWEST_CHAINS)
    potential, starts = (
        BatchedPotential(density),
        run.points.position[np.arange(count) % len(state.i)],
    )
    chains = Chain.at(points_at(potential, starts, randomness.stream(0)))
    steps = math.ceil(mcmc.num_samples * len(state.i) * method.draw_steps(tuning) / count)
    watched = int(np.clip(_AUDITED_ESS * steps / max(ess, 1), _FEWEST_STEPS, _MOST_STEPS))
    rows, dynamics = (
        min(_MOST_ROWS, _MOST_NUMBERS // density.dimension),
        method.dynamics(density, tuning),
    )
    with np.errstate(all="ignore"):
        window = run_window(
            dynamics, potential, chains, tuning, watched, randomness.stream(2), rows
        )[1]
    audited = audit_run(
        method, potential, Sample(*window[:3]), tuning, chosen.labelling, whole_run=False
    )

    def measure() -> Measured:
        arguments = (chains, tuning, window.position, steps, ess, randomness.stream(1))
        return coupled_bias(method, density, dynamics, *arguments)

    # The totals cover every run since warm-up, and the draws only the last.
    total_ess = ess * (chosen.i - chosen.num_warmup) / mcmc.num_samples
    advise = Advisor(
        density=density,
        sampler=method.name,
        in_mcmc=True,
        num_modes=int(run.report.num_modes),
        may_jump=not (method.has_test or run.report.unweighed),
        reparameterization=tuning.reparameterization,
    )
    return density.sites, own_evidence(method, advise, run, total_ess, audited, measure)
