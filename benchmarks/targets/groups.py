"""Model-written targets with effects whose scale is learnt."""

import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, plate, sample
from scipy import special

from benchmarks.target import WELL_BEHAVED, Target
from benchmarks.targets import makers_in


def effects(mean, sd, count, centred):
    with plate("group", count):
        if centred:
            return sample("effect", dist.Normal(mean, sd))
        return deterministic("effect", mean + sd * sample("z", dist.Normal(0, 1)))


def meta_analysis(seed, studies, spread, *, centred, kind):
    rng = np.random.default_rng(seed)
    error = rng.uniform(0.15, 0.45, studies)
    y = rng.normal(rng.normal(-0.3, spread, studies), error)

    def model(error, y):
        mu, tau = sample("mu", dist.Normal(0, 1)), sample("tau", dist.HalfNormal(0.5))
        sample("y", dist.Normal(effects(mu, tau, studies, centred), error), obs=y)

    return Target(model, (error, y), kind)


def weak_studies_noncentred():
    return meta_analysis(201, 12, 0.1, centred=False, kind=WELL_BEHAVED)


def weak_studies_centred():
    return meta_analysis(202, 6, 0.15, centred=True, kind="funnel")


def varied_studies_centred():
    return meta_analysis(203, 18, 0.3, centred=True, kind="funnel")


def varying_intercepts(seed, groups, rows, spread, *, centred, kind):
    rng = np.random.default_rng(seed)
    group = np.r_[np.arange(groups), rng.integers(groups, size=rows - groups)]
    x = rng.normal(size=rows)
    y = rng.normal(rng.normal(4, spread, groups)[group] + 0.5 * x, 1)

    def model(group, x, y):
        slope, mu = sample("slope", dist.Normal(0, 10)), sample("mu", dist.Normal(0, 10))
        tau, sigma = sample("tau", dist.HalfCauchy(2.5)), sample("sigma", dist.HalfCauchy(2.5))
        sample("y", dist.Normal(effects(mu, tau, groups, centred)[group] + slope * x, sigma), obs=y)

    return Target(model, (group, x, y), kind)


def many_strong_groups_centred():
    return varying_intercepts(204, 40, 320, 1.5, centred=True, kind=WELL_BEHAVED)


def strong_groups_noncentred():
    return varying_intercepts(205, 8, 240, 2, centred=False, kind="curved")


def four_groups_centred():
    return varying_intercepts(206, 4, 60, 2, centred=True, kind="heavy-tailed")


def hospitals(seed, count, patients, logit, *, centred, kind):
    rng = np.random.default_rng(seed)
    trials = rng.integers(patients // 2, 2 * patients, count)
    y = rng.binomial(trials, special.expit(rng.normal(logit, 0.3, count)))

    def model(trials, y):
        mu, tau = sample("mu", dist.Normal(0, 2)), sample("tau", dist.HalfNormal(0.7))
        sample("y", dist.Binomial(trials, logits=effects(mu, tau, count, centred)), obs=y)

    return Target(model, (trials, y), kind)


def small_wards_noncentred():
    return hospitals(207, 20, 10, -0.8, centred=False, kind=WELL_BEHAVED)


def rare_deaths_centred():
    return hospitals(208, 30, 15, -2.8, centred=True, kind="funnel")


def failure_rates():
    """Dozens of failures each pin the rates, and so keep their shape far from infinite."""
    rng = np.random.default_rng(209)
    hours = rng.uniform(20, 80, 14)
    y = rng.poisson(hours * rng.gamma(3, 0.4, 14))

    def model(hours, y):
        shape, rate = sample("shape", dist.Exponential(0.3)), sample("rate", dist.Gamma(1, 0.3))
        with plate("machine", len(y)):
            failures = sample("failures", dist.Gamma(shape, rate))
            sample("y", dist.Poisson(failures * hours), obs=y)

    return Target(model, (hours, y), WELL_BEHAVED)


def penalised_basis():
    """Well-measured bumps, under a prior that keeps their scale away from zero."""
    rng = np.random.default_rng(210)
    x = rng.uniform(0, 1, 150)
    basis = np.exp(-0.5 * ((x[:, None] - np.linspace(0, 1, 15)) / 0.06) ** 2)
    y = rng.normal(2 * np.sin(9 * x), 0.5)

    def model(basis, y):
        tau, sigma = sample("tau", dist.LogNormal(0, 0.7)), sample("sigma", dist.Exponential(1))
        sample("y", dist.Normal(basis @ effects(0, tau, 15, centred=True), sigma), obs=y)

    return Target(model, (basis, y), WELL_BEHAVED)


def local_level():
    rng = np.random.default_rng(211)
    y = rng.normal(np.cumsum(rng.normal(0, 0.2, 40)), 1)

    def model(y):
        precision = sample("precision", dist.Gamma(0.5, 0.005))
        level = sample("level", dist.GaussianRandomWalk(precision**-0.5, len(y)))
        sample("y", dist.Normal(level, 1), obs=y)

    return Target(model, (y,), "funnel")


def shrunk_means():
    """A non-centred horseshoe on six noisy means."""
    y = np.array([0.3, -0.8, 1.5, -2.4, 3.3, 6.0])

    def model(y):
        tau = sample("tau", dist.HalfCauchy(1))
        local = sample("local", dist.HalfCauchy(1).expand([6]).to_event(1))
        sample("y", dist.Normal(effects(0, tau * local, 6, centred=False), 1), obs=y)

    return Target(model, (y,), "shrinkage")


TARGETS = makers_in(globals())
