"""Update discrete sites one entry at a time, given all the others.

NumPyro's `DiscreteGibbs` takes the states to be 0, 1, ..., K − 1, so it cannot move a count and
would get a range that begins elsewhere wrong.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from numpyro.distributions import constraints
from numpyro.infer.util import compute_log_probs

from langevin_ppl.density.replay import Site
from langevin_ppl.density.staging import select
from langevin_ppl.errors import InputError

Values = Mapping[str, jax.Array]
_REACH_IN_SDS, _USUAL_REACH, _LONGEST_REACH = 4, 1000.0, 1e6
# A few entries cost little beside the continuous block, so each gets several tries.
_TRIES, _MOST_ROUNDS = 64, 8


class _Scored(NamedTuple):
    """Flat states, every term of the log density, and the range of each state.

    `width` is 0 where it has no end. No range depends on its own state, so steps are symmetric.
    """

    states: jax.Array
    terms: jax.Array
    inside: jax.Array
    low: jax.Array
    width: jax.Array
    reach: jax.Array

    @property
    def faults(self) -> jax.Array:
        return (~jnp.isfinite(self.terms)).sum() + (~self.inside).sum()


def sweep(
    model: Callable[[], Any], key: jax.Array, states: Values, others: Values, blind: Any = False
) -> tuple[Values, jax.Array]:
    """The new states, and how many terms of the density are not finite at them.

    Barker's test makes this the exact Gibbs update of a binary state. From a state with no
    density, a step that mends a term is always taken. A `blind` sweep gives each entry one step,
    which it takes whatever its odds.
    """
    flat, unravel = ravel_pytree(dict(states))

    def score(flat: jax.Array) -> _Scored:
        values = {**others, **unravel(flat)}
        log_probs, trace = compute_log_probs(model, (), {}, values, sum_log_prob=False)
        ranges = zip(*(_range_of(trace[name]) for name in sorted(states)), strict=True)
        return _Scored(flat, ravel_pytree(log_probs)[0], *map(jnp.concatenate, ranges))

    def update(old: _Scored, turn: tuple[jax.Array, jax.Array]) -> tuple[_Scored, None]:
        index, (size, side, chance) = turn
        at = index % flat.size
        step = jnp.floor((old.reach[at] + 1) ** size).astype(int) * jnp.where(side < 0.5, 1, -1)
        low, count, moved = old.low[at], old.width[at], old.states[at] + step
        moved = jnp.where(count > 0, low + (moved - low) % jnp.maximum(count, 1), moved)
        new = score(old.states.at[at].set(moved.astype(flat.dtype)))
        gain = jnp.nan_to_num(new.terms - old.terms, nan=0, posinf=0, neginf=0).sum()
        wanted = jnp.where(blind, index < flat.size, chance < jax.nn.sigmoid(gain))
        taken = jnp.where(new.faults == old.faults, wanted, new.faults < old.faults)
        return select(taken & new.inside[at], new, old), None

    order = jnp.arange(flat.size * min(max(_TRIES // flat.size, 1), _MOST_ROUNDS))
    last = jax.lax.scan(update, score(flat), (order, jax.random.uniform(key, (order.size, 3))))[0]
    return unravel(last.states), last.faults


def _range_of(site: Site) -> list[jax.Array]:
    value, support = site["value"], site["fn"].support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if support.event_dim:
        raise InputError(
            f"The entries of the latent site {site['name']!r} have a fixed total, so none can "
            "change alone. Write it as a Categorical for each unit, or as Binomials in turn."
        )
    reach: Any = 1.0
    low, count = 0, 2
    if hasattr(support, "upper_bound"):
        low, count = support.lower_bound, support.upper_bound - support.lower_bound + 1
        reach = count - 1.0
    elif hasattr(support, "lower_bound"):
        count, reach = 0, _USUAL_REACH
        with suppress(NotImplementedError):
            reach = jnp.nan_to_num(_REACH_IN_SDS * jnp.sqrt(site["fn"].variance), nan=reach)
    whole = (jnp.asarray(x).astype(int) for x in (low, count))
    parts = support(value), *whole, jnp.clip(reach, 1, _LONGEST_REACH)
    return [jnp.broadcast_to(part, value.shape).ravel() for part in parts]
