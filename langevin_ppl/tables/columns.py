"""Decide whether a column holds numbers or labels, and refuse one that could be misread."""

import decimal
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.tables.names import clean_text, describe_rows, listing
from langevin_ppl.tables.options import ReadOptions, option
from langevin_ppl.tables.spelling import (
    MISSING,
    MISSING_NUMBER,
    decimal_votes,
    is_number,
    is_number_with_unit,
    parse_number,
)

# Up to this many distinct texts such as "10 mg" are taken as labels; more are measurements.
_FEW_LABELS = 12


@dataclass(frozen=True)
class Conventions:
    """What a table as a whole says about how to read each of its cells.

    Attributes:
        decimal: The decimal mark that was given, or that the table's numbers prove.
        point_is_safe: Whether 1.234 is a fraction when nothing proves it.
        typed: Whether the source tells numbers from text, as a data frame does.
        missing_labels: The spellings of "missing" that also hold among labels.
    """

    options: ReadOptions
    decimal: str | None
    point_is_safe: bool
    typed: bool
    missing_labels: frozenset[str]


def find_conventions(
    sample: Iterable[Sequence[Any]], options: ReadOptions, *, point_is_safe: bool, typed: bool
) -> Conventions:
    """Learn the conventions from the first cells of every column."""
    marks: set[str] = set()
    missing = set(MISSING)
    for cells in sample:
        texts = {cell.strip().lower() for cell in cells if isinstance(cell, str)} - MISSING
        rest = texts - MISSING_NUMBER
        if rest and all(map(is_number, rest)):
            marks.update(mark for mark, count in decimal_votes(rest).items() if count)
            missing.update(texts & MISSING_NUMBER)
    proven = next(iter(marks)) if len(marks) == 1 else None
    return Conventions(
        options, options.decimal or proven, point_is_safe and not marks, typed, frozenset(missing)
    )


def holds_text(column: pd.Series) -> bool:
    return pd.api.types.is_string_dtype(column.dtype)


