"""Read mgcv's and brms's smooth terms, such as s(x, by=g) and gp(x)."""

import math
from collections.abc import Callable

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.calls import arguments_of, called
from langevin_ppl.regression.formula.functions import MOST_BASIS_COLUMNS
from langevin_ppl.regression.formula.terms import SmoothTerm

KINDS = {"s": "s", "gp": "gp", "hsgp": "gp"}
# mgcv's names for bases of the same curves under the same penalty.
_CUBIC = ("tp", "cr", "ps", "bs")
_OTHER_BASES = {
    "cc": "For a cycle, give its length, as in s(month, period=12).",
    "re": "For group effects, write (1 | group).",
    "fs": "For a curve in each group, write s(x, by=group).",
    "gp": "For a Gaussian process, write gp(x).",
}
_FEWEST = 3


def smooth_term(text: str, factor: Callable[[str], str]) -> SmoothTerm:
    """`factor` gives the name of the factor that an argument's text stands for."""
    kind, (along, options) = KINDS[called(text)], arguments_of(text)
    basis = options.pop("bs", "tp").strip("'\"")
    if basis not in _CUBIC:
        remedy = _OTHER_BASES.get(basis, "Leave bs out.")
        raise InputError(f"In {text[:80]!r}, there is no basis {basis!r}. {remedy}")
    size, by = options.pop("k", None) or options.pop("m", None), options.pop("by", None)
    period = options.pop("period", None) if kind == "s" and len(along) == 1 else None
    names = tuple(dict.fromkeys(map(factor, along)))
    if options or not 1 <= len(along) <= 2 or len(names) < len(along):
        raise InputError(
            f"Cannot use {text[:80]!r}. Write {kind}(x) or {kind}(x, z), and if need be by=group, "
            "or k= for the number of basis functions. s(x) may also have a period=."
        )
    if size is not None and not (size.isdecimal() and _FEWEST <= int(size) <= MOST_BASIS_COLUMNS):
        raise InputError(
            f"In {text[:80]!r}, give from {_FEWEST} to {MOST_BASIS_COLUMNS} basis functions, or "
            "leave the number out."
        )
    return SmoothTerm(
        kind,
        names,
        by=None if by is None else factor(by),
        size=None if size is None else int(size),
        period=None if period is None else _period(period, text),
    )


def _period(number: str, text: str) -> float:
    try:
        if 0 < float(number) < math.inf:
            return float(number)
    except ValueError:
        pass
    raise InputError(f"In {text[:80]!r}, give the period as a positive number, such as 365.25.")
