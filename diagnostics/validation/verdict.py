"""Is a result right whenever its verdict says so?

Runs `sample_posterior` on targets with known answers, many of them too hard for it, and counts
the runs that are trusted and wrong. A run is right if every judged mean is within 0.1 SD, every
SD within 10%, and the shares of draws below the true 5% and above the true 95% quantile within
0.02 of 0.05. Scales are judged as logs. Given a posteriordb folder, it also counts false alarms
on the regressions there.

With --held-out it runs, instead, targets that the thresholds were not developed on, and allows
as many wrong runs as the trusted runs' own Monte Carlo errors explain. Exits 1 if a target is
missed.
"""

import argparse
import sys
from functools import partial

import harness
import hierarchies
import jax
import posteriors
import trials
from against_nuts import against_nuts
from chance import most_explained
from harness import Record, check
from held_out_targets import HELD_OUT, LATEST
from held_out_truth import WELL_BEHAVED
from targets import TARGETS

LIMITS = harness.VERDICT_LIMITS
MOST_DOUBTED = 0.05


def run_case(name: str, options: argparse.Namespace) -> list[Record]:
    jax.config.update("jax_enable_x64", True)
    if options.held_out:
        return trials.run_seeds(name, HELD_OUT[name](), options)
    if name in TARGETS:
        return trials.run_seeds(name, TARGETS[name], options)
    if name in hierarchies.CASES:
        return trials.run_seeds(name, hierarchies.load(options.hierarchies, name), options)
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
        "Worst trusted tail error": worst("tail_error", ".3f"),
    }


def crashes(runs: list[Record]) -> Record:
    crashed = sum(run["crashed"] for run in runs)
    return check("Runs that raised an exception", f"{crashed} of {len(runs)}", "none", crashed == 0)


def judge_held_out(runs: list[Record]) -> list[Record]:
    wrong = tally(runs, trusted=True, right=False)
    chances = [run["chance"] for run in runs if run["ok"]]
    allowed = most_explained(sum(chances))
    verdicts = [run["ok"] for run in runs if run["kind"] == WELL_BEHAVED and LIMITS.hold(run)]
    doubted = verdicts.count(False) / max(len(verdicts), 1)
    return [
        check(
            f"Trusted runs off by more than {LIMITS}",
            f"{wrong} of {len(chances)}",
            f"at most {allowed}; Monte Carlo error alone gives {sum(chances):.2f} on average",
            wrong <= allowed,
        ),
        check(
            "Right runs on well-behaved targets that were doubted",
            f"{verdicts.count(False)} of {len(verdicts)}, {doubted:.1%}",
            f"under {MOST_DOUBTED:.0%}",
            doubted < MOST_DOUBTED,
        ),
        crashes(runs),
    ]


def judge(runs: list[Record]) -> list[Record]:
    wrong = tally(runs, trusted=True, right=False)
    trusted = sum(run["ok"] for run in runs)
    measure = f"Trusted runs off by more than {LIMITS}"
    checks = [check(measure, f"{wrong} of {trusted}", "none", wrong == 0), crashes(runs)]
    if any(run["kind"] == "regression" for run in runs):
        checks.append(trials.false_alarms(runs))
    return checks


def parse(arguments: list[str] | None) -> tuple[argparse.Namespace, list[str]]:
    """The options, and the cases that they ask for."""
    # Read first, so that --help names the held-out targets only to those who ask for them.
    mode = argparse.ArgumentParser(add_help=False)
    mode.add_argument("--held-out", action="store_true")
    held_out = mode.parse_known_args(arguments)[0].held_out

    every_name = HELD_OUT if held_out else [*TARGETS, *hierarchies.CASES, *posteriors.FULL_NAMES]
    parser = harness.make_parser(__doc__, every_name, seeds=6 if held_out else 5)
    add = parser.add_argument
    add("folder", nargs="?", type=posteriors.checked_folder, help="a clone of posteriordb")
    add("--held-out", action="store_true", help="run the held-out targets instead")
    add("--latest", action="store_true", help="of those, only the 30 newest")
    add("--against-nuts", action="store_true", help="compare the gradients with NUTS's")
    add(
        "--hierarchies",
        type=hierarchies.checked_folder,
        metavar="FOLDER",
        help="include the hierarchies of this folder's open_models.py and reference.json",
    )
    trials.add_sampling_options(parser)
    options = parser.parse_args(arguments)

    if held_out:
        if options.folder or options.hierarchies:
            parser.error("the folders hold development targets: leave them out with --held-out")
        return options, options.only or list(LATEST if options.latest else HELD_OUT)
    regressions = posteriors.available(options.folder, regressions=True) if options.folder else []
    names = options.only or [
        *TARGETS,
        *(hierarchies.CASES if options.hierarchies else ()),
        *regressions,
    ]
    for name in names:
        if name in hierarchies.CASES and not options.hierarchies:
            parser.error(f"{name} is one of the hierarchies: give --hierarchies FOLDER")
        if name in posteriors.FULL_NAMES and not options.folder:
            parser.error(f"{name} is from posteriordb: give its folder")
    return options, names


def main(arguments: list[str] | None = None) -> int:
    options, names = parse(arguments)
    groups = harness.map_cases(partial(run_case, options=options), names, options.jobs)
    harness.print_table([summarise(runs) for runs in groups])
    runs = [run for group in groups for run in group]
    checks = judge_held_out(runs) if options.held_out else judge(runs)
    if options.against_nuts:
        checks.append(against_nuts(groups, options.jobs))
    return harness.conclude(checks, runs, options.json)


if __name__ == "__main__":
    sys.exit(main())
