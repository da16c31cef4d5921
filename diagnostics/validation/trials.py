"""Run `sample_posterior` on one problem over several seeds, and score each run."""

import argparse
import math
import time
import traceback
import warnings

import jax
import posteriors
from chance import chance_of_miss
from harness import TARGET_ESS, VERDICT_LIMITS, Record, check, count, progress, smallest_ess
from problem import Problem

import langevin_ppl

NO_DRAWS = {
    "ok": False,
    "mean_error": math.inf,
    "sd_error": math.inf,
    "tail_error": math.inf,
    "chance": 0.0,
    "codes": [],
    "gradients": 0,
    "ess": 0.0,
    "per_gradient": 0.0,
    "per_gradient_overall": 0.0,
}


def add_sampling_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sampler", choices=["langevin", "mala", "ula", "nuts"], default=None)
    parser.add_argument("--target-ess", type=count, default=TARGET_ESS)
    parser.add_argument("--max-steps", type=count, help="passed to sample_posterior")
    parser.add_argument("--first-seed", type=int, default=0)


def score(problem: Problem, seed: int, options: argparse.Namespace) -> Record:
    start = time.perf_counter()
    with warnings.catch_warnings():
        # The verdict is read from the result.
        warnings.simplefilter("ignore", langevin_ppl.LangevinWarning)
        posterior = langevin_ppl.sample_posterior(
            problem.model,
            *problem.args,
            model_kwargs=problem.kwargs,
            sampler=problem.sampler or options.sampler,
            target_ess=options.target_ess,
            max_steps=options.max_steps,
            seed=seed,
            progress_bar=False,
        )
    seconds = time.perf_counter() - start
    mean_error, sd_error = problem.errors(posterior.samples)
    judged = problem.judged(posterior.samples)
    ess = smallest_ess(judged)
    return {
        "ok": bool(posterior.diagnosis.ok),
        "problems": [str(sentence) for sentence in posterior.diagnosis.problems],
        "codes": [finding.code for finding in posterior.diagnosis.findings],
        "mean_error": mean_error,
        "sd_error": sd_error,
        "tail_error": problem.tail_error(posterior.samples),
        "chance": chance_of_miss(judged, VERDICT_LIMITS),
        "seconds": seconds,
        "ess": ess,
        "gradients": int(posterior.gradient_evaluations),
        "per_gradient": ess / max(int(posterior.settings["sampling_gradient_evaluations"]), 1),
        "per_gradient_overall": ess / int(posterior.gradient_evaluations),
    }


def run_seeds(name: str, problem: Problem, options: argparse.Namespace) -> list[Record]:
    jax.config.update("jax_enable_x64", True)
    runs = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        run = {"name": name, "kind": problem.kind, "seed": seed, "crashed": False}
        start = time.perf_counter()
        try:
            run |= score(problem, seed, options)
        # One failure is a finding, and must not cost the rest of a long study.
        except Exception as error:
            traceback.print_exc()
            run |= NO_DRAWS | {"crashed": True, "problems": [repr(error)]}
            run["seconds"] = time.perf_counter() - start
        progress(
            "{name}, seed {seed}: ok {ok}, mean {mean_error:.3f}, SD {sd_error:.3f}, "
            "tail {tail_error:.3f}, ESS {ess:.0f}, {gradients:,} gradients, {seconds:.1f} s, "
            "problems {codes}".format(**run)
        )
        runs.append(run)
    # Dozens of models' compiled programs would exhaust the process's memory maps.
    jax.clear_caches()
    return runs


def run_posterior(name: str, options: argparse.Namespace) -> list[Record]:
    return run_seeds(name, posteriors.load(options.folder, [name])[name], options)


def false_alarms(runs: list[Record]) -> Record:
    """The regressions are easy, so any distrust of a run on one counts as a false alarm."""
    verdicts = [run["ok"] for run in runs if run["kind"] == "regression"]
    alarms = verdicts.count(False)
    found = f"{alarms} of {len(verdicts)}"
    return check("False alarms on the regressions", found, "5%", alarms <= 0.05 * len(verdicts))
