"""The density of a regression, in the coordinates in which a textbook would descend it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers

from langevin_ppl.density import LogDensity
from langevin_ppl.density.inspection import LABELS
from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.groupings import runs
from langevin_ppl.regression.model.default_priors import default_priors
from langevin_ppl.regression.model.distributions import centred_cutpoints
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.model.priors import Priors, with_user_priors
from langevin_ppl.regression.model.program import (
    Approximation,
    Setup,
    Specification,
    approximate,
    regression,
)
from langevin_ppl.regression.model.whitening import CoefficientPrior
from langevin_ppl.regression.model.working_scales import with_working_scales
from langevin_ppl.regression.observations import observe
from langevin_ppl.tables.options import checked_options


def formula_density(
    formula: str,
    data: Any,
    options: Mapping[str, Any],
    *,
    family: str = "gaussian",
    link: str | None = None,
    priors: Mapping[str, Any] | None = None,
    weights: str | None = None,
    missing: str = "drop",
    read_options: Mapping[str, Any] | None = None,
) -> LogDensity:
    """The model of `regress`, in float64 and by rows. `options` are those of `LogDensity`."""
    if priors and options["target"] == "likelihood":
        raise InputError("An MLE has no priors. Leave them out, or ask for the MAP.")
    kind = find_family(family, link)
    design, rows, _ = observe(formula, data, kind, missing, checked_options(read_options), weights)
    if design.groupings:
        raise InputError(
            f"Descent cannot fit the group terms of {formula!r}: the density of the effects and "
            "their SD together is highest where both are 0. Use regress, or make the group an "
            "ordinary term, as in y ~ x + C(group)."
        )
    if design.formula.smooths:
        raise InputError(
            f"Descent cannot fit {design.formula.smooths[0].name}: the density of a curve and its "
            "SD together is highest where both are 0. Use regress, or a spline such as bs(x, df=5)."
        )
    kind = kind.for_design(design)
    rough = approximate(kind, rows, design.formula.response)
    defaults = default_priors(kind, rows, rough, design.has_intercept)
    with jax.enable_x64(True):
        chosen = with_user_priors(defaults, priors, design, kind)
        names = tuple(kind.coefficient_names(design.names))
        specification = Specification(kind, rows, rough, chosen, names)
        if kind.is_working:
            specification = with_working_scales(specification)
        bound = specification.bind(by_rows=True)
        usual = bound.keywords["setup"]
        units = _textbook_units(chosen, rough, design, kind.num_sets)
        noise = np.array([defaults.unit[0], usual.noise[1], defaults.unit[-1]])
        setup = _Standardised(**vars(usual) | {"noise": noise}, units=units)
        model = partial(_with_cutpoints if kind.has_cutpoints else regression, setup=setup)
        model.__name__ = formula  # type: ignore[attr-defined]
        return LogDensity(model, *bound.args, **options)


def _textbook_units(priors: Priors, rough: Approximation, design: Design, sets: int) -> Priors:
    """Those of centred and scaled predictors, which are left as correlated as they are."""
    parts = [x.reduction for x in rough.parts] or [rough.reduction.first_of(sets)] * sets
    shift, units = np.zeros_like(priors.mixing), np.zeros(len(priors.loc))
    places = runs([len(each.root) for each in parts])
    for own, place, name in zip(parts, places, design.formula.parameters * sets, strict=True):
        if place.start in priors.centred_intercepts:
            shift[place.start, place][1:] = own.root[0, 1:] / own.root[0, 0]
        units[place] = (1.0 if name else priors.unit[0]) / own.spreads(
            design.part(name).has_intercept
        )
    # A predictor's SD, unless a tight prior would then make its direction the steepest.
    scale, same = (
        np.minimum(units, priors.scale * rough.reduction.num_rows**0.5),
        np.eye(len(shift)),
    )
    return replace(priors, mixing=same + shift, unmixing=same - shift, scale=scale)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Standardised(Setup):
    """Coordinates of centred predictors in these `units`, which are 0 at the priors' centres.

    Those of `regress` come from least squares, which would leave a descent nothing to do.
    """

    units: Priors

    def coefficients(self, noise: Any) -> Any:
        names = ("strengths", "target", "coupling")
        unfitted = {name: np.zeros_like(getattr(self.axes, name)) for name in names}
        axes = replace(self.axes, directions=np.eye(len(self.axes.free)), **unfitted)
        prior = CoefficientPrior(self.priors, axes, 1.0)
        prior.support = CoefficientPrior(self.units, axes, 1.0).support
        return numpyro.sample("coefficients", prior, infer={LABELS: self.names})


def _with_cutpoints(*rows: Any, setup: Setup) -> None:
    """An ordinal model is fitted as an intercept and gaps, but read by its cutpoints."""
    sites = handlers.trace(regression).get_trace(*rows, setup=setup)
    values = {name: site["value"] for name, site in sites.items()} | setup.priors.fixed
    gaps = [jnp.asarray(values[name]) for name in setup.family.auxiliary]
    cutpoints = centred_cutpoints(*gaps) - sites["coefficients"]["value"][0]
    for index, (low, high) in enumerate(pairwise(setup.family.levels)):
        numpyro.deterministic(f"cutpoint[{low}|{high}]", cutpoints[index])
