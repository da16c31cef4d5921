"""Refuse a request that cannot fit in memory, before any of it is allocated."""

import os
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from langevin_ppl.errors import InputError

# Where the system does not tell, as on Windows.
_ASSUMED_MEMORY = 10**12
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_UNITS = ("bytes", "kB", "MB", "GB", "TB", "PB")


def memory_limit() -> int:
    """The bytes that this process may use: the least of machine, container and `ulimit`."""
    limits: list[int] = []
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    with suppress(ImportError):
        import resource

        limits += (resource.getrlimit(x)[0] for x in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit > 0), default=_ASSUMED_MEMORY)


def size_text(num_bytes: int) -> str:
    """Such as "1.5 GB"."""
    size = Decimal(num_bytes)  # A user's count may be beyond a float.
    power = min(size.adjusted() // 3, len(_UNITS) - 1)
    size = size.scaleb(-3 * power)
    pattern = ".1f" if size < 10 else ",.0f" if size < 10**6 else ".1e"
    return f"{size:{pattern}} {_UNITS[power]}"


def require_memory(num_bytes: int, request: str, remedy: str) -> None:
    """Raise an `InputError` if `request`, a phrase with the user's numbers, needs too much."""
    if num_bytes > (limit := memory_limit()):
        raise InputError(
            f"{request} would need about {size_text(num_bytes)} of memory, and the limit here is "
            f"{size_text(limit)}. {remedy}"
        )
