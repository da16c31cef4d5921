"""Comparison and criticism of models written by hand, against a Normal model's closed forms."""

import re
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import factor, handlers, plate, sample
from scipy import stats

from langevin_ppl import (
    InputError,
    LangevinWarning,
    compare_estimates,
    compare_models,
    regress,
    sample_posterior,
    write_report,
)
from langevin_ppl.regression.folds import folds_of

GROUP = np.repeat(np.arange(6), [3, 4, 5, 5, 6, 7])
_RANDOM = np.random.default_rng(0)
Y = _RANDOM.normal(1 + _RANDOM.normal(size=6)[GROUP])
SAME = GROUP[:, None] == GROUP
COVARIANCES = {"grouped": 4 + SAME + np.eye(30), "pooled": 4 + 2 * np.eye(30)}


def grouped(group, y):
    mean = sample("mean", dist.Normal(0, 2))
    with plate("groups", 6):
        effect = sample("effect", dist.Normal(mean, 1))
    sample("y", dist.Normal(effect[group], 1), obs=y)


def pooled(y):
    sample("seen", dist.Normal(sample("mean", dist.Normal(0, 2)), 2**0.5), obs=y)


@pytest.fixture(scope="module")
def fits():
    return {
        "pooled": sample_posterior(pooled, Y, target_ess=4000),
        "grouped": sample_posterior(grouped, GROUP, Y, target_ess=4000),
    }


def exact_scores(covariance, folds):
    scores = np.empty(len(Y))
    for row, rest in enumerate(folds[:, None] != folds):
        weights = np.linalg.solve(covariance[rest][:, rest], covariance[rest, row])
        variance = covariance[row, row] - weights @ covariance[rest, row]
        scores[row] = stats.norm.logpdf(Y[row], weights @ Y[rest], variance**0.5)
    return scores


def assert_exact(table, folds):
    """A row's score has an error of about 0.02 at this ESS, and those of one fold add up."""
    allowed = 3 * 0.02 * np.linalg.norm(np.bincount(folds))
    for name in table.index:
        exact = exact_scores(COVARIANCES[name], folds).sum()
        assert table.loc[name, "elpd"] == pytest.approx(exact, abs=allowed)


@pytest.mark.slow
def test_leave_one_out(fits):
    assert_exact(compare_models(fits), np.arange(30))


@pytest.mark.full
def test_groups_are_left_out_by_the_name_of_an_argument(fits):
    table = compare_models(fits, leave_out="group")
    assert_exact(table, GROUP)
    sums = np.bincount(GROUP, exact_scores(COVARIANCES["grouped"], GROUP))
    assert table.loc["grouped", "se"] == pytest.approx(sums.std() * 6**0.5, rel=0.1)


@pytest.mark.full
def test_folds_agree_with_leave_one_out(fits):
    table, loo = compare_models(fits, folds=10), compare_models(fits)
    assert_exact(table, folds_of(np.arange(30), 10, 0))
    assert (abs(table["elpd"] - loo["elpd"]) < loo["se"] / 2).all()


@pytest.mark.full
def test_a_formula_is_refitted_as_by_hand_and_compares_with_a_model(fits):
    table, formula = pd.DataFrame({"y": Y, "g": GROUP}), "y ~ 1 + (1 | g)"
    priors = {"Intercept": "Normal(0, 2)", "sd": "HalfNormal(1)", "sigma": "Gamma(10, 10)"}
    options = {"priors": priors, "target_ess": 4000}
    both = {"formula": regress(formula, table, **options), "pooled": fits["pooled"]}
    found, by_hand = compare_models(both, leave_out="g", folds=3), 0.0
    for fold in range(3):
        held = folds_of(GROUP, 3, 0) == fold
        fit = regress(formula, table[~held], **options)
        by_hand += fit.predict(table[held], new_levels="sample")["log_density"].sum()
    assert found.loc["formula", "elpd"] == pytest.approx(by_hand, abs=1.0)
    assert_exact(found.loc[["pooled"]], folds_of(GROUP, 3, 0))


