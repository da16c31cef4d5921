"""Held-out targets for series, and for the shape of one sample. See held_out_targets.py."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from held_out_truth import (
    POSITIVE,
    REAL,
    SIGNED_UNIT,
    UNIT,
    WELL_BEHAVED,
    Site,
    by_importance,
    by_quadrature,
    gamma,
    lognormal,
    normal,
    poisson,
)
from numpyro import deterministic, factor, plate, sample
from problem import Problem, logs_of
from scipy import signal, special, stats
from truth import LEVELS, Answer, exact_answer


def persistent_series():
    y = 20 + signal.lfilter([1], [1, -1.2, 0.3], np.random.default_rng(301).normal(size=170))[50:]

    def model(y):
        drift, sigma = sample("drift", dist.Normal(0, 10)), sample("sigma", dist.HalfNormal(2))
        lag = sample("lag", dist.Normal(0, 1).expand([2]))
        sample("y", dist.Normal(drift + lag[0] * y[1:-1] + lag[1] * y[:-2], sigma), obs=y[2:])

    def terms(drift, lag, sigma):
        yield from (normal(drift, 0, 10), normal(lag, 0, 1), normal(sigma, 0, 2))
        yield normal(y[2:], drift + lag @ [y[1:-1], y[:-2]], sigma)

    return by_importance(terms, drift=REAL, lag=Site(2), sigma=POSITIVE).problem(model, y)


def moving_average():
    y = 1 + signal.lfilter([1, 0.4], [1], np.random.default_rng(302).normal(size=80))

    def model(y):
        mu, theta = sample("mu", dist.Normal(0, 5)), sample("theta", dist.Uniform(-1, 1))

        def step(shock, value):
            return value - mu - theta * shock, mu + theta * shock

        _, expected = jax.lax.scan(step, jnp.zeros(()), y)
        sample("y", dist.Normal(expected, sample("sigma", dist.HalfNormal(2))), obs=y)

    def terms(mu, theta, sigma):
        yield from (normal(mu, 0, 5), normal(sigma, 0, 2))
        shock = 0
        for value in y:
            shock = value - mu - theta * shock
            yield normal(shock, 0, sigma)

    return by_importance(terms, mu=REAL, theta=SIGNED_UNIT, sigma=POSITIVE).problem(model, y)


def clustered_returns():
    y = np.random.default_rng(303).normal(size=150)
    for t in range(1, 150):
        y[t] *= np.sqrt(0.5 + 0.45 * y[t - 1] ** 2)

    def model(y):
        floor, carry = sample("floor", dist.HalfNormal(2)), sample("carry", dist.Beta(2, 2))
        sample("y", dist.Normal(0, jnp.sqrt(floor + carry * y[:-1] ** 2)), obs=y[1:])

    def terms(floor, carry):
        yield from (normal(floor, 0, 2), np.log(carry * (1 - carry)))
        yield normal(y[1:], 0, np.sqrt(floor + carry * y[:-1] ** 2))

    cloud = by_quadrature(terms, floor=POSITIVE.over(-2.2, 1, 150), carry=UNIT.over(-8, 8, 250))
    return cloud.problem(model, y)


def gaussian_process(seed, points, prior_sd, axes, kind):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 8, points))
    y, gaps = rng.normal(np.sin(1.3 * x), 0.3), (x[:, None] - x) ** 2

    def model(gaps, y):
        length = sample("length", dist.LogNormal(0, prior_sd))
        height = sample("height", dist.LogNormal(0, prior_sd))
        noise = sample("noise", dist.LogNormal(-1, prior_sd))
        kernel = height**2 * jnp.exp(-gaps / (2 * length**2)) + noise**2 * jnp.eye(points)
        sample("y", dist.MultivariateNormal(jnp.zeros(points), kernel), obs=y)

    def terms(length, height, noise):
        yield lognormal(np.hstack([length, height, noise]), [0, 0, -1], prior_sd)
        lengths, which = np.unique(length.ravel(), return_inverse=True)
        spectrum, vectors = np.linalg.eigh(np.exp(-gaps / (2 * lengths[:, None, None] ** 2)))
        variances = height**2 * np.maximum(spectrum, 0)[which] + noise**2
        yield normal((y @ vectors)[which], 0, np.sqrt(variances))

    sites = zip(("length", "height", "noise"), (POSITIVE.over(*axis) for axis in axes), strict=True)
    return by_quadrature(terms, **dict(sites)).problem(model, gaps, y, kind=kind)


def smooth_signal():
    axes = [(-1.8, 1.5, 90), (-1.6, 1.8, 70), (-2.2, 0, 80)]
    return gaussian_process(304, 25, 0.5, axes, WELL_BEHAVED)


def signal_or_noise():
    axes = [(-7, 7, 180), (-7, 5, 130), (-8, 2, 140)]
    return gaussian_process(305, 10, 1.5, axes, "plateau")


def unknown_frequency():
    rng = np.random.default_rng(306)
    time = np.sort(rng.uniform(0, 12, 16))
    y = rng.normal(0.8 * np.sin(2.1 * time), 1)

    def model(time, y):
        frequency = sample("frequency", dist.Uniform(0.5, 4))
        size = sample("size", dist.HalfNormal(1))
        sample("y", dist.Normal(size * jnp.sin(frequency * time), 1), obs=y)

    def terms(frequency, size):
        yield from (normal(size, 0, 1), normal(y, size * np.sin(frequency * time), 1))

    frequency, size = Site(low=0.5, high=4).over(-13, 13, 2000), POSITIVE.over(-14, 2, 300)
    cloud = by_quadrature(terms, frequency=frequency, size=size)
    return cloud.problem(model, time, y, kind="multimodal")


def category_shares(concentration, counts, kind):
    """Judged as logs, on which scale the share of an empty category has a usable SD."""

    def model(counts):
        shares = sample("shares", dist.Dirichlet(jnp.full(len(counts), concentration)))
        sample("counts", dist.Multinomial(total, shares), obs=counts)

    total, own = int(counts.sum()), concentration + counts
    answer = Answer(
        special.digamma(own) - special.digamma(own.sum()),
        np.sqrt(special.polygamma(1, own) - special.polygamma(1, own.sum())),
        *(np.log(stats.beta.ppf(level, own, own.sum() - own)) for level in LEVELS),
    )
    return Problem(model, {"shares": answer}, (counts,), kind=kind, derive=logs_of("shares"))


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

    answer = exact_answer(stats.beta(1 + sales, 1 + visits - sales))
    return Problem(model, {"rate": answer}, (visits, sales), kind=WELL_BEHAVED)


def correlated_scores():
    covariance = np.array([[1, 0.7, 0.2], [0.7, 1, -0.3], [0.2, -0.3, 1]]) * np.outer(
        *[[1, 5, 0.3]] * 2
    )
    y = np.random.default_rng(307).multivariate_normal(
        np.zeros(3), covariance, 40, method="cholesky"
    )
    rows, columns = np.tril_indices(3, -1)

    def model(y):
        sd = sample("sd", dist.HalfNormal(5).expand([3]).to_event(1))
        root = sample("root", dist.LKJCholesky(3, 2.0))
        deterministic("correlation", (root @ root.T)[rows, columns])
        sample("y", dist.MultivariateNormal(jnp.zeros(3), scale_tril=sd[:, None] * root), obs=y)

    def terms(sd, correlation):
        matrix = np.tile(np.eye(3), (len(sd), 1, 1))
        matrix[:, rows, columns] = matrix[:, columns, rows] = correlation
        yield from (normal(sd, 0, 5), -len(y) * np.log(sd))
        # Within (−1, 1), a positive determinant makes a matrix of this size positive definite.
        yield (1 - len(y) / 2) * np.log(np.linalg.det(matrix))
        yield -0.5 * np.linalg.inv(matrix) * (y.T @ y) / (sd[:, None] * sd[..., None])

    sd = Site(3, low=0, start=np.log(y.std(axis=0)))
    correlation = Site(3, -1, 1, start=2 * np.arctanh(np.corrcoef(y.T)[rows, columns]))
    return by_importance(terms, sd=sd, correlation=correlation).problem(model, y)


def truncated_heights():
    y = np.random.default_rng(308).normal(170, 7, 200)
    y = y[y > 163]

    def model(y):
        mu, sigma = sample("mu", dist.Normal(170, 10)), sample("sigma", dist.LogNormal(2, 0.5))
        sample("y", dist.TruncatedNormal(mu, sigma, low=163), obs=y)

    def terms(mu, sigma):
        yield from (normal(mu, 170, 10), lognormal(sigma, 2, 0.5), normal(y, mu, sigma))
        yield -len(y) * special.log_ndtr((mu - 163) / sigma)

    cloud = by_quadrature(terms, mu=REAL.over(135, 178, 400), sigma=POSITIVE.over(1.3, 3.1, 150))
    return cloud.problem(model, y)


def occupancy():
    """Whether each site is occupied is summed out by hand."""
    rng = np.random.default_rng(309)
    sightings = rng.binomial(5, 0.35, 80) * (rng.random(80) < 0.6)

    def model(sightings):
        occupied, detect = sample("occupied", dist.Beta(1, 1)), sample("detect", dist.Beta(1, 1))
        present = jnp.log(occupied) + dist.Binomial(5, detect).log_prob(sightings)
        either = jnp.logaddexp(present, jnp.log1p(-occupied))
        factor("sightings", jnp.where(sightings > 0, present, either))

    def terms(occupied, detect):
        present = occupied * detect**sightings * (1 - detect) ** (5 - sightings)
        yield np.log(present + (1 - occupied) * (sightings == 0))

    cloud = by_quadrature(terms, occupied=UNIT.over(-2, 12, 400), detect=UNIT.over(-2.5, 1, 120))
    return cloud.problem(model, sightings)


def two_clusters():
    """The labels are summed out, and only a slight difference in the priors tells them apart."""
    rng = np.random.default_rng(310)
    y = rng.normal(np.where(rng.random(40) < 0.35, -1.0, 1.0), 1)

    def model(y):
        share = sample("share", dist.Beta(3, 3))
        means = sample("means", dist.Normal(jnp.array([-0.5, 0.5]), 2).to_event(1))
        labels = dist.Categorical(jnp.stack([share, 1 - share]))
        sample("y", dist.MixtureSameFamily(labels, dist.Normal(means, 1)), obs=y)

    def terms(share, means):
        first, second = (np.exp(normal(y, means[:, [k]], 1)) for k in (0, 1))
        yield from (2 * np.log(share * (1 - share)), normal(means, [-0.5, 0.5], 2))
        yield np.log(share * first + (1 - share) * second)

    return by_importance(terms, share=UNIT, means=Site(2)).problem(model, y, kind="multimodal")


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

    def terms(loc, scale, shape):
        yield from (normal(loc, 0, 2), lognormal(scale, 0, 1), normal(shape, 0, 0.3))
        yield stats.genextreme.logpdf(y, -shape, loc, scale)

    cloud = by_importance(terms, loc=REAL, scale=POSITIVE, shape=Site(start=-0.05))
    return cloud.problem(model, y, kind="bounded")


def under_reporting():
    """The counts fix only the product of the true rate and the share that is reported."""
    y = np.random.default_rng(312).poisson(12, 20)

    def model(y):
        rate, reported = sample("rate", dist.Gamma(2, 0.05)), sample("reported", dist.Beta(2, 2))
        sample("y", dist.Poisson(rate * reported), obs=y)

    def terms(rate, reported):
        yield from (gamma(rate, 2, 0.05), np.log(reported * (1 - reported)))
        yield poisson(y, np.log(rate * reported))

    cloud = by_quadrature(terms, rate=POSITIVE.over(1.8, 6.5, 400), reported=UNIT.over(-5, 9, 500))
    return cloud.problem(model, y, kind="curved")


MAKERS = (
    persistent_series,
    moving_average,
    clustered_returns,
    smooth_signal,
    signal_or_noise,
    unknown_frequency,
    poll,
    empty_categories,
    conversion_rates,
    correlated_scores,
    truncated_heights,
    occupancy,
    two_clusters,
    annual_maxima,
    under_reporting,
)
