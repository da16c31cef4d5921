"""Integrates the held-out targets' densities, which are written out again in NumPy.

A density is a generator of log terms, each `[point, ...]`, that takes every site as a keyword
argument shaped `[point, size]`. Constants are dropped, and Jacobians are added here.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from problem import Problem, logs_of
from scipy import optimize, special
from truth import Answer, grid, midpoints, mixture_answer, weighted_answer

Terms = Callable[..., Iterable[np.ndarray]]
WELL_BEHAVED = "well-behaved"
LEAST_ESS = 200_000
MOST_DRAWS = 2_000_000
BATCH = 2000
PROPOSAL_DF = 6


class Site(NamedTuple):
    """A site's support. `start` and `axis` are on its unconstrained scale."""

    size: int = 1
    low: float = -np.inf
    high: float = np.inf
    start: ArrayLike = 0.0
    axis: np.ndarray | None = None

    @property
    def is_scale(self) -> bool:
        return self.low == 0 and self.high == np.inf

    def over(self, first: float, last: float, cells: int) -> "Site":
        return self._replace(axis=midpoints(first, last, cells))

    def constrain(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the log Jacobian of each."""
        if self.is_scale:
            return np.exp(free), free
        if np.isfinite(self.high):
            value = self.low + (self.high - self.low) * special.expit(free)
            return value, free - 2 * softplus(free)
        return free, np.zeros_like(free)


REAL, POSITIVE, UNIT, SIGNED_UNIT = Site(), Site(low=0), Site(low=0, high=1), Site(low=-1, high=1)


class Cloud(NamedTuple):
    """Weighted points that stand for a posterior."""

    weights: np.ndarray
    values: dict[str, np.ndarray]
    sites: Mapping[str, Site]

    def answer(self, values: np.ndarray) -> Answer:
        return weighted_answer(self.weights, values)

    def answers(self) -> dict[str, Answer]:
        return {
            name: self.answer(np.log(x) if self.sites[name].is_scale else x)
            for name, x in self.values.items()
        }

    def problem(
        self, model: Callable[..., Any], *args: Any, kind: str = WELL_BEHAVED, **more: Answer
    ) -> Problem:
        """Judges every site, scales as logs, and `more` sites that were integrated out."""
        scales = [name for name, site in self.sites.items() if site.is_scale]
        return Problem(model, self.answers() | more, args, kind=kind, derive=logs_of(*scales))


def softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def normal(x: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> np.ndarray:
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd)


def lognormal(x: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> np.ndarray:
    return normal(np.log(x), mean, sd) - np.log(x)


def gamma(x: ArrayLike, shape: ArrayLike, rate: ArrayLike) -> np.ndarray:
    return shape * np.log(rate) - special.gammaln(shape) + (shape - 1) * np.log(x) - rate * x


def cauchy(x: ArrayLike, scale: float) -> np.ndarray:
    return -np.log1p((x / scale) ** 2)


def binomial(successes: ArrayLike, trials: ArrayLike, logit: np.ndarray) -> np.ndarray:
    return successes * logit - trials * softplus(logit)


def poisson(counts: ArrayLike, log_rate: np.ndarray) -> np.ndarray:
    return counts * log_rate - np.exp(log_rate)


def split(sites: Mapping[str, Site], free: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    blocks = np.split(free, np.cumsum([site.size for site in sites.values()])[:-1], axis=1)
    values, jacobians = zip(*map(Site.constrain, sites.values(), blocks), strict=True)
    return dict(zip(sites, values, strict=True)), np.hstack(jacobians).sum(axis=1)


def evaluate(terms: Terms, sites: Mapping[str, Site], free: np.ndarray) -> np.ndarray:
    """The log density of unconstrained points. NaN, as from outside a support, counts as −∞."""
    totals = []
    with np.errstate(all="ignore"):
        for first in range(0, len(free), BATCH):
            values, total = split(sites, free[first : first + BATCH])
            totals.append(total + sum(x.reshape(len(x), -1).sum(axis=1) for x in terms(**values)))
    total = np.concatenate(totals)
    return np.where(np.isnan(total), -np.inf, total)


def gather(sites: Mapping[str, Site], free: np.ndarray, log_weights: np.ndarray) -> Cloud:
    matter = log_weights > log_weights.max() - 25
    return Cloud(special.softmax(log_weights[matter]), split(sites, free[matter])[0], sites)


def effective_size(log_weights: np.ndarray) -> float:
    return 1 / (special.softmax(log_weights) ** 2).sum()


def by_importance(terms: Terms, **sites: Site) -> Cloud:
    """Draws from a Student t, fitted to the posterior, until the ESS passes `LEAST_ESS`."""
    rng = np.random.default_rng(0)

    def propose(count: int) -> tuple[np.ndarray, np.ndarray]:
        z = rng.normal(size=(count, len(centre)))
        z /= np.sqrt(rng.chisquare(PROPOSAL_DF, (count, 1)) / PROPOSAL_DF)
        free = centre + z @ np.linalg.cholesky(covariance).T
        surprise = (PROPOSAL_DF + len(centre)) / 2 * np.log1p((z**2).sum(axis=1) / PROPOSAL_DF)
        return free, evaluate(terms, sites, free) + surprise

    start = np.concatenate([np.broadcast_to(site.start, site.size) for site in sites.values()])
    with np.errstate(invalid="ignore"):
        mode = optimize.minimize(lambda x: -evaluate(terms, sites, x[None])[0], start)
    centre, covariance = mode.x, mode.hess_inv
    for _ in range(20):
        free, log_weights = propose(4000)
        # While the fit is poor, flatter weights move it part of the way, and it cannot collapse.
        while effective_size(log_weights) < 0.1 * np.isfinite(log_weights).sum():
            log_weights = 0.7 * log_weights
        weights = special.softmax(log_weights)
        centre = weights @ free
        covariance = 0.2 * covariance + 0.8 * np.cov(free.T, aweights=weights, ddof=0)

    free, log_weights = propose(LEAST_ESS)
    while (ess := effective_size(log_weights)) <= LEAST_ESS:
        if len(free) >= MOST_DRAWS:
            raise ValueError(f"{len(free):,} draws gave an ESS of only {ess:,.0f}.")
        more, more_weights = propose(25_000)
        free, log_weights = np.vstack([free, more]), np.r_[log_weights, more_weights]
    return gather(sites, free, log_weights)


def by_quadrature(terms: Terms, **sites: Site) -> Cloud:
    """Sums over the sites' axes. Refuses a grid that cuts off mass, or is too coarse."""
    shape = [len(site.axis) for site in sites.values()]
    free = grid(*(site.axis for site in sites.values()))
    log_weights = evaluate(terms, sites, free)
    weights = special.softmax(log_weights).reshape(shape)
    for axis, name in enumerate(sites):
        if weights.take([0, -1], axis).sum() > 1e-5:
            raise ValueError(f"The density reaches the end of the axis of {name}.")
    alternate = np.arange(len(free)).reshape(shape)[(slice(None, None, 2),) * len(shape)].ravel()
    cloud = gather(sites, free, log_weights)
    coarse = gather(sites, free[alternate], log_weights[alternate]).answers()
    for name, answer in cloud.answers().items():
        # The error falls as the square of the spacing, so a third of this gap is left.
        if (np.abs(np.subtract(coarse[name], answer)) > 0.05 * answer.sd).any():
            raise ValueError(f"The answer for {name} changes when every other point is dropped.")
    return cloud


def by_stretched_grid(terms: Terms, cells: int, **sites: Site) -> Cloud:
    """Quadrature on axes that are fine at the mode and widen as sinh, to reach down a long neck."""

    def depth(free: np.ndarray) -> float:
        return -evaluate(terms, sites, free[None])[0]

    def reach(direction: np.ndarray, fall: float) -> float:
        steps = np.geomspace(1e-3, 25, 60)
        return next((x for x in steps if depth(mode.x + x * direction) > mode.fun + fall), 25)

    mode = optimize.minimize(depth, [site.start for site in sites.values()])
    widths, axes = [], {}
    for name, unit in zip(sites, np.eye(len(sites)), strict=True):
        widths.append(2 * min(reach(-unit, 0.5), reach(unit, 0.5)))
        left, right = (np.arcsinh(1.3 * reach(side, 16) / widths[-1]) for side in (-unit, unit))
        axes[name] = REAL.over(-left, right, cells)

    def stretch(places: Mapping[str, np.ndarray]) -> np.ndarray:
        return mode.x + widths * np.sinh(np.hstack(list(places.values())))

    def stretched(**places: np.ndarray) -> Iterable[np.ndarray]:
        yield evaluate(terms, sites, stretch(places))
        yield from (np.log(np.cosh(x)) for x in places.values())

    cloud = by_quadrature(stretched, **axes)
    return Cloud(cloud.weights, split(sites, stretch(cloud.values))[0], sites)


class LinearGaussian(NamedTuple):
    """y ~ N(design @ coefficients, noise), with the coefficients ~ N(0, prior) integrated out.

    `prior` is `[point, coefficient]` and `noise` is `[point, 1]`. Both are SDs.
    """

    design: np.ndarray
    y: np.ndarray

    def whitened(self, prior: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The precision and pull of the coefficients, in units of their prior SDs."""
        ratio = prior / noise
        precision = self.design.T @ self.design * ratio[:, None] * ratio[..., None]
        return precision + np.eye(prior.shape[1]), ratio * (self.y @ self.design) / noise

    def log_evidence(self, prior: np.ndarray, noise: np.ndarray) -> np.ndarray:
        precision, pull = self.whitened(prior, noise)
        explained = (pull * np.linalg.solve(precision, pull[..., None])[..., 0]).sum(axis=1)
        volume = np.linalg.slogdet(precision)[1]
        return normal(self.y, 0, noise).sum(axis=1) + (explained - volume) / 2

    def answer(
        self, weights: np.ndarray, prior: np.ndarray, noise: np.ndarray, readout: np.ndarray
    ) -> Answer:
        """The answer for `readout @ coefficients`, mixed over the points."""
        precision, pull = self.whitened(prior, noise)
        readout = readout * prior[:, None]
        gain = readout @ np.linalg.inv(precision)
        means = (gain @ pull[..., None])[..., 0]
        return mixture_answer(weights, means, (gain * readout).sum(axis=2))


def part(answer: Answer, index: int | slice) -> Answer:
    return Answer(*(field[index] for field in answer))
