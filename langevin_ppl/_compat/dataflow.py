"""Cut parts out of a JAX program, and follow one argument to where the others rescale it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
from jax.extend import core

from langevin_ppl._compat.degrees import LINEAR
from langevin_ppl._compat.jaxprs import evaluate, used_arguments

Arrays = Mapping[str, Any]
Mixing = Literal["none", "block", "chain", "rows"]
# These leave each element in its place, if the size does not change.
_IN_PLACE = {"add", "add_any", "sub", "neg", "mul", "div", "copy", "convert_element_type"}
_IN_PLACE |= {"reshape", "squeeze", "broadcast_in_dim"}


class Flow(NamedTuple):
    """How a value depends on the followed argument z, and on the other arguments.

    Attributes:
        degree: 0 if it is free of z, 1 if it is affine in z, and otherwise infinite.
        other_degree: The same for all the others together.
        scalings: How often z was multiplied by a nonlinear function of the others.
        mixing: Whether elements of z stay apart, mix in blocks, add up along an axis, or are
            rearranged in any other way.
        extent: The width of a block, or the axis of a chain.
    """

    degree: float = 0
    other_degree: float = 0
    scalings: int = 0
    mixing: Mixing = "none"
    extent: int = 0


class Part(NamedTuple):
    """Some values of a program, as a function of all its arguments, and those that it reads."""

    function: Callable[[Arrays], Any]
    arguments: frozenset[str]


class Program:
    """A function of named arrays, traced once. `results` has a variable in place of each array."""

    def __init__(self, function: Callable[[Arrays], Any], examples: Arrays) -> None:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(dict(examples))
        self._jaxpr, self._constants, self._examples = closed.jaxpr, closed.consts, dict(examples)
        self._inputs = dict(zip(sorted(examples), self._jaxpr.invars, strict=True))
        self.results = jax.tree.unflatten(jax.tree.structure(shapes), self._jaxpr.outvars)

    def part(self, variables: Any) -> Part:
        """The part that computes a pytree of variables."""
        whole, (leaves, tree) = self._jaxpr, jax.tree.flatten(variables)
        equations, needed = self._leading_to(leaves)
        constants = zip(whole.constvars, self._constants, strict=True)
        kept = {var: x for var, x in constants if var in needed}
        effects = set().union(*(equation.effects for equation in equations))
        jaxpr = core.Jaxpr([*kept], whole.invars, leaves, equations, effects, whole.debug_info)

        def function(values: Arrays) -> Any:
            flat = evaluate(jaxpr, [*kept.values()], *(values[name] for name in self._inputs))
            return jax.tree.unflatten(tree, flat)

        if needed.isdisjoint(whole.invars):
            return Part(function, frozenset())
        (used,) = used_arguments(function, self._examples)
        return Part(function, frozenset(name for name in used if used[name]))

    def affine_images(self, results: Any, *names: str) -> dict[Any, Flow]:
        """The variables on the way to `results` that are affine in some arguments, in order."""
        equations = self._leading_to(jax.tree.leaves(results))[0]
        known = {var: Flow(other_degree=1) for var in self._inputs.values()}
        known |= {self._inputs[name]: Flow(degree=1) for name in names}
        flows = _follow(equations, known)
        return {var: flow for var, flow in flows.items() if flow.degree == 1}

    def last_scalings(self, images: Mapping[Any, Flow]) -> list[Any]:
        """Those of the `images` at which the most scaled ones are scaled for the last time."""
        most = max((flow.scalings for flow in images.values()), default=0)
        scaled = {var for var, flow in images.items() if most and flow.scalings == most}
        return [
            var
            for equation in self._jaxpr.eqns
            for var in equation.outvars
            if var in scaled and scaled.isdisjoint(_variables(equation.invars))
        ]

    def _leading_to(self, atoms: Sequence[Any]) -> tuple[list[Any], set[Any]]:
        needed, equations = set(_variables(atoms)), []
        for equation in reversed(self._jaxpr.eqns):
            if not needed.isdisjoint(equation.outvars):
                needed.update(_variables(equation.invars))
                equations.append(equation)
        return equations[::-1], needed


def shape_of(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def _flows_of(atoms: Sequence[Any], known: Mapping[Any, Flow]) -> list[Flow]:
    return [Flow() if isinstance(x, core.Literal) else known.get(x, Flow()) for x in atoms]


def _follow(equations: Sequence[Any], known: dict[Any, Flow]) -> dict[Any, Flow]:
    for equation in equations:
        given, name = _flows_of(equation.invars, known), equation.primitive.name
        if not any(flow.degree or flow.other_degree for flow in given):
            continue
        if name == "jit":
            results = _through(equation.params["jaxpr"], given)
        elif name == "scan":
            results = _through_scan(equation, given)
        else:
            results = [_through_primitive(equation, given)] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return known


def _through(closed: Any, given: Sequence[Flow]) -> list[Flow]:
    known = _follow(closed.jaxpr.eqns, dict(zip(closed.jaxpr.invars, given, strict=True)))
    return _flows_of(closed.jaxpr.outvars, known)


def _through_scan(equation: Any, given: list[Flow]) -> list[Flow]:
    """Two turns of the body show what the carry takes up. Stacked results are chains."""
    body = equation.params["jaxpr"]
    inputs, outputs = (
        [shape_of(inner) == shape_of(outer) for inner, outer in zip(*pair, strict=True)]
        for pair in ((body.jaxpr.invars, equation.invars), (body.jaxpr.outvars, equation.outvars))
    )
    carried, first = sum(outputs), sum(inputs) - sum(outputs)
    results = _through(body, given)
    results = _through(body, [*given[:first], *results[:carried], *given[first + carried :]])
    stacked: Mixing = "rows" if equation.params["reverse"] else "chain"
    return [
        flow._replace(mixing="rows" if index < carried else stacked, extent=0)
        for index, flow in enumerate(results)
    ]


def _through_primitive(equation: Any, given: list[Flow]) -> Flow:
    name = equation.primitive.name
    degree = _degree(name, [flow.degree for flow in given])
    other_degree = _degree(name, [flow.other_degree for flow in given])
    if degree != 1:
        return Flow(degree, other_degree)
    own, atom = max(
        (pair for pair in zip(given, equation.invars, strict=True) if pair[0].degree),
        key=lambda pair: pair[0].scalings,
    )
    multiplies = name in ("mul", "div", "dot_general")
    scaled = multiplies and any(not flow.degree and flow.other_degree > 1 for flow in given)
    flow = own._replace(other_degree=other_degree, scalings=own.scalings + scaled)
    before, after = shape_of(atom), shape_of(equation.outvars[0])
    if math.prod(before) == math.prod(after):
        if name in _IN_PLACE and (own.mixing != "chain" or before == after):
            return flow
        if name == "transpose" and own.mixing == "block":
            return flow
        if name == "cumsum" and own.mixing == "none" and not equation.params["reverse"]:
            return flow._replace(mixing="chain", extent=equation.params["axis"])
        if name == "dot_general" and scaled and own.mixing in ("none", "block"):
            contracted = equation.params["dimension_numbers"][0][given.index(own)]
            return flow._replace(mixing="block", extent=math.prod(before[x] for x in contracted))
    return flow._replace(mixing="rows")


def _degree(name: str, degrees: list[float]) -> float:
    if name in ("mul", "dot_general"):
        return sum(degrees) if sum(degrees) <= 1 else math.inf
    is_linear = name in LINEAR | _IN_PLACE and not (name == "div" and degrees[1])
    return max(degrees) if is_linear or not any(degrees) else math.inf
