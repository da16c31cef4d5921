"""What a `Plan` will cost, and the refusal of one that could never finish."""

import math

from langevin_ppl.density import LogDensity
from langevin_ppl.density.values import count_scalars
from langevin_ppl.errors import InputError
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.memory import require_memory, size_text

MOST_CHAINS = 100_000
MOST_STEPS = 10**9
# A run to a target keeps at least this many draws a chain, and seldom fewer than two for each
# effective one.
_FEWEST_DRAWS, _DRAWS_PER_EFFECTIVE_DRAW = 100, 2
# NumPyro's kernels are run in chunks of this length.
_CHUNK = 1000
# The ranks and spectra of the one scalar that is being judged.
_DIAGNOSTIC_BYTES_PER_DRAW = 100


def require_affordable(plan: Plan, density: LogDensity, *, keeps_every_step: bool) -> None:
    """Refuse a run that is past the limit on chains, memory or steps.

    Args:
        keeps_every_step: Whether warm-up and thinned-out steps are stored too, as by NumPyro.
    """
    steps, warmup = _steps(plan, _CHUNK if keeps_every_step else _FEWEST_DRAWS), plan.num_warmup
    stored = steps + (warmup or 0) if keeps_every_step else steps // plan.thinning
    needed = plan.num_chains * stored * _bytes_per_draw(density)
    request = _request(plan)
    if plan.num_chains > MOST_CHAINS:
        raise InputError(
            f"{request} would need about {size_text(needed)} of memory, and the limit is "
            f"{MOST_CHAINS:,} chains. Run fewer: 4 are enough for the checks."
        )
    thin = ", or keep fewer draws with thinning" * bool(plan.num_samples and not keeps_every_step)
    require_memory(needed, request, f"Ask for fewer chains or a shorter run{thin}.")
    if (longest := max(steps, warmup or 0)) > MOST_STEPS:
        raise InputError(
            f"{request} would take {longest:,} steps a chain, and the limit is {MOST_STEPS:,}. "
            "Ask for a shorter run or less thinning."
        )


def _steps(plan: Plan, fewest_draws: int) -> int:
    """About the fewest steps that a chain will take after its warm-up."""
    if plan.num_samples is not None:
        return plan.num_samples
    draws = _DRAWS_PER_EFFECTIVE_DRAW * math.ceil(plan.target_ess) // plan.num_chains
    steps = max(draws, fewest_draws) * plan.thinning
    return min(steps, plan.max_steps or steps)


def _bytes_per_draw(density: LogDensity) -> int:
    """Positions and gradients are held in blocks and joined; sites by name and as columns."""
    numbers = 4 * density.dimension + 2 * count_scalars(density)
    return numbers * density.dtype.itemsize + _DIAGNOSTIC_BYTES_PER_DRAW


def _request(plan: Plan) -> str:
    """The arguments that decide the cost."""
    length = f"target_ess={plan.target_ess:,.15g}"
    if plan.num_samples is not None:
        length = f"num_samples={plan.num_samples:,}"
    parts = [f"num_chains={plan.num_chains:,}", length]
    if plan.num_warmup:
        parts.append(f"num_warmup={plan.num_warmup:,}")
    if plan.thinning > 1:
        parts.append(f"thinning={plan.thinning:,}")
    return f"A run with {' and '.join(parts)}"
