"""The checks that draws alone allow. Each yields the `Problem`s that it finds.

`table` has a row of statistics for each scalar, and the `site` that it belongs to.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from langevin_ppl.diagnostics import thresholds
from langevin_ppl.diagnostics.columns import within_rounding
from langevin_ppl.diagnostics.problem import Code, Problem, listed
from langevin_ppl.diagnostics.tails import effective_tail_draws, unseen_sd


def _found(code: Code, rows: pd.DataFrame | None, message: str, remedy: str) -> Problem:
    sites = () if rows is None else tuple(rows["site"].unique())
    return Problem(code, sites, message, remedy, from_draws=True)


def _worst_first(flagged: np.ndarray, badness: np.ndarray) -> np.ndarray:
    positions = np.flatnonzero(flagged)
    return positions[np.argsort(-badness[positions], kind="stable")]


def rank_ess(table: pd.DataFrame) -> np.ndarray:
    """The smaller of each scalar's bulk and tail ESS."""
    return np.minimum(table["ess_bulk"].to_numpy(), table["ess_tail"].to_numpy())


def not_finite(table: pd.DataFrame, columns: np.ndarray, broken: np.ndarray) -> Iterator[Problem]:
    """Name the scalars that hold NaN, and those that hold an infinity."""
    for word, test in (("NaN", np.isnan), ("an infinite value", np.isinf)):
        if found := [at for at in np.flatnonzero(broken) if test(columns[..., at]).any()]:
            draw, chain = np.argwhere(test(columns[..., found[0]]).T)[0]
            yield _found(
                "not_finite",
                table.iloc[found],
                f"The draws of {listed(table.index[found])} contain {word}, first at draw {draw} "
                f"of chain {chain}.",
                "Check the model for overflow and for log or sqrt of a negative number, then use "
                'a smaller step or sampler="mala".',
            )


@dataclass(frozen=True)
class Movement:
    """Which scalars stand still. `stuck` is `[chain, scalar]`, and the others `[scalar]`."""

    finite: np.ndarray
    constant: np.ndarray
    stuck: np.ndarray


def movement(
    columns: np.ndarray, site_of: np.ndarray, derived: np.ndarray, integer: np.ndarray
) -> Movement:
    """Tell a stuck chain from a scalar that is constant by construction."""
    low, high = columns.min(axis=1), columns.max(axis=1)
    finite = (np.isfinite(low) & np.isfinite(high)).all(axis=0)
    same = low.min(axis=0) == high.max(axis=0)
    constant = np.where(integer, same, within_rounding(low.min(axis=0), high.max(axis=0)))
    still = np.where(integer, low == high, within_rounding(low, high))
    # A fixed entry of a matrix is exactly constant, or 1 up to rounding, while other entries move.
    site_moves = np.bincount(site_of, weights=~still.all(axis=0))[site_of] > 0
    fixed_entry = constant & site_moves & (same | np.isclose(high[0], 1))
    # A count or an indicator may rightly keep one value through a whole chain.
    whole = np.zeros_like(constant)
    for position in np.flatnonzero(still.any(axis=0) & ~still.all(axis=0)):
        whole[position] = not (columns[..., position] % 1).any()
    stuck = still & ~(derived | fixed_entry | whole)
    frozen_chains = still.all(axis=1, keepdims=True)
    return Movement(finite, constant, stuck | (frozen_chains & ~fixed_entry))


def stuck_chains(table: pd.DataFrame, stuck: np.ndarray) -> Iterator[Problem]:
    """Name the chains and scalars that never move."""
    chains, rows = np.flatnonzero(stuck.any(axis=1)), table[stuck.any(axis=0)]
    if not chains.size:
        return
    still = f"the draws of {listed(rows.index)} never move"
    remedy = "Use a smaller step, another starting point, or float64."
    if len(chains) == len(stuck):
        remedy += " If a site is constant by construction, leave it out with var_names."
        yield _found("stuck", rows, f"Every chain is stuck: {still}.", remedy)
    else:
        who = f"Chain {chains[0]} is" if len(chains) == 1 else f"Chains {listed(chains)} are"
        yield _found("stuck", rows, f"{who} stuck: {still} there.", remedy)


def too_small(num_chains: int, num_draws: int) -> Iterator[Problem]:
    """Report a run that has too few draws or chains for the other checks."""
    if num_draws < thresholds.FEWEST_DRAWS_FOR_BURN_IN:
        missing = "burn-in" if num_draws >= thresholds.FEWEST_DRAWS else "ESS, R-hat and burn-in"
        swapped = " Check that the axes are [chain, draw, ...]." if num_chains > 16 else ""
        message = (
            f"Too few draws: with {num_draws} per chain, {missing} cannot be estimated, and the "
            "means and SDs are rough."
        )
        yield _found("too_few_draws", None, message, f"Take at least a few hundred.{swapped}")
    if num_chains == 1:
        message = (
            "There is only one chain, so R-hat can compare only its own parts, and nothing can "
            "show whether another start would end elsewhere."
        )
        yield _found("one_chain", None, message, "Run four, with num_chains=4.")


