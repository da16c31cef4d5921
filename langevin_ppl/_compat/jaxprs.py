"""Run, compare and question JAX's programs, whose classes and primitives may change."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from langevin_ppl._compat.jax_internals import eagerly

evaluate = jax.core.eval_jaxpr


def without_constants(closed: Any) -> Any:
    """A traced program that holds no data. `evaluate` is given them anew."""
    jaxpr = closed.jaxpr
    return core.Jaxpr(
        jaxpr.constvars, jaxpr.invars, jaxpr.outvars, jaxpr.eqns, jaxpr.effects, jaxpr.debug_info
    )


def used_arguments(function: Callable[..., Any], *arguments: Any) -> Any:
    """For each leaf of `arguments`, whether the result depends on it."""
    jaxpr, (leaves, tree) = jax.make_jaxpr(function)(*arguments).jaxpr, jax.tree.flatten(arguments)
    used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]
    return jax.tree.unflatten(tree, used[len(used) - len(leaves) :])


def has_while(jaxpr: Any) -> bool:
    """Whether a loop of unknown length is anywhere inside."""
    here = any(equation.primitive.name == "while" for equation in jaxpr.eqns)
    return here or any(map(has_while, core.subjaxprs(jaxpr)))


def structure_of(jaxpr: Any) -> Hashable:
    """A value that is equal only for programs that compute the same."""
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
        return structure_of(value.jaxpr), tuple(map(_describe_array, value.consts))
    if isinstance(value, core.Jaxpr):
        return structure_of(value)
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
        with eagerly():
            value = jax.random.key_data(value)
    array = np.asarray(value, order="C")
    content = array.tobytes()
    return array.dtype, array.shape, content if array.size < 8 else hashlib.sha256(content).digest()
