"""How fast is a right answer? Each run has a fresh process, in float64, compilation included.

A run that we doubt, or that is wrong beyond its Monte Carlo error, has a speed of 0. The cost is
CPU seconds to the target ESS: for `nuts` and `nutpie`, the time after warm-up is scaled to it.
A peer that is stopped is credited with independent draws, which gives the bounds marked ≥.
Exits 1 if a run of ours does not end trusted and in agreement with its answer.
"""

import argparse
import math
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks import targets
from benchmarks.accuracy import median, per_gradient, worst
from benchmarks.jobs import Journal, Record, cell, fresh, grouped, print_table
from benchmarks.samplers import MCLMC_STEPS, OURS, Settings

PEERS = ["mcmc-nuts", "dense-nuts", "nutpie", "mclmc"]
EQUAL = [f"{peer}, equal ESS" for peer in PEERS]
NEEDS = {"nutpie": "nutpie", "mclmc": "blackjax", "bambi": "bambi"}
SLOW = ["langevin", "nuts", "nutpie"], Settings(1000, chains=1)
FORMULAS = ["langevin"], Settings(1000)
RACE = ["langevin", "mcmc-langevin", *PEERS], Settings()
DEFAULTS = {
    **dict.fromkeys(["slow", "slow-held-out"], SLOW),
    **dict.fromkeys(
        ["mixed", "families", "large-tables", "slow-formulas", "slow-tenfold"], FORMULAS
    ),
    "analyses": (["langevin", "bambi"], Settings(1000)),
    "many-rows": (["langevin", "sgld", "nuts"], Settings(chains=1, warmup=500)),
    "many-groups": (["langevin"], Settings()),
    "hierarchies": (
        ["langevin", "mcmc-langevin", "mcmc-nuts", "nutpie", "mclmc", "floor"],
        Settings(),
    ),
}
SHOWN = ["seconds", "wall", "compile_seconds", "gradient_ms", "ess", "gradients", "gigabytes"]
SHOWN += ["trusted", "adjusted", "agrees", "z", "divergences", "problems"]


class Ratio(NamedTuple):
    """Our figure over the best of these peers', in the best of these forms of the target."""

    peers: list[str]
    figure: str = "ESS/s"
    forms: tuple[str, ...] = ("", "_noncentred")
    ours: str = "langevin"
    our_form: str = ""


RATIOS = {
    "Speed to the ESS / NUTS": Ratio(["nuts"], "1 / cost"),
    "Speed to the ESS / nutpie": Ratio(["nutpie"], "1 / cost"),
    "Per gradient / nutpie": Ratio(["nutpie"], "ESS per gradient"),
    "Per gradient / best peer": Ratio(PEERS, "ESS per gradient"),
    "Cold / NUTS": Ratio(["mcmc-nuts"]),
    "Cold / dense NUTS": Ratio(["dense-nuts"]),
    "Cold / fastest peer": Ratio(PEERS),
    "Cold / Bambi": Ratio(["bambi"]),
    "Second call / NUTS": Ratio(["mcmc-nuts"], "ESS/s, second call"),
    "Second call / fastest peer": Ratio(PEERS, "ESS/s, second call"),
    "`MCMC(Langevin)` / NUTS": Ratio(["mcmc-nuts"], ours="mcmc-langevin"),
    "Equal ESS / NUTS": Ratio(EQUAL[:1]),
    "Equal ESS / fastest peer": Ratio(EQUAL),
    "Time / floor": Ratio(["floor"], "CPU s", ("",)),
    "Time / lme4": Ratio(["lme4"], "CPU s"),
    "Time / `regress`": Ratio(["langevin"], "CPU s", ("_formula",)),
    "Tenfold data, time": Ratio(["langevin"], "CPU s", ("",), our_form="_tenfold"),
    "Compiling under `jit` / NUTS": Ratio(["jit-nuts"], "Compiling, s", ("",), "jit-langevin"),
}


def counts(call: Record) -> bool:
    return call.get("trusted", True) and call.get("agrees", True)


def rate(call: Record) -> float:
    return counts(call) * call.get("ess", math.nan) / call.get("seconds", math.nan)


def figures(run: Record) -> Record:
    wanted, is_ours = Settings(**run["settings"]), run["sampler"] in OURS
    if "seconds" not in run:
        if is_ours:
            return {"ESS/s": 0.0, "Cost, s": math.inf, "1 / cost": 0.0}
        if run["ending"] != "stopped":
            return {}
        most = wanted.chains * wanted.draws * (MCLMC_STEPS if "mclmc" in run["sampler"] else 1)
        most = wanted.target_ess if run["sampler"] in EQUAL else most
        cost = run["limit"] * min(1, wanted.target_ess / most)
        return {"ESS/s": most / run["limit"], "Cost, s": float(cost), "1 / cost": 1 / cost}
    # Only `sample_posterior` stops at the target, and only these peers time their warm-up apart.
    further = run.get("sampling_seconds", 0 if "adjusted" in run else math.nan)
    cost = run["seconds"] + further * (wanted.target_ess / (run.get("ess") or 1e-9) - 1)
    cost = math.inf if is_ours and not counts(run) else cost
    return {
        "CPU s": run["seconds"],
        "Wall s": run["wall"],
        "Compiling, s": run.get("compile_seconds", math.nan),
        "Gradient, ms": run.get("gradient_ms", math.nan),
        "ESS": run.get("ess", math.nan),
        "Cost, s": cost,
        "1 / cost": 1 / cost,
        "ESS/s": rate(run),
        "ESS/s, second call": rate(run.get("second", {})),
        "ESS per gradient": counts(run) * per_gradient(run, "sampling_gradients"),
        "Peak GB": run["gigabytes"],
    }


