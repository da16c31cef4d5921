"""The MAP and the MLE of a regression, and why one may not exist."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.density import LogDensity
from langevin_ppl.errors import InputError
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.optimize.estimate import PointEstimate
from langevin_ppl.optimize.fit import maximise
from langevin_ppl.regression.model.priors import Priors
from langevin_ppl.regression.model.program import Approximation, Specification
from langevin_ppl.regression.model.sparse_rows import SparseRows, cheapest_form
from langevin_ppl.tables.names import listing

# From so many columns and multiplications, batches repay their compilation.
_WIDE, _MUCH_WORK = 50, 10**8
_LARGEST_BATCH, _BATCH_NUMBERS = 128, 2**22
# A draw so many standard errors from an optimum may be of another mode.
_FAR = 5
SPIKED = "A horseshoe's density is infinite where a slope is zero, so there is none."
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


def find_points(
    specification: Specification, defaults: Priors, seed: int, draw: Mapping[str, Any] | None = None
) -> Optima:
    """`draw` is the posterior's best."""
    rough, chosen = specification.rough, specification.priors.chosen
    batch_size, is_sparse = _batch_size(specification), specification.priors.has_horseshoe
    search = partial(_highest, draw=draw, seed=seed, batch_size=batch_size)
    interpolates = bool(specification.family.noise_scale) and rough.freedom <= 0
    model = specification.bind()
    if is_sparse:
        own = [x for x in specification.family.auxiliary if x not in specification.priors.fixed]
        mode = not_sought(len(specification.names), [*specification.names, *own], SPIKED)
    elif not (mode := search(LogDensity(model))).converged and interpolates:
        mode = replace(mode, outcome="unbounded", message=_INTERPOLATION)

    # The MLE and the check for conflict must not depend on a prior, not even on its bounds.
    neutral = replace(defaults, auxiliary=specification.priors.fixed)
    plain = replace(specification, priors=neutral).bind() if chosen else model
    obstacle = why_no_mle(rough, specification.names, interpolates)
    mle = None if obstacle else search(LogDensity(plain, target="likelihood"))
    evidence = likeliest = _usable(mle)
    if chosen and evidence.empty and not is_sparse:
        evidence = _usable(search(LogDensity(plain)))

    estimates = [mode] if mle is None else [mode, mle]
    notes = [f"{x.kind}: {x.message}" for x in estimates if not x.converged]
    return Optima(
        estimates,
        pd.DataFrame({"map": _usable(mode)["estimate"], "mle": likeliest["estimate"]}),
        evidence,
        doubts=[f"There is no MLE: {obstacle}"] * bool(obstacle and not is_sparse),
        notes=notes + [f"There is no MLE: {obstacle}"] * bool(obstacle and is_sparse),
    )


def best_draw(posterior: Posterior) -> dict[str, np.ndarray]:
    """That of the highest density, or the last if the sampler kept none."""
    shape = posterior.samples["coefficients"].shape[:2]
    logs = posterior.sample_stats.get("lp", np.arange(np.prod(shape)))
    at = np.unravel_index(np.nan_to_num(logs, nan=-np.inf).argmax(), shape)
    return {name: x[at] for name, x in posterior.samples.items()}


def _highest(density: LogDensity, draw: Mapping[str, Any] | None, **options: Any) -> PointEstimate:
    """The optimum from the usual starts, or that from the `draw` if it is as high."""
    found = maximise(density, **options)
    if draw is None or found.outcome not in ("converged", "boundary"):
        return found
    gaps = abs(found.params["coefficients"] - draw["coefficients"])
    if (gaps > _FAR * found.standard_errors["coefficients"]).any():
        start = {name: x for name, x in draw.items() if name in density.sites.latent}
        with contextlib.suppress(InputError):  # A draw may round to the end of its support.
            other = maximise(density, init_params=start, **options)
            return other if other.log_density > found.log_density - 1e-6 else found
    return found


def _batch_size(specification: Specification) -> int:
    """How many directions to evaluate at once.

    Checking an optimum takes four gradients for each column, which on a wide design is more than
    sampling takes. There they go in batches.
    """
    width = numbers = rows = len(specification.names)
    if not specification.family.has_normal_noise:
        X: Any = cheapest_form(specification.data.X)
        rows = len(X)
        numbers = X.size if isinstance(X, SparseRows) else rows
    if width < _WIDE or rows * width**2 < _MUCH_WORK:
        return 1
    return min(max(_BATCH_NUMBERS // numbers, 1), _LARGEST_BATCH)


def why_no_mle(rough: Approximation, names: Sequence[str], interpolates: bool) -> str | None:
    reduction = rough.reduction
    if interpolates or len(names) > reduction.num_rows:
        return (
            f"the design has {len(names):,} columns and only {reduction.num_rows:,} rows, so the "
            "posterior leans on the priors."
        )
    if reduction.num_rows - rough.freedom == len(names):
        return None
    if dependent := list(itertools.compress(names, reduction.dependent_columns())):
        remedy = "Remove a redundant term."
        if any(x.startswith(("cr(", "cs(", "cc(")) and "constraints" not in x for x in dependent):
            remedy = "A cubic spline holds a constant of its own: give it constraints='center'."
        return (
            f"the data do not identify {listing(dependent)}, whose "
            "columns are all zero or repeat one another, so there the posterior leans on the "
            f"priors. {remedy}"
        )
    return None


def _usable(estimate: PointEstimate | None) -> pd.DataFrame:
    """The `estimate` and `standard_error` by term, or no rows if the search found no optimum."""
    if estimate is None or estimate.outcome not in ("converged", "boundary"):
        return pd.DataFrame(columns=["estimate", "standard_error"], dtype=float)
    return estimate.summary()


def by_site(column: pd.Series, width: int) -> dict[str, np.ndarray]:
    others = {str(name): np.asarray(x) for name, x in column.iloc[width:].items()}
    return {"coefficients": column.to_numpy()[:width], **others}


def point_estimate(
    width: int, kind: str, table: pd.DataFrame, outcome: str, message: str, value: float
) -> PointEstimate:
    """From a table of `estimate` and `standard_error`, by the posterior's sites."""
    return PointEstimate(
        params=by_site(table["estimate"], width),
        standard_errors=by_site(table["standard_error"], width),
        outcome=outcome,
        message=message,
        log_density=float(value),
        history=pd.DataFrame(),
        kind=kind,
        method="newton",
        deterministic=(),
        position=np.zeros(0),
    )


def not_sought(width: int, names: Sequence[str], reason: str) -> PointEstimate:
    empty = pd.DataFrame(np.nan, list(names), ["estimate", "standard_error"])
    return point_estimate(width, "MAP", empty, "not sought", reason, np.nan)
