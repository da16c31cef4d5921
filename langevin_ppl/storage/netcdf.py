"""The file itself: ArviZ's groups, a format version, and a record of everything else."""

import io
import json
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from langevin_ppl import __version__
from langevin_ppl.errors import InputError
from langevin_ppl.files import replacing
from langevin_ppl.records import pack, unpack
from langevin_ppl.storage.migrations import FORMAT_VERSION, upgraded

# The kind in a file only ever selects one of these modules, so loading runs no code from the file.
KINDS = {
    "Posterior": ".posterior",
    "Diagnosis": ".posterior",
    "PointEstimate": ".estimate",
    "Comparison": ".comparison",
    "RegressionFit": ".regression",
    "SVMFit": ".svm",
    "DualSVC": ".svm",
    "Pipeline": ".svm",
}
_ARRAYS_GROUP = "langevin_ppl"
_CHECKSUMS = "langevin_ppl_checksums"
_CHECKED_ATTRIBUTES = ("langevin_ppl_version", "langevin_ppl_kind", "langevin_ppl_record")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@dataclass
class Stored:
    """A result as plain data.

    Attributes:
        record: Nested dictionaries, lists and tuples of JSON values, arrays and pandas objects.
        groups: Datasets for ArviZ to see, such as `posterior`.
        has_rows: Whether it holds rows of the user's data.
    """

    record: dict[str, Any]
    groups: dict[str, xr.Dataset] = field(default_factory=dict)
    has_rows: bool = False


def _crc32(parts: Iterable[str | np.ndarray]) -> str:
    checksum = 0
    for part in parts:
        content = part.encode() if isinstance(part, str) else part.tobytes()
        checksum = zlib.crc32(content, checksum)
    return f"{checksum:08x}"


def _fingerprint(groups: dict[str, xr.Dataset]) -> str:
    """A checksum of the draws, which tells whether another program has since rewritten them."""
    draws = groups.get("posterior", xr.Dataset())
    return _crc32(
        part
        for name in sorted(draws, key=str)
        for part in (f"{name}{draws[name].shape}", draws[name].to_numpy())
    )


def _content(group: xr.Dataset) -> Iterator[str | np.ndarray]:
    """All that `load` takes from a group. Another program may relabel the other axes."""
    for name in sorted(group, key=str):
        variable = group.variables[name]
        axes = [axis if axis in ("chain", "draw") else "" for axis in variable.dims]
        marks = [str(variable.attrs.get(key, "")) for key in ("site", "deterministic")]
        yield json.dumps([name, variable.shape, variable.dtype.name, axes, marks])
        yield variable.to_numpy()


def _checksums(attributes: dict[Any, Any], groups: dict[str, xr.Dataset]) -> dict[str, str]:
    """One for the root's attributes and one a group, so that others may add groups of their own."""
    root = _crc32(attributes[name] for name in _CHECKED_ATTRIBUTES)
    return {"/": root} | {name: _crc32(_content(group)) for name, group in groups.items()}


def write(kind: str, stored: Stored, path: str | os.PathLike[str]) -> None:
    """Replace `path` with a file that holds `stored`."""
    record, arrays = pack(stored.record)
    variables = {
        name: ([f"axis_{axis}_of_{size}" for axis, size in enumerate(array.shape)], array)
        for name, array in arrays.items()
    }
    groups = {**stored.groups, _ARRAYS_GROUP: xr.Dataset(variables)}
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {
        "langevin_ppl_format": FORMAT_VERSION,
        "langevin_ppl_version": __version__,
        "langevin_ppl_kind": kind,
        "langevin_ppl_draws_crc32": _fingerprint(groups),
        "langevin_ppl_record": json.dumps(record),
    }
    tree.attrs[_CHECKSUMS] = json.dumps(_checksums(tree.attrs, groups))
    # HDF5's own checksum tells a damaged array from one that another program rewrote.
    encoding = {
        f"/{group}": {
            name: {"fletcher32": True} for name, x in data.variables.items() if x.ndim and x.size
        }
        for group, data in groups.items()
    }
    with replacing(path, private=stored.has_rows) as scratch:
        # HDF5 crashes the process after a failed write, so it only ever writes to memory.
        content = io.BytesIO()
        tree.to_netcdf(content, engine="h5netcdf", encoding=encoding)
        scratch.write_bytes(content.getvalue())


