"""Several devices and processes: where chains go, and the agreement that processes need."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from langevin_ppl.density import LogDensity
from langevin_ppl.density.sharding import model_facts, require_same, spans_processes
from langevin_ppl.errors import InputError
from langevin_ppl.inference.running.checkpoint import settings_of
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.samplers.method import Method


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


def require_agreement(
    plan: Plan, density: LogDensity, mesh: Mesh | None, steps_done: int, sampler: Method | str
) -> None:
    """Processes that share a run must make the same calls, or they would mix unrelated chains."""
    if not (spans_processes(density.function) or (mesh is not None and mesh.is_multi_process)):
        return
    name, options = (
        (sampler, {}) if isinstance(sampler, str) else (sampler.name, settings_of(sampler))
    )
    facts = {
        f"seed (here {plan.seed})": plan.seed,
        f"settings (here {plan})": plan,
        f"sampler (here {name})": name,
        f"options for the sampler (here {options})": options,
        "checkpoint file": steps_done,
    }
    require_same(facts | model_facts(density.function))
