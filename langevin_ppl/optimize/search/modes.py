"""Search for modes from several starts, and weigh them by the mass that each holds."""

from typing import NamedTuple

import jax
import numpy as np

from langevin_ppl.density.staging import Array, Randomness, loop, namespace, select
from langevin_ppl.diagnostics.thresholds import SIGNIFICANT_MODE
from langevin_ppl.optimize.search.laplace import whiten
from langevin_ppl.optimize.search.quasi_newton import BfgsState, Evaluate, minimize

# Most starts are NumPyro's usual ones; a few lie further out, to find modes beyond them.
START_RADII = (2.0, 2.0, 2.0, 2.0, 5.0, 5.0, 15.0, 15.0)
BATCH = len(START_RADII)
_MOST_TRIES = 60
# An optimum this far above a regular mode would need an absurd width to matter.
_HOPELESS_ENERGY = 40.0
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
        xp, main = namespace(self.log_mass), self.log_mass.argmax()
        distance = _squared_distance(self.position, self.position[main], self.factor[main])
        matters = self.log_mass - self.log_mass[main] + xp.log1p(distance) > np.log(
            SIGNIFICANT_MODE
        )
        return (matters & self.regular) | (xp.arange(len(matters)) == main)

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


def evaluate_rows(potential: Evaluate, positions: Array) -> tuple[Array, Array]:
    """U and ∇U for any number of rows, in batches of the one size that is compiled."""
    xp, count = namespace(positions), len(positions)
    padded = positions[np.arange(-(-count // BATCH) * BATCH) % count]
    parts = [potential(padded[first : first + BATCH]) for first in range(0, len(padded), BATCH)]
    energies, gradients = (xp.concatenate(column)[:count] for column in zip(*parts, strict=True))
    return energies, gradients


def random_starts(randomness: Randomness, dimension: int) -> Array:
    """One start for each of `START_RADII`, uniform in a cube of that half-width.

    They come in opposite pairs, so that every coordinate is tried on both sides of zero.
    """
    pair = np.arange(len(START_RADII)) // 2
    signed_radii = np.array(START_RADII) * np.resize([1, -1], len(pair))
    return signed_radii[:, None] * (2 * randomness.uniform((len(pair) // 2, dimension)) - 1)[pair]


def finite_starts(evaluate: Evaluate, starts: Array, randomness: Randomness) -> tuple[Array, Array]:
    """Replace starts where the energy or gradient is not finite, and say which now are."""

    def usable(positions: Array) -> Array:
        energy, gradient = evaluate(positions)
        xp = namespace(energy)
        return xp.isfinite(energy) & xp.isfinite(gradient).all(-1)

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        attempt, positions, good = state
        # Close in on a start that works, if there is one; else try wide and narrow by turns.
        centre = xp.where(good.any(), positions[good.argmax()], 0.0)
        radius = xp.where(good.any(), 2 * 0.7**attempt, 2 * 4.0 ** ((attempt + 3) % 7 - 3))
        fresh = centre + radius * (2 * randomness.stream(attempt).uniform(starts.shape) - 1)
        positions = select(good, positions, fresh)
        return attempt + 1, positions, usable(positions)

    good = usable(starts)
    xp = namespace(good)
    first = (xp.asarray(0), starts, good)
    return loop(lambda state: ~state[2].all() & (state[0] < _MOST_TRIES), retry, first)[1:]


def find_modes(evaluate: Evaluate, starts: Array, known: Modes | None = None) -> Modes:
    """Descend from every start, then measure the curvature at each distinct optimum.

    The lowest optimum need not hold the mass: the neck of a funnel is lower than any mode, so
    every optimum is weighed. Square matrices are formed, so this is for moderate dimensions.
    Modes that are `known` already are left out.
    """
    count, dimension = starts.shape
    descent = minimize(evaluate, starts, max_iterations=300 + 4 * dimension, patience=60)
    sound = without_pits(evaluate, descent.position, descent.energy)
    if np.isfinite(sound).any():
        descent = descent._replace(energy=sound)
    elif known is not None:
        return known.rows(np.zeros(0, int))
    xp = namespace(descent.energy)

    def add_next(state: tuple[Array, Modes]) -> tuple[Array, Modes]:
        pending, modes = state
        index = xp.where(pending, descent.energy, xp.inf).argmin()
        mode = _refine(evaluate, descent, index)
        slot, is_new = xp.arange(count) == index, ~_is_among(mode, modes)
        if known is not None:
            is_new &= ~_is_among(mode, known)
        modes = select(slot & is_new, Modes(*(xp.asarray(field)[None] for field in mode)), modes)
        explained = _explained(descent, mode.position, mode.energy, mode.factor)
        return pending & ~slot & ~(explained & mode.regular), modes

    pending = descent.finished & xp.isfinite(descent.energy)
    pending |= xp.arange(count) == descent.energy.argmin()
    for position, energy, factor, *_ in zip(*known or (), strict=True):
        pending &= ~_explained(descent, position, energy, factor)
    nothing = Modes(
        position=xp.zeros((count, dimension)),
        energy=xp.zeros(count),
        factor=xp.zeros((count, dimension, dimension)) + xp.eye(dimension),
        log_mass=xp.zeros(count) - xp.inf,
        regular=xp.zeros(count, bool),
    )
    return loop(lambda state: state[0].any(), add_next, (pending, nothing))[1]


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
            factor = whiten(along, np.zeros(len(among)), factor, len(starts)).factor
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
    dtype = jax.dtypes.canonicalize_dtype(float)
    centres = (position + 1e-3 * noise[0]).astype(dtype)
    ends = (centres + 64 * np.finfo(dtype).eps * noise[1]).astype(dtype)
    (before, slope), (after, _) = evaluate(centres), evaluate(ends)
    errors = abs(after - before - (slope * (ends - centres)).sum(-1))
    return bool((errors > 1 + 16 * np.finfo(dtype).eps * abs(before)).sum() > 1)


def _is_among(mode: Modes, others: Modes) -> Array:
    near = _squared_distance(others.position, mode.position, mode.factor) < 1
    return (near & others.regular & (others.energy < mode.energy + 1)).any()


def _explained(descent: BfgsState, position: Array, energy: Array, factor: Array) -> Array:
    """Which descents ended in this mode, or hopelessly far above it."""
    hopeless = descent.energy > energy + _HOPELESS_ENERGY + len(position)
    # Where the density has steps, curvature overstates how far a mode reaches.
    near = _squared_distance(descent.position, position, factor) < 1
    return (near & (descent.energy > energy - 1)) | hopeless


def _refine(evaluate: Evaluate, descent: BfgsState, index: Array) -> Modes:
    """Alternate measured curvature and descent, since BFGS can stop early on raw scales."""
    xp, count = namespace(descent.energy), len(descent.energy)

    def again(state: tuple[Array, Modes, Array]) -> tuple[Array, Modes, Array]:
        rounds, mode, _ = state
        starts = xp.zeros_like(descent.position) + mode.position
        budget = 60 * xp.minimum(rounds, 1)
        lower = minimize(evaluate, starts, factor=mode.factor, max_iterations=budget)
        position, energy = lower.position[0], lower.energy[0]
        whitening = whiten(evaluate, position, mode.factor, count)
        slope = (lower.gradient[0] @ whitening.factor) ** 2
        log_mass = xp.linalg.slogdet(whitening.factor)[1] - energy
        # At a kink the gradient stays near 1 in whitened units, however close the mode is.
        regular = whitening.settled & (slope.mean() < 2)
        done = (slope.sum() < 0.5) | ((rounds > 0) & (energy > mode.energy - 0.1))
        return rounds + 1, Modes(position, energy, whitening.factor, log_mass, regular), done

    energy, no = descent.energy[index], xp.asarray(False)
    most_rounds = xp.where(index == descent.energy.argmin(), 4, 2)
    guess = Modes(descent.position[index], energy, _root(descent.inverse.matrix[index]), energy, no)
    first = (xp.asarray(0), guess, no)
    return loop(lambda state: ~state[2] & (state[0] < most_rounds), again, first)[1]


def _root(matrix: Array) -> Array:
    """A square root that keeps its accuracy when the rows differ in scale by many orders."""
    xp = namespace(matrix)
    matrix = xp.where(xp.isfinite(matrix).all(), matrix, xp.eye(len(matrix)))
    scale = xp.sqrt(abs(xp.diag(matrix)).clip(1e-30, 1e30))
    values, vectors = xp.linalg.eigh(matrix / scale / scale[:, None])
    return scale[:, None] * vectors * xp.sqrt(abs(values).clip(xp.finfo(values.dtype).eps))


def _squared_distance(positions: Array, centre: Array, factor: Array) -> Array:
    xp = namespace(positions, centre, factor)
    return ((xp.linalg.pinv(factor, 1e-30) @ (positions - centre).T) ** 2).sum(0)
