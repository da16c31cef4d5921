"""The samplers that are compared, each behind the same two steps.

`SAMPLERS[name](target, settings)` does the imports and no work. It returns a function from data
and a seed to draws and facts, which is what gets timed, and which keeps what it has compiled.
"""

import re
import subprocess
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS, init_to_median
from numpyro.infer.util import constrain_fn, initialize_model, potential_energy

import langevin_ppl
from benchmarks.jobs import Record
from benchmarks.target import Formula, Samples, Target
from langevin_ppl import LangevinWarning

# An MCLMC step costs two gradients, and a NUTS iteration some tens.
MCLMC_STEPS = 10
# About what `sample_posterior` needs for an ESS of 4,000 on a small hierarchy.
FLOOR_GRADIENTS = 8000
Sampler = Callable[[tuple[Any, ...], int], tuple[Samples, Record]]


class Settings(NamedTuple):
    target_ess: int = 4000
    max_steps: int | None = None
    chains: int = 4
    warmup: int = 1000
    draws: int = 1000


def spent(sampling: float, total: float = np.nan) -> Record:
    return {"sampling_gradients": float(sampling), "gradients": float(total)}


def verdict(posterior: Any) -> Record:
    sampling = posterior.settings.get("sampling_gradient_evaluations", np.nan)
    return spent(sampling, posterior.gradient_evaluations) | {
        "trusted": bool(posterior.diagnosis.ok),
        "problems": list(map(str, posterior.diagnosis.problems)),
        "adjusted": posterior.settings.get("adjusted"),
    }


def ours(target: Target, settings: Settings, sampler: str | None = None) -> Sampler:
    options = {"target_ess": settings.target_ess, "max_steps": settings.max_steps}
    options |= {"sampler": target.sampler or sampler, "progress_bar": False}
    if isinstance(target.model, Formula):
        return regression(target.model, partial(langevin_ppl.regress, **options))
    sample_posterior = partial(langevin_ppl.sample_posterior, target.model, **options)

    def sample(data, seed):
        posterior = sample_posterior(*data, seed=seed)
        return posterior.samples, verdict(posterior)

    return sample


def regression(formula: Formula, regress: Callable) -> Sampler:
    def sample(data, seed):
        fit = regress(
            formula.text, formula.table, family=formula.family, link=formula.link, seed=seed
        )
        return fit.draws, verdict(fit.posterior) | {"fit": fit}

    return sample


def make_mcmc(kernel: Any, settings: Settings, chain_method: str, **options: Any) -> MCMC:
    lengths = {"num_warmup": settings.warmup, "num_samples": settings.draws}
    options |= {"num_chains": settings.chains, "chain_method": chain_method}
    return MCMC(kernel, **lengths, **options, progress_bar=False)


def through_mcmc(
    kernel: Callable, target: Target, settings: Settings, chain_method: str = "parallel"
) -> Sampler:
    mcmc = make_mcmc(kernel(target.model), settings, chain_method, jit_model_args=True)

    def sample(data, seed):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", LangevinWarning)
            mcmc.run(jax.random.key(seed), *data, extra_fields=("num_steps", "diverging"))
            samples, fields = jax.device_get((mcmc.get_samples(True), mcmc.get_extra_fields(True)))
        problems = [str(x.message) for x in caught if isinstance(x.message, LangevinWarning)]
        facts = spent(fields["num_steps"].sum()) | {"divergences": int(fields["diverging"].sum())}
        return samples, facts | {"trusted": not problems, "problems": problems, "mcmc": mcmc}

    return sample


def under_jit(kernel: Callable, target: Target, settings: Settings) -> Sampler:
    def run(key, data):
        mcmc = make_mcmc(kernel(target.model), settings, "vectorized")
        mcmc.run(key, *data)
        return mcmc.get_samples(group_by_chain=True)

    def sample(data, seed):
        key, start = jax.random.key(seed), time.process_time()
        compiled = jax.jit(run).lower(key, data).compile()
        facts = {"compile_seconds": time.process_time() - start}
        return jax.device_get(compiled(key, data)), facts

    return sample


