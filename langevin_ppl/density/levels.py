"""Find a model's `Hierarchy` in its traced program: which sites are whitened, given which."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import Unit
from numpyro.infer.util import compute_log_probs

from langevin_ppl._compat.dataflow import Arrays, Program
from langevin_ppl._compat.numpyro_internals import was_scanned
from langevin_ppl.density.hierarchy import Hierarchy, Level, Place, Reading
from langevin_ppl.density.layout import Layout
from langevin_ppl.density.location_scale import Gaussian, gaussian_of, is_multivariate, is_normal
from langevin_ppl.density.readings import Kind, Reader, reader_of
from langevin_ppl.density.replay import at_values, is_latent, jacobian_sites
from langevin_ppl.density.staging import Array
from langevin_ppl.density.tracing import TracedFunction, trace_function

# Each level adds to the time to compile, and each term and scale to the gradients of a fit.
_MOST_CANDIDATES, _MOST_LEVELS, _MOST_TERMS, _MOST_SCALES = 64, 16, 6, 16
# Up to this many coordinates are cheap to whiten in one dense block, or to condition on.
_FEW = 128
# A larger site of scales holds local ones, as in the horseshoe, which bear on one element each.
_WIDEST_SCALE = 8
# The argument from which discrete sites are drawn. No level may depend on it.
_KEY = "/key"


class _Found(NamedTuple):
    """`parents` are the sites that the reading reads, and `scales` those that set its scale."""

    reader: Reader
    form: Any
    parents: frozenset[str]
    scales: frozenset[str]
    is_non_centred: bool


def find_hierarchy(
    model: Callable[[], Any], layout: Layout, density: TracedFunction, dtype: np.dtype, summed: bool
) -> Hierarchy:
    """Nothing is compiled or run. `summed` says if `density` is a sum over discrete sites."""
    kinds: dict[str, Kind] = {}
    factors: list[str] = []

    def replayed(values: Arrays) -> Callable[[], Any]:
        sites = {name: values[name] for name in layout.names}
        return handlers.seed(
            at_values(model, sites), jax.random.wrap_key_data(values[_KEY], impl="threefry2x32")
        )

    def parameters(values: Arrays) -> tuple[dict[str, Gaussian | None], dict[str, Any]]:
        trace = handlers.trace(replayed(values)).get_trace()
        jacobians = jacobian_sites(trace)
        samples = {k: x for k, x in trace.items() if x["type"] == "sample"}
        fns = {k: x["fn"] for k, x in samples.items() if k not in jacobians.values()}
        for name, fn in fns.items():
            if is_latent(trace[name]) and name in values:
                scanned, constrained = was_scanned(trace[name]), name in jacobians
                kinds[name] = Kind(is_multivariate(fn), is_normal(fn), scanned, constrained)
            elif isinstance(fn, Unit):
                factors.append(name)
        arrays = {name: jax.tree.leaves(fn) for name, fn in fns.items()}
        arrays = {k: [x for x in v if isinstance(x, jax.Array)] for k, v in arrays.items()}
        return {name: gaussian_of(fns[name]) for name in kinds}, arrays

    shapes = dict(zip(layout.names, layout.shapes, strict=True))
    examples = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}
    examples[_KEY] = jax.ShapeDtypeStruct((2,), np.uint32)
    program = Program(parameters, examples)
    places = {name: Place(name, layout.slices[name].start, shapes[name]) for name in kinds}
    largest = sorted((x for x in places.values() if x.size), key=lambda place: -place.size)
    readers = (reader_of(program, x, kinds[x.name], factors) for x in largest[:_MOST_CANDIDATES])
    by_name = {x.place.name: x for x in readers if x}
    candidates = {name: by_name[name] for name in reversed(kinds) if name in by_name}
    groups = [k for k, x in candidates.items() if _is_group(program, x, factors)]
    found = _compatible({}, (_studied(candidates[name], examples) for name in groups))
    if not found:
        bounded = (x for x in largest[::-1] if kinds[x.name].constrained)
        return Hierarchy(skewed=_coordinates(x for x in bounded if x.size <= _FEW)[:_FEW])

    log_probs = Program(lambda x: compute_log_probs(replayed(x), (), {}, {})[0], examples)
    linear = _beside(log_probs, found, [x for x in kinds if not kinds[x].constrained])
    are_few = sum(places[name].size for name in {*found, *linear}) <= _FEW
    joining = (k for k in linear if k in candidates and (are_few or places[k].size > _FEW))
    found = _compatible(found, (_studied(candidates[name], examples) for name in joining))
    flat = {name for name in found if program.results[0][name] is None}

    position = jax.ShapeDtypeStruct((layout.dimension,), dtype)
    traced = partial(trace_function, reuse=density.data)
    levels = tuple(
        Level(
            traced(partial(_read, x.reader, layout), position),
            x.reader.place,
            x.form,
            is_normal=kinds[name].normal,
            is_flat=name in flat,
            is_nested=not x.parents.isdisjoint(found),
            is_non_centred=x.is_non_centred,
            is_fixed=name not in groups,
        )
        for name, x in _parents_first(found)
    )
    if any(level.read.has_open_loop for level in levels):
        # The map needs their gradients in reverse mode.
        return Hierarchy()
    count, terms = _terms(log_probs, layout, found, flat, density if summed else None)
    weighted = traced(terms, position, jax.ShapeDtypeStruct((count,), dtype))

    scales = {name for x in found.values() for name in x.scales}
    scales |= {name for name in kinds if kinds[name].constrained and name not in found}
    others = [x for x in largest[::-1] if x.name not in found]
    others = [x for x in others if x.name not in scales or x.size <= _WIDEST_SCALE]
    top = _coordinates(others)[:_FEW]
    curving = _coordinates(x for x in others if x.name not in linear and x.size <= _WIDEST_SCALE)
    skewed = scales | {name for name in groups if not kinds[name].normal and name not in flat}
    return Hierarchy(
        levels,
        weighted.in_forward_mode(density.program.forward_mode),
        count,
        top,
        tuple(index for index in top if index in curving)[:_MOST_SCALES],
        _coordinates(x for x in largest[::-1] if x.name in skewed and x.size <= _FEW)[:_FEW],
    )


def _is_group(program: Program, reader: Reader, factors: list[str]) -> bool:
    """Whether other sites set its prior, which may be a factor or of a family that is not known."""
    (gaussians, arrays), name = program.results, reader.place.name
    if not reader.is_fixed or reader.place.size <= _WIDEST_SCALE:
        return not reader.is_fixed
    if gaussians[name] is None and program.part(arrays[name]).arguments:
        return True
    return any(program.part(arrays[x]).arguments > {name} for x in factors[:_MOST_CANDIDATES])


def _studied(reader: Reader, examples: Arrays) -> _Found:
    program, own = Program(reader.read, examples), {reader.place.name}
    effects, site, gain = program.results
    form = "chain" if effects.slope is not None else "element"
    spreads = program.part([effects.scale, effects.slope, site and site.scale, gain])
    return _Found(
        reader,
        "block" if effects.scale.aval.ndim == 3 else form,
        program.part(program.results).arguments - own,
        spreads.arguments - own,
        site is not None and not program.part(site).arguments - own,
    )


def _compatible(found: dict[str, _Found], more: Iterable[_Found]) -> dict[str, _Found]:
    """With as many `more` as set no level's scale, and have none of their own set by a level."""
    for level in more:
        name, others = level.reader.place.name, found.values()
        # A chain passes a coefficient on by its slope, which may vary with the other sites.
        chains = (x.parents for x in others if x.form == "chain" and level.reader.is_fixed)
        excluded = frozenset().union(*(x.scales for x in others), *chains)
        is_free = name not in excluded and _KEY not in level.parents
        if is_free and level.scales.isdisjoint(found) and len(found) < _MOST_LEVELS:
            found = {name: level} | found
    return found


