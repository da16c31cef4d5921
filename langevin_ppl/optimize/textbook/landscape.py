"""An objective over the plane of two of its scalars, for drawing a descent on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl.errors import InputError
from langevin_ppl.optimize.estimate import by_scalar
from langevin_ppl.optimize.objective import Objective
from langevin_ppl.optimize.search.hessian import hessian_axes
from langevin_ppl.optimize.search.oracle import Oracle
from langevin_ppl.tables.names import listing

_GRID, _GRID_ON_LARGE_DATA = 61, 21
_LARGEST_PROFILE = 200
_MARGIN = 0.15


class Landscape(NamedTuple):
    """Two scalars along each path, and on a `grid` at which F is `heights` above the centre."""

    names: list[str]
    paths: list[np.ndarray]
    grid: np.ndarray
    heights: np.ndarray


def landscape(
    objective: Objective, centre: np.ndarray, trails: Sequence[np.ndarray], names: Any = None
) -> Landscape:
    """F around `centre`, over a region that holds the `trails`.

    The other parameters follow the two along the plane on which F is least near the centre.
    """
    density = objective.density
    oracle = Oracle(objective.function, density)
    sites = oracle.sites(centre)
    chosen = two_scalars(objective, names)
    names, places = list(chosen), np.array(list(chosen.values()))

    def pair(values: Any, position: jax.Array) -> jax.Array:
        found = values(position)
        return jnp.concatenate([jnp.ravel(found[site]) for site in sites])[places]

    @jax.jit
    def measure(function: Any, values: Any, positions: jax.Array) -> Any:
        return jax.lax.map(
            lambda x: (pair(values, x), 0 if function is None else function(x)), positions
        )

    point, few = oracle.at(centre), density.dimension <= _LARGEST_PROFILE
    with density.precision():
        differentiate = jax.jacfwd if few else jax.jacrev
        slopes = np.array(jax.jit(differentiate(pair, 1))(density.values, centre), float)
        basis = hessian_axes(oracle, point, np.ones(len(centre), bool)).curved if few else None
        directions = _directions(slopes, basis, names)
        moves = (np.concatenate(trails) - centre) @ slopes.T
        low, high = moves.min(axis=0), moves.max(axis=0)
        error = 0 if basis is None else np.linalg.norm(slopes @ basis, axis=1)
        margin = np.maximum(_MARGIN * (high - low), np.minimum(3 * error, 2 * (high - low)))
        margin = np.where(margin > 0, margin, np.abs(slopes).max(axis=1))
        size = _GRID_ON_LARGE_DATA if oracle.large else _GRID
        # The ticks crowd toward the centre, where the contours are smallest.
        ends = np.sqrt(margin - low), np.sqrt(margin + high)
        roots = np.linspace(-ends[0], ends[1], size)
        offsets = np.stack(np.meshgrid(*(roots * np.abs(roots)).T), axis=-1).reshape(-1, 2)
        grid, values = measure(objective.function, density.values, centre + offsets @ directions.T)
        joined = np.array(measure(None, density.values, np.concatenate(trails))[0], float)
    paths = np.split(joined, np.cumsum([len(trail) for trail in trails])[:-1])
    heights = np.array(values, float).reshape(size, size) - point.value
    return Landscape(names, paths, np.array(grid, float).reshape(size, size, 2), heights)


def two_scalars(objective: Objective, names: Any) -> dict[str, int]:
    """The two `names`, or a default, with their places among the entries of all sites."""
    density = objective.density
    sites = Oracle(objective.function, density).sites(np.zeros(density.dimension))
    scalars = list(by_scalar(sites, density.sites.labels).index)
    if names is None:
        derived = set(density.sites.deterministic)
        # An intercept and an uncentred slope make a ridge too thin to see.
        names = sorted(scalars, key=lambda x: (x.partition("[")[0] in derived, x == "Intercept"))[
            :2
        ]
    names = [names] if isinstance(names, str) else list(names)
    if len(set(names)) != 2 or len(names) != 2 or not set(names) <= set(scalars):
        raise InputError(
            f"A path cannot be drawn over {listing(names)}. Name two of {listing(scalars, 20)}."
        )
    return {name: scalars.index(name) for name in names}


def _directions(slopes: np.ndarray, basis: np.ndarray | None, names: Sequence[str]) -> np.ndarray:
    """The moves of least cost that change one scalar by 1, and the other not at all."""
    for axes in [None] if basis is None else [basis, None]:
        reduced = slopes if axes is None else slopes @ axes
        lengths = np.linalg.norm(reduced, axis=1)
        if (lengths > 0).all() and np.linalg.matrix_rank(reduced / lengths[:, None], 1e-7) == 2:
            moves = np.linalg.pinv(reduced / lengths[:, None]) / lengths
            return moves if axes is None else axes @ moves
    raise InputError(f"{listing(names)} cannot vary apart from each other. Name two that can.")
