"""Draws by site, to and from the xarray datasets that ArviZ works on."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from langevin_ppl.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

_SAMPLE_AXES = ("chain", "draw")
# NetCDF reads a slash as a group, and cannot hold control characters or lone surrogates.
_FORBIDDEN = re.compile(r"[/\x00-\x1f\x7f\ud800-\udfff]")


def free_name(wanted: str, taken: set[str]) -> str:
    name = _FORBIDDEN.sub(".", wanted).strip()
    while name in taken or not name.strip("."):
        name += "_"
    taken.add(name)
    return name


def to_dataset(
    arrays: Mapping[str, np.ndarray],
    *,
    deterministic: Collection[str] = (),
    leading: tuple[str, ...] = _SAMPLE_AXES,
    dims: Mapping[str, Sequence[str | None]] | None = None,
) -> "xr.Dataset":
    """A dataset with ArviZ's names for the axes that `dims` does not name.

    A renamed site keeps its own name in `site`.
    """
    import xarray as xr

    taken = set(_SAMPLE_AXES)
    names = {site: free_name(site, taken) for site in arrays}
    variables = {}
    sizes: dict[str, int] = {}
    coordinates: dict[str, np.ndarray] = {}
    for site, name in names.items():
        values = np.asarray(arrays[site])
        own: list[str] = []
        wanted = dict(enumerate((dims or {}).get(site, ())))
        for i, size in enumerate(values.shape[len(leading) :]):
            axis = wanted.get(i)
            # A plate may share its name with a site, or with a plate of another size.
            if axis and axis not in (*taken, *own) and sizes.setdefault(axis, size) == size:
                own.append(_FORBIDDEN.sub(".", axis))
            else:
                own.append(free_name(f"{name}_dim_{i}", taken))
        attributes: dict[str, str | int] = {} if name == site else {"site": json.dumps(site)}
        if site in deterministic:
            attributes["deterministic"] = 1
        variables[name] = ((*leading, *own), values, attributes)
        coordinates.update(zip((*leading, *own), map(np.arange, values.shape), strict=True))
    return xr.Dataset(variables, coordinates, {"inference_library": "langevin_ppl"})


def _site_name(name: object, variable: "xr.DataArray") -> str:
    try:
        return str(json.loads(variable.attrs["site"]))
    except (KeyError, TypeError, ValueError):
        return str(name)


def from_dataset(dataset: "xr.Dataset") -> dict[str, np.ndarray]:
    """Site name to `[chain, draw, ...]`, for each variable that has draws."""
    if "draw" not in dataset.dims:
        raise InputError(
            f"The data have the dimensions {list(dataset.dims)}. Draws need 'chain' and 'draw': "
            "rename them, or unstack a combined 'sample' dimension."
        )
    return {
        _site_name(name, variable): np.asarray(
            (variable if "chain" in variable.dims else variable.expand_dims("chain")).transpose(
                *_SAMPLE_AXES, ...
            )
        )
        for name, variable in dataset.data_vars.items()
        if "draw" in variable.dims
    }


def deterministic_sites(dataset: "xr.Dataset") -> list[str]:
    """The sites that `to_dataset` marked as deterministic."""
    variables = dataset.data_vars.items()
    return [_site_name(name, each) for name, each in variables if "deterministic" in each.attrs]
