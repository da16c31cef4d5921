"""The checks that draws alone allow. Each yields the `Problem`s that it finds.

`table` has a row of statistics for each scalar, and the `site` that it belongs to.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import convergence, thresholds
from langevin_ppl.diagnostics.columns import Columns, within_rounding
from langevin_ppl.diagnostics.problem import Code, Problem, listed


def from_draws(code: Code, rows: pd.DataFrame | None, message: str, remedy: str) -> Problem:
    sites = () if rows is None else tuple(rows["site"].unique())
    return Problem(code, sites, message, remedy, from_draws=True)


def worst_first(flagged: np.ndarray, badness: np.ndarray) -> np.ndarray:
    positions = np.flatnonzero(flagged)
    return positions[np.argsort(-badness[positions], kind="stable")]


def rank_ess(table: pd.DataFrame) -> np.ndarray:
    """The smaller of each scalar's bulk and tail ESS."""
    return np.minimum(table["ess_bulk"].to_numpy(), table["ess_tail"].to_numpy())


def not_finite(table: pd.DataFrame, columns: Columns, broken: np.ndarray) -> Iterator[Problem]:
    """Name the scalars that hold NaN, and those that hold an infinity."""
    for word, test in (("NaN", np.isnan), ("an infinite value", np.isinf)):
        if found := [at for at in np.flatnonzero(broken) if test(columns[at]).any()]:
            draw, chain = np.argwhere(test(columns[found[0]]).T)[0]
            yield from_draws(
                "not_finite",
                table.iloc[found],
                f"The draws of {listed(table.index[found])} contain {word}, first at draw {draw} "
                f"of chain {chain}.",
                "Check the model for overflow and for log or sqrt of a negative number, then use "
                "a smaller step.",
            )


@dataclass(frozen=True)
class Movement:
    """Which scalars stand still. `stuck` is `[chain, scalar]`, and the others `[scalar]`."""

    finite: np.ndarray
    constant: np.ndarray
    stuck: np.ndarray


def movement(
    columns: Columns, site_of: np.ndarray, derived: np.ndarray, integer: np.ndarray
) -> Movement:
    """Tell a stuck chain from a scalar that is constant by construction."""
    low, high = columns.extremes()
    finite = (np.isfinite(low) & np.isfinite(high)).all(axis=0)
    same = low.min(axis=0) == high.max(axis=0)
    constant = np.where(integer, same, within_rounding(low.min(axis=0), high.max(axis=0)))
    still = np.where(integer, low == high, within_rounding(low, high))
    # A fixed entry of a matrix is exactly constant, or 1 up to rounding, while other entries move.
    site_moves = np.bincount(site_of, weights=~still.all(axis=0))[site_of] > 0
    fixed_entry = constant & site_moves & (same | np.isclose(high[0], 1))
    # A count or an indicator may rightly keep one value through a whole chain.
    whole, rare = np.zeros_like(constant), np.zeros_like(constant)
    for position in np.flatnonzero(still.any(axis=0) & ~still.all(axis=0)):
        draws = columns[position]
        whole[position] = not (draws % 1).any()
        others = np.count_nonzero(draws != np.median(draws))
        rare[position] = whole[position] and others <= 3 * len(draws)
    stuck = still & ~(derived | fixed_entry | whole)
    frozen_chains = still.all(axis=1, keepdims=True)
    return Movement(finite, constant, stuck | (frozen_chains & ~fixed_entry & ~rare))


def stuck_chains(table: pd.DataFrame, stuck: np.ndarray) -> Iterator[Problem]:
    """Name the chains and scalars that never move."""
    chains, rows = np.flatnonzero(stuck.any(axis=1)), table[stuck.any(axis=0)]
    if not chains.size:
        return
    still = f"the draws of {listed(rows.index)} never move"
    remedy = "Use a smaller step, another starting point, or float64."
    if len(chains) == len(stuck):
        remedy += " If one is constant by construction, leave it out of diagnose's var_names."
        yield from_draws("stuck", rows, f"Every chain is stuck: {still}.", remedy)
    else:
        who = f"Chain {chains[0]} is" if len(chains) == 1 else f"Chains {listed(chains)} are"
        yield from_draws("stuck", rows, f"{who} stuck: {still} there.", remedy)


def too_small(num_chains: int, num_draws: int) -> Iterator[Problem]:
    """Report a run that has too few draws or chains for the other checks."""
    if num_draws < thresholds.FEWEST_DRAWS_FOR_BURN_IN:
        missing = "burn-in" if num_draws >= thresholds.FEWEST_DRAWS else "ESS, R-hat and burn-in"
        swapped = " Check that the axes are [chain, draw, ...]." if num_chains > 16 else ""
        message = (
            f"Too few draws: with {num_draws} per chain, {missing} cannot be estimated, and the "
            "means and SDs are rough."
        )
        yield from_draws("too_few_draws", None, message, f"Take at least a few hundred.{swapped}")
    if num_chains == 1:
        message = (
            "There is only one chain, so R-hat can compare only its own parts, and nothing can "
            "show whether another start would end elsewhere."
        )
        yield from_draws("one_chain", None, message, "Run four, with num_chains=4.")


