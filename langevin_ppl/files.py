"""Writing a file so that a reader sees the old one or the new one, never a part."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from langevin_ppl.errors import WriteError

_ANY_WRITE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


@contextmanager
def naming_failures(name: str, remedy: str = "Make room, or write elsewhere.") -> Iterator[None]:
    """Raise the system's refusal of a write as a `WriteError` that says what was being written."""
    try:
        yield
    # A closed pipe only means that the reader has seen enough.
    except (WriteError, BrokenPipeError):
        raise
    except OSError as error:
        failure = WriteError(f"Cannot write {name}: {error.strerror or error}. {remedy}")
        failure.errno = error.errno
        raise failure from error


def require_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a destination that cannot be written, so that callers can ask before long work."""
    destination, name = Path(os.path.expanduser(path)), repr(str(path))
    with naming_failures(name, "Choose another path."):
        if obstacle := _obstacle(destination):
            raise WriteError(f"Cannot write {name}: {obstacle}")
    return destination


def _obstacle(destination: Path) -> str | None:
    try:
        mode = destination.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        pass
    else:
        if stat.S_ISDIR(mode):
            return "it is a folder. Give a file name."
        if not stat.S_ISREG(mode):
            return "it is not a regular file. Name a file."
        # The superuser may write anything, but a file without write bits was locked on purpose.
        if not (mode & _ANY_WRITE and os.access(destination, os.W_OK)):
            return "it is read-only. Make it writable, or choose another name."
    folder = (destination.resolve() if destination.is_symlink() else destination).parent
    if not folder.is_dir():
        return f"no folder {str(folder)!r}. Create it first."
    return None if os.access(folder, os.W_OK) else "its folder is read-only. Choose another."


@contextmanager
def replacing(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block ends without an error.

    A file that is replaced keeps its permissions, and a symbolic link is followed. A `private`
    file is its owner's alone, unless it replaces one that was shared with chosen people only.
    """
    destination = require_writable(path).resolve()
    scratch = destination.with_name(f".{uuid.uuid4().hex}{destination.suffix[:16]}")
    exists = destination.exists()
    remedy = "The old file is unchanged. " * exists + "Make room, or choose another place."
    with naming_failures(repr(str(path)), remedy):
        try:
            # What will be private must not be readable on the way.
            scratch.touch(0o600 if exists or private else 0o666, exist_ok=False)
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())  # Some file systems report a full disk only now.
            if destination.exists():
                _copy_permissions(destination, scratch, private)
            os.replace(scratch, destination)
        finally:
            with suppress(OSError):
                scratch.unlink()


def _copy_permissions(old: Path, new: Path, private: bool) -> None:
    """The owner, group, mode and access list, as far as this user and file system allow."""
    before = old.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, before.st_gid), (before.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    if private and before.st_mode & stat.S_IROTH:
        return
    with suppress(OSError):
        shutil.copystat(old, new)
        if new.stat().st_gid != before.st_gid:
            # The old group's rights must not pass to another group.
            new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)
    with suppress(OSError):
        os.utime(new)
