"""The computed parts of a formula, such as `log(dose)`, parsed and checked without `eval`.

formulaic would hand them to Python. Here they are translated into a small tree that can only
name columns, constants and the functions in `functions.py`, so a formula cannot run code.
"""

import ast
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula import functions
from langevin_ppl.tables.names import clean_text

QUOTED = re.compile(r"""`([^`]*)`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
# A character of a name. The range adds the accents and vowel signs that are not letters.
WORD = r"[\w.\u0300-\u1fff]"
_NUMBER = rf"(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?!{WORD})"
_PIECE = re.compile(rf"{QUOTED.pattern}|{_NUMBER}|({WORD}+)")
_ALIAS = re.compile(r"_quoted_(\d+)_")
_DEEPEST = 100
_TRUTHS_OF_R = {"TRUE": True, "FALSE": False}
LOGIC_ADVICE = (
    "Put each comparison in brackets of its own, and join them with & or |, as in "
    "I((x > 1) & (x < 5)) or I((k == 1) | (k == 2))."
)


@dataclass(frozen=True)
class Column:
    name: str


@dataclass(frozen=True)
class Call:
    """A listed function by its name, or an operator by its class in `ast`.

    Attributes:
        lacks_brackets: Whether it compares the result of &, | or ~ only because these bind first.
    """

    function: str | type
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)
    text: str = ""
    lacks_brackets: bool = field(default=False, compare=False)


def parse_expression(code: str) -> tuple[str, Any]:
    """The expression as formulaic would spell it, and its tree."""
    quoted: list[str] = []

    def parse(*, with_words: bool) -> ast.expr:
        def alias(match: re.Match[str]) -> str:
            if match[1] is None and not (with_words and match[2] and _is_not_python(match[2])):
                return match[0]
            quoted.append(match[0])
            return f" _quoted_{len(quoted) - 1}_ "

        return ast.parse(_PIECE.sub(alias, code).strip(), mode="eval").body

    try:
        if _ALIAS.search(code):
            raise SyntaxError("a reserved name")
        try:
            syntax = parse(with_words=True)
        except SyntaxError:  # The words were meant as Python, which is refused by name below.
            syntax = parse(with_words=False)
        translator = _Translator(quoted)
        return translator.text(syntax), translator.translate(syntax, 0)
    except InputError:
        raise
    except (RecursionError, MemoryError):
        raise InputError(
            f"{code[:40] + '...'!r} is too long: the limit is {_DEEPEST} operations one upon "
            f"another, as in a sum of {_DEEPEST} columns. Compute it as a column first, or put "
            "its parts in brackets."
        ) from None
    except (SyntaxError, ValueError, OverflowError):
        raise InputError(
            f"Cannot read {code[:80]!r} in the formula. Check its brackets, and put column names "
            "with spaces or signs in backticks."
        ) from None


def _is_not_python(word: str) -> bool:
    """Whether Python would not take a column's name for one, as with `class` or `x.1`."""
    if word in ("True", "False", "None"):
        return False
    return any(keyword.iskeyword(part) or not part.isidentifier() for part in word.split("."))


@dataclass(frozen=True)
class _Translator:
    quoted: list[str]

    def text(self, node: ast.AST) -> str:
        return _ALIAS.sub(lambda match: self.quoted[int(match[1])], ast.unparse(node))

    def translate(self, node: ast.AST, depth: int) -> Any:
        if depth > _DEEPEST:
            raise RecursionError

        def below(*nodes: ast.AST) -> tuple[Any, ...]:
            return tuple(self.translate(each, depth + 1) for each in nodes)

        name = ast.unparse(node) if _is_dotted_name(node) else ""
        match node:
            case ast.Constant(value=bool() | int() | float() | str() | None as value):
                return value
            case ast.Name() if alias := _ALIAS.fullmatch(name):
                return Column(clean_text(self.quoted[int(alias[1])].strip("`")))
            case ast.Name() | ast.Attribute() if name:
                # R users have columns such as Sepal.Length, and no attribute is ever looked up.
                return functions.CONSTANTS.get(name, Column(name))
            case ast.keyword(value=ast.Name(id=word)) if word in _TRUTHS_OF_R:
                return _TRUTHS_OF_R[word]  # Anywhere else, it may be a column.
            case ast.keyword(value=given):
                return self.translate(given, depth)
            case (
                ast.List(elts=items)
                | ast.Tuple(elts=items)
                | ast.Call(func=ast.Name(id="c"), args=items, keywords=[])
            ):
                return list(below(*items))
            case ast.UnaryOp(op=operator, operand=operand) if _is_listed(operator):
                return Call(type(operator), below(operand), text=self.text(node))
            case (
                ast.BinOp(left=left, op=operator, right=right)
                | ast.Compare(left=left, ops=[operator], comparators=[right])
            ) if _is_listed(operator):
                sides = below(left, right)
                return Call(type(operator), sides, {}, self.text(node), _lacks_brackets(node))
            case ast.BoolOp() | ast.UnaryOp(op=ast.Not()) | ast.Compare(ops=[_, _, *_]):
                raise InputError(f"{self.text(node)[:80]!r} is not allowed. {LOGIC_ADVICE}")
            case ast.BinOp(op=ast.BitXor()):
                raise InputError(f"In {self.text(node)!r}, write ** for a power, as in I(x**2).")
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str() as column)]):
                return Column(clean_text(column))
            case ast.Call(func=callee) if function := functions.allowed_name(ast.unparse(callee)):
                keys = [each.arg or "_" for each in node.keywords]
                if not any(key.startswith("_") for key in keys):
                    keywords = dict(zip(keys, below(*node.keywords), strict=True))
                    return _checked(Call(function, below(*node.args), keywords, self.text(node)))
        if isinstance(node, ast.Call) and (ours := functions.EQUIVALENTS.get(self.text(node.func))):
            raise InputError(
                f"{self.text(node)[:80]!r} is not how formulas are written here. {ours}"
            )
        raise InputError(
            f"{self.text(node)[:80]!r} is not allowed in a formula, which cannot run code. Use "
            f"columns, numbers, arithmetic, comparisons and these functions: "
            f"{functions.allowed_list()}. Compute anything else as a column first."
        )


