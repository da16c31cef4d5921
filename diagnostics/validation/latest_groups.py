"""The latest held-out targets with effects whose scale is learnt. See held_out_targets.py."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from held_out_groups import stacked
from held_out_truth import (
    POSITIVE,
    REAL,
    SIGNED_UNIT,
    UNIT,
    WELL_BEHAVED,
    LinearGaussian,
    Site,
    by_stretched_grid,
    cauchy,
    gamma,
    lognormal,
    normal,
    part,
)
from numpyro import deterministic, plate, sample
from numpyro.contrib.control_flow import scan
from scipy import signal, special
from truth import midpoints, mixture_answer, weighted_answer

FEW = 3


def level(name, mean, sd, count, centred):
    with plate(f"{name}_plate", count):
        if centred:
            return sample(name, dist.Normal(mean, sd))
        return deterministic(name, mean + sd * sample(f"{name}_z", dist.Normal(0, 1)))


def near(scale):
    return Site(low=0, start=np.log(scale))


def columns(*blocks):
    """Prior SDs as `[point, coefficient]`, from pairs of an SD and how many share it."""
    points = max(np.size(sd) for sd, _ in blocks)
    return np.hstack([np.broadcast_to(sd, (points, count)) for sd, count in blocks])


def judging(cloud, model, args, kind, picks, **more):
    """A problem that judges only the `picks` of the sites that they name."""
    problem = cloud.problem(model, *args, kind=kind, **more)
    return replace(
        problem, derive=lambda x: problem.derive(x) | {k: x[k][..., i] for k, i in picks.items()}
    )


def mixed(model, args, kind, linear, scales, priors, readouts, cells, **sites):
    """Integrates Gaussian coefficients out. A readout of several rows is a site's first entries."""

    def terms(**values):
        yield from priors(**values)
        yield linear.log_evidence(*scales(**values))

    cloud = by_stretched_grid(terms, cells, **sites)
    rows = [np.atleast_2d(readout) for readout in readouts.values()]
    found = linear.answer(cloud.weights, *scales(**cloud.values), np.vstack(rows))
    ends = np.cumsum([0, *map(len, rows)])
    more = {name: part(found, slice(*ends[i : i + 2])) for i, name in enumerate(readouts)}
    picks = {name: slice(len(x)) for name, x in readouts.items() if x.ndim == 2}
    return judging(cloud, model, args, kind, picks, **more)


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

    def scales(tau, omega, sigma):
        return columns((5, 1), (tau, items), (omega, raters)), sigma

    def priors(tau, omega, sigma):
        return normal(tau, 0, 1), normal(omega, 0, 1), -sigma

    unit = np.eye(design.shape[1])
    readouts = {"mu": unit[0], "effect": unit[1:3], "second": unit[1 + items :][:2]}
    sites = dict.fromkeys(["tau", "omega", "sigma"], POSITIVE)
    linear = LinearGaussian(design, y)
    return mixed(model, (item, rater, y), kind, linear, scales, priors, readouts, 34, **sites)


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

    def scales(tau, omega):
        return columns((2, 1), (tau, papers), (omega, studies)), np.ones_like(tau)

    def priors(tau, omega):
        return cauchy(tau, 0.5), cauchy(omega, 0.5)

    unit = np.eye(design.shape[1])
    readouts = {"mu": unit[0], "effect": unit[0] + unit[1 : 1 + FEW], "second": design[:FEW]}
    linear, sites = (
        LinearGaussian(design / error[:, None], y / error),
        dict.fromkeys(["tau", "omega"], near(0.3)),
    )
    return mixed(model, (paper, error, y), kind, linear, scales, priors, readouts, 70, **sites)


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

    def scales(tau, omega, sigma):
        return columns((500, 1), (50, 1), (tau, people), (omega, people)), sigma

    def priors(tau, omega, sigma):
        return lognormal(tau, 3.5, 0.5), lognormal(omega, 1, 1), normal(sigma, 0, 50)

    unit = np.eye(design.shape[1])
    readouts = {"mu": unit[0], "slope": unit[1], "effect": unit[0] + unit[2:4]}
    readouts["second"] = unit[1] + unit[2 + people :][:2]
    sites = {"tau": near(40), "omega": near(5), "sigma": near(20)}
    linear = LinearGaussian(design, y)
    return mixed(model, (person, day, y), kind, linear, scales, priors, readouts, 28, **sites)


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

    def scales(tau, sigma):
        return columns((100, 3), (tau, 30)), sigma

    def priors(tau, sigma):
        yield np.where(np.maximum(tau, sigma) < 100, 0, -np.inf)

    readouts = {"a": unit[0], "b": unit[1], "c": unit[2], "effect": means[:FEW]}
    args, linear = (county, soil, floor, y), LinearGaussian(design, y)
    sites = {"tau": near(0.2), "sigma": POSITIVE}
    return mixed(model, args, "funnel", linear, scales, priors, readouts, 70, **sites)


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

    def scales(tau):
        return columns((100, 3), (tau, 22)), np.ones_like(tau)

    def priors(tau):
        yield -2 * tau

    linear = LinearGaussian(design / error[:, None], y / error)
    readouts = {"beta": np.eye(25)[:3], "effect": design[:FEW]}
    args = (X, error, y)
    return mixed(model, args, WELL_BEHAVED, linear, scales, priors, readouts, 300, tau=near(0.2))


