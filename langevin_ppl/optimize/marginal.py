"""The density of a hierarchy's top, with its effects integrated out, and when that is needed."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from langevin_ppl.density import LogDensity, hierarchy_of, site_values, trace_function
from langevin_ppl.density.joint import joint_of, layouts_of, reads_of
from langevin_ppl.density.log_density import Total
from langevin_ppl.density.staging import fetch
from langevin_ppl.density.values import count_scalars, evaluate_each
from langevin_ppl.diagnostics.problem import listed
from langevin_ppl.errors import InputError
from langevin_ppl.optimize.effects.integral import Conditional, Integral, conditional, displaced

# Logs of scales between which a rising density shows a funnel.
_DEPTHS = np.array([[3.0, 6.0], [10.0, 15.0]])
_MOST_PROBED, _NEARBY = 64, 1e-3
_BLOCK, _MOST_NUMBERS, _MOST_COLUMNS, _RANDOM_COLUMNS = 256, 2**22, 2048, 1024
_STEP, _ROWS, _CHECKED_WORK = 1e-5, 32, 1e9


class CannotIntegrate(InputError):
    """The effects do not suit Laplace's method."""


def effects_of(density: LogDensity) -> tuple[str, ...]:
    """The levels that the sampler whitens, and arrays of any other family with a learnt prior."""
    sites = density.sites
    if sites.summed_out or len(sites.latent) < 2 or imputes(density):
        return ()
    found = {x.place.name for x in hierarchy_of(density).levels if not x.is_fixed}
    reads = reads_of(density)
    parents = {name: reads[name] - {name} for name in sites.latent if name in reads}
    hyper = frozenset().union(*parents.values())
    arrays = (name for name, x in sites.unconstrained_shapes.items() if math.prod(x) > 1)
    found |= {name for name in arrays if parents.get(name) and name not in hyper}
    if density.target == "likelihood":
        # A prior that only borrows the noise's scale, say, is no part of the likelihood.
        seen = _read_by_data(density, reads)
        found = {x for x in found if not (parents.get(x) and parents[x] <= seen)} or found
    return tuple(x for x in sites.latent if x in found) if len(found) < len(sites.latent) else ()


def _read_by_data(density: LogDensity, reads: Mapping[str, frozenset[str]]) -> frozenset[str]:
    data = set(density.sites.observed) - set(density.prior_factors)
    return frozenset().union(*(reads[name] for name in data))


def imputes(density: LogDensity) -> bool:
    """`obs_mask` leaves entries that have no prior."""
    return any(name.endswith("_unobserved") for name in density.sites.latent)


def checked_effects(density: LogDensity, integrate: Any) -> tuple[str, ...]:
    names = [integrate] if isinstance(integrate, str) else integrate
    choices = [name for name in density.sites.latent if name not in density.sites.params]
    if not isinstance(names, Collection) or any(name not in choices for name in names):
        raise InputError(f"integrate={integrate!r} cannot be used. Give some of {choices}.")
    if len(set(names)) == len(density.sites.latent):
        raise InputError(f"integrate={integrate!r} leaves no site to estimate. Name fewer.")
    if len(names) and (density.sites.summed_out or imputes(density)):
        raise InputError(
            "integrate does not work beside discrete latent sites or obs_mask. Sample the model."
        )
    return tuple(name for name in choices if name in names)


