"""The four kernels for `numpyro.infer.MCMC`, and the checks of their arguments."""

from collections.abc import Callable
from typing import Any

from numpyro.infer import init_to_uniform

from langevin_ppl.errors import InputError, optional_count, require_positive
from langevin_ppl.samplers.exact import ExactMethod
from langevin_ppl.samplers.keywords import refuse_keywords
from langevin_ppl.samplers.langevin import LangevinMethod
from langevin_ppl.samplers.mala import MalaMethod
from langevin_ppl.samplers.mcmc.kernel import LangevinKernel
from langevin_ppl.samplers.sgld import DEFAULT_INFLATION, SgldMethod
from langevin_ppl.samplers.ula import UlaMethod

Function = Callable[..., Any]
_TO_THE_MODEL = "pass it as mcmc.run(key, {0}=...) or as model_kwargs={{{0!r}: ...}}"


class Langevin(LangevinKernel):
    """Kinetic Langevin dynamics that tune themselves: the replacement for `NUTS`.

    Each step is one BAOAB update in whitened coordinates and costs one gradient. It is unadjusted
    where tuning shows its bias to be negligible, and otherwise has an accept test, which several
    short steps share.

    Args:
        model: A NumPyro model.
        potential_fn: In place of a model, a function from a pytree to −log p.
        adjust: True or False forces the accept test on or off.
        tolerance: The mean squared non-Gaussian error per unit of time, which bounds the step.
            Smaller is slower and safer. The default is 0.04, and grows beyond 20 dimensions.
        friction: The rate at which momentum is forgotten, in whitened units.
        steps_per_draw: The steps from one draw of `MCMC` to the next. By default draws are nearly
            independent: 3 steps near a Gaussian, and 20 or so on a hard posterior.
        init_strategy: One of NumPyro's, for where the search for the posterior starts.
        inverse_mass_matrix: A first guess of the unconstrained covariance, as for `NUTS`.
        dense_mass: True for a dense preconditioner and False for a diagonal one. The default is
            dense up to 256 dimensions, and diagonal plus low rank above.
        adapt_mass_matrix: False keeps `inverse_mass_matrix` as it is.
        reparameterize: False keeps the model's own coordinates. By default tuning whitens the
            levels of a hierarchy and straightens its scales, where that helps.
        forward_mode_differentiation: As for `NUTS`. A `lax.while_loop` gets it in any case.
        unknown: Any other keyword, such as one of `NUTS`'s, is refused with its equivalent.

    >>> import jax, numpyro, numpyro.distributions as dist
    >>> def model():
    ...     numpyro.sample("x", dist.Normal(3.0, 0.1))
    >>> mcmc = numpyro.infer.MCMC(
    ...     Langevin(model), num_warmup=100, num_samples=2000, progress_bar=False
    ... )
    >>> mcmc.run(jax.random.key(0))
    >>> round(float(mcmc.get_samples()["x"].mean()), 1)
    3.0
    """

    def __init__(
        self,
        model: Function | None = None,
        potential_fn: Function | None = None,
        *,
        adjust: bool | None = None,
        tolerance: float | None = None,
        friction: float | None = None,
        steps_per_draw: int | None = None,
        init_strategy: Function = init_to_uniform,
        inverse_mass_matrix: Any = None,
        dense_mass: Any = None,
        adapt_mass_matrix: bool = True,
        reparameterize: bool | None = None,
        forward_mode_differentiation: bool = False,
        **unknown: Any,
    ) -> None:
        refuse_keywords(type(self), unknown, model, _TO_THE_MODEL)
        method = LangevinMethod(
            adjust=_switch("adjust", adjust),
            tolerance=_optional("tolerance", tolerance),
            friction=_optional("friction", friction),
            steps_per_draw=optional_count("steps_per_draw", steps_per_draw),
            reparameterize=may_reparameterize(reparameterize),
            forward_mode=bool(forward_mode_differentiation),
            **_shared(init_strategy, inverse_mass_matrix, dense_mass, adapt_mass_matrix),
        )
        super().__init__(model, potential_fn, method)


class ULA(LangevinKernel):
    """The unadjusted Langevin algorithm, w' = w + η ∇log p(w) + √(2η) ξ.

    With `step_size` (η) it is exactly that, and on a Normal of variance s² settles at the
    variance s² / (1 − η / 2s²). Without, it is preconditioned and η is tuned for a variance
    that is at most 3% too large. The other arguments are `Langevin`'s.
    """

    def __init__(
        self,
        model: Function | None = None,
        potential_fn: Function | None = None,
        *,
        step_size: float | None = None,
        init_strategy: Function = init_to_uniform,
        inverse_mass_matrix: Any = None,
        dense_mass: Any = None,
        adapt_mass_matrix: bool = True,
        forward_mode_differentiation: bool = False,
        **unknown: Any,
    ) -> None:
        refuse_keywords(type(self), unknown, model, _TO_THE_MODEL)
        method = UlaMethod(
            step_size=_optional("step_size", step_size),
            forward_mode=bool(forward_mode_differentiation),
            **_shared(init_strategy, inverse_mass_matrix, dense_mass, adapt_mass_matrix),
        )
        super().__init__(model, potential_fn, method)


