"""The regularised horseshoe of Piironen and Vehtari (2017), for many slopes of which few matter."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from numpyro.distributions import constraints

from langevin_ppl.errors import InputError

SITES = ("horseshoe scale", "horseshoe slab", "horseshoe local scales")
# The largest slopes, in units of eta for an SD of their column, are about a Student-t of this kind.
_SLAB_FREEDOM, _SLAB_SCALE = 4.0, 2.0


def _half_cauchy(scores: Any) -> Any:
    return jnp.sin(jnp.pi / 2 * ndtr(scores)) / jnp.sin(jnp.pi / 2 * ndtr(-scores))


class Horseshoe(dist.Distribution):
    """A joint prior of slopes, of which about `nonzero` are far from zero.

    It can be drawn from once it is `scaled`. It has no density without the scales in `SITES`.
    """

    support = constraints.real
    pytree_data_fields = ("errors", "slabs", "odds")

    def __init__(self, nonzero: float = 1.0) -> None:
        if not 0 < nonzero < math.inf:
            raise ValueError("nonzero must be positive")
        self.nonzero = nonzero
        self.errors = self.slabs = self.odds = np.zeros(0)
        super().__init__(validate_args=False)

    def scaled(self, spreads: np.ndarray, error: float, unit: float) -> "Horseshoe":
        """For columns of these SDs, where a standardised slope by itself has this `error`."""
        if self.nonzero >= len(spreads):
            raise InputError(
                f"Horseshoe(nonzero={self.nonzero:g}) is given for {len(spreads):,} slopes. Expect "
                "fewer of them to matter than there are, or give a Normal prior."
            )
        own = Horseshoe(self.nonzero)
        own.errors, own.slabs = error / spreads, _SLAB_SCALE * unit / spreads
        own.odds = np.array([self.nonzero / (len(spreads) - self.nonzero)])
        return own

    def sample_sds(self, sample: Any = numpyro.sample) -> Any:
        """The SDs of the slopes. The half-Cauchy scales are sampled as their Normal scores."""
        local = dist.Normal(np.zeros(len(self.errors))).to_event(1)
        slab = dist.InverseGamma(_SLAB_FREEDOM / 2, _SLAB_FREEDOM / 2)
        overall, squared, own = map(sample, SITES, (dist.Normal(), slab, local))
        shrunk = _half_cauchy(overall)[..., None] * _half_cauchy(own) * self.odds * self.errors
        return (shrunk**-2 + 1 / (squared[..., None] * jnp.square(self.slabs))) ** -0.5

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        keys = iter(jax.random.split(key, len(SITES) + 1))
        sds = self.sample_sds(lambda _, prior: prior.sample(next(keys), sample_shape))
        return sds * jax.random.normal(next(keys), sds.shape)
