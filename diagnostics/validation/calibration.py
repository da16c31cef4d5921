"""Simulation-based calibration: do the posteriors cover the truth as often as they claim?

Each seed draws parameters from the prior and data from the model, and ranks the true values among
the posterior draws. A right sampler gives uniform ranks. ULA at too long a step is the control: if
it passes, the test is too weak. Exits 1 if a sampler fails or the control passes.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import harness
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from harness import Record, check
from scipy import special, stats

import langevin_ppl

ROWS = 1000
DRAWS_PER_CHAIN = 500
# Ranks are uniform only among nearly independent draws.
THINNING = 20
# The chance that any of the right samplers fails, over all models and quantities.
LEVEL = 0.01
PRIOR_SD, LOG_SIGMA_SD = 0.5, 0.15
CONTROL = "biased-ula"
QUANTITIES = ["beta[0]", "beta[1]", "beta[2]", "log likelihood", "sigma"]

X = np.random.default_rng(0).normal(size=(ROWS, 3)) @ [[1, 0, 0], [0, 1, 0.4], [0, 0, 0.9]]
X[:, 0] = 1
LARGEST_CURVATURE = np.linalg.eigvalsh(X.T @ X).max()


def linear(X, y):
    beta = numpyro.sample("beta", dist.Normal(0, PRIOR_SD).expand([X.shape[1]]).to_event(1))
    sigma = numpyro.sample("sigma", dist.LogNormal(np.log(2), LOG_SIGMA_SD))
    with numpyro.plate("rows", X.shape[0]):
        numpyro.sample("y", dist.Normal(X @ beta, sigma), obs=y)


def simulate_linear(rng):
    truth = {"beta": rng.normal(0, PRIOR_SD, 3), "sigma": rng.lognormal(np.log(2), LOG_SIGMA_SD)}
    return truth, rng.normal(X @ truth["beta"], truth["sigma"])


def linear_log_likelihood(y, beta, sigma):
    return -0.5 * ((y - beta @ X.T) ** 2).sum(axis=-1) / sigma**2 - ROWS * np.log(sigma)


def logistic(X, y):
    beta = numpyro.sample("beta", dist.Normal(0, PRIOR_SD).expand([X.shape[1]]).to_event(1))
    with numpyro.plate("rows", X.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=X @ beta), obs=y)


def simulate_logistic(rng):
    truth = {"beta": rng.normal(0, PRIOR_SD, 3)}
    return truth, rng.binomial(1, special.expit(X @ truth["beta"])).astype(float)


def logistic_log_likelihood(y, beta):
    return special.log_expit((2 * y - 1) * (beta @ X.T)).sum(axis=-1)


class Family(NamedTuple):
    model: Callable
    simulate: Callable
    log_likelihood: Callable
    # Stable, but long enough to triple the variance in the stiffest direction.
    long_step: float


FAMILIES = {
    "linear": Family(linear, simulate_linear, linear_log_likelihood, 1.35 / (2 * ROWS)),
    "logistic": Family(
        logistic, simulate_logistic, logistic_log_likelihood, 1.7 / (LARGEST_CURVATURE / 4)
    ),
}
SAMPLERS = ["langevin", "mala", "sgld", CONTROL]
CASES = {f"{sampler}-{family}": (sampler, family) for family in FAMILIES for sampler in SAMPLERS}


def quantities(family: Family, y: np.ndarray, values: dict[str, np.ndarray]) -> np.ndarray:
    """The ranked quantities along the last axis, in the order of `QUANTITIES`."""
    scalars = [family.log_likelihood(y, **values), *(v for k, v in values.items() if k != "beta")]
    return np.concatenate([values["beta"], np.stack(scalars, axis=-1)], axis=-1)


def replicate(family: Family, sampler: str | Callable, seed: int) -> tuple[np.ndarray, bool]:
    """The ranks of the truth, spread so that they are uniform on (0, 1), and the verdict."""
    rng = np.random.default_rng([1, seed])
    truth, y = family.simulate(rng)
    posterior = langevin_ppl.sample_posterior(
        family.model,
        X,
        y,
        sampler=sampler,
        num_samples=DRAWS_PER_CHAIN,
        seed=seed,
        progress_bar=False,
    )
    kept = {site: posterior.samples[site][:, THINNING - 1 :: THINNING] for site in truth}
    draws = np.concatenate(quantities(family, y, kept))
    below = (draws < quantities(family, y, truth)).sum(axis=0)
    ranks = (below + rng.random(below.shape)) / (len(draws) + 1)
    return np.where(np.isfinite(draws).all(axis=0), ranks, np.nan), bool(posterior.diagnosis.ok)


def uniformity(ranks: np.ndarray) -> np.ndarray:
    """A p-value for each column, by Neyman's smooth test with four Legendre polynomials.

    They answer to a shift, a wrong width, a skew and wrong tails.
    """
    orders = np.arange(1, 5)[:, None, None]
    scores = np.sqrt(2 * orders + 1) * special.eval_sh_legendre(orders, ranks)
    return stats.chi2.sf(len(ranks) * (scores.mean(axis=1) ** 2).sum(axis=0), len(orders))


def run_case(name: str, options: argparse.Namespace) -> Record:
    jax.config.update("jax_enable_x64", True)
    sampler, family = CASES[name][0], FAMILIES[CASES[name][1]]
    if sampler == CONTROL:
        # From a random start the step is unstable, and a control that blows up shows nothing.
        start = numpyro.infer.init_to_median
        sampler = partial(langevin_ppl.ULA, step_size=family.long_step, init_strategy=start)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", langevin_ppl.LangevinWarning)
        runs = [replicate(family, sampler, seed) for seed in range(options.seeds)]
    ranks = np.array([ranks for ranks, _ in runs])
    harness.progress(f"{name}: done")
    return {
        "name": name,
        "ranks": ranks.tolist(),
        "p_values": uniformity(ranks).tolist(),
        "trusted": sum(ok for _, ok in runs),
    }


def judge(case: Record, threshold: float) -> Record:
    """NaN ranks fail both ways: a control that blows up shows nothing about the test's power."""
    smallest = float(np.min(case["p_values"]))
    measure = f"{case['name']}: smallest p-value"
    if CASES[case["name"]][0] == CONTROL:
        return check(measure, smallest, f"below {threshold:.2g}", smallest < threshold)
    return check(measure, smallest, f"above {threshold:.2g}", smallest >= threshold)


