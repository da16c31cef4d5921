"""`jax.jit` for the few programs whose compilation is most of a small model's run time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from langevin_ppl._compat.jax_internals import is_traced, is_tracing

# These emitters double the time to compile for a CPU, and gain nothing on programs like ours.
_OPTIONS: dict[str, str | bool] = {"xla_cpu_use_fusion_emitters": False}


@functools.cache
def _options_are_known() -> bool:
    """Newer versions of XLA have dropped the option."""
    try:
        jax.jit(lambda x: x).lower(np.float32(0)).compile(_OPTIONS)
    except jax.errors.JaxRuntimeError:
        return False
    return True


def quick_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Only an outermost `jit` may carry compiler options, so inside a trace it is a plain one."""
    plain, quick = jax.jit(function), jax.jit(function, compiler_options=_OPTIONS)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nested = is_traced(arguments) or is_tracing()
        return (plain if nested or not _options_are_known() else quick)(*arguments)

    return call
