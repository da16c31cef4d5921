"""`fit_map` and `fit_mle` against statsmodels and closed forms."""

import pickle
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import statsmodels.api as sm

from langevin_ppl import InputError, LangevinWarning, fit_map, fit_mle
from langevin_ppl.models import linear_regression, logistic_regression, poisson_regression
from langevin_ppl.optimize.search import hessian

pytestmark = [pytest.mark.usefixtures("float64"), pytest.mark.filterwarnings("error")]

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3)) * [15, 1, 1e-3] + [200, 0, 0]
Y = X @ [50, 100, 0] - 5800 + 400 * RANDOM.normal(size=60)


def dataset(name):
    data = getattr(sm.datasets, name).load_pandas()
    return np.asarray(data.exog, float), np.asarray(data.endog, float)


def coefficients(sites):
    return np.r_[sites["intercept"], sites["coefficients"]]


def assert_matches(estimate, values, errors):
    assert estimate.converged, estimate.message
    assert (abs(coefficients(estimate.params) - values) < 1e-4 * errors).all()
    np.testing.assert_allclose(coefficients(estimate.standard_errors), errors, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "method"),
    [("longley", None), ("longley", "gd"), ("longley", "sgd"), ("stackloss", None)],
)
def test_raw_linear_data_give_least_squares(name, method):
    X, y = dataset(name)
    truth = sm.OLS(y, sm.add_constant(X)).fit(method="qr")
    estimate = fit_mle(linear_regression, X, y, method=method)
    # The MLE of the noise divides by n, where least squares divides by n − p.
    assert_matches(estimate, truth.params, truth.bse * np.sqrt(truth.df_resid / len(y)))
    assert estimate.log_density == pytest.approx(truth.llf, abs=1e-7)
    sigma = np.sqrt(truth.ssr / len(y))
    assert estimate.standard_errors["sigma"] == pytest.approx(sigma / np.sqrt(2 * len(y)), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "model", "family"),
    [
        ("spector", logistic_regression, sm.families.Binomial),
        ("fair", logistic_regression, sm.families.Binomial),
        ("cpunish", poisson_regression, sm.families.Poisson),
        ("randhie", poisson_regression, sm.families.Poisson),
    ],
)
def test_raw_logistic_and_poisson_data_match_statsmodels(name, model, family):
    X, y = dataset(name)
    y = (y > 0) * 1.0 if model is logistic_regression else y
    truth = sm.GLM(y, sm.add_constant(X), family=family()).fit(tol=1e-13)
    assert_matches(fit_mle(model, X, y), truth.params, truth.bse)


def ridge(X, y):
    priors = {
        "intercept": dist.Normal(0, 30.0),
        "coefficients": dist.Normal(0, 30.0),
        "sigma": 400.0,
    }
    linear_regression(X, y, priors=priors)


def ridge_solution(X, y):
    design = sm.add_constant(X)
    covariance = np.linalg.inv(design.T @ design / 400**2 + np.eye(design.shape[1]) / 30**2)
    return covariance @ design.T @ y / 400**2, covariance


def test_a_gaussian_prior_gives_ridge_regression_and_an_exact_laplace_approximation():
    estimate = fit_map(ridge, X, Y)
    mean, covariance = ridge_solution(X, Y)
    errors = np.sqrt(np.diag(covariance))
    assert_matches(estimate, mean, errors)
    assert estimate.history["objective"].iloc[-1] == pytest.approx(-estimate.log_density)
    assert (estimate.history["example_gradients"] == 60 * estimate.history.iloc[:, 0]).all()

    draws = estimate.sample_laplace(10_000, seed=1)
    draws = np.c_[draws["intercept"], draws["coefficients"]]
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert (abs(whitened.mean(1)) < 4 / 100).all()
    assert (abs(np.cov(whitened) - np.eye(4)) < 4 * np.sqrt(2) / 100).all()
    assert pickle.loads(pickle.dumps(estimate)).summary().equals(estimate.summary())


def test_new_data_and_the_other_objective_compile_nothing(caplog):
    fit_map(ridge, X, Y)
    with jax.log_compiles():
        estimate = fit_map(ridge, X[::-1] + 1, Y + 100)
        fit_mle(ridge, X, Y)
    assert not [record for record in caplog.records if "Compiling" in record.message]
    mean, covariance = ridge_solution(X[::-1] + 1, Y + 100)
    assert_matches(estimate, mean, np.sqrt(np.diag(covariance)))


def gamma():
    numpyro.deterministic("square", numpyro.sample("x", dist.Gamma(3.0, 1.0)) ** 2)


@pytest.mark.parametrize(("jacobian", "mode"), [(False, 2.0), (True, 3.0)])
def test_the_mode_is_in_the_users_parameters_unless_asked(jacobian, mode):
    estimate = fit_map(gamma, jacobian=jacobian)
    assert estimate.params["x"] == pytest.approx(mode)
    assert estimate.standard_errors["x"] == pytest.approx(mode**0.5, rel=1e-5)
    assert estimate.standard_errors["square"] == pytest.approx(2 * mode**1.5, rel=1e-5)
    assert f"{mode:.2f}" in str(estimate)


