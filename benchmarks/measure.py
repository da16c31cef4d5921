"""One sampler on one target. The clock starts after the imports, and stops before the scoring."""

import contextlib
import cProfile
import os
import pstats
import resource
import signal
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas  # noqa: F401  (The package would import it on the clock.)
import scipy.stats  # noqa: F401
from numpyro import handlers
from numpyro.infer import init_to_feasible

import langevin_ppl
from benchmarks import scoring, targets
from benchmarks.jobs import Record
from benchmarks.samplers import SAMPLERS, Sampler, Settings
from benchmarks.target import Formula, Samples, Target, judged
from langevin_ppl import diagnose


def peak_gigabytes() -> float:
    """Linux lets `ru_maxrss` inherit the parent's peak, so it is the second choice."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def disturbed(data: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """New values of the same shape, so close to the old that the answer still holds."""
    rng = np.random.default_rng(0)
    return tuple(
        np.asarray(x * rng.normal(1, 1e-9, x.shape)) if x.dtype == float else x.copy() for x in data
    )


@contextlib.contextmanager
def profiled() -> Iterator[None]:
    """Prints the wall seconds of each compiled program, and of the package's costliest calls."""
    spent: Counter[str] = Counter()

    def listen(event: str, seconds: float, fun_name: str = "", **_: object) -> None:
        spent[f"{fun_name}: {event.rpartition('/')[2].removesuffix('_duration')}"] += seconds

    jax.monitoring.register_event_duration_secs_listener(listen)
    with cProfile.Profile() as profile:
        yield
    print(*(f"{x:8.3f} {name}" for name, x in spent.most_common(30)), sep="\n", file=sys.stderr)
    pstats.Stats(profile, stream=sys.stderr).sort_stats("cumtime").print_stats("langevin_ppl", 60)


def timed(sample: Sampler, data: tuple, seed: int, limit: float = 0) -> tuple[Samples, Record]:
    # A signal with no handler ends the process, even in the middle of compiled code.
    signal.setitimer(signal.ITIMER_PROF, limit)
    start, wall = time.process_time(), time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", langevin_ppl.LangevinWarning)
        samples, facts = sample(data, seed)
    clocks = {"seconds": time.process_time() - start, "wall": time.perf_counter() - wall}
    signal.setitimer(signal.ITIMER_PROF, 0)
    return samples, clocks | facts


def scored(target: Target, job: Record, samples: Samples, facts: Record) -> Record:
    if (fit := facts.pop("fit", None)) and target.model.estimates:
        name, find = target.model.estimates
        estimates, errors = find()
        found = fit.summary()[name].to_numpy()[: len(errors)]
        facts["estimate_error"] = np.max(np.abs(found - estimates) / errors)
    if (mcmc := facts.pop("mcmc", None)) and job["study"] == "measure.once":
        diagnosis = diagnose(mcmc)
        facts |= {"trusted": diagnosis.ok, "problems": list(diagnosis.problems)}
    # Bambi has priors and names of its own.
    answer = None if job["sampler"] == "bambi" else target.answer()
    return facts | (scoring.score(target.derive(samples), answer) if samples else {})


def prepare(job: Record) -> tuple[Target, Settings]:
    jax.config.update("jax_enable_x64", True)
    return targets.load(job["group"], job["target"]), Settings(**job["settings"])


def once(job: Record) -> Iterator[Record]:
    target, settings = prepare(job)
    yield {"kind": target.kind}
    sample = SAMPLERS[job["sampler"]](target, settings)
    yield scored(target, job, *timed(sample, target.args, job["seed"]))


def cold(job: Record) -> Iterator[Record]:
    """For a process that has run nothing else."""
    name = job["sampler"].removesuffix(", equal ESS")
    if job["one_core"]:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    jax.config.update("jax_enable_compilation_cache", False)
    # nutpie waits for every gradient, so handing each to another thread is pure cost.
    jax.config.update("jax_cpu_enable_async_dispatch", name != "nutpie")
    if name.startswith("mcmc-"):
        # NumPyro's default is a device for each chain. With fewer it compiles once a chain.
        jax.config.update("jax_num_cpu_devices", job["settings"]["chains"])
    target, settings = prepare(job)
    sample = SAMPLERS[name](target, settings)
    jax.devices()
    with profiled() if job["profile"] else contextlib.nullcontext():
        samples, facts = timed(sample, target.args, job["seed"], job["limit"])
    yield scored(target, job, samples, facts | {"gigabytes": peak_gigabytes()})
    if job["second_call"]:
        again = timed(sample, disturbed(target.args), job["seed"] + 1000, job["limit"])
        yield {"second": scored(target, job, *again)}


def scales_of(target: Target) -> set[str]:
    """The sites whose support is the positive numbers."""
    model = handlers.substitute(handlers.seed(target.model, 0), substitute_fn=init_to_feasible)
    trace = handlers.trace(model).get_trace(*target.args)
    supports = {name: x["fn"].support for name, x in trace.items() if x["type"] == "sample"}
    return {k for k, x in supports.items() if "Positive(" in repr(x)}


def store(job: Record) -> Iterator[Record]:
    target, settings = prepare(job)
    form = target.reference() if target.reference else target
    samples, facts = timed(SAMPLERS[job["sampler"]](form, settings), form.args, job["seed"])
    samples = form.derive(samples)
    answer = scoring.summarise(
        samples, set() if isinstance(target.model, Formula) else scales_of(form)
    )
    ess, count = (
        scoring.least_ess(judged(samples, answer)),
        np.shape(next(iter(samples.values())))[:2],
    )
    yield facts | {"ess": ess}
    if not ess >= 400:
        raise ValueError(f"An ESS of {ess:.0f} is too little for an answer. Ask for more --draws.")
    source = f"{job['sampler']}: {count[0]} chains of {count[1]}, least ESS {ess:.0f}"
    target.store(answer, f"{source}, {facts.get('divergences', 0)} divergences")
