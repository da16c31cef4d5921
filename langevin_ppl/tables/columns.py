"""Decide whether a column holds numbers, dates or labels, and refuse one that could be misread."""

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
from langevin_ppl.tables.ids import Known, as_ids, in_order, respelt
from langevin_ppl.tables.names import clean_text, describe_rows, label_text as label_text, listing
from langevin_ppl.tables.options import ReadOptions, option
from langevin_ppl.tables.spelling import (
    ALSO_NAMES,
    MISSING,
    MISSING_NUMBER,
    QUOTED_NA,
    currency,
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
        missing: The spellings of "missing" that the table's numbers prove, as they are written.
        needs_dates: Whether ambiguous dates are refused, rather than left as text.
    """

    options: ReadOptions
    decimal: str | None
    point_is_safe: bool
    typed: bool
    missing: frozenset[str]
    needs_dates: bool = True


def find_conventions(
    sample: Iterable[Sequence[Any]], options: ReadOptions, *, point_is_safe: bool, typed: bool
) -> Conventions:
    """Learn the conventions from the first cells of every column."""
    marks: set[str] = set()
    missing: set[str] = set()
    for cells in sample:
        texts = {cell.strip() for cell in cells if isinstance(cell, str)}
        rest = {text for text in texts if clean_text(text).lower() not in MISSING | MISSING_NUMBER}
        if rest and all(map(is_number, rest)):
            marks.update(mark for mark, count in decimal_votes(rest).items() if count)
            missing.update(texts - rest)
    proven = next(iter(marks)) if len(marks) == 1 else None
    return Conventions(
        options, options.decimal or proven, point_is_safe and not marks, typed, frozenset(missing)
    )


def holds_text(column: pd.Series) -> bool:
    return pd.api.types.is_string_dtype(column.dtype)


def holds_dates(values: Any) -> bool:
    return isinstance(values, pd.Series) and values.dtype.kind == "M"


def type_column(column: pd.Series, conventions: Conventions, known: Known | None) -> pd.Series:
    """The column as numbers, truth values, dates or clean labels, with NaN for what is missing.

    Unless `known` is None, the column names groups or categories: it is numbers or dates only where
    that loses nothing of how it was written. The labels in `known` stay, whatever they look like.
    """
    column = plain_column(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _from_categories(column, conventions, known or ())
    if holds_text(column) or (known and column.dtype.kind in "iuf"):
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


def _labels(cells: list[Any], conventions: Conventions, known: Known) -> list[Any]:
    """Each cell as a label, or NaN if it spells "missing"."""
    texts = [label_text(cell) for cell in cells]
    labels, given = respelt(texts, cells, known), conventions.options.missing_values
    spellings = MISSING | {text.lower() for text in conventions.missing}
    spellings |= set() if "+" in texts else {"-"}
    is_text = conventions.typed and "NA" not in conventions.missing and _are_codes(texts)

    def is_missing(cell: Any, text: str) -> bool:
        if given is not None:
            return text in given
        if text in known or (text == "NA" and is_text):
            return False
        if cell == QUOTED_NA or text in ALSO_NAMES:
            return cell in conventions.missing
        return text.lower() in spellings

    missing = map(is_missing, cells, texts)
    return [np.nan if gone else label for gone, label in zip(missing, labels, strict=True)]


def _are_codes(texts: Collection[Any]) -> bool:
    """Whether NA stands among labels like it, such as EU and APAC."""
    alike = [
        bool(re.fullmatch("[A-Z]{2,4}", str(x))) for x in texts if x not in ("", "NA", QUOTED_NA)
    ]
    return "NA" in texts and 2 * sum(alike) > len(alike)


def _from_categories(column: pd.Series, conventions: Conventions, known: Known) -> pd.Series:
    """Clean the labels as those of text are, and keep their order."""
    categories = pd.Series(column.cat.categories)
    if holds_text(categories) or (known and categories.dtype.kind in "iuf"):
        categories = pd.Series(_labels(list(categories), conventions, known), dtype=object)
    codes, labels = pd.factorize(_without_codes(categories, conventions))
    codes = np.append(codes, -1)[column.cat.codes]
    values = pd.Categorical.from_codes(codes, list(labels), ordered=column.cat.ordered)
    return pd.Series(values, column.index, name=column.name)


def _from_text(column: pd.Series, conventions: Conventions, known: Known | None) -> pd.Series:
    try:
        positions, uniques = pd.factorize(column)
    except TypeError:
        raise InputError(
            f"The column {column.name!r} holds lists or other containers. Give each value a cell."
        ) from None
    cells = [_plain(cell) for cell in uniques]
    values = _interpret(_Distinct(column, positions, cells), conventions, known)
    # factorize gives missing cells the position -1, which picks the last value.
    kinds = pd.Series([*values, np.nan] if not values or positions.min() < 0 else values)
    if known is not None and holds_text(kinds) and all(map(is_number, ids := kinds.dropna())):
        kinds = kinds.astype(pd.CategoricalDtype(in_order(ids), ordered=True))
    return kinds.take(positions).set_axis(column.index).rename(column.name)


def _plain(cell: Any) -> Any:
    if isinstance(cell, decimal.Decimal | np.floating):
        return float(str(cell))
    if isinstance(cell, np.integer):
        return int(cell)
    is_typed = isinstance(cell, int | float) and not isinstance(cell, bool)
    return cell if is_typed or cell == QUOTED_NA else label_text(cell)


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


def _interpret(distinct: _Distinct, conventions: Conventions, known: Known | None) -> list[Any]:
    given, as_labels = conventions.options.missing_values, known is not None
    known, absent = known or (), MISSING | MISSING_NUMBER
    texts = {cell: label_text(cell) for cell in distinct.cells}
    if given is None:
        candidates = [x for x, text in texts.items() if text.lower() not in absent or text in known]
    else:
        candidates = [cell for cell, text in texts.items() if text not in given]
    words = [cell for cell in candidates if not is_number(cell)]
    if not words and not _meant_as_labels(distinct, candidates, conventions, as_labels):
        if as_labels:
            values = as_ids(candidates, conventions.decimal, known)
        else:
            values = _numbers(distinct, candidates, conventions)
        return [values.get(cell, np.nan) for cell in distinct.cells]
    if not {texts[word] for word in words} <= set(known):
        if dates := _dates(distinct, candidates, conventions, as_labels):
            return [dates.get(cell, pd.NaT) for cell in distinct.cells]
        if not as_labels:
            _refuse_damaged_numbers(distinct, candidates, words)
    is_settled = given is not None or known or conventions.typed or "NA" in conventions.missing
    if not is_settled and _are_codes(distinct.cells):
        raise InputError(
            f"Found {distinct.point_to(['NA'])}, which is ambiguous among labels such as "
            f"{words[0]!r}. If it is a label, give {option('missing_values', '')}; if it means "
            f"missing, give {option('missing_values', 'NA')}."
        )
    labels = _labels(distinct.cells, conventions, known)
    if {label.lower() for label in labels if isinstance(label, str)} <= {"true", "false"}:
        return [label.lower() == "true" if isinstance(label, str) else label for label in labels]
    return labels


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
            f"the cell, mark it as missing with {option('missing_values', words[0])}, or skip a "
            f"row of units with {option('skip_rows', 1)}. "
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
    signs = {text: sign for text in texts if (sign := currency(text))}
    first = next(iter(signs), "")
    if others := [text for text, sign in signs.items() if sign != signs[first]]:
        raise InputError(
            f"Found {distinct.point_to(others)}, which also has {first!r}. Convert the amounts to "
            "one currency."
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
