"""The compiled loop: many chains through a block of steps, with no visit to the host."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import unwrap
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density import Density, TracedFunction
from langevin_ppl.density.batching import for_each, is_thread_safe
from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.density.staging import Array, Randomness, as_device_dtypes, fetch, namespace
from langevin_ppl.samplers.maps import to_sampler
from langevin_ppl.samplers.steps.cores import group_count, side_by_side
from langevin_ppl.samplers.steps.integrators import in_model, paired
from langevin_ppl.samplers.steps.transitions import (
    Chain,
    Noise,
    StepInfo,
    Tuning,
    langevin_step,
    unpack,
)

Step = Callable[[Any, Chain, Tuning, Noise], Chain]
ExtraNoise = Callable[[Randomness, tuple[int, ...]], Array]
_BLOCK_STEPS = 256
_BLOCK_NUMBERS = 2**20
# About a second of work. Ctrl-C, checkpoints and the budget all wait for the end of a block.
_BLOCK_WORK, _WORK_OF_OPEN_LOOP = 2**29, 2**22
# With fewer numbers a step, a brief run is over sooner than its code could be optimised.
_LIGHT_STEP = 40_000


class Record(NamedTuple):
    """What a block of steps leaves, each `[step, chain, ...]`."""

    position: Array
    gradient: Array
    energy: Array
    info: StepInfo


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Dynamics:
    """A step, with the log density that it moves on.

    `extra_noise` draws what a step needs besides Normal noise, such as a batch of `extra_size`
    rows. With a `mesh`, chains are spread over its devices. A `brief` one takes few steps in all.
    """

    function: TracedFunction
    transition: Step = field(metadata={"static": True})
    extra_noise: ExtraNoise | None = field(default=None, metadata={"static": True})
    extra_size: int = field(default=0, metadata={"static": True})
    mesh: Mesh | None = field(default=None, metadata={"static": True})
    hierarchy: Hierarchy = field(default_factory=Hierarchy)
    brief: bool = field(default=True, metadata={"static": True})

    @classmethod
    def on(
        cls,
        density: Density,
        tuning: Tuning,
        transition: Step,
        extra_noise: ExtraNoise | None = None,
    ) -> "Dynamics":
        """With the levels that the tuning's reparameterisation needs."""
        hierarchy = tuning.reparameterization.hierarchy_for(density)
        return cls(density.function, transition, extra_noise, hierarchy=hierarchy)

    @classmethod
    def langevin(cls, density: Density, tuning: Tuning) -> "Dynamics":
        """Warm-up's steps and Langevin's draws, which are one program."""
        return cls.on(density, tuning, langevin_step, _shared_uniform)

    def noise(self, randomness: Randomness, shape: tuple[int, ...]) -> Noise:
        """The randomness for positions of `shape`, whose last axis is the dimension."""
        extra = self.extra_noise and self.extra_noise(randomness.stream(1), shape[:-1])
        return Noise(randomness.normal(shape), extra)

    def block_steps(self, chains: Chain) -> int:
        """How many steps one call of `advance` can take, so that its buffers stay small."""
        count, dimension = chains.point.position.shape
        work = _WORK_OF_OPEN_LOOP if self.function.has_open_loop else self.function.work
        in_memory = max(_BLOCK_NUMBERS // (count * (dimension + self.extra_size)), 8)
        steps = min(in_memory, _BLOCK_WORK // (count * max(work, 1)), _BLOCK_STEPS)
        return max(int(steps) // 2 * 2, 2)

    def step(self, chain: Chain, tuning: Tuning, noise: Noise) -> Chain:
        """One step of one chain in the sampler's coordinates, inside a trace."""
        function = tuning.reparameterization.mapped(self.hierarchy, self.function)
        with jax.default_matmul_precision("highest"):
            return self.transition(function, chain, tuning, noise)


def _shared_uniform(randomness: Randomness, shape: tuple[int, ...]) -> Array:
    """One for all chains, so that in a batch none waits for another's longer trajectory."""
    uniform = randomness.uniform((*shape[:-1], 1) if shape else ())
    return namespace(uniform).broadcast_to(uniform, shape)


def advance(
    dynamics: Dynamics, chains: Chain, tuning: Tuning, noise: Noise
) -> tuple[Chain, Record, int]:
    """Take a step for each row of `noise`. Returns the chains, their record, and the gradients.

    The noise comes from the host. That saves compiling a generator, and lets the bias check
    couple two chains. Callers give and get points in the model's coordinates.
    """
    steps, block_steps = len(noise.normal), dynamics.block_steps(chains)

    def padded(leaf: np.ndarray) -> np.ndarray:
        return np.concatenate([leaf, np.zeros((block_steps - steps, *leaf.shape[1:]), leaf.dtype)])

    if any(chosen := tuning.reparameterization):
        mapped = to_sampler(dynamics.hierarchy, chosen, chains.point)
        chains = chains._replace(point=paired(mapped, chains.point))
    chains, tuning, noise = as_device_dtypes((chains, tuning, jax.tree.map(padded, noise)))
    chains, rows = fetch(_in_groups(dynamics, chains, tuning, noise, steps))
    dimension = chains.point.position.shape[-1]
    record = Record(
        position=rows[..., :dimension],
        gradient=rows[..., dimension : 2 * dimension],
        energy=rows[..., 2 * dimension],
        info=unpack(rows[..., 2 * dimension + 1 :]),
    )
    return chains._replace(point=in_model(chains.point)), record, int(record.info.gradients.sum())


def _in_groups(
    dynamics: Dynamics, chains: Chain, tuning: Tuning, noise: Noise, steps: int
) -> tuple[Chain, np.ndarray]:
    count, dimension = chains.point.position.shape
    # A step applies the preconditioner four times.
    work = dynamics.function.work + 4 * dimension**2
    if whitening := tuning.reparameterization.whitening:
        work += whitening.sparsity.schedule.work
    hasty = dynamics.brief and work < _LIGHT_STEP
    call = partial(_advance, hasty=hasty, serial=dynamics.function.is_small)
    size = count // group_count(dynamics.function, count)

    def group(first: int, steps: int) -> tuple:
        own = jax.tree.map(lambda leaf: leaf[first : first + size], chains)
        own_noise = jax.tree.map(lambda leaf: leaf[:, first : first + size], noise)
        return replace(dynamics, brief=True), own, tuning, own_noise, np.int32(steps)

    groups, idle = [group(first, steps) for first in range(0, count, size)], group(0, 0)
    if size < count and is_thread_safe(unwrap(_advance), *idle):
        ends, rows = zip(*side_by_side(call, groups, idle), strict=True)
    else:
        ends, rows = zip(*(call(*each) for each in groups), strict=True)
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *ends)
    return joined, np.concatenate([np.asarray(x)[:steps] for x in rows], axis=1)


@quick_jit
def _advance(
    dynamics: Dynamics, chains: Chain, tuning: Tuning, noise: Noise, steps: Array
) -> tuple[Chain, Array]:
    block_steps, count, dimension = noise.normal.shape
    in_turn = dynamics.function.is_small and dynamics.mesh is None

    def step(chain: Chain, own: Noise) -> Chain:
        return dynamics.step(chain, tuning, own)

    def go(index: Array, state: tuple[Chain, Array]) -> tuple[Chain, Array]:
        now = jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, index, 0, False), noise)
        chains = for_each(step, state[0], now, in_turn=in_turn)
        point = in_model(chains.point)
        row = jnp.hstack([point.position, point.gradient, point.energy[:, None], chains.info])
        return chains, lax.dynamic_update_index_in_dim(state[1], row, index, 0)

    rows = jnp.zeros((block_steps, count, 2 * dimension + 1 + len(StepInfo._fields)))
    first = _placed(chains, dynamics.mesh, "chains"), rows
    return _placed(lax.fori_loop(0, steps, go, first), dynamics.mesh)


def _placed(tree: Any, mesh: Mesh | None, *axes: str) -> Any:
    if mesh is None:
        return tree
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.tree.map(partial(jax.lax.with_sharding_constraint, shardings=sharding), tree)
