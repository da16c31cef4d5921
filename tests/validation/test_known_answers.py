"""The answers that the studies take for true, against other ways of finding them."""

from functools import partial

import jax
import numpy as np
import pytest
from numpyro.infer.util import initialize_model, log_density
from scipy import special, stats

PLANAR = [
    "ring",
    "raw_regression",
    "lasso",
    "small_logistic",
    "separated_logistic",
    "small_poisson",
]
DECEPTIVE = ["jump", "spike_0.01", "rare_wide_component", "vague_concentration", "uniform_bound"]


def assert_standard(target, draws, weights):
    """Weighted draws have the target's moments and quantiles, within four standard errors."""
    assert 1 / (weights**2).sum() > 1000
    standard = target.standardised({site: x[None] for site, x in draws.items()})[0]
    mean, sd, low, high = target.truth()
    tails = np.array([standard < (low - mean) / sd, standard > (high - mean) / sd])
    for centred in (standard, standard**2 - 1, *(tails - 0.05)):
        assert (abs(weights @ centred) < 4 * np.sqrt(weights**2 @ centred**2)).all()


def site_shapes(model, args):
    def start(key):
        info = initialize_model(key, model, model_args=args)
        return info.postprocess_fn(info.param_info.z)

    return {site: x.shape for site, x in jax.eval_shape(start, jax.random.key(0)).items()}


@pytest.mark.slow
def test_every_target_has_a_moment_for_each_judged_scalar(study):
    targets = study("targets").TARGETS
    assert len(targets) >= 25
    for name, target in targets.items():
        shapes = site_shapes(target.model, target.args)
        draws = {site: np.full((2, 3, *shape), 0.5) for site, shape in shapes.items()}
        assert np.isfinite(target.standardised(draws)).all(), name


def test_every_posteriordb_model_takes_the_data_that_its_recipe_makes(study):
    class MadeUp(dict):
        def __missing__(self, name):
            return np.arange(1.0, 9)

    posteriors = study("posteriors")
    data = MadeUp(X=np.ones((8, 3)), K=np.array(2.0), sigma1=np.array(0.5))
    for name, (model, arguments) in (posteriors.REGRESSIONS | posteriors.HARD).items():
        assert site_shapes(model, arguments(data)), name


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_errors_are_in_true_sds_and_broken_draws_fail(study, bad):
    problem = study("problem").Problem(print, {"x": ([0, 10], [1, 2])})
    draws = np.array([[[-1, 9], [0, 12], [1, 15.0]]])
    assert problem.errors({"x": draws}) == pytest.approx((1, 0.5))
    draws[0, 0, 0] = bad
    assert problem.errors({"x": draws}) == (np.inf, np.inf)
    assert study("harness").smallest_ess(draws) == 0


def test_eight_schools_quadrature_matches_weighted_prior_draws(study):
    target = study("targets").TARGETS["centred_eight_schools"]
    (sigma, y), rng = target.args, np.random.default_rng(0)
    mu, tau = rng.normal(0, 5, 200_000), np.abs(5 * rng.standard_cauchy(200_000))
    theta = rng.normal(mu[:, None], tau[:, None], (200_000, 8))
    weights = special.softmax(stats.norm.logpdf(y, theta, sigma).sum(axis=1))
    assert_standard(target, {"mu": mu, "tau": tau, "theta": theta}, weights)


@pytest.mark.parametrize("name", [*PLANAR, *DECEPTIVE, "centred_groups"])
def test_moments_match_importance_sampling_of_the_model_itself(study, name):
    target, rng = study("targets").TARGETS[name], np.random.default_rng(0)
    draws, log_proposal = {}, 0
    for site, (mean, sd, *_) in target.moments.items():
        noise = rng.standard_t(5, (100_000, *np.shape(mean)))
        log_proposal += stats.t.logpdf(noise, 5).reshape(len(noise), -1).sum(axis=1)
        # The answers for scales are those of their logarithms.
        if (
            site in ("tau", "sigma", "kappa", "theta")
            and target.derive is not dict
            and not np.ndim(mean)
        ):
            draws[site] = np.exp(mean + sd * noise)
            log_proposal -= np.log(draws[site])
        else:
            draws[site] = mean + sd * noise
    score = jax.jit(jax.vmap(lambda values: log_density(target.model, target.args, {}, values)[0]))
    assert_standard(target, draws, special.softmax(np.asarray(score(draws)) - log_proposal))


def test_hierarchical_quadrature_matches_dense_linear_algebra(study):
    problem, truth = study("large_problems").hierarchical(40), study("truth")
    X, group, y = problem.args
    points = truth.grid(np.geomspace(0.05, 2, 30), np.geomspace(0.7, 1.4, 20))
    log_weights, means, variances = [], [], []
    for tau, sigma in points:
        design = np.column_stack([5 * X, tau * np.eye(40)[group]]) / sigma
        covariance = np.linalg.inv(design.T @ design + np.eye(44))
        mean = covariance @ design.T @ y / sigma
        misfit = y @ (y / sigma - design @ mean) / sigma
        log_prior = np.log(tau * sigma) + stats.halfnorm.logpdf([tau, sigma]).sum()
        log_volume = np.linalg.slogdet(covariance)[1] - 2 * len(y) * np.log(sigma)
        log_weights.append(log_prior + (log_volume - misfit) / 2)
        scale = np.r_[np.full(4, 5), np.ones(40)]
        means.append(np.insert(scale * mean, 4, [tau, sigma]))
        variances.append(np.insert(scale**2 * np.diag(covariance), 4, [0, 0]))
    mean, sd = truth.mixture_moments(special.softmax(log_weights), means, np.array(variances))
    found_mean, found_sd = (
        np.hstack(column) for column in zip(*problem.moments.values(), strict=True)
    )
    np.testing.assert_allclose((found_mean - mean) / sd, 0, atol=0.005)
    np.testing.assert_allclose(found_sd, sd, rtol=0.005)


def test_corrected_laplace_matches_quadrature(study):
    problem = study("large_problems").logistic(100, predictors=2)
    X, y = problem.args

    def posterior(beta):
        return special.log_expit((2 * y - 1) * (beta @ X.T)).sum(axis=1) - (beta**2).sum(axis=1) / 2

    mean, sd, *_ = study("truth").plane_answer(posterior, 4)
    found_mean, found_sd = problem.moments["beta"]
    # The reference refuses to be less certain than 0.02 SD.
    np.testing.assert_allclose((found_mean - mean) / sd, 0, atol=0.02)
    np.testing.assert_allclose(found_sd, sd, rtol=0.02)


def test_the_uniformity_test_keeps_its_level_and_sees_a_posterior_that_is_too_wide(study):
    uniformity = study("calibration").uniformity
    normal = partial(np.random.default_rng(0).normal, size=(200, 1000))
    rejected = np.mean(uniformity(stats.norm.cdf(normal())) < 0.05)
    assert abs(rejected - 0.05) < 4 * np.sqrt(0.05 * 0.95 / 1000)
    assert np.mean(uniformity(stats.norm.cdf(normal(), scale=1.5)) < 3e-4) > 0.95
