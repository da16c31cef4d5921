"""Split a function into its data and a program that is compared by structure.

`jax.jit` caches by the identity of a function. That recompiles for every new closure, and
worse, reuses stale data when a model reads a global that has since changed. Tracing afresh
takes milliseconds and has neither fault: whatever arrays the function touches become
arguments, and equal programs share compiled code.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np

from langevin_ppl._compat import jaxprs
from langevin_ppl._compat.jax_internals import eagerly, is_traced
from langevin_ppl.density.forward_mode import with_forward_gradient

_WORTH_SHARING = 100_000
_LIGHT_WORK, _SMALL_WORK = 30_000, 1_000_000
# A program with more operations than this has a loop of small ones.
_FEW_OPERATIONS = 2000


@dataclass(frozen=True)
class _Program:
    structure: Hashable = field(hash=False, repr=False)
    structure_hash: int = field(hash=True, compare=False)
    output_tree: Any
    jaxpr: Any = field(compare=False, repr=False)
    afterwards: tuple[Callable[[Any], Any], ...] = ()
    forward_mode: bool = False

    @cached_property
    def work(self) -> float:
        return jaxprs.work_of(self.jaxpr)

    @cached_property
    def operations(self) -> int:
        return jaxprs.operations_of(self.jaxpr)

    @cached_property
    def has_open_loop(self) -> bool:
        return jaxprs.has_while(self.jaxpr)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TracedFunction:
    """A callable pytree whose leaves are the data. Pass it to a jitted function as an argument."""

    data: tuple[Any, ...]
    program: _Program = field(metadata={"static": True})

    def __call__(self, *arguments: Any) -> Any:
        if self.program.forward_mode:
            return with_forward_gradient(lambda x: self._evaluate(x, *arguments[1:]))(arguments[0])
        return self._evaluate(*arguments)

    def _evaluate(self, *arguments: Any) -> Any:
        flat = jaxprs.evaluate(self.program.jaxpr, self.data, *jax.tree.leaves(arguments))
        result = jax.tree.unflatten(self.program.output_tree, flat)
        for function in self.program.afterwards:
            result = function(result)
        return result

    @property
    def work(self) -> float:
        """About how many numbers one call handles."""
        return self.program.work

    @property
    def is_light(self) -> bool:
        """Whether a few thousand calls take less time than optimising their code would."""
        return self.work < _LIGHT_WORK

    @property
    def is_small(self) -> bool:
        """Whether it gains from neither threads nor batches, as large data and long loops do."""
        return self.work < _SMALL_WORK and self.program.operations < _FEW_OPERATIONS

    @property
    def has_open_loop(self) -> bool:
        """Whether it holds a loop of unknown length, such as an adaptive ODE solver."""
        return self.program.has_open_loop

    def has_data_of(self, other: "TracedFunction") -> bool:
        return all(
            x is y or (x.is_fully_addressable and np.array_equal(x, y, equal_nan=True))
            for x, y in zip(self.data, other.data, strict=True)
        )

    def in_forward_mode(self, wanted: bool = True) -> "TracedFunction":
        """The same function of a position, with its gradient taken by forward mode."""
        return TracedFunction(self.data, replace(self.program, forward_mode=wanted))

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
    jaxpr = jaxprs.without_constants(closed)
    structure = _shared(jaxprs.structure_of(jaxpr))
    program = _Program(structure, hash(structure), jax.tree.structure(shapes), jaxpr)
    with eagerly():
        data = tuple(_on_device(x, reuse) for x in closed.consts)
    return TracedFunction(data, program)


@lru_cache(maxsize=256)
def _shared(structure: Hashable) -> Hashable:
    """The first of equal structures. Every compiled call compares them, and `is` is quick."""
    return structure


def _on_device(array: Any, reuse: Sequence[Any]) -> jax.Array:
    if isinstance(array, jax.Array):
        return array
    for other in reuse if np.size(array) > _WORTH_SHARING else ():
        alike = (other.shape, other.dtype) == (array.shape, array.dtype) and not is_traced(other)
        if alike and other.is_fully_addressable and np.array_equal(other, array):
            return other
    # Shared memory would follow a later change of the array.
    return jax.device_put(array, may_alias=False)
