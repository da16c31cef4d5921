"""Join short steps into trajectories, with one accept test for each.

On a smooth density the energy errors of leapfrog steps do not add up, so a trajectory is refused
hardly more often than one of its steps. The steps can then be longer, and the momentum is reversed
less often. At a wall or a kink the refusals do add up, and steps stay single.
"""

import numpy as np

from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.samplers.adaptation.step_size import acceptance_factor
from langevin_ppl.samplers.adaptation.warmup import tune_acceptance
from langevin_ppl.samplers.adaptation.windows import run_window
from langevin_ppl.samplers.steps import Chain, Dynamics, LowRank, Tuning

# A trajectory lasts for this share of the time in which friction forgets the momentum.
_SHARE_OF_MEMORY = 0.5
_FEWEST_LEAPFROGS, _MOST_LEAPFROGS = 1.5, 64.0
_ACCEPTANCE, _WINDOW_STEPS = 0.87, 24
_SHORT, _COORDINATES_PER_SCALE, _MOST_HASTE = 0.5, 60, 2.0


def for_short_steps(tuning: Tuning, scales: tuple[int, ...]) -> Tuning:
    """A preconditioner for a step that the sum of many coordinates' errors keeps short.

    A slight correction of low rank then does nothing, and can double the cost. A hierarchy's few
    `scales` are the slowest to mix. They can go faster, as long as their errors, which grow as the
    fourth power of that, stay small beside the sum.
    """
    metric = tuning.preconditioner
    if tuning.length >= _SHORT or not isinstance(metric, LowRank):
        return tuning
    metric = metric if metric.is_stretched else metric.with_scale(metric.scale)
    room = len(metric.scale) / (_COORDINATES_PER_SCALE * max(len(scales), 1))
    is_scale = np.isin(np.arange(len(metric.scale)), scales)
    haste = np.where(is_scale, np.clip(room**0.25, 1, _MOST_HASTE), 1)
    return tuning._replace(preconditioner=metric._replace(scale=metric.scale * haste))


def leapfrogs_for(tuning: Tuning) -> float:
    wanted = _SHARE_OF_MEMORY / float(tuning.friction * tuning.length)
    return min(max(wanted, 1.0), _MOST_LEAPFROGS)


def refitted_trajectory(tuning: Tuning) -> Tuning:
    """After a change of the step or the friction. Single steps stay single."""
    return tuning._replace(leapfrogs=leapfrogs_for(tuning)) if tuning.leapfrogs > 1 else tuning


def tune_trajectory(
    dynamics: Dynamics,
    potential: BatchedPotential,
    chains: Chain,
    single: Tuning,
    randomness: Randomness,
    longest: float,
    rounding: float,
) -> tuple[Chain, Tuning]:
    """From a tuning for `single` tested steps, which is kept unless trajectories do better."""
    joined = single._replace(leapfrogs=leapfrogs_for(single))
    if joined.leapfrogs < _FEWEST_LEAPFROGS or potential.is_spent:
        return chains, single
    stream = randomness.stream(0)
    chains, window = run_window(dynamics, potential, chains, joined, _WINDOW_STEPS, stream, 0)
    if (factor := acceptance_factor(window.totals, _ACCEPTANCE, rounding)) < 1:
        return chains, single
    chains, joined = tune_acceptance(
        dynamics,
        potential,
        chains,
        refitted_trajectory(joined.with_length(min(factor * joined.length, longest))),
        randomness.stream(1),
        target=lambda _: _ACCEPTANCE,
        first_steps=_WINDOW_STEPS,
        longest=longest,
        rounding=rounding,
        precision=0.15,
    )
    return chains, refitted_trajectory(joined) if joined.length >= single.length else single
