"""Search for modes from several starts, and weigh them by the mass that each holds."""

from typing import NamedTuple

import numpy as np

from langevin_ppl.density.gradients import BATCH
from langevin_ppl.density.staging import Array, Randomness, real_dtype, select
from langevin_ppl.diagnostics.thresholds import SIGNIFICANT_MODE
from langevin_ppl.optimize.search.laplace import whiten
from langevin_ppl.optimize.search.quasi_newton import BfgsState, Evaluate, minimize

# Most starts are NumPyro's usual ones; a few lie further out, to find modes beyond them.
START_RADII = (2.0, 2.0, 2.0, 2.0, 5.0, 5.0, 15.0, 15.0)
_MOST_TRIES = 60
# An optimum this much lighter than a regular mode is forgotten.
HOPELESS = 40.0
# Width makes up for height. An optimum is weighed unless every axis would need to be e¹⁰ as wide.
_LOG_WIDEST = 10.0
# An optimum this much lighter than the main mode does not prolong a search.
_NEGLIGIBLE = np.log(1e-4)


class Modes(NamedTuple):
    """A row for each start. One that found nothing new has a `log_mass` of −∞.

    A mode is `regular` if its curvature is positive and Newton's method would stay there.
    """

    position: Array
    energy: Array
    factor: Array
    log_mass: Array
    regular: Array

    @property
    def significant(self) -> Array:
        """Which modes would move a mean or a variance if they were left out."""
        main = self.log_mass.argmax()
        distance = _squared_distance(self.position, self.position[main], self.factor[main])
        matters = self.log_mass - self.log_mass[main] + np.log1p(distance) > np.log(
            SIGNIFICANT_MODE
        )
        return (matters & self.regular) | (np.arange(len(matters)) == main)

    @property
    def weighty(self) -> np.ndarray:
        return self.significant | (self.log_mass > self.log_mass.max() + _NEGLIGIBLE)

    def rows(self, chosen: Array) -> "Modes":
        """Those with these indices or, for a mask, those that it keeps, the heaviest first."""
        chosen = np.asarray(chosen)
        if chosen.dtype == bool:
            order = np.argsort(-self.log_mass, kind="stable")
            chosen = order[chosen[order]]
        return Modes(*(field[chosen.astype(int)] for field in self))

    def joined(self, others: "Modes") -> "Modes":
        return Modes(*map(np.concatenate, zip(self, others, strict=True)))


