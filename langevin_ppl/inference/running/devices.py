"""Several devices and processes: where chains go, and the agreement that processes need."""

import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from langevin_ppl._compat.jax_internals import process_allgather
from langevin_ppl.density import LogDensity
from langevin_ppl.errors import InputError
from langevin_ppl.inference.running.plan import Plan


def chain_mesh(devices: Sequence[Any] | None, num_chains: int, density: LogDensity) -> Mesh | None:
    """A mesh with one axis, over which the chains are spread."""
    if devices is None:
        return None
    listed = list(devices) if isinstance(devices, Sequence) else []
    if not listed or not all(isinstance(device, jax.Device) for device in listed):
        raise InputError(f"chain_devices={devices!r} is not a list of devices. Give jax.devices().")
    if num_chains % len(listed):
        raise InputError(
            f"num_chains={num_chains} cannot be shared equally by {len(listed)} devices. "
            f"Give a multiple of {len(listed)}."
        )
    if any(len(array.sharding.device_set) > 1 for array in density.function.data):
        raise InputError(
            "chain_devices was given, but the data are already sharded over devices. "
            "Spread either the rows or the chains."
        )
    return Mesh(np.array(listed), ("chains",))


def require_agreement(plan: Plan, density: LogDensity, mesh: Mesh | None, steps_done: int) -> None:
    """Processes that share a run must make the same calls, or they would mix unrelated chains."""
    shared = any(not array.is_fully_addressable for array in density.function.data)
    if not (shared or (mesh is not None and mesh.is_multi_process)):
        return
    facts = {
        f"seed (here {plan.seed})": plan.seed,
        f"settings (here {plan})": plan,
        "checkpoint file": steps_done,
    }
    digests = [list(hashlib.sha256(repr(fact).encode()).digest()) for fact in facts.values()]
    everyone = np.asarray(process_allgather(np.array(digests, np.int32)))
    for name, differs in zip(facts, (everyone != everyone[0]).any((0, 2)), strict=True):
        if differs:
            raise InputError(
                f"The processes do not have the same {name}. They run the chains together, so "
                "give every process the same one."
            )
