"""`fit_map` and `fit_mle`: search from several starts, polish, verify."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from langevin_ppl.density import LogDensity, Randomness
from langevin_ppl.density.rounding import NeedsFloat64, require_data_held, widening
from langevin_ppl.density.sharding import require_same, spans_processes
from langevin_ppl.diagnostics.problem import listed
from langevin_ppl.diagnostics.thresholds import INTEGRAL_LIMIT
from langevin_ppl.errors import InputError, LangevinWarning, require_count
from langevin_ppl.optimize.estimate import PointEstimate
from langevin_ppl.optimize.marginal import (
    CannotIntegrate,
    Gaussian,
    MarginalDensity,
    checked_effects,
    effects_of,
    imputes,
)
from langevin_ppl.optimize.modes.lowest import lowest_optimum
from langevin_ppl.optimize.objective import Objective, as_objective, starting_position
from langevin_ppl.optimize.search.jumps import across_jumps
from langevin_ppl.optimize.search.modes import finite_starts, random_starts
from langevin_ppl.optimize.search.naming import standard_errors, uneven
from langevin_ppl.optimize.search.newton import Advance, newton_step
from langevin_ppl.optimize.search.oracle import Iterate, Oracle
from langevin_ppl.optimize.search.outcomes import Examiner, SearchEnd
from langevin_ppl.optimize.search.preconditioned_descent import StochasticRound, gradient_round
from langevin_ppl.optimize.search.quasi_newton import minimize

Algorithm = Literal["newton", "gd", "sgd"]
# The widest starts of the samplers are left out: they can keep an ODE solver busy for minutes.
_STARTS, _STARTS_ON_LARGE_DATA = 6, 3
_MOST_STEPS = 300
_WITH_STANDARD_ERRORS = ("converged", "boundary", "not identified", "no optimum")
_EXACT = 1e-7


class NoStart(InputError):
    """The density is finite at no start."""


def fit_map(
    model: Callable[..., Any],
    *model_args: Any,
    model_kwargs: Mapping[str, Any] | None = None,
    method: Algorithm | None = None,
    jacobian: bool = False,
    seed: int = 0,
    init_params: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    integrate: str | Collection[str] | None = None,
) -> PointEstimate:
    """The posterior mode of a NumPyro model, checked, with standard errors from the curvature.

    `numpyro.param` sites are optimised too. Any outcome but "converged" comes with a warning.

    Args:
        method: "newton" (the default: BFGS from several starts, then Newton's method), "gd" or
            "sgd". All are held to the same test of convergence.
        jacobian: False for the mode in the model's own parameters, True for the mode in
            unconstrained space.
        init_params: Constrained values to start from, in place of the random starts.
        max_steps: A limit on the iterations. For "gd" and "sgd" each is a round of many steps.
        integrate: Sites to integrate out by Laplace's method. By default a hierarchy's effects,
            if the density of all sites has no mode. With () none are.

    >>> import numpyro, numpyro.distributions as dist
    >>> estimate = fit_map(lambda: numpyro.sample("x", dist.Gamma(3.0, 1.0)))
    >>> estimate.converged, round(float(estimate.params["x"]), 3)
    (True, 2.0)
    """
    options = {"model_kwargs": model_kwargs, "jacobian": jacobian}
    return _fit(model, model_args, options, integrate, method, seed, init_params, max_steps)


def fit_mle(
    model: Callable[..., Any],
    *model_args: Any,
    model_kwargs: Mapping[str, Any] | None = None,
    method: Algorithm | None = None,
    seed: int = 0,
    init_params: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    prior_factors: Collection[str] = (),
    integrate: str | Collection[str] | None = None,
) -> PointEstimate:
    """The maximum of a NumPyro model's likelihood, within the supports of its priors.

    The options are those of `fit_map`. A `numpyro.factor` counts as likelihood unless
    `prior_factors` names it.
    """
    options = {"model_kwargs": model_kwargs, "target": "likelihood", "prior_factors": prior_factors}
    return _fit(model, model_args, options, integrate, method, seed, init_params, max_steps)


def _fit(
    model: Any, arguments: Any, options: Mapping[str, Any], integrate: Any, *how: Any
) -> PointEstimate:
    density = partial(LogDensity, model, *arguments, include_params=True, **options)
    estimate = widening(lambda: best_estimate(density, integrate, *how))
    if not estimate.converged:
        warnings.warn(f"{estimate.kind}: {estimate.message}", LangevinWarning, stacklevel=3)
    elif estimate.kind == "MAP" and estimate.density and imputes(estimate.density):
        warnings.warn(
            "MAP: the entries that obs_mask hides are optimised too, and count as fitted exactly, "
            "so any scale comes out too small. Use handlers.mask, or sample the posterior.",
            LangevinWarning,
            stacklevel=3,
        )
    return estimate


def best_estimate(
    make_density: Callable[[], LogDensity],
    integrate: Any = None,
    method: Algorithm | None = None,
    seed: int = 0,
    init_params: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
) -> PointEstimate:
    """The optimum of all sites or, where there is none, that with the effects integrated out."""
    density = make_density()

    @cache
    def joint() -> PointEstimate:
        estimate = maximise(density, method, seed, init_params, max_steps, explores=True)
        if density.dtype == np.float32:
            _require_precision(density, estimate)
        return estimate

    effects = effects_of(density) if integrate is None else checked_effects(density, integrate)
    if not effects or (
        integrate is None and (method == "sgd" or spans_processes(density.function))
    ):
        return joint()
    if method == "sgd":
        raise InputError("An integral needs all the rows, so leave out integrate or method='sgd'.")
    # Differences of a determinant's gradient need the digits.
    with jax.enable_x64(True), warnings.catch_warnings(action="ignore", category=LangevinWarning):
        marginal = MarginalDensity(make_density(), effects)
    is_due = integrate is not None or marginal.lacks_a_joint_optimum()
    if not is_due and joint().outcome not in ("unbounded", "no optimum"):
        hint = f" {listed(effects)} can be integrated out instead, with integrate={list(effects)}."
        return replace(joint(), message=joint().message + hint * (joint().kind == "MAP"))
    try:
        with jax.enable_x64(True):
            return _marginal(marginal, method, seed, init_params, max_steps)
    except CannotIntegrate as error:
        if integrate is not None:
            raise
        return replace(joint(), message=f"{joint().message} {error}")


def _marginal(
    density: MarginalDensity, method: Any, seed: int, start: Any, max_steps: int | None
) -> PointEstimate:
    """The top's estimate, with the effects at their mode, and a check of the integral."""
    names, sites = listed(density.effects), density.whole.sites
    if isinstance(start, Mapping):
        derived = set(sites.reported) - set(density.sites.latent)
        start = {name: x for name, x in start.items() if name not in derived} or None
    modeless = CannotIntegrate(
        f"{names} cannot be integrated out: no smooth mode was found given the other sites, as "
        "under a Laplace prior. Sample the posterior."
    )
    try:
        top = maximise(density, method, seed, start, max_steps)
    except NoStart as error:
        raise modeless from error
    # The search takes the end of that mode for the end of the density.
    if top.outcome in ("boundary", "not smooth") and not density.is_finite_around(top.position):
        raise modeless
    gaussian = density.gaussian(top.position, top.covariance_factor)
    with np.errstate(all="ignore"):
        params, errors = gaussian.mode_and_errors()
        outcome, finding = _checked(gaussian, top)
    if top.covariance_factor is None:
        errors = {name: np.full(x.shape, np.nan) for name, x in errors.items()}
    return replace(
        top,
        params=params | top.params,
        standard_errors=errors | top.standard_errors,
        outcome=outcome,
        message=f"{top.message} Laplace's method integrated {names} out, {finding}.",
        deterministic=sites.deterministic,
        integrated=density.effects,
    )


def _checked(gaussian: Gaussian, top: PointEstimate) -> tuple[str, str]:
    if abs(gaussian.correction(8)) < _EXACT:
        return top.outcome, "which is exact here"
    if top.covariance_factor is None:
        return top.outcome, "which is checked only at a regular optimum"
    shifts = abs(gaussian.shifts())
    name = gaussian.density.layout.name_at(int(shifts.argmax()))
    moved = f"a finer integral would move {name} by about {shifts.max():.2f} standard errors"
    if shifts.max() <= INTEGRAL_LIMIT:
        return top.outcome, f"and {moved}"
    return "inexact", f"but {moved}, as when groups hold few events. Sample the posterior"


def _require_precision(density: LogDensity, estimate: PointEstimate) -> None:
    if estimate.outcome == "out of precision":
        raise NeedsFloat64
    noise, factor = Randomness(0).normal((8, density.dimension)), estimate.covariance_factor
    moves = 0.01 * noise if factor is None else noise @ factor.T
    energy = as_objective(density).function

    def evaluate(function: Any, positions: np.ndarray) -> Any:
        terms = replace(density.terms, data=function.data)
        return Oracle(energy._replace(terms=terms), density)(positions)

    with np.errstate(all="ignore"):
        require_data_held(density, estimate.position + moves, evaluate)


def maximise(
    subject: LogDensity | Objective,
    method: Algorithm | None = None,
    seed: int = 0,
    init_params: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    batch_size: int = 1,
    *,
    explores: bool = False,
) -> PointEstimate:
    """The checked optimum of `subject`, without a warning. `batch_size` is the `Oracle`'s.

    A model that may have several optima `explores` its whole prior, unless it is given a start.
    """
    method = "newton" if method is None else method
    if method not in ("newton", "gd", "sgd"):
        raise InputError(f"method={method!r} is unknown. Use 'newton', 'gd' or 'sgd'.")
    limit = np.inf if max_steps is None else require_count("max_steps", max_steps)
    objective, randomness = as_objective(subject), Randomness(require_count("seed", seed, 0))
    density = objective.density
    if spans_processes(density.function):
        start = jax.tree.map(lambda x: np.asarray(x).tolist(), init_params)
        options = objective.kind, density.jacobian, method, start, max_steps
        require_same({f"seed (here {seed})": seed, "options for the fit": options})
    oracle = Oracle(objective.function, density, batch_size)
    # The search probes far outside the bulk, where overflow is an answer and not a fault.
    with np.errstate(all="ignore"):
        advance = _advance(method, objective, seed)
        starts = _starts(oracle, randomness, init_params)
        values, gradients = oracle(starts)
        if method == "newton":
            budget = int(min(limit, 1000 + 10 * density.dimension))
            search = minimize(oracle, starts, tolerance=1e-7, max_iterations=budget, patience=50)
            starts, values, limit = search.position, search.energy, limit - search.iterations
        point = oracle.at(starts[values.argmin()])
        elsewhere = oracle.at(point.position + uneven(np.full(density.dimension, 0.1)))
        used = np.count_nonzero([*gradients, point.gradient, elsewhere.gradient], axis=0) > 0
        steps = _MOST_STEPS if max_steps is None else int(limit)

        def conclude(point: Iterate, among: np.ndarray) -> SearchEnd:
            return Examiner(oracle, objective.kind.upper(), among, advance, steps).conclude(point)

        end = conclude(point, used)
        if explores and init_params is None:
            end = lowest_optimum(oracle, end, partial(conclude, among=used), randomness.stream(2))
        end, stepped = across_jumps(oracle, end, used, conclude)
        return _estimate(objective, oracle, method, end, used | stepped)


def _advance(method: Algorithm, objective: Objective, seed: int) -> Advance:
    if method == "sgd":
        return StochasticRound(objective, seed)
    return gradient_round if method == "gd" else newton_step


def _starts(oracle: Oracle, randomness: Randomness, init_params: Any) -> np.ndarray:
    density = oracle.density
    starts = random_starts(randomness.stream(0), density.dimension)[
        : _STARTS_ON_LARGE_DATA if oracle.large else _STARTS
    ]
    # On raw covariates only tiny coefficients keep a link function from saturating.
    starts[0] = starting_position(density, init_params, 1e-6 * starts[0])
    if init_params is not None:
        starts, usable = starts[:1], np.isfinite(oracle(starts[:1])[0])
    else:
        starts, usable = finite_starts(oracle, starts, randomness.stream(1))
    if not usable.any():
        cause = density.explain_not_finite(starts[0] * (init_params is not None))
        raise NoStart(f"There is no point to start from. {cause}")
    return starts[usable]


def _estimate(
    objective: Objective, oracle: Oracle, method: str, end: SearchEnd, used: np.ndarray
) -> PointEstimate:
    point, axes, density = end.point, end.axes, objective.density
    params, message = oracle.sites(point.position), end.message
    errors = {site: np.full(value.shape, np.nan) for site, value in params.items()}
    complete = axes.basis.shape[1] == end.free.sum()
    if end.outcome in _WITH_STANDARD_ERRORS and complete:
        held = oracle.site_slopes(point.position, uneven(used & ~end.free))
        for site, error in standard_errors(oracle, point, axes, end.steady).items():
            errors[site] = np.where((error == 0) & (held[site] != 0), np.nan, error)
    elif not complete:
        message += f" Standard errors are not computed for {density.dimension:,} parameters."
    if not used.all():
        for site, slope in oracle.site_slopes(point.position, uneven(~used)).items():
            params[site] = np.where(slope == 0, params[site], np.nan)
            errors[site] = np.where(slope == 0, errors[site], np.inf)

    # These vary with a discrete site, which has a distribution here and no estimate.
    for site in density._drawn_sites():
        del params[site], errors[site]

    history = pd.DataFrame(
        oracle.lows, columns=["gradient_evaluations", "objective", "gradient_norm"]
    )
    history.insert(1, "example_gradients", history["gradient_evaluations"] * objective.num_rows)
    regular = end.outcome == "converged" and complete and end.free.all()
    return PointEstimate(
        params=params,
        standard_errors=errors,
        outcome=end.outcome,
        message=message,
        log_density=-point.value,
        history=history,
        kind=objective.kind.upper(),
        method=method,
        deterministic=tuple(site for site in density.sites.deterministic if site in params),
        position=point.position,
        covariance_factor=axes.basis if regular else None,
        density=density,
    )
