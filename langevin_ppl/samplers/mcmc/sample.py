"""Move a `LangevinState` to its next draw inside NumPyro's loop."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl.density import BatchedPotential, Density
from langevin_ppl.density.staging import Array, Randomness, as_device_dtypes, select, when
from langevin_ppl.errors import LangevinWarning
from langevin_ppl.samplers.adaptation import FEWEST_CHAINS, ModeStart, StepTotals, TuningReport
from langevin_ppl.samplers.mcmc.state import FirstDivergence, LangevinState, digest_of
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.problems import divergence_problem
from langevin_ppl.samplers.steps.dynamics import Dynamics
from langevin_ppl.samplers.steps.integrators import Point, in_model, paired, potential_of
from langevin_ppl.samplers.steps.transitions import Chain, StepInfo, Tuning, unpack

_STEP_ON_NEW_DATA = 0.6**2 / 2


def next_draw(method: Method, density: Density, state: LangevinState) -> LangevinState:
    """Move one chain, or each of a vectorised batch, and warn of a first divergence."""
    dynamics = method.dynamics(density, state.adapt_state)
    draw: Callable[[LangevinState], Any] = partial(_draw, method, dynamics, density)
    if jnp.ndim(state.i):
        # Chains in turn lose nothing on large matrices, whose batches can deadlock LAPACK.
        wide = any(level.is_wide for level in dynamics.hierarchy.levels)
        draw = partial(jax.lax.map, draw) if wide else jax.vmap(draw)
    state, diverged = draw(state)
    divergence = state.divergence
    # Warm-up may overshoot and recover. A chain that is no longer finite will not.
    lasting = (state.i > state.num_warmup) | ~jnp.isfinite(state.potential_energy)
    due = diverged & lasting & ~divergence.reported

    def report(divergence: FirstDivergence) -> FirstDivergence:
        # A pure callback, as an effect would put every step of a progress bar on a slow path.
        shape = jax.ShapeDtypeStruct(jnp.shape(due), bool)
        warn = partial(_warn, method)
        reported = jax.pure_callback(warn, shape, due, divergence, vmap_method="broadcast_all")
        return divergence._replace(reported=reported)

    return state._replace(divergence=when(due.any(), report, divergence))


def _draw(
    method: Method, dynamics: Dynamics, density: Density, state: LangevinState
) -> tuple[LangevinState, Array]:
    # The counter keeps the noise fresh when a run is given the key of the run before it.
    randomness = Randomness(state.rng_key).stream(1).stream(state.i)
    tuning, changed = method.follow_data(density, dynamics, state.adapt_state)
    if state.data_digest is not None:
        # A map allows a long step only on the data that it was fitted to.
        # Warm-up's first draw names them again: traced arguments split into other arrays.
        digest, renamed = digest_of(density.function.data), (state.i == 0) & (state.num_warmup > 0)
        state = state._replace(data_digest=jnp.where(renamed, digest, state.data_digest))
        changed = digest != state.data_digest
        short = jnp.minimum(tuning.step_size, _STEP_ON_NEW_DATA)
        tuning = tuning._replace(step_size=jnp.where(changed, short, tuning.step_size))
    # What tuning measured no longer holds, which sends `diagnose` to its check at half the step.
    unknown = changed & (np.array(TuningReport._fields) == "known_inflation")
    # Tuning has already brought the chain to the posterior, so a discarded draw needs one step.
    discarded = state.i < state.num_warmup
    steps = jnp.where(discarded, 1, method.draw_steps(tuning))
    chain = state.chain._replace(point=_stepped_point(state))
    chain, totals = _steps(dynamics, chain, tuning, steps, randomness)
    mapped = state.mapped and Point(*chain.point[:4])
    chain = chain._replace(point=in_model(chain.point))
    mean, alarm = StepTotals(*totals).per_step(), TuningReport(*state.report).alarm
    diverged = mean.diverged > 0
    is_first = diverged & (state.divergence.iteration == 0)
    here = state.divergence._replace(iteration=state.i + 1, stiffness=unpack(chain.info).stiffness)
    state = state._replace(
        i=state.i + 1,
        z=density.layout.unflatten(chain.point.position),
        potential_energy=chain.point.energy,
        diverging=diverged | ((alarm > 0) & (mean.squared_error > alarm)),
        adapt_state=tuning,
        chain=chain,
        mapped=mapped,
        report=jnp.where(unknown, jnp.nan, state.report),
        totals=jnp.where(discarded, 0, state.totals + totals),
        divergence=select(is_first, here, state.divergence),
    )
    return state, diverged


def _stepped_point(state: LangevinState) -> Point:
    return paired(state.mapped, state.chain.point) if state.mapped else state.chain.point


def _steps(
    dynamics: Dynamics, chain: Chain, tuning: Tuning, steps: Array, randomness: Randomness
) -> tuple[Chain, Array]:
    """The chain after `steps` whole steps, with all their substeps counted, and their totals."""

    def step(index: Array, state: tuple[Chain, Array, Array]) -> tuple[Chain, Array, Array]:
        chain, substeps, totals = state
        noise = dynamics.noise(randomness.stream(index), chain.point.position.shape)
        chain = dynamics.step(chain, tuning, noise)
        info = unpack(chain.info)
        return chain, substeps + info.substeps, totals + jnp.stack(StepTotals.of(info, tuning))

    zeros = partial(np.zeros, dtype=chain.info.dtype)
    first = (chain, zeros(()), zeros(len(StepTotals._fields)))
    chain, substeps, totals = jax.lax.fori_loop(0, steps.astype(int), step, first)
    info = jnp.where(np.array(StepInfo._fields) == "substeps", substeps, chain.info)
    return chain._replace(info=info), totals


def refreshed(density: Density, state: LangevinState) -> LangevinState:
    """The state with its energy and gradient evaluated again."""
    chosen, point = state.adapt_state.reparameterization, _stepped_point(state)
    potential = potential_of(chosen.mapped(chosen.hierarchy_for(density), density.function))
    point = type(point)(point.position, point.momentum, *potential(point.position))
    return state._replace(
        potential_energy=in_model(point).energy,
        chain=state.chain._replace(point=in_model(point)),
        mapped=state.mapped and Point(*point[:4]),
    )


def retuned(method: Method, density: Density, state: LangevinState) -> LangevinState:
    """Tune a Gibbs block again at 1/8, 1/2 and 7/8 of warm-up, as the other blocks settle."""

    def retune(current: tuple[Chain, Tuning]) -> tuple[Chain, Tuning]:
        chain, tuning = current
        positions = jnp.tile(chain.point.position, (FEWEST_CHAINS, 1))
        randomness = Randomness(state.rng_key).stream(2).stream(state.i)
        start = ModeStart.at(positions, tuning.preconditioner)
        tuned = method.tune(BatchedPotential(density), start, tuning, randomness)
        point = jax.tree.map(lambda leaf: leaf[0], tuned.chains.point)
        return as_device_dtypes((Chain.at(point), tuned.tuning))

    due = (state.i == state.num_warmup * np.array([1, 4, 7]) // 8).any() & (state.num_warmup > 0)
    chain, tuning = when(due, retune, (state.chain, state.adapt_state))
    return state._replace(chain=chain, adapt_state=tuning)


def _warn(method: Method, due: Array, divergence: FirstDivergence) -> np.ndarray:
    due = np.asarray(due)
    iterations, stiffnesses = (np.asarray(field)[due] for field in divergence[:2])
    if due.any():
        first = iterations.argmin()
        problem = divergence_problem(method, int(iterations[first]), float(stiffnesses[first]))
        # The model cannot be inspected from inside a compiled loop.
        hint = " diagnose(mcmc) looks for the cause." * (problem.code == "divergence")
        warnings.warn(f"{problem}{hint}", LangevinWarning, stacklevel=2)
    return np.asarray(due | np.asarray(divergence.reported))
