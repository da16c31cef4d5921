"""From the records of timed runs to speeds, and to ratios of speeds."""

import math
from typing import NamedTuple

import harness
from contenders import CHAINS, MCLMC_STEPS_PER_ITERATION
from harness import Limits, Record
from race import median


class Rate(NamedTuple):
    """Effective draws per unit of cost, or a ratio of two such. NaN when not measured.

    It is a bound when a peer hit the time limit: from above for a speed, from below for a ratio.
    """

    value: float
    is_bound: bool = False

    def text(self, sign: str) -> str:
        prefix = f"{sign} " if self.is_bound and math.isfinite(self.value) else ""
        return prefix + harness.figure(self.value)


def most_draws(record: Record) -> int:
    settings = record["settings"]
    steps = MCLMC_STEPS_PER_ITERATION if record["contender"] == "mclmc" else 1
    return settings.get("chains", CHAINS) * settings["draws"] * steps


def run_rate(record: Record, cost: str, call: int, limits: Limits) -> Rate:
    if call < len(record["results"]):
        result = record["results"][call]
        counts = limits.hold(result) and result["trusted"] is not False
        return Rate(result["ess"] * counts / result[cost])
    if call >= record["calls"]:
        return Rate(math.nan)
    if not record["peer"]:
        return Rate(0.0)
    # A peer that was stopped is credited with independent draws, finished at that moment.
    if record["ending"] == "time limit" and cost == "seconds" and call == len(record["results"]):
        return Rate(most_draws(record) / record["limit"], is_bound=True)
    return Rate(math.nan)


def rate(records: list[Record], cost: str, limits: Limits, call: int = 0) -> Rate:
    """The median over seeds. A run that is inaccurate, or that we doubt, has a speed of zero."""
    rates = [run_rate(record, cost, call, limits) for record in records]
    known = [found for found in rates if not math.isnan(found.value)]
    return Rate(median([found.value for found in known]), any(found.is_bound for found in known))


def ratio(ours: Rate, theirs: Rate) -> Rate:
    if math.isnan(ours.value) or math.isnan(theirs.value):
        return Rate(math.nan)
    if theirs.value == 0:
        return Rate(math.inf if ours.value else 0.0)
    return Rate(ours.value / theirs.value, theirs.is_bound)
