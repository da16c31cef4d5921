"""BFGS from several starts at once, with one batched gradient an iteration.

Each start keeps its own line search, so none waits for another. Above `DENSE_LIMIT` dimensions
the inverse Hessian is held as its last few updates (L-BFGS) and no square matrix is formed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from langevin_ppl.density.staging import Array, select

Evaluate = Callable[[Array], tuple[Array, Array]]
DENSE_LIMIT = 256
_MEMORY = 10
# Shrinking one direction an iteration is safer on raw scales, but too slow for this many.
_MANY = 16


def _dot(left: Array, right: Array) -> Array:
    return (left * right).sum(-1, keepdims=True)


class DenseInverse(NamedTuple):
    """An inverse Hessian for each start, `[start, dimension, dimension]`."""

    matrix: Array

    def times(self, vector: Array) -> Array:
        return (self.matrix @ vector[..., None])[..., 0]

    def updated(self, move: Array, change: Array, unscaled: Array) -> "DenseInverse":
        curvature, mapped = _dot(move, change), self.times(change)
        # BFGS is quick to shrink an estimate and slow to grow one, so growth is done by scaling.
        # An `unscaled` identity may be shrunk as a whole too, once.
        growth = (curvature / _dot(change, mapped)).clip(1.0 - unscaled[:, None], 100)
        mapped = growth * mapped
        half = ((1 + _dot(change, mapped) / curvature) * move / 2 - mapped) / curvature
        outer = half[..., :, None] * move[..., None, :]
        return DenseInverse(growth[..., None] * self.matrix + outer + outer.swapaxes(-1, -2))


class LimitedInverse(NamedTuple):
    """A diagonal and the latest moves and gradient changes, `[start, memory, dimension]`."""

    diagonal: Array
    moves: Array
    changes: Array

    def times(self, vector: Array) -> Array:
        pairs = [(self.moves[:, age], self.changes[:, age]) for age in range(_MEMORY)]
        weights = []
        for move, change in pairs:
            weights.append(_dot(move, vector))
            vector = vector - weights[-1] * change
        vector = self.diagonal * vector
        for (move, change), weight in zip(pairs[::-1], weights[::-1], strict=True):
            vector = vector + (weight - _dot(change, vector)) * move
        return vector

    def updated(self, move: Array, change: Array, unscaled: Array) -> "LimitedInverse":
        norm = np.sqrt(_dot(move, change))
        move, change = move / norm, change / norm
        # The diagonal of a BFGS update of the rescaled diagonal (Gilbert and Lemaréchal, 1989).
        hessian = _dot(change, self.diagonal * change) / self.diagonal
        explained = (hessian * move) ** 2 / _dot(move, hessian * move)
        return LimitedInverse(
            1 / np.maximum(hessian + change**2 - explained, 1e-3 * hessian),
            np.concatenate([move[:, None], self.moves[:, :-1]], axis=1),
            np.concatenate([change[:, None], self.changes[:, :-1]], axis=1),
        )


class BfgsState(NamedTuple):
    """Where each start has got to. `converged` is a prediction, which curvature must verify."""

    position: Array
    energy: Array
    gradient: Array
    inverse: Any
    length: Array
    reach: Array
    unscaled: Array
    converged: Array
    finished: Array
    iterations: int
    last_gain: int

    @property
    def has_arrived(self) -> bool:
        """Whether any start has ended at a finite energy."""
        return bool(np.isfinite(self.energy[self.finished]).any())


@np.errstate(all="ignore")
def minimize(
    evaluate: Evaluate,
    starts: Array,
    *,
    factor: Array | None = None,
    tolerance: float = 1e-3,
    max_iterations: int = 500,
    patience: float = np.inf,
    hope: float = np.inf,
) -> BfgsState:
    """Descend from each row of `starts` until the predicted gain is below `tolerance`.

    `evaluate` maps `[start, dimension]` to energies and gradients. `factor` is a matrix A with
    A Aᵀ a first guess of the inverse Hessian. Once the lowest start has finished, the others
    get `patience` more iterations after the last time that the lowest energy improved. All end
    after `hope` iterations if none has by then.
    """
    energy, gradient = evaluate(starts)
    count, dimension = starts.shape
    usable = np.isfinite(energy) & np.isfinite(gradient).all(-1)
    ones, inverse = np.ones(count), _first_inverse(count, dimension, factor)
    reach = ones if factor is None else ones * np.inf
    energy = np.where(usable, energy, np.inf)
    flags = (ones > 0) & (factor is None and dimension >= _MANY), ones < 0, ~usable
    now = BfgsState(starts, energy, gradient, inverse, ones, reach, *flags, 0, 0)
    while now.iterations < max_iterations and not now.finished.all():
        if now.finished[now.energy.argmin()] and now.iterations > now.last_gain + patience:
            break
        if now.iterations >= hope and not now.has_arrived:
            break
        now = _iterate(evaluate, now, tolerance)
    return now


def sparing(evaluate: Evaluate) -> Evaluate:
    """Rows that have not moved since the last call cost nothing, as those of finished starts."""
    known: dict[bytes, tuple[Array, Array]] = {}

    def spared(positions: Array) -> tuple[Array, Array]:
        nonlocal known
        keys = [row.tobytes() for row in positions]
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            found = zip(*evaluate(positions[list(new.values())]), strict=True)
            known.update(zip(new, found, strict=True))
        known = {key: known[key] for key in keys}
        energies, gradients = zip(*map(known.__getitem__, keys), strict=True)
        return np.array(energies), np.array(gradients)

    return spared


def _first_inverse(count: int, dimension: int, factor: Array | None) -> Any:
    if factor is None and dimension > DENSE_LIMIT:
        empty = np.zeros((count, _MEMORY, dimension))
        return LimitedInverse(np.ones((count, dimension)), empty, empty)
    matrix = np.eye(dimension) if factor is None else factor @ factor.T
    return DenseInverse(np.broadcast_to(matrix, (count, dimension, dimension)))


def _iterate(evaluate: Evaluate, now: BfgsState, tolerance: float) -> BfgsState:
    direction = np.where(now.finished[:, None], 0.0, -now.inverse.times(now.gradient))
    span = abs(direction).max(-1)
    length = np.minimum(now.length, now.reach / span)
    move = length[:, None] * direction
    energy, gradient = evaluate(now.position + move)

    slope, new_slope = _dot(now.gradient, move)[:, 0], _dot(gradient, move)[:, 0]
    rise = energy - now.energy
    # Where rounding hides the change in energy, the two slopes still measure it.
    rounding = 4 * np.finfo(getattr(evaluate, "dtype", float)).eps * abs(now.energy)
    rise = np.where(abs(rise) < rounding, (slope + new_slope) / 2, rise)
    finite = np.isfinite(energy) & np.isfinite(gradient).all(-1)
    accepted = finite & (rise <= 1e-4 * slope) & ~now.finished

    curved = accepted & (new_slope > (1 - 1e-6) * slope)
    updated = now.inverse.updated(move, gradient - now.gradient, now.unscaled)
    inverse = select(curved, updated, now.inverse)
    parabola = np.where(finite, -slope / (2 * (rise - slope)), 0.0)
    shorter = length * np.where(parabola > 0.1, np.minimum(parabola, 0.5), 0.1)
    longer = np.where(new_slope < 0.9 * slope, np.maximum(4 * length, 1.0), 1.0)

    predicted = _dot(gradient, inverse.times(gradient))[:, 0] / 2
    converged = accepted & (predicted < tolerance) & (-rise < tolerance) & ~(longer > 1)
    stalled = ~accepted & ~(-slope > 1e-6 * tolerance)
    energy = np.where(accepted, energy, now.energy)
    improved = np.min(energy) < now.energy.min() - 0.1
    return BfgsState(
        position=np.where(accepted[:, None], now.position + move, now.position),
        energy=energy,
        gradient=np.where(accepted[:, None], gradient, now.gradient),
        inverse=inverse,
        length=np.where(accepted, longer, shorter),
        reach=np.where(accepted, np.maximum(now.reach, 3 * length * span), now.reach),
        unscaled=now.unscaled & ~curved,
        converged=now.converged | converged,
        finished=now.finished | converged | stalled,
        iterations=now.iterations + 1,
        last_gain=now.iterations if improved else now.last_gain,
    )
