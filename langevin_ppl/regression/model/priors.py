"""Weakly informative priors scaled to the data, and the user's replacements for them."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpyro.distributions as dist

from langevin_ppl.errors import InputError, require_positive
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.prior_text import describe, number_text, parse_prior
from langevin_ppl.regression.model.reduction import Reduction
from langevin_ppl.tables.names import listing

WIDTH = 2.5
SLOPES = "slopes"


@dataclass(frozen=True, eq=False)
class Priors:
    """Independent priors on the coefficients, with the intercept taken at `center`.

    Attributes:
        center: The predictors' means, or zeros if the prior is on the intercept as reported.
            With several linear predictors, it has a row for each.
        loc: With `scale`, a Normal prior for each coefficient.
        unit: s_y, by which the default priors are scaled, as an array of one.
        others: Priors that replace the Normal ones, each with the positions of its columns.
        auxiliary: Distributions or fixed values that replace the defaults of sigma and the like.
        chosen: For each parameter with the user's prior, that prior and the entry of it to use.
    """

    center: np.ndarray
    loc: np.ndarray
    scale: np.ndarray
    unit: np.ndarray
    others: tuple[tuple[np.ndarray, dist.Distribution], ...] = ()
    auxiliary: dict[str, Any] = field(default_factory=dict)
    chosen: dict[str, tuple[Any, int]] = field(default_factory=dict)

    @property
    def centred_intercepts(self) -> np.ndarray:
        """The positions of the coefficients whose prior is taken at the predictors' means."""
        return np.flatnonzero(np.atleast_2d(self.center).any(axis=1)) * self.center.shape[-1]

    @property
    def fixed(self) -> dict[str, float]:
        return {name: x for name, x in self.auxiliary.items() if isinstance(x, float)}


def default_priors(
    family: Family, reduction: Reduction, has_intercept: bool, level: float
) -> Priors:
    """Normal(0, 2.5 s_y / s_x) coefficients, where s_y is the spread of link(y), or else 1.

    `level` is the linear predictor that fits the response on average. Spreads are taken about
    the mean or, if there is no intercept to absorb it, about zero.
    """
    sets = family.num_predictors
    width = len(reduction.root) // sets
    root, rows = reduction.root[:width, :width], reduction.num_rows // sets
    # With a first column of ones, the first row of the factor holds the means, the rest spreads.
    first = int(has_intercept)
    spreads = np.linalg.norm(root[first:], axis=0) / math.sqrt(rows - first)
    sizes = np.linalg.norm(root, axis=0) / math.sqrt(rows)
    spreads = np.where(spreads > 1e-13 * sizes, spreads, np.where(sizes > 0, sizes, 1))
    if family.noise_scale is None and family.link.has_units:
        unit = abs(level) or 1.0
    elif family.noise_scale is None:
        unit = 1.0 if has_intercept else math.hypot(1, level)
    else:
        squares = reduction.remainder + np.sum(reduction.target[first:] ** 2)
        unit = math.sqrt(squares / (rows - first))
    center, loc = np.zeros((2, len(root)))
    if has_intercept:
        center[1:] = root[0, 1:] / root[0, 0]
        loc[0], spreads[0] = level, 1
    loc, scale = np.tile([loc, WIDTH * unit / spreads], sets)
    return Priors(np.tile(center, (sets, 1)) if sets > 1 else center, loc, scale, np.array([unit]))


def with_user_priors(
    defaults: Priors, given: Mapping[str, Any] | None, design: Design, family: Family
) -> Priors:
    """Replace priors by column, such as "species[T.Gentoo]", by term, or for all "slopes"."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError("Give priors as a dictionary, such as {'x': dist.Normal(0, 10)}.")
    names, targets = family.coefficient_names(design.names), _targets(design, family)
    chosen = {}
    keyed = [(find_target(key, targets), prior) for key, prior in (given or {}).items()]
    for key, prior in sorted(keyed, key=lambda pair: _precedence(pair[0], targets, design)):
        prior = checked_prior(key, prior, len(targets[key]), key in family.auxiliary)
        if key in family.auxiliary:
            _require_below_one(key, prior, family.auxiliary[key](1.0))
        chosen.update({name: (prior, position) for position, name in enumerate(targets[key])})

    loc, scale = defaults.loc.copy(), defaults.scale.copy()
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
    centred = [name not in chosen for name in family.coefficient_names(["Intercept"])]
    return replace(
        defaults,
        center=defaults.center * np.reshape(centred, (*defaults.center.shape[:-1], 1)),
        loc=loc,
        scale=scale,
        others=tuple((np.array(columns), prior) for prior, columns in others.values()),
        auxiliary={name: chosen[name][0] for name in family.auxiliary if name in chosen},
        chosen=chosen,
    )


def _targets(design: Design, family: Family) -> dict[str, list[str]]:
    """Each name that a prior can be given for, to the parameters that it stands for."""
    sets = {SLOPES: design.names[design.has_intercept :]} if SLOPES not in design.terms else {}
    sets |= {name: [name] for name in design.names} | design.terms
    own = {name: [name] for name in (*family.coefficient_names(design.names), *family.auxiliary)}
    return own | {key: family.coefficient_names(names) for key, names in sets.items() if names}


def _precedence(key: str, targets: Mapping[str, list[str]], design: Design) -> tuple[int, bool]:
    """The narrowest comes last and wins: a column over its term, and a term over all slopes."""
    return -len(targets[key]), key != SLOPES or key in design.terms


def _require_below_one(key: str, prior: Any, default: dist.Distribution) -> None:
    if getattr(default.support, "upper_bound", None) != 1:
        return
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
    if is_auxiliary and not getattr(prior.support, "lower_bound", -1) >= 0:
        raise InputError(
            f"{key!r} is positive, and its prior {describe(prior)} is not. Give one such as "
            "HalfNormal, Exponential, Gamma or LogNormal."
        )
    return prior


def descriptions(priors: Priors, design: Design, family: Family) -> dict[str, str]:
    """Each parameter's prior as text."""
    names = family.coefficient_names(design.names)
    texts = {
        name: f"Normal({number_text(loc)}, {number_text(scale)})"
        for name, loc, scale in zip(names, priors.loc, priors.scale, strict=True)
    }
    for position in priors.centred_intercepts:
        texts[names[position]] += " at the predictors' means"
    for name, default in family.auxiliary.items():
        texts[name] = describe(default(float(priors.unit[0])))
    return texts | {name: describe(*choice) for name, choice in priors.chosen.items()}
