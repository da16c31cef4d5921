"""Where chains begin: around the modes if those are typical, and otherwise at the starts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from langevin_ppl.density import BatchedPotential
from langevin_ppl.density.staging import Array, Randomness, select
from langevin_ppl.optimize.effects.whitener import Whitener
from langevin_ppl.optimize.search.laplace import misfit
from langevin_ppl.optimize.search.modes import BATCH, Modes
from langevin_ppl.optimize.search.quasi_newton import Evaluate
from langevin_ppl.samplers.maps import Whitening
from langevin_ppl.samplers.steps import Point
from langevin_ppl.samplers.steps.preconditioner import Dense, Preconditioner

Search = Callable[[Any, Array], Modes]


class ModeStart(NamedTuple):
    """`mode_index` says in which of the `num_modes` significant modes each chain begins.

    With a `whitening`, the preconditioner is for that, and the `whitener` can fit it again. Its
    modes are `parted` if a barrier lies between them, and the model's coordinates show any.
    """

    position: Array
    preconditioner: Preconditioner
    mode: Array
    from_mode: Array
    mode_index: Array
    num_modes: Array
    whitening: Whitening | None = None
    whitener: Whitener | None = None
    parted: bool = False

    @classmethod
    def at(cls, positions: Array, preconditioner: Preconditioner) -> "ModeStart":
        first = np.zeros(len(positions), int)
        return cls(positions, preconditioner, positions[0], False, first, 1)


def points_at(potential: BatchedPotential, positions: Array, randomness: Randomness) -> Point:
    return Point(positions, randomness.normal(positions.shape), *potential(positions))


def start_from_modes(
    potential: Evaluate,
    modes: Modes,
    fallback: ModeStart,
    adapt: bool,
    randomness: Randomness,
) -> ModeStart:
    """Deal the chains out over the significant modes, so that R-hat compares those.

    A mode that is missing (a centred hierarchy) or far from the bulk (a funnel) fails the
    comparison with its own Gaussian, and `fallback` is used. But if it has a rival, chains from
    the fallback might all end there, so they start at the modes all the same.
    """
    count, dimension = fallback.position.shape
    main, num_modes = modes.log_mass.argmax(), modes.significant.sum()
    noise = randomness.stream(0).normal((BATCH, dimension))
    gap = misfit(potential, modes.position[main], modes.energy[main], modes.factor[main], noise)
    typical = modes.regular[main] & (gap < 3 + dimension / 4)
    has_rival = (modes.regular & (np.arange(len(modes.regular)) != main)).any()

    # Numbered by place, not by mass, so that separate searches give a mode the same number.
    place = modes.position @ np.sqrt(np.arange(2, dimension + 2))
    mode_index = np.arange(count) % num_modes
    dealt = np.argsort(np.where(modes.significant, place, np.inf))[mode_index]
    noise = randomness.stream(1).normal((count, dimension))
    scattered = modes.position[dealt] + (modes.factor[dealt] @ noise[..., None])[..., 0]
    excess = potential(scattered)[0] - modes.energy[dealt]
    positions = select(excess < 10 + dimension, scattered, modes.position[dealt])

    metric = fallback.preconditioner
    if adapt and typical and isinstance(metric, Dense):
        metric = Dense(modes.factor[main])
    elif adapt and typical:
        metric = metric.with_scale(np.linalg.norm(modes.factor[main], axis=1))
    found = ModeStart(positions, metric, modes.position[main], typical, mode_index, num_modes)
    return found if typical or has_rival else fallback
