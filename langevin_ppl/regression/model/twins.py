"""Distributions that SciPy lacks, with the methods of its frozen ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy import special


@dataclass(frozen=True, eq=False)
class Levels:
    """The numbers 0, 1, ..., with their `probabilities` on the last axis."""

    probabilities: np.ndarray

    @classmethod
    def from_cumulative(cls, shares: np.ndarray) -> "Levels":
        return cls(np.diff(shares, prepend=0.0, append=1.0).clip(0))

    @classmethod
    def from_stops(cls, chances: np.ndarray) -> "Levels":
        """From the chance of stopping at each level, having reached it."""
        return cls.from_cumulative(1 - np.cumprod(1 - chances, axis=-1))

    @property
    def _numbers(self) -> np.ndarray:
        return np.arange(self.probabilities.shape[-1])

    def cdf(self, y: Any) -> Any:
        return (self.probabilities * (self._numbers <= np.asarray(y)[..., None])).sum(-1)

    def mean(self) -> Any:
        return self.probabilities @ self._numbers

    def var(self) -> Any:
        return (self.probabilities * (self._numbers - self.mean()[..., None]) ** 2).sum(-1)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Any:
        below = self.probabilities.cumsum(-1)[..., :-1]
        return (below < random_state.random(size)[..., None]).sum(-1)


@dataclass(frozen=True, eq=False)
class WithZeros:
    """Zero with the probability `share`, and otherwise one of the `rest`."""

    rest: Any
    share: Any

    def cdf(self, y: Any) -> Any:
        return self.share * (np.asarray(y) >= 0) + (1 - self.share) * self.rest.cdf(y)

    def ppf(self, shares: Any) -> Any:
        above = (shares - self.share) / (1 - self.share)
        return np.where(above > 0, self.rest.ppf(above.clip(0)), 0.0)

    def mean(self) -> Any:
        return (1 - self.share) * self.rest.mean()

    def var(self) -> Any:
        return (1 - self.share) * (self.rest.var() + self.share * self.rest.mean() ** 2)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Any:
        kept = random_state.random(size) >= self.share
        return self.rest.rvs(size, random_state=random_state) * kept


@dataclass(frozen=True, eq=False)
class Truncated:
    """`whole`, given that low < Y ≤ high. `pull` gives E[mean − Y; Y ≤ y] of the whole."""

    whole: Any
    low: Any
    high: Any
    pull: Callable[[Any], Any]

    def _mass_to(self, y: Any) -> Any:
        """From the smaller tail, which has the more digits."""
        below, above = self.whole.cdf(self.low), self.whole.sf(self.low)
        return np.where(below < above, self.whole.cdf(y) - below, above - self.whole.sf(y))

    def cdf(self, y: Any) -> Any:
        return self._mass_to(np.clip(y, self.low, self.high)) / self._mass_to(self.high)

    def ppf(self, shares: Any) -> Any:
        below, above = self.whole.cdf(self.low), self.whole.sf(self.low)
        mass = shares * self._mass_to(self.high)
        y = np.where(below < above, self.whole.ppf(below + mass), self.whole.isf(above - mass))
        return np.clip(y, self.low + hasattr(self.whole.dist, "pmf"), self.high)

    @np.errstate(all="ignore")
    def mean(self) -> Any:
        start, stop = self.whole.support()
        pulls = [
            np.where((start <= y) & (y < stop), self.pull(y), 0) for y in (self.low, self.high)
        ]
        pulled = np.nan_to_num(pulls[0], posinf=0) - np.nan_to_num(pulls[1], posinf=0)
        return self.whole.mean() + pulled / self._mass_to(self.high)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Any:
        return self.ppf(random_state.random(size))


class AboveZero(Truncated):
    """Counts, given that they are not zero."""

    def __init__(self, counts: Any) -> None:
        super().__init__(counts, 0.0, np.inf, lambda y: 0.0)

    def cdf(self, y: Any) -> Any:
        return 1 - self.whole.sf(np.maximum(y, 0)) / self.whole.sf(0)

    def mean(self) -> Any:
        return self.whole.mean() / self.whole.sf(0)

    def var(self) -> Any:
        return (self.whole.var() + self.whole.mean() ** 2) / self.whole.sf(0) - self.mean() ** 2


@dataclass(frozen=True, eq=False)
class BetaBinomial:
    """SciPy's adds up its distribution function one row and draw at a time."""

    trials: Any
    a: Any
    b: Any

    def cdf(self, y: Any) -> Any:
        n, a, b, y = np.broadcast_arrays(self.trials, self.a, self.b, y)
        logs = special.betaln(a, b + n) - special.betaln(a, b)
        total = np.where(y >= 0, np.exp(logs), 0.0)
        with np.errstate(all="ignore"):
            for k in range(int(np.nan_to_num(np.minimum(y, n)).max(initial=0))):
                logs = logs + np.log((n - k) * (a + k) / ((k + 1) * (b + n - k - 1)))
                total += np.where(k < np.minimum(y, n), np.exp(logs), 0.0)
        return total.clip(0, 1)

    def mean(self) -> Any:
        return self.trials * self.a / (self.a + self.b)

    def var(self) -> Any:
        total = self.a + self.b
        return self.mean() * self.b / total * (total + self.trials) / (total + 1)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Any:
        chances = random_state.beta(self.a, self.b, size)
        return random_state.binomial(np.asarray(self.trials, int), chances)


