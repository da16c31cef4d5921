"""Held-out targets that regress a response on predictors. See held_out_targets.py."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from held_out_truth import (
    POSITIVE,
    REAL,
    UNIT,
    WELL_BEHAVED,
    LinearGaussian,
    Site,
    binomial,
    by_importance,
    by_quadrature,
    cauchy,
    gamma,
    lognormal,
    normal,
    poisson,
    softplus,
)
from numpyro import factor, plate, sample
from problem import Problem
from scipy import special


def predictors(seed, rows, columns, correlation=0.3):
    """A generator, and a design whose first column is the intercept's."""
    rng = np.random.default_rng(seed)
    shared = correlation**0.5 * rng.normal(size=(rows, 1))
    X = shared + (1 - correlation) ** 0.5 * rng.normal(size=(rows, columns))
    X[:, 0] = 1
    return rng, X


def coefficients(X, sd, name="beta"):
    return sample(name, dist.Normal(0, sd).expand([X.shape[1]]).to_event(1))


def logistic_raw_units():
    rng, X = predictors(101, 200, 5)
    X = X * [1, 12, 4.5, 18, 1] + [0, 55, 27, 130, 0]
    X[:, 4] = X[:, 4] > 0.5
    y = rng.binomial(1, special.expit(X @ [-8, 0.05, 0.08, 0.015, 0.7]))

    def model(X, y):
        sample("y", dist.Bernoulli(logits=X @ coefficients(X, 10)), obs=y)

    def terms(beta):
        yield normal(beta, 0, 10)
        yield binomial(y, 1, beta @ X.T)

    return by_importance(terms, beta=Site(5)).problem(model, X, y)


def small_probit():
    rng, X = predictors(102, 35, 3)
    y = (rng.normal(size=35) < X @ [0.3, 0.9, -0.6]).astype(int)

    def model(X, y):
        sample("y", dist.Bernoulli(jax.scipy.special.ndtr(X @ coefficients(X, 1.5))), obs=y)

    def terms(beta):
        yield normal(beta, 0, 1.5)
        yield special.log_ndtr((2 * y - 1) * (beta @ X.T))

    return by_importance(terms, beta=Site(3)).problem(model, X, y)


def claim_rates():
    """Two factors and an exposure, with millions of policy years in 30 cells."""
    rng = np.random.default_rng(103)
    age, region = np.divmod(np.arange(30), 5)
    X = np.column_stack([np.ones(30), np.eye(6)[age, 1:], np.eye(5)[region, 1:]])
    exposure = rng.lognormal(11, 1, 30)
    y = rng.poisson(exposure * np.exp(X @ np.r_[-3, rng.normal(0, 0.3, 9)]))

    def model(X, exposure, y):
        sample("y", dist.Poisson(exposure * jnp.exp(X @ coefficients(X, 5))), obs=y)

    def terms(beta):
        yield normal(beta, 0, 5)
        yield poisson(y, beta @ X.T + np.log(exposure)) - poisson(y, np.log(y))

    start = np.linalg.lstsq(X, np.log(y / exposure))[0]
    return by_importance(terms, beta=Site(10, start=start)).problem(model, X, exposure, y)


def negative_binomial():
    rng, X = predictors(104, 70, 3)
    y = rng.poisson(rng.gamma(1.5, np.exp(X @ [1.5, 0.5, -0.3]) / 1.5))

    def model(X, y):
        mean = jnp.exp(X @ coefficients(X, 2.5))
        sample("y", dist.NegativeBinomial2(mean, sample("phi", dist.Exponential(0.5))), obs=y)

    def terms(beta, phi):
        yield from (normal(beta, 0, 2.5), -0.5 * phi)
        yield special.gammaln(y + phi) - special.gammaln(phi)
        yield binomial(y, y + phi, beta @ X.T - np.log(phi))

    return by_importance(terms, beta=Site(3), phi=POSITIVE).problem(model, X, y)


def gamma_costs():
    rng, X = predictors(105, 80, 4)
    y = rng.gamma(2, np.exp(X @ [7.5, 0.4, 0.2, 0]) / 2)

    def model(X, y):
        mean, shape = jnp.exp(X @ coefficients(X, 10)), sample("shape", dist.HalfCauchy(5))
        sample("y", dist.Gamma(shape, shape / mean), obs=y)

    def terms(beta, shape):
        yield from (normal(beta, 0, 10), cauchy(shape, 5))
        yield gamma(y, shape, shape * np.exp(-beta @ X.T))

    sites = {"beta": Site(4, start=[7, 0, 0, 0]), "shape": POSITIVE}
    return by_importance(terms, **sites).problem(model, X, y)


