import os

import jax
import pytest

# Commands run in this process must not turn on the user's compilation cache.
os.environ.setdefault("LANGEVIN_PPL_NO_CACHE", "1")


@pytest.fixture(autouse=True)
def _restore_precision():
    """Commands switch the whole process to float64."""
    before = jax.config.jax_enable_x64
    yield
    if jax.config.jax_enable_x64 != before:
        jax.config.update("jax_enable_x64", before)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
