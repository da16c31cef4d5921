"""Small targets, from easy to hopeless, on which the verdict's thresholds were developed.

Where a quantity's tails are so heavy that 4,000 exact draws would miss its SD by 10%, a tame
function of it is judged instead.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import factor, plate, sample

import langevin_ppl
from benchmarks.target import Target
from benchmarks.targets import makers_in


def single(kind, law, *parameters, copies=(), weigh=None, **options):
    """One site `x`. Its distribution is built in the model, so it has the run's precision."""

    def model():
        x = sample("x", law(*parameters).expand(copies) if copies else law(*parameters))
        if weigh:
            factor("weight", weigh(x))

    return partial(Target, model, kind=kind, **options)


def flat(*shape):
    return dist.ImproperUniform(dist.constraints.real, (), shape)


def mixture(weight, means, sds=1.0):
    components = dist.Normal(np.array(means, float), np.array(sds, float))
    return dist.MixtureSameFamily(dist.Categorical(np.array([weight, 1 - weight])), components)


def correlated(covariance, **options):
    mean = np.zeros(len(covariance))
    return single("correlated", dist.MultivariateNormal, mean, covariance, **options)


def ula(step_size, *law, **options):
    def sampler(model):
        return langevin_ppl.ULA(model, step_size=step_size)

    return single("ULA", *law, sampler=sampler, **options)


def funnel(size, spread):
    def model():
        v = sample("v", dist.Normal(0, spread))
        sample("x", dist.Normal(0, jnp.exp(v / 2)).expand([size]))

    def derive(draws):
        return {"v": draws["v"], "z": draws["x"] * np.exp(-draws["v"][..., None] / 2)}

    return Target(model, kind="funnel", derive=derive)


def banana(bend, width):
    def model():
        sample("y", dist.Normal(bend * sample("x", dist.Normal(0, 1)) ** 2, width))

    return Target(model, kind="curved")


def latent_bound():
    def model():
        sample("x", dist.Uniform(0, sample("bound", dist.Gamma(4, 1))))

    return Target(model, kind="bounded")


def two_coefficients(X, y, prior, observation, kind):
    def model(X, y):
        sample("y", observation(X @ sample("beta", prior().expand([2]))), obs=y)

    return Target(model, (X, y), kind)


def raw_regression():
    """Known noise, a predictor near 200 and a response near 4,000."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(100), rng.normal(200, 14, 100)])
    y = X @ [-5800, 50] + rng.normal(0, 400, 100)
    prior, noise = partial(dist.Normal, 0, 1e4), partial(dist.Normal, scale=400)
    return two_coefficients(X, y, prior, noise, "badly scaled")


def lasso():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(8, 2)) @ [[1, 0.8], [0, 0.6]]
    y = X @ [1.0, 0.0] + rng.normal(size=8)
    return two_coefficients(X, y, partial(dist.Laplace, 0, 0.3), dist.Normal, "kinked")


def small_glm(observation, y):
    X = np.column_stack([np.ones(len(y)), np.linspace(-2, 2, len(y))])
    return two_coefficients(X, np.array(y), partial(dist.Normal, 0, 2.5), observation, "small GLM")


def centred_eight_schools():
    """The coaching experiments of Rubin (1981), written so that the density has no mode."""
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    sigma = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def model(sigma, y):
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
        with plate("school", len(y)):
            sample("y", dist.Normal(sample("theta", dist.Normal(mu, tau)), sigma), obs=y)

    return Target(model, (sigma, y), "funnel")


def centred_groups():
    """Twelve well-measured groups with a response near 4,000, far from any default start."""
    rng = np.random.default_rng(2)
    y = rng.normal(rng.normal(4000, 500, 12), 300, size=(15, 12))

    def model(y):
        mu = sample("mu", dist.Normal(4000, 2000))
        tau, sigma = sample("tau", dist.HalfNormal(1000)), sample("sigma", dist.HalfNormal(1000))
        with plate("group", y.shape[1]):
            theta = sample("theta", dist.Normal(mu, tau))
            with plate("member", y.shape[0]):
                sample("y", dist.Normal(theta, sigma), obs=y)

    return Target(model, (y,), "hierarchical")


def weak_change_point():
    t = np.arange(1000.0)
    y = np.random.default_rng(3).normal(size=1000) + 0.1 * (t >= 700)

    def model(t, y):
        tau, d = sample("tau", dist.Uniform(0, 1000)), sample("d", dist.Normal(0, 0.05))
        sample("y", dist.Normal(jnp.where(t >= tau, d, 0), 1), obs=y)

    return Target(model, (t, y), "jump")


def spike_and_slab(spike):
    def model():
        sample("y", dist.Normal(sample("x", mixture(0.5, 0, [spike, 1])), 0.2), obs=0.5)

    return Target(model, kind="spike")


def vague_concentration():
    """A beta-binomial. As kappa grows its likelihood levels off, and leaves the prior's tail."""

    def model(y):
        mu, kappa = sample("mu", dist.Beta(1, 1)), sample("kappa", dist.LogNormal(0, 10))
        sample("y", dist.BetaBinomial(mu * kappa, (1 - mu) * kappa, 20), obs=y)

    return Target(model, (np.array([1, 9, 4, 14, 2, 7, 11, 0, 6, 12]),), "heavy-tailed")


