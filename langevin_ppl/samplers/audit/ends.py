"""Mass so near an end of a site's range that floats cannot tell its values apart.

That is harmless if the density goes on there as it does just before, and if no deterministic site
was still changing.
"""

from collections.abc import Iterator

import numpy as np

from langevin_ppl.density import BatchedPotential, site_values
from langevin_ppl.diagnostics.problem import Problem

# In unconstrained units, in which an end is approached exponentially.
_FAR_OUT, _NEAR, _BEYOND, _STEP = 6.0, 3.0, 6.0, 0.75
# From here on the square of a value, or of its inverse, may not fit in a float.
_OVERFLOWING = 40.0
_LEAST_SHARE, _MOST_LINES, _MOST_POINTS = 0.002, 4, 1024
_RESOLVED_FLOATS, _BEND, _CHANGE = 8, 0.1, 0.05


def cut_ends(potential: BatchedPotential, positions: np.ndarray) -> Iterator[Problem]:
    """`positions` are draws, `[..., dimension]`. The few that reach furthest are followed out."""
    density = potential.density
    draws, is_bounded = positions.reshape(-1, density.dimension), np.zeros(density.dimension, bool)
    for name in density.sites.bounded:
        is_bounded[density.layout.slices[name]] = True
    if not (coordinates := np.flatnonzero(is_bounded)).size:
        return
    reach = np.quantile(draws[:, coordinates], [_LEAST_SHARE, 1 - _LEAST_SHARE], axis=0).T * [-1, 1]
    for line in np.argsort(-reach, axis=None)[:_MOST_LINES]:
        index, side = coordinates[line // 2], 2 * (line % 2) - 1
        if reach.flat[line] > _FAR_OUT and (
            lost := _lost(potential, draws, index, side, reach.flat[line])
        ):
            site = density.layout.name_at(index)
            remedy = "Call numpyro.enable_x64() at the start of the program, or sample"
            yield Problem(
                "low_precision",
                (site,),
                f"{density.dtype} is not enough for {site!r}: part of its posterior lies too near "
                f"an end of its range to be told from it, and {lost} is wrong there.",
                f"{remedy if density.dtype == np.float32 else 'Sample'} its logarithm or log odds "
                "as the site, or use a prior with less mass at that end.",
            )
            return


def _lost(
    potential: BatchedPotential, draws: np.ndarray, index: int, side: int, reach: float
) -> str:
    """What goes wrong where the value stops following its coordinate, if the draws get there."""
    density = potential.density
    times = np.arange(max(reach + _NEAR - _STEP * _MOST_POINTS, 0), reach + _NEAR, _STEP)
    line = np.tile(draws[np.argmax(side * draws[:, index])].astype(float), (len(times), 1))
    line[:, index] = side * times
    energy, gradient = potential(line[-1:])
    if reach > _OVERFLOWING and not np.isfinite(energy + gradient).all():
        return "the density"
    sites = site_values(density, line)
    own = sites[density.layout.name_at(index)].reshape(len(line), -1)
    moves = abs(np.diff(own, axis=0))
    follows = (moves > _RESOLVED_FLOATS * np.spacing(abs(own[1:]))).any(1) & np.isfinite(moves).all(
        1
    )
    if follows[-1]:
        return ""
    last = np.flatnonzero(np.r_[True, follows])[-1]
    ends = line[[last, last]]
    ends[1, index] += side * _BEYOND
    slopes = potential(ends)[1][:, index]
    if not abs(slopes[1] - slopes[0]) < _BEND:
        return "the density"
    usual = site_values(density, draws[:: len(draws) // _MOST_POINTS + 1])
    for name in set(sites) - set(density.sites.latent):
        change = abs(1.0 * sites[name][last] - sites[name][max(last - 4, 0)])
        if (change > _CHANGE * usual[name].std(0)).any():
            return repr(name)
    return ""
