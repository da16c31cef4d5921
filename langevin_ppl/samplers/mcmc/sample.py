"""Move a `LangevinState` to its next draw inside NumPyro's loop."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from langevin_ppl.density.gradients import BatchedPotential
from langevin_ppl.density.potential import Density
from langevin_ppl.density.staging import Array, Randomness, select
from langevin_ppl.errors import LangevinWarning
from langevin_ppl.samplers.adaptation.mode_start import ModeStart
from langevin_ppl.samplers.adaptation.windows import StepTotals
from langevin_ppl.samplers.mcmc.state import FirstDivergence, LangevinState
from langevin_ppl.samplers.method import FEWEST_CHAINS, Method, TuningReport
from langevin_ppl.samplers.problems import explain_divergence
from langevin_ppl.samplers.steps.dynamics import Dynamics, as_device_dtypes
from langevin_ppl.samplers.steps.transitions import (
    Chain,
    ControlVariate,
    StepInfo,
    Tuning,
    potential_of,
    unpack,
)


def next_draw(method: Method, density: Density, state: LangevinState) -> LangevinState:
    """Move one chain, or each of a vectorised batch, and warn of a first divergence."""
    draw = partial(_draw, method, method.dynamics(density, state.adapt_state), density)
    state = jax.vmap(draw)(state) if jnp.ndim(state.i) else draw(state)
    divergence = state.divergence
    # Warm-up may overshoot and recover. A chain that is no longer finite will not.
    lasting = (state.i > state.num_warmup) | ~jnp.isfinite(state.potential_energy)
    due = state.diverging & lasting & ~divergence.reported

    def report(divergence: FirstDivergence) -> FirstDivergence:
        # A pure callback, as an effect would put every step of a progress bar on a slow path.
        shape = jax.ShapeDtypeStruct(jnp.shape(due), bool)
        warn = partial(_warn, method)
        reported = jax.pure_callback(warn, shape, due, divergence, vmap_method="broadcast_all")
        return divergence._replace(reported=reported)

    return state._replace(divergence=_when(due.any(), report, divergence))


def _draw(
    method: Method, dynamics: Dynamics, density: Density, state: LangevinState
) -> LangevinState:
    # The counter keeps the noise fresh when a run is given the key of the run before it.
    randomness = Randomness(state.rng_key).stream(1).stream(state.i)
    if state.adapt_state.control_variate is not None:
        state = _with_current_variate(dynamics, density, state)
    # Tuning has already brought the chain to the posterior, so a discarded draw needs one step.
    discarded = state.i < state.num_warmup
    steps = jnp.where(discarded, 1, method.draw_steps(state.adapt_state))
    chain, totals = _steps(dynamics, state.chain, state.adapt_state, steps, randomness)
    diverging = StepTotals(*totals).diverged > 0
    first = diverging & (state.divergence.iteration == 0)
    divergence = FirstDivergence(
        state.i + 1, unpack(chain.info).stiffness, state.divergence.reported
    )
    return state._replace(
        i=state.i + 1,
        z=density.layout.unflatten(chain.point.position),
        potential_energy=chain.point.energy,
        diverging=diverging,
        chain=chain,
        totals=jnp.where(discarded, 0, state.totals + totals),
        divergence=select(first, divergence, state.divergence),
    )


def _steps(
    dynamics: Dynamics, chain: Chain, tuning: Tuning, steps: Array, randomness: Randomness
) -> tuple[Chain, Array]:
    """The chain after `steps` whole steps, with all their substeps counted, and their totals."""

    def step(index: Array, state: tuple[Chain, Array, Array]) -> tuple[Chain, Array, Array]:
        chain, substeps, totals = state
        noise = dynamics.noise(randomness.stream(index), chain.point.position.shape, tuning)
        chain = dynamics.step(chain, tuning, noise)
        info = unpack(chain.info)
        return chain, substeps + info.substeps, totals + jnp.stack(StepTotals.of(info, tuning))

    zeros = partial(np.zeros, dtype=chain.info.dtype)
    first = (chain, zeros(()), zeros(len(StepTotals._fields)))
    chain, substeps, totals = jax.lax.fori_loop(0, _in_step(steps.astype(int)), step, first)
    info = jnp.where(np.array(StepInfo._fields) == "substeps", substeps, chain.info)
    return chain._replace(info=info), totals


@custom_vmap
def _in_step(steps: Array) -> Array:
    """`steps`, or under `vmap` the most of any chain.

    There XLA's generator reads only the first chain's key. If that chain finished early, the
    others would get the same noise at every further step.
    """
    return steps


@_in_step.def_vmap
def _most_steps(size: int, batched: list[bool], steps: Array) -> tuple[Array, bool]:
    return _in_step(steps.max()), False


def _with_current_variate(
    dynamics: Dynamics, density: Density, state: LangevinState
) -> LangevinState:
    """A control variate from other data would give the other data's posterior, so it is renewed."""
    tuning, potential = state.adapt_state, potential_of(density.function)
    assert tuning.control_variate is not None
    metric, is_first = tuning.preconditioner, jnp.isnan(tuning.control_variate.checksum)

    def renew(variate: ControlVariate) -> ControlVariate:
        def towards_mode(turn: Array, best: ControlVariate) -> ControlVariate:
            move = jnp.where(turn == 0, 0, metric.colour(metric.pull_back(best.gradient)))
            energy, gradient = potential(best.position - move)
            moved = best._replace(position=best.position - move, energy=energy, gradient=gradient)
            return select((turn == 0) | (energy < best.energy), moved, best)

        with jax.default_matmul_precision("highest"):
            variate = jax.lax.fori_loop(0, jnp.where(is_first, 0, 12), towards_mode, variate)
        return variate._replace(checksum=dynamics.function(variate.position, variate.rows))

    checksum = dynamics.function(tuning.control_variate.position, tuning.control_variate.rows)
    # Two compilations of one sum may round differently.
    slack = 8 * jnp.finfo(checksum.dtype).eps * abs(checksum)
    stale = ~(abs(checksum - tuning.control_variate.checksum) <= slack)
    # The noise that tuning measured no longer holds, which sends `diagnose` to its paid check.
    unknown = (stale & ~is_first) & (np.array(TuningReport._fields) == "known_inflation")
    return state._replace(
        adapt_state=tuning._replace(control_variate=_when(stale, renew, tuning.control_variate)),
        report=jnp.where(unknown, jnp.nan, state.report),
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
        start = ModeStart.at(positions, tuning.preconditioner)
        tuned = method.tune(density, BatchedPotential(density.function), start, tuning, randomness)
        point = jax.tree.map(lambda leaf: leaf[0], tuned.chains.point)
        return as_device_dtypes((Chain.at(point), tuned.tuning))

    due = (state.i == state.num_warmup * np.array([1, 4, 7]) // 8).any() & (state.num_warmup > 0)
    chain, tuning = _when(due, retune, (state.chain, state.adapt_state))
    return state._replace(chain=chain, adapt_state=tuning)


def _when(condition: Array, update: Callable[[Any], Any], value: Any) -> Any:
    """A loop of at most one turn. Unlike `lax.cond`, it skips the work under `vmap` too."""

    def turn(state: tuple[Array, Any]) -> tuple[Array, Any]:
        return jnp.zeros_like(state[0]), update(state[1])

    return jax.lax.while_loop(lambda state: state[0], turn, (condition, value))[1]


def _warn(method: Method, due: Array, divergence: FirstDivergence) -> np.ndarray:
    due = np.asarray(due)
    iterations, stiffnesses = (np.asarray(field)[due] for field in divergence[:2])
    if due.any():
        first = iterations.argmin()
        message = explain_divergence(method, int(iterations[first]), float(stiffnesses[first]))
        warnings.warn(message, LangevinWarning, stacklevel=2)
    return np.asarray(due | np.asarray(divergence.reported))
