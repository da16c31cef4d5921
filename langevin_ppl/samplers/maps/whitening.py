"""Whiten each level given its parents, with the rest of the model as a pseudo-observation of it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density import Array
from langevin_ppl.density.hierarchy import Hierarchy, Level
from langevin_ppl.density.staging import as_device_dtypes, fetch
from langevin_ppl.samplers.maps import conditionals

# A map of positions, which also gives the log of its Jacobian determinant.
Bijection = Callable[[Array], tuple[Array, Array]]
Regressors = Callable[[Array], Array]
# Positions, with U and ∇U there.
State = tuple[Array, Array, Array]
# A search sends 8 rows at a time, and a window thousands.
_ROWS_AT_ONCE, _MOST_GROUPS, _MOST_NUMBERS = 8, 16, 2**13
_LIGHT_DIMENSION = 32


class PseudoObservation(NamedTuple):
    """The rest of the model as the energy exp(exponents · t) (θ·Qθ / 2 − θ·r) of a level's effects.

    t holds the top coordinates and the effects of small levels above, less `centre`. Q is
    `precision`, a matrix for each cell, which is a block or one element. r is `pull` times
    (1, t). A level that is not `active` is left as it is, by the same compiled program.
    """

    precision: Array
    pull: Array
    exponents: Array
    centre: Array
    active: Array

    @classmethod
    def blank(cls, level: Level, num_top: int) -> "PseudoObservation":
        """Made active, with no information, it would give the non-centred form."""
        width = level.coupled
        shape, top = (level.place.size // width, width), np.zeros(num_top)
        return cls(np.zeros((*shape, width)), np.zeros((*shape, 1 + num_top)), top, top, np.False_)

    def idle(self) -> "PseudoObservation":
        return PseudoObservation(*map(np.zeros_like, self))


class Evidence(NamedTuple):
    """What a draw shows of a level, by cell: θ, the rest's ∇U there, and the prior's variance."""

    effects: Array
    gradient: Array
    variance: Array


def colour(
    hierarchy: Hierarchy, observations: Sequence[PseudoObservation], position: Array
) -> tuple[Array, Array]:
    """The model's position at one whitened position, and the log Jacobian."""
    log_jacobian = 0.0
    for colour_level, _ in _maps(hierarchy, observations):
        position, term = colour_level(position)
        log_jacobian += term
    return position, log_jacobian


def coloured_positions(
    hierarchy: Hierarchy, observations: Sequence[PseudoObservation], positions: Array
) -> Array:
    """Whitened positions, with any leading axes, in the model's coordinates."""
    return _by_rows(_colour_rows, hierarchy, observations, (positions,))


def whitened_states(
    hierarchy: Hierarchy, observations: Sequence[PseudoObservation], states: State
) -> tuple[State, list[tuple[Evidence, Array]]]:
    """The model's states in whitened coordinates, with each level's evidence and regressors t."""
    return _by_rows(_whiten_rows, hierarchy, observations, states)


def _observed(
    level: Level, top: Regressors, observation: PseudoObservation, position: Array
) -> tuple[Array, Array]:
    """Q and r at this position, in the level's rows."""
    offsets = top(position) - observation.centre
    weight = jnp.exp((observation.exponents * offsets).sum())
    pull = observation.pull[..., 0] + (observation.pull[..., 1:] * offsets).sum(-1)
    precision, shape = observation.precision, (-1, level.place.width)
    precision = precision if level.coupled > 1 else precision.reshape(shape)
    return weight * precision, weight * pull.reshape(shape)


def _colour_level(
    level: Level, top: Regressors, observation: PseudoObservation, position: Array
) -> tuple[Array, Array]:
    (prior, site), white = _read(level, observation, position), level.place.take(position)
    observed = _observed(level, top, observation, position)
    standard, value, log_jacobian = conditionals.coloured(prior, *observed, white)
    if site is not None:
        value = conditionals.effects_of(site, standard)
    log_jacobian += conditionals.log_determinant(site or prior)
    return level.place.put(position, value), log_jacobian


def _whiten_level(
    level: Level, top: Regressors, observation: PseudoObservation, position: Array
) -> tuple[Array, Array]:
    (prior, site), value = _read(level, observation, position), level.place.take(position)
    observed = _observed(level, top, observation, position)
    standard = conditionals.standardized(site or prior, value)
    effects = value if site is None else conditionals.effects_of(prior, standard)
    white, log_jacobian = conditionals.whitened(prior, *observed, standard, effects)
    log_jacobian -= conditionals.log_determinant(site or prior)
    return level.place.put(position, white), log_jacobian


def _read(level: Level, observation: PseudoObservation, position: Array) -> Array:
    """The level's prior or, if it is not active, a standard Normal, which changes nothing."""

    def unless_idle(prior: Array) -> Array:
        unit = jnp.eye(prior.scale.shape[-1]) if prior.scale.ndim == 3 else 1
        idle = prior._replace(loc=0, scale=unit, slope=None if prior.slope is None else 0)
        return jax.tree.map(partial(jnp.where, observation.active), prior, idle)

    prior, site = level.read(position)
    return unless_idle(prior), site and unless_idle(site)


