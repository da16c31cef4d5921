"""Decide whether a column holds numbers, dates or labels, and refuse one that could be misread."""

import datetime
import decimal
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.tables.dates import is_date, lacks_century, readings
from langevin_ppl.tables.dtypes import plain_column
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
        needs_dates: Whether ambiguous dates are refused, rather than left as text.
    """

    options: ReadOptions
    decimal: str | None
    point_is_safe: bool
    typed: bool
    missing_labels: frozenset[str]
    needs_dates: bool = True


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
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return clean_text(str(cell))


def holds_dates(values: Any) -> bool:
    return isinstance(values, pd.Series) and values.dtype.kind == "M"


def type_column(
    column: pd.Series, conventions: Conventions, known: Collection[str] | None
) -> pd.Series:
    """The column as numbers, truth values, dates or clean labels, with NaN for what is missing.

    Unless `known` is None, a column that is not plainly numbers or dates is labels rather than an
    error. The labels in `known` stay as they are, whatever they look like.
    """
    column = plain_column(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _from_categories(column, conventions, known or ())
    if holds_text(column):
        column = _from_text(column, conventions, known)
    return _without_codes(column, conventions)


def _without_codes(column: pd.Series, conventions: Conventions) -> pd.Series:
    """A code such as -999 or 1900-01-01 is missing however it is written."""
    given = conventions.options.missing_values
    if given is None or column.dtype.kind not in "iufM":
        return column
    if holds_dates(column):
        return column.mask(column.isin([x[0] for text in given for x in readings([text])]))
    codes = [parse_number(text, mark) for text in given for mark in _marks(text, conventions)]
    return column.mask(column.isin([code for code in codes if code is not None]))


def _marks(code: str, conventions: Conventions) -> list[str]:
    """The decimal mark that a code proves by itself, or else the table's."""
    proven = [mark for mark, count in decimal_votes([code]).items() if count]
    return proven or [conventions.decimal or "."]


def _labels(cells: list[Any], conventions: Conventions, known: Collection[str]) -> list[Any]:
    """Each cell as a label, or NaN if it spells "missing"."""
    texts, given = [label_text(cell) for cell in cells], conventions.options.missing_values
    if given is not None:
        return [np.nan if text in given else text for text in texts]
    missing = conventions.missing_labels | (set() if "+" in texts else {"-"})
    return [np.nan if text.lower() in missing and text not in known else text for text in texts]


def _from_categories(
    column: pd.Series, conventions: Conventions, known: Collection[str]
) -> pd.Series:
    """Clean the labels as those of text are, and keep their order."""
    categories = pd.Series(column.cat.categories)
    if holds_text(categories):
        categories = pd.Series(_labels(list(categories), conventions, known), dtype=object)
    codes, labels = pd.factorize(_without_codes(categories, conventions))
    codes = np.append(codes, -1)[column.cat.codes]
    values = pd.Categorical.from_codes(codes, list(labels), ordered=column.cat.ordered)
    return pd.Series(values, column.index, name=column.name)


def _from_text(
    column: pd.Series, conventions: Conventions, known: Collection[str] | None
) -> pd.Series:
    try:
        positions, uniques = pd.factorize(column)
    except TypeError:
        raise InputError(
            f"The column {column.name!r} holds lists or other containers. Give each value a cell."
        ) from None
    cells = [_plain(cell) for cell in uniques]
    values = _interpret(_Distinct(column, positions, cells), conventions, known)
    if not values or positions.min() < 0:
        values.append(np.nan)  # factorize gives missing cells the position -1, which picks this.
    return pd.Series(values).take(positions).set_axis(column.index).rename(column.name)


def _plain(cell: Any) -> Any:
    if isinstance(cell, decimal.Decimal | np.floating):
        return float(str(cell))
    if isinstance(cell, np.integer):
        return int(cell)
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


def _interpret(
    distinct: _Distinct, conventions: Conventions, known: Collection[str] | None
) -> list[Any]:
    given, as_labels = conventions.options.missing_values, known is not None

    def present(spellings: Collection[str]) -> list[Any]:
        if given is not None:
            return [cell for cell in distinct.cells if label_text(cell) not in given]
        return [x for x in distinct.cells if str(x).lower() not in spellings or x in (known or ())]

    candidates = present(MISSING | MISSING_NUMBER)
    words = [cell for cell in candidates if not is_number(cell)]
    if not words and not _meant_as_labels(distinct, candidates, conventions, as_labels):
        numbers = (as_labels and _whole_ids(distinct, candidates)) or _numbers(
            distinct, candidates, conventions
        )
        if all(label_text(x) == cell for cell, x in numbers.items() if cell in (known or ())):
            if as_labels:
                _warn_of_merging(distinct, numbers)
            return [numbers.get(cell, np.nan) for cell in distinct.cells]
    if not set(words) <= set(known or ()):
        if dates := _dates(distinct, candidates, conventions, as_labels):
            return [dates.get(cell, pd.NaT) for cell in distinct.cells]
        if not as_labels:
            _refuse_damaged_numbers(distinct, candidates, words)
    labels = _labels(distinct.cells, conventions, known or ())
    if {label.lower() for label in labels if isinstance(label, str)} <= {"true", "false"}:
        return [label.lower() == "true" if isinstance(label, str) else label for label in labels]
    return labels


