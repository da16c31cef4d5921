"""Where a verdict is decided: from draws, and what their sampler told, to a `Diagnosis`."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import checks, statistics, thresholds
from langevin_ppl.diagnostics.bias import FAILING, Bias
from langevin_ppl.diagnostics.burn_in import early_drift, far_start
from langevin_ppl.diagnostics.columns import (
    Columns,
    Labels,
    all_names,
    checked_samples,
    scalar_sites,
)
from langevin_ppl.diagnostics.diagnosis import Diagnosis
from langevin_ppl.diagnostics.moments import judge_moments, kurtoses
from langevin_ppl.diagnostics.problem import Problem, listed
from langevin_ppl.diagnostics.statistics import Row
from langevin_ppl.diagnostics.thinning import independence_lag
from langevin_ppl.diagnostics.thresholds import FEWEST_DRAWS, FEWEST_DRAWS_FOR_BURN_IN

# Burn-in and thinning are set by the worst scalars, so only this many are studied closely.
_STUDIED = 6


def _table(names: pd.Index, columns: Columns, varying: np.ndarray) -> pd.DataFrame:
    rows = np.full((len(names), len(Row._fields)), np.nan)
    low, high = columns.extremes()
    moves = varying & (high.max(0) > low.min(0))
    if moves.any():
        blocks = columns.blocks(np.flatnonzero(moves))
        rows[moves] = np.concatenate(list(map(statistics.describe_each, blocks)))
    still = np.flatnonzero(~moves)
    for position, draws in zip(still, columns.each(still), strict=True):
        if np.isfinite(draws).all():
            value = np.median(draws)
            rows[position] = Row(value, 0.0, value, value, value)
    return pd.DataFrame(rows, index=names, columns=list(Row._fields))


def _burn_in_and_table(
    names: pd.Index, columns: Columns, varying: np.ndarray, target_ess: float | None
) -> tuple[int | None, pd.DataFrame]:
    """The burn-in, and the statistics of the draws after it (of all, if they never settle)."""
    num_chains, num_draws, _ = columns.shape
    positions = np.flatnonzero(varying)
    if num_draws < FEWEST_DRAWS_FOR_BURN_IN or not positions.size:
        return None, _table(names, columns, varying)
    cut = max(far_start(draws, positions.size) for draws in columns.blocks(positions))
    if cut > num_draws // 2:
        return None, _table(names, columns, varying)

    table = _table(names, columns.after(cut), varying)
    r_hat = table["r_hat"].to_numpy()[varying]
    limits = thresholds.r_hat_limits(checks.rank_ess(table[varying]), num_chains, target_ess)
    doubtful = np.sum(r_hat > limits)
    # After a far start, a chain can touch the median by chance before it has settled.
    worst = positions[np.argsort(-r_hat)[: _STUDIED if cut else min(doubtful, _STUDIED)]]
    drifts = [
        early_drift(draws, num_draws // 2 - cut, positions.size)
        for draws in columns.after(cut).each(worst)
    ]
    if any(drifts):
        cut += max(drifts)
        table = _table(names, columns.after(cut), varying)
    if table["r_hat"].max() > thresholds.UNSETTLED_R_HAT:
        return None, _table(names, columns, varying) if cut else table
    return cut, table


def _thinning(columns: Columns, table: pd.DataFrame) -> tuple[int, float]:
    """The thinning factor, and the least ESS that is left after it."""
    times = table["autocorr_time"].to_numpy()
    order = np.argsort(times)[: np.count_nonzero(np.isfinite(times))]
    if not order.size:
        return 1, math.nan
    # The shortest time may belong to a scalar that alternates, which is not independence either.
    studied = list(columns.each(np.unique([order[0], *order[-_STUDIED:]])))
    factor = max(independence_lag(draws) for draws in studied)
    ess = checks.rank_ess(table)
    kept = columns[np.nanargmin(ess)][:, ::factor]
    if factor == 1:
        return 1, float(np.nanmin(ess))
    return factor, statistics.least_ess(kept) if kept.shape[1] >= FEWEST_DRAWS else math.nan


def diagnose_arrays(
    samples: Mapping[str, np.ndarray],
    *,
    bias: Bias | None = None,
    problems: Sequence[Problem] = (),
    target_ess: float | None = None,
    deterministic: Collection[str] = (),
    diverging: np.ndarray | None = None,
    labels: Labels | None = None,
    unconstrained: Mapping[str, np.ndarray] | None = None,
    by_logarithm: bool = False,
    scale_mixtures: Collection[str] = (),
    log_scales: Collection[str] = (),
    advise: Callable[[Problem], Problem] = lambda problem: problem,
) -> Diagnosis:
    """Judge draws given as site name to `[chain, draw, ...]`.

    Args:
        samples: The draws.
        bias: The result of a bias check. A failed one never gives an ok.
        problems: The sampler's own findings, which are listed first.
        target_ess: The ESS that was asked for. Missing it is a problem.
        deterministic: Sites computed from the others. They may be constant, and a heavy tail in
            one is a note, since it does not speak against the sampler.
        diverging: Flags of the transitions that diverged, from a kernel such as NUTS.
        labels: For some sites, the names of their elements.
        unconstrained: For bounded sites, their draws on the scale that the sampler moves in.
        by_logarithm: Whether draws of one sign count as bounded, for a run that kept no others.
        scale_mixtures: Sites that were sampled as standard Normals times a latent scale. A heavy
            tail in one is a note, since the scale is judged itself.
        log_scales: Bounded sites that were sampled with an exponential tail once unconstrained.
        advise: Fits the remedy of a problem in the draws to what the caller knows of the run.
    """
    samples, unconstrained = checked_samples(samples), unconstrained or {}
    names, columns = all_names(samples, labels), Columns.of(samples)
    num_chains, num_draws, _ = columns.shape
    site_of = np.repeat(np.arange(len(samples)), [draws[0, 0].size for draws in samples.values()])
    derived = np.array([site in deterministic for site in samples])[site_of]
    integer = np.array([draws.dtype.kind != "f" for draws in samples.values()])[site_of]
    bounded = np.array([site in unconstrained for site in samples])[site_of]
    found: list[Problem] = []
    notes: list[str] = []
    with np.errstate(all="ignore"):
        moves = checks.movement(columns, site_of, derived, integer)
        varying = moves.finite & ~moves.constant
        burn_in, table = _burn_in_and_table(pd.Index(names), columns, varying, target_ess)
        thinning, thinned_ess = _thinning(columns.after(burn_in), table)
        table["site"] = scalar_sites(samples, labels or {})

        found += checks.not_finite(table, columns, ~moves.finite)
        if num_draws >= FEWEST_DRAWS:
            found += checks.stuck_chains(table, moves.stuck)
        found += checks.too_small(num_chains, num_draws)
        found += checks.identical_chains(columns)
        # The ESS and R-hat of a stuck chain mean nothing, and would bury the real finding.
        if moves.stuck.any():
            burn_in = None
            unusable = ["mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "autocorr_time"]
            table.loc[moves.stuck.any(axis=0), unusable] = np.nan
        elif num_draws >= FEWEST_DRAWS_FOR_BURN_IN and varying.any():
            moving = table[varying]
            limits = thresholds.r_hat_limits(checks.rank_ess(moving), num_chains, target_ess)
            # Between separate modes R-hat and the ESS fail as well, and more draws would not help.
            found += list(checks.separate_modes(table, columns)) or [
                *checks.slow_start(moving, burn_in),
                *checks.disagreement(moving, limits),
                *checks.too_few_effective(moving, target_ess),
            ]
            mixed = np.flatnonzero(table["site"].isin(scale_mixtures))
            heavy = np.zeros(len(table), bool)
            heavy[mixed] = kurtoses(columns, mixed) > thresholds.HEAVY_KURTOSIS
            scalars = table.assign(column=np.arange(len(table)), excused=derived | bounded | heavy)
            free = {site: draws[:, burn_in:] for site, draws in unconstrained.items()}
            poor, notes = judge_moments(
                scalars[varying], columns.after(burn_in), free, by_logarithm, target_ess, log_scales
            )
            found += poor
            if moves.constant.any():
                notes.append(f"Taken as constant by design: {listed(table.index[moves.constant])}.")

    if bias and bias.status in FAILING and not problems:
        problems = [Problem(FAILING[bias.status], (), bias.message, "")]
    return Diagnosis(
        findings=(*problems, *checks.divergences(diverging), *map(advise, found)),
        burn_in=burn_in,
        thinning=thinning,
        table=table.drop(columns=["tail_reach", "site"]),
        bias=bias or Bias(),
        thinned_ess=thinned_ess,
        notes=tuple(notes),
        samples=samples,
        deterministic=tuple(site for site in samples if site in deterministic),
        target_ess=target_ess,
    )
