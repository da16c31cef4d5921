"""The priors of a regression, and the user's replacements for the defaults."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from scipy import linalg

from langevin_ppl.errors import InputError, require_positive
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.terms import prefixed
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.horseshoe import Horseshoe
from langevin_ppl.regression.model.prior_text import describe, folded, number_text, parse_prior
from langevin_ppl.tables.names import listing

WIDTH = 2.5
SLOPES = "slopes"


@dataclass(frozen=True, eq=False)
class Priors:
    """Independent priors on the entries of `mixing @ coefficients`.

    Attributes:
        mixing: With `unmixing`, its inverse. Its determinant is 1, and it leaves a coefficient
            with the user's prior as it is.
        loc: With `scale`, a Normal prior for each entry.
        sds: That of each coefficient by itself, if its prior is Normal.
        centred_intercepts: The positions of those whose prior is at the predictors' means.
        unit: First that of eta, by which the default priors are scaled, and last that of the
            family's parameters.
        others: Priors that replace the Normal ones, each with the positions of its columns.
        auxiliary: Distributions or fixed values that replace the defaults of sigma and the like.
        chosen: For each parameter with the user's prior, that prior and the entry of it to use.
        heavy: The positions of the entries that have heavy_prior.py's prior in place of the Normal,
            which still shapes the coordinates. That prior's scale is `scale` over `widening`.
        is_circular: Whether a default first intercept is a direction, and so kept to one turn.
    """

    mixing: np.ndarray
    unmixing: np.ndarray
    loc: np.ndarray
    scale: np.ndarray
    sds: np.ndarray
    centred_intercepts: np.ndarray
    unit: np.ndarray
    others: tuple[tuple[np.ndarray, dist.Distribution], ...] = ()
    auxiliary: dict[str, Any] = field(default_factory=dict)
    chosen: dict[str, tuple[Any, int]] = field(default_factory=dict)
    heavy: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    widening: np.ndarray = field(default_factory=lambda: np.ones(1))
    is_circular: bool = False

    @property
    def fixed(self) -> dict[str, float]:
        return {name: x for name, x in self.auxiliary.items() if isinstance(x, float)}

    @property
    def has_horseshoe(self) -> bool:
        return any(isinstance(prior, Horseshoe) for _, prior in self.others)


def unit_triangle(root: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`mixing`, `unmixing` and `scale`, from a triangular root of a Normal's precision."""
    mixing = root / np.diag(root)[:, None]
    return mixing, linalg.solve_triangular(mixing, np.eye(len(root))), 1 / np.abs(np.diag(root))


def _given(defaults: Priors, is_chosen: np.ndarray) -> Priors:
    """The defaults given the chosen slopes. A chosen intercept tells nothing of the others."""
    if not is_chosen.any():
        return defaults
    centred, count = defaults.centred_intercepts, np.count_nonzero(~is_chosen)
    rows = np.delete(defaults.mixing / defaults.scale[:, None], centred[is_chosen[centred]], 0)
    order, root = np.argsort(is_chosen, kind="stable"), np.eye(len(is_chosen))
    root[:count] = np.linalg.qr(rows[:, order], mode="r")[:count]
    back, (mixing, unmixing, scale) = np.argsort(order), unit_triangle(root)
    mixing, unmixing = mixing[np.ix_(back, back)], unmixing[np.ix_(back, back)]
    loc = mixing @ (defaults.unmixing @ defaults.loc)
    kept = centred[~is_chosen[centred]]
    new = {"mixing": mixing, "unmixing": unmixing, "loc": loc, "scale": scale[back]}
    heavy = defaults.heavy[~is_chosen[defaults.heavy]]
    return replace(defaults, **new, centred_intercepts=kept, heavy=heavy)


