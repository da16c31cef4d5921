"""The value of an expression's tree on the columns of a table."""

import ast
import inspect
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.regression.formula import functions
from langevin_ppl.regression.formula.expressions import Call, Column, walk
from langevin_ppl.regression.formula.functions import Category
from langevin_ppl.tables.columns import holds_dates, label_text
from langevin_ppl.tables.dates import in_days, readings
from langevin_ppl.tables.names import describe_rows, listing

_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
# In a design's states: the date that is day 0, and the columns that are counted from it.
CALENDAR = "calendar"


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
        return _stateful(call, values, arguments[1:], keywords, states)
    numbers = [as_numbers(argument, call.text, rows, finite=False) for argument in arguments]
    if isinstance(function, str):
        return functions.ELEMENTWISE[function][0](*numbers)
    return functions.ARITHMETIC[function](*numbers)


def _stateful(
    call: Call,
    values: np.ndarray,
    options: list[Any],
    keywords: dict[str, Any],
    states: dict[str, Any],
) -> Any:
    transform, is_new = functions.STATEFUL[str(call.function)], call.text not in states
    given = inspect.signature(transform).bind(values, *options, **keywords).arguments
    state = states.setdefault(call.text, {})
    if is_new and call.function == "poly":
        _require_enough_values(call, values, *options, **keywords)
        state |= {"first_power": 1} if given.get("raw") else {}
    if call.function == "bs" and given.get("knots") is not None:
        given["knots"] = np.sort(given["knots"], axis=None).tolist()
    result = transform(given.pop(next(iter(given))), **given, _state=state)
    if is_new and call.function == "bs" and state["knots"] != sorted(state["knots"]):
        raise InputError(
            f"{call.text!r} has a knot outside its range, {state['lower_bound']:g} to "
            f"{state['upper_bound']:g}. Remove that knot, or widen lower_bound and upper_bound."
        )
    if "first_power" in state:  # As in R, where formulaic would count the columns from 0.
        return dict(enumerate(result.T, state["first_power"]))
    return result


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
        remedy = ", or use another transform, such as log1p."
        if text.startswith("offset("):
            remedy = ": one with no exposure tells nothing of a rate."
        raise InputError(
            f"{text!r} is infinite or undefined in {describe_rows(rows[bad])}, as the log of zero "
            f"or of a negative number is. Correct or remove those rows{remedy}"
        )
    return numbers
