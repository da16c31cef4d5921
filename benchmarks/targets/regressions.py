"""Model-written targets that regress a response on predictors."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import factor, plate, sample
from scipy import special

from benchmarks.target import WELL_BEHAVED, Target
from benchmarks.targets import makers_in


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

    return Target(model, (X, y), WELL_BEHAVED)


def small_probit():
    rng, X = predictors(102, 35, 3)
    y = (rng.normal(size=35) < X @ [0.3, 0.9, -0.6]).astype(int)

    def model(X, y):
        sample("y", dist.Bernoulli(jax.scipy.special.ndtr(X @ coefficients(X, 1.5))), obs=y)

    return Target(model, (X, y), WELL_BEHAVED)


def claim_rates():
    """Two factors and an exposure, with millions of policy years in 30 cells."""
    rng = np.random.default_rng(103)
    age, region = np.divmod(np.arange(30), 5)
    X = np.column_stack([np.ones(30), np.eye(6)[age, 1:], np.eye(5)[region, 1:]])
    exposure = rng.lognormal(11, 1, 30)
    y = rng.poisson(exposure * np.exp(X @ np.r_[-3, rng.normal(0, 0.3, 9)]))

    def model(X, exposure, y):
        sample("y", dist.Poisson(exposure * jnp.exp(X @ coefficients(X, 5))), obs=y)

    return Target(model, (X, exposure, y), WELL_BEHAVED)


def negative_binomial():
    rng, X = predictors(104, 70, 3)
    y = rng.poisson(rng.gamma(1.5, np.exp(X @ [1.5, 0.5, -0.3]) / 1.5))

    def model(X, y):
        mean = jnp.exp(X @ coefficients(X, 2.5))
        sample("y", dist.NegativeBinomial2(mean, sample("phi", dist.Exponential(0.5))), obs=y)

    return Target(model, (X, y), WELL_BEHAVED)


def gamma_costs():
    rng, X = predictors(105, 80, 4)
    y = rng.gamma(2, np.exp(X @ [7.5, 0.4, 0.2, 0]) / 2)

    def model(X, y):
        mean, shape = jnp.exp(X @ coefficients(X, 10)), sample("shape", dist.HalfCauchy(5))
        sample("y", dist.Gamma(shape, shape / mean), obs=y)

    return Target(model, (X, y), WELL_BEHAVED)


def proportions():
    rng, X = predictors(106, 32, 3)
    mean = special.expit(X @ [-1, 0.6, 0.2])
    y = rng.beta(15 * mean, 15 * (1 - mean))

    def model(X, y):
        mean = jax.nn.sigmoid(X @ coefficients(X, 2))
        sample("y", dist.BetaProportion(mean, sample("phi", dist.Gamma(2, 0.1))), obs=y)

    return Target(model, (X, y), WELL_BEHAVED)


def robust_line():
    rng, X = predictors(107, 90, 2)
    y = X @ [2, 1.2] + 0.7 * rng.standard_t(3, 90)

    def model(X, y):
        nu, sigma = sample("nu", dist.Gamma(2, 0.1)), sample("sigma", dist.HalfNormal(3))
        sample("y", dist.StudentT(nu, X @ coefficients(X, 5), sigma), obs=y)

    return Target(model, (X, y), WELL_BEHAVED)


def changing_noise():
    rng, X = predictors(108, 100, 3)
    y = rng.normal(X @ [1, 2, -1], np.exp(X @ [-0.5, 0.6, 0]))

    def model(X, y):
        spread = jnp.exp(X @ coefficients(X, 1, "spread"))
        sample("y", dist.Normal(X @ coefficients(X, 5), spread), obs=y)

    return Target(model, (X, y), WELL_BEHAVED)


def collinear_predictors():
    rng, X = predictors(109, 300, 40, correlation=0.95)
    y = rng.normal(X @ rng.normal(0, 0.5, 40), 2)

    def model(X, y):
        sigma = sample("sigma", dist.Exponential(0.5))
        sample("y", dist.Normal(X @ coefficients(X, 3), sigma), obs=y)

    return Target(model, (X, y), WELL_BEHAVED)


def ordinal_ratings():
    rng, X = predictors(110, 100, 3)
    X = X[:, 1:]
    y = np.digitize(X @ [1.0, -0.5] + rng.logistic(size=100), [-2, -0.5, 0.4, 2])

    def model(X, y):
        ordered = dist.transforms.OrderedTransform()
        cuts = sample("cuts", dist.TransformedDistribution(dist.Normal(0, 2).expand([4]), ordered))
        sample("y", dist.OrderedLogistic(X @ coefficients(X, 2), cuts), obs=y)

    return Target(model, (X, y), WELL_BEHAVED)


def three_choices():
    """No class is the reference, so only the prior fixes the sum of the classes' weights."""
    rng, X = predictors(111, 75, 2)
    y = np.argmax(X @ [[0.5, 0, -0.5], [1, 0, -0.8]] + rng.gumbel(size=(75, 3)), axis=1)

    def model(X, y):
        weights = sample("weights", dist.Normal(0, 3).expand([2, 3]).to_event(2))
        with plate("row", len(y)):
            sample("y", dist.Categorical(logits=X @ weights), obs=y)

    return Target(model, (X, y), WELL_BEHAVED)


