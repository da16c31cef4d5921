"""The scales of a quantile's working likelihood, from the residuals of an exact fit.

Left to the likelihood, sigma is the mean check loss, which one outlier or a heavy tail can make as
large as it likes. The posterior is then too wide, and the rounding of the kink moves the quantile.
"""

from dataclasses import replace

import numpy as np
import scipy
from scipy import sparse

from langevin_ppl.regression.model.distributions import ROUNDING, WIDEST_KINK
from langevin_ppl.regression.model.program import Observations, Specification, approximate
from langevin_ppl.regression.model.weights import sample_rows

_ROWS, _ROWS_A_COLUMN, _FEWEST_LOSSES = 2000, 5, 5
# The shares of the losses that sigma takes at their word, and that tell the density at the kink.
_TRUSTED, _NEAREST = 0.75, 0.1
# In upper quartiles of the residuals' sizes, how far out the rough fit lets a row be.
_FARTHEST = 5


def with_working_scales(specification: Specification) -> Specification:
    """With `sigma` and `kink` fixed, unless the user gave them, and with a resistant rough fit."""
    family, data, priors = specification.family, specification.data, specification.priors
    own, share, count = data.part(0), priors.fixed["quantile"], data.counts.sum()
    # Without the groups, and then the predictors, if those can fit nearly every row.
    for columns in (_all_columns(own), own.X, np.ones((len(own.y), 1))):
        residuals, spare = _exact_fit(sparse.csr_array(columns), own, share)
        if np.count_nonzero(spare) >= _FEWEST_LOSSES:
            break
    if not spare.any():
        spare = residuals
    # Under the asymmetric Laplace the losses are Exponential, and both of these estimate sigma.
    losses = np.maximum(share * spare, (share - 1) * spare)
    positive = losses[losses > 0]
    sigma = np.minimum(positive, np.quantile(positive, _TRUSTED)).mean() / _TRUSTED
    sigma, local = min(sigma, positive.mean()), np.quantile(losses, _NEAREST) / _NEAREST
    # The bias goes as the kink's square, or as its width if rows are tied at the quantile.
    kink = max(local * min(ROUNDING, count ** (-1 / 3)), sigma / count)
    found = {"sigma": float(sigma), "kink": float(kink)}
    open_ = (x for x in family.auxiliary if priors.auxiliary.get(x, WIDEST_KINK) == WIDEST_KINK)
    fixed = {name: found[name] for name in open_}
    chosen = priors.chosen | {name: (x, 0) for name, x in fixed.items()}
    reach = _FARTHEST * np.quantile(abs(spare[spare != 0]), _TRUSTED)
    tamed = replace(data, y=data.y - residuals + residuals.clip(-reach, reach))
    return replace(
        specification,
        priors=replace(priors, auxiliary=priors.auxiliary | fixed, chosen=chosen),
        rough=approximate(family, tamed, "y"),
        start=data.y - residuals,
    )


def _all_columns(data: Observations) -> sparse.csr_array:
    """The design, with a column for each effect of each group and smooth."""
    rows = np.arange(len(data.y))
    effects = (sparse.csr_array((x, (rows, y.codes))) for y in data.groups for x in y.values.T)
    return sparse.hstack([sparse.csr_array(data.X), *effects], "csr")


def _exact_fit(
    columns: sparse.csr_array, data: Observations, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Koenker and Bassett's fit to a sample, by the dual linear program. It gives the residuals of
    all rows, and those of the sample less the one for each column that it must fit exactly."""
    y, width = data.y - (0 if data.offset is None else data.offset), columns.shape[1]
    rows = sample_rows(data, max(_ROWS, _ROWS_A_COLUMN * width), np.random.default_rng(0))
    # The solver's tolerances are absolute.
    columns = columns / (abs(columns).max(axis=0).toarray() + 1e-300)
    own, sizes = sparse.csr_array(columns)[rows], abs(y - np.median(y))
    unit = np.median(sizes[sizes > 0])
    found = scipy.optimize.linprog(
        -y[rows] / unit,
        A_eq=own.T,
        b_eq=np.zeros(width),
        bounds=(share - 1, share),
        method="highs-ipm",
    )
    residuals = y + unit * (columns @ found.eqlin.marginals) if found.success else y - np.median(y)
    residuals[abs(residuals) < 1e-9 * unit + 1e-13 * abs(y)] = 0
    return residuals, residuals[rows][np.argsort(abs(residuals[rows]))[width:]]
