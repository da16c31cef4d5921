"""Hold BLAS to one thread during a draw, since NumPyro's loop is no place for a `with`.

On a busy machine, its waiting threads made draws with a 37 × 37 factorisation 60 times as costly.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import jax
import numpy as np

from langevin_ppl._compat.jaxprs import largest_lapack_call
from langevin_ppl.density import Array
from langevin_ppl.density.batching import one_blas_thread
from langevin_ppl.samplers.mcmc.state import LangevinState

# OpenBLAS starts no threads for less.
_THREADED_WORK = 32**3


class _Holders:
    """Parallel chains overlap, so the first to come sets the limit and the last lifts it."""

    def __init__(self) -> None:
        self.count, self.lock, self.limit = 0, threading.Lock(), ExitStack()

    def __call__(self, change: int, counter: Array, _: Array) -> np.ndarray:
        with self.lock:
            if not self.count:
                self.limit.enter_context(one_blas_thread())
            self.count += change
            if not self.count:
                self.limit.close()
        return np.asarray(counter)


_holders = _Holders()


def with_one_blas_thread(
    draw: Callable[[LangevinState], LangevinState], state: LangevinState
) -> LangevinState:
    """`draw(state)`. Only one that calls LAPACK on a large matrix pays for the two callbacks."""
    traced = jax.jit(draw)
    work = largest_lapack_call(traced.trace(state).jaxpr.jaxpr)
    if jax.default_backend() != "cpu" or work < _THREADED_WORK:
        return traced(state)
    return _marked(-1, traced(_marked(1, state)))


def _marked(change: int, state: LangevinState) -> LangevinState:
    """The counter passes through the callback, which orders it between two draws."""
    shape, hold = jax.ShapeDtypeStruct(state.i.shape, state.i.dtype), partial(_holders, change)
    counter = jax.pure_callback(
        hold, shape, state.i, state.potential_energy, vmap_method="broadcast_all"
    )
    return state._replace(i=counter)
