"""Tune for NumPyro's `init`, on the host wherever its tracing allows that."""

import warnings
from dataclasses import replace

import jax
import numpy as np

from langevin_ppl._compat.jax_internals import eagerly, is_traced
from langevin_ppl._compat.numpyro_internals import is_prng_key
from langevin_ppl.density import Array, BatchedPotential, Density, LogDensity, Randomness, namespace
from langevin_ppl.density.staging import as_device_dtypes
from langevin_ppl.diagnostics.problem import Problem
from langevin_ppl.errors import LangevinWarning
from langevin_ppl.samplers.adaptation import FEWEST_CHAINS, StepTotals, TuningReport, points_at
from langevin_ppl.samplers.adaptation.initial import InitialPositions, initial_positions
from langevin_ppl.samplers.advice import Advisor
from langevin_ppl.samplers.audit.pilot import pilot
from langevin_ppl.samplers.maps import to_sampler
from langevin_ppl.samplers.mcmc.state import FirstDivergence, LangevinState, digest_of
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.problems import tuning_problems
from langevin_ppl.samplers.steps import Chain

# Parallel chains choose their starts among this many; untuned ones cost nothing, so get more.
_TUNED_POOL, _UNTUNED_POOL = 8, 64


def first_state(
    method: Method, density: Density, key: Array, start: Array, num_warmup: int, *, quiet: bool
) -> LangevinState:
    """The state with a leading chain axis on every leaf, and as yet no key.

    `start` is None or the user's positions. Staging the whole tuning out takes many seconds to
    compile, so it is the last resort, for when the data or the start are traced.
    """
    count = 1 if is_prng_key(key) else len(key)
    if is_traced(start, density.function):
        # A map is learnt on the host only.
        method = replace(method, reparameterize=False)

        @jax.jit
        def staged(key: Array, start: Array) -> LangevinState:
            randomness = Randomness(key if is_prng_key(key) else key[0]).stream(0)
            return _tuned(method, density, randomness, start, count, num_warmup, False)[0]

        return staged(key, start)

    key_is_traced = is_traced(key)
    with eagerly(), np.errstate(all="ignore"):
        # For parallel chains only the key is traced: tune once, and let the key choose a chain.
        seed = 0 if key_is_traced else np.asarray(jax.random.key_data(key))
        pool = _TUNED_POOL if method.step_size is None else _UNTUNED_POOL
        num_tuned = pool if key_is_traced and start is None else count
        arguments = (Randomness(seed), start, num_tuned, num_warmup, not quiet)
        state, problems = _tuned(method, density, *arguments)
    if not quiet:
        # Chains that each choose a mode may all choose the same.
        started_in = 1 if key_is_traced else len(set(state.mode_index.tolist()))
        problems += tuning_problems(method, density, TuningReport(*state.report[0]), started_in)
        problems = list({problem.code: problem for problem in problems}.values())
        chosen = jax.tree.map(lambda leaf: leaf[0], state.adapt_state.reparameterization)
        advise = Advisor(
            density=density, sampler=method.name, in_mcmc=True, reparameterization=chosen
        )
        with eagerly():
            problems = list(map(advise, problems))
        for problem in problems:
            warnings.warn(str(problem), LangevinWarning, stacklevel=3)
    if num_tuned == count:
        return state
    picked = jax.random.key_data(key).reshape(count, -1).sum(-1) % num_tuned
    return _pick(state, picked)


@jax.jit
def _pick(state: LangevinState, picked: Array) -> LangevinState:
    return jax.tree.map(lambda leaf: leaf[picked], state)


def _tuned(
    method: Method,
    density: Density,
    randomness: Randomness,
    start: Array,
    count: int,
    num_warmup: int,
    audited: bool,
) -> tuple[LangevinState, list[Problem]]:
    """The state, and what a pilot run found. A start that the user gave is shown as `z`.

    The first step of warm-up leaves it for where tuning ended. With no warm-up, the chain goes
    on from the start itself.
    """
    if start is None:
        assert isinstance(density, LogDensity)
        wanted = max(count, FEWEST_CHAINS)
        initial = initial_positions(density, method.init_strategy, wanted, randomness.stream(0))
    else:
        initial = InitialPositions.given(start)
    potential = BatchedPotential(density)
    tuned = method.prepare(potential, initial, randomness.stream(1))
    problems: list[Problem] = []
    if audited and tuned.window is not None:
        tuned, problems = pilot(method, potential, tuned, randomness.stream(4))

    xp, available = namespace(tuned), len(tuned.start.mode_index)
    picked = np.arange(count)
    if count == 1 and not initial.pinned:
        # A lone chain takes any of the tuned ones, so that chains run in turn reach several modes.
        picked = (available * randomness.stream(2).uniform((1,))).astype(int)
    point = shown = jax.tree.map(lambda leaf: xp.asarray(leaf)[picked], tuned.chains.point)
    if initial.pinned:
        shown = points_at(potential, initial.chains[:count], randomness.stream(3))
        point = point if num_warmup else shown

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
        chain=Chain.at(point),
        mode_index=tuned.start.mode_index[picked],
        totals=xp.zeros((count, len(StepTotals._fields))),
        report=for_each_chain(xp.stack([1.0 * xp.asarray(x) for x in tuned.report])),
        divergence=FirstDivergence(zeros.astype(int), zeros, zeros.astype(bool)),
        mapped=to_sampler(chosen.hierarchy_for(density), chosen, point) if any(chosen) else None,
        data_digest=for_each_chain(digest_of(density.function.data)) if any(chosen) else None,
    )
    return as_device_dtypes(state), problems
