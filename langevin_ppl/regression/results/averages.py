"""Draws of averages with the names of their rows, and the table that is made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.regression.results import summaries
from langevin_ppl.regression.results.population import Labels, Population
from langevin_ppl.tables.columns import label_text
from langevin_ppl.tables.names import listing


def summarise(draws: np.ndarray, tails: np.ndarray, index: Any) -> pd.DataFrame:
    """A row for each row of `[quantity, draw]`."""
    lower, upper = np.quantile(draws, tails, axis=1)
    columns = {"mean": draws.mean(axis=1), "sd": draws.std(axis=1, ddof=1)}
    return pd.DataFrame({**columns, "lower": lower, "upper": upper}, index)


@dataclass(frozen=True, eq=False)
class Averages:
    """`draws` is `[row, draw]`. A warning puts `noun` before the name of a row."""

    draws: np.ndarray
    index: pd.Index
    noun: str = "the mean for"

    @classmethod
    def of(cls, draws: np.ndarray, *axes: tuple[Sequence[str], Sequence[Labels]]) -> "Averages":
        """From `[..., draw]`, with the names and the labels of each of its other axes."""
        names, rows = [name for own, _ in axes for name in own], [()]
        for _, labels in axes:
            rows = [(*row, *each) for row in rows for each in labels]  # type: ignore[misc]
        index = pd.MultiIndex.from_tuples(rows, names=names)
        return cls(draws.reshape(len(rows), -1), index if names[1:] else index.get_level_values(0))

    def summary(self, tails: np.ndarray, *, is_bounded: bool) -> pd.DataFrame:
        """Of the valid draws, and without a mean or an SD that the tails do not allow."""
        draws, table = self.draws, summarise(self.draws, tails, self.index)
        invalid, indices = np.isnan(draws).mean(axis=1), summaries.tail_indices(draws, is_bounded)
        for row in np.flatnonzero((invalid > 0) & (invalid < summaries.FEWEST_VALID)):
            valid = draws[row, ~np.isnan(draws[row])][None]
            table.iloc[[row]] = summarise(valid, tails, [0])
            indices[[row]] = summaries.tail_indices(valid, is_bounded)
        table.loc[summaries.has_no_mean(indices), ["mean", "sd"]] = np.nan
        keys = (x if isinstance(x, tuple) else (x,) for x in self.index)
        names = np.array([", ".join(map(label_text, key)) for key in keys], object)
        summaries.warn_of_doubts(invalid, indices, lambda x: f"{self.noun} {listing(names[x])}")
        return table

    def by_draw(self, num_chains: int) -> pd.DataFrame:
        places = range(num_chains), range(self.draws.shape[1] // num_chains)
        index = pd.MultiIndex.from_product(places, names=["chain", "draw"])
        return pd.DataFrame(self.draws.T, index, self.index)


def outcome_axis(population: Population) -> tuple[list[str], list[Labels]]:
    """That of the response's levels, if each has a probability."""
    levels = population.mixture.family.levels
    return [population.design.formula.response] * bool(levels), [(x,) for x in levels] or [()]


def average_means(population: Population) -> Averages:
    draws, groups = np.moveaxis(population.average(), 1, -1), (population.names, population.labels)
    outcomes = outcome_axis(population)
    whole = [(["rows"], [("all",)])] * (not groups[0] and not outcomes[0])
    return Averages.of(draws, *whole, groups, outcomes)
