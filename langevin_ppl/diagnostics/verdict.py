"""From draws to a `Diagnosis`."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import checks as findings
from langevin_ppl.diagnostics import statistics, thresholds
from langevin_ppl.diagnostics.bias import Bias
from langevin_ppl.diagnostics.burn_in import FEWEST_DRAWS_FOR_BURN_IN, early_drift, far_start
from langevin_ppl.diagnostics.columns import checked_samples, each_scalar, scalar_columns
from langevin_ppl.diagnostics.diagnosis import Diagnosis
from langevin_ppl.diagnostics.statistics import FEWEST_DRAWS, Row
from langevin_ppl.diagnostics.thinning import independence_lag

# Burn-in and thinning are set by the worst scalars, so only this many are studied closely.
_STUDIED = 6


def _table(names: pd.Index, columns: np.ndarray, varying: np.ndarray) -> pd.DataFrame:
    rows = np.full((len(names), len(Row._fields)), np.nan)
    for position, draws in enumerate(each_scalar(columns, np.arange(len(names)))):
        if varying[position] and np.ptp(draws) > 0:
            rows[position] = statistics.describe(draws)
        elif np.isfinite(draws).all():
            value = np.median(draws)
            rows[position] = Row(value, 0.0, value, value, value)
    return pd.DataFrame(rows, index=names, columns=list(Row._fields))


def _burn_in_and_table(
    names: pd.Index, columns: np.ndarray, varying: np.ndarray, target_ess: float | None
) -> tuple[int | None, pd.DataFrame]:
    """The burn-in, and the statistics of the draws after it (of all, if they never settle)."""
    num_chains, num_draws, _ = columns.shape
    positions = np.flatnonzero(varying)
    if num_draws < FEWEST_DRAWS_FOR_BURN_IN or not positions.size:
        return None, _table(names, columns, varying)
    cut = max(far_start(draws, positions.size) for draws in each_scalar(columns, positions))
    if cut > num_draws // 2:
        return None, _table(names, columns, varying)

    table = _table(names, columns[:, cut:], varying)
    r_hat = table["r_hat"].to_numpy()[varying]
    doubtful = np.sum(r_hat > thresholds.r_hat_limits(table[varying], num_chains, target_ess))
    # After a far start, a chain can touch the median by chance before it has settled.
    worst = positions[np.argsort(-r_hat)[: _STUDIED if cut else min(doubtful, _STUDIED)]]
    drifts = [
        early_drift(draws, num_draws // 2 - cut, positions.size)
        for draws in each_scalar(columns[:, cut:], worst)
    ]
    if any(drifts):
        cut += max(drifts)
        table = _table(names, columns[:, cut:], varying)
    if table["r_hat"].max() > thresholds.UNSETTLED_R_HAT:
        return None, _table(names, columns, varying) if cut else table
    return cut, table


def _thinning(columns: np.ndarray, table: pd.DataFrame) -> tuple[int, float]:
    """The thinning factor, and the least ESS that is left after it."""
    times = table["autocorr_time"].to_numpy()
    order = np.argsort(times)[: np.count_nonzero(np.isfinite(times))]
    if not order.size:
        return 1, math.nan
    # The shortest time may belong to a scalar that alternates, which is not independence either.
    studied = list(each_scalar(columns, np.unique([order[0], *order[-_STUDIED:]])))
    factor = max(independence_lag(draws) for draws in studied)
    ess = thresholds.rank_ess(table)
    kept = columns[:, ::factor, np.nanargmin(ess)].astype(float)
    if factor == 1:
        return 1, float(np.nanmin(ess))
    return factor, statistics.least_ess(kept) if kept.shape[1] >= FEWEST_DRAWS else math.nan


def _shape_problems(num_chains: int, num_draws: int) -> list[str]:
    found = []
    if num_draws < FEWEST_DRAWS_FOR_BURN_IN:
        missing = "burn-in cannot" if num_draws >= FEWEST_DRAWS else "ESS, R-hat and burn-in cannot"
        swapped = " Check that the axes are [chain, draw, ...]." if num_chains > 16 else ""
        found.append(
            f"Too few draws: with {num_draws} per chain, {missing} be estimated, and the means and "
            f"SDs are rough. Take at least a few hundred.{swapped}"
        )
    if num_chains == 1:
        found.append(
            "There is only one chain, so R-hat can compare only its two halves, and nothing can "
            "show whether another start would end elsewhere. Run four, with num_chains=4."
        )
    return found


def _settling_problems(
    table: pd.DataFrame, burn_in: int | None, num_chains: int, target_ess: float | None
) -> list[str]:
    found = list(
        findings.disagreement(table, thresholds.r_hat_limits(table, num_chains, target_ess))
    )
    if burn_in:
        found.insert(
            0,
            f"The first {burn_in:,} draws of each chain are burn-in: they still show where the "
            "chains started. Discard them with diagnosis.trim(), or use a longer warm-up.",
        )
    elif burn_in is None and not table["r_hat"].max() > thresholds.UNSETTLED_R_HAT:
        found.insert(
            0,
            "The chains never settled: they began far out and had not all arrived halfway through "
            "the run. Use a longer warm-up or a better starting point.",
        )
    return found


def diagnose_arrays(
    samples: Mapping[str, np.ndarray],
    *,
    bias: Bias | None = None,
    problems: Sequence[str] = (),
    target_ess: float | None = None,
    deterministic: Collection[str] = (),
    diverging: np.ndarray | None = None,
) -> Diagnosis:
    """Judge draws given as site name to `[chain, draw, ...]`.

    Args:
        samples: The draws.
        bias: The result of a bias check. "large" and "unclear" are problems.
        problems: The sampler's own findings, which are listed first.
        target_ess: The ESS that was asked for. Missing it is a problem.
        deterministic: Sites computed from the others. They may be constant, and a heavy tail in
            one is a note, since it does not speak against the sampler.
        diverging: Flags of the transitions that diverged, from a kernel such as NUTS.
    """
    samples = checked_samples(samples)
    labels, columns = scalar_columns(samples)
    names = pd.Index(labels)
    num_chains, num_draws, _ = columns.shape
    site_of = np.repeat(np.arange(len(samples)), [draws[0, 0].size for draws in samples.values()])
    derived = np.array([site in deterministic for site in samples])[site_of]
    integer = np.array([draws.dtype.kind != "f" for draws in samples.values()])[site_of]
    bias = bias or Bias()

    told = [*problems, *findings.divergences(diverging)]
    if bias.status in ("large", "unclear"):
        told.append(bias.message)
    found: list[str] = []
    notes: list[str] = []
    with np.errstate(all="ignore"):
        moves = findings.movement(columns, site_of, derived, integer)
        varying = moves.finite & ~moves.constant
        burn_in, table = _burn_in_and_table(names, columns, varying, target_ess)
        thinning, thinned_ess = _thinning(columns[:, burn_in:], table)

        found += findings.not_finite(names, columns, ~moves.finite)
        if num_draws >= FEWEST_DRAWS:
            found += findings.stuck_chains(names, moves.stuck)
        found += _shape_problems(num_chains, num_draws)
        # The ESS and R-hat of a stuck chain mean nothing, and would bury the real finding.
        if moves.stuck.any():
            burn_in = None
            unusable = ["mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "autocorr_time"]
            table.loc[moves.stuck.any(axis=0), unusable] = np.nan
        elif num_draws >= FEWEST_DRAWS_FOR_BURN_IN and varying.any():
            found += _settling_problems(table[varying], burn_in, num_chains, target_ess)
            found += findings.too_few_effective(table[varying], target_ess)
            found += findings.uncertain_moments(table[varying & ~derived], target_ess)
            if (varying & derived).any():
                notes += findings.uncertain_moments(table[varying & derived], target_ess)
            if moves.constant.any():
                notes.append(
                    f"Taken as constant by design: {findings.listed(names[moves.constant])}."
                )

    return Diagnosis(
        problems=tuple(dict.fromkeys(told + found)),
        burn_in=burn_in,
        thinning=thinning,
        table=table.drop(columns="tail_reach"),
        bias=bias,
        thinned_ess=thinned_ess,
        notes=tuple(notes),
        samples=samples,
        deterministic=tuple(site for site in samples if site in deterministic),
        target_ess=target_ess,
        draw_problems=tuple(found),
    )
