"""The NumPyro model of a regression with group terms. Its sites are in the units of the data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import block_diag
from numpyro.distributions import biject_to, constraints, transforms

from langevin_ppl.density.inspection import LABELS
from langevin_ppl.models.generalized_linear import parameter
from langevin_ppl.regression.formula.groupings import runs
from langevin_ppl.regression.model import horseshoe
from langevin_ppl.regression.model.covariances import Covariance
from langevin_ppl.regression.model.group_sums import by_predictor
from langevin_ppl.regression.model.program import Setup
from langevin_ppl.regression.model.whitening import Image, RecentredPrior
from langevin_ppl.regression.multilevel.conditionals import (
    LOG_ROOT_TWO_PI,
    Conditional,
    EffectsPrior,
    times,
)
from langevin_ppl.regression.multilevel.coordinates import Coordinates, LargeBlock, Pull
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.pilot import Pilot
from langevin_ppl.regression.multilevel.scores import Scorer, log_likelihood
from langevin_ppl.regression.multilevel.straightening import Shape, Straightening


class _Correlation(dist.Distribution):
    """One entry of an LKJ matrix given those before it: `middle` + `reach` · a partial one.

    NumPyro's LKJ is one site for a whole factor, with no centre and scale for each entry. Here each
    correlation is a named site, in coordinates that the pilot fit standardises.
    """

    support: Any = None

    def __init__(self, shape: float, middle: Any, reach: Any, centre: Any, scale: Any) -> None:
        self.beta_shape, self.middle, self.reach = shape, middle, reach
        parts = [
            transforms.AffineTransform(2 * centre, 2 * scale),
            transforms.SigmoidTransform(),
            transforms.AffineTransform(middle - reach, 2 * reach),
        ]
        self.support = Image(constraints.interval(-1.0, 1.0), transforms.ComposeTransform(parts))
        super().__init__(validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        shape, partial = self.beta_shape, (value - self.middle) / self.reach
        constant = math.lgamma(shape + 0.5) - math.lgamma(shape) - math.lgamma(0.5)
        return constant + (shape - 1) * jnp.log1p(-(partial**2)) - jnp.log(self.reach)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        share = jax.random.beta(key, self.beta_shape, self.beta_shape, sample_shape)
        return self.middle + self.reach * (2 * share - 1)


def partial_correlations(root: np.ndarray) -> np.ndarray:
    """Of a Cholesky factor: each entry over the length of its row from there on."""
    return root / np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1)[:, ::-1]).clip(1e-300)


def correlation_root(covariance: Covariance, partial: Callable[..., Any]) -> Any:
    """The Cholesky factor, from each partial correlation in turn.

    `partial` is given a pair of the covariance, and the `middle` and `reach` of its correlation.
    It returns the partial correlation, and the square root of 1 less its square.
    """
    size = len(covariance.effects)
    entries: list[list[Any]] = [[float(i == j) for j in range(size)] for i in range(size)]
    for pair in covariance.pairs():
        _, block, j, i = pair
        earlier = range(covariance.blocks[block].start, j)
        middle = sum((entries[i][k] * entries[j][k] for k in earlier), 0.0)
        sine, cosine = partial(pair, middle, entries[i][i] * entries[j][j])
        entries[i][j], entries[i][i] = sine * entries[i][i], cosine * entries[i][i]
    return jnp.array(entries) if covariance.names != covariance.sd_names else np.eye(size)


def _sample_root(covariance: Covariance, guess: np.ndarray, shape: Shape) -> Any:
    """The sites of the SDs and correlations, with coordinates about the pilot's `guess`."""
    sds, scales = [], jnp.asarray(covariance.scales)
    typical, errors, knees = jnp.asarray(np.array(shape))
    for at, name in enumerate(covariance.sd_names):
        prior = covariance.sd_prior(at, scales)
        if isinstance(prior, dist.Distribution):
            centre = jnp.nan_to_num(biject_to(prior.support).inv(typical[at]), posinf=0, neginf=0)
            prior = RecentredPrior(prior, Straightening(centre, errors[at], knees[at]))
        sds.append(parameter(name, prior))
    centres = jnp.asarray(np.arctanh(partial_correlations(guess).clip(-1 + 1e-9, 1 - 1e-9)))

    def partial(pair: tuple[str, int, int, int], middle: Any, reach: Any) -> tuple[Any, Any]:
        name, block, j, i = pair
        beta, error = covariance.partial_shape(block, j), jnp.hypot(errors[i], errors[j])
        value = numpyro.sample(name, _Correlation(beta, middle, reach, centres[i, j], error))
        sine = (value - middle) / reach
        return sine, jnp.sqrt((1 - sine) * (1 + sine))

    return covariance.spread(jnp.stack(sds))[:, None] * correlation_root(covariance, partial)


