"""Ten posteriors from posteriordb (https://github.com/stan-dev/posteriordb) as NumPyro models.

Predictors are left on their raw scales, and a parameter without a prior has a flat one.
"""

import json
import os
import zipfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, plate, sample
from numpyro.distributions import constraints

from benchmarks.target import TAIL, WELL_BEHAVED, Target

DATA = Path("posterior_database/data/data")
DRAWS = Path("posterior_database/reference_posteriors/draws/draws")


def read_archive(folder, name):
    path = Path(os.environ.get("POSTERIORDB", "posteriordb"), folder, f"{name}.json.zip")
    if not path.is_file():
        raise SystemExit(f"There is no {path}. Set POSTERIORDB to a clone of posteriordb.")
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(path.stem))


def read(name):
    """A data set, with plain numbers for its sizes and constants."""
    return {key: np.array(x) if np.ndim(x) else x for key, x in read_archive(DATA, name).items()}


def flat(support, *shape):
    return dist.ImproperUniform(support, (), shape)


def flat_regression(X, y):
    beta = sample("beta", flat(constraints.real, X.shape[1]))
    sigma = sample("sigma", flat(constraints.positive))
    sample("y", dist.Normal(X @ beta, sigma), obs=y)


def kidiq(X, y):
    beta = sample("beta", flat(constraints.real, X.shape[1]))
    sigma = sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(X @ beta, sigma), obs=y)


def sblrc(X, y):
    beta = sample("beta", dist.Normal(0, 10).expand([X.shape[1]]))
    sigma = sample("sigma", dist.HalfNormal(10))
    sample("y", dist.Normal(X @ beta, sigma), obs=y)


def diamonds(X, y):
    b = sample("b", dist.Normal(0, 1).expand([X.shape[1]]))
    intercept = sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(intercept + X @ b, sigma), obs=y)


def autoregression(lags, y):
    alpha = sample("alpha", dist.Normal(0, 10))
    beta = sample("beta", dist.Normal(0, 10).expand([lags.shape[1]]))
    sigma = sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(alpha + lags @ beta, sigma), obs=y)


def eight_schools(sigma, y):
    mu = sample("mu", dist.Normal(0, 5))
    tau = sample("tau", dist.HalfCauchy(5))
    with plate("school", len(sigma)):
        z = sample("z", dist.Normal(0, 1))
        theta = deterministic("theta", mu + tau * z)
        sample("y", dist.Normal(theta, sigma), obs=y)


def garch(sigma1, y):
    mu = sample("mu", flat(constraints.real))
    alpha0 = sample("alpha0", flat(constraints.positive))
    alpha1 = sample("alpha1", flat(constraints.unit_interval))
    # NumPyro's MCMC overlooks a latent bound inside ImproperUniform, and misreports the draws.
    beta1 = sample("beta1", dist.Uniform(0, 1 - alpha1).mask(False))

    def advance(variance, observation):
        return alpha0 + alpha1 * (observation - mu) ** 2 + beta1 * variance, variance

    _, variances = jax.lax.scan(advance, jnp.square(sigma1), y)
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def gp_poisson(x, k):
    rho = sample("rho", dist.Gamma(25, 4))
    alpha = sample("alpha", dist.HalfNormal(2))
    z = sample("z", dist.Normal(0, 1).expand([len(x)]))
    covariance = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * jnp.eye(len(x))
    f = deterministic("f", jnp.linalg.cholesky(covariance) @ z)
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def earnings_arguments(data):
    height, male = data["height"], data["male"]
    return with_intercept(height, male, height * male), np.log(data["earn"])


def mesquite_arguments(data):
    sizes = ["diam1", "diam2", "canopy_height", "total_height", "density"]
    X = with_intercept(*(np.log(data[size]) for size in sizes), data["group"])
    return X, np.log(data["weight"])


def nes_arguments(data):
    ages = [data["age_discrete"] == group for group in (2, 3, 4)]
    others = [data[name] for name in ("educ1", "gender", "income")]
    return with_intercept(data["real_ideo"], data["race_adj"], *ages, *others), data["partyid7"]


def diamonds_arguments(data):
    X = data["X"][:, 1:]
    return X - X.mean(axis=0), data["Y"]


def autoregression_arguments(data):
    y, order = data["y"], int(data["K"])
    return np.column_stack([y[order - lag : -lag] for lag in range(1, order + 1)]), y[order:]


def reference(chains):
    """Summaries by site, from columns that are named `beta[1]`, `beta[2]`, ... in order."""
    sites = {}
    for column in chains[0]:
        draws = np.concatenate([chain[column] for chain in chains])
        sites.setdefault(column.partition("[")[0], []).append(draws)
    return {
        site: {"mean": np.mean(x, 1), "sd": np.std(x, 1, ddof=1)}
        | {"q5": np.quantile(x, TAIL, 1), "q95": np.quantile(x, 1 - TAIL, 1)}
        # The draws are nearly independent.
        | {f"mcse_{k}": np.std(x, 1) / (n * len(x[0])) ** 0.5 for k, n in (("mean", 1), ("sd", 2))}
        for site, x in sites.items()
    }


def posterior(name, model, arguments, kind):
    data = {key: np.asarray(x, float) for key, x in read(name.partition("-")[0]).items()}
    return Target(model, arguments(data), kind, known=reference(read_archive(DRAWS, name)))


def makers(kind, recipes):
    """A posterior goes by the name of its data set, which is the part before the dash."""
    return {x[0].partition("-")[0]: partial(posterior, *x, kind) for x in recipes}


LINEAR = [
    ("kidiq-kidscore_momiq", kidiq, lambda d: (with_intercept(d["mom_iq"]), d["kid_score"])),
    ("earnings-logearn_interaction", flat_regression, earnings_arguments),
    ("mesquite-logmesquite", flat_regression, mesquite_arguments),
    ("nes2000-nes", flat_regression, nes_arguments),
    ("sblrc-blr", sblrc, lambda d: (d["X"], d["y"])),
    ("diamonds-diamonds", diamonds, diamonds_arguments),
    ("arK-arK", autoregression, autoregression_arguments),
]
OTHERS = [
    ("eight_schools-eight_schools_noncentered", eight_schools, lambda d: (d["sigma"], d["y"])),
    ("garch-garch11", garch, lambda d: (d["sigma1"], d["y"])),
    ("gp_pois_regr-gp_pois_regr", gp_poisson, lambda d: (d["x"], d["k"].astype(int))),
]
REGRESSIONS, HARD = makers(WELL_BEHAVED, LINEAR), makers("hard", OTHERS)
