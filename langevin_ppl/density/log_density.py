"""`LogDensity`: the one view of a model that every sampler and optimiser takes."""

import logging
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from langevin_ppl._compat.jax_internals import is_traced
from langevin_ppl._compat.numpyro_internals import scan_step
from langevin_ppl.density.discrete import varying_with_states, with_deterministic_sites
from langevin_ppl.density.forward_mode import has_reverse_gradient
from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.density.indices import checked_in_trace, require_indices_in_range
from langevin_ppl.density.inspection import (
    NotEnumerable,
    explain_not_finite,
    inspect_model,
    tracing_explained,
)
from langevin_ppl.density.layout import Layout
from langevin_ppl.density.levels import find_hierarchy
from langevin_ppl.density.replay import (
    LogTerms,
    Site,
    WholeData,
    at_values,
    in_data_order,
    position_of,
    replay,
    transform_of,
)
from langevin_ppl.density.sharding import (
    model_facts,
    require_same,
    spans_processes,
    with_automatic_axes,
)
from langevin_ppl.density.tracing import TracedFunction, trace_function
from langevin_ppl.errors import InputError, LangevinWarning

_FIRST, _SECOND = itemgetter(0), itemgetter(1)


class LogDensity:
    """A NumPyro model as a function of one flat, unconstrained vector.

    With θ = T(w) the model's own parameters, the value at w is

        log p(data | θ)  +  log p(θ) if target == "posterior"  +  log |det T'(w)| if jacobian.

    Samplers need the Jacobian; a mode in the model's own parameters leaves it out. Subsampled
    plates use all their rows, and discrete sites are summed out into the likelihood.

    Args:
        model: A NumPyro model. `model_args` and `model_kwargs` are passed to it.
        target: "posterior" or "likelihood".
        jacobian: Whether to add the log Jacobian.
        include_params: Whether `numpyro.param` sites join the vector or keep their values.
        prior_factors: Names of `numpyro.factor` sites that count as prior, not likelihood.
        check: Whether to refuse an index that is out of range, and processes that share data
            but not the model.
        forward_mode_differentiation: Whether gradients take a forward pass for each coordinate.
            They do in any case for a model with a `lax.while_loop`, which has no reverse mode.

    Attributes:
        dimension: The length of the vector.
        function: The log density as a callable pytree, to be passed to jitted code.
        terms: The same for the log prior, log likelihood and log Jacobian together.
        values: The same for the constrained and deterministic sites.

    >>> import numpyro, numpyro.distributions as dist
    >>> density = LogDensity(lambda: numpyro.sample("x", dist.Normal(3.0, 1.0)))
    >>> density.gradient([1.0]).tolist()
    [2.0]
    """

    # If not, an optimiser takes differences of the gradient.
    _twice_differentiable = True

    def __init__(
        self,
        model: Callable[..., Any],
        *model_args: Any,
        model_kwargs: Mapping[str, Any] | None = None,
        target: Literal["posterior", "likelihood"] = "posterior",
        jacobian: bool = False,
        include_params: bool = False,
        prior_factors: Collection[str] = (),
        check: bool = True,
        forward_mode_differentiation: bool = False,
    ) -> None:
        if not callable(model):
            raise InputError(f"model={model!r} is not callable. Pass the model function itself.")
        if target not in ("posterior", "likelihood"):
            raise InputError(f"target={target!r} is unknown. Use 'posterior' or 'likelihood'.")
        self.model = model
        self.model_args, self.model_kwargs = own_arguments(model_args, model_kwargs)
        self.target, self.jacobian, self.include_params = target, jacobian, include_params
        self.prior_factors = (
            (prior_factors,) if isinstance(prior_factors, str) else tuple(prior_factors)
        )
        self.dtype = np.dtype(jnp.result_type(float))
        with tracing_explained():
            self.sites = inspect_model(self._bound_model, include_params)
        if unknown := sorted(set(self.prior_factors) - set(self.sites.observed)):
            raise InputError(
                f"prior_factors names {unknown}, which the model does not have. "
                f"Choose from {list(self.sites.observed)}."
            )
        self.prior_factors = tuple(dict.fromkeys((*self.prior_factors, *self.sites.priors)))
        for doubt in self.sites.broadcasts.values():
            warnings.warn(" ".join(doubt), LangevinWarning, stacklevel=2)
        shapes = self.sites.unconstrained_shapes.items()
        self.layout = Layout.of({k: jax.ShapeDtypeStruct(s, self.dtype) for k, s in shapes})
        self.dimension = self.layout.dimension
        example = jax.ShapeDtypeStruct((self.dimension,), self.dtype)
        try:
            with tracing_explained():
                traced = trace_function(self._replay, example)
        except (AssertionError, IndexError, NotImplementedError, TypeError, ValueError) as error:
            if not self.sites.summed_out or isinstance(error, InputError):
                raise
            # The model has just run at one state, so it is the axis of all states that broke it.
            raise NotEnumerable(
                f"The discrete sites {list(self.sites.summed_out)} cannot be summed out, since "
                f"the model raises {type(error).__name__} when run on all their states at once."
            ) from error
        self._traced = traced
        self.terms, self.values = traced.then(_FIRST), traced.then(_SECOND)
        self.forward_mode_differentiation = bool(forward_mode_differentiation) or (
            traced.has_open_loop
            and not has_reverse_gradient(self.terms.then(Total.of(self)), example)
        )
        self.terms = self.terms.in_forward_mode(self.forward_mode_differentiation)
        self.function = self.terms.then(Total.of(self))
        if check:
            if spans_processes(traced):
                require_same(model_facts(traced))
            require_indices_in_range(traced, self._probes)

    def __call__(self, position: Any) -> jax.Array:
        return self._run(evaluate_once, self.function, position)

    def value_and_grad(self, position: Any) -> tuple[jax.Array, jax.Array]:
        return self._run(value_and_gradient, self.function, position)

    def gradient(self, position: Any) -> jax.Array:
        return self.value_and_grad(position)[1]

    def log_prior(self, position: Any) -> jax.Array:
        return self._run(evaluate_once, self.terms, position).log_prior

    def log_likelihood(self, position: Any) -> jax.Array:
        return self._run(evaluate_once, self.terms, position).log_likelihood

    def log_jacobian(self, position: Any) -> jax.Array:
        return self._run(evaluate_once, self.terms, position).log_jacobian

    def constrain(self, position: Any) -> dict[str, jax.Array]:
        """The model's own parameters at `position`, and its deterministic sites."""
        values = self._run(evaluate_once, self.values, position)
        return {name: values[name] for name in self.sites.reported}

    def unconstrain(self, params: Mapping[str, Any], *, default: Any = None) -> jax.Array:
        """The position of the constrained values `params`.

        A site left out is taken from the position `default`, or from its initial value if it is
        a `numpyro.param`. Without `default`, every sample site must be given.
        """
        names = self.layout.names
        unknown = sorted(set(params) - set(self.sites.reported))
        missing = sorted(set(names) - set(params) - set(self.sites.params))
        if unknown or (missing and default is None):
            fault = f"name the unknown sites {unknown}" if unknown else f"lack the sites {missing}"
            raise InputError(f"The values {fault}. The model's latent sites are {list(names)}.")
        with self.precision():
            default = self._checked(np.zeros(self.dimension) if default is None else default)
            function = trace_function(partial(self._unconstrain, params), default)
            return evaluate_once(function, default)

    def explain_not_finite(self, position: Any) -> str:
        """A sentence on why the value or gradient at `position` is NaN or infinite."""
        with self.precision():
            values = self.layout.unflatten(jnp.asarray(self._checked(position)))
            return explain_not_finite(self._bound_model, values)

    def precision(self) -> AbstractContextManager[Any]:
        """A context with the floating-point width under which this density was made."""
        return jax.enable_x64(self.dtype == np.float64)

    def __repr__(self) -> str:
        return (
            f"LogDensity({getattr(self.model, '__name__', 'model')}, dimension={self.dimension}, "
            f"target={self.target!r}, jacobian={self.jacobian})"
        )

    def __getstate__(self) -> dict[str, Any]:
        # Traced programs cannot be pickled, and are quick to make again.
        options = ("model_kwargs", "target", "jacobian", "include_params", "prior_factors")
        names = ("model", "model_args", "dtype", "forward_mode_differentiation", *options)
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with jax.enable_x64(state.pop("dtype") == np.float64):
            LogDensity.__init__(
                self, state.pop("model"), *state.pop("model_args"), check=False, **state
            )

    @cached_property
    def _hierarchy(self) -> Hierarchy:
        model, summed = self._bound_model, bool(self.sites.summed_out)
        try:
            with self.precision(), tracing_explained():
                return find_hierarchy(model, self.layout, self.function, self.dtype, summed)
        # A user's own distribution may fail in any way when asked for its parts.
        except Exception as error:
            logging.getLogger(__name__).warning(
                f"The model's hierarchy could not be read ({error!r}), so it is not "
                "reparameterised. If it mixes slowly, write it in non-centred form."
            )
        return Hierarchy()

    def _bound_model(self) -> Any:
        return self.model(*self.model_args, **self.model_kwargs)

    def _replay(self, position: jax.Array) -> tuple[LogTerms, dict[str, Any]]:
        values = self.layout.unflatten(position)
        model, sites = self._bound_model, self.sites
        terms, reported = replay(model, values, self.prior_factors, sites.enumeration_dim)
        if sites.summed_out and sites.deterministic:
            reported = with_deterministic_sites(model, values, sites, position)
        return terms, reported

    def _has_changed(self, position: Any) -> bool:
        """Whether the model gives other values now than when it was traced."""
        with self.precision(), tracing_explained():
            then, position = self._traced, self._checked(position)
            now = trace_function(self._replay, position, reuse=then.data)
            if now.program == then.program and now.has_data_of(then):
                return False
            # A callback or a rule for derivatives may make a new program of the same function.
            old, new = (jax.tree.leaves(evaluate_once(x, position)) for x in (then, now))
        return len(old) != len(new) or not all(
            a.shape == b.shape and np.allclose(a, b, rtol=1e-6, atol=0, equal_nan=True)
            for a, b in zip(old, new, strict=True)
        )

    def _drawn_sites(self) -> list[str]:
        """The deterministic sites that vary with a discrete site, and so are random."""
        if not (self.sites.summed_out and self.sites.deterministic):
            return []
        with self.precision():
            values = self.layout.unflatten(jnp.zeros(self.dimension))
            return varying_with_states(at_values(self._bound_model, values), self.sites)

    def with_indices_checked(self, position: Any) -> Any:
        """`position`, after a check that traced data must leave to the time when they are known."""
        return checked_in_trace(self._traced, np.stack(self._probes()), position)

    def _probes(self) -> list[np.ndarray]:
        """Raw covariates overflow at ordinary positions, so the later ones shrink."""
        random, radii = np.random.default_rng(0), (2, 2, 1e-2, 1e-5)
        return [random.uniform(-r, r, self.dimension).astype(self.dtype) for r in radii]

    def _unconstrain(self, params: Mapping[str, Any], default: jax.Array) -> jax.Array:
        defaults = self.layout.unflatten(default)

        def choose(site: Site) -> Any:
            name = site.get("name", "")
            if name not in defaults:
                return None
            if name in params:
                return jnp.asarray(params[name], self.dtype)
            if site["type"] == "param":
                return None
            step = scan_step(site)
            return transform_of(site)(defaults[name] if step is None else defaults[name][step])

        model = in_data_order(WholeData(self._bound_model), choose)
        trace = handlers.trace(handlers.seed(model, 0)).get_trace()
        free = {name: position_of(trace[name]) for name in defaults}
        for name, value in free.items():
            if jnp.shape(value) not in ((), defaults[name].shape):
                raise InputError(
                    f"The value for {name!r} has the shape {jnp.shape(trace[name]['value'])}, "
                    "which is not that of the site. Give one value for each of its entries."
                )
        free = {name: jnp.broadcast_to(x, defaults[name].shape) for name, x in free.items()}
        return self.layout.flatten(free).astype(self.dtype)

    def _checked(self, position: Any) -> Any:
        xp: Any = jnp if is_traced(position) else np
        position = xp.asarray(position, self.dtype)
        if position.shape != (self.dimension,):
            raise InputError(
                f"The position has the shape {position.shape}, but this density takes a vector of "
                f"length {self.dimension}. Make one from site values with unconstrain()."
            )
        return position

    def _run(self, compiled: Callable[..., Any], function: TracedFunction, position: Any) -> Any:
        with self.precision():
            return compiled(function, self._checked(position))