def _transported(forward: Bijection, backward: Bijection, state: State) -> State:
    """The same distribution in the coordinates that `forward` gives and `backward` undoes."""
    position, energy, gradient = state
    position = forward(position)[0]
    (_, log_jacobian), pull_back = jax.vjp(backward, position)
    return position, energy - log_jacobian, *pull_back((gradient, -jnp.ones_like(log_jacobian)))


def _maps(
    hierarchy: Hierarchy, observations: Sequence[PseudoObservation]
) -> list[tuple[Bijection, Bijection]]:
    tops = [partial(_regressors, hierarchy, index) for index in range(len(observations))]
    given = zip(hierarchy.levels, tops, observations, strict=True)
    return [(partial(_colour_level, *x), partial(_whiten_level, *x)) for x in given]


def _regressors(hierarchy: Hierarchy, index: int, position: Array) -> Array:
    effects = [_effects(level, position).ravel() for level in hierarchy.above(index)]
    return jnp.concatenate([position[np.array(hierarchy.top, int)], *effects])


def _effects(level: Level, position: Array) -> Array:
    (prior, site), value = level.read(position), level.place.take(position)
    if site is None:
        return value
    return conditionals.effects_of(prior, conditionals.standardized(site, value))


def _whiten_state(
    hierarchy: Hierarchy, observations: Sequence[PseudoObservation], state: State
) -> tuple[State, list[tuple[Evidence, Array]]]:
    """The last level goes first, so that each one's gradient is free of the levels below it."""
    evidence: list[Evidence] = []
    regressors = [_regressors(hierarchy, index, state[0]) for index in range(len(observations))]
    steps = zip(hierarchy.levels, _maps(hierarchy, observations), strict=True)
    for level, (colour, whiten) in reversed([*steps]):
        evidence.insert(0, _evidence(level, state))
        state = _transported(whiten, colour, state)
    return state, list(zip(evidence, regressors, strict=True))


def _evidence(level: Level, state: State) -> Evidence:
    position, _, gradient = state
    (prior, site), effects = level.read(position), _effects(level, position)
    rest = level.place.take(gradient + jax.grad(level.log_prior)(position))
    if site is not None:
        rest = conditionals.effect_gradient(prior, site.scale * rest)
    variance = (prior.scale**2).sum(-1) if level.in_blocks else prior.scale**2
    return Evidence(*(x.reshape(-1, level.coupled) for x in (effects, rest, variance)))


@quick_jit
def _colour_rows(hierarchy: Hierarchy, observations: Array, count: Array, states: State) -> Array:
    return _each_row(colour, hierarchy, observations, count, states[0])[0]


@quick_jit
def _whiten_rows(hierarchy: Hierarchy, observations: Array, count: Array, states: State) -> Array:
    return _each_row(_whiten_state, hierarchy, observations, count, states)


def _each_row(
    carry: Array, hierarchy: Hierarchy, observations: Array, count: Array, states: State
) -> Array:
    """Only the first `count` rows cost time. Wide blocks go singly: batched LAPACK can deadlock."""
    width = 1 if any(level.is_wide for level in hierarchy.levels) else _ROWS_AT_ONCE
    several = jax.jit(jax.vmap(partial(carry, hierarchy, observations)))
    groups = jax.tree.map(lambda x: x.reshape(-1, width, *x.shape[1:]), states)

    def carried(index: Array) -> Array:
        return several(jax.tree.map(lambda x: x[index], groups))

    def fill(index: Array, found: Array) -> Array:
        put = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(put, found, carried(index))

    with jax.default_matmul_precision("highest"):
        size, shapes = len(jax.tree.leaves(groups)[0]), jax.eval_shape(carried, count)
        blank = jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), shapes)
        found = jax.lax.fori_loop(0, -(-count // width), fill, blank)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), found)


def _by_rows(program: Array, hierarchy: Hierarchy, observations: Array, states: Array) -> Array:
    """Rows go in batches of one size, which compiles once and bounds the memory of a batch."""
    shape, dimension = states[0].shape[:-1], states[0].shape[-1]
    groups = np.clip(_MOST_NUMBERS // (_ROWS_AT_ONCE * dimension), 1, _MOST_GROUPS)
    size, count = _ROWS_AT_ONCE * int(groups), math.prod(shape)
    rows = as_device_dtypes([field.reshape(count, *field.shape[len(shape) :]) for field in states])
    observations = as_device_dtypes(tuple(observations))
    hasty = dimension <= _LIGHT_DIMENSION and all(x.read.is_light for x in hierarchy.levels)

    def batch(first: int) -> Array:
        padded = tuple(field[np.arange(first, first + size) % count] for field in rows)
        used = np.int32(min(count - first, size))
        return fetch(program(hierarchy, observations, used, padded, hasty=hasty))

    def joined(*leaves: np.ndarray) -> np.ndarray:
        return np.concatenate(leaves)[:count].reshape(shape + leaves[0].shape[1:])

    return jax.tree.map(joined, *map(batch, range(0, count, size)))
