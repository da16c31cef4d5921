"""Linear maps A that whiten a posterior, x = A z, and their estimation from draws and gradients.

Both estimators solve S C_g S = C_x for the covariances of draws and of gradients. That
minimises the Fisher divergence from a standard Normal, and is exact on a Gaussian from few
points, since there the gradient is a linear function of the draw.
"""

from typing import NamedTuple

import numpy as np

from langevin_ppl.density.staging import Array, namespace, when

RANK = 32


class Dense(NamedTuple):
    """A = factor."""

    factor: Array

    def colour(self, whitened: Array) -> Array:
        """A z: a whitened move as a move of the position."""
        return _times(self.factor, whitened)

    def pull_back(self, gradient: Array) -> Array:
        """Aᵀ g: a gradient in whitened coordinates."""
        return gradient @ self.factor

    @property
    def inverse_mass_matrix(self) -> Array:
        return self.factor @ self.factor.swapaxes(-1, -2)

    def with_scale(self, scale: Array) -> "Dense":
        return Dense(np.diag(scale))

    def refined(self, draws: Array, gradients: Array, effective: Array) -> tuple["Dense", Array]:
        """A better map, and the largest change of a log scale. Rows must be centred."""
        whitened = np.linalg.solve(self.factor, draws.T).T
        scales, axes = _fisher_scales(whitened, self.pull_back(gradients), effective)
        # The symmetric root leaves the whitened axes, and so the momenta, where they were.
        return Dense(self.factor @ (axes * scales) @ axes.T), abs(np.log(scales)).max()


class LowRank(NamedTuple):
    """A = diag(scale) (I + basis diag(stretch − 1) basisᵀ), with orthonormal columns in basis."""

    scale: Array
    basis: Array
    stretch: Array

    @classmethod
    def identity(cls, dimension: int, rank: int) -> "LowRank":
        return cls(np.ones(dimension), np.zeros((dimension, rank)), np.ones(rank))

    def colour(self, whitened: Array) -> Array:
        return self.scale * self._stretched(whitened)

    def pull_back(self, gradient: Array) -> Array:
        return self._stretched(self.scale * gradient)

    @property
    def inverse_mass_matrix(self) -> Array:
        """The diagonal of A Aᵀ."""
        excess = (self.basis**2 * (self.stretch[..., None, :] ** 2 - 1)).sum(-1)
        return self.scale**2 * (1 + excess)

    @property
    def is_stretched(self) -> bool:
        """Whether the correction changes some scale by more than a factor of two."""
        return bool(np.any(abs(np.log2(self.stretch)) > 1))

    def with_scale(self, scale: Array) -> "LowRank":
        return LowRank(scale, 0 * self.basis, 0 * self.stretch + 1)

    def refined(
        self, draws: Array, gradients: Array, effective: Array, known: Array = None
    ) -> tuple["LowRank", Array]:
        """`known` has rows of moves that are likely to need a stretch, half the rank at most."""
        rank = len(self.stretch)
        scale = diagonal_scale(draws, gradients, self.scale)
        change = abs(np.log(scale / self.scale)).max()
        if rank == 0:
            return self.with_scale(scale), change
        # Directions come from one half of the rows and their scales from the other. With fewer
        # rows than dimensions, the same rows would confirm directions that are only noise.
        draws, gradients, half = draws / scale, gradients * scale, len(draws) // 2
        leading = [_leading_directions(rows[:half], rank // 2) for rows in (draws, gradients)]
        if known is not None:
            cut = -(-len(known) // 2)
            leading = [(known / scale).T, leading[0][:, cut:], leading[1][:, len(known) - cut :]]
        span = np.linalg.qr(np.concatenate(leading, axis=1))[0]
        stretch, axes = _fisher_scales(draws[half:] @ span, gradients[half:] @ span, effective, 0.1)
        spread = abs(np.log(np.sort(stretch) / np.sort(self.stretch))).max()
        return LowRank(scale, span @ axes, stretch), np.maximum(change, spread)

    def _stretched(self, vector: Array) -> Array:
        def stretched(vector: Array) -> Array:
            return vector + _times(self.basis, (vector @ self.basis) * (self.stretch - 1))

        if self.stretch.shape[-1] == 0:
            return vector
        if namespace(self, vector) is np:
            return stretched(vector)
        return when((self.stretch != 1).any(), stretched, vector)


Preconditioner = Dense | LowRank


def _times(matrix: Array, vectors: Array) -> Array:
    """`vectors @ matrix.T`, for which XLA would copy the matrix at every step."""
    return matrix @ vectors if vectors.ndim == 1 else vectors @ matrix.T


def diagonal_scale(draws: Array, gradients: Array, previous: Array) -> Array:
    """(var x / var g)^¼ for each coordinate, within a factor of 100 of `previous`."""
    spread, pull = np.sqrt((draws**2).mean(0)), np.sqrt((gradients**2).mean(0))
    # Where the gradient is constant, as between two walls, the draws alone give the scale.
    scale = np.where(pull > 0, np.sqrt(spread / pull), spread)
    return np.where(scale > 0, scale, previous).clip(previous / 100, previous * 100)


def _fisher_scales(
    draws: Array, gradients: Array, effective: Array, caution: float = 0.5
) -> tuple[Array, Array]:
    of_draws, of_gradients = (rows.T @ rows / len(rows) for rows in (draws, gradients))
    return fisher_scales(of_draws, of_gradients, min(effective, len(draws)), caution)


def fisher_scales(
    of_draws: Array, of_gradients: Array, effective: Array, caution: float = 0.5
) -> tuple[Array, Array]:
    """The square roots of the eigenvalues of S, and its eigenvectors, from C_x and C_g."""
    xp, dimension = namespace(of_draws), len(of_draws)
    # Both covariances are shrunk to the identity, so unexplored directions stay as they are.
    ridge = caution * dimension / (effective + dimension) * xp.eye(dimension)
    of_draws, of_gradients = of_draws + ridge, of_gradients + ridge
    values, axes = xp.linalg.eigh(of_gradients)
    roots = xp.sqrt(values.clip(ridge[0, 0]))
    inner, rotation = xp.linalg.eigh((axes * roots).T @ of_draws @ (axes * roots))
    factor = (axes / roots) @ rotation * inner.clip(ridge[0, 0] ** 2) ** 0.25
    axes, scales, _ = xp.linalg.svd(factor)
    return scales.clip(0.01, 100), axes


def _leading_directions(rows: Array, count: int) -> Array:
    return rows.T @ np.linalg.eigh(rows @ rows.T)[1][:, -count:]
