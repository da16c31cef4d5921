"""From a model, a formula or a density to the objective and the start of a descent."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from langevin_ppl.density import LogDensity
from langevin_ppl.errors import InputError
from langevin_ppl.optimize.objective import Objective, as_objective, starting_position

_MODEL_OPTIONS = ("model_kwargs", "mle", "jacobian", "prior_factors")
_FORMULA_OPTIONS = (
    *("data", "family", "link", "priors", "weights", "missing", "read_options"),
    *("mle", "jacobian"),
)


def pose(
    subject: Any, arguments: tuple[Any, ...], initial: Any, options: Mapping[str, Any]
) -> tuple[Objective, Any]:
    """Return what to minimise, and where to start."""
    options = dict(options)
    starts = [x for x in (initial, options.pop("init_params", None)) if x is not None]
    if isinstance(subject, LogDensity | Objective):
        _require_known(options, (), "A density has its data already, and")
        objective = as_objective(subject)
        starts += [x for x in arguments if x is not None]
    elif isinstance(subject, str):
        _require_known(options, _FORMULA_OPTIONS, "A formula")
        objective = Objective(_from_formula(subject, arguments, options))
    elif callable(subject):
        _require_known(options, _MODEL_OPTIONS, "A model")
        settings = _target(options)
        density = LogDensity(subject, *arguments, **settings, **options, include_params=True)
        objective = Objective(density)
    else:
        raise InputError(
            f"A {type(subject).__name__} cannot be minimised. Give a model and its arguments, a "
            "formula and then a table, a LogDensity, or an Objective."
        )
    if len(starts) > 1:
        raise InputError("There is more than one starting point. Give only initial=.")
    return objective, _by_site(objective.density, starts[0]) if starts else None


def _require_known(options: Mapping[str, Any], known: tuple[str, ...], subject: str) -> None:
    if unknown := [name for name in options if name not in known]:
        remedy = f"Besides the descent's own, it takes {', '.join(known)}." if known else ""
        raise InputError(f"{subject} takes no option {unknown[0]!r}. {remedy or 'Leave it out.'}")


def _target(options: dict[str, Any]) -> dict[str, Any]:
    """Take `mle` and `jacobian` out of `options`, and return them as `LogDensity` has them."""
    mle, jacobian = options.pop("mle", False), options.pop("jacobian", False)
    if mle and jacobian:
        raise InputError("An MLE is the same in any parameters. Leave out jacobian or mle.")
    return {"target": "likelihood" if mle else "posterior", "jacobian": jacobian}


def _from_formula(formula: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> LogDensity:
    from langevin_ppl.descent.formula import formula_density

    tables = [*arguments, *([options.pop("data")] if "data" in options else [])]
    if len(tables) != 1:
        raise InputError(
            f"The formula {formula!r} is followed by {len(tables)} arguments. Give one table, and "
            "any options by name."
        )
    target = _target(options)
    return formula_density(formula, tables[0], target, **options)


def _by_site(density: LogDensity, initial: Any) -> Any:
    """A start may name a regression's terms, which are the entries of one site."""
    if not isinstance(initial, Mapping):
        return initial
    initial = dict(initial)
    for site, terms in (density.sites.labels or {}).items():
        if initial.keys() & set(terms):
            usual = np.asarray(density.constrain(starting_position(density, None))[site])
            initial[site] = [initial.pop(term, x) for term, x in zip(terms, usual, strict=True)]
    return initial
