"""Read the cells of a text file whose columns are set apart by a character or by whitespace."""

import codecs
import csv
import io
import itertools
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.tables import layout
from langevin_ppl.tables.columns import Conventions, find_conventions
from langevin_ppl.tables.names import FILE_ROW, among, listing
from langevin_ppl.tables.options import Request, option
from langevin_ppl.tables.separators import WHITESPACE, find_separator, records, tidy_spaced
from langevin_ppl.tables.spelling import QUOTED_NA, is_number
from langevin_ppl.tables.summaries import without_summaries

Opener = Callable[[], IO[bytes]]

# A few accents among digits fit any code page, so each further one would take files from cp1252.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_NON_ASCII_WORD = re.compile(rb"\w*[\x80-\xff][\w\x80-\xff]*")


def read_delimited(opener: Opener, request: Request) -> tuple[pd.DataFrame, Conventions]:
    """The cells under their names. Only wanted columns of plain numbers are converted."""
    encoding = request.options.encoding or _find_encoding(opener)
    if codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"
    try:
        return _parse(lambda: io.TextIOWrapper(opener(), encoding), request)
    except UnicodeError as error:
        raise InputError(
            f"The file is not {encoding} text ({error}). Give {option('encoding', 'cp1252')} or "
            "whichever encoding it was saved in."
        ) from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"The file is not a well-formed table ({error}). Look for an unclosed quotation mark, "
            f"or a cell of more than {csv.field_size_limit():,} characters."
        ) from None


