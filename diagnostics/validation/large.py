"""Many rows and many groups: Langevin and SGLD against NumPyro's NUTS.

Each run gets a fresh process and goes into a journal in the output folder, so the same command
resumes; `--again NAME` repeats a contender. Exits 1 if a target is missed or not measured.
"""

import argparse
import sys
from typing import NamedTuple

import harness
import race
from harness import Record, check
from race import calls, select
from rates import rate, ratio

# The worst of 5,000 scalars is about four standard errors out.
LIMITS = harness.Limits(0.1, 0.05, allowance=5)
MOST_MEMORY = 4

RULES = """\
NUTS has its defaults, and one chain so that it pays for one warm-up. Times include compilation,
warm-up and diagnosis, and leave out imports for all. ESS is the smallest bulk or tail ESS of the
first 200 scalars, which hold every shared parameter. Errors are the worst over all scalars, against
an importance-corrected Laplace approximation (logistic) or quadrature (groups). A run that is off
by more than 0.1 SD in a mean or 5% in an SD has a speed of 0; below an ESS of 4,000 those limits
grow by five times the extra Monte Carlo error. Peak memory is that of the whole process.
"""


class Part(NamedTuple):
    problem: str
    quick_problem: str
    target_ess: int
    # The least speed of each of our samplers, in multiples of NUTS's. None: NUTS is not run.
    speedups: dict[str, int | None]


PARTS = {
    "logistic": Part("logistic-50000", "logistic-10000", 4000, {"langevin": 30, "sgld": 100}),
    "groups-5000": Part("groups-5000", "groups-100", 1000, {"langevin": 1}),
    "groups-200": Part("groups-200", "groups-40", 1000, {"langevin": 1}),
    "million": Part("logistic-1000000", "logistic-20000", 4000, {"sgld": None}),
}


def plan(parts: list[Part], options: argparse.Namespace) -> list[Record]:
    jobs = []
    for part in parts:
        target_ess = 400 if options.quick else part.target_ess
        entries = {name: {"target_ess": target_ess} for name in part.speedups}
        if any(part.speedups.values()):
            entries = {"nuts": {"chains": 1, "warmup": 500, "draws": 1000}} | entries
        jobs += [
            {"problem": part.problem, "contender": name, "settings": settings, "seed": seed}
            | {"peer": name == "nuts", "calls": 1}
            for name, settings in entries.items()
            for seed in range(options.seeds)
        ]
    return jobs


def describe(record: Record) -> Record:
    result = record["results"][0] if record["results"] else {}

    def cell(key: str, form: str, scale: float = 1) -> str:
        return format(result[key] / scale, form) if result else "–"

    return {
        "Problem": record["problem"],
        "Sampler": record["contender"],
        "ESS": cell("ess", ",.0f"),
        "Seconds": cell("seconds", ".1f") if result else record["ending"],
        "ESS/s": rate([record], "seconds", LIMITS).text("≤"),
        "Mean error, SDs": cell("mean_error", ".3f"),
        "SD error": cell("sd_error", ".1%"),
        "Peak MB": cell("peak_bytes", ",.0f", 1e6),
        "Trusted": {True: "yes", False: "no", None: "–"}[result.get("trusted")],
    }


def judge(part: Part, name: str, records: list[Record]) -> list[Record]:
    runs, label = select(records, part.problem, name), f"{part.problem}, {name}"
    if not calls(runs):
        return [check(label, "not measured", "a finished run", False)]
    results = calls(runs)
    is_short = runs[0]["settings"]["target_ess"] < harness.TARGET_ESS
    limits = LIMITS if is_short else LIMITS._replace(allowance=0)
    errors = [max(result[key] for result in results) for key in ("mean_error", "sd_error")]
    found, target = ("{:.2g} SD, {:.1%}".format(*pair) for pair in (errors, LIMITS))
    target += ", plus Monte Carlo error" if is_short else ""
    checks = [check(f"{label}: errors", found, target, sum(map(limits.hold, results)) == len(runs))]

    if (least := part.speedups[name]) is None:
        memory = max(result["peak_bytes"] / result["data_bytes"] for result in results)
        measure = f"{label}: peak memory over data"
        return [*checks, check(measure, memory, f"under {MOST_MEMORY}", memory < MOST_MEMORY)]
    nuts = select(records, part.problem, "nuts")
    speedup = ratio(rate(runs, "seconds", LIMITS), rate(nuts, "seconds", LIMITS))
    # A NUTS run that disagrees with the reference casts doubt on the reference: it is no win.
    met = least <= speedup.value < float("inf")
    measure = f"{label}: effective draws a second, against NUTS"
    return [*checks, check(measure, speedup.text("≥"), f"{least} times", met)]


def main(arguments: list[str] | None = None) -> int:
    parser = harness.make_parser(__doc__, PARTS, seeds=1)
    parser.add_argument("--quick", action="store_true", help="small problems, to try the script")
    race.add_options(parser, ["nuts", "langevin", "sgld"], limit=300)
    options = parser.parse_args(arguments)

    parts = [PARTS[name] for name in options.only or PARTS]
    if options.quick:
        parts = [part._replace(problem=part.quick_problem) for part in parts]
    records = race.run_all(plan(parts, options), options.output / "large.jsonl", options)
    print(race.describe_machine(options.jobs), RULES, sep="\n\n")
    harness.print_table([describe(record) for record in records])
    checks = [row for part in parts for name in part.speedups for row in judge(part, name, records)]
    return harness.conclude(checks, records, options.json)


if __name__ == "__main__":
    sys.exit(main())
