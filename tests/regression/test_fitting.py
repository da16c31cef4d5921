import warnings

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

from langevin_ppl import ULA, LangevinWarning, compare_estimates, regress
from langevin_ppl.regression import exact_posterior
from langevin_ppl.regression.model.conflict import weighty_defaults
from langevin_ppl.regression.model.priors import Priors


def gaussian_truth(X, y):
    """Means and SDs under the default priors: the conjugate posterior, summed over sigma."""
    sd = y.std(ddof=1)
    design = np.column_stack([np.ones(len(y)), X])
    uncentre = np.eye(design.shape[1])
    variances, axes = np.linalg.eigh(np.corrcoef(X.T))
    variances[variances < 1e-12] = 1  # Directions that no row informs.
    uncentre[1:, 1:] = axes / np.sqrt(variances) / X.std(0, ddof=1)[:, None]
    uncentre[0, 1:] = -X.mean(0) @ uncentre[1:, 1:]
    prior = {
        "prior_mean": np.eye(design.shape[1])[0] * y.mean(),
        "prior_covariance": (2.5 * sd) ** 2,
    }
    sigmas = sd * np.geomspace(1e-4, 20, 500)
    parts = [exact_posterior(design @ uncentre, y, sigma=sigma, **prior) for sigma in sigmas]
    logs = np.array([part.log_evidence for part in parts]) - sigmas / sd + np.log(sigmas)
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    means = np.column_stack([[uncentre @ part.mean for part in parts], sigmas])
    variances = [[*np.diag(uncentre @ part.covariance @ uncentre.T), 0] for part in parts]
    mean = weights @ means
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def assert_matches(fit, mean, sd):
    table = fit.posterior.summary()
    assert fit.posterior.diagnosis.ok
    assert (np.abs(table["mean"] - mean) < 4 * table["mcse_mean"]).all()
    assert (np.abs(table["sd"] - sd) < 4 * table["mcse_sd"]).all()


def assert_mle(fit, params, errors):
    assert (np.abs(fit.summary()["mle"].to_numpy()[: len(params)] - params) < 1e-4 * errors).all()


def test_penguins_in_grams(fit, penguins):
    ols = smf.ols(fit.formula, penguins).fit()
    columns = [ols.model.exog_names.index(name) for name in fit.terms]
    summary = fit.summary()
    assert list(summary) == ["mean", "sd", "lower", "upper", "map", "mle", "ess", "r_hat"]
    assert list(summary.index) == [*fit.terms, "sigma"] == list(fit.priors)
    assert (fit.num_observations, fit.num_dropped, fit.conflicts) == (333, 11, ())
    assert_matches(fit, *gaussian_truth(ols.model.exog[:, columns[1:]], ols.model.endog))
    assert_mle(fit, ols.params[fit.terms], ols.bse[fit.terms])
    assert ((summary["map"] - ols.params)[fit.terms].abs() < 0.02 * ols.bse[fit.terms]).all()
    assert list(fit.posterior.diagnosis.table.index) == list(summary.index)
    assert fit.posterior.samples["sigma"].dtype == np.float64
    assert not jax.config.jax_enable_x64


def test_the_fit_prints_all_that_a_reader_needs(fit):
    for text in (str(fit), fit._repr_html_()):
        for part in (
            "333 rows; 11",
            "species = Adelie",
            "Computation: OK",
            "Normal(4207, 2013)",
            "MAP is",
        ):
            assert part in text
    assert max(map(len, str(fit).splitlines())) <= 88
    assert str(fit).startswith("Linear regression: ")
    computation, model, *_, last = str(fit).split("\n\n")[-1].splitlines()
    assert computation.startswith("Computation: ") and model.startswith("Model: ")
    assert last.startswith("The MAP is") and last.endswith("says why.")


def test_the_comparison_carries_the_terms(fit):
    again = compare_estimates(fit.posterior).table
    assert list(again.index) == list(fit.comparison.table.index) == list(fit.priors)
    np.testing.assert_allclose(again["map"], fit.summary()["map"], rtol=1e-5)


def test_held_out_rows_score_the_plug_in_and_the_posterior(fit, penguins):
    new = penguins.dropna().head(40)
    scored = regress(fit.formula, penguins, held_out=new)
    scores = scored.comparison.predictive["log_score"]
    ols = smf.ols(fit.formula, penguins).fit()
    plug_in = stats.norm.logpdf(new["body_mass_g"], ols.predict(new), (ols.ssr / ols.nobs) ** 0.5)
    assert scores["mle"] == pytest.approx(plug_in.mean())
    assert scores["posterior"] == pytest.approx(scored.predict(new)["log_density"].mean(), abs=0.01)
    assert "held-out rows" in str(scored)
    pd.testing.assert_frame_equal(scored.summary(), fit.summary())  # The same seed.


