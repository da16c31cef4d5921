"""A family's log likelihood with its derivatives, as one compiled function for NumPy to call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to

from langevin_ppl.regression.model.compiled import compiled
from langevin_ppl.regression.model.program import Observations, Setup

_CALLS = 1000


class Scores(NamedTuple):
    """At some eta, `[row, predictor]`, and some coordinates of the family's own parameters.

    Attributes:
        slopes: The derivative of `value` by eta. `weights` is minus the second, for each row.
        gradient: That by the coordinates.
        parameters: Their values at those coordinates.
    """

    value: Any
    slopes: Any
    weights: Any
    gradient: Any
    parameters: Any


@dataclass(frozen=True, eq=False)
class Scorer:
    """`names` are those of the family's parameters that are not fixed."""

    function: Callable[..., Any]
    names: list[str]
    compile_by_row: Callable[[], Callable[..., Any]]

    @property
    def size(self) -> int:
        return len(self.names)

    def __call__(
        self, eta: np.ndarray, position: np.ndarray, *, prior: bool, jacobian: bool = False
    ) -> Scores:
        """With `prior` and `jacobian`, those of the family's parameters are added to the value."""
        counted = np.array([prior, jacobian])
        return Scores(*map(np.asarray, self.function(eta, position, counted)))

    def by_row(self, eta: np.ndarray, position: np.ndarray) -> list[np.ndarray]:
        """Each row's log likelihood, with its derivatives by its eta and by the coordinates."""
        return list(map(np.asarray, self.compile_by_row()(eta, position)))


def scorer_for(setup: Setup, data: Observations) -> Scorer:
    num_predictors = setup.family.num_predictors
    names = [name for name in setup.family.auxiliary if name not in setup.priors.fixed]

    def auxiliary_at(position: Any, counted: Any) -> tuple[dict[str, Any], Any]:
        values = {name: setup.auxiliary(name) for name in setup.family.auxiliary}
        added = jnp.zeros(())
        for name, own in zip(names, position, strict=True):
            prior = values[name]
            values[name] = (onto := biject_to(prior.support))(own)
            terms = prior.log_prob(values[name]), onto.log_abs_det_jacobian(own, values[name])
            added += jnp.where(counted, jnp.stack(terms), 0.0).sum()
        return values, added

    def total(eta: Any, position: Any, counted: Any) -> tuple[Any, Any]:
        values, added = auxiliary_at(position, counted)
        value = log_likelihood(setup, data, eta, list(values.values())) + added
        return value, [values[name] for name in names]

    def scores(eta: Any, position: Any, counted: Any) -> Scores:
        def slopes_at(eta: Any) -> tuple[Any, Any]:
            both = jax.value_and_grad(total, (0, 1), has_aux=True)
            (value, parameters), (slopes, gradient) = both(eta, position, counted)
            return slopes, (value, gradient, jnp.array(parameters))

        slopes, change, (value, gradient, parameters) = jax.linearize(slopes_at, eta, has_aux=True)
        weights = jax.vmap(lambda unit: -change(jnp.broadcast_to(unit, eta.shape)), out_axes=2)
        return Scores(value, slopes, weights(np.eye(num_predictors)), gradient, parameters)

    def by_row(eta: Any, position: Any) -> tuple[Any, Any, Any]:
        def rows(eta: Any, position: Any) -> Any:
            return _row_logs(setup, data, eta, list(auxiliary_at(position, False)[0].values()))

        logs, pull_back = jax.vjp(partial(rows, position=position), eta)
        return logs, *pull_back(jnp.ones_like(logs)), jax.jacfwd(rows, 1)(eta, position)

    examples = np.zeros((len(data.y), num_predictors)), np.zeros(len(names)), np.zeros(2, bool)
    build = partial(compiled, numbers=_CALLS * examples[0].size)
    return Scorer(build(scores, *examples), names, cache(partial(build, by_row, *examples[:2])))


def log_likelihood(setup: Setup, data: Observations, eta: Any, auxiliary: list[Any]) -> Any:
    """Of all rows, at `eta` as `[row, predictor]`."""
    return jnp.sum(_row_logs(setup, data, eta, auxiliary))


def _row_logs(setup: Setup, data: Observations, eta: Any, auxiliary: list[Any]) -> Any:
    eta, response = jnp.asarray(eta if eta.shape[1] > 1 else eta[:, 0]), data.response
    given = setup.family.given(eta, *map(jnp.asarray, auxiliary), response=response)
    logs = given.log_prob(jnp.asarray(data.y))
    assert logs.shape == data.y.shape  # A stray axis would pair every row with every other.
    logs = logs * setup.rate if setup.family.is_working else logs
    return logs if data.weights is None else logs * data.weights