def nuts_in_blocks(target: Target, settings: Settings, **options: Any) -> Sampler:
    """One program serves every chain and both phases, so each phase can be timed and counted."""
    kernel, length = NUTS(target.model, **options), int(np.gcd(settings.warmup, 100))

    @jax.jit
    def block(state, data):
        def step(state, _):
            state = kernel.sample(state, data, {})
            draw = kernel.postprocess_fn(data, {})(state.z)
            return state, (draw, state.num_steps, state.diverging)

        return jax.lax.scan(step, state, length=length)

    def advance(state, data, steps):
        start, parts = time.process_time(), []
        for _ in range(0, steps, length):
            state, part = jax.device_get(block(state, data))
            parts.append(part)
        joined = jax.tree.map(lambda *x: np.concatenate(x), *parts)
        return state, (*joined, time.process_time() - start)

    def chain(key, data):
        # As NumPy arrays, the first state has the types of the later ones, and compiles once.
        state = jax.tree.map(np.asarray, kernel.init(key, settings.warmup, None, data, {}))
        state, (_, steps, *_) = advance(state, data, settings.warmup)
        return steps, *advance(state, data, settings.draws)[1]

    def sample(data, seed):
        keys, data = (
            jax.random.split(jax.random.PRNGKey(seed), settings.chains),
            jax.device_put(data),
        )
        chains = jax.tree.map(lambda *x: np.stack(x), *(chain(key, data) for key in keys))
        warmup, samples, steps, diverging, seconds = chains
        facts = {"sampling_seconds": float(seconds.sum()), "divergences": int(diverging.sum())}
        return samples, spent(steps.sum(), steps.sum() + warmup.sum()) | facts

    return sample


def careful_nuts(target: Target, settings: Settings) -> Sampler:
    """For answers to store. A dense mass matrix can be learnt only in few dimensions."""
    options = {"target_accept_prob": 0.95, "init_strategy": init_to_median(num_samples=1000)}
    is_small = flatten(target.model, target.args)[0] <= 30
    return nuts_in_blocks(target, settings, dense_mass=is_small, **options)


def flatten(model: Callable, data: tuple[Any, ...]) -> tuple[int, Callable, Callable]:
    """The dimension, `log_density(position, data)` and `constrain(positions, data)`.

    Shapes are found without running the model, which spares a peer NumPyro's slow start.
    """
    shapes = jax.eval_shape(
        lambda: initialize_model(jax.random.key(0), model, model_args=data).param_info.z
    )
    zeros, unravel = ravel_pytree(jax.tree.map(lambda x: np.zeros(x.shape), shapes))

    def log_density(position, data):
        return -potential_energy(model, data, {}, unravel(position))

    def constrain(position, data):
        return constrain_fn(model, data, {}, unravel(position), return_deterministic=True)

    return len(zeros), log_density, jax.jit(jax.vmap(jax.vmap(constrain, (0, None)), (0, None)))


def nutpie_low_rank(target: Target, settings: Settings) -> Sampler:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    built = []

    def build(data):
        dimension, log_density, constrain = flatten(target.model, data)

        # One array out, since each costs a transfer on every gradient.
        def packed(position, data):
            value, gradient = jax.value_and_grad(log_density)(position, data)
            return jnp.append(gradient, value)

        built.extend([dimension, jax.jit(packed), constrain])

    def sample(data, seed):
        if not built:
            build(data)
        dimension, packed, constrain = built
        data = jax.device_put(data)

        def value_and_gradient(position):
            both = np.asarray(packed(position, data))
            return float(both[-1]), both[:-1].copy()

        value_and_gradient(np.zeros(dimension))
        compiled = from_pyfunc(
            dimension,
            lambda: value_and_gradient,
            lambda *seeds: lambda position: {"position": position},
            [np.dtype(float)],
            [(dimension,)],
            ["position"],
        )
        start = time.process_time()
        trace = nutpie.sample(
            compiled,
            tune=settings.warmup,
            draws=settings.draws,
            chains=settings.chains,
            # The density is called through Python, so more threads only fight for its lock.
            cores=1,
            seed=seed,
            low_rank_modified_mass_matrix=True,
            progress_bar=False,
        )
        seconds, steps = time.process_time() - start, int(trace.sample_stats["n_steps"].sum())
        total = steps + int(trace.warmup_sample_stats["n_steps"].sum())
        samples = jax.device_get(constrain(trace.posterior["position"].to_numpy(), data))
        return samples, spent(steps, total) | {"sampling_seconds": seconds * steps / total}

    return sample


