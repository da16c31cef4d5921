"""Fit every stage of the reparameterisation to a window, and keep what held-out chains confirm."""

import numpy as np

from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.samplers.adaptation.straightening_fit import fit_curves
from langevin_ppl.samplers.adaptation.warp_fit import fit_warp, halves, typical_error
from langevin_ppl.samplers.adaptation.whitening_fit import fit_observation
from langevin_ppl.samplers.maps import PseudoObservation, Reparameterization, to_sampler
from langevin_ppl.samplers.maps.whitening import whitened_states
from langevin_ppl.samplers.steps import Point

Observations = tuple[PseudoObservation, ...]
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
    seen, unseen = halves(draws)
    trial = _observations(hierarchy, previous, seen)

    def error(observations: Observations) -> float:
        return typical_error(to_sampler(hierarchy, Reparameterization(observations), unseen))

    least = error(trial)
    for index, observation in enumerate(trial):
        without = (*trial[:index], observation.idle(), *trial[index + 1 :])
        if _TIE * (other := error(without)) + 1e-3 < least:
            trial, least = without, other
    final = _observations(hierarchy, trial, draws)
    return tuple(new if old.active else old for old, new in zip(trial, final, strict=True))


def _observations(hierarchy: Hierarchy, previous: Observations, draws: Point) -> Observations:
    position, energy, gradient = (
        field.reshape(draws.energy.size, *field.shape[2:])
        for field in (draws.position, draws.energy, draws.gradient)
    )
    scales, fitted = np.flatnonzero(np.isin(hierarchy.top, hierarchy.scales)), list(previous)
    # A level's evidence depends on the maps of the levels below it.
    for index in reversed(range(len(previous))):
        shown = whitened_states(hierarchy, fitted, (position, energy, gradient))[1][index]
        fitted[index] = fit_observation(*shown, scales, previous[index])
    return tuple(fitted)
