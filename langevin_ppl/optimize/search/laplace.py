"""The Gaussian that fits a density around a point, from differences of gradients.

Differences over about half a standard deviation need no second derivatives, so nothing more is
compiled, and they stay meaningful at kinks and in single precision.
"""

from typing import NamedTuple

from langevin_ppl.density.staging import Array, loop, namespace
from langevin_ppl.optimize.search.quasi_newton import Evaluate

_PROBE = 0.5
_MOST_PASSES = 6


class Whitening(NamedTuple):
    """A `factor` A with A Aᵀ the inverse curvature; `settled` if that was confirmed positive."""

    factor: Array
    settled: Array
    passes: Array


def whiten(evaluate: Evaluate, position: Array, factor: Array, batch: int) -> Whitening:
    """Improve `factor` until the curvature in its coordinates is close to the identity."""
    xp = namespace(position, factor)

    def improve(now: Whitening) -> Whitening:
        curvature = _secant_curvature(evaluate, position, now.factor, batch)
        usable = xp.isfinite(curvature).all(-1)
        # A probe that left the support counts as very stiff, so the next pass stays closer.
        stiff = xp.diag(xp.where(usable, 0.0, 100.0))
        curvature = xp.where(usable[:, None] & usable, (curvature + curvature.T) / 2, stiff)
        values, vectors = xp.linalg.eigh(curvature)
        settled = usable.all() & (values[0] > 1 / 16) & (values[-1] < 16)
        factor = now.factor @ vectors / xp.sqrt(abs(values).clip(1e-4, 1e8))
        return Whitening(factor, settled, now.passes + 1)

    first = Whitening(factor, xp.asarray(False), xp.asarray(0))
    return loop(lambda now: ~now.settled & (now.passes < _MOST_PASSES), improve, first)


def _secant_curvature(evaluate: Evaluate, position: Array, factor: Array, batch: int) -> Array:
    """Aᵀ H A by central differences along the columns of A, `batch` gradients at a time."""
    xp, dimension = namespace(position, factor), len(position)
    calls = -(-2 * dimension // batch)
    offsets = xp.resize(xp.concatenate([factor.T, -factor.T]), (calls, batch, dimension))

    def probe(state: tuple[Array, Array]) -> tuple[Array, Array]:
        index, table = state
        energy, gradient = evaluate(position + _PROBE * table[index])
        gradient = xp.where(xp.isfinite(energy)[:, None], gradient, xp.nan)
        if hasattr(table, "at"):
            return index + 1, table.at[index].set(gradient)
        table[index] = gradient
        return index + 1, table

    _, table = loop(lambda state: state[0] < calls, probe, (xp.asarray(0), offsets))
    gradients = table.reshape(-1, dimension)
    return (gradients[:dimension] - gradients[dimension : 2 * dimension]) @ factor / (2 * _PROBE)


def misfit(evaluate: Evaluate, mode: Array, energy: Array, factor: Array, noise: Array) -> Array:
    """How far the energy at draws of the Gaussian is from its prediction (70% quantile)."""
    xp = namespace(mode, noise)
    gaps = abs(evaluate(mode + noise @ factor.T)[0] - energy - (noise**2).sum(-1) / 2)
    return xp.quantile(xp.where(xp.isfinite(gaps), gaps, 1e30), 0.7)