def _find_encoding(opener: Opener) -> str:
    import chardet

    with opener() as stream:
        content = stream.read()
    encoding = chardet.detect(
        content,
        max_bytes=sys.maxsize,  # The first accent may be in the last row.
        include_encodings=_ENCODINGS,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if encoding is None:
        raise InputError(
            "The file is neither text in Unicode or cp1252 nor an Excel or Parquet file. If it is "
            f"other text, name its encoding, as in {option('encoding', 'cp932')}."
        )
    if encoding == "cp1252" and (word := _NON_ASCII_WORD.search(content)):
        warnings.warn(
            f"The file is not UTF-8 and was read as cp1252. If {word[0].decode(encoding)!r} "
            "is misspelt, name the right encoding with --encoding (encoding= in Python).",
            LangevinWarning,
            stacklevel=2,
        )
    return encoding


def _first_lines(text: IO[str], above: int) -> list[str]:
    """The lines from which to learn the layout."""
    lines = list(itertools.islice(text, above))
    for count, line in enumerate(text, 1):
        lines.append(line)
        if count >= layout.sample_rows(max(map(line.count, "\t;|, "))):
            break
    return lines


def _rewritten(
    open_text: Callable[[], IO[str]], change: Callable[[str], str]
) -> Callable[[], IO[str]]:
    with open_text() as text:
        content = b"".join(change(line).encode() for line in text)
    return lambda: io.TextIOWrapper(io.BytesIO(content), "utf-8")


def _with_quoted_na(open_text: Callable[[], IO[str]]) -> Callable[[], IO[str]]:
    """Neither pandas nor `csv` says which cells were quoted, so a quoted NA is marked first."""
    with open_text() as text:
        if not any('"NA"' in line for line in text):
            return open_text
    return _rewritten(open_text, lambda line: re.sub('(?<!")"NA"(?!")', f'"{QUOTED_NA}"', line))


def _parse(open_text: Callable[[], IO[str]], request: Request) -> tuple[pd.DataFrame, Conventions]:
    options, open_text = request.options, _with_quoted_na(open_text)
    with open_text() as text:
        lines = _first_lines(text, options.rows_above)
    separator = options.separator or find_separator(lines)
    if separator == WHITESPACE:
        lines = list(map(tidy_spaced, lines))
        open_text = _rewritten(open_text, tidy_spaced)
    top = [[] if row[:1] and row[0][:4] == "sep=" else row for row in records(lines, separator)]
    layout.require_few_columns(max(map(len, top), default=0))
    start, names = layout.find_header(top, options.header_row)
    request.check_width(len(layout.filled(names)))
    is_quoted = all(line.startswith('"') for line in lines[start - 1 : start + 1])
    header, start = start, layout.skip_subheadings(top, start, options)
    body = layout.first_table(top)[start:]
    names = _with_row_names(names, body, is_quoted)
    with open_text() as text:
        rows: Iterable[list[str]] = itertools.islice(records(text, separator), start, None)
        if separator == WHITESPACE:  # A comment may happen to have a word for each column.
            rows = ([] if row and row[0].startswith("# ") else row for row in rows)
        widths = _row_widths(rows, names, header, start, layout.value_columns(body), request)
    sample = [row for row, width in zip(top[start:], widths, strict=False) if width and row]
    conventions = find_conventions(
        zip(*sample, strict=False), options, point_is_safe=separator in ", ", typed=False
    )
    if is_quoted:  # Then text has quotes, and a bare NA is none.
        conventions = replace(conventions, missing=conventions.missing | {"NA"})
    positions = range(max(len(names), widths.max(initial=0)))
    as_text = {p: object for p in positions if p >= len(names) or not request.wants(names[p])}
    is_labels = among(request.labels)  # As numbers, 007 could not be told from 7.
    as_text |= {p: object for p, name in enumerate(names) if is_labels(name)}
    is_data = widths > 0
    # Where NA may be a label, pandas must leave it.
    is_missing = options.missing_values is None and "NA" in conventions.missing
    usual = ["", "NA"] if is_missing else [""]
    with open_text() as text, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        cells = pd.read_csv(
            text,
            sep=separator,
            header=None,
            names=positions,
            skiprows={*range(start), *(start + np.flatnonzero(~is_data)).tolist()},
            nrows=is_data.sum(),
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values={p: [""] if p in as_text else usual for p in positions},
            # Until the mark is proven, only whole numbers may be converted here.
            decimal=conventions.decimal or "\x01",
            dtype=as_text,
        )
    if len(cells) != is_data.sum():
        raise csv.Error("its rows cannot be told apart")
    cells.index = pd.Index(start + 1 + np.flatnonzero(is_data), name=FILE_ROW)
    cells = without_summaries(cells, conventions.decimal, new_rows=request.keep_blank_rows)
    return layout.name_columns(cells, names), conventions


def _with_row_names(names: list[str], body: Sequence[layout.Row], is_quoted: bool) -> list[str]:
    """R's write.table leaves the name of its index column out altogether, and quotes the rest."""
    rows = [
        row for row in body if len(row) > 1 and layout.filled(row) and not layout.is_comment(row)
    ]
    firsts = [row[0] for row in rows]
    one_more = all(len(row) == len(names) + 1 for row in rows) and any(x[-1].strip() for x in rows)
    counts_up = firsts[:3] == ["1", "2", "3"][: len(rows)]
    could_be_names = is_quoted or counts_up or not any(map(is_number, firsts))
    if not (one_more and could_be_names and len(set(firsts)) == len(rows)):
        return names
    remark = (
        f"The header has {len(names)} names and every row has {len(names) + 1} cells, so one name "
        f"is missing. The first cells ({listing(firsts, 2)}) were taken as row names and left out, "
        f"and {names[0]!r} starts with {rows[0][1]!r}. If that is wrong, add the missing name, or "
        "put cells that contain the separator in quotes."
    )
    if is_quoted or (counts_up and len(rows) > 2):  # As R writes them, so hardly in doubt.
        logging.getLogger(__name__).warning(remark)
    else:
        warnings.warn(remark, LangevinWarning, stacklevel=2)
    return ["", *names]


def _row_widths(
    rows: Iterable[list[str]],
    names: list[str],
    header: int,
    start: int,
    values: set[int],
    request: Request,
) -> np.ndarray:
    """The number of cells of each data row, and 0 for any other row.

    pandas would pad a short row and shift a long one without a word, so they are refused here.
    """
    named = layout.filled(names)[-1] + 1
    widths: list[int] = []
    misfits = []

    def measured() -> Iterator[list[str]]:
        for row in rows:
            width = len(row)
            if width == named and (row[0].strip() or row[-1].strip()):
                pass
            elif layout.is_comment(row) and width != len(names):
                width, row = 0, []
            elif not layout.filled(row):
                # In a table of one column, an empty line is an empty cell.
                width = named if request.keep_blank_rows and (width >= named or named == 1) else 0
            elif width < named or layout.filled(row)[-1] >= len(names):
                misfits.append(len(widths))
            widths.append(width)
            # pandas writes a missing value as "" when it is alone in its row.
            yield ["NA"] if width == 1 and row == [""] else row

    end = layout.count_rows(measured(), start, named, values) or len(widths)
    if misfits and misfits[0] < end:
        raise InputError(
            f"Row {start + misfits[0] + 1} has {widths[misfits[0]]} cells, but the header in row "
            f"{header} has {named}. Put cells that contain the separator in quotes, and give every "
            "row all its separators. If the separator or the header is another one, give "
            "--separator or --header-row (separator= or header_row= in Python)."
        )
    return np.array(widths[:end], dtype=int)
