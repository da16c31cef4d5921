"""What the optimisers minimise: a weighted sum of a log density's terms, and an L2 penalty."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from langevin_ppl.density import LogDensity, TracedFunction
from langevin_ppl.density.log_density import value_and_gradient
from langevin_ppl.density.minibatch import count_rows
from langevin_ppl.errors import InputError, require_count, require_positive

# NumPyro's Bernoulli and binomial have a wrong gradient at a logit of exactly 0.
_NEARLY_ZERO = 1e-15


class Weighted(NamedTuple):
    """F as a callable pytree. The weights are data, so all objectives share compiled code."""

    terms: TracedFunction
    weights: np.ndarray
    l2: np.ndarray

    def __call__(self, position: jax.Array, *batch: Any) -> jax.Array:
        terms = jnp.stack(self.terms(position, *batch))
        log_density = jnp.where(self.weights != 0, terms, 0) @ self.weights
        return (self.l2 * position) @ position / 2 - log_density


class Objective:
    """A function F to minimise, over the flat unconstrained vector w of a `LogDensity`.

        "mle":   F(w) = −log p(data | w)
        "map":   F(w) = −log p(data | w) − log p(w)
        "loss":  F(w) = −log p(data | w) / n, the mean loss over the n rows

    `l2=λ` adds λ‖w‖²/2, which makes "loss" the regularised empirical loss. Without `kind`, F is
    minus the density as it stands. Only "map" keeps the Jacobian of a density that has one.

    >>> import numpy as np
    >>> squared = lambda w, y: (y - w) ** 2 / 2
    >>> objective = Objective.from_loss(squared, np.array([1.0, 3.0]), initial=0.0, l2=1.0)
    >>> objective([1.0])
    1.5
    """

    def __init__(
        self,
        density: LogDensity,
        kind: Literal["mle", "map", "loss"] | None = None,
        *,
        l2: float = 0.0,
    ) -> None:
        if not isinstance(density, LogDensity):
            raise InputError(
                f"A {type(density).__name__} cannot be minimised. Give LogDensity(model, *args), "
                "or Objective.from_loss(loss, *data, initial=...) for a loss of your own."
            )
        if kind not in (None, "mle", "map", "loss"):
            raise InputError(f"kind={kind!r} is unknown. Use 'mle', 'map' or 'loss'.")
        self.density, self.dimension = density, density.dimension
        self.kind = kind or ("map" if density.target == "posterior" else "mle")
        self.l2 = 0.0 if np.isscalar(l2) and l2 == 0 else require_positive("l2", l2)
        jacobian = bool(density.jacobian) and kind in (None, "map")
        likelihood = 1 / self.num_rows if kind == "loss" else 1
        weights = np.array([self.kind == "map", likelihood, jacobian], density.dtype)
        self.function = Weighted(density.terms, weights, np.asarray(self.l2, density.dtype))

    @classmethod
    def from_loss(
        cls, loss: Callable[..., Any], *data: Any, initial: Any, l2: float = 0.0
    ) -> "Objective":
        """F(w) = (1/n) Σ loss(w, *row) + λ‖w‖²/2.

        Args:
            loss: A JAX function of the parameters and one row of each array in `data`.
            initial: The starting parameters: an array, or a dictionary of arrays.
        """
        lengths = {np.shape(array)[:1] for array in data}
        if len(lengths) != 1 or lengths & {(), (0,)}:
            raise InputError(
                f"The data have the shapes {[np.shape(array) for array in data]}. Give one or "
                "more arrays with the same number of rows."
            )
        named = initial if isinstance(initial, Mapping) else {"w": initial}

        def model(*columns: Any) -> None:
            params = {name: numpyro.param(name, jnp.asarray(x, float)) for name, x in named.items()}
            given = params if named is initial else params["w"]
            losses = jax.vmap(lambda *row: loss(given, *row))(*columns)
            if losses.ndim != 1:
                raise InputError(
                    f"The loss of one row has the shape {losses.shape[1:]}. Return one number."
                )
            with numpyro.plate("rows", len(losses)):
                numpyro.factor("loss", -losses)

        arrays = [x if isinstance(x, jax.Array) else np.asarray(x) for x in data]
        return cls(LogDensity(model, *arrays, include_params=True), "loss", l2=l2)

    @cached_property
    def num_rows(self) -> int:
        """n: the rows of the data plate or, without one, of the largest observed site."""
        return count_rows(self.density)

    def __call__(self, position: Any) -> float:
        return self.value_and_grad(position)[0]

    def value_and_grad(self, position: Any) -> tuple[float, np.ndarray]:
        """F and ∇F at a flat unconstrained vector."""
        with self.density.precision():
            value, gradient = value_and_gradient(self.function, self.density._checked(position))
        return float(value), np.asarray(gradient)

    def __repr__(self) -> str:
        return f"Objective({self.density!r}, {self.kind!r}, l2={self.l2:g})"


def l2_from_prior(prior_sd: float, num_rows: int) -> float:
    """The λ = 1 / (n σ₀²) at which the regularised loss is the MAP under a Normal(0, σ₀²) prior.

    >>> l2_from_prior(0.5, 100)
    0.04
    """
    return 1 / (require_count("num_rows", num_rows) * require_positive("prior_sd", prior_sd) ** 2)


def as_objective(density: LogDensity | Objective) -> Objective:
    return density if isinstance(density, Objective) else Objective(density)


def starting_position(density: LogDensity, given: Any, default: Any = None) -> np.ndarray:
    """A flat vector from site values or a vector, filled up from `numpyro.param` and `default`."""
    position = np.zeros(density.dimension) if default is None else default
    if given is not None and not isinstance(given, Mapping):
        position = density._checked(given)
    elif given or density.sites.params:
        position = density.unconstrain(given or {}, default=position)
    position = np.array(position, float)
    if not np.isfinite(position).all():
        site = density.layout.name_at(int(np.isfinite(position).argmin()))
        raise InputError(
            f"The value given for {site!r} is not finite or not inside the site's support. "
            "Give one strictly inside it."
        )
    nudge = _NEARLY_ZERO * np.random.default_rng(0).uniform(1, 2, len(position))
    return np.where(position == 0, nudge, position)