def describe(case: Record) -> Record:
    found = dict(zip(QUANTITIES, case["p_values"], strict=False))
    row = {"Case": case["name"], "Trusted": f"{case['trusted']} of {len(case['ranks'])}"}
    return row | {f"p, {name}": found.get(name, float("nan")) for name in QUANTITIES}


def plot(cases: list[Record], path: Path) -> None:
    from matplotlib.figure import Figure

    columns = min(len(cases), len(SAMPLERS))
    rows = -(-len(cases) // columns)
    figure = Figure(figsize=(max(3 * columns, 8), 1 + 2.4 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    levels, lines = np.linspace(0, 1, 101), {}
    for axes, case in zip(panels.flat, cases, strict=False):
        ranks = np.array(case["ranks"])
        band = np.array(stats.binom.interval(0.99, len(ranks), levels)) / len(ranks) - levels
        axes.fill_between(levels, *band, color="0.88", lw=0)
        for name, column in zip(QUANTITIES, ranks.T, strict=False):
            (lines[name],) = axes.plot(levels, (column[:, None] <= levels).mean(axis=0) - levels)
        axes.set_title(case["name"])
    figure.supxlabel(
        "Rank of the truth among the draws. Grey: 99% of uniform ranks, at each point."
    )
    figure.supylabel("ECDF minus uniform")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=5, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main(arguments: list[str] | None = None) -> int:
    parser = harness.make_parser(__doc__, CASES, seeds=200)
    harness.add_output(parser)
    options = parser.parse_args(arguments)

    names = options.only or list(CASES)
    cases = harness.map_cases(partial(run_case, options=options), names, options.jobs)
    harness.print_table([describe(case) for case in cases])
    plot(cases, options.output / "calibration.png")
    # Bonferroni over the full study, so that a case is judged alike with and without `--only`.
    threshold = LEVEL / ((len(SAMPLERS) - 1) * len(FAMILIES) * len(QUANTITIES))
    return harness.conclude([judge(case, threshold) for case in cases], cases, options.json)


if __name__ == "__main__":
    sys.exit(main())
