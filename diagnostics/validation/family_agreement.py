"""Each further family and link on a real table, against statsmodels and against NUTS.

NUTS runs a model that is written here from NumPyro's own distributions, on standardised columns
that formulaic builds, under the documented default priors. It shares no code with `regress`.
"""

import sys
from typing import Any

import formulaic
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from harness import Record, check, conclude, count, make_parser, map_cases, print_table, progress
from numpyro.infer import MCMC, NUTS, init_to_value
from real_models import CASES, Case

from langevin_ppl import diagnose, regress

INVERSES = {
    "logit": jax.nn.sigmoid,
    "probit": jax.scipy.special.ndtr,
    "cloglog": lambda eta: -jnp.expm1(-jnp.exp(eta)),
    "log": jnp.exp,
    "inverse": jnp.reciprocal,
    "identity": jnp.asarray,
}
# Among some 150 differences, pure Monte Carlo error exceeds this about once in a hundred.
LARGEST_Z = 4


def likelihood(case: Case, eta: Any, y: np.ndarray, trials: Any) -> dist.Distribution:
    inverse = INVERSES[case.link]
    if case.family == "categorical":
        return dist.CategoricalLogits(jnp.pad(eta, ((0, 0), (1, 0))))
    eta = eta[:, 0]
    if case.family == "ordinal":
        gaps = numpyro.sample("gaps", dist.Exponential(0.4).expand([y.max() - 1]))
        cuts = jnp.pad(gaps.cumsum(), (1, 0))
        shares = inverse(numpyro.deterministic("cuts", cuts - cuts.mean()) - eta[:, None])
        return dist.CategoricalProbs(jnp.diff(shares, prepend=0.0, append=1.0))
    mean = inverse(eta)
    if case.family == "gamma":
        shape = numpyro.sample("shape", dist.LogNormal(1, 3))
        return dist.Gamma(shape, shape / mean)
    if case.family == "beta":
        return dist.BetaProportion(mean, numpyro.sample("precision", dist.LogNormal(2, 3)))
    if case.family in ("bernoulli", "binomial"):
        return dist.BinomialProbs(mean, trials)
    gate = numpyro.sample("zero_inflation", dist.Beta(1, 1))
    if case.family == "zero_inflated_poisson":
        return dist.ZeroInflatedPoisson(gate, mean)
    dispersion = numpyro.sample("dispersion", dist.HalfCauchy(5))
    return dist.ZeroInflatedNegativeBinomial2(mean, 1 / dispersion, gate=gate)


def reference(case: Case, levels: list[str], draws: int) -> pd.DataFrame:
    table, (left, right), trials = case.data(), case.formula.split("~"), 1
    if case.family == "binomial":
        left, trials = "NABOVE", (table["NABOVE"] + table["NBELOW"]).to_numpy(int)
    y, X = formulaic.model_matrix(f"{left} ~ 0 + {right}", table)
    y = y.to_numpy(float if case.family in ("gamma", "beta") else int)[:, 0]
    mean = y.mean() if case.family == "gamma" else (y.sum() + 0.5) / (len(y) + 1)
    level = {"log": np.log(mean), "inverse": 1 / mean, "identity": mean}.get(case.link, 0.0)
    width = 2.5 * (level if case.link in ("inverse", "identity") else 1)
    suffixes = [f"[{level}]" for level in levels[1:]] if case.family == "categorical" else [""]
    scaled, shape = ((X - X.mean()) / X.std()).to_numpy(), (1 + X.shape[1], len(suffixes))

    def model() -> None:
        w = width * numpyro.sample("w", dist.Normal().expand(shape))
        numpyro.sample("y", likelihood(case, level + w[0] + scaled @ w[1:], y, trials), obs=y)

    kernel = NUTS(
        model, dense_mass=True, init_strategy=init_to_value(values={"w": jnp.zeros(shape)})
    )
    options: dict[str, Any] = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(kernel, num_warmup=700, num_samples=draws, **options)
    with numpyro.validation_enabled(False):
        mcmc.run(jax.random.key(0))
    samples = {site: np.asarray(x) for site, x in mcmc.get_samples(group_by_chain=True).items()}
    for suffix, w in zip(suffixes, np.moveaxis(width * samples.pop("w"), -1, 0), strict=True):
        slopes = w[..., 1:] / X.std().to_numpy()
        samples[f"Intercept{suffix}"] = level + w[..., 0] - slopes @ X.mean().to_numpy()
        samples |= {f"{name}{suffix}": slopes[..., at] for at, name in enumerate(X)}
    for at, cut in enumerate(np.moveaxis(samples.pop("cuts", np.zeros((0,))), -1, 0)):
        samples[f"cutpoint[{levels[at]}|{levels[at + 1]}]"] = cut - samples["Intercept"]
    return diagnose(samples).table


def study(job: tuple[str, int]) -> Record:
    numpyro.enable_x64()
    case = CASES[job[0]]
    fit = regress(case.formula, case.data(), family=case.family, link=case.link, target_ess=4000)
    ours = diagnose(fit.draws).table
    nuts = reference(case, fit.levels, job[1]).loc[ours.index]
    estimates, errors = case.reference()
    z = [
        np.abs(ours[moment] - nuts[moment])
        / np.hypot(ours[f"mcse_{moment}"], nuts[f"mcse_{moment}"])
        for moment in ("mean", "sd")
    ]
    run = {
        "family": case.family,
        "link": case.link,
        "data": case.table,
        "trusted": fit.posterior.diagnosis.ok,
        "MLE off, SEs": np.max(
            np.abs(fit.summary()["mle"].to_numpy()[: len(errors)] - estimates) / errors
        ),
        "mean off, SDs": ((ours["mean"] - nuts["mean"]) / nuts["sd"]).abs().max(),
        "SD off, %": 100 * (ours["sd"] / nuts["sd"] - 1).abs().max(),
        "off, MCSEs": np.max(z),
    }
    progress(str(run))
    return run


def main(arguments: Any = None) -> int:
    parser = make_parser(__doc__, CASES, seeds=1)
    parser.add_argument("--draws", type=count, default=2000, help="NUTS draws in each of 4 chains")
    options = parser.parse_args(arguments)
    runs = map_cases(study, [(x, options.draws) for x in options.only or CASES], options.jobs)
    print_table(runs)
    mle, z = (np.max([run[column] for run in runs]) for column in ("MLE off, SEs", "off, MCSEs"))
    trusted = sum(run["trusted"] for run in runs)
    checks = [
        check("Largest difference from statsmodels, in SEs", mle, "under 0.01", mle < 0.01),
        check("Largest difference from NUTS, in MCSEs", z, f"under {LARGEST_Z}", z < LARGEST_Z),
        check("Fits trusted", trusted, str(len(runs)), trusted == len(runs)),
    ]
    return conclude(checks, runs, options.json)


if __name__ == "__main__":
    sys.exit(main())