def proportions():
    rng, X = predictors(106, 32, 3)
    mean = special.expit(X @ [-1, 0.6, 0.2])
    y = rng.beta(15 * mean, 15 * (1 - mean))

    def model(X, y):
        mean = jax.nn.sigmoid(X @ coefficients(X, 2))
        sample("y", dist.BetaProportion(mean, sample("phi", dist.Gamma(2, 0.1))), obs=y)

    def terms(beta, phi):
        a = phi * special.expit(beta @ X.T)
        yield from (normal(beta, 0, 2), gamma(phi, 2, 0.1), len(y) * special.gammaln(phi))
        yield a * np.log(y) - special.gammaln(a)
        yield (phi - a) * np.log1p(-y) - special.gammaln(phi - a)

    return by_importance(terms, beta=Site(3), phi=POSITIVE).problem(model, X, y)


def robust_line():
    rng, X = predictors(107, 90, 2)
    y = X @ [2, 1.2] + 0.7 * rng.standard_t(3, 90)

    def model(X, y):
        nu, sigma = sample("nu", dist.Gamma(2, 0.1)), sample("sigma", dist.HalfNormal(3))
        sample("y", dist.StudentT(nu, X @ coefficients(X, 5), sigma), obs=y)

    def terms(beta, nu, sigma):
        yield from (normal(beta, 0, 5), gamma(nu, 2, 0.1), normal(sigma, 0, 3))
        yield -len(y) * (special.betaln(nu / 2, 0.5) + np.log(sigma * nu**0.5))
        yield -(nu + 1) / 2 * np.log1p(((y - beta @ X.T) / sigma) ** 2 / nu)

    return by_importance(terms, beta=Site(2), nu=POSITIVE, sigma=POSITIVE).problem(model, X, y)


def changing_noise():
    rng, X = predictors(108, 100, 3)
    y = rng.normal(X @ [1, 2, -1], np.exp(X @ [-0.5, 0.6, 0]))

    def model(X, y):
        spread = jnp.exp(X @ coefficients(X, 1, "spread"))
        sample("y", dist.Normal(X @ coefficients(X, 5), spread), obs=y)

    def terms(beta, spread):
        yield from (normal(beta, 0, 5), normal(spread, 0, 1))
        yield normal(y, beta @ X.T, np.exp(spread @ X.T))

    return by_importance(terms, beta=Site(3), spread=Site(3)).problem(model, X, y)


def collinear_predictors():
    rng, X = predictors(109, 300, 40, correlation=0.95)
    y = rng.normal(X @ rng.normal(0, 0.5, 40), 2)
    linear = LinearGaussian(X, y)

    def model(X, y):
        sigma = sample("sigma", dist.Exponential(0.5))
        sample("y", dist.Normal(X @ coefficients(X, 3), sigma), obs=y)

    def scales(sigma):
        return np.full((len(sigma), 40), 3.0), sigma

    def terms(sigma):
        yield from (-0.5 * sigma, linear.log_evidence(*scales(sigma)))

    cloud = by_quadrature(terms, sigma=POSITIVE.over(0, 1.5, 400))
    beta = linear.answer(cloud.weights, *scales(**cloud.values), np.eye(40))
    return cloud.problem(model, X, y, beta=beta)


