"""Find a model's `Hierarchy` in its traced program, whether it is written centred or not."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

from langevin_ppl._compat.dataflow import Arrays, Flow, Part, Program, shape_of
from langevin_ppl._compat.numpyro_internals import was_scanned
from langevin_ppl.density.hierarchy import MOST_REGRESSORS, Hierarchy, Level, Place, Reading
from langevin_ppl.density.layout import Layout
from langevin_ppl.density.location_scale import (
    Gaussian,
    gaussian_of,
    is_multivariate,
    is_normal,
    previous,
)
from langevin_ppl.density.replay import at_values, is_latent, jacobian_sites
from langevin_ppl.density.staging import Array
from langevin_ppl.density.tracing import trace_function

# Each level adds to the time to compile, and a block's cost grows as the cube of its width.
MOST_LEVELS, WIDEST_BLOCK = 16, 256
_MOST_CANDIDATES, _MOST_SCALES = 64, 8
# A site of fewer elements under a fixed prior is a coefficient, not a set of groups.
_FEWEST_GROUPS = 3
_MOST_COUPLED_CHAINS, _WIDEST_COUPLED, _LARGEST_JOINT = 4, 8, 64


class _Kind(NamedTuple):
    multivariate: bool
    normal: bool
    scanned: bool
    constrained: bool


@dataclass(frozen=True)
class _Found:
    """`parents` are the sites that `read` depends on, and `scales` those that set its scale."""

    place: Place
    read: Callable[[Arrays], Reading]
    parents: frozenset[str]
    scales: frozenset[str]
    in_blocks: bool = False
    joint: bool = False

    @property
    def coupled(self) -> int:
        is_narrow = self.in_blocks and self.place.width <= _WIDEST_COUPLED
        return self.place.width if self.joint or is_narrow else 1


def find_hierarchy(
    model: Callable[[], Any], layout: Layout, dtype: np.dtype, data: tuple[Any, ...]
) -> Hierarchy:
    """Nothing is compiled or run. `data` are the model's arrays that are already on the device."""
    kinds: dict[str, _Kind] = {}

    def parameters(values: Arrays) -> tuple[dict[str, Gaussian | None], dict[str, Any]]:
        trace = handlers.trace(handlers.seed(at_values(model, values), 0)).get_trace()
        fns = {name: site["fn"] for name, site in trace.items() if site["type"] == "sample"}
        jacobians = jacobian_sites(trace)
        for name in filter(lambda name: is_latent(trace[name]), fns):
            fn, constrained = fns[name], name in jacobians
            kinds[name] = _Kind(
                is_multivariate(fn), is_normal(fn), was_scanned(trace[name]), constrained
            )
        arrays = {name: jax.tree.leaves(fn) for name, fn in fns.items()}
        arrays = {k: [x for x in v if isinstance(x, jax.Array)] for k, v in arrays.items()}
        return {name: gaussian_of(fns[name]) for name in kinds}, arrays

    shapes = dict(zip(layout.names, layout.shapes, strict=True))
    examples = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}
    program = Program(parameters, examples)
    places = {name: Place(name, layout.slices[name].start, shapes[name]) for name in kinds}
    known = [place for name, place in places.items() if program.results[0][name] and place.size]
    largest = sorted(known, key=lambda place: -place.size)[:_MOST_CANDIDATES]
    candidates = (_level_at(program, place, kinds[place.name]) for place in largest)
    found = {x.place.name: x for x in [*filter(None, candidates)][:MOST_LEVELS]}
    if not found:
        return Hierarchy()

    priors = Program(
        lambda values: compute_log_probs(at_values(model, values), (), {}, {})[0], examples
    )
    ordered = _parents_first([found[name] for name in kinds if name in found])
    position, levels = jax.ShapeDtypeStruct((layout.dimension,), dtype), []
    jacobians = jacobian_sites(priors.results)
    for index, level in enumerate(ordered):
        name, unknown = level.place.name, [x.place.name for x in ordered[index:]]
        terms = priors.part([priors.results.get(x) for x in (name, jacobians.get(name))])
        read = partial(_read_without, level.read, unknown, layout)
        log_prior = partial(_total, terms.function, layout)
        traced = partial(trace_function, reuse=data)
        functions = traced(read, position), traced(log_prior, position)
        levels.append(Level(*functions, level.place, level.in_blocks, level.coupled))

    if any(level.read.has_open_loop or level.log_prior.has_open_loop for level in levels):
        # The map needs their gradients in reverse mode.
        return Hierarchy()

    scales = {name for level in ordered for name in level.scales if name not in found}
    scales |= {name for name in kinds if kinds[name].constrained and name not in found}
    others = sorted((x for x in places.values() if x.name not in found), key=lambda x: x.size)
    # Many scales are local ones, as in the horseshoe, and each bears on one element only.
    others = [x for x in others if x.name not in scales or x.size <= _MOST_SCALES]
    top = _coordinates(others)[:MOST_REGRESSORS]
    skewed = scales | {name for name in found if not kinds[name].normal}
    log_scales = set(top) & set(_coordinates(places[name] for name in scales))
    return Hierarchy(
        tuple(levels),
        top,
        tuple(index for index in top if index in log_scales)[:_MOST_SCALES],
        _coordinates(place for name, place in places.items() if name in skewed),
    )


def _coordinates(places: Iterable[Place]) -> tuple[int, ...]:
    return tuple(index for x in places for index in range(x.start, x.start + x.size))


