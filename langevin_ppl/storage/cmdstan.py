"""CmdStan's CSV files: which method wrote one, and which of its columns are parameters."""

import io
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.frames import from_frame, not_from_mcmc
from langevin_ppl.errors import InputError

_SIGNATURE = re.compile(
    rb"^#.*\n(?:\s*\n)*lp__,|^(?:\xef\xbb\xbf)?#\s*stan_version_major\s*=", re.MULTILINE
)
_METHODS = ("pathfinder", "laplace", "variational", "optimize", "generate_quantities", "log_prob")
_METRIC = re.compile(r"^#.*inverse mass matrix.*\n#(.*)", re.MULTILINE)
# CmdStan has written six digits by default.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Chains:
    """The draws of one file, with what CmdStan tells of them.

    Attributes:
        dimension: The number of unconstrained parameters that were sampled, if it is known.
        simulated: Whether they are from `fixed_param`, which moves no parameter.
    """

    samples: dict[str, np.ndarray]
    diverging: np.ndarray | None
    dimension: int | None = None
    simulated: bool = False


def is_cmdstan(content: bytes) -> bool:
    start = content[:65536]
    method = re.search(rb"^#\s*method\s*=\s*(\w+)", start, re.MULTILINE)
    return bool(_SIGNATURE.search(start) or (method and method[1].decode() in _METHODS))


def _setting(text: str, name: str) -> str | None:
    found = re.search(rf"^#\s*{name}\s*=\s*(\S+)", text, re.MULTILINE)
    return found and found[1]


def read_cmdstan(text: str) -> Chains:
    # RStan's word for it is "sampling".
    if (method := _setting(text, "method")) not in (None, "sample", "sampling"):
        raise not_from_mcmc(str(method))
    try:
        # Every column must be there: a run that was cut short ends in the middle of a row.
        frame = pd.read_csv(io.StringIO(text), comment="#", na_filter=False, low_memory=False)
    except ValueError as error:
        raise InputError(f"{str(error).strip()}. Give the file as CmdStan wrote it.") from error
    # A model without parameters was run with fixed_param whatever its header says.
    own = frame.filter(regex="__$")
    never_moved = list(own) == ["lp__", "accept_stat__"] and bool((own == 0).all(axis=None))
    if never_moved or (_setting(text, "algorithm") or "").lower() == "fixed_param":
        # It has no warm-up, although the header gives one.
        return Chains(*from_frame(frame, by_stan=True), dimension=0, simulated=True)
    if _setting(text, "save_warmup") in ("1", "true"):
        warmup = _setting(text, "num_warmup") or _setting(text, "warmup") or "0"
        frame = frame.iloc[-(-int(warmup) // int(_setting(text, "thin") or 1)) :]
    metric = _METRIC.search(text)
    dimension = metric and len(re.findall(r"[^,\s]+", metric[1]))
    return Chains(*from_frame(frame, by_stan=True), dimension=dimension)


def after_parameters(samples: Mapping[str, np.ndarray], dimension: int | None) -> list[str]:
    """CmdStan writes the parameters first, then the quantities computed from them.

    Only its mass matrix tells their `dimension`. Without one, every column is a parameter.
    """
    sites, counted = list(samples), 0
    for position, site in enumerate(sites if dimension is not None else ()):
        if counted >= (dimension or 0):
            return sites[position:]
        with np.errstate(all="ignore"):
            counted += _free_size(samples[site].reshape(-1, *samples[site].shape[2:]))
    return []


def _free_size(draws: np.ndarray) -> int:
    """How many unconstrained numbers Stan keeps for a site, from the constraint its draws obey."""
    shape = draws.shape[1:]
    if len(shape) >= 2 and (size := _free_in_triangle(draws)) is not None:
        return math.prod(shape[:-2]) * size
    # A simplex, a stochastic matrix, or a vector or matrix that sums to zero.
    sizes = list(shape)
    for axis in (-1, -2)[: len(shape)]:
        sums, scale = draws.sum(axis), abs(draws).sum(axis)
        sizes[axis] -= any((abs(sums - total) <= _ROUNDING * scale).all() for total in (0, 1))
    return math.prod(sizes)


def _free_in_triangle(draws: np.ndarray) -> int | None:
    """For a covariance or correlation matrix or the Cholesky factor of one, and else None."""
    rows, columns = draws.shape[-2:]
    if rows >= columns > 1 and not np.triu(draws, 1).any():
        diagonal = (draws**2).sum(-1)
    elif rows == columns and np.allclose(draws, draws.swapaxes(-1, -2), _ROUNDING, 0):
        diagonal = draws.diagonal(axis1=-2, axis2=-1)
    else:
        return None
    return int(np.tri(rows, columns).sum()) - rows * np.allclose(diagonal, 1, _ROUNDING)
