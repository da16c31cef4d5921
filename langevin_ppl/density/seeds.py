"""A seed as NumPyro's users give it: an integer or a JAX key."""

from typing import Any

import jax
import numpy as np

from langevin_ppl._compat.numpyro_internals import is_prng_key
from langevin_ppl.errors import InputError, require_count


def require_seed(seed: Any) -> int:
    """The integer that stands for `seed`. `jax.random.key(n)` and `PRNGKey(n)` both give n."""
    if isinstance(seed, jax.Array | np.ndarray) and is_prng_key(seed):
        words = np.asarray(jax.random.key_data(seed))
        return int.from_bytes(words.astype(">u4").tobytes(), "big")
    try:
        return require_count("seed", seed, 0)
    except InputError:
        raise InputError(
            f"seed={seed!r} cannot be used. Give an integer of 0 or more, or one JAX key."
        ) from None


def key_of(seed: int) -> jax.Array:
    """The JAX key of a seed of any size. It is `jax.random.key(seed)` for a small one."""
    key = jax.random.key(seed % 2**32)
    while seed := seed >> 32:
        key = jax.random.fold_in(key, seed % 2**32)
    return key
