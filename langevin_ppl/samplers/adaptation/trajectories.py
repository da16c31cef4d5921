"""Join short steps into trajectories, with one accept test for each.

On a smooth density the energy errors of leapfrog steps do not add up, so a trajectory is refused
hardly more often than one of its steps. The steps can then be longer, and the momentum is reversed
less often. At a wall or a kink the refusals do add up, and steps stay single.
"""

from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.samplers.adaptation.step_size import acceptance_factor
from langevin_ppl.samplers.adaptation.warmup import tune_acceptance
from langevin_ppl.samplers.adaptation.windows import run_window
from langevin_ppl.samplers.steps import Chain, Dynamics, Tuning

# A trajectory lasts for this share of the time in which friction forgets the momentum.
_SHARE_OF_MEMORY = 0.5
_FEWEST_LEAPFROGS, _MOST_LEAPFROGS = 1.5, 64.0
_ACCEPTANCE, _WINDOW_STEPS = 0.87, 24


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
