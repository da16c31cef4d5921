"""How fast is a correct posterior of a hierarchy, against NUTS, nutpie and BlackJAX's MCLMC?

We get each model centred. Under the first seed each peer runs both forms, and from then on the
one that gave it more effective draws a second. Last comes a race to equal ESS, in which NUTS and
the fastest peer run as long as they need for ours. Needs the `peers` extra. Runs go into a
journal, as those of speed.py do. Exits 1 if a target is missed or not measured.
"""

import argparse
import math
import sys

import harness
import hierarchies
import race
import speed_report
from harness import Record
from rates import Rate, rate, ratio

OURS, PEERS = ["langevin", "mcmc-langevin"], ["nuts", "nutpie", "mclmc"]
LIMITS = harness.Limits(0.1, 0.1, allowance=3)
TARGETS = {
    "Per gradient / best peer": ("Per gradient after warm-up, against the best peer", 8, 2),
    "Cold / NUTS": ("Cold call, per second, against NUTS", 4, 1),
    "Cold / fastest peer": ("Cold call, per second, against the fastest peer", 2, 0),
    "Second call / NUTS": ("Second call, per second, against NUTS's second call", 15, 0),
    "MCMC(Langevin) / MCMC(NUTS)": ("`MCMC(Langevin)` against `MCMC(NUTS)`, cold", 3, 0),
    "Equal ESS / NUTS": ("Cold call to equal ESS, against NUTS", 1, 0),
    "Equal ESS / fastest peer": ("Cold call to equal ESS, against the fastest peer", 1, 0),
}


def job(case: str, contender: str, seed: int, options: argparse.Namespace) -> Record:
    lengths = {"warmup": options.draws, "draws": options.draws}
    own = {
        "langevin": {"target_ess": options.target_ess},
        "mcmc-langevin": lengths | {"chain_method": "parallel"},
    }
    return {
        "problem": case,
        "contender": contender,
        "peer": contender in PEERS,
        "settings": own.get(contender, lengths),
        "seed": seed,
        "calls": 2 if contender in ("langevin", "nuts") else 1,
    }


def speed(runs: list[Record], cost: str = "seconds", call: int = 0) -> Rate:
    return rate(runs, cost, LIMITS, call)


def better_form(records: list[Record], model: str, contender: str) -> str:
    """The centred form comes first, and is always ours."""
    forms = hierarchies.cases_of(model)
    if contender in OURS:
        return forms[0]

    def merit(case: str) -> float:
        found = speed([run for run in race.select(records, case, contender) if run["seed"] == 0])
        return -1 if found.is_bound or math.isnan(found.value) else found.value

    return max(reversed(forms), key=merit)


def runs_of(records: list[Record], model: str, contender: str) -> list[Record]:
    return race.select(records, better_form(records, model, contender), contender)


def fastest_peer(records: list[Record], model: str) -> str:
    speeds = {peer: speed(runs_of(records, model, peer)).value for peer in PEERS}
    return max(speeds, key=lambda peer: 0 if math.isnan(speeds[peer]) else speeds[peer])


def lengthened(runs: list[Record], target_ess: int) -> list[Record]:
    """The first of a peer's runs again, with draws enough for `target_ess`."""
    ess = race.median([result["ess"] for result in race.calls(runs)])
    if not ess > 0:
        return []
    first = {key: runs[0][key] for key in ("problem", "contender", "peer", "settings", "seed")}
    draws = math.ceil(first["settings"]["draws"] * target_ess / ess)
    return [first | {"settings": first["settings"] | {"draws": draws}, "calls": 1}]


def equal_speed(runs: list[Record], target_ess: int) -> Rate:
    """A peer that was stopped is credited with the whole target at that moment."""
    if runs and runs[0]["ending"] == "time limit":
        return Rate(target_ess / runs[0]["limit"], is_bound=True)
    return speed(runs)


def ratios(records: list[Record], equal: list[Record], model: str, target_ess: int) -> Record:
    runs = {who: runs_of(records, model, who) for who in OURS + PEERS}
    ours, nuts = speed(runs["langevin"]), speed(runs["nuts"])
    per_gradient = {who: speed(found, "sampling_gradients") for who, found in runs.items()}
    longer = {
        peer: equal_speed(race.select(equal, better_form(records, model, peer), peer), target_ess)
        for peer in ("nuts", fastest_peer(records, model))
    }
    found = (
        ratio(per_gradient["langevin"], speed_report.fastest([per_gradient[x] for x in PEERS])),
        ratio(ours, nuts),
        ratio(ours, speed_report.fastest([speed(runs[peer]) for peer in PEERS])),
        ratio(speed(runs["langevin"], call=1), speed(runs["nuts"], call=1)),
        ratio(speed(runs["mcmc-langevin"]), nuts),
        ratio(ours, longer["nuts"]),
        ratio(ours, speed_report.fastest(list(longer.values()))),
    )
    return dict(zip(TARGETS, found, strict=True))


def main(arguments: list[str] | None = None) -> int:
    parser = harness.make_parser(__doc__, hierarchies.MODELS, seeds=3)
    parser.add_argument("folder", type=hierarchies.checked_folder, metavar="FOLDER")
    parser.add_argument("--draws", type=harness.count, default=1000, help="for fixed-length runs")
    parser.add_argument("--target-ess", type=harness.count, default=harness.TARGET_ESS)
    race.add_options(parser, OURS + PEERS, limit=60)
    options = parser.parse_args(arguments)
    models, journal = options.only or hierarchies.MODELS, options.output / "hierarchy_speed.jsonl"

    def run(jobs: list[Record]) -> list[Record]:
        return race.run_all(jobs, journal, options, options.folder)

    cases = [case for model in models for case in hierarchies.cases_of(model)]
    trials = run([job(case, peer, 0, options) for peer in PEERS for case in cases])
    options.again = [name for name in options.again if name in OURS]
    records = run(
        [
            job(better_form(trials, model, who), who, seed, options)
            for seed in range(options.seeds)
            for who in OURS + PEERS
            for model in models
        ]
    )
    options.again = []
    equal = run(
        [
            longer
            for model in models
            for peer in dict.fromkeys(["nuts", fastest_peer(records, model)])
            for longer in lengthened(runs_of(records, model, peer), options.target_ess)
        ]
    )

    print(race.describe_machine(options.jobs), end="\n\n")
    rows = speed_report.details(records, cases, OURS + PEERS, LIMITS)
    speed_report.write_rows(rows, options.output / "hierarchy_speed.csv")
    found = {model: ratios(records, equal, model, options.target_ess) for model in models}
    harness.print_table(speed_report.ratio_table(found))
    checks = [speed_report.judge_column(column, found, TARGETS) for column in TARGETS]
    return harness.conclude(checks, records + equal, options.json)


if __name__ == "__main__":
    sys.exit(main())
