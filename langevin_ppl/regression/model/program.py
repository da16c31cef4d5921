"""The NumPyro model that `regress` samples: a family's likelihood under the chosen priors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.transforms import AffineTransform

from langevin_ppl.density.inspection import LABELS
from langevin_ppl.errors import InputError
from langevin_ppl.models.generalized_linear import linear_predictor, parameter
from langevin_ppl.regression.formula.group_design import GroupRows
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.group_sums import by_predictor, group_sum
from langevin_ppl.regression.model.priors import Priors
from langevin_ppl.regression.model.reduction import Reduction, reduce_rows
from langevin_ppl.regression.model.response import Response
from langevin_ppl.regression.model.sparse_rows import cheapest_form
from langevin_ppl.regression.model.whitening import (
    CoefficientPrior,
    LikelihoodAxes,
    LogOfScores,
    RecentredPrior,
    given_scales,
    principal_axes,
)

_HALF_LINES = (constraints.positive, constraints.nonnegative)


def linear_predictors(coefficients: Any, X: Any, offset: Any, feeds: Any, count: int) -> Any:
    """Eta, with a last axis if there are `count` above 1. In NumPy and in JAX."""
    if count == 1:
        return linear_predictor({"coefficients": coefficients}, X, offset)
    library: Any = np if isinstance(coefficients, np.ndarray) else jnp
    sets = by_predictor(coefficients, feeds, count)
    offsets = [None] * count if offset is None else offset.T
    etas = [
        linear_predictor({"coefficients": sets[..., at, :]}, X, offsets[at]) for at in range(count)
    ]
    return library.stack(etas, axis=-1)


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows as numbers: the design matrix, the response, any offset, and the groups.

    Attributes:
        trials: Those of a binomial response, of which `y` is the successes.
        weights: How many times each row was observed, if not once.
        additions: The other fields of their `Response`.
        feeds: As `Design.feeds`.
    """

    X: np.ndarray
    y: np.ndarray
    offset: np.ndarray | None = None
    groups: tuple[GroupRows, ...] = ()
    trials: np.ndarray | None = None
    weights: np.ndarray | None = None
    additions: dict[str, np.ndarray] = field(default_factory=dict)
    feeds: np.ndarray | None = None

    @property
    def response(self) -> Response:
        return Response(self.y, self.trials, self.weights, **self.additions)

    @property
    def counts(self) -> np.ndarray:
        """The weights, or ones."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def outcomes(self) -> np.ndarray:
        """How many single responses each row stands for: its weight times any trials."""
        return self.counts if self.trials is None else self.counts * self.trials

    def take(self, rows: slice | np.ndarray) -> "Observations":
        optional = (self.offset, self.trials, self.weights)
        offset, trials, weights = (None if x is None else x[rows] for x in optional)
        groups = tuple(each.take(rows) for each in self.groups)
        additions = {name: x[rows] for name, x in self.additions.items()}
        known = trials, weights, additions
        return Observations(self.X[rows], self.y[rows], offset, groups, *known, self.feeds)

    def untruncated(self) -> "Observations":
        kept = {name: x for name, x in self.additions.items() if name not in ("floor", "ceiling")}
        return replace(self, additions=kept)

    def part(self, at: int) -> "Observations":
        """With only the columns of one parameter's formula. The first is the mean's."""
        if self.feeds is None:
            return self
        masks = [(x, np.asarray(x.feeds)[at]) for x in self.groups]
        groups = tuple(replace(x, values=x.values[:, m], feeds=None) for x, m in masks if m.any())
        offset = None if self.offset is None else self.offset[:, at]
        return replace(self, X=self.X[:, self.feeds[at]], offset=offset, groups=groups, feeds=None)

    def eta(self, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        """The one linear predictor of all results, with the group effects, as `[row, draw]`.

        If a row has several, they are on a last axis.
        """
        count = sites["coefficients"].shape[-1] // self.X.shape[1]
        count = count if self.feeds is None else len(self.feeds)
        eta = linear_predictors(sites["coefficients"], self.X, self.offset, self.feeds, count)
        return sum((group_sum(sites, each).reshape(eta.shape) for each in self.groups), eta)


@dataclass(frozen=True, eq=False)
class Approximation:
    """A least-squares problem that resembles the likelihood, for scaling priors and coordinates.

    Attributes:
        level: The linear predictor, less the offset, that fits the response on average.
        noise: The SD of the least-squares problem's noise.
        freedom: The rows less the rank of the design.
        scale: That of the family's parameters which have units.
        parts: If several parameters have a formula, the problem of each.
    """

    reduction: Reduction
    level: float
    noise: float
    freedom: int
    scale: float
    parts: tuple["Approximation", ...] = ()


def approximate(family: Family, data: Observations, response: str) -> Approximation:
    """Each parameter with a formula adds a problem of its own, about a usual value."""
    parts = [first := _approximate_mean(family, data.part(0), response)]
    for at, name in enumerate(family.form.modelled, 1):
        own, rows = family.parameters[name], data.part(at)
        level = math.log(first.scale) if own.has_units else own.level
        level -= 0.0 if rows.offset is None else np.average(rows.offset, weights=rows.weights)
        reduction = reduce_rows(rows.X, np.full(len(rows.y), level), rows.weights)
        freedom = reduction.residual_sum_of_squares()[1]
        parts.append(Approximation(reduction, level, own.information**-0.5, freedom, first.scale))
    if len(parts) == 1:
        return first
    joined = Reduction.joined([(x.reduction, first.noise / x.noise) for x in parts])
    return replace(first, reduction=joined, freedom=sum(x.freedom for x in parts), parts=(*parts,))


def _approximate_mean(family: Family, data: Observations, response: str) -> Approximation:
    """Least squares on link(y) if that is eta plus noise, and else on a constant."""
    offset = np.zeros(1) if data.offset is None else data.offset
    if family.is_additive:
        y = family.link.function(data.y) - offset
        reduction = reduce_rows(data.X, y, data.weights)
        squares, freedom = reduction.residual_sum_of_squares()
        noise = math.sqrt(squares / freedom) if freedom > 0 else float(y.std())
        if (errors := data.response.errors) is not None and errors.any():
            noise = max(noise, math.sqrt(np.mean(errors**2)))
        elif np.ptp(y) == 0 or noise <= 1e-14 * np.abs(y).max():
            cause = "is constant" if np.ptp(y) == 0 else "is an exact function of the predictors"
            raise InputError(
                f"The response {response!r} {cause}, so there is no noise to estimate. "
                "Check the column, and remove any predictor that was computed from it."
            )
        precision = 1.0 if (known := data.response.precisions) is None else 1 / np.mean(1 / known)
        level = float(np.average(y, weights=data.weights))
        return Approximation(reduction, level, noise, freedom, noise * math.sqrt(precision))
    if not data.outcomes.any():
        raise InputError(f"The response {response!r} has no trials in any row. Check its columns.")
    mean, variance = family.support.moments(data.y, data.counts, data.outcomes)
    if family.link.name == "log" and not mean > 0:
        raise InputError(
            f"The log link needs a positive mean, and that of {response!r} is {mean:g}. Leave the "
            "link out."
        )
    shares = np.ones(1) if data.offset is None else data.outcomes / data.outcomes.sum()
    level, information = family.link.level(mean, offset, shares), family.information(mean, variance)
    weights = data.weights if data.trials is None else data.outcomes
    reduction = reduce_rows(data.X, np.full(len(data.y), level), weights)
    reduction = reduction.repeated(family.num_sets)
    freedom = reduction.residual_sum_of_squares()[1]
    return Approximation(reduction, float(level), information**-0.5, freedom, variance**0.5 or 1.0)


@dataclass(frozen=True, eq=False)
class Setup:
    """What a model needs besides rows. Whatever depends on the data is in an array, so that
    other data of the same shape reuse the compiled code. `noise` has the approximation's `noise`,
    a typical known error, and the approximation's `scale`."""

    family: Family
    priors: Priors
    axes: LikelihoodAxes
    noise: np.ndarray
    names: tuple[str, ...]
    feeds: np.ndarray | None
    rate: np.ndarray

    def coefficients(self, noise: Any) -> Any:
        """Their site, with labels so that every verdict and message calls them by their terms."""
        prior = CoefficientPrior(*given_scales(self.priors, self.axes), noise)
        return numpyro.sample("coefficients", prior, infer={LABELS: self.names})

    def auxiliary(self, name: str) -> Any:
        prior = self.priors.auxiliary.get(name)
        if prior is None:
            prior = self.family.auxiliary[name].prior(jnp.asarray(self.priors.unit)[-1])
        elif self.family.is_working and isinstance(prior, float):  # The data set these.
            return jnp.asarray(np.array([prior]))[0]
        unbounded = isinstance(prior, dist.Distribution) and prior.support in _HALF_LINES
        if unbounded and self.family.auxiliary[name].has_units:
            shift = jnp.log(jnp.asarray(self.noise)[-1])
            may_vanish = "errors" in self.family.form.additions
            return RecentredPrior(
                prior, LogOfScores(shift) if may_vanish else AffineTransform(shift, 1.0)
            )
        return prior


