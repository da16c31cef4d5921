"""The default prior where log odds are large: Zellner and Siow's joint Cauchy, with a soft end.

Near separation the data fix the coefficients' direction, and hardly their length. A Normal of any
one scale then sets that length too surely, and a power law does not. Under separation itself a
plain Cauchy would leave the posterior no mean, so far out it falls as a Normal does.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# Where the Normal's fall sets in, in units of the Cauchy's scale.
REACH = 20.0


def log_density(squared_length: Any, dimension: Any) -> Any:
    """Up to a constant."""
    return -(dimension + 1) / 2 * jnp.log1p(squared_length) - squared_length / REACH**2 / 2


def lengths(key: Any, dimension: int, shape: tuple[int, ...]) -> Any:
    """Draws of the distance from the centre, by inverting its distribution function."""
    grid = np.geomspace(1e-5, REACH * (8 + dimension**0.5), 20_000)
    shares = jnp.cumsum(jax.nn.softmax(log_density(grid**2, dimension) + dimension * np.log(grid)))
    return jnp.interp(jax.random.uniform(key, shape), shares, grid)
