"""The expected response along one predictor, and the data as they would be along it alone."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.intervals import tail_probabilities
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.twins import wrapped
from langevin_ppl.regression.results.population import Population
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.regression.results.strata import Stratum
from langevin_ppl.regression.results.variables import category_values
from langevin_ppl.tables.columns import holds_dates, label_text

MOST_LABELS = 20
_POINTS, _ROWS_AVERAGED, _BINS = 30, 150, 10


@dataclass(frozen=True, eq=False)
class Curve:
    """`mean`, `lower` and `upper` are `[place on the grid, outcome]`, and `y` is `[x, outcome]`.

    For a predictor of `labels`, the grid and `x` count them.
    """

    variable: str
    labels: list[str]
    grid: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    x: np.ndarray
    y: np.ndarray


def curve_of(
    design: Design,
    mixture: Mixture,
    data: Observations,
    table: pd.DataFrame,
    variable: str,
    interval: float = 0.9,
    stratum: Stratum | None = None,
    kind: str = "mean",
) -> Curve:
    """Averaged over the other predictors of some rows. `table` has the columns behind `data`.

    The curve of a `stratum` spans its own rows, but averages over all, so that strata compare.
    """
    column = table[variable]
    own = np.ones(len(table), bool) if stratum is None else stratum.rows
    known = category_values(design, variable, column)
    if known is not None:
        commonest = set(column.value_counts().index[:MOST_LABELS])
        values = pd.Series([each for each in known if each in commonest])
        grid, x = np.arange(len(values)), pd.Index(values).get_indexer(column)
        shown = own & (x >= 0)
    else:
        values = column[own].drop_duplicates().sort_values()
        half = _POINTS if design.formula.smooths else _POINTS // 2
        if len(values) > 2 * half:
            # Evenly spaced, and also where the rows are, which a skewed column needs.
            even = pd.Series(values.iloc[[0, -1]]).quantile(np.linspace(0, 1, half))
            values = pd.concat([even, column[own].quantile(np.linspace(0, 1, half))])
            values = values.clip(column.min(), column.max()).drop_duplicates().sort_values()
        grid, x, shown = values.to_numpy(), column.to_numpy(), own
    fitted = np.atleast_3d(mixture.values(data, data.eta(mixture.sites), kind)).mean(axis=1)
    supposed = table if stratum is None else stratum.applied(table)

    def averages(rows: np.ndarray, groups: np.ndarray, shares: np.ndarray, at: Any) -> np.ndarray:
        population = Population(
            design, mixture, supposed.iloc[rows], groups, shares, stays=known is None
        )
        population = replace(population, quantity=partial(Mixture.values, kind=kind))
        return np.atleast_3d(population.average(variable, values.to_numpy()[at]))

    # Rows stand for each other if they are alike with the variable held at one value.
    every = np.arange(len(table))
    held = averages(every, every, np.ones(len(table)), np.full(len(table), len(grid) // 2))
    rows, shares = _representatives(held[..., -1].mean(axis=1), data.trials)
    place = np.repeat(np.arange(len(grid)), len(rows))
    draws = averages(np.tile(rows, len(grid)), place, np.tile(shares, len(grid)), place)
    ends = np.quantile(draws, tail_probabilities(interval), axis=1)
    labels = [] if known is None else list(map(label_text, values))
    curve = Curve(variable, labels, grid, draws.mean(axis=1), ends[0], ends[1], x[shown], x[shown])
    if kind != "mean" or "censored" in data.additions:  # The rows do not show what is drawn.
        return replace(curve, x=x[:0], y=curve.mean[:0])
    is_dates = holds_dates(column) and not labels
    return _with_data(curve, mixture.family, data.take(shown), fitted[shown], is_dates)


def _representatives(fitted: np.ndarray, trials: Any) -> tuple[np.ndarray, np.ndarray]:
    """The middle row of each run of similar fitted values, and the share that it stands for.

    A few high rows can carry much of a mean, so runs are short where the values are far apart.
    """
    order = np.argsort(fitted, kind="stable")
    shares = np.ones(len(order)) if trials is None else trials[order] + 1e-9
    shares /= shares.sum()
    if len(order) <= _ROWS_AVERAGED:
        return order, shares
    rises = np.nan_to_num((fitted[order] - fitted[order[0]]) / (np.ptp(fitted) or 1))
    places = (rises + np.arange(len(order)) / len(order)) / 2
    _, starts, counts = np.unique(
        (places * _ROWS_AVERAGED).astype(int), return_index=True, return_counts=True
    )
    return order[starts + counts // 2], np.add.reduceat(shares, starts)


def _with_data(
    curve: Curve, family: Family, data: Observations, fitted: np.ndarray, is_dates: bool
) -> Curve:
    """Each row is put as far from the curve as it is from its own fitted mean."""
    x = curve.x
    at, grid = (
        each.astype("datetime64[us]").astype(float) if is_dates else each
        for each in (x, curve.grid)
    )
    along = np.column_stack([np.interp(at, grid, each) for each in curve.mean.T])
    if family.support.labels is None:
        link = family.link.function
        with np.errstate(all="ignore"):
            moved = family.link.inverse(link(data.y[:, None]) + link(along) - link(fitted))
        if family.is_normal and family.link is not family.noise_link:
            moved = data.y[:, None] + along - fitted
        elif family.support.is_circular:
            moved = along + wrapped(moved - along)
        return replace(curve, y=moved)
    # Single labels show nothing, so they are pooled.
    trials = np.ones((len(x), 1)) if data.trials is None else data.trials[:, None]
    events = data.y[:, None] == np.arange(len(family.levels)) if family.levels else data.y[:, None]
    moved, order = events + trials * (along - fitted), np.argsort(at, kind="stable")
    pools = np.array_split(order, min(_BINS, len(order)))
    if len(distinct := np.unique(at)) <= MOST_LABELS:
        pools = [np.flatnonzero(at == each) for each in distinct]
    shares = np.array([moved[rows].sum(0) / max(trials[rows].sum(), 1) for rows in pools])
    return replace(curve, x=x[[rows[len(rows) // 2] for rows in pools]], y=shares.clip(0, 1))