class MALA(LangevinKernel):
    """`ULA`'s step with a Metropolis-Hastings test, which removes the bias of the step.

    With `step_size` nothing adapts. Without, it is preconditioned and the step is tuned to be
    accepted at the rate `target_accept_prob`. The other arguments are `Langevin`'s.
    """

    def __init__(
        self,
        model: Function | None = None,
        potential_fn: Function | None = None,
        *,
        step_size: float | None = None,
        target_accept_prob: float = 0.574,
        init_strategy: Function = init_to_uniform,
        inverse_mass_matrix: Any = None,
        dense_mass: Any = None,
        adapt_mass_matrix: bool = True,
        reparameterize: bool | None = None,
        forward_mode_differentiation: bool = False,
        **unknown: Any,
    ) -> None:
        refuse_keywords(type(self), unknown, model, _TO_THE_MODEL)
        if require_positive("target_accept_prob", target_accept_prob) >= 1:
            raise InputError(
                f"target_accept_prob={target_accept_prob!r} cannot be reached. "
                "Give a number between 0 and 1."
            )
        method = MalaMethod(
            step_size=_optional("step_size", step_size),
            target_accept_prob=float(target_accept_prob),
            reparameterize=may_reparameterize(reparameterize),
            forward_mode=bool(forward_mode_differentiation),
            **_shared(init_strategy, inverse_mass_matrix, dense_mass, adapt_mass_matrix),
        )
        super().__init__(model, potential_fn, method)


class SGLD(LangevinKernel):
    """Langevin dynamics on gradients from a fresh batch of rows at each step.

    Tuning reads all rows. After it, a step's cost does not depend on their number.

    Args:
        model: A NumPyro model whose observed sites are in a plate with no latent site.
        batch_size: Rows a step. By default the fewest that allow a full-length step.
        step_size: With η given, the step is `ULA`'s on the batch gradient and nothing adapts.
        control_variates: Whether to subtract each batch's error at the mode, which removes most
            of the noise.
        tolerance: The share of variance that gradient noise may add; 0.04 by default.
        plate: The name of the data plate. By default the largest around an observed site.

    The other arguments are `Langevin`'s.
    """

    def __init__(
        self,
        model: Function,
        *,
        batch_size: int | None = None,
        step_size: float | None = None,
        control_variates: bool = True,
        tolerance: float | None = None,
        plate: str | None = None,
        init_strategy: Function = init_to_uniform,
        inverse_mass_matrix: Any = None,
        dense_mass: Any = None,
        adapt_mass_matrix: bool = True,
        forward_mode_differentiation: bool = False,
        **unknown: Any,
    ) -> None:
        refuse_keywords(type(self), unknown, model, _TO_THE_MODEL)
        method = SgldMethod(
            batch_size=optional_count("batch_size", batch_size),
            step_size=_optional("step_size", step_size),
            control_variates=bool(control_variates),
            tolerance=_optional("tolerance", tolerance) or DEFAULT_INFLATION,
            plate=plate,
            forward_mode=bool(forward_mode_differentiation),
            **_shared(init_strategy, inverse_mass_matrix, dense_mass, adapt_mass_matrix),
        )
        super().__init__(model, None, method)


def tuned_nuts(
    model: Function,
    init_strategy: Function = init_to_uniform,
    forward_mode_differentiation: bool = False,
) -> LangevinKernel:
    """The sampler "exact" of `sample_posterior`. Under `MCMC`, NumPyro's `NUTS` serves."""
    method = ExactMethod(init_strategy=init_strategy, forward_mode=forward_mode_differentiation)
    return LangevinKernel(model, None, method)


def _optional(name: str, value: Any) -> float | None:
    return None if value is None else require_positive(name, value)


def require_strategy(init_strategy: Any) -> None:
    if not callable(init_strategy):
        raise InputError(
            f"init_strategy={init_strategy!r} is not callable. Give one of NumPyro's, such as "
            "init_to_median or init_to_value(values=...)."
        )


def _switch(name: str, value: Any) -> bool | None:
    if not isinstance(value, bool | None):
        raise InputError(f"{name}={value!r} is unknown. Give True, False or None.")
    return value


def may_reparameterize(value: Any) -> bool:
    return _switch("reparameterize", value) is not False


def _shared(
    init_strategy: Function, inverse_mass_matrix: Any, dense_mass: Any, adapt_mass_matrix: bool
) -> dict[str, Any]:
    require_strategy(init_strategy)
    if not isinstance(dense_mass, bool | list | None):
        raise InputError(f"dense_mass={dense_mass!r} is unknown. Give True, False or None.")
    return {
        "init_strategy": init_strategy,
        "inverse_mass_matrix": inverse_mass_matrix,
        # NUTS's list of dense blocks asks for less than the default gives.
        "dense_mass": None if isinstance(dense_mass, list) else dense_mass,
        "adapt_mass_matrix": bool(adapt_mass_matrix),
    }
