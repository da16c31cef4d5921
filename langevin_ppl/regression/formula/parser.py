"""Read a formula into its response, terms and offsets.

formulaic finds the syntax tree. Its parser evaluates parts of what it is given, so it is only
ever shown placeholders, and never a user's text.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.algebra import Losses, expand
from langevin_ppl.regression.formula.calls import called, split_at
from langevin_ppl.regression.formula.expressions import (
    QUOTED,
    WORD,
    Call,
    Column,
    parse_expression,
    walk,
)
from langevin_ppl.regression.formula.group_terms import (
    BARS,
    Bracket,
    group_terms,
    set_aside,
    without_stand_ins,
)
from langevin_ppl.regression.formula.responses import KNOWN_NOISE, TRUNCATION, split_response
from langevin_ppl.regression.formula.smooth_terms import KINDS, smooth_term
from langevin_ppl.regression.formula.terms import GroupTerm, SmoothTerm, Term
from langevin_ppl.tables.names import clean_text

_MASK = re.compile(r"`(\d+)`")
_EXAMPLE = "as in 'y ~ x + group'"
# As brms calls them.
_PARAMETERS = {"zi": "zero_inflation", "hu": "zero_probability", "phi": "precision"}


@dataclass(frozen=True)
class Formula:
    """A checked formula.

    Attributes:
        text: As it was typed.
        dot: The columns that `.` stands for.
        factors: The name of each part, such as "log(x)", to its tree.
        losses: What was written and left no trace in the terms.
        groups: The terms that vary by group. Like `smooths`, they are not among `terms`.
        additions: What is known of the response, as responses.py names it, to its factor.
        parameters: Those with a linear predictor: first the mean, whose name is blank.
    """

    text: str
    dot: tuple[str, ...]
    factors: dict[str, Any]
    response: str
    terms: tuple[Term, ...]
    offset_terms: tuple[Term, ...]
    losses: Losses
    groups: tuple[GroupTerm, ...] = ()
    smooths: tuple[SmoothTerm, ...] = ()
    additions: dict[str, str] = field(default_factory=dict)
    parameters: tuple[str, ...] = ("",)

    @property
    def offsets(self) -> list[str]:
        return [term.factors[0] for term in self.offset_terms]

    @property
    def predictors(self) -> list[str]:
        """The factors of the terms, of those that vary by group, and of the smooths."""
        varying = (term for group in self.groups for term in group.terms)
        terms: list[Term | SmoothTerm] = [*self.terms, *varying, *self.smooths]
        return list(dict.fromkeys(name for term in terms for name in term.factors))

    @property
    def grouped_by(self) -> list[str]:
        """The factors that name groups."""
        return list(dict.fromkeys(name for group in self.groups for name in group.by))

    @property
    def used_columns(self) -> list[str]:
        return self.columns([*self.left, *self.predictors, *self.offsets, *self.grouped_by])

    @property
    def left(self) -> list[str]:
        """The factors of the response and its additions."""
        return [self.response, *self.additions.values()]

    @property
    def conditions(self) -> list[str]:
        """The factors left of the ~ that a prediction depends on."""
        return [x for key, x in self.additions.items() if key in (*TRUNCATION, *KNOWN_NOISE)]

    @property
    def optional_columns(self) -> list[str]:
        """Those in which a blank is an open end of an interval, and no missing value."""
        ends = [x for key, x in self.additions.items() if key in ("upper", "open", *TRUNCATION)]
        ends += [self.response] * ("open" in self.additions)
        others = [*(x for x in self.left if x not in ends), *self.predictors, *self.offsets]
        others += [x for key, x in self.additions.items() if key == "entry"]
        needed = self.columns([*others, *self.grouped_by])
        return [name for name in self.columns(ends) if name not in needed]

    def columns(self, factors: Sequence[str]) -> list[str]:
        """The table's columns that these factors read."""
        nodes = (node for name in factors for node in walk(self.factors[name]))
        return list(dict.fromkeys(node.name for node in nodes if isinstance(node, Column)))

    def is_offset(self, term: Term) -> bool:
        return _is_offset(term, self.factors)

    def in_category_calls(self) -> list[str]:
        calls = (node for tree in self.factors.values() for node in walk(tree))
        firsts = (x for c in calls if _is_call(c, "C") for x in c.arguments[:1])
        return [first.name for first in firsts if isinstance(first, Column)]


def _is_call(tree: Any, function: str) -> bool:
    return isinstance(tree, Call) and tree.function == function


def _is_offset(term: Term, factors: dict[str, Any]) -> bool:
    return len(term.factors) == 1 and _is_call(factors[term.factors[0]], "offset")


