"""Every way in which a fit can fail has a name, and none is passed off as converged."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from langevin_ppl import LangevinWarning, fit_map, fit_mle
from langevin_ppl.models import linear_regression, logistic_regression, robust_regression

pytestmark = [pytest.mark.usefixtures("float64"), pytest.mark.filterwarnings("error")]

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(50, 3))
Y = X @ [1, 2, 0] + RANDOM.normal(size=50)
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def failing(outcome, message, fit, *args, **options):
    with pytest.warns(LangevinWarning, match=message):
        estimate = fit(*args, **options)
    assert (estimate.outcome, estimate.converged) == (outcome, False)
    assert not (estimate.summary()["standard_error"] == 0).any()
    return estimate


def schools(centred):
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("schools", 8):
        if centred:
            theta = numpyro.sample("theta", dist.Normal(mu, tau))
        else:
            theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", dist.Normal()))
        numpyro.sample("y", dist.Normal(theta, ERRORS), obs=EFFECTS)


@pytest.mark.parametrize("seed", range(3))
def test_separated_data_have_a_map_and_no_mle(seed):
    data = X * [15, 1, 1] + [200, 0, 0], (X[:, 0] > 0) * 1.0
    message = r"No MLE exists.*coefficients\[0\] → ∞"
    failing("no optimum", message, fit_mle, logistic_regression, *data, seed=seed)
    assert fit_map(logistic_regression, *data, seed=seed).converged


def test_one_group_of_successes_is_named_and_the_rest_is_estimated():
    group = np.arange(50) < 8
    y = (group | (Y > 0)) * 1.0
    message = r"rising as coefficients\[2\] → ∞\."
    estimate = failing(
        "no optimum", message, fit_mle, logistic_regression, np.c_[X[:, 1:], group], y
    )
    assert np.isinf(estimate.standard_errors["coefficients"]).tolist() == [False, False, True]


@pytest.mark.parametrize("seed", range(3))
def test_centred_eight_schools_is_unbounded(seed):
    estimate = failing(
        "unbounded",
        "density is unbounded as tau → 0",
        fit_map,
        schools,
        True,
        seed=seed,
        integrate=(),
    )
    assert estimate.summary()["standard_error"].isna().all()


@pytest.mark.parametrize("seed", range(3))
def test_non_centred_eight_schools_pools_completely(seed):
    estimate = failing("boundary", "at tau → 0,", fit_map, schools, False, seed=seed)
    precision = (ERRORS**-2).sum() + 1 / 25
    assert estimate.params["mu"] == pytest.approx(EFFECTS @ ERRORS**-2 / precision, rel=1e-5)
    assert estimate.standard_errors["mu"] == pytest.approx(precision**-0.5, rel=1e-5)
    assert np.isnan(estimate.standard_errors["tau"])


@pytest.mark.slow
@pytest.mark.parametrize(("fit", "centred"), [(fit_map, True), (fit_mle, False)])
def test_with_its_effects_integrated_out_eight_schools_pools_completely(fit, centred):
    estimate = failing("boundary", "at tau → 0,.*integrated", fit, schools, centred)
    precision = (ERRORS**-2).sum() + (fit is fit_map) / 25
    np.testing.assert_allclose(estimate.params["theta"], EFFECTS @ ERRORS**-2 / precision, 1e-4)
    assert estimate.standard_errors["mu"] == pytest.approx(precision**-0.5, rel=1e-4)


def test_a_site_outside_the_likelihood_is_named():
    estimate = failing(
        "not identified", "does not depend on mu and tau", fit_mle, schools, True, integrate=()
    )
    assert np.isnan(estimate.params["mu"])
    np.testing.assert_allclose(estimate.params["theta"], EFFECTS, atol=1e-4)
    np.testing.assert_allclose(estimate.standard_errors["theta"], ERRORS)


@pytest.mark.parametrize("seed", range(3))
def test_a_curved_ridge_is_not_identified_but_functions_of_it_are(seed):
    estimate = failing(
        "not identified", "flat along", fit_mle, schools, False, seed=seed, integrate=()
    )
    np.testing.assert_allclose(estimate.standard_errors["theta"], ERRORS, rtol=1e-4)


@pytest.mark.parametrize("multiple", [1, -1e6])
def test_a_duplicated_column_is_named(multiple):
    message = r"of coefficients\[1\] and coefficients\[2\]: not identified"
    design = np.c_[X[:, :2], multiple * X[:, 1]]
    estimate = failing("not identified", message, fit_mle, linear_regression, design, Y)
    reduced = np.c_[np.ones(50), X[:, :2]]
    variance = np.linalg.lstsq(reduced, Y)[1][0] / 50 * np.linalg.inv(reduced.T @ reduced)[1, 1]
    np.testing.assert_allclose(
        estimate.standard_errors["coefficients"], [variance**0.5, np.inf, np.inf], 1e-5
    )


def test_a_nearly_duplicated_column_is_identified():
    assert fit_mle(linear_regression, np.c_[X[:, :2], X[:, 1] + 1e-7 * X[:, 2]], Y).converged


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_do_not_change_the_outcome(scale):
    plain, scaled = fit_mle(linear_regression, X, Y), fit_mle(linear_regression, X, scale * Y)
    np.testing.assert_allclose(scaled.summary() / scale, plain.summary(), atol=1e-5)


def test_an_exact_fit_is_unbounded():
    failing("unbounded", "sigma → 0", fit_mle, linear_regression, X, X @ [1.0, 2, 3])


def test_a_pole_that_numpyro_clips_is_unbounded():
    failing("unbounded", "p → 1", fit_map, lambda: numpyro.sample("p", dist.Beta(2.0, 0.5)))


def test_light_tails_do_not_lead_the_degrees_of_freedom_into_rounding_error():
    y = X[:, 0] + np.random.default_rng(1).uniform(size=50)
    estimate = failing("no optimum", "nu → ∞", fit_mle, robust_regression, X, y)
    assert estimate.log_density == pytest.approx(
        fit_mle(linear_regression, X, y).log_density, abs=0.01
    )


def test_the_edge_of_a_support_that_moves():
    def model():
        top = numpyro.sample("top", dist.HalfNormal(10))
        numpyro.sample("y", dist.Uniform(0, top), obs=jnp.array([1.0, 3.0]))

    assert failing("boundary", "along top", fit_mle, model).params["top"] == pytest.approx(3)


def test_newton_leaves_a_saddle_and_gradient_descent_reports_it():
    def model():
        a, b = numpyro.sample("a", dist.Normal()), numpyro.sample("b", dist.Normal())
        numpyro.sample("y", dist.Normal(a * b, 1), obs=5.0)

    origin = {"a": 0.0, "b": 0.0}
    failing("saddle", "along a and b", fit_map, model, init_params=origin, method="gd")
    assert abs(fit_map(model, init_params=origin).params["a"]) == pytest.approx(2)


def test_a_median_regression_is_not_verified():
    def model():
        w = numpyro.sample("w", dist.Normal().expand([3]))
        numpyro.sample("y", dist.Laplace(X @ w, 1), obs=Y)

    failing("not smooth", "cannot be verified", fit_mle, model)


@pytest.mark.slow
def test_float64_takes_over_where_float32_is_not_enough():
    with jax.enable_x64(False):
        near, far = (fit_mle(linear_regression, X, Y + offset) for offset in (0, 1e6))
    assert (near.density.dtype, far.density.dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(far.position - [0, 0, 0, 1e6, 0], near.position, atol=0.005)
