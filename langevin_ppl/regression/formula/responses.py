"""The left of the ~: the response, what is known about it, and the spellings of other packages.

What is known is a set of additions, each an expression:

    errors, precisions: A row's known standard error, and what divides its variance.
    status: brms's and Bambi's code for censoring. `event` is that of R's `Surv`.
    upper: The end of an interval that starts at the response. `open` is one whose blank ends
        say how it is censored.
    lowest, highest: Where the response is truncated. `entry` repeats a `lowest` that is the start
        of `Surv`, which no row may lack.
    sigma: Present if there is noise beside the `errors`.
"""

import ast
import re
from typing import Any, NamedTuple

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.calls import arguments_of, bound, called, split_at
from langevin_ppl.regression.formula.expressions import Call

_EVENT = re.compile(r"""(`[^`]*`|[\w.]+)\s*\[\s*('[^']*'|"[^"]*"|[\w.]+)\s*\]""")
_QUOTES = "'\""
# In a design's states: the labels of its censoring, if those are words such as "none".
SIDES_IN_WORDS = "censoring labels"
CENSORING, TRUNCATION = ("status", "event", "open"), ("lowest", "highest")
KNOWN_NOISE = ("errors", "precisions")
# Each call's arguments in order, with what they are here; how many it needs; and its usage.
_AFTER_THE_BAR = {
    "trials": ({"x": "trials"}, 1, "y | trials(n)"),
    "se": ({"x": "errors", "sigma": "sigma"}, 1, "y | se(s), or y | se(s, sigma=True)"),
    "precision": ({"x": "precisions"}, 1, "y | precision(w)"),
    "cens": ({"x": "status", "y2": "upper"}, 1, "y | cens(status), or y | cens(status, upper)"),
    "trunc": ({"lb": "lowest", "ub": "highest"}, 0, "y | trunc(lb=0, ub=10)"),
}
_SURV = "Surv(time, event), Surv(start, stop, event) or Surv(low, high, type='interval2')"
_CENSORED = "censored(y, status), or censored(y, upper, status)"
_TRUNCATED = "truncated(y, lb=0, ub=10)"


class Tally(NamedTuple):
    """The trees of a binomial response."""

    successes: Any
    trials: Any


def split_response(left: str) -> tuple[str, dict[str, str]]:
    """The text of the response itself, and that of each addition."""
    response, *after = split_at(left, "|")
    if len(after) > 1 or not all(map(called, calls := split_at(after[0], "+") if after else [])):
        raise InputError(
            f"Cannot use {left[:80]!r} as a response. After one bar come calls such as "
            "se(s) or cens(status), joined by +."
        )
    additions = _wrapped(response)
    for call in calls:
        if repeated := additions.keys() & (more := _after_the_bar(call)).keys():
            raise InputError(f"{left[:80]!r} gives the {min(repeated)} twice. Keep one.")
        additions |= more
    response = additions.pop("response")
    if event := _EVENT.fullmatch(response):
        name, label = event.groups()
        response = f"I({name} == {label if label[0] in _QUOTES else repr(label)})"
    if "trials" in additions:
        response = f"p({response}, {additions.pop('trials')})"
    if sum(key in additions for key in CENSORING) > 1:
        raise InputError(f"{left[:80]!r} says twice how the response is censored. Keep one.")
    if additions.get("sigma") in ("False", "FALSE"):
        del additions["sigma"]
    elif additions.get("sigma", "True") not in ("True", "TRUE"):
        raise InputError(f"In {left[:80]!r}, write sigma=True, or leave it out.")
    return response, additions


def _after_the_bar(call: str) -> dict[str, str]:
    if (name := called(call)) == "weights":
        column = call[call.index("(") + 1 : -1]
        raise InputError(
            f"Say which weights {call[:80]!r} means. For how often each row occurred, give "
            f"weights={column!r} or --weights. For precisions, write '| precision({column})'."
        )
    if name not in _AFTER_THE_BAR:
        raise InputError(
            f"{call[:80]!r} is not supported. Left of the ~, only these may follow the response: "
            f"{', '.join(f'{each}(...)' for each in _AFTER_THE_BAR)}."
        )
    return _renamed(call, *_AFTER_THE_BAR[name])


def _wrapped(text: str) -> dict[str, str]:
    """The `response` within R's `Surv` and Bambi's `censored` and `truncated`, and the rest."""
    if (name := called(text)) == "truncated":
        return _renamed(text, {"x": "response", "lb": "lowest", "ub": "highest"}, 1, _TRUNCATED)
    if name not in ("censored", "Surv"):
        return {"response": text}
    positional, named = arguments_of(text)
    count = len(positional) + len(named) - ("type" in named)
    if name == "censored":
        middle = {"upper": "upper"} if count > 2 else {}
        return _renamed(text, {"x": "response", **middle, "status": "status"}, 2, _CENSORED)
    kind = named.get("type", "counting" if count > 2 else "right").strip(_QUOTES)
    layouts = {
        "right": {"time": "response", "event": "event"},
        "counting": {"time": "lowest", "time2": "response", "event": "event"},
        "interval2": {"time": "response", "time2": "open"},
    }
    if kind not in layouts:
        raise InputError(f"Cannot use {text[:80]!r}. Write {_SURV}, or y | cens(status).")
    least = 1 if kind == "right" else len(layouts[kind])
    given = _renamed(text, layouts[kind] | {"type": "type"}, least, _SURV)
    given |= {"entry": given["lowest"]} if kind == "counting" else {}
    return {key: x for key, x in given.items() if key != "type"}


def _renamed(call: str, names: dict[str, str], least: int, usage: str) -> dict[str, str]:
    return {names[key]: x for key, x in bound(call, list(names), least, usage).items()}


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
