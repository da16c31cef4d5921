import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from langevin_ppl import InputError
from langevin_ppl.regression import exact_posterior
from langevin_ppl.regression.model.reduction import reduce_rows

rng = np.random.default_rng(0)
X, y, NEW = rng.normal(size=(12, 3)), rng.normal(size=12), rng.normal(size=(1, 3))
MEAN, COVARIANCE = np.array([1.0, 0.0, -1.0]), np.eye(3) + 0.5
PRIOR = {"prior_mean": MEAN, "prior_covariance": COVARIANCE}
NOISES = [{"sigma": 0.7}, {"shape": 3.0, "scale": 2.0}]


def marginal(X, sigma=None, shape=None, scale=None):
    """The distribution of y with the parameters integrated out."""
    signal, identity = X @ COVARIANCE @ X.T, np.eye(len(X))
    if sigma is not None:
        return stats.multivariate_normal(X @ MEAN, signal + sigma**2 * identity)
    return stats.multivariate_t(X @ MEAN, scale / shape * (signal + identity), df=2 * shape)


def test_known_noise_is_the_textbook_formula():
    exact = exact_posterior(X, y, sigma=0.7, **PRIOR)
    precision = np.linalg.inv(COVARIANCE)
    covariance = np.linalg.inv(precision + X.T @ X / 0.49)
    np.testing.assert_allclose(exact.covariance, covariance)
    np.testing.assert_allclose(exact.mean, covariance @ (precision @ MEAN + X.T @ y / 0.49))


@pytest.mark.parametrize("noise", NOISES)
def test_evidence_and_predictive_density_are_those_of_the_marginal(noise):
    exact = exact_posterior(X, y, **PRIOR, **noise)
    evidence = marginal(X, **noise).logpdf(y)
    joint = marginal(np.vstack([X, NEW]), **noise).logpdf(np.append(y, 0.3))
    assert exact.log_evidence == pytest.approx(evidence)
    assert exact.predict(NEW, [0.3])["log_density"][0] == pytest.approx(joint - evidence)


@pytest.mark.parametrize("noise", NOISES)
def test_draws_agree_with_the_moments_and_the_intervals(noise):
    exact, count = exact_posterior(X, y, **PRIOR, **noise), 100_000
    draws, row = exact.sample(count), exact.predict(NEW, interval=0.8).iloc[0]
    squares = (draws["coefficients"] - exact.mean) ** 2
    errors = squares.mean(0) - np.diag(exact.covariance)
    assert (np.abs(errors) < 4 * squares.std(0) / count**0.5).all()
    means = draws["coefficients"] @ NEW[0]
    simulated = np.random.default_rng(1).normal(means, draws["sigma"])
    for kind, values in (("credible", means), ("predictive", simulated)):
        inside = (row[f"{kind}_lower"] < values) & (values < row[f"{kind}_upper"])
        assert inside.mean() == pytest.approx(0.8, abs=4 * 0.4 / count**0.5)


def test_raw_longley_matches_least_squares():
    data = sm.datasets.longley.load_pandas()
    design = sm.add_constant(data.exog)
    ols = sm.OLS(data.endog, design).fit(method="qr")
    exact = exact_posterior(design, data.endog, prior_covariance=1e30, sigma=ols.scale**0.5)
    assert (np.abs(exact.mean - ols.params) < 1e-6 * ols.bse).all()
    np.testing.assert_allclose(exact.summary()["sd"], ols.bse, rtol=1e-6)


@pytest.mark.parametrize("rows", [2, 20_000])
def test_the_reduction_keeps_every_sum_of_squares(rows):
    rng = np.random.default_rng(rows)
    X, y, w = rng.normal(size=(rows, 4)), rng.normal(size=rows), rng.normal(size=4)
    reduced = reduce_rows(X, y)
    squares = np.sum((reduced.target - reduced.root @ w) ** 2) + reduced.remainder
    assert squares == pytest.approx(np.sum((y - X @ w) ** 2), rel=1e-12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sigma": None}, "either sigma"),
        ({"shape": 2}, "either sigma"),
        ({"sigma": -1}, "sigma=-1"),
        ({"prior_covariance": -1}, "positive"),
        ({"prior_covariance": [1, 2]}, "3 coefficients"),
        ({"y": y[:, None]}, "shape"),
        ({"y": y * np.nan}, "NaN"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(InputError, match=message):
        exact_posterior(**{"X": X, "y": y, "sigma": 1, **PRIOR, **changes})
