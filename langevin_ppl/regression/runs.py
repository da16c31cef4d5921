"""Sample a model whose coordinates are already nearly a standard Normal's, with no search first."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langevin_ppl.density import LogDensity, Randomness
from langevin_ppl.density.seeds import require_seed
from langevin_ppl.errors import optional_count, require_count, require_positive
from langevin_ppl.inference.results.posterior import Posterior, warned_if_doubted
from langevin_ppl.inference.running.job import Job
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.inference.running.warm_start import Start
from langevin_ppl.inference.sampling import run_job, sample_posterior
from langevin_ppl.samplers.langevin import LangevinMethod

_METHOD = LangevinMethod(reparameterize=False, has_fixed_data=True)


def plan_for(options: Mapping[str, Any]) -> Plan:
    """From those options of `sample_posterior` that `regress` takes."""
    return Plan(
        num_chains=require_count("num_chains", options["num_chains"]),
        num_warmup=None,
        num_samples=None,
        target_ess=require_positive("target_ess", options["target_ess"]),
        thinning=1,
        max_steps=optional_count("max_steps", options["max_steps"], 1),
        seed=require_seed(options["seed"]),
    )


def sample_near_zero(
    model: partial[None],
    kept: Sequence[str],
    options: Mapping[str, Any],
    *,
    spread: float = 1.0,
    length: float = 1.0,
    advised: Callable[[Posterior], Posterior] = lambda posterior: posterior,
) -> Posterior:
    """Chains start with this `spread` and `length` of step. Sites not `kept` are judged too."""
    arguments = model.func, *model.args
    if options["sampler"] is not None:
        return sample_posterior(*arguments, model_kwargs=model.keywords, var_names=kept, **options)
    plan = plan_for(options)
    density = LogDensity(*arguments, model_kwargs=model.keywords, jacobian=True, check=False)
    scores = Randomness(plan.seed).stream(8).normal((plan.num_chains + 4, density.dimension))
    start = Start(spread * scores, _METHOD.first_tuning(density).with_length(length))
    job = Job(_METHOD, density, plan, None, True, start, tuple(kept))
    return warned_if_doubted(advised(run_job(job, options["checkpoint"], options["progress_bar"])))
