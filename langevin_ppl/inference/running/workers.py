"""Spread independent fits over cores and devices, without changing their draws.

A small fit is mostly Python, and NumPyro keeps its handlers in one global stack, so threads would
be slow and wrong. Workers are processes, which joblib starts without importing the user's script.
"""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import cloudpickle
import jax
import joblib

from langevin_ppl.density.sharding import model_facts
from langevin_ppl.memory import memory_limit

# A fit gives its result, or the exception that it raised.
Outcome = Any
Fit = Callable[[], Outcome]
_BYTES_PER_WORKER = 1_500_000_000
_SECONDS_TO_IMPORT = 5.0
# What the draws depend on, and a program can set without the environment.
_SETTINGS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
    "jax_platforms",
    "jax_num_cpu_devices",
)


def outcomes(fits: Sequence[Fit], workers: int | None) -> Generator[Outcome, None, None]:
    """In order. With `workers` None, the first fits are timed here to see if others would pay."""
    count, done = workers or _available(), 0
    if jax.process_count() > 1:
        count = 1
    seconds: list[float] = []
    # Time spent waiting for a busy core is no reason to start more processes.
    clocks = [time.perf_counter, *[time.process_time] * (jax.default_backend() == "cpu")]
    while done < len(fits) and (count == 1 or not (workers or _pays(seconds, len(fits), count))):
        began = [clock() for clock in clocks]
        yield fits[done]()
        seconds.append(min(clock() - x for clock, x in zip(clocks, began, strict=True)))
        done += 1
    for outcome in _from_workers(fits[done:], min(count, len(fits) - done)):
        yield outcome
        done += 1
    yield from (fit() for fit in fits[done:])


def _available() -> int:
    if jax.default_backend() != "cpu":
        return jax.local_device_count()
    return max(min(joblib.cpu_count(), memory_limit() // _BYTES_PER_WORKER), 1)


def _pays(seconds: Sequence[float], total: int, workers: int) -> bool:
    """Each worker must import and compile, as the first fit did."""
    if len(seconds) < 2:
        return False
    left = total - len(seconds)
    usual = sum(seconds[1:]) / len(seconds[1:])
    saved = usual * left * (1 - 1 / min(workers, left))
    return saved > 2 * (_SECONDS_TO_IMPORT + max(seconds[0] - usual, 0))


def _from_workers(fits: Sequence[Fit], count: int) -> Iterator[Outcome]:
    """As many outcomes as workers can give. Only two fits for each are sent ahead."""
    if count < 2:
        return
    settings = {name: getattr(jax.config, name) for name in _SETTINGS}
    devices = 1 if jax.default_backend() == "cpu" else jax.local_device_count()
    tasks = (joblib.delayed(_work)(fit, settings, i % devices) for i, fit in enumerate(fits))
    parallel = joblib.Parallel(count, "loky", "generator", batch_size=1, max_nbytes=None)
    try:
        for message in parallel(tasks):
            # Loading traces the model again, so it must be done in this thread.
            outcome, facts = cloudpickle.loads(message)
            if facts != _facts(outcome):
                raise RuntimeError("the model reads a global that differs in a new process")
            if outcome is None:
                # The cause may be the worker's, and an error is cheap to meet again.
                outcome = fits[0]()
            fits = fits[1:]
            yield outcome
    # A model may hold anything, and pickling it may fail in any way.
    except Exception as error:
        logging.getLogger(__name__).warning(
            f"Other processes cannot run these fits ({error!r}), so the rest run in this one."
        )


def _work(fit: Fit, settings: dict[str, Any], device: int) -> bytes:
    for name, value in settings.items():
        if getattr(jax.config, name) != value:
            jax.config.update(name, value)
    with jax.default_device(jax.local_devices()[device]) if device else nullcontext():
        outcome = fit()
    return cloudpickle.dumps((None if isinstance(outcome, Exception) else outcome, _facts(outcome)))


def _facts(outcome: Outcome) -> dict[str, Any] | None:
    density = getattr(outcome, "density", None)
    return None if density is None else model_facts(density.function)
