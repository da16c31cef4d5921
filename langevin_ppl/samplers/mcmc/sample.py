"""Move a `LangevinState` to its next draw inside NumPyro's loop."""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl.density import Density
from langevin_ppl.density.batching import for_each
from langevin_ppl.density.staging import Array, Randomness, select, when
from langevin_ppl.diagnostics.thresholds import FEWEST_STEPS, NEGLIGIBLE_ERROR
from langevin_ppl.errors import LangevinWarning
from langevin_ppl.samplers.adaptation import StepTotals, TuningReport
from langevin_ppl.samplers.adaptation.traced import adapted
from langevin_ppl.samplers.mcmc.blas import with_one_blas_thread
from langevin_ppl.samplers.mcmc.state import FirstDivergence, LangevinState
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.problems import divergence_problem
from langevin_ppl.samplers.steps.dynamics import Dynamics
from langevin_ppl.samplers.steps.integrators import Point, in_model, paired, unevaluated
from langevin_ppl.samplers.steps.transitions import Chain, StepInfo, Tuning, unpack

# New data keep the old preconditioner, so the step is cautious, and the chain is let arrive.
_STEP_ON_NEW_DATA, _ARRIVAL_STEPS = 0.6**2 / 2, 256
# How many times the negligible error the draws must show to overrule warm-up.
_OVERRULING = 5
_SUSPECT_REFUSALS, _FEW_CHAINS = 4, 8


def next_draw(
    method: Method, density: Density, state: LangevinState, *, in_gibbs: bool
) -> LangevinState:
    """Move one chain, or each of a vectorised batch, and warn of a first divergence."""
    draw = partial(_draw, method, method.dynamics(density, state.adapt_state), density, in_gibbs)
    if jnp.ndim(state.i):
        in_turn = density.function.is_small and len(state.i) <= _FEW_CHAINS
        draw = partial(for_each, draw, in_turn=in_turn)
    state = with_one_blas_thread(draw, state)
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

    return state._replace(divergence=when(due.any(), report, divergence))


def _draw(
    method: Method, dynamics: Dynamics, density: Density, in_gibbs: bool, state: LangevinState
) -> LangevinState:
    # The counter keeps the noise fresh when a run is given the key of the run before it.
    randomness = Randomness(state.rng_key).stream(state.i + 1)
    words = jax.random.key_data(state.rng_key)
    tuning, renewed = method.follow_data(density, dynamics, state.adapt_state)
    # Tuning has already brought the chain to the posterior, so a discarded draw needs one step.
    discarded = state.i < state.num_warmup
    steps = jnp.where(discarded & (state.adapter is None), 1, method.draw_steps(tuning))
    point = paired(state.mapped, state.chain.point) if state.mapped else state.chain.point
    # A run on new data may be given the last run's key. Then only refusals show the stale energy.
    stale = (words != state.own_key).any() | (
        unpack(state.chain.info).refusals >= _SUSPECT_REFUSALS
    )
    follows = (method.may_adjust or (method.has_test and not method.step_size)) and not in_gibbs
    chain, totals, changed = _steps(
        dynamics, Chain(point, state.chain.info), tuning, steps, randomness, stale, follows
    )
    mapped = state.mapped and Point(*chain.point[:4])
    chain, diverged = chain._replace(point=in_model(chain.point)), StepTotals(*totals).diverged > 0

    adapter, lasting = state.adapter, jnp.where(discarded, 0, state.totals + totals)
    if adapter is not None and method.aim is not None:
        arguments = chain.point, StepTotals(*totals), method.aim, state.i, state.num_warmup
        adapter, tuning = when(
            discarded, lambda x: adapted(x[0], x[1], *arguments), (adapter, tuning)
        )
    if follows:
        tuning = _on_new_data(tuning, changed)
        tuning = tuning._replace(adjusted=tuning.adjusted | _is_biased(state, lasting))
    # What tuning measured no longer holds, which sends `diagnose` to its check at half the step.
    unknown = ((changed & (not method.reads_batches)) | renewed) & (
        np.array(TuningReport._fields) == "known_inflation"
    )
    # A divergence in warm-up is forgotten once the chain has recovered from it.
    diverged |= ~jnp.isfinite(chain.point.energy)
    first = jnp.where(discarded & ~diverged, 0, state.divergence.iteration)
    is_first, known = diverged & (first == 0), state.divergence._replace(iteration=first)
    here = state.divergence._replace(iteration=state.i + 1, stiffness=unpack(chain.info).stiffness)
    # `MCMC.run` puts its own key in the place of this one, which is how a new run shows.
    words = words.at[-1].add(1)
    typed = jnp.issubdtype(state.rng_key.dtype, jax.dtypes.prng_key)
    key = jax.random.wrap_key_data(words, impl=jax.random.key_impl(state.rng_key))
    shown = chain.point.position
    shown = state.labelling.applied(density, shown) if state.labelling else shown
    return state._replace(
        i=state.i + 1,
        z=density.layout.unflatten(shown),
        potential_energy=chain.point.energy,
        diverging=diverged,
        adapt_state=tuning,
        rng_key=key if typed else words,
        own_key=words,
        chain=chain,
        mapped=mapped,
        adapter=adapter,
        report=jnp.where(unknown, jnp.nan, state.report),
        totals=lasting,
        divergence=select(is_first, here, known),
    )


