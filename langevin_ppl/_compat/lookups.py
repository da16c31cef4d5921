"""Find where a JAX program looks up an array by indices that its data fix, and watch it do so.

JAX never raises on an index that is out of range: it reads the nearest entry or NaN, and drops
a write. `checkify` sees that, but also flags what was clamped on purpose or is masked afterwards.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from langevin_ppl._compat.jaxprs import apply, evaluate

# The numbers of the equations, and of the programs inside them, that lead to one equation.
Path = tuple[int, ...]
Kind = Literal["clamps", "fills", "drops"]
# The least and the greatest index on each axis.
Extremes = dict[Path, tuple[jax.Array, jax.Array]]

_JAX = os.path.dirname(jax.__file__) + os.sep
_CALLS = {"jit": "jaxpr", "scan": "jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr"}
_CALLS |= dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr")


class Lookup(NamedTuple):
    """`sizes` are those of the indexed axes. `stack` has files and lines, the innermost first."""

    path: Path
    kind: Kind
    sizes: tuple[int, ...]
    stack: tuple[tuple[str, int], ...]


def find_lookups(jaxpr: Any, num_data: int) -> list[Lookup]:
    """Those whose indices do not depend on the arguments, and that name no `mode` of their own."""
    # Newer versions of JAX count the data of a program that holds none among its arguments.
    first = num_data - len(jaxpr.constvars)
    return list(_walk(jaxpr, [i >= first for i in range(len(jaxpr.invars))], (), None))


def _walk(jaxpr: Any, unknown: Sequence[bool], path: Path, call: Any) -> Iterator[Lookup]:
    reached = _reached(jaxpr, unknown)
    for number, equation in enumerate(jaxpr.eqns):
        name = equation.primitive.name
        if bodies := _bodies(equation):
            flags = _among(reached, equation.invars)
            if name == "cond" and flags.pop(0):
                continue
            if name == "scan":
                flags = _through_loop(equation, flags)
            # A jitted function is traced once, and remembers whoever called it first.
            outer = call or (equation if name == "jit" else None)
            for branch, body in enumerate(bodies):
                yield from _walk(_open(body), flags, (*path, number, branch), outer)
        elif (indices := _indices(equation, equation.invars)) and (
            equation.outvars[0].aval.size
            and all(atom.aval.size for atom in indices)
            and not any(_among(reached, indices))
            and (kind := _kind(equation))
        ):
            stack = tuple((x.file_name, x.line_num) for x in _frames(call or equation))
            yield Lookup((*path, number), kind, _sizes(equation), stack)


def _among(reached: Collection[Any], atoms: Sequence[Any]) -> list[bool]:
    return [not isinstance(atom, core.Literal) and atom in reached for atom in atoms]


def _reached(jaxpr: Any, unknown: Sequence[bool]) -> set[Any]:
    reached = {var for var, flag in zip(jaxpr.invars, unknown, strict=True) if flag}
    for equation in jaxpr.eqns:
        if any(_among(reached, equation.invars)):
            reached.update(equation.outvars)
    return reached


def _through_loop(scan: Any, unknown: list[bool]) -> list[bool]:
    """A carry is unknown if it becomes so at any step."""
    body, (first, last) = _open(scan.params["jaxpr"]), _carry_range(scan)
    while True:
        after = _among(_reached(body, unknown), body.outvars)
        carried = [old or new for old, new in zip(unknown[first:last], after, strict=False)]
        if carried == unknown[first:last]:
            return unknown
        unknown = [*unknown[:first], *carried, *unknown[last:]]


def _carry_range(scan: Any) -> tuple[int, int]:
    if "ft_in" in scan.params:
        constants, carried = map(len, scan.params["ft_in"].unpack()[:2])
    else:
        constants, carried = scan.params["num_consts"], scan.params["num_carry"]
    return constants, constants + carried


def _open(body: Any) -> Any:
    return getattr(body, "jaxpr", body)


def _bodies(equation: Any) -> Sequence[Any]:
    name = equation.primitive.name
    if name == "cond":
        return equation.params["branches"]
    return [equation.params[_CALLS[name]]] if name in _CALLS else []


def _indices(equation: Any, operands: Sequence[Any]) -> Sequence[Any]:
    name = equation.primitive.name
    if name == "dynamic_slice":
        return operands[1:]
    return operands[1:2] if name == "gather" or name.startswith("scatter") else []


def _sizes(equation: Any) -> tuple[int, ...]:
    """How many places a window can start at, on each indexed axis."""
    shape, params = equation.invars[0].aval.shape, equation.params
    if "slice_sizes" not in params:
        return tuple(shape[i] for i in params["dimension_numbers"].scatter_dims_to_operand_dims)
    numbers = params.get("dimension_numbers")
    axes = numbers.start_index_map if numbers else range(len(shape))
    return tuple(shape[i] - params["slice_sizes"][i] + 1 for i in axes)


def _frames(equation: Any) -> list[Any]:
    traceback = equation.source_info.traceback
    return traceback.frames if traceback else []


def _kind(equation: Any) -> Kind | None:
    """`a[i]` and `a.at[i].get(mode="clip")` can be one equation, so the stack tells them apart."""
    called = []
    for frame in _frames(equation):
        if not frame.file_name.startswith(_JAX):
            break
        called.append(frame.function_name)
    mode = equation.params.get("mode")
    if equation.primitive.name.startswith("scatter"):
        # JAX's own functions, such as `nonzero`, drop writes on purpose.
        direct = called and called[-1].startswith(("_IndexUpdateRef.", "segment_"))
        return "drops" if direct and mode != jax.lax.GatherScatterMode.CLIP else None
    if mode == jax.lax.GatherScatterMode.FILL_OR_DROP:
        fill, dtype = equation.params["fill_value"], equation.outvars[0].aval.dtype
        if jnp.issubdtype(dtype, jnp.signedinteger):
            return "clamps" if fill == jnp.iinfo(dtype).min else None
        return "fills" if jnp.issubdtype(dtype, jnp.floating) and np.isnan(fill) else None
    promised = mode == jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS
    return "clamps" if promised or "_getitem" in called else None


def watch(
    jaxpr: Any, data: Sequence[Any], arguments: Sequence[Any], nudges: Mapping[Path, Any]
) -> tuple[list[Any], Extremes]:
    """Evaluate a program, and give the extreme indices of the lookups in `nudges`.

    Whatever one of them reads out of range is moved by its nudge, unless that is None or 0.
    """
    if not nudges:
        return evaluate(jaxpr, data, *arguments), {}
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*data, *arguments), strict=True))
    by_equation: dict[int, dict[Path, Any]] = {}
    for path, nudge in nudges.items():
        by_equation.setdefault(path[0], {})[path[1:]] = nudge

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else known[atom]

    extremes: Extremes = {}
    for number, equation in enumerate(jaxpr.eqns):
        operands, here = [*map(read, equation.invars)], by_equation.get(number, {})
        found: Extremes = {}
        if here and () not in here:
            results, found = _watch_call(equation, operands, here)
        else:
            results = apply(equation, operands, jaxpr)
        if () in here:
            results, found = _watch_lookup(equation, operands, results[0], here[()])
        known.update(zip(equation.outvars, results, strict=True))
        extremes |= {(number, *path): pair for path, pair in found.items()}
    return [*map(read, jaxpr.outvars)], extremes


def _watch_lookup(
    equation: Any, operands: Sequence[Any], result: Any, nudge: Any
) -> tuple[list[Any], Extremes]:
    parts = [jnp.asarray(part).astype(int) for part in _indices(equation, operands)]
    indices = jnp.stack(parts) if equation.primitive.name == "dynamic_slice" else parts[0]
    rows = tuple(range(indices.ndim - 1))
    if nudge is not None:
        outside = ((indices < 0) | (indices >= np.array(_sizes(equation)))).any(-1)
        if equation.primitive.name == "gather":
            outside = jnp.expand_dims(outside, equation.params["dimension_numbers"].offset_dims)
        else:
            outside = outside.any()
        if jnp.issubdtype(result.dtype, jnp.inexact):
            moved = jnp.where(jnp.isnan(result), nudge, result + nudge * (1 + abs(result)))
        else:
            moved = jnp.where(result > 0, result.astype(int) - 1, 1)
        result = jnp.where(outside & (nudge != 0), moved.astype(result.dtype), result)
    return [result], {(): (indices.min(rows), indices.max(rows))}


def _watch_call(
    equation: Any, operands: Sequence[Any], nudges: Mapping[Path, Any]
) -> tuple[list[Any], Extremes]:
    def run(branch: int, arguments: Sequence[Any]) -> tuple[list[Any], Extremes]:
        body = _bodies(equation)[branch]
        own = {path[1:]: nudge for path, nudge in nudges.items() if path[0] == branch}
        results, found = watch(_open(body), getattr(body, "consts", ()), arguments, own)
        return list(results), {(branch, *path): pair for path, pair in found.items()}

    if equation.primitive.name == "cond":
        # Every branch is run, and only the chosen one counts.
        chosen, runs = operands[0], [run(i, operands[1:]) for i in range(len(_bodies(equation)))]
        choices = zip(*(results for results, _ in runs), strict=True)
        return [jax.lax.select_n(chosen, *each) for each in choices], {
            path: (low * (chosen == path[0]), high * (chosen == path[0]))
            for _, found in runs
            for path, (low, high) in found.items()
        }
    if equation.primitive.name != "scan":
        return run(0, operands)
    first, last = _carry_range(equation)

    def step(carry: list[Any], row: Sequence[Any]) -> tuple[list[Any], Any]:
        results, found = run(0, [*operands[:first], *carry, *row])
        return results[: last - first], (results[last - first :], found)

    options = {name: equation.params[name] for name in ("length", "reverse")}
    carry, (rows, found) = jax.lax.scan(step, [*operands[first:last]], operands[last:], **options)
    return [*carry, *rows], {
        path: (low.min(0, initial=2**31 - 1), high.max(0, initial=0))
        for path, (low, high) in found.items()
    }