def regression(
    X: Any,
    y: Any = None,
    offset: Any = None,
    trials: Any = None,
    weights: Any = None,
    additions: Any = None,
    *,
    setup: Setup,
) -> None:
    """The family's likelihood on rows."""
    family, (noise, error, _) = setup.family, jnp.asarray(setup.noise)
    values = {}
    if "errors" in family.form.additions and family.noise in family.auxiliary:
        # Coordinates that follow the noise have no funnel where it nears zero.
        values[family.noise] = parameter(family.noise, setup.auxiliary(family.noise))
        noise = jnp.hypot(values[family.noise], error)
    eta = linear_predictors(
        setup.coefficients(noise), X, offset, setup.feeds, family.num_predictors
    )
    auxiliary = [
        values[name] if name in values else parameter(name, setup.auxiliary(name))
        for name in family.auxiliary
    ]
    family.observe(eta, auxiliary, Response(y, trials, weights, **additions or {}))


def reduced_regression(root: Any, target: Any, totals: Any, *, setup: Setup) -> None:
    """Normal noise, from sufficient statistics: a step costs O(d²) for any number of rows."""
    (sigma,) = (parameter(name, setup.auxiliary(name)) for name in setup.family.auxiliary)
    coefficients = setup.coefficients(sigma)
    remainder, num_rows, log_jacobian = jnp.asarray(totals)
    squares = remainder + jnp.sum((target - jnp.dot(root, coefficients)) ** 2)
    deviance = squares / sigma**2 + num_rows * jnp.log(2 * jnp.pi * sigma**2)
    numpyro.factor("y", log_jacobian - 0.5 * deviance)


