"""Means and SDs that are poorly known although the ranks have mixed.

That speaks against the run on the scale that the sampler moves in. On the natural scale of a
bounded or deterministic site, it only tells which summaries to report.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from langevin_ppl.diagnostics import statistics, thresholds
from langevin_ppl.diagnostics.checks import from_draws, rank_ess, worst_first
from langevin_ppl.diagnostics.columns import Columns, scalar_names
from langevin_ppl.diagnostics.problem import Problem, listed
from langevin_ppl.diagnostics.tails import effective_tail_draws, kurtosis, unseen_sd


def judge_moments(
    table: pd.DataFrame,
    columns: Columns,
    unconstrained: Mapping[str, np.ndarray],
    by_logarithm: bool,
    target_ess: float | None,
    log_scales: Collection[str] = (),
) -> tuple[list[Problem], list[str]]:
    """Problems and notes. `table` says of each scalar in which `column` it is, and if `excused`.

    With `by_logarithm`, that stands in for the sampler's scale where draws are of one sign.
    """
    problems: list[Problem] = []
    notes: list[str] = []
    parts = [_poorly_known(rows, target_ess) for _, rows in table.groupby("excused")]
    if any(map(len, parts)):
        problems, notes = _judge_poor(
            pd.concat(parts), columns, by_logarithm, target_ess, log_scales
        )
    if len(long_tailed := _long_tailed(unconstrained)):
        for problem in _problems(_poorly_known(_capped(long_tailed, log_scales), target_ess)):
            remedy = "Take more draws, or use a prior with less mass near the end of its range."
            problems.append(replace(problem, remedy=remedy, from_draws=False))
    return problems, notes


def _judge_poor(
    poor: pd.DataFrame,
    columns: Columns,
    by_logarithm: bool,
    target_ess: float | None,
    log_scales: Collection[str],
) -> tuple[list[Problem], list[str]]:
    rare, poor = poor[poor["q5"] == poor["q95"]], poor[poor["q5"] != poor["q95"]]
    logs = {}
    for (name, row), draws in zip(
        poor.iterrows(), columns.each(poor["column"].to_numpy()), strict=True
    ):
        if by_logarithm and not row["excused"] and (draws.min() > 0 or draws.max() < 0):
            logs[name] = statistics.describe(np.log(abs(draws)))
    on_logs = _capped(_table(logs, poor.loc[poor.index.isin(logs), "site"].tolist()), log_scales)
    excused = poor["excused"] | poor.index.isin(
        on_logs.index.difference(_poorly_known(on_logs, target_ess).index)
    )
    notes = [_rare_note(rare, columns)] if len(rare) else []
    if excused.any():
        notes.append(_heavy_note(poor[excused]))
    return list(_problems(poor[~excused])), notes


def _table(rows: Mapping[str, statistics.Row], sites: list[str]) -> pd.DataFrame:
    values = np.reshape(list(rows.values()), (len(rows), len(statistics.Row._fields)))
    return pd.DataFrame(values, list(rows), list(statistics.Row._fields)).assign(site=sites)


def _capped(table: pd.DataFrame, log_scales: Collection[str]) -> pd.DataFrame:
    most = np.where(table["site"].isin(log_scales), thresholds.LOG_SCALE_TAIL, np.inf)
    return table.assign(tail_index=np.minimum(table["tail_index"], most))


def kurtoses(columns: Columns, positions: np.ndarray) -> np.ndarray:
    blocks = (kurtosis(x.reshape(len(x), -1).T) for x in columns.blocks(positions))
    return np.concatenate([[], *blocks])


def _long_tailed(unconstrained: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """The statistics of those unconstrained coordinates whose moments could be in doubt."""
    rows, sites = {}, []
    for site, draws in unconstrained.items():
        names, columns = scalar_names(site, draws.shape[2:]), Columns.of({site: draws})
        long = np.flatnonzero(kurtoses(columns, np.arange(len(names))) > thresholds.LONG_KURTOSIS)
        for at, scalar in zip(long, columns.each(long), strict=True):
            rows[f"{names[at]} (unconstrained)"] = statistics.describe(scalar)
            sites.append(site)
    return _table(rows, sites)


def _heavy_note(rows: pd.DataFrame) -> str:
    state = "may not exist" if rows["error"].max() >= 1 else "are poorly known"
    return (
        f"The tails of {listed(rows.index)} are so heavy that the mean and SD {state}. Report the "
        "median and quantiles, which are not affected."
    )


def _rare_note(rows: pd.DataFrame, columns: Columns) -> str:
    draws, usual = columns[rows["column"].iloc[0]], rows["q5"].iloc[0]
    return (
        f"The draws of {listed(rows.index)} hold a rare value: {rows.index[0]} is {usual:g} in all "
        f"but {np.count_nonzero(draws != usual):,} of {draws.size:,}. Its probability is small, "
        "and is known only roughly, as is the SD."
    )


def _moment_errors(table: pd.DataFrame, long_tailed: int) -> np.ndarray:
    """How uncertain each scalar's mean or SD is, whichever is worse, in SDs."""
    measured = np.maximum(table["mcse_mean"], table["mcse_sd"]) / table["sd"]
    index, reach, ess = table[["tail_index", "tail_reach", "ess_tail"]].to_numpy().T
    # Chance adds to the largest of many tail indices.
    luck = scipy.special.ndtri(1 - 1 / (max(long_tailed, 1) + 1))
    unseen = unseen_sd(index / (1 + luck / np.sqrt(effective_tail_draws(ess))), reach, ess)
    return np.fmax(measured.fillna(math.inf).to_numpy(), thresholds.UNSEEN_MARGIN * unseen)


def _poorly_known(table: pd.DataFrame, target_ess: float | None) -> pd.DataFrame:
    """The rows whose moments are too uncertain, the worst first, with that `error`."""
    ess, long_tailed = rank_ess(table), (table["tail_index"] > thresholds.LONG_TAIL).sum()
    errors = _moment_errors(table, long_tailed)
    mixed = ess >= thresholds.ess_floor(len(table), target_ess)
    too_large = errors > thresholds.moment_limits(ess, long_tailed, target_ess)
    flagged = worst_first(mixed & too_large, errors)
    return table.assign(error=errors).iloc[flagged]


def _problems(poor: pd.DataFrame) -> Iterator[Problem]:
    if len(rows := poor[poor["error"] >= 1]):
        yield from_draws(
            "heavy_tails",
            rows,
            f"The tails of {listed(rows.index)} are so heavy (tail index "
            f"{rows['tail_index'].max():.2f}) that the mean and SD may not exist.",
            "Report the median and quantiles, model the logarithm, or use a lighter-tailed prior.",
        )
    if len(rows := poor[poor["error"] < 1]):
        yield from_draws(
            "uncertain_moments",
            rows,
            f"Rare draws far out in the tails leave the mean or SD of {listed(rows.index)} "
            f"uncertain by about {rows['error'].max():.0%} of the SD.",
            "Take more draws, report the median and quantiles, or use a lighter-tailed prior.",
        )