def test_other_units_give_the_same_fit_and_compile_nothing(fit, penguins, caplog):
    scaled = penguins.assign(
        body_mass_g=penguins["body_mass_g"] * 1e-9,
        flipper_length_mm=penguins["flipper_length_mm"] + 1e9,
    )
    with jax.log_compiles():
        other = regress(fit.formula, scaled)
    assert "Compiling" not in caplog.text
    ours, theirs = (each.summary().iloc[1:] for each in (fit, other))
    assert other.posterior.diagnosis.ok
    assert ((theirs["mean"] * 1e9 - ours["mean"]).abs() < 0.2 * ours["sd"]).all()
    assert ((theirs["map"] * 1e9 - ours["map"]).abs() < 1e-3 * ours["sd"]).all()


def test_a_prior_in_conflict_with_the_data_warns(fit, penguins):
    formula = "body_mass_g ~ flipper_length_mm + island + sex"
    priors = {"flipper_length_mm": dist.Normal(0, 10), "Intercept": "Normal(0, 10)"}
    with pytest.warns(LangevinWarning, match="conflict") as caught:
        clash = regress(formula, penguins, priors=priors)
    assert len(caught) == len(clash.conflicts) == 2
    assert clash.priors["Intercept"] == "Normal(0, 10)"
    assert abs(clash.summary().loc["Intercept", "mean"]) < 30
    assert clash.summary().loc["Intercept", "mle"] < -3000
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        calm = regress(formula, penguins, priors={"island": dist.Normal(0, 300)})
    assert calm.priors["island[T.Dream]"] == calm.priors["island[T.Torgersen]"] == "Normal(0, 300)"


def test_default_priors_that_are_not_weak_are_pointed_out(fit):
    assert not fit.notes
    evidence = pd.DataFrame({"standard_error": [0.1, 2.0]}, ["x", "z"])
    priors = Priors(*[np.eye(2)] * 2, np.zeros(2), np.ones(2), np.ones(2), np.zeros(0), np.ones(1))
    (note,) = weighty_defaults(priors, evidence, ["x", "z"])
    assert "little about 'z'," in note


@pytest.mark.slow
def test_raw_longley():
    data = sm.datasets.longley.load_pandas()
    fit = regress("TOTEMP ~ .", data.data)
    ols = sm.OLS(data.endog, sm.add_constant(data.exog)).fit(method="qr")
    assert_matches(fit, *gaussian_truth(data.exog.to_numpy(), data.endog.to_numpy()))
    assert_mle(fit, ols.params, ols.bse)


@pytest.mark.slow
def test_more_columns_than_rows_gives_a_posterior_and_no_mle():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 7)), columns=list("yabcdef"))
    with pytest.warns(LangevinWarning, match="no MLE"):
        fit = regress("y ~ .", table)
    assert_matches(fit, *gaussian_truth(table.to_numpy()[:, 1:], table["y"].to_numpy()))
    assert fit.summary()["mle"].isna().all()
    assert any("unbounded" in note for note in fit.notes)


def test_a_repeated_column_is_named(fit, penguins):
    penguins["twice"] = 2 * penguins["year"]
    with pytest.warns(LangevinWarning, match="do not identify 'year', 'twice'"):
        repeated = regress("body_mass_g ~ year + twice + species", penguins)
    assert repeated.posterior.diagnosis.ok
    assert repeated.summary()["mle"].isna().all()


@pytest.mark.slow
def test_a_bounded_prior_with_known_noise_is_a_truncated_normal():
    y = np.random.default_rng(0).normal(-1, 2, 50)
    with pytest.warns(LangevinWarning, match="conflict"):
        fit = regress("y ~ 1", {"y": y - 0.5}, priors={"Intercept": "HalfNormal(10)", "sigma": 2})
    exact = exact_posterior(np.ones((50, 1)), y - 0.5, prior_covariance=100, sigma=2).summary()
    mean, sd = exact.iloc[0]
    truth = stats.truncnorm(-mean / sd, np.inf, mean, sd)
    assert_matches(fit, truth.mean(), truth.std())
    assert fit.summary().loc["Intercept", "mle"] == pytest.approx(y.mean() - 0.5)
    assert fit.predict().loc[0, "predictive_upper"] == pytest.approx(truth.mean() + 3.29, abs=0.03)


