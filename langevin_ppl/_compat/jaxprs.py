"""Run, compare and question JAX's programs, whose classes and primitives may change."""

import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from langevin_ppl._compat.jax_internals import eagerly, is_traced

evaluate = jax.core.eval_jaxpr
# Gradients and Hessians are taken, so a rule and the rules inside it decide the result.
_ORDERS = 2
_LAPACK = {"cholesky", "triangular_solve", "lu", "eigh", "eig", "qr", "svd", "tridiagonal_solve"}
_REARRANGEMENTS = {"transpose", "reshape", "broadcast_in_dim", "squeeze"}


def apply(equation: Any, operands: Sequence[Any], jaxpr: Any) -> list[Any]:
    """The results of one equation of `jaxpr`."""
    pairs = zip(equation.invars, operands, strict=True)
    given = {atom: value for atom, value in pairs if not isinstance(atom, core.Literal)}
    alone = core.Jaxpr(
        [], [*given], equation.outvars, [equation], equation.effects, jaxpr.debug_info
    )
    return evaluate(alone, [], *given.values())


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


def literals_of(jaxpr: Any) -> list[float]:
    """The real scalars that are written into a program."""
    atoms = (atom for equation in jaxpr.eqns for atom in equation.invars)
    values = (atom.val for atom in atoms if isinstance(atom, core.Literal))
    own = [float(x) for x in values if np.ndim(x) == 0 and np.asarray(x).dtype.kind == "f"]
    return own + [x for part in core.subjaxprs(jaxpr) for x in literals_of(part)]


def has_while(jaxpr: Any) -> bool:
    """Whether a loop of unknown length is anywhere inside."""
    here = any(equation.primitive.name == "while" for equation in jaxpr.eqns)
    return here or any(map(has_while, core.subjaxprs(jaxpr)))


def largest_lapack_call(jaxpr: Any) -> int:
    """About the operations of the largest factorisation or linear solve anywhere inside."""
    calls = [equation for equation in jaxpr.eqns if equation.primitive.name in _LAPACK]
    shapes = [[operand.aval.shape for operand in call.invars] for call in calls]
    here = [max(map(math.prod, operands)) * operands[0][-1] for operands in shapes]
    return max([*here, *map(largest_lapack_call, core.subjaxprs(jaxpr))], default=0)


def work_of(jaxpr: Any) -> float:
    """About how many numbers one run handles, and infinity with a loop of unknown length."""
    return sum(map(_work, jaxpr.eqns), 0.0)


def operations_of(jaxpr: Any) -> int:
    """How many one run takes, with the body of a loop of unknown length counted once."""
    return sum(
        x.params.get("length", 1) * sum(map(operations_of, core.jaxprs_in_params(x.params))) or 1
        for x in jaxpr.eqns
    )


def calls_back(jaxpr: Any) -> bool:
    """Whether it runs Python code anywhere inside."""
    here = any("callback" in equation.primitive.name for equation in jaxpr.eqns)
    return here or any(map(calls_back, core.subjaxprs(jaxpr)))


def _work(equation: Any) -> float:
    name, params = equation.primitive.name, equation.params
    if name == "while":
        return math.inf
    if inner := list(core.jaxprs_in_params(params)):
        return params.get("length", 1) * sum(map(work_of, inner))
    shapes = [getattr(x.aval, "shape", ()) for x in (*equation.invars, *equation.outvars)]
    if name == "dot_general":
        summed = params["dimension_numbers"][0][0]
        return math.prod(shapes[-1]) * math.prod(shapes[0][axis] for axis in summed)
    return max(map(math.prod, shapes), default=0)


def outline_of(jaxpr: Any) -> list[str]:
    """The operations and the numbers written into them, as text that any process would give."""
    lines = [
        repr([equation.primitive.name, *(x for x in equation.params.values() if type(x) is int)])
        + repr([_describe_array(x.val) for x in equation.invars if isinstance(x, core.Literal)])
        for equation in jaxpr.eqns
        # A sum over discrete sites orders its axes by Python's hashes, which vary by process.
        if equation.primitive.name not in _REARRANGEMENTS
    ]
    return sorted(lines + [line for inner in core.subjaxprs(jaxpr) for line in outline_of(inner)])


def structure_of(jaxpr: Any, orders: int = _ORDERS) -> Hashable:
    """A value that is equal only for programs that compute the same, to `orders` derivatives."""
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
            _describe_params(equation, orders),
        )
        for equation in jaxpr.eqns
    )
    return inputs, equations, tuple(map(name, jaxpr.outvars))


def _describe_params(equation: Any, orders: int) -> Hashable:
    params = dict(equation.params)
    if rule := params.pop("jvp_jaxpr_fun", None):
        count = len(equation.invars) - params["num_consts"]
        return _describe(params, orders), orders and _describe_rule(rule, count, orders - 1)
    return _describe(params, orders)


def _describe_rule(rule: Any, num_arguments: int, orders: int) -> Hashable:
    """A forward derivative rule is a new object at every trace, so it is known by its program.

    Its name or file would not do: JAX's own wrappers close over the user's code and numbers.
    """
    try:
        jaxpr, constants, zeros = rule.call_wrapped(*[False] * num_arguments)
    # A rule may refuse some derivatives. If they are needed, JAX raises this again.
    except Exception:
        return object()
    if is_traced(constants):
        return object()
    return structure_of(jaxpr, orders), tuple(map(_describe_array, constants)), tuple(zeros)


def _describe(value: Any, orders: int) -> Hashable:
    if isinstance(value, core.ClosedJaxpr):
        return structure_of(value.jaxpr, orders), tuple(map(_describe_array, value.consts))
    if isinstance(value, core.Jaxpr):
        return structure_of(value, orders)
    if isinstance(value, dict):
        return tuple((key, _describe(item, orders)) for key, item in value.items())
    if isinstance(value, tuple | list):
        return tuple(_describe(item, orders) for item in value)
    if isinstance(value, np.ndarray | jax.Array):
        return _describe_array(value)
    # Any other rule, such as a backward one, cannot be read and is never taken as equal.
    is_rule = hasattr(value, "call_wrapped")
    return value if isinstance(value, Hashable) and not is_rule else object()


def _describe_array(value: Any) -> Hashable:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        with eagerly():
            value = jax.random.key_data(value)
    array = np.asarray(value, order="C")
    content = array.tobytes()
    return array.dtype, array.shape, content if array.size < 8 else hashlib.sha256(content).digest()
