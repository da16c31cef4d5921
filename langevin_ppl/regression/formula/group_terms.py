"""Find lme4's group terms, such as (1 + x | g), among the pieces of a formula."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.expressions import Call, Column
from langevin_ppl.regression.formula.terms import INTERCEPT, GroupTerm, Term

BARS = ("|", "||")
_EXAMPLE = "as in 'y ~ x + (1 + x | group)'"


class Bracket(NamedTuple):
    """The pieces on each side of the bar of a group term."""

    left: list[str]
    bar: str
    right: list[str]


def set_aside(pieces: Sequence[str], stand_in: Callable[[Bracket], str]) -> list[str]:
    """The pieces, with a stand-in for each pair of brackets that holds a bar."""
    levels: list[list[str]] = [[]]
    has_group = [False]
    for piece in pieces:
        if piece == "(":
            levels.append([])
            has_group.append(False)
        elif piece == ")" and len(levels) > 1:
            inside, nested = levels.pop(), has_group.pop()
            bars = [at for at, each in enumerate(inside) if each in BARS]
            if bars and (nested or len(bars) > 1 or bars[0] in (0, len(inside) - 1)):
                raise InputError(
                    "A group term has one bar, with what varies on its left and the groups on its "
                    f"right, {_EXAMPLE}. For groups within groups, write (1 | a/b)."
                )
            has_group[-1] |= nested or bool(bars)
            if bars:
                at = bars[0]
                levels[-1].append(stand_in(Bracket(inside[:at], inside[at], inside[at + 1 :])))
            else:
                levels[-1] += ["(", *inside, ")"]
        else:
            levels[-1].append(piece)
    rest = [piece for level in levels for piece in ("(", *level)][1:]
    if any(piece in BARS for piece in rest):
        raise InputError(f"A group term needs round brackets of its own, {_EXAMPLE}.")
    return rest


def group_terms(
    brackets: Iterable[Bracket],
    terms_of: Callable[[list[str]], list[Term]],
    factors: dict[str, Any],
) -> tuple[GroupTerm, ...]:
    """One term for each grouping of each bracket, so that a/b gives a and a:b."""
    found: dict[GroupTerm, None] = {}
    spellings: dict[frozenset[str], tuple[str, ...]] = {}
    for left, bar, right in brackets:
        varying, groupings = tuple(terms_of(left)), terms_of(["0", "+", *right])
        if not varying or not groupings or INTERCEPT in groupings:
            raise InputError(
                f"A group term needs something that varies, and a column of groups, {_EXAMPLE}."
            )
        for grouping in groupings:
            by = tuple(dict.fromkeys(_bare(name, factors) for name in grouping.factors))
            term = GroupTerm(varying, spellings.setdefault(frozenset(by), by), bar == "|")
            found[term] = None
    return tuple(found)


def _bare(name: str, factors: dict[str, Any]) -> str:
    """Groups are categories anyway, so C(g) is g."""
    tree = factors[name]
    if isinstance(tree, Call) and tree.function == "C" and tree.arguments:
        inside = tree.arguments[0]
        if isinstance(inside, Column) and factors.setdefault(inside.name, inside) == inside:
            return inside.name
    return name


def without_stand_ins(terms: Sequence[Term], brackets: Mapping[str, Bracket]) -> list[Term]:
    """The other terms. A stand-in must be a term by itself."""
    for term in terms:
        if len(term.factors) > 1 and not brackets.keys().isdisjoint(term.factors):
            raise InputError(
                "A group term cannot be part of an interaction. Add it with +, and put the "
                "interaction inside it, as in (x * z | group)."
            )
    return [term for term in terms if term.name not in brackets]
