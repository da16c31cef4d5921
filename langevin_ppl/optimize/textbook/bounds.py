"""Prove, from its program, that an objective is a quadratic plus logistic losses.

Then its Hessian lies everywhere between two constant matrices, because softplus has a second
derivative in (0, 1/4]: that of the quadratic alone, and that with each softplus(z) as z²/8.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.util import compute_log_probs

from langevin_ppl._compat.degrees import Polynomial, Softplus, interpret
from langevin_ppl.density import TracedFunction, trace_function
from langevin_ppl.density.log_density import evaluate_once
from langevin_ppl.density.replay import at_values, sort_terms
from langevin_ppl.optimize.objective import Objective


class Bound(NamedTuple):
    """A quadratic in which each softplus has the second derivative `bend`."""

    function: TracedFunction
    bend: np.ndarray

    def __call__(self, position: jax.Array) -> jax.Array:
        return self.function(position, self.bend)


def hessian_bounds(objective: Objective) -> tuple[Any, Any] | None:
    """Functions whose Hessians bound the objective's from below and above, if that can be shown."""
    density = objective.density
    if density.sites.enumeration_dim is not None:
        return None
    position = np.zeros(density.dimension, density.dtype)
    shapes, degrees = [], []

    def record(argument: jax.Array) -> jax.Array:
        shapes.append(argument.shape)
        return argument

    # Validation wraps each log density in a test of the support, which hides its form.
    with density.precision(), numpyro.validation_enabled(False):
        closed = jax.make_jaxpr(partial(_with_softplus, objective))(position)

        def run(position: jax.Array, softplus: Softplus) -> Polynomial:
            return interpret(closed, [Polynomial(position, 1)], softplus)[0]

        def least_weight(position: jax.Array) -> jax.Array:
            def total(outputs: list[jax.Array]) -> jax.Array:
                each = iter(outputs)
                return run(position, lambda _: next(each)).value

            weights = jax.grad(total)([jnp.zeros(shape) for shape in shapes])
            return jnp.concatenate([weight.ravel() for weight in weights]).min()

        jax.eval_shape(lambda x: degrees.append(run(x, record).degree), position)
        if degrees[0] > 2:
            return None
        if not shapes:
            return objective.function, objective.function
        if not float(evaluate_once(trace_function(least_weight, position), position)) >= 0:
            return None
        lower, upper = (np.asarray(bend, density.dtype) for bend in (0, 1 / 4))
        function = trace_function(
            lambda x, b: run(x, lambda z: b * z**2 / 2).value, position, lower
        )
    return Bound(function, lower), Bound(function, upper)


def _with_softplus(objective: Objective, position: jax.Array) -> jax.Array:
    """F up to linear terms, with each logistic site written as a softplus."""
    density = objective.density
    model = at_values(density._bound_model, density.layout.unflatten(position))
    log_probs, trace = compute_log_probs(model, (), {}, {}, sum_log_prob=False)
    for name, log_prob in log_probs.items():
        inner, scale = trace[name]["fn"], trace[name]["scale"]
        shape = (*jnp.shape(log_prob), *inner.event_shape)
        while isinstance(inner, dist.ExpandedDistribution | dist.Independent):
            inner = inner.base_dist
        if type(inner) in (dist.BernoulliLogits, dist.BinomialLogits):
            losses = getattr(inner, "total_count", 1) * jnp.logaddexp(0.0, inner.logits)
            by_row = jnp.broadcast_to(losses, shape).reshape(*jnp.shape(log_prob), -1).sum(-1)
            log_prob = -by_row * (1.0 if scale is None else scale)
        log_probs[name] = jnp.sum(log_prob)
    terms = zip(
        sort_terms(log_probs, trace, density.prior_factors),
        objective.function.weights,
        strict=True,
    )
    return objective.l2 * (position @ position) / 2 - sum(x * float(w) for x, w in terms if w)
