"""Draws from any file: a saved result, ArviZ's NetCDF, CmdStan's CSV, or a plain table."""

import io
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from langevin_ppl.diagnostics import diagnose_arrays
from langevin_ppl.diagnostics.diagnosis import chosen_sites
from langevin_ppl.diagnostics.frames import from_frame
from langevin_ppl.errors import InputError
from langevin_ppl.inference.diagnosing import diagnose, existing_diagnosis
from langevin_ppl.storage import netcdf
from langevin_ppl.storage.cmdstan import Chains, after_parameters, is_cmdstan, read_cmdstan
from langevin_ppl.storage.results import restore
from langevin_ppl.tables import read_table
from langevin_ppl.tables.options import ReadOptions

_SIMULATED = (
    "These draws are from Stan's fixed_param sampler, which holds any parameters at their initial "
    "values. They are simulations given those values, not draws from a posterior."
)


def _read_chains(path: Path, options: ReadOptions) -> Chains:
    content = sys.stdin.buffer.read() if str(path) == "-" else path.expanduser().read_bytes()
    try:
        if is_cmdstan(content):
            return read_cmdstan(content.decode("utf-8-sig", errors="replace"))
        return Chains(*from_frame(read_table(io.BytesIO(content), **vars(options))))
    except InputError as error:
        raise InputError(f"Cannot read draws from {str(path)!r}. {error}") from error


def _joined(paths: Sequence[Path], parts: Sequence[Chains]) -> dict[str, np.ndarray]:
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
    chosen, simulated = chosen_sites(samples, var_names or None), parts[0].simulated
    if any(part.simulated != simulated for part in parts):
        raise InputError("Only some of the files are from fixed_param. Give the chains of one run.")
    if simulated and all((draws == draws[:, :1]).all() for draws in chosen.values()):
        raise InputError(
            "The files are from Stan's fixed_param sampler, and nothing in them varies. To sample "
            "the parameters, run it with algorithm=hmc."
        )
    diagnosis = diagnose_arrays(
        chosen,
        deterministic=after_parameters(samples, parts[0].dimension),
        diverging=np.concatenate(flags) if flags else None,
    )
    return replace(diagnosis, notes=(_SIMULATED, *diagnosis.notes)) if simulated else diagnosis
