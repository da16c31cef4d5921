"""What a user may ask of a run: a deadline, the sites to keep, a warm start and a bare density."""

import itertools
import time

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, codes

from langevin_ppl import InputError, LangevinWarning, load, sample_posterior, save
from langevin_ppl.diagnostics.screening import slowest_columns

pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
Y = np.random.default_rng(0).normal(size=60)


def means(y):
    mu = numpyro.sample("mu", dist.Normal(0, 100))
    theta = numpyro.sample("theta", dist.Normal().expand([len(y)]))
    numpyro.deterministic("shifted", mu + theta)
    numpyro.sample("y", dist.Normal(mu + theta), obs=y)


def assert_exact(posterior, y):
    precision = len(y) / 2 + 1e-4
    assert_moments(posterior.samples["mu"], y.sum() / 2 / precision, precision**-0.5, bias=0)


def tuning_gradients(posterior):
    return posterior.settings["tuning_gradient_evaluations"]


@pytest.fixture(scope="module")
def whole():
    return sample_posterior(means, Y)


def test_var_names_keeps_some_sites_and_still_predicts(tmp_path):
    posterior = sample_posterior(means, Y, var_names="mu")
    assert list(posterior.samples) == list(posterior.summary().index) == ["mu"]
    assert_exact(posterior, Y)
    assert_mean(posterior.predict()["shifted"][..., 0], (Y[0] + Y.mean()) / 2)
    assert list(posterior.extend(1500).samples) == ["mu"]
    save(posterior, tmp_path / "run.nc")
    with pytest.raises(InputError, match="theta, which var_names left out"):
        load(tmp_path / "run.nc").predict(Y, model=means)
    with pytest.raises(InputError, match=r"no draws of 'thetas'\. Try one of: 'theta'"):
        sample_posterior(means, Y, var_names=["thetas"])


def test_a_site_that_is_not_kept_can_still_fail_the_verdict():
    def model():
        numpyro.sample("good", dist.Normal())
        numpyro.sample("lost", dist.ImproperUniform(dist.constraints.real, (), ()))

    with pytest.warns(LangevinWarning, match="lost"):
        assert not sample_posterior(model, var_names="good", max_steps=1500).diagnosis.ok


def test_the_slowest_columns_are_found_across_sites():
    parts = list(np.random.default_rng(0).normal(size=(2, 4, 800, 30)))
    parts[0][..., 7] = np.cumsum(parts[0][..., 7], axis=1)
    parts[1][0, :, 3] *= 5
    places, draws = slowest_columns(parts, 2)
    assert places.tolist() == [7, 33]
    np.testing.assert_array_equal(draws[..., 1], parts[1][..., 3])


@pytest.mark.slow
def test_a_run_ends_at_its_deadline_and_says_so(monkeypatch, whole):
    ticks = itertools.count()
    with monkeypatch.context() as patch, pytest.warns(LangevinWarning, match="max_seconds=24"):
        patch.setattr(time, "monotonic", lambda: float(next(ticks)))
        cut = sample_posterior(means, Y, target_ess=1e5, max_seconds=24)
    assert "low_ess" in codes(cut.diagnosis) and "Time ran out" in str(cut)
    assert cut.gradient_evaluations < 24 * 256 * 4
    assert_exact(cut.extend(1000), Y)
    unhurried = sample_posterior(means, Y, max_seconds=1e6)
    np.testing.assert_array_equal(unhurried.samples["mu"], whole.samples["mu"])


def test_a_warm_start_saves_half_of_tuning_on_like_data(whole):
    changed = Y + 0.1 * np.random.default_rng(1).normal(size=60)
    warm = sample_posterior(means, changed, warm_start=whole)
    assert warm.settings["warm_start"] and tuning_gradients(warm) <= tuning_gradients(whole) / 2
    assert_exact(warm, changed)


@pytest.mark.parametrize("y", [Y + 30, Y[:20]], ids=["far", "other sites"])
def test_a_warm_start_tunes_again_on_other_data(whole, y):
    posterior = sample_posterior(means, y, warm_start=whole)
    assert not posterior.settings["warm_start"]
    assert_exact(posterior, y)


def test_a_warm_start_does_not_hide_a_mode_that_new_data_raise():
    def model(logit):
        parts = dist.Normal(np.array([-4.0, 4.0]), 0.3)
        x = numpyro.sample("x", dist.Normal(0, 5))
        mixture = dist.MixtureSameFamily(dist.Categorical(logits=jnp.array([0, logit])), parts)
        numpyro.factor("data", mixture.log_prob(x))

    before = sample_posterior(model, -30.0)
    assert_mean(sample_posterior(model, 30.0, warm_start=before).samples["x"], 4 / (1 + 0.09 / 25))


def test_a_bare_potential_is_sampled_with_a_verdict():
    def potential(z):
        return jnp.sum((z["a"][0] - 1) ** 2) / 2 + ((z["b"] - 500) / 10) ** 2 / 2

    start = {"a": (np.zeros(2),), "b": 490}
    posterior = sample_posterior(potential_fn=potential, init_params=start)
    assert_moments(posterior.samples["a.0"], 1.0, 1.0)
    assert_moments(posterior.samples["b"], 500.0, 10.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "model=None is not callable"),
        ({"potential_fn": jnp.sum}, "init_params=None"),
        ({"potential_fn": jnp.square, "init_params": np.ones(2)}, "not a scalar"),
        ({"model": means, "init_params": 1.0}, "init_to_value"),
        ({"model": lambda: means(Y), "max_seconds": 0}, "max_seconds=0"),
        ({"model": lambda: means(Y), "max_seconds": 9, "sampler": "nuts"}, "max_seconds cannot"),
        ({"model": lambda: means(Y), "warm_start": {}}, "holds no tuning"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        sample_posterior(**options)