def _tokens(text: str) -> list[Token]:
    # The tokenizer would match brackets and backslashes within quotes, so it sees only numbers.
    quoted: list[str] = []

    def mask(match: re.Match[str]) -> str:
        quoted.append(match[0])
        return f"`{len(quoted) - 1}`"

    try:
        tokens = list(tokenize(QUOTED.sub(mask, text), word_chars=re.compile(WORD)))
    except FormulaicError as error:
        raise _unreadable(text, error) from None
    for token in tokens:
        if token.kind is Token.Kind.NAME and token.token.isascii() and token.token.isdecimal():
            original = quoted[int(token.token)]
            is_name = original.startswith("`")
            token.token = original[1:-1] if is_name else original
            token.kind = Token.Kind.NAME if is_name else Token.Kind.VALUE
        else:
            token.token = _MASK.sub(lambda match: quoted[int(match[1])], token.token)
    return tokens


def _unreadable(text: str, error: Exception) -> InputError:
    cause = re.sub(r"`?\bf\d+\b`?", "a name", str(error).strip().partition("\n")[0])
    return InputError(f"Cannot read the formula {text[:200]!r}: {cause} Write it {_EXAMPLE}.")


def _is_dot(token: Token) -> bool:
    return token.token == "." and token.kind is not Token.Kind.NAME


def has_dot(text: str) -> bool:
    """Whether the formula asks for all other columns."""
    return any(_is_dot(token) for _, right in _statements(text) for token in _tokens(right))


def _statements(text: str) -> list[list[str]]:
    """The two sides of each formula between semicolons."""
    if not isinstance(text, str):
        raise InputError(f"The formula is a {type(text).__name__}. Give text, {_EXAMPLE}.")
    statements = [split_at(each, "~") for each in split_at(text, ";") if each]
    if not statements or any(len(sides) != 2 or not sides[0] for sides in statements):
        _tokens(text)  # Which names a bracket that is not closed.
        raise InputError(f"The formula {text[:200]!r} needs a response and one ~, {_EXAMPLE}.")
    return statements


def parse_formula(text: str, dot: Sequence[str], reserved: Collection[str]) -> Formula:
    """Parse `text`, in which `.` stands for the columns `dot`.

    A column with a `reserved` name keeps its backticks, to tell it from the parameter.
    """
    (left, right), *others = _statements(text)
    response, additions = split_response(left)
    formula = _parse(text, f"{response} ~ {right}", dot, reserved, {}, additions)
    for name, right in others:
        parameter = _PARAMETERS.get(name, name)
        if parameter in formula.parameters:
            raise InputError(f"There are two formulas for {name!r}. Join their terms with +.")
        part = _parse(text, f"{response} ~ {right}", dot, reserved, formula.factors, {})
        formula = _joined(formula, part, parameter)
    return formula


