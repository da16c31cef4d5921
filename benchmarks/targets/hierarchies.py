"""Nine small posteriors that are far from Gaussian, on posteriordb's data or simulated ones.

Each is a function of `effects`, which draws a Normal level either centred or not.
"""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, plate, sample

from benchmarks.target import Target
from benchmarks.targets.posteriordb import read


def vector(name, law, size):
    return sample(name, law.expand([size]).to_event(1))


def centred(name, mean, sd, count):
    with plate(f"{name}_plate", count):
        return sample(name, dist.Normal(mean, sd))


def noncentred(name, mean, sd, count):
    return deterministic(name, mean + sd * centred(f"{name}_z", 0.0, 1.0, count))


def funnel(effects):
    def model():
        effects("x", 0.0, jnp.exp(sample("v", dist.Normal(0, 3)) / 2), 9)

    return Target(model, derive=lambda draws: {"v": draws["v"], "x": np.log(np.abs(draws["x"]))})


def schools(effects):
    def model(error, y):
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
        sample("y", dist.Normal(effects("theta", mu, tau, len(y)), error), obs=y)

    data = read("eight_schools")
    return Target(model, (1.0 * data["sigma"], 1.0 * data["y"]))


def seeds(effects):
    def model(X, sown, y):
        beta, tau = vector("beta", dist.Normal(0, 2.5), 4), sample("tau", dist.HalfNormal(1))
        sample("y", dist.Binomial(sown, logits=X @ beta + effects("b", 0.0, tau, len(y))), obs=y)

    data = read("seeds_data")
    seed, extract = data["x1"], data["x2"]
    X = np.column_stack([np.ones(len(seed)), seed, extract, seed * extract])
    return Target(model, (X, data["N"], data["n"]))


def rats(effects):
    def model(rat, age, y):
        mu = vector("mu", dist.Normal(0, np.array([500.0, 20])), 2)
        tau = vector("tau", dist.HalfNormal(np.array([50.0, 5])), 2)
        sigma = sample("sigma", dist.HalfNormal(50))
        weight, growth = (effects(name, mu[k], tau[k], 30) for k, name in enumerate("ab"))
        sample("y", dist.Normal(weight[rat] + growth[rat] * age, sigma), obs=y)

    data = read("rats_data")
    return Target(model, (data["rat"] - 1, 1.0 * data["x"] - data["xbar"], 1.0 * data["y"]))


def houses(data):
    return data["county_idx"] - 1, 1.0 * data["floor_measure"], data["log_radon"]


def radon_intercepts(effects):
    def model(uranium, county, floor, y):
        gamma, tau = vector("gamma", dist.Normal(0, 5), 2), sample("tau", dist.Exponential(1))
        level = effects("a", gamma[0] + gamma[1] * uranium, tau, len(uranium))
        mean = level[county] + sample("b", dist.Normal(0, 5)) * floor
        sample("y", dist.Normal(mean, sample("sigma", dist.Exponential(1))), obs=y)

    data = read("radon_mn")
    _, first_house = np.unique(data["county_idx"], return_index=True)
    return Target(model, (data["log_uppm"][first_house], *houses(data)))


def radon_slopes(effects):
    def model(county, floor, y):
        mu, tau = vector("mu", dist.Normal(0, 5), 2), vector("tau", dist.Exponential(1), 2)
        root = tau[:, None] * sample("L", dist.LKJCholesky(2, 2.0))
        with plate("county", 85):
            if effects is centred:
                ab = sample("ab", dist.MultivariateNormal(mu, scale_tril=root))
            else:
                ab = deterministic("ab", mu + vector("ab_z", dist.Normal(), 2) @ root.T)
        mean = ab[county, 0] + ab[county, 1] * floor
        sample("y", dist.Normal(mean, sample("sigma", dist.Exponential(1))), obs=y)

    return Target(model, houses(read("radon_mn")), derive=lambda x: x | {"L": x["L"][..., 1, 0]})


def horseshoe(effects):
    def model(X, y):
        scales = sample("tau", dist.HalfCauchy(0.1)) * vector("lam", dist.HalfCauchy(1), 30)
        sigma = sample("sigma", dist.HalfNormal(2))
        sample("y", dist.Normal(X @ effects("beta", 0.0, scales, 30), sigma), obs=y)

    rng = np.random.default_rng(1)
    X = rng.normal(size=(100, 30))
    return Target(model, (X, rng.normal(X[:, :3] @ [2, -1, 0.35])))


def volatility(effects):
    def model(y):
        tau, level = sample("tau", dist.Exponential(10)), sample("level", dist.Normal(0, 2))
        if effects is centred:
            h = sample("h", dist.GaussianRandomWalk(tau, len(y)))
        else:
            h = deterministic("h", tau * jnp.cumsum(centred("h_z", 0.0, 1.0, len(y))))
        sample("y", dist.Normal(0, jnp.exp(level + h)), obs=y)

    shocks, steps = np.random.default_rng(2).normal(size=(2, 200))
    return Target(model, (shocks * np.exp(0.1 * steps.cumsum()),))


def dugongs():
    """A curved posterior with no hierarchy."""

    def model(age, y):
        full, gap = sample("alpha", dist.Normal(0, 10)), sample("beta", dist.Normal(0, 10))
        mean = full - gap * sample("rate", dist.Uniform(0.5, 1)) ** age
        sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(1))), obs=y)

    data = read("dugongs_data")
    return Target(model, (data["x"], data["Y"]))


def as_centred(make):
    return replace(make(centred), reference=partial(make, noncentred))


def as_noncentred(make):
    target = make(noncentred)
    return replace(target, known=replace(target, name=make.__name__).answer())


TWO_FORMS = [funnel, schools, seeds, rats, radon_intercepts, radon_slopes, horseshoe, volatility]
CENTRED = {make.__name__: partial(as_centred, make) for make in TWO_FORMS} | {"dugongs": dugongs}
NONCENTRED = {f"{make.__name__}_noncentred": partial(as_noncentred, make) for make in TWO_FORMS}
