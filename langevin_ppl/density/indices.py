"""Refuse a model whose data index past the end of an array, which JAX allows in silence."""

import linecache
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np
import numpyro

import langevin_ppl
from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl._compat.jax_internals import eagerly, is_traced
from langevin_ppl._compat.jaxprs import used_arguments
from langevin_ppl._compat.lookups import Extremes, Lookup, Path, find_lookups, watch
from langevin_ppl.density.staging import when
from langevin_ppl.density.tracing import TracedFunction
from langevin_ppl.errors import InputError

_LIBRARIES = tuple(os.path.dirname(str(x.__file__)) + os.sep for x in (jax, numpyro, langevin_ppl))
# The first keeps a value plausible. The second shows above the rounding of a long sum.
_SMALL_NUDGE, _LARGE_NUDGE = 0.25, 30.0
_EFFECTS = {
    "clamps": "JAX would use another entry in its place",
    "fills": "JAX would read NaN there",
    "drops": "JAX would drop those rows",
}


def _watched(function: TracedFunction, arguments: Any, nudges: Mapping[Path, Any]) -> Any:
    program = function.program
    flat, extremes = watch(program.jaxpr, function.data, jax.tree.leaves(arguments), nudges)
    return jax.tree.unflatten(program.output_tree, flat), extremes


@quick_jit
def _extremes(function: TracedFunction, arguments: Any, paths: Mapping[Path, None]) -> Extremes:
    """Only the arithmetic on the indices is compiled, since nothing else is returned."""
    return _watched(function, arguments, paths)[1]


@quick_jit
def _nudged(function: TracedFunction, arguments: Any, nudges: Mapping[Path, Any]) -> Any:
    # An output that is spread over processes could not be read.
    return jax.tree.map(_digest, _watched(function, arguments, nudges)[0])


def _digest(array: Any) -> tuple[jax.Array, jax.Array]:
    """A checksum that any changed entry changes, and the number of NaNs."""
    values = jax.numpy.asarray(array, "float32")
    bits = jax.lax.bitcast_convert_type(values, "uint32")
    return jax.numpy.where(abs(values) > 0, bits, 0).sum(), jax.numpy.isnan(values).sum()


def require_indices_in_range(function: TracedFunction, probes: Callable[[], Sequence[Any]]) -> None:
    """Raise if an index that the data fix is out of range, and what it reads is used.

    Args:
        function: Returns a pair: what counts, such as the log density, and what is only reported.
            A lookup that feeds the first is judged by it alone, so masked rows may hold anything.
        probes: Gives arguments at which to try it. Traced data are left to `checked_in_trace`.
    """
    lookups = find_lookups(function.program.jaxpr, len(function.data))
    if not lookups or is_traced(function):
        return
    with eagerly():
        points = probes()
        paths = dict.fromkeys(lookup.path for lookup in lookups)
        extremes = jax.device_get(_extremes(function, points[0], paths, hasty=True))
        suspects = [(x, text) for x in lookups if (text := _fault(x, *extremes[x.path]))]
        if not suspects:
            return
        still = {lookup.path: np.float32(0) for lookup, _ in suspects}
        counts = used_arguments(lambda x: _watched(function, points[0], x)[0][0], still)[0]

        def outputs(point: Any, path: Path, nudge: float) -> np.ndarray:
            found = _nudged(function, point, still | {path: np.float32(nudge)}, hasty=True)
            return np.reshape(jax.tree.leaves(found[0] if counts[path] else found), (-1, 2))

        for lookup, text in suspects:
            if any(_matters(lookup, partial(outputs, point, lookup.path)) for point in points):
                raise InputError(text)