def one_way(group, y):
    design = np.column_stack([np.ones(len(y)), np.eye(group.max() + 1)[group]])
    unit = np.eye(design.shape[1])
    return LinearGaussian(design, y), {"mu": unit[0], "effect": unit[0] + unit[1 : 1 + FEW]}


def three_sites_noncentred():
    group = np.repeat([0, 1, 2], [60, 25, 5])
    y = np.random.default_rng(409).normal(np.array([1.0, 1.6, 0.7])[group], 1)

    def model(group, y):
        mu = sample("mu", dist.Normal(0, 3))
        tau, sigma = sample("tau", dist.HalfCauchy(5)), sample("sigma", dist.HalfCauchy(5))
        sample("y", dist.Normal(level("effect", mu, tau, 3, centred=False)[group], sigma), obs=y)

    def scales(tau, sigma):
        return columns((3, 1), (tau, 3)), sigma

    def priors(tau, sigma):
        return cauchy(tau, 5), cauchy(sigma, 5)

    linear, readouts = one_way(group, y)
    sites = {"tau": POSITIVE, "sigma": POSITIVE}
    return mixed(model, (group, y), "funnel", linear, scales, priors, readouts, 100, **sites)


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

    def scales(between, within):
        return columns((1e4, 1), (between**0.5, 8)), within**0.5

    def priors(between, within):
        return (-1.001 * np.log(x) - 0.001 / x for x in (between, within))

    linear, readouts = one_way(group, y)
    sites = {"between": near(600), "within": near(2500)}
    return mixed(model, (group, y), "funnel", linear, scales, priors, readouts, 140, **sites)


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

    def scales(tau, sigma):
        return columns((2, 1), (tau, 30)), sigma

    def priors(tau, sigma):
        return gamma(tau, 2, 5), normal(sigma, 0, 2)

    readouts, sites = {"first": np.eye(31)[0], "slope": path}, {"tau": near(0.2), "sigma": POSITIVE}
    args, linear = (quarter, x, y), LinearGaussian(design, y)
    return mixed(model, args, "curved", linear, scales, priors, readouts, 60, **sites)


