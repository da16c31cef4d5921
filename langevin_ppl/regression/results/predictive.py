"""The posterior predictive of rows, from draws: p(y | x, data) ≈ (1/M) Σ p(y | wᵢ, x).

Nothing here is random, so a row's prediction depends neither on a seed nor on the other rows.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

from langevin_ppl.diagnostics.intervals import tail_probabilities as tail_probabilities
from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.design import blocks
from langevin_ppl.regression.model.covariances import Covariance
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.group_sums import group_sites, laid_out_for
from langevin_ppl.regression.model.links import FOR_SHARES, IDENTITY, LOG, LOGIT, Link
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.response import Response
from langevin_ppl.regression.model.twins import Truncated
from langevin_ppl.regression.results import summaries
from langevin_ppl.regression.results.angles import gathered
from langevin_ppl.regression.results.transforms import UNTRANSFORMED, Transform
from langevin_ppl.tables.names import describe_rows

COLUMNS = ["mean", "credible_lower", "credible_upper", "predictive_lower", "predictive_upper"]
_OF_SHARES = {link.name for link in FOR_SHARES}
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# Above this, floats no longer hold every whole number.
_LARGEST_COUNT = 2.0**52
# NumPy refuses to draw counts of a much larger mean.
_LARGEST_LOG_MEAN = math.log(1e15)
# So many fit in a processor's cache, and are too few for BLAS to wake its threads.
_CACHED_CELLS = 100_000


def pooled(draws: Mapping[str, np.ndarray], start: int | None) -> dict[str, np.ndarray]:
    """From `[chain, draw, ...]` to `[draw, ...]`, from draw `start` of each chain on."""
    return {name: x[:, start:].reshape(-1, *x.shape[2:]) for name, x in draws.items()}


def as_table(
    values: np.ndarray, columns: Sequence[str] = COLUMNS, *, with_density: bool = True
) -> pd.DataFrame:
    """Predictions from their `columns`, and a last column of log densities."""
    table, logs = pd.DataFrame(values[:, :-1], columns=list(columns)), values[:, -1]
    return table.assign(density=np.exp(logs), log_density=logs) if with_density else table


@dataclass(frozen=True, eq=False)
class Mixture:
    """A family's likelihood, mixed over draws. Each of the `sites` is `[draw, ...]`.

    With a `transform`, means, intervals, draws and densities are of the column inside it.
    """

    family: Family
    sites: dict[str, np.ndarray]
    transform: Transform = UNTRANSFORMED

    @classmethod
    def of(
        cls,
        family: Family,
        sites: Mapping[str, Any],
        fixed: Mapping[str, float],
        covariances: Sequence[Covariance] = (),
        effects: Mapping[str, np.ndarray] | None = None,
    ) -> "Mixture":
        """With the `fixed` parameters as draws that never vary, and any `effects` of groups."""
        count = len(sites["coefficients"])
        sites = {**sites, **{name: np.full(count, x) for name, x in fixed.items()}}
        return cls(family, sites | group_sites(covariances, sites, effects or {}))

    @property
    def num_draws(self) -> int:
        return len(self.sites["coefficients"])

    @property
    def auxiliary(self) -> list[np.ndarray]:
        return [self.sites[name] for name in self.family.auxiliary]

    @property
    def columns(self) -> list[str]:
        """Those of `predict`, but for the last three."""
        if not self.family.support.has_levels:
            return COLUMNS
        kinds = ("probability", *COLUMNS[1:3])
        return [f"{kind}[{level}]" for kind in kinds for level in self.family.levels]

    @property
    def is_bounded(self) -> bool:
        """Whether the mean is a probability, which has all its moments."""
        return self.family.support.has_levels or self.family.link.name in _OF_SHARES

    @property
    def turn(self) -> float:
        """A whole one in the units of the means, or 0 if they are no angles."""
        if not self.family.support.is_circular:
            return 0.0
        return float(abs(self.transform.inverse(2 * np.pi) - self.transform.inverse(0.0)))

    def thinned(self, count: int) -> "Mixture":
        """So many evenly spaced draws."""
        picks = np.linspace(0, self.num_draws - 1, count).astype(int)
        return replace(self, sites={site: x[picks] for site, x in self.sites.items()})

    def linear_predictors(self, data: Observations) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows, each with its `eta` as `[row, draw]`."""
        width = self.num_draws * max(len(self.family.levels), self.family.num_predictors)
        sites, rows = laid_out_for(self.sites, data.groups), _CACHED_CELLS // width
        # A wide design reads all its coefficients for each block, so its blocks stay large.
        for block in blocks(len(data.y), width, _CACHED_CELLS if data.X.shape[1] < rows else None):
            yield block, data.take(block).eta(sites)

    def on_one_turn(self, eta: np.ndarray) -> np.ndarray:
        """With each row's directions together, if that is what eta has."""
        if not self.turn:
            return eta
        own = gathered(self.family.of_the_mean(eta), 2 * np.pi)
        return np.dstack([own, eta[..., 1:]]) if self.family.form.modelled else own

    def log_likelihood(self, data: Observations, eta: np.ndarray) -> np.ndarray:
        """Of each row, once, under each draw."""
        with jax.enable_x64(True):
            logs = _log_likelihood(self.family, data.response.for_draws(), eta, self.auxiliary)
        if self.family.support.is_discrete or self.transform is UNTRANSFORMED:
            return np.asarray(logs)
        # A censored row or a hurdle's zero has a probability, which no change of scale alters.
        is_zero = (data.y == 0) & self.family.support.has_zeros
        has_mass = is_zero | data.additions.get("censored", False)
        slopes = np.where(has_mass, 0, self.transform.log_slope(data.y))
        return np.asarray(logs) + slopes[:, None]

    def scores(self, data: Observations, eta: np.ndarray) -> np.ndarray:
        """The derivative of that by eta."""
        with jax.enable_x64(True):
            return np.asarray(_scores(self.family, data.response.for_draws(), eta, self.auxiliary))

    def frozen(self, data: Observations, eta: np.ndarray) -> Any:
        """The distribution of the fitted response in each row under each draw."""
        if self.family.support.is_discrete and not self.family.support.has_levels:
            eta = np.minimum(eta, _LARGEST_LOG_MEAN)
        return self.family.frozen(eta, *self.auxiliary, response=data.response.for_draws())

    def shares(self, data: Observations, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distribution function at the two ends of what is known of each row's response."""
        frozen, support = self.frozen(data, eta), self.family.support
        low, high = data.response.interval(support)
        upto = frozen.cdf(high[:, None])
        return upto if (low == high).all() else frozen.cdf(low[:, None]), upto

    def means(self, data: Observations, eta: np.ndarray) -> np.ndarray:
        """The expected response of each row and draw, or the probability of each level."""
        family, response = self.family, data.response.for_draws()
        if response.is_truncated or not self.transform.is_affine:
            require_precisions(data)
        if self.transform.is_affine:
            return self.transform.inverse(family.mean(eta, *self.auxiliary, response=response))
        return self.transform.normal_mean(*family.unpacked(eta, self.auxiliary, response))

    def values(self, data: Observations, eta: np.ndarray, kind: str) -> np.ndarray:
        """The "mean", the "link" of it, or a parameter that has a formula."""
        family = self.family
        if kind == "mean":
            return self.means(data, eta)
        if kind == "link":  # The cutpoints hold the intercept.
            start = self.sites["coefficients"][:, 0] if family.has_cutpoints else 0
            return family.of_the_mean(eta) - start
        return family.parameters[kind].value(eta[..., 1 + family.form.modelled.index(kind)])

    def simulate(self, data: Observations, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A new response for each row and draw, or NaN where eta is outside the link's range."""
        require_precisions(data)
        link, own = self.family.link, self.family.of_the_mean(eta)
        valid = ~np.isnan(link.inverse(own)) if link.has_wall else np.array(True)
        if not valid.all():
            eta = np.where(
                valid.reshape(*valid.shape, *[1] * (eta.ndim - 2)), eta, link.function(0.5)
            )
        draws = self.frozen(data, eta).rvs(eta.shape[:2], random_state=rng).astype(float)
        return self.transform.inverse(draws if valid.all() else np.where(valid, draws, np.nan))

    # Far outside the data a rate overflows, and infinity is then the honest prediction.
    @np.errstate(all="ignore")
    def predict(self, data: Observations, tails: np.ndarray) -> np.ndarray:
        """For each row: the `columns`, the tail index of its mean, its share of invalid draws, and
        the log density, which is NaN where y is."""
        values = np.full((len(data.y), len(self.columns) + 3), np.nan)
        for block, eta in self.linear_predictors(_with_one_new_group(data)):
            part, own = data.take(block), values[block]
            means = self.means(part, eta := self.on_one_turn(eta))
            own[:, :-2] = self._summaries(part, eta, means, tails)
            own[:, -2] = 0 if self.family.support.has_levels else np.isnan(means).mean(axis=1)
            for row in np.flatnonzero((own[:, -2] > 0) & (own[:, -2] < summaries.FEWEST_VALID)):
                valid, names = ~np.isnan(means[row]), ("coefficients", *self.family.auxiliary)
                rest = replace(self, sites={name: self.sites[name][valid] for name in names})
                kept = [x[row, valid][None] for x in (eta, means)]
                own[row, :-2] = rest._summaries(part.take(np.array([row])), kept[0], kept[1], tails)
            if not np.isnan(part.y).all():
                own[:, -1] = log_mean_exp(self.log_likelihood(part, eta)) - np.log1p(-own[:, -2])
        values[np.isnan(data.additions.get("errors", np.zeros(len(values)))), -1] = np.nan
        if "precisions" in data.additions:  # The predictive interval and the density need them.
            values[np.ix_(np.isnan(data.additions["precisions"]), [3, 4, -1])] = np.nan
        return values

    def _summaries(
        self, data: Observations, eta: np.ndarray, means: np.ndarray, tails: np.ndarray
    ) -> np.ndarray:
        ends = [*np.moveaxis(_quantiles(np.moveaxis(means, 1, -1), tails), -1, 0)]
        if np.isinf(means).any():  # Interpolation would turn infinity into NaN.
            ends = [*np.quantile(means, tails, axis=1, method="nearest")]
        if not self.family.support.has_levels:
            ends.append(np.sort(self.transform.inverse(self._ends(data, eta, tails))))
        mean, indices = means.mean(axis=1), summaries.tail_indices(means, self.is_bounded)
        mean[summaries.has_no_mean(indices)] = np.nan
        return np.column_stack([mean, *ends, indices])

    def as_table(self, values: np.ndarray, rows: pd.Index, with_density: bool) -> pd.DataFrame:
        """What `predict` gave for these rows, as a frame, with a warning of any doubt."""
        summaries.warn_of_doubts(values[:, -2], values[:, -3], lambda x: describe_rows(rows[x]))
        table = as_table(np.delete(values, [-3, -2], 1), self.columns, with_density=with_density)
        if levels := self.family.levels:
            best = np.array(levels, object)[values[:, : len(levels)].argmax(axis=1)]
            table.insert(len(levels), "most_likely", np.where(np.isnan(values[:, 0]), None, best))
        return table

    def _ends(self, data: Observations, eta: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """The quantiles of a new observation."""
        family = self.family
        if family.support.is_binary:
            return (1 - family.mean(eta).mean(axis=1)[:, None] < tails).astype(float)
        if family.noise_link is not None and family.has_like_rows:
            return self._noisy_quantiles(family.noise_link, eta, tails)
        # A distribution function is slow, so it is mixed over evenly spaced ranks of eta only.
        kept = min(eta.shape[1], math.ceil(5 / tails[0]))
        ranks = ((np.arange(kept) + 0.5) * eta.shape[1] / kept).astype(int)
        picks = np.argsort(family.of_the_mean(eta))[:, ranks]
        parameters = [eta[np.arange(len(eta))[:, None], picks], *(x[picks] for x in self.auxiliary)]
        response = data.response.for_draws()

        def frozen(rows: Any) -> Any:
            own = Response(*(None if x is None else x[rows] for x in response))
            return family.frozen(*(x[rows] for x in parameters), response=own)

        search = _count_quantile
        if not family.support.is_discrete:
            search = functools.partial(_continuous_quantile, ends=family.support.ends)
        ends = np.column_stack([search(frozen, tail) for tail in tails])
        return (
            ends if data.trials is None else np.where(np.isnan(data.trials)[:, None], np.nan, ends)
        )

    @functools.cached_property
    def _levels(self) -> np.ndarray:
        """Evenly spaced probabilities in a well-mixed order, one for each draw.

        Noise at these has far less Monte Carlo error than independent noise.
        """
        ranks = np.argsort(np.argsort(np.arange(self.num_draws) * _GOLDEN_RATIO % 1))
        return (ranks + 0.5) / self.num_draws

    def _noisy_quantiles(self, link: Link, eta: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """Of a continuous response, whose noise on the scale of `link` does not depend on eta."""
        if self.family.has_normal_noise:  # Spares the usual case the import of scipy.stats.
            (sigma,) = self.auxiliary
            guesses = _quantiles(eta + sigma * special.ndtri(self._levels), tails)
            pairs = zip(guesses.T, tails, strict=True)
            return link.inverse(np.column_stack([_newton_step(*x, eta, sigma) for x in pairs]))
        centred = self.family.distribution(link.inverse(0.0), *self.auxiliary)
        centres = eta if link is self.family.link else link.function(self.family.link.inverse(eta))
        return link.inverse(_quantiles(centres + link.function(centred.ppf(self._levels)), tails))


def require_precisions(data: Observations) -> None:
    """Their unit is arbitrary, so no value can stand in for a blank one."""
    if np.isnan(data.additions.get("precisions", 1.0)).any():
        raise InputError(
            "This depends on each row's precision, which some rows lack. Add the column that "
            "precision(...) names."
        )


def _with_one_new_group(data: Observations) -> Observations:
    """All new levels have one distribution, so rows that are summarised apart can share draws."""
    groups = (
        rows if rows.seeds is None else replace(rows, seeds=np.full_like(rows.seeds, at))
        for at, rows in enumerate(data.groups)
    )
    return replace(data, groups=tuple(groups))


def _bracket(frozen: Any, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Values either side of the quantile of a mixture of counts, by Cantelli's inequality."""
    if isinstance(frozen, Truncated):
        return (own := frozen.ppf(tail)).min(axis=1), own.max(axis=1)
    means, odds = frozen.mean(), math.sqrt(tail / (1 - tail))
    sd = np.sqrt(frozen.var().mean(axis=1) + means.var(axis=1))
    return means.mean(axis=1) - sd / odds, means.mean(axis=1) + sd * odds


def _count_quantile(frozen: Callable[[Any], Any], tail: float) -> np.ndarray:
    """By bisection, with F(low) < tail ≤ F(high). `frozen` gives some rows' distributions."""
    low, high = _bracket(frozen(slice(None)), tail)
    low = np.fmin(np.fmax(np.floor(low) - 1, -1), _LARGEST_COUNT - 1)
    high = np.fmin(np.ceil(high), _LARGEST_COUNT)
    while (rows := np.flatnonzero(high - low > 1)).size:
        middle = (low[rows] + high[rows]) // 2
        share = frozen(rows).cdf(middle[:, None])
        reached = np.nan_to_num(share).mean(axis=1) >= tail  # NaN is from an infinite mean.
        high[rows[reached]], low[rows[~reached]] = middle[reached], middle[~reached]
    return np.where(high < _LARGEST_COUNT, high, np.inf)


def _continuous_quantile(
    frozen: Callable[[Any], Any], tail: float, ends: tuple[float, float]
) -> np.ndarray:
    """It lies among the draws' own. The search is where the Normal score is nearly straight."""
    from scipy.optimize.elementwise import find_root

    link = IDENTITY if ends[0] == -np.inf else LOG if ends[1] == np.inf else LOGIT

    def excess(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        share = frozen(rows.astype(int)).cdf(link.inverse(x)[:, None]).mean(axis=1)
        return special.ndtri(share.clip(1e-15, 1 - 1e-15)) - special.ndtri(tail)

    own = frozen(slice(None)).ppf(tail)
    low, high = own.min(axis=1), own.max(axis=1)
    bracket = link.function(
        np.clip(
            [low, high], max(ends[0], 0) + 1e-200 if link is not IDENTITY else None, ends[1] - 1e-15
        )
    )
    found = find_root(excess, bracket, args=(np.arange(len(low)),), tolerances={"fatol": 1e-4})
    # No root is bracketed only if it is at an end, or within rounding of one.
    at_an_end = np.where(found.f_bracket[0] > -1e-4, low, high)
    return np.where(found.success & (found.x > bracket[0]), link.inverse(found.x), at_an_end)


@functools.partial(jax.jit, static_argnums=0)
def _log_likelihood(family: Family, response: Response, eta: Any, auxiliary: list[Any]) -> Any:
    logs = family.given(eta, *auxiliary, response=response).log_prob(y := response.y)
    # NumPyro gives −∞ for a blank response, and NaN for a mean that overflows.
    is_blank = jnp.isnan(y + eta.reshape(*logs.shape, -1).sum(-1))
    return jnp.where(is_blank, jnp.nan, jnp.fmax(logs, -jnp.inf))


_scores = jax.jit(jax.grad(lambda *given: _log_likelihood(*given).sum(), 2), static_argnums=0)


def log_mean_exp(logs: np.ndarray) -> np.ndarray:
    """Of each row. SciPy's logsumexp takes 2.5 times as long."""
    peak = np.nan_to_num(logs.max(axis=1), neginf=0)
    return peak + np.log(np.exp(logs - peak[:, None]).mean(axis=1))


def _newton_step(guess: np.ndarray, tail: float, eta: np.ndarray, sigma: Any) -> np.ndarray:
    """Improve a quantile of a mixture of Normals, whose distribution function is cheap."""
    scores = (guess[:, None] - eta) / sigma
    excess = special.ndtr(scores).mean(axis=1) - tail
    slope = (np.exp(-0.5 * scores**2) / sigma).mean(axis=1) / math.sqrt(2 * math.pi)
    # Where the noise is narrow beside the gaps between draws, the slope holds only nearby.
    reach = sigma.mean() / 4
    return guess - np.clip(excess / np.maximum(slope, np.finfo(float).tiny), -reach, reach)


def _quantiles(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Along the last axis. Hazen's rule puts the draws at the probabilities of `_levels`."""
    return at_ranks(values, probabilities * values.shape[-1] - 0.5)


def at_ranks(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Interpolated along the last axis. Sorting is several times faster than np.quantile."""
    ordered, last = np.sort(np.ascontiguousarray(values)), values.shape[-1] - 1
    low, share = np.divmod(ranks.clip(0, last), 1)
    below, above = (ordered[..., np.minimum(low + x, last).astype(int)] for x in (0, 1))
    return np.where(np.isnan(ordered[..., -1:]), np.nan, below + share * (above - below))
