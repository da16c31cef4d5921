"""Directions along which the exact curvature is ±1, so that a unit step is one standard error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from langevin_ppl.optimize.search.oracle import Iterate, Oracle

LARGEST_HESSIAN = 2000
_KRYLOV_SIZE = 200


class HessianAxes(NamedTuple):
    """Columns B with Bᵀ ∇²F B = diag(`sign`). A sign of 0 marks curvature lost in rounding.

    Above `LARGEST_HESSIAN` dimensions they span only the subspace in which Newton's step lies.
    """

    basis: np.ndarray
    sign: np.ndarray

    def slopes(self, point: Iterate) -> np.ndarray:
        """∇F along each axis. A flat axis is so long that a slope below 1 is rounding."""
        slopes = point.gradient @ self.basis
        return np.where((self.sign != 0) | (abs(slopes) > 1), slopes, 0.0)

    def distance(self, point: Iterate) -> float:
        """The Newton decrement: how many standard errors the stationary point is away."""
        return float(np.linalg.norm(self.slopes(point)))

    @property
    def curved(self) -> np.ndarray:
        """The basis with its flat axes set to zero, for whitening."""
        return self.basis * abs(self.sign)


def hessian_axes(oracle: Oracle, point: Iterate, free: np.ndarray) -> HessianAxes:
    """The axes at `point`, among the coordinates that the mask `free` leaves to move."""

    def times(directions: np.ndarray) -> np.ndarray:
        products = oracle.hessian_times(point.position, directions)
        return np.where(free[:, None] & np.isfinite(products), products, 0.0)

    if free.sum() <= LARGEST_HESSIAN:
        basis = unit_columns(free)
        products = times(basis)
        scale = _inverse_root(abs(np.diag(products[free])), oracle.eps)
        basis, products = basis * scale, products * scale
    else:
        basis, products = _krylov_space(times, point.gradient * free, free, oracle.eps)
    basis, values = _diagonalise(basis, products, oracle.eps * len(basis.T))
    # Rounding blurs a small eigenvalue. Measured again in the new axes, it is near 1 and sharp.
    resolution = oracle.eps**0.5
    if (abs(values) < resolution).any():
        basis, values = _diagonalise(basis, times(basis), resolution)
    return HessianAxes(basis, np.where(abs(values) < resolution, 0.0, np.sign(values)))


def unit_columns(mask: np.ndarray) -> np.ndarray:
    """The columns of the identity matrix that `mask` picks."""
    return (np.arange(len(mask))[:, None] == np.flatnonzero(mask)).astype(float)


def _inverse_root(curvature: np.ndarray, eps: float) -> np.ndarray:
    return np.where(curvature > eps**4, curvature, 1.0) ** -0.5


def _diagonalise(
    basis: np.ndarray, products: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    matrix = np.nan_to_num(basis.T @ products, posinf=0.0, neginf=0.0)
    values, vectors = np.linalg.eigh(matrix / 2 + matrix.T / 2)
    return basis @ vectors / np.sqrt(np.maximum(abs(values), floor)), values


def _krylov_space(
    times: Callable[[np.ndarray], np.ndarray], gradient: np.ndarray, free: np.ndarray, eps: float
) -> tuple[np.ndarray, np.ndarray]:
    """Lanczos vectors of the equilibrated Hessian, from the gradient and from a random vector."""
    random, scale = np.random.default_rng(0), free.astype(float)
    for _ in range(4):
        probes = scale[:, None] * random.choice([-1.0, 1.0], (len(free), 6))
        scale *= _inverse_root(scale * np.sqrt((times(probes) ** 2).mean(1)), eps)
    vectors, products = np.zeros((2, _KRYLOV_SIZE, len(free)))
    waiting, count = [scale * gradient, free * random.standard_normal(len(free))], 0
    while waiting and count < _KRYLOV_SIZE:
        vector = waiting.pop(0)
        length = np.linalg.norm(vector)
        for _ in range(2):
            vector = vector - vectors[:count].T @ (vectors[:count] @ vector)
        if np.linalg.norm(vector) > 100 * eps * length:
            vectors[count] = vector / np.linalg.norm(vector)
            products[count] = times((scale * vectors[count])[:, None])[:, 0]
            waiting.append(scale * products[count])
            count += 1
    return (scale * vectors[:count]).T, products[:count].T