def _is_dotted_name(node: ast.AST) -> bool:
    while isinstance(node, ast.Attribute) and not node.attr.startswith("_"):
        node = node.value
    return isinstance(node, ast.Name)


def _lacks_brackets(node: ast.AST) -> bool:
    """R reads `a & x > 1` as `a & (x > 1)`, and Python as `(a & x) > 1`."""
    if not isinstance(node, ast.Compare):
        return False
    left, right = node.left, node.comparators[0]
    ends = [(left, left.col_offset == node.col_offset)]
    ends += [(right, right.end_col_offset == node.end_col_offset and isinstance(right, ast.BinOp))]
    logic = ast.BitAnd | ast.BitOr | ast.Invert
    return any(is_bare and isinstance(getattr(x, "op", None), logic) for x, is_bare in ends)


def _is_listed(operator: ast.AST) -> bool:
    return type(operator) in functions.ARITHMETIC or isinstance(operator, ast.Eq | ast.NotEq)


def _checked(call: Call) -> Call:
    if call.function in functions.ELEMENTWISE:
        count = functions.ELEMENTWISE[str(call.function)][1]
        if call.keywords or len(call.arguments) != count:
            raise InputError(f"In {call.text!r}, give {call.function} exactly {count} argument(s).")
    if call.function != "C":
        return call

    def coding(argument: Any) -> Any:
        named = isinstance(argument, Column) and argument.name in functions.CONTRASTS
        return Call(argument.name, ()) if named else argument

    arguments = (*call.arguments[:1], *map(coding, call.arguments[1:]))
    return Call("C", arguments, {k: coding(x) for k, x in call.keywords.items()}, call.text)


def walk(tree: Any) -> Iterator[Any]:
    """Every node of a tree."""
    yield tree
    if isinstance(tree, Call | list):
        for child in tree if isinstance(tree, list) else (*tree.arguments, *tree.keywords.values()):
            yield from walk(child)
