"""Sample a regression under a horseshoe, whose modes say nothing of where its mass is."""

from collections.abc import Mapping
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
_FIRST_SPREAD, _FIRST_LENGTH = 0.5, 0.3


def sample_sparse(model: partial[None], kept: list[str], options: Mapping[str, Any]) -> Posterior:
    """From slopes near zero. The sites of the scales are judged, and not `kept`."""
    if options["sampler"] is not None:
        return sample_posterior(
            model.func, *model.args, model_kwargs=model.keywords, var_names=kept, **options
        )
    chains, seed = require_count("num_chains", options["num_chains"]), require_seed(options["seed"])
    target = require_positive("target_ess", options["target_ess"])
    most = optional_count("max_steps", options["max_steps"], 1)
    plan = Plan(chains, None, None, target_ess=target, thinning=1, max_steps=most, seed=seed)
    density = LogDensity(model.func, *model.args, model_kwargs=model.keywords, jacobian=True)
    positions = _FIRST_SPREAD * Randomness(seed).stream(8).normal((chains + 4, density.dimension))
    start = Start(positions, _METHOD.first_tuning(density).with_length(_FIRST_LENGTH))
    job = Job(_METHOD, density, plan, None, True, start, tuple(kept))
    return warned_if_doubted(run_job(job, options["checkpoint"], options["progress_bar"]))
