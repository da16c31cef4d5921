"""Accept data sharded over any kind of `jax.sharding.Mesh`."""

from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding

from langevin_ppl._compat.jax_internals import is_traced


def with_automatic_axes(argument: Any) -> Any:
    """The same shards, on a mesh whose axes XLA partitions by itself.

    `jax.make_mesh` gives explicit axes, under which a model would have to annotate its own sums.
    """
    if not any(map(_has_explicit_axes, jax.tree.leaves(argument))):
        return argument
    return jax.tree.map(lambda x: _relabelled(x) if _has_explicit_axes(x) else x, argument)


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
