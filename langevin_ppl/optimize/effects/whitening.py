"""Whiten all the effects together, given the other coordinates t.

The levels' priors are read from the model, as θ = loc(t) + S(t) u. Every other term of U is taken
as a quadratic in θ, with the curvature Q. So u has the precision H = I + SᵀQS, and z is u whitened.
With Q = 0 that is the non-centred form, and with a large Q the centred one (Papaspiliopoulos,
Roberts and Sköld 2007; Kleppe 2019). A chain is taken by its values and not its steps, which keeps
H sparse. The map is linear in z for each t, so it is a bijection whatever Q is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl.density import Array
from langevin_ppl.density.hierarchy import Hierarchy, Reading
from langevin_ppl.density.location_scale import Gaussian, previous
from langevin_ppl.optimize.effects import cholesky, priors
from langevin_ppl.optimize.effects.cholesky import Factor, Schedule, add, take

LARGEST_LOG_GAIN = 15.0


class BlockEntries(NamedTuple):
    """The places of a level's entries: between its `left` and `right` blocks, and in other rows."""

    between: Array
    left: Array
    right: Array
    outside: Array
    owners: Array


class Sparsity(NamedTuple):
    """H's entries below the diagonal, with the two `levels` that each one joins.

    `links` has, for each level, the entries of its blocks, or those between its chains' steps.
    """

    rows: Array
    columns: Array
    levels: Array
    links: tuple[BlockEntries | Array | None, ...]
    schedule: Schedule


class Whitening(NamedTuple):
    """Each term of U has the gradient G Q G (θ − anchor) + G² · (1, t) · pull in θ.

    t is the top coordinates less `centre`, and G = exp(`exponents` · t) has one value for each
    level. Q has a `diagonal` and entries `beside` it. A flat prior has a `weight` near 0.
    """

    sparsity: Sparsity
    diagonal: Array
    beside: Array
    anchor: Array
    pull: Array
    exponents: Array
    centre: Array
    weight: Array


class Carried(NamedTuple):
    """A point in both coordinates, with ∇U in the whitened ones, and θ with its prior's scale."""

    position: Array
    white: Array
    log_jacobian: Array
    gradient: Array
    effects: Array
    spread: Array


def colour(hierarchy: Hierarchy, whitening: Whitening, white: Array) -> tuple[Array, Array]:
    """The model's position at one whitened position, and the log Jacobian."""
    given = _Given.at(hierarchy, white)
    return given.coloured(whitening, given.factor(whitening), _joined(hierarchy, white))[:2]


def carry(
    hierarchy: Hierarchy, whitening: Whitening, point: Array, gradient: Array, in_model: Array
) -> Carried:
    """From a `point` in either coordinates and the model's ∇U. One program goes both ways."""

    def at(shift: Array) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
        given = _Given.at(hierarchy, point + shift)
        factor = given.factor(whitening)
        readings, fixed = jax.lax.stop_gradient((given.readings, factor))
        still = _Given(hierarchy, jax.lax.stop_gradient(given.position), readings)
        found = cholesky.whitened(whitening.sparsity.schedule, fixed, still.deviations(point))
        white = jnp.where(in_model, found, _joined(hierarchy, point))
        *mapped, solved = given.coloured(whitening, factor, white + _joined(hierarchy, shift))
        return tuple(mapped), (white, *still.effects(jax.lax.stop_gradient(solved)))

    (position, log_jacobian), pull_back, (white, *shown) = jax.vjp(at, 0 * point, has_aux=True)
    (pulled,) = pull_back((gradient, -jnp.ones_like(log_jacobian)))
    for level, rows in zip(hierarchy.levels, _split(hierarchy, white), strict=True):
        point = level.place.put(point, rows)
    return Carried(position, point, log_jacobian, pulled, *shown)


def term_gradient(hierarchy: Hierarchy, position: Array, effects: Array, weights: Array) -> Array:
    """The gradient in θ of a weighted sum of U's terms. Only t is read from `position`."""
    given = _Given.at(hierarchy, position)

    def energy(effects: Array) -> Array:
        pairs = zip(given.readings, _split(hierarchy, effects), strict=True)
        standard = [priors.standardized(x.effects, priors.quotient(y, x.gain)) for x, y in pairs]
        return -hierarchy.terms(given.filled(standard)[0], weights)

    return jax.grad(energy)(effects)


