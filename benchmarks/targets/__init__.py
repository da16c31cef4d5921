"""The registry: every target by group and name. A module is imported when its group is used."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

from benchmarks.target import Target

Makers = dict[str, Callable[[], Target]]
GROUPS = {
    "shapes": ["shapes.TARGETS"],
    "assorted": ["regressions.TARGETS", "groups.TARGETS", "processes.TARGETS", "weak_data.TARGETS"],
    "held-out": ["held_out_applied.TARGETS", "held_out_awkward.TARGETS"],
    "regressions": ["posteriordb.REGRESSIONS"],
    "hard": ["posteriordb.HARD"],
    "hierarchies": ["hierarchies.CENTRED"],
    "noncentred": ["hierarchies.NONCENTRED"],
    "slow": ["slow.TARGETS"],
    "slow-tenfold": ["slow.TENFOLD"],
    "slow-formulas": ["slow.FORMULAS"],
    "slow-held-out": ["slow_held_out.TARGETS"],
    "many-rows": ["large.ROWS"],
    "many-groups": ["large.GROUPS"],
    "families": ["families.TARGETS"],
    "mixed": ["mixed.TARGETS"],
    "analyses": ["analyses.TARGETS"],
    "large-tables": ["large.TABLES"],
}


def makers_in(namespace: dict[str, Any]) -> Makers:
    """A module's own functions that take no arguments."""
    own = [x for x in namespace.values() if inspect.isfunction(x) and x.__globals__ is namespace]
    return {x.__name__: x for x in own if not inspect.signature(x).parameters}


def members(group: str) -> Makers:
    found: Makers = {}
    for module, name in (source.split(".") for source in GROUPS[group]):
        found |= getattr(import_module(f"{__name__}.{module}"), name)
    return found


def select(names: list[str]) -> list[tuple[str, str]]:
    """The group and name of each target that these names of groups or targets stand for."""
    found = []
    for name in names:
        if name in GROUPS:
            found += [(name, member) for member in members(name)]
        elif group := next((group for group in GROUPS if name in members(group)), None):
            found.append((group, name))
        else:
            raise SystemExit(f"{name!r} is no target or group. `--list` names them.")
    return list(dict.fromkeys(found))


def load(group: str, name: str) -> Target:
    return replace(members(group)[name](), name=name)
