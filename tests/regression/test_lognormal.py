import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from langevin_ppl import InputError, load, regress, save, write_report

TERMS = "x + offset(log(t))"


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 600
    table = pd.DataFrame({"x": rng.normal(50, 10, n), "t": rng.uniform(1, 3, n)})
    return table.assign(y=table["t"] * rng.lognormal(3 + 0.04 * table["x"], 0.8))


@pytest.fixture(scope="module")
def fit(table):
    return regress(f"y ~ {TERMS}", table, family="lognormal", held_out=table.head(50))


@pytest.fixture(scope="module")
def ols(table):
    return smf.ols("np.log(y / t) ~ x", table).fit()


def test_it_is_least_squares_on_the_log(fit, ols, table):
    mle, sigma = fit.summary()["mle"], (ols.ssr / ols.nobs) ** 0.5
    assert fit.posterior.diagnosis.ok
    assert (np.abs(mle[fit.terms] - ols.params) < 1e-4 * ols.bse).all()
    assert mle["sigma"] == pytest.approx(sigma, rel=1e-5)
    assert fit.priors == regress(f"log(y) ~ {TERMS}", table).priors
    plug_in = stats.lognorm.logpdf(table["y"], sigma, scale=table["t"] * np.exp(ols.fittedvalues))
    assert fit.comparison.predictive["log_score"]["mle"] == pytest.approx(plug_in[:50].mean())


def test_predictions_and_densities_are_on_the_scale_of_y(fit, table):
    new, burn_in = table.head(20), fit.posterior.diagnosis.burn_in
    x, t, y = (new[name].to_numpy() for name in "xty")
    draws = {name: values[..., None] for name, values in fit.draws.items()}
    truth = stats.lognorm(draws["sigma"], scale=t * np.exp(draws["Intercept"] + draws["x"] * x))
    ours = fit.predict(new)

    def mixed(values):
        return values[:, burn_in:].mean(axis=(0, 1))

    np.testing.assert_allclose(ours["mean"], mixed(truth.mean()))
    np.testing.assert_allclose(ours["density"], mixed(truth.pdf(y)))
    for end, tail in (("lower", 0.05), ("upper", 0.95)):
        below = truth.mean() < ours[f"credible_{end}"].to_numpy()
        np.testing.assert_allclose(mixed(below), tail, atol=1e-3)
        np.testing.assert_allclose(mixed(truth.cdf(ours[f"predictive_{end}"])), tail, atol=1e-4)
    pointwise = fit.to_arviz(log_likelihood=True).log_likelihood["y"]
    np.testing.assert_allclose(pointwise[..., :20], truth.logpdf(y))


def test_the_reduced_likelihood_keeps_the_jacobian(table, ols):
    density = regress(f"y ~ {TERMS}", table, family="lognormal").posterior.density
    with jax.enable_x64(True):
        sites = {"coefficients": ols.params.to_numpy(), "sigma": (ols.ssr / ols.nobs) ** 0.5}
        ours = float(density.log_likelihood(density.unconstrain(sites)))
    assert ours == pytest.approx(ols.llf - np.log(table["y"]).sum())


@pytest.mark.slow
def test_sgld_reads_it_by_rows(table, ols):
    fit = regress(f"y ~ {TERMS}", table, family="lognormal", sampler="sgld")
    ours = fit.posterior.summary().loc[fit.terms]
    assert fit.posterior.diagnosis.ok
    assert (np.abs(ours["mean"] - ols.params) < 4 * ours["mcse_mean"]).all()
    assert (np.abs(ours["sd"] - ols.bse) < 4 * ours["mcse_sd"]).all()


def test_it_is_saved_and_reported(fit, table, tmp_path):
    save(fit, tmp_path / "fit.nc")
    for again in (load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(again.predict(table), fit.predict(table))
    write_report(fit, tmp_path / "fit.html")
    html = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "Log-normal regression" in html and "look like one more of its simulations" in html


def test_a_response_of_zero_or_less_is_refused(fit, table):
    bad = table.copy()
    bad.loc[[3, 7], "y"] = [0, -1]
    message = r"above zero.* index 3, 7.*Correct or remove"
    with pytest.raises(InputError, match=message):
        regress("y ~ x", bad, family="lognormal")
    with pytest.raises(InputError, match=message):
        fit.predict(bad)