def checked_in_trace(function: TracedFunction, points: np.ndarray, position: Any) -> Any:
    """The same check of traced data. It raises once `position`, which it returns, is computed."""
    lookups = find_lookups(function.program.jaxpr, len(function.data))
    if not lookups or not is_traced(function):
        return position
    paths = [lookup.path for lookup in lookups]
    extremes = _watched(function, points[0], dict.fromkeys(paths))[1]
    still = dict.fromkeys(paths, np.float32(0))
    counts = used_arguments(lambda x: _watched(function, points[0], x)[0][0], still)[0]
    cases = list(product(range(len(paths)), range(len(points)), (0, _SMALL_NUDGE, _LARGE_NUDGE)))

    def digests(point: Any, nudges: Any) -> Any:
        found = _nudged(function, point, dict(zip(paths, nudges, strict=True)))
        return [
            jax.numpy.reshape(jax.numpy.array(jax.tree.leaves(x), "uint32"), (-1, 2))
            for x in (found, found[0])
        ]

    def refuse(extremes: Extremes, outputs: Sequence[np.ndarray]) -> np.ndarray:
        for at, lookup in enumerate(lookups):
            text = _fault(lookup, *map(np.asarray, extremes[lookup.path]))
            own = dict(zip(cases, np.asarray(outputs[counts[lookup.path]]), strict=True))
            tries = (
                lambda nudge, x=(at, point), own=own: own[*x, nudge] for point in range(len(points))
            )
            if text and any(_matters(lookup, outputs_at) for outputs_at in tries):
                raise InputError(text)
        return np.zeros((), position.dtype)

    def examine(position: Any) -> Any:
        chosen, tried, sizes = map(np.array, zip(*cases, strict=True))
        nudges = (np.eye(len(paths))[chosen] * sizes[:, None]).astype(np.float32)
        outputs = jax.lax.map(lambda case: digests(*case), (points[tried], nudges))
        zero = jax.ShapeDtypeStruct((), position.dtype)
        return position + jax.pure_callback(
            refuse, zero, extremes, outputs, vmap_method="sequential"
        )

    outside = [
        (extremes[x.path][0] < 0) | (extremes[x.path][1] >= np.array(x.sizes)) for x in lookups
    ]
    return when(jax.numpy.concatenate(outside).any(), examine, position)


def _matters(lookup: Lookup, outputs: Callable[[float], np.ndarray]) -> bool:
    """Whether the outputs, as rows of `_digest`, depend on what is read out of range."""
    plain, small, large = map(outputs, (0, _SMALL_NUDGE, _LARGE_NUDGE))
    if lookup.kind == "fills":
        return bool((small[:, 1] < plain[:, 1]).any())
    # Under a mask that multiplies, an overflow gives NaN although the value is not used.
    return any(((x[:, 0] != plain[:, 0]) & (x[:, 1] == plain[:, 1])).any() for x in (small, large))


def _fault(lookup: Lookup, lows: np.ndarray, highs: np.ndarray) -> str | None:
    for size, low, high in zip(lookup.sizes, lows.tolist(), highs.tolist(), strict=True):
        from_one = low >= 1 and high == size
        # To drop a write is the usual way to pad, so only the plain case of miscounting is named.
        if from_one or (lookup.kind != "drops" and (high >= size or low < 0)):
            # JAX has already added the size to a negative index.
            index = high if high >= size else low - size
            remedy = (
                "Indices count from 0: if these count from 1, subtract 1."
                if from_one
                else f"Use indices from 0 to {size - 1}, as pandas.factorize gives, or a larger "
                'array. To clamp on purpose, write array.at[index].get(mode="clip").'
            )
            return (
                f"The model uses index {index} for an axis of size {size}{_place(lookup)}. "
                f"That is out of range, and {_EFFECTS[lookup.kind]}. {remedy}"
            )
    return None


def _place(lookup: Lookup) -> str:
    for file, line in lookup.stack:
        if not file.startswith(_LIBRARIES):
            code = linecache.getline(file, line).strip()
            return f", at line {line} of {os.path.basename(file)}" + f" (`{code}`)" * bool(code)
    return ""
