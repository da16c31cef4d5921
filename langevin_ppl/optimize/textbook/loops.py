"""The compiled loops of gradient descent and SGD, a block of steps at a time.

With a `factor` A the loops work in whitened coordinates: w' = w − η A Aᵀ ∇F(w).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from langevin_ppl.density.log_density import differentiate


def _forward(factor: jax.Array | None, vector: jax.Array) -> jax.Array:
    return vector if factor is None else jnp.dot(factor, vector, precision="highest")


def _back(factor: jax.Array | None, gradient: jax.Array) -> jax.Array:
    return gradient if factor is None else jnp.dot(gradient, factor, precision="highest")


class Limits(NamedTuple):
    """When a block of gradient descent ends, and whether it backtracks."""

    steps: Any
    gradient_norm: Any
    value: Any
    backtrack: Any


class Block(NamedTuple):
    """Gradient descent after `steps` steps. A row of `log` is F, ‖∇F‖, η and the gradients used."""

    position: Any
    value: Any
    gradient: Any
    steps: Any
    trial_size: Any
    evaluations: Any
    stuck: Any
    blown_up: Any
    log: Any
    path: Any


@partial(jax.jit, static_argnames="keep_path")
def descend(
    function: Any,
    factor: jax.Array | None,
    start: tuple[jax.Array, jax.Array, jax.Array],
    step_sizes: jax.Array,
    limits: Limits,
    keep_path: bool = False,
) -> Block:
    """w' = w − η ∇F(w). Backtracking begins at `step_sizes[0]`, and halves η until F falls by
    η‖∇F‖²/2, which any η ≤ 1/L achieves."""

    def go_on(now: Block) -> jax.Array:
        steep = jnp.linalg.norm(_back(factor, now.gradient)) > limits.gradient_norm
        return (now.steps < limits.steps) & steep & ~now.stuck & ~now.blown_up

    def attempt(now: Block) -> Block:
        size = jnp.where(limits.backtrack, now.trial_size, step_sizes[now.steps])
        slope = _back(factor, now.gradient)
        position = now.position - size * _forward(factor, slope)
        value, gradient = differentiate(function, position)
        new_slope = _back(factor, gradient)
        sound = (abs(value) < jnp.inf) & (value < limits.value) & jnp.isfinite(gradient).all()
        # Where rounding hides the fall in F, a slope that has not turned shows the same.
        hidden = abs(now.value - value) < 16 * jnp.finfo(value.dtype).eps * abs(value)
        falls = jnp.where(
            hidden, new_slope @ slope >= 0, now.value - value >= size * (slope @ slope) / 2
        )
        accepted = sound & (falls | ~limits.backtrack)
        entry = jnp.stack([value, jnp.linalg.norm(new_slope), size, now.evaluations + 1])
        return Block(
            position=jnp.where(accepted, position, now.position),
            value=jnp.where(accepted, value, now.value),
            gradient=jnp.where(accepted, gradient, now.gradient),
            steps=now.steps + accepted,
            trial_size=size * jnp.where(accepted, 1.1, 0.5),
            evaluations=now.evaluations + 1,
            stuck=(position == now.position).all() & ((size > 0) | limits.backtrack),
            blown_up=~sound & (~limits.backtrack | (size == 0)),
            log=now.log.at[now.steps].set(entry),
            path=now.path.at[now.steps].set(position) if keep_path else None,
        )

    zero, no = jnp.zeros((), jnp.int32), jnp.array(False)
    log = jnp.zeros((len(step_sizes), 4), start[0].dtype)
    path = jnp.zeros((len(step_sizes), len(start[0])), start[0].dtype) if keep_path else None
    first = Block(*start, zero, step_sizes[0], zero, no, no, log, path)
    return jax.lax.while_loop(go_on, attempt, first)


class Batches(NamedTuple):
    """For each step of a block of SGD: its rows, its step size, and its weight in the average."""

    rows: Any
    step_sizes: Any
    weights: Any
    count: Any


@partial(jax.jit, static_argnames="optimizer")
def descend_by_batches(
    function: Any,
    select: Any,
    factor: jax.Array | None,
    start: jax.Array,
    batches: Batches,
    state: Any = None,
    anchor_gradient: jax.Array | None = None,
    optimizer: Any = None,
) -> tuple[jax.Array, Any, jax.Array]:
    """w' = w − η g(w; rows). Returns w, the optimiser's state and Σ weight · (w − start).

    With the full gradient at the start as `anchor_gradient`, g is corrected by its own error
    there (SVRG), so that its noise vanishes as the start nears the optimum.
    """

    fetched = jax.vmap(select)(batches.rows)

    def step(index: jax.Array, carry: Any) -> Any:
        position, state, total = carry
        batch = [array[index] for array in fetched]
        value, gradient = differentiate(function, position, batch)
        if anchor_gradient is not None:
            gradient += anchor_gradient - differentiate(function, start, batch)[1]
        slope = _back(factor, gradient)
        if optimizer is None:
            move = -batches.step_sizes[index] * slope
        else:
            params = position if factor is None else None
            extras = {"value": value, "grad": slope, "value_fn": lambda w: function(w, batch)}
            move, state = optimizer.update(slope, state, params, **extras)
        position += _forward(factor, move).astype(position.dtype)
        return position, state, total + batches.weights[index] * (position - start)

    return jax.lax.fori_loop(0, batches.count, step, (start, state, jnp.zeros_like(start)))


@jax.jit
def batch_gradients(function: Any, select: Any, position: jax.Array, rows: jax.Array) -> jax.Array:
    """The stochastic gradient for each batch in `rows`."""
    return jax.lax.map(lambda x: differentiate(function, position, select(x))[1], rows)
