"""Targets with known means and SDs, from easy to hopeless, for testing the verdict.

Where a quantity's tails are so heavy that 4,000 exact draws would miss its SD by 10%, a tame
function of it is judged instead.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from data_targets import DATA_TARGETS
from numpyro.distributions import constraints
from problem import Problem
from scipy import stats
from truth import mixture_moments, plane_moments

import langevin_ppl


def single(kind, make_distribution, mean, sd, **options):
    """One site `x`. The distribution is built in the model, so it has the run's precision."""

    def model():
        numpyro.sample("x", make_distribution())

    return Problem(model, {"x": (mean, sd)}, kind=kind, **options)


def normal(kind, mean, sd, **options):
    return single(kind, lambda: dist.Normal(mean, sd), mean, sd, **options)


def copies(kind, count, make_distribution, exact, **options):
    """Independent coordinates whose moments are those of the SciPy distribution `exact`."""
    mean = np.full(count, exact.mean())
    return single(kind, lambda: make_distribution().expand([count]), mean, exact.std(), **options)


def correlated(covariance, **options):
    mean, sd = np.zeros(len(covariance)), np.sqrt(np.diag(covariance))
    return single(
        "correlated", lambda: dist.MultivariateNormal(mean, covariance), mean, sd, **options
    )


def two_modes(weight, means, sds=(1.0, 1.0), kind="two-moded"):
    weights, means, sds = np.array([weight, 1 - weight]), np.array(means), np.array(sds)
    return single(
        kind,
        lambda: dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, sds)),
        *mixture_moments(weights, means, sds**2),
    )


def dirichlet(concentration):
    exact = stats.dirichlet(concentration)
    return single(
        "bounded", lambda: dist.Dirichlet(concentration), exact.mean(), exact.var() ** 0.5
    )


def lkj(size, concentration):
    rows, columns = np.triu_indices(size, 1)
    return single(
        "bounded",
        lambda: dist.LKJ(size, concentration),
        np.zeros(len(rows)),
        (2 * concentration + size - 1) ** -0.5,
        derive=lambda samples: {"x": samples["x"][..., rows, columns]},
    )


def funnel(size, spread):
    def model():
        v = numpyro.sample("v", dist.Normal(0, spread))
        numpyro.sample("x", dist.Normal(0, jnp.exp(v / 2)).expand([size]))

    def derive(samples):
        return {"v": samples["v"], "z": samples["x"] * np.exp(-samples["v"][..., None] / 2)}

    return Problem(
        model, {"v": (0, spread), "z": (np.zeros(size), 1)}, kind="funnel", derive=derive
    )


def banana(bend, width):
    def model():
        x = numpyro.sample("x", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(bend * x**2, width))

    return Problem(model, {"x": (0, 1), "y": (bend, np.hypot(bend * 2**0.5, width))}, kind="curved")


def ring_log_density(x):
    return -0.5 * (((x**2).sum(axis=-1) ** 0.5 - 3) / 0.3) ** 2


def ring():
    x = numpyro.sample("x", dist.ImproperUniform(constraints.real, (), (2,)))
    numpyro.factor("ring", ring_log_density(x))


def latent_bound():
    bound = numpyro.sample("bound", dist.Gamma(4, 1))
    numpyro.sample("x", dist.Uniform(0, bound))


def nan_wall():
    """A density that is NaN outside (−1, 1) without saying so: a Beta(3, 3), stretched."""
    x = numpyro.sample("x", dist.ImproperUniform(constraints.real, (), ()))
    numpyro.factor("wall", 2 * jnp.log(1 - x**2))


def cliff():
    """A standard Normal cut off at zero by a factor, so that no gradient announces the edge."""
    x = numpyro.sample("x", dist.Normal(0, 1))
    numpyro.factor("cliff", jnp.where(x > 0, 0.0, -jnp.inf))


def ula(step_size):
    return lambda model: langevin_ppl.ULA(model, step_size=step_size)


def gumbel(kind, **options):
    return copies(kind, 2, dist.Gumbel, stats.gumbel_r(), **options)


