"""Assorted targets: small hierarchies with vague priors, and weakly identified models."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, plate, sample

from benchmarks.target import Target
from benchmarks.targets import makers_in


def level(name, mean, sd, count, centred):
    with plate(f"{name}_plate", count):
        if centred:
            return sample(name, dist.Normal(mean, sd))
        return deterministic(name, mean + sd * sample(f"{name}_z", dist.Normal(0, 1)))


def three_sites_noncentred():
    group = np.repeat([0, 1, 2], [60, 25, 5])
    y = np.random.default_rng(409).normal(np.array([1.0, 1.6, 0.7])[group], 1)

    def model(group, y):
        mu = sample("mu", dist.Normal(0, 3))
        tau, sigma = sample("tau", dist.HalfCauchy(5)), sample("sigma", dist.HalfCauchy(5))
        sample("y", dist.Normal(level("effect", mu, tau, 3, centred=False)[group], sigma), obs=y)

    return Target(model, (group, y), "funnel")


def batch_yields():
    """Grams, under the vague priors on variances that came with BUGS."""
    rng = np.random.default_rng(410)
    group = np.arange(8).repeat(5)
    y = rng.normal(rng.normal(1500, 25, 8)[group], 50)

    def model(group, y):
        mu = sample("mu", dist.Normal(0, 1e4))
        between = sample("between", dist.InverseGamma(0.001, 0.001))
        within = sample("within", dist.InverseGamma(0.001, 0.001))
        mean = level("effect", mu, jnp.sqrt(between), 8, centred=True)[group]
        sample("y", dist.Normal(mean, jnp.sqrt(within)), obs=y)

    return Target(model, (group, y), "funnel")


def imperfect_test():
    """False positives could account for all that the survey found."""
    trials, y = np.array([3000, 120, 400]), np.array([42, 101, 3])

    def model(trials, y):
        ill, hit, false = (sample(name, dist.Beta(1, 1)) for name in ("ill", "hit", "false"))
        chances = jnp.stack([ill * hit + (1 - ill) * false, hit, false])
        sample("y", dist.Binomial(trials, chances), obs=y)

    return Target(model, (trials, y), "curved")


def mirrored_position():
    """Ranges to beacons that stand nearly in a line, and so leave the side in doubt."""
    beacons = np.array([[-4, 0], [0, 0.15], [4, 0]])
    y = np.random.default_rng(510).normal(np.hypot(*(beacons - [1, 2]).T), 0.4)

    def model(beacons, y):
        east, north = sample("east", dist.Normal(0, 3)), sample("north", dist.Normal(0, 3))
        sample("y", dist.Normal(jnp.hypot(beacons[:, 0] - east, beacons[:, 1] - north), 0.4), obs=y)

    return Target(model, (beacons, y), "multimodal")


TARGETS = makers_in(globals())