def test_separated_labels_have_a_posterior_and_no_mle():
    x = np.linspace(-1, 1, 40)
    fit = regress("y ~ x", {"x": x, "y": np.where(x > 0, "yes", "no")}, family="bernoulli")
    a, b = np.meshgrid(np.linspace(-20, 20, 201), np.linspace(-2, 398, 801))
    square = (a**2 + b**2 * x.var(ddof=1)) / 2.5**2
    logs = -1.5 * np.log1p(square) - square / 20**2 / 2
    logs -= sum(np.logaddexp(0, -np.sign(each) * (a + b * each)) for each in x)
    mean = np.array([np.average(each, weights=np.exp(logs)) for each in (a, b)])
    squares = np.array([np.average(each**2, weights=np.exp(logs)) for each in (a, b)])
    assert_matches(fit, mean, np.sqrt(squares - mean**2))
    assert fit.summary()["mle"].isna().all()
    assert fit.summary()["map"].notna().all()
    assert "No MLE exists" in str(fit)
    assert "y is yes" in str(fit)


@pytest.mark.sweep
@pytest.mark.slow
@pytest.mark.parametrize("family", ["student_t", "negative_binomial"])
def test_predictive_intervals_cover_and_the_mle_is_statsmodels(family):
    rng, n = np.random.default_rng(0), 11_000
    table = pd.DataFrame({"x": rng.normal(200, 10, n), "t": rng.uniform(1, 3, n)})
    eta = 0.03 * table["x"] - 1 + np.log(table["t"])
    counts = rng.poisson(rng.gamma(4, np.exp(eta) / 4))
    table["y"] = eta + rng.standard_t(4, n) if family == "student_t" else counts
    old, new = table[:1000], table[1000:]
    fit = regress("y ~ x + offset(log(t))", old, family=family)
    predicted = fit.predict(new)
    inside = new["y"].between(predicted["predictive_lower"], predicted["predictive_upper"])
    assert fit.posterior.diagnosis.ok
    assert inside.mean() == pytest.approx(0.9, abs=0.02)
    mle = fit.summary()["mle"].to_numpy()
    if family == "student_t":
        residuals = old["y"] - np.log(old["t"]) - mle[0] - mle[1] * old["x"]
        np.testing.assert_allclose(stats.t.fit(residuals), [mle[3], 0, mle[2]], atol=2e-3)
    else:
        model = smf.negativebinomial("y ~ x", old, exposure=old["t"])
        result = model.fit(1.001 * mle, method="newton", disp=0)
        assert_mle(fit, result.params, result.bse)


@pytest.mark.slow
def test_sgld_on_many_rows_and_the_hint_to_use_it(monkeypatch, caplog):
    rng, n = np.random.default_rng(0), 4000
    table = pd.DataFrame({"x": rng.normal(200, 10, n), "t": rng.uniform(1, 3, n)})
    table["y"] = rng.poisson(table["t"] * np.exp(0.03 * table["x"] - 5))
    truth = smf.poisson("y ~ x", table, exposure=table["t"]).fit(disp=0)
    monkeypatch.setattr("langevin_ppl.regression.fitting._ROWS_FOR_SGLD", n)
    for sampler in ("sgld", None):
        fit = regress("y ~ x + offset(log(t))", table, family="poisson", sampler=sampler)
        assert_matches(fit, truth.params, truth.bse)
        assert_mle(fit, truth.params, truth.bse)
        assert fit.posterior.settings["sampler"].lower() == (sampler or "langevin")
        assert ("--sampler sgld" in caplog.text) == bool(fit.notes) == (sampler is None)


def test_a_failed_verdict_names_the_terms(penguins):
    def crawl(model):
        return ULA(model, step_size=1e-7)

    with pytest.warns(LangevinWarning, match="should not be trusted") as caught:
        fit = regress("body_mass_g ~ year", penguins, sampler=crawl, target_ess=20)
    assert len(caught) == 1
    assert "year" in str(caught[0].message)
    assert "coefficients[" not in str(fit)
    assert "NOT OK" in str(fit)


def test_the_limit_that_a_verdict_names_is_an_argument():
    with pytest.warns(LangevinWarning, match="max_steps=100"):
        regress("y ~ x", {"x": range(40), "y": [2 * x + x % 2 for x in range(40)]}, max_steps=100)
