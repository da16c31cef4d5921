"""How the commands that use JAX start: in float64, with JAX's compilation cache."""

import os
import tempfile
import warnings
from pathlib import Path

NO_CACHE_VARIABLE = "LANGEVIN_PPL_NO_CACHE"
CACHE_FOLDER_VARIABLE = "LANGEVIN_PPL_CACHE_DIR"
_CACHE_BYTES = 100_000_000


def _cache_folder() -> Path | None:
    """A writable folder for compiled programs, or None to go without."""
    import platformdirs

    if os.environ.get(NO_CACHE_VARIABLE, "") not in ("", "0"):
        return None
    try:
        root = os.environ.get(CACHE_FOLDER_VARIABLE) or platformdirs.user_cache_dir("langevin-ppl")
        folder = Path(root) / "jax"
        # Whoever can write here chooses the code that we run, so the folder is private.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        # JAX cannot limit a cache while any entry lacks the time of its last use.
        names = set(os.listdir(folder))
        for name in names:
            if name.endswith("-cache") and name.removesuffix("cache") + "atime" not in names:
                (folder / name).unlink(missing_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder


def start_jax() -> None:
    """Turn on float64 and the compilation cache. Call it before any JAX computation."""
    import jax

    jax.config.update("jax_enable_x64", True)
    if jax.config.values["jax_compilation_cache_dir"] or (folder := _cache_folder()) is None:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
    # JAX compiles afresh when an entry cannot be read or written, which is all a user needs.
    warnings.filterwarnings(
        "ignore", message="Error (reading|writing) persistent compilation cache"
    )
