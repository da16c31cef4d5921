import ctypes
import gc
import os
from contextlib import suppress
from pathlib import Path

import jax
import jax.extend
import pytest
import scipy.linalg  # noqa: F401  (loads the BLAS that is limited below)
from threadpoolctl import threadpool_limits

# Commands run in this process must not turn on the user's compilation cache.
os.environ.setdefault("LANGEVIN_PPL_NO_CACHE", "1")

# Most of the suite's time is compilation, and no test is timed. Child processes inherit these.
_UNOPTIMISED = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    *["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11)),
]
os.environ.setdefault("XLA_FLAGS", " ".join(_UNOPTIMISED))
# Each holds about 3 MB.
_MOST_PROGRAMS = 150


def pytest_configure(config):
    """Many tests compile the same programs."""
    # JAX writes an entry in place, so workers that shared a folder could read half of one.
    worker = os.environ.get("PYTEST_XDIST_WORKER", "gw0")
    folder = Path(config.rootpath, ".pytest_cache", "jax", worker)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "PYTEST_XDIST_WORKER" in os.environ:
        # With a worker on each core, threads of BLAS only spin while they wait for each other.
        threadpool_limits(1, "blas")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports and traces make many lasting objects, and scanning them is a tenth of the time."""
    gc.set_threshold(50_000)
    try:
        return (yield)
    finally:
        gc.freeze()


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(items):
    """Of a sweep's slow cases, all but the first are `full`."""
    seen = set()
    for item in items:
        if item.get_closest_marker("sweep") and item.get_closest_marker("slow"):
            if item.function in seen:
                item.add_marker(pytest.mark.full)
            seen.add(item.function)


@pytest.fixture(autouse=True, scope="module")
def _forget_programs():
    """JAX keeps every program that it compiles. Those needed again come back from the disk."""
    yield
    if len(jax.extend.backend.get_backend().live_executables()) > _MOST_PROGRAMS:
        jax.clear_caches()
        gc.collect()
        with suppress(OSError):
            ctypes.CDLL("libc.so.6").malloc_trim(0)


@pytest.fixture(autouse=True)
def _restore_precision():
    """Commands switch the whole process to float64, also from a module's fixture."""
    yield
    if jax.config.jax_enable_x64:
        jax.config.update("jax_enable_x64", False)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
