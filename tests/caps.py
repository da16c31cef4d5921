"""The system's own caps on file size, memory and time, for tests of what happens at them."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import jax
import pytest

import langevin_ppl

MEMORY = 6 * 10**9
_CPU_SECONDS = 120
_CAPPED_COMMAND = """
import resource, sys
for name, cap in {caps}.items():
    resource.setrlimit(getattr(resource, name), (cap, cap))
from langevin_ppl.cli import main
main()
"""


@contextmanager
def files_capped_at(size):
    """As under `ulimit -f`: a write past `size` bytes fails, as on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Python and JAX would leave truncated entries in their caches.
    threshold = "jax_persistent_cache_min_compile_time_secs"
    seconds = jax.config.values[threshold]
    with mock.patch.object(sys, "dont_write_bytecode", True):
        jax.config.update(threshold, 1e9)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
            jax.config.update(threshold, seconds)


def run_capped(*words, file_size=None, stdout=subprocess.PIPE):
    """Run a command in a process of its own, which the system ends if it works too long."""
    pytest.importorskip("resource")
    caps = {"RLIMIT_DATA": MEMORY, "RLIMIT_CPU": _CPU_SECONDS}
    if file_size is not None:
        caps["RLIMIT_FSIZE"] = file_size
    root = str(Path(langevin_ppl.__file__).parents[1])
    return subprocess.run(
        [sys.executable, "-c", _CAPPED_COMMAND.format(caps=caps), *map(str, words)],
        env=os.environ | {"PYTHONPATH": root, "PYTHONDONTWRITEBYTECODE": "1"},
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )
