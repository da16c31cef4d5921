"""`jax.jit` for the few programs whose compilation is most of a small model's run time."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from langevin_ppl._compat.jax_internals import is_traced, is_tracing

_OPTIONS: dict[str, Any] = {
    # These emitters double the time to compile for a CPU, and gain nothing on programs like ours.
    "xla_cpu_use_fusion_emitters": False,
    # One operation at a time: ours are too small to gain from running side by side.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# LLVM's higher levels take a quarter longer, and give code that is no faster.
_USUAL: dict[str, Any] = {"xla_backend_optimization_level": 1}
# Handing a small operation to other threads costs more than it saves.
_ONE_THREAD: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# Splitting a small program among threads costs more than it saves.
_HASTE: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
}


@functools.cache
def _known_options() -> dict[str, Any]:
    """Versions of XLA differ in their options."""
    lowered, known = jax.jit(lambda x: x).lower(np.float32(0)), {}
    for name, value in _OPTIONS.items():
        with suppress(jax.errors.JaxRuntimeError):
            lowered.compile({name: value})
            known[name] = value
    return known


def quick_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Only an outermost `jit` may carry compiler options, so inside a trace it is a plain one.

    A `hasty` call leaves out LLVM's optimisations. It compiles in a quarter of the time, and its
    loops run about four times slower. It rounds differently too, so for a seed to fix the draws,
    callers choose by the size of the problem and never by what has run before. A `serial` call
    keeps to one thread.
    """
    plain = jax.jit(function)

    @functools.cache
    def outermost(hasty: bool, serial: bool) -> Callable[..., Any]:
        chosen = (_HASTE if hasty else _USUAL) | (_ONE_THREAD if serial else {})
        on_cpu = jax.default_backend() == "cpu"
        return jax.jit(function, compiler_options=_known_options() | (chosen if on_cpu else {}))

    @functools.wraps(function)
    def call(*arguments: Any, hasty: bool = False, serial: bool = False) -> Any:
        is_inner = is_traced(arguments) or is_tracing()
        return (plain if is_inner else outermost(hasty, serial))(*arguments)

    return call
