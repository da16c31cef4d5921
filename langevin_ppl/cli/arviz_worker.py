"""ArviZ's array statistics from a second process, which loads them while this one loads JAX.

Loading them is a third of a short command. A thread would not help, since imports hold the
interpreter's lock. The worker runs this file by its path, so the file needs nothing of ours.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

# -P keeps this folder off the path, where its modules would shadow others.
_COMMAND = [sys.executable, "-P", __file__]


class ArvizWorker:
    """Stands in for `arviz_stats.base.array_stats`. After any fault, this process takes over."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Any = None
        with suppress(OSError):
            self._process = subprocess.Popen(
                _COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                # Idle BLAS threads spin, and would take the core that the command needs.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, name)

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if self._process is not None:
                try:
                    _send((name, args, kwargs), self._process.stdin)
                    return pickle.load(self._process.stdout)
                except BaseException as error:
                    # After Ctrl-C too, or an unread answer would be taken for the next one.
                    self.close()
                    if not isinstance(error, Exception):
                        raise
        return _compute(name, args, kwargs)

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()


def _send(message: Any, stream: Any) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _compute(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from arviz_stats.base import array_stats

    return getattr(array_stats, name)(*args, **kwargs)


def _serve() -> None:
    """Answer until standard input closes, as it does however the command ends."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    # arviz-stats loads its array layer alone where these are missing.
    sys.modules.update(dict.fromkeys(["xarray", "arviz_base", "xarray_einstats"]))  # type: ignore[arg-type]
    gc.disable()
    import arviz_stats.base  # noqa: F401

    gc.freeze()
    gc.enable()
    while True:
        _send(_compute(*pickle.load(sys.stdin.buffer)), answers)


if __name__ == "__main__":
    _serve()
