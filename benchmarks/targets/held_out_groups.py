"""Held-out hierarchies, model-written without sight of the verdict's thresholds.

Do not tune on them: after a threshold changes, only fresh targets give a held-out figure.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, plate, sample
from numpyro.contrib.control_flow import scan
from scipy import signal

from benchmarks.target import WELL_BEHAVED, Target
from benchmarks.targets import makers_in


def level(name, mean, sd, count, centred):
    with plate(f"{name}_plate", count):
        if centred:
            return sample(name, dist.Normal(mean, sd))
        return deterministic(name, mean + sd * sample(f"{name}_z", dist.Normal(0, 1)))


def crossed(seed, items, raters, repeats, spreads, *, centred, kind):
    rng = np.random.default_rng(seed)
    item, rater = np.divmod(np.arange(items * raters).repeat(repeats), raters)
    design = np.column_stack([np.ones(len(item)), np.eye(items)[item], np.eye(raters)[rater]])
    y = rng.normal(design @ np.r_[3, rng.normal(0, np.repeat(spreads, [items, raters]))], 1)

    def model(item, rater, y):
        mu, sigma = sample("mu", dist.Normal(0, 5)), sample("sigma", dist.Exponential(1))
        tau, omega = sample("tau", dist.HalfNormal(1)), sample("omega", dist.HalfNormal(1))
        quality = level("effect", 0, tau, items, centred)
        lenience = level("second", 0, omega, raters, centred)
        sample("y", dist.Normal(mu + quality[item] + lenience[rater], sigma), obs=y)

    return Target(model, (item, rater, y), kind)


def crossed_raters_centred():
    return crossed(401, 8, 4, 1, [0.3, 0.3], centred=True, kind="funnel")


def crossed_raters_noncentred():
    return crossed(402, 7, 5, 1, [0.3, 0.2], centred=False, kind=WELL_BEHAVED)


def nested(seed, papers, studies, spreads, *, centred, kind):
    """Studies within papers, each with a known standard error."""
    rng = np.random.default_rng(seed)
    paper = np.r_[np.arange(papers), rng.integers(papers, size=studies - papers)]
    error = rng.uniform(0.1, 0.3, studies)
    design = np.column_stack([np.ones(studies), np.eye(papers)[paper], np.eye(studies)])
    y = rng.normal(design @ np.r_[0.4, rng.normal(0, np.repeat(spreads, [papers, studies]))], error)

    def model(paper, error, y):
        mu = sample("mu", dist.Normal(0, 2))
        tau, omega = sample("tau", dist.HalfCauchy(0.5)), sample("omega", dist.HalfCauchy(0.5))
        upper = level("effect", mu, tau, papers, centred)
        lower = level("second", upper[paper], omega, studies, centred)
        sample("y", dist.Normal(lower, error), obs=y)

    return Target(model, (paper, error, y), kind)


def nested_studies_centred():
    return nested(403, 8, 24, [0.1, 0.1], centred=True, kind="funnel")


def nested_studies_noncentred():
    return nested(404, 10, 30, [0.05, 0.5], centred=False, kind="curved")


def reaction_times(seed, people, slope_spread, *, centred, kind):
    """Varying intercepts and slopes, in milliseconds."""
    rng = np.random.default_rng(seed)
    person, day = np.divmod(np.arange(10 * people), 10)
    own = np.eye(people)[person]
    design = np.column_stack([np.ones(len(day)), day, own, own * day[:, None]])
    y = rng.normal(
        design @ np.r_[250, 10, rng.normal(0, np.repeat([40, slope_spread], people))], 20
    )

    def model(person, day, y):
        mu, slope = sample("mu", dist.Normal(0, 500)), sample("slope", dist.Normal(0, 50))
        tau, omega = sample("tau", dist.LogNormal(3.5, 0.5)), sample("omega", dist.LogNormal(1, 1))
        sigma = sample("sigma", dist.HalfNormal(50))
        first = level("effect", mu, tau, people, centred)
        daily = level("second", slope, omega, people, centred)
        sample("y", dist.Normal(first[person] + daily[person] * day, sigma), obs=y)

    return Target(model, (person, day, y), kind)


def varying_slopes_centred():
    return reaction_times(405, 9, 12, centred=True, kind=WELL_BEHAVED)


def equal_slopes_noncentred():
    return reaction_times(406, 7, 0, centred=False, kind="curved")


def unbalanced_counties():
    """A predictor at each level, many counties with one house, and flat priors on the scales."""
    rng = np.random.default_rng(407)
    county = np.r_[np.arange(30), rng.choice(30, 130, p=rng.dirichlet(np.full(30, 0.3)))]
    soil, floor = rng.normal(0, 0.4, 30), rng.binomial(1, 0.2, 160)
    means = np.column_stack([np.ones(30), soil, np.zeros(30), np.eye(30)])
    unit = np.eye(33)
    design = means[county] + floor[:, None] * unit[2]
    y = rng.normal(design @ np.r_[1.4, 0.7, -0.6, rng.normal(0, 0.15, 30)], 0.75)

    def model(county, soil, floor, y):
        a, b, c = (sample(name, dist.Normal(0, 100)) for name in "abc")
        tau, sigma = sample("tau", dist.Uniform(0, 100)), sample("sigma", dist.Uniform(0, 100))
        mean = level("effect", a + b * soil, tau, 30, centred=True)[county] + c * floor
        sample("y", dist.Normal(mean, sigma), obs=y)

    return Target(model, (county, soil, floor, y), "funnel")


def meta_regression():
    """The moderators are a latitude and a calendar year, as they came."""
    rng = np.random.default_rng(408)
    X = np.column_stack([np.ones(22), rng.uniform(10, 55, 22), rng.integers(1950, 2010, 22)])
    error, design = rng.uniform(0.08, 0.5, 22), np.hstack([X, np.eye(22)])
    y = rng.normal(design @ np.r_[-4, -0.03, 0.002, rng.normal(0, 0.15, 22)], error)

    def model(X, error, y):
        beta = sample("beta", dist.Normal(0, 100).expand([3]).to_event(1))
        tau = sample("tau", dist.Exponential(2))
        sample("y", dist.Normal(level("effect", X @ beta, tau, 22, centred=False), error), obs=y)

    return Target(model, (X, error, y), WELL_BEHAVED)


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


def drifting_coefficient():
    """A slope that walks from quarter to quarter, as a cumulative sum of standard steps."""
    rng = np.random.default_rng(411)
    quarter, x = np.arange(30).repeat(3), rng.normal(size=90)
    path = np.column_stack([np.ones(30), np.tri(30)])
    design = path[quarter] * x[:, None]
    y = rng.normal(design @ np.r_[1, rng.normal(0, 0.2, 30)], 0.8)

    def model(quarter, x, y):
        first, tau = sample("first", dist.Normal(0, 2)), sample("tau", dist.Gamma(2, 5))
        slope = deterministic("slope", first + jnp.cumsum(level("step", 0, tau, 30, centred=False)))
        sample("y", dist.Normal(slope[quarter] * x, sample("sigma", dist.HalfNormal(2))), obs=y)

    return Target(model, (quarter, x, y), "curved")


def latent_ar_scanned():
    rng = np.random.default_rng(412)
    y = rng.normal(signal.lfilter([0.5], [1, -0.8], rng.normal(size=36)), 0.6)

    def model(y):
        rho, tau = sample("rho", dist.Uniform(-1, 1)), sample("tau", dist.LogNormal(-1, 1))

        def step(last, _):
            state = sample("f", dist.Normal(rho * last, tau))
            return state, state

        _, f = scan(step, jnp.zeros(()), None, length=len(y))
        sample("y", dist.Normal(f, 0.6), obs=y)

    return Target(model, (y,), "funnel")


def latent_matern():
    """A whitened Gaussian process over places on a map."""
    rng = np.random.default_rng(413)
    place = rng.uniform(0, 5, (20, 2))
    gaps = 3**0.5 * np.linalg.norm(place[:, None] - place, axis=2)
    y = rng.normal(np.sin(place[:, 0]) + np.cos(place[:, 1]), 0.5)

    def model(gaps, y):
        length = sample("length", dist.InverseGamma(5, 8))
        height = sample("height", dist.LogNormal(0, 0.7))
        kernel = height**2 * (1 + gaps / length) * jnp.exp(-gaps / length) + 1e-6 * jnp.eye(20)
        white = sample("white", dist.Normal(0, 1).expand([20]).to_event(1))
        sample(
            "y", dist.Normal(deterministic("f", jnp.linalg.cholesky(kernel) @ white), 0.5), obs=y
        )

    return Target(model, (gaps, y), "curved")


def batting_averages():
    rng = np.random.default_rng(414)
    trials = rng.integers(20, 300, 25)
    y = rng.binomial(trials, rng.beta(27, 73, 25))

    def model(trials, y):
        mean, size = sample("mean", dist.Beta(1, 1)), sample("size", dist.LogNormal(4, 1.5))
        with plate("player", len(y)):
            skill = sample("skill", dist.Beta(mean * size, (1 - mean) * size))
            sample("y", dist.Binomial(trials, skill), obs=y)

    return Target(model, (trials, y), "funnel")


def district_risks():
    """Relative risks about one, from a few cases in each district."""
    rng = np.random.default_rng(415)
    expected = rng.lognormal(1.2, 0.7, 45)
    y = rng.poisson(expected * rng.gamma(6, 1 / 6, 45))

    def model(expected, y):
        base, shape = sample("base", dist.Normal(0, 1)), sample("shape", dist.Gamma(2, 0.1))
        with plate("district", len(y)):
            risk = sample("risk", dist.Gamma(shape, shape))
            sample("y", dist.Poisson(expected * jnp.exp(base) * risk), obs=y)

    return Target(model, (expected, y), "funnel")


def outlying_laboratory():
    """Student t effects."""
    rng = np.random.default_rng(416)
    error = rng.uniform(0.2, 0.5, 12)
    y = rng.normal(np.r_[2.5, 0.4 * rng.standard_t(4, 11)], error)

    def model(error, y):
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(1))
        with plate("laboratory", len(y)):
            sample("y", dist.Normal(sample("bias", dist.StudentT(4, mu, tau)), error), obs=y)

    return Target(model, (error, y), "funnel")


TARGETS = makers_in(globals())
