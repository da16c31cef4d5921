"""The minima of the energy along a line, from its values alone, on a grid that refines itself."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Energies = Callable[[np.ndarray], np.ndarray]
# A change counts if it is above the first, plus the second times the height over the lowest point.
_LEAST_CHANGE, _LEAST_SHARE = 0.05, 0.005
# Two turns among so many steps show that the grid is too coarse there.
_WINDOW = 7
_MOST_LEVELS, _ENOUGH = 16, 1e-3


class Minima(NamedTuple):
    """Places and energies. `unresolved` is the share of the first grid that stayed too coarse."""

    place: np.ndarray
    energy: np.ndarray
    unresolved: float = 0.0


def minima_along(
    energies_at: Energies, places: np.ndarray, energies: np.ndarray, eps: float, budget: int
) -> Minima:
    """Begin with `energies` at the sorted `places`, and take at most `budget` more."""
    noise = 16 * eps * abs(np.nan_to_num(energies, posinf=0))
    if len(lows := _lows(energies, noise)) <= 1:
        return Minima(places[lows], energies[lows])
    # Large terms that cancel make ripples of their own, which a move of a few floats shows.
    nearby = energies_at(places + 8 * eps * (1 + abs(places)))
    noise = noise + 4 * _widened(np.nan_to_num(abs(nearby - energies), posinf=0), 3)
    shares, random = np.full(len(places) - 1, 1 / (len(places) - 1)), np.random.default_rng(0)
    for _ in range(_MOST_LEVELS):
        coarse = np.flatnonzero(_too_coarse(energies, noise))
        budget -= len(coarse)
        if budget < 0 or shares[coarse].sum() < _ENOUGH:
            break
        # Even halves could keep in step with a ripple, and never see it.
        added = places[coarse] + random.uniform(0.4, 0.6, len(coarse)) * np.diff(places)[coarse]
        shares[coarse] /= 2
        shares = np.insert(shares, coarse, shares[coarse])
        noise = np.insert(noise, coarse + 1, np.maximum(noise[coarse], noise[coarse + 1]))
        places = np.insert(places, coarse + 1, added)
        energies = np.insert(energies, coarse + 1, energies_at(added))
    lows = _lows(energies, noise)
    return Minima(places[lows], energies[lows], shares[_too_coarse(energies, noise)].sum())


def _slopes(energies: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps over which the energy clearly changes, and whether it rises there."""
    heights = np.minimum(energies, 1e300) - min(energies.min(), 1e300)
    least = _LEAST_CHANGE + _LEAST_SHARE * heights + noise
    changes = np.diff(heights)
    steps = np.flatnonzero(abs(changes) > np.maximum(least[1:], least[:-1]))
    return steps, changes[steps] > 0


def _lows(energies: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The lowest point between each fall and the next rise. An end of the line can be one."""
    steps, rises = _slopes(energies, noise)
    steps, rises = np.r_[-1, steps, len(energies) - 1], np.r_[False, rises, True]
    turns = np.flatnonzero(~rises[:-1] & rises[1:])
    spans = zip(steps[turns] + 1, steps[turns + 1] + 1, strict=True)
    lows = np.array([first + energies[first:last].argmin() for first, last in spans])
    return lows[np.isfinite(energies[lows])]


def _too_coarse(energies: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """For each step, whether it lies among turns that come too close together."""
    steps, rises = _slopes(energies, noise)
    turns = np.zeros(len(energies) - 1)
    turns[steps[1:][rises[1:] != rises[:-1]]] = 1
    crowded = np.convolve(turns, np.ones(_WINDOW))[_WINDOW // 2 :][: len(turns)] >= 2
    return _widened(crowded, _WINDOW)


def _widened(values: np.ndarray, width: int) -> np.ndarray:
    """The largest of the `width` values around each."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(values, width // 2), width).max(-1)
