"""The log likelihood of each observation, as leave-one-out cross-validation needs it."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.handlers import condition
from numpyro.primitives import Messenger

from langevin_ppl._compat.numpyro_internals import (
    axis_names,
    enumerated_log_density,
    plain_name,
    was_scanned,
)
from langevin_ppl.density.discrete import Rescored
from langevin_ppl.density.inspection import inspect_model
from langevin_ppl.density.replay import Site, is_latent, is_reversed
from langevin_ppl.inference.results.predictive import (
    SiteDraws,
    at_draw,
    at_every_draw,
    is_data,
    is_likelihood,
    precision_of,
)

Model = Callable[[], Any]


def pointwise_log_likelihood(
    model: Model, draws: SiteDraws, prior_factors: Collection[str] = ()
) -> SiteDraws:
    """At each draw, as scaled and masked in the fit. A factor counts, as it does in NumPyro."""
    with precision_of(draws):
        states = {name: x[0, 0] for name, x in draws.items() if x.dtype.kind != "f"}
        first_dim = inspect_model(condition(model, states), include_params=False).enumeration_dim

    def read(trace: Mapping[str, Site], draw: Mapping[str, Any], _: Any) -> tuple[Any, Any]:
        scored = {k: x for k, x in trace.items() if is_likelihood(x) and k not in prior_factors}
        scores = {name: _score(site) for name, site in scored.items()}
        if sum(map(jnp.size, scores.values())) == 1 and not any(map(is_data, scored.values())):
            # One number for all the data leaves no observation to hold out.
            return {}, {}
        if first_dim is not None:
            for name, steps in _given_the_rest(model, draw, first_dim, scored).items():
                score = jnp.concatenate(steps).reshape(scores[name].shape)
                is_backwards = was_scanned(trace[name]) and is_reversed(trace[name])
                scores[name] = score[::-1] if is_backwards else score
        return scores, scores

    return at_every_draw(model, draws, read, 0)


def _score(site: Site) -> jax.Array:
    log_prob = site["fn"].log_prob(site["value"])
    return log_prob if site["scale"] is None else site["scale"] * log_prob


def _given_the_rest(
    model: Model, draw: Mapping[str, Any], first_dim: int, names: Collection[str]
) -> dict[str, list[jax.Array]]:
    """log p(yᵢ | the other data), with the discrete sites z summed out, flat and in parts.

    That is −log Σ p(z | all data) / p(yᵢ | z), and p(z | all data) is the gradient of the summed
    log density in log p(yᵢ | z). Where each row has its own z, it is the row's mixture density.
    """
    trace = enumerated_log_density(model, first_dim, partial(at_draw, draw=draw))[1]
    samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
    discrete = {plain_name(name)[0] for name, site in samples.items() if is_latent(site)}
    scores, axes = {}, {}
    for name, site in samples.items():
        if plain_name(name)[0] in names:
            axes[name] = tuple(
                axis for axis, owner in axis_names(site).items() if owner in discrete
            )
            score = _score(site)
            # An unlikely state keeps a probability that a float can hold, so that the ratio does.
            depth = 0.7 * np.log(np.finfo(score.dtype).tiny)
            scores[name] = jnp.maximum(score, score.max(axes[name], keepdims=True) + depth)

    def total(scores: Mapping[str, jax.Array]) -> jax.Array:
        def prepare(inner: Model) -> Model:
            return _Scored(at_draw(inner, draw), scores)

        return enumerated_log_density(model, first_dim, prepare)[0]

    chances, parts = jax.grad(total)(scores), dict[str, list[jax.Array]]()
    for name, score in scores.items():
        summed = -jax.nn.logsumexp(jnp.log(chances[name].clip(0)) - score, axes[name])
        low, high = score.min(axes[name]), score.max(axes[name])
        parts.setdefault(plain_name(name)[0], []).append(summed.clip(low, high).ravel())
    return parts


class _Scored(Messenger):
    """Give some sites these log densities in place of their own."""

    def __init__(self, model: Model, scores: Mapping[str, jax.Array]) -> None:
        super().__init__(model)
        self.scores = scores

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and (score := self.scores.get(msg["name"])) is not None:
            msg["fn"], msg["scale"] = Rescored(msg["fn"], lambda _: score), None
