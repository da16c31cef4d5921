"""`Posterior`'s methods, on draws with a known distribution."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from chains import ar1, posterior_of
from numpyro.contrib.control_flow import scan
from scipy import special, stats

from langevin_ppl import InputError, LangevinWarning, LogDensity, diagnose
from langevin_ppl.diagnostics import adapter

X, Y = np.array([0.0, 1.0, 2.0]), np.array([9.0, 9.0, 9.0])


def normal_posterior(rho=0.8, shape=(4, 2000, 2), seed=0):
    draws = ar1(rho, shape, seed)
    return posterior_of({"x": draws}, positions=draws, gradients=-draws)


def line(x, y=None):
    slope = numpyro.sample("slope", dist.Normal())
    mean = numpyro.deterministic("mean", slope * x)
    numpyro.factor("penalty", -(slope**2))
    with numpyro.plate("rows", len(x), subsample_size=2) as rows:
        observed = None if y is None else jnp.asarray(y)[rows]
        numpyro.sample("y", dist.Normal(mean[rows], 0.5), obs=observed)


@pytest.fixture(scope="module")
def fitted_line():
    slope = (2 + 0.3 * ar1(0, (4, 1003))).astype(np.float32)
    return posterior_of(
        {"slope": slope, "mean": slope[..., None] * X.astype(np.float32)},
        diagnosis_options={"deterministic": ["mean"]},
        density=LogDensity(line, X, Y),
        sample_stats={"lp": -slope, "diverging": slope > 9},
    )


def test_the_mcse_respects_autocorrelation():
    estimate, mcse = normal_posterior(0.9, (4, 20_000, 2)).expectation(lambda s: s["x"][0] ** 2)
    # The squares of an AR(1) chain have variance 2 and autocorrelation ρ²ᵏ.
    assert mcse == pytest.approx(np.sqrt(2 * 1.81 / 0.19 / 80_000), rel=0.1)
    assert abs(estimate - 1) < 4 * mcse


def test_numpy_jax_and_plain_python_functions_agree():
    posterior = normal_posterior(shape=(4, 300, 2))
    expected = np.maximum(posterior.samples["x"], 0).mean(axis=(0, 1))
    for function in (
        lambda s: jnp.maximum(s["x"], 0),
        lambda s: np.maximum(s["x"], 0),
        lambda s: [value if value > 0 else 0 for value in s["x"]],
    ):
        np.testing.assert_allclose(posterior.expectation(function).estimate, expected, rtol=1e-12)


def test_control_variates_are_exact_for_a_quadratic_under_a_normal():
    result = normal_posterior().expectation(
        lambda s: (s["x"][0] + 2 * s["x"][1] + 1) ** 2, control_variates=True
    )
    assert float(result) == pytest.approx(6, abs=1e-9)


def test_control_variates_cut_the_error_and_report_it_honestly():
    scores, gains = [], []
    for seed in range(20):
        # The logarithm of a Gamma(3) variable has the gradient 3 - exp(w), and the mean ψ(3).
        w = np.log(special.gammaincinv(3, special.ndtr(ar1(0.5, (4, 500, 1), seed))))
        posterior = posterior_of({"w": w[..., 0]}, positions=w, gradients=3 - np.exp(w))
        estimate, mcse = posterior.expectation(lambda s: s["w"], control_variates=True)
        scores.append((estimate - special.digamma(3)) / mcse)
        gains.append(posterior.summary().mcse_mean["w"] / mcse)
    assert np.median(gains) > 3
    assert stats.chi2(20).ppf(0.0005) < np.sum(np.square(scores)) < stats.chi2(20).ppf(0.9995)


def test_control_variates_are_refused_where_the_density_jumps():
    w = np.abs(ar1(0, (4, 1000, 1)))
    posterior = posterior_of({"w": w[..., 0]}, positions=w, gradients=-w)
    with pytest.warns(LangevinWarning, match="not used"):
        estimate, mcse = posterior.expectation(lambda s: s["w"], control_variates=True)
    assert abs(estimate - np.sqrt(2 / np.pi)) < 4 * mcse


def test_a_bad_function_is_explained(fitted_line):
    with pytest.raises(InputError, match="not finite at draw"):
        fitted_line.expectation(lambda s: np.log(s["slope"] - 2))
    with pytest.raises(InputError, match="real number"):
        fitted_line.expectation(lambda s: s)
    with pytest.raises(IndexError):
        fitted_line.expectation(lambda s: s["mean"][3])
    with pytest.raises(InputError, match="exact gradient"):
        fitted_line.expectation(lambda s: s["slope"], control_variates=True)


@pytest.mark.parametrize("arguments", [(), (np.array([1.0, 5.0, 7.0, 10.0]),)])
def test_predictions_have_the_right_distribution(fitted_line, arguments):
    x = arguments[0] if arguments else X
    predicted = fitted_line.predict(*arguments)
    assert set(predicted) == {"y", "mean"}
    np.testing.assert_allclose(predicted["mean"], fitted_line.samples["slope"][..., None] * x, 1e-5)
    noise = (predicted["y"] - predicted["mean"]).ravel()
    assert stats.kstest(noise, stats.norm(0, 0.5).cdf).pvalue > 0.001


def test_observations_without_a_plate_and_inside_a_scan_are_each_drawn():
    def model(y):
        level = numpyro.sample("level", dist.Normal())
        numpyro.sample("flat", dist.Normal(level), obs=y)

        def step(last, observed):
            return numpyro.sample("series", dist.Normal(level + last), obs=observed), None

        scan(step, 0.0, y)

    posterior = posterior_of({"level": 1e-3 * ar1(0, (2, 500)).astype(np.float32)})
    with pytest.raises(InputError, match="model=model"):
        posterior.predict(Y)
    predicted = posterior.predict(Y, model=model)
    np.testing.assert_allclose(predicted["series"].mean(axis=(0, 1)), [0, 9, 9], atol=4 / 1000**0.5)
    covariance = np.cov(predicted["flat"].reshape(-1, 3).T)
    np.testing.assert_allclose(covariance, np.eye(3), atol=4 * (2 / 1000) ** 0.5)


def test_a_latent_site_of_another_size_is_refused():
    def model(size):
        with numpyro.plate("groups", size):
            numpyro.sample("y", dist.Normal(numpyro.sample("effect", dist.Normal())))

    with pytest.raises(InputError, match=r"'effect' was sampled with shape \(3,\)"):
        posterior_of({"effect": ar1(0, (2, 30, 3))}).predict(5, model=model)


def test_to_arviz(fitted_line):
    data = fitted_line.to_arviz(log_likelihood=True)
    assert data["posterior"]["mean"].dims == ("chain", "draw", "mean_dim_0")
    np.testing.assert_array_equal(data["sample_stats"]["lp"], fitted_line.sample_stats["lp"])
    expected = stats.norm(fitted_line.samples["mean"], 0.5).logpdf(Y)
    np.testing.assert_allclose(data["log_likelihood"]["y"], expected, rtol=1e-4)
    assert diagnose(data).ok


def test_summary_selects_sites_and_scalars(fitted_line):
    assert list(fitted_line.summary(["mean[2]", "slope"]).index) == ["mean[2]", "slope"]
    assert len(fitted_line.summary("mean")) == 3
    assert fitted_line.summary().loc["slope", "mean"] == pytest.approx(2, abs=0.02)


def test_leave_one_out_matches_the_exact_answer_on_either_arviz():
    y = np.array([-1.0, -0.4, 0.1, 0.3, 0.8, 1.4], dtype=np.float32)

    def model():
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, 100))), obs=y)

    draws = (y.mean() + ar1(0) / np.sqrt(6)).astype(np.float32)
    data = posterior_of({"mu": draws}, density=LogDensity(model)).to_arviz(log_likelihood=True)
    exact = stats.norm((y.sum() - y) / 5, np.sqrt(1 + 1 / 5)).logpdf(y)
    np.testing.assert_allclose(adapter.loo(data)["elpd"], exact, atol=0.04)


def test_a_function_that_draws_random_numbers_draws_them_at_every_draw():
    rng = np.random.default_rng(0)
    chance, mcse = normal_posterior(0).expectation(lambda s: s["x"][0] + rng.normal() > 1)
    assert mcse < 0.01
    assert abs(chance - special.ndtr(-(0.5**0.5))) < 4 * mcse


@pytest.mark.filterwarnings("error")
def test_predicting_without_the_settings_of_the_fit_gets_a_warning():
    def model(x, y=None, noise=1.0):
        numpyro.sample("y", dist.Normal(numpyro.sample("slope", dist.Normal()) * x, noise), obs=y)

    density = LogDensity(model, X, model_kwargs={"y": Y, "noise": 9.0})
    posterior = posterior_of({"slope": ar1(0, (2, 30)).astype(np.float32)}, density=density)
    with pytest.warns(LangevinWarning, match="with 'noise' in model_kwargs"):
        posterior.predict(X)
    posterior.predict(X, model_kwargs={"noise": 9.0})
