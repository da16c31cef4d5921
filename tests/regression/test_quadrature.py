"""Laplace's approximation is checked, and then corrected or left out."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

from langevin_ppl import regress

slow, full = pytest.mark.slow, pytest.mark.full


def rare_events(groups, size, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    x = rng.normal(size=len(g))
    y = rng.binomial(1, special.expit(-3 + x / 2 + rng.normal(0, 2, groups)[g]))
    return pd.DataFrame({"x": x, "g": g, "y": y, "site": g % 6})


def grid_mle(log_likelihood, start, groups, axes=1):
    """With the effects summed out on an even grid. Rows are `[group, member]`, and then nodes."""
    line = np.linspace(-7, 7, 281 if axes == 1 else 41)
    nodes = np.reshape(np.meshgrid(*[line] * axes), (axes, -1))

    def loss(point):
        logs = log_likelihood(point, *nodes).reshape(groups, -1, nodes.shape[1]).sum(1)
        return -special.logsumexp(logs - (nodes**2).sum(0) / 2, axis=1).sum()

    found = optimize.minimize(loss, start)
    return found.x, np.sqrt(np.diag(np.linalg.inv(approx_hess(found.x, loss))))


@slow
@pytest.mark.parametrize(("groups", "size"), [(150, 2), pytest.param(300, 3, marks=full)])
def test_the_mle_of_rare_events_in_small_groups(groups, size):
    table = rare_events(groups, size)
    x, sign = table[["x"]].to_numpy(), 2 * table[["y"]].to_numpy() - 1
    truth, errors = grid_mle(
        lambda p, v: special.log_expit(sign * (p[0] + p[1] * x + p[2] * v)), [-3, 0.5, 2], groups
    )
    fit = regress("y ~ x + (1 | g)", table, family="bernoulli")
    assert (np.abs(fit.estimates["mle"] - truth) < 0.1 * errors).all()
    assert not fit.conflicts and not fit.notes
    rows = fit.summary()
    assert rows["map"].between(rows["lower"], rows["upper"]).all()


@full
def test_the_mle_with_a_varying_slope():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(150), 5)
    x, (level, slope) = rng.normal(size=(750, 1)), rng.normal(0, 2, (2, 150, 1))[:, g]
    sign = np.sign(rng.logistic(-1 + level + (1 + slope) * x))
    truth, errors = grid_mle(
        lambda p, u, v: special.log_expit(sign * (p[0] + p[2] * u + (p[1] + p[3] * v) * x)),
        [-1, 1, 2, 2],
        groups=150,
        axes=2,
    )
    fit = regress(
        "y ~ x + (x || g)", {"x": x[:, 0], "g": g, "y": sign[:, 0] > 0}, family="bernoulli"
    )
    assert (np.abs(fit.estimates["mle"] - truth) < 0.1 * errors).all()


@full
def test_the_mle_of_a_family_with_a_parameter_of_its_own():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(400), 2)
    y = rng.poisson(rng.gamma(1, np.exp(-2 + rng.normal(0, 2, 400)[g])))[:, None]
    truth, errors = grid_mle(
        lambda p, v: stats.nbinom.logpmf(y, 1 / p[2], 1 / (1 + p[2] * np.exp(p[0] + p[1] * v))),
        [-2, 2, 1],
        groups=400,
    )
    fit = regress("y ~ 1 + (1 | g)", {"g": g, "y": y[:, 0]}, family="negative_binomial")
    assert (np.abs(fit.estimates["mle"] - truth) < 0.1 * errors).all()


@pytest.mark.full
def test_what_cannot_be_corrected_is_left_out():
    fit = regress("y ~ x + (1 | g) + (1 | site)", rare_events(300, 3), family="bernoulli")
    assert fit.posterior.diagnosis.ok and not fit.conflicts
    assert fit.estimates.isna().all(axis=None)
    assert all("Laplace's approximation is off" in note for note in fit.notes) and fit.notes
    assert "MAP" in str(fit)
