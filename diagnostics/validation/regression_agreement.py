"""Each family of `regress` against a long NUTS run on real data, and its predictive coverage.

NUTS runs the plain model of `langevin_ppl.models` on a design that formulaic builds, under priors
computed here, so the two share no design, prior or coordinates. Differences are in units of their
joint Monte Carlo standard error. Coverage is of 90% intervals, on new rows from the true model.
"""

import sys
from pathlib import Path
from typing import Any

import formulaic
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from harness import Record, check, conclude, count, make_parser, map_cases, print_table
from numpyro.infer import MCMC, NUTS, init_to_median
from scipy.special import expit
from statsmodels import datasets

from langevin_ppl import diagnose, models, regress

PENGUINS = Path(__file__).parents[2] / "models" / "data" / "penguins.csv"
CASES = {
    "gaussian": ("penguins", "body_mass_g ~ flipper_length_mm + species + sex"),
    "student_t": ("engel", "foodexp ~ income"),
    "bernoulli": ("anes96", "vote ~ selfLR + age + educ + income"),
    "poisson": ("cancer", "cancer ~ log(population)"),
    "negative_binomial": ("strikes", "duration ~ iprod"),
    "lognormal": ("engel", "foodexp ~ log(income)"),
}
MODELS = {
    "gaussian": models.linear_regression,
    "student_t": models.robust_regression,
    "bernoulli": models.logistic_regression,
    "poisson": models.poisson_regression,
    "negative_binomial": models.negative_binomial_regression,
    "lognormal": models.linear_regression,  # Of log y.
}
FITTED_ROWS, NEW_ROWS = 1000, 2000
# Among some fifty differences, pure Monte Carlo error exceeds this less than once in a hundred.
LARGEST_Z = 4


def real_data(name: str) -> pd.DataFrame:
    if name == "penguins":
        return pd.read_csv(PENGUINS).dropna()
    return getattr(datasets, name).load_pandas().data


def reference(family: str, formula: str, table: pd.DataFrame, draws: int) -> pd.DataFrame:
    response, design = formulaic.model_matrix(formula, table)
    y, X = response.to_numpy(float)[:, 0], design.drop(columns="Intercept")
    y = np.log(y) if family == "lognormal" else y
    continuous = family in ("gaussian", "student_t", "lognormal")
    unit = y.std(ddof=1) if continuous else 1.0
    level = np.log((y.sum() + 0.5) / (len(y) + 1)) * (family != "bernoulli")
    priors = {
        "intercept": dist.Normal(y.mean() if continuous else level, 2.5 * unit),
        "coefficients": dist.Normal(0, 2.5 * unit),
        **({"sigma": dist.Exponential(1 / unit)} if continuous else {}),
    }
    mcmc = MCMC(
        NUTS(MODELS[family], dense_mass=True, init_strategy=init_to_median),
        num_warmup=1000,
        num_samples=draws,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), ((X - X.mean()) / X.std()).to_numpy(float), y, priors=priors)
    samples = {site: np.asarray(x) for site, x in mcmc.get_samples(group_by_chain=True).items()}
    slopes = samples.pop("coefficients") / X.std().to_numpy()
    samples["Intercept"] = samples.pop("intercept") - slopes @ X.mean().to_numpy()
    return diagnose(samples | dict(zip(X, np.moveaxis(slopes, -1, 0), strict=True))).table


def simulate(family: str, rng: np.random.Generator, num_rows: int) -> pd.DataFrame:
    x, group = rng.normal(50, 10, num_rows), rng.choice(["a", "b", "c"], num_rows)
    eta = 0.04 * (x - 50) + 0.5 * (group == "b")
    # Counts are large, because an interval of a few whole numbers must cover more than 90%.
    y = {
        "gaussian": 100 * eta + rng.normal(0, 30, num_rows),
        "student_t": 100 * eta + 30 * rng.standard_t(4, num_rows),
        "bernoulli": rng.binomial(1, expit(eta)),
        "poisson": rng.poisson(np.exp(6 + eta)),
        "negative_binomial": rng.poisson(rng.gamma(4, np.exp(5 + eta) / 4)),
        "lognormal": rng.lognormal(3 + eta, 0.8),
    }[family]
    return pd.DataFrame({"x": x, "group": group, "y": y})


def coverage(family: str, seed: int) -> float:
    rng = np.random.default_rng(seed)
    fit = regress("y ~ x + group", simulate(family, rng, FITTED_ROWS), family=family, seed=seed)
    new = simulate(family, rng, NEW_ROWS)
    predicted = fit.predict(new)
    return new["y"].between(predicted["predictive_lower"], predicted["predictive_upper"]).mean()


def study(case: tuple[str, int, int]) -> Record:
    numpyro.enable_x64()
    family, draws, seeds = case
    name, formula = CASES[family]
    table = real_data(name)
    fit = regress(formula, table, family=family, target_ess=4000)
    ours = fit.posterior.summary()
    nuts = reference(family, formula, table, draws).loc[ours.index]

    def largest_z(moment: str) -> float:
        error = np.hypot(ours[f"mcse_{moment}"], nuts[f"mcse_{moment}"])
        return np.max(np.abs((ours[moment] - nuts[moment]) / error).to_numpy())

    # A binary response has no 90% interval: it is nearly always all of {0, 1}.
    shares = [coverage(family, seed) for seed in range(seeds if family != "bernoulli" else 0)]
    return {
        "family": family,
        "data": f"{name}, {len(table)} rows",
        "trusted": fit.posterior.diagnosis.ok,
        "mean off, SDs": ((ours["mean"] - nuts["mean"]) / nuts["sd"]).abs().max(),
        "SD off, %": 100 * (ours["sd"] / nuts["sd"] - 1).abs().max(),
        "mean off, MCSEs": largest_z("mean"),
        "SD off, MCSEs": largest_z("sd"),
        "coverage, %": 100 * np.mean(shares) if shares else "-",
    }


def main(arguments: Any = None) -> int:
    parser = make_parser(__doc__, CASES, seeds=5)
    parser.add_argument("--draws", type=count, default=5000, help="NUTS draws in each of 4 chains")
    options = parser.parse_args(arguments)
    cases = [(family, options.draws, options.seeds) for family in options.only or CASES]
    runs = map_cases(study, cases, options.jobs)
    print_table(runs)
    z = np.max([run[f"{moment} off, MCSEs"] for run in runs for moment in ("mean", "SD")])
    miss = np.max([0, *(abs(run["coverage, %"] - 90) for run in runs if run["coverage, %"] != "-")])
    trusted = sum(run["trusted"] for run in runs)
    checks = [
        check("Largest difference from NUTS, in MCSEs", z, f"under {LARGEST_Z}", z < LARGEST_Z),
        check("Largest miss of 90% coverage, in points", miss, "2 at most", miss <= 2),
        check("Fits trusted", trusted, str(len(runs)), trusted == len(runs)),
    ]
    return conclude(checks, runs, options.json)


if __name__ == "__main__":
    sys.exit(main())
