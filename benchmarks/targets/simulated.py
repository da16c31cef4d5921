"""Models whose data are drawn from their own priors, for calibration."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro import plate, sample

from langevin_ppl.regression.formula.bases import learn_basis
from langevin_ppl.regression.formula.terms import SmoothTerm

ROWS = 1000
X = np.random.default_rng(0).normal(size=(ROWS, 3)) @ [[1, 0, 0], [0, 1, 0.4], [0, 0, 0.9]]
X[:, 0] = 1
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def linear(y=None):
    beta = sample("beta", dist.Normal(0, 0.5).expand([3]).to_event(1))
    sigma = sample("sigma", dist.LogNormal(np.log(2), 0.15))
    with plate("rows", ROWS):
        sample("y", dist.Normal(X @ beta, sigma), obs=y)


def logistic(y=None):
    beta = sample("beta", dist.Normal(0, 0.5).expand([3]).to_event(1))
    with plate("rows", ROWS):
        sample("y", dist.Bernoulli(logits=X @ beta), obs=y)


def hierarchy(y=None):
    """Centred, and with so little data that the posterior is mostly a funnel."""
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(8))
    with plate("school", len(ERRORS)):
        sample("y", dist.Normal(sample("theta", dist.Normal(mu, tau)), ERRORS), obs=y)


def selection(y=None):
    """Each switch changes the curvature in its coefficient many times over."""
    with plate("columns", 3):
        z, beta = sample("z", dist.Bernoulli(0.5)), sample("beta", dist.Normal(0, 1))
    sample("y", dist.Normal(X[:30] @ (z * beta), sample("sigma", dist.LogNormal(0, 0.3))), obs=y)


class Simulated(NamedTuple):
    model: Callable
    samplers: list[str]
    # For ULA: stable, but long enough to triple the variance in the stiffest direction.
    long_step: float | None = None


ANY = ["langevin", "mcmc", "vmap"]
FOR_ROWS = [*ANY, "mala", "sgld", "control"]
MODELS = {
    "linear": Simulated(linear, [*FOR_ROWS, "gibbs", "jit-gibbs"], 1.35 / (2 * ROWS)),
    "logistic": Simulated(logistic, FOR_ROWS, 6.8 / np.linalg.eigvalsh(X.T @ X).max()),
    "hierarchy": Simulated(hierarchy, ANY),
    "selection": Simulated(selection, ["gibbs", "jit-gibbs"]),
}
SLOPES = "y ~ x + (x | g)"
PRIORS = {"Intercept": "Normal(0, 1)", "x": "Normal(0, 1)", "sd": "HalfNormal(1)"}
PRIORS |= {"cor": "LKJ(2)", "sigma": "Gamma(4, 4)"}


def varying_slopes(rng, groups):
    """The parameters under `PRIORS`, a table of four rows a group, and 50 rows of new groups."""
    (intercept, slope), sds = rng.normal(size=2), np.abs(rng.normal(size=2))
    cor, sigma = 2 * rng.beta(2, 2) - 1, rng.gamma(4, 1 / 4)
    effects = rng.multivariate_normal(
        [0, 0], np.outer(sds, sds) * [[1, cor], [cor, 1]], groups + 50
    )
    g = np.append(np.repeat(np.arange(groups), 4), groups + np.arange(50))
    x = rng.normal(size=len(g))
    mean = intercept + effects[g, 0] + (slope + effects[g, 1]) * x
    table = pd.DataFrame({"g": g, "x": x, "mean": mean, "y": rng.normal(mean, sigma)})
    names = ["Intercept", "x", "sd(Intercept|g)", "sd(x|g)", "cor(Intercept,x|g)", "sigma"]
    values = [intercept, slope, *sds, cor, sigma, *effects[0]]
    truth = dict(zip([*names, "Intercept|g", "x|g"], values, strict=True))
    return truth, table[g < groups], table[g >= groups]


def censored(rng, x):
    """Each of these gives a formula, its options, the parameters under its priors, and a table."""
    truth = {"Intercept": rng.normal(), "x": rng.normal(), "shape": rng.gamma(6, 1 / 4)}
    times = np.exp(truth["Intercept"] + truth["x"] * x) * rng.weibull(truth["shape"], len(x))
    ends = rng.lognormal(0.5, 1, len(x))
    priors = {"Intercept": "Normal(0, 1)", "x": "Normal(0, 1)", "shape": "Gamma(6, 4)"}
    table = {"x": x, "t": np.minimum(times, ends), "event": times <= ends}
    return "Surv(t, event) ~ x", {"family": "weibull", "priors": priors}, truth, table


def spread(rng, x):
    names = "Intercept", "x", "sigma_Intercept", "sigma_x"
    a, b, c, d = values = rng.normal(0, 0.7, 4)
    options = {"priors": dict.fromkeys(names, "Normal(0, 0.7)")}
    table = {"x": x, "y": rng.normal(a + b * x, np.exp(c + d * x))}
    return "y ~ x; sigma ~ x", options, dict(zip(names, values, strict=True)), table


def smooth(rng, x):
    """The term x takes the straight part, whose default prior would depend on the response."""
    basis = learn_basis(SmoothTerm("s", ("x",)), x[:, None], False, [True])(x[:, None])
    a, b, sd, sigma = *rng.normal(size=2), abs(rng.normal()), rng.gamma(4, 1 / 8)
    mean = a + b * x + basis @ rng.normal(0, sd, basis.shape[1])
    priors = {"Intercept": "Normal(0, 1)", "x": "Normal(0, 1)", "sd(s(x))": "HalfNormal(1)"}
    truth = {"Intercept": a, "x": b, "sd(s(x))": sd, "sigma": sigma, "curve": mean[0]}
    table = {"x": x, "y": rng.normal(mean, sigma)}
    return "y ~ x + s(x)", {"priors": priors | {"sigma": "Gamma(4, 8)"}}, truth, table


FORMULAS = {"censored": censored, "spread": spread, "smooth": smooth}
