"""Normal group effects, in coordinates that whiten them given their covariance and the data.

The data count as a pseudo-observation of `precision` Q and `pull` r. For effects u = Λv, the
standardised v then have the precision I + ΛᵀQΛ = LLᵀ, and v = L⁻ᵀ(L⁻¹Λᵀr + z). Without data this
is the non-centred form, and with much of it the centred one. Any Q and r give the same posterior.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from numpyro.distributions import constraints, transforms

from langevin_ppl.regression.model.whitening import Image

# Up to this size a factorisation is written out, which over many levels is far faster than LAPACK.
_WRITTEN_OUT = 3
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def times(matrix: Any, vectors: Any) -> Any:
    """`[i, j]` or `[i, j, level]` times `[j, level]`."""
    if len(vectors) > _WRITTEN_OUT and matrix.ndim == 2:
        return matrix @ vectors
    return jnp.sum(matrix.reshape(*matrix.shape[:2], -1) * vectors, axis=1)


class _WrittenOut:
    """A lower triangular matrix for each level, as rows of entries."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows

    @classmethod
    def factor(cls, root: Any, precision: Any) -> "_WrittenOut":
        size = len(root)
        rows: list[list[Any]] = [[] for _ in range(size)]
        scaled = [times(root.T, precision[at]) for at in range(size)]
        for i, row in enumerate(rows):
            for j in range(i + 1):
                entry = float(i == j) + sum(root[k, i] * scaled[k][j] for k in range(i, size))
                entry -= sum(row[k] * rows[j][k] for k in range(j))
                row.append(jnp.sqrt(entry) if i == j else entry / rows[j][j])
        return cls(rows)

    def solve(self, vectors: Any, *, transposed: bool = False) -> Any:
        solved: dict[int, Any] = {}
        for i in range(len(self.rows))[:: -1 if transposed else 1]:
            known = sum(
                (self.rows[j][i] if transposed else self.rows[i][j]) * x for j, x in solved.items()
            )
            solved[i] = (vectors[i] - known) / self.rows[i][i]
        return jnp.stack([solved[i] for i in sorted(solved)])

    def times_transposed(self, vectors: Any) -> Any:
        size = len(self.rows)
        return jnp.stack(
            [sum(self.rows[j][i] * vectors[j] for j in range(i, size)) for i in range(size)]
        )

    def log_determinant(self) -> Any:
        return jnp.sum(jnp.log(math.prod(row[i] for i, row in enumerate(self.rows))))


class _Stacked:
    """The same as `[level, i, j]`."""

    def __init__(self, lower: Any) -> None:
        self.lower = lower

    @classmethod
    def factor(cls, root: Any, precision: Any) -> "_Stacked":
        matrix = np.eye(len(root)) + root.T @ jnp.moveaxis(precision, 2, 0) @ root
        return cls(jax.lax.linalg.cholesky(matrix, symmetrize_input=False))

    def solve(self, vectors: Any, *, transposed: bool = False) -> Any:
        options = {"left_side": True, "lower": True, "transpose_a": transposed}
        return jax.lax.linalg.triangular_solve(self.lower, vectors.T[..., None], **options)[
            ..., 0
        ].T

    def times_transposed(self, vectors: Any) -> Any:
        return jnp.einsum("lji,jl->il", self.lower, vectors)

    def log_determinant(self) -> Any:
        return jnp.sum(jnp.log(jnp.diagonal(self.lower, 0, 1, 2)))


class Conditional(transforms.Transform):
    """From z to the effects, both flattened from `[effect, level]`, the shape of `pull`."""

    domain = codomain = constraints.real_vector

    def __init__(self, root: Any, precision: Any, pull: Any) -> None:
        kind = _WrittenOut if len(root) <= _WRITTEN_OUT else _Stacked
        self.root, self.shape, self.lower = root, pull.shape, kind.factor(root, precision)
        self.centre = self.lower.solve(times(root.T, pull))

    def standardised(self, effects: Any) -> Any:
        effects = effects.reshape(self.shape)
        if len(self.root) <= _WRITTEN_OUT:
            return _WrittenOut(self.root).solve(effects)
        return solve_triangular(self.root, effects, lower=True)

    def log_root(self) -> Any:
        return self.shape[1] * jnp.sum(jnp.log(jnp.diagonal(self.root)))

    def integrated(self) -> tuple[Any, Any]:
        """The most likely effects, and what to add to their log likelihood for its integral over
        the prior. That is exact if the pseudo-observation is."""
        v = self.lower.solve(self.centre, transposed=True)
        return times(self.root, v).ravel(), -jnp.sum(v**2) / 2 - self.lower.log_determinant()

    def __call__(self, z: Any) -> Any:
        v = self.lower.solve(self.centre + z.reshape(self.shape), transposed=True)
        return times(self.root, v).ravel()

    def _inverse(self, effects: Any) -> Any:
        return (self.lower.times_transposed(self.standardised(effects)) - self.centre).ravel()

    def log_abs_det_jacobian(self, z: Any, effects: Any, intermediates: Any = None) -> Any:
        return self.log_root() - self.lower.log_determinant()

    def tree_flatten(self) -> Any:
        return (), ((), dict(vars(self)))


class EffectsPrior(dist.Distribution):
    """Normal(0, ΛΛᵀ) for each level, with the coordinates of `conditional`."""

    support: Any = None

    def __init__(self, conditional: Conditional) -> None:
        self.conditional, self.support = conditional, Image(constraints.real_vector, conditional)
        super().__init__(event_shape=(math.prod(conditional.shape),), validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        squares = jnp.sum(self.conditional.standardised(value) ** 2)
        return -squares / 2 - self.conditional.log_root() - value.size * LOG_ROOT_TWO_PI

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        noise = jax.random.normal(key, (*sample_shape, *self.conditional.shape))
        return (self.conditional.root @ noise).reshape(*sample_shape, -1)
