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
from langevin_ppl.samplers.methods import FEWEST_CHAINS, Findings, Method
from langevin_ppl.samplers.start import Start
from langevin_ppl.samplers.state import LangevinState, Trouble
from langevin_ppl.samplers.transitions import Anchor, Chain, Tuning, potential_of, unpack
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
    randomness = Randomness(state.rng_key).stream(1).stream(state.i)
    if state.adapt_state.anchor is not None:
        state = _with_current_anchor(dynamics, density, state)
    tuning = state.adapt_state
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
        chain=chain,
        signals=jnp.where(state.i < state.num_warmup, 0, state.signals + share),
        trouble=select(first, trouble, state.trouble),
    )


def _with_current_anchor(
    dynamics: Dynamics, density: Density, state: LangevinState
) -> LangevinState:
    """A control variate from other data would give the other data's posterior, so it is renewed."""
    tuning, potential = state.adapt_state, potential_of(density.function)
    assert tuning.anchor is not None
    metric, is_first = tuning.preconditioner, jnp.isnan(tuning.anchor.checksum)

    def renew(anchor: Anchor) -> Anchor:
        def towards_mode(turn: Array, best: Anchor) -> Anchor:
            move = jnp.where(turn == 0, 0, metric.colour(metric.pull_back(best.gradient)))
            energy, gradient = potential(best.position - move)
            moved = best._replace(position=best.position - move, energy=energy, gradient=gradient)
            return select((turn == 0) | (energy < best.energy), moved, best)

        with jax.default_matmul_precision("highest"):
            anchor = jax.lax.fori_loop(0, jnp.where(is_first, 0, 12), towards_mode, anchor)
        return anchor._replace(checksum=dynamics.function(anchor.position, anchor.rows))

    checksum = dynamics.function(tuning.anchor.position, tuning.anchor.rows)
    # Two compilations of one sum may round differently.
    slack = 8 * jnp.finfo(checksum.dtype).eps * abs(checksum)
    stale = ~(abs(checksum - tuning.anchor.checksum) <= slack)
    # The noise that tuning measured no longer holds, which sends `diagnose` to its paid check.
    unknown = (stale & ~is_first) & (np.array(Findings._fields) == "known_inflation")
    return state._replace(
        adapt_state=tuning._replace(anchor=_when(stale, renew, tuning.anchor)),
        findings=jnp.where(unknown, jnp.nan, state.findings),
    )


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
        randomness = Randomness(state.rng_key).stream(2).stream(state.i)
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