def _beside(log_probs: Program, levels: Collection[str], names: list[str]) -> list[str]:
    """The other sites that the model adds to the levels' effects, each times some constant."""
    images = partial(log_probs.affine_images, log_probs.results)
    own = {level: images(level).keys() for level in levels}

    def is_added(name: str) -> bool:
        met = images(name).keys()
        shared = ((level, met & own[level]) for level in levels)
        return any(both and both & images(name, level).keys() for level, both in shared)

    return [name for name in names[:_MOST_CANDIDATES] if name not in levels and is_added(name)]


def _parents_first(found: Mapping[str, _Found]) -> list[tuple[str, _Found]]:
    """Of levels that depend on each other, the model's first."""
    waiting, ordered = dict(found), []
    while waiting:
        ready = (name for name, x in waiting.items() if x.parents.isdisjoint(waiting))
        name = next(ready, next(iter(waiting)))
        ordered.append((name, waiting.pop(name)))
    return ordered


def _terms(
    log_probs: Program,
    layout: Layout,
    levels: Collection[str],
    flat: set[str],
    whole: TracedFunction | None,
) -> tuple[int, Callable[[Array, Array], Array]]:
    """How many there are, and their weighted sum. Of a `whole` that has no parts, there is one."""
    results, jacobians = log_probs.results, jacobian_sites(log_probs.results)
    known = {x for name in set(levels) - flat for x in (name, jacobians.get(name))}
    if whole is not None:
        priors = log_probs.part([x for name, x in results.items() if name in known]).function
        return 1, lambda x, weights: weights[0] * (whole(x) - sum(priors(_values(layout, x))))
    others = [x for name, x in results.items() if name not in known]
    if len(others) <= _MOST_CANDIDATES:
        others = [x for x in others if not log_probs.part(x).arguments.isdisjoint(levels)]
    count, parts = int(np.clip(len(others), 1, _MOST_TERMS)), log_probs.part(others).function

    def weighted(position: Array, weights: Array) -> Array:
        terms = enumerate(parts(_values(layout, position)))
        return sum((weights[min(k, count - 1)] * x for k, x in terms), 0 * weights[0])

    return count, weighted


def _coordinates(places: Iterable[Place]) -> tuple[int, ...]:
    return tuple(index for x in places for index in range(x.start, x.start + x.size))


def _values(layout: Layout, position: Array) -> Arrays:
    return layout.unflatten(position) | {_KEY: np.zeros(2, np.uint32)}


def _read(reader: Reader, layout: Layout, position: Array) -> Reading:
    reading = reader.read(_values(layout, position))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, position.dtype), reading)
