"""The samplers that are raced, each behind the same two steps.

`CONTENDERS[name](model, **settings)` does the imports and no work. It returns a function from
data and a seed to draws, which is what gets timed, and which keeps whatever it has compiled.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import constrain_fn, initialize_model, potential_energy

import langevin_ppl

CHAINS = 4
# An MCLMC step costs two gradients, and a NUTS iteration some tens.
MCLMC_STEPS_PER_ITERATION = 10


class Draws(NamedTuple):
    samples: dict[str, np.ndarray]
    sampling_gradients: float = np.nan
    all_gradients: float = np.nan
    trusted: bool | None = None


Sampler = Callable[[tuple[Any, ...], int], Draws]


def ours(model: Callable, *, target_ess: int, sampler: str | None = None) -> Sampler:
    sample_posterior = partial(langevin_ppl.sample_posterior, sampler=sampler, progress_bar=False)

    def sample(data, seed):
        posterior = sample_posterior(model, *data, target_ess=target_ess, seed=seed)
        return Draws(
            posterior.samples,
            int(posterior.settings["sampling_gradient_evaluations"]),
            int(posterior.gradient_evaluations),
            bool(posterior.diagnosis.ok),
        )

    return sample


def through_mcmc(
    kernel: Any, *, warmup: int, draws: int, chains: int = CHAINS, chain_method: str = "parallel"
) -> Sampler:
    mcmc = MCMC(
        kernel,
        num_warmup=warmup,
        num_samples=draws,
        num_chains=chains,
        chain_method=chain_method,
        progress_bar=False,
        jit_model_args=True,
    )
    fields = ("num_steps",) if isinstance(kernel, NUTS) else ()

    def sample(data, seed):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", langevin_ppl.LangevinWarning)
            mcmc.run(jax.random.key(seed), *data, extra_fields=fields)
            samples = jax.device_get(mcmc.get_samples(group_by_chain=True))
        if not fields:
            warned = any(x.category is langevin_ppl.LangevinWarning for x in caught)
            return Draws(samples, trusted=False if warned else None)
        return Draws(samples, int(np.asarray(mcmc.get_extra_fields(True)["num_steps"]).sum()))

    return sample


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


def nutpie_low_rank(model: Callable, *, warmup: int, draws: int) -> Sampler:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    built = []

    def build(data):
        dimension, log_density, constrain = flatten(model, data)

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
        trace = nutpie.sample(
            compiled,
            tune=warmup,
            draws=draws,
            chains=CHAINS,
            # The density is called through Python, so more threads only fight for its lock.
            cores=1,
            seed=seed,
            low_rank_modified_mass_matrix=True,
            progress_bar=False,
        )
        steps = int(trace.sample_stats["n_steps"].sum())
        samples = jax.device_get(constrain(trace.posterior["position"].to_numpy(), data))
        return Draws(samples, steps, steps + int(trace.warmup_sample_stats["n_steps"].sum()))

    return sample


def mclmc(model: Callable, *, warmup: int, draws: int) -> Sampler:
    import blackjax

    kernel = blackjax.mcmc.mclmc.build_kernel()
    tuning, steps = MCLMC_STEPS_PER_ITERATION * warmup, MCLMC_STEPS_PER_ITERATION * draws

    @jax.jit
    def run(data, seed):
        dimension, log_density, constrain = flatten(model, data)
        target = partial(jax.jit(log_density), data=data)

        def chain(key):
            start_key, momentum_key, tune_key, run_key = jax.random.split(key, 4)
            start = jax.random.uniform(start_key, (dimension,), minval=-2, maxval=2)
            state = blackjax.mcmc.mclmc.init(start, target, momentum_key)
            # Each of the three stages of tuning takes a tenth of the steps that it is told of.
            state, tuned, tuning_steps = blackjax.mclmc_find_L_and_step_size(
                kernel, 3 * tuning, state, tune_key, logdensity_fn=target
            )

            def step(state, key):
                state, _ = kernel(
                    key, state, target, tuned.inverse_mass_matrix, tuned.L, tuned.step_size
                )
                return state, state.position

            return jax.lax.scan(step, state, jax.random.split(run_key, steps))[1], tuning_steps

        # This generator, and one chain after another, compile faster than the usual choices.
        keys = jax.random.split(jax.random.key(seed, impl="unsafe_rbg"), CHAINS)
        positions, tuning_steps = jax.lax.map(chain, keys)
        return constrain(positions, data), tuning_steps.sum()

    def sample(data, seed):
        samples, tuning_steps = jax.device_get(run(data, seed))
        return Draws(samples, 2 * CHAINS * steps, 2 * (CHAINS * steps + int(tuning_steps)))

    return sample


CONTENDERS: dict[str, Callable[..., Sampler]] = {
    "langevin": ours,
    "sgld": partial(ours, sampler="sgld"),
    "mcmc-langevin": lambda model, **lengths: through_mcmc(langevin_ppl.Langevin(model), **lengths),
    "nuts": lambda model, **lengths: through_mcmc(NUTS(model), **lengths),
    "nuts-dense": lambda model, **lengths: through_mcmc(
        NUTS(model, dense_mass=True), chain_method="vectorized", **lengths
    ),
    "nutpie": nutpie_low_rank,
    "mclmc": mclmc,
}
