"""Refuse or question a formula that would not do what it says, or would cost too much.

These checks are for a new fit. A saved one keeps the meaning that it was fitted with.
"""

import itertools
import math
import warnings
from collections.abc import Collection, Mapping, Sequence

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.regression.formula.expressions import LOGIC_ADVICE, Call, walk
from langevin_ppl.regression.formula.parser import Formula
from langevin_ppl.regression.formula.terms import INTERCEPT, Term

MOST_COLUMNS = 2_000
MOST_CELLS = 500_000_000
# Without the lower-order terms, formulaic's work grows sevenfold with each category of a term.
MOST_CATEGORIES_IN_A_TERM = 8


def check_terms(formula: Formula) -> None:
    """What can be told without the values of any column."""
    losses = formula.losses
    if len(formula.terms) > MOST_COLUMNS:
        raise InputError(
            f"The formula has {len(formula.terms):,} terms, and the limit of a design is "
            f"{MOST_COLUMNS:,} columns. Name the predictors that you need, or use fewer "
            "interactions."
        )
    if losses.has_empty_product:
        raise InputError(
            "The formula multiplies a term by 0, by a negative or by an empty sum, which would "
            "drop it. Put arithmetic inside I(...), as in I(a * -b)."
        )
    for node in walk(list(formula.factors.values())):
        if isinstance(node, Call) and node.lacks_brackets:
            _warn(f"In {node.text[:80]!r}, &, | and ~ apply before the comparison. {LOGIC_ADVICE}")
        if isinstance(node, Call) and str(node.function).startswith("contr."):
            _require_no_count(node)
    for term in filter(formula.is_offset, losses.absent):
        inside = term.name.removeprefix("offset(")[:-1]
        negated = f"-{inside}" if " " not in inside else f"-({inside})"
        raise InputError(
            f"A minus takes a term out of a formula, so '- {term.name}' would do nothing. To "
            f"subtract it, write + offset({negated})."
        )
    for term in filter(formula.is_offset, losses.repeated):
        _warn(f"{term.name} is written twice, and counts once. Multiply inside it to double it.")
    for term in dict.fromkeys(losses.absent):
        if term == INTERCEPT:
            _warn(
                "The model keeps its intercept. To remove it, write 0 + x, not (0 + x) or (x - 1)."
            )
        elif term.name != formula.response:
            _warn(
                f"A minus takes a term out of a formula, and {term.name!r} is not among those "
                f"before it, so '- {term.name}' does nothing. For a difference, write I(a - b)."
            )
            break


def _require_no_count(coding: Call) -> None:
    if any(type(x) in (int, float) for x in (*coding.arguments, *coding.keywords.values())):
        raise InputError(
            f"In R, a number in {coding.text!r} counts levels, and here it would name one. Write "
            f"{coding.function} alone, or Treatment('level') to name the reference level."
        )


def require_few_for_dot(num_named: int, width: int) -> None:
    """Each column that a formula does not name is at least one term of its `.`."""
    if width - num_named > MOST_COLUMNS:
        raise InputError(
            f"The table has {width:,} columns, too many for . to stand for: the limit of a design "
            f"is {MOST_COLUMNS:,} columns. Name the predictors that you need."
        )


def warn_of_square(name: str) -> None:
    _warn(
        f"In a formula, {name}*{name} and {name}:{name} are just {name}, so no square is fitted. "
        f"For one, write I({name}**2)."
    )


def _warn(message: str) -> None:
    warnings.warn(message, LangevinWarning, stacklevel=3)


def require_affordable(
    terms: Sequence[Term], widths: Mapping[str, int], categories: Collection[str], num_rows: int
) -> None:
    """Count a design's columns before it is built. A category's width is its number of levels.

    A term spans its numbers times each subset of its categories, each less one level, and gets
    the columns of those subsets that no earlier term spans.
    """
    spanned: set[frozenset[str]] = set()
    sizes: dict[str, int] = {}
    for term in terms:
        require_small({term.name: math.prod(widths[name] for name in term.factors)}, num_rows)
        labelled = [name for name in term.factors if name in categories]
        allowed = len(spanned) + 2**MOST_CATEGORIES_IN_A_TERM
        numbers, sizes[term.name] = frozenset(term.factors).difference(labelled), 0
        for chosen in itertools.product((False, True), repeat=len(labelled)):
            subset = numbers.union(itertools.compress(labelled, chosen))
            if subset not in spanned:
                spanned.add(subset)
                sizes[term.name] += math.prod(widths[x] - (x in categories) for x in subset)
            if len(spanned) > allowed:
                raise InputError(
                    f"{term.name[:200]!r} is an interaction of {len(labelled)} categories, and "
                    f"without its lower-order terms the limit is {MOST_CATEGORIES_IN_A_TERM}. "
                    "Write * in place of :, or join the categories in one column."
                )
    require_small(sizes, num_rows)


def require_small(sizes: Mapping[str, int], num_rows: int) -> None:
    total, widest = sum(sizes.values()), max(sizes, key=sizes.__getitem__)
    if total > MOST_COLUMNS or total * num_rows > MOST_CELLS:
        share = f", {sizes[widest]:,} of them from {widest[:200]!r}" * (sizes[widest] > 1)
        raise InputError(
            f"The design would have {num_rows:,} rows and at least {total:,} columns{share}. The "
            f"limits are {MOST_COLUMNS:,} columns and {MOST_CELLS:,} cells. Leave out identifiers, "
            "merge rare levels, or use fewer interactions."
        )
