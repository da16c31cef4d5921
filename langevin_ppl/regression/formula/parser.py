"""Read a formula into its response, terms and offsets.

formulaic does the algebra of terms. Its parser evaluates parts of what it is given, so it is
only ever shown placeholders, and never a user's text.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from formulaic import Formula as TermAlgebra
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Token

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.expressions import Call, Column, parse_expression, walk
from langevin_ppl.regression.formula.terms import Term
from langevin_ppl.tables.names import clean_text

# Terms are counted before they are multiplied out, with repeats, so this exceeds the column limit.
_MOST_PRODUCTS = 100_000
_EXAMPLE = "as in 'y ~ x + group'"


@dataclass(frozen=True)
class Formula:
    """A checked formula.

    Attributes:
        text: As it was typed.
        dot: The columns that `.` stands for.
        factors: The name of each part, such as "log(x)", to its tree.
    """

    text: str
    dot: tuple[str, ...]
    factors: dict[str, Any]
    response: str
    terms: tuple[Term, ...]
    offsets: tuple[str, ...]

    @property
    def predictors(self) -> list[str]:
        """The factors of the terms."""
        return list(dict.fromkeys(name for term in self.terms for name in term.factors))

    @property
    def used_columns(self) -> list[str]:
        return self.columns([self.response, *self.predictors, *self.offsets])

    def columns(self, factors: Sequence[str]) -> list[str]:
        """The table's columns that these factors read."""
        nodes = (node for name in factors for node in walk(self.factors[name]))
        return list(dict.fromkeys(node.name for node in nodes if isinstance(node, Column)))

    def declared_labels(self) -> list[str]:
        """The columns inside C(...)."""
        calls = (node for tree in self.factors.values() for node in walk(tree))
        firsts = (x for c in calls if _is_call(c, "C") for x in c.arguments[:1])
        return [first.name for first in firsts if isinstance(first, Column)]


def _is_call(tree: Any, function: str) -> bool:
    return isinstance(tree, Call) and tree.function == function


def _tokens(text: str) -> list[Token]:
    if not isinstance(text, str):
        raise InputError(f"The formula is a {type(text).__name__}. Give text, {_EXAMPLE}.")
    try:
        return list(tokenize(text))
    except FormulaicError as error:
        raise _unreadable(text, error) from None


def _unreadable(text: str, error: Exception) -> InputError:
    cause = re.sub(r"`?\bf\d+\b`?", "a name", str(error).strip().partition("\n")[0])
    return InputError(f"Cannot read the formula {text[:200]!r}: {cause} Write it {_EXAMPLE}.")


def _is_dot(token: Token) -> bool:
    return token.token == "."


def has_dot(text: str) -> bool:
    """Whether the formula asks for all other columns."""
    return any(map(_is_dot, _tokens(text)))


def parse_formula(text: str, dot: Sequence[str], reserved: Collection[str]) -> Formula:
    """Parse `text`, in which `.` stands for the columns `dot`.

    A column with a `reserved` name keeps its backticks, to tell it from the parameter.
    """
    factors: dict[str, Any] = {}

    def placeholder(name: str, tree: Any) -> str:
        if factors.setdefault(name, tree) != tree and Column in map(type, (tree, factors[name])):
            raise InputError(f"{name!r} is both a column and an expression. Rename the column.")
        return f"f{list(factors).index(name)}"

    def column(name: str) -> str:
        is_taken = name in ("1", "Intercept", *reserved)
        return placeholder(f"`{name}`" if is_taken else name, Column(name))

    pieces = []
    for token in _tokens(text):
        if _is_dot(token):
            if not dot:
                raise InputError("The table has no other columns for . to stand for. Write ~ 1.")
            pieces.append(f"({' + '.join(map(column, dot))})")
        elif token.kind is Token.Kind.NAME:
            pieces.append(column(clean_text(token.token)))
        elif token.kind is Token.Kind.PYTHON:
            pieces.append(placeholder(*parse_expression(token.token)))
        else:
            pieces.append(_plain_token(token, pieces))
    names = list(factors)
    left, right = (
        [tuple(names[int(f.expr[1:])] for f in term.factors if f.expr != "1") for term in side]
        for side in _expand(text, " ".join(pieces))
    )
    # The algebra of terms would reduce `after - before` to `after`.
    is_lone = re.match(r"[( ]*f\d+[) ]*~", " ".join(pieces))
    if not is_lone or len(left) != 1:
        raise InputError(
            f"The formula {text[:200]!r} needs one response left of the ~, {_EXAMPLE}. To compute "
            "it, write I(a - b)."
        )
    (response,) = left[0]
    offsets = [term[0] for term in right if len(term) == 1 and _is_call(factors[term[0]], "offset")]
    terms = tuple(Term(term) for term in right if len(term) != 1 or term[0] not in offsets)
    formula = Formula(text, tuple(dot), factors, response, terms, tuple(offsets))
    _require_sense(formula)
    return formula