def ordinal_ratings():
    rng, X = predictors(110, 100, 3)
    X = X[:, 1:]
    y = np.digitize(X @ [1.0, -0.5] + rng.logistic(size=100), [-2, -0.5, 0.4, 2])

    def model(X, y):
        ordered = dist.transforms.OrderedTransform()
        cuts = sample("cuts", dist.TransformedDistribution(dist.Normal(0, 2).expand([4]), ordered))
        sample("y", dist.OrderedLogistic(X @ coefficients(X, 2), cuts), obs=y)

    def cutpoints(steps):
        return np.cumsum(np.hstack([steps[:, :1], np.exp(steps[:, 1:])]), axis=1)

    def terms(beta, steps):
        edges = np.pad(cutpoints(steps), [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        eta = beta @ X.T
        yield from (normal(beta, 0, 2), normal(steps, 0, 2))
        yield np.log(special.expit(edges[:, y + 1] - eta) - special.expit(edges[:, y] - eta))

    cloud = by_importance(terms, beta=Site(2), steps=Site(4))
    beta, steps = cloud.values.values()
    answers = {"beta": cloud.answer(beta), "cuts": cloud.answer(cutpoints(steps))}
    return Problem(model, answers, (X, y), kind=WELL_BEHAVED)


def three_choices():
    """No class is the reference, so only the prior fixes the sum of the classes' weights."""
    rng, X = predictors(111, 75, 2)
    y = np.argmax(X @ [[0.5, 0, -0.5], [1, 0, -0.8]] + rng.gumbel(size=(75, 3)), axis=1)

    def model(X, y):
        weights = sample("weights", dist.Normal(0, 3).expand([2, 3]).to_event(2))
        with plate("row", len(y)):
            sample("y", dist.Categorical(logits=X @ weights), obs=y)

    def terms(weights):
        yield normal(weights, 0, 3)
        yield weights @ (X.T @ np.eye(3)[y]).ravel()
        yield -np.log(sum(np.exp(weights[:, k::3] @ X.T) for k in range(3)))

    return by_importance(terms, weights=Site(6)).problem(model, X, y)


def weibull_survival():
    rng, X = predictors(112, 90, 3)
    lifetime, follow_up = np.exp(X @ [3, 0.5, -0.3]) * rng.weibull(1.4, 90), rng.uniform(5, 40, 90)
    time, died = np.minimum(lifetime, follow_up), lifetime < follow_up

    def model(X, time, died):
        scale, shape = jnp.exp(X @ coefficients(X, 5)), sample("shape", dist.LogNormal(0, 1))
        sample("time", dist.Weibull(scale, shape).mask(died), obs=time)
        factor("censored", jnp.where(died, 0, -((time / scale) ** shape)))

    def terms(beta, shape):
        yield from (normal(beta, 0, 5), lognormal(shape, 0, 1), died.sum() * np.log(shape))
        yield poisson(died, shape * (np.log(time) - beta @ X.T))

    return by_importance(terms, beta=Site(3), shape=POSITIVE).problem(model, X, time, died)


def detection_limit():
    rng, X = predictors(113, 60, 3)
    y = rng.normal(X @ [0.3, 1, 0.5], 1.2)
    seen, hidden, y = X[y > 0], X[y <= 0], y[y > 0]

    def model(seen, hidden, y):
        beta, sigma = coefficients(seen, 5), sample("sigma", dist.HalfCauchy(2.5))
        sample("y", dist.Normal(seen @ beta, sigma), obs=y)
        factor("below", jax.scipy.stats.norm.logcdf(0, hidden @ beta, sigma))

    def terms(beta, sigma):
        yield from (normal(beta, 0, 5), cauchy(sigma, 2.5), normal(y, beta @ seen.T, sigma))
        yield special.log_ndtr(-beta @ hidden.T / sigma)

    return by_importance(terms, beta=Site(3), sigma=POSITIVE).problem(model, seen, hidden, y)


def zero_inflated_counts():
    rng, X = predictors(114, 120, 2)
    y = rng.poisson(np.exp(X @ [1.1, 0.4])) * (rng.random(120) > 0.3)

    def model(X, y):
        gate = sample("gate", dist.Beta(1, 1))
        sample("y", dist.ZeroInflatedPoisson(gate, jnp.exp(X @ coefficients(X, 2))), obs=y)

    def terms(beta, gate):
        yield normal(beta, 0, 2)
        yield np.log1p(-gate) + poisson(y[y > 0], beta @ X[y > 0].T)
        yield np.log(gate + (1 - gate) * np.exp(-np.exp(beta @ X[y == 0].T)))

    return by_importance(terms, beta=Site(2), gate=UNIT).problem(model, X, y)


def league_table():
    rng = np.random.default_rng(115)
    home, away = np.nonzero(1 - np.eye(10))
    X = np.eye(10)[home] - np.eye(10)[away]
    wins = rng.binomial(3, special.expit(0.3 + X @ rng.normal(size=10)))

    def model(home, away, wins):
        advantage = sample("advantage", dist.Normal(0, 1))
        with plate("team", 10):
            skill = sample("skill", dist.Normal(0, 1.5))
        sample("wins", dist.Binomial(3, logits=advantage + skill[home] - skill[away]), obs=wins)

    def terms(advantage, skill):
        yield from (normal(advantage, 0, 1), normal(skill, 0, 1.5))
        yield binomial(wins, 3, advantage + skill @ X.T)

    return by_importance(terms, advantage=REAL, skill=Site(10)).problem(model, home, away, wins)


def noisy_predictor():
    """Both the measurement error and the residual are well above zero, so there is no neck."""
    rng = np.random.default_rng(116)
    truth = rng.normal(size=50)
    measured, y = rng.normal(truth, 0.4), rng.normal(1 + 0.8 * truth, 1)

    def model(measured, y):
        a, b = sample("a", dist.Normal(0, 5)), sample("b", dist.Normal(0, 5))
        sigma = sample("sigma", dist.LogNormal(0, 0.5))
        with plate("row", len(y)):
            x = sample("x", dist.Normal(0, 1))
            sample("measured", dist.Normal(x, 0.4), obs=measured)
            sample("y", dist.Normal(a + b * x, sigma), obs=y)

    variance = 1 / (1 + 0.4**-2)

    def terms(a, b, sigma):
        yield from (normal(a, 0, 5), normal(b, 0, 5), lognormal(sigma, 0, 0.5))
        yield normal(y, a + b * measured * variance / 0.4**2, np.sqrt(sigma**2 + b**2 * variance))

    return by_importance(terms, a=REAL, b=REAL, sigma=POSITIVE).problem(model, measured, y)


def emax_response():
    dose = np.repeat([0.0, 5, 15, 50, 150, 400], 8)
    y = np.random.default_rng(117).normal(2 + 10 * dose / (30 + dose), 1.5)

    def model(dose, y):
        base, top = sample("base", dist.Normal(0, 10)), sample("top", dist.Normal(0, 20))
        ed50, sigma = sample("ed50", dist.LogNormal(3, 1.5)), sample("sigma", dist.HalfNormal(5))
        sample("y", dist.Normal(base + top * dose / (ed50 + dose), sigma), obs=y)

    def terms(base, top, ed50, sigma):
        yield from (normal(base, 0, 10), normal(top, 0, 20))
        yield from (lognormal(ed50, 3, 1.5), normal(sigma, 0, 5))
        yield normal(y, base + top * dose / (ed50 + dose), sigma)

    cloud = by_importance(terms, base=REAL, top=REAL, ed50=Site(low=0, start=3), sigma=POSITIVE)
    return cloud.problem(model, dose, y)


def growth_curve():
    day = np.linspace(0, 30, 25)
    y = np.random.default_rng(118).lognormal(np.log(800 * special.expit(0.35 * (day - 14))), 0.12)

    def model(day, y):
        size, rate = sample("size", dist.LogNormal(6, 1)), sample("rate", dist.HalfNormal(1))
        turn, sigma = sample("turn", dist.Normal(15, 10)), sample("sigma", dist.Exponential(2))
        sample(
            "y", dist.LogNormal(jnp.log(size / (1 + jnp.exp(rate * (turn - day)))), sigma), obs=y
        )

    def terms(size, rate, turn, sigma):
        yield from (lognormal(size, 6, 1), normal(rate, 0, 1), normal(turn, 15, 10), -2 * sigma)
        yield normal(np.log(y), np.log(size) - softplus(rate * (turn - day)), sigma)

    sites = {"size": Site(low=0, start=6), "rate": Site(low=0, start=-1), "turn": Site(start=15)}
    return by_importance(terms, **sites, sigma=POSITIVE).problem(model, day, y)


def learnt_lasso():
    rng, X = predictors(119, 40, 6, correlation=0.6)
    y = rng.normal(X @ [0, 1.2, 0, 0, -0.5, 0], 1)

    def model(X, y):
        width, sigma = sample("width", dist.Gamma(2, 5)), sample("sigma", dist.HalfNormal(2))
        beta = sample("beta", dist.Laplace(0, width).expand([6]).to_event(1))
        sample("y", dist.Normal(X @ beta, sigma), obs=y)

    def terms(beta, width, sigma):
        yield from (gamma(width, 2, 5), normal(sigma, 0, 2), -np.abs(beta) / width - np.log(width))
        yield normal(y, beta @ X.T, sigma)

    cloud = by_importance(terms, beta=Site(6, start=0.3), width=POSITIVE, sigma=POSITIVE)
    return cloud.problem(model, X, y, kind="kinked")


def upper_quantile():
    rng, X = predictors(120, 60, 2)
    y = X @ [3, 1] + rng.gamma(2, 1, 60)

    def model(X, y):
        scale = sample("scale", dist.HalfNormal(1))
        sample("y", dist.AsymmetricLaplaceQuantile(X @ coefficients(X, 10), scale, 0.9), obs=y)

    def terms(beta, scale):
        residual = y - beta @ X.T
        yield from (normal(beta, 0, 10), normal(scale, 0, 1))
        yield -residual * (0.9 - (residual < 0)) / scale - np.log(scale)

    return by_importance(terms, beta=Site(2), scale=POSITIVE).problem(model, X, y, kind="kinked")


def hockey_stick():
    rng = np.random.default_rng(121)
    x = rng.uniform(0, 10, 30)
    y = rng.normal(0.6 * np.maximum(x - 6, 0), 1)

    def model(x, y):
        knot, slope = sample("knot", dist.Uniform(0, 10)), sample("slope", dist.Normal(0, 1))
        sigma = sample("sigma", dist.HalfNormal(2))
        sample("y", dist.Normal(slope * jnp.maximum(x - knot, 0), sigma), obs=y)

    def terms(knot, slope, sigma):
        yield from (normal(slope, 0, 1), normal(sigma, 0, 2))
        yield normal(y, slope * np.maximum(x - knot, 0), sigma)

    cloud = by_importance(terms, knot=Site(low=0, high=10), slope=REAL, sigma=POSITIVE)
    return cloud.problem(model, x, y, kind="kinked")


def dose_threshold():
    """The likelihood is flat between the doses, and steps at each."""
    dose = np.arange(1.0, 8)
    y = np.random.default_rng(122).binomial(12, np.where(dose > 4.5, 0.45, 0.2))

    def model(dose, y):
        threshold = sample("threshold", dist.Normal(4, 1.5))
        low, high = sample("low", dist.Beta(2, 6)), sample("high", dist.Beta(3, 3))
        sample("y", dist.Binomial(12, jnp.where(dose > threshold, high, low)), obs=y)

    def terms(threshold, low, high):
        yield normal(threshold, 4, 1.5)
        yield from (np.log(low * (1 - low) ** 5), 2 * np.log(high * (1 - high)))
        yield binomial(y, 12, np.where(dose > threshold, special.logit(high), special.logit(low)))

    cloud = by_importance(terms, threshold=Site(start=4.2), low=UNIT, high=UNIT)
    return cloud.problem(model, dose, y, kind="jump")


def oral_dose():
    """Swapping absorption and elimination fits nearly as well, with another peak level."""
    time = np.array([0.5, 1, 2, 4, 6, 9, 12])

    def curve(xp, absorb, clear, level):
        return level * absorb * (xp.exp(-clear * time) - xp.exp(-absorb * time)) / (absorb - clear)

    y = np.random.default_rng(123).lognormal(np.log(curve(np, 1.2, 0.25, 3)), 0.15)

    def model(y):
        absorb = sample("absorb", dist.LogNormal(-0.5, 1))
        clear, level = (
            sample("clear", dist.LogNormal(-1, 1)),
            sample("level", dist.LogNormal(1.5, 1)),
        )
        sample("y", dist.LogNormal(jnp.log(curve(jnp, absorb, clear, level)), 0.15), obs=y)

    def terms(absorb, clear, level):
        yield from (lognormal(absorb, -0.5, 1), lognormal(clear, -1, 1), lognormal(level, 1.5, 1))
        # The same curve, as a convolution that is regular where the two rates meet.
        shape = time * np.exp(-clear * time) * special.exprel((clear - absorb) * time)
        yield normal(np.log(y), np.log(level * absorb * shape), 0.15)

    rate = POSITIVE.over(-2.2, 1.6, 170)
    cloud = by_quadrature(terms, absorb=rate, clear=rate, level=POSITIVE.over(0.2, 4, 130))
    return cloud.problem(model, y, kind="multimodal")


MAKERS = (
    logistic_raw_units,
    small_probit,
    claim_rates,
    negative_binomial,
    gamma_costs,
    proportions,
    robust_line,
    changing_noise,
    collinear_predictors,
    ordinal_ratings,
    three_choices,
    weibull_survival,
    detection_limit,
    zero_inflated_counts,
    league_table,
    noisy_predictor,
    emax_response,
    growth_curve,
    learnt_lasso,
    upper_quantile,
    hockey_stick,
    dose_threshold,
    oral_dose,
)
