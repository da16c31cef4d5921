"""Discrete sites that cannot be summed out, against sums over all their states."""

import itertools
import pickle
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, plate, sample
from scipy import special, stats

from langevin_ppl import InputError, LangevinWarning, LogDensity, fit_map, sample_posterior

_RANDOM = np.random.default_rng(0)
X = _RANDOM.normal(size=(60, 5))
Y = X @ [1, 0.3, 0, 0, 0] + _RANDOM.normal(size=60)


def spike_and_slab(in_plate):
    with plate("columns", 5) if in_plate else nullcontext():
        z = sample("z", dist.Bernoulli(np.full(5, 0.5)))
        b = sample("b", dist.Normal(np.zeros(5), 1))
    slopes, s = deterministic("slopes", z * b), sample("s", dist.HalfNormal(1))
    with plate("rows", 60) if in_plate else nullcontext():
        sample("y", dist.Normal((slopes[..., None, :] * X).sum(-1), s), obs=Y)


def exact_inclusion():
    states, sds = np.array(list(itertools.product([0, 1], repeat=5))), np.linspace(0.5, 1.8, 100)
    logs = np.empty((len(states), len(sds)))
    for row, z in zip(logs, states, strict=True):
        values, axes = np.linalg.eigh((X * z) @ X.T)
        row[:] = stats.norm.logpdf(Y @ axes, 0, np.sqrt(values + sds[:, None] ** 2)).sum(1)
    return special.softmax(logs - sds**2 / 2).sum(1) @ states


def assert_means(posterior, site, exact):
    table = posterior.summary(site)
    assert posterior.diagnosis.ok
    assert (abs(table["mean"] - exact) < 4 * table["mcse_mean"].fillna(0) + 1e-3).all()


@pytest.mark.parametrize(
    "in_plate",
    [pytest.param(True, marks=pytest.mark.slow), pytest.param(False, marks=pytest.mark.full)],
)
def test_spike_and_slab(in_plate):
    posterior = sample_posterior(spike_and_slab, in_plate)
    assert_means(posterior, "z", exact_inclusion())
    draws = posterior.samples
    np.testing.assert_allclose(draws["slopes"], draws["z"] * draws["b"])
    assert posterior.discrete_samples()["z"] is draws["z"]
    scores = posterior.to_arviz(log_likelihood=True).log_likelihood["y"]
    exact = stats.norm.logpdf(Y, draws["slopes"] @ X.T, draws["s"][..., None])
    np.testing.assert_allclose(scores, exact, atol=1e-4)


def counts(seen):
    sample("x", dist.Normal())
    sample("die", dist.DiscreteUniform(3, 8), infer={"enumerate": "parallel"})
    total = sample("total", dist.Poisson(np.full(len(seen), 8.0)))
    sample("seen", dist.Binomial(total, 0.75), obs=seen)


@pytest.mark.full
def test_counts_without_end_from_a_start_with_no_density():
    seen = np.array([0, 5, 14, 15, 16, 17])
    posterior = sample_posterior(counts, seen, thinning=2).extend(1500)
    # Those not seen are Poisson too.
    assert_means(posterior, "total", seen + 2.0)
    assert_means(posterior, "die", 5.5)
    assert posterior.diagnosis.ess >= 1500
    assert pickle.loads(pickle.dumps(posterior)).predict()["seen"].shape[2:] == (6,)


@pytest.mark.full
def test_a_deadline_and_kept_sites():
    with pytest.warns(LangevinWarning, match="max_seconds"):
        posterior = sample_posterior(counts, np.array([5]), max_seconds=1e-3, var_names="x")
    assert list(posterior.samples) == ["x"]
    with pytest.raises(InputError, match="die and total"):
        posterior.predict()


@pytest.mark.full
def test_float64_is_taken_where_the_accept_test_needs_it():
    def model(centre):
        sample("count", dist.Poisson(3.0))
        sample("x", dist.Normal(centre, 0.002))

    centre = np.full(2, 6e4)
    posterior = sample_posterior(model, centre, num_warmup=200)
    assert jax.jit(lambda x: x + centre)(1.0).dtype == np.float32
    assert posterior.settings["precision"] == "float64"
    assert_means(posterior, "x", 6e4)
    assert posterior.samples["x"].std() == pytest.approx(0.002, rel=0.1)


@pytest.mark.full
def test_a_mode_beyond_the_usual_starts_is_not_left_out_in_silence():
    def model():
        sample("count", dist.Poisson(3.0))
        halves = dist.Categorical(np.full(2, 0.5))
        sample("x", dist.MixtureSameFamily(halves, dist.Normal(np.array([0.0, 9.0]), 0.5)))

    with pytest.warns(LangevinWarning, match="separate modes of x"):
        posterior = sample_posterior(model, num_warmup=200, num_samples=500)
    np.testing.assert_allclose(np.sort(posterior.samples["x"].mean(1)), [0, 0, 9, 9], atol=0.2)


def by_hand():
    z = sample("z", dist.Bernoulli(0.5))
    sample("x", dist.Normal(jnp.stack([0.0, z]).sum()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_map(spike_and_slab, True), "outside its plate.*Only sample_posterior"),
        (lambda: LogDensity(spike_and_slab, False), "plate for each axis"),
        (lambda: LogDensity(by_hand), "all their states at once"),
        (lambda: sample_posterior(spike_and_slab, True, sampler="ula"), "leave sampler out"),
        (lambda: sample_posterior(by_hand, checkpoint="run.npz"), "checkpoint"),
    ],
)
def test_what_cannot_sample_them_says_so(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.full) for x in (1, 2))])
def test_a_state_that_a_continuous_site_holds_fast_is_not_trusted(seed):
    def model():
        z = sample("z", dist.Bernoulli(np.array([0.85, 0.5, 0.5])))
        sample("x", dist.Normal(10.0 * z[0], 0.1))
        sample("y", dist.Normal(z[1:].sum(), 1), obs=1.0)

    with pytest.warns(LangevinWarning):
        posterior = sample_posterior(model, seed=seed, max_steps=10_000)
    assert any("hold its state fast" in problem for problem in posterior.diagnosis.problems)
    assert set(posterior.samples["z"][:, -1, 0]) == {0, 1}
