"""Numbers that name groups or categories. They are compared as they were written."""

import collections
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from langevin_ppl.errors import LangevinWarning
from langevin_ppl.tables.names import label_text
from langevin_ppl.tables.spelling import decimal_votes, parse_number

# A column's labels. A number among them stands for whichever spelling has its value.
Known = Collection[str | float]

# How programs write a number that had no spelling of its own: 7.0, +1 or 7.000e+00.
_PRINTED = re.compile(r"[+-]?(?:(?:0|[1-9]\d*)\.0+|\d(?:\.\d+)?[eE][+-]\d+)|\+1")
_LARGEST_EXACT = 2**53


def as_ids(cells: Sequence[Any], decimal: str | None, known: Known) -> dict[Any, Any]:
    """Each cell's number if that says all that the cells do, and otherwise each cell's text."""
    texts = [label_text(cell) for cell in cells]
    if decimal == "," or (decimal is None and decimal_votes(texts)[","]):
        texts = [x if x in known or "." in x else x.replace(",", ".") for x in texts]
    texts = respelt(texts, cells, known)
    values = [parse_number(text, ".") for text in texts]
    is_plain = len(set(values)) == len(set(texts)) and all(
        value is not None
        and (abs(value) < _LARGEST_EXACT or isinstance(cell, float))
        and (text == label_text(value) or (_PRINTED.fullmatch(text) and text not in known))
        for cell, text, value in zip(cells, texts, values, strict=True)
    )
    if not is_plain:
        return dict(zip(cells, texts, strict=True))
    numbers = (
        int(x) if x is not None and abs(x) < _LARGEST_EXACT and not x % 1 else x for x in values
    )
    return dict(zip(cells, numbers, strict=True))


def respelt(texts: list[str], cells: Sequence[Any], known: Known) -> list[str]:
    """The texts of cells, with a known label for a number where either has no spelling."""
    if all(text in known for text in texts) or not known:
        return texts
    labels = collections.defaultdict(list)
    for label in known:
        if isinstance(label, str):
            labels[parse_number(label, ".")].append(label)
    values = [parse_number(text, ".") for text in texts]
    counts, found, near = collections.Counter(values), [], []
    for cell, text, value in zip(cells, texts, values, strict=True):
        if text in known or value is None or abs(value) >= _LARGEST_EXACT:
            pass
        elif value in known and counts[value] == 1:
            text = label_text(value)
        elif not isinstance(cell, str) or _PRINTED.fullmatch(text):
            text = labels[value][0] if len(labels[value]) == 1 else label_text(value)
        elif labels[value]:
            near.append((text, labels[value][0]))
        found.append(text)
    if near:
        warnings.warn(
            f"{near[0][0]!r} is taken for another label than the fitted {near[0][1]!r}. If they "
            "are the same, spell them alike.",
            LangevinWarning,
            stacklevel=2,
        )
    return found


def in_order(ids: Iterable[str]) -> list[str]:
    """By their value, and then by their length."""
    return sorted(set(ids), key=lambda text: (parse_number(text, ".") or 0, len(text), text))
