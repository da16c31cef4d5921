"""The tables, targets and picture of the speed study."""

import math
from pathlib import Path

import harness
import pandas as pd
import posteriors
from harness import Record, check
from race import calls, median, select
from rates import Rate, rate, ratio

LIMITS = harness.ACCURACY_LIMITS._replace(allowance=3)
# What each column of ratios measures, and the least that its median and its smallest may be.
TARGETS = {
    "Per gradient / nutpie": ("Per gradient after warm-up, against nutpie low-rank", 3, 1),
    "Cold / dense NUTS": ("Cold call, per second, against dense NUTS", 3, 1),
    "Cold / fastest peer": ("Cold call, per second, against the fastest peer", 2, 0),
    "Second call / NUTS": ("Second call, per second, against NUTS's second call", 10, 0),
    "MCMC(Langevin) / MCMC(NUTS)": ("`MCMC(Langevin)` against `MCMC(NUTS)`, cold", 3, 0),
}
LEAST_PER_GRADIENT_OVERALL = 0.3
Ratios = dict[str, dict[str, Rate]]


def speed(records: list[Record], name: str, contender: str, cost="seconds", call=0) -> Rate:
    return rate(select(records, name, contender), cost, LIMITS, call)


def detail(runs: list[Record], limits: harness.Limits) -> Record:
    cold = calls(runs)

    def worst(key: str, form: str) -> str:
        return format(max(result[key] for result in cold), form) if cold else "–"

    return {
        "Posterior": runs[0]["problem"],
        "Contender": runs[0]["contender"],
        "ESS": median([result["ess"] for result in cold]),
        "Cold, s": median([result["seconds"] for result in cold]),
        "ESS per gradient": rate(runs, "sampling_gradients", limits).value,
        "ESS/s, cold": rate(runs, "seconds", limits).text("≤"),
        "ESS/s, second call": rate(runs, "seconds", limits, call=1).text("≤"),
        "Peak MB": median([result["peak_bytes"] / 1e6 for result in cold]),
        "Mean error, SDs": worst("mean_error", ".3f"),
        "SD error": worst("sd_error", ".1%"),
        "Note": ", ".join(sorted({run["ending"] for run in runs} - {"finished"})),
    }


def details(
    records: list[Record], names: list[str], contenders: list[str], limits: harness.Limits = LIMITS
) -> list[Record]:
    groups = [select(records, name, contender) for name in names for contender in contenders]
    return [detail(runs, limits) for runs in groups if runs]


def write_rows(rows: list[Record], path: Path) -> None:
    pd.DataFrame(rows).to_csv(path, index=False, float_format="%.4g")


def fastest(rates: list[Rate]) -> Rate:
    return Rate(math.nan) if any(math.isnan(found.value) for found in rates) else max(rates)


def ratios(records: list[Record], names: list[str], peers: list[str]) -> Ratios:
    def row(name: str) -> dict[str, Rate]:
        def against(peer: str, contender: str = "langevin", **which) -> Rate:
            ours, theirs = (speed(records, name, who, **which) for who in (contender, peer))
            return ratio(ours, theirs)

        def against_fastest(call: int) -> Rate:
            best = fastest([speed(records, name, peer, call=call) for peer in peers])
            return ratio(speed(records, name, "langevin", call=call), best)

        return {
            "Per gradient / nutpie": against("nutpie", cost="sampling_gradients"),
            "Cold / dense NUTS": against("nuts-dense"),
            "Cold / fastest peer": against_fastest(0),
            "Second call / NUTS": against("nuts", call=1),
            "Second call / fastest peer": against_fastest(1),
            "MCMC(Langevin) / MCMC(NUTS)": against("nuts", "mcmc-langevin"),
        }

    return {name: row(name) for name in names}


def ratio_table(found: Ratios) -> list[Record]:
    return [
        {"Posterior": name} | {column: cell.text("≥") for column, cell in row.items()}
        for name, row in found.items()
    ]


def judge_column(column: str, found: Ratios, targets: Record = TARGETS) -> Record:
    """A ratio that was not measured counts as zero, so the median stays a safe lower bound."""
    measure, least_median, least = targets[column]
    target = f"median {least_median}×" + (f", none below {least}" if least else "")
    missing = [name for name, row in found.items() if math.isnan(row[column].value)]
    if len(missing) == len(found):
        return check(measure, "not measured", target, False)
    cells = {name: Rate(0.0, True) if name in missing else found[name][column] for name in found}
    values = [cell.value for cell in cells.values()]
    middle = Rate(median(values), any(cell.is_bound for cell in cells.values()))
    worst = min((name for name in cells if name not in missing), key=cells.__getitem__)
    text = f"median {middle.text('≥')}×, least {cells[worst].text('≥')}× ({worst})"
    if missing:
        text += f"; not measured on {', '.join(missing)}"
    return check(measure, text, target, middle.value >= least_median and min(values) >= least)


def judge(records: list[Record], found: Ratios) -> list[Record]:
    checks = [judge_column(column, found) for column in TARGETS]
    regressions = [n for n in found if posteriors.FULL_NAMES[n] in posteriors.REGRESSIONS]
    overall = median([speed(records, n, "langevin", "all_gradients").value for n in regressions])
    measure = "Per gradient with start-up, warm-up and checks, on the regressions"
    target = f"median {LEAST_PER_GRADIENT_OVERALL}"
    checks.insert(1, check(measure, overall, target, overall >= LEAST_PER_GRADIENT_OVERALL))

    ours = [record for record in records if record["contender"] == "langevin"]
    right = sum(map(LIMITS.hold, calls(ours)))
    trusted = sum(result["trusted"] for result in calls(ours))
    text = f"{right} of {len(ours)}, and {trusted} trusted"
    return [*checks, check("Cold calls that are accurate", text, "all", 0 < len(ours) == right)]


def plot(records: list[Record], names: list[str], contenders: list[str], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    panels = {
        "a second, cold call": {},
        "a second, second call": {"call": 1},
        "per gradient after warm-up": {"cost": "sampling_gradients"},
    }
    colours = ["#0072B2", "#56B4E9", "#D55E00", "#E69F00", "#009E73", "#CC79A7"]
    styles = [{"color": c, "marker": m, "ls": ""} for c, m in zip(colours, "oDsP^v", strict=True)]
    figure = Figure(figsize=(11, 1.8 + 0.42 * len(names)), layout="constrained")
    for axes, (label, which) in zip(
        figure.subplots(1, 3, sharey=True), panels.items(), strict=True
    ):
        for row, name in enumerate(names):
            axes.axhspan(row - 0.5, row + 0.5, color="0.95" if row % 2 else "white", lw=0)
            for index, (contender, style) in enumerate(zip(contenders, styles, strict=True)):
                found = speed(records, name, contender, **which)
                if found.value > 0:
                    fill = "none" if found.is_bound else "full"
                    axes.plot(found.value, row + 0.1 * (index - 2.5), fillstyle=fill, **style)
        axes.set(xlabel=f"Effective draws {label}", ylim=(len(names) - 0.5, -0.5))
        axes.set_xscale("log" if axes.lines else "linear")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.set_yticks(range(len(names)), names)
        axes.grid(axis="x", color="0.85")
    figure.legend(
        [Line2D([], [], **style) for style in styles],
        contenders,
        loc="outside upper center",
        ncols=len(contenders),
        frameon=False,
        title="Right is faster. Hollow: an upper bound. Absent: inaccurate or not measured.",
    )
    figure.savefig(path, dpi=110)