@pytest.mark.slow
def test_masked_rows_do_not_count_and_factors_do(fits):
    def padded(y):
        mean = sample("mean", dist.Normal(0, 2))
        factor("constraint", 0.0)
        with handlers.mask(mask=np.arange(32) < 30):
            factor("rows", dist.Normal(mean, 2**0.5).log_prob(y))

    fit = sample_posterior(padded, np.append(Y, [50, 60]), target_ess=4000)
    table = compare_models({"pooled": fit, "grouped": fits["grouped"]})
    assert_exact(table, np.arange(30))


@pytest.mark.slow
def test_what_cannot_be_compared_is_refused(fits):
    def refused(message, other=fits["pooled"], **options):
        with pytest.raises(InputError, match=message):
            compare_models({"one": fits["grouped"], "other": other}, **options)

    refused("different values", sample_posterior(pooled, Y[::-1]))
    refused("'other'.*holds no model", replace(fits["pooled"], density=None))
    refused("folds=1 ", folds=1)
    refused("only 6 rows or groups", folds=7, leave_out="group")
    refused("no argument", leave_out="school")
    refused("6 labels.*30 observations", leave_out=np.arange(6))
    refused("two groups", leave_out=np.zeros(30))


@pytest.mark.slow
def test_prior_draws(fits):
    data = fits["grouped"].to_arviz(prior=True)
    assert data.prior["effect"].dims == ("chain", "draw", "groups")
    assert stats.kstest(data.prior["mean"].values[0] / 2, "norm").pvalue > 1e-3
    assert stats.kstest(data.prior_predictive["y"].values[0, :, 0] / 6**0.5, "norm").pvalue > 1e-3


@pytest.mark.slow
def test_the_report_shows_a_feature_that_the_model_misses(tmp_path):
    write_report(sample_posterior(pooled, 3 * Y), tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text().partition("<h2>Predictive checks")[2]
    cells = re.findall(r"<td[^>]*>(.*?)</td>", text)[:8]
    (_, _, _, mean_above), (sd, low, high, sd_above) = np.array(cells, float).reshape(2, 4)
    assert 0.3 < mean_above < 0.7 and sd_above == 0
    assert sd == pytest.approx(3 * Y.std(), rel=1e-3) and low < 2**0.5 < high


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:The score of")
def test_scores_that_would_mislead_are_refused_or_flagged(fits):
    tempered = sample_posterior(handlers.scale(pooled, 0.5), Y)
    with pytest.raises(InputError, match="scale their rows differently"):
        compare_models({"whole": fits["pooled"], "tempered": tempered})

    def classes():
        gap = sample("gap", dist.LogNormal())
        with plate("rows", 30):
            mean = gap * sample("z", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
            for name in "ab":
                sample(name, dist.Normal(mean), obs=Y)

    with pytest.raises(InputError, match="share a discrete site"):
        compare_models(dict.fromkeys("ab", sample_posterior(classes)), folds=2)

    def smoothed():
        level = sample("level", dist.Normal(0, 2).expand([3]))
        factor("smooth", -((level[1:] - level[:-1]) ** 2))
        sample("y", dist.Normal(level[GROUP // 2], 2), obs=Y)

    with pytest.warns(LangevinWarning, match="factor 'smooth' is scored as a row"):
        compare_models(dict.fromkeys("ab", sample_posterior(smoothed)))


@pytest.mark.full
def test_held_out_scores_are_of_the_rows_under_the_fitted_options():
    def model(y, noise=1.0):
        mean = sample("mean", dist.Normal(0, 2))
        factor("constraint", -100.0)
        sample("y", dist.Normal(mean, noise), obs=y)

    options = {"noise": 2.0}
    posterior = sample_posterior(model, Y, model_kwargs=options)
    with pytest.warns(LangevinWarning, match="'noise'.*held_out_kwargs"):
        compare_estimates(posterior, held_out=(Y,))
    scores = compare_estimates(posterior, held_out=(Y,), held_out_kwargs=options).predictive
    expected = stats.norm.logpdf(Y, Y.sum() / 31, 2).mean()
    assert scores.loc["map", "log_score"] == pytest.approx(expected, abs=1e-3)
