"""Where a hierarchy's chains begin. Its centred form has no mode, but its whitened form does."""

import numpy as np

from langevin_ppl.density import Array, BatchedPotential, Randomness
from langevin_ppl.optimize.search.quasi_newton import DENSE_LIMIT
from langevin_ppl.samplers.adaptation.map_warmup import MapLearner
from langevin_ppl.samplers.adaptation.mode_start import (
    BATCH,
    ModeStart,
    points_at,
    start_from_modes,
)
from langevin_ppl.samplers.adaptation.warmup import Goal, descend
from langevin_ppl.samplers.maps import mapped_potential, model_positions, to_sampler
from langevin_ppl.samplers.steps import Chain, Dynamics, Tuning, transitions


def start_in_hierarchy(
    potential: BatchedPotential,
    positions: Array,
    searched: Array | None,
    tuning: Tuning,
    goal: Goal,
    randomness: Randomness,
) -> ModeStart:
    """Descend in the non-centred form, learn to whiten the levels, and then search for modes.

    `searched` are taken as whitened positions. Without them, the search starts from the chains.
    """
    dynamics = Dynamics.on(potential.density, tuning, transitions.langevin_step, brief=goal.brief)
    hierarchy, own = dynamics.hierarchy, tuning.reparameterization
    chains = Chain.at(points_at(potential, positions, randomness.stream(0)))
    non_centred = own._replace(
        observations=tuple(x._replace(active=np.True_) for x in own.observations)
    )
    usable = np.isfinite(to_sampler(hierarchy, non_centred, chains.point).gradient).all()
    tuning = tuning._replace(step_size=0.005, reparameterization=non_centred if usable else own)
    chains, tuning = descend(dynamics, potential, chains, tuning, goal, randomness.stream(1))
    learner = MapLearner(dynamics, potential, goal, chains, tuning)
    learner.arrive(randomness.stream(2))

    tuning, chosen = learner.tuning, learner.tuning.reparameterization
    arrived = to_sampler(hierarchy, chosen, learner.chains.point).position
    start = ModeStart.at(arrived, tuning.preconditioner)
    if potential.density.dimension <= DENSE_LIMIT:
        whitened = mapped_potential(potential, chosen)
        own_starts = arrived[np.arange(BATCH) % len(arrived)]
        searched = own_starts if searched is None else np.vstack([arrived[:1], searched[1:]])
        start = start_from_modes(whitened, searched, start, True, randomness.stream(3))
    position = model_positions(hierarchy, chosen, start.position)
    return start._replace(position=position, reparameterization=chosen)