def _read_without(
    read: Callable[[Arrays], Reading], unknown: Collection[str], layout: Layout, position: Array
) -> Reading:
    """With the `unknown` sites at zero, the whole map is triangular, and so can be inverted."""
    values = layout.unflatten(position)
    reading = read(values | {name: jnp.zeros_like(values[name]) for name in unknown})
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, position.dtype), reading)


def _total(terms: Callable[[Arrays], Any], layout: Layout, position: Array) -> Array:
    return sum(jax.tree.leaves(terms(layout.unflatten(position))))


def _parents_first(levels: list[_Found]) -> list[_Found]:
    """Then the smaller first. Of levels that depend on each other, the model's first."""
    ordered: list[_Found] = []
    while waiting := [level for level in levels if level not in ordered]:
        names = {level.place.name for level in waiting}
        ready = (x for x in waiting if names.isdisjoint(x.parents - {x.place.name}))
        ordered.append(min(ready, key=lambda level: level.place.size, default=waiting[0]))
    return ordered


def _level_at(program: Program, place: Place, kind: _Kind) -> _Found | None:
    name, variables = place.name, program.results[0][place.name]
    prior = program.part(variables)
    scales = program.part(variables.scale).arguments
    # A chain is read at zero. Unless it is linear, that says nothing or is not even finite.
    at_zero, loc = name in prior.arguments and not kind.constrained, variables.loc
    if at_zero and (name in scales or loc not in program.affine_images(name, loc)):
        return None
    scales -= {name}
    centred = partial(_Found, parents=prior.arguments, scales=scales)
    if kind.multivariate or variables.slope is not None:
        place = replace(place, axis=len(place.shape) - 1)
        if not prior.arguments or (kind.multivariate and place.width > WIDEST_BLOCK):
            return None
        read = _read_blocks if kind.multivariate else _read_elements
        return centred(place, partial(read, prior, place), in_blocks=kind.multivariate)
    if kind.scanned and name in prior.arguments:
        place = replace(place, axis=0)
        return centred(place, partial(_read_scanned, prior, place))
    level = centred(place, partial(_read_elements, prior, place)) if prior.arguments else None
    if place.size < _FEWEST_GROUPS or kind.constrained:
        return level
    uses = {other: arrays for other, arrays in program.results[1].items() if other != name}
    images = program.affine_images(name, uses)
    if used := _non_centred(program, images, prior, place):
        level = replace(used, scales=used.scales | scales)
    combined = place.size <= _LARGEST_JOINT and any(flow.combined for flow in images.values())
    return _as_one_block(level) if level and level.place.axis is None and combined else level


def _as_one_block(level: _Found) -> _Found:
    """The coefficients of a design matrix are correlated by the data, and are whitened together."""

    def read(values: Arrays) -> Reading:
        effects, site = jax.tree.map(jnp.transpose, level.read(values))
        return Reading(Gaussian(effects.loc, jnp.diag(effects.scale[0])[None]), site or effects)

    place = replace(level.place, shape=(level.place.size,), axis=0)
    return replace(level, place=place, read=read, in_blocks=True, joint=True)


def _non_centred(
    program: Program, images: Mapping[Any, Flow], prior: Part, place: Place
) -> _Found | None:
    """The level of a site that the model multiplies by a scale, or adds up into a random walk."""
    name, centred = place.name, bool(prior.arguments)

    def is_effects(shape: tuple[int, ...], flow: Flow) -> bool:
        if flow.mixing == "chain":
            return shape == place.shape and (centred or flow.scalings > 0)
        if centred or not flow.scalings or math.prod(shape) != place.size:
            return False
        in_both = flow.extent in shape and flow.extent in place.shape
        return flow.mixing == "none" or (
            flow.mixing == "block" and in_both and flow.extent <= WIDEST_BLOCK
        )

    if effects := [x for x, flow in images.items() if is_effects(shape_of(x), flow)]:
        variable = max(reversed(effects), key=lambda variable: images[variable].scalings)
        flow, image = images[variable], program.part(variable)
        axes = {"chain": flow.extent, "block": _last_axis(place.shape, flow.extent)}
        place, read = replace(place, axis=axes.get(flow.mixing)), _READERS[flow.mixing]
    elif not centred and (variables := program.last_scalings(images)):
        flow, image, read = Flow(), program.part(variables), _read_multiplier
    else:
        return None
    scaled = program.part(program.last_scalings(images)).arguments
    reader = partial(_read_image, read, image, prior, place)
    parents = image.arguments | prior.arguments
    return _Found(place, reader, parents, scaled - {name}, flow.mixing == "block")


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
Reader = Callable[[Affine, Place, Array], Gaussian]


def _read_image(read: Reader, image: Part, prior: Part, place: Place, values: Arrays) -> Reading:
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


def _read_multiplier(effects: Affine, place: Place, zeros: Array) -> Gaussian:
    """For a site that is indexed first and scaled after. Its scale is found up to a constant."""
    values, pull_back = jax.vjp(effects, zeros)
    # Unequal weights keep the rows of a centred predictor from cancelling.
    weights = [1 + jnp.sin(jnp.arange(x.size, dtype=x.dtype)).reshape(x.shape) / 2 for x in values]
    return Gaussian(zeros, *pull_back(weights))


_READERS: Mapping[str, Reader] = {"none": _elementwise, "block": _blockwise, "chain": _chainwise}