def notes(run: Record) -> Iterator[str]:
    yield from {run["ending"]} - {"finished"}
    yield from ["doubted"] * (not run.get("trusted", True))
    yield from ["disagrees"] * (not run.get("agrees", True))
    yield from ["no answer"] * ("ess" in run and "agrees" not in run)


def summarise(records: list[Record]) -> list[Record]:
    rows = []
    for (name, sampler), runs in grouped(records, "target", "sampler").items():
        medians = {k: median(list(x)) for k, x in pd.DataFrame(map(figures, runs)).items()}
        note = ", ".join(sorted({note for run in runs for note in notes(run)}))
        row = {"Target": name, "Sampler": sampler, "Seeds": len(runs)}
        rows.append(row | medians | worst(runs) | {"Note": note})
    return rows


def ratio(rows: list[Record], name: str, how: Ratio) -> tuple[float, bool]:
    """With whether it is only a bound."""

    def find(samplers: list[str], forms: tuple[str, ...]) -> list[Record]:
        named = [x for x in rows if x["Target"] in [name + form for form in forms]]
        return [
            x for x in named if x["Sampler"] in samplers and not math.isnan(x.get(key, math.nan))
        ]

    key = how.figure
    own, theirs = find([how.ours], (how.our_form,)), find(how.peers, how.forms)
    if not own or not theirs:
        return math.nan, False
    best = max(theirs, key=lambda row: row[key])
    value = own[0][key] / best[key] if best[key] else math.inf if own[0][key] else 0.0
    return value, "stopped" in best["Note"]


def ratio_table(rows: list[Record], names: list[str]) -> list[Record]:
    found = {x: {k: ratio(rows, x, how) for k, how in RATIOS.items()} for x in names}
    columns = {key: list(zip(*(x[key] for x in found.values()), strict=True)) for key in RATIOS}
    found["Median"] = {
        key: (median(values), any(bounds)) for key, (values, bounds) in columns.items()
    }
    return [
        {"Target": name} | {k: "≥ " * is_bound + cell(x) for k, (x, is_bound) in row.items()}
        for name, row in found.items()
    ]


def plot(frame: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    keys = [x for x in ("ESS/s", "ESS/s, second call", "ESS per gradient") if (frame[x] > 0).any()]
    names = list(frame["Target"].unique())
    figure = Figure(figsize=(11, 1.8 + 0.42 * len(names)), layout="constrained")
    for axes, key in zip(
        figure.subplots(1, len(keys), sharey=True, squeeze=False)[0], keys, strict=True
    ):
        for (sampler, rows), marker in zip(frame.groupby("Sampler"), "oDsP^v<>*Xph", strict=False):
            axes.plot(rows[key], rows["Target"].map(names.index), marker, label=sampler)
        axes.set_xscale("log", nonpositive="mask")
        axes.set(xlabel=key, yticks=range(len(names)), yticklabels=names, ylim=(len(names), -1))
        axes.grid(color="0.9")
    title = "Right is faster. A stopped peer is at its upper bound. Absent: wrong or not measured."
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=6, title=title
    )
    figure.savefig(path, dpi=110)


def lengthened(run: Record) -> Record:
    """The settings with draws enough for the target ESS."""
    wanted = Settings(**run["settings"])
    return wanted._replace(draws=math.ceil(wanted.draws * wanted.target_ess / run["ess"]))._asdict()


def race(journal: Journal, job: Record, options: argparse.Namespace) -> None:
    if job["sampler"] in NEEDS and not find_spec(NEEDS[job["sampler"]]):
        return
    run = journal.run(job, fresh)
    if options.equal_ess and job["sampler"] in PEERS and run.get("ess"):
        longer = {"sampler": f"{job['sampler']}, equal ESS", "settings": lengthened(run)}
        journal.run(job | longer | {"second_call": False}, fresh)


def main(options: argparse.Namespace) -> int:
    journal, chosen = Journal(options, SHOWN), targets.select(options.names)
    given = {key: value for key in Settings._fields if (value := getattr(options, key))}
    common = {key: getattr(options, key) for key in ("limit", "one_core", "second_call", "profile")}
    twins = {x.removesuffix("_noncentred"): x for x in targets.members("noncentred")}
    print("Not installed:", ", ".join(k for k, x in NEEDS.items() if not find_spec(x)) or "nothing")
    # Seed by seed, so that a study that is cut short has covered every target.
    for seed in options.seeds:
        for group, name in chosen:
            samplers, settings = DEFAULTS.get(group, RACE)
            job = {"study": "measure.cold", "group": group, "target": name, "seed": seed} | common
            job["settings"] = settings._replace(**given)._asdict()
            for sampler in options.samplers or samplers:
                race(journal, job | {"sampler": sampler}, options)
                if sampler in PEERS and name in twins:
                    twin = {"group": "noncentred", "target": twins[name], "sampler": sampler}
                    race(journal, job | twin, options)

    records = journal.of(dict.fromkeys(x for _, name in chosen for x in (name, twins.get(name))))
    rows = summarise(records)
    print_table({key: x for key, x in row.items() if key != "1 / cost"} for row in rows)
    for group in dict.fromkeys(group for group, _ in chosen):
        print_table(ratio_table(rows, [name for each, name in chosen if each == group]))
    if options.csv:
        frame = pd.DataFrame(rows).drop(columns="1 / cost")
        frame.dropna(axis=1, how="all").to_csv(options.csv, index=False, float_format="%.4g")
        plot(frame, options.csv.with_suffix(".png"))
    ours = [run for run in records if run["sampler"] in OURS]
    return int(not all(run["ending"] == "finished" and counts(run) for run in ours))
