"""Move a `LangevinState` one step inside NumPyro's loop."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl.density.energy import Energy
from langevin_ppl.density.potential import Density
from langevin_ppl.density.staging import Array, Randomness, select
from langevin_ppl.errors import LangevinWarning
from langevin_ppl.samplers.dynamics import Dynamics, as_device_dtypes
from langevin_ppl.samplers.explanations import explain_divergence
from langevin_ppl.samplers.methods import FEWEST_CHAINS, Method
from langevin_ppl.samplers.start import Start
from langevin_ppl.samplers.state import LangevinState, Trouble
from langevin_ppl.samplers.transitions import Chain, Tuning, potential_of, unpack
from langevin_ppl.samplers.windows import Signals


def take_step(method: Method, density: Density, state: LangevinState) -> LangevinState:
    """Step one chain, or each of a vectorised batch, and warn of a first divergence."""
    step = partial(_step, method.dynamics(density, state.adapt_state), density)
    state = jax.vmap(step)(state) if jnp.ndim(state.i) else step(state)
    trouble = state.trouble
    # Warm-up may overshoot and recover. A chain that is no longer finite will not.
    lasting = (state.i > state.num_warmup) | ~jnp.isfinite(state.potential_energy)
    due = state.diverging & lasting & ~trouble.reported

    def report(trouble: Trouble) -> Trouble:
        # A pure callback, as an effect would put every step of a progress bar on a slow path.
        shape = jax.ShapeDtypeStruct(jnp.shape(due), bool)
        warn = partial(_warn, method)
        reported = jax.pure_callback(warn, shape, due, trouble, vmap_method="broadcast_all")
        return trouble._replace(reported=reported)

    return state._replace(trouble=_when(due.any(), report, trouble))


def _step(dynamics: Dynamics, density: Density, state: LangevinState) -> LangevinState:
    # The counter keeps the noise fresh when a run is given the key of the run before it.
    randomness = Randomness(_offset(state.rng_key, state.i + 1))
    tuning = state.adapt_state
    if tuning.anchor is not None:
        tuning = _with_current_anchor(dynamics, density, tuning)
    noise = dynamics.noise(randomness, (density.dimension,), tuning)
    chain = dynamics.step(state.chain, tuning, noise)
    progress = unpack(chain.progress)
    diverging = progress.diverged > 0
    share = jnp.stack(Signals.of(progress, tuning))
    first = diverging & (state.trouble.iteration == 0)
    trouble = Trouble(state.i + 1, progress.stiffness, state.trouble.reported)
    return state._replace(
        i=state.i + 1,
        z=density.layout.unflatten(chain.point.position),
        potential_energy=chain.point.energy,
        diverging=diverging,
        adapt_state=tuning,
        chain=chain,
        signals=jnp.where(state.i < state.num_warmup, 0, state.signals + share),
        trouble=select(first, trouble, state.trouble),
    )


def _offset(key: Array, count: Array) -> Array:
    """A counter-based generator takes any key, so a sum does for `fold_in` and compiles faster."""
    data = jax.random.key_data(key) + count.astype(jnp.uint32)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(key))


def _with_current_anchor(dynamics: Dynamics, density: Density, tuning: Tuning) -> Tuning:
    """A control variate from other data would give the other data's posterior."""
    assert tuning.anchor is not None
    checksum = dynamics.function(tuning.anchor.position, tuning.anchor.rows)

    def renew(anchor: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            energy, gradient = potential_of(density.function)(anchor.position)
        return anchor._replace(energy=energy, gradient=gradient, checksum=checksum)

    return tuning._replace(anchor=_when(checksum != tuning.anchor.checksum, renew, tuning.anchor))


def refreshed(density: Density, state: LangevinState) -> LangevinState:
    """The state with its energy and gradient evaluated again."""
    energy, gradient = potential_of(density.function)(state.chain.point.position)
    point = state.chain.point._replace(energy=energy, gradient=gradient)
    return state._replace(potential_energy=energy, chain=state.chain._replace(point=point))


def retuned(method: Method, density: Density, state: LangevinState) -> LangevinState:
    """Tune a Gibbs block again at 1/8, 1/2 and 7/8 of warm-up, as the other blocks settle."""

    def retune(current: tuple[Chain, Tuning]) -> tuple[Chain, Tuning]:
        chain, tuning = current
        positions = jnp.tile(chain.point.position, (FEWEST_CHAINS, 1))
        randomness = Randomness(jax.random.fold_in(state.rng_key, 0)).stream(state.i)
        start = Start.at(positions, tuning.preconditioner)
        prepared = method.tune(density, Energy(density.function), start, tuning, randomness)
        point = jax.tree.map(lambda leaf: leaf[0], prepared.chains.point)
        return as_device_dtypes((Chain.at(point), prepared.tuning))

    due = (state.i == state.num_warmup * np.array([1, 4, 7]) // 8).any() & (state.num_warmup > 0)
    chain, tuning = _when(due, retune, (state.chain, state.adapt_state))
    return state._replace(chain=chain, adapt_state=tuning)


def _when(condition: Array, update: Callable[[Any], Any], value: Any) -> Any:
    """A loop of at most one turn. Unlike `lax.cond`, it skips the work under `vmap` too."""

    def turn(state: tuple[Array, Any]) -> tuple[Array, Any]:
        return jnp.zeros_like(state[0]), update(state[1])

    return jax.lax.while_loop(lambda state: state[0], turn, (condition, value))[1]


def _warn(method: Method, due: Array, trouble: Trouble) -> np.ndarray:
    due = np.asarray(due)
    iterations, stiffnesses = (np.asarray(field)[due] for field in trouble[:2])
    if due.any():
        first = iterations.argmin()
        message = explain_divergence(method, int(iterations[first]), float(stiffnesses[first]))
        warnings.warn(message, LangevinWarning, stacklevel=2)
    return np.asarray(due | np.asarray(trouble.reported))