def _plain_token(token: Token, before: list[str]) -> str:
    text = token.token
    if token.kind is Token.Kind.VALUE:
        is_power = before[-1:] in (["**"], ["^"]) and re.fullmatch(r"[1-9]\d?", text)
        if text not in ("0", "1") and not is_power:
            raise InputError(
                f"{text[:40]} cannot stand in a formula by itself. Put arithmetic inside I(...), "
                "as in I(2 * x), and column names in backticks."
            )
    elif "|" in text:
        raise InputError(
            "Group-level terms such as (1 | group) are not supported. Add the group as a "
            "category, or write a hierarchical NumPyro model and use sample_posterior."
        )
    elif text != "in" and not re.fullmatch(r"[-+*/:~^()\[\]]+", text):
        raise InputError(
            f"{text[:40]!r} is not an operator of formulas, which has + - * / : and **. Put "
            "comparisons inside I(...), and column names with signs in backticks."
        )
    return "%in%" if text == "in" else text


def _expand(text: str, placeholders: str) -> tuple[Any, Any]:
    if placeholders.count("~") != 1 or placeholders.startswith("~"):
        raise InputError(f"The formula {text[:200]!r} needs a response and one ~, {_EXAMPLE}.")
    try:
        _require_few_terms(DefaultFormulaParser().get_ast(placeholders))
        algebra: Any = TermAlgebra(placeholders)
        return algebra.lhs, algebra.rhs
    except InputError:
        raise
    except (FormulaicError, AttributeError, LookupError, TypeError, StopIteration) as error:
        raise _unreadable(text, error) from None


def _require_few_terms(root: Any) -> None:
    """Bound the number of terms from the syntax, before a product of many sums is expanded."""
    order = [root]
    for node in order:
        order.extend(node.args if isinstance(node, ASTNode) else ())
    counts: dict[int, int] = {}
    for node in reversed(order):
        sizes = [counts[id(each)] for each in node.args] if isinstance(node, ASTNode) else [1]
        symbol = node.operator.symbol if isinstance(node, ASTNode) else "+"
        count = {"*": math.prod(sizes) + sum(sizes), ":": math.prod(sizes)}.get(symbol, sum(sizes))
        if symbol in ("**", "^"):
            power = getattr(node.args[1], "token", "")
            if sizes[0] == 1 or not power.isdecimal():
                raise InputError(
                    "In a formula, ** and ^ ask for interactions, as in (a + b + c)**2. For the "
                    "square of x, write I(x**2)."
                )
            count = sizes[0] ** int(power)
        if count > _MOST_PRODUCTS:
            raise InputError(
                f"The formula multiplies out to more than {_MOST_PRODUCTS:,} terms. "
                "Use fewer interactions."
            )
        counts[id(node)] = count


def _require_sense(formula: Formula) -> None:
    if not formula.terms:
        raise InputError("The formula has no terms to fit. Keep the intercept or add a predictor.")
    if formula.response in formula.predictors:
        raise InputError(f"{formula.response!r} is both response and predictor. Remove it once.")
    for name in (formula.response, *formula.predictors):
        if any(_is_call(node, "offset") for node in walk(formula.factors[name])):
            raise InputError(f"{name!r} must be a term of its own, as in 'y ~ x + offset(log(t))'.")
    for name in formula.factors:
        if not formula.columns([name]):
            raise InputError(f"{name!r} uses no column of the table. Remove it from the formula.")
