"""Five likelihoods around one linear predictor, η = intercept + X · coefficients + offset.

Every model takes the same arguments:

    X: The predictors, `[rows, columns]`.
    y: The response, `[rows]`, or None to simulate it.
    offset: A known part of η, `[rows]`, such as the log of an exposure.
    intercept: Whether to add the site `intercept`. Turn it off if `X` has a column of ones.
    priors: Site name to a NumPyro distribution, or to a number that fixes the value.

The default priors are vague and do not look at the data, so that a batch of rows has the same
prior as the whole table. `regress` replaces them with priors scaled to the data.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from langevin_ppl._compat.numpyro_internals import validate_sample
from langevin_ppl.errors import InputError

ByName = Mapping[str, Any] | None

_VAGUE_SCALE = 1e6


def linear_regression(
    X: Any, y: Any = None, *, offset: Any = None, intercept: bool = True, priors: ByName = None
) -> None:
    """y ~ Normal(η, sigma), with Normal(0, 10⁶) coefficients and a HalfNormal(10⁶) `sigma`."""
    defaults = _coefficient_priors(_VAGUE_SCALE) | {"sigma": dist.HalfNormal(_VAGUE_SCALE)}
    _model(dist.Normal, defaults, X, y, offset, intercept, priors)


def robust_regression(
    X: Any, y: Any = None, *, offset: Any = None, intercept: bool = True, priors: ByName = None
) -> None:
    """y ~ StudentT(nu, η, sigma), with `nu` ~ Gamma(2, 0.1) and the rest as in the linear model."""
    noise = {"sigma": dist.HalfNormal(_VAGUE_SCALE), "nu": dist.Gamma(2.0, 0.1)}
    _model(student_t, _coefficient_priors(_VAGUE_SCALE) | noise, X, y, offset, intercept, priors)


def logistic_regression(
    X: Any, y: Any = None, *, offset: Any = None, intercept: bool = True, priors: ByName = None
) -> None:
    """y ~ Bernoulli(logistic(η)), with Normal(0, 10) coefficients and Normal(0, 100) intercept."""
    _model(Bernoulli, _coefficient_priors(10.0), X, y, offset, intercept, priors)


def poisson_regression(
    X: Any, y: Any = None, *, offset: Any = None, intercept: bool = True, priors: ByName = None
) -> None:
    """y ~ Poisson(exp η), with the priors of the logistic model."""
    _model(poisson, _coefficient_priors(10.0), X, y, offset, intercept, priors)


def negative_binomial_regression(
    X: Any, y: Any = None, *, offset: Any = None, intercept: bool = True, priors: ByName = None
) -> None:
    """Counts of mean μ = exp η and variance μ + dispersion · μ², `dispersion` ~ HalfCauchy(5)."""
    defaults = _coefficient_priors(10.0) | {"dispersion": dispersion_prior()}
    _model(negative_binomial, defaults, X, y, offset, intercept, priors)


def student_t(eta: Any, sigma: Any, nu: Any) -> dist.Distribution:
    return dist.StudentT(nu, eta, sigma)


def poisson(eta: Any) -> dist.Distribution:
    return dist.Poisson(jnp.exp(eta))


def negative_binomial(eta: Any, dispersion: Any) -> dist.Distribution:
    return dist.NegativeBinomialLogits(1 / dispersion, eta + jnp.log(dispersion))


def dispersion_prior() -> dist.Distribution:
    """Flat near zero, where counts are Poisson, and slow to fall where they are very clumped."""
    return dist.HalfCauchy(5.0)


class Bernoulli(dist.BernoulliLogits):
    """NumPyro's log_prob is written with |η|, and its derivatives are wrong at exactly η = 0."""

    @validate_sample
    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return -jnp.logaddexp(0.0, (1 - 2 * value) * self.logits)


def _coefficient_priors(scale: float) -> dict[str, Any]:
    return {
        "intercept": dist.Normal(0.0, max(scale, 100.0)),
        "coefficients": dist.Normal(0.0, scale),
    }


def parameter(name: str, prior: Any, shape: tuple[int, ...] = ()) -> Any:
    """A latent site of this shape, or the value itself if `prior` is not a distribution."""
    if not isinstance(prior, dist.Distribution):
        return jnp.broadcast_to(prior, shape)
    if prior.event_shape != shape:
        prior = prior.expand(shape).to_event(len(shape))
    return numpyro.sample(name, prior)


def linear_predictor(sites: Mapping[str, Any], X: Any, offset: Any) -> Any:
    """η as `[row]`, or as `[row, draw]` if the sites hold draws. It runs in NumPy and in JAX."""
    eta = sites.get("intercept", 0.0) + X @ sites["coefficients"].T
    return eta if offset is None else (eta.T + offset).T


def _model(
    likelihood: Callable[..., dist.Distribution],
    defaults: dict[str, Any],
    X: Any,
    y: Any,
    offset: Any,
    intercept: bool,
    priors: ByName,
) -> None:
    X, y, offset = (_as_array(values) for values in (X, y, offset))
    _check(X, y, offset, defaults, priors or {})
    chosen = {**defaults, **(priors or {})}
    intercept_prior = chosen.pop("intercept")
    sites = {"intercept": parameter("intercept", intercept_prior)} if intercept else {}
    sites["coefficients"] = parameter("coefficients", chosen.pop("coefficients"), X.shape[1:])
    eta = linear_predictor(sites, X, offset)
    auxiliary = [parameter(name, prior) for name, prior in chosen.items()]
    with numpyro.plate("rows", X.shape[0]):
        numpyro.sample("y", likelihood(eta, *auxiliary), obs=y)


def _as_array(values: Any) -> Any:
    return values if values is None or isinstance(values, jnp.ndarray) else np.asarray(values)


def _check(X: Any, y: Any, offset: Any, sites: Mapping[str, Any], priors: Mapping) -> None:
    if X.ndim != 2:
        raise InputError(f"X has the shape {X.shape}. Give [rows, columns], as in x[:, None].")
    for name, values in (("y", y), ("offset", offset)):
        if values is not None and values.shape != X.shape[:1]:
            raise InputError(
                f"{name} has the shape {values.shape} and X has {X.shape}. Give one value for "
                f"each row, with the shape {X.shape[:1]}."
            )
    if unknown := [name for name in priors if name not in sites]:
        raise InputError(f"The model has no site {unknown[0]!r}. Give priors for {list(sites)}.")