def damaged(path: str | os.PathLike[str], cause: BaseException) -> InputError:
    """The error for a file that is not whole."""
    return InputError(
        f"{str(path)!r} is truncated or damaged ({type(cause).__name__}: {cause}). "
        "Copy it again, or save the result anew."
    )


def is_netcdf(path: str | os.PathLike[str]) -> bool:
    """Whether a file begins as NetCDF-4 does, which is the kind that ArviZ writes."""
    try:
        with Path(path).expanduser().open("rb") as file:
            start = file.read(len(_HDF5_SIGNATURE))
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from error
    return len(start) > 1 and _HDF5_SIGNATURE.startswith(start)


def read(
    path: str | os.PathLike[str], *, foreign: tuple[str, ...] = ()
) -> tuple[str | None, Stored]:
    """The kind and content of a file. Of another program's file: None, and its `foreign` groups."""
    if not is_netcdf(path):
        raise InputError(
            f"{str(path)!r} is empty or not a NetCDF-4 file. Give one that save() or ArviZ wrote."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # An absolute path can never be taken for a URL.
            return _read(Path(path).expanduser().resolve(), foreign)
    except (InputError, MemoryError):
        raise
    # HDF5 reports damage as any of half a dozen exception types.
    except Exception as error:
        raise damaged(path, error) from error


def _read(path: Path, foreign: tuple[str, ...]) -> tuple[str | None, Stored]:
    # On a damaged root h5netcdf fails half built, and prints a traceback when it is collected.
    with h5py.File(path, "r") as file:
        dict(file.attrs)
    opened = xr.open_groups(path, engine="h5netcdf", decode_times=False, decode_timedelta=False)
    try:
        attributes = opened["/"].attrs
        _require_known_format(path, attributes)
        groups = {name[1:]: data for name, data in opened.items() if name != "/"}
        if "langevin_ppl_format" in attributes and _ARRAYS_GROUP in groups:
            groups = {name: data.load() for name, data in groups.items()}
            # The stored verdict says nothing of draws that were cut or changed afterwards.
            if _has_own_draws(path, attributes, groups):
                packed = json.loads(attributes["langevin_ppl_record"])
                record = unpack(packed, groups.pop(_ARRAYS_GROUP))
                stored = Stored(upgraded(record, int(attributes["langevin_ppl_format"])), groups)
                return str(attributes["langevin_ppl_kind"]), stored
        groups = groups or {"posterior": opened["/"]}
        return None, Stored({}, {name: groups[name].load() for name in foreign if name in groups})
    finally:
        for data in opened.values():
            data.close()


def _has_own_draws(path: Path, attributes: dict[Any, Any], groups: dict[str, xr.Dataset]) -> bool:
    """Whether the draws are as they were saved. If they are, all the rest must be too."""
    same_draws = attributes["langevin_ppl_draws_crc32"] == _fingerprint(groups)
    if _CHECKSUMS not in attributes:  # Early files have a checksum of the draws alone.
        return same_draws
    found, saved = _checksums(attributes, groups), json.loads(attributes[_CHECKSUMS])
    changed = [name for name, checksum in saved.items() if found.get(name) != checksum]
    if not same_draws and "posterior" in changed:
        return False
    if changed or not same_draws:
        part = "record" if changed[:1] in ([], ["/"]) else f"group {changed[0]!r}"
        raise InputError(
            f"{str(path)!r} is damaged or was edited: its {part} does not match its checksum. "
            "Copy it again, or save the result anew."
        )
    return True


def _require_known_format(path: Path, attributes: dict[Any, Any]) -> None:
    if (version := int(attributes.get("langevin_ppl_format", 0))) > FORMAT_VERSION:
        raise InputError(
            f"{str(path)!r} has format {version}, from a newer langevin-ppl "
            f"({attributes.get('langevin_ppl_version')}). This one reads up to format "
            f"{FORMAT_VERSION}: upgrade langevin-ppl."
        )
    if version and (kind := attributes["langevin_ppl_kind"]) not in KINDS:
        raise InputError(
            f"{str(path)!r} holds a {kind!r}, so it is damaged or from a newer release. "
            "Upgrade langevin-ppl, or copy the file again."
        )
