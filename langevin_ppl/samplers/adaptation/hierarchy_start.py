"""Where a hierarchy's chains begin: around Laplace's estimate, under its whitening."""

import numpy as np

from langevin_ppl.density import Array, BatchedPotential, Randomness
from langevin_ppl.optimize.effects.host import carried, whitened_potential
from langevin_ppl.optimize.effects.laplace import (
    STARTS,
    Laplace,
    finite_energies,
    fitting_the_data,
    laplace_estimate,
)
from langevin_ppl.optimize.effects.whitener import Whitener
from langevin_ppl.optimize.modes.survey import form_one_ridge
from langevin_ppl.optimize.search.modes import Modes, find_modes
from langevin_ppl.optimize.search.quasi_newton import DENSE_LIMIT, Evaluate
from langevin_ppl.samplers.adaptation.mode_start import BATCH, ModeStart, start_from_modes
from langevin_ppl.samplers.steps import Tuning
from langevin_ppl.samplers.steps.preconditioner import Dense, LowRank, Preconditioner

# A start that ends this far above the best, and a tenth of the dimension more, is given up.
_HOPELESS = 40.0
_SEARCH_GRADIENTS = 4000
# Laplace's estimate is among the starts, and a mode that is near it takes far fewer.
_SEARCH_ITERATIONS = 60


def start_in_hierarchy(
    potential: BatchedPotential,
    positions: Array,
    searched: Array | None,
    metric: Preconditioner,
    randomness: Randomness,
) -> ModeStart | None:
    """None if there is nothing to whiten, or no whitening with a finite density was found.

    `searched` are taken as whitened positions. Without them, the search starts from the chains.
    """
    whitener, starts = (
        Whitener(potential, positions[0]),
        positions[np.arange(STARTS) % len(positions)],
    )
    if whitener.is_idle:
        return None
    if searched is not None:
        starts = fitting_the_data(whitener, np.vstack([starts, searched[:STARTS]]))
    if (found := laplace_estimate(whitener, whitener.non_centred(), starts)) is None:
        return None
    start = _whitened_start(whitener, found, len(positions), metric, randomness.stream(0))
    if positions.shape[1] <= DENSE_LIMIT and not potential.is_spent:
        own = start.position[np.arange(BATCH) % len(positions)]
        searched = own if searched is None else np.vstack([found.mode, searched[1:]])
        limited = _limited(potential, whitened_potential(potential, found.whitening))
        modes = find_modes(limited, searched, hope=_SEARCH_ITERATIONS)
        start = start_from_modes(limited, modes, start, True, randomness.stream(1))
        if start.num_modes > 1:
            start = start._replace(parted=_are_parted(whitener, found, modes))
    return _in_model(whitener, found, start)


def restarted_in_hierarchy(
    whitener: Whitener, tuning: Tuning, positions: np.ndarray, randomness: Randomness
) -> ModeStart | None:
    """A start under the `whitener`'s present structure, from chains tuned under an earlier one."""
    previous = tuning.reparameterization.whitening or whitener.non_centred()
    if (found := laplace_estimate(whitener, previous, positions[:STARTS])) is None:
        return None
    start = _whitened_start(whitener, found, len(positions), tuning.preconditioner, randomness)
    return _in_model(whitener, found, start)


def _are_parted(whitener: Whitener, found: Laplace, modes: Modes) -> bool:
    """In the model's coordinates a descent may end in a funnel, and then no search finds modes."""
    potential, modes = whitener.potential, modes.rows(modes.significant)
    if form_one_ridge(whitened_potential(potential, found.whitening), modes):
        return False
    places = carried(whitener.hierarchy, found.whitening, modes.position, in_model=False).position
    return bool(find_modes(potential, places).regular.any())


def _limited(potential: BatchedPotential, evaluate: Evaluate) -> Evaluate:
    """A search that goes on for long is following a ridge, so it is shown a wall."""
    last = min(potential.evaluations + _SEARCH_GRADIENTS, potential.budget)

    def limited(white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (
            evaluate(white)
            if potential.evaluations < last
            else (np.full(len(white), np.inf), 0 * white)
        )

    return limited


def _whitened_start(
    whitener: Whitener, found: Laplace, count: int, metric: Preconditioner, randomness: Randomness
) -> ModeStart:
    hopeful = found.energy < found.energy.min() + _HOPELESS + len(found.mode) / 10
    centres = np.where(hopeful[:, None], found.white, found.mode)[np.arange(count) % len(hopeful)]
    whitened = whitened_potential(whitener.potential, found.whitening)
    metric = _seeded(metric, whitener.top, found.factor)
    return ModeStart.at(_scattered(whitened, centres, metric, randomness), metric)


def _in_model(whitener: Whitener, found: Laplace, start: ModeStart) -> ModeStart:
    position = carried(whitener.hierarchy, found.whitening, start.position, in_model=False).position
    return start._replace(position=position, whitening=found.whitening, whitener=whitener)


def _seeded(metric: Preconditioner, top: np.ndarray, factor: np.ndarray) -> Preconditioner:
    """The preconditioner with the top's covariance, as far as its kind can hold that."""
    if isinstance(metric, Dense):
        whole = np.eye(len(metric.factor))
        whole[np.ix_(top, top)] = factor
        return Dense(whole)
    scale, basis, stretch = (x.copy() for x in metric.with_scale(np.ones(len(metric.scale))))
    scale[top] = 1 / np.linalg.norm(np.linalg.pinv(factor), axis=0)
    axes, sizes, _ = np.linalg.svd(factor / scale[top, None])
    kept = np.argsort(-abs(np.log(sizes)))[: len(stretch)]
    basis[top, : len(kept)], stretch[: len(kept)] = axes[:, kept], sizes[kept]
    return LowRank(scale, basis, stretch)


def _scattered(
    evaluate: Evaluate, centres: np.ndarray, metric: Preconditioner, randomness: Randomness
) -> np.ndarray:
    """Draws around the centres, brought as near them as it takes for a usual energy."""
    shares = np.array([1, 0.3, 0.03, 0])[:, None, None]
    trials = centres + shares * metric.colour(randomness.normal(centres.shape))
    energies = finite_energies(evaluate, trials)
    usual = energies <= energies[-1] + 10 + centres.shape[1]
    return trials[usual.argmax(0), np.arange(len(centres))]