class MarginalDensity(LogDensity):
    """Over the top of the `whole` density, which is in float64."""

    _twice_differentiable = False

    def __init__(self, whole: LogDensity, effects: tuple[str, ...]) -> None:
        vars(self).update(vars(whole))
        self.whole, self.effects, self.reads = whole, effects, reads_of(whole)
        self.layout, self._inner = layouts_of(whole, effects)
        self.dimension, self._joint = self.layout.dimension, joint_of(whole, effects, self.reads)
        top = tuple(name for name in whole.sites.latent if name not in effects)
        shapes = {name: whole.sites.unconstrained_shapes[name] for name in top}
        self.sites = replace(
            whole.sites, unconstrained_shapes=shapes, latent=top, reported=top, deterministic=()
        )
        for name in ("terms", "function", "values"):
            del vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return MarginalDensity, (self.whole, self.effects)

    @cached_property
    def terms(self) -> Integral:  # type: ignore[override]
        sizes = [math.prod(shape) for shape in self._inner.shapes]
        with self.precision():
            found = Integral.of(self._joint, self.dimension, np.arange(len(sizes)).repeat(sizes))
            if found is None:
                raise CannotIntegrate(
                    f"{listed(self.effects)} cannot be integrated out, since too many of their "
                    f"{sum(sizes):,} values bear on one another. Sample the posterior."
                )
            return jax.device_put(found)

    @cached_property
    def function(self) -> Any:  # type: ignore[override]
        return self._traced_on_top(self.terms).then(Total.of(self))

    @cached_property
    def values(self) -> Any:  # type: ignore[override]
        def of_top(top: jax.Array) -> dict[str, jax.Array]:
            values = self.whole.values(self._joint(top, np.zeros(self._inner.dimension)).position)
            return {name: values[name] for name in self.sites.latent}

        return self._traced_on_top(of_top)

    def _traced_on_top(self, function: Any) -> Any:
        with self.precision():
            example = jax.ShapeDtypeStruct((self.dimension,), self.dtype)
            return trace_function(function, example, reuse=self._joint.data)

    def lacks_a_joint_optimum(self) -> bool:
        """Whether that shows without a search. If the data do not read a site that sets the
        effects' prior, or the effects have none, no likelihood of all sites can settle it."""
        if self.target == "posterior":
            return self._has_a_funnel()
        seen = _read_by_data(self.whole, self.reads)
        parents = [self.reads[name] - {name} for name in self.effects]
        return not all(each and each <= seen for each in parents)

    def _has_a_funnel(self) -> bool:
        """With the effects at their prior's centre, a scale shrinks and only the density rises."""
        parents = frozenset().union(*(self.reads[name] for name in self.effects))
        slices = [part for name, part in self.layout.slices.items() if name in parents]
        if not slices:
            return False
        axes = np.r_[*slices][:_MOST_PROBED, None] == np.arange(self.dimension)
        tops = np.vstack([axes, -1.0 * axes])[:, None, None] * _DEPTHS[..., None]

        def terms_at(top: jax.Array) -> Any:
            return self.whole.terms(self._joint(top, np.zeros(self._inner.dimension)).position)

        with self.precision(), np.errstate(all="ignore"):
            rows, function = tops.reshape(-1, self.dimension), self._traced_on_top(terms_at)
            found = fetch(evaluate_each(function, rows, hasty=function.is_light))
            rise = np.diff(Total.of(self)(found).reshape(-1, 2))
            change = np.diff(found.log_likelihood.reshape(-1, 2))
        return bool(((abs(change) < 1e-6) & (rise > 1)).any())

    def is_finite_around(self, top: np.ndarray) -> bool:
        steps = _NEARBY * np.vstack([np.eye(len(top)), -np.eye(len(top))])
        return all(np.isfinite(self(top + step)) for step in steps)

    def gaussian(self, top: np.ndarray, root: np.ndarray | None) -> "Gaussian":
        """That of all sites, if the top's covariance has this `root`."""
        root = np.zeros((self.dimension,) * 2) if root is None else root
        with self.precision():
            at = conditional(self.terms, top, root.T, hasty=self._joint.is_light)
        return Gaussian(self, top, root, at)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Laplace's approximation of all sites. Rows of standard noise have the top's part first."""

    density: MarginalDensity
    top: np.ndarray
    root: np.ndarray
    at: Conditional

    @property
    def dimension(self) -> int:
        return self.density.whole.dimension

    def sites(self, noise: np.ndarray) -> dict[str, np.ndarray]:
        with self.density.precision():
            return site_values(self.density.whole, self._displaced(noise)[1])

    def mode_and_errors(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """By the delta method. Of very many effects, the errors are estimated to about 2%."""
        mode = {k: x[0] for k, x in self.sites(np.zeros((1, self.dimension))).items()}
        squares = {name: np.zeros(x.shape) for name, x in mode.items()}
        for columns in self._columns():
            for name, x in self.sites(_STEP * columns).items():
                squares[name] += (((1.0 * x - mode[name]) / _STEP) ** 2).sum(0)
        return mode, {name: np.sqrt(x) for name, x in squares.items()}

    def correction(self, count: int) -> float:
        """The next term of Laplace's expansion, which is 0 for Gaussian effects.

        It is the mean of what the Gaussian leaves of the log density, plus half the variance of
        its odd part. Unlike importance weights, these do not degenerate with many groups.
        """
        noise = np.random.default_rng(0).normal(size=(count, self.dimension))
        noise[:, : len(self.top)] = 0
        values = self._displaced(np.vstack([0 * noise[:1], noise, -noise]))[0]
        up, down = np.split(values[1:] - values[0], 2) + (noise**2).sum(1) / 2
        return float(np.mean((up + down) / 2 + (up - down) ** 2 / 8))

    def shifts(self) -> np.ndarray:
        """How many standard errors that term would move each coordinate of the top."""
        count = int(np.clip(_CHECKED_WORK / len(self.top) / self.density._joint.work, 64, 1024))

        def at(move: np.ndarray) -> float:
            return self.density.gaussian(self.top + move, self.root).correction(count)

        slopes = [at(column / 2) - at(-column / 2) for column in self.root.T]
        return np.nan_to_num(self.root @ slopes / np.linalg.norm(self.root, axis=1), nan=np.inf)

    def _columns(self) -> Iterator[np.ndarray]:
        """Blocks of rows whose outer products add up to the identity, or nearly."""
        size, random = self.dimension, np.random.default_rng(0)
        with self.density.precision():
            block = int(np.clip(_MOST_NUMBERS // count_scalars(self.density.whole), 1, _BLOCK))
        exact = size if size <= _MOST_COLUMNS else len(self.top)
        for first in range(0, exact, block):
            yield np.eye(min(block, exact - first), size, first)
        blocks = -(-_RANDOM_COLUMNS // block) * (exact < size)
        for _ in range(blocks):
            signs = random.choice([-1, 1], (block, size)) * (np.arange(size) >= exact)
            yield signs / np.sqrt(blocks * block)

    def _displaced(self, noise: np.ndarray) -> list[np.ndarray]:
        """In blocks of one size, which compiles once."""
        density, parts = self.density, []
        for first in range(0, len(noise), _ROWS):
            block = noise[first : first + _ROWS]
            shift, own = np.hsplit(np.resize(block, (_ROWS, self.dimension)), [len(self.top)])
            rows = self.top + shift @ self.root.T, shift, own
            with density.precision():
                found = displaced(density.terms, self.at, rows, hasty=density._joint.is_light)
            parts.append([x[: len(block)] for x in fetch(found)])
        return [np.concatenate(x) for x in zip(*parts, strict=True)]
