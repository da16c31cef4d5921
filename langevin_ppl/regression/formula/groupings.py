"""The groups of a fit: which there are, and to which one a row belongs."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from langevin_ppl.tables.names import without_slips

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Grouping:
    """All that varies by one factor, or by one interaction of factors. It is plain data.

    Attributes:
        by: The factors. `labels` has the labels of each.
        members: `[level, factor]`, the position of each level's label among those of each factor.
        terms: For each group term, each of its terms to the names of its columns.
        blocks: The sizes of the runs of columns whose effects are correlated.
    """

    by: list[str]
    labels: list[list[str]]
    members: np.ndarray
    terms: list[dict[str, list[str]]]
    blocks: list[int]

    @property
    def name(self) -> str:
        return ":".join(self.by)

    @property
    def num_levels(self) -> int:
        return len(self.members)

    @property
    def columns(self) -> list[str]:
        return [name for terms in self.terms for names in terms.values() for name in names]

    @functools.cached_property
    def levels(self) -> list[str]:
        """Their names, which for an interaction are its labels joined by colons."""
        pairs = zip(self.labels, self.members.T, strict=True)
        parts = [np.array(labels, object)[positions] for labels, positions in pairs]
        names = list(map(":".join, zip(*parts, strict=True)))
        if len(set(names)) < len(names):  # Labels with colons of their own.
            return [":".join(map(repr, each)) for each in zip(*parts, strict=True)]
        return names

    @functools.cached_property
    def spellings(self) -> list[dict[str, str]]:
        """For each factor, its labels by what they are without slips of typing."""
        return [{without_slips(label): label for label in labels} for labels in self.labels]

    def codes(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        """Each row's level, or `UNKNOWN`, from the position of its label in each factor."""
        known = pd.MultiIndex.from_arrays(list(self.members.T))
        return known.get_indexer(pd.MultiIndex.from_arrays(list(positions)))


def combinations(positions: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's combination of labels, and those that occur as `[combination, factor]`."""
    codes = np.zeros(len(positions[0]), np.int64)
    for each in positions:
        codes = pd.factorize(codes * (each.max() + 1) + each, sort=True)[0]
    members = np.empty((codes.max() + 1, len(positions)), np.int64)
    members[codes] = np.column_stack(positions)
    return codes, members


def runs(sizes: Sequence[int]) -> list[slice]:
    """Slices of these lengths, one after another."""
    return [slice(*pair) for pair in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
