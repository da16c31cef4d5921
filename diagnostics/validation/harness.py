"""What the studies share: their arguments, the ESS, Markdown tables and exit codes."""

import argparse
import json
import math
import multiprocessing
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats

Record = dict[str, Any]
TARGET_ESS = 4000


class Limits(NamedTuple):
    """The largest error allowed in a mean, in true SDs, and in an SD, relative.

    They presume an ESS of `TARGET_ESS`. For a shorter run they grow by `allowance` times its
    extra Monte Carlo error. `tail` limits the error in the share of draws beyond a quantile.
    """

    mean: float
    sd: float
    allowance: float = 0
    tail: float | None = None

    def hold(self, run: Record) -> bool:
        if self.tail is not None and not run["tail_error"] <= self.tail:
            return False
        slack = self.allowance * max(max(run["ess"], 1) ** -0.5 - TARGET_ESS**-0.5, 0)
        return run["mean_error"] <= self.mean + slack and run["sd_error"] <= self.sd + slack

    def __str__(self) -> str:
        tail = "" if self.tail is None else f", or {self.tail} in a tail's share"
        return f"{self.mean} SD in a mean or {self.sd:.0%} in an SD{tail}"


ACCURACY_LIMITS = Limits(0.08, 0.06)
VERDICT_LIMITS = Limits(0.1, 0.1, tail=0.02)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is below 1")
    return int(text)


def make_parser(description: str, names: Iterable[str], *, seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = list(names)
    add = parser.add_argument
    add("--only", nargs="+", choices=names, metavar="NAME", help=f"any of: {', '.join(names)}")
    add("--seeds", type=count, default=seeds, help="how many seeds (default: %(default)s)")
    add("--jobs", type=count, default=1, help="how many processes work at once")
    add("--json", type=Path, metavar="FILE", help="write every run's figures here")
    return parser


def add_output(parser: argparse.ArgumentParser) -> None:
    default = Path(__file__).parent / "output"
    parser.add_argument("--output", type=Path, default=default, metavar="DIR")


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def map_cases(study: Callable[[Any], Any], cases: Sequence[Any], jobs: int) -> list[Any]:
    """Study each case, in this process or in `jobs` others."""
    if jobs == 1:
        return [study(case) for case in cases]
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(study, cases))


def smallest_ess(draws: np.ndarray) -> float:
    """The smallest bulk or tail ESS of `[chain, draw, scalar]`; zero if broken or frozen."""
    if not np.isfinite(draws).all() or (np.ptp(draws, axis=1) == 0).any():
        return 0.0
    series = np.ascontiguousarray(np.moveaxis(draws, -1, 0))
    bulk = array_stats.ess(series, method="bulk")
    tail = array_stats.ess(series, method="tail", prob=(0.05, 0.95))
    return float(np.nan_to_num(np.min([bulk, tail])))


def figure(value: float) -> str:
    """About three significant digits, and a dash for what was not measured."""
    if math.isnan(value):
        return "–"
    return "∞" if math.isinf(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    if not rows:
        return
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    for line in lines:
        cells = (figure(cell) if isinstance(cell, float) else str(cell) for cell in line)
        print("| " + " | ".join(cells) + " |")
    print()


def check(measure: str, found: Any, target: str, met: bool) -> Record:
    return {"Measure": measure, "Found": found, "Target": target, "Met": "yes" if met else "NO"}


def strict(value: Any) -> Any:
    """The value with null for each number that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def conclude(checks: list[Record], runs: list[Record], destination: Path | None) -> int:
    """Print the targets, save the figures, and return the exit code."""
    print_table(checks)
    if destination is not None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.write_text(json.dumps(strict({"checks": checks, "runs": runs}), indent=1))
    return int(not checks or any(row["Met"] == "NO" for row in checks))
