"""`MCMC(Langevin)` leaves the posterior as it is, wherever NumPyro runs it."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, draws_of, run_mcmc
from numpyro.infer import Gibbs
from numpyro.infer.gibbs import DiscreteGibbs
from scipy import special, stats

from langevin_ppl import InputError, Langevin, LangevinWarning, sample_posterior
from langevin_ppl.models import linear_regression

quiet = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
may_diverge = pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
S, slow = numpyro.sample, pytest.mark.slow
FOUR = {"num_chains": 4, "chain_method": "vectorized"}


def in_gibbs(model):
    return Gibbs([(DiscreteGibbs(model), ["z"]), (Langevin(model), None)])


def skewed():
    S("x", dist.Gamma(np.array([0.5, 3.0]), 1.0))


def after_draws(kernel, state, count):
    def chain(state):
        return jax.lax.fori_loop(0, count, lambda _, now: kernel.sample(now, (), {}), state)

    return jax.jit(jax.vmap(chain))(state)


def copies(state, count):
    many = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)), state)
    return many._replace(rng_key=jax.random.split(jax.random.key(1), count))


def from_exact_draws(state, positions, rng, friction=None):
    """With a step far too long to do without the test. The new keys mark the energies as stale."""
    point = state.chain.point._replace(
        position=jnp.asarray(positions), momentum=jnp.asarray(rng.normal(size=positions.shape))
    )
    chain = type(state.chain).at(point, jnp.asarray(rng.uniform(-1, 1, len(positions))))
    tuning = state.adapt_state._replace(step_size=0 * state.adapt_state.step_size + 1.0)
    if friction:
        tuning = tuning._replace(friction=0 * tuning.friction + friction)
    return state._replace(chain=chain, adapt_state=tuning)


@may_diverge
@pytest.mark.parametrize(("adjust", "friction"), [(True, None), (True, 0.1), (False, None)])
def test_exact_draws_stay_exact_with_the_test_and_not_without(adjust, friction):
    """With little friction, several steps share each test."""
    rng, count, kernel = np.random.default_rng(0), 40_000, Langevin(skewed, adjust=adjust)
    logs = np.log(rng.gamma([0.5, 3.0], size=(count, 2)))
    state = copies(kernel.init(jax.random.key(0), 0), count)
    state = from_exact_draws(state, logs, rng, friction)
    # Given its true energy, a chain does not take the move of its position for new data.
    point = state.chain.point
    energy = (np.exp(logs) - logs * [0.5, 3.0] + special.gammaln([0.5, 3.0])).sum(1)
    state = state._replace(
        chain=state.chain._replace(point=point._replace(energy=jnp.array(energy)))
    )
    ends = np.exp(after_draws(kernel, state, 5).z["x"])
    assert np.mean(ends != np.exp(logs).astype(ends.dtype)) > 0.9
    least = min(
        stats.kstest(x, "gamma", (a,)).pvalue for x, a in zip(ends.T, (0.5, 3), strict=True)
    )
    assert (least > 1e-3) == adjust


def switching():
    S("x", dist.Normal(0, jnp.where(S("z", dist.Bernoulli(0.5)), 1, 0.1)))


@may_diverge
@slow
def test_exact_draws_stay_exact_as_a_gibbs_block():
    rng, count, kernel = np.random.default_rng(0), 40_000, in_gibbs(switching)
    z = rng.integers(2, size=count)
    x = rng.normal(size=count) * np.where(z, 1, 0.1)
    state = copies(kernel.init(jax.random.key(0), 0, None, (), {}), count)
    discrete, block = state.block_states
    energy = np.log(2) - stats.norm.logpdf(x, 0, np.where(z, 1, 0.1))
    discrete = discrete._replace(z={"z": jnp.asarray(z)}, potential_energy=jnp.asarray(energy))
    block = from_exact_draws(block, x[:, None], rng)._replace(z={"x": jnp.asarray(x)})
    keys = jax.random.split(jax.random.key(2), (2, count))
    blocks = discrete._replace(rng_key=keys[0]), block._replace(rng_key=keys[1])
    state = state._replace(z={"z": jnp.asarray(z), "x": jnp.asarray(x)}, block_states=blocks)
    end = jax.device_get(after_draws(kernel, state, 10).z)
    assert np.mean(abs(end["x"] - x) > 1e-4) > 0.5
    assert stats.binomtest(int(end["z"].sum()), count).pvalue > 1e-3
    assert stats.kstest(end["x"] / np.where(end["z"], 1, 0.1), "norm").pvalue > 1e-3


@pytest.mark.slow
@quiet
def test_a_block_whose_scale_another_block_switches():
    draws = draws_of(run_mcmc(in_gibbs(switching), num_warmup=500, num_samples=20_000))
    assert_mean(draws["z"], 0.5)
    assert_moments(draws["x"] / np.where(draws["z"], 1, 0.1), 0.0, 1.0, bias=0)


@pytest.mark.full
@slow
@quiet
def test_inclusion_chances_of_a_spike_and_slab():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5))
    y = X @ [1, 0.3, 0, 0, 0] + rng.normal(size=60)

    def model():
        z, b = S("z", dist.Bernoulli(0.5).expand([5])), S("b", dist.Normal().expand([5]))
        S("y", dist.Normal(X @ (z * b), S("s", dist.HalfNormal(1))), obs=y)

    choices, noise = np.array(list(itertools.product([0, 1], repeat=5))), np.linspace(0.5, 2, 300)
    logs = []
    for chosen in choices:
        values, vectors = np.linalg.eigh(X * chosen @ X.T)
        spread = np.sqrt(values + noise[:, None] ** 2)
        logs.append(
            special.logsumexp(stats.norm.logpdf(y @ vectors, 0, spread).sum(1) - noise**2 / 2)
        )
    draws = draws_of(run_mcmc(in_gibbs(model), num_warmup=500, num_samples=30_000))
    assert_mean(draws["z"][..., 2:], (special.softmax(logs) @ choices)[2:])


@quiet
def test_a_step_in_the_density_is_crossed():
    def model():
        numpyro.factor("step", jnp.where(S("x", dist.Normal()) > 0, np.log(9), 0))

    assert_mean(draws_of(run_mcmc(Langevin(model), **FOUR))["x"] > 0, 0.9)


@pytest.mark.full
@quiet
def test_a_sum_over_many_coordinates_has_no_bias():
    kernel = Langevin(lambda: S("x", dist.Gamma(np.full(2000, 10.0))))
    draws = draws_of(run_mcmc(kernel, num_samples=1000, **FOUR))["x"]
    assert_mean(((draws - 10.0) ** 2).sum(-1), 20_000)


@quiet
def test_a_regression_with_plenty_of_rows_needs_no_test():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 5))
    y = X @ rng.normal(size=5) + rng.normal(size=2000)
    mcmc = run_mcmc(Langevin(linear_regression), X, y, num_samples=1000, **FOUR)
    assert not mcmc.last_state.adapt_state.adjusted.any()


@pytest.mark.parametrize(("adjust", "adjusted"), [(None, False), (True, True)])
@quiet
def test_the_result_says_whether_the_test_ran(adjust, adjusted):
    posterior = sample_posterior(
        lambda: S("x", dist.Normal()), sampler=lambda model: Langevin(model, adjust=adjust)
    )
    assert posterior.settings["adjusted"] is adjusted
    assert (posterior.diagnosis.bias.status == "exact") is adjusted


def schools(y):
    mu, tau = S("mu", dist.Normal(0, 5)), S("tau", dist.HalfCauchy(5))
    theta = S("theta", dist.Normal(mu, tau).expand([8]))
    S("y", dist.Normal(theta, np.array([15.0, 10, 16, 11, 9, 11, 10, 18])), obs=y)


def traced_run(model, key, *arguments):
    mcmc = numpyro.infer.MCMC(Langevin(model), num_warmup=500, num_samples=2000, progress_bar=False)
    mcmc.run(key, *arguments)
    return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"].any()


@may_diverge
@slow
def test_a_traced_centred_hierarchy_is_right_or_diverges():
    data = jnp.tile(np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), (16, 1))
    keys = jax.random.split(jax.random.key(0), 16)
    draws, diverged = jax.vmap(lambda key, y: traced_run(schools, key, y))(keys, data)
    assert diverged.mean() > 0.5 or abs((draws["tau"] < 1).mean() - 0.2) < 0.03


@pytest.mark.full
@may_diverge
@slow
def test_a_traced_funnel_is_right_or_diverges():
    def funnel(spread):
        S("x", dist.Normal(np.zeros(9), jnp.exp(S("v", dist.Normal(0, spread)) / 2)))

    run = jax.jit(lambda key, spread: traced_run(funnel, key, spread))
    for seed in range(6):
        draws, diverged = run(jax.random.key(seed), 3.0)
        assert diverged or abs(draws["v"].std() - 3) < 0.5, seed


@slow
def test_traced_ids_out_of_range_are_an_error():
    def model(ids):
        S("y", dist.Normal(S("a", dist.Normal().expand([3]))[ids]), obs=np.arange(3.0))

    run = jax.jit(lambda ids: traced_run(model, jax.random.key(0), ids)[0]["a"].mean(0))
    np.testing.assert_allclose(run(jnp.arange(3)), [0, 0.5, 1], atol=0.1)
    with pytest.raises(Exception, match=r"counted from 1|out of range"):
        jax.block_until_ready(run(jnp.arange(1, 4)))


@slow
def test_a_traced_run_without_the_test_keeps_to_its_tolerance():
    def model(shape):
        S("x", dist.Gamma(shape, 1.0))

    def run(shape):
        kernel = Langevin(model, adjust=False, tolerance=1e-3)
        return run_mcmc(kernel, shape, num_samples=20_000).get_samples(group_by_chain=True)["x"]

    assert_moments(np.asarray(jax.jit(run)(1.0)), 1.0, 1.0)


def test_traced_tuning_does_not_keep_all_its_steps():
    def model(centre):
        S("x", dist.Normal(centre, 1.0))

    def start(centre):
        return Langevin(model, dense_mass=False).init(jax.random.key(0), 0, None, (centre,), {})

    equations = jax.make_jaxpr(start)(jnp.zeros(1000)).eqns
    inner = (x.params["jaxpr"].eqns for x in equations if x.primitive.name == "scan")
    largest = max(x.aval.size for each in itertools.chain(*inner) for x in each.outvars)
    assert 1000 < largest < 200 * 1000


def test_a_block_too_coarse_for_the_test_warns():
    def model():
        switching()
        numpyro.factor("many rows", -jnp.full(100, 5e4).sum())

    with pytest.warns(LangevinWarning, match="Gibbs block can be far off"):
        in_gibbs(model).init(jax.random.key(0), 0, None, (), {})


def test_a_traced_sample_posterior_names_the_batch_function():
    with pytest.raises(InputError, match="sample_many"):
        jax.vmap(lambda y: sample_posterior(schools, y))(jnp.zeros((2, 8)))


@slow
@quiet
def test_the_seed_reaches_the_tuning_of_mapped_chains():
    def steps(seed):
        mcmc = run_mcmc(
            Langevin(skewed), seed=seed, num_samples=4, num_chains=2, chain_method=jax.vmap
        )
        return mcmc.last_state.adapt_state.step_size[0]

    assert steps(0) == steps(0) != steps(1)