def test_a_param_is_optimised_and_a_factor_counts_where_the_user_says():
    def model():
        rate = numpyro.param("rate", 1.0, constraint=dist.constraints.positive)
        numpyro.factor("penalty", -rate)
        numpyro.sample("y", dist.Poisson(rate), obs=np.array([2, 3, 7]))

    assert fit_map(model).params["rate"] == pytest.approx(3)
    assert fit_mle(model).params["rate"] == pytest.approx(3)
    assert fit_mle(model, prior_factors=["penalty"]).params["rate"] == pytest.approx(4)


def test_the_higher_of_two_modes_is_found_and_a_given_start_is_obeyed():
    def model():
        weights, parts = (
            dist.Categorical(jnp.array([0.1, 0.9])),
            dist.Normal(jnp.array([0.0, 2.0]), 0.2),
        )
        numpyro.sample("x", dist.MixtureSameFamily(weights, parts))

    assert fit_map(model).params["x"] == pytest.approx(2)
    assert fit_map(model, init_params={"x": 0.3}).params["x"] == pytest.approx(0, abs=1e-6)


def test_a_laplace_prior_gives_the_lasso():
    y = np.array([-3.0, -0.4, 0.0, 0.9, 2.5])

    def model():
        numpyro.sample("y", dist.Normal(numpyro.sample("w", dist.Laplace().expand([5])), 1), obs=y)

    estimate = fit_map(model)
    assert estimate.converged
    np.testing.assert_allclose(estimate.params["w"], [-2, 0, 0, 0, 1.5], atol=1e-5)
    np.testing.assert_allclose(estimate.standard_errors["w"], [1, np.nan, np.nan, np.nan, 1])


def test_a_model_without_second_derivatives():
    @jax.custom_vjp
    def double(x):
        return 2 * x

    double.defvjp(lambda x: (double(x), None), lambda _, slope: (2 * slope,))

    def model():
        rate = numpyro.deterministic("rate", double(numpyro.sample("half", dist.HalfNormal())))
        numpyro.sample("y", dist.Poisson(rate), obs=9)

    estimate = fit_mle(model)
    assert estimate.params["rate"] == pytest.approx(9)
    assert estimate.standard_errors["rate"] == pytest.approx(3)


@pytest.mark.slow
def test_high_dimensions_are_verified_without_a_square_matrix(monkeypatch):
    monkeypatch.setattr(hessian, "LARGEST_HESSIAN", 100)
    y, scales = np.random.default_rng(1).normal(size=600), np.geomspace(1e-2, 1e2, 600)

    def model():
        mean = numpyro.sample("mean", dist.Normal())
        effects = numpyro.sample("effects", dist.Normal(mean, 1).expand([600]))
        numpyro.sample("y", dist.Normal(effects, scales), obs=y)

    estimate, weights = fit_map(model), 1 / (1 + scales**2)
    mean = weights @ y / (1 + weights.sum())
    assert estimate.converged
    assert "not computed for 601 parameters" in estimate.message
    np.testing.assert_allclose(estimate.params["effects"], mean + weights * (y - mean), atol=1e-5)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((X, Y), {"method": "adam"}, "method='adam' is unknown"),
        ((X, Y), {"max_steps": 0}, "max_steps=0"),
        ((X, Y), {"seed": -1}, "seed=-1"),
        ((X, Y), {"init_params": {"slope": 1}}, "unknown sites"),
        ((X, Y), {"init_params": {"intercept": np.nan}}, "'intercept' is not finite"),
        ((X, np.r_[np.nan, Y[1:]]), {}, "nan|NaN"),
    ],
)
def test_bad_input_is_named(args, options, message):
    warnings.filterwarnings("ignore", "Out-of-support")
    with pytest.raises(InputError, match=message):
        fit_map(ridge, *args, **options)


def test_a_limit_on_steps_is_reported():
    with pytest.warns(LangevinWarning, match="ran out of steps"):
        estimate = fit_mle(linear_regression, *dataset("longley"), max_steps=3)
    assert estimate.outcome == "out of steps"
    assert estimate.summary()["standard_error"].isna().all()
    with pytest.raises(InputError, match="no Laplace approximation"):
        estimate.sample_laplace()


SHARDED = """
import jax, numpy as np, numpyro, numpyro.distributions as dist
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from langevin_ppl import LogDensity, fit_map
from langevin_ppl.optimize import gradient_descent

def model(X, y):
    mean = numpyro.deterministic("mean", X @ numpyro.sample("w", dist.Normal().expand([2])))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(mean, 1), obs=y)

X, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40.0)
data = jax.device_put((X, y), NamedSharding(Mesh(jax.devices(), ("rows",)), PartitionSpec("rows")))
density = LogDensity(model, *data)
assert all(len(x.addressable_shards[0].data) == 20 for x in density.terms.data if x.size >= 40)
exact = np.linalg.solve(X.T @ X + np.eye(2), X.T @ y)
for result in fit_map(model, *data), gradient_descent(density, tolerance=1e-14):
    assert result.converged
    np.testing.assert_allclose(result.params["mean"], X @ exact, atol=1e-6)
"""


@pytest.mark.slow
def test_data_sharded_by_rows():
    done = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
