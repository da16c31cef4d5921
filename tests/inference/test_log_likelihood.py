"""The pointwise log likelihood holds all of the likelihood, and nothing of the prior."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import CircularReparam
from scipy import stats
from scipy.special import logsumexp

from langevin_ppl import (
    InputError,
    LogDensity,
    Posterior,
    compare_estimates,
    diagnose,
    fit_map,
    sample_posterior,
)

Y, LIMITS = np.array([0.3, 1.2, 0.7]), np.array([1.5, 2.0])


def censored(y, limits):
    rate = numpyro.sample("rate", dist.Gamma(3.0))
    numpyro.sample("y", dist.Exponential(rate), obs=y)
    numpyro.factor("censored", -rate * limits)


def test_censored_rows_count():
    posterior = sample_posterior(censored, Y, LIMITS)
    scores = posterior.to_arviz(log_likelihood=True)["log_likelihood"]
    scale = 1 / posterior.samples["rate"][..., None]
    exact = stats.expon.logpdf(Y, scale=scale), stats.expon.logsf(LIMITS, scale=scale)
    np.testing.assert_allclose(scores["y"], exact[0], atol=1e-5)
    np.testing.assert_allclose(scores["censored"], exact[1], atol=1e-5)
    assert set(posterior.predict()) == {"y"}

    held_out = compare_estimates(posterior, fit_map(censored, Y, LIMITS), held_out=(Y, LIMITS))
    rows = np.concatenate(exact, axis=-1).reshape(-1, 5)
    expected = (logsumexp(rows, axis=0) - np.log(len(rows))).mean()
    assert held_out.predictive["log_score"]["posterior"] == pytest.approx(expected, abs=0.02)


@pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
def test_a_reparameterised_prior_does_not():
    @numpyro.handlers.reparam(config={"t": CircularReparam()})
    def angle():
        t = numpyro.sample("t", dist.VonMises(0.0, 20.0))
        numpyro.sample("y", dist.Normal(jnp.sin(t)), obs=Y)

    posterior = sample_posterior(angle, num_samples=100)
    assert list(posterior.to_arviz(log_likelihood=True)["log_likelihood"].data_vars) == ["y"]


def posterior_of(model, *args, **draws):
    """Draws as given: what follows from them does not depend on how they were made."""
    return Posterior(draws, diagnose(draws), 0, density=LogDensity(model, *args, jacobian=True))


def scores_of(posterior):
    return posterior.to_arviz(log_likelihood=True)["log_likelihood"]


MEANS = np.random.default_rng(0).normal(size=(2, 30)).astype(np.float32)


@pytest.mark.slow
def test_a_reversed_scan_is_in_the_order_of_the_data():
    y = np.arange(0.0, 11, 2)

    def walk():
        def step(previous, observed):
            x = numpyro.sample("x", dist.Normal(previous, 5))
            numpyro.sample("y", dist.Normal(x, 0.1), obs=observed)
            return x, None

        scan(step, 0.0, y, reverse=True)

    posterior = sample_posterior(walk)
    x = posterior.samples["x"]
    np.testing.assert_allclose(posterior.predict()["y"].mean((0, 1)), y, atol=0.05)
    np.testing.assert_allclose(scores_of(posterior)["y"], stats.norm.logpdf(y, x, 0.1), atol=1e-3)
    density = posterior.density
    np.testing.assert_allclose(density.constrain(density.unconstrain({"x": y}))["x"], y)


def test_masked_rows_are_dropped_and_the_rest_sum_to_the_likelihood():
    def weighted():
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.plate("rows", 3):
            numpyro.sample("whole", dist.Normal(mean), obs=Y)
            with handlers.mask(mask=Y < 1), handlers.scale(scale=np.array([2.0, 3.0, 0.5])):
                numpyro.sample("y", dist.Normal(mean), obs=Y)

    posterior = posterior_of(weighted, mean=MEANS)
    scores = scores_of(posterior)
    exact = [2, 0.5] * stats.norm.logpdf(Y[[0, 2]], MEANS[..., None])
    np.testing.assert_allclose(scores["y"], exact, rtol=1e-5)
    assert scores["y_counted"].values.tolist() == [0, 2] and scores["whole"].dims[2] == "rows"
    total = scores["y"][0, 0].sum() + scores["whole"][0, 0].sum()
    np.testing.assert_allclose(total, posterior.density.log_likelihood(MEANS[0, :1]), rtol=1e-5)


def test_a_summed_out_row_scores_as_its_mixture():
    y = np.array([0.3, 41.0, 20.0, -2.0])

    def mixture():
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.plate("rows", 4):
            z = numpyro.sample("z", dist.Bernoulli(0.3))
            with handlers.mask(mask=y > 0):
                numpyro.sample("y", dist.Normal(mean + 40 * z), obs=y)

    parts = stats.norm.logpdf(y[:3, None], MEANS[..., None, None] + [0, 40])
    exact = logsumexp(parts, b=[0.7, 0.3], axis=-1)
    np.testing.assert_allclose(scores_of(posterior_of(mixture, mean=MEANS))["y"], exact, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("reverse", [False, True])
def test_a_step_of_a_hidden_chain_scores_given_the_others(reverse):
    y, moves = np.array([0.1, 6.2, 5.9, -0.4, 3.0]), np.array([[0.9, 0.1], [0.4, 0.6]])

    def chain():
        mean = numpyro.sample("mean", dist.Normal())

        def step(previous, observed):
            z = numpyro.sample("z", dist.Categorical(jnp.asarray(moves)[previous]))
            numpyro.sample("y", dist.Normal(mean + 6 * z), obs=observed)
            return z, None

        scan(step, 0, y, reverse=reverse)

    posterior = posterior_of(chain, mean=MEANS / 10)
    paths = np.array(list(itertools.product([0, 1], repeat=5)))
    prior = np.log(moves[np.c_[np.zeros(32, int), paths[:, :-1]], paths]).sum(1, keepdims=True)
    rows = stats.norm.logpdf(y, MEANS[0, 0] / 10 + 6 * paths[:, :: -1 if reverse else 1])
    joint = prior + rows.sum(1, keepdims=True)
    exact = logsumexp(joint) - logsumexp(joint - rows, axis=0)
    np.testing.assert_allclose(scores_of(posterior)["y"][0, 0], exact, rtol=1e-4)
    fitted = posterior.density.log_likelihood(MEANS[0, :1] / 10)
    np.testing.assert_allclose(fitted, logsumexp(joint), rtol=1e-5)
    predicted = posterior.predict()
    assert (np.median(predicted["z"], axis=(0, 1))[:4] == [0, 1, 1, 0]).all()
    assert (abs(predicted["y"] - 6 * predicted["z"]) < 5).all()


def counts(x):
    mean = numpyro.sample("mean", dist.Normal())
    numpyro.sample("y", dist.NegativeBinomial2(jnp.exp(mean * x), 3.0), obs=jnp.ones(len(x)))


def test_a_second_prediction_compiles_nothing(caplog):
    first = posterior_of(counts, Y, mean=MEANS).predict()["y"]
    longer = posterior_of(counts, Y, mean=np.tile(MEANS, 20))
    with jax.log_compiles():
        again = longer.predict(Y + 1, seed=1)["y"]
    assert "Compiling" not in caplog.text and again.shape == (2, 600, 3)
    assert not np.array_equal(first, again[:, :30])


def test_a_prediction_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr("langevin_ppl.memory.memory_limit", lambda: 10**6)
    with pytest.raises(InputError, match=r"2\.4 MB of memory.*fewer rows"):
        posterior_of(counts, Y, mean=MEANS).predict(np.ones(10**4))
