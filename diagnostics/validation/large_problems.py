"""Simulated problems with many rows or many groups, and their posterior moments in NumPy."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from problem import Problem
from scipy import special
from truth import Pair, grid, mixture_moments

PREDICTORS = 50
CORRELATION = 0.6
# Rows are read in blocks, so that the reference adds nothing to the peak memory of a run.
BLOCK = 2000


def logistic_model(X, y):
    beta = numpyro.sample("beta", dist.Normal(0, 1).expand([X.shape[1]]).to_event(1))
    with numpyro.plate("rows", X.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=X @ beta), obs=y)


def blocks(X: np.ndarray, y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(X[i : i + BLOCK], y[i : i + BLOCK]) for i in range(0, len(y), BLOCK)]


def logistic_mode(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mode and the inverse curvature there, by Newton's method."""
    beta = np.zeros(X.shape[1])
    for _ in range(50):
        gradient, curvature = -beta, np.eye(len(beta))
        for rows, outcomes in blocks(X, y):
            p = special.expit(rows @ beta)
            gradient += (outcomes - p) @ rows
            curvature += (rows.T * (p * (1 - p))) @ rows
        step = np.linalg.solve(curvature, gradient)
        beta = beta + step
        if step @ gradient < 1e-4:
            return beta, np.linalg.inv(curvature)
    raise RuntimeError("Newton's method did not converge.")


def logistic_moments(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Pair:
    """The Laplace approximation, corrected by importance sampling.

    The correction is the weighted moments less the unweighted ones of the same draws, so its
    error shrinks with the spread of the weights, and more rows need fewer draws.
    """
    mode, covariance = logistic_mode(X, y)
    noise = rng.normal(size=(np.clip(10**8 // len(y), 100, 4000), len(mode)))
    draws = mode + noise @ np.linalg.cholesky(covariance).T
    log_weights = 0.5 * (noise**2 - draws**2).sum(axis=1)
    for rows, outcomes in blocks(X, y):
        logits = draws @ rows.T
        log_weights += logits @ outcomes - np.log1p(np.exp(logits)).sum(axis=1)
    weights = special.softmax(log_weights)
    if (error := np.linalg.norm(weights - 1 / len(weights))) > 0.02:
        raise RuntimeError(f"The reference is uncertain by {error:.3f} SD.")
    mean, sd = mixture_moments(weights, draws)
    laplace_sd = np.sqrt(np.diag(covariance))
    return mode + mean - draws.mean(axis=0), laplace_sd * sd / draws.std(axis=0)


def logistic(rows: int, predictors: int = PREDICTORS) -> Problem:
    """Predictors i and j have the correlation 0.6^|i−j|."""
    rng = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(np.arange(predictors), np.arange(predictors)))
    mixing = np.linalg.cholesky(CORRELATION**lags).T
    beta = rng.normal(0, 1.5 / predictors**0.5, predictors)
    X, y = np.empty((rows, predictors)), np.empty(rows)
    for block, outcomes in blocks(X, y):
        block[:] = rng.normal(size=block.shape) @ mixing
        outcomes[:] = rng.random(len(block)) < special.expit(block @ beta)
    return Problem(logistic_model, {"beta": logistic_moments(X, y, rng)}, args=(X, y))


def hierarchical_moments(X, group, y, tau, sigma) -> dict[str, Pair]:
    """Quadrature over the points (tau, sigma) of a logarithmic grid; the rest is Gaussian."""
    sizes, table = np.bincount(group), np.column_stack([X, y])
    sums = np.column_stack([np.bincount(group, column) for column in table.T])
    # A group's precision matrix is (I − shrinkage · 11ᵀ) / σ².
    shrinkage = tau[:, None] ** 2 / (sigma[:, None] ** 2 + sizes * tau[:, None] ** 2)
    between = np.tensordot(shrinkage, sums[:, :, None] * sums[:, None, :], 1)
    gram = (table.T @ table - between) / sigma[:, None, None] ** 2
    covariance = np.linalg.inv(gram[:, :-1, :-1] + np.eye(X.shape[1]) / 5**2)
    beta = np.einsum("pij,pj->pi", covariance, gram[:, :-1, -1])
    misfit = gram[:, -1, -1] - (beta * gram[:, :-1, -1]).sum(axis=1)
    log_volume = np.linalg.slogdet(covariance)[1] + np.log1p(-sizes * shrinkage).sum(axis=1)
    log_prior = np.log(tau * sigma) - 0.5 * (tau**2 + sigma**2)
    weights = special.softmax(log_prior + 0.5 * (log_volume - misfit) - len(y) * np.log(sigma))
    edge = np.isin(tau, [tau.min(), tau.max()]) | np.isin(sigma, [sigma.min(), sigma.max()])
    if weights[edge].sum() > 1e-4:
        raise RuntimeError("The posterior of the scales reaches the edge of the grid.")

    effects = shrinkage * (sums[:, -1] - beta @ sums[:, :-1].T)
    leverage = np.tensordot(covariance, sums[:, :-1].T[:, None] * sums[:, :-1].T, 2)
    effect_variance = shrinkage * sigma[:, None] ** 2 + shrinkage**2 * leverage
    return {
        "beta": mixture_moments(weights, beta, np.einsum("pii->pi", covariance)),
        "tau": mixture_moments(weights, tau),
        "sigma": mixture_moments(weights, sigma),
        "z": mixture_moments(weights, effects / tau[:, None], effect_variance / tau[:, None] ** 2),
    }


def hierarchical(groups: int) -> Problem:
    """An intercept for each group, non-centred, and three shared slopes. Groups average 8 rows."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(groups), 1 + rng.poisson(7, groups))
    X = np.column_stack([np.ones(len(group)), rng.normal(size=(len(group), 3))])
    y = rng.normal(X @ [1.0, 0.5, -0.3, 0.1] + rng.normal(0, 0.5, groups)[group], 1.0)

    def model(X, group, y):
        beta = numpyro.sample("beta", dist.Normal(0, 5).expand([X.shape[1]]).to_event(1))
        tau = numpyro.sample("tau", dist.HalfNormal(1))
        sigma = numpyro.sample("sigma", dist.HalfNormal(1))
        with numpyro.plate("groups", groups):
            z = numpyro.sample("z", dist.Normal(0, 1))
        with numpyro.plate("rows", X.shape[0]):
            numpyro.sample("y", dist.Normal(X @ beta + tau * z[group], sigma), obs=y)

    # About nine posterior SDs on either side of the values that made the data.
    steps = np.linspace(-1, 1, 31)
    log_tau, log_sigma = grid(steps * 10 / groups**0.5, steps * 7 / len(y) ** 0.5).T
    moments = hierarchical_moments(X, group, y, 0.5 * np.exp(log_tau), np.exp(log_sigma))
    return Problem(model, moments, args=(X, group, y))


def load(name: str) -> Problem:
    """The problem that a name such as `logistic-50000` or `groups-200` stands for."""
    family, size = name.split("-")
    return {"logistic": logistic, "groups": hierarchical}[family](int(size))
