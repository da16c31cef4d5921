"""A small adapter for where the host cannot tune: under a trace, and in a Gibbs block.

It reads one chain's draws as they come. After each it sets the step by the chances of the accept
test, and at the end of each window it refines the preconditioner as the host does.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl.density.staging import Array, Randomness, as_device_dtypes, select, when
from langevin_ppl.samplers.adaptation.step_size import acceptance_factor, friction_for
from langevin_ppl.samplers.adaptation.windows import StepTotals, Window
from langevin_ppl.samplers.steps import Chain, Dense, Dynamics, Point, Tuning
from langevin_ppl.samplers.steps.integrators import unevaluated
from langevin_ppl.samplers.steps.preconditioner import Preconditioner, fisher_scales
from langevin_ppl.samplers.steps.transitions import is_finite, unpack

# Where windows end, as shares of warm-up. A window widens a scale about fivefold at most, so the
# first are many and short. What is left after the last sets the step.
_WINDOW_ENDS = 0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.15, 0.18, 0.22, 0.28, 0.36, 0.5, 0.75
_FEWEST_DRAWS, _SHORTEST = 4, 1e-12
_TRACED_STEPS, _FALLING_STEPS, _WINDOW_ROWS = 4000, 480, 128
_FULL_FRICTION, _STEPS_PER_ROW = 1e30, 4


class Adapter(NamedTuple):
    """Sums over a window of the whitened moves from `origin`, and of the whitened gradients.

    `sums` and `products` hold those two on their first axis. With a diagonal preconditioner,
    `whitener` and each of the `products` are diagonals too.
    """

    whitener: Array
    origin: Array
    count: Array
    effective: Array
    sums: Array
    products: Array

    @classmethod
    def start(cls, tuning: Tuning, position: Array) -> "Adapter":
        metric = tuning.preconditioner
        whitener = jnp.linalg.inv(metric.factor) if isinstance(metric, Dense) else 1 / metric.scale
        sums, products = jnp.zeros((2, len(position))), jnp.zeros((2, *whitener.shape))
        return as_device_dtypes(cls(whitener, position, 0.0, 0.0, sums, products))


class Aim(NamedTuple):
    """The rate of acceptance for each length, the longest step, and what else may be tuned."""

    acceptance: Callable[[Array], Array]
    longest: float
    adapt_preconditioner: bool
    adapt_friction: bool = False


def adapted(
    adapter: Adapter,
    tuning: Tuning,
    point: Point,
    totals: StepTotals,
    aim: Aim,
    index: Array,
    count: Array,
) -> tuple[Adapter, Tuning]:
    """After draw `index` of `count`, which ended at `point` by steps with these `totals`."""
    rounding = jnp.finfo(point.energy.dtype).eps * abs(point.energy)
    factor = acceptance_factor(totals, aim.acceptance(tuning.length), rounding)
    # Robbins and Monro's falling gain, which starts afresh with each preconditioner.
    gain = jnp.minimum(3 / (adapter.count + 1), 1)
    adapter = _with_draw(adapter, tuning, point, jnp.minimum(totals.steps * tuning.length / 2, 1))
    tuning = tuning.with_length(jnp.clip(tuning.length * factor**gain, _SHORTEST, aim.longest))
    if aim.adapt_friction:
        tuning = tuning._replace(friction=friction_for(tuning.length))
    if not aim.adapt_preconditioner:
        return adapter, tuning

    def refine(state: tuple[Adapter, Tuning]) -> tuple[Adapter, Tuning]:
        refined = _refined(*state)
        return Adapter.start(refined, point.position), refined

    ends = (index + 1 == jnp.round(np.array(_WINDOW_ENDS) * count)).any()
    return when(ends & (adapter.count >= _FEWEST_DRAWS), refine, (adapter, tuning))


def warm_up_in_trace(
    dynamics: Dynamics, chain: Chain, tuning: Tuning, aim: Aim, randomness: Randomness
) -> tuple[Chain, Tuning, Window]:
    """Tune one chain in one compiled loop.

    Unless the test is on already, the chain first falls without it, under full friction. The
    window is that of the last steps.
    """

    def go(index: Array, state: tuple[Chain, Adapter, Tuning, Window]) -> Any:
        chain, adapter, tuning, window = state
        falling, stream = (index < _FALLING_STEPS) & ~tuning.adjusted, randomness.stream(index)
        noise = dynamics.noise(stream, chain.point.position.shape)
        # A start with no density is given up for another.
        lost = ~is_finite(chain.point)
        position = jnp.where(lost & (index > 0), noise.normal, chain.point.position)
        point = select(lost, unevaluated(chain.point._replace(position=position)), chain.point)
        now = tuning._replace(
            step_size=jnp.where(lost, 0, tuning.step_size),
            friction=jnp.where(falling, _FULL_FRICTION, tuning.friction),
            error_limit=jnp.where(falling, 6.0, 1.0) * tuning.error_limit,
            adjusted=~falling,
        )
        chain = dynamics.step(Chain(point, chain.info), now, noise)
        # A tight tolerance must not clip the errors that it is compared with.
        totals = StepTotals.of(unpack(chain.info), now._replace(error_limit=now.error_limit + 1))
        window = _with_step(window, chain.point, totals, index)
        totals = totals._replace(
            acceptance=jnp.where(falling, 1 - totals.refused, totals.acceptance)
        )
        tuned = adapted(adapter, tuning, chain.point, totals, aim, index, _TRACED_STEPS)
        waiting = adapter._replace(origin=position), tuning
        return chain, *select(lost, waiting, tuned), window

    start = chain.point.position
    rows = np.zeros((_WINDOW_ROWS, 1, len(start)))
    first = (
        chain,
        Adapter.start(tuning, start),
        tuning,
        Window(rows, rows, rows[..., 0], StepTotals()),
    )
    chain, _, tuning, window = jax.lax.fori_loop(0, _TRACED_STEPS, go, as_device_dtypes(first))
    return chain, tuning._replace(adjusted=True), window


def _with_step(window: Window, point: Point, totals: StepTotals, index: Array) -> Window:
    row = (index - _TRACED_STEPS) // _STEPS_PER_ROW + _WINDOW_ROWS
    pairs: Any = zip(window[:3], (point.position, point.gradient, point.energy), strict=True)
    position, gradient, energy = (rows.at[row.clip(0), 0].set(x) for rows, x in pairs)
    totals = select(row < 0, window.totals, window.totals.plus(totals))
    return Window(position, gradient, energy, totals)


def _with_draw(adapter: Adapter, tuning: Tuning, point: Point, worth: Array) -> Adapter:
    move, is_dense = point.position - adapter.origin, adapter.whitener.ndim == 2
    metric = tuning.preconditioner
    if is_dense:
        rows = jnp.stack([adapter.whitener @ move, metric.pull_back(point.gradient)])
    else:
        rows = jnp.stack([adapter.whitener * move, point.gradient / adapter.whitener])
    products = rows[:, :, None] * rows[:, None] if is_dense else rows**2
    return adapter._replace(
        count=adapter.count + 1,
        effective=adapter.effective + worth,
        sums=adapter.sums + rows,
        products=adapter.products + products,
    )


def _refined(adapter: Adapter, tuning: Tuning) -> Tuning:
    metric, means = tuning.preconditioner, adapter.sums / adapter.count
    refined: Preconditioner
    if isinstance(metric, Dense):
        covariances = adapter.products / adapter.count - means[:, :, None] * means[:, None]
        # The diagonal needs few draws, so it is taken in full and the rest with caution.
        scale = _diagonal(jnp.diagonal(covariances, axis1=1, axis2=2))
        scaled = covariances * jnp.stack([1 / jnp.outer(scale, scale), jnp.outer(scale, scale)])
        scales, axes = fisher_scales(scaled[0], scaled[1], adapter.effective)
        refined = Dense((metric.factor * scale) @ (axes * scales) @ axes.T)
    else:
        variances = adapter.products / adapter.count - means**2
        refined = metric.with_scale(metric.scale * _diagonal(variances))
    usable = jnp.isfinite(jax.tree.leaves(refined)[0]).all()
    return tuning._replace(preconditioner=select(usable, refined, metric))


def _diagonal(variances: Array) -> Array:
    """(var x / var g)^¼, or the draws' own spread where the gradient is constant."""
    of_draws, of_gradients = variances
    scale = jnp.sqrt(jnp.where(of_gradients > 0, jnp.sqrt(of_draws / of_gradients), of_draws))
    return jnp.where(scale > 0, scale, 1).clip(0.01, 100)
