"""The cost of the verdict study's runs, beside that of NumPyro's NUTS with its defaults."""

import math
import statistics

import harness
import jax
import numpy as np
from harness import VERDICT_LIMITS, Record, check
from numpyro.infer import NUTS
from targets import TARGETS

CHAINS, WARMUP, DRAWS = 4, 1000, 4000


def run_nuts(name: str) -> Record:
    """One program holds warm-up and sampling, so that the gradients of both are counted."""
    jax.config.update("jax_enable_x64", True)
    problem = TARGETS[name]
    kernel, data = NUTS(problem.model), (problem.args, problem.kwargs)

    def step(state, _):
        state = kernel.sample(state, *data)
        return state, (kernel.postprocess_fn(*data)(state.z), state.num_steps)

    def chain(key):
        return jax.lax.scan(step, kernel.init(key, WARMUP, None, *data), length=WARMUP + DRAWS)[1]

    draws, gradients = jax.lax.map(chain, jax.random.split(jax.random.key(0), CHAINS))
    samples = {site: np.asarray(x)[:, WARMUP:] for site, x in draws.items()}
    mean_error, sd_error = problem.errors(samples)
    jax.clear_caches()
    harness.progress(f"{name}, NUTS: mean {mean_error:.3f}, SD {sd_error:.3f}")
    return {
        "mean_error": mean_error,
        "sd_error": sd_error,
        "tail_error": problem.tail_error(samples),
        "ess": harness.smallest_ess(problem.judged(samples)),
        "warmup": int(gradients[:, :WARMUP].sum()),
        "sampling": int(gradients[:, WARMUP:].sum()),
    }


def cost_ratio(ours: Record, nuts: Record) -> float:
    """All our gradients, over NUTS's warm-up and the draws that it would need for our ESS."""
    if not VERDICT_LIMITS.hold(ours):
        return math.inf
    return ours["gradients"] / (nuts["warmup"] + nuts["sampling"] * ours["ess"] / nuts["ess"])


def against_nuts(groups: list[list[Record]], jobs: int) -> Record:
    """Where NUTS is right, so must we be, in at most twice its gradients at the median seed."""
    ours = {runs[0]["name"]: runs for runs in groups}
    names = [name for name in ours if name in TARGETS and TARGETS[name].sampler is None]
    costs = {
        name: statistics.median(cost_ratio(run, nuts) for run in ours[name])
        for name, nuts in zip(names, harness.map_cases(run_nuts, names, jobs), strict=True)
        if VERDICT_LIMITS.hold(nuts)
    }
    heading = "Our gradients / NUTS's, for equal ESS"
    harness.print_table([{"Target": name, heading: cost} for name, cost in costs.items()])
    missed = [name for name, cost in costs.items() if cost > 2]
    measure = f"Of {len(costs)} targets that NUTS gets right, wrong or over twice its gradients"
    return check(measure, ", ".join(missed) or "none", "none", not missed)
