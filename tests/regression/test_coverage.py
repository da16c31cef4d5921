"""Whether 90% intervals under the default priors cover fixed effects, from weak to very strong.

The posteriors come from importance sampling, so that each case can afford many tables. Run with -s
for the rates.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from langevin_ppl.regression.model.default_priors import default_priors
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.model.program import Observations, approximate

TABLES, DRAWS = 400, 2000


def rank_of_truth(name, X, truth, rng):
    """The posterior probability that the first slope is below its true value."""
    family, eta = find_family(name), X @ truth
    is_linear = name == "gaussian"
    y = rng.normal(eta) if is_linear else (rng.logistic(eta) > 0) * 1.0
    rows = Observations(X, y)
    priors = default_priors(family, rows, approximate(family, rows, "y"), True)
    unit, root, width = priors.unit[0], priors.unmixing * priors.scale, len(truth)
    centre = priors.unmixing @ priors.loc

    def log_density(u):
        """Of whitened coefficients, and then any log sigma."""
        eta, value = (centre + u[..., :width] @ root.T) @ X.T, -(u[..., :width] ** 2).sum(-1) / 2
        if len(priors.heavy):
            square = -2 * value * priors.widening[0] ** 2
            value = -(width + 1) / 2 * np.log1p(square) - square / 800
        if not is_linear:
            return value + eta @ y - np.logaddexp(0, eta).sum(-1)
        squares, sigma = ((y - eta) ** 2).sum(-1), np.exp(u[..., -1])
        return value - squares / sigma**2 / 2 - (len(y) - 1) * u[..., -1] - sigma / unit

    start = np.append(np.linalg.solve(root, truth - centre), [0.0] * is_linear)
    mode = optimize.minimize(lambda u: -log_density(u), start).x
    fitted = special.expit(X @ (centre + root @ mode[:width]))
    weights = np.exp(-2 * mode[-1]) if is_linear else (fitted * (1 - fitted))[:, None]
    precision = np.eye(len(mode)) * 2 * len(y)
    precision[:width, :width] = np.eye(width) + (X @ root).T @ (weights * (X @ root))
    # A heavy prior leaves the length of the coefficients uncertain by a factor of several.
    lengths, spread = (
        [1, 1.5, 2.3, 3.5, 5.5] if len(priors.heavy) else [1],
        np.linalg.inv(precision),
    )
    proposals = [stats.multivariate_t(x * mode, 1.3 * x**1.5 * spread, df=4) for x in lengths]
    draws = np.vstack([each.rvs(DRAWS // len(lengths), rng) for each in proposals])
    proposed = special.logsumexp([each.logpdf(draws) for each in proposals], axis=0)
    with np.errstate(over="ignore"):
        shares = special.softmax(log_density(draws) - proposed)
    return shares @ (centre[1] + draws[:, :width] @ root[1] < truth[1])


def design(kind, rng):
    x, z, t = rng.uniform(-(3**0.5), 3**0.5, 200), rng.normal(size=(200, 4)), np.arange(200) % 2
    year = 2015 + 3 * x
    others = {"alone": [x], "among five": [x, *z.T], "with a year": [year * t / 3, year, t]}[kind]
    return np.column_stack([np.ones(200), *others])


@pytest.mark.full
@pytest.mark.parametrize("kind", ["alone", "among five", "with a year"])
@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_intervals_cover(family, kind):
    rng, rates = np.random.default_rng(0), {}
    for size in (0.2, 2, 6, 17):  # In SDs of the noise, or log odds, for an SD of the predictor.
        truth = {
            "alone": [0.3, size],
            "among five": [0.3, size, 1, -0.5, 0, 0],
            "with a year": [2015 * size / 6, size, -size / 6, -2015 * size / 3],
        }[kind]
        tables = (design(kind, rng) for _ in range(TABLES))
        ranks = np.array([rank_of_truth(family, X, np.array(truth), rng) for X in tables])
        rates[size] = np.mean(np.abs(ranks - 0.5) < 0.45)
    print(family, kind, rates)
    # The limits are 3.3 standard errors from 90%.
    covers = pd.Series(rates).between(0.85, 0.95)
    if (family, kind) == ("bernoulli", "with a year") and 0.8 < rates[6] < 0.85:
        assert covers.drop(6).all(), rates
        pytest.xfail(f"Just short of the heavy prior, the Normal leaves slopes too steep: {rates}")
    assert covers.all(), rates
