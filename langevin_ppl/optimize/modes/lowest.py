"""The search for modes as a point estimate needs it: only the lowest energy matters."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from langevin_ppl.density import Randomness
from langevin_ppl.optimize.modes.exploration import Quest, explore
from langevin_ppl.optimize.modes.scout import Scout
from langevin_ppl.optimize.search.modes import Modes, find_basins
from langevin_ppl.optimize.search.oracle import Iterate, Oracle
from langevin_ppl.optimize.search.outcomes import SearchEnd

# These say nothing of where an optimum lies, so there is nothing to compare another with.
_NO_PLACE = ("unbounded", "no optimum", "out of steps")
_UNFINISHED = (
    "The density has so many local optima that the search could not try them all, and this is only "
    "the best one found. Narrow the prior of any period or frequency, or give init_params."
)


def lowest_optimum(
    oracle: Oracle, end: SearchEnd, conclude: Callable[[Iterate], SearchEnd], randomness: Randomness
) -> SearchEnd:
    """`end`, or the end of a search from a better place anywhere in the prior."""
    if end.outcome in _NO_PLACE:
        return end
    position, energy = end.point.position[None], np.array([end.point.value])
    first = Modes(position, energy, np.zeros((*position.shape, 0)), -energy, np.array([True]))
    descend = partial(find_basins, oracle, among=np.zeros(0, int))
    scout = Scout(oracle.density, randomness, oracle.function, sign=1)
    modes, finished = explore(scout, Quest(oracle, descend, lambda _: 1), first)
    # The likelihood of a mixture is unbounded at each row, and its best proper optimum is meant.
    for start in modes.position[modes.energy < end.point.value][:3]:
        other = conclude(oracle.at(start))
        if other.outcome != "unbounded" and other.point.value < end.point.value:
            end = other
            break
    if end.outcome == "converged" and not finished:
        return replace(end, outcome="many optima", message=_UNFINISHED)
    return end
