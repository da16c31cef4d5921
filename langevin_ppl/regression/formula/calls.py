"""Take apart the text of a formula at the signs that are in no brackets or quotes."""

import re
from collections.abc import Sequence

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.expressions import QUOTED


def split_at(text: str, sign: str) -> list[str]:
    """The stripped parts of `text` between its outermost `sign`s."""
    masked, depth, cuts = QUOTED.sub(lambda match: "_" * len(match[0]), text), 0, [-1]
    for at, character in enumerate(masked):
        depth += (character in "([{") - (character in ")]}")
        if character == sign and not depth:
            cuts.append(at)
    return [text[a + 1 : b].strip() for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def called(text: str) -> str:
    """The name of the function, if all of `text` is one call."""
    call = re.fullmatch(r"\s*([\w.]+)\s*\((.*)\)\s*", text, re.DOTALL)
    return call[1] if call and _closes(call[2]) else ""


def _closes(text: str) -> bool:
    """Whether no bracket closes before it opens, as within `f(a) + g(b)`."""
    depth = 0
    return all((depth := depth + (x == "(") - (x == ")")) >= 0 for x in QUOTED.sub("", text))


def arguments_of(text: str) -> tuple[list[str], dict[str, str]]:
    """The texts of a call's positional and named arguments."""
    positional, named = [], {}
    for part in filter(None, split_at(text[text.index("(") + 1 : text.rindex(")")], ",")):
        if keyword := re.match(r"([\w.]+)\s*=(?!=)", part):
            named[keyword[1]] = part[keyword.end() :].strip()
        else:
            positional.append(part)
    return positional, named


def bound(text: str, names: Sequence[str], least: int, usage: str) -> dict[str, str]:
    """A call's arguments under these `names`, of which it needs the first `least`."""
    positional, named = arguments_of(text)
    given = dict(zip(names, positional, strict=False)) | named
    is_whole = len(given) == len(positional) + len(named) and given.keys() <= set(names)
    if not is_whole or not all(given.get(name) for name in (*names[:least], *given)):
        raise InputError(f"Cannot use {text.strip()[:80]!r}. Write {usage}.")
    return given
