"""The state that NumPyro's `MCMC` carries between steps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from langevin_ppl.density import Array
from langevin_ppl.density.layout import Layout
from langevin_ppl.optimize.modes.symmetry import Labelling
from langevin_ppl.samplers.adaptation import StepTotals
from langevin_ppl.samplers.adaptation.traced import Adapter
from langevin_ppl.samplers.steps.integrators import Point
from langevin_ppl.samplers.steps.transitions import Chain, Tuning, unpack


class FirstDivergence(NamedTuple):
    """The first step that diverged, counted from 1 or 0 for none, and the stiffness met there."""

    iteration: Array
    stiffness: Array
    reported: Array


class LangevinState(NamedTuple):
    """Any field or property can be named in `extra_fields`. The names follow NUTS's.

    `z` is the unconstrained draw. `totals` holds `StepTotals` totalled since warm-up, and
    `report` holds `TuningReport`; each is one array, since `MCMC` pays for every leaf.
    `chain` is in the model's coordinates. Under a reparameterisation, steps go on from `mapped`.
    `own_key` is `rng_key` as the last draw left it. If the two differ, a new run has begun or
    another Gibbs block has moved, and the energy may be stale. Only a block has an `adapter`.
    With a `labelling`, `z` is the chain's position with its labels put in that order.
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
    own_key: Array
    mapped: Point | None = None
    adapter: Adapter | None = None
    labelling: Labelling | None = None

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
        return unpack(self.chain.info).gradients.astype(int)

    @property
    def accept_prob(self) -> Array:
        """That of the draw's last step, and 1 if there is no accept test."""
        return jnp.where(self.adapt_state.adjusted, unpack(self.chain.info).acceptance, 1)

    @property
    def mean_accept_prob(self) -> Array:
        mean = StepTotals(*jnp.moveaxis(self.totals, -1, 0)).per_step()
        return jnp.where(self.adapt_state.adjusted, mean.acceptance, 1)
