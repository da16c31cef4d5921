"""The compiled loop: many chains through a block of steps, with no visit to the host."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density import Density, TracedFunction
from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.density.staging import (
    Array,
    Randomness,
    as_device_dtypes,
    fetch,
    namespace,
    select,
)
from langevin_ppl.samplers.maps import to_sampler
from langevin_ppl.samplers.steps.integrators import in_model, paired
from langevin_ppl.samplers.steps.transitions import Chain, Noise, StepInfo, Tuning, unpack

Substep = Callable[[Any, Chain, Tuning, Noise], Chain]
ExtraNoise = Callable[[Randomness, tuple[int, ...]], Array]
_BLOCK_STEPS = 256
_BLOCK_NUMBERS = 2**20
# With fewer numbers a step, tuning is over sooner than its code could be optimised.
_LIGHT_STEP = 50_000


class Record(NamedTuple):
    """What a block of steps leaves, each `[step, chain, ...]`."""

    position: Array
    gradient: Array
    energy: Array
    info: StepInfo


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Dynamics:
    """A substep, with the log density that it moves on.

    `extra_noise` draws what a step needs besides Normal noise, such as a batch of `extra_size`
    rows. With a `mesh`, chains are spread over its devices. A `brief` one takes few steps in all.
    """

    function: TracedFunction
    substep: Substep = field(metadata={"static": True})
    extra_noise: ExtraNoise | None = field(default=None, metadata={"static": True})
    extra_size: int = field(default=0, metadata={"static": True})
    mesh: Mesh | None = field(default=None, metadata={"static": True})
    hierarchy: Hierarchy = field(default_factory=Hierarchy)
    brief: bool = field(default=False, metadata={"static": True})

    @classmethod
    def on(
        cls,
        density: Density,
        tuning: Tuning,
        substep: Substep,
        extra_noise: ExtraNoise | None = None,
        brief: bool = False,
    ) -> "Dynamics":
        """With the levels that the tuning's reparameterisation needs."""
        hierarchy = tuning.reparameterization.hierarchy_for(density)
        return cls(density.function, substep, extra_noise, hierarchy=hierarchy, brief=brief)

    def noise(self, randomness: Randomness, shape: tuple[int, ...]) -> Noise:
        """The randomness for positions of `shape`, whose last axis is the dimension."""
        extra = self.extra_noise and self.extra_noise(randomness.stream(1), shape[:-1])
        return Noise(randomness.normal(shape), extra)

    def block_steps(self, chains: Chain) -> int:
        """How many steps one call of `advance` can take, so that its buffers stay small."""
        count, dimension = chains.point.position.shape
        numbers = count * (dimension + self.extra_size)
        return int(np.clip(_BLOCK_NUMBERS // numbers // 2 * 2, 8, _BLOCK_STEPS))

    def step(self, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
        """One whole step of one chain in the sampler's coordinates, inside a trace."""
        function = tuning.reparameterization.mapped(self.hierarchy, self.function)

        def substep(state: tuple[Array, Chain]) -> tuple[Array, Chain]:
            chain = self.substep(function, state[1], tuning, noise)
            return unpack(chain.info).remaining > 0, chain

        with jax.default_matmul_precision("highest"):
            return jax.lax.while_loop(lambda state: state[0], substep, (jnp.array(True), chain))[1]


def advance(
    dynamics: Dynamics, chains: Chain, tuning: Tuning, noise: Noise, steps: Array
) -> tuple[Chain, Record, Array]:
    """Take `steps` steps. Returns the chains, their record, and the gradients spent.

    The noise comes from outside. On the host that saves compiling a generator, and lets the
    bias check couple two chains. Callers give and get points in the model's coordinates.
    """
    block_steps = dynamics.block_steps(chains)

    def padded(leaf: Array) -> Array:
        xp = namespace(leaf)
        return xp.concatenate(
            [leaf, xp.zeros((block_steps - len(leaf), *leaf.shape[1:]), leaf.dtype)]
        )

    if any(chosen := tuning.reparameterization):
        mapped = to_sampler(dynamics.hierarchy, chosen, chains.point)
        chains = chains._replace(point=paired(mapped, chains.point))
    arguments = as_device_dtypes((chains, tuning, jax.tree.map(padded, noise), steps))
    count, dimension = chains.point.position.shape
    # A step applies the preconditioner four times.
    work = count * (dynamics.function.work + 4 * dimension**2)
    hasty = dynamics.brief and work < _LIGHT_STEP
    chains, rows, substeps = fetch(_advance(dynamics, *arguments, hasty=hasty))
    # On the host, only the steps that were taken are carried back.
    rows = rows if namespace(rows) is jnp else rows[: max(steps, 1)]
    record = Record(
        position=rows[..., :dimension],
        gradient=rows[..., dimension : 2 * dimension],
        energy=rows[..., 2 * dimension],
        info=unpack(rows[..., 2 * dimension + 1 :]),
    )
    # A substep that follows a whole trajectory gives its gradients as `substeps`.
    spent = namespace(rows).maximum(substeps * count, record.info.substeps.sum().astype(int))
    return chains._replace(point=in_model(chains.point)), record, spent


@quick_jit
def _advance(
    dynamics: Dynamics, chains: Chain, tuning: Tuning, noise: Noise, steps: Array
) -> tuple[Chain, Array, Array]:
    """Each chain keeps its own count, so one that subdivides a step holds no other back."""
    block_steps, count, dimension = noise.normal.shape
    lanes = jnp.arange(count)
    function = tuning.reparameterization.mapped(dynamics.hierarchy, dynamics.function)
    substep = jax.vmap(lambda chain, noise: dynamics.substep(function, chain, tuning, noise))
    chains = _placed(chains, dynamics.mesh, "chains")

    def go(state: tuple[Array, Array, Chain, Array]) -> tuple[Array, Array, Chain, Array]:
        substeps, taken, chains, rows = state
        slot = jnp.minimum(taken, steps - 1)
        now = jax.tree.map(lambda leaf: leaf.at[slot, lanes].get(**_SAFE), noise)
        active = taken < steps
        chains = select(active, substep(chains, now), chains)
        point = in_model(chains.point)
        row = [point.position, point.gradient, point.energy[:, None], chains.info]
        rows = rows.at[slot, lanes].set(jnp.concatenate(row, axis=1), **_SAFE)
        return substeps + 1, taken + (active & (unpack(chains.info).remaining == 0)), chains, rows

    rows = jnp.zeros((block_steps, count, 2 * dimension + 1 + len(StepInfo._fields)))
    first = (jnp.int32(0), jnp.zeros(count, jnp.int32), chains, rows)
    with jax.default_matmul_precision("highest"):
        substeps, _, chains, rows = jax.lax.while_loop(lambda s: s[1].min() < steps, go, first)
    return _placed((chains, rows, substeps), dynamics.mesh)


_SAFE: dict[str, Any] = {
    "mode": "promise_in_bounds",
    "unique_indices": True,
    "wrap_negative_indices": False,
}


def _placed(tree: Any, mesh: Mesh | None, *axes: str) -> Any:
    if mesh is None:
        return tree
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.tree.map(partial(jax.lax.with_sharding_constraint, shardings=sharding), tree)
