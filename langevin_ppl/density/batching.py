"""The one way to run a model on many rows, and to keep linear algebra from stalling."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import jax
import scipy.linalg  # noqa: F401 (its BLAS, which JAX calls too, must be loaded to be limited)
from threadpoolctl import ThreadpoolController

from langevin_ppl._compat.jaxprs import calls_back, largest_lapack_call

# jaxlib shares a batch of factorisations among its threads only above this many operations.
_UNSHARED_WORK = 100_000
_thread_pools = cache(ThreadpoolController)


def for_each(function: Callable[..., Any], *batches: Any, in_turn: bool = False) -> Any:
    """`vmap(function)(*batches)`, but row by row where that would call LAPACK on a large batch.

    Two such calls can each hold one of XLA's threads while they wait for another, for ever.
    A few rows of a small function are best taken `in_turn`, which a CPU compiles a third sooner.
    """
    together, on_cpu = jax.jit(jax.vmap(function)), jax.default_backend() == "cpu"
    if on_cpu and (
        in_turn or largest_lapack_call(together.trace(*batches).jaxpr.jaxpr) > _UNSHARED_WORK
    ):
        return jax.lax.map(lambda row: function(*row), batches)
    return together(*batches)


def is_thread_safe(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether calls may overlap: not with such LAPACK calls, nor with a user's own callback."""
    jaxpr = jax.jit(function).trace(*arguments).jaxpr.jaxpr
    return largest_lapack_call(jaxpr) <= _UNSHARED_WORK and not calls_back(jaxpr)


def one_blas_thread() -> AbstractContextManager[Any]:
    """BLAS's threads spin while they wait for a core, which can cost a hundred times the work."""
    return _thread_pools().limit(limits=1, user_api="blas")
