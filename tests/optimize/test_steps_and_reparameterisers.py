"""Estimates where derivatives mislead, and where a prior is written as an observation."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import CircularReparam, Reparam

from langevin_ppl import LangevinWarning, LogDensity, fit_map, fit_mle

Y = np.array([0.1, -0.2, 0.0, 0.3, -0.1, 0.2, -0.3, 5.1, 4.8, 5.2])


def change_point(prior):
    t = numpyro.sample("t", prior)
    level = numpyro.sample("level", dist.Normal(5, 1))
    numpyro.sample("y", dist.Normal(jnp.where(jnp.arange(10) < t, 0, level)), obs=Y)


@pytest.mark.parametrize(
    ("fit", "prior"),
    [
        (fit_map, dist.Normal(3.0, 3.0)),
        (fit_map, dist.Normal(6.5, 3.0)),
        (fit_map, dist.Uniform(0.0, 10.0)),
        (fit_mle, dist.Uniform(0.0, 10.0)),
    ],
)
def test_a_change_point_is_found_and_called_not_smooth(fit, prior):
    with pytest.warns(LangevinWarning, match="not smooth: it jumps as t changes"):
        estimate = fit(change_point, prior)
    assert estimate.outcome == "not smooth"
    assert 6 < estimate.params["t"] <= 7
    level = Y[7:].mean() if fit is fit_mle else (Y[7:].sum() + 5) / 4
    assert estimate.params["level"] == pytest.approx(level, abs=0.01)
    assert np.isnan(estimate.standard_errors["t"])


@pytest.mark.slow
def test_many_small_steps():
    t = np.arange(1000.0)
    y = np.random.default_rng(3).normal(size=1000) + 0.1 * (t >= 700)

    def model():
        tau = numpyro.sample("tau", dist.Normal(500, 200))
        numpyro.sample("y", dist.Normal(jnp.where(t >= tau, 0.1, 0)), obs=y)

    with pytest.warns(LangevinWarning, match="not smooth"):
        fit_map(model)


def test_branches_that_meet_are_no_jump():
    def huber():
        x = numpyro.sample("x", dist.Normal(0, 3))
        numpyro.factor("loss", -jnp.where(abs(x) < 0.5, x**2 / 2, (abs(x) - 0.25) / 2))
        numpyro.factor("steep", -0.2 * jnp.tanh(1000 * (x - 1)))

    assert fit_map(huber).converged


class KeepsItsPrior(Reparam):
    """Gives the site a value, so that NumPyro marks the site itself as observed."""

    def __call__(self, name, fn, obs):
        return fn, numpyro.sample(f"{name}_raw", dist.Uniform(-3.0, 3.0))


def angle():
    t = numpyro.sample("t", dist.VonMises(0.0, 20.0))
    numpyro.sample("y", dist.VonMises(t, 2.0), obs=np.array([0.9, 1.0, 1.1]))


@pytest.mark.parametrize(
    ("reparam", "site"), [(CircularReparam(), "t"), (KeepsItsPrior(), "t_raw")]
)
def test_the_mle_leaves_out_a_reparameterised_prior(reparam, site):
    model = handlers.reparam(angle, {"t": reparam})
    assert fit_mle(model).params[site] == pytest.approx(1.0, abs=1e-3)
    mode = np.angle(20 + 2 * np.exp(1j * np.array([0.9, 1.0, 1.1])).sum())
    assert fit_map(model).params[site] == pytest.approx(mode, abs=1e-3)


def test_a_prior_is_known_by_its_origin_and_not_by_its_name():
    def model():
        def step(*_):
            with handlers.reparam(config={"t": CircularReparam()}):
                return None, numpyro.sample("t", dist.VonMises(0.0, 1.0))

        angles = scan(step, None, None, length=2)[1]
        numpyro.factor("total_factor", numpyro.deterministic("total", angles.sum()))

    density = LogDensity(model)
    assert density.prior_factors == ("t_factor",)
