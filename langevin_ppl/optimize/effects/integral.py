"""Integrate the effects out by Laplace's method, with their exact and sparse curvature H.

At their mode û given the top t, the log integral is f(t, û) − log det(H)/2 + n log(2π)/2. The
sampler's whitening only approximates H, which would bias an estimate but cannot bias draws.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density import Array, TracedFunction
from langevin_ppl.density.replay import LogTerms
from langevin_ppl.density.staging import select
from langevin_ppl.optimize.effects import cholesky
from langevin_ppl.optimize.effects.couplings import find_couplings
from langevin_ppl.optimize.effects.elimination import plan_elimination

_MOST_STEPS, _LEAST_DAMPING = 100, 1e-3
# Nanoseconds of a factorisation, and numbers that the products with H handle.
_LONGEST_FACTORISATION, _MOST_NUMBERS = 3e9, 2e9


class Conditional(NamedTuple):
    """The effects' Gaussian at one top, and how its mode moves along some directions of the top."""

    mode: Array
    factor: cholesky.Factor
    slopes: Array


class _Search(NamedTuple):
    steps: Array
    effects: Array
    damping: Array
    matrix: Array
    is_done: Array


class Integral(NamedTuple):
    """A callable pytree, from the top to its terms. Only its first derivative is right.

    H times the `probes` holds each of H's entries, at the `places` of a probe and a row.
    """

    joint: TracedFunction
    probes: Array
    places: Array
    schedule: cholesky.Schedule

    @classmethod
    def of(cls, joint: TracedFunction, num_top: int, owners: np.ndarray) -> "Integral | None":
        """`owners` numbers each effect's site. None if too many effects are coupled."""
        size, random = len(owners), np.random.default_rng(0)
        point = 0.01 * random.normal(size=num_top), 0.1 * random.normal(size=size)
        times = partial(_curvature_times, joint, *point, hasty=joint.is_light)
        found = find_couplings(lambda rows: np.array([times(1.0 * x) for x in rows]), owners)
        pattern = found.pattern + sparse.eye_array(size, dtype=bool, format="csr")
        colours = found.colours.clip(0)
        if not found.is_whole or colours.max() * joint.work > _MOST_NUMBERS:
            return None
        if (plan := plan_elimination(pattern, np.arange(size), _LONGEST_FACTORISATION)) is None:
            return None
        rows, columns = (np.r_[:size, ends] for ends in plan.entries)
        # A hub's own row mixes its neighbours up, so those entries are read from theirs.
        rows, columns = np.where(found.hubs[rows], [columns, rows], [rows, columns])
        # Room for fill reads a last product, which is zero.
        probes = np.arange(colours.max() + 1)[:, None] == colours
        places = np.array([np.where(pattern[rows, columns], colours[columns], -1), rows])
        return cls(joint, 1.0 * probes, places, plan.schedule())

    def __call__(self, top: Array) -> LogTerms:
        found = self._search(jax.lax.stop_gradient(top))
        # One more step of Newton's has the derivative of the mode itself.
        pull = jax.grad(self._inner(top))(found.effects)
        mode = found.effects + self._solved(self._factor(found.matrix, pull))
        parts, factor = self.joint(top, mode), self._factor(self._expanded(top, mode)[2], 0 * mode)
        volume = factor.log_determinant + len(mode) * np.log(2 * np.pi) / 2
        value = jnp.where(found.is_done, parts.inner + volume, jnp.nan)
        return parts.outer._replace(log_likelihood=value)

    def _inner(self, top: Array) -> Callable[[Array], Array]:
        return lambda effects: self.joint(top, effects).inner

    def _expanded(self, top: Array, effects: Array) -> tuple[Array, Array, Array]:
        """f, its gradient, and H's diagonal followed by its other entries."""
        (value, gradient), times = jax.linearize(jax.value_and_grad(self._inner(top)), effects)
        products = jnp.vstack([-jax.vmap(times)(self.probes)[1], 0 * effects])
        return value, gradient, products[self.places[0], self.places[1]]

    def _factor(self, matrix: Array, pull: Array) -> cholesky.Factor:
        size = len(pull)
        values = jnp.concatenate([matrix[:size], pull, matrix[size:], jnp.zeros(1)])
        return cholesky.factorised(self.schedule, values, size)

    def _solved(self, factor: cholesky.Factor) -> Array:
        return cholesky.coloured(self.schedule, factor, jnp.zeros_like(factor.pivots))

    def _search(self, top: Array) -> _Search:
        """Newton's method, damped as by Levenberg and Marquardt where it must be."""
        size = self.probes.shape[1]

        def step(now: _Search) -> _Search:
            value, gradient, matrix = self._expanded(top, now.effects)
            damped = matrix.at[:size].add(now.damping * (abs(matrix[:size]) + 1))
            factor = self._factor(damped, gradient)
            move, noise = self._solved(factor), 1e-12 * (1 + abs(value))
            is_better = (factor.pivots > 0).all() & (
                self._inner(top)(now.effects + move) >= value - noise
            )
            lighter = jnp.where(now.damping > _LEAST_DAMPING, now.damping / 10, 0)
            damping = jnp.where(is_better, lighter, jnp.maximum(30 * now.damping, _LEAST_DAMPING))
            is_done = is_better & (now.damping == 0) & (gradient @ move < noise)
            steps = jnp.where(jnp.isfinite(value), now.steps + 1, _MOST_STEPS)
            effects = select(is_better, now.effects + move, now.effects)
            return _Search(steps, effects, damping, matrix, is_done)

        first = _Search(0, jnp.zeros(size), 0.0, jnp.zeros(self.places.shape[1]), False)
        return jax.lax.while_loop(lambda x: (x.steps < _MOST_STEPS) & ~x.is_done, step, first)


@quick_jit
def _curvature_times(joint: TracedFunction, top: Array, effects: Array, move: Array) -> Array:
    return jax.jvp(jax.grad(lambda x: joint(top, x).inner), (effects,), (move,))[1]


@quick_jit
def conditional(integral: Integral, top: Array, directions: Array) -> Conditional:
    found = integral._search(top)

    def slope(direction: Array) -> Array:
        pull = jax.jvp(lambda x: jax.grad(integral._inner(x))(found.effects), (top,), (direction,))
        return integral._solved(integral._factor(found.matrix, pull[1]))

    factor = integral._factor(found.matrix, 0 * found.effects)
    return Conditional(found.effects, factor, jax.lax.map(slope, directions))


@quick_jit
def displaced(integral: Integral, at: Conditional, rows: Any) -> tuple[Array, Array]:
    """f and the model's position, for rows of a top, a shift of the mode and standard noise."""

    def one(row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        top, shift, noise = row
        effects = (
            at.mode + shift @ at.slopes + cholesky.coloured(integral.schedule, at.factor, noise)
        )
        parts = integral.joint(top, effects)
        return parts.inner, parts.position

    # Row by row, since LAPACK can stall on a batch.
    return jax.lax.map(one, rows)
