"""`compare_estimates` on exact draws of posteriors that are known in closed form."""

from dataclasses import replace

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from chains import told
from scipy import stats

from langevin_ppl import (
    InputError,
    LogDensity,
    Posterior,
    compare_estimates,
    diagnose,
    fit_map,
    load,
    save,
    write_report,
)

pytestmark = pytest.mark.usefixtures("float64")

DRAWS = 8000
NAME = "<b>$rate$</b>"


def counts(y):
    rate = numpyro.sample(NAME, dist.Gamma(2.0, 1.0))
    numpyro.sample("y", dist.Poisson(rate), obs=y)


def location(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 2)), 1), obs=y)


def exact_posterior(model, y, site, truth):
    samples = {site: truth.rvs((4, DRAWS // 4), random_state=0)}
    return Posterior(samples, diagnose(samples), 0, density=LogDensity(model, y, jacobian=True))


@pytest.fixture(scope="module")
def skewed():
    with jax.enable_x64(True):
        posterior = exact_posterior(counts, np.array([0.0]), NAME, stats.gamma(2, scale=1 / 2))
        return compare_estimates(posterior)


def test_a_skewed_posterior_is_not_its_map(skewed):
    row, error = skewed.table.loc[NAME], 4 / DRAWS**0.5
    assert row["map"] == pytest.approx(0.5)
    assert row["map_shift"] == pytest.approx(-(0.5**0.5), abs=error)
    assert row["map_width"] == pytest.approx(0.5**0.5, abs=error)
    assert row["map_quantile"] == pytest.approx(stats.gamma.cdf(1, 2), abs=error / 2)
    # In log(rate) the approximation is Normal(log 0.5, 1).
    assert row["laplace"] == pytest.approx(0.5 * np.exp(0.5), abs=4 * 1.1 / 4000**0.5)
    assert not skewed.enough
    assert "The MAP is not enough" in str(skewed)
    assert "boundary" in skewed.notes[0]


def test_where_the_posterior_is_gaussian_only_predictions_tell_them_apart():
    variance = 1 / (1 + 1 / 4)
    posterior = exact_posterior(location, np.ones(1), "mean", stats.norm(variance, variance**0.5))
    assert compare_estimates(posterior).enough

    plug_in, full = stats.norm(variance, 1), stats.norm(variance, (1 + variance) ** 0.5)
    y = full.ppf((np.arange(400) + 0.5) / 400)
    comparison = compare_estimates(posterior, fit_map(location, np.ones(1)), held_out=(y,))
    scores = comparison.predictive
    assert scores.loc["map", "log_score"] == pytest.approx(plug_in.logpdf(y).mean())
    assert scores.loc["posterior", "log_score"] == pytest.approx(full.logpdf(y).mean(), abs=0.01)
    covered = np.diff(full.cdf(plug_in.interval(0.9)))[0]
    np.testing.assert_allclose(scores["coverage"], [0.9, covered, 0.9], atol=0.02)
    assert not comparison.enough
    assert "intervals cover" in comparison.conclusion


@pytest.mark.full
def test_coverage_of_counts_is_not_inflated_by_ties():
    y = stats.poisson(1).ppf((np.arange(400) + 0.5) / 400)
    posterior = exact_posterior(counts, y, NAME, stats.gamma(2 + y.sum(), scale=1 / 401))
    comparison = compare_estimates(posterior, held_out_kwargs={"y": y})
    np.testing.assert_allclose(comparison.predictive["coverage"], 0.9, atol=0.01)
    assert comparison.enough

    doubted = replace(posterior.diagnosis, findings=[told("The chains disagree.")])
    unsure = compare_estimates(replace(posterior, diagnosis=doubted))
    assert not unsure.enough
    assert "cannot be said" in unsure.conclusion


def test_bad_input_is_named(skewed):
    with pytest.raises(InputError, match="same model and data"):
        compare_estimates(skewed.posterior, fit_map(location, np.ones(1)))
    with pytest.raises(InputError, match="was given Posterior, dict"):
        compare_estimates(skewed.posterior, {})
    with pytest.raises(InputError, match="observe no site"):
        compare_estimates(skewed.posterior, held_out=(None,))
    with pytest.raises(InputError, match="no model to fit"):
        compare_estimates(replace(skewed.posterior, density=None))


def test_results_survive_saving_and_names_stay_text(skewed, tmp_path):
    for result in skewed, fit_map(counts, np.array([0.0])):
        save(result, tmp_path / "result.nc")
        loaded = load(tmp_path / "result.nc")
        assert str(loaded) == str(result)
        write_report(loaded, tmp_path / "report.html")
        for page in (tmp_path / "report.html").read_text(encoding="utf-8"), result._repr_html_():
            assert "&lt;b&gt;$rate$" in page
            assert NAME not in page
            assert ("The MAP is not enough" in page) == (result is skewed)
