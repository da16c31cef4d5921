"""The SDs and correlations of group effects: their names, their priors, and the matrix of them."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from langevin_ppl.errors import InputError, require_positive
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.group_design import GroupRows
from langevin_ppl.regression.formula.groupings import Grouping, runs
from langevin_ppl.regression.formula.smooth_design import Smooth, smooths_of
from langevin_ppl.regression.model.conflict import prior_draws
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.prior_text import HalfStudentT, describe, number_text
from langevin_ppl.regression.model.priors import WIDTH, checked_prior, find_target, unit_triangle
from langevin_ppl.regression.model.reduction import reduce_rows
from langevin_ppl.tables.names import listing

# A little more than uniform, which keeps the mode of a correlation away from ±1.
_CONCENTRATION = 2.0
# A smooth's straight part has a prior so many times as wide as its curves'.
_STRAIGHT, _FREEDOM = 4.0, 3.0
# Of half the range. Nearly all of this prior is where the basis approximates the process well.
_USUAL_LENGTH, _LENGTH_WIDTH, _LEAST_DENSITY = 0.35, 0.7, 1e-10


@dataclass(frozen=True, eq=False)
class Covariance:
    """Of the effects of one grouping. Those in different `blocks` are independent.

    Attributes:
        effects: Their names, such as "Intercept".
        scales: Those of the default half-Normal priors of the SDs.
        concentrations: That of the LKJ prior on each block's correlations, or 0 until set.
        chosen: The user's priors or fixed values, by the name of the SD.
        basis: If the priors are for centred columns, the map from their effects to those of the
            columns as written. The model is fitted to the first, and reports the second.
    """

    grouping: str
    effects: tuple[str, ...]
    blocks: tuple[slice, ...]
    scales: np.ndarray = field(default_factory=lambda: np.zeros(0))
    concentrations: tuple[float, ...] = ()
    chosen: dict[str, Any] = field(default_factory=dict)
    basis: np.ndarray | None = None

    @classmethod
    def of(cls, grouping: Grouping, family: Family) -> "Covariance":
        """Each linear predictor of the family has effects of its own."""
        effects = tuple(family.coefficient_names(grouping.columns))
        blocks = tuple(runs(grouping.blocks * family.num_sets))
        return cls(grouping.name, effects, blocks, concentrations=(0.0,) * len(blocks))

    @property
    def sd_names(self) -> list[str]:
        return [f"sd({effect}|{self.grouping})" for effect in self.effects]

    def pairs(self) -> Iterator[tuple[str, int, int, int]]:
        """Each correlation's name, its block, and its column and row below the diagonal."""
        for index, block in enumerate(self.blocks):
            for column, row in itertools.combinations(range(block.start, block.stop), 2):
                name = f"cor({self.effects[column]},{self.effects[row]}|{self.grouping})"
                yield name, index, column, row

    @property
    def names(self) -> list[str]:
        return [*self.sd_names, *(pair[0] for pair in self.pairs())]

    @property
    def fixed(self) -> dict[str, float]:
        return {name: x for name, x in self.chosen.items() if isinstance(x, float)}

    @functools.cached_property
    def likely_ranges(self) -> dict[str, np.ndarray]:
        """For each chosen prior, the central range of all but 0.2% of it."""
        ranges = {name: np.array([x, x]) for name, x in self.fixed.items()}
        for name in self.chosen.keys() - ranges.keys():
            ends = np.quantile(prior_draws(self.chosen[name], 0, 0), [0.001, 0.999])
            ranges[name] = ends.clip(1e-100) if np.isfinite(ends).all() else np.array([0, np.inf])
        return ranges

    def sd_prior(self, position: int, scales: Any) -> Any:
        """A distribution or a number. `scales` is this one's, in NumPy or in JAX."""
        chosen = self.chosen.get(self.sd_names[position])
        return dist.HalfNormal(scales[position], validate_args=False) if chosen is None else chosen

    def spread(self, sds: Any) -> Any:
        """The SD of each effect, from the values of `sd_names` on the last axis."""
        return sds

    def partial_shape(self, block: int, column: int) -> float:
        """Under LKJ, a partial correlation of this column is a Beta(shape, shape) on (−1, 1).

        Lewandowski, Kurowicka and Joe (2009), the C-vine.
        """
        return self.concentrations[block] + (self.blocks[block].stop - 2 - column) / 2

    def descriptions(self) -> dict[str, str]:
        texts = {
            name: describe(self.sd_prior(at, self.scales)) for at, name in enumerate(self.sd_names)
        }
        for name, block, *_ in self.pairs():
            texts[name] = f"LKJ({number_text(self.concentrations[block])})"
        moved = self.moved_names
        return {x: text + " at the predictors' means" * (x in moved) for x, text in texts.items()}

    @property
    def moved_names(self) -> list[str]:
        """The SDs and correlations that are reported at another place than that of their prior."""
        if self.basis is None:
            return []
        moved = np.count_nonzero(self.basis, axis=1) > 1
        pairs = (name for name, _, column, row in self.pairs() if moved[column] or moved[row])
        return [*itertools.compress(self.sd_names, moved), *pairs]

    def centred(self, rows: GroupRows) -> GroupRows:
        """The rows that the model is fitted to."""
        width = rows.values.shape[1]
        if self.basis is None:
            return rows
        return replace(rows, values=rows.values @ self.basis[:width, :width])

    def as_written(self, effects: Any) -> Any:
        """From fitted effects, on the last axis, to those of the columns as they were written."""
        return effects if self.basis is None else effects @ self.basis.T

    def reported(self, roots: Any) -> dict[str, Any]:
        """The SDs and correlations, from roots of the fitted covariance. In NumPy and in JAX."""
        rows = self.as_written(roots.swapaxes(-1, -2))
        sds = (rows**2).sum(-2) ** 0.5
        values = {name: sds[..., at] for at, name in enumerate(self.sd_names)}
        for name, _, j, i in self.pairs():
            values[name] = (rows[..., i] * rows[..., j]).sum(-1) / (sds[..., i] * sds[..., j])
        return values

    def roots(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """A square root of the covariance for each of the flat draws, `[draw, effect, effect]`."""
        sds = np.stack([draws[name] for name in self.sd_names], -1)
        matrix = np.tile(np.eye(len(self.effects)), (len(sds), 1, 1))
        for name, _, column, row in self.pairs():
            matrix[:, row, column] = matrix[:, column, row] = draws[name]
        # The symmetric root, which unlike Cholesky's exists at a correlation of 1.
        values, axes = np.linalg.eigh(np.nan_to_num(matrix))
        return sds[..., None] * (axes * np.sqrt(values.clip(0))[:, None]) @ axes.swapaxes(1, 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Penalty(Covariance):
    """Of the effects of a smooth, which are independent. Its `sd_names` are that of the whole
    curve and, for a Gaussian process, a lengthscale for each of its columns.

    `scales` has those of their default priors, and last the SD of the straight parts.
    """

    smooth: Smooth

    @classmethod
    def of_smooth(cls, smooth: Smooth, unit: float = 1.0) -> "Penalty":
        lengths = _USUAL_LENGTH * smooth.basis.scale if smooth.term.kind == "gp" else ()
        scales = np.array([WIDTH * unit, *lengths, _STRAIGHT * WIDTH * unit])
        return cls(smooth.name, tuple(smooth.columns), (), scales, smooth=smooth)

    @property
    def sd_names(self) -> list[str]:
        along = self.smooth.term.along if self.smooth.term.kind == "gp" else ()
        within = [f"{x}|" * (len(along) > 1) + self.grouping for x in along]
        return [f"sd({self.grouping})", *(f"lengthscale({each})" for each in within)]

    def sd_prior(self, position: int, scales: Any) -> Any:
        if (chosen := self.chosen.get(self.sd_names[position])) is not None:
            return chosen
        if position:
            library: Any = np if isinstance(scales, np.ndarray) else jnp
            return dist.LogNormal(library.log(scales[position]), _LENGTH_WIDTH)
        # A curve of many turns needs an SD far above its own size, so the tail is long.
        return HalfStudentT(_FREEDOM, scales[0])

    def rough_log_prior(self, logs: np.ndarray) -> np.ndarray:
        """That of the defaults, for `[..., name]` of the logs of their values."""
        z = logs - np.log(self.scales[:-1])
        size = z[..., 0] - (_FREEDOM + 1) / 2 * np.log1p(np.exp(2 * z[..., 0]) / _FREEDOM)
        return size - np.sum((z[..., 1:] / _LENGTH_WIDTH) ** 2, -1) / 2

    def spread(self, sds: Any) -> Any:
        library: Any = np if isinstance(sds, np.ndarray) else jnp
        basis, is_free = (
            self.smooth.basis,
            np.arange(len(self.effects)) < self.smooth.basis.num_free,
        )
        shape = 1.0
        if basis.kind == "process":  # The root of a squared exponential's spectral density.
            lengths = sds[..., None, 1:] / basis.scale
            frequencies = np.pad(basis.nodes, [(basis.num_free, 0), (0, 0)])
            densities = (
                math.tau**0.5 * abs(lengths) * library.exp(-((lengths * frequencies) ** 2) / 2)
            )
            shape = library.sqrt(densities.prod(-1) + _LEAST_DENSITY)
        return library.where(is_free, library.asarray(self.scales)[-1], sds[..., :1] * shape)

    def roots(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        sds = self.spread(np.stack([draws[name] for name in self.sd_names], -1))
        return sds[..., None] * np.eye(len(self.effects))


def covariance_priors(
    design: Design,
    family: Family,
    rows: Sequence[GroupRows],
    weights: np.ndarray | None,
    unit: float,
    given: Any,
) -> tuple[list[Covariance], Any]:
    """That of each grouping and smooth with its priors, and the rest of the `given` priors."""
    covariances = [Covariance.of(grouping, family) for grouping in design.groupings]
    covariances += map(Penalty.of_smooth, smooths_of(design))
    covariances, rest = _with_given(covariances, given, [*design.terms, *design.names])
    for at, (each, own) in enumerate(zip(covariances, rows, strict=True)):
        # The other parameters' links have no units.
        units = np.where(True if own.feeds is None else own.feeds[0], unit, 1.0)
        if isinstance(each, Penalty):
            scales = Penalty.of_smooth(each.smooth, units.max()).scales
            covariances[at] = replace(each, scales=scales)
            continue
        if not (each.chosen or any(each.concentrations)):  # The user's apply at x = 0.
            each = replace(each, basis=_centring(each, own.values, weights))
        values = each.centred(own).values
        means = np.average(values, 0, weights)
        spreads = np.sqrt(np.average((values - means) ** 2, 0, weights))
        moments = np.tile([means, spreads], family.num_sets)
        covariances[at] = _with_defaults(each, *moments, unit=units)
    return covariances, rest


def _centring(
    covariance: Covariance, values: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """Gram and Schmidt's map, which takes from each correlated column what those before explain.

    What is left does not depend on where a predictor's zero lies.
    """
    width = values.shape[1]
    basis = np.eye(width)
    for block in (x for x in covariance.blocks if x.start + 1 < x.stop <= width):
        root = reduce_rows(values[:, block], values[:, 0], weights).root
        is_new = np.abs(np.diag(root)) > 1e-13 * np.linalg.norm(root, axis=0)
        root[np.abs(root) < 1e-13 * np.linalg.norm(root, axis=0)] = 0
        basis[block, block] = unit_triangle(np.where(is_new[:, None], root, np.eye(len(root))))[1]
    is_same = np.count_nonzero(basis) == width
    return None if is_same else np.kron(np.eye(len(covariance.effects) // width), basis)


def _with_defaults(covariance: Covariance, means: Any, spreads: Any, *, unit: Any) -> Covariance:
    """HalfNormal(2.5 s_y / s_x) for each SD, as wide as the prior of a coefficient.

    An intercept that is taken at x = 0 beside correlated slopes also gets what they could add on
    the way there. A slope that has no intercept to absorb its mean is scaled about zero.
    """
    sizes = np.hypot(means, spreads)
    is_constant = spreads <= 1e-13 * sizes
    scales = 1 / np.where(sizes > 0, sizes, 1)
    for block in covariance.blocks:
        if is_constant[block.start]:
            slopes = block.start + np.flatnonzero(~is_constant[block])
            scales[slopes] = 1 / spreads[slopes]
            scales[block.start] *= math.hypot(1, *(means[slopes] / spreads[slopes]))
    concentrations = tuple(x or _CONCENTRATION for x in covariance.concentrations)
    return replace(covariance, scales=WIDTH * unit * scales, concentrations=concentrations)


def _with_given(
    covariances: Sequence[Covariance], given: Any, others: Sequence[str]
) -> tuple[list[Covariance], Any]:
    """Take the priors of SDs and correlations out of `given`, and return the rest of it too.

    "sd" and "cor" stand for all of them, unless one of the `others` has that name.
    """
    if not (covariances and isinstance(given, Mapping)):
        return list(covariances), given
    targets = {name: [name] for each in covariances for name in each.names}
    of_groups = {x for each in covariances if not isinstance(each, Penalty) for x in each.names}
    for kind in {"sd", "cor"}.difference(others):
        if names := [name for name in targets if name.startswith(f"{kind}(") and name in of_groups]:
            targets[kind] = names
    keyed, rest = [], {}
    for key, prior in given.items():
        if key not in others and (
            key in targets or re.match(r"(?i)\s*(sd|cor|lengthscale)\s*\(", str(key))
        ):
            keyed.append((find_target(key, targets), prior))
        else:
            rest[key] = prior
    general = {
        name: prior for key, prior in keyed if targets[key] != [key] for name in targets[key]
    }
    own = {key: prior for key, prior in keyed if targets[key] == [key]}
    return [_with_chosen(each, general, own) for each in covariances], rest


def _with_chosen(
    covariance: Covariance, general: Mapping[str, Any], own: Mapping[str, Any]
) -> Covariance:
    given, concentrations = {**general, **own}, list(covariance.concentrations)
    chosen = {x: checked_prior(x, given[x], 1, True) for x in covariance.sd_names if x in given}
    for index, block in enumerate(covariance.blocks):
        names = [name for name, at, *_ in covariance.pairs() if at == index]
        named = [x for x in names if x in own] or [x for x in names if x in general]
        values = {_concentration(x, given[x], block.stop - block.start) for x in named}
        if len(values) > 1:
            raise InputError(
                f"{listing(named)} belong to one matrix, and have different priors. Give one LKJ "
                "prior for any of them, which then holds for all."
            )
        concentrations[index] = next(iter(values), concentrations[index])
    return replace(covariance, chosen=chosen, concentrations=tuple(concentrations))


def _concentration(name: str, prior: Any, size: int) -> float:
    if isinstance(prior, dist.LKJ | dist.LKJCholesky) and not prior.batch_shape:
        return require_positive(f"The concentration for {name}", float(prior.concentration))
    text = re.sub(
        r"\s",
        "",
        prior
        if isinstance(prior, str)
        else describe(prior)
        if isinstance(prior, dist.Distribution)
        else "",
    )
    if call := re.fullmatch(r"(?i)(?:dist\.)?LKJ\((?:\w+=)?(\d+\.?\d*|\.\d+)\)", text):
        return require_positive(f"The concentration for {name}", float(call[1]))
    if size == 2 and re.fullmatch(r"(?i)(?:dist\.)?Uniform\(-1(\.0*)?,1(\.0*)?\)", text):
        return 1.0
    raise InputError(
        f"The prior for {name!r} is {text or prior!r}. Give 'LKJ(1)', which is uniform over "
        "correlation matrices, or a larger number for weaker correlations. For none at all, write "
        "|| in the formula."
    )