def _whole_ids(distinct: _Distinct, cells: list[Any]) -> dict[Any, float] | None:
    """A full column of whole numbers as integers, since floats would round the long ones."""
    is_full = len(cells) == len(distinct.cells) and (distinct.positions >= 0).all()
    if is_full and all(re.fullmatch(r"[+-]?[0-9]{1,40}", str(cell)) for cell in cells):
        return {cell: int(cell) for cell in cells}
    return None


def _warn_of_merging(distinct: _Distinct, numbers: dict[Any, float]) -> None:
    """A dose of 1.10 is one of 1.1, but plot 1.10 is not plot 1.1, nor subject 007 subject 7."""
    spellings: dict[float, str] = {}
    for cell, value in numbers.items():
        text = label_text(cell)
        if not value % 1:  # Software writes 7 as 7.0, so that is no other label.
            text = re.sub(r"^\+|[.,]0+$", "", text)
        if (first := spellings.setdefault(value, text)) != text:
            warnings.warn(
                f"Found {distinct.point_to([cell])}, which is read as a number, and so as the same "
                f"label as {first!r}. If they differ, put a letter before each label, or give a "
                "data frame in which the column is a category.",
                LangevinWarning,
                stacklevel=2,
            )
            return


def _dates(
    distinct: _Distinct, cells: list[Any], conventions: Conventions, as_labels: bool
) -> dict[Any, pd.Timestamp] | None:
    """Each cell's date, or None if the column is not one of dates."""
    texts, date_format = [label_text(cell) for cell in cells], conventions.options.date_format
    found = readings(texts, date_format)
    misfits = [cells[at] for at in np.flatnonzero(found[0].isna())] if found else cells
    if not _is_minority(distinct, misfits, cells):
        if not as_labels and all(map(is_date, texts)):
            warnings.warn(
                f"Found {distinct.point_to(misfits[:1])}, which looks like a date but cannot be "
                "placed, so the column is read as labels. For dates, write them as in 2031-04-23, "
                f"or give their format, as in {option('date_format', '%b-%y')}.",
                LangevinWarning,
                stacklevel=2,
            )
        return None
    if misfits:
        doubt = (
            f"Found {distinct.point_to(misfits)}, which otherwise holds dates such as "
            f"{texts[found[0].first_valid_index()]!r}. Correct or clear the cell, or mark it as "
            f"missing with {option('missing_values', misfits[0])}."
        )
    elif len(found) > 1:
        at = (found[0] != found[1]).argmax()
        example = re.sub(r"\d+(\D+)\d+(\D+)(\d+).*", _day_first, texts[at])
        doubt = (
            f"Found {distinct.point_to([cells[at]])}, which is ambiguous: it could be "
            f"{found[0][at]:%d %B %Y} or {found[1][at]:%d %B %Y}, and no other cell settles it. "
            f"Write dates as {found[0][at]:%Y-%m-%d}, or say which with, for the day first, "
            f"{option('date_format', example)}."
        )
    elif lacks_century(texts, found[0]):
        doubt = (
            f"Found {distinct.point_to([cells[found[0].argmax()]])}, whose century is ambiguous. "
            "Write the years with four digits."
        )
    else:
        return dict(zip(cells, found[0], strict=True))
    if not as_labels:
        if conventions.needs_dates:
            raise InputError(f"{doubt} For a category, write C(...) around it in a formula.")
        warnings.warn(f"{doubt} The column was left as text.", LangevinWarning, stacklevel=2)
    return None


def _day_first(date: re.Match[str]) -> str:
    time = " %H:%M:%S"[: 3 + 3 * date[0].count(":")] if ":" in date[0] else ""
    return f"%d{date[1]}%m{date[2]}{'%Y' if len(date[3]) > 2 else '%y'}{time}"


def _is_minority(distinct: _Distinct, some: list[Any], cells: list[Any]) -> bool:
    return len(distinct.rows_with(set(some))) * 2 <= len(distinct.rows_with(set(cells)))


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
    if _is_minority(distinct, words, cells):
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