def with_user_priors(
    defaults: Priors, given: Mapping[str, Any] | None, design: Design, family: Family
) -> Priors:
    """Replace priors by column, such as "species[T.Gentoo]", by term, or for all "slopes"."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError("Give priors as a dictionary, such as {'x': dist.Normal(0, 10)}.")
    names, targets = family.coefficient_names(design.names), _targets(design, family)
    chosen = {}
    keyed = [(find_target(key, targets), prior) for key, prior in (given or {}).items()]
    defaults_of = {name: x.prior(1.0) for name, x in family.auxiliary.items()}
    keyed = [*((key, x) for key, x in defaults_of.items() if isinstance(x, float)), *keyed]
    for key, prior in sorted(keyed, key=lambda pair: _precedence(pair[0], targets, design)):
        default = defaults_of.get(key)
        is_positive = default is not None and getattr(default, "support", 0) is not constraints.real
        prior = checked_prior(key, prior, len(targets[key]), is_positive)
        if is_positive and family.auxiliary[key].link.name == "logit":
            _require_below_one(key, prior, default)
        chosen.update({name: (prior, position) for position, name in enumerate(targets[key])})

    is_chosen = np.array([name in chosen for name in names])
    rest = _given(defaults, is_chosen)
    loc, scale = rest.loc.copy(), rest.scale.copy()
    others: dict[int, tuple[Any, list[int]]] = {}
    for column, name in enumerate(names):
        prior, position = chosen.get(name, (None, 0))
        if type(prior) is dist.Normal:
            entries = np.broadcast_arrays(np.ravel(prior.loc), np.ravel(prior.scale))
            loc[column], scale[column] = (x[position % len(x)] for x in entries)
        elif prior is not None:
            others.setdefault(id(prior), (prior, []))[1].append(column)
    for prior, columns in others.values():
        if prior.batch_shape not in ((), (1,), (len(columns),)):
            raise InputError(f"Give {listing(names[c] for c in columns)} a prior each.")
    return replace(
        rest,
        loc=loc,
        scale=scale,
        sds=np.where(is_chosen, scale, rest.sds),
        others=tuple((np.array(columns), prior) for prior, columns in others.values()),
        auxiliary={name: chosen[name][0] for name in family.auxiliary if name in chosen},
        chosen=chosen,
    )


def _targets(design: Design, family: Family) -> dict[str, list[str]]:
    """Each name that a prior can be given for, to the parameters that it stands for."""
    parts = {prefixed(x, SLOPES): design.part(x) for x in design.formula.parameters}
    sets = {key: x.names[x.has_intercept :] for key, x in parts.items() if key not in design.terms}
    sets |= {name: [name] for name in design.names} | design.terms
    for column, terms in _terms_by_column(design).items():
        if len(terms) == 1 and column not in family.auxiliary:  # As period stands for C(period).
            sets.setdefault(column, design.terms[terms[0]])
    own = {name: [name] for name in (*family.coefficient_names(design.names), *family.auxiliary)}
    return own | {key: family.coefficient_names(names) for key, names in sets.items() if names}


def _terms_by_column(design: Design) -> dict[str, list[str]]:
    """Each column of the table to the terms that are a category of it."""
    found: dict[str, list[str]] = {}
    for term in design.terms.keys() & design.levels.keys():
        if len(columns := design.formula.columns([term])) == 1:
            found.setdefault(columns[0], []).append(term)
    return found


def _precedence(key: str, targets: Mapping[str, list[str]], design: Design) -> tuple[int, bool]:
    """The narrowest comes last and wins: a column over its term, and a term over all slopes."""
    return -len(targets[key]), not key.endswith(SLOPES) or key in design.terms


def _require_below_one(key: str, prior: Any, default: Any) -> None:
    if isinstance(default, float) and not (isinstance(prior, float) and prior < 1):
        raise InputError(
            f"{key!r} cannot be estimated, or be {prior!r}. Give a number such as 0.9."
        )
    if prior >= 1 if isinstance(prior, float) else getattr(prior.support, "upper_bound", 2) > 1:
        raise InputError(
            f"{key!r} is a probability below 1, and its prior, {describe(prior)}, is not. Give "
            "one such as Beta(1, 3)."
        )


def find_target(key: str, targets: Mapping[str, Any]) -> str:
    def bare(name: str) -> str:
        return str(name).replace("`", "").replace(" ", "").casefold()

    if key in targets:
        return key
    if len(alike := [name for name in targets if bare(name) == bare(key)]) == 1:
        return alike[0]
    if key in ("b", "common") and SLOPES in targets:  # As brms and Bambi call them.
        return SLOPES
    close = difflib.get_close_matches(str(key), list(targets), n=1)
    suggestion = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(
        f"A prior is given for {key!r}, which the model does not have.{suggestion} "
        f"Choose from {listing(targets, 20)}."
    )


def checked_prior(key: str, prior: Any, count: int, is_auxiliary: bool) -> Any:
    prior = parse_prior(prior) if isinstance(prior, str) else prior
    if is_auxiliary and isinstance(prior, int | float | np.number):
        return require_positive(key, prior)
    if not isinstance(prior, dist.Distribution):
        raise InputError(
            f"The prior for {key!r} is {prior!r}. Give a NumPyro distribution, such as "
            "dist.Normal(0, 10). To fix a coefficient, move its term into offset(...)."
        )
    shapes = [()] if is_auxiliary else [(), (count,)]
    if prior.support.is_discrete or prior.event_shape or prior.batch_shape not in shapes:
        raise InputError(
            f"The prior for {key!r} is {type(prior).__name__} of shape {prior.shape()}. "
            "Give a continuous distribution of one number."
        )
    for name, constraint in prior.arg_constraints.items():
        value = np.asarray(vars(prior).get(name, 1.0), float)
        if np.isnan(value).any() or (name not in ("low", "high") and not np.all(constraint(value))):
            raise InputError(f"The prior for {key!r} has the invalid {name} {value}. Correct it.")
    prior = folded(prior) if is_auxiliary else prior
    if is_auxiliary and not getattr(prior.support, "lower_bound", -1) >= 0:
        raise InputError(
            f"{key!r} is positive, and its prior {describe(prior)} is not. Give one such as "
            "HalfNormal, Exponential, Gamma or LogNormal."
        )
    return prior


def descriptions(priors: Priors, design: Design, family: Family) -> dict[str, str]:
    """Each parameter's prior as text."""
    names = family.coefficient_names(design.names)
    slopes = sum(name not in priors.chosen for name in names) - len(priors.centred_intercepts)
    endings = [", jointly" * (slopes > 1)] * len(names)
    for position in priors.centred_intercepts:
        endings[position] = " at the predictors' means"
    is_heavy = np.isin(np.arange(len(names)), priors.heavy)
    kinds, sds = np.where(is_heavy, "Cauchy", "Normal"), priors.sds / priors.widening**is_heavy
    texts = {
        name: f"{kind}({number_text(loc)}, {number_text(sd)}){ending}"
        for name, kind, loc, sd, ending in zip(names, kinds, priors.loc, sds, endings, strict=True)
    }
    for name, default in family.auxiliary.items():
        texts[name] = describe(default.prior(float(priors.unit[-1])))
    return texts | {name: describe(*choice) for name, choice in priors.chosen.items()}
