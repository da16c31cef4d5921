"""How fast is a correct posterior, against NumPyro's NUTS, nutpie, BlackJAX and Bambi?

Needs the `peers` extra. Each run gets a fresh process and goes into a journal in the output
folder, so the same command resumes; `--again NAME` repeats a contender, and `--contenders` with
no name only prints. Exits 1 if a target is missed or not measured.
"""

import argparse
import sys

import harness
import posteriors
import race
import speed_report
import whole_process
from harness import Record

OURS = ["langevin", "mcmc-langevin"]
PEERS = ["nuts", "nuts-dense", "nutpie", "mclmc"]
COMMAND_LINE = "command-line"

RULES = """\
`langevin` is `sample_posterior` with `target_ess={target_ess}`. The others run 4 chains of
{draws:,} + {draws:,} iterations, and MCLMC ten times as many steps. `nuts` (parallel chains) and
`mcmc-langevin` ({chain_method} chains) are otherwise the same call of NumPyro's `MCMC`.
`nuts-dense` has vectorized chains.
Times include compilation, warm-up and diagnosis, and leave out imports for all.
ESS is the smallest bulk or tail ESS. A run that we doubt, or that is off by more than 0.08 SD
in a mean or 6% in an SD, has a speed of 0; below an ESS of 4,000 those limits grow by three times
the extra Monte Carlo error. A peer that hits the time limit is credited with independent draws at
that moment, which gives a bound, and gets no further seeds. Figures are medians over the seeds
({seeds}). The second call is made under every seed by `langevin` and `nuts`, and under the first
by the other peers.
"""


def plan(names: list[str], options: argparse.Namespace) -> list[Record]:
    """Seed by seed, so that a study that is cut short has covered every posterior."""
    lengths = {"warmup": options.draws, "draws": options.draws}
    settings = dict.fromkeys(PEERS, lengths) | {
        "langevin": {"target_ess": options.target_ess},
        "mcmc-langevin": lengths | {"chain_method": options.chain_method},
    }
    return [
        {
            "problem": name,
            "contender": contender,
            "peer": contender in PEERS,
            "settings": settings[contender],
            "seed": seed,
            "calls": 2
            if contender in (["langevin", "nuts"] if seed else ["langevin", *PEERS])
            else 1,
        }
        for seed in range(options.seeds)
        for contender in OURS + PEERS
        for name in names
    ]


def main(arguments: list[str] | None = None) -> int:
    parser = harness.make_parser(__doc__, posteriors.FULL_NAMES, seeds=3)
    parser.add_argument("folder", type=posteriors.checked_folder, help="a clone of posteriordb")
    parser.add_argument("--draws", type=harness.count, default=1000, help="for fixed-length runs")
    parser.add_argument("--target-ess", type=harness.count, default=harness.TARGET_ESS)
    parser.add_argument(
        "--chain-method",
        choices=["parallel", "sequential", "vectorized"],
        default="parallel",
        help="for mcmc-langevin (default: as for nuts, whose fastest it is)",
    )
    race.add_options(parser, [*OURS, *PEERS, COMMAND_LINE], limit=30)
    options = parser.parse_args(arguments)

    names = options.only or posteriors.available(options.folder)
    journal = options.output / "speed.jsonl"
    records = race.run_all(plan(names, options), journal, options, options.folder)
    commands = whole_process.results(
        options.output / "whole_process.json",
        repeats=3 * options.seeds,
        wanted=COMMAND_LINE in options.contenders,
        again=COMMAND_LINE in options.again,
    )

    print(race.describe_machine(options.jobs), RULES.format(**vars(options)), sep="\n\n")
    rows = speed_report.details(records, names, OURS + PEERS)
    speed_report.write_rows(rows, options.output / "speed.csv")
    ratios = speed_report.ratios(records, names, PEERS)
    harness.print_table(speed_report.ratio_table(ratios))
    speed_report.plot(records, names, OURS + PEERS, options.output / "speed.png")
    checks = speed_report.judge(records, ratios) + whole_process.judge(commands)
    return harness.conclude(checks, [*records, commands], options.json)


if __name__ == "__main__":
    sys.exit(main())