def own_arguments(
    model_args: tuple[Any, ...], model_kwargs: Mapping[str, Any] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """With views of NumPy arrays. JAX keeps one cast of each array for as long as a program holds
    it, whatever the precision, and even if the array has since been changed in place."""

    def own(argument: Any) -> Any:
        if type(argument) is dict and np.ndarray in map(type, argument.values()):
            return {key: own(x) for key, x in argument.items()}
        if type(argument) in (list, tuple) and np.ndarray in map(type, argument):
            return type(argument)(map(own, argument))
        return argument.view() if type(argument) is np.ndarray else with_automatic_axes(argument)

    return tuple(map(own, model_args)), {k: own(x) for k, x in (model_kwargs or {}).items()}


@jax.jit
def evaluate_once(function: TracedFunction, *arguments: Any) -> Any:
    return function(*arguments)


def differentiate(function: Any, position: jax.Array, *batch: Any) -> Any:
    """The value and gradient inside a trace, in full precision on any accelerator."""
    with jax.default_matmul_precision("highest"):
        return jax.value_and_grad(function)(position, *batch)


value_and_gradient = jax.jit(differentiate)


@dataclass(frozen=True)
class Total:
    """The sum of the log likelihood and the chosen other terms."""

    prior: bool
    jacobian: bool

    @classmethod
    def of(cls, density: LogDensity) -> "Total":
        return cls(density.target == "posterior", bool(density.jacobian))

    def __call__(self, terms: LogTerms) -> Any:
        total = terms.log_prior + terms.log_likelihood if self.prior else terms.log_likelihood
        return total + terms.log_jacobian if self.jacobian else total
