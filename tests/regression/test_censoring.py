"""Censoring, truncation and known errors, against SciPy. No test here samples."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from langevin_ppl import InputError
from langevin_ppl.regression.model.families import FAMILIES, find_family
from langevin_ppl.regression.model.response import Response
from langevin_ppl.regression.observations import checked_options, observe
from langevin_ppl.regression.results.survival import kaplan_meier

ETA = 0.4
MEAN, SHARE = np.exp(ETA), special.expit(ETA)
SCIPY = {
    "gaussian": ([0.8], stats.norm(ETA, 0.8)),
    "student_t": ([0.8, 3.0], stats.t(3, ETA, 0.8)),
    "lognormal": ([0.8], stats.lognorm(0.8, scale=MEAN)),
    "gamma": ([0.7], stats.gamma(0.7, scale=MEAN / 0.7)),
    "weibull": ([1.7], stats.weibull_min(1.7, scale=MEAN)),
    "exponential": ([], stats.expon(scale=MEAN)),
    "inverse_gaussian": ([3.0], stats.invgauss(MEAN / 3, scale=3)),
    "beta": ([9.0], stats.beta(9 * SHARE, 9 * (1 - SHARE))),
    "poisson": ([], stats.poisson(MEAN)),
    "negative_binomial": ([0.5], stats.nbinom(2, 1 / (1 + MEAN / 2))),
}
TABLE = pd.DataFrame(
    {
        "y": [1.0, 2, 3, 4],
        "top": [np.nan, 2, 5, np.nan],
        "side": ["left", "none", "interval", "right"],
        "dead": [2, 1, 2, 1],
        "x": [0.0, 1, 0, 2],
    }
)


def read(formula, family="gaussian", table=TABLE):
    return observe(formula, table, find_family(family), "drop", checked_options(None))[1]


def logs(name, parameters, response):
    def at(eta):
        given = FAMILIES[name].given(eta, *map(np.array, parameters), response=response)
        return given.log_prob(response.y)

    eta = np.full(len(response.y), ETA)
    return jax.jit(lambda eta: jax.jvp(at, (eta,), (np.ones(len(eta)),)))(eta)


@pytest.mark.parametrize("name", SCIPY)
def test_a_censored_row_has_the_probability_of_its_interval(name, float64):
    parameters, truth = SCIPY[name]
    far, low, high, top = truth.ppf(1e-9), truth.ppf(0.3), truth.ppf(0.9), truth.ppf(1 - 1e-9)
    far = max(far, truth.support()[0])
    ends = np.array([(-np.inf, far), (-np.inf, low), (low, high), (high, np.inf), (top, np.inf)]).T
    response = Response(np.full(5, high), censored=np.ones(5, bool), low=ends[0], high=ends[1])
    values, slopes = logs(name, parameters, response)
    middle = truth.cdf(high) - truth.cdf(low)
    expected = [truth.cdf(far), truth.cdf(low), middle, truth.sf(high), truth.sf(top)]
    np.testing.assert_allclose(np.exp(values), expected, rtol=1e-5)
    assert (slopes[:2] < 0).all() and (slopes[3:] > 0).all()


@pytest.mark.parametrize("name", SCIPY)
def test_a_truncated_row_is_the_distribution_within_its_bounds(name, float64):
    parameters, truth = SCIPY[name]
    low, high, y = truth.ppf([0.2, 0.95, 0.7])
    response = Response(np.array([y]), floor=np.array([low]), ceiling=np.array([high]))
    mass, is_count = truth.cdf(high) - truth.cdf(low), hasattr(truth.dist, "pmf")
    density = truth.pmf(y) if is_count else truth.pdf(y)
    assert np.exp(logs(name, parameters, response)[0][0]) == pytest.approx(density / mass, 1e-5)
    frozen = FAMILIES[name].frozen(np.array([ETA]), *parameters, response=response)
    mean = truth.expect(lb=low + is_count, ub=high) / mass
    assert frozen.mean()[0] == pytest.approx(mean, 1e-6)
    assert frozen.ppf(frozen.cdf(y) - 1e-12)[0] == pytest.approx(y)


@pytest.mark.parametrize(
    ("name", "parameters", "ends"),
    [
        ("hurdle_gamma", [2.0, 0.3], (0, 2.0)),
        ("hurdle_lognormal", [0.6, 0.3], (0, 2.0)),
        ("quantile", [0.7, 0.8, 1e30], (-40, 2.0)),
        ("von_mises", [3.0], (ETA - np.pi, 1.0)),
    ],
)
def test_a_density_adds_up_to_the_distribution_function(name, parameters, ends, float64):
    y = np.linspace(*ends, 40_001)
    density = np.array(np.exp(logs(name, parameters, Response(y))[0]))
    atom, density[0] = density[0] * (y[0] == 0), density[0] * (y[0] != 0)
    frozen = FAMILIES[name].frozen(np.array(ETA), *parameters)
    # The check loss is rounded at its kink, and its twin is not.
    error = 3e-3 if name == "quantile" else 1e-6
    assert atom + integrate.simpson(density, x=y) == pytest.approx(frozen.cdf(y[-1]), abs=error)


@pytest.mark.parametrize(
    "left", ["y | cens(side, top)", "censored(y, top, side)", "Surv(low, high, type='interval2')"]
)
def test_the_spellings_of_an_interval_agree(left):
    table = TABLE.assign(low=[np.nan, 2, 3, 4], high=[1, 2, 5, np.nan])
    low, high = read(f"{left} ~ x", table=table).response.interval(FAMILIES["gaussian"].support)
    assert (low.tolist(), high.tolist()) == ([-np.inf, 2, 3, 4], [1, 2, 5, np.inf])


@pytest.mark.parametrize(
    "left", ["Surv(y, dead)", "Surv(y, dead - 1)", "Surv(y, dead == 2)", "y | cens(2 - dead)"]
)
def test_the_spellings_of_an_event_agree(left):
    assert read(f"{left} ~ x", "weibull").response.censored.tolist() == [False, True, False, True]


def test_a_censored_count_includes_its_bound():
    response = read("y | cens(side, top) + trunc(lb=1) ~ x", "poisson").response
    assert response.low[2:].tolist() == [2, 3] and response.floor.tolist() == [0] * 4


def test_known_errors_and_precisions_set_each_rows_variance():
    design, data, _ = observe(
        "y | se(dead, sigma=True) + precision(y) ~ x",
        TABLE,
        find_family("gaussian"),
        "drop",
        checked_options(None),
    )
    family = find_family("gaussian").for_design(design)
    variances = family.frozen(np.zeros(4), 3.0, response=data.response).var()
    np.testing.assert_allclose(variances, TABLE.dead**2 + 9 / TABLE.y)
    assert not family.has_normal_noise


def test_kaplan_meier_is_scipys_and_counts_late_entry():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"t": rng.integers(1, 20, 80), "e": rng.integers(0, 2, 80), "x": range(80)}
    )
    times, sample = np.arange(0.0, 19), stats.CensoredData.right_censored(table.t, table.e == 0)
    ours = kaplan_meier(read("Surv(t, e) ~ x", "weibull", table), times)
    np.testing.assert_allclose(ours, stats.ecdf(sample).sf.evaluate(times))
    late = {"a": [0, 0, 2, 3], "t": [2, 4, 4, 5], "e": [1, 1, 0, 0], "x": range(4)}
    ours = kaplan_meier(read("Surv(a, t, e) ~ x", "weibull", late), np.array([2.0, 4, 6]))
    np.testing.assert_allclose(ours, [1 / 2, 1 / 3, np.nan])


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y | cens(dead) ~ x", "weibull", r"If 2 marks an event, write Surv"),
        ("Surv(y, side) ~ x", "weibull", r"Surv\(time, side == 'right'\)"),
        ("y | cens(side, x) ~ 1", "gaussian", "ends before it starts"),
        ("y | trunc(lb=2) ~ x", "gaussian", "outside the bounds"),
        ("y | trunc(lb=9, ub=2) ~ x", "gaussian", "no room"),
        ("y | cens(x) ~ 1", "ordinal", "cannot be censored"),
        ("Surv(y, dead) ~ 1", "quantile", "only one quantile"),
        ("y | trunc(lb=0) ~ 1", "quantile", "only one quantile"),
        ("y | se(x) ~ 1", "gaussian", "not a positive number"),
        ("y | se(dead) ~ 1", "poisson", "gaussian, student_t"),
        ("y | se(dead) ~ 1; sigma ~ x", "gaussian", "sigma=True"),
        ("y | weights(x) ~ 1", "gaussian", r"precision\(x\)"),
        ("y ~ x; sigma ~ x", "poisson", "no parameter 'sigma'"),
        ("y ~ x; sigma ~ x; sigma ~ 1", "gaussian", "two formulas"),
        ("y ~ s(x)", "gaussian", "at least 4 different values"),
        ("x ~ s(side)", "gaussian", "by=side"),
        ("x ~ s(y):side", "gaussian", "a term of its own"),
        ("x ~ s(y, bs='cc')", "gaussian", "period=12"),
        ("side ~ s(y)", "categorical", r"bs\(x, df=5\)"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_a_remedy(formula, family, message):
    with pytest.raises(InputError, match=message):
        read(formula, family)


def test_a_smooth_is_the_same_for_weights_and_for_repeated_rows():
    table = pd.DataFrame({"x": np.arange(9.0) ** 2, "y": range(9), "n": [1, 5, 2] * 3})
    family, options = find_family("gaussian"), checked_options(None)
    weighted = observe("y ~ s(x)", table, family, "drop", options, "n")[1].groups[0].values
    repeated = read("y ~ s(x)", table=table.loc[table.index.repeat(table.n)]).groups[0].values
    np.testing.assert_allclose(weighted.repeat(table.n, axis=0), repeated, atol=1e-9)


@pytest.mark.parametrize("floor", [None, np.array([2.0])])
@pytest.mark.parametrize("shape", [1e5, 1e300])
def test_an_absurd_shape_is_no_mode(shape, floor, float64):
    assert logs("weibull", [shape], Response(np.array([3.0]), floor=floor))[0][0] < -1e6
