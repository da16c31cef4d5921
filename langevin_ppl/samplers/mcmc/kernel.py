"""The bridge from a `Method` to NumPyro's `MCMCKernel` protocol."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl._compat.jax_internals import is_traced
from langevin_ppl._compat.numpyro_internals import ResumableKernel, is_prng_key
from langevin_ppl.density import Array, LogDensity
from langevin_ppl.density.layout import Layout
from langevin_ppl.density.potential import Density, PotentialDensity
from langevin_ppl.errors import InputError
from langevin_ppl.samplers.adaptation.initial import flatten_init_params
from langevin_ppl.samplers.mcmc import gibbs
from langevin_ppl.samplers.mcmc.init import first_state
from langevin_ppl.samplers.mcmc.sample import next_draw
from langevin_ppl.samplers.mcmc.state import LangevinState
from langevin_ppl.samplers.method import Method

Kwargs = dict[str, Any] | None


class LangevinKernel(ResumableKernel):
    """What the four kernels share. All that tuning learns ends up in the state."""

    def __init__(
        self,
        model: Callable[..., Any] | None,
        potential_fn: Callable[[Any], Any] | None,
        method: Method,
    ) -> None:
        given = model if potential_fn is None else potential_fn
        if (model is None) == (potential_fn is None) or not callable(given):
            raise InputError(
                f"{type(self).__name__} got model={model!r} and potential_fn={potential_fn!r}. "
                "Give exactly one of them, as a function."
            )
        self.model, self.potential_fn, self.method = model, potential_fn, method
        self._memo: dict[str, Any] = {}

    @property
    def sample_field(self) -> str:
        return "z"

    @property
    def default_fields(self) -> tuple[str, ...]:
        return ("z", "diverging")

    def get_diagnostics_str(self, state: LangevinState) -> str:
        # `MCMC` asks at every step, and reading a value would stall the device each time.
        return ""

    def density(
        self, model_args: tuple, model_kwargs: Kwargs, z: Any = None, *, check: bool = True
    ) -> Density:
        """The log density for these arguments. A `potential_fn` needs one chain's `z` too.

        Steps leave out the `check` of the model, which the start of a run has made.
        """
        forward = self.method.forward_mode
        if self.model is not None:
            return LogDensity(
                self.model,
                *model_args,
                model_kwargs=model_kwargs,
                jacobian=True,
                check=check,
                forward_mode_differentiation=forward,
            )
        assert self.potential_fn is not None
        return PotentialDensity(self.potential_fn, Layout.of(z), forward)

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Any = None,
        model_args: tuple = (),
        model_kwargs: Kwargs = None,
    ) -> LangevinState:
        """Find the posterior and tune, so that `num_warmup` cannot be too short."""
        batch_shape = () if is_prng_key(rng_key) else (len(rng_key),)
        if self.model is None and init_params is None:
            raise InputError("init_params=None, but a potential_fn needs them. Pass them to run().")
        density = self.density(model_args, model_kwargs, _one_chain(init_params, batch_shape))
        start = None
        if gibbs.is_block(model_kwargs):
            assert isinstance(density, LogDensity)
            # `Gibbs` hands constrained values to every block but NumPyro's own HMC.
            init_params = density.layout.unflatten(density.unconstrain(init_params))
            gibbs.require_own_supports(density.model, model_args, density.model_kwargs, init_params)
        if init_params is not None:
            start = flatten_init_params(density.layout, init_params, batch_shape)
        in_gibbs = gibbs.is_block(model_kwargs)
        state = first_state(
            self.method, density, rng_key, start, num_warmup, in_gibbs=in_gibbs, memo=self._memo
        )
        state = state if batch_shape else _one_chain(state, (1,))
        words = jax.random.key_data(rng_key)
        # Under a trace the start may not have been evaluated, so it counts as stale.
        own_key = ~words if is_traced(state.potential_energy) else words
        return jax.device_put(state)._replace(rng_key=rng_key, own_key=own_key)

    def sample(
        self, state: LangevinState, model_args: tuple, model_kwargs: Kwargs
    ) -> LangevinState:
        """One draw. The density is made from these arguments, so new data are never stale."""
        z = _one_chain(state.z, jnp.shape(state.i))
        density = self.density(model_args, model_kwargs, z, check=False)
        return next_draw(self.method, density, state, in_gibbs=gibbs.is_block(model_kwargs))

    def postprocess_fn(self, model_args: tuple, model_kwargs: Kwargs) -> Callable[[Any], Any]:
        """Replay the model for every draw, since a support may depend on other sites or on data."""
        if self.model is None:
            return lambda z: z
        # Checked, since a run that goes on from a warm-up has no `init`, and may have new data.
        density = self.density(model_args, model_kwargs)
        return partial(_constrain, density.values, density.layout)

    def get_constrain_fn(self, model_args: tuple, model_kwargs: Kwargs) -> Callable[[Any], Any]:
        if self.model is None:
            return lambda z: z
        return partial(gibbs.constrain_block, self.model, model_args, model_kwargs or {})

    def refresh(
        self, state: LangevinState, model_args: tuple, model_kwargs: Kwargs
    ) -> LangevinState:
        """The next draw evaluates the position again, so the gradient is compiled only once."""
        return state._replace(own_key=~jax.random.key_data(state.rng_key))

    def wrap_model(self, wrapper: Callable[..., Any]) -> "LangevinKernel":
        if self.model is None:
            raise InputError(
                "This kernel has a potential_fn and no model to wrap. Give it a model."
            )
        wrapped = copy.copy(self)
        wrapped.model = wrapper(self.model)
        return wrapped


def _one_chain(tree: Any, batch_shape: tuple[int, ...]) -> Any:
    if batch_shape and any(np.shape(leaf)[:1] != batch_shape for leaf in jax.tree.leaves(tree)):
        raise InputError(
            f"init_params has the shapes {jax.tree.map(np.shape, tree)}. Give each a leading axis "
            f"of {batch_shape[0]}, one for each chain."
        )
    return jax.tree.map(lambda leaf: leaf[0], tree) if batch_shape else tree


@partial(jax.jit, static_argnums=1)
def _constrain(values: Any, layout: Layout, z: Any) -> Any:
    return values(layout.flatten(z))
