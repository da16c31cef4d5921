import pickle

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import biject_to
from scipy import special, stats

from langevin_ppl import InputError, LogDensity, models
from langevin_ppl.regression.model.families import FAMILIES, find_family
from langevin_ppl.regression.model.priors import Priors
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.response import Response
from langevin_ppl.regression.model.whitening import CoefficientPrior, principal_axes
from langevin_ppl.regression.results.criticism import criticise
from langevin_ppl.regression.results.predictive import Mixture, tail_probabilities

SCIPY = {
    "gaussian": stats.norm,
    "student_t": lambda eta, sigma, nu: stats.t(nu, eta, sigma),
    "bernoulli": lambda eta: stats.bernoulli(special.expit(eta)),
    "poisson": lambda eta: stats.poisson(np.exp(eta)),
    "negative_binomial": lambda eta, a: stats.nbinom(1 / a, 1 / (1 + a * np.exp(eta))),
    "lognormal": lambda eta, sigma: stats.lognorm(sigma, scale=np.exp(eta)),
    "gamma": lambda eta, shape: stats.gamma(shape, scale=np.exp(eta) / shape),
    "beta": lambda eta, phi: stats.beta(phi * special.expit(eta), phi * special.expit(-eta)),
}
MODELS = {
    "gaussian": models.linear_regression,
    "student_t": models.robust_regression,
    "bernoulli": models.logistic_regression,
    "poisson": models.poisson_regression,
    "negative_binomial": models.negative_binomial_regression,
}
EXTRA = {"sigma": 0.8, "nu": 4.0, "dispersion": 0.3, "shape": 3.0, "precision": 40.0}


def log_density(frozen, y):
    return frozen.logpmf(y) if hasattr(frozen.dist, "pmf") else frozen.logpdf(y)


def one_draw(name):
    """A mixture of one draw, under which eta is the single column of X."""
    sites = {site: np.array([EXTRA[site]]) for site in FAMILIES[name].auxiliary}
    return Mixture(FAMILIES[name], {"coefficients": np.ones((1, 1)), **sites})


@pytest.mark.parametrize("name", SCIPY)
def test_a_row_is_scipys_distribution(name):
    family, mixture, rng = FAMILIES[name], one_draw(name), np.random.default_rng(0)
    eta = rng.normal(0.5, 1, (50, 1))
    frozen = SCIPY[name](eta, *mixture.auxiliary)
    y = frozen.rvs(random_state=rng).astype(float)
    data = Observations(eta, y[:, 0])
    np.testing.assert_allclose(mixture.log_likelihood(data, eta), log_density(frozen, y))
    np.testing.assert_allclose(mixture.frozen(data, eta).cdf(y), frozen.cdf(y))
    np.testing.assert_allclose(mixture.means(data, eta), frozen.mean())
    simulated = np.hstack([criticise(mixture, data, rng).replicates for _ in range(5)])
    errors = (simulated <= y).mean(1) - frozen.cdf(y)[:, 0]
    assert (np.abs(errors) < 4.5 * 0.5 / 2000**0.5).all()
    assert pickle.loads(pickle.dumps(family)) is family


@pytest.mark.parametrize("name", MODELS)
def test_a_plain_model_is_scipys_distribution(name, float64):
    family, rng = FAMILIES[name], np.random.default_rng(0)
    X, offset, extra = rng.normal(size=(50, 2)), rng.normal(size=50), family.auxiliary
    eta, values = 0.5 + X @ [0.3, -0.2] + offset, [EXTRA[site] for site in extra]
    frozen = SCIPY[name](eta, *values)
    y = frozen.rvs(random_state=rng).astype(float)
    density = LogDensity(MODELS[name], X, y, model_kwargs={"offset": offset})
    params = {"intercept": 0.5, "coefficients": np.array([0.3, -0.2])}
    position = density.unconstrain(params | dict(zip(extra, values, strict=True)))
    assert density.log_likelihood(position) == pytest.approx(log_density(frozen, y).sum())


@pytest.mark.parametrize("name", SCIPY)
def test_predictive_intervals_are_the_quantiles_of_the_mixture(name):
    family, rng, count = FAMILIES[name], np.random.default_rng(0), 4000
    sites = {site: EXTRA[site] * rng.lognormal(0, 0.1, count) for site in family.auxiliary}
    mixture = Mixture(family, {"coefficients": rng.normal(1, 0.1, (count, 1)), **sites})
    tails = tail_probabilities(0.9)
    X = np.array([[-4.0], [0.5], [4.0]])
    rows = mixture.predict(Observations(X, np.full(3, np.nan)), tails)[:, :5]
    for eta, row in zip(X @ mixture.sites["coefficients"].T, rows, strict=True):
        frozen = SCIPY[name](eta, *sites.values())
        assert row[0] == pytest.approx(frozen.mean().mean())
        np.testing.assert_allclose(row[1:3], np.quantile(frozen.mean(), tails), rtol=1e-2)
        for end, tail in zip(row[3:], tails, strict=True):
            slack = 3 * (tail * (1 - tail) / count) ** 0.5
            assert frozen.cdf(end).mean() > tail - slack
            assert frozen.cdf(end - family.support.is_discrete).mean() < tail + slack