@dataclass(frozen=True, eq=False)
class Specification:
    """A family, data and priors: all that a model is made from.

    With group terms or smooths, the likelihood is raised to the power `rate`, and their rough fit
    sets out from any `start`, a linear predictor of the mean.
    """

    family: Family
    data: Observations
    rough: Approximation
    priors: Priors
    names: tuple[str, ...]
    rate: float = 1.0
    start: np.ndarray | None = None

    def setup(self) -> Setup:
        axes = principal_axes(self.priors, self.rough.reduction.root, self.rough.reduction.target)
        errors = self.data.response.errors
        error = 0.0 if errors is None or not errors.all() else np.mean(errors**-2.0) ** -0.5
        noise = np.array([self.rough.noise, error, self.rough.scale])
        rate = np.array([self.rate])
        return Setup(self.family, self.priors, axes, noise, self.names, self.data.feeds, rate)

    def bind(self, *, by_rows: bool = False) -> partial[None]:
        """The model for these data. With Normal noise it reads rows only if `by_rows` asks."""
        data, reduction, setup = self.data, self.rough.reduction, self.setup()
        if by_rows or not self.family.has_normal_noise:
            X = data.X if by_rows else cheapest_form(data.X)
            rows = data.y, data.offset, data.trials, data.weights, data.additions
            return partial(regression, X, *rows, setup=setup)
        log_jacobian = self.family.link.log_slope(data.y) @ data.counts
        totals = np.array([reduction.remainder, reduction.num_rows, log_jacobian])
        return partial(reduced_regression, reduction.root, reduction.target, totals, setup=setup)
