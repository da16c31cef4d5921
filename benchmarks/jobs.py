"""Runs jobs, in this process or in fresh ones, and prints and keeps their records.

A job is a JSON object with a `target`, a `sampler` and a `seed`. Its `study` names a generator,
whose yields are merged into the job to make its record. `ending` says how that went.
"""

import argparse
import json
import math
import signal
import subprocess
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

Record = dict[str, Any]
# Sets a record apart from whatever a peer prints.
MARK = "\x1e"


def steps(job: Record) -> Iterator[Record]:
    module, name = job["study"].split(".")
    try:
        yield from getattr(import_module(f"benchmarks.{module}"), name)(job)
        yield {"ending": "finished"}
    # One failure is a finding, and must not cost the rest of a long study.
    except Exception as error:
        traceback.print_exc()
        yield {"ending": f"raised {type(error).__name__}"}


def here(job: Record) -> Record:
    return job | {key: value for step in steps(job) for key, value in step.items()}


def fresh(job: Record) -> Record:
    """A call stops itself at `limit` CPU seconds. A deadlock uses none, hence the timeout."""
    command = [sys.executable, "-m", __name__, json.dumps(job)]
    root, patience = Path(__file__).parents[1], 120 + 10 * job["limit"]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, cwd=root, timeout=patience)
        output, code = done.stdout, done.returncode
        record = job | {"ending": "stopped" if code == -signal.SIGPROF else f"exit {code}"}
    except subprocess.TimeoutExpired as error:
        output, record = error.stdout or b"", job | {"ending": "hung"}
    for line in output.decode().split(MARK)[1:]:
        record |= json.loads(line.partition("\n")[0])
    return record


class Journal:
    """The latest record of each target, sampler and seed, so that a study can be run in pieces."""

    def __init__(self, options: argparse.Namespace, shown: Iterable[str]) -> None:
        self.path, self.resume, self.shown = options.journal, options.resume, list(shown)
        lines = self.path.read_text().splitlines() if self.path and self.path.exists() else []
        self.records = {self.key(record): record for record in map(json.loads, lines)}

    @staticmethod
    def key(job: Record) -> tuple[str, str, int]:
        return job["target"], job["sampler"], job["seed"]

    def run(self, job: Record, runner: Any = here) -> Record:
        old = self.records.get(self.key(job), {})
        is_same = all(old.get(key) == value for key, value in job.items())
        if self.resume and is_same and old["ending"] in ("finished", "stopped"):
            return old
        record = self.records[self.key(job)] = runner(job)
        if self.path:
            with self.path.open("a") as stream:
                print(json.dumps(record), file=stream)
        facts = [f"{key} {cell(record[key])}" for key in self.shown if record.get(key) is not None]
        title = "{target}, {sampler}, seed {seed}: {ending}".format(**record)
        print(title, *facts, sep="; ", flush=True)
        return record

    def of(self, targets: Iterable[str]) -> list[Record]:
        return [x for name in targets for x in self.records.values() if x["target"] == name]


def grouped(records: Iterable[Record], *keys: str) -> dict[tuple, list[Record]]:
    groups: dict[tuple, list[Record]] = {}
    for record in records:
        groups.setdefault(tuple(record[key] for key in keys), []).append(record)
    return groups


def cell(value: Any) -> str:
    """A number gets about three significant digits, or a dash if it was not measured."""
    if not isinstance(value, float):
        return str(value).replace("|", "\\|")
    return "–" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(rows: Iterable[Mapping[str, Any]]) -> None:
    """In Markdown, without the columns in which nothing was measured."""
    texts = [{key: cell(value) for key, value in row.items()} for row in rows]
    keys = dict.fromkeys(key for row in texts for key in row)
    columns = [key for key in keys if any(row.get(key, "–") not in "–" for row in texts)]
    if columns not in ([], ["Target"]):
        lines = [
            columns,
            ["---"] * len(columns),
            *([x.get(k, "–") for k in columns] for x in texts),
        ]
        print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


if __name__ == "__main__":
    for step in steps(json.loads(sys.argv[1])):
        print(MARK + json.dumps(step), flush=True)
