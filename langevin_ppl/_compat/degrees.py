"""Follow a polynomial's degree through a JAX program, by the names of its primitives."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from langevin_ppl._compat.jaxprs import apply

# Linear in all float operands together. An index or a condition that depends on the position
# has an infinite degree already, and passes it on.
LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "select_n", "copy", "device_put"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "pad", "tile", "slice"),
    *("concatenate", "split", "stack", "unstack", "gather", "dynamic_slice", "scatter-add"),
}
Softplus = Callable[[jax.Array], jax.Array]


class Polynomial(NamedTuple):
    """A traced value, and its degree in the position."""

    value: Any
    degree: float


def interpret(closed: Any, inputs: Sequence[Polynomial], softplus: Softplus) -> list[Polynomial]:
    """Evaluate a program with `softplus` in place of each logaddexp, following degrees."""
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    known |= {var: Polynomial(x, 0) for var, x in zip(jaxpr.constvars, closed.consts, strict=True)}

    def read(atom: Any) -> Polynomial:
        return Polynomial(atom.val, 0) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        operands = [read(atom) for atom in equation.invars]
        degrees = [operand.degree for operand in operands]
        if _is_logaddexp(equation) and max(degrees) == 1:
            results = [Polynomial(softplus(operands[0].value - operands[1].value), 2)]
        elif equation.primitive.name == "jit" and any(degrees):
            results = interpret(equation.params["jaxpr"], operands, softplus)
        else:
            values = apply(equation, [operand.value for operand in operands], jaxpr)
            results = [Polynomial(value, _degree(equation, degrees)) for value in values]
        known.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _is_logaddexp(equation: Any) -> bool:
    is_rule = equation.primitive.name == "custom_jvp_call"
    return is_rule and equation.params["call_jaxpr"].jaxpr.debug_info.func_name == "logaddexp"


def _degree(equation: Any, degrees: list[float]) -> float:
    name = equation.primitive.name
    if not any(degrees):
        return 0
    to_float = jnp.issubdtype(equation.params.get("new_dtype", int), jnp.floating)
    if name in LINEAR or (name == "convert_element_type" and to_float):
        return max(degrees)
    if name in ("mul", "dot_general"):
        return sum(degrees)
    if (name == "div" and not degrees[1]) or (name == "triangular_solve" and not degrees[0]):
        return max(degrees)
    is_square = (
        name == "square"
        or (name == "integer_pow" and equation.params["y"] == 2)
        or (name == "pow" and np.array_equal(getattr(equation.invars[1], "val", 0), 2))
    )
    return 2 * degrees[0] if is_square else math.inf