def mclmc(target: Target, settings: Settings) -> Sampler:
    import blackjax

    kernel = blackjax.mcmc.mclmc.build_kernel()
    tuning, steps = MCLMC_STEPS * settings.warmup, MCLMC_STEPS * settings.draws

    @jax.jit
    def run(data, seed):
        dimension, log_density, constrain = flatten(target.model, data)
        density = partial(jax.jit(log_density), data=data)

        def chain(key):
            start_key, momentum_key, tune_key, run_key = jax.random.split(key, 4)
            start = jax.random.uniform(start_key, (dimension,), minval=-2, maxval=2)
            state = blackjax.mcmc.mclmc.init(start, density, momentum_key)
            # Each of the three stages of tuning takes a tenth of the steps that it is told of.
            state, tuned, tuning_steps = blackjax.mclmc_find_L_and_step_size(
                kernel, 3 * tuning, state, tune_key, logdensity_fn=density
            )

            def step(state, key):
                state, _ = kernel(
                    key, state, density, tuned.inverse_mass_matrix, tuned.L, tuned.step_size
                )
                return state, state.position

            return jax.lax.scan(step, state, jax.random.split(run_key, steps))[1], tuning_steps

        # This generator, and one chain after another, compile faster than the usual choices.
        keys = jax.random.split(jax.random.key(seed, impl="unsafe_rbg"), settings.chains)
        positions, tuning_steps = jax.lax.map(chain, keys)
        return constrain(positions, data), tuning_steps.sum()

    def sample(data, seed):
        samples, tuning_steps = jax.device_get(run(data, seed))
        sampling = 2 * settings.chains * steps
        return samples, spent(sampling, sampling + 2 * int(tuning_steps))

    return sample


def floor(target: Target, settings: Settings) -> Sampler:
    """What no sampler can avoid: tracing the model, compiling its gradient and evaluating it."""

    def sample(data, seed):
        dimension, log_density, _ = flatten(target.model, data)

        def climb(position, data):
            def step(_, x):
                return x + 1e-12 * jax.grad(log_density)(x, data)

            return jax.lax.fori_loop(0, FLOOR_GRADIENTS, step, position)

        position = np.random.default_rng(seed).uniform(-0.1, 0.1, dimension)
        compiled, start = jax.jit(climb).lower(position, data).compile(), time.process_time()
        compiled(position, data).block_until_ready()
        return {}, {"gradient_ms": 1000 * (time.process_time() - start) / FLOOR_GRADIENTS}

    return sample


def through_bambi(target: Target, settings: Settings) -> Sampler:
    import bambi

    formula = target.model
    text = re.sub(r"cbind\((\w+), (\w+) - \1\)", r"p(\1, \2)", formula.text)
    text, family, start = formula.in_bambi or (text, formula.family, {})

    def sample(data, seed):
        # One core, so that its CPU seconds are those of this process.
        options = {"chains": settings.chains, "cores": 1, "progressbar": False, "random_seed": seed}
        model = bambi.Model(bambi.Formula(*text.split("; ")), formula.table, family=family)
        fit, effects = model.fit(**options, **start), r"\|\w+$(?<!sigma)|_weights"
        common = {k: x.to_numpy() for k, x in fit.posterior.items() if not re.search(effects, k)}
        return common, {"divergences": int(fit.sample_stats.diverging.sum())}

    return sample


def lme4(target: Target, settings: Settings) -> Sampler:
    """A point estimate of a Gaussian model, on lme4's own copy of the table, by R's clock."""
    script = f"library(lme4); cat(sum(system.time(lmer({target.model.text}, {target.name}))[1:2]))"

    def sample(data, seed):
        return {}, {"seconds": float(subprocess.check_output(["Rscript", "-e", script]))}

    return sample


OURS: dict[str, Callable[[Target, Settings], Sampler]] = {
    "langevin": ours,
    **{name: partial(ours, sampler=name) for name in ("mala", "ula", "sgld")},
    "mcmc-langevin": lambda *given: through_mcmc(langevin_ppl.Langevin, *given),
    "jit-langevin": lambda *given: under_jit(langevin_ppl.Langevin, *given),
}
SAMPLERS = OURS | {
    "nuts": nuts_in_blocks,
    "careful-nuts": careful_nuts,
    "mcmc-nuts": partial(through_mcmc, NUTS),
    "dense-nuts": partial(through_mcmc, partial(NUTS, dense_mass=True), chain_method="vectorized"),
    "jit-nuts": partial(under_jit, NUTS),
    "nutpie": nutpie_low_rank,
    "mclmc": mclmc,
    "floor": floor,
    "bambi": through_bambi,
    "lme4": lme4,
}
