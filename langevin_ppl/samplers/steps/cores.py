"""Groups of chains on threads of their own, where that is faster than one batch."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from langevin_ppl.density import TracedFunction

# Smaller operations cost the same for one chain as for four.
_LEAST_WORK, _LEAST_WORK_OF_OPERATION = 50_000, 1000
# More data are best read once for all chains, and XLA shares that among the cores itself.
_MOST_DATA = 1_000_000


def group_count(function: TracedFunction, chains: int) -> int:
    """Into how many equal groups the chains are best split."""
    is_local = jax.default_backend() == "cpu" and jax.device_count() == 1
    if not is_local or function.has_open_loop or function.work < _LEAST_WORK:
        return 1
    is_coarse = function.work >= _LEAST_WORK_OF_OPERATION * function.program.operations
    if not is_coarse or sum(array.size for array in function.data) > _MOST_DATA:
        return 1
    import joblib  # slow to load, and small models never come here

    return max(count for count in range(1, joblib.cpu_count() + 1) if chains % count == 0)


def side_by_side(call: Callable[..., Any], groups: Sequence[tuple], idle: tuple) -> list[Any]:
    """`call(*group)` for each. The `idle` arguments come first, so that it is compiled once."""
    is_wide = jax.dtypes.canonicalize_dtype(float) == "float64"

    def run(arguments: tuple) -> Any:
        # Each thread has its own settings.
        with jax.enable_x64(is_wide):
            return jax.device_get(call(*arguments))

    with ThreadPoolExecutor(len(groups)) as pool:
        pool.submit(run, idle).result()
        return list(pool.map(run, groups))
