"""The whole job as a user waits for it: from starting Python on a CSV file to a summary."""

import json
import math
import re
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from harness import Record, check, progress
from race import median

PENGUINS = str(Path(__file__).resolve().parents[2] / "models" / "data" / "penguins.csv")
FORMULA = "body_mass_g ~ flipper_length_mm + species"
BAMBI = """
import sys, arviz, bambi, pandas
model = bambi.Model(sys.argv[2], pandas.read_csv(sys.argv[1]), dropna=True)
print(arviz.summary(model.fit(cores=2, progressbar=False, random_seed=0)))
"""
COMMANDS = {
    "langevin": ["-m", "langevin_ppl", "regress", PENGUINS, FORMULA],
    "bambi": ["-c", BAMBI, PENGUINS, FORMULA],
}
HEAVY = {"jax", "arviz", "arviz_stats", "pandas", "cvxpy"}
LEAST_RATIO = 5


def python(*arguments: str) -> subprocess.CompletedProcess:
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def seconds(name: str) -> float:
    """One run's time, or NaN if the command fails."""
    start = time.perf_counter()
    finished = python(*COMMANDS[name])
    elapsed = time.perf_counter() - start
    progress(f"penguins, {name}: exit {finished.returncode} in {elapsed:.1f} s")
    if finished.returncode:
        progress(finished.stderr)
    return math.nan if finished.returncode else elapsed


def warm_seconds(repeats: int) -> Record:
    """Median times after a round that fills the caches. Taking turns evens out the noise."""
    names = list(COMMANDS) if find_spec("bambi") else ["langevin"]
    rounds = [{name: seconds(name) for name in names} for _ in range(1 + repeats)][1:]
    return {name: median([times[name] for times in rounds]) for name in names}


def heavy_imports_of_help() -> list[str]:
    finished = python("-X", "importtime", "-m", "langevin_ppl", "--help")
    finished.check_returncode()
    return sorted(HEAVY.intersection(re.findall(r"\| +(\w+)\S*$", finished.stderr, re.MULTILINE)))


def results(path: Path, *, repeats: int, wanted: bool, again: bool) -> Record:
    """Time the commands on all cores, unless `path` has their times and `again` is false."""
    found = json.loads(path.read_text()) if path.exists() else {}
    if wanted and (again or any(math.isnan(found.get(name, math.nan)) for name in COMMANDS)):
        found = warm_seconds(repeats)
        path.write_text(json.dumps(found))
    return found | {"heavy_imports": heavy_imports_of_help()}


def judge(found: Record) -> list[Record]:
    ours, theirs = (found.get(name, math.nan) for name in COMMANDS)
    ratio, heavy = theirs / ours, found["heavy_imports"]
    text = "not measured" if math.isnan(ratio) else f"{ratio:.2g}× ({ours:.1f} s, {theirs:.1f} s)"
    measure = "Whole process, penguins CSV to summary, against Bambi, both with warm caches"
    return [
        check(measure, text, f"{LEAST_RATIO}×", ratio >= LEAST_RATIO),
        check("Heavy libraries loaded by `--help`", ", ".join(heavy) or "none", "none", not heavy),
    ]
