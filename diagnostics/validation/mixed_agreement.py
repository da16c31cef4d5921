"""Mixed models on lme4's tables, against long NUTS runs of the same models written out plainly.

NUTS would take hours on InstEval, so its coefficients are held against lme4's.
"""

import re
import sys

import formulaic
import harness
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from harness import Record, check
from mixed_tables import CASES, table
from numpyro.infer import MCMC, NUTS

from langevin_ppl import RegressionFit, regress

# From lme4 2.0.6, with their standard errors.
INSTEVAL = pd.DataFrame({"mean": [3.283, -0.093], "sd": [0.029, 0.013]}, ["Intercept", "service"])
LIMITS = {"mean": 0.1, "sd": 0.1, "lme4": 1 / 3}


def plain_model(fit: RegressionFit, data: pd.DataFrame) -> None:
    """Non-centred, and made from the printed priors and the table alone."""

    def sample(name: str) -> jax.Array:
        kind, numbers = re.match(r"(\w+)\((.*?)\)", fit.priors[name]).groups()
        return numpyro.sample(name, getattr(dist, kind)(*map(float, numbers.split(","))))

    response, right = fit.formula.split(" ~ ")
    X = np.asarray(formulaic.model_matrix(right.split(" + (")[0], data))
    slopes = jnp.array([sample(name) for name in fit.terms[1:]])
    with numpyro.handlers.scope(prefix="centred"):
        intercept = sample("Intercept") - X[:, 1:].mean(0) @ slopes
    eta = numpyro.deterministic("Intercept", intercept) + X[:, 1:] @ slopes
    for slope, name in re.findall(r"\((\w+) \| (\w+)\)", right):
        codes, levels = pd.factorize(data[name], sort=True)
        z = numpyro.sample(f"z {name}", dist.Normal().expand([1 + (slope != "1"), len(levels)]))
        level = numpyro.deterministic(f"Intercept|{name}", sample(f"sd(Intercept|{name})") * z[0])
        eta += level[codes]
        if slope != "1":
            share = numpyro.sample(f"share {name}", dist.Beta(2, 2))  # LKJ(2) in two dimensions.
            cor = numpyro.deterministic(f"cor(Intercept,{slope}|{name})", 2 * share - 1)
            own = sample(f"sd({slope}|{name})") * (cor * z[0] + jnp.sqrt(1 - cor**2) * z[1])
            eta += numpyro.deterministic(f"{slope}|{name}", own)[codes] * data[slope].to_numpy()
    if fit.family == "binomial":
        likelihood, response = dist.Binomial(data["size"].to_numpy(), logits=eta), "incidence"
    elif fit.family == "poisson":
        likelihood = dist.Poisson(jnp.exp(eta))
    else:
        likelihood = dist.Normal(eta, sample("sigma"))
    numpyro.sample("y", likelihood, obs=data[response].to_numpy())


def study(name: str, seeds: int, draws: int) -> list[Record]:
    case, data, runs = CASES[name], table(name), []
    fits = [regress(case.formula, data, family=case.family, seed=seed) for seed in range(seeds)]
    if name == "InstEval":
        for fit in fits:
            errors = (fit.summary()["mean"] - INSTEVAL["mean"]).abs() / INSTEVAL["sd"]
            runs.append({"trusted": fit.posterior.diagnosis.ok, "lme4": errors.max()})
        return runs
    with jax.enable_x64(True):
        kernel = NUTS(lambda: plain_model(fits[0], data), target_accept_prob=0.9)
        mcmc = MCMC(kernel, num_warmup=1000, num_samples=draws, progress_bar=False)
        mcmc.run(jax.random.key(0))
        reference = jax.device_get(mcmc.get_samples())
    for fit in fits:
        run = {"trusted": fit.posterior.diagnosis.ok}
        for site, values in fit.to_arviz().posterior.items():
            ours, truth = values.to_numpy().reshape(-1, *values.shape[2:]), reference[site]
            errors = {"mean": ours.mean(0) - truth.mean(0), "sd": ours.std(0) - truth.std(0)}
            for moment, error in errors.items():
                key = moment if site in fit.draws else f"{moment} of an effect"
                run[key] = max(run.get(key, 0.0), float(np.max(np.abs(error) / truth.std(0))))
        runs.append(run)
    return runs


def main(arguments: list[str] | None = None) -> int:
    parser = harness.make_parser(__doc__, CASES, seeds=1)
    parser.add_argument("--draws", type=harness.count, default=20_000, help="of NUTS")
    options = parser.parse_args(arguments)
    runs = []
    for name in options.only or CASES:
        runs += [{"table": name, **run} for run in study(name, options.seeds, options.draws)]
        harness.progress(str(runs[-1]))
    frame = pd.DataFrame(runs)
    harness.print_table(frame.to_dict("records"))
    checks = [check("Trusted", int(frame["trusted"].sum()), "all", frame["trusted"].all())]
    for key, limit in LIMITS.items():
        if key in frame:
            worst = float(frame[key].max())
            checks.append(check(f"Largest error: {key}", worst, f"{limit:.2g}", worst <= limit))
    return harness.conclude(checks, runs, options.json)


if __name__ == "__main__":
    sys.exit(main())
