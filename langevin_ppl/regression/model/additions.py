"""Read what a formula's left side says of the response, as the fields of a `Response`."""

from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.design import Columns, Design, labels_of
from langevin_ppl.regression.formula.evaluation import as_numbers
from langevin_ppl.regression.formula.responses import CENSORING, SIDES_IN_WORDS
from langevin_ppl.regression.model.families import Family
from langevin_ppl.tables.columns import label_text
from langevin_ppl.tables.names import describe_rows, listing

Arrays = dict[str, np.ndarray]
_LEFT, _EXACT, _RIGHT, _INTERVAL = -1, 0, 1, 2
_SIDES = {"left": _LEFT, "none": _EXACT, "right": _RIGHT, "interval": _INTERVAL}
_SIDES |= {str(x): x for x in _SIDES.values()} | {"false": _EXACT, "true": _RIGHT}
# In a design's states: the label that `Surv` takes for an event, and the one for none.
_EVENT = "event labels"


def _numbers(design: Design, key: str, columns: Columns, rows: pd.Index) -> np.ndarray:
    """NaN where a value is blank, or its column absent."""
    name = design.formula.additions[key]
    needed = design.formula.columns([name])
    if not all(column in columns and columns[column].notna().any() for column in needed):
        return np.full(len(rows), np.nan)
    own = columns if needed else {"": rows.to_series()}
    numbers = as_numbers(design.value(name, own), name, rows, finite=False)
    return np.array(np.broadcast_to(numbers, len(rows)))


def _refuse(bad: np.ndarray, rows: pd.Index, fault: str, remedy: str) -> None:
    if bad.any():
        raise InputError(f"{fault} in {describe_rows(rows[bad])}. {remedy}")


def read_conditions(design: Design, family: Family, columns: Columns, rows: pd.Index) -> Arrays:
    """What a prediction depends on too. A row that lacks one of these is taken to have none."""
    additions, found = design.formula.additions, {}
    for key, what in (("errors", "standard error"), ("precisions", "precision")):
        if key in additions:
            x = found[key] = _numbers(design, key, columns, rows)
            may_be_zero = key == "errors" and "sigma" in additions
            bad = np.isinf(x) | (x < 0 if may_be_zero else x <= 0)
            fault = f"The {what} {additions[key]!r} is not a positive number"
            _refuse(bad, rows, fault, "Correct or remove those rows.")
    # The bounds themselves can be observed, so a count must be above the last one below.
    is_discrete = family.support.is_discrete
    if "lowest" in additions:
        x = _numbers(design, "lowest", columns, rows)
        found["floor"] = np.fmax(np.ceil(x) - 1 if is_discrete else x, -np.inf)
    if "highest" in additions:
        x = _numbers(design, "highest", columns, rows)
        found["ceiling"] = np.fmin(np.floor(x) if is_discrete else x, np.inf)
    empty = np.asarray(found.get("floor", -np.inf) >= found.get("ceiling", np.inf))
    _refuse(empty, rows, "The bounds leave the response no room", "Give lb below ub.")
    return found


def read_outcome(
    design: Design, family: Family, columns: Columns, rows: pd.Index
) -> tuple[np.ndarray, Arrays]:
    """The response of complete rows, and how it is censored."""
    formula, support = design.formula, family.support
    name, bounds = formula.response, read_conditions(design, family, columns, rows)
    floor, ceiling = bounds.get("floor", -np.inf), bounds.get("ceiling", np.inf)
    outside = f"{name!r} is outside the bounds at which it is truncated"
    remedy = "Correct or remove those rows. If a bound stands for the values past it, use cens()."
    if formula.additions.keys().isdisjoint(CENSORING):
        y = support.encode(family.name, design, columns, rows)
        _refuse((y < floor + support.is_discrete) | (y > ceiling), rows, outside, remedy)
        return y, {}
    start, stop = _ends(design, columns, rows)
    is_exact = start == stop
    is_open = ~is_exact & (start <= support.ends[0]) & np.isfinite(stop)
    y = support.checked(family.name, name, np.where(is_open, stop, start), rows)
    low = np.maximum(np.where(is_open, -np.inf, support.below(start)), floor)
    high = np.minimum(np.floor(stop) if support.is_discrete else stop, ceiling)
    _refuse(
        np.where(is_exact, low > high - support.is_discrete, low >= high), rows, outside, remedy
    )
    # Ends that no row has are left out, which spares the work of their tails.
    ends = {"low": np.where(is_exact, -np.inf, low), "high": np.where(is_exact, np.inf, high)}
    ends = {key: x for key, x in ends.items() if np.isfinite(x).any()}
    return y, {"censored": ~is_exact, **ends} if ends else {}


def _ends(design: Design, columns: Columns, rows: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each row's response can be."""
    name, additions = design.formula.response, design.formula.additions
    y = as_numbers(design.value(name, columns), name, rows, finite="open" not in additions)
    if "open" in additions:
        start, stop = np.fmax(y, -np.inf), np.fmin(_numbers(design, "open", columns, rows), np.inf)
        fault = f"{name!r} and {additions['open']!r} are both blank"
        _refuse(np.isinf(start) & np.isinf(stop), rows, fault, "Remove those rows.")
    else:
        sides = _sides(design, columns, rows)
        upper = _numbers(design, "upper", columns, rows) if "upper" in additions else np.nan
        _refuse(
            (sides == _INTERVAL) & np.isnan(upper),
            rows,
            f"{name!r} is censored in an interval (the code 2) that has no upper end",
            "Give it as in y | cens(status, upper). If 2 marks an event, write Surv(time, status).",
        )
        start = np.where(sides == _LEFT, -np.inf, y)
        stop = np.select([sides == _RIGHT, sides == _INTERVAL], [np.inf, upper], y)
    fault = f"The interval of {name!r} ends before it starts"
    _refuse(stop < start, rows, fault, "Give its lower end first.")
    return start, stop


def _sides(design: Design, columns: Columns, rows: pd.Index) -> np.ndarray:
    additions = design.formula.additions
    name = additions.get("event") or additions["status"]
    value: Any = design.value(name, columns)
    positions, labels = labels_of(value if np.ndim(value) else np.full(len(rows), value))
    found, known = [label_text(each).casefold() for each in labels], _SIDES
    remedy = f"Use {listing(list(_SIDES)[:4])}, or in their order -1, 0, 1 and 2."
    if "event" in additions:
        # As in R, 1 is an event unless the codes are 1 and 2.
        censored, event = design.states.setdefault(
            _EVENT, ["1", "2"] if "2" in found else ["0", "1"]
        )
        known = {censored: _RIGHT, event: _EXACT, "false": _RIGHT, "true": _EXACT}
        remedy = (
            "Surv takes 0 and 1, 1 and 2, or False and True, where the second is an event. To name "
            f"the event yourself, write Surv(time, {name} == {labels[-1]!r})."
        )
    elif "none" in found and design.formula.columns([name]) == [name]:
        design.states.setdefault(SIDES_IN_WORDS, list(map(label_text, labels)))
    if unknown := [label for label in found if label not in known]:
        bad = np.isin(found, unknown)[positions]
        _refuse(bad, rows, f"{name!r} has the code {listing(unknown)}", remedy)
    return np.array([known[label] for label in found])[positions]
