"""Priors whose unconstrained coordinates make the posterior nearly a standard Normal.

NumPyro maps a site to unconstrained space through its support. Here the support carries a map of
our choice. The sites stay in original units, so the verdict, the MAP and its standard errors are
about the numbers that are reported, while samplers and optimisers see a well-scaled problem.
The map affects speed only: any bijection gives the same posterior.
"""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr, ndtri
from numpyro.distributions import biject_to, constraints, transforms

from langevin_ppl.regression.model import heavy_prior
from langevin_ppl.regression.model.horseshoe import Horseshoe
from langevin_ppl.regression.model.priors import Priors


@dataclass(frozen=True, eq=False)
class LikelihoodAxes:
    """The principal axes of a Gaussian likelihood, in units of the prior's scales.

    Attributes:
        free: The columns with no bounds. The `bounded` ones keep NumPyro's own map.
        directions: With `strengths`, the SVD of the centred and scaled design's free columns.
        target: The response along those axes, less `coupling` times the bounded coefficients.
        projection: From the response to those axes.
    """

    free: np.ndarray
    bounded: tuple[tuple[np.ndarray, dist.Distribution], ...]
    directions: np.ndarray
    strengths: np.ndarray
    target: np.ndarray
    coupling: np.ndarray
    projection: np.ndarray


def principal_axes(priors: Priors, root: np.ndarray, target: np.ndarray) -> LikelihoodAxes:
    """The axes for the likelihood exp(−|target − root · w|² / 2σ²)."""
    bounded = tuple(
        (columns, prior)
        for columns, prior in priors.others
        if prior.support is not constraints.real or isinstance(prior, Horseshoe)
    )
    held = [column for columns, _ in bounded for column in columns]
    free = np.setdiff1d(np.arange(len(root)), held)
    centred = root @ priors.unmixing
    left, strengths, right = np.linalg.svd(centred[:, free] * priors.scale[free], False)
    rest = target - centred[:, free] @ priors.loc[free]
    return LikelihoodAxes(
        free, bounded, right.T, strengths, left.T @ rest, left.T @ centred[:, held], left.T
    )


def prior_rows(priors: Priors) -> tuple[np.ndarray, np.ndarray]:
    """A root and a target, for the Normal priors as exp(−|target − root · w|² / 2)."""
    return priors.mixing / priors.scale[:, None], priors.loc / priors.scale


def _near_prior_mean(prior: dist.Distribution) -> transforms.Transform:
    onto = biject_to(prior.support)
    start: Any = 0.0
    with contextlib.suppress(NotImplementedError):
        start = jnp.nan_to_num(onto.inv(prior.mean), posinf=0, neginf=0)
    return transforms.ComposeTransform([transforms.AffineTransform(start, 1.0), onto])


class _CoefficientMap(transforms.Transform):
    """w = E[w | σ] + SD[w | σ] · u along each axis, exact for Normal priors and Gaussian noise.

    Following σ also removes the funnel that a regression with few rows has between w and σ.
    """

    domain = codomain = constraints.real_vector

    def __init__(self, priors: Priors, axes: LikelihoodAxes, sigma: Any) -> None:
        self.priors, self.axes, self.sigma = priors, axes, sigma
        self.maps = [(columns, _near_prior_mean(prior)) for columns, prior in axes.bounded]
        self.variances = jnp.square(axes.strengths) + sigma**2

    def _mean(self, held: list[Any]) -> Any:
        target = jnp.asarray(self.axes.target)
        if held:
            target = target - jnp.concatenate(held, -1) @ self.axes.coupling.T
        return self.axes.strengths * target / self.variances

    def _joined(self, free: Any, held: list[Any]) -> Any:
        order = np.concatenate([self.axes.free, *(columns for columns, _ in self.maps)])
        return jnp.concatenate([free, *held], -1)[..., np.argsort(order)] if held else free

    def __call__(self, u: Any) -> Any:
        free, held = self.axes.free, [onto(u[..., columns]) for columns, onto in self.maps]
        noise = u[..., free] if held else u
        along = self._mean(held) + self.sigma * jax.lax.rsqrt(self.variances) * noise
        values = self.priors.loc[free] + self.priors.scale[free] * (along @ self.axes.directions.T)
        return self._joined(values, held) @ self.priors.unmixing.T

    def _inverse(self, w: Any) -> Any:
        free, values = self.axes.free, jnp.asarray(w) @ self.priors.mixing.T
        scaled = (values[..., free] - self.priors.loc[free]) / self.priors.scale[free]
        mean = self._mean([values[..., columns] for columns, _ in self.maps])
        noise = (scaled @ self.axes.directions - mean) * jnp.sqrt(self.variances) / self.sigma
        return self._joined(noise, [onto.inv(values[..., columns]) for columns, onto in self.maps])

    def log_abs_det_jacobian(self, u: Any, w: Any, intermediates: Any = None) -> Any:
        scales = self.priors.scale[self.axes.free] * self.sigma * jax.lax.rsqrt(self.variances)
        total = jnp.broadcast_to(jnp.log(scales).sum(), u.shape[:-1])
        for columns, onto in self.maps:
            total += onto.log_abs_det_jacobian(u[..., columns], onto(u[..., columns])).sum(-1)
        return total

    def tree_flatten(self) -> Any:
        return (), ((), dict(vars(self)))


