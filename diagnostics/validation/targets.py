"""Targets with known answers, from easy to hopeless, for testing the verdict.

Where a quantity's tails are so heavy that 4,000 exact draws would miss its SD by 10%, a tame
function of it is judged instead.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from data_targets import DATA_TARGETS
from deceptive_targets import DECEPTIVE_TARGETS
from numpyro.distributions import constraints
from problem import Problem
from scipy import stats
from truth import exact_answer, midpoints, mixture_answer, plane_answer, weighted_answer

import langevin_ppl


def single(kind, make_distribution, answer, **options):
    """One site `x`. The distribution is built in the model, so it has the run's precision."""

    def model():
        numpyro.sample("x", make_distribution())

    return Problem(model, {"x": answer}, kind=kind, **options)


def normal(kind, mean, sd, **options):
    return single(
        kind, lambda: dist.Normal(mean, sd), exact_answer(stats.norm(mean, sd)), **options
    )


def copies(kind, count, make_distribution, exact, **options):
    """Independent coordinates that each follow the SciPy distribution `exact`."""
    answer = exact_answer(exact, count)
    return single(kind, lambda: make_distribution().expand([count]), answer, **options)


def correlated(covariance, **options):
    mean, sd = np.zeros(len(covariance)), np.sqrt(np.diag(covariance))
    return single(
        "correlated",
        lambda: dist.MultivariateNormal(mean, covariance),
        exact_answer(stats.norm(mean, sd)),
        **options,
    )


def two_modes(weight, means, sds=(1.0, 1.0), kind="two-moded"):
    weights, means, sds = np.array([weight, 1 - weight]), np.array(means), np.array(sds)
    return single(
        kind,
        lambda: dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, sds)),
        mixture_answer(weights, means, sds**2),
    )


def dirichlet(concentration):
    margins = stats.beta(concentration, concentration.sum() - concentration)
    return single("bounded", lambda: dist.Dirichlet(concentration), exact_answer(margins))


def lkj(size, concentration):
    rows, columns = np.triu_indices(size, 1)
    shape = concentration - 1 + size / 2
    return single(
        "bounded",
        lambda: dist.LKJ(size, concentration),
        exact_answer(stats.beta(shape, shape, -1, 2), len(rows)),
        derive=lambda samples: {"x": samples["x"][..., rows, columns]},
    )


def funnel(size, spread):
    def model():
        v = numpyro.sample("v", dist.Normal(0, spread))
        numpyro.sample("x", dist.Normal(0, jnp.exp(v / 2)).expand([size]))

    def derive(samples):
        return {"v": samples["v"], "z": samples["x"] * np.exp(-samples["v"][..., None] / 2)}

    return Problem(
        model,
        {"v": exact_answer(stats.norm(0, spread)), "z": exact_answer(stats.norm(), size)},
        kind="funnel",
        derive=derive,
    )


def banana(bend, width):
    def model():
        x = numpyro.sample("x", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(bend * x**2, width))

    x = midpoints(-8, 8, 1000)
    y = mixture_answer(stats.norm.pdf(x), bend * x**2, np.full_like(x, width**2))
    return Problem(model, {"x": exact_answer(stats.norm()), "y": y}, kind="curved")


def ring_log_density(x):
    return -0.5 * (((x**2).sum(axis=-1) ** 0.5 - 3) / 0.3) ** 2


def ring():
    x = numpyro.sample("x", dist.ImproperUniform(constraints.real, (), (2,)))
    numpyro.factor("ring", ring_log_density(x))


def latent_bound():
    def model():
        bound = numpyro.sample("bound", dist.Gamma(4, 1))
        numpyro.sample("x", dist.Uniform(0, bound))

    # Integrating out the bound leaves a density in proportion to the Gamma(3) survival function.
    x = midpoints(0, 40, 20_000)
    answers = {"bound": exact_answer(stats.gamma(4)), "x": weighted_answer(stats.gamma.sf(x, 3), x)}
    return Problem(model, answers, kind="bounded")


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
        exact_answer(stats.t(8), 10),
    ),
    "cauchy": single(
        "heavy-tailed",
        dist.Cauchy,
        exact_answer(stats.uniform(-np.pi / 2, np.pi)),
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
    "latent_bound": latent_bound(),
    "nan_wall": Problem(nan_wall, {"x": exact_answer(stats.beta(3, 3, -1, 2))}, kind="bounded"),
    "cliff": Problem(cliff, {"x": exact_answer(stats.halfnorm())}, kind="bounded"),
    "gumbel": gumbel("skewed"),
    "lognormal": copies("skewed", 2, lambda: dist.LogNormal(0, 0.5), stats.lognorm(0.5)),
    "skewed_100": copies("skewed", 100, lambda: dist.Gamma(2.0), stats.gamma(2)),
    "mild_funnel": funnel(4, 1.0),
    "neal_funnel": funnel(9, 3.0),
    "banana": banana(0.5, 1.0),
    "thin_banana": banana(1.0, 0.2),
    "ring": Problem(ring, {"x": plane_answer(ring_log_density, 6)}, kind="curved"),
    "near_modes": two_modes(0.5, (-1.5, 1.5)),
    "near_modes_unequal": two_modes(0.25, (-2.0, 2.0), (0.5, 1.0)),
    "far_modes": two_modes(0.5, (-8.0, 8.0)),
    "far_modes_unequal": two_modes(0.2, (-8.0, 8.0)),
    "negligible_mode": two_modes(1e-6, (-1.0, 8.0), (0.3, 1.0), kind="local mode"),
    **DATA_TARGETS,
    **DECEPTIVE_TARGETS,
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
