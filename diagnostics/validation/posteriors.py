"""Ten posteriors from posteriordb (https://github.com/stan-dev/posteriordb) as NumPyro models.

Predictors are left on their raw scales, and a parameter without a prior has a flat one.
"""

import argparse
import json
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from problem import Problem
from truth import LEVELS, Answer

DATA = Path("posterior_database/data/data")
DRAWS = Path("posterior_database/reference_posteriors/draws/draws")


def flat(support, *shape):
    return dist.ImproperUniform(support, (), shape)


def flat_regression(X, y):
    beta = numpyro.sample("beta", flat(constraints.real, X.shape[1]))
    sigma = numpyro.sample("sigma", flat(constraints.positive))
    numpyro.sample("y", dist.Normal(X @ beta, sigma), obs=y)


def kidiq(X, y):
    beta = numpyro.sample("beta", flat(constraints.real, X.shape[1]))
    sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
    numpyro.sample("y", dist.Normal(X @ beta, sigma), obs=y)


def sblrc(X, y):
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand([X.shape[1]]))
    sigma = numpyro.sample("sigma", dist.HalfNormal(10))
    numpyro.sample("y", dist.Normal(X @ beta, sigma), obs=y)


def diamonds(X, y):
    b = numpyro.sample("b", dist.Normal(0, 1).expand([X.shape[1]]))
    intercept = numpyro.sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = numpyro.sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    numpyro.sample("y", dist.Normal(intercept + X @ b, sigma), obs=y)


def autoregression(lags, y):
    alpha = numpyro.sample("alpha", dist.Normal(0, 10))
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand([lags.shape[1]]))
    sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
    numpyro.sample("y", dist.Normal(alpha + lags @ beta, sigma), obs=y)


def eight_schools(sigma, y):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", len(sigma)):
        z = numpyro.sample("z", dist.Normal(0, 1))
        theta = numpyro.deterministic("theta", mu + tau * z)
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def garch(sigma1, y):
    mu = numpyro.sample("mu", flat(constraints.real))
    alpha0 = numpyro.sample("alpha0", flat(constraints.positive))
    alpha1 = numpyro.sample("alpha1", flat(constraints.unit_interval))
    # NumPyro's MCMC overlooks a latent bound inside ImproperUniform, and misreports the draws.
    beta1 = numpyro.sample("beta1", dist.Uniform(0, 1 - alpha1).mask(False))

    def advance(variance, observation):
        return alpha0 + alpha1 * (observation - mu) ** 2 + beta1 * variance, variance

    _, variances = jax.lax.scan(advance, jnp.square(sigma1), y)
    numpyro.sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def gp_poisson(x, k):
    rho = numpyro.sample("rho", dist.Gamma(25, 4))
    alpha = numpyro.sample("alpha", dist.HalfNormal(2))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([len(x)]))
    covariance = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * jnp.eye(len(x))
    f = numpyro.deterministic("f", jnp.linalg.cholesky(covariance) @ z)
    numpyro.sample("k", dist.Poisson(jnp.exp(f)), obs=k)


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


Recipe = tuple[Callable[..., None], Callable[[dict[str, np.ndarray]], tuple[np.ndarray, ...]]]
REGRESSIONS: dict[str, Recipe] = {
    "kidiq-kidscore_momiq": (kidiq, lambda d: (with_intercept(d["mom_iq"]), d["kid_score"])),
    "earnings-logearn_interaction": (flat_regression, earnings_arguments),
    "mesquite-logmesquite": (flat_regression, mesquite_arguments),
    "nes2000-nes": (flat_regression, nes_arguments),
    "sblrc-blr": (sblrc, lambda d: (d["X"], d["y"])),
    "diamonds-diamonds": (diamonds, diamonds_arguments),
    "arK-arK": (autoregression, autoregression_arguments),
}
HARD: dict[str, Recipe] = {
    "eight_schools-eight_schools_noncentered": (eight_schools, lambda d: (d["sigma"], d["y"])),
    "garch-garch11": (garch, lambda d: (d["sigma1"], d["y"])),
    "gp_pois_regr-gp_pois_regr": (gp_poisson, lambda d: (d["x"], d["k"].astype(int))),
}
# A posterior goes by the name of its data set, which is the part before the dash.
FULL_NAMES = {full.partition("-")[0]: full for full in REGRESSIONS | HARD}


def read_archive(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(path.stem))


def reference_moments(chains: list[dict[str, list[float]]]) -> dict[str, Answer]:
    """Summaries by site, from columns that are named `beta[1]`, `beta[2]`, ... in order."""
    sites: dict[str, list[np.ndarray]] = {}
    for column in chains[0]:
        draws = np.concatenate([chain[column] for chain in chains])
        sites.setdefault(column.partition("[")[0], []).append(draws)
    return {
        site: Answer(np.mean(x, axis=1), np.std(x, axis=1, ddof=1), *np.quantile(x, LEVELS, axis=1))
        for site, x in sites.items()
    }


def available(folder: str | Path, *, regressions: bool = False) -> list[str]:
    """The posteriors, or only the regressions, whose reference draws are in a folder."""
    wanted = REGRESSIONS if regressions else REGRESSIONS | HARD
    return [
        name
        for name, full in FULL_NAMES.items()
        if full in wanted and (Path(folder) / DRAWS / f"{full}.json.zip").exists()
    ]


def checked_folder(text: str) -> Path:
    """A command-line argument that must be a posteriordb folder."""
    if not available(text):
        raise argparse.ArgumentTypeError(f"no reference draws in {str(Path(text) / DRAWS)!r}")
    return Path(text)


def load(folder: str | Path, only: Iterable[str] | None = None) -> dict[str, Problem]:
    """The posteriors in a posteriordb folder, or those of them that are named in `only`."""
    problems = {}
    for name in available(folder) if only is None else only:
        full = FULL_NAMES[name]
        model, arguments = (REGRESSIONS | HARD)[full]
        data = read_archive(Path(folder) / DATA / f"{name}.json.zip")
        problems[name] = Problem(
            model,
            reference_moments(read_archive(Path(folder) / DRAWS / f"{full}.json.zip")),
            args=arguments({key: np.asarray(value, dtype=float) for key, value in data.items()}),
            kind="regression" if full in REGRESSIONS else "hard",
        )
    return problems