@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
def test_counts_far_outside_the_data(name):
    rows = Observations(np.array([[-120.0], [800.0], [0.0]]), np.array([0.0, 3.0, np.nan]))
    tiny, huge, blank = one_draw(name).predict(rows, tail_probabilities(0.999))
    assert tiny[3:5].tolist() == [0, 0]
    assert huge[[0, 3, 4]].tolist() == [np.inf] * 3 and huge[-1] < -1000
    assert np.isnan(blank).tolist() == [False] * 7 + [True]
    with np.errstate(all="ignore"):
        replicates = criticise(one_draw(name), rows, np.random.default_rng(0)).replicates
    assert replicates[1].min() > 1e12


DISCRETE = [
    (name, link.name)
    for name, family in FAMILIES.items()
    for link in family.links
    if family.support.is_discrete and not link.has_wall
]


@pytest.mark.parametrize(("name", "link"), DISCRETE)
def test_the_fitted_and_the_simulated_distribution_are_one(name, link):
    """Every mass function sums to the distribution function, the moments and the draws."""
    labels = ("a", "b", "c", "d") * FAMILIES[name].support.has_levels
    family, rng = find_family(name, link, labels), np.random.default_rng(0)
    assert pickle.loads(pickle.dumps(family)) is family
    sites = {site: np.array([EXTRA.get(site, 0.35)]) for site in family.auxiliary}
    mixture = Mixture(
        family, {"coefficients": rng.normal(size=(1, family.num_predictors)), **sites}
    )
    support = family.support
    y = np.arange(len(labels) or (2 if support.is_binary else 8 if support.has_trials else 80.0))
    data = Observations(
        np.ones((len(y), 1)), y, trials=np.full(len(y), 7.0) if support.has_trials else None
    )
    eta = data.eta(mixture.sites)
    masses, frozen = np.exp(mixture.log_likelihood(data, eta))[:, 0], mixture.frozen(data, eta)
    assert masses.sum() == pytest.approx(1)
    np.testing.assert_allclose(frozen.cdf(y[:, None])[:, 0], masses.cumsum())
    np.testing.assert_allclose(frozen.mean(), masses @ y)
    np.testing.assert_allclose(frozen.var(), masses @ y**2 - (masses @ y) ** 2)
    many = data.take(np.zeros(4000, int))
    draws = mixture.simulate(many, many.eta(mixture.sites), rng)
    assert np.abs((draws <= y).mean(axis=0) - masses.cumsum()).max() < 2 / 4000**0.5
    if not labels:
        row = mixture.predict(data.take([0]), tail_probabilities(0.8))[0]
        assert row[0] * (7 if support.has_trials else 1) == pytest.approx(masses @ y)
        assert row[3:5].tolist() == np.searchsorted(masses.cumsum(), [0.1, 0.9]).tolist()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("name", ["bernoulli", "binomial", "ordinal"])
def test_far_tails_keep_a_finite_gradient(name, link, float64):
    family = find_family(name, link, ("a", "b", "c") * (name == "ordinal"))
    gaps = [np.array(0.5)] * len(family.auxiliary)

    def log_likelihood(eta):
        return (
            family.given(eta, *gaps, response=Response(trials=3.0))
            .log_prob(np.array([0.0, 1, 0, 1]))
            .sum()
        )

    value, slopes = jax.jit(jax.value_and_grad(log_likelihood))(np.array([-50.0, -50, 50, 50]))
    assert np.isfinite(value) and np.isfinite(slopes).all()
    assert slopes[1] > 0 > slopes[2]


def test_the_logistic_gradient_is_right_at_zero():
    density = LogDensity(models.logistic_regression, np.ones((1, 1)), np.ones(1))
    np.testing.assert_allclose(density.gradient([0.0, 0.0]), 0.5)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.ones(3), np.ones(3)), {}, r"x\[:, None\]"),
        ((np.ones((3, 1)), np.ones((3, 1))), {}, "one value for each row"),
        ((np.ones((3, 1)), np.ones(3)), {"priors": {"beta": 1}}, "no site 'beta'"),
    ],
)
def test_the_models_refuse_bad_arguments(arguments, options, message):
    with pytest.raises(InputError, match=message):
        LogDensity(models.linear_regression, *arguments, model_kwargs=options)


def test_the_whitening_is_a_bijection_with_the_stated_jacobian(float64):
    rng = np.random.default_rng(0)
    others = ((np.array([2]), dist.HalfNormal(2.0)), (np.array([3]), dist.Laplace()))
    mixing, scale = np.eye(4) + np.outer([1, 0, 0, 0], [0, 5.0, -2, 1]), np.arange(1.0, 5)
    inverse, first = np.linalg.inv(mixing), np.zeros(1, int)
    priors = Priors(mixing, inverse, np.ones(4), scale, scale, first, np.ones(1), others)
    axes = principal_axes(priors, np.triu(rng.normal(size=(4, 4))), rng.normal(size=4))

    @jax.jit
    def both_ways(u):
        prior = CoefficientPrior(priors, axes, 0.5)
        onto = biject_to(prior.support)
        w, slopes = onto(u), jax.jacfwd(onto)(u)
        return w, onto.inv(w), slopes, onto.log_abs_det_jacobian(u, w), prior.log_prob(w)

    w, back, slopes, log_jacobian, log_prior = map(np.asarray, both_ways(u := rng.normal(size=4)))
    np.testing.assert_allclose(back, u)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(slopes)[1])
    normal = stats.norm.logpdf(mixing[:2] @ w, 1, [1, 2]).sum()
    rest = stats.halfnorm.logpdf(w[2], scale=2) + stats.laplace.logpdf(w[3])
    assert log_prior == pytest.approx(normal + rest)
