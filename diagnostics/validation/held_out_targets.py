"""Targets for measuring the verdict once its thresholds are frozen.

They are model-written, without sight of the thresholds or of the sampler's results on them. Do
not tune on them: after a threshold changes, only fresh targets give a held-out figure.

A target is "well-behaved" if its density is smooth, with one mode and no funnel. That was decided
from the mathematics. Each maker computes its answer when it is called, in a few seconds at most.
"""

from collections.abc import Callable

import held_out_groups
import held_out_processes
import held_out_regressions
import latest_groups
import latest_others
from problem import Problem

LATEST: dict[str, Callable[[], Problem]] = {
    maker.__name__: maker for module in (latest_groups, latest_others) for maker in module.MAKERS
}
HELD_OUT: dict[str, Callable[[], Problem]] = {
    maker.__name__: maker
    for module in (held_out_regressions, held_out_groups, held_out_processes)
    for maker in module.MAKERS
} | LATEST
