"""Find a family, and refuse what it cannot fit. Each is one row of continuous.py or discrete.py."""

import re
from collections.abc import Callable, Sequence

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.checks import MOST_COLUMNS
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.parser import Formula
from langevin_ppl.regression.formula.responses import CENSORING, KNOWN_NOISE, TRUNCATION
from langevin_ppl.regression.model import links
from langevin_ppl.regression.model.families import continuous, discrete
from langevin_ppl.regression.model.family import ROWS, Family as Family, Form
from langevin_ppl.tables.names import listing

_ROWS = (*continuous.ROWS, *discrete.ROWS)
ROWS.update((family.name, family) for family in _ROWS)
FAMILIES = ROWS


def require_fit_for(family: Family, design: Design) -> None:
    """Refuse terms that mean nothing under this family, or that it makes too many of."""
    if family.has_cutpoints and not design.has_intercept:
        raise InputError(
            f"In the {family.name} family the cutpoints stand for the intercept, which cannot be "
            "removed. Take the 0 or the - 1 out of the formula."
        )
    if family.has_eta_by_level and design.formula.offsets:
        raise InputError(
            f"The {family.name} family has a linear predictor for each level, so "
            f"{design.formula.offsets[0]!r} has no one meaning. Make it an ordinary term."
        )
    if (count := family.num_sets * len(design.names)) > MOST_COLUMNS:
        raise InputError(
            f"With {len(family.levels)} levels of the response and {len(design.names):,} columns, "
            f"the model would have {count:,} coefficients, and the limit is {MOST_COLUMNS:,}. "
            "Merge rare levels, or use fewer terms."
        )


def require_able(family: Family, formula: Formula) -> None:
    """Refuse what a formula says of the response or of a parameter, if the family cannot use it."""
    free = _free_parameters(family)
    for name in (x for x in formula.parameters[1:] if x not in free):
        able = [each.name for each in _ROWS if name in _free_parameters(each)]
        own = f"Choose from {listing(free)}." if free else "It has only its mean."
        others = f" The families with one are {', '.join(able)}." * bool(able)
        raise InputError(
            f"The {family.name} family has no parameter {name!r} to give a formula. {own}{others} "
            "For several responses, fit a model to each."
        )
    abilities: list[tuple[Sequence[str], str, Callable[[Family], object]]] = [
        (CENSORING, "be censored", lambda each: each.tails),
        (TRUNCATION, "be truncated", lambda each: each.pull),
        (KNOWN_NOISE, "have known errors or precisions", _has_plain_noise),
    ]
    for keys, what, is_able in abilities:
        if not formula.additions.keys().isdisjoint(keys) and not is_able(family):
            cause = ": that needs its distribution, of which only one quantile is fitted"
            raise InputError(
                f"In the {family.name} family, the response cannot {what}"
                f"{cause * family.is_working}. The families in which it can are "
                f"{', '.join(each.name for each in _ROWS if is_able(each))}."
            )
    if family.has_eta_by_level and formula.smooths:
        raise InputError(
            f"The {family.name} family has a curve for each level, and {formula.smooths[0].name} "
            "cannot be penalised for each. Write bs(x, df=5) in its place."
        )
    uses_noise = "precisions" in formula.additions or family.noise in formula.parameters
    if uses_noise and formula.additions.keys() & {"errors", "sigma"} == {"errors"}:
        raise InputError(
            f"With se(...), {family.noise} is 0, so nothing can vary it. For noise beside the "
            "known errors, write se(s, sigma=True)."
        )


def _free_parameters(family: Family) -> list[str]:
    return [name for name, x in family.parameters.items() if not isinstance(x.prior(1.0), float)]


def _has_plain_noise(family: Family) -> bool:
    return family.noise_link is links.IDENTITY and not family.is_working


def _bare(name: object) -> str:
    return re.sub(r"[-_ ]", "", str(name).lower())


def find_family(name: str, link: str | None = None, levels: tuple[str, ...] = ()) -> Family:
    """The family of this name, however it is hyphenated or capitalised, with this link."""
    for family in FAMILIES.values():
        if _bare(name) in map(_bare, (family.name, *family.aliases)):
            break
    else:
        raise InputError(f"family={name!r} is unknown. Choose from {', '.join(FAMILIES)}.")
    known = [each.name for each in family.links]
    if link is not None and _bare(link) not in known:
        able = [x.name for x in FAMILIES.values() if _bare(link) in (y.name for y in x.links)]
        others = f" The families with that link are {', '.join(able)}." * bool(able)
        raise InputError(
            f"link={link!r} is not a link of the {family.name} family. Choose from "
            f"{', '.join(known)}.{others}"
        )
    position = 0 if link is None else known.index(_bare(link))
    return family.in_form(Form(position, levels))
