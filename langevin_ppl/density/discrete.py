"""Draw the discrete sites that were summed out, given the continuous ones and the data.

Add a tilt t[k] to the log probability of each state k of a site. The gradient of the summed log
density in t is then the site's posterior marginal. So sites are drawn in turn, each from its
marginal, and held at the draw by a steep tilt. Outer plates go first, which leaves the elements
of a site independent. A chain in `scan` is cut in halves, so T steps take log₂ T turns.
"""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.primitives import Messenger

from langevin_ppl._compat.jaxprs import used_arguments
from langevin_ppl._compat.numpyro_internals import (
    axis_positions,
    enumerated_log_density,
    plain_name,
    was_scanned,
)
from langevin_ppl.density.inspection import Sites
from langevin_ppl.density.replay import Site, at_values, in_data_order, is_reversed

Model = Callable[[], Any]
# e⁻⁴⁰ is never drawn, and is still far above the smallest float32.
_HELD = 40.0
FAILED = -1


class _Discrete(NamedTuple):
    shape: tuple[int, ...]
    num_states: int
    plates: frozenset[str]
    scanned: bool
    backwards: bool


def _plain_trace(model: Model, states: Mapping[str, Any]) -> dict[str, Site]:
    return handlers.trace(
        handlers.seed(in_data_order(model, lambda site: states.get(site["name"])), 0)
    ).get_trace()


def _describe(model: Model, names: Collection[str]) -> dict[str, _Discrete]:
    found = {}

    def run() -> None:
        for name, site in _plain_trace(model, {}).items():
            if name in names:
                count = len(site["fn"].enumerate_support(expand=False))
                plates = frozenset(frame.name for frame in site["cond_indep_stack"])
                scan = was_scanned(site), is_reversed(site)
                found[name] = _Discrete(jnp.shape(site["value"]), count, plates, *scan)

    jax.eval_shape(run)
    return found


class Rescored:
    """As much of a distribution as the sum over discrete sites reads, with `log_prob` changed."""

    def __init__(self, base: Any, change: Callable[[jax.Array], jax.Array]) -> None:
        self._base, self._change = base, change

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)

    def log_prob(self, *arguments: Any) -> jax.Array:
        return self._change(self._base.log_prob(*arguments))


def _tilted(site: Site, tilt: jax.Array, log_prob: jax.Array) -> jax.Array:
    state_axis, time_axis = axis_positions(site)
    if state_axis is None:
        return log_prob
    # From the left, the axes are the steps, the states and the plates.
    steps, *plates, states = tilt.shape
    shape = [1] * (jnp.ndim(log_prob) - len(plates)) + plates
    shape[state_axis] = states
    if time_axis is not None:
        shape[time_axis] = steps
    return log_prob + jnp.moveaxis(tilt, -1, 1).reshape(shape)


class _Tilted(Messenger):
    """Add `tilts`, each `[step, *plates, state]`, and note how many steps `scan` runs apart."""

    def __init__(self, model: Model, tilts: Mapping[str, jax.Array], apart: dict[str, int]) -> None:
        super().__init__(model)
        self.tilts, self.apart = tilts, apart

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] != "sample":
            return
        name, before = plain_name(msg["name"])
        if name in self.tilts:
            apart = self.apart[name] = max(self.apart.get(name, 0), before)
            steps = slice(apart - before, apart - before + 1) if before else slice(apart, None)
            msg["fn"] = Rescored(msg["fn"], partial(_tilted, msg, self.tilts[name][steps]))


def _halving_order(length: int, history: int) -> np.ndarray:
    """A turn for each step of a chain, such that held steps lie between any two of one turn."""
    block, within = np.divmod(np.arange(length), history)
    return within - history * ((block + 1) & -(block + 1))


def _turns(sites: Mapping[str, _Discrete], apart: Mapping[str, int]) -> dict[str, np.ndarray]:
    """When each site is drawn, step by step, counted from 0."""
    history = (max(apart.values(), default=0) + 2) // 2
    groups: dict[Any, int] = {}
    keys = {}
    for number, (name, site) in enumerate(sites.items()):
        length = site.shape[0] if site.scanned else 1
        group = groups.setdefault((site.plates, site.scanned, length), len(groups))
        first = len(site.plates), site.scanned, group
        keys[name] = [(*first, turn, number) for turn in _halving_order(length, history).tolist()]
    order = {key: i for i, key in enumerate(sorted({key for x in keys.values() for key in x}))}
    return {name: np.array([order[key] for key in each]) for name, each in keys.items()}


