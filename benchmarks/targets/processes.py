"""Model-written targets for series, and for the shape of one sample."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, factor, plate, sample
from scipy import signal, stats

from benchmarks.target import WELL_BEHAVED, Target
from benchmarks.targets import makers_in


def persistent_series():
    y = 20 + signal.lfilter([1], [1, -1.2, 0.3], np.random.default_rng(301).normal(size=170))[50:]

    def model(y):
        drift, sigma = sample("drift", dist.Normal(0, 10)), sample("sigma", dist.HalfNormal(2))
        lag = sample("lag", dist.Normal(0, 1).expand([2]))
        sample("y", dist.Normal(drift + lag[0] * y[1:-1] + lag[1] * y[:-2], sigma), obs=y[2:])

    return Target(model, (y,), WELL_BEHAVED)


def moving_average():
    y = 1 + signal.lfilter([1, 0.4], [1], np.random.default_rng(302).normal(size=80))

    def model(y):
        mu, theta = sample("mu", dist.Normal(0, 5)), sample("theta", dist.Uniform(-1, 1))

        def step(shock, value):
            return value - mu - theta * shock, mu + theta * shock

        _, expected = jax.lax.scan(step, jnp.zeros(()), y)
        sample("y", dist.Normal(expected, sample("sigma", dist.HalfNormal(2))), obs=y)

    return Target(model, (y,), WELL_BEHAVED)


def clustered_returns():
    y = np.random.default_rng(303).normal(size=150)
    for t in range(1, 150):
        y[t] *= np.sqrt(0.5 + 0.45 * y[t - 1] ** 2)

    def model(y):
        floor, carry = sample("floor", dist.HalfNormal(2)), sample("carry", dist.Beta(2, 2))
        sample("y", dist.Normal(0, jnp.sqrt(floor + carry * y[:-1] ** 2)), obs=y[1:])

    return Target(model, (y,), WELL_BEHAVED)


def gaussian_process(seed, points, prior_sd, kind):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 8, points))
    y, gaps = rng.normal(np.sin(1.3 * x), 0.3), (x[:, None] - x) ** 2

    def model(gaps, y):
        length = sample("length", dist.LogNormal(0, prior_sd))
        height = sample("height", dist.LogNormal(0, prior_sd))
        noise = sample("noise", dist.LogNormal(-1, prior_sd))
        kernel = height**2 * jnp.exp(-gaps / (2 * length**2)) + noise**2 * jnp.eye(points)
        sample("y", dist.MultivariateNormal(jnp.zeros(points), kernel), obs=y)

    return Target(model, (gaps, y), kind)


def smooth_signal():
    return gaussian_process(304, 25, 0.5, WELL_BEHAVED)


def signal_or_noise():
    return gaussian_process(305, 10, 1.5, "plateau")


def unknown_frequency():
    rng = np.random.default_rng(306)
    time = np.sort(rng.uniform(0, 12, 16))
    y = rng.normal(0.8 * np.sin(2.1 * time), 1)

    def model(time, y):
        frequency = sample("frequency", dist.Uniform(0.5, 4))
        size = sample("size", dist.HalfNormal(1))
        sample("y", dist.Normal(size * jnp.sin(frequency * time), 1), obs=y)

    return Target(model, (time, y), "multimodal")


def category_shares(concentration, counts, kind):
    """Judged as logs, on which scale the share of an empty category has a usable SD."""
    total = int(counts.sum())

    def model(counts):
        shares = sample("shares", dist.Dirichlet(jnp.full(len(counts), concentration)))
        sample("counts", dist.Multinomial(total, shares), obs=counts)

    return Target(model, (counts,), kind)


def poll():
    return category_shares(1.0, np.array([412, 351, 96, 58, 41, 22, 9, 6, 3, 2]), WELL_BEHAVED)


def empty_categories():
    return category_shares(0.1, np.array([14, 0, 3, 0, 0, 1, 0, 7]), "sparse")


def conversion_rates():
    visits, sales = np.array([48_210, 47_955, 1_204]), np.array([1_013, 1_102, 19])

    def model(visits, sales):
        with plate("variant", 3):
            rate = sample("rate", dist.Beta(1, 1))
            sample("sales", dist.Binomial(visits, rate), obs=sales)

    return Target(model, (visits, sales), WELL_BEHAVED)


def correlated_scores():
    covariance = np.array([[1, 0.7, 0.2], [0.7, 1, -0.3], [0.2, -0.3, 1]])
    rng, sds = np.random.default_rng(307), np.array([1, 5, 0.3])
    y = rng.multivariate_normal(np.zeros(3), covariance * np.outer(sds, sds), 40, method="cholesky")
    rows, columns = np.tril_indices(3, -1)

    def model(y):
        sd = sample("sd", dist.HalfNormal(5).expand([3]).to_event(1))
        root = sample("root", dist.LKJCholesky(3, 2.0))
        deterministic("correlation", (root @ root.T)[rows, columns])
        sample("y", dist.MultivariateNormal(jnp.zeros(3), scale_tril=sd[:, None] * root), obs=y)

    return Target(model, (y,), WELL_BEHAVED)


def truncated_heights():
    y = np.random.default_rng(308).normal(170, 7, 200)
    y = y[y > 163]

    def model(y):
        mu, sigma = sample("mu", dist.Normal(170, 10)), sample("sigma", dist.LogNormal(2, 0.5))
        sample("y", dist.TruncatedNormal(mu, sigma, low=163), obs=y)

    return Target(model, (y,), WELL_BEHAVED)


def occupancy():
    """Whether each site is occupied is summed out by hand."""
    rng = np.random.default_rng(309)
    sightings = rng.binomial(5, 0.35, 80) * (rng.random(80) < 0.6)

    def model(sightings):
        occupied, detect = sample("occupied", dist.Beta(1, 1)), sample("detect", dist.Beta(1, 1))
        present = jnp.log(occupied) + dist.Binomial(5, detect).log_prob(sightings)
        either = jnp.logaddexp(present, jnp.log1p(-occupied))
        factor("sightings", jnp.where(sightings > 0, present, either))

    return Target(model, (sightings,), WELL_BEHAVED)


def two_clusters():
    """The labels are summed out, and only a slight difference in the priors tells them apart."""
    rng = np.random.default_rng(310)
    y = rng.normal(np.where(rng.random(40) < 0.35, -1.0, 1.0), 1)

    def model(y):
        share = sample("share", dist.Beta(3, 3))
        means = sample("means", dist.Normal(jnp.array([-0.5, 0.5]), 2).to_event(1))
        labels = dist.Categorical(jnp.stack([share, 1 - share]))
        sample("y", dist.MixtureSameFamily(labels, dist.Normal(means, 1)), obs=y)

    return Target(model, (y,), "multimodal")


def annual_maxima():
    """A generalised extreme value law, whose support ends where its parameters say."""
    y = stats.genextreme.ppf(np.random.default_rng(311).random(25), 0.25, 0, 1)

    def model(y):
        loc, scale = sample("loc", dist.Normal(0, 2)), sample("scale", dist.LogNormal(0, 1))
        shape = sample("shape", dist.Normal(0, 0.3))
        t = 1 + shape * (y - loc) / scale
        safe = jnp.where(t > 0, t, 1)
        density = -jnp.log(scale) - (1 + 1 / shape) * jnp.log(safe) - safe ** (-1 / shape)
        factor("y", jnp.where(t > 0, density, -jnp.inf))

    return Target(model, (y,), "bounded")


def under_reporting():
    """The counts fix only the product of the true rate and the share that is reported."""
    y = np.random.default_rng(312).poisson(12, 20)

    def model(y):
        rate, reported = sample("rate", dist.Gamma(2, 0.05)), sample("reported", dist.Beta(2, 2))
        sample("y", dist.Poisson(rate * reported), obs=y)

    return Target(model, (y,), "curved")


TARGETS = makers_in(globals())
