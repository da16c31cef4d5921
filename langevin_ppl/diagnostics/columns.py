"""Draws by site, checked and laid out as one column per scalar."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from langevin_ppl.diagnostics.thresholds import ROUNDING_STEPS
from langevin_ppl.errors import InputError

_BLOCK, _BLOCK_NUMBERS = 16, 2**19
Labels = Mapping[str, Sequence[str]]


def checked_samples(samples: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The draws as real NumPy arrays that agree on their leading `[chain, draw]` axes."""
    checked: dict[str, np.ndarray] = {}
    for name, values in samples.items():
        try:
            draws = np.asarray(values)
            if draws.dtype.kind in "OV":
                draws = draws.astype(float)
            if np.ma.is_masked(values):
                draws = np.where(values.mask, np.nan, draws)
        except (TypeError, ValueError):
            draws = np.asarray("")
        if draws.dtype.kind not in "biuf":
            raise InputError(
                f"The draws of {name!r} are not an array of real numbers. "
                "Give numbers of shape [chain, draw, ...], with chains of equal length."
            )
        if draws.ndim < 2 or 0 in draws.shape[:2]:
            raise InputError(
                f"The draws of {name!r} have shape {draws.shape}. Give them as [chain, draw, ...]; "
                "for a single chain, add an axis with draws[None]."
            )
        first_name, first = next(iter(checked.items()), (name, draws))
        if draws.shape[:2] != first.shape[:2]:
            raise InputError(
                f"{name!r} has [chain, draw] = {draws.shape[:2]}, but {first_name!r} has "
                f"{first.shape[:2]}. Give every site as [chain, draw, ...] from the same run."
            )
        checked[str(name)] = draws
    if not any(draws.size for draws in checked.values()):
        raise InputError("There are no draws. Give at least one site as [chain, draw, ...].")
    return checked


def scalar_names(site: str, shape: tuple[int, ...], labels: Labels | None = None) -> list[str]:
    """The names of a site's elements in row-major order: its `labels`, or as NumPyro has them."""
    if labels and site in labels:
        return list(labels[site])
    if not shape:
        return [site]
    return [f"{site}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]


def scalar_sites(samples: Mapping[str, np.ndarray], labels: Labels) -> np.ndarray:
    """The site that each scalar belongs to. A labelled scalar stands for itself."""
    owners = [labels.get(site, [site] * draws[0, 0].size) for site, draws in samples.items()]
    return np.array([owner for each in owners for owner in each], object)


def scalar_columns(
    samples: Mapping[str, np.ndarray], labels: Labels | None = None
) -> tuple[list[str], np.ndarray]:
    """Names such as "beta[0]", and their draws as `[chain, draw, scalar]`."""
    sites = checked_samples(samples)
    names = [name for site, x in sites.items() for name in scalar_names(site, x.shape[2:], labels)]
    parts = [draws.reshape(*draws.shape[:2], -1) for draws in sites.values() if draws.size]
    columns = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
    return names, columns if columns.dtype.kind == "f" else columns.astype(float)


def scalar_draws(samples: Mapping[str, np.ndarray], position: int) -> np.ndarray:
    """The `[chain, draw]` values of one column of `scalar_columns`, without building the rest."""
    for draws in samples.values():
        size = draws[0, 0].size
        if position < size:
            index: tuple[Any, ...] = (..., *np.unravel_index(position, draws.shape[2:]))
            return draws[index].astype(float)
        position -= size
    raise IndexError(position)


def each_block(columns: np.ndarray, positions: np.ndarray) -> Iterator[np.ndarray]:
    """The chosen columns as contiguous float64 `[scalar, chain, draw]`, a few at a time."""
    width = int(np.clip(_BLOCK_NUMBERS // max(columns.shape[0] * columns.shape[1], 1), 2, _BLOCK))
    for start in range(0, len(positions), width):
        block = columns[:, :, positions[start : start + width]]
        yield np.ascontiguousarray(np.moveaxis(block, 2, 0), dtype=float)


def each_scalar(columns: np.ndarray, positions: np.ndarray) -> Iterator[np.ndarray]:
    """The same, as one `[chain, draw]` at a time."""
    for block in each_block(columns, positions):
        yield from block


def within_rounding(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether draws between `low` and `high` differ by no more than their rounding error."""
    low, high = low.astype(float), high.astype(float)
    with np.errstate(all="ignore"):
        # Draws made in float32 may since have been widened, so the values tell the precision.
        single = (low == low.astype(np.float32)) & (high == high.astype(np.float32))
        step = np.where(single, np.finfo(np.float32).eps, np.finfo(float).eps)
        return (high - low <= ROUNDING_STEPS * step * np.abs(high)) & np.isfinite(high - low)


def varying_scalars(columns: np.ndarray) -> np.ndarray:
    """The positions of the columns that are finite and not constant."""
    low, high = columns.min(axis=(0, 1)), columns.max(axis=(0, 1))
    return np.flatnonzero(np.isfinite(low) & np.isfinite(high) & ~within_rounding(low, high))
