"""Is a result right whenever its verdict says so?

Runs `sample_posterior` on targets with known answers, many of them too hard for it, and counts
the runs that are trusted and wrong. Given a posteriordb folder, it also counts false alarms on
the regressions there. Exits 1 if a target is missed.
"""

import argparse
import sys
from functools import partial

import harness
import posteriors
import trials
from harness import Record, check
from targets import TARGETS

LIMITS = harness.Limits(0.1, 0.1)


def run_case(name: str, options: argparse.Namespace) -> list[Record]:
    if name in TARGETS:
        return trials.run_seeds(name, TARGETS[name], options)
    return trials.run_posterior(name, options)


def tally(runs: list[Record], *, trusted: bool, right: bool) -> int:
    return sum(run["ok"] == trusted and LIMITS.hold(run) == right for run in runs)


def summarise(runs: list[Record]) -> Record:
    trusted = [run for run in runs if run["ok"]]

    def worst(key: str, form: str) -> str:
        return format(max(run[key] for run in trusted), form) if trusted else "–"

    return {
        "Target": runs[0]["name"],
        "Kind": runs[0]["kind"],
        "Trusted, right": tally(runs, trusted=True, right=True),
        "Trusted, wrong": tally(runs, trusted=True, right=False),
        "Flagged, wrong": tally(runs, trusted=False, right=False),
        "Flagged, right": tally(runs, trusted=False, right=True),
        "Worst trusted mean error, SDs": worst("mean_error", ".3f"),
        "Worst trusted SD error": worst("sd_error", ".1%"),
    }


def judge(runs: list[Record]) -> list[Record]:
    wrong = tally(runs, trusted=True, right=False)
    trusted = sum(run["ok"] for run in runs)
    crashed = sum(run["crashed"] for run in runs)
    measure = f"Trusted runs off by more than {LIMITS}"
    checks = [
        check(measure, f"{wrong} of {trusted}", "none", wrong == 0),
        check("Runs that raised an exception", f"{crashed} of {len(runs)}", "none", crashed == 0),
    ]
    if any(run["kind"] == "regression" for run in runs):
        checks.append(trials.false_alarms(runs))
    return checks


def main(arguments: list[str] | None = None) -> int:
    parser = harness.make_parser(__doc__, [*TARGETS, *posteriors.FULL_NAMES], seeds=5)
    parser.add_argument(
        "folder", nargs="?", type=posteriors.checked_folder, help="a clone of posteriordb"
    )
    trials.add_sampling_options(parser)
    options = parser.parse_args(arguments)

    regressions = posteriors.available(options.folder, regressions=True) if options.folder else []
    names = options.only or [*TARGETS, *regressions]
    if not options.folder and (unknown := [name for name in names if name not in TARGETS]):
        parser.error(f"{unknown[0]} is from posteriordb: give its folder")
    groups = harness.map_cases(partial(run_case, options=options), names, options.jobs)
    harness.print_table([summarise(runs) for runs in groups])
    runs = [run for group in groups for run in group]
    return harness.conclude(judge(runs), runs, options.json)


if __name__ == "__main__":
    sys.exit(main())
