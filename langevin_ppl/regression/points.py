"""The MAP and the MLE of a regression, and why one may not exist."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from langevin_ppl.density import LogDensity
from langevin_ppl.optimize.estimate import PointEstimate
from langevin_ppl.optimize.fit import maximise
from langevin_ppl.regression.model.priors import Priors
from langevin_ppl.regression.model.program import Specification
from langevin_ppl.regression.model.reduction import Reduction
from langevin_ppl.tables.names import listing

_INTERPOLATION = "The terms can fit every row exactly, so the density is unbounded as sigma → 0."


@dataclass(frozen=True, eq=False)
class Optima:
    """The `estimates` that were sought, and a `table` of the `map` and `mle` that were found.

    Attributes:
        evidence: The `estimate` and `standard_error` that the data give without the user's priors.
        doubts: Faults of the design, which deserve a warning. `notes` need none.
    """

    estimates: list[PointEstimate]
    table: pd.DataFrame
    evidence: pd.DataFrame
    doubts: list[str]
    notes: list[str]


def find_points(specification: Specification, defaults: Priors, seed: int) -> Optima:
    interpolates = bool(specification.family.noise_scale) and specification.rough.freedom <= 0
    mode = maximise(LogDensity(specification.bind()), seed=seed)
    if interpolates and not mode.converged:
        mode = replace(mode, outcome="unbounded", message=_INTERPOLATION)

    # The MLE and the check for conflict must not depend on a prior, not even on its bounds.
    neutral = replace(defaults, auxiliary=specification.priors.fixed)
    plain = replace(specification, priors=neutral).bind()
    obstacle = _why_no_mle(specification.rough.reduction, specification.names, interpolates)
    mle = None if obstacle else maximise(LogDensity(plain, target="likelihood"), seed=seed)
    evidence = likeliest = _usable(mle)
    if specification.priors.chosen and evidence.empty:
        evidence = _usable(maximise(LogDensity(plain), seed=seed))

    estimates = [mode] if mle is None else [mode, mle]
    notes = [f"{x.kind}: {x.message}" for x in estimates if not x.converged]
    return Optima(
        estimates,
        pd.DataFrame({"map": _usable(mode)["estimate"], "mle": likeliest["estimate"]}),
        evidence,
        doubts=[f"There is no MLE: {obstacle}"] if obstacle else [],
        notes=notes,
    )


def _why_no_mle(reduction: Reduction, names: Sequence[str], interpolates: bool) -> str | None:
    if interpolates or len(names) > reduction.num_rows:
        return (
            f"the design has {len(names):,} columns and only {reduction.num_rows:,} rows, so the "
            "posterior leans on the priors."
        )
    if dependent := list(itertools.compress(names, reduction.dependent_columns())):
        return (
            f"the data do not identify {listing(dependent)}, whose "
            "columns are all zero or repeat one another, so there the posterior leans on the "
            "priors. Remove a redundant term."
        )
    return None


def _usable(estimate: PointEstimate | None) -> pd.DataFrame:
    """The `estimate` and `standard_error` by term, or no rows if the search found no optimum."""
    if estimate is None or estimate.outcome not in ("converged", "boundary"):
        return pd.DataFrame(columns=["estimate", "standard_error"], dtype=float)
    return estimate.summary()
