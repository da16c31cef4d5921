"""How the commands that use JAX start: float64, programs kept between runs, and both cores."""

import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

from langevin_ppl.cli.arviz_worker import ArvizWorker

NO_CACHE_VARIABLE = "LANGEVIN_PPL_NO_CACHE"
CACHE_FOLDER_VARIABLE = "LANGEVIN_PPL_CACHE_DIR"


def _cache_folder(name: str) -> Path | None:
    """A writable folder for compiled programs, or None to go without."""
    import platformdirs

    if os.environ.get(NO_CACHE_VARIABLE, "") not in ("", "0"):
        return None
    try:
        root = os.environ.get(CACHE_FOLDER_VARIABLE) or platformdirs.user_cache_dir("langevin-ppl")
        folder = Path(root) / name
        # Whoever can write here chooses the code that we run, so the folder is private.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return None
    return folder


@contextmanager
def arviz_on_second_core() -> Iterator[None]:
    """For a command that samples. Enter it before the slow imports, which it runs beside."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if "arviz_stats" in sys.modules or cores == 1:
        yield
        return
    with closing(ArvizWorker()) as worker:
        from langevin_ppl.diagnostics.adapter import statistics_from

        with statistics_from(worker):
            yield


def kept_programs() -> AbstractContextManager[None]:
    """After `start_jax`, for the package's own models: a second run loads its programs."""
    import jax

    from langevin_ppl.density.compiling import programs_kept_in

    one_processor = [device.platform for device in jax.devices()] == ["cpu"]
    folder = _cache_folder("programs") if one_processor else None
    return nullcontext() if folder is None else programs_kept_in(folder)


def start_jax() -> None:
    """Turn on float64 and the compilation cache. Call it before any JAX computation."""
    import jax

    jax.config.update("jax_enable_x64", True)
    if jax.config.values["jax_compilation_cache_dir"] or (folder := _cache_folder("jax")) is None:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
    # JAX compiles afresh when an entry cannot be read or written, which is all a user needs.
    warnings.filterwarnings(
        "ignore", message="Error (reading|writing) persistent compilation cache"
    )
