"""Data sharded over any kind of `jax.sharding.Mesh`, and the agreement that processes need."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from langevin_ppl._compat.jax_internals import eagerly, is_traced, process_allgather
from langevin_ppl._compat.jaxprs import outline_of
from langevin_ppl.density.tracing import TracedFunction
from langevin_ppl.errors import InputError


def with_automatic_axes(argument: Any) -> Any:
    """The same shards, on a mesh whose axes XLA partitions by itself.

    `jax.make_mesh` gives explicit axes, under which a model would have to annotate its own sums.
    """
    if not any(map(_has_explicit_axes, jax.tree.leaves(argument))):
        return argument
    return jax.tree.map(lambda x: _relabelled(x) if _has_explicit_axes(x) else x, argument)


def spans_processes(function: TracedFunction) -> bool:
    """Whether some of its data are held by another process."""
    return any(not is_traced(x) and not x.is_fully_addressable for x in function.data)


def model_facts(function: TracedFunction) -> dict[str, Any]:
    """For `require_same`: the program, and the data of which each process has its own copy."""
    copies = [
        x.addressable_data(0) if x.is_fully_replicated else x
        for x in function.data
        if not is_traced(x) and (x.is_fully_addressable or x.is_fully_replicated)
        if not jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    ]
    digests = [hashlib.sha256(np.ascontiguousarray(x).data).digest() for x in copies]
    return {
        "unsharded data": digests,
        "model, or the same numbers among its arguments": outline_of(function.program.jaxpr),
    }


def require_same(facts: Mapping[str, Any]) -> None:
    """Raise in every process unless all of them have the same text for each of the facts."""
    digests = [list(hashlib.sha256(repr(fact).encode()).digest()) for fact in facts.values()]
    with eagerly():
        everyone = np.asarray(process_allgather(np.array(digests, np.int32)))
    for name, differs in zip(facts, (everyone != everyone[0]).any((0, 2)), strict=True):
        if differs:
            raise InputError(
                f"The processes do not have the same {name}. They compute one result together, "
                "so give every process the same."
            )


def _has_explicit_axes(leaf: Any) -> bool:
    if not isinstance(leaf, jax.Array) or is_traced(leaf):
        return False
    sharding = leaf.sharding
    return isinstance(sharding, NamedSharding) and AxisType.Explicit in sharding.mesh.axis_types


def _relabelled(array: Any) -> jax.Array:
    mesh = array.sharding.mesh
    sharding = NamedSharding(Mesh(mesh.devices, mesh.axis_names), array.sharding.spec)
    shards = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, shards)
