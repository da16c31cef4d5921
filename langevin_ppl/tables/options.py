"""The choices that settle how an ambiguous file is read."""

import codecs
from collections.abc import Collection
from dataclasses import dataclass

from langevin_ppl.errors import InputError, require_count
from langevin_ppl.tables.names import is_among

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
        if self.header_row is not None:
            self.header_row = require_count("header_row", self.header_row, minimum=0)
        if self.missing_values is not None:
            given = self.missing_values
            values = [given] if isinstance(given, str | int | float) else given
            self.missing_values = {"", *(str(value).strip() for value in values)}


@dataclass(frozen=True)
class Request:
    """Which columns to check (None for all), and whether a row of empty cells counts as a row."""

    options: ReadOptions
    wanted: Collection[str] | None
    keep_blank_rows: bool

    def wants(self, column: str) -> bool:
        return self.wanted is None or is_among(column, self.wanted)


def option(name: str, value: object) -> str:
    """How to give an option, on the command line and in Python."""
    return f"--{name.replace('_', '-')} {value!r} ({name}={value!r} in Python)"
