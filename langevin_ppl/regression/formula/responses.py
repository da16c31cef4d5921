"""The left of the ~: successes out of trials, and the spellings of other packages."""

import ast
import re
from typing import Any, NamedTuple

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.expressions import Call

_NAME = r"`[^`]*`|[\w.]+"
_EVENT = re.compile(rf"""\s*({_NAME})\s*\[\s*('[^']*'|"[^"]*"|[\w.]+)\s*\]\s*(?=~)""")
_ADDITION = re.compile(rf"\s*({_NAME})\s*\|\s*(\w+)\s*\(([^~]*)\)\s*(?=~)")


class Tally(NamedTuple):
    """The trees of a binomial response."""

    successes: Any
    trials: Any


def respelled(text: str) -> str:
    """Bambi's `y['yes']` and brms's `k | trials(n)`, as they are written here."""
    if event := _EVENT.match(text):
        name, label = event.groups()
        label = label if label[0] in "'\"" else repr(label)
        return f"I({name} == {label}) {text[event.end() :]}"
    if addition := _ADDITION.match(text):
        name, kind, argument = addition.groups()
        if kind == "weights":
            raise InputError(
                f"Leave '| weights(...)' out of the formula, and give weights={argument!r} or "
                "--weights. They are frequency weights, which say how often each row occurred."
            )
        if kind != "trials" or re.search(r"\)\s*\+\s*\w+\s*\(", argument):
            raise InputError(
                f"{addition[0].strip()[:80]!r} is not supported. Left of the ~, only "
                "'| trials(n)' may follow the response."
            )
        return f"p({name}, {argument}) {text[addition.end() :]}"
    return text


def tally_of(tree: Any) -> Tally | None:
    """The parts of `cbind(successes, failures)` or `p(successes, trials)`."""
    if not isinstance(tree, Call) or tree.function not in ("cbind", "p"):
        return None
    if len(tree.arguments) != 2 or tree.keywords:
        raise InputError(
            f"Cannot use {tree.text!r}. Write cbind(successes, failures) or p(successes, trials). "
            "For several responses, fit a model to each."
        )
    successes, other = tree.arguments
    if tree.function == "p":
        return Tally(successes, other)
    # In cbind(k, n - k) the trials are n, which new rows can give without knowing k.
    if isinstance(other, Call) and other.function is ast.Sub and other.arguments[1] == successes:
        return Tally(successes, other.arguments[0])
    return Tally(successes, Call(ast.Add, (successes, other), text=tree.text))
