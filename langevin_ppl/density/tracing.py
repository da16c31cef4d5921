"""Split a function into its data and a program that is compared by structure.

`jax.jit` caches by the identity of a function. That recompiles for every new closure, and
worse, reuses stale data when a model reads a global that has since changed. Tracing afresh
takes milliseconds and has neither fault: whatever arrays the function touches become
arguments, and equal programs share compiled code.
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax.extend import core

_WORTH_SHARING = 100_000


@dataclass(frozen=True)
class _Program:
    structure: Hashable = field(hash=False, repr=False)
    structure_hash: int = field(hash=True, compare=False)
    output_tree: Any
    jaxpr: Any = field(compare=False, repr=False)
    afterwards: tuple[Callable[[Any], Any], ...] = ()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TracedFunction:
    """A callable pytree whose leaves are the data. Pass it to a jitted function as an argument."""

    data: tuple[Any, ...]
    program: _Program = field(metadata={"static": True})

    def __call__(self, *arguments: Any) -> Any:
        flat = jax.core.eval_jaxpr(self.program.jaxpr, self.data, *jax.tree.leaves(arguments))
        result = jax.tree.unflatten(self.program.output_tree, flat)
        for function in self.program.afterwards:
            result = function(result)
        return result

    @property
    def has_open_loop(self) -> bool:
        """Whether it holds a loop of unknown length, such as an adaptive ODE solver."""
        return _has_while(self.program.jaxpr)

    def then(self, function: Callable[[Any], Any]) -> "TracedFunction":
        """Apply a module-level `function` to the result. The data are shared, not copied."""
        afterwards = (*self.program.afterwards, function)
        return TracedFunction(self.data, replace(self.program, afterwards=afterwards))


def trace_function(
    function: Callable[..., Any], *examples: Any, reuse: Sequence[Any] = ()
) -> TracedFunction:
    """Trace `function` for arguments with the shapes and dtypes of `examples`.

    Data equal to an array in `reuse`, which is already on the device, are not copied there again.
    """
    # A fresh lambda defeats JAX's own cache of traces, which would hold stale data.
    closed, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*examples)
    structure = _describe_jaxpr(closed.jaxpr)
    jaxpr = core.Jaxpr(
        closed.jaxpr.constvars,
        closed.jaxpr.invars,
        closed.jaxpr.outvars,
        closed.jaxpr.eqns,
        closed.jaxpr.effects,
        closed.jaxpr.debug_info,
    )
    program = _Program(structure, hash(structure), jax.tree.structure(shapes), jaxpr)
    with jax.core.eval_context():
        data = tuple(_on_device(x, reuse) for x in closed.consts)
    return TracedFunction(data, program)


def _on_device(array: Any, reuse: Sequence[Any]) -> jax.Array:
    if isinstance(array, jax.Array):
        return array
    for other in reuse if np.size(array) > _WORTH_SHARING else ():
        alike = (other.shape, other.dtype) == (array.shape, array.dtype) and not is_traced(other)
        if alike and other.is_fully_addressable and np.array_equal(other, array):
            return other
    return jax.device_put(array)


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, so that its value cannot be looked at."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def _has_while(jaxpr: Any) -> bool:
    here = any(equation.primitive.name == "while" for equation in jaxpr.eqns)
    return here or any(map(_has_while, core.subjaxprs(jaxpr)))


def _describe_jaxpr(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return _describe_array(atom.val), atom.aval
        return numbers.setdefault(atom, len(numbers))

    inputs = tuple((name(var), var.aval) for var in (*jaxpr.constvars, *jaxpr.invars))
    equations = tuple(
        (
            equation.primitive,
            tuple(map(name, equation.invars)),
            tuple(map(name, equation.outvars)),
            _describe(equation.params),
        )
        for equation in jaxpr.eqns
    )
    return inputs, equations, tuple(map(name, jaxpr.outvars))


def _describe(value: Any) -> Hashable:
    if isinstance(value, core.ClosedJaxpr):
        return _describe_jaxpr(value.jaxpr), tuple(map(_describe_array, value.consts))
    if isinstance(value, core.Jaxpr):
        return _describe_jaxpr(value)
    if isinstance(value, dict):
        return tuple((key, _describe(item)) for key, item in value.items())
    if isinstance(value, tuple | list):
        return tuple(map(_describe, value))
    if isinstance(value, np.ndarray | jax.Array):
        return _describe_array(value)
    if hasattr(value, "debug_info") and hasattr(value, "call_wrapped"):
        return _describe_rule(value)
    return value if isinstance(value, Hashable) else object()


def _describe_rule(rule: Any) -> Hashable:
    """A derivative rule is a new object at every trace, so only a library's can be recognised.

    A user's rule may have been edited or may close over new data, and is never taken as equal.
    """
    source = str(rule.debug_info.func_src_info).replace("\\", "/")
    return source if "/jax/_src/" in source or "/numpyro/" in source else object()


def _describe_array(value: Any) -> Hashable:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        with jax.core.eval_context():
            value = jax.random.key_data(value)
    array = np.asarray(value, order="C")
    content = array.tobytes()
    return array.dtype, array.shape, content if array.size < 8 else hashlib.sha256(content).digest()