@dataclass(frozen=True, eq=False)
class Angle:
    """Von Mises, on the turn whose middle is its `direction`."""

    direction: Any
    concentration: Any

    def cdf(self, y: Any) -> Any:
        return scipy.stats.vonmises.cdf(wrapped(y - self.direction), self.concentration)

    def ppf(self, shares: Any) -> Any:
        from scipy.optimize.elementwise import find_root

        def excess(y: Any, concentration: Any, shares: Any) -> Any:
            return scipy.stats.vonmises.cdf(y, concentration) - shares

        found = find_root(excess, (-np.pi, np.pi), args=(self.concentration, shares))
        return self.direction + found.x

    def mean(self) -> Any:
        return self.direction + 0 * self.concentration

    def var(self) -> Any:
        """Of the sine of the error, over the square of its slope: what least squares would see."""
        k = self.concentration
        return special.i0e(k) / special.i1e(k) / k + 0 * self.direction

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Any:
        return self.direction + random_state.vonmises(0.0, self.concentration, size)


def wrapped(angles: Any) -> Any:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def negative_binomial(mean: Any, dispersion: Any) -> Any:
    return scipy.stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))


def gamma(mean: Any, shape: Any) -> Any:
    return scipy.stats.gamma(shape, scale=mean / shape)


def lognormal(median: Any, sigma: Any) -> Any:
    return scipy.stats.lognorm(sigma, scale=median)


def beta_shapes(mean: Any, precision: Any) -> tuple[Any, Any]:
    mean = np.clip(mean, 1e-15, 1 - 1e-15)  # Far from the data it rounds to 0 or 1.
    return mean * precision, (1 - mean) * precision


def asymmetric_laplace(location: Any, sigma: Any, quantile: Any, kink: Any) -> Any:
    odds, scale = quantile / (1 - quantile), sigma / np.sqrt(quantile * (1 - quantile))
    return scipy.stats.laplace_asymmetric(np.sqrt(odds), location, scale)


# Each family's E[mean − Y; Y ≤ y], from its frozen distribution `d` and its parameters. Most are a
# polynomial times the density, which is Stein's identity.


def normal_pull(d: Any, y: Any, mean: Any, sigma: Any) -> Any:
    return sigma**2 * d.pdf(y)


def student_t_pull(d: Any, y: Any, mean: Any, sigma: Any, nu: Any) -> Any:
    return (nu * sigma**2 + (y - mean) ** 2) / (nu - 1) * d.pdf(y)


def lognormal_pull(d: Any, y: Any, median: Any, sigma: Any) -> Any:
    return d.mean() * (special.ndtr(sigma - np.log(y / median) / sigma) - d.sf(y))


def gamma_pull(d: Any, y: Any, mean: Any, shape: Any = 1.0) -> Any:
    return y * mean / shape * d.pdf(y)


def weibull_pull(d: Any, y: Any, scale: Any, shape: Any) -> Any:
    return d.mean() * (special.gammaincc(1 + 1 / shape, (y / scale) ** shape) - d.sf(y))


def inverse_gaussian_pull(d: Any, y: Any, mean: Any, shape: Any) -> Any:
    far = special.log_ndtr(-np.sqrt(shape / y) * (y / mean + 1))
    return 2 * mean * np.exp(2 * shape / mean + far)


def beta_pull(d: Any, y: Any, mean: Any, precision: Any) -> Any:
    return y * (1 - y) / precision * d.pdf(y)


def count_pull(d: Any, y: Any, mean: Any, dispersion: Any = 0.0) -> Any:
    return mean * (1 + dispersion * y) * d.pmf(y)
