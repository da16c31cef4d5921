"""The exceptions and the warning that the package raises, and checks of plain arguments."""

import math
import operator
from typing import Any

from langevin_ppl.text import escaped

_LIST_ITEM = "\n- "


class LangevinError(Exception):
    """Base class of every error that this package raises on purpose."""

    def __str__(self) -> str:
        # One line, whatever the names in it hold.
        return escaped(super().__str__())


class InputError(LangevinError, ValueError):
    """A model, table or argument cannot be used. The message gives the cause and a remedy."""


class WriteError(InputError, OSError):
    """An output cannot be written. The message names it, and what was there is unchanged."""


class LangevinWarning(UserWarning):
    """A result was returned, but there is a reason to doubt it."""

    def __str__(self) -> str:
        # One line, which a list of reasons may follow.
        return _LIST_ITEM.join(map(escaped, super().__str__().split(_LIST_ITEM)))


def require_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int, or raise `InputError` unless it is a whole number ≥ `minimum`."""
    try:
        count = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        count = None
    if count is None or count < minimum:
        raise InputError(f"{name}={value!r} cannot be used. Give an integer of {minimum} or more.")
    return count


def optional_count(name: str, value: Any, minimum: int = 1) -> int | None:
    """`require_count` for an argument whose None means "choose for me"."""
    return None if value is None else require_count(name, value, minimum)


def require_positive(name: str, value: Any) -> float:
    """Return `value` as a float, or raise `InputError` unless it is finite and above zero."""
    try:
        number = math.nan if isinstance(value, bool | str) else float(value)
    except (OverflowError, TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{name}={value!r} cannot be used. Give a finite number above 0.")
    return number