def weibull_survival():
    rng, X = predictors(112, 90, 3)
    lifetime, follow_up = np.exp(X @ [3, 0.5, -0.3]) * rng.weibull(1.4, 90), rng.uniform(5, 40, 90)
    time, died = np.minimum(lifetime, follow_up), lifetime < follow_up

    def model(X, time, died):
        scale, shape = jnp.exp(X @ coefficients(X, 5)), sample("shape", dist.LogNormal(0, 1))
        sample("time", dist.Weibull(scale, shape).mask(died), obs=time)
        factor("censored", jnp.where(died, 0, -((time / scale) ** shape)))

    return Target(model, (X, time, died), WELL_BEHAVED)


def detection_limit():
    rng, X = predictors(113, 60, 3)
    y = rng.normal(X @ [0.3, 1, 0.5], 1.2)
    seen, hidden, y = X[y > 0], X[y <= 0], y[y > 0]

    def model(seen, hidden, y):
        beta, sigma = coefficients(seen, 5), sample("sigma", dist.HalfCauchy(2.5))
        sample("y", dist.Normal(seen @ beta, sigma), obs=y)
        factor("below", jax.scipy.stats.norm.logcdf(0, hidden @ beta, sigma))

    return Target(model, (seen, hidden, y), WELL_BEHAVED)


def zero_inflated_counts():
    rng, X = predictors(114, 120, 2)
    y = rng.poisson(np.exp(X @ [1.1, 0.4])) * (rng.random(120) > 0.3)

    def model(X, y):
        gate = sample("gate", dist.Beta(1, 1))
        sample("y", dist.ZeroInflatedPoisson(gate, jnp.exp(X @ coefficients(X, 2))), obs=y)

    return Target(model, (X, y), WELL_BEHAVED)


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

    return Target(model, (home, away, wins), WELL_BEHAVED)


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

    return Target(model, (measured, y), WELL_BEHAVED)


def emax_response():
    dose = np.repeat([0.0, 5, 15, 50, 150, 400], 8)
    y = np.random.default_rng(117).normal(2 + 10 * dose / (30 + dose), 1.5)

    def model(dose, y):
        base, top = sample("base", dist.Normal(0, 10)), sample("top", dist.Normal(0, 20))
        ed50, sigma = sample("ed50", dist.LogNormal(3, 1.5)), sample("sigma", dist.HalfNormal(5))
        sample("y", dist.Normal(base + top * dose / (ed50 + dose), sigma), obs=y)

    return Target(model, (dose, y), WELL_BEHAVED)


def growth_curve():
    day = np.linspace(0, 30, 25)
    y = np.random.default_rng(118).lognormal(np.log(800 * special.expit(0.35 * (day - 14))), 0.12)

    def model(day, y):
        size, rate = sample("size", dist.LogNormal(6, 1)), sample("rate", dist.HalfNormal(1))
        turn, sigma = sample("turn", dist.Normal(15, 10)), sample("sigma", dist.Exponential(2))
        sample(
            "y", dist.LogNormal(jnp.log(size / (1 + jnp.exp(rate * (turn - day)))), sigma), obs=y
        )

    return Target(model, (day, y), WELL_BEHAVED)


def learnt_lasso():
    rng, X = predictors(119, 40, 6, correlation=0.6)
    y = rng.normal(X @ [0, 1.2, 0, 0, -0.5, 0], 1)

    def model(X, y):
        width, sigma = sample("width", dist.Gamma(2, 5)), sample("sigma", dist.HalfNormal(2))
        beta = sample("beta", dist.Laplace(0, width).expand([6]).to_event(1))
        sample("y", dist.Normal(X @ beta, sigma), obs=y)

    return Target(model, (X, y), "kinked")


def upper_quantile():
    rng, X = predictors(120, 60, 2)
    y = X @ [3, 1] + rng.gamma(2, 1, 60)

    def model(X, y):
        scale = sample("scale", dist.HalfNormal(1))
        sample("y", dist.AsymmetricLaplaceQuantile(X @ coefficients(X, 10), scale, 0.9), obs=y)

    return Target(model, (X, y), "kinked")


def hockey_stick():
    rng = np.random.default_rng(121)
    x = rng.uniform(0, 10, 30)
    y = rng.normal(0.6 * np.maximum(x - 6, 0), 1)

    def model(x, y):
        knot, slope = sample("knot", dist.Uniform(0, 10)), sample("slope", dist.Normal(0, 1))
        sigma = sample("sigma", dist.HalfNormal(2))
        sample("y", dist.Normal(slope * jnp.maximum(x - knot, 0), sigma), obs=y)

    return Target(model, (x, y), "kinked")


def dose_threshold():
    """The likelihood is flat between the doses, and steps at each."""
    dose = np.arange(1.0, 8)
    y = np.random.default_rng(122).binomial(12, np.where(dose > 4.5, 0.45, 0.2))

    def model(dose, y):
        threshold = sample("threshold", dist.Normal(4, 1.5))
        low, high = sample("low", dist.Beta(2, 6)), sample("high", dist.Beta(3, 3))
        sample("y", dist.Binomial(12, jnp.where(dose > threshold, high, low)), obs=y)

    return Target(model, (dose, y), "jump")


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

    return Target(model, (y,), "multimodal")


TARGETS = makers_in(globals())
