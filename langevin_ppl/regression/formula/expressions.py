"""The computed parts of a formula, such as `log(dose)`, checked and evaluated without `eval`.

formulaic would hand them to Python. Here they are translated into a small tree that can only
name columns, constants and the functions in `functions.py`, so a formula cannot run code.
"""

import ast
import keyword
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.regression.formula import functions
from langevin_ppl.regression.formula.functions import Category
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.dates import in_days, readings
from langevin_ppl.tables.names import clean_text, describe_rows, listing

QUOTED = re.compile(r"""`([^`]*)`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
# A character of a name. The range adds the accents and vowel signs that are not letters.
WORD = r"[\w.\u0300-\u1fff]"
_NUMBER = rf"(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?!{WORD})"
_PIECE = re.compile(rf"{QUOTED.pattern}|{_NUMBER}|({WORD}+)")
_ALIAS = re.compile(r"_quoted_(\d+)_")
_DEEPEST = 100
_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_TRUTHS_OF_R = {"TRUE": True, "FALSE": False}
LOGIC_ADVICE = (
    "Put each comparison in brackets of its own, and join them with & or |, as in "
    "I((x > 1) & (x < 5)) or I((k == 1) | (k == 2))."
)
# In a design's states: the date that is day 0, and the columns that are counted from it.
CALENDAR = "calendar"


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


def evaluate(tree: Any, columns: Mapping[str, pd.Series], states: dict[str, Any]) -> Any:
    """The value of a tree. Transforms learn into `states`, or reuse what is already there."""
    if isinstance(tree, Column):
        return columns[tree.name]
    if isinstance(tree, list):
        return [evaluate(item, columns, states) for item in tree]
    if not isinstance(tree, Call):
        return tree
    arguments = evaluate(list(tree.arguments), columns, states)
    keywords = {key: evaluate(value, columns, states) for key, value in tree.keywords.items()}
    try:
        with np.errstate(all="ignore"):
            return _apply(tree, arguments, keywords, columns, states)
    except InputError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot compute {tree.text!r}: {error}") from error


def _apply(
    call: Call,
    arguments: list[Any],
    keywords: dict[str, Any],
    columns: Mapping[str, pd.Series],
    states: dict[str, Any],
) -> Any:
    function = call.function
    if function in _COMPARISONS and any(map(holds_dates, arguments)):
        arguments = [
            _date(each, call.text) if isinstance(each, str) else each for each in arguments
        ]
    if function != "C":
        arguments = [as_days(each, states) for each in arguments]
    if function in (ast.Eq, ast.NotEq):
        return _equal(call, *arguments) == (function is ast.Eq)
    if isinstance(function, str) and function in functions.OTHERS | functions.CONTRASTS:
        return (functions.OTHERS | functions.CONTRASTS)[function](*arguments, **keywords)
    rows = next(iter(columns.values())).index
    if function in functions.STATEFUL:
        values = as_numbers(arguments[0], call.text, rows)
        if any(isinstance(each, pd.Series) for each in (*arguments[1:], *keywords.values())):
            raise InputError(f"In {call.text!r}, give {function} one column, and then its options.")
        _require_small_basis(call, arguments, keywords)
        state = states.setdefault(call.text, {})
        if function == "poly" and not state:
            _require_enough_values(call, values, *arguments[1:], **keywords)
        transform = functions.STATEFUL[str(function)]
        return transform(values, *arguments[1:], **keywords, _state=state)
    numbers = [as_numbers(argument, call.text, rows, finite=False) for argument in arguments]
    if isinstance(function, str):
        return functions.ELEMENTWISE[function][0](*numbers)
    return functions.ARITHMETIC[function](*numbers)


def as_days(value: Any, states: dict[str, Any]) -> Any:
    """Dates as days since the first one of the fit, and anything else as it is."""
    if not (holds_dates(value) or isinstance(value, pd.Timestamp)):
        return value
    # A fit without a calendar only compares dates, for which any origin will do.
    return in_days(value, pd.Timestamp(states.get(CALENDAR, {}).get("origin", 0)))


def _date(text: str, within: str) -> pd.Timestamp:
    found = readings([text])
    if len(found) != 1 or found[0].hasnans:
        raise InputError(f"In {within!r}, write the date {text!r} as in '2031-04-23'.")
    return found[0][0]


def counted_columns(tree: Any) -> Iterator[str]:
    """The columns whose values matter, rather than only which of them are alike."""
    if isinstance(tree, Column):
        yield tree.name
    elif isinstance(tree, Call):
        has_number = any(isinstance(each, int | float) for each in tree.arguments)
        is_test = tree.function in (ast.Eq, ast.NotEq) and not has_number
        for argument in (*tree.arguments, *tree.keywords.values()):
            if not (isinstance(argument, Column) and (is_test or tree.function == "C")):
                yield from counted_columns(argument)


def _equal(call: Call, left: Any, right: Any) -> Any:
    if isinstance(right, pd.Series):
        left, right = right, left
    if isinstance(left, pd.Series) and _is_label(right, left):
        return (left.astype(object).map(label_text) == label_text(right)).to_numpy()
    if any(isinstance(side, list | Category) for side in (left, right)):
        raise InputError(f"In {call.text!r}, compare a column with one value or another column.")
    return np.asarray(left) == np.asarray(right)


def _is_label(value: Any, column: pd.Series) -> bool:
    return isinstance(value, str) or (isinstance(value, int | float) and holds_labels(column))


def require_known_labels(tree: Any, columns: Mapping[str, pd.Series]) -> None:
    """Refuse a comparison with a label that its column lacks, which would be false in every row."""
    for node in walk(tree):
        if isinstance(node, Call) and node.function in (ast.Eq, ast.NotEq):
            for side, value in (node.arguments, node.arguments[::-1]):
                if isinstance(side, Column) and _is_label(value, columns[side.name]):
                    known = columns[side.name].astype("category").cat.categories.map(label_text)
                    if holds_dates(columns[side.name]):
                        value = label_text(_date(value, node.text))
                    if label_text(value) not in known:
                        raise InputError(
                            f"In {node.text!r}, {side.name!r} is never {value!r}. Compare it with "
                            f"one of {listing(known, 12)}."
                        )


def _guarded_nodes(
    tree: Any, columns: Mapping[str, pd.Series], counts: Any = True
) -> Iterator[tuple[Call, Any]]:
    """Each call, with the rows in which no `where`, & or | before it has settled the value."""
    if not isinstance(tree, Call):
        return
    yield tree, counts
    guards: list[Any] = [True] * len(tree.arguments)
    if tree.function in ("where", ast.BitAnd, ast.BitOr) and tree.arguments:
        holds = evaluate(tree.arguments[0], columns, {})
        if isinstance(holds, np.ndarray | pd.Series) and holds.dtype == bool and holds.ndim == 1:
            guards[1:] = [~holds] if tree.function is ast.BitOr else [holds, ~holds]
    for argument, guard in zip(tree.arguments, guards, strict=False):
        yield from _guarded_nodes(argument, columns, counts & guard)


def warn_of_undefined_comparisons(tree: Any, columns: Mapping[str, pd.Series]) -> None:
    """A comparison hides 0/0 or the log of a negative number from the check of the result."""
    for node, counts in _guarded_nodes(tree, columns):
        if node.function in _COMPARISONS:
            for side in (each for each in node.arguments if isinstance(each, Call)):
                undefined = np.asarray(pd.isna(evaluate(side, columns, {})))
                if undefined.ndim == 1 and (undefined := undefined & counts).any():
                    rows = next(iter(columns.values())).index[undefined]
                    warnings.warn(
                        f"{side.text!r} is undefined in {describe_rows(rows)}, where {node.text!r} "
                        f"counts as {node.function is ast.NotEq}. If that is wrong, correct or "
                        "remove those rows.",
                        LangevinWarning,
                        stacklevel=2,
                    )


def _require_small_basis(call: Call, arguments: list[Any], keywords: dict[str, Any]) -> None:
    if call.function in ("center", "scale", "standardize"):
        return
    degree = arguments[3:4] if call.function == "bs" else []
    sizes = [*arguments[1:2], *degree, keywords.get("df"), keywords.get("degree")]
    if any(np.any(np.asarray(size or 0) > functions.MOST_BASIS_COLUMNS) for size in sizes):
        raise InputError(
            f"{call.text!r} asks for more than {functions.MOST_BASIS_COLUMNS} columns. Use fewer."
        )


def _require_enough_values(
    call: Call, values: np.ndarray, degree: int = 1, raw: Any = False
) -> None:
    """An orthogonal polynomial of too high a degree is rounding error, scaled up."""
    if not raw and degree >= (count := len(np.unique(values))):
        raise InputError(
            f"{call.text!r} needs more than {degree} distinct values, and has {count}. Use a "
            f"degree below {count}, or C(...) for a category."
        )


def holds_labels(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    return isinstance(values, Category | str) or getattr(dtype, "kind", "f") in "OUST"


def as_numbers(values: Any, text: str, rows: pd.Index, *, finite: bool = True) -> np.ndarray:
    """One float a row, or a single one. `text` is the part of the formula that needs them."""
    if getattr(getattr(values, "dtype", None), "kind", "f") in "mMc":
        raise InputError(
            f"{text!r} uses durations or complex values. Convert them to plain numbers, "
            "such as days, or write C(...) around them to make a category."
        )
    if holds_labels(values) or values is None or isinstance(values, list | dict | Contrasts):
        example = f" such as {values.iloc[0]!r}" if isinstance(values, pd.Series) else ""
        raise InputError(f"{text!r} needs numbers, and was given other values{example}.")
    numbers = np.asarray(values, dtype=float)
    if numbers.ndim > 1:
        raise InputError(f"{text!r} needs one column of numbers, and was given several.")
    if finite and not np.isfinite(numbers).all():
        bad = np.broadcast_to(~np.isfinite(numbers), len(rows))
        raise InputError(
            f"{text!r} is infinite or undefined in {describe_rows(rows[bad])}, as the log of zero "
            "or of a negative number is. Correct or remove those rows, or use another transform, "
            "such as log1p."
        )
    return numbers
