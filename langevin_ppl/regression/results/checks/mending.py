"""The text of a formula that would mend a fault, made from the one that was typed."""

import re

from langevin_ppl.regression.formula.calls import arguments_of, split_at
from langevin_ppl.regression.formula.parser import Formula


def as_term(column: str) -> str:
    return column if re.fullmatch(r"[^\W\d][\w.]*", column) else f"`{column}`"


def with_term(formula: Formula, parameter: str, term: str, replaced: str = "") -> str:
    """With `term` in the formula of `parameter`, in place of any that is written as `replaced`."""
    statements = [split_at(each, "~") for each in split_at(formula.text, ";") if each]
    if parameter not in formula.parameters:
        statements.append([parameter, term])
    else:
        own = statements[formula.parameters.index(parameter)]
        terms = split_at(own[1], "+")
        bare = [re.sub(r",k=\d+", "", each.replace(" ", "")) for each in terms]
        wanted = replaced.replace(" ", "")
        place = bare.index(wanted) if wanted in bare else 0 if bare == ["1"] else len(terms)
        terms[place : place + 1] = [term]
        own[1] = " + ".join(terms)
    return " ".join("; ".join(map(" ~ ".join, statements)).split())


def with_noise(formula: Formula) -> str:
    """With noise beside the known errors."""
    left = split_at(formula.text, "~")[0]
    response, after = split_at(left, "|")
    calls = [
        f"se({arguments_of(x)[0][0]}, sigma=True)" if re.match(r"se\s*\((?!\s*\w+\s*=)", x) else x
        for x in split_at(after, "+")
    ]
    return formula.text.replace(left, f"{response} | {' + '.join(calls)}", 1)


def to_try(family: str | None, formula: str | None, otherwise: str = "") -> str:
    options = [f"the family {family!r}"] * bool(family) + [f'the formula "{formula}"'] * bool(
        formula
    )
    return f"Try {', or '.join(options)}." if options else otherwise
