"""Draws from any file: a saved result, ArviZ's NetCDF, CmdStan's CSV, or a plain table."""

import io
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from langevin_ppl.diagnostics import diagnose_arrays
from langevin_ppl.diagnostics.diagnosis import chosen_sites
from langevin_ppl.diagnostics.frames import from_frame
from langevin_ppl.errors import InputError
from langevin_ppl.inference.diagnosing import diagnose, existing_diagnosis
from langevin_ppl.storage import netcdf
from langevin_ppl.storage.results import restore
from langevin_ppl.tables import read_table
from langevin_ppl.tables.options import ReadOptions

_STAN_HEADER = re.compile(rb"^#.*\n(?:\s*\n)*lp__,", re.MULTILINE)
_STAN_METRIC = re.compile(r"^#.*inverse mass matrix.*\n#(.*)", re.MULTILINE)


@dataclass(frozen=True)
class _Chains:
    """The draws of one file. CmdStan also tells the number of unconstrained parameters."""

    samples: dict[str, np.ndarray]
    diverging: np.ndarray | None
    dimension: int | None = None


def _stan_setting(text: str, name: str) -> str | None:
    found = re.search(rf"^#\s*{name}\s*=\s*(\S+)", text, re.MULTILINE)
    return found and found[1]


def _read_cmdstan(text: str) -> _Chains:
    if (method := _stan_setting(text, "method")) not in (None, "sample"):
        raise InputError(f"It is from Stan's {method} method, not MCMC. Give the output of sample.")
    try:
        # Every column must be there: a run that was cut short ends in the middle of a row.
        frame = pd.read_csv(io.StringIO(text), comment="#", na_filter=False, low_memory=False)
    except ValueError as error:
        raise InputError(f"{str(error).strip()}. Give the file as CmdStan wrote it.") from error
    if _stan_setting(text, "save_warmup") in ("1", "true"):
        warmup = _stan_setting(text, "num_warmup") or _stan_setting(text, "warmup") or "0"
        frame = frame.iloc[-(-int(warmup) // int(_stan_setting(text, "thin") or 1)) :]
    metric = _STAN_METRIC.search(text)
    return _Chains(*from_frame(frame), dimension=metric and metric[1].count(",") + 1)


def _read_chains(path: Path, options: ReadOptions) -> _Chains:
    content = sys.stdin.buffer.read() if str(path) == "-" else path.expanduser().read_bytes()
    try:
        if _STAN_HEADER.search(content[:65536]):
            return _read_cmdstan(content.decode("utf-8-sig", errors="replace"))
        return _Chains(*from_frame(read_table(io.BytesIO(content), **vars(options))))
    except InputError as error:
        raise InputError(f"Cannot read draws from {str(path)!r}. {error}") from error


def _joined(paths: Sequence[Path], parts: Sequence[_Chains]) -> dict[str, np.ndarray]:
    first = parts[0].samples
    for path, part in zip(paths, parts, strict=True):
        for site in sorted({*first, *part.samples}):
            shapes = [
                each[site].shape[1:] if site in each else None for each in (first, part.samples)
            ]
            if shapes[0] != shapes[1]:
                raise InputError(
                    f"The draws of {site!r} have the shape {shapes[0]} in {str(paths[0])!r} but "
                    f"{shapes[1]} in {str(path)!r}. Give finished chains of one run."
                )
    return {site: np.concatenate([part.samples[site] for part in parts]) for site in first}


def _after_parameters(samples: dict[str, np.ndarray], dimension: int | None) -> list[str]:
    """CmdStan writes the parameters first, then the quantities computed from them."""
    starts = np.cumsum([0, *(draws[0, 0].size for draws in samples.values())])
    return [
        site for site, at in zip(samples, starts, strict=False) if dimension and at >= dimension
    ]


def _read_netcdf(path: Path, var_names: Sequence[str] | None) -> Any:
    kind, stored = netcdf.read(path, foreign=("posterior", "sample_stats"))
    if kind is None:
        return diagnose(xr.DataTree.from_dict(stored.groups), var_names=var_names)
    result = restore(kind, stored, path)
    if existing_diagnosis(result) is None:
        raise InputError(f"{str(path)!r} holds a {kind}, which has no draws. Open it with load().")
    return result if var_names is None else diagnose(result, var_names=var_names)


def read_draws(paths: Sequence[Path], var_names: Sequence[str] | None, options: ReadOptions) -> Any:
    """The saved result in a file, or else the `Diagnosis` of the draws in the files."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A file is named twice, which would fake agreement. Name each once.")
    if any(path.expanduser().is_file() and netcdf.is_netcdf(path) for path in paths):
        if len(paths) > 1:
            raise InputError("A NetCDF file holds a whole run. Diagnose one at a time.")
        return _read_netcdf(paths[0], var_names)
    parts = [_read_chains(path, options) for path in paths]
    samples = _joined(paths, parts)
    flags = [part.diverging for part in parts if part.diverging is not None]
    return diagnose_arrays(
        chosen_sites(samples, var_names or None),
        deterministic=_after_parameters(samples, parts[0].dimension),
        diverging=np.concatenate(flags) if flags else None,
    )
