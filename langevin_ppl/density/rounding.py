"""Whether float32 changes the user's data by an amount that matters, and float64 where it does.

That depends on the noise, which only a fit tells. So it is judged at points of the posterior, by
how much the gradient changes beside its own size: about the shift of a mean, in SDs.

While any compiled float32 program holds a NumPy array, such as a user's earlier run of NUTS, JAX
hands out its rounded copy under float64 too. Only clearing JAX's caches releases that copy.
"""

import re
import warnings
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from langevin_ppl._compat.jaxprs import literals_of
from langevin_ppl.density.gradients import energy_and_gradient
from langevin_ppl.density.log_density import LogDensity
from langevin_ppl.density.potential import Density
from langevin_ppl.errors import InputError

Result = TypeVar("Result")
# The screen moves every number by a whole float, which is over three times what rounding does.
_SHIFT = 0.05
_SURELY_EXACT, _LAST_EXACT, _FORMAT_CONSTANT = 2**16, 2**24, 1e30
_POINTS, _SIGNS = 8, 1009
# Models whose narrow data are their own, so that clearing the caches again would be in vain.
_NARROW_ANYWAY: set[Hashable] = set()


class NeedsFloat64(InputError):
    """Work that was begun in float32 has to be done in float64."""

    def __str__(self) -> str:
        return (
            "float32 keeps 7 digits, and rounding this model's numbers to those would move its "
            "posterior. Call numpyro.enable_x64() at the start of the program, or use "
            "sample_posterior, which works in float64 where that is needed."
        )


def widening(work: Callable[[], Result]) -> Result:
    """`work()`, done again in float64 if it asks for that. No global setting changes."""
    try:
        return _without_rounded_copies(work)
    except NeedsFloat64:
        with jax.enable_x64(True):
            return _without_rounded_copies(work)


def _without_rounded_copies(work: Callable[[], Result]) -> Result:
    try:
        return work()
    except (TypeError, ValueError) as error:
        if isinstance(error, InputError) or not re.search("f(loat)?64", str(error)):
            raise
    jax.clear_caches()
    return work()


def require_data_held(
    density: Density, positions: np.ndarray, evaluate: Callable[..., Any] = energy_and_gradient
) -> int:
    """Raise `NeedsFloat64` if rounding matters at `positions`. Returns the gradients taken.

    `evaluate(function, positions)` is compiled already, so most models compile nothing here.
    """
    function = density.function
    is_here = all(x.is_fully_addressable for x in function.data)
    if density.dtype != np.float32 or not isinstance(density, LogDensity) or not is_here:
        return 0
    positions = positions[np.arange(_POINTS) % len(positions)].astype(np.float32)
    sizes = map(abs, literals_of(function.program.jaxpr))
    has_large_scalar = any(_SURELY_EXACT < size < _FORMAT_CONSTANT for size in sizes)
    if not (function.data or has_large_scalar):
        return 0
    narrow = evaluate(function, positions)[1]
    nudged = jax.tree.map(partial(_nudged, np.random.default_rng(0)), function)
    has_large_whole = any(x.dtype == np.int32 and _largest(x) > _LAST_EXACT for x in function.data)
    is_sensitive = _differ(narrow, evaluate(nudged, positions)[1])
    if (has_large_scalar or has_large_whole or is_sensitive) and _matters(
        density, positions, narrow if has_large_scalar or has_large_whole else None
    ):
        raise NeedsFloat64
    return 2 * _POINTS


def _matters(density: LogDensity, positions: np.ndarray, narrow: np.ndarray | None) -> bool:
    """Against the gradient in float64. Without a `narrow` one, only the arrays are rounded."""
    with jax.enable_x64(True):
        if (wide := _widened(density)) is None:
            return False
        if narrow is None:
            narrow = energy_and_gradient(jax.tree.map(_rounded, wide.function), positions)[1]
        return _differ(energy_and_gradient(wide.function, positions)[1], narrow)


def _widened(density: LogDensity) -> LogDensity | None:
    """The density in float64, unless the model asks for float32 itself."""

    def traced() -> tuple[LogDensity | None, float]:
        wide = LogDensity.__new__(LogDensity)
        try:
            with warnings.catch_warnings(action="ignore"):
                wide.__setstate__(density.__getstate__() | {"dtype": np.dtype(float)})
        except TypeError:
            return None, np.inf
        return wide, sum(x.dtype.itemsize == 4 for x in wide.function.data)

    given = jax.tree.leaves((density.model_args, density.model_kwargs))
    kind = hash(density.function.program), *(str(getattr(x, "dtype", "")) for x in given)
    wide, narrow_before = traced()
    if narrow_before and kind not in _NARROW_ANYWAY:
        jax.clear_caches()
        wide, narrow = traced()
        if narrow == narrow_before:
            _NARROW_ANYWAY.add(kind)
    return wide


def _differ(gradients: np.ndarray, others: np.ndarray) -> bool:
    usable = np.isfinite(gradients).all(1)
    size, change = (np.linalg.norm(x[usable], axis=0) for x in (gradients, others - gradients))
    return not (change <= _SHIFT * size).all()


def _largest(array: jax.Array) -> float:
    values = np.asarray(array)
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def _nudged(random: np.random.Generator, array: jax.Array) -> jax.Array:
    if array.dtype != np.float32:
        return array
    values = np.asarray(array)
    ways = random.choice([-np.inf, np.inf], _SIGNS).astype(np.float32)
    moved = np.nextafter(values, np.resize(ways, values.shape))
    is_exact = ~np.isfinite(values) | ((values == values.round()) & (abs(values) < _SURELY_EXACT))
    return _in_place_of(array, np.where(is_exact, values, moved))


def _rounded(array: jax.Array) -> jax.Array:
    if array.dtype != np.float64:
        return array
    return _in_place_of(array, np.asarray(array).astype(np.float32).astype(float))


def _in_place_of(array: jax.Array, values: np.ndarray) -> jax.Array:
    return jax.device_put(values, array.sharding if array.committed else None)