def _on_new_data(tuning: Tuning, changed: Array) -> Tuning:
    step_size = jnp.minimum(tuning.step_size, jnp.where(changed, _STEP_ON_NEW_DATA, jnp.inf))
    return tuning._replace(step_size=step_size, adjusted=tuning.adjusted | changed)


def _is_biased(state: LangevinState, totals: Array) -> Array:
    """Whether the draws have met errors that warm-up missed. The test then stays on for good."""
    seen, report = StepTotals(*totals), TuningReport(*state.report)
    allowed = _OVERRULING * NEGLIGIBLE_ERROR + 4 * report.rounding**2
    large = seen.squared_error > allowed * (seen.steps + FEWEST_STEPS)
    return (large | (seen.blocked > 0)) & report.allows_test


def _steps(
    dynamics: Dynamics,
    chain: Chain,
    tuning: Tuning,
    steps: Array,
    randomness: Randomness,
    stale: Array,
    may_arrive: bool,
) -> tuple[Chain, Array, Array]:
    """The chain after `steps` steps, their totals, and whether the data have changed.

    A `stale` chain is first evaluated again, by a step of length 0. If that shows other data, and
    it `may_arrive`, it is given unadjusted steps in which to reach their posterior.
    """
    energy = chain.point.energy

    def step(state: tuple[Array, Chain, Array, Array, Array]) -> Any:
        index, chain, gradients, totals, changed = state
        evaluating, arriving = index < 0, changed & may_arrive & (index < _ARRIVAL_STEPS)
        now = _on_new_data(tuning, changed & may_arrive)
        now = now._replace(
            step_size=jnp.where(evaluating, 0, now.step_size), adjusted=now.adjusted & ~arriving
        )
        noise = dynamics.noise(randomness.stream(index + 1), chain.point.position.shape)
        chain = dynamics.step(chain, now, noise)
        info, slack = unpack(chain.info), tuning.error_limit / 100
        changed |= evaluating & (abs(chain.point.energy - energy) > slack)
        totals += jnp.where(evaluating | arriving, 0, jnp.stack(StepTotals.of(info, tuning)))
        return index + 1, chain, gradients + info.gradients, totals, changed

    def goes_on(state: tuple[Array, Chain, Array, Array, Array]) -> Array:
        return state[0] < steps + _ARRIVAL_STEPS * (state[-1] & may_arrive)

    zeros = partial(np.zeros, dtype=chain.info.dtype)
    chain = chain._replace(point=select(stale, unevaluated(chain.point), chain.point))
    first = -stale.astype(int), chain, zeros(()), zeros(len(StepTotals._fields)), np.False_
    _, chain, gradients, totals, changed = jax.lax.while_loop(goes_on, step, first)
    info = jnp.where(np.array(StepInfo._fields) == "gradients", gradients, chain.info)
    return chain._replace(info=info), totals, changed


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
