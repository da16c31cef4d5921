"""Calibration of a mixed model with varying slopes, and the coverage of new groups.

Each seed draws the parameters from their priors and a table from the model, and fits it with
`regress`. The true values should have uniform ranks among the draws, and 90% intervals for rows
of groups that were never seen should cover 90% of them.
"""

import argparse
import sys
import warnings
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from harness import Record, check
from scipy import stats

from langevin_ppl import LangevinWarning, regress

PRIORS = {
    "Intercept": "Normal(0, 1)",
    "x": "Normal(0, 1)",
    "sd": "HalfNormal(1)",
    "cor": "LKJ(2)",
    "sigma": "Gamma(4, 4)",
}
ROWS_IN_A_GROUP, NEW_GROUPS, RANKED_DRAWS = 4, 50, 99
# The chance that a right sampler fails any of the checks.
LEVEL = 0.01


def study(seed: int, groups: int) -> Record:
    rng = np.random.default_rng(seed)
    (intercept, slope), sds = rng.normal(size=2), np.abs(rng.normal(size=2))
    cor, sigma = 2 * rng.beta(2, 2) - 1, rng.gamma(4, 1 / 4)
    covariance = np.outer(sds, sds) * [[1, cor], [cor, 1]]
    effects = rng.multivariate_normal([0, 0], covariance, groups + NEW_GROUPS)
    g = np.append(np.repeat(np.arange(groups), ROWS_IN_A_GROUP), groups + np.arange(NEW_GROUPS))
    x = rng.normal(size=len(g))
    mean = intercept + effects[g, 0] + (slope + effects[g, 1]) * x
    table = pd.DataFrame({"g": g, "x": x, "y": rng.normal(mean, sigma)})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LangevinWarning)
        fit = regress(
            "y ~ x + (x | g)", table[g < groups], priors=PRIORS, seed=seed, target_ess=400
        )
    truth = dict(zip(fit.draws, [intercept, slope, *sds, cor, sigma], strict=True))
    truth |= {"Intercept|g": effects[0, 0], "x|g": effects[0, 1]}
    draws, ranks = fit.to_arviz().posterior, {}
    for name, value in truth.items():
        own = draws[name].to_numpy().reshape(draws.sizes["chain"] * draws.sizes["draw"], -1)[:, 0]
        ranks[name] = int(
            np.sum(own[np.linspace(0, len(own) - 1, RANKED_DRAWS).astype(int)] < value)
        )
    new, is_new = fit.predict(table[g >= groups], new_levels="sample"), g >= groups
    covered = {
        kind: float(np.mean((new[f"{kind}_lower"] < value) & (value < new[f"{kind}_upper"])))
        for kind, value in (("credible", mean[is_new]), ("predictive", table["y"][is_new]))
    }
    return {"groups": groups, "trusted": fit.posterior.diagnosis.ok, "ranks": ranks, **covered}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=harness.count, default=120)
    # With few groups their effects are sampled, and with more they are integrated out.
    parser.add_argument("--groups", type=harness.count, nargs="+", default=[6, 15])
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every run's figures here")
    options = parser.parse_args(arguments)
    runs = []
    for seed in range(options.seeds):
        runs.append(study(seed, options.groups[seed % len(options.groups)]))
        harness.progress(f"{seed}: {'trusted' if runs[-1]['trusted'] else 'doubted'}")
    ranks, checks = pd.DataFrame([run["ranks"] for run in runs]), []
    level = LEVEL / (ranks.shape[1] + 2)
    for name, column in ranks.items():
        p = float(stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue)
        checks.append(
            check(f"Uniform ranks of {name}".replace("|", "\\|"), p, f"p > {level:.2g}", p > level)
        )
    for kind in ("credible", "predictive"):
        shares = [run[kind] for run in runs]
        found = f"{np.mean(shares):.1%} ± {stats.sem(shares):.1%}"
        met = stats.ttest_1samp(shares, 0.9).pvalue > level
        checks.append(check(f"New groups in their {kind} interval", found, "90%", met))
    trusted = float(np.mean([run["trusted"] for run in runs]))
    checks.append(check("Share trusted", trusted, "0.95", trusted >= 0.95))
    return harness.conclude(checks, runs, options.json)


if __name__ == "__main__":
    sys.exit(main())