def label_text(cell: Any) -> str:
    """A cell as a label, with 3.0 the same label as 3."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return clean_text(str(cell))


def type_column(column: pd.Series, conventions: Conventions, *, as_labels: bool) -> pd.Series:
    """The column as numbers, truth values or clean labels, with NaN for what is missing.

    With `as_labels`, a column that is not plainly numbers is labels rather than an error.
    """
    if holds_text(column):
        column = _from_text(column, conventions, as_labels)
    given = conventions.options.missing_values
    if given is None or column.dtype.kind not in "iuf":
        return column
    # A code such as -999 is missing however it is written.
    codes = [parse_number(text, conventions.decimal or ".") for text in given]
    return column.mask(column.isin([code for code in codes if code is not None]))


def _from_text(column: pd.Series, conventions: Conventions, as_labels: bool) -> pd.Series:
    try:
        positions, uniques = pd.factorize(column)
    except TypeError:
        raise InputError(
            f"The column {column.name!r} holds lists or other containers. Give each value a cell."
        ) from None
    cells = [_plain(cell) for cell in uniques]
    values = _interpret(_Distinct(column, positions, cells), conventions, as_labels)
    # factorize gives missing cells the position -1, which picks the NaN added at the end.
    return pd.Series([*values, np.nan]).take(positions).set_axis(column.index).rename(column.name)


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, decimal.Decimal):
        return float(cell)
    return (
        cell if isinstance(cell, int | float) and not isinstance(cell, bool) else label_text(cell)
    )


@dataclass(frozen=True)
class _Distinct:
    """The distinct cells of a column, and for each row the position of its cell among them."""

    column: pd.Series
    positions: np.ndarray
    cells: list[Any]

    def rows_with(self, cells: Collection[Any]) -> pd.Index:
        wanted = np.array([*(cell in cells for cell in self.cells), False])
        return self.column.index[wanted[self.positions]]

    def point_to(self, cells: Sequence[Any]) -> str:
        rows = describe_rows(self.rows_with(set(cells)))
        return f"{listing(cells, 3)} in {rows} of the column {self.column.name!r}"


def _interpret(distinct: _Distinct, conventions: Conventions, as_labels: bool) -> list[Any]:
    given = conventions.options.missing_values

    def present(spellings: Collection[str]) -> list[Any]:
        if given is not None:
            return [cell for cell in distinct.cells if label_text(cell) not in given]
        return [cell for cell in distinct.cells if str(cell).lower() not in spellings]

    candidates = present(MISSING | MISSING_NUMBER)
    words = [cell for cell in candidates if not is_number(cell)]
    if not words and not _meant_as_labels(distinct, candidates, conventions, as_labels):
        numbers = _numbers(distinct, candidates, conventions)
        return [numbers.get(cell, np.nan) for cell in distinct.cells]
    if words and not as_labels:
        _refuse_damaged_numbers(distinct, candidates, words)
    dash = set() if "+" in distinct.cells else {"-"}
    labels = {cell: label_text(cell) for cell in present(conventions.missing_labels | dash)}
    if {label.lower() for label in labels.values()} <= {"true", "false"}:
        truths = {cell: label.lower() == "true" for cell, label in labels.items()}
        return [truths.get(cell, np.nan) for cell in distinct.cells]
    return [labels.get(cell, np.nan) for cell in distinct.cells]


def _meant_as_labels(
    distinct: _Distinct, numbers: list[Any], conventions: Conventions, as_labels: bool
) -> bool:
    """Whether digits that a data frame stores as text are codes rather than amounts."""
    digits = all(isinstance(cell, str) and re.fullmatch(r"\d+", cell) for cell in numbers)
    if not (conventions.typed and numbers and digits):
        return False
    if as_labels:
        return True
    if len(numbers) < len(distinct.cells):
        return False  # A spelt-out "missing" is why the column was stored as text.
    if len(numbers) > _FEW_LABELS:
        raise InputError(
            f"The column {distinct.column.name!r} holds numbers stored as text, such as "
            f"{numbers[0]!r}. Convert amounts with pandas.to_numeric, or codes to a category."
        )
    return True


def _refuse_damaged_numbers(distinct: _Distinct, cells: list[Any], words: list[Any]) -> None:
    if len(distinct.rows_with(set(words))) * 2 <= len(distinct.rows_with(set(cells))):
        raise InputError(
            f"Found {distinct.point_to(words)}, which otherwise holds numbers. Correct or clear "
            f"the cell (delete a row of units), or mark it as missing with "
            f"{option('missing_values', words[0])}. "
            "If the column is a category, write C(...) around it in a formula."
        )
    if len(words) > _FEW_LABELS and all(map(is_number_with_unit, words)):
        raise InputError(
            f"The column {distinct.column.name!r} has a unit beside each number, as in "
            f"{words[0]!r}. Remove the units, or write C(...) around it if it is a category."
        )


def _numbers(distinct: _Distinct, cells: list[Any], conventions: Conventions) -> dict[Any, float]:
    texts = [cell for cell in cells if isinstance(cell, str)]
    mark = _decimal_mark(distinct, texts, conventions)
    values = {text: parse_number(text, mark) for text in texts}
    misfits = [text for text, value in values.items() if value is None]
    if misfits:
        raise InputError(
            f"Found {distinct.point_to(misfits)}, but the table's decimal mark is {mark!r}. "
            f"Correct the cell, or give {option('decimal', ',' if mark == '.' else '.')}."
        )
    bare = [text for text, value in values.items() if value and "%" not in text]
    if bare and any("%" in text for text in texts):
        raise InputError(
            f"Found {distinct.point_to(bare)}, whose other cells have a percent sign. Write the "
            "sign in every cell or in none."
        )
    return {cell: float(values.get(cell, cell)) for cell in cells}  # type: ignore[arg-type]


def _decimal_mark(distinct: _Distinct, texts: list[str], conventions: Conventions) -> str:
    if conventions.decimal is not None:
        return conventions.decimal
    votes = decimal_votes(texts)
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    marks = "," if conventions.point_is_safe else ".,"
    unclear = [text for text in texts if any(mark in text for mark in marks)]
    if unclear:
        raise InputError(
            f"Found {distinct.point_to(unclear[:1])}, which could be a fraction or a number of "
            "thousands, and no other cell settles it. Name the decimal mark: "
            f"{option('decimal', '.')} or {option('decimal', ',')}."
        )
    return "."