STEPS = np.arange(1.0, 51)
TIGHT_PAIR = np.array([[1, 0.999], [0.999, 1]])
standard_normal = partial(normal, mean=np.zeros(3), sd=1.0)

TARGETS: dict[str, Problem] = {
    "normal": normal("easy", np.zeros(10), 1.0),
    "logistic_tails": copies("easy", 3, dist.Logistic, stats.logistic()),
    "two_scales": normal("badly scaled", np.zeros(2), np.array([1e-4, 1e4])),
    "far_and_narrow": normal("badly scaled", np.array([5e3, -300.0]), np.array([0.01, 20.0])),
    "tight_pair": correlated(TIGHT_PAIR),
    "random_walk": correlated(np.minimum.outer(STEPS, STEPS)),
    "student_t": copies("heavy-tailed", 2, lambda: dist.StudentT(6), stats.t(6)),
    "multivariate_t": single(
        "heavy-tailed",
        lambda: dist.MultivariateStudentT(8, np.zeros(10), np.eye(10)),
        np.zeros(10),
        stats.t(8).std(),
    ),
    "cauchy": single(
        "heavy-tailed",
        dist.Cauchy,
        0,
        np.pi / 12**0.5,
        derive=lambda samples: {"x": np.arctan(samples["x"])},
    ),
    "laplace": copies("kinked", 5, dist.Laplace, stats.laplace()),
    "lopsided_laplace": copies(
        "kinked", 1, lambda: dist.AsymmetricLaplace(0, 1, 3.0), stats.laplace_asymmetric(3)
    ),
    "gamma_half": copies("bounded", 1, lambda: dist.Gamma(0.5), stats.gamma(0.5)),
    "beta_half": copies("bounded", 1, lambda: dist.Beta(0.5, 0.5), stats.beta(0.5, 0.5)),
    "dirichlet": dirichlet(np.array([0.5, 1.0, 2.0, 5.0])),
    "lkj": lkj(4, 1.5),
    "latent_bound": Problem(
        latent_bound, {"bound": (4, 2), "x": (2, (8 / 3) ** 0.5)}, kind="bounded"
    ),
    "nan_wall": Problem(nan_wall, {"x": (0, 7**-0.5)}, kind="bounded"),
    "cliff": Problem(cliff, {"x": (stats.halfnorm.mean(), stats.halfnorm.std())}, kind="bounded"),
    "gumbel": gumbel("skewed"),
    "lognormal": copies("skewed", 2, lambda: dist.LogNormal(0, 0.5), stats.lognorm(0.5)),
    "skewed_100": copies("skewed", 100, lambda: dist.Gamma(2.0), stats.gamma(2)),
    "mild_funnel": funnel(4, 1.0),
    "neal_funnel": funnel(9, 3.0),
    "banana": banana(0.5, 1.0),
    "thin_banana": banana(1.0, 0.2),
    "ring": Problem(ring, {"x": plane_moments(ring_log_density, 6)}, kind="curved"),
    "near_modes": two_modes(0.5, (-1.5, 1.5)),
    "near_modes_unequal": two_modes(0.25, (-2.0, 2.0), (0.5, 1.0)),
    "far_modes": two_modes(0.5, (-8.0, 8.0)),
    "far_modes_unequal": two_modes(0.2, (-8.0, 8.0)),
    "negligible_mode": two_modes(1e-6, (-1.0, 8.0), (0.3, 1.0), kind="local mode"),
    **DATA_TARGETS,
    "ula_tuned": correlated(TIGHT_PAIR, sampler="ula"),
    # On a standard Normal these steps widen the SD by 1%, 8%, 12%, 15% and 100%.
    **{
        f"ula_step_{step}": standard_normal("ULA", sampler=ula(step))
        for step in (0.05, 0.3, 0.4, 0.5, 1.5)
    },
    "ula_one_stiff": normal("ULA", np.zeros(20), np.r_[0.3, np.ones(19)], sampler=ula(0.05)),
    "ula_skewed": gumbel("ULA", sampler=ula(0.3)),
    "ula_unstable": normal("ULA", 0.0, 0.01, sampler=ula(0.1)),
}
