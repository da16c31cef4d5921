"""Levels are found however a model is written, and their maps are exact changes of variables."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.distributions.transforms import AffineTransform, ExpTransform
from numpyro.infer.reparam import LocScaleReparam
from scipy import optimize, stats

from langevin_ppl import LogDensity
from langevin_ppl.density import BatchedPotential, hierarchy_of
from langevin_ppl.optimize.effects.host import whitened_potential
from langevin_ppl.optimize.effects.laplace import laplace_estimate, slowness
from langevin_ppl.optimize.effects.whitener import Whitener
from langevin_ppl.samplers.adaptation.straightening_fit import fit_curves
from langevin_ppl.samplers.maps import Curves, Reparameterization, Warp, model_positions, to_sampler
from langevin_ppl.samplers.steps import Point

pytestmark = pytest.mark.usefixtures("float64")
S, N = numpyro.sample, dist.Normal
RANDOM = np.random.default_rng(0)
Y, PAIRS = RANDOM.normal(size=6), RANDOM.normal(size=(6, 2))
GROUP, ROWS = np.array([0, 0, 0, 1, 2, 2, 3, 4, 5, 5]), RANDOM.normal(size=10)
DESIGN = RANDOM.normal(size=(10, 6))
slow = pytest.mark.slow


def observed_with(effects, y=Y):
    """Normal noise of unknown size, so that the whitening can be exact."""

    def model():
        mu, tau = S("mu", N()), S("tau", dist.HalfNormal())
        S("y", N(effects(mu, tau), S("sigma", dist.HalfNormal())), obs=y)

    return model


@pytest.mark.parametrize("centred", [True, False])
def test_a_map_that_would_only_repeat_the_non_centred_form_is_idle(centred):
    wide = np.random.default_rng(1).normal(size=(6, 700))

    def effects(mu, tau):
        return wide @ (S("x", N(0, tau).expand([700])) if centred else tau * standard(700))

    density = LogDensity(observed_with(effects), jacobian=True)
    assert Whitener(BatchedPotential(density), np.zeros(density.dimension)).is_idle != centred


def standard(*shape):
    return S("x", N().expand(shape))


def factor(tau):
    return tau * jnp.array([[1.0], [2.0]]) * S("L", dist.LKJCholesky(2))


def kernel(tau):
    return jnp.exp(-abs(np.subtract.outer(Y, Y)) / tau)


def autoregression(mu, tau, innovations=None, centred=True):
    rho = S("rho", dist.Uniform(-1, 1))

    def step(before, given):
        mean = mu + rho * before
        if given is not None:
            now = mean + tau * given
        else:
            now = S("x", N(mean, tau)) if centred else mean + tau * S("x", N())
        return now, now

    return scan(step, 0.5, innovations, length=6)[1]


def by_reparam(mu, tau):
    with numpyro.handlers.reparam(config={"a": LocScaleReparam(0)}), numpyro.plate("groups", 6):
        return S("a", N(mu, tau))


def log_normal_by_transforms(mu, tau):
    transforms = [AffineTransform(mu, tau), ExpTransform()]
    return jnp.log(S("x", dist.TransformedDistribution(N().expand([6]), transforms)))


def by_index(mu, tau):
    return mu + tau * standard(6)[GROUP]


def crossed(mu, tau):
    other = S("other", dist.HalfNormal()) * S("z", N().expand([3]))
    return S("x", N(mu, tau).expand([6]))[GROUP] + other[np.arange(10) % 3]


def neighbours(mu, tau):
    x = S("x", dist.ImproperUniform(dist.constraints.real, (), (10,)))
    numpyro.factor("smooth", N(0, tau).log_prob(x[2:] - 2 * x[1:-1] + x[:-2]))
    return mu + x


def masked():
    x = S("x", N(0, S("tau", dist.HalfNormal())).expand([6]))
    noise = N(x, S("sigma", dist.HalfNormal()))
    with numpyro.handlers.mask(mask=Y > 0):
        S("y", noise, obs=Y)


GAUSSIAN = {
    "centred": observed_with(lambda mu, tau: S("x", N(mu, tau).expand([6]))[GROUP], ROWS),
    "non_centred": observed_with(lambda mu, tau: (mu + tau * standard(6))[GROUP], ROWS),
    "indexed_first": observed_with(by_index, ROWS),
    "design": observed_with(lambda mu, tau: DESIGN @ S("x", N(mu, tau).expand([6])), ROWS),
    "scaled_design": observed_with(lambda mu, tau: mu + tau * (DESIGN @ standard(6)), ROWS),
    "by_reparam": observed_with(by_reparam),
    "log_normal": observed_with(lambda mu, tau: jnp.log(S("x", dist.LogNormal(mu + 0 * Y, tau)))),
    "transformed": observed_with(log_normal_by_transforms),
    "correlated": observed_with(
        lambda mu, tau: S("x", dist.MultivariateNormal(mu, scale_tril=factor(tau)).expand([6])),
        PAIRS,
    ),
    "correlated_rows": observed_with(lambda mu, tau: mu + standard(6, 2) @ factor(tau).T, PAIRS),
    "correlated_columns": observed_with(lambda mu, tau: (factor(tau) @ standard(2, 6)).T, PAIRS),
    "process": observed_with(lambda mu, tau: S("x", dist.MultivariateNormal(mu, kernel(tau)))),
    "non_centred_process": observed_with(
        lambda mu, tau: jnp.linalg.cholesky(kernel(tau)) @ standard(6)
    ),
    "walk": observed_with(lambda mu, tau: mu + S("x", dist.GaussianRandomWalk(tau, 6))),
    "summed_steps": observed_with(lambda mu, tau: jnp.cumsum(S("x", N(mu, tau).expand([6])))),
    "non_centred_walks": observed_with(lambda mu, tau: mu + tau * standard(6, 2).cumsum(0), PAIRS),
    "scan": observed_with(autoregression),
    "non_centred_scan": observed_with(lambda mu, tau: autoregression(mu, tau, centred=False)),
    "scanned_innovations": observed_with(lambda mu, tau: autoregression(mu, tau, standard(6))),
    "crossed": observed_with(crossed, ROWS),
    "scaled_walk": observed_with(lambda mu, tau: tau * S("x", dist.GaussianRandomWalk(1.0, 6))),
    "scaled_zero_sum": observed_with(
        lambda mu, tau: mu + tau * S("x", dist.ZeroSumNormal(1.0, (6,)))
    ),
    "masked": masked,
    "neighbours": observed_with(neighbours, ROWS),
}
QUICK = ("crossed", "indexed_first")


def family(make):
    return observed_with(lambda mu, tau: S("x", make(mu, tau).expand([6])))


def horseshoe(mu, tau):
    return S("x", N(0, S("local", dist.HalfCauchy(tau).expand([6]))))


def nested(mu, tau):
    upper = S("upper", dist.StudentT(4, mu, tau).expand([3]))
    return S("x", dist.Laplace(upper[np.arange(6) // 2], S("within", dist.HalfNormal(tau))))


OTHERS = {
    "cauchy": (family(dist.Cauchy), ["mu", "x"]),
    "truncated": (family(lambda mu, tau: dist.TruncatedNormal(mu, tau, low=0.0)), ["x"]),
    "gamma": (family(lambda mu, tau: dist.Gamma(tau, jnp.exp(mu))), ["x"]),
    "beta": (family(lambda mu, tau: dist.Beta(tau, jnp.exp(mu))), ["x"]),
    "zero_sum": (observed_with(lambda mu, tau: S("x", dist.ZeroSumNormal(tau, (6,)))), ["x"]),
    "horseshoe": (observed_with(horseshoe), ["x"]),
    "nested": (observed_with(nested), ["mu", "upper", "x"]),
    "unknown_family": (family(lambda mu, tau: dist.Uniform(mu, mu + tau)), []),
    "fixed_prior": (observed_with(lambda mu, tau: mu + standard(6)), []),
}


def scattered(density):
    positions = np.random.default_rng(1).normal(0, 0.5, (256, density.dimension))
    point = Point(positions, positions, *BatchedPotential(density)(positions))
    return Point(*(field.reshape(64, 4, *field.shape[1:]) for field in point))


def fitted(density, draws):
    rows = np.concatenate(draws.position)
    whitener = Whitener(BatchedPotential(density), rows[0])
    whitening = whitener.non_centred()
    for _ in range(2):
        whitening = whitener.fit(whitening, rows, np.full(len(whitener.top), 0.5))
    return whitening


def assert_is_a_change_of_variables(density, chosen, draws):
    hierarchy, few = hierarchy_of(density), Point(*(field[0] for field in draws))
    mapped = to_sampler(hierarchy, chosen, few)
    positions = model_positions(hierarchy, chosen, mapped.position)
    np.testing.assert_allclose(positions, few.position, rtol=1e-7, atol=1e-7)

    @jax.jit
    def by_autodiff(y):
        jacobian = jax.jacrev(lambda y: chosen.position(hierarchy, y)[0])(y)
        return jnp.linalg.slogdet(jacobian)[1], *chosen.mapped(
            hierarchy, density.function
        ).potential(y)

    log_jacobian, energy, gradient, origin = by_autodiff(mapped.position[0])
    np.testing.assert_allclose(few.energy[0] - mapped.energy[0], log_jacobian, atol=1e-8)
    np.testing.assert_allclose(mapped.energy[0], energy)
    np.testing.assert_allclose(mapped.gradient[0], gradient, atol=1e-7)
    for found, expected in zip(origin, (few.position, few.energy, few.gradient), strict=True):
        np.testing.assert_allclose(found, expected[0], rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=slow) for x in GAUSSIAN]
)
def test_under_normal_noise_the_effects_become_exactly_a_standard_normal(name):
    density = LogDensity(GAUSSIAN[name], jacobian=True)
    hierarchy, draws = hierarchy_of(density), scattered(density)
    chosen, own = Reparameterization(fitted(density, draws)), hierarchy.coordinates
    white = to_sampler(hierarchy, chosen, draws)
    np.testing.assert_allclose(white.gradient[..., own], white.position[..., own], atol=0.01)
    if name in ("crossed", "correlated", "correlated_columns", "process", "scan", "summed_steps"):
        assert_is_a_change_of_variables(density, chosen, draws)


@pytest.mark.parametrize("name", OTHERS)
def test_levels_are_found_with_their_parents_first(name):
    model, expected = OTHERS[name]
    assert [level.place.name for level in hierarchy_of(LogDensity(model)).levels] == expected


@pytest.mark.sweep
@slow
@pytest.mark.parametrize("name", ["truncated", "horseshoe", "nested"])
def test_any_map_of_all_three_stages_is_a_change_of_variables(name):
    density, random = LogDensity(OTHERS[name][0], jacobian=True), np.random.default_rng(2)
    hierarchy, driver = hierarchy_of(density), np.eye(density.dimension)[0]
    draws, curves = scattered(density), Curves.identity(hierarchy.skewed)
    whitening = fitted(density, draws)
    changed = {
        name: random.uniform(0.2, 1.0, getattr(whitening, name).shape)
        for name in ("anchor", "pull", "exponents", "weight")
    }
    chosen = Reparameterization(
        whitening._replace(**changed),
        curves._replace(slopes=random.uniform(0.2, 1.0, curves.slopes.shape)),
        Warp(0 * driver, driver, 0.2 * (1 - driver), 2.0),
    )
    assert_is_a_change_of_variables(density, chosen, draws)


def test_laplaces_estimate_of_crossed_scales_maximises_their_exact_marginal_density():
    density = LogDensity(GAUSSIAN["crossed"], jacobian=True)
    starts, at = scattered(density).position[0], density.layout.slices
    whitener = Whitener(BatchedPotential(density), starts[0])
    found = laplace_estimate(whitener, whitener.non_centred(), starts)
    kernels = [np.equal.outer(x, x) for x in (GROUP, np.arange(10) % 3, np.arange(10))]

    def energy(logs):
        covariance = 1 + np.tensordot(np.exp(2 * logs), kernels, 1)
        prior = stats.halfnorm.logpdf(np.exp(logs)) + logs
        return -stats.multivariate_normal(cov=covariance).logpdf(ROWS) - prior.sum()

    logs = np.concatenate([found.mode[at[name]] for name in ("tau", "other", "sigma")])
    assert energy(logs) - optimize.minimize(energy, np.zeros(3)).fun < 0.05


def test_slowness_is_that_of_the_couplings_and_never_of_a_poor_preconditioner():
    def model():
        x = S("x", N(0, S("scale", dist.HalfNormal())).expand([60]))
        S("y", N(x, 1), obs=np.linspace(-2, 2, 60))

    density = LogDensity(model, jacobian=True)
    whitener, white = Whitener(BatchedPotential(density), np.ones(61)), np.zeros((4, 61))
    exact, poor = fitted(density, scattered(density)), np.geomspace(0.01, 100, 61)
    assert slowness(whitener, exact, white, lambda x: poor * x) < 1

    # A wrong whitening is slow, unless the preconditioner makes up for it.
    wrong = exact._replace(diagonal=exact.diagonal * np.geomspace(1, 1e4, 60))
    evaluate = whitened_potential(whitener.potential, wrong)
    curvatures = np.diag(evaluate(1e-3 * np.eye(61))[1] - evaluate(white)[1][0])
    assert slowness(whitener, wrong, white, lambda x: x) > 10
    assert slowness(whitener, wrong, white, lambda x: x / curvatures) < 1


def test_a_curve_matches_the_quantiles_of_a_log_gamma_and_leaves_a_normal_alone():
    random, skewed = np.random.default_rng(0), stats.loggamma(0.7)
    x = np.stack([skewed.rvs((256, 4), random), random.normal(3, 2, (256, 4))], axis=-1)
    gradient = np.stack([np.exp(x[..., 0]) - 0.7, (x[..., 1] - 3) / 4], axis=-1)
    curves = fit_curves(Point(x, x, x[..., 0], gradient), np.arange(2), ())
    assert curves.bent.tolist() == [True, False]
    scores = np.linspace(-3, 3, 13)
    found = curves.bend(np.column_stack([scores, scores]))[0]
    np.testing.assert_allclose(stats.norm.ppf(skewed.cdf(found[:, 0])), scores, atol=0.1)
    np.testing.assert_array_equal(found[:, 1], scores)


def test_the_stiffness_of_a_curve_is_free_of_units():
    slopes, grid = np.array([[9, 3, 1, 0.3, 0.2, 0.1, 0.1, 0.1]]), np.linspace(-3.5, 3.5, 2001)
    curves = Curves(np.arange(1), np.zeros(1), slopes)
    log_slope = curves.bend(grid[:, None])[1]
    expected = (grid * np.gradient(log_slope, grid)).max()
    assert curves.stiffness == pytest.approx(expected, rel=0.01)
    assert curves._replace(slopes=100 * slopes).stiffness == pytest.approx(curves.stiffness)
    assert Curves.identity((0, 1)).stiffness == Curves.identity(()).stiffness == 0


def test_a_curve_is_a_line_far_out_and_is_inverted_there():
    curves = Curves(np.arange(1), np.ones(1), np.array([[9, 0.1, 5, 0.1, 1, 1, 0.1, 0.5]]))
    straight = np.array([[-1e6], [-40.0], [0.3], [1e6]])
    position = curves.bend(straight)[0]
    np.testing.assert_allclose(position[[0, -1], 0], [-9e6, 0.5e6], rtol=1e-4)
    np.testing.assert_allclose(curves.straightened(position, 0, position)[0], straight)
