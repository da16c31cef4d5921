"""Time one contender on one problem, in a process that has run nothing else.

The clock starts after the imports, and stops when the draws are in NumPy and have been diagnosed.
"""

import os
import resource
import signal
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

import hierarchies
import jax
import large_problems
import numpy as np
import posteriors
from contenders import CHAINS, CONTENDERS, Sampler
from harness import Record, smallest_ess
from problem import Problem
from threadpoolctl import threadpool_limits

# Ranking thousands of group effects would take longer than drawing them.
MOST_SCALARS_FOR_ESS = 200


def peak_memory() -> float:
    """In bytes. Linux lets `ru_maxrss` inherit the parent's peak, so it is the second choice."""
    status = Path("/proc/self/status")
    for line in status.read_text().splitlines() if status.exists() else []:
        if line.startswith("VmHWM"):
            return int(line.split()[1]) * 1024.0
    unit = 1.0 if sys.platform == "darwin" else 1024.0
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def disturbed(data: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """New values of the same shape, so close to the old that the reference still holds."""
    rng = np.random.default_rng(0)
    return tuple(
        np.asarray(x * rng.normal(1, 1e-9, x.shape)) if x.dtype == float else x.copy() for x in data
    )


def timed_call(sample: Sampler, problem: Problem, data: tuple, seed: int, limit: float) -> Record:
    # An alarm with no handler ends the process, even in the middle of compiled code.
    signal.setitimer(signal.ITIMER_REAL, limit)
    start = time.perf_counter()
    draws = sample(data, seed)
    seconds = time.perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)
    memory = peak_memory()

    scalars = problem.judged(draws.samples)[..., :MOST_SCALARS_FOR_ESS]
    start = time.perf_counter()
    ess = smallest_ess(scalars)
    if draws.trusted is None:
        # A contender that gave no verdict of its own is charged for this much of a diagnosis.
        seconds += time.perf_counter() - start
    mean_error, sd_error = problem.errors(draws.samples)
    return {
        "seconds": seconds,
        "ess": ess,
        "mean_error": mean_error,
        "sd_error": sd_error,
        "sampling_gradients": draws.sampling_gradients,
        "all_gradients": draws.all_gradients,
        "trusted": draws.trusted,
        "peak_bytes": memory,
        "data_bytes": sum(x.nbytes for x in data),
    }


def configure(job: Record, core: int | None) -> None:
    if core is not None:
        os.sched_setaffinity(0, {core})
        threadpool_limits(1)
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    if job["contender"] == "nuts" or job["settings"].get("chain_method") == "parallel":
        # NumPyro's default is a device for each chain. With fewer it compiles once a chain.
        jax.config.update("jax_num_cpu_devices", job["settings"].get("chains", CHAINS))
    if job["contender"] == "nutpie":
        # It waits for every gradient, so handing each to another thread is pure cost.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def load(name: str, folder: Path | None) -> Problem:
    if folder is None:
        return large_problems.load(name)
    if name in hierarchies.CASES:
        return hierarchies.with_data_as_arguments(hierarchies.load(folder, name))
    return posteriors.load(folder, [name])[name]


def measure(job: Record, folder: Path | None, core: int | None, results: Connection) -> None:
    """Send a record for each call. Calls after the first get new data of the same shape."""
    configure(job, core)
    problem = load(job["problem"], folder)
    sample = CONTENDERS[job["contender"]](problem.model, **job["settings"])
    jax.devices()
    for call in range(job["calls"]):
        data = disturbed(problem.args) if call else problem.args
        results.send(timed_call(sample, problem, data, job["seed"] + 1000 * call, job["limit"]))
