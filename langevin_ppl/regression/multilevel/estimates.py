"""The MAP and MLE of the coefficients, SDs and correlations, with the group effects integrated out.

The search gives each SD a sign, and takes each partial correlation as the sine of an angle. So an
SD of zero and a correlation of ±1 are ordinary stationary points, which it reaches like any other.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.distributions import biject_to

from langevin_ppl.diagnostics.thresholds import INTEGRAL_LIMIT
from langevin_ppl.optimize.estimate import PointEstimate
from langevin_ppl.regression.model.compiled import compiled
from langevin_ppl.regression.model.covariances import Covariance, Penalty
from langevin_ppl.regression.model.whitening import CoefficientPrior
from langevin_ppl.regression.multilevel.laplace import Laplace, work_of_an_evaluation
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.program import (
    Program,
    correlation_root,
    partial_correlations,
)
from langevin_ppl.regression.multilevel.quadrature import FINEST, Quadrature, work_of_a_correction
from langevin_ppl.regression.multilevel.quasi_newton import DIFFERENCE, hessian_columns, minimise
from langevin_ppl.regression.multilevel.straightening import Shape
from langevin_ppl.regression.points import by_site, point_estimate
from langevin_ppl.tables.names import listing

MOST_WORK = 1e10
# Lengths are in the pilot's standard errors, and the decrement is the square of such a length.
_GOOD_ENOUGH, _AT_EDGE, _FLAT = 1e-5, 5e-3, 50.0
_SMOOTHING = 1e-3
# An estimate that a finer integral would move so many standard errors is corrected.
_WORTH_CORRECTING = 0.1


def work_of_search(model: Multilevel, fineness: int = 0) -> float:
    """Two optima take about 30 evaluations, and one for each parameter of each."""
    added = work_of_a_correction(model, fineness) if fineness else 0
    return (30 + 2 * len(model.free_names)) * (work_of_an_evaluation(model) + added)


class Parameters(NamedTuple):
    """`reported` has the coefficients, and then the SDs and correlations that are not fixed."""

    coefficients: Any
    roots: list[Any]
    reported: Any
    log_prior: Any


@dataclass(frozen=True, eq=False)
class Found:
    """An estimate, with its `table` by name.

    Attributes:
        values: Where the search ended, by site, with the modes of the `effects` there.
        edges: The parameters at an end of their range, with that end.
        response: How far each parameter would move for a change of the gradient, in its errors.
    """

    estimate: PointEstimate
    table: pd.DataFrame
    values: dict[str, np.ndarray]
    effects: list[np.ndarray]
    edges: dict[str, float]
    response: np.ndarray


def _root_and_prior(
    covariance: Covariance, guess: np.ndarray, shape: Shape, free: Any
) -> tuple[Any, list[Any], Any]:
    """The root, the reported values and their log prior, at the next of the `free` coordinates."""
    typical, scales = jnp.asarray(shape.centres), jnp.asarray(covariance.scales)
    angles, widths = jnp.asarray(np.arcsin(partial_correlations(guess))), jnp.asarray(shape.errors)
    sds, terms = [], []
    for at in range(len(covariance.sd_names)):
        sd = prior = covariance.sd_prior(at, scales)
        if isinstance(prior, dist.Distribution):
            if _reaches_zero(prior):
                sd = typical[at] * (1 + widths[at] * next(free))
                # Smoothed, since a prior that falls from zero would otherwise have a kink there.
                terms.append(prior.log_prob(jnp.hypot(sd, _SMOOTHING * typical[at] * widths[at])))
            else:
                onto = biject_to(prior.support)
                sd = onto(jnp.nan_to_num(onto.inv(typical[at]), posinf=0, neginf=0) + next(free))
                terms.append(prior.log_prob(sd))
        sds.append(sd)

    def partial(pair: tuple[str, int, int, int], middle: Any, reach: Any) -> tuple[Any, Any]:
        _, block, j, i = pair
        angle = angles[i, j] + jnp.hypot(widths[i], widths[j]) * jnp.cos(angles[i, j]) * next(free)
        terms.append((covariance.concentrations[block] - 1) * jnp.log(jnp.cos(angle) ** 2))
        return jnp.sin(angle), jnp.cos(angle)

    root = covariance.spread(jnp.stack(sds))[:, None] * correlation_root(covariance, partial)
    reported = dict(zip(covariance.sd_names, map(abs, sds), strict=True))
    reported = reported if isinstance(covariance, Penalty) else covariance.reported(root)
    values = [x for name, x in reported.items() if name not in covariance.fixed]
    return root, values, sum(terms, 0.0)


def _reaches_zero(prior: dist.Distribution) -> bool:
    support = prior.support
    return not hasattr(support, "upper_bound") and bool(np.all(support.lower_bound == 0))


class Search:
    """Over the coordinates of the coefficients, the covariances and the family's parameters."""

    def __init__(self, program: Program) -> None:
        model, pilot, scorer = program.model, program.pilot, program.scorer
        self.program, self.scorer, self.laplace = program, scorer, Laplace(model, scorer)
        self.width, self.names = len(model.fixed.names), model.free_names
        self.split = len(self.names) - scorer.size

        def parameters(free: Any) -> Parameters:
            prior = CoefficientPrior(model.fixed.priors, program.coordinates.overall_axes, 1.0)
            coefficients, rest = (
                prior.support.transform(free[: self.width]),
                iter(free[self.width :]),
            )
            triples = zip(model.covariances, pilot.roots, pilot.shapes, strict=True)
            parts = [_root_and_prior(each, root, shape, rest) for each, root, shape in triples]
            reported = jnp.concatenate(
                [coefficients, jnp.array([x for part in parts for x in part[1]])]
            )
            log_prior = prior.log_prob(coefficients) + sum(part[2] for part in parts)
            return Parameters(coefficients, [part[0] for part in parts], reported, log_prior)

        def with_slopes(free: Any) -> tuple[Parameters, Parameters]:
            return parameters(free), jax.jacfwd(parameters)(free)

        self.function = compiled(with_slopes, np.zeros(self.split), numbers=self.split**3)
        self.start: tuple[np.ndarray, np.ndarray] | None = None
        self.fineness = 0

    def find(self, kind: str) -> Found:
        """The "MAP" or the "MLE", by the first integral that a finer one bears out."""
        model = self.program.model
        while True:
            point, found = self._optimum(kind)
            is_done = model.fixed.family.has_normal_noise or not model.groups
            if is_done or found.estimate.outcome == "no optimum":
                return found
            finer = Quadrature(model, self.scorer, self.fineness + 1)
            finer.mode = self.laplace.mode
            with np.errstate(all="ignore"):
                rough, fine = (self._objective(point, False, x)[1] for x in (self.laplace, finer))
                moves = pd.Series(np.abs(found.response @ (fine - rough)), self.names)
            moves = moves.fillna(0 if np.isfinite(fine - rough).all() else np.inf)
            can_refine = (
                len(model.shapes) == 1
                and self.fineness + 1 < FINEST
                and work_of_search(model, self.fineness + 1) <= 3 * MOST_WORK
            )
            if moves.max() <= (_WORTH_CORRECTING if can_refine else INTEGRAL_LIMIT):
                return found
            if not can_refine:
                return self._left_out(found, str(moves.idxmax()))
            # Laplace's optimum may be far away, and the pilot is not.
            self.start = self.start if self.fineness else None
            self.laplace, self.fineness = finer, self.fineness + 1

    def _left_out(self, found: Found, name: str) -> Found:
        model, table = self.program.model, found.table * np.nan
        obstacle = "needs a single grouping" if len(model.shapes) > 1 else "would take too long"
        message = (
            f"It is left out, since Laplace's approximation is off for {name!r}, as happens when "
            f"groups hold few events, and correcting it {obstacle}. The posterior is not affected."
        )
        estimate = point_estimate(
            self.width, found.estimate.kind, table, "inexact", message, np.nan
        )
        return replace(found, estimate=estimate, table=table, edges={})

    @np.errstate(all="ignore")
    def _optimum(self, kind: str) -> tuple[np.ndarray, Found]:
        """A second search starts from the first one's optimum."""

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            return self._objective(point, kind == "MAP", self.laplace)

        if self.start is None or not np.isfinite(objective(self.start[0])[0]):
            point, hessian = np.zeros(len(self.names)), np.eye(len(self.names))
            columns = hessian_columns(objective, point, range(self.width, len(point)))
            hessian[self.width :], hessian[:, self.width :] = columns, columns.T
            self.start = point, hessian
        point = minimise(objective, *self.start)
        hessian = hessian_columns(objective, point, range(len(point)))
        found = self._judged(kind, point, (hessian + hessian.T) / 2, *objective(point))
        if found.estimate.converged:
            self.start = point, hessian
        return point, found

    def _at(self, point: np.ndarray) -> tuple[Parameters, Parameters, np.ndarray]:
        values, slopes = jax.device_get(self.function(point[: self.split]))
        pilot = self.program.pilot
        return values, slopes, pilot.position + pilot.position_errors * point[self.split :]

    def _objective(
        self, point: np.ndarray, with_prior: bool, integral: Laplace
    ) -> tuple[float, np.ndarray]:
        values, slopes, position = self._at(point)
        marginal = integral(values.coefficients, values.roots, position, with_prior)
        if marginal is None:
            return math.inf, np.full(len(point), np.nan)
        value, gradient = marginal.value, marginal.coefficients @ slopes.coefficients
        gradient += sum(map(np.tensordot, marginal.roots, slopes.roots))
        if with_prior:
            value, gradient = value + values.log_prior, gradient + slopes.log_prior
        return -value, -np.append(gradient, marginal.position * self.program.pilot.position_errors)

    def _judged(
        self, kind: str, point: np.ndarray, hessian: np.ndarray, value: float, gradient: np.ndarray
    ) -> Found:
        (values, slopes, position), pilot = self._at(point), self.program.pilot
        own, shifted = (
            self.scorer(pilot.eta, position + x * pilot.position_errors, prior=False).parameters
            for x in (0, DIFFERENCE)
        )
        estimates = np.append(values.reported, own)
        jacobian = np.diag(np.append(np.zeros(self.split), (shifted - own) / DIFFERENCE))
        jacobian[: self.split, : self.split] = slopes.reported
        curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian))
        factor = axes / np.sqrt(np.abs(curvatures).clip(1e-6))
        errors = np.linalg.norm(jacobian @ factor, axis=1)
        is_flat = pd.Series(np.linalg.norm(factor, axis=1) > _FLAT, self.names)
        table = pd.DataFrame({"estimate": estimates, "standard_error": errors}, self.names)

        edges, ended = (
            self._edges(table["estimate"]),
            by_site(table["estimate"].copy(), self.width),
        )
        at_edge = [name for name, edge in edges.items() if not np.isnan(edge)]
        flat = [name for name in is_flat.index[is_flat] if name not in edges]
        outcome, message = "converged", "The optimum was checked by its gradient and curvature."
        if not (np.sum((gradient @ factor) ** 2) < _GOOD_ENOUGH and curvatures[0] > -1e-2):
            outcome, message = (
                "out of steps",
                "The search for it did not settle, so it is left out.",
            )
        elif is_flat.iloc[: self.width].any():
            outcome = "no optimum"
            message = (
                "The likelihood has no peak for the coefficients, as when a term separates the "
                "outcomes. There the posterior leans on the priors."
            )
        elif flat:
            outcome = "boundary"
            message = (
                f"The likelihood has no peak for {listing(flat)}, which is left out. There the "
                "posterior leans on the priors."
            )
        elif edges:
            outcome = "boundary"
            message = f"The optimum has {listing(at_edge)} at the edge of its range."
        table.loc[[*edges, *flat], "standard_error"] = np.nan
        table.loc[[*edges, *flat], "estimate"] = [*edges.values(), *[np.nan] * len(flat)]
        if outcome not in ("converged", "boundary"):
            table[:], edges = np.nan, {}
        estimate = point_estimate(self.width, kind, table, outcome, message, -value)
        modes = zip(self.program.model.covariances, self.laplace.effects(values.roots), strict=True)
        response = jacobian @ factor @ factor.T / errors[:, None]
        return Found(estimate, table, ended, [x.as_written(y) for x, y in modes], edges, response)

    def _edges(self, estimates: pd.Series) -> dict[str, float]:
        """The parameters at an end of their range, with that end. The correlations of an effect
        whose SD is zero have no value."""
        edges: dict[str, float] = {}
        pilot = self.program.pilot
        for each, fitted, shape in zip(
            self.program.model.covariances, pilot.roots, pilot.shapes, strict=True
        ):
            root = each.as_written(fitted.T).T
            sds = shape.centres if each.basis is None else np.linalg.norm(root, axis=1)
            small = _AT_EDGE * sds * shape.errors
            pairs = zip(each.sd_names, small, strict=True)
            edges |= {name: 0.0 for name, limit in pairs if estimates.get(name, np.inf) < limit}
            guess = root @ root.T / np.outer(*[np.linalg.norm(root, axis=1)] * 2)
            for name, _, column, row in each.pairs():
                if {each.sd_names[column], each.sd_names[row]} & edges.keys():
                    edges[name] = np.nan
                elif 1 - estimates[name] ** 2 < _AT_EDGE**2 * (1 - guess[row, column] ** 2):
                    edges[name] = float(np.sign(estimates[name]))
        return edges