def draw_states(
    model: Model, fix: Callable[[Model], Model], sites: Sites, key: jax.Array
) -> dict[str, jax.Array]:
    """One joint draw of the summed-out sites. `fix` gives a model its continuous values.

    A state is `FAILED` where its probabilities are not finite.
    """
    found, apart = _describe(fix(model), sites.summed_out), dict[str, int]()

    def total(tilts: Mapping[str, jax.Array]) -> jax.Array:
        def prepare(enumerated: Model) -> Model:
            return _Tilted(fix(enumerated), tilts, apart)

        assert sites.enumeration_dim is not None
        return enumerated_log_density(model, sites.enumeration_dim, prepare)[0]

    shapes = {k: (1,) * (not x.scanned) + (*x.shape, x.num_states) for k, x in found.items()}
    level = {name: jnp.zeros(shape) for name, shape in shapes.items()}
    marginals = jax.jit(jax.grad(total))
    jax.eval_shape(marginals, level)
    turns = _turns(found, apart)
    ends = np.cumsum([*map(math.prod, shapes.values())])
    noises = dict(
        zip(shapes, jnp.split(jax.random.gumbel(key, [ends[-1]]), ends[:-1]), strict=True)
    )

    def take_turn(turn: jax.Array, tilts: dict[str, jax.Array]) -> dict[str, jax.Array]:
        updated = {}
        for name, chances in marginals(tilts).items():
            scores = jnp.log(chances.clip(0)) + noises[name].reshape(chances.shape)
            held = _HELD * (jax.nn.one_hot(scores.argmax(-1), chances.shape[-1]) - 1)
            due = (turns[name] == turn).reshape(-1, *[1] * (chances.ndim - 1))
            updated[name] = jnp.where(due, held + 0 * chances, tilts[name])
        return updated

    tilts = jax.lax.fori_loop(0, max(x.max() for x in turns.values()) + 1, take_turn, level)
    states = {
        name: jnp.where(jnp.isnan(x).any(-1), FAILED, x.argmax(-1)).reshape(found[name].shape)
        for name, x in tilts.items()
    }
    return {name: x[::-1] if found[name].backwards else x for name, x in states.items()}


def _first_states(model: Model, sites: Sites) -> dict[str, jax.Array]:
    return {k: jnp.zeros(x.shape, int) for k, x in _describe(model, sites.summed_out).items()}


def varying_with_states(model: Model, sites: Sites) -> list[str]:
    """The deterministic sites that depend on a summed-out site. `model` has its other values."""
    states = _first_states(model, sites)

    @jax.jit
    def traced(states: Mapping[str, jax.Array]) -> dict[str, Any]:
        trace = _plain_trace(model, states)
        return {name: trace[name]["value"] for name in sites.deterministic}

    return [
        name
        for name in sites.deterministic
        if any(used_arguments(lambda x, name=name: traced(x)[name], states)[0].values())
    ]


def with_deterministic_sites(
    model: Model, unconstrained: Mapping[str, Any], sites: Sites, position: jax.Array
) -> dict[str, Any]:
    """The reported sites. Any that needs a discrete site gets a draw of it from its posterior.

    The position's own bits seed that draw, so that the values are a function of the position.
    """
    fixed = at_values(model, unconstrained)
    states = _first_states(fixed, sites)
    if varying := varying_with_states(fixed, sites):
        bits = jax.lax.bitcast_convert_type(position.astype(jnp.float32), jnp.uint32)
        odd = 2 * np.random.default_rng(0).integers(2**31, size=len(bits), dtype=np.uint32) + 1
        key = jax.random.key((bits * odd).sum(dtype=jnp.uint32))
        held = jax.lax.stop_gradient(unconstrained)
        states = draw_states(model, lambda inner: at_values(inner, held), sites, key)
    trace = _plain_trace(fixed, states)
    values = {name: trace[name]["value"] for name in sites.reported}
    failed = sum(jnp.any(x == FAILED) for x in states.values())

    def spoil(x: Any) -> Any:
        return jnp.where(failed, jnp.nan, x) if jnp.result_type(x).kind == "f" else x

    return values | {name: jax.tree.map(spoil, values[name]) for name in varying}
