"""Compile a function once for all data of one shape, with as much care as its size repays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density import trace_function

# Over all calls, fewer numbers than this take less time than optimising the code for them would.
_WORTH_OPTIMISING = 2e7


@quick_jit
def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return function(*arguments)


def compiled(function: Callable[..., Any], *examples: Any, numbers: float) -> Callable[..., Any]:
    """`numbers` is roughly how many all calls together will work on."""
    call = partial(_call, trace_function(function, *examples), hasty=numbers <= _WORTH_OPTIMISING)
    call(*examples)
    return call
