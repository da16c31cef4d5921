"""Is a result right whenever its verdict says so, and how many gradients does it take?

A run is right if every mean is within 0.1 SD, every SD within 10%, and the share of draws beyond
each true 5% and 95% quantile within 0.02 of 0.05. Exits 1 if a run of ours fails, if more are
trusted and wrong than Monte Carlo error explains, or if 5% of right runs on well-behaved targets
are doubted. With `nuts` among the samplers, the gradients for equal ESS are compared.
"""

import argparse
import math

import jax
import numpy as np
from scipy import stats

from benchmarks import targets
from benchmarks.jobs import Journal, Record, grouped, print_table
from benchmarks.samplers import OURS, Settings
from benchmarks.target import WELL_BEHAVED

ERRORS = {"mean_error": "Mean error, SDs", "sd_error": "SD error", "tail_error": "Tail error"}
ERRORS |= {"z": "Error, MCSEs", "estimate_error": "Off the peer's estimate, SEs"}
SHOWN = ["trusted", "adjusted", "right", *ERRORS, "ess", "gradients", "seconds", "divergences"]


def median(values: list[float]) -> float:
    known = [x for x in values if not math.isnan(x)]
    return float(np.median(known)) if known else math.nan


def worst(runs: list[Record]) -> Record:
    return {x: max((r[k] for r in runs if k in r), default=math.nan) for k, x in ERRORS.items()}


def per_gradient(run: Record, key: str) -> float:
    return run.get("ess", 0) / (run.get(key) or math.nan)


def outcome(run: Record) -> str:
    if run["ending"] != "finished":
        return "Failed"
    accuracy = {True: "right", False: "wrong", None: "no answer"}[run.get("right")]
    return f"{'Trusted' if run.get('trusted', True) else 'Doubted'}, {accuracy}"


def summarise(runs: list[Record]) -> Record:
    """Counts of runs, the worst errors of those that were trusted, and medians over targets."""
    outcomes = sorted(map(outcome, runs), reverse=True)
    row = {x: outcomes.count(x) for x in outcomes} | worst(
        [r for r in runs if r.get("trusted", True)]
    )
    for key, name in [("sampling_gradients", "after warm-up"), ("gradients", "overall")]:
        each = [median([per_gradient(r, key) for r in x]) for x in grouped(runs, "target").values()]
        row[f"Per gradient, {name}"] = median(each)
    return row


def against_nuts(runs: list[Record], nuts: list[Record]) -> float:
    """Our gradients over NUTS's warm-up and the draws it would need for our ESS, if it is right."""

    def ratio(run: Record, peer: Record) -> float:
        needed = peer["gradients"] + peer["sampling_gradients"] * (run["ess"] / peer["ess"] - 1)
        return run["gradients"] / needed if run["right"] else math.inf

    return median([ratio(x, y) for x in runs if "right" in x for y in nuts if y.get("right")])


def faults(runs: list[Record]) -> list[str]:
    trusted = [run for run in runs if run.get("trusted", True) and "right" in run]
    wrong, expected = sum(not x["right"] for x in trusted), sum(x["chance"] for x in trusted)
    easy = [
        x.get("trusted", True) for x in runs if x.get("kind") == WELL_BEHAVED and x.get("right")
    ]
    found = {
        "A run failed.": any(run["ending"] != "finished" for run in runs),
        f"{wrong} trusted runs are wrong, where chance gives {expected:.2g}.": wrong
        > stats.poisson.ppf(0.95, expected),
        f"{easy.count(False)} of {len(easy)} right runs on well-behaved targets were doubted.": easy
        and easy.count(False) / len(easy) >= 0.05,
    }
    return [text for text, is_found in found.items() if is_found]


def main(options: argparse.Namespace) -> int:
    journal, chosen = Journal(options, [*SHOWN, "problems"]), targets.select(options.names)
    given = {key: value for key in Settings._fields if (value := getattr(options, key))}
    settings = Settings(draws=10_000 if options.store else 4000)._replace(**given)._asdict()
    study, sampler = ("store", "careful-nuts") if options.store else ("once", "langevin")
    for group, name in chosen:
        for each in options.samplers or [sampler]:
            for seed in options.seeds[: 1 if options.store else None]:
                job = {"group": group, "target": name, "sampler": each, "seed": seed}
                journal.run(job | {"study": f"measure.{study}", "settings": settings})
        # Dozens of models' compiled programs would exhaust the process's memory maps.
        jax.clear_caches()

    records = journal.of(name for _, name in chosen)
    if options.store:
        return int(any(run["ending"] != "finished" for run in records))
    cases, rows = grouped(records, "target", "sampler"), []
    for (name, each), runs in cases.items():
        cost = against_nuts(runs, cases.get((name, "nuts"), []) if each == "langevin" else [])
        rows.append(
            {"Target": name, "Sampler": each} | summarise(runs) | {"Gradients / NUTS": cost}
        )
    print_table(rows)
    for run in records:
        run["kinds"] = WELL_BEHAVED if run.get("kind") == WELL_BEHAVED else "other"
    print_table(
        {"Group": group, "Sampler": each, "Kind": kinds[0] if kinds else "all"} | summarise(runs)
        for keys in (["kinds"], [])
        for (group, each, *kinds), runs in grouped(records, "group", "sampler", *keys).items()
        if not keys or len({x["kinds"] for x in records if x["group"] == group}) > 1
    )
    found = faults([run for run in records if run["sampler"] in OURS])
    print("", *found, sep="\n")
    return int(bool(found))
