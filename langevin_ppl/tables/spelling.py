"""The ways in which people write a number, and write that there is none."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

MISSING = frozenset(
    {"", ".", "?", "na", "n/a", "n.a.", "nan", "null", "<na>", "missing", "\\n"}
    | {"#n/a", "#na", "#nv", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
)
# Among numbers these mean "missing". Among labels they can be labels, as in "+" and "-".
MISSING_NUMBER = frozenset({"-", "--", "–", "—", "..", "none", "nil"})
# So do these, which are also names. Among labels they need the table's numbers to vouch for them.
ALSO_NAMES = frozenset({"Na", "na", "Nan", "Null"})
# How a text file's "NA" in quotes arrives. Cleaning takes the invisible mark away.
QUOTED_NA = "NA\u200b"


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    fraction = re.escape(decimal)
    return re.compile(
        rf"[+-]?(?:(?:\d+|{grouped})(?:{fraction}\d*)?|{fraction}\d+)(?:e[+-]?\d+)?", re.ASCII
    )


_THOUSANDS = {".": ",", ",": "."}
_NUMBER = {decimal: _number_pattern(decimal, other) for decimal, other in _THOUSANDS.items()}
_PLAIN = {mark: re.compile(rf"-?\d+(?:[{mark}]\d+)?", re.ASCII) for mark in _THOUSANDS}
_WORD_OR_DATE = re.compile(r"(?!inf)[a-z]|\d+[-/]\d", re.IGNORECASE)
_CURRENCY = re.compile(r"^([+-]?)[$€£¥₹] ?| ?[$€£¥₹]$")
_FORTRAN = re.compile(r"(\.\d+)d(?=[+-]\d)")
_NEGATIVE = re.compile(r"\((.+)\)|(.+\d)-")
_INFINITY = re.compile(r"[+-]?inf(inity)?")
_WITH_UNIT = re.compile(r"[+-]?\d[\d.,]* ?[^\d\s.,]{1,8}")


def parse_number(text: str, decimal: str) -> float | None:
    """The value of `text` when `decimal` is the decimal mark, or None if it is then no number.

    Thousands marks, currency signs, percentages and accountants' negatives are understood.
    """
    if _PLAIN[decimal].fullmatch(text):
        return float(text.replace(decimal, "."))
    # NFKC would turn a power or a footnote mark into a digit: 10⁶ into 106.
    if not text.isascii() and any(each.isdigit() and not each.isdecimal() for each in text):
        return None
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'").lower()
    text, factor = _FORTRAN.sub(r"\1e", text), 1.0
    if negative := _NEGATIVE.fullmatch(text):
        text, factor = negative[1] or negative[2], -1.0
    if text.endswith("%"):
        text, factor = text[:-1].rstrip(), factor * 100
    text = _CURRENCY.sub(r"\1", text)
    if _INFINITY.fullmatch(text):
        return float(text)
    if not _NUMBER[decimal].fullmatch(text):
        return None
    digits = re.sub(rf"[{_THOUSANDS[decimal]} ']", "", text).replace(decimal, ".")
    return float(digits) / factor if "." not in digits.partition(".")[2] else None


def is_number(cell: Any) -> bool:
    """Whether a cell is a number under either decimal mark."""
    if not isinstance(cell, str):
        return isinstance(cell, int | float) and not isinstance(cell, bool)
    if _WORD_OR_DATE.match(cell):
        return False
    return any(parse_number(cell.strip(), decimal) is not None for decimal in _NUMBER)


def is_number_with_unit(text: str) -> bool:
    return _WITH_UNIT.fullmatch(text) is not None


def currency(text: str) -> str:
    """The sign of an amount's currency, or ""."""
    sign = re.search("[$€£¥₹]", unicodedata.normalize("NFKC", text))
    return sign[0] if sign else ""


def decimal_votes(texts: Iterable[str]) -> dict[str, int]:
    """For each decimal mark, how many texts are numbers under it and not under the other."""
    votes = dict.fromkeys(_NUMBER, 0)
    for text in texts:
        if "." in text or "," in text:
            fitting = [mark for mark in _NUMBER if parse_number(text.strip(), mark) is not None]
            if len(fitting) == 1:
                votes[fitting[0]] += 1
    return votes
