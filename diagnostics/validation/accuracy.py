"""Is the sampler right on real posteriors, and how many gradients does it need?

Runs `sample_posterior` with its defaults on the posteriors of a posteriordb folder, and compares
every mean and SD with the reference draws. Exits 1 if a target is missed.
"""

import sys
from functools import partial

import harness
import numpy as np
import posteriors
import trials
from harness import ACCURACY_LIMITS, Record, check

LEAST_PER_GRADIENT = 0.3


def summarise(runs: list[Record]) -> Record:
    return {
        "Posterior": runs[0]["name"],
        "Worst mean error, SDs": f"{max(run['mean_error'] for run in runs):.3f}",
        "Worst SD error": f"{max(run['sd_error'] for run in runs):.1%}",
        "Trusted": f"{sum(run['ok'] for run in runs)} of {len(runs)}",
        "ESS": median(runs, "ess"),
        "Per gradient after warm-up": median(runs, "per_gradient"),
        "Per gradient overall": median(runs, "per_gradient_overall"),
    }


def median(runs: list[Record], key: str) -> float:
    return float(np.median([run[key] for run in runs]))


def judge(groups: list[list[Record]], sampler: str | None) -> list[Record]:
    runs = [run for group in groups for run in group]
    misses = sum(not ACCURACY_LIMITS.hold(run) for run in runs)
    measure = f"Runs off by more than {ACCURACY_LIMITS}"
    checks = [check(measure, f"{misses} of {len(runs)}", "none", misses == 0)]
    regressions = [group for group in groups if group[0]["kind"] == "regression"]
    if regressions:
        checks.append(trials.false_alarms(runs))
    if regressions and sampler in (None, "langevin"):
        found = float(np.median([median(group, "per_gradient") for group in regressions]))
        measure = "Effective draws per gradient after warm-up, median of the regressions"
        checks.append(check(measure, found, f"{LEAST_PER_GRADIENT}", found >= LEAST_PER_GRADIENT))
    return checks


def main(arguments: list[str] | None = None) -> int:
    parser = harness.make_parser(__doc__, posteriors.FULL_NAMES, seeds=3)
    parser.add_argument("folder", type=posteriors.checked_folder, help="a clone of posteriordb")
    parser.add_argument("--regressions", action="store_true", help="leave out the hard posteriors")
    trials.add_sampling_options(parser)
    options = parser.parse_args(arguments)

    names = options.only or posteriors.available(options.folder, regressions=options.regressions)
    groups = harness.map_cases(partial(trials.run_posterior, options=options), names, options.jobs)
    harness.print_table([summarise(runs) for runs in groups])
    runs = [run for group in groups for run in group]
    return harness.conclude(judge(groups, options.sampler), runs, options.json)


if __name__ == "__main__":
    sys.exit(main())