def uniform_bound():
    """The density is highest at the largest observation, and zero just below it."""

    def model(y):
        # NumPyro cannot compare a NumPy array with a traced bound.
        sample("y", dist.Uniform(0, sample("theta", dist.LogNormal(0, 2))), obs=jnp.asarray(y))

    return Target(model, (np.random.default_rng(4).uniform(0, 3, 10),), "bounded")


STEPS = np.arange(1.0, 51)
TIGHT_PAIR = np.array([[1, 0.999], [0.999, 1]])
TARGETS = makers_in(globals()) | {
    "normal": single("easy", dist.Normal, np.zeros(10)),
    "logistic_tails": single("easy", dist.Logistic, copies=[3]),
    "two_scales": single("badly scaled", dist.Normal, np.zeros(2), np.array([1e-4, 1e4])),
    "far_and_narrow": single("badly scaled", dist.Normal, np.r_[5e3, -300], np.r_[0.01, 20]),
    "tight_pair": correlated(TIGHT_PAIR),
    "random_walk": correlated(np.minimum.outer(STEPS, STEPS)),
    "student_t": single("heavy-tailed", dist.StudentT, 6, copies=[2]),
    "multivariate_t": single(
        "heavy-tailed", dist.MultivariateStudentT, 8, np.zeros(10), np.eye(10)
    ),
    "cauchy": single("heavy-tailed", dist.Cauchy, derive=lambda x: {"x": np.arctan(x["x"])}),
    "laplace": single("kinked", dist.Laplace, copies=[5]),
    "lopsided_laplace": single("kinked", dist.AsymmetricLaplace, 0, 1, 3.0, copies=[1]),
    "gamma_half": single("bounded", dist.Gamma, 0.5, copies=[1]),
    "beta_half": single("bounded", dist.Beta, 0.5, 0.5, copies=[1]),
    "dirichlet": single("bounded", dist.Dirichlet, np.array([0.5, 1, 2, 5])),
    "lkj": single("bounded", dist.LKJ, 4, 1.5),
    # No support or gradient announces these three edges.
    "nan_wall": single("bounded", flat, weigh=lambda x: 2 * jnp.log(1 - x**2)),
    "cliff": single("bounded", dist.Normal, weigh=lambda x: jnp.where(x > 0, 0.0, -jnp.inf)),
    "jump": single("jump", dist.Normal, weigh=lambda x: jnp.where(x > 0, 0.5, 0.0)),
    "gumbel": single("skewed", dist.Gumbel, copies=[2]),
    "lognormal": single("skewed", dist.LogNormal, 0, 0.5, copies=[2]),
    "skewed_100": single("skewed", dist.Gamma, 2.0, copies=[100]),
    "mild_funnel": partial(funnel, 4, 1.0),
    "neal_funnel": partial(funnel, 9, 3.0),
    "banana": partial(banana, 0.5, 1.0),
    "thin_banana": partial(banana, 1.0, 0.2),
    "ring": single(
        "curved", flat, 2, weigh=lambda x: -((((x**2).sum() ** 0.5 - 3) / 0.3) ** 2) / 2
    ),
    "near_modes": single("two-moded", mixture, 0.5, [-1.5, 1.5]),
    "near_modes_unequal": single("two-moded", mixture, 0.25, [-2, 2], [0.5, 1]),
    "far_modes": single("two-moded", mixture, 0.5, [-8, 8]),
    "far_modes_unequal": single("two-moded", mixture, 0.2, [-8, 8]),
    "negligible_mode": single("local mode", mixture, 1e-6, [-1, 8], [0.3, 1]),
    "small_logistic": partial(
        small_glm, dist.BernoulliLogits, [0, 0, 0, 1, 0, 0, 1, 0, 1, 1, 1, 1]
    ),
    "separated_logistic": partial(small_glm, dist.BernoulliLogits, [0] * 6 + [1] * 6),
    "small_poisson": partial(small_glm, lambda x: dist.Poisson(jnp.exp(x)), [0] * 4 + [1, 0, 2, 3]),
    "spike_0.01": partial(spike_and_slab, 0.01),
    "spike_0.001": partial(spike_and_slab, 0.001),
    # Even 4,000 exact draws miss this one's SD by 10% about once in twenty.
    "rare_wide_component": single("spike", mixture, 0.95, 0, [1, 10]),
    "narrow_component": single("spike", mixture, 0.5, 0, [0.001, 1]),
    "ula_tuned": correlated(TIGHT_PAIR, sampler="ula"),
    # On a standard Normal these steps widen the SD by 1%, 8%, 12%, 15% and 100%.
    **{f"ula_step_{x}": ula(x, dist.Normal, np.zeros(3)) for x in (0.05, 0.3, 0.4, 0.5, 1.5)},
    "ula_one_stiff": ula(0.05, dist.Normal, np.zeros(20), np.r_[0.3, np.ones(19)]),
    "ula_skewed": ula(0.3, dist.Gumbel, copies=[2]),
    "ula_unstable": ula(0.1, dist.Normal, 0.0, 0.01),
}
