"""Targets whose gradients hide part of the answer: jumps, spikes, far tails and hard edges."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from problem import Problem, logs_of
from scipy import special, stats
from truth import grid, midpoints, mixture_answer, weighted_answer


def jump():
    def model():
        x = numpyro.sample("x", dist.Normal(0, 1))
        numpyro.factor("jump", jnp.where(x > 0, 0.5, 0.0))

    x = midpoints(-8, 8, 4000)
    weights = special.softmax(0.5 * (x > 0) - x**2 / 2)
    return Problem(model, {"x": weighted_answer(weights, x)}, kind="jump")


def weak_change_point():
    t = np.arange(1000.0)
    y = np.random.default_rng(3).normal(size=1000) + 0.1 * (t >= 700)

    def model(t, y):
        tau = numpyro.sample("tau", dist.Uniform(0, 1000))
        d = numpyro.sample("d", dist.Normal(0, 0.05))
        numpyro.sample("y", dist.Normal(jnp.where(t >= tau, d, 0), 1), obs=y)

    tau = midpoints(0, 1000, 2000)
    after = t >= tau[:, None]
    precision = 0.05**-2 + after.sum(axis=1)
    d = after @ y / precision
    weights = special.softmax((precision * d**2 - np.log(precision)) / 2)
    answers = {
        "tau": weighted_answer(weights, tau),
        "d": mixture_answer(weights, d, 1 / precision),
    }
    return Problem(model, answers, args=(t, y), kind="jump")


def centred_mixture(weights, sds):
    return dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(0, sds))


def spike_and_slab(spike):
    sds, y, error = np.array([spike, 1.0]), 0.5, 0.2

    def model():
        x = numpyro.sample("x", centred_mixture(np.full(2, 0.5), sds))
        numpyro.sample("y", dist.Normal(x, error), obs=y)

    variances = 1 / (sds**-2 + error**-2)
    weights = stats.norm.pdf(y, 0, np.hypot(sds, error))
    answer = mixture_answer(weights, variances * y / error**2, variances)
    return Problem(model, {"x": answer}, kind="spike")


def scale_mixture(weight, sds):
    weights, sds = np.array([weight, 1 - weight]), np.array(sds)

    def model():
        numpyro.sample("x", centred_mixture(weights, sds))

    return Problem(model, {"x": mixture_answer(weights, np.zeros(2), sds**2)}, kind="spike")


def vague_concentration():
    """A beta-binomial. As kappa grows its likelihood levels off, and leaves the prior's tail."""
    trials, y = 20, np.array([1, 9, 4, 14, 2, 7, 11, 0, 6, 12])

    def model(y):
        mu = numpyro.sample("mu", dist.Beta(1, 1))
        kappa = numpyro.sample("kappa", dist.LogNormal(0, 10))
        numpyro.sample("y", dist.BetaBinomial(mu * kappa, (1 - mu) * kappa, trials), obs=y)

    mu, log_kappa = grid(midpoints(0, 1, 100), midpoints(-4, 20, 400)).T
    a, b = np.exp(log_kappa) * [mu, 1 - mu]
    fit = sum(special.betaln(a + k, b + trials - k) - special.betaln(a, b) for k in y)
    weights = special.softmax(fit - (log_kappa / 10) ** 2 / 2)
    answers = {"mu": weighted_answer(weights, mu), "kappa": weighted_answer(weights, log_kappa)}
    return Problem(model, answers, args=(y,), kind="heavy-tailed", derive=logs_of("kappa"))


def uniform_bound():
    """The density is highest at the largest observation, and zero just below it."""
    y = np.random.default_rng(4).uniform(0, 3, 10)

    def model(y):
        theta = numpyro.sample("theta", dist.LogNormal(0, 2))
        # NumPyro cannot compare a NumPy array with a traced bound.
        numpyro.sample("y", dist.Uniform(0, theta), obs=jnp.asarray(y))

    log_theta = np.log(y.max()) + midpoints(0, 3, 3000)
    weights = special.softmax(-len(y) * log_theta - (log_theta / 2) ** 2 / 2)
    answers = {"theta": weighted_answer(weights, log_theta)}
    return Problem(model, answers, args=(y,), kind="bounded", derive=logs_of("theta"))


DECEPTIVE_TARGETS: dict[str, Problem] = {
    "jump": jump(),
    "weak_change_point": weak_change_point(),
    "spike_0.01": spike_and_slab(0.01),
    "spike_0.001": spike_and_slab(0.001),
    # Even 4,000 exact draws miss this one's SD by 10% about once in twenty.
    "rare_wide_component": scale_mixture(0.95, (1.0, 10.0)),
    "narrow_component": scale_mixture(0.5, (0.001, 1.0)),
    "vague_concentration": vague_concentration(),
    "uniform_bound": uniform_bound(),
}