@dataclass(frozen=True, eq=False)
class Program:
    """The model. Calling it takes no arguments.

    With Normal noise it reads no rows, and the largest grouping is integrated out.
    """

    model: Multilevel
    setup: Setup
    scorer: Scorer
    pilot: Pilot
    coordinates: Coordinates

    @property
    def effect_sites(self) -> dict[str, list[int]]:
        """The sites of the sampled effects, each with the groupings that it holds."""
        model = self.model
        blocks = [model.small, *([at] for at in model.large if at != model.integrated)]
        names = (", ".join(model.groupings[at].name for at in block) for block in blocks)
        return {f"effects of {x}": block for x, block in zip(names, blocks, strict=True) if block}

    @property
    def parameter_sites(self) -> list[str]:
        scales = horseshoe.SITES * self.setup.priors.has_horseshoe
        return ["coefficients", *self.model.free_names[len(self.setup.names) :], *scales]

    @property
    def numbers(self) -> int:
        """Roughly how many one run works on."""
        fixed, cells = self.model.fixed, (block.cells for block in self.coordinates.large)
        by_row = 0 if fixed.family.has_normal_noise else self.pilot.eta.size
        return 2 * by_row + sum(self.model.sizes) + sum(len(x.values) for x in cells if x)

    def __call__(self) -> None:
        self.run()

    def run(self) -> Conditional | None:
        """Run the model, and return the conditional of the grouping that is integrated out."""
        model, pilot, place = self.model, self.pilot, self.coordinates
        family = self.setup.family
        auxiliary = self._auxiliary()
        triples = zip(model.covariances, pilot.roots, pilot.shapes, strict=True)
        roots = [_sample_root(*each) for each in triples]
        # The pseudo-observations were made at the pilot's noise, and follow the present one.
        noise = jnp.asarray(np.array([pilot.noise]))[0]
        ratio = auxiliary[family.noise_scale] / noise if family.noise_scale else 1.0
        sites = {block[0]: name for name, block in self.effect_sites.items()}

        effects: dict[int, Any] = {}
        small, axes, width = jnp.zeros(0), place.axes, len(place.basis)
        if model.small:
            parts = (jnp.kron(roots[at], np.eye(model.shapes[at][1])) for at in model.small)
            pseudo = (jnp.asarray(x)[..., None] / ratio**2 for x in (place.precision, place.pull))
            small = self._effects(sites[model.small[0]], Conditional(block_diag(*parts), *pseudo))
            places = runs([model.sizes[at] for at in model.small])
            effects = {at: small[x] for at, x in zip(model.small, places, strict=True)}
            shift = jnp.dot(place.coupling, small - place.centre[width:])
            axes = replace(axes, target=axes.target - shift)
        coefficients = replace(self.setup, axes=axes).coefficients(ratio)
        moved = jnp.concatenate([jnp.dot(place.basis, coefficients), small]) - place.centre
        # How far the weighted sum of squares lies above the pilot's.
        excess = moved @ (jnp.dot(place.gram, moved) - 2 * place.slope)

        earlier, integrated, log_volume = jnp.zeros(0), None, 0.0
        for at, block in zip(model.large, place.large, strict=True):
            pull, slope = _pulls(block, moved, earlier)
            conditional = Conditional(roots[at], block.precision / ratio**2, pull / ratio**2)
            if at == model.integrated:
                integrated, (effects[at], log_volume) = conditional, conditional.integrated()
            else:
                effects[at] = self._effects(sites[at], conditional)
            own = (effects[at] - block.centre).reshape(slope.shape)
            excess += jnp.sum(own * (times(block.gram, own) - 2 * slope))
            earlier = jnp.concatenate([earlier, own.ravel()])

        if family.has_normal_noise:
            squares, count, log_jacobian = jnp.asarray(self._totals())
            deviance = (squares + excess) / ratio**2 + 2 * count * jnp.log(ratio * noise)
            numpyro.factor("y", log_jacobian + log_volume - deviance / 2)
        else:
            eta, data = self._eta(coefficients, effects), model.fixed.data
            numpyro.factor("y", log_likelihood(self.setup, data, eta, list(auxiliary.values())))
        return integrated

    def _auxiliary(self) -> Mapping[str, Any]:
        values, pilot = {}, self.pilot
        places = iter(jnp.asarray(np.column_stack([pilot.position, pilot.position_errors])))
        for name in self.setup.family.auxiliary:
            prior = self.setup.auxiliary(name)
            if isinstance(prior, dist.Distribution):
                prior = RecentredPrior(prior, transforms.AffineTransform(*next(places)))
            values[name] = parameter(name, prior)
        return values

    def _effects(self, site: str, conditional: Conditional) -> Any:
        labels = [x for at in self.effect_sites[site] for x in self.model.labels(at)]
        return numpyro.sample(site, EffectsPrior(conditional), infer={LABELS: labels})

    def _totals(self) -> np.ndarray:
        """The pilot's weighted sum of squares, the number of rows, and the constant."""
        data, link = self.model.fixed.data, self.setup.family.link
        residuals = (link.function(data.y) - self.pilot.eta[:, 0]) / self.pilot.noise
        constant = (link.log_slope(data.y) - LOG_ROOT_TWO_PI) @ data.counts
        return np.array([residuals**2 @ data.counts, data.counts.sum(), constant])

    def _eta(self, coefficients: Any, effects: Mapping[int, Any]) -> Any:
        """`[row, predictor]`."""
        data, width = self.model.fixed.data, self.model.num_predictors
        eta = [data.X @ each for each in by_predictor(coefficients, data.feeds, width)]
        for at, rows in enumerate(data.groups):
            columns = np.ascontiguousarray(rows.values.T)
            own = effects[at].reshape(-1, *self.model.shapes[at][1:])
            feeds = np.ones((width, len(columns)), bool) if rows.feeds is None else rows.feeds
            if own.shape[1] == 1:  # A smooth, which belongs to one predictor.
                eta[feeds[:, 0].argmax()] += own[:, 0] @ columns
                continue
            for predictor, column in np.argwhere(feeds):
                effect = own[(predictor * len(columns) + column) % len(own)]
                eta[predictor] += effect.at[rows.codes].get(**_IN_RANGE) * columns[column]
        return jnp.stack(eta, axis=1) + self.model.offset


_IN_RANGE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def _pulls(block: LargeBlock, moved: Any, earlier: Any) -> tuple[Any, Any]:
    """The pull of the pseudo-observation and the slope of the squares, each `[effect, level]`."""
    shape = block.gram.shape[1:]

    def given_dense(pull: Pull) -> Any:
        return (pull.at_centre - jnp.dot(pull.coupling, moved)).reshape(shape)

    slope, crossed = given_dense(block.slope), jnp.zeros(shape)
    if (cells := block.cells) is not None:
        products = cells.values * earlier.at[cells.columns].get(**_IN_RANGE)
        crossed = crossed.ravel().at[cells.rows].add(products, **_IN_RANGE).reshape(shape)
    if block.share is None:
        return slope - crossed + times(block.gram, block.centre.reshape(shape)), slope - crossed
    return given_dense(block.pull) - times(block.share, crossed), slope - crossed
