"""Held-out targets with effects whose scale is learnt. See held_out_targets.py."""

from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
from held_out_truth import (
    POSITIVE,
    REAL,
    WELL_BEHAVED,
    LinearGaussian,
    binomial,
    by_importance,
    by_quadrature,
    cauchy,
    gamma,
    lognormal,
    normal,
    part,
)
from numpyro import deterministic, plate, sample
from problem import logs_of
from scipy import special
from truth import Answer, midpoints, mixture_answer, weighted_answer


def effects(mean, sd, count, centred):
    with plate("group", count):
        if centred:
            return sample("effect", dist.Normal(mean, sd))
        return deterministic("effect", mean + sd * sample("z", dist.Normal(0, 1)))


def stacked(answers):
    return Answer(*map(np.hstack, zip(*answers, strict=True)))


def meta_analysis(seed, studies, spread, *, centred, kind):
    rng = np.random.default_rng(seed)
    error = rng.uniform(0.15, 0.45, studies)
    y = rng.normal(rng.normal(-0.3, spread, studies), error)
    readout = np.column_stack([np.ones(studies + 1), np.eye(studies + 1)[:, 1:]])
    linear = LinearGaussian(readout[1:] / error[:, None], y / error)

    def model(error, y):
        mu, tau = sample("mu", dist.Normal(0, 1)), sample("tau", dist.HalfNormal(0.5))
        sample("y", dist.Normal(effects(mu, tau, studies, centred), error), obs=y)

    def scales(tau):
        return np.hstack([np.ones_like(tau), tau.repeat(studies, 1)]), np.ones_like(tau)

    def terms(tau):
        yield from (normal(tau, 0, 0.5), linear.log_evidence(*scales(tau)))

    cloud = by_quadrature(terms, tau=POSITIVE.over(-16, 2, 900))
    found = linear.answer(cloud.weights, *scales(**cloud.values), readout)
    more = {"mu": part(found, 0), "effect": part(found, slice(1, None))}
    return cloud.problem(model, error, y, kind=kind, **more)


def weak_studies_noncentred():
    return meta_analysis(201, 12, 0.1, centred=False, kind=WELL_BEHAVED)


def weak_studies_centred():
    return meta_analysis(202, 6, 0.15, centred=True, kind="funnel")


def varied_studies_centred():
    return meta_analysis(203, 18, 0.3, centred=True, kind="funnel")


def varying_intercepts(seed, groups, rows, spread, tau_axis, *, centred, kind):
    rng = np.random.default_rng(seed)
    group = np.r_[np.arange(groups), rng.integers(groups, size=rows - groups)]
    x = rng.normal(size=rows)
    y = rng.normal(rng.normal(4, spread, groups)[group] + 0.5 * x, 1)
    linear = LinearGaussian(np.column_stack([x, np.ones(rows), np.eye(groups)[group]]), y)
    readout = np.eye(groups + 2)
    readout[2:, 1] = 1

    def model(group, x, y):
        slope, mu = sample("slope", dist.Normal(0, 10)), sample("mu", dist.Normal(0, 10))
        tau, sigma = sample("tau", dist.HalfCauchy(2.5)), sample("sigma", dist.HalfCauchy(2.5))
        sample("y", dist.Normal(effects(mu, tau, groups, centred)[group] + slope * x, sigma), obs=y)

    def scales(tau, sigma):
        return np.hstack([np.full((len(tau), 2), 10), tau.repeat(groups, 1)]), sigma

    def terms(tau, sigma):
        yield from (cauchy(tau, 2.5), cauchy(sigma, 2.5), linear.log_evidence(*scales(tau, sigma)))

    reach = 6 / np.sqrt(2 * (rows - groups))
    axes = {"tau": POSITIVE.over(*tau_axis), "sigma": POSITIVE.over(-reach, 1.3 * reach, 70)}
    cloud = by_quadrature(terms, **axes)
    found = linear.answer(cloud.weights, *scales(**cloud.values), readout)
    more = {"slope": part(found, 0), "mu": part(found, 1), "effect": part(found, slice(2, None))}
    return cloud.problem(model, group, x, y, kind=kind, **more)


def many_strong_groups_centred():
    return varying_intercepts(204, 40, 320, 1.5, (-0.5, 1.3, 80), centred=True, kind=WELL_BEHAVED)


def strong_groups_noncentred():
    return varying_intercepts(205, 8, 240, 2, (-1, 4, 110), centred=False, kind="curved")


def four_groups_centred():
    return varying_intercepts(206, 4, 60, 2, (-3, 6, 160), centred=True, kind="heavy-tailed")


