"""Read one site of a traced model as a level, whether it is written centred or not."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl._compat.dataflow import Arrays, Flow, Part, Program, shape_of
from langevin_ppl.density.hierarchy import Place, Reading
from langevin_ppl.density.location_scale import Gaussian, previous
from langevin_ppl.density.staging import Array

# A block's cost grows as the cube of its width.
WIDEST_BLOCK = 256
# A site of fewer elements under a fixed prior is a coefficient, not a set of groups.
_FEWEST_GROUPS, _MOST_COUPLED_CHAINS = 3, 4
_STANDARD = Part(lambda _: Gaussian(0.0, 1.0), frozenset())


class Kind(NamedTuple):
    multivariate: bool
    normal: bool
    scanned: bool
    constrained: bool


class Reader(NamedTuple):
    """`is_fixed` if no other site sets its prior or scales it."""

    place: Place
    read: Callable[[Arrays], Reading]
    is_fixed: bool


def reader_of(program: Program, place: Place, kind: Kind, factors: list[str]) -> Reader | None:
    """The `program` gives each latent site's Gaussian, if it has one, and every site's arrays."""
    name, variables = place.name, program.results[0][place.name]
    if variables is None and kind.constrained:
        return None
    prior = _STANDARD if variables is None else program.part(variables)
    # A chain is read at zero. Unless it is linear, that says nothing or is not even finite.
    if name in prior.arguments and not kind.constrained:
        is_linear = variables.loc in program.affine_images(variables.loc, name)
        if not is_linear or name in program.part(variables.scale).arguments:
            return None
    uses = {other: arrays for other, arrays in program.results[1].items() if other != name}
    # A factor divides by its own scale, so it shows the site's effects only if nothing else does.
    by_sites = {other: arrays for other, arrays in uses.items() if other not in factors}
    if factors and name in program.part(by_sites).arguments:
        uses = by_sites
    images = program.affine_images(uses, name) if place.size >= _FEWEST_GROUPS else {}

    if kind.scanned and name in prior.arguments:
        place, read = replace(place, axis=0), _read_scanned
    elif variables and (kind.multivariate or variables.slope is not None):
        place = replace(place, axis=len(place.shape) - 1)
        if kind.multivariate and place.width > WIDEST_BLOCK:
            return None
        read = _read_blocks if kind.multivariate else _read_elements
    elif not kind.constrained and (found := _non_centred(program, images, prior, place)):
        return found
    else:
        read = _read_elements
    own = partial(read, prior, place)
    if prior.arguments - {name} or not (scaled := program.last_scalings(images)):
        return Reader(place, own, not prior.arguments - {name})
    return Reader(place, partial(_read_multiplied, own, program.part(scaled), place), False)


def _non_centred(
    program: Program, images: Mapping[Any, Flow], prior: Part, place: Place
) -> Reader | None:
    """For a site that the model multiplies by a scale, or adds up into a random walk."""
    centred = bool(prior.arguments)

    def is_effects(shape: tuple[int, ...], flow: Flow) -> bool:
        if flow.mixing == "chain":
            return shape == place.shape and (centred or flow.scalings > 0)
        if centred or not flow.scalings or math.prod(shape) != place.size:
            return False
        in_both = flow.extent in shape and flow.extent in place.shape
        return flow.mixing == "none" or (
            flow.mixing == "block" and in_both and flow.extent <= WIDEST_BLOCK
        )

    if not (effects := [x for x, flow in images.items() if is_effects(shape_of(x), flow)]):
        return None
    variable = max(reversed(effects), key=lambda variable: images[variable].scalings)
    flow, image = images[variable], program.part(variable)
    axes = {"chain": flow.extent, "block": _last_axis(place.shape, flow.extent)}
    place, read = replace(place, axis=axes.get(flow.mixing)), _IMAGES[flow.mixing]
    return Reader(place, partial(_read_image, read, image, prior, place), False)


def _last_axis(shape: tuple[int, ...], width: int) -> int | None:
    return max((axis for axis, size in enumerate(shape) if size == width), default=None)


def _read_elements(prior: Part, place: Place, values: Arrays) -> Reading:
    return Reading(jax.tree.map(place.arranged, prior.function(values)))


def _read_blocks(prior: Part, place: Place, values: Arrays) -> Reading:
    loc, factor, _ = prior.function(values)
    # NumPyro's density ignores whatever lies above the diagonal, and so does the Jacobian.
    factor = jnp.broadcast_to(jnp.tril(factor), (*place.shape, place.width))
    return Reading(Gaussian(place.arranged(loc), factor.reshape(-1, place.width, place.width)))


def _read_scanned(prior: Part, place: Place, values: Arrays) -> Reading:
    """Each step's location is taken as linear in the step before."""

    def at(site: Array) -> Gaussian:
        return prior.function({**values, place.name: site})

    gaussian, derivative = jax.linearize(at, values[place.name])
    count = place.size // place.width
    # A few series may feed each other, as a slope feeds a level. Many are taken to be apart.
    masks = np.eye(count) if count <= _MOST_COUPLED_CHAINS else np.ones((1, count))
    slope = sum(
        mask * place.arranged(derivative(place.shaped(mask + jnp.zeros(place.width))).loc)
        for mask in masks[..., None].astype(values[place.name].dtype)
    )
    return Reading(Gaussian(place.arranged(gaussian.loc), place.arranged(gaussian.scale), slope))


