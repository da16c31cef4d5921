"""The one search beyond a first optimum. It goes on for as long as it finds something new."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from langevin_ppl.optimize.modes.scout import Leads, Scout
from langevin_ppl.optimize.search.modes import BATCH, Modes, finite_starts, random_starts
from langevin_ppl.optimize.search.quasi_newton import Evaluate, minimize

MOST_MODES = 16
_MOST_ROUNDS, _FEWEST_QUIET_ROUNDS = 32, 2
# Enough to lose most of the height of a draw of the prior, which would hide a barrier.
_FIRST_ITERATIONS = 10


class Quest(NamedTuple):
    """What a search is for.

    Attributes:
        descend: From a batch of starts and the known modes, to all of them, the best first.
        count: How many kinds of mode among them matter.
    """

    evaluate: Evaluate
    descend: Callable[[np.ndarray, Modes], Modes]
    count: Callable[[Modes], int]


def explore(scout: Scout, quest: Quest, modes: Modes) -> tuple[Modes, bool]:
    """All the modes found, the best first, and whether the search was finished.

    With one optimum, a round without news finishes it. With more, it takes as many such rounds as
    there are kinds of mode. It is left unfinished once its potential has spent its budget.
    """
    quiet, kinds = 0, quest.count(modes)
    leads: Leads | None = None
    for index in range(_MOST_ROUNDS):
        best = modes.position[0]
        leads = leads or scout.along_lines(best)
        waiting, leads = leads.starts[:BATCH], leads._replace(starts=leads.starts[BATCH:])
        if len(waiting):
            modes = quest.descend(waiting, modes)
        if len(starts := _starts(scout, quest.evaluate, modes, index)):
            modes = quest.descend(starts, modes)
        before, kinds = kinds, quest.count(modes)
        moved = not np.array_equal(modes.position[0], best)
        quiet = 0 if moved or kinds != before else quiet + 1
        patience = 1 if len(modes.energy) == 1 else max(kinds, _FEWEST_QUIET_ROUNDS)
        if quiet >= patience or (index and not modes.regular[0]):
            return modes, leads.resolved
        if (kinds > MOST_MODES and not moved) or getattr(quest.evaluate, "is_spent", False):
            break
        leads = None if moved else leads
    return modes, False


def _starts(scout: Scout, evaluate: Evaluate, modes: Modes, index: int) -> np.ndarray:
    """Draws of the prior. While there is only one mode, those alone that lie behind a barrier."""
    starts, stream = scout.screened(index, modes.position), scout.randomness.stream(index)
    if not modes.regular[0]:
        # From higher up, a descent would end in the neck of a funnel again, and deeper each time.
        energies = scout.energies(np.vstack([modes.position[0], starts]))
        return starts[energies[1:] < energies[0]]
    if len(modes.energy) == 1:
        square = modes.factor.shape[1] == modes.factor.shape[2]
        factor = modes.factor[0] if square else None
        ends = minimize(evaluate, starts, factor=factor, max_iterations=_FIRST_ITERATIONS).position
        return ends[scout.parted(modes.position[0], ends)]
    if index and not scout.density.function.has_open_loop:
        # By turns the usual starts, and others between and beyond the modes found so far.
        usual = random_starts(stream.stream(1), starts.shape[1])
        low, high = modes.position[modes.weighty].min(0), modes.position[modes.weighty].max(0)
        reach = np.maximum(high - low, 3 * np.linalg.norm(modes.factor[0], axis=1))
        around = (low + high) / 2 + reach * (2 * stream.stream(2).uniform(usual.shape) - 1)
        starts = np.vstack([starts[:3], usual[index % 2 :: 4], around[:3]])
    starts, usable = finite_starts(evaluate, starts, stream.stream(3))
    return starts[usable]
