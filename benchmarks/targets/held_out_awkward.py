"""Held-out targets with several modes, extreme shapes or odd scales. See held_out_applied.py."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import factor, sample
from scipy import special

from benchmarks.target import Target
from benchmarks.targets import makers_in
from benchmarks.targets.held_out_applied import normals


def northerly_wind():
    """The bounds of the bearing cut its one hill in two."""

    def model(y):
        bearing = sample("bearing", dist.Uniform(0, 2 * np.pi))
        sample("y", dist.VonMises(bearing, sample("focus", dist.Gamma(2, 0.5))), obs=y)

    return Target(model, (np.random.default_rng(701).vonmises(0.1, 3, 40),), "multimodal")


def radiocarbon_date():
    years = np.arange(2000.0, 3001, 20)

    def model(years, curve):
        age = jnp.interp(sample("year", dist.Uniform(2000, 3000)), years, curve)
        sample("y", dist.Normal(age, 15), obs=2450.0)

    curve = np.random.default_rng(702).normal(years + 110 * np.sin(years / 45), 12)
    return Target(model, (years, curve), "multimodal")


def factor_sign():
    """The prior favours one sign of the loadings, without ruling out the other."""

    def model(y):
        load, sigma = normals("load", 0.4, 1, 4), sample("sigma", dist.HalfNormal(1))
        covariance = jnp.outer(load, load) + sigma**2 * jnp.eye(4)
        sample("y", dist.MultivariateNormal(0, covariance), obs=y)

    rng = np.random.default_rng(703)
    y = rng.normal(rng.normal(size=(80, 1)) * [0.9, 0.8, 0.7, 0.6], 0.6)
    return Target(model, (y,), "multimodal")


def faint_line():
    def model(x, y):
        place, height = sample("place", dist.Uniform(400, 700)), sample("height", dist.Normal(0, 3))
        sample("y", dist.Normal(height * jnp.exp(-((x - place) ** 2) / 8), 1), obs=y)

    x = np.arange(400.0, 701)
    y = np.random.default_rng(704).normal(2.2 * np.exp(-((x - 656) ** 2) / 8))
    return Target(model, (x, y), "multimodal")


def rival_predictors():
    """Spikes and slabs, where either of two predictors would do."""
    rng = np.random.default_rng(705)
    X = rng.normal(size=(50, 6))
    X[:, 1] = X[:, 0] + 0.2 * X[:, 1]

    def model(X, y):
        prior = dist.MixtureSameFamily(
            dist.Categorical(jnp.array([0.8, 0.2])), dist.Normal(0, jnp.array([0.02, 2]))
        )
        sample("y", dist.Normal(X @ sample("beta", prior.expand([6]).to_event()), 1), obs=y)

    return Target(model, (X, rng.normal(X @ [0.6, 0.6, 0.4, 0, 0, 0])), "multimodal")


def silent_sources():
    def model(y):
        shares = sample("shares", dist.Dirichlet(jnp.full(5, 0.04)))
        sample("y", dist.Multinomial(31, shares), obs=y[:5])
        rates = sample("rates", dist.Gamma(jnp.full(3, 0.025), 0.01).to_event(1))
        sample("events", dist.Poisson(200 * rates), obs=y[5:])

    return Target(model, (np.array([0, 24, 0, 1, 6, 0, 1, 17]),), "skewed")


def all_or_nothing():
    def model(y):
        chance = sample("chance", dist.Beta(jnp.full(4, 0.05), 0.3).to_event(1))
        sample("y", dist.Binomial(12, chance), obs=y)

    def logits(draws):
        return {"logit": special.logit(draws["chance"])}

    return Target(model, (np.array([0, 12, 1, 12]),), "skewed", logits)


def earliest_arrival():
    """A start in Unix seconds, pressed against the first of the arrivals."""

    def model(y):
        start = sample("start", dist.Uniform(1.7e9, y.min()))
        sample("y", dist.Exponential(sample("rate", dist.Gamma(1, 10))), obs=y - start)

    return Target(model, (1.73e9 + np.random.default_rng(708).exponential(40, 15),), "skewed")


def oscillator_drift():
    """Ten megahertz, read to a hundredth of a hertz over a month of seconds, with outliers."""

    def model(t, y):
        base, drift = sample("base", dist.Normal(1e7, 100)), sample("drift", dist.Normal(0, 1e-5))
        sigma = sample("sigma", dist.HalfNormal(1))
        factor("y", dist.Laplace(base + drift * t, sigma).log_prob(y))

    t = 86400.0 * np.arange(30)
    y = np.random.default_rng(709).laplace(1e7 + 37 + 4e-8 * t, 0.01)
    return Target(model, (t, y), "kinked")


def circuit_constants():
    """Ohms, farads and volts, of which the data tell the first two's product."""

    def model(t, y):
        ohms = sample("ohms", dist.Normal(2.2e7, 2e6))
        farads = sample("farads", dist.TruncatedNormal(4.7e-11, 1e-11, low=0))
        volts = sample("volts", dist.Normal(0, 0.01))
        sample("y", dist.Normal(volts * jnp.exp(-t / (ohms * farads)), 2e-5), obs=y)

    t = np.linspace(0, 4e-3, 25)
    y = np.random.default_rng(710).normal(3e-3 * np.exp(-t / 1.15e-3), 2e-5)
    return Target(model, (t, y), "curved")


TARGETS = makers_in(globals())