Affine = Callable[[Array], Any]
Image = Callable[[Affine, Place, Array], Gaussian]


def _read_image(read: Image, image: Part, prior: Part, place: Place, values: Arrays) -> Reading:
    """The effects are an affine function of the standardised site, which derivatives reveal."""
    site = _read_elements(prior, place, values).effects

    def effects(standard: Array) -> Any:
        return image.function(
            {**values, place.name: place.shaped(site.loc + site.scale * standard)}
        )

    return Reading(read(effects, place, place.arranged(values[place.name])), site)


def _elementwise(effects: Affine, place: Place, zeros: Array) -> Gaussian:
    return Gaussian(*(x.reshape(-1, 1) for x in jax.jvp(effects, (zeros,), (zeros + 1,))))


def _blockwise(effects: Affine, place: Place, zeros: Array) -> Gaussian:
    def in_rows(standard: Array) -> Array:
        value = effects(standard)
        return Place("", 0, value.shape, _last_axis(value.shape, place.width)).arranged(value)

    loc, derivative = jax.linearize(in_rows, zeros)
    units = jnp.eye(place.width, dtype=zeros.dtype)
    return Gaussian(loc, jax.vmap(lambda unit: derivative(zeros + unit), out_axes=-1)(units))


def _chainwise(effects: Affine, place: Place, zeros: Array) -> Gaussian:
    """Push at every other step. Where there is no push, what arrives came by the slope."""
    mean, derivative = jax.linearize(lambda standard: place.arranged(effects(standard)), zeros)
    even = np.arange(place.width) % 2 == 0
    pushes = zeros + np.stack([even, ~even])[:, None].astype(zeros.dtype)
    from_even, from_odd = jax.vmap(derivative)(pushes)
    pushed, passed = jnp.where(even, from_even, from_odd), jnp.where(even, from_odd, from_even)
    before = previous(pushed)
    slope = passed / jnp.where(before == 0, 1, before)
    return Gaussian(mean - slope * previous(mean), pushed - slope * previous(passed), slope)


def _read_multiplied(
    own: Callable[[Arrays], Reading], image: Part, place: Place, values: Arrays
) -> Reading:
    """For a site that is rearranged first and scaled after. Its gain is found up to a constant."""
    scaled, pull_back = jax.vjp(
        lambda x: image.function({**values, place.name: x}), values[place.name]
    )
    # Unequal weights keep the rows of a centred predictor from cancelling.
    weights = [1 + jnp.sin(jnp.arange(x.size, dtype=x.dtype)).reshape(x.shape) / 2 for x in scaled]
    return own(values)._replace(gain=place.arranged(*pull_back(weights)))


_IMAGES: Mapping[str, Image] = {"none": _elementwise, "block": _blockwise, "chain": _chainwise}
