"""Draws by site, checked and laid out as one column per scalar."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from langevin_ppl.diagnostics.thresholds import ROUNDING_STEPS
from langevin_ppl.errors import InputError

_BLOCK_NUMBERS = 2**17
# A draw's scalars lie side by side, so reading a few takes nearly as long as reading many.
_READ_AHEAD = 4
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
    parts = Columns.of(sites).parts
    columns = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
    return all_names(sites, labels), columns if columns.dtype.kind == "f" else columns.astype(float)


def all_names(samples: Mapping[str, np.ndarray], labels: Labels | None) -> list[str]:
    return [name for site, x in samples.items() for name in scalar_names(site, x.shape[2:], labels)]


@dataclass(frozen=True, eq=False)
class Columns:
    """The same as `parts` that lie side by side, since a copy may take hundreds of megabytes."""

    parts: Sequence[np.ndarray]

    @classmethod
    def of(cls, samples: Mapping[str, np.ndarray]) -> "Columns":
        return cls([x.reshape(*x.shape[:2], -1) for x in samples.values() if x.size])

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.parts[0].shape[:2], int(self._firsts[-1]))

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.cumsum([0, *(x.shape[2] for x in self.parts)])

    def after(self, first: int | None) -> "Columns":
        return Columns([x[:, first:] for x in self.parts])

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest draw, as `[chain, scalar]`."""
        low, high = zip(*((x.min(1), x.max(1)) for x in self.parts), strict=True)
        return np.hstack(low, dtype=float), np.hstack(high, dtype=float)

    def __getitem__(self, position: Any) -> np.ndarray:
        """One scalar as float64 `[chain, draw]`."""
        return self.take(np.array([position]))[0]

    def take(self, positions: np.ndarray) -> np.ndarray:
        """The chosen scalars as contiguous float64 `[scalar, chain, draw]`."""
        block = np.empty((len(positions), *self.shape[:2]))
        owners = np.searchsorted(self._firsts, positions, "right") - 1
        # Neighbours are read as one slice, and turned only once they are in the cache.
        breaks = np.flatnonzero(np.diff(positions + owners, prepend=-2, append=-2) != 1)
        for start, stop in itertools.pairwise(breaks):
            first = positions[start] - self._firsts[owners[start]]
            own = self.parts[owners[start]][..., first : first + stop - start]
            block[start:stop] = np.moveaxis(own.copy(), 2, 0)
        return block

    def blocks(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        """The same, in blocks that fit a processor's cache."""
        width = max(_BLOCK_NUMBERS // math.prod(self.shape[:2]), 2) if len(positions) else 1
        for first in range(0, len(positions), _READ_AHEAD * width):
            ahead = self.take(positions[first : first + _READ_AHEAD * width])
            yield from (ahead[at : at + width] for at in range(0, len(ahead), width))

    def each(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        """The same, as one `[chain, draw]` at a time."""
        for block in self.blocks(positions):
            yield from block


def within_rounding(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether draws between `low` and `high` differ by no more than their rounding error."""
    low, high = low.astype(float), high.astype(float)
    with np.errstate(all="ignore"):
        # Draws made in float32 may since have been widened, so the values tell the precision.
        single = (low == low.astype(np.float32)) & (high == high.astype(np.float32))
        step = np.where(single, np.finfo(np.float32).eps, np.finfo(float).eps)
        return (high - low <= ROUNDING_STEPS * step * np.abs(high)) & np.isfinite(high - low)


def varying_scalars(columns: Columns) -> np.ndarray:
    """The positions of the columns that are finite and not constant."""
    low, high = columns.extremes()
    low, high = low.min(0), high.max(0)
    return np.flatnonzero(np.isfinite(low) & np.isfinite(high) & ~within_rounding(low, high))
