"""Writing a file so that a reader sees the old one or the new one, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from langevin_ppl.errors import InputError


def require_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a destination that cannot be written, so that callers can ask before long work."""
    destination = Path(path).expanduser()
    folder = destination.parent
    if destination.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: it is a folder. Give a file name.")
    if destination.exists() and not destination.is_file():
        raise InputError(f"Cannot write {str(path)!r}: it is not a regular file. Name a file.")
    if not folder.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: no folder {str(folder)!r}. Create it first.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {str(path)!r}: its folder is read-only. Choose another.")
    return destination


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block ends without an error."""
    destination = require_writable(path).resolve()
    scratch = destination.with_name(f".{uuid.uuid4().hex}{destination.suffix}")
    try:
        yield scratch
        os.replace(scratch, destination)
    finally:
        scratch.unlink(missing_ok=True)