def random_starts(randomness: Randomness, dimension: int) -> Array:
    """One start for each of `START_RADII`, uniform in a cube of that half-width.

    They come in opposite pairs, so that every coordinate is tried on both sides of zero.
    """
    pair = np.arange(len(START_RADII)) // 2
    signed_radii = np.array(START_RADII) * np.resize([1, -1], len(pair))
    return signed_radii[:, None] * (2 * randomness.uniform((len(pair) // 2, dimension)) - 1)[pair]


@np.errstate(all="ignore")
def finite_starts(evaluate: Evaluate, starts: Array, randomness: Randomness) -> tuple[Array, Array]:
    """Replace starts where the energy or gradient is not finite, and say which now are."""

    def usable(positions: Array) -> Array:
        energy, gradient = evaluate(positions)
        return np.isfinite(energy) & np.isfinite(gradient).all(-1)

    good = usable(starts)
    for attempt in range(_MOST_TRIES):
        if good.all():
            break
        # Close in on a start that works, if there is one; else try wide and narrow by turns.
        centre = starts[good.argmax()] if good.any() else 0.0
        radius = 2 * 0.7**attempt if good.any() else 2 * 4.0 ** ((attempt + 3) % 7 - 3)
        fresh = centre + radius * (2 * randomness.stream(attempt).uniform(starts.shape) - 1)
        starts = select(good, starts, fresh)
        good = usable(starts)
    return starts, good


@np.errstate(all="ignore")
def find_modes(
    evaluate: Evaluate, starts: Array, known: Modes | None = None, hope: float = np.inf
) -> Modes:
    """Descend from every start, then measure the curvature at each distinct optimum.

    The lowest optimum need not hold the mass: the neck of a funnel is lower than any mode, so
    every optimum is weighed. Square matrices are formed, so this is for moderate dimensions.
    Modes that are `known` already are left out. If no descent has ended after `hope` iterations,
    there are none.
    """
    count, dimension = starts.shape
    descent = minimize(evaluate, starts, max_iterations=300 + 4 * dimension, patience=60, hope=hope)
    is_given_up = descent.iterations >= hope and not descent.has_arrived
    sound = without_pits(evaluate, descent.position, descent.energy)
    if np.isfinite(sound).any():
        descent = descent._replace(energy=sound)
    elif known is not None:
        return known.rows(np.zeros(0, int))
    pending = descent.finished & np.isfinite(descent.energy)
    pending[descent.energy.argmin()] = not is_given_up
    for position, energy, factor, *_ in zip(*known or (), strict=True):
        pending &= ~_explained(descent, position, energy, factor)
    modes = Modes(
        position=np.zeros((count, dimension)),
        energy=np.zeros(count),
        factor=np.zeros((count, dimension, dimension)) + np.eye(dimension),
        log_mass=np.zeros(count) - np.inf,
        regular=np.zeros(count, bool),
    )
    while pending.any():
        index = np.where(pending, descent.energy, np.inf).argmin()
        mode, pending[index] = _refine(evaluate, descent, index), False
        others = modes if known is None else known.joined(modes)
        if not (_is_among(mode, others) or _is_hopeless(mode, others)):
            for column, value in zip(modes, mode, strict=True):
                column[index] = value
        if mode.regular:
            pending &= ~_explained(descent, mode.position, mode.energy, mode.factor)
    return modes


def find_basins(evaluate: Evaluate, starts: np.ndarray, known: Modes, among: np.ndarray) -> Modes:
    """`known` with any new optima, weighed by the curvature in a few coordinates, `among`.

    No square matrix is formed, so this is for any dimension. A factor has a column for each of
    those coordinates. With none, optima are told apart by their energies.
    """
    descent = minimize(evaluate, starts, max_iterations=300, patience=60)
    axes = 1.0 * (np.arange(starts.shape[1])[:, None] == among)
    for index in np.argsort(descent.energy)[: np.isfinite(descent.energy).sum()]:
        position, energy = descent.position[index], descent.energy[index]
        rounding = 16 * np.finfo(getattr(evaluate, "dtype", float)).eps * abs(energy)
        same = abs(known.energy - energy) < (1 if len(among) else 0.05) + rounding
        pairs = zip(known.position[same], known.factor[same], strict=True)
        if any(_squared_distance(position[None], *pair)[0] < 1 for pair in pairs):
            continue

        def along(places: np.ndarray, position: np.ndarray = position) -> tuple[Array, Array]:
            energies, gradients = evaluate(position + places @ axes.T)
            return energies, gradients[:, among]

        factor = 0.01 * np.eye(len(among))
        if len(among):
            factor = whiten(along, np.zeros(len(among)), factor).factor
        mode = position, energy, axes @ factor, np.linalg.slogdet(factor)[1] - energy, True
        known = known.joined(Modes(*(np.asarray(field)[None] for field in mode)))
    return known.rows(known.regular)


def without_pits(evaluate: Evaluate, positions: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """`energy`, but infinite in any pits that rounding has dug below the lowest sound position."""
    energy = energy.copy()
    for row in np.argsort(energy)[: np.isfinite(energy).sum()]:
        if not _is_rounding_error(evaluate, positions[row]):
            break
        energy[row] = np.inf
    return energy


def _is_rounding_error(evaluate: Evaluate, position: np.ndarray) -> bool:
    """Whether moves of a few floats change the energy by whole units all around `position`.

    With Student's degrees of freedom past 10⁶, log-gamma terms cancel into false optima.
    """
    noise = Randomness(0).normal((2, BATCH, len(position))) * (1 + abs(position))
    dtype = real_dtype()
    centres = (position + 1e-3 * noise[0]).astype(dtype)
    ends = (centres + 64 * np.finfo(dtype).eps * noise[1]).astype(dtype)
    (before, after), (slope, _) = (np.split(x, 2) for x in evaluate(np.vstack([centres, ends])))
    errors = abs(after - before - (slope * (ends - centres)).sum(-1))
    return bool((errors > 1 + 16 * np.finfo(dtype).eps * abs(before)).sum() > 1)


def _is_among(mode: Modes, others: Modes) -> Array:
    near = _squared_distance(others.position, mode.position, mode.factor) < 1
    return (near & others.regular & (others.energy < mode.energy + 1)).any()


def _is_hopeless(mode: Modes, others: Modes) -> Array:
    """Whether it lies far above a regular mode, and has no width to make up for that."""
    is_high = mode.energy > others.energy + HOPELESS + len(mode.position)
    is_light = ~mode.regular | (mode.log_mass < others.log_mass - HOPELESS)
    return (others.regular & is_high & is_light).any()


def _explained(descent: BfgsState, position: Array, energy: Array, factor: Array) -> Array:
    """Which descents ended in this mode, or hopelessly far above it."""
    hopeless = descent.energy > energy + HOPELESS + _LOG_WIDEST * len(position)
    # Where the density has steps, curvature overstates how far a mode reaches.
    near = _squared_distance(descent.position, position, factor) < 1
    return (near & (descent.energy > energy - 1)) | hopeless


def _refine(evaluate: Evaluate, descent: BfgsState, index: Array) -> Modes:
    """Alternate measured curvature and descent, since BFGS can stop early on raw scales."""
    position, energy = descent.position[index], descent.energy[index]
    factor = _root(descent.inverse.matrix[index])
    for turn in range(4 if index == descent.energy.argmin() else 2):
        starts, before = position[None], energy
        lower = minimize(evaluate, starts, factor=factor, max_iterations=60 if turn else 0)
        position, energy = lower.position[0], lower.energy[0]
        factor, settled = whiten(evaluate, position, factor)
        slope = (lower.gradient[0] @ factor) ** 2
        if slope.sum() < 0.5 or (turn and energy > before - 0.1):
            break
    # At a kink the gradient stays near 1 in whitened units, however close the mode is.
    regular = settled & (slope.mean() < 2)
    return Modes(position, energy, factor, np.linalg.slogdet(factor)[1] - energy, regular)


def _root(matrix: Array) -> Array:
    """A square root that keeps its accuracy when the rows differ in scale by many orders."""
    matrix = np.where(np.isfinite(matrix).all(), matrix, np.eye(len(matrix)))
    scale = np.sqrt(abs(np.diag(matrix)).clip(1e-30, 1e30))
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    return scale[:, None] * vectors * np.sqrt(abs(values).clip(np.finfo(values.dtype).eps))


def _squared_distance(positions: Array, centre: Array, factor: Array) -> Array:
    return ((np.linalg.pinv(factor, 1e-30) @ (positions - centre).T) ** 2).sum(0)
