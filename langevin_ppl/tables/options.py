"""The choices that settle how an ambiguous file is read."""

import codecs
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import pandas as pd

from langevin_ppl.errors import InputError, optional_count
from langevin_ppl.tables.names import among

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass
class ReadOptions:
    """The options of `read_table`, checked. None means "find out from the file"."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | int | None = None
    missing_values: Collection[str] | None = None
    date_format: str | None = None
    skip_rows: int | None = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            self.separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(self.separator) != 1 or self.separator in '"\r\n':
                raise InputError(
                    f"separator={self.separator!r} cannot be used. Give one character, or 'tab'."
                )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal={self.decimal!r} cannot be used. Give '.' or ','.")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise InputError(
                    f"encoding={self.encoding!r} is not known. Give one such as utf-8 or cp1252."
                ) from None
        if self.date_format is not None:
            try:
                pd.to_datetime(["?"], format=self.date_format, errors="coerce")
                usable = re.search("%[yY]", self.date_format)
            except (TypeError, ValueError, re.error):
                usable = None
            if not usable:
                raise InputError(
                    f"date_format={self.date_format!r} cannot be used. Give one such as '%d/%m/%Y'."
                )
        self.header_row = optional_count("header_row", self.header_row, minimum=0)
        self.skip_rows = optional_count("skip_rows", self.skip_rows, minimum=0)
        if self.missing_values is not None:
            given = self.missing_values
            values = [given] if isinstance(given, str | int | float) else given
            self.missing_values = {"", *(str(value).strip() for value in values)}

    @property
    def rows_above(self) -> int:
        """How many rows are said to precede the data."""
        return (self.header_row or 0) + (self.skip_rows or 0)


@dataclass(frozen=True)
class Request:
    """Which columns to check (None for all), and whether a row of empty cells counts as a row.

    `check_width` may refuse a text file by the number of its names, before its rows are read.
    Of the columns of `labels`, the spelling matters.
    """

    options: ReadOptions
    wanted: Collection[str] | None
    keep_blank_rows: bool
    check_width: Callable[[int], None] = lambda _: None
    labels: Collection[str] = ()

    @cached_property
    def wants(self) -> Callable[[str], bool]:
        return (lambda _: True) if self.wanted is None else among(self.wanted)


def option(name: str, value: object) -> str:
    """How to give an option, on the command line and in Python."""
    return f"--{name.replace('_', '-')} {value!r} ({name}={value!r} in Python)"


def checked_options(options: Mapping[str, Any] | None) -> ReadOptions:
    known = [each.name for each in fields(ReadOptions)]
    if unknown := [name for name in options or {} if name not in known]:
        raise InputError(f"read_options has no option {unknown[0]!r}. Choose from {known}.")
    return ReadOptions(**(options or {}))
