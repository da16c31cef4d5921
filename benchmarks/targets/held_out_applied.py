"""Held-out applied models, model-written without sight of the sampler or its verdict.

Do not tune on them: after a threshold changes, only fresh targets give a held-out figure.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import factor, sample
from scipy import signal, special

from benchmarks.target import WELL_BEHAVED, Target
from benchmarks.targets import makers_in


def normals(name, mean, sd, *shape):
    return sample(name, dist.Normal(mean, sd).expand(shape).to_event())


def network_trials():
    rng = np.random.default_rng(601)
    arms = np.eye(5)[[rng.choice(5, 2, replace=False) for _ in range(16)]]
    X, error = (arms[:, 0] - arms[:, 1])[:, 1:], rng.uniform(0.15, 0.5, 16)

    def model(X, error, y):
        mean, tau = X @ normals("beta", 0, 10, 4), sample("tau", dist.Uniform(0, 5))
        sample("y", dist.Normal(normals("effect", mean, tau, 16), error), obs=y)

    y = rng.normal(X @ [0.3, 0.5, 0.9, -0.2], np.hypot(error, 0.3))
    return Target(model, (X, error, y), "funnel")


def lattice_field():
    row, column = np.divmod(np.arange(25), 5)
    near = 1.0 * (abs(row - row[:, None]) + abs(column - column[:, None]) == 1)

    def model(near, y):
        rho, tau = sample("rho", dist.Uniform(0, 0.98)), sample("tau", dist.Gamma(2, 2))
        precision = tau * (jnp.diag(near.sum(1)) - rho * near)
        field = sample("field", dist.MultivariateNormal(0, precision_matrix=precision))
        sample("y", dist.Normal(sample("mu", dist.Normal(0, 5)) + field, 0.4), obs=y)

    y = np.random.default_rng(602).normal(2 + np.sin(row) + 0.3 * column, 0.5)
    return Target(model, (near, y), "funnel")


def seasonal_trend():
    t = np.arange(32)
    X = np.column_stack([t, np.eye(4)[t % 4]])

    def model(X, y):
        tau, sigma = sample("tau", dist.HalfNormal(1)), sample("sigma", dist.HalfNormal(5))
        trend = tau * normals("z", 0, 1, 32).cumsum().cumsum()
        sample("y", dist.Normal(X @ normals("beta", 0, 100, 5) + trend, sigma), obs=y)

    y = np.random.default_rng(603).normal(X @ [1, 50, 56, 61, 48] + 9 * np.sin(t / 5), 1.5)
    return Target(model, (X, y), "curved")


def twin_heights():
    """Shares of genes, home and chance."""
    rng, kin = np.random.default_rng(604), np.repeat([1, 0.5], 60)
    alike, first = 0.7 * kin + 0.05, rng.normal(size=120)

    def model(kin, y):
        genes, home, _ = sample("shares", dist.Dirichlet(jnp.ones(3)))
        mu, sigma = sample("mu", dist.Normal(170, 20)), sample("sigma", dist.HalfNormal(20))
        r = genes * kin + home
        sample("elder", dist.Normal(mu, sigma), obs=y[0])
        sample("younger", dist.Normal(mu + r * (y[0] - mu), sigma * jnp.sqrt(1 - r**2)), obs=y[1])

    y = 172 + 7 * np.array([first, rng.normal(alike * first, np.sqrt(1 - alike**2))])
    return Target(model, (kin, y), "skewed")


def many_classrooms():
    def model(y):
        mu, tau = sample("mu", dist.Normal(500, 100)), sample("tau", dist.HalfCauchy(25))
        sigma = sample("sigma", dist.HalfCauchy(50))
        sample("y", dist.Normal(normals("effect", mu, tau, 300), sigma), obs=y)

    rng = np.random.default_rng(605)
    return Target(model, (rng.normal(rng.normal(480, 28, 300), 90, (3, 300)),), "funnel")


def store_elasticities():
    rng = np.random.default_rng(606)
    price, own = rng.normal(0.7, 0.3, (8, 10)), rng.normal([[5], [-2]], [[0.6], [0.4]], (2, 10))

    def model(price, y):
        tau = sample("tau", dist.Exponential(jnp.ones(2)).to_event(1))
        root = tau[:, None] * sample("root", dist.LKJCholesky(2, 2))
        base, slope = normals("beta", 0, 5, 2)[:, None] + root @ normals("z", 0, 1, 2, 10)
        sample("y", dist.Normal(base + slope * price, sample("sigma", dist.Exponential(1))), obs=y)

    return Target(model, (price, rng.normal(own[0] + own[1] * price, 0.25)), "curved")


def wide_ridge():
    rng = np.random.default_rng(607)
    X = rng.normal(size=(24, 40)) + rng.normal(size=(24, 1))

    def model(X, y):
        tau, sigma = sample("tau", dist.HalfCauchy(1)), sample("sigma", dist.Gamma(2, 1))
        sample("y", dist.Normal(X @ normals("beta", 0, tau, 40), sigma), obs=y)

    return Target(model, (X, rng.normal(X @ rng.normal(0, 0.3, 40), 1)), "funnel")


def sensor_precisions():
    def model(y):
        shape, mean = sample("shape", dist.Exponential(0.2)), sample("mean", dist.LogNormal(0, 5))
        precision = sample("precision", dist.Gamma(shape, shape / mean).expand([30]).to_event())
        sample("y", dist.Normal(0, precision**-0.5), obs=y)

    rng = np.random.default_rng(608)
    return Target(model, (rng.normal(0, rng.gamma(2, 200, 30) ** -0.5, (5, 30)),), "funnel")


def litter_survival():
    rng, dosed = np.random.default_rng(609), np.arange(20) % 2
    born = rng.integers(4, 14, 20)

    def model(dosed, born, y):
        beta, tau = normals("beta", 0, 2.5, 2), sample("tau", dist.HalfNormal(2))
        logits = beta[0] + beta[1] * dosed + tau * normals("z", 0, 1, 20)
        sample("y", dist.Binomial(born, logits=logits), obs=y)

    y = rng.binomial(born, special.expit(rng.normal(2.3 - dosed, 1.2)))
    return Target(model, (dosed, born, y), "curved")


def clinic_visits():
    rng = np.random.default_rng(610)
    years = rng.uniform(0.5, 4, 25)

    def model(years, y):
        mu, tau = sample("mu", dist.Normal(0, 2)), sample("tau", dist.HalfNormal(1))
        sample("y", dist.Poisson(years * jnp.exp(normals("effect", mu, tau, 25))), obs=y)

    return Target(model, (years, rng.poisson(years * rng.lognormal(0, 0.7, 25))), "funnel")


def advert_carryover():
    rng = np.random.default_rng(611)
    spend = rng.exponential(1, 52) * (rng.random(52) < 0.6)
    stock = signal.lfilter([1], [1, -0.5], spend)

    def model(spend, y):
        keep, half = sample("keep", dist.Beta(2, 2)), sample("half", dist.LogNormal(0.5, 1))
        stock = jax.lax.scan(lambda last, x: (keep * last + x,) * 2, 0.0, spend)[1]
        base, lift = normals("beta", 0, 200, 2)
        sigma = sample("sigma", dist.HalfNormal(20))
        sample("y", dist.Normal(base + lift * stock / (stock + half), sigma), obs=y)

    return Target(model, (spend, rng.normal(100 + 60 * stock / (stock + 3), 6)), "curved")


def tagged_birds():
    """Only the product of the last survival and the last sighting is identified."""

    def model(y):
        live1, live2, see1, see2 = sample("chance", dist.Uniform(jnp.zeros(4), 1).to_event(1))
        cells = jnp.stack([live1 * see1, live1 * (1 - see1) * live2 * see2])
        sample("first", dist.Multinomial(900, jnp.append(cells, 1 - cells.sum())), obs=y[:3])
        sample("second", dist.Binomial(800, live2 * see2), obs=y[3])

    return Target(model, (np.array([311, 84, 505, 247]),), "curved")


def subscriber_churn():
    def model(y):
        a, b = sample("shapes", dist.HalfCauchy(jnp.full(2, 5.0)).to_event(1))
        stay = (b + jnp.arange(4)) / (a + b + jnp.arange(4))
        sample("y", dist.Binomial(y[:-1], stay), obs=y[1:])

    return Target(model, (np.array([400, 301, 240, 196, 166]),), "skewed")


def weak_instrument():
    z, hidden, noise = np.random.default_rng(614).normal(size=(3, 150))
    x = 0.15 * z + hidden

    def model(z, x, y):
        pull, (effect, bias) = sample("pull", dist.Normal(0, 1)), normals("beta", 0, 3, 2)
        sigma = sample("sigma", dist.Exponential(jnp.ones(2)).to_event(1))
        sample("x", dist.Normal(pull * z, sigma[0]), obs=x)
        sample("y", dist.Normal(effect * x + bias * (x - pull * z), sigma[1]), obs=y)

    return Target(model, (z, x, 0.5 * x + 0.8 * hidden + 0.6 * noise), "funnel")


def partial_hazards():
    """Cox regression on age, pressure, treatment and a rare marker, latest time first."""
    rng = np.random.default_rng(615)
    X = np.hstack([rng.normal([62, 135], [9, 18], (70, 2)), rng.random((70, 2)) < [0.5, 0.08]])
    time = rng.exponential(np.exp(-X @ [0.04, 0.01, -0.6, 1]))

    def model(X, died):
        risk = X @ normals("beta", 0, 2.5, 4)
        factor("order", died * (risk - jax.lax.cumlogsumexp(risk)))

    return Target(model, (X[np.argsort(-time)], rng.random(70) < 0.6), WELL_BEHAVED)


def aftershocks():
    def model(days):
        rate, delay = sample("rate", dist.LogNormal(3, 2)), sample("delay", dist.Exponential(1))
        power = sample("power", dist.Uniform(1.01, 2))
        total = rate * (delay ** (1 - power) - (30 + delay) ** (1 - power)) / (power - 1)
        factor("times", jnp.log(rate * (days + delay) ** -power).sum() - total)

    return Target(model, (0.05 * (601 ** np.random.default_rng(616).random(60) - 1),), "skewed")


def product_adoption():
    """Bass's curve before its peak, in units sold."""

    def model(y):
        market = sample("market", dist.LogNormal(14, 1.5))
        p, q = sample("rates", dist.Beta(1, jnp.array([20.0, 2])).to_event(1))
        decay = jnp.exp(-(p + q) * jnp.arange(9))
        sold = market * jnp.diff((1 - decay) / (1 + q / p * decay))
        sample("y", dist.LogNormal(jnp.log(sold), sample("sigma", dist.HalfNormal(0.3))), obs=y)

    return Target(model, (1e3 * np.array([12, 15, 26, 33, 41, 66, 71, 98]),), "curved")


