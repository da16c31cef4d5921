"""Small models with data, whose answers come from a closed form or quadrature."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from problem import Problem, logs_of
from scipy import special, stats
from truth import exact_answer, grid, group_answers, plane_answer, weighted_answer


def raw_regression():
    """Known noise, a predictor near 200 and a response near 4,000."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(100), rng.normal(200, 14, 100)])
    y = X @ [-5800, 50] + rng.normal(0, 400, 100)

    def model(X, y):
        beta = numpyro.sample("beta", dist.Normal(0, 1e4).expand([2]))
        numpyro.sample("y", dist.Normal(X @ beta, 400), obs=y)

    covariance = np.linalg.inv(X.T @ X / 400**2 + np.eye(2) / 1e4**2)
    moments = {
        "beta": exact_answer(
            stats.norm(covariance @ X.T @ y / 400**2, np.sqrt(np.diag(covariance)))
        )
    }
    return Problem(model, moments, args=(X, y), kind="badly scaled")


def lasso():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(8, 2)) @ [[1, 0.8], [0, 0.6]]
    y = X @ [1.0, 0.0] + rng.normal(size=8)

    def model(X, y):
        beta = numpyro.sample("beta", dist.Laplace(0, 0.3).expand([2]))
        numpyro.sample("y", dist.Normal(X @ beta, 1), obs=y)

    def log_density(beta):
        return -0.5 * ((y - beta @ X.T) ** 2).sum(axis=1) - np.abs(beta).sum(axis=1) / 0.3

    return Problem(model, {"beta": plane_answer(log_density, 4)}, args=(X, y), kind="kinked")


def small_glm(observation, log_likelihood, y, half_width):
    """An intercept and a slope with Normal(0, 2.5) priors, on a few evenly spaced points."""
    X = np.column_stack([np.ones(len(y)), np.linspace(-2, 2, len(y))])

    def model(X, y):
        beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([2]))
        numpyro.sample("y", observation(X @ beta), obs=y)

    def log_density(beta):
        return log_likelihood(beta @ X.T, y).sum(axis=1) - 0.5 * ((beta / 2.5) ** 2).sum(axis=1)

    moments = {"beta": plane_answer(log_density, half_width)}
    return Problem(model, moments, args=(X, y), kind="small GLM")


def logistic(outcomes):
    return small_glm(
        lambda eta: dist.Bernoulli(logits=eta),
        lambda eta, y: y * eta - np.logaddexp(0, eta),
        np.array(outcomes),
        half_width=16,
    )


def poisson(counts):
    return small_glm(
        lambda eta: dist.Poisson(jnp.exp(eta)),
        lambda eta, y: y * eta - np.exp(eta),
        np.array(counts),
        half_width=10,
    )


def centred_eight_schools():
    """The coaching experiments of Rubin (1981), written so that the density has no mode."""
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    sigma = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def model(sigma, y):
        mu = numpyro.sample("mu", dist.Normal(0, 5))
        tau = numpyro.sample("tau", dist.HalfCauchy(5))
        with numpyro.plate("school", len(y)):
            theta = numpyro.sample("theta", dist.Normal(mu, tau))
            numpyro.sample("y", dist.Normal(theta, sigma), obs=y)

    tau = np.geomspace(1e-8, 1e3, 1000)
    _, moments = group_answers(tau * stats.halfcauchy.pdf(tau, scale=5), tau, y, sigma**2, (0, 5))
    return Problem(model, moments, args=(sigma, y), kind="funnel", derive=logs_of("tau"))


def centred_groups():
    """Twelve well-measured groups with a response near 4,000, far from any default start."""
    rng = np.random.default_rng(2)
    y = rng.normal(rng.normal(4000, 500, 12), 300, size=(15, 12))

    def model(y):
        mu = numpyro.sample("mu", dist.Normal(4000, 2000))
        tau = numpyro.sample("tau", dist.HalfNormal(1000))
        sigma = numpyro.sample("sigma", dist.HalfNormal(1000))
        with numpyro.plate("group", y.shape[1]):
            theta = numpyro.sample("theta", dist.Normal(mu, tau))
            with numpyro.plate("member", y.shape[0]):
                numpyro.sample("y", dist.Normal(theta, sigma), obs=y)

    tau, sigma = grid(np.geomspace(50, 6000, 150), np.geomspace(180, 500, 100)).T
    members, groups = y.shape
    scatter = ((y - y.mean(axis=0)) ** 2).sum()
    within_groups = -groups * (members - 1) * np.log(sigma) - scatter / (2 * sigma**2)
    log_prior = np.log(tau * sigma) - (tau**2 + sigma**2) / (2 * 1000**2)
    weights, moments = group_answers(
        special.softmax(log_prior + within_groups),
        tau,
        y.mean(axis=0),
        sigma[:, None] ** 2 / members,
        (4000, 2000),
    )
    moments["sigma"] = weighted_answer(weights, np.log(sigma))
    return Problem(model, moments, args=(y,), kind="hierarchical", derive=logs_of("tau", "sigma"))


DATA_TARGETS: dict[str, Problem] = {
    "raw_regression": raw_regression(),
    "lasso": lasso(),
    "small_logistic": logistic([0, 0, 0, 1, 0, 0, 1, 0, 1, 1, 1, 1]),
    "separated_logistic": logistic([0] * 6 + [1] * 6),
    "small_poisson": poisson([0, 0, 0, 0, 1, 0, 2, 3]),
    "centred_eight_schools": centred_eight_schools(),
    "centred_groups": centred_groups(),
}
