"""Search for modes and tune, as `sample_posterior` and `MCMC` both begin."""

from dataclasses import replace

import numpy as np

from langevin_ppl.density import BatchedPotential, LogDensity, Randomness
from langevin_ppl.diagnostics.thresholds import MODE_DISTANCE
from langevin_ppl.optimize.modes.mixture import ModeMixture
from langevin_ppl.optimize.modes.survey import Landscape, Survey
from langevin_ppl.optimize.modes.top_level import Places, View, search_top_level
from langevin_ppl.samplers.adaptation import ModeStart, TunedChains, points_at
from langevin_ppl.samplers.adaptation.initial import InitialPositions
from langevin_ppl.samplers.adaptation.windows import Window, run_window
from langevin_ppl.samplers.maps import (
    Reparameterization,
    mapped_potential,
    model_positions,
    to_sampler,
)
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Chain, Dense, Point

_REFINING_STEPS = (64, 128)


def search_and_tune(
    method: Method,
    potential: BatchedPotential,
    initial: InitialPositions,
    randomness: Randomness,
    *,
    may_jump: bool,
    at_once: bool = False,
) -> tuple[TunedChains, Landscape | None]:
    """The landscape is there if the search found several modes. The user's own start is kept to.

    Chains jump between modes that lie close only `at_once`, for a run that has no later remedy.
    """
    density, searching = potential.density, randomness.stream(7)

    def tune(start: ModeStart, landscape: Landscape | None) -> TunedChains:
        are_distinct = landscape is not None and landscape.kind in ("distinct", "swapped")
        if may_jump and landscape and are_distinct and (at_once or _lie_apart(landscape, start)):
            count = len(start.position)
            return tune_jumps(method, potential, landscape.modes, count, searching.stream(1))
        return method.prepare_from(potential, start, randomness)

    def begin(initial: InitialPositions, explores: bool) -> tuple[TunedChains, Survey]:
        survey = Survey(density, searching.stream(0), explores=explores)
        start = method.find_start(potential, initial, randomness, survey)
        return tune(start, survey.landscape), survey

    # A bare potential must be given a start, which so says nothing of what is wanted.
    explores = not (initial.pinned and isinstance(density, LogDensity))
    tuned, survey = begin(initial, explores)
    landscape, unweighed, window = survey.landscape, False, tuned.window
    # Without a regular optimum to start from, as on awkward scales, the survey did not explore.
    is_regular = survey.main is not None and survey.main.regular[0]
    is_searched = is_regular and tuned.start.whitening is None
    if window and is_searched:
        nested = survey.with_broad_part(potential, window.position, window.energy)
        if nested and may_jump:
            count, landscape = len(tuned.start.position), nested
            tuned = tune_jumps(method, potential, nested.modes, count, searching.stream(1))
    elif explores and not is_searched and method.step_size is None:
        places = _elsewhere(potential, tuned, searching.stream(2))
        if count := len(places.positions):
            dealt = places.positions[np.arange(len(initial.chains)) % count]
            found = InitialPositions.given(places.positions)._replace(chains=dealt)
            tuned, survey = begin(found, False)
        landscape = survey.landscape
        unweighed = count > (len(landscape.modes.centre) if landscape else 1) or not places.finished
    unweighed |= landscape is not None and landscape.kind == "many"
    return tuned._replace(report=tuned.report._replace(unweighed=unweighed)), landscape


def _lie_apart(landscape: Landscape, start: ModeStart) -> bool:
    """Other modes may be mere ripples, which Langevin crosses faster than jumps would."""
    distances = np.linalg.norm(landscape.modes.whitened(landscape.modes.centre), axis=-1)
    return bool(start.from_mode and distances.max() > MODE_DISTANCE)


def _elsewhere(potential: BatchedPotential, tuned: TunedChains, randomness: Randomness) -> Places:
    density, points = potential.density, tuned.chains.point
    chosen = Reparameterization(tuned.tuning.reparameterization.whitening)
    hierarchy = chosen.hierarchy_for(density)
    row = np.argmin(points.energy)
    held, whitened = View(potential, points.position[row].astype(float)), None
    if chosen.whitening:

        def carry(positions: np.ndarray) -> np.ndarray:
            bare = Point(positions, None, np.zeros(len(positions)), np.zeros_like(positions))
            return to_sampler(hierarchy, chosen, bare).position.astype(float)

        whitened = View(mapped_potential(potential, chosen), carry(held.draw[None])[0], carry)
    places, are_whitened = search_top_level(density, held, whitened, randomness)
    if are_whitened and len(places.positions):
        return places._replace(positions=model_positions(hierarchy, chosen, places.positions))
    return places


def tune_jumps(
    method: Method,
    potential: BatchedPotential,
    modes: ModeMixture,
    count: int,
    randomness: Randomness,
) -> TunedChains:
    """Adjusted steps with jumps between the modes, whose shapes are first refitted to draws."""
    density, dealt = potential.density, np.arange(count) % len(modes.centre)
    chains = Chain.at(points_at(potential, modes.centre[dealt], randomness.stream(0)))
    plain = replace(method, reparameterize=False)
    tuning = plain.first_tuning(density)._replace(
        step_size=0.5 * density.dimension ** (-1 / 3),
        preconditioner=Dense(modes.factor[0]),
        modes=modes,
        adjusted=True,
    )
    dynamics = plain.dynamics(density, tuning)
    for steps in _REFINING_STEPS:
        noise = randomness.stream(steps)
        chains, window = run_window(dynamics, potential, chains, tuning, steps, noise)
        modes = _refitted(modes, window)
        tuning = tuning._replace(modes=modes)
    return plain.take_over(potential, chains, tuning, randomness.stream(1))


def _refitted(modes: ModeMixture, window: Window) -> ModeMixture:
    """The gradients correct the draws' mean and spread, so that both are exact on a Gaussian."""
    members, centres, factors = modes.nearest(window.position), [], []
    for mode, (centre, factor) in enumerate(zip(modes.centre, modes.factor, strict=True)):
        draws, gradients = window.position[members == mode], window.gradient[members == mode]
        if (distinct := len(np.unique(draws[:, 0]))) > 10 + len(centre):
            centred = draws - draws.mean(0), gradients - gradients.mean(0)
            factor = Dense(factor).refined(*centred, distinct / 2)[0].factor
            centre = draws.mean(0) - factor @ (gradients.mean(0) @ factor)
        centres.append(centre)
        factors.append(factor)
    return ModeMixture.of(np.array(centres), np.array(factors), modes.log_mass)
