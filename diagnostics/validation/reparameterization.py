"""Are hierarchies sampled right, and at the cost of a regression, in either form?

FOLDER holds open_models.py and reference.json. With --mcmc the centred forms are run under
NumPyro's MCMC instead. With --groups, centred hierarchies of 1,000 and of 10,000 unbalanced
groups are compared, each in a fresh process. Exits 1 if a target is missed.
"""

import argparse
import multiprocessing
import sys
import time
import warnings
from functools import partial

import harness
import hierarchies
import jax
import large_problems
import numpy as np
import numpyro
import numpyro.distributions as dist
import trials
from harness import VERDICT_LIMITS, Record, check, figure
from measure import peak_memory
from numpyro.infer import MCMC
from problem import Problem
from truth import grid

import langevin_ppl

GROUPS = (1000, 10_000)
MCMC_DRAWS = 4000


def centred_groups(count: int) -> Problem:
    """Sizes run from one row to hundreds, so neither written form suits all the groups."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(count), np.ceil(rng.lognormal(1.2, 1.1, count)).astype(int))
    X = np.column_stack([np.ones(len(group)), rng.normal(size=len(group))])
    y = rng.normal(X @ [1.0, 0.5] + rng.normal(0, 0.5, count)[group], 1.0)

    def model(x, group, y):
        beta = numpyro.sample("beta", dist.Normal(0, 5).expand([2]))
        tau = numpyro.sample("tau", dist.HalfNormal(1))
        sigma = numpyro.sample("sigma", dist.HalfNormal(1))
        a = numpyro.sample("a", dist.Normal(beta[0], tau).expand([count]))
        numpyro.sample("y", dist.Normal(a[group] + beta[1] * x, sigma), obs=y)

    def with_standardised(samples):
        return {
            **samples,
            "z": (samples["a"] - samples["beta"][..., :1]) / samples["tau"][..., None],
        }

    steps = np.linspace(-1, 1, 21)
    log_tau, log_sigma = grid(steps * 10 / count**0.5, steps * 7 / len(y) ** 0.5).T
    scales = 0.5 * np.exp(log_tau), np.exp(log_sigma)
    moments = large_problems.hierarchical_moments(X, group, y, *scales)
    return Problem(model, moments, args=(X[:, 1], group, y), derive=with_standardised)


def run_groups(count: int, target_ess: int) -> Record:
    jax.config.update("jax_enable_x64", True)
    problem, start = centred_groups(count), time.process_time()
    posterior = langevin_ppl.sample_posterior(problem.model, *problem.args, target_ess=target_ess)
    seconds, memory = time.process_time() - start, peak_memory()
    mean_error, sd_error = problem.errors(posterior.samples)
    return {
        "groups": count,
        "ok": posterior.diagnosis.ok,
        "ess": posterior.diagnosis.ess,
        "gradients": posterior.gradient_evaluations,
        "cpu_seconds": seconds,
        "peak_mb": memory / 1e6,
        "mean_error": mean_error,
        "sd_error": sd_error,
    }


def compare_groups(options: argparse.Namespace) -> int:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        runs = [pool.apply(run_groups, (count, options.target_ess)) for count in GROUPS]
    harness.print_table([{k: figure(v) for k, v in run.items()} for run in runs])
    right = all(run["ok"] and max(run["mean_error"], run["sd_error"]) <= 0.1 for run in runs)
    checks = [check("Trusted and right", right, "both", right)]
    for key in ("cpu_seconds", "peak_mb"):
        ratio = runs[1][key] / runs[0][key]
        checks.append(check(f"Ten times the groups: {key}", figure(ratio), "15", ratio <= 15))
    return harness.conclude(checks, runs, options.json)


def run_mcmc(name: str, problem: Problem, seed: int) -> Record:
    sizes = {"num_warmup": 200, "num_samples": MCMC_DRAWS, "num_chains": 4}
    kernel = langevin_ppl.Langevin(problem.model)
    mcmc = MCMC(kernel, **sizes, chain_method="vectorized", progress_bar=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", langevin_ppl.LangevinWarning)
        mcmc.run(jax.random.key(seed), extra_fields=("num_steps",))
    samples = jax.device_get(mcmc.get_samples(group_by_chain=True))
    ess, (mean_error, sd_error) = (
        harness.smallest_ess(problem.judged(samples)),
        problem.errors(samples),
    )
    run = {
        "name": name,
        "ok": not any(x.category is langevin_ppl.LangevinWarning for x in caught),
        "ess": ess,
        "mean_error": mean_error,
        "sd_error": sd_error,
        "tail_error": problem.tail_error(samples),
        "per_gradient": ess / int(mcmc.get_extra_fields()["num_steps"].sum()),
        "per_gradient_overall": np.nan,
    }
    harness.progress(str(run))
    return run


def run_case(name: str, options: argparse.Namespace) -> list[Record]:
    jax.config.update("jax_enable_x64", True)
    problem = hierarchies.load(options.folder, name)
    if not options.mcmc:
        return trials.run_seeds(name, problem, options)
    runs = [run_mcmc(name, problem, options.first_seed + seed) for seed in range(options.seeds)]
    jax.clear_caches()
    return runs


def median(runs: list[Record], key: str) -> float:
    return float(np.median([run[key] for run in runs]))


def summarise(runs: list[Record]) -> Record:
    return {
        "Posterior": runs[0]["name"],
        "Trusted and right": sum(run["ok"] and VERDICT_LIMITS.hold(run) for run in runs),
        "Worst mean error, SDs": f"{max(run['mean_error'] for run in runs):.3f}",
        "Worst SD error": f"{max(run['sd_error'] for run in runs):.1%}",
        "Per gradient after warm-up": figure(median(runs, "per_gradient")),
        "Per gradient overall": figure(median(runs, "per_gradient_overall")),
    }


def judge(runs: list[Record], *, with_costs: bool) -> list[Record]:
    good = sum(run["ok"] and VERDICT_LIMITS.hold(run) for run in runs)
    checks = [check("Trusted and right", f"{good} of {len(runs)}", "all", good == len(runs))]
    rates = [
        ("Median per gradient after warm-up", median(runs, "per_gradient"), 0.3),
        ("Median per gradient overall", median(runs, "per_gradient_overall"), 0.1),
        ("Least per gradient overall", min(run["per_gradient_overall"] for run in runs), 0.02),
    ]
    return checks + [check(x, figure(y), str(z), y >= z) for x, y, z in rates if with_costs]


def main(arguments: list[str] | None = None) -> int:
    parser = harness.make_parser(__doc__, hierarchies.CASES, seeds=3)
    parser.add_argument("folder", nargs="?", type=hierarchies.checked_folder, metavar="FOLDER")
    parser.add_argument("--mcmc", action="store_true")
    parser.add_argument("--groups", action="store_true")
    trials.add_sampling_options(parser)
    options = parser.parse_args(arguments)
    if options.groups:
        return compare_groups(options)
    if options.folder is None:
        parser.error("give the FOLDER of the hierarchies, or --groups")
    usual = [x for x in hierarchies.CASES if not (options.mcmc and x.endswith("_noncentred"))]
    groups = harness.map_cases(
        partial(run_case, options=options), options.only or usual, options.jobs
    )
    harness.print_table([summarise(runs) for runs in groups])
    runs = [run for group in groups for run in group]
    return harness.conclude(judge(runs, with_costs=not options.mcmc), runs, options.json)


if __name__ == "__main__":
    sys.exit(main())