def interrupted_series():
    t, rng = np.arange(60), np.random.default_rng(618)
    X = np.column_stack([np.ones(60), t, t >= 36, np.maximum(t - 36, 0)])

    def model(X, y):
        rho, sigma = sample("rho", dist.Uniform(-1, 1)), sample("sigma", dist.HalfNormal(10))
        rest = y - X @ normals("beta", 0, 100, 4)
        factor("y", dist.Normal(rho * rest[:-1], sigma).log_prob(rest[1:]))

    y = X @ [80, 0.2, -8, -0.3] + signal.lfilter([2], [1, -0.85], rng.normal(size=60))
    return Target(model, (X, y), "funnel")


def repeated_counts():
    """An N-mixture, with each site's abundance summed out."""

    def model(y):
        mean, seen = sample("mean", dist.Gamma(2, 0.2)), sample("seen", dist.Beta(1, 1))
        present = y.max(0) + np.arange(120)[:, None]
        counted = dist.Binomial(present[:, None], seen).log_prob(y).sum(1)
        factor("y", jax.nn.logsumexp(dist.Poisson(mean).log_prob(present) + counted, 0))

    rng = np.random.default_rng(619)
    return Target(model, (rng.binomial(rng.poisson(6, 12), 0.35, (2, 12)),), "curved")


def yield_curve():
    def model(years, y):
        x, beta = years / sample("decay", dist.LogNormal(0.7, 1)), normals("beta", 0, 5, 3)
        curve = beta[0] - (beta[1] + beta[2]) * jnp.expm1(-x) / x - beta[2] * jnp.exp(-x)
        sample("y", dist.Normal(curve, sample("sigma", dist.HalfNormal(0.2))), obs=y)

    y = np.array([1.62, 1.83, 2.05, 2.61, 2.88, 3.41, 3.62, 3.93, 4.19, 4.33])
    return Target(model, (np.array([0.25, 0.5, 1, 2, 3, 5, 7, 10, 20, 30]), y), "curved")


TARGETS = makers_in(globals())