class Image(constraints.Constraint):
    """A support, together with the map onto it."""

    def __init__(self, support: constraints.Constraint, transform: transforms.Transform) -> None:
        self.support, self.transform = support, transform

    @property
    def event_dim(self) -> int:  # type: ignore[override]
        return self.support.event_dim

    def __call__(self, value: Any) -> Any:
        return self.support(value)

    def feasible_like(self, prototype: Any) -> Any:
        return self.transform(jnp.zeros_like(prototype))

    def tree_flatten(self) -> Any:
        return (self.support, self.transform), (("support", "transform"), {})


@biject_to.register(Image)
def _onto_image(constraint: Image) -> transforms.Transform:
    return constraint.transform


class CoefficientPrior(dist.Distribution):
    """`priors` as one distribution of the coefficients, whitened for noise of SD `sigma`."""

    support: Any = None  # Each instance has its own.

    def __init__(self, priors: Priors, axes: LikelihoodAxes, sigma: Any) -> None:
        self.priors = priors
        self.support = Image(constraints.real_vector, _CoefficientMap(priors, axes, sigma))
        super().__init__(event_shape=priors.loc.shape, validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        priors, values = self.priors, jnp.asarray(value) @ self.priors.mixing.T
        terms = dist.Normal(priors.loc, priors.scale, validate_args=False).log_prob(values)
        for columns, prior in priors.others:
            terms = terms.at[..., columns].set(prior.log_prob(values[..., columns]))
        if priors.is_circular and 0 in priors.centred_intercepts:  # Each turn would have a mode.
            beyond = jax.nn.relu(abs((values - priors.loc)[..., 0]) - np.pi)
            terms = terms.at[..., 0].add(-10 * beyond**2)
        if len(heavy := priors.heavy):
            scores = ((values - priors.loc) / priors.scale * priors.widening)[..., heavy]
            joint = heavy_prior.log_density(jnp.sum(scores**2, -1), len(heavy))
            return terms.at[..., heavy].set(0.0).sum(-1) + joint
        return terms.sum(-1)

    def rough_draw(self, normal: Any) -> Any:
        """For the search for modes. Our coordinates would keep it beside the least squares."""
        priors, onto = self.priors, self.support.transform
        free = np.isin(np.arange(len(normal)), onto.axes.free)
        held = 0.0 if free.all() else onto(normal) @ priors.mixing.T
        return jnp.where(free, priors.loc + priors.scale * normal, held) @ priors.unmixing.T

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        priors = self.priors
        first, *keys = jax.random.split(key, 1 + len(priors.others))
        values = dist.Normal(priors.loc, priors.scale).sample(first, sample_shape)
        if len(heavy := priors.heavy):
            steps = (values - priors.loc)[..., heavy]
            norms = jnp.linalg.norm(steps / priors.scale[heavy] * priors.widening, axis=-1)
            lengths = heavy_prior.lengths(jax.random.fold_in(first, 1), len(heavy), sample_shape)
            values = values.at[..., heavy].add(steps * (lengths / norms - 1)[..., None])
        for own, (columns, prior) in zip(keys, priors.others, strict=True):
            whole = prior if isinstance(prior, Horseshoe) else prior.expand(columns.shape)
            draws = whole.sample(own, sample_shape)
            values = values.at[..., columns].set(draws)
        return values @ priors.unmixing.T


class RecentredPrior(dist.Distribution):
    """`prior` of one number, whose usual coordinate is `first` of the new one."""

    support: Any = None

    def __init__(self, prior: dist.Distribution, first: transforms.Transform) -> None:
        self.prior = prior
        parts = [first, biject_to(prior.support)]
        support = prior.support.support if isinstance(prior.support, Image) else prior.support
        self.support = Image(support, transforms.ComposeTransform(parts))
        super().__init__(validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return self.prior.log_prob(value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return self.prior.sample(key, sample_shape)


def given_scales(priors: Priors, axes: LikelihoodAxes) -> tuple[Priors, LikelihoodAxes]:
    """With a horseshoe as the Normal that it is, given the sites of its scales.

    A slope's coordinate is non-centred while the prior holds it, and centred once the data do.
    """
    others, bounded = list(priors.others), list(axes.bounded)
    for at, (columns, prior) in enumerate(others):
        if isinstance(prior, Horseshoe):
            sds = prior.sample_sds()
            normal = dist.Normal(0.0, sds, validate_args=False)
            widths = transforms.AffineTransform(0.0, (sds**-2 + prior.errors**-2) ** -0.5)
            others[at] = columns, RecentredPrior(normal, widths)
            bounded = [others[at] if pair[1] is prior else pair for pair in bounded]
    return replace(priors, others=tuple(others)), replace(axes, bounded=tuple(bounded))


class LogOfScores(transforms.Transform):
    """From a Normal score to the log of an Exponential, plus `shift`.

    Where the data allow a scale of zero, its log has a long tail, and its score has not.
    """

    def __init__(self, shift: Any) -> None:
        self.shift = shift

    def __call__(self, u: Any) -> Any:
        return self.shift + jnp.log(-log_ndtr(-u))

    def _inverse(self, x: Any) -> Any:
        return ndtri(-jnp.expm1(-jnp.exp(x - self.shift)))

    def log_abs_det_jacobian(self, u: Any, x: Any, intermediates: Any = None) -> Any:
        return dist.Normal().log_prob(u) - log_ndtr(-u) - (x - self.shift)

    def tree_flatten(self) -> Any:
        return (self.shift,), (("shift",), {})