def _joined(formula: Formula, part: Formula, parameter: str) -> Formula:
    def own(terms: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(replace(term, parameter=parameter) for term in terms)

    formula.losses.add(part.losses)
    return replace(
        formula,
        terms=formula.terms + own(part.terms),
        offset_terms=formula.offset_terms + own(part.offset_terms),
        groups=formula.groups + tuple(replace(x, terms=own(x.terms)) for x in part.groups),
        smooths=formula.smooths + own(part.smooths),
        parameters=(*formula.parameters, parameter),
    )


def _parse(
    text: str,
    statement: str,
    dot: Sequence[str],
    reserved: Collection[str],
    factors: dict[str, Any],
    additions: dict[str, str],
) -> Formula:
    """One `statement` of `text`. Its factors are added to `factors`."""
    leaves: dict[str, list[str]] = {}
    smooths: dict[str, SmoothTerm] = {}

    def factor(name: str, tree: Any) -> str:
        if factors.setdefault(name, tree) != tree and Column in map(type, (tree, factors[name])):
            raise InputError(f"{name!r} is both a column and an expression. Rename the column.")
        return name

    def column(name: str) -> str:
        is_taken = name in ("1", "Intercept", *reserved)
        return factor(f"`{name}`" if is_taken else name, Column(name))

    def argument(code: str) -> str:
        name, tree = parse_expression(code)
        return column(tree.name) if isinstance(tree, Column) else factor(name, tree)

    def placeholder(*names: str) -> str:
        leaves[f"f{len(leaves)}"] = list(names)
        return f"f{len(leaves) - 1}"

    pieces: list[str] = []
    every_column: list[str] = []
    for token in _tokens(statement):
        if _is_dot(token):
            if not dot:
                raise InputError("The table has no other columns for . to stand for. Write ~ 1.")
            every_column = every_column or list(map(column, dot))
            pieces.append(placeholder(*every_column))
        elif token.kind is Token.Kind.NAME:
            pieces.append(placeholder(column(clean_text(token.token))))
        elif token.kind is Token.Kind.PYTHON and called(token.token) in KINDS:
            smooth = smooth_term(token.token, argument)
            smooths[f" {smooth.name}"] = smooth
            pieces.append(placeholder(f" {smooth.name}"))
        elif token.kind is Token.Kind.PYTHON:
            pieces.append(placeholder(factor(*parse_expression(token.token))))
        else:
            pieces.append(_plain_token(token, pieces))
    brackets: dict[str, Bracket] = {}

    def stand_in(bracket: Bracket) -> str:
        brackets[name := f" group {len(brackets)}"] = bracket  # No column starts with a space.
        return placeholder(name)

    def terms_of(side: list[str]) -> list[Term]:
        terms, lost = expand(_sides(text, " ".join(["f0", "~", *side]))[1], leaves)
        _require_apart(terms, smooths, 0)
        losses.add(lost)
        return terms

    left, right = _sides(text, " ".join(set_aside(pieces, stand_in)))
    if len(responses := leaves.get(getattr(left, "token", ""), [])) != 1:
        raise InputError(
            f"The formula {text[:200]!r} needs one response left of the ~, {_EXAMPLE}. To compute "
            "it, write I(a - b)."
        )
    expanded, losses = expand(right, leaves)
    _require_apart([Term(tuple(responses))], smooths, 0)
    _require_apart(expanded, smooths, 1)
    curves = tuple(smooths[term.name] for term in expanded if term.name in smooths)
    expanded = [term for term in expanded if term.name not in smooths]
    kept = [brackets[term.name] for term in expanded if term.name in brackets]
    expanded, groups = without_stand_ins(expanded, brackets), group_terms(kept, terms_of, factors)
    if len(kept) < len(brackets):
        raise InputError("A group term must be added with +, on the right of the ~.")
    offsets = tuple(term for term in expanded if _is_offset(term, factors))
    terms = tuple(term for term in expanded if not _is_offset(term, factors))
    formula = Formula(
        text, tuple(dot), factors, responses[0], terms, offsets, losses, groups, curves
    )
    _require_sense(formula)
    return replace(formula, additions={key: argument(code) for key, code in additions.items()})


def _require_apart(terms: Sequence[Term], smooths: dict[str, SmoothTerm], most: int) -> None:
    for term in terms:
        if len(term.factors) > most and (inside := smooths.keys() & set(term.factors)):
            raise InputError(
                f"{min(inside).strip()} must be a term of its own, added with +. For a curve at "
                "each level, write s(x, by=group), and for a surface, s(x, z)."
            )


def _plain_token(token: Token, before: list[str]) -> str:
    text = token.token
    if token.kind is Token.Kind.VALUE:
        is_power = before[-1:] in (["**"], ["^"]) and re.fullmatch(r"[1-9]\d?", text)
        if text not in ("0", "1") and not is_power:
            raise InputError(
                f"{text[:40]} cannot stand in a formula by itself. Put arithmetic inside I(...), "
                "as in I(2 * x), and column names in backticks."
            )
    elif text not in ("in", *BARS) and not re.fullmatch(r"[-+*/:~^()\[\]]+", text):
        raise InputError(
            f"{text[:40]!r} is not an operator of formulas, which has + - * / : and **. Put "
            "comparisons inside I(...), and column names with signs in backticks."
        )
    return "%in%" if text == "in" else text


def _sides(text: str, placeholders: str) -> tuple[Any, Any]:
    if placeholders.count("~") != 1:
        raise InputError(f"The formula {text[:200]!r} needs a response and one ~, {_EXAMPLE}.")
    if re.search(r"[*/:^] ?(?:[-+] ?){2}", placeholders):  # formulaic would drop the operator.
        raise InputError(f"The formula {text[:200]!r} has three operators in a row. Keep one.")
    try:
        root: Any = DefaultFormulaParser().get_ast(placeholders)
        if root.operator.symbol != "~":
            raise FormulaicError("The ~ must stand between the response and all the terms.")
        left, right = root.args
    except (FormulaicError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise _unreadable(text, error) from None
    return left, right


def _require_sense(formula: Formula) -> None:
    if not formula.terms:
        raise InputError("The formula has no terms to fit. Keep the intercept or add a predictor.")
    if formula.response in (*formula.predictors, *formula.grouped_by):
        raise InputError(f"{formula.response!r} is both response and predictor. Remove it once.")
    for name in (formula.response, *formula.predictors, *formula.grouped_by):
        if any(_is_call(node, "offset") for node in walk(formula.factors[name])):
            raise InputError(f"{name!r} must be a term of its own, as in 'y ~ x + offset(log(t))'.")
    for name in (formula.response, *formula.predictors, *formula.offsets, *formula.grouped_by):
        if not formula.columns([name]):
            raise InputError(f"{name!r} uses no column of the table. Remove it from the formula.")
