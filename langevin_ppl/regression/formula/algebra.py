"""Multiply out the syntax tree of a formula, within a bound on work, noting what gets lost.

The terms and their order are formulaic's. Its own expansion is exponential in a power, and does
not tell when a product or a difference comes to less than was written.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from formulaic.parser.types import ASTNode

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.terms import INTERCEPT, Term

MOST_PRODUCTS = 500_000
HIGHEST_POWER = 16

# Terms in order, by their factors, so that a:b and b:a are one.
Terms = dict[frozenset[str], Term]


@dataclass
class Losses:
    """What a formula says and its terms do not show.

    Attributes:
        squared: Factors that were multiplied by themselves, which changes nothing.
        absent: Terms that were taken away from a sum that did not have them.
        repeated: Terms that were added to a sum that had them.
        has_empty_product: Whether something was multiplied by no terms at all.
    """

    squared: set[str] = field(default_factory=set)
    absent: list[Term] = field(default_factory=list)
    repeated: list[Term] = field(default_factory=list)
    has_empty_product: bool = False

    def add(self, other: "Losses") -> None:
        self.squared |= other.squared
        self.absent += other.absent
        self.repeated += other.repeated
        self.has_empty_product |= other.has_empty_product


def expand(root: Any, leaves: Mapping[str, Iterable[str]]) -> tuple[list[Term], Losses]:
    """The terms of a tree, lowest order first. `leaves` has the factors that each name adds up."""
    order, pending = [], [root]
    while pending:  # A long sum is too deep for recursion.
        order.append(node := pending.pop())
        pending.extend(node.args if isinstance(node, ASTNode) else ())
    algebra = _Algebra()
    stack: list[Terms] = []
    for node in reversed(order):
        if isinstance(node, ASTNode):
            stack[-len(node.args) :] = [algebra.apply(node, stack[-len(node.args) :])]
        elif node.token in leaves:
            stack.append(algebra.collect(Term((name,)) for name in leaves[node.token]))
        else:
            stack.append(algebra.collect([INTERCEPT]))
    if frozenset() not in stack[0]:  # Taking the intercept away twice loses nothing.
        algebra.losses.absent = [term for term in algebra.losses.absent if term != INTERCEPT]
    return sorted(stack[0].values(), key=lambda term: len(term.factors)), algebra.losses


class _Algebra:
    def __init__(self) -> None:
        self.losses = Losses()
        self.work = 0

    def collect(self, terms: Iterable[Term], into: Terms | None = None) -> Terms:
        collected = {} if into is None else into
        for term in terms:
            # A term of very many factors costs as much as several.
            self.work += 1 + len(term.factors) // HIGHEST_POWER
            self.require_room(0)
            collected.setdefault(frozenset(term.factors), term)
        return collected

    def require_room(self, products: int) -> None:
        if self.work + products > MOST_PRODUCTS:
            raise InputError(
                f"The formula multiplies out to at least {self.work + products:,} products of "
                f"terms, counting repeats, and the limit is {MOST_PRODUCTS:,}. Use fewer "
                "interactions."
            )

    def apply(self, node: ASTNode, operands: list[Terms]) -> Terms:
        left, right = operands if len(operands) == 2 else ({}, operands[0])
        symbol = node.operator.symbol
        if symbol == "+":
            self.losses.repeated += [term for key, term in right.items() if key in left]
            return self.collect(right.values(), left)
        if symbol == "-":
            self.losses.absent += [term for key, term in right.items() if not left.pop(key, None)]
            return left
        if symbol in ("**", "^"):
            return self.power(left, getattr(node.args[1], "token", ""))
        self.losses.has_empty_product |= not (left and right)
        if symbol == "in":
            left, right = right, left
        self.losses.squared |= frozenset().union(*left) & frozenset().union(*right)
        if symbol == ":":
            return self.product(left, right)
        if symbol == "*":
            products = self.product(left, right)
            return self.collect([*right.values(), *products.values()], left)
        parents = Term(tuple(dict.fromkeys(x for term in left.values() for x in term.factors)))
        return self.collect(self.product(self.collect([parents]), right).values(), left)

    def product(self, left: Terms, right: Terms) -> Terms:
        self.require_room(len(left) * len(right))
        pairs = (a.factors + b.factors for a in left.values() for b in right.values())
        return self.collect(Term(tuple(dict.fromkeys(factors))) for factors in pairs)

    def power(self, base: Terms, exponent: str) -> Terms:
        if len(base) < 2 or not exponent.isdecimal():
            raise InputError(
                "In a formula, ** and ^ ask for interactions, as in (a + b + c)**2. For the "
                "square of x, write I(x**2)."
            )
        if int(exponent) > HIGHEST_POWER:
            raise InputError(
                f"A formula multiplies out powers up to {HIGHEST_POWER}, and this one has "
                f"**{exponent}. Give the highest order of interaction that you want."
            )
        terms = base
        for _ in range(int(exponent) - 1):
            terms = self.product(terms, base)
        return terms