class _Given(NamedTuple):
    """A position with every level at zero, and the priors there."""

    hierarchy: Hierarchy
    position: Array
    readings: list[Reading]

    @classmethod
    def at(cls, hierarchy: Hierarchy, position: Array) -> "_Given":
        for level in hierarchy.levels:
            position = level.place.put(position, jnp.zeros_like(level.place.take(position)))
        return cls(hierarchy, position, [level.read(position) for level in hierarchy.levels])

    def site_prior(self, index: int, known: Array) -> Gaussian:
        """Given the levels before it, which are filled in `known`."""
        level = self.hierarchy.levels[index]
        reading = level.read(known) if level.is_nested else self.readings[index]
        return reading.site or reading.effects

    def filled(self, standard: list[Array]) -> tuple[Array, Array]:
        """The position at each level's u, and log |dx/du|."""
        position, log_jacobian = self.position, 0.0
        for index, level in enumerate(self.hierarchy.levels):
            prior = self.site_prior(index, position)
            position = level.place.put(position, priors.effects_of(prior, standard[index]))
            log_jacobian += priors.log_determinant(prior)
        return position, log_jacobian

    def coloured(self, whitening: Whitening, factor: Factor, white: Array) -> tuple[Array, ...]:
        solved = cholesky.coloured(whitening.sparsity.schedule, factor, white)
        position, log_jacobian = self.filled(self._standard(solved))
        return position, log_jacobian + factor.log_determinant, solved

    def deviations(self, position: Array) -> Array:
        """What `coloured` solves for, from the position that it gives."""
        known, parts = self.position, []
        for index, level in enumerate(self.hierarchy.levels):
            value, decay = level.place.take(position), _decay(self.readings[index].effects)
            standard = priors.standardized(self.site_prior(index, known), value)
            parts.append(priors.mean_of(Gaussian(standard, 1.0, decay)))
            known = level.place.put(known, value)
        return _flat(parts)

    def effects(self, solved: Array) -> tuple[Array, Array]:
        pairs = zip(self.readings, self._standard(solved), strict=True)
        values = [x.gain * priors.effects_of(x.effects, standard) for x, standard in pairs]
        return _flat(values), _flat([abs(x.gain) * _spread(x.effects) for x in self.readings])

    def factor(self, whitening: Whitening) -> Factor:
        sparsity, size = whitening.sparsity, len(whitening.anchor)
        diagonal, beside, pull = self._quadratic(whitening)
        scale = _flat([x.gain * _elementwise(x.effects) for x in self.readings])
        beside *= take(scale, sparsity.rows) * take(scale, sparsity.columns)
        values = jnp.concatenate([diagonal * scale**2, pull * scale, beside, jnp.zeros(1)])
        own = []
        for (prior, *_), links in zip(self.readings, sparsity.links, strict=True):
            own.append(jnp.zeros_like(prior.loc))
            if isinstance(links, BlockEntries):
                values = _with_blocks(values, links, prior.scale)
            elif (decay := _decay(prior)) is not None:
                values = add(values, links, -decay[:, 1:])
                own[-1] = jnp.pad(decay[:, 1:] ** 2, ((0, 0), (0, 1)))
        # Rounding must not leave the matrix indefinite.
        ridge = 1 + 16 * jnp.finfo(values.dtype).eps
        diagonal = (values[:size] + whitening.weight + _flat(own)) * ridge
        values = jnp.concatenate([diagonal, values[size:]])
        return cholesky.factorised(sparsity.schedule, values, size)

    def _quadratic(self, whitening: Whitening) -> tuple[Array, Array, Array]:
        """The terms' Q, and minus their gradient at the priors' mean."""
        rows, columns, levels, *_ = whitening.sparsity
        offsets = self.position[np.array(self.hierarchy.top, int)] - whitening.centre
        gains = jnp.exp((whitening.exponents @ offsets).clip(-LARGEST_LOG_GAIN, LARGEST_LOG_GAIN))
        sizes = enumerate(level.place.size for level in self.hierarchy.levels)
        squares = jnp.hstack([gains[:, k, None] ** 2 * jnp.ones(size) for k, size in sizes])
        diagonal = (squares * whitening.diagonal).sum(0)
        beside = (_by_level(gains, levels[0]) * _by_level(gains, levels[1]) * whitening.beside).sum(
            0
        )
        away = whitening.anchor - _flat([x.gain * priors.mean_of(x.effects) for x in self.readings])
        pull = diagonal * away - (squares * (jnp.r_[1, offsets] @ whitening.pull)).sum(0)
        ends = jnp.stack([rows, columns])
        return diagonal, beside, add(pull, ends, beside * take(away, ends[::-1]))

    def _standard(self, solved: Array) -> list[Array]:
        decays = (_decay(reading.effects) for reading in self.readings)
        pairs = zip(_split(self.hierarchy, solved), decays, strict=True)
        return [rows if decay is None else rows - decay * previous(rows) for rows, decay in pairs]


def _by_level(gains: Array, levels: Array) -> Array:
    """`gains[:, levels]`, whose gradient would be a slow scatter."""
    return gains @ (jnp.arange(gains.shape[1])[:, None] == levels).astype(gains.dtype)


def _with_blocks(values: Array, entries: BlockEntries, scales: Array) -> Array:
    """SᵀHS for one level's S."""
    between = priors.product(take(values, entries.between), take(scales, entries.right))
    between = priors.product(take(scales, entries.left).mT, between)
    # Within a block, each entry beside the diagonal is listed twice.
    within = (entries.left == entries.right)[:, None, None]
    between *= jnp.where(within, (1 + jnp.eye(scales.shape[-1])) / 2, 1)
    outside = take(values, entries.outside)
    if len(scales) == 1:
        outside @= scales[0]
    else:
        outside = priors.product(outside[:, None], take(scales, entries.owners))
    places = _flat([entries.between, entries.outside])
    untouched = jnp.ones(len(values), bool).at[places].set(False)
    return add(jnp.where(untouched, values, 0), places, _flat([between, outside]))


def _decay(prior: Gaussian) -> Array | None:
    """A chain's slope once each value is divided by the scale of its own step."""
    if prior.slope is None:
        return None
    return priors.quotient(prior.slope * previous(prior.scale), prior.scale)


def _elementwise(prior: Gaussian) -> Array:
    return jnp.ones_like(prior.loc) if priors.in_blocks(prior) else prior.scale


def _spread(prior: Gaussian) -> Array:
    return jnp.linalg.norm(prior.scale, axis=-1) if priors.in_blocks(prior) else abs(prior.scale)


def _flat(parts: list[Array]) -> Array:
    return jnp.concatenate([part.ravel() for part in parts])


def _joined(hierarchy: Hierarchy, position: Array) -> Array:
    return _flat([level.place.take(position) for level in hierarchy.levels])


def _split(hierarchy: Hierarchy, joined: Array) -> list[Array]:
    pairs = zip(hierarchy.levels, hierarchy.parts, strict=True)
    return [joined[part].reshape(-1, level.place.width) for level, part in pairs]