def latent_process(model, args, kind, y, noise, covariance, priors, **sites):
    """y ~ N(f, noise), with f ~ N(0, covariance) integrated out. Judges f's ends and middle."""
    picks = np.array([0, len(y) // 2, len(y) - 1])

    def total(values):
        return covariance(**{k: x[..., None] for k, x in values.items()}) + noise**2 * np.eye(
            len(y)
        )

    def terms(**values):
        matrix = total(values)
        yield from priors(**values)
        yield -(np.linalg.solve(matrix, y) @ y + np.linalg.slogdet(matrix)[1]) / 2

    cloud = by_stretched_grid(terms, 70, **sites)
    gain = noise**2 * np.linalg.inv(total(cloud.values))
    means, variances = y - gain @ y, noise**2 * (1 - np.diagonal(gain, axis1=1, axis2=2))
    f = mixture_answer(cloud.weights, means[:, picks], variances[:, picks])
    return judging(cloud, model, args, kind, {"f": picks}, f=f)


def latent_ar_scanned():
    rng = np.random.default_rng(412)
    y = rng.normal(signal.lfilter([0.5], [1, -0.8], rng.normal(size=36)), 0.6)
    time = np.arange(36)

    def model(y):
        rho, tau = sample("rho", dist.Uniform(-1, 1)), sample("tau", dist.LogNormal(-1, 1))

        def step(last, _):
            state = sample("f", dist.Normal(rho * last, tau))
            return state, state

        _, f = scan(step, jnp.zeros(()), None, length=len(y))
        sample("y", dist.Normal(f, 0.6), obs=y)

    def covariance(rho, tau):
        powers = rho[:, 0] ** time
        variances = np.cumsum(powers**2, axis=1)[:, np.minimum.outer(time, time)]
        return tau**2 * variances * powers[:, np.abs(time[:, None] - time)]

    def priors(rho, tau):
        yield lognormal(tau, -1, 1)

    sites = {"rho": SIGNED_UNIT, "tau": POSITIVE}
    return latent_process(model, (y,), "funnel", y, 0.6, covariance, priors, **sites)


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

    def covariance(length, height):
        return height**2 * (1 + gaps / length) * np.exp(-gaps / length) + 1e-6 * np.eye(20)

    def priors(length, height):
        return -6 * np.log(length) - 8 / length, lognormal(height, 0, 0.7)

    sites = {"length": POSITIVE, "height": POSITIVE}
    return latent_process(model, (gaps, y), "curved", y, 0.5, covariance, priors, **sites)


def conditional_answer(cloud, axis, log_density):
    """Mixes a conditional density, `[point, cell]` on an even `axis`, over the points."""
    shares = cloud.weights @ special.softmax(log_density, axis=1)
    if shares[[0, -1]].sum() > 1e-6:
        raise ValueError("The conditional density reaches the end of its axis.")
    return weighted_answer(shares, axis)


def batting_averages():
    rng = np.random.default_rng(414)
    trials = rng.integers(20, 300, 25)
    y = rng.binomial(trials, rng.beta(27, 73, 25))

    def model(trials, y):
        mean, size = sample("mean", dist.Beta(1, 1)), sample("size", dist.LogNormal(4, 1.5))
        with plate("player", len(y)):
            skill = sample("skill", dist.Beta(mean * size, (1 - mean) * size))
            sample("y", dist.Binomial(trials, skill), obs=y)

    def terms(mean, size):
        a, b = mean * size, (1 - mean) * size
        yield lognormal(size, 4, 1.5)
        yield special.betaln(a + y, b + trials - y) - special.betaln(a, b)

    cloud = by_stretched_grid(terms, 60, mean=UNIT, size=near(100))
    (mean, size), p = cloud.values.values(), midpoints(0, 1, 1000)
    a, b = mean * size + y, (1 - mean) * size + trials - y
    logs = ((a[:, [j]] - 1) * np.log(p) + (b[:, [j]] - 1) * np.log1p(-p) for j in range(FEW))
    skill = stacked(conditional_answer(cloud, p, log) for log in logs)
    return judging(cloud, model, (trials, y), "funnel", {"skill": slice(FEW)}, skill=skill)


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

    def terms(base, shape):
        yield from (normal(base, 0, 1), gamma(shape, 2, 0.1))
        yield y * base + shape * np.log(shape) - special.gammaln(shape)
        yield special.gammaln(shape + y) - (shape + y) * np.log(shape + expected * np.exp(base))

    cloud = by_stretched_grid(terms, 60, base=REAL, shape=near(6))
    (base, shape), r = cloud.values.values(), midpoints(-9, 3, 800)
    rate = shape + expected * np.exp(base)
    logs = ((shape + y[j]) * r - rate[:, [j]] * np.exp(r) for j in range(FEW))
    risk = stacked(conditional_answer(cloud, r, log) for log in logs)
    problem = cloud.problem(model, expected, y, kind="funnel", risk=risk)
    return replace(
        problem, derive=lambda x: problem.derive(x) | {"risk": np.log(x["risk"][..., :FEW])}
    )


def outlying_laboratory():
    """Student t effects, which are Gaussian given a Gamma weight on each precision."""
    rng = np.random.default_rng(416)
    error = rng.uniform(0.2, 0.5, 12)
    y = rng.normal(np.r_[2.5, 0.4 * rng.standard_t(4, 11)], error)
    log_weight = midpoints(-14, 3.5, 35)

    def model(error, y):
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(1))
        with plate("laboratory", len(y)):
            sample("y", dist.Normal(sample("bias", dist.StudentT(4, mu, tau)), error), obs=y)

    def joint(j, mu, tau):
        sd = np.sqrt(tau**2 * np.exp(-log_weight) + error[j] ** 2)
        return 2 * log_weight - 2 * np.exp(log_weight) + normal(y[j], mu, sd)

    def terms(mu, tau):
        yield from (normal(mu, 0, 5), normal(tau, 0, 1))
        yield from (special.logsumexp(joint(j, mu, tau), axis=1) for j in range(len(y)))

    cloud = by_stretched_grid(terms, 70, mu=REAL, tau=POSITIVE)
    mu, tau = cloud.values.values()

    def answer(j):
        shares = special.softmax(joint(j, mu, tau), axis=1) * cloud.weights[:, None]
        kept = special.expit(2 * np.log(tau / error[j]) - log_weight)
        parts = shares, mu + kept * (y[j] - mu), kept * error[j] ** 2
        return mixture_answer(*map(np.ravel, parts))

    bias = stacked(map(answer, range(FEW)))
    return judging(cloud, model, (error, y), "funnel", {"bias": slice(FEW)}, bias=bias)


MAKERS = (
    crossed_raters_centred,
    crossed_raters_noncentred,
    nested_studies_centred,
    nested_studies_noncentred,
    varying_slopes_centred,
    equal_slopes_noncentred,
    unbalanced_counties,
    meta_regression,
    three_sites_noncentred,
    batch_yields,
    drifting_coefficient,
    latent_ar_scanned,
    latent_matern,
    batting_averages,
    district_risks,
    outlying_laboratory,
)
