"""Discrete sites that are summed out: their posterior, predictions, and deterministic sites."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, draws_of, run_mcmc
from numpyro.contrib.control_flow import scan
from scipy import stats

from langevin_ppl import (
    InputError,
    Langevin,
    LangevinWarning,
    fit_map,
    load,
    sample_posterior,
    save,
)
from langevin_ppl.inference.results.summed_out import posterior_states

Y = np.full(20, 10.0)


def switch(y=None, rows=20):
    z = numpyro.sample("z", dist.Bernoulli(0.5))
    mu = numpyro.sample("mu", dist.Normal(0, 0.1))
    numpyro.deterministic("twice", 2 * mu)
    with numpyro.plate("rows", rows):
        numpyro.sample("y", dist.Normal(numpyro.deterministic("mean", mu + 10 * z)), obs=y)


@pytest.fixture(scope="module")
def switched():
    return sample_posterior(switch, Y)


def test_predictions_use_the_posterior_of_a_shared_site(switched):
    for predicted in (switched.predict(), switched.predict(None, 3)):
        assert_moments(predicted["y"], 10, np.sqrt(1 + 1 / 120))
        assert (predicted["z"] == 1).all()
    assert (switched.discrete_samples()["z"] == 1).all()


def test_a_loaded_posterior_needs_the_data_of_the_fit(switched, tmp_path):
    save(switched, tmp_path / "run.nc")
    loaded = load(tmp_path / "run.nc")
    with pytest.raises(InputError, match="data of the fit"):
        loaded.predict(None, 3, model=switch)
    with pytest.warns(LangevinWarning, match="must be those of the fit"):
        assert_mean(loaded.predict(Y, model=switch)["y"], 10)


@pytest.mark.parametrize(
    "entry", ["sample_posterior", "MCMC", pytest.param("nuts", marks=pytest.mark.slow)]
)
def test_deterministic_sites(entry, switched):
    draws = switched.samples
    if entry == "MCMC":
        draws = draws_of(run_mcmc(Langevin(switch), Y, num_samples=200))
    elif entry == "nuts":
        draws = sample_posterior(switch, Y, sampler="nuts", num_warmup=200).samples
    assert set(draws) == {"mu", "twice", "mean"}
    np.testing.assert_allclose(draws["twice"], 2 * draws["mu"], rtol=1e-6)
    np.testing.assert_allclose(draws["mean"], draws["mu"] + 10, rtol=1e-6)


def test_an_estimate_has_only_what_is_not_random():
    estimate = fit_map(switch, Y)
    assert estimate.converged
    assert set(estimate.params) == set(estimate.sample_laplace(5)) == {"mu", "twice"}


@pytest.mark.slow
def test_each_row_keeps_its_label_and_new_rows_get_their_own():
    def mixture(y=None, rows=3):
        numpyro.sample("unused", dist.Normal())
        with numpyro.plate("rows", rows):
            z = numpyro.sample("z", dist.Bernoulli(0.25))
            numpyro.deterministic("label", 1.0 * z)
            numpyro.sample("y", dist.Normal(2 * z), obs=y)

    y = np.array([0.0, 1.0, 2.0])
    exact = 1 / (1 + 3 * np.exp(2 - 2 * y))
    posterior = sample_posterior(mixture, y)
    predicted = posterior.predict(y.copy())
    assert_mean(predicted["z"], exact)
    assert_moments(predicted["y"] - 2 * predicted["z"], 0, 1)
    np.testing.assert_array_equal(predicted["z"], posterior.discrete_samples()["z"])
    assert_mean(posterior.samples["label"], exact)
    assert_mean(posterior.predict(None, 3)["z"], 0.25)


def assert_joint(model, columns, log_joint, size):
    """Every joint state is drawn as often as a sum over all of them says."""
    drawn = columns(posterior_states(model, {"x": np.zeros((1, 20_000), np.float32)}, 0))
    states = list(itertools.product((0, 1), repeat=size))
    chances = np.exp([log_joint(np.array(state)) for state in states])
    expected = 20_000 * chances / chances.sum()
    counts = np.bincount(drawn[0] @ 2 ** np.arange(size)[::-1], minlength=len(states))
    assert (stats.poisson.cdf(counts, expected) > 1e-6).all()
    assert (stats.poisson.sf(counts - 1, expected) > 1e-6).all()


DATA = np.array([0.2, 1.3, 0.4, -0.5, 0.9, 1.1])


def test_a_shared_site_declared_after_those_of_the_rows():
    def model():
        x, rows = numpyro.sample("x", dist.Normal()), numpyro.plate("rows", 3)
        with rows:
            z = numpyro.sample("z", dist.Bernoulli(0.5))
        flip = numpyro.sample("flip", dist.Bernoulli(0.5))
        with rows:
            numpyro.sample("y", dist.Normal(x + (z != flip), 0.5), obs=DATA[:3])

    assert_joint(
        model,
        lambda drawn: np.dstack([drawn["flip"], drawn["z"]]),
        lambda s: stats.norm.logpdf(DATA[:3], s[1:] != s[0], 0.5).sum(),
        4,
    )


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("length", "history", "plated"),
    [
        (6, 1, False),
        *(
            pytest.param(*x, marks=pytest.mark.slow)
            for x in [(2, 1, False), (3, 1, True), (6, 2, False)]
        ),
    ],
)
def test_a_hidden_markov_chain(length, history, plated):
    y = DATA.reshape(3, 2) if plated else DATA[:length]

    def model():
        x = numpyro.sample("x", dist.Normal())

        def emit(earlier, y):
            z = numpyro.sample("z", dist.Bernoulli(0.15 + 0.7 * earlier[0]))
            numpyro.sample("y", dist.Normal(x + z), obs=y)
            return (*earlier[1:], z), None

        def step(earlier, y):
            with numpyro.plate("series", 2):
                return emit(earlier, y)

        start = (jnp.zeros(y.shape[1:], int),) * history
        scan(step if plated else emit, start, jnp.asarray(y), history=history)

    def log_joint(states):
        z = states.reshape(y.shape)
        earlier = np.concatenate([0 * z[:history], z[:-history]])
        return (stats.bernoulli.logpmf(z, 0.15 + 0.7 * earlier) + stats.norm.logpdf(y, z)).sum()

    assert_joint(model, lambda drawn: drawn["z"].reshape(1, -1, y.size), log_joint, y.size)
