"""`save` and `load`.

To store a new kind of result, name it in `netcdf.KINDS` and give that module two functions:

    def to_stored(result) -> Stored
    def from_stored(stored: Stored) -> result

If it stores rows of data, it says so in `Stored.has_rows`, and has `without_rows(result)` too.

`Stored.record` takes arrays and data frames as well as JSON values. A result that holds a
`Posterior` starts from `posterior.to_stored` and adds its own keys to the record. Older
records are brought up to date in `migrations`.
"""

import os
from importlib import import_module
from typing import Any

from langevin_ppl.errors import InputError, LangevinError
from langevin_ppl.storage import netcdf
from langevin_ppl.storage.netcdf import KINDS


def save(result: Any, path: str | os.PathLike[str], *, rows: bool = True) -> None:
    """Write a result to a NetCDF file. An existing file is replaced whole or not at all.

    Args:
        result: A `Posterior`, `RegressionFit`, `Diagnosis`, `PointEstimate`, `Comparison` or
            `SVMFit`, or a fitted `DualSVC`, alone or after scalers in a `Pipeline`.
        path: The file, by convention ending in `.nc`. One that holds rows of data is made
            readable by its owner alone.
        rows: False leaves out a regression's fitted rows. It still predicts new ones.
    """
    kind = next((each.__name__ for each in type(result).__mro__ if each.__name__ in KINDS), None)
    if kind is None:
        raise InputError(
            f"A {type(result).__name__} cannot be saved. Give one of {', '.join(KINDS)}, then "
            "the path. To save other draws, save diagnose(draws)."
        )
    module = import_module(KINDS[kind], __package__)
    if not rows and hasattr(module, "without_rows"):
        result = module.without_rows(result)
    netcdf.write(kind, module.to_stored(result), path)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. No code from the file is run, so a `Posterior` has no model."""
    kind, stored = netcdf.read(path)
    if kind is None:
        raise InputError(
            f"{str(path)!r} is NetCDF, but not as save() wrote it. Open it with "
            "arviz.from_netcdf, and pass that to diagnose()."
        )
    return restore(kind, stored, path)


def restore(kind: str, stored: netcdf.Stored, path: str | os.PathLike[str]) -> Any:
    """The result that was read from `path`."""
    try:
        return import_module(KINDS[kind], __package__).from_stored(stored)
    except LangevinError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise netcdf.damaged(path, error) from error
