"""Simulated problems with many rows or many groups."""

from functools import partial

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro import plate, sample
from scipy import special

from benchmarks.target import Formula, Target

PREDICTORS = 50
# Rows are made in blocks, which adds nothing to the peak memory of a run.
BLOCK = 2000


def logistic(rows):
    """Predictors i and j have the correlation 0.6^|i−j|."""
    rng = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(np.arange(PREDICTORS), np.arange(PREDICTORS)))
    mixing = np.linalg.cholesky(0.6**lags).T
    beta = rng.normal(0, 1.5 / PREDICTORS**0.5, PREDICTORS)
    X, y = np.empty((rows, PREDICTORS)), np.empty(rows)
    for block in (slice(first, first + BLOCK) for first in range(0, rows, BLOCK)):
        X[block] = rng.normal(size=X[block].shape) @ mixing
        y[block] = rng.random(len(y[block])) < special.expit(X[block] @ beta)

    def model(X, y):
        beta = sample("beta", dist.Normal(0, 1).expand([X.shape[1]]).to_event(1))
        with plate("rows", X.shape[0]):
            sample("y", dist.Bernoulli(logits=X @ beta), obs=y)

    return Target(model, (X, y))


def centred_groups(count):
    """Sizes run from one row to hundreds, so neither written form suits all the groups."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(count), np.ceil(rng.lognormal(1.2, 1.1, count)).astype(int))
    x = rng.normal(size=len(group))
    y = rng.normal(1 + 0.5 * x + rng.normal(0, 0.5, count)[group], 1.0)

    def model(x, group, y):
        beta = sample("beta", dist.Normal(0, 5).expand([2]))
        tau, sigma = sample("tau", dist.HalfNormal(1)), sample("sigma", dist.HalfNormal(1))
        a = sample("a", dist.Normal(beta[0], tau).expand([count]))
        sample("y", dist.Normal(a[group] + beta[1] * x, sigma), obs=y)

    def derive(draws):
        return {**draws, "z": (draws["a"] - draws["beta"][..., :1]) / draws["tau"][..., None]}

    return Target(model, (x, group, y), derive=derive)


def grouped_table(rows):
    rng, count = np.random.default_rng(0), rows // 20
    g, x = rng.integers(0, count, rows), rng.normal(size=rows)
    y = rng.normal(0.5 * x + rng.normal(0, 0.7, count)[g])
    return Target(Formula("y ~ x + (1 | g)", pd.DataFrame({"y": y, "x": x, "g": g})))


def wide_table(rows):
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.normal(10 * j, 1 + j, rows) for j in range(19)}
    columns["y"] = sum(columns.values()) + rng.normal(size=rows)
    table = pd.DataFrame(columns, copy=False)

    def least_squares():
        X = np.column_stack([np.ones(rows), table.drop(columns="y")])
        beta, (squares,), *_ = np.linalg.lstsq(X, table["y"])
        return beta, np.sqrt(squares / rows * np.diag(np.linalg.inv(X.T @ X)))

    return Target(Formula("y ~ .", table, estimates=("mean", least_squares)))


ROWS = {f"logistic_{rows}": partial(logistic, rows) for rows in (50_000, 1_000_000)}
GROUPS = {f"groups_{count}": partial(centred_groups, count) for count in (1000, 10_000)}
TABLES = {
    f"{make.__name__}_{rows}": partial(make, rows)
    for make in (grouped_table, wide_table)
    for rows in (100_000, 1_000_000)
}