def hospitals(seed, count, patients, logit, *, centred, kind):
    rng = np.random.default_rng(seed)
    trials = rng.integers(patients // 2, 2 * patients, count)
    y = rng.binomial(trials, special.expit(rng.normal(logit, 0.3, count)))
    z = midpoints(-6, 6, 48)

    def model(trials, y):
        mu, tau = sample("mu", dist.Normal(0, 2)), sample("tau", dist.HalfNormal(0.7))
        sample("y", dist.Binomial(trials, logits=effects(mu, tau, count, centred)), obs=y)

    def joint(j, effect):
        return binomial(y[j], trials[j], effect) - z**2 / 2

    def terms(mu, tau):
        yield from (normal(mu, 0, 2), normal(tau, 0, 0.7))
        yield from (special.logsumexp(joint(j, mu + tau * z), axis=1) for j in range(count))

    axes = {"mu": REAL.over(logit - 2.5, logit + 2, 180), "tau": POSITIVE.over(-13, 1.5, 130)}
    cloud = by_quadrature(terms, **axes)
    effect = cloud.values["mu"] + cloud.values["tau"] * z
    # The first few stand for the rest, which would take seconds to integrate.
    shares = (special.softmax(joint(j, effect), axis=1) * cloud.weights[:, None] for j in range(6))
    first = stacked(weighted_answer(share.ravel(), effect.ravel()) for share in shares)
    problem = cloud.problem(model, trials, y, kind=kind, effect=first)
    return replace(problem, derive=lambda x: problem.derive(x) | {"effect": x["effect"][..., :6]})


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

    def terms(shape, rate):
        yield from (-0.3 * shape, -0.3 * rate)
        yield special.gammaln(shape + y) - (shape + y) * np.log(rate + hours)
        yield len(y) * (shape * np.log(rate) - special.gammaln(shape))

    cloud = by_importance(terms, shape=POSITIVE, rate=POSITIVE)
    failures = rng.gamma(cloud.values["shape"] + y) / (cloud.values["rate"] + hours)
    problem = cloud.problem(model, hours, y, failures=cloud.answer(np.log(failures)))
    return replace(problem, derive=logs_of("shape", "rate", "failures"))


def penalised_basis():
    """Well-measured bumps, under a prior that keeps their scale away from zero."""
    rng = np.random.default_rng(210)
    x = rng.uniform(0, 1, 150)
    basis = np.exp(-0.5 * ((x[:, None] - np.linspace(0, 1, 15)) / 0.06) ** 2)
    y = rng.normal(2 * np.sin(9 * x), 0.5)
    linear = LinearGaussian(basis, y)

    def model(basis, y):
        tau, sigma = sample("tau", dist.LogNormal(0, 0.7)), sample("sigma", dist.Exponential(1))
        sample("y", dist.Normal(basis @ effects(0, tau, 15, centred=True), sigma), obs=y)

    def scales(tau, sigma):
        return tau.repeat(15, 1), sigma

    def terms(tau, sigma):
        yield from (lognormal(tau, 0, 0.7), -sigma, linear.log_evidence(*scales(tau, sigma)))

    cloud = by_quadrature(
        terms, tau=POSITIVE.over(-1.5, 1.5, 90), sigma=POSITIVE.over(-1.2, -0.2, 90)
    )
    effect = linear.answer(cloud.weights, *scales(**cloud.values), np.eye(15))
    return cloud.problem(model, basis, y, effect=effect)


def local_level():
    rng = np.random.default_rng(211)
    y = rng.normal(np.cumsum(rng.normal(0, 0.2, 40)), 1)
    sums = np.tri(40)
    linear = LinearGaussian(sums, y)

    def model(y):
        precision = sample("precision", dist.Gamma(0.5, 0.005))
        level = sample("level", dist.GaussianRandomWalk(precision**-0.5, len(y)))
        sample("y", dist.Normal(level, 1), obs=y)

    def scales(precision):
        return precision.repeat(40, 1) ** -0.5, np.ones_like(precision)

    def terms(precision):
        yield from (gamma(precision, 0.5, 0.005), linear.log_evidence(*scales(precision)))

    cloud = by_quadrature(terms, precision=POSITIVE.over(-3, 9, 300))
    level = linear.answer(cloud.weights, *scales(**cloud.values), sums)
    return cloud.problem(model, y, kind="funnel", level=level)


def shrunk_means():
    """A non-centred horseshoe on six noisy means."""
    y = np.array([0.3, -0.8, 1.5, -2.4, 3.3, 6.0])
    log_local = midpoints(-12, 14, 130)

    def model(y):
        tau = sample("tau", dist.HalfCauchy(1))
        local = sample("local", dist.HalfCauchy(1).expand([6]).to_event(1))
        sample("y", dist.Normal(effects(0, tau * local, 6, centred=False), 1), obs=y)

    def joint(value, tau):
        local = np.exp(log_local)
        return cauchy(local, 1) + log_local + normal(value, 0, np.hypot(1, tau * local))

    def terms(tau):
        yield cauchy(tau, 1)
        yield from (special.logsumexp(joint(value, tau), axis=1) for value in y)

    cloud = by_quadrature(terms, tau=POSITIVE.over(-7, 6, 160))
    tau = cloud.values["tau"]
    kept = special.expit(2 * (np.log(tau) + log_local)).ravel()
    shares = [special.softmax(joint(value, tau), axis=1) * cloud.weights[:, None] for value in y]
    effect = stacked(mixture_answer(shares[j].ravel(), kept * y[j], kept) for j in range(6))
    local = stacked(weighted_answer(share.sum(axis=0), log_local) for share in shares)
    problem = cloud.problem(model, y, kind="shrinkage", effect=effect, local=local)
    return replace(problem, derive=logs_of("tau", "local"))


MAKERS = (
    weak_studies_noncentred,
    weak_studies_centred,
    varied_studies_centred,
    many_strong_groups_centred,
    strong_groups_noncentred,
    four_groups_centred,
    small_wards_noncentred,
    rare_deaths_centred,
    failure_rates,
    penalised_basis,
    local_level,
    shrunk_means,
)
