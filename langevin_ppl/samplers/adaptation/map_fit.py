"""Fit every stage of the reparameterisation to a window, and keep what held-out chains confirm."""

from collections.abc import Sequence

import jax
import numpy as np

from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.samplers.adaptation.straightening_fit import fit_curves
from langevin_ppl.samplers.adaptation.warp_fit import fit_warp, halves, typical_error
from langevin_ppl.samplers.adaptation.whitening_fit import fit_observation
from langevin_ppl.samplers.maps import PseudoObservation, Reparameterization, to_sampler
from langevin_ppl.samplers.maps.whitening import Evidence, whitened_states
from langevin_ppl.samplers.steps import Point

Observations = tuple[PseudoObservation, ...]
# A level's evidence, and its regressors.
Shown = tuple[Evidence, np.ndarray]
# A linear map changes no error and still helps the preconditioner, so a level wins a tie.
_TIE = 1.05


def fit_map(
    hierarchy: Hierarchy, previous: Reparameterization, draws: Point, *, whitening_only: bool
) -> Reparameterization:
    """Each stage is fitted to `[row, chain, ...]` draws as the stage before leaves them."""
    found = Reparameterization(_confirmed_observations(hierarchy, previous.observations, draws))
    warp = previous.warp and previous.warp.idle()
    blank = Reparameterization.blank(hierarchy, warp) if found.observations else previous
    if whitening_only:
        return blank._replace(observations=found.observations)
    draws = to_sampler(hierarchy, found, draws)
    if blank.curves is not None:
        found = found._replace(curves=fit_curves(draws, blank.curves.coordinates, hierarchy.top))
        draws = to_sampler(hierarchy, Reparameterization(curves=found.curves), draws)
    if warp is not None:
        found = found._replace(warp=fit_warp(draws) or warp)
    return found


def _confirmed_observations(
    hierarchy: Hierarchy, previous: Observations, draws: Point
) -> Observations:
    if not previous:
        return ()
    # The last level's evidence depends on no map, so it is worked out once.
    seen, unseen = halves(draws)
    last = _evidence(hierarchy, previous, draws, -1)
    trial = _observations(hierarchy, previous, seen, jax.tree.map(lambda x: x[:, ::2], last))

    def error(observations: Observations) -> float:
        return typical_error(to_sampler(hierarchy, Reparameterization(observations), unseen))

    least = error(trial)
    for index, observation in enumerate(trial):
        without = (*trial[:index], observation.idle(), *trial[index + 1 :])
        if _TIE * (other := error(without)) + 1e-3 < least:
            trial, least = without, other
    final = _observations(hierarchy, trial, draws, last)
    return tuple(new if old.active else old for old, new in zip(trial, final, strict=True))


def _evidence(
    hierarchy: Hierarchy, observations: Sequence[PseudoObservation], draws: Point, index: int
) -> Shown:
    states = draws.position, draws.energy, draws.gradient
    return whitened_states(hierarchy, observations, states)[1][index]


def _observations(
    hierarchy: Hierarchy, previous: Observations, draws: Point, last: Shown
) -> Observations:
    scales, fitted = np.flatnonzero(np.isin(hierarchy.top, hierarchy.scales)), list(previous)
    # A level's evidence depends on the maps of the levels below it.
    for index in reversed(range(len(previous))):
        shown = last if index == len(previous) - 1 else _evidence(hierarchy, fitted, draws, index)
        evidence, regressors = jax.tree.map(np.concatenate, shown)
        fitted[index] = fit_observation(evidence, regressors, scales, previous[index])
    return tuple(fitted)
