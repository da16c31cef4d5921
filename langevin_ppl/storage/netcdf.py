"""The file itself: ArviZ's groups, a format version, and a record of everything else."""

import json
import os
import warnings
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xarray as xr

from langevin_ppl import __version__
from langevin_ppl.errors import InputError
from langevin_ppl.files import replacing
from langevin_ppl.records import pack, unpack

FORMAT_VERSION = 1
_ARRAYS_GROUP = "langevin_ppl"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@dataclass
class Stored:
    """A result as plain data.

    Attributes:
        record: Nested dictionaries, lists and tuples of JSON values, arrays and pandas objects.
        groups: Datasets for ArviZ to see, such as `posterior`.
    """

    record: dict[str, Any]
    groups: dict[str, xr.Dataset] = field(default_factory=dict)


def _fingerprint(groups: dict[str, xr.Dataset]) -> str:
    """A checksum of the draws, which tells whether another program has since rewritten them."""
    draws, checksum = groups.get("posterior", xr.Dataset()), 0
    for name in sorted(draws, key=str):
        values = draws[name].to_numpy()
        checksum = zlib.crc32(
            values.tobytes(), zlib.crc32(f"{name}{values.shape}".encode(), checksum)
        )
    return f"{checksum:08x}"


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
    # With a checksum, a damaged array is an error and not a wrong number.
    checksums = {
        f"/{group}": {name: {"fletcher32": True} for name, x in data.items() if x.ndim and x.size}
        for group, data in groups.items()
    }
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf", encoding=checksums)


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
    opened = xr.open_groups(path, engine="h5netcdf", decode_times=False, decode_timedelta=False)
    try:
        attributes = opened["/"].attrs
        _require_known_format(path, attributes)
        groups = {name[1:]: data for name, data in opened.items() if name != "/"}
        if "langevin_ppl_format" in attributes and _ARRAYS_GROUP in groups:
            groups = {name: data.load() for name, data in groups.items()}
            # The stored verdict says nothing of draws that were cut or changed afterwards.
            if attributes["langevin_ppl_draws_crc32"] == _fingerprint(groups):
                packed, arrays = (
                    json.loads(attributes["langevin_ppl_record"]),
                    groups.pop(_ARRAYS_GROUP),
                )
                return str(attributes["langevin_ppl_kind"]), Stored(unpack(packed, arrays), groups)
        groups = groups or {"posterior": opened["/"]}
        return None, Stored({}, {name: groups[name].load() for name in foreign if name in groups})
    finally:
        for data in opened.values():
            data.close()


def _require_known_format(path: Path, attributes: dict[Any, Any]) -> None:
    if (version := int(attributes.get("langevin_ppl_format", 0))) > FORMAT_VERSION:
        raise InputError(
            f"{str(path)!r} has format {version}, from a newer langevin-ppl "
            f"({attributes.get('langevin_ppl_version')}). This one reads up to format "
            f"{FORMAT_VERSION}: upgrade langevin-ppl."
        )