def slow_start(table: pd.DataFrame, burn_in: int | None) -> Iterator[Problem]:
    """Report draws that still show where the chains began."""
    if burn_in:
        message = (
            f"The first {burn_in:,} draws of each chain are burn-in: they still show where the "
            "chains started."
        )
        remedy = "Discard them with diagnosis.trim(), or use a longer warm-up."
        yield _found("burn_in", None, message, remedy)
    elif burn_in is None and not table["r_hat"].max() > thresholds.UNSETTLED_R_HAT:
        message = (
            "The chains never settled: they began far out and had not all arrived halfway through "
            "the run."
        )
        remedy = "Use a longer warm-up or a better starting point."
        yield _found("not_settled", None, message, remedy)


def disagreement(table: pd.DataFrame, r_hat_limits: np.ndarray) -> Iterator[Problem]:
    """Report chains that disagree with each other or with their own past."""
    r_hat = table["r_hat"].to_numpy()
    flagged = _worst_first(r_hat > r_hat_limits, r_hat)
    if not flagged.size:
        return
    worst, rows, names = flagged[0], table.iloc[flagged], listed(table.index[flagged])
    evidence = f"R-hat is {r_hat[worst]:.4g}, above the limit of {r_hat_limits[worst]:.4g}"
    if r_hat[worst] > thresholds.UNSETTLED_R_HAT:
        yield _found(
            "not_settled",
            rows,
            f"The chains never settled on one distribution for {names}: {evidence}.",
            "Take more draws. If that does not help, look at the traces: separate modes need a "
            "constraint that picks one, a funnel a non-centred form, and an endless drift a "
            "proper prior.",
        )
    else:
        remedy = "Take more draws, or write hierarchical terms in non-centred form."
        yield _found("high_r_hat", rows, f"The chains disagree on {names}: {evidence}.", remedy)


def too_few_effective(table: pd.DataFrame, target_ess: float | None) -> Iterator[Problem]:
    """Report an ESS that is too small to rely on, or that misses the target."""
    ess = np.nan_to_num(rank_ess(table))
    needed, wanted = thresholds.ess_floor(len(table), target_ess), thresholds.LEAST_ESS
    aim = f"where {wanted:.0f} are needed"
    if target_ess and target_ess >= needed:
        needed = max(needed, thresholds.ess_goal(len(table), target_ess))
        wanted, aim = target_ess, f"against the target of {target_ess:,.0f}"
    flagged = _worst_first(ess < needed, -ess)
    if flagged.size:
        least, rows = ess[flagged[0]], table.iloc[flagged]
        yield _found(
            "low_ess",
            rows,
            f"There are too few effective draws of {listed(rows.index)}: the ESS is "
            f"{int(least):,}, {aim}.",
            f"Take at least {math.ceil(wanted / max(least, 1)):,} times as many draws, write "
            'hierarchical terms in non-centred form, or use sampler="nuts".',
        )


def _moment_errors(table: pd.DataFrame, long_tailed: int) -> np.ndarray:
    """How uncertain each scalar's mean or SD is, whichever is worse, in SDs."""
    measured = np.maximum(table["mcse_mean"], table["mcse_sd"]) / table["sd"]
    index, reach, ess = table[["tail_index", "tail_reach", "ess_tail"]].to_numpy().T
    # Chance adds to the largest of many tail indices.
    luck = scipy.special.ndtri(1 - 1 / (max(long_tailed, 1) + 1))
    unseen = unseen_sd(index / (1 + luck / np.sqrt(effective_tail_draws(ess))), reach, ess)
    return np.fmax(measured.fillna(math.inf).to_numpy(), thresholds.UNSEEN_MARGIN * unseen)


def uncertain_moments(table: pd.DataFrame, target_ess: float | None) -> Iterator[Problem]:
    """Report means and SDs that are poorly known although the ranks have mixed."""
    ess, long_tailed = rank_ess(table), (table["tail_index"] > thresholds.LONG_TAIL).sum()
    errors = _moment_errors(table, long_tailed)
    mixed = ess >= thresholds.ess_floor(len(table), target_ess)
    too_large = errors > thresholds.moment_limits(ess, long_tailed, target_ess)
    flagged = _worst_first(mixed & too_large, errors)
    boundless, vague = flagged[errors[flagged] >= 1], flagged[errors[flagged] < 1]
    if len(rows := table.iloc[boundless]):
        yield _found(
            "heavy_tails",
            rows,
            f"The tails of {listed(rows.index)} are so heavy (tail index "
            f"{rows['tail_index'].max():.2f}) that the mean and SD may not exist.",
            "Report the median and quantiles, model the logarithm, or use a lighter-tailed prior.",
        )
    if len(rows := table.iloc[vague]):
        yield _found(
            "uncertain_moments",
            rows,
            f"Rare draws far out in the tails leave the mean or SD of {listed(rows.index)} "
            f"uncertain by about {errors[vague[0]]:.0%} of the SD.",
            "Take more draws, report the median and quantiles, or use a lighter-tailed prior.",
        )


def divergences(diverging: np.ndarray | None) -> Iterator[Problem]:
    """Report the transitions that an exact sampler says it could not follow."""
    if diverging is not None and (count := np.count_nonzero(diverging)):
        yield Problem(
            "divergence",
            (),
            f"{count:,} of {np.size(diverging):,} transitions diverged, so the sampler may miss a "
            "narrow part of the posterior.",
            "Write hierarchical terms in non-centred form, or use a smaller step (a higher "
            "target_accept_prob).",
        )
