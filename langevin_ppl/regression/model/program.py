"""The NumPyro model that `regress` samples: a family's likelihood under the chosen priors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from scipy import special

from langevin_ppl import models
from langevin_ppl.density import LogDensity
from langevin_ppl.errors import InputError
from langevin_ppl.models.generalized_linear import parameter
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.priors import Priors, default_auxiliary
from langevin_ppl.regression.model.reduction import Reduction, reduce_rows
from langevin_ppl.regression.model.whitening import (
    CoefficientPrior,
    LikelihoodAxes,
    PositivePrior,
    principal_axes,
)
from langevin_ppl.regression.observations import Observations

_HALF_LINES = (constraints.positive, constraints.nonnegative)


@dataclass(frozen=True, eq=False)
class Approximation:
    """A least-squares problem that resembles the likelihood, for scaling priors and coordinates.

    Attributes:
        level: The linear predictor, less the offset, that fits the response on average.
        noise: The SD of the least-squares problem's noise.
        freedom: The rows less the rank of the design.
    """

    reduction: Reduction
    level: float
    noise: float
    freedom: int


def approximate(family: Family, data: Observations, response: str) -> Approximation:
    """Least squares itself for a continuous response, and else a constant at the link's scale."""
    offset = np.zeros(1) if data.offset is None else data.offset
    if not family.is_discrete:
        y = data.y - offset
        reduction = reduce_rows(data.X, y)
        squares, freedom = reduction.residual_sum_of_squares()
        noise = math.sqrt(squares / freedom) if freedom > 0 else float(y.std())
        if np.ptp(y) == 0 or noise <= 1e-14 * np.abs(y).max():
            cause = "is constant" if np.ptp(y) == 0 else "is an exact function of the predictors"
            raise InputError(
                f"The response {response!r} {cause}, so there is no noise to estimate. "
                "Check the column, and remove any predictor that was computed from it."
            )
        return Approximation(reduction, float(y.mean()), noise, freedom)
    # Half an event keeps the level finite when there are none.
    mean = (data.y.sum() + 0.5) / (len(data.y) + 1)
    if family.name == "bernoulli":
        level, information = -offset.mean(), mean * (1 - mean)
    else:
        level = math.log(mean) - special.logsumexp(offset, b=1 / len(offset))
        variance = mean if family.name == "poisson" else max(data.y.var(), mean)
        information = mean**2 / variance
    reduction = reduce_rows(data.X, np.full(len(data.y), level))
    freedom = reduction.residual_sum_of_squares()[1]
    return Approximation(reduction, float(level), information**-0.5, freedom)


@dataclass(frozen=True, eq=False)
class Setup:
    """What a model needs besides rows. Whatever depends on the data is in an array, so that
    other data of the same shape reuse the compiled code."""

    family: Family
    priors: Priors
    axes: LikelihoodAxes
    noise: np.ndarray

    def auxiliary(self, name: str) -> Any:
        prior = self.priors.auxiliary.get(name)
        if prior is None:
            prior = default_auxiliary(name, jnp.asarray(self.priors.noise_scale)[0])
        unbounded = isinstance(prior, dist.Distribution) and prior.support in _HALF_LINES
        if unbounded and name == "sigma":
            return PositivePrior(prior, jnp.asarray(self.noise)[0])
        return prior


def regression(X: Any, y: Any = None, offset: Any = None, *, setup: Setup) -> None:
    """The family's model from `langevin_ppl.models`, on rows."""
    priors = {name: setup.auxiliary(name) for name in setup.family.auxiliary}
    priors["coefficients"] = CoefficientPrior(setup.priors, setup.axes, jnp.asarray(setup.noise)[0])
    getattr(models, setup.family.model)(X, y, offset=offset, intercept=False, priors=priors)


def reduced_regression(root: Any, target: Any, totals: Any, *, setup: Setup) -> None:
    """The Gaussian model on sufficient statistics: a step costs O(d²) for any number of rows."""
    sigma = parameter("sigma", setup.auxiliary("sigma"))
    coefficients = numpyro.sample("coefficients", CoefficientPrior(setup.priors, setup.axes, sigma))
    remainder, num_rows = jnp.asarray(totals)
    squares = remainder + jnp.sum((target - jnp.dot(root, coefficients)) ** 2)
    numpyro.factor("y", -0.5 * (squares / sigma**2 + num_rows * jnp.log(2 * jnp.pi * sigma**2)))


@dataclass(frozen=True, eq=False)
class BoundModel:
    """A model with its arguments."""

    model: Callable[..., None]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def density(self, target: Literal["posterior", "likelihood"] = "posterior") -> LogDensity:
        return LogDensity(self.model, *self.args, model_kwargs=self.kwargs, target=target)


@dataclass(frozen=True, eq=False)
class Specification:
    """A family, data and priors: all that a model is made from."""

    family: Family
    data: Observations
    rough: Approximation
    priors: Priors

    def bind(self, *, by_rows: bool = False) -> BoundModel:
        """The model for these data. The Gaussian one reads rows only if `by_rows` asks it to."""
        data, reduction = self.data, self.rough.reduction
        axes = principal_axes(self.priors, reduction.root, reduction.target)
        kwargs = {"setup": Setup(self.family, self.priors, axes, np.array([self.rough.noise]))}
        if by_rows or self.family.name != "gaussian":
            return BoundModel(regression, (data.X, data.y, data.offset), kwargs)
        totals = np.array([reduction.remainder, reduction.num_rows])
        return BoundModel(reduced_regression, (reduction.root, reduction.target, totals), kwargs)
