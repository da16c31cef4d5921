"""A coordinate for an SD in which its posterior is nearly Normal.

Where the data allow an SD of zero, its log has an exponential tail, along which a chain wanders.
Past a knee the map here is a parabola, which gives that tail a Normal's shape.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import transforms

_WIDEST = 0.5


class Shape(NamedTuple):
    """For each SD: a typical value, the standard error of its log, and the knee in those units."""

    centres: np.ndarray
    errors: np.ndarray
    knees: np.ndarray


def rough_shape(centres: np.ndarray, explained: np.ndarray, count: int) -> Shape:
    """As for `count` balanced groups, of whose effects the data explain this many."""
    share = (explained / count).clip(1e-3, 1 - 1e-9)
    fall_to_zero = count / 2 * (share / (1 - share) + np.log1p(-share))
    errors = 1 / (share * np.sqrt(2 * count))
    return shape_of(centres, errors, fall_to_zero)


def shape_of(centres: np.ndarray, errors: np.ndarray, falls: np.ndarray) -> Shape:
    """The log likelihood `falls` so far as each SD goes to zero."""
    return Shape(centres, np.minimum(errors, _WIDEST), 1.2 - np.sqrt(np.clip(2 * falls, 0, 1e4)))


class Straightening(transforms.Transform):
    """y to `centre` + `error` · y − h²/2, where h is a smooth max(`knee` − y, 0)."""

    def __init__(self, centre: Any, error: Any, knee: Any) -> None:
        self.centre, self.error, self.knee = centre, error, knee

    def _value_and_slope(self, y: Any) -> tuple[Any, Any]:
        below = self.knee - y
        length = jnp.sqrt(below**2 + 1)
        square = ((length + below) / 2) ** 2
        return self.centre + self.error * y - square / 2, self.error + square / length

    def __call__(self, y: Any) -> Any:
        return self._value_and_slope(y)[0]

    def _inverse(self, x: Any) -> Any:
        def newton(_: Any, y: Any) -> Any:  # It converges from anywhere, since the map is concave.
            value, slope = self._value_and_slope(y)
            return y - (value - x) / slope

        return jax.lax.fori_loop(0, 40, newton, (x - self.centre) / self.error)

    def log_abs_det_jacobian(self, y: Any, x: Any, intermediates: Any = None) -> Any:
        return jnp.log(self._value_and_slope(y)[1])

    def tree_flatten(self) -> Any:
        return (self.centre, self.error, self.knee), (("centre", "error", "knee"), {})
