"""The findings of a diagnosis, each as a sentence with its remedy."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import thresholds
from langevin_ppl.diagnostics.columns import within_rounding

_NAMES_SHOWN = 3


def listed(names: Sequence[str] | pd.Index) -> str:
    """The first few names, and a count of the rest."""
    shown = [str(name) for name in names[:_NAMES_SHOWN]]
    if len(names) > _NAMES_SHOWN:
        shown.append(f"{len(names) - _NAMES_SHOWN:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _worst_first(flagged: np.ndarray, badness: np.ndarray) -> np.ndarray:
    positions = np.flatnonzero(flagged)
    return positions[np.argsort(-badness[positions], kind="stable")]


def not_finite(names: pd.Index, columns: np.ndarray, broken: np.ndarray) -> Iterator[str]:
    """Name the scalars that hold NaN, and those that hold an infinity."""
    for word, test in (("NaN", np.isnan), ("an infinite value", np.isinf)):
        found = [
            position for position in np.flatnonzero(broken) if test(columns[..., position]).any()
        ]
        if found:
            draw, chain = np.argwhere(test(columns[..., found[0]]).T)[0]
            yield (
                f"The draws of {listed(names[found])} contain {word}, first at draw {draw} of "
                f"chain {chain}. Check the model for overflow and for log or sqrt of a negative "
                'number, then use a smaller step or sampler="mala".'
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


def stuck_chains(names: pd.Index, stuck: np.ndarray) -> Iterator[str]:
    """Name the chains and scalars that never move."""
    chains = np.flatnonzero(stuck.any(axis=1))
    if not chains.size:
        return
    scalars = listed(names[stuck.any(axis=0)])
    remedy = "Use a smaller step, another starting point, or float64."
    if len(chains) == len(stuck):
        yield (
            f"Every chain is stuck: the draws of {scalars} never move. {remedy} If a site is "
            "constant by construction, leave it out with var_names."
        )
    else:
        numbers = listed([str(chain) for chain in chains])
        who = f"Chain {numbers} is" if len(chains) == 1 else f"Chains {numbers} are"
        yield f"{who} stuck: the draws of {scalars} never move there. {remedy}"


def divergences(diverging: np.ndarray | None) -> Iterator[str]:
    """Report the transitions that an exact sampler could not follow."""
    if diverging is not None and (count := np.count_nonzero(diverging)):
        yield (
            f"{count:,} of {np.size(diverging):,} transitions diverged, so the sampler may miss a "
            "narrow part of the posterior. Write hierarchical terms in non-centred form, or use "
            "a smaller step (a higher target_accept_prob)."
        )


def disagreement(table: pd.DataFrame, r_hat_limits: np.ndarray) -> Iterator[str]:
    """Report chains that disagree with each other or with their own past."""
    r_hat = table["r_hat"].to_numpy()
    flagged = _worst_first(r_hat > r_hat_limits, r_hat)
    if not flagged.size:
        return
    worst, names = flagged[0], listed(table.index[flagged])
    evidence = f"R-hat is {r_hat[worst]:.4g}, above the limit of {r_hat_limits[worst]:.4g}"
    if r_hat[worst] > thresholds.UNSETTLED_R_HAT:
        yield (
            f"The chains never settled on one distribution for {names}: {evidence}. Take more "
            "draws. If that does not help, look at the traces: separate modes need a constraint "
            "that picks one, a funnel a non-centred form, and an endless drift a proper prior."
        )
    else:
        yield (
            f"The chains disagree on {names}: {evidence}. Take more draws, or write hierarchical "
            "terms in non-centred form."
        )


def too_few_effective(table: pd.DataFrame, target_ess: float | None) -> Iterator[str]:
    """Report an ESS that is too small to rely on, or that misses the target."""
    ess = np.nan_to_num(thresholds.rank_ess(table))
    needed = thresholds.ess_floor(len(table), target_ess)
    wanted, aim = 400.0, "where 400 are needed"
    if target_ess and target_ess >= needed:
        needed = max(needed, thresholds.ess_goal(len(table), target_ess))
        wanted, aim = target_ess, f"against the target of {target_ess:,.0f}"
    flagged = _worst_first(ess < needed, -ess)
    if flagged.size:
        least = ess[flagged[0]]
        yield (
            f"There are too few effective draws of {listed(table.index[flagged])}: the ESS is "
            f"{int(least):,}, {aim}. Take at least {math.ceil(wanted / max(least, 1)):,} times as "
            'many draws, write hierarchical terms in non-centred form, or use sampler="nuts".'
        )


def uncertain_moments(table: pd.DataFrame, target_ess: float | None) -> Iterator[str]:
    """Report means and SDs that are poorly known although the ranks have mixed."""
    errors = thresholds.moment_errors(table)
    mixed = thresholds.rank_ess(table) >= thresholds.ess_floor(len(table), target_ess)
    flagged = _worst_first(mixed & (errors > thresholds.moment_limits(table, target_ess)), errors)
    boundless, vague = flagged[errors[flagged] >= 1], flagged[errors[flagged] < 1]
    if boundless.size:
        yield (
            f"The tails of {listed(table.index[boundless])} are so heavy (tail index "
            f"{table['tail_index'].iloc[boundless].max():.2f}) that the mean and SD may not exist. "
            "Report the median and quantiles, model the logarithm, or use a lighter-tailed prior."
        )
    if vague.size:
        yield (
            f"Rare draws far out in the tails leave the mean or SD of {listed(table.index[vague])} "
            f"uncertain by about {errors[vague[0]]:.0%} of the SD. Take more draws, report the "
            "median and quantiles, or use a lighter-tailed prior."
        )