def identical_chains(columns: Columns) -> Iterator[Problem]:
    """Name chains that are copies of each other, at least once they have forgotten their start."""
    late = columns.after(columns.shape[1] // 2).parts
    ends = np.concatenate([x[:, -8:] for x in late], axis=2)
    chains = sorted(range(len(ends)), key=lambda chain: ends[chain].tobytes())

    def are_copies(first: int, second: int) -> bool:
        if not all(np.array_equal(x[first], x[second]) for x in (ends, *late)):
            return False
        # Chains of a count that seldom changes may agree by chance.
        return np.any([np.any(x[first, 1:] != x[first, :-1], 1) for x in late], 0).sum() >= 20

    copies = [pair for pair in itertools.pairwise(chains) if are_copies(*pair)]
    if copies:
        yield from_draws(
            "identical_chains",
            None,
            f"Chains {listed(np.unique(copies))} are identical, so the ESS counts the same draws "
            "more than once and R-hat compares nothing.",
            "Give each chain its own random key or seed, and check that no file is listed twice.",
        )


def separate_modes(table: pd.DataFrame, columns: Columns) -> Iterator[Problem]:
    """Report chains that have each settled, but in different places. `columns` match `table`."""
    apart = worst_first(
        (table["r_hat"] > thresholds.UNSETTLED_R_HAT).to_numpy(), table["r_hat"].to_numpy()
    )
    if not apart.size:
        return
    draws = np.moveaxis(columns.take(apart), 0, 2)
    means, sds = draws.mean(1), draws.std(1).mean(0)
    worst = (np.ptp(means, axis=0) / sds).argmax()
    within = draws[..., worst] - means[:, worst, None]
    settled = convergence.ess(within, "bulk") >= thresholds.SETTLED_CHAIN_ESS * len(draws)
    if not (settled and np.ptp(means[:, worst]) > thresholds.MODE_DISTANCE * sds[worst]):
        return
    rows, low, high = table.iloc[apart], means[:, worst].argmin(), means[:, worst].argmax()
    message = (
        "The chains never settled on one distribution. They sit in separate modes of "
        f"{listed(rows.index)}, and none crosses between them"
    )
    # Under another labelling, each chain has the other's value in some other scalar.
    pairs = ((low, high), (high, low))
    if all((abs(means[a] - means[b, worst]) < sds[worst]).any() for a, b in pairs):
        message += ". The modes look like relabellings of each other: the same values, swapped."
        remedy = "Pick one labelling, for example with an ordered prior (OrderedTransform)."
    else:
        message += ", so the draws do not tell how probable each is."
        remedy = "More draws will not help. Use a prior or a constraint that picks one mode."
    yield from_draws("separate_modes", rows, message, remedy)


def slow_start(table: pd.DataFrame, burn_in: int | None) -> Iterator[Problem]:
    """Report draws that still show where the chains began."""
    if burn_in:
        message = (
            f"The first {burn_in:,} draws of each chain are burn-in: they still show where the "
            "chains started."
        )
        remedy = "Discard them with diagnosis.trim(), or use a longer warm-up."
        yield from_draws("burn_in", None, message, remedy)
    elif burn_in is None and not table["r_hat"].max() > thresholds.UNSETTLED_R_HAT:
        message = (
            "The chains never settled: they began far out and had not all arrived halfway through "
            "the run."
        )
        remedy = "Use a longer warm-up or a better starting point."
        yield from_draws("not_settled", None, message, remedy)


def disagreement(table: pd.DataFrame, r_hat_limits: np.ndarray) -> Iterator[Problem]:
    """Report chains that disagree with each other or with their own past."""
    r_hat = table["r_hat"].to_numpy()
    flagged = worst_first(r_hat > r_hat_limits, r_hat)
    if not flagged.size:
        return
    worst, rows, names = flagged[0], table.iloc[flagged], listed(table.index[flagged])
    # Rounded apart, so that the two never read the same.
    shown, limit = np.ceil(1000 * r_hat[worst]) / 1000, np.floor(1000 * r_hat_limits[worst]) / 1000
    evidence = f"R-hat is {shown:.4g}, above the limit of {limit:.4g}"
    if r_hat[worst] > thresholds.UNSETTLED_R_HAT:
        yield from_draws(
            "not_settled",
            rows,
            f"The chains never settled on one distribution for {names}: {evidence}.",
            "Take more draws. If the traces drift without end, the prior must be proper.",
        )
    else:
        remedy = "Take more draws."
        yield from_draws("high_r_hat", rows, f"The chains disagree on {names}: {evidence}.", remedy)


def too_few_effective(table: pd.DataFrame, target_ess: float | None) -> Iterator[Problem]:
    """Report an ESS that is too small to rely on, or that misses the target."""
    ess = np.nan_to_num(rank_ess(table))
    needed, wanted = thresholds.ess_floor(len(table), target_ess), thresholds.LEAST_ESS
    aim = f"where {wanted:.0f} are needed"
    if target_ess and target_ess >= needed:
        needed = max(needed, thresholds.ess_goal(len(table), target_ess))
        wanted, aim = target_ess, f"against the target of {target_ess:,.0f}"
    flagged = worst_first(ess < needed, -ess)
    if flagged.size:
        least, rows = ess[flagged[0]], table.iloc[flagged]
        yield from_draws(
            "low_ess",
            rows,
            f"There are too few effective draws of {listed(rows.index)}: the ESS is "
            f"{int(least):,}, {aim}.",
            f"Take at least {math.ceil(wanted / max(least, 1)):,} times as many draws.",
        )


def divergences(diverging: np.ndarray | None) -> Iterator[Problem]:
    """Report the transitions that an exact sampler says it could not follow."""
    if diverging is not None and (count := np.count_nonzero(diverging)):
        yield Problem(
            "divergence",
            (),
            f"{count:,} of {np.size(diverging):,} transitions diverged, so the sampler may miss a "
            "narrow part of the posterior.",
            "Use a smaller step (a higher target_accept_prob).",
        )
