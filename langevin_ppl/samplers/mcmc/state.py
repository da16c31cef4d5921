"""The state that NumPyro's `MCMC` carries between steps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from langevin_ppl.density import Array
from langevin_ppl.density.layout import Layout
from langevin_ppl.samplers.adaptation import StepTotals
from langevin_ppl.samplers.steps.integrators import Point
from langevin_ppl.samplers.steps.transitions import Chain, Tuning, unpack

_DIGESTED_NUMBERS = 4096


@jax.jit
def digest_of(data: tuple[Array, ...]) -> Array:
    """Of evenly spaced numbers of each array. Integer sums round alike in every program."""
    total = jnp.int32(0)
    for array in (x for x in data if jnp.issubdtype(x.dtype, jnp.number) or x.dtype == bool):
        some = array.ravel()[:: array.size // _DIGESTED_NUMBERS + 1].real.astype(jnp.float32)
        bits = jax.lax.bitcast_convert_type(some, jnp.int32)
        weights = 2 * jnp.arange(len(bits), dtype=jnp.int32) + 1
        total = 31 * total + ((bits ^ (bits >> 16)) * weights).sum(dtype=jnp.int32)
    return total


class FirstDivergence(NamedTuple):
    """The first step that diverged, counted from 1 or 0 for none, and the stiffness met there."""

    iteration: Array
    stiffness: Array
    reported: Array


class LangevinState(NamedTuple):
    """Any field or property can be named in `extra_fields`. The names follow NUTS's.

    `z` is the unconstrained draw. `totals` holds `StepTotals` totalled since warm-up, and
    `report` holds `TuningReport`; each is one array, since `MCMC` pays for every leaf.
    `chain` is in the model's coordinates. Under a reparameterisation, steps go on from `mapped`,
    and `data_digest` tells whether the data are still those that the map was fitted to.
    """

    i: Array
    z: Any
    potential_energy: Array
    diverging: Array
    adapt_state: Tuning
    rng_key: Array
    num_warmup: Array
    chain: Chain
    mode_index: Array
    totals: Array
    report: Array
    divergence: FirstDivergence
    mapped: Point | None = None
    data_digest: Array = None

    @property
    def z_grad(self) -> Any:
        """The gradient of the potential energy, shaped like `z`."""
        one_chain = jax.tree.map(lambda leaf: leaf[(0,) * jnp.ndim(self.i)], self.z)
        return Layout.of(one_chain).unflatten(self.chain.point.gradient)

    @property
    def energy(self) -> Array:
        return self.potential_energy + (self.chain.point.momentum**2).sum(-1) / 2

    @property
    def num_steps(self) -> Array:
        """The gradients that this draw took, as for `NUTS`."""
        return unpack(self.chain.info).substeps.astype(int)

    @property
    def accept_prob(self) -> Array:
        """MALA's acceptance probability, and 1 for the unadjusted kernels."""
        return unpack(self.chain.info).acceptance

    @property
    def mean_accept_prob(self) -> Array:
        return StepTotals(*jnp.moveaxis(self.totals, -1, 0)).per_step().acceptance
