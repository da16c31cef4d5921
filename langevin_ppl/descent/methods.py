"""The arguments of the two descents, and the warnings that they end with."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from langevin_ppl.descent.problems import pose
from langevin_ppl.errors import InputError, LangevinWarning, optional_count, require_positive
from langevin_ppl.optimize.fit import maximise
from langevin_ppl.optimize.objective import Objective
from langevin_ppl.optimize.textbook.descent import Descent
from langevin_ppl.optimize.textbook.run import DescentRun
from langevin_ppl.optimize.textbook.spectrum import Curvature, Geometry
from langevin_ppl.optimize.textbook.stochastic import Plan, StochasticDescent


def gradient_descent(
    density: Any,
    *model_args: Any,
    initial: Any = None,
    step_size: float | Callable[[int], float] | None = None,
    num_steps: int | None = None,
    tolerance: float | None = None,
    whiten: bool = False,
    curvature: Curvature | None = None,
    measure_gap: bool = True,
    keep_path: bool = False,
    **options: Any,
) -> DescentRun:
    """Minimise F, which is minus a log density or an `Objective`, by w' = w − η ∇F(w).

    Args:
        density: A NumPyro model, followed by its arguments; a formula, followed by a table; or a
            `LogDensity` or `Objective`, which `initial` may follow.
        initial: Values of sites or terms, or a flat vector; also spelt `init_params`. The default
            is 0, or a `numpyro.param`'s value.
        step_size: η, or a function from the step's number to η. The default is 1/L where L is
            global, and else backtracking.
        num_steps: The most steps to take; 100,000 by default.
        tolerance: Stop when ‖∇F‖²/2μ certifies a gap F − min F below this. The default is the
            square root of the machine's precision, in nats. With 0, all `num_steps` are taken.
        whiten: Work in the coordinates in which the Hessian at the start is the identity.
        curvature: L and μ in those coordinates, if you know them already.
        measure_gap: Find min F by Newton's method afterwards, to fill the history's `gap`.
        keep_path: Keep every iterate.
        options: `mle=True` leaves out the prior. A model also takes `model_kwargs`, `jacobian`
            and `prior_factors`, as in `fit_map` and `fit_mle`. A formula takes `family`, `link`,
            `priors`, `weights`, `missing` and `read_options`, as in `regress`.

    >>> import numpyro, numpyro.distributions as dist
    >>> run = gradient_descent(lambda loc: numpyro.sample("x", dist.Normal(loc, 2.0)), 3.0)
    >>> run.converged, len(run.history) - 1, round(float(run.params["x"]), 4)
    (True, 1, 3.0)
    """
    limit = optional_count("num_steps", num_steps)
    only_counted_steps = tolerance == 0 or (tolerance is None and limit is not None)
    if tolerance is not None and tolerance != 0:
        tolerance = require_positive("tolerance", tolerance)
    objective, initial = pose(density, model_args, initial, options)
    geometry = Geometry(objective, initial, whiten)
    descent = Descent(geometry, geometry.measure(curvature), step_size, tolerance, keep_path)
    run = descent.result(descent.run(limit), measure_gap)
    return _reported(run, objective, measure_gap, only_counted_steps)


def stochastic_gradient_descent(
    density: Any,
    *model_args: Any,
    initial: Any = None,
    batch_size: int | None = None,
    step_size: float | Callable[[int], float] | Literal["decay"] | None = None,
    num_steps: int | None = None,
    tolerance: float | None = None,
    average: bool | None = None,
    optimizer: Any = None,
    plate: str | None = None,
    seed: int = 0,
    whiten: bool = False,
    curvature: Curvature | None = None,
    measure_gap: bool = True,
    num_records: int = 30,
    keep_path: bool = False,
    epochs: float | None = None,
    **options: Any,
) -> DescentRun:
    """Minimise F by w' = w − η g, where g is an unbiased gradient from uniformly drawn rows.

    The arguments that `gradient_descent` has too mean the same here.

    Args:
        batch_size: Rows a step, from 1 up. The default is 32, or without a `tolerance` a
            thousandth of the rows if that is more.
        step_size: η, a function from the step's number to η, or "decay" for 2 / μ(t + t₀). By
            default η starts as large as the batches can bear, and falls as 1/√t. With a
            `tolerance` and no `epochs`, it is the theory's min(με / Lσ², 1/L).
        num_steps: The steps to take. By default at most 100 epochs or 10,000 steps, whichever is
            more; with a `tolerance`, those that theory asks for, up to a million.
        epochs: The length in another unit: each epoch draws as many rows as the data have.
        tolerance: The gap ε to aim for. The default is 0.1 nats and 0.02 more for each parameter;
            for a mean loss, a thousandth of ‖∇F‖²/2L at the start.
        average: Report the mean of the iterates, weighted by their step numbers. By default only
            the 1/√t steps are averaged.
        optimizer: An Optax optimiser, to take the steps in place of `step_size`.
        plate: The name of the data plate, if it is not the largest around an observed site.
        num_records: The rows of `history`. Each reads all the data once, and is not counted.
    """
    if epochs is not None and num_steps is not None:
        raise InputError("epochs and num_steps both give the length of the run. Give only one.")
    plan = Plan(
        step_size,
        optimizer,
        average,
        batch_size,
        optional_count("num_steps", num_steps),
        None if epochs is None else require_positive("epochs", epochs),
        None if tolerance is None else require_positive("tolerance", tolerance),
        num_records,
    )
    objective, initial = pose(density, model_args, initial, options)
    geometry = Geometry(objective, initial, whiten)
    descent = StochasticDescent(geometry, curvature, plan, plate, seed)
    descent.run()
    run = descent.result(measure_gap, keep_path)
    return _reported(run, objective, measure_gap, tolerance is None and plan.has_length)


def _reported(
    run: DescentRun, objective: Objective, measure_gap: bool, only_counted_steps: bool
) -> DescentRun:
    """A user who gave a number of steps and no tolerance is not told that they were too few."""
    if measure_gap and objective.kind == "mle" and not objective.l2:
        # F can come as near as we like to its infimum, while the estimate means nothing.
        estimate = maximise(objective)
        if run.outcome != "diverged" and estimate.outcome in ("no optimum", "not identified"):
            run = replace(run, outcome=estimate.outcome, message=estimate.message)
    expected = only_counted_steps and run.outcome in ("out of steps", "out of precision")
    if not (run.converged or expected):
        warnings.warn(run.message, LangevinWarning, stacklevel=3)
    return run
