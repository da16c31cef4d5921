"""Run timed jobs, each in a fresh process, and keep a journal from which a study resumes.

A job names a `problem`, a `contender`, its `settings`, a `seed`, how many `calls` to make and
the `limit` in seconds for each. Its record adds the `results` of the calls that finished and an
`ending`: "finished", "time limit" or "failed".
"""

import argparse
import contextlib
import json
import math
import multiprocessing
import os
import platform
import queue
import signal
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import harness
import numpy as np
from harness import Record
from measure import measure

from langevin_ppl.files import replacing

# Imports are never timed, so processes are forked from one that has done them and nothing else.
PRELOADED = ["numpyro.infer", "arviz_stats.base", "pandas", "scipy.stats"]
PACKAGES = ["langevin-ppl", "jax", "numpyro", "nutpie", "blackjax", "bambi", "pymc", "arviz-stats"]


def add_options(parser: argparse.ArgumentParser, contenders: list[str], limit: float) -> None:
    harness.add_output(parser)
    add = parser.add_argument
    add("--limit", type=float, default=limit, help="seconds for a call (default: %(default)s)")
    add("--contenders", nargs="*", choices=contenders, default=contenders, help="run only these")
    add("--again", nargs="+", choices=contenders, default=[], help="rerun these, if in the journal")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def describe_machine(jobs: int) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    sharing = "one run at a time" if jobs == 1 else f"{jobs} runs at a time, each on its own core"
    return (
        f"{models[0] if models else platform.machine()}, {len(usable_cores()) or os.cpu_count()} "
        f"cores, {platform.system()}; {sharing}; float64. {', '.join(versions)}."
    )


def run_job(job: Record, folder: Path | None, core: int | None) -> Record:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=measure, args=(job, folder, core, sender), daemon=True)
    process.start()
    sender.close()
    results = []
    with receiver, contextlib.suppress(EOFError):
        while len(results) < job["calls"]:
            results.append(receiver.recv())
    process.join()
    ending = "time limit" if process.exitcode == -signal.SIGALRM else "failed"
    if len(results) == job["calls"]:
        ending = "finished"
    return job | {"results": results, "ending": ending}


def identity(job: Record) -> str:
    return json.dumps([job[key] for key in ("problem", "contender", "settings", "seed", "pinned")])


def read_journal(path: Path, without: set[tuple[str, str]]) -> dict[str, Record]:
    """The latest record of each job, after erasing every seed of some (problem, contender)."""
    lines = path.read_text().splitlines() if path.exists() else []
    records = [r for r in map(json.loads, lines) if (r["problem"], r["contender"]) not in without]
    with replacing(path) as scratch:
        scratch.write_text("".join(json.dumps(record) + "\n" for record in records))
    return {identity(record): record for record in records}


def is_settled(job: Record, journal: dict[str, Record]) -> bool:
    """Whether the job has finished, or is a peer's that has hit this limit under any seed."""
    record = journal.get(identity(job))
    if record is not None and record["ending"] == "finished":
        return True
    return job["peer"] and any(
        other["ending"] == "time limit"
        and other["limit"] >= job["limit"]
        and (other is record or not other["results"])
        and identity(other | {"seed": job["seed"]}) == identity(job)
        for other in list(journal.values())
    )


def run_all(
    jobs: list[Record], path: Path, options: argparse.Namespace, folder: Path | None = None
) -> list[Record]:
    """Run the jobs that the journal at `path` lacks, and return the records of all of them."""
    pinned = options.jobs > 1
    if pinned and options.jobs > len(usable_cores()):
        raise SystemExit(f"Cannot pin {options.jobs} jobs to {len(usable_cores())} cores.")
    jobs = [job | {"limit": options.limit, "pinned": pinned} for job in jobs]
    path.parent.mkdir(parents=True, exist_ok=True)
    stale = {(job["problem"], contender) for job in jobs for contender in options.again}
    journal = read_journal(path, without=stale)
    cores: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    for core in usable_cores() if pinned else [None]:
        cores.put(core)

    def attempt(job: Record) -> None:
        if job["contender"] not in options.contenders or is_settled(job, journal):
            return
        core = cores.get()
        try:
            record = journal[identity(job)] = run_job(job, folder, core)
        finally:
            cores.put(core)
        with path.open("a") as stream:
            stream.write(json.dumps(record) + "\n")
        calls = "".join(f", ESS {r['ess']:.0f} in {r['seconds']:.1f} s" for r in record["results"])
        harness.progress("{problem}, {contender}, seed {seed}: {ending}".format(**record) + calls)

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(attempt, jobs))
    return [journal[identity(job)] for job in jobs if identity(job) in journal]


def select(records: list[Record], problem: str, contender: str) -> list[Record]:
    return [r for r in records if (r["problem"], r["contender"]) == (problem, contender)]


def calls(records: list[Record], call: int = 0) -> list[Record]:
    return [record["results"][call] for record in records if len(record["results"]) > call]


def median(values: list[float]) -> float:
    return float(np.median(values)) if values else math.nan
