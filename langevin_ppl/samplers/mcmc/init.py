"""Tune for NumPyro's `init`, on the host wherever its tracing allows that."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from langevin_ppl._compat.jax_internals import eagerly, is_traced
from langevin_ppl._compat.numpyro_internals import is_prng_key, of_run
from langevin_ppl.density import Array, BatchedPotential, Density, LogDensity, Randomness, namespace
from langevin_ppl.density.batching import for_each, one_blas_thread
from langevin_ppl.density.rounding import require_data_held
from langevin_ppl.density.staging import as_device_dtypes
from langevin_ppl.diagnostics.problem import Problem
from langevin_ppl.errors import LangevinWarning
from langevin_ppl.optimize.modes.survey import Landscape
from langevin_ppl.optimize.modes.symmetry import Labelling
from langevin_ppl.samplers.adaptation import FEWEST_CHAINS, StepTotals, TunedChains, points_at
from langevin_ppl.samplers.adaptation.initial import (
    InitialPositions,
    flatten_init_params,
    initial_positions,
)
from langevin_ppl.samplers.adaptation.traced import Adapter
from langevin_ppl.samplers.adaptation.windows import run_window
from langevin_ppl.samplers.advice import Advisor
from langevin_ppl.samplers.audit import Sample, audit
from langevin_ppl.samplers.maps import to_sampler
from langevin_ppl.samplers.mcmc.state import FirstDivergence, LangevinState
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.problems import precision_problems, tuning_problems
from langevin_ppl.samplers.searching import search_and_tune
from langevin_ppl.samplers.steps import Chain, Point
from langevin_ppl.samplers.steps.integrators import unevaluated

# Parallel chains choose their starts among this many; untuned ones cost nothing, so get more.
_TUNED_POOL, _UNTUNED_POOL = 8, 64
_LOOK_STEPS, _LOOK_NUMBERS = 1000, 2**22


def first_state(
    method: Method,
    density: Density,
    key: Array,
    start: Array,
    num_warmup: int,
    *,
    in_gibbs: bool,
    memo: dict[str, Any],
) -> LangevinState:
    """The state with a leading chain axis on every leaf, and as yet no key.

    `start` is None or the user's positions. The host tunes unless they or the data are traced.
    `memo` carries the tuning from the first of the chains that run in turn to the last.
    """
    keys = key[None] if is_prng_key(key) else key
    if is_traced(start, density.function):
        each = jax.lax.map if len(keys) == 1 else for_each
        state = each(lambda chain: _in_trace(method, density, num_warmup, *chain), (keys, start))
    else:
        if in_gibbs:
            method = replace(method, reparameterize=False)
        with eagerly(), np.errstate(all="ignore"), one_blas_thread():
            state = _on_host(method, density, keys, start, num_warmup, in_gibbs, memo)
        if len(state.i) != len(keys):
            picked = jax.random.key_data(keys).reshape(len(keys), -1).sum(-1) % len(state.i)
            state = _pick(state, picked)
    if in_gibbs and method.step_size is None and method.aim is not None:
        # The other blocks change this one's shape, so it is tuned further as they move.
        adapter = jax.vmap(Adapter.start)(state.adapt_state, state.chain.point.position)
        state = state._replace(adapter=adapter)
    return state


@jax.jit
def _pick(state: LangevinState, picked: Array) -> LangevinState:
    return jax.tree.map(lambda leaf: leaf[picked], state)


def _in_trace(
    method: Method, density: Density, num_warmup: int, key: Array, start: Array
) -> LangevinState:
    """The state of one chain, which tunes alone."""
    randomness, pinned = Randomness(key).stream(0), start is not None
    if not pinned:
        initial = _initial(method, density, None, 1, randomness)
        start, pinned = initial.chains[0], initial.pinned
    if isinstance(density, LogDensity):
        start = density.with_indices_checked(start)
    tuned = method.prepare_in_trace(density, start, randomness.stream(1))
    point = tuned.chains.point
    shown = unevaluated(point._replace(position=start[None])) if pinned else point
    state = _state(density, tuned, np.arange(1), shown, num_warmup, randomness.stream(3))
    return jax.tree.map(lambda leaf: leaf[0], state)


def _on_host(
    method: Method,
    density: Density,
    keys: Array,
    start: Array,
    num_warmup: int,
    in_gibbs: bool,
    memo: dict[str, Any],
) -> LangevinState:
    """Chains that run apart all tune alike, so that they know the same modes.

    If only the key is traced, as for parallel chains, the result is a pool for it to choose in.
    """
    count, seeding, turn = len(keys), keys, None
    if pooled := is_traced(keys):
        pool = _TUNED_POOL if method.step_size is None else _UNTUNED_POOL
        count, seeding = pool if start is None else count, of_run("rng_key")
    elif method.step_size is None and not in_gibbs and (turn := _turn_of(keys)) is not None:
        seeding = of_run("rng_key")
        if start is not None:
            start = flatten_init_params(density.layout, of_run("init_params"), (len(seeding),))
    is_seeded = seeding is not None and not is_traced(seeding)
    randomness = Randomness(np.asarray(jax.random.key_data(seeding)) if is_seeded else 0)
    own = randomness if turn is None else randomness.stream(6).stream(turn)
    initial = _initial(method, density, start, max(count, FEWEST_CHAINS), randomness)
    if not (turn and memo.get("keys") is seeding):
        found = _tune(method, density, initial, randomness, in_gibbs=in_gibbs, is_seeded=is_seeded)
        memo |= {"keys": seeding, "found": found}
    tuned, landscape, problems = memo["found"]
    if turn is None or turn == len(seeding) - 1:
        memo.clear()

    picked = np.arange(count)
    if turn is not None:
        picked = np.array([turn % len(tuned.chains.info)])
    if in_gibbs:
        for problem in precision_problems(
            density, tuned.report, adjusted=method.has_test, in_gibbs=True
        ):
            warnings.warn(str(problem), LangevinWarning, stacklevel=4)
    else:
        # Chains that each choose a mode may all choose the same.
        started_in = 1 if pooled else len(set(tuned.start.mode_index[picked].tolist()))
        _warn(method, density, tuned, problems, started_in)
    shown = jax.tree.map(lambda leaf: leaf[picked], tuned.chains.point)
    if initial.pinned:
        shown = points_at(
            BatchedPotential(density), initial.chains[picked % len(initial.chains)], own.stream(3)
        )
    labelling = None if landscape is None or in_gibbs else landscape.labelling
    return _state(density, tuned, picked, shown, num_warmup, own.stream(5), labelling)


def _turn_of(keys: Array) -> int | None:
    """Which of the chains that `MCMC` runs in turn this one is."""
    every = of_run("rng_key")
    if len(keys) > 1 or every is None or is_traced(every) or is_prng_key(every):
        return None
    words, own = (np.asarray(jax.random.key_data(x)) for x in (every, keys))
    matches = (words == own).all(1)
    return int(matches.argmax()) if matches.any() else None


def _tune(
    method: Method,
    density: Density,
    initial: InitialPositions,
    randomness: Randomness,
    *,
    in_gibbs: bool,
    is_seeded: bool,
) -> tuple[TunedChains, Landscape | None, list[Problem]]:
    potential, problems = BatchedPotential(density), []
    may_jump = method.has_test and not in_gibbs
    tuned, landscape = search_and_tune(
        method, potential, initial, randomness.stream(1), may_jump=may_jump, at_once=True
    )
    require_data_held(density, tuned.chains.point.position)
    if tuned.window is not None and not in_gibbs:
        sample = Sample(*tuned.window[:3])
        problems = audit(method, potential, sample, tuned.tuning, whole_run=False)
    in_doubt = in_gibbs or not is_seeded or problems
    if in_doubt and method.may_adjust and not tuned.tuning.adjusted and tuned.report.allows_test:
        adjusted = method.take_over(potential, tuned.chains, tuned.tuning, randomness.stream(4))
        tuned = tuned._replace(chains=adjusted.chains, tuning=adjusted.tuning)
    if problems:
        problems = _second_look(method, potential, tuned, randomness.stream(7))
    return tuned, landscape, problems


def _second_look(
    method: Method, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
) -> list[Problem]:
    """Warm-up's last window is too short to have been far into a tail, so a longer one decides."""
    tuning, dynamics = tuned.tuning, method.dynamics(potential.density, tuned.tuning)
    rows = min(_LOOK_STEPS * 4, _LOOK_NUMBERS // potential.density.dimension)
    window = run_window(dynamics, potential, tuned.chains, tuning, _LOOK_STEPS, randomness, rows)[1]
    return audit(method, potential, Sample(*window[:3]), tuning, whole_run=False)


def _initial(
    method: Method, density: Density, start: Array, count: int, randomness: Randomness
) -> InitialPositions:
    if start is not None:
        return InitialPositions.given(start)
    assert isinstance(density, LogDensity)
    return initial_positions(density, method.init_strategy, count, randomness.stream(0))


def _warn(
    method: Method, density: Density, tuned: TunedChains, problems: list[Problem], started_in: int
) -> None:
    known = tuning_problems(density, tuned.report, started_in, adjusted=tuned.tuning.adjusted)
    chosen = tuned.tuning.reparameterization
    advise = Advisor(density=density, sampler=method.name, in_mcmc=True, reparameterization=chosen)
    for problem in {problem.code: problem for problem in (*problems, *known)}.values():
        warnings.warn(str(advise(problem)), LangevinWarning, stacklevel=5)


def _state(
    density: Density,
    tuned: TunedChains,
    picked: np.ndarray,
    shown: Point,
    num_warmup: int,
    randomness: Randomness,
    labelling: Labelling | None = None,
) -> LangevinState:
    """The state of the `picked` chains, whose `z` is `shown`: a start that the user gave, if any.

    The first step of warm-up leaves it for where tuning ended. With no warm-up, the chain goes
    on from the start itself.
    """
    xp, count = namespace(tuned, shown), len(picked)
    point = jax.tree.map(lambda leaf: leaf[picked], tuned.chains.point) if num_warmup else shown

    def for_each_chain(leaf: Array) -> Array:
        return xp.broadcast_to(xp.asarray(leaf), (count, *np.shape(leaf)))

    zeros, chosen = xp.zeros(count), tuned.tuning.reparameterization
    state = LangevinState(
        i=zeros.astype(int),
        z=density.layout.unflatten(shown.position),
        potential_energy=shown.energy,
        diverging=zeros.astype(bool),
        adapt_state=jax.tree.map(for_each_chain, tuned.tuning),
        rng_key=None,
        num_warmup=for_each_chain(num_warmup),
        chain=Chain.at(point, 2 * randomness.uniform((count,)) - 1),
        mode_index=tuned.start.mode_index[picked],
        totals=xp.zeros((count, len(StepTotals._fields))),
        report=for_each_chain(xp.stack([1.0 * xp.asarray(x) for x in tuned.report])),
        divergence=FirstDivergence(zeros.astype(int), zeros, zeros.astype(bool)),
        own_key=None,
        labelling=jax.tree.map(for_each_chain, labelling),
        mapped=to_sampler(chosen.hierarchy_for(density), chosen, point) if any(chosen) else None,
    )
    return as_device_dtypes(state)
