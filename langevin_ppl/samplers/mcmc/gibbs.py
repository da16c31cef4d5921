"""What a kernel needs as a block of `numpyro.infer.Gibbs`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from numpyro import handlers

from langevin_ppl._compat.jaxprs import used_arguments
from langevin_ppl._compat.numpyro_internals import GIBBS_SITES_KWARG
from langevin_ppl.density.inspection import feasible_value
from langevin_ppl.density.replay import at_values
from langevin_ppl.errors import InputError


def is_block(model_kwargs: Mapping[str, Any] | None) -> bool:
    return GIBBS_SITES_KWARG in (model_kwargs or {})


def constrain_block(
    model: Callable[..., Any], model_args: tuple, model_kwargs: Mapping[str, Any], z: Any
) -> dict[str, Any]:
    """Constrain a block's own sites. `Gibbs` may ask without giving the other blocks' values."""
    own = at_values(partial(model, *model_args, **model_kwargs), z)
    filled = handlers.seed(handlers.substitute(own, substitute_fn=feasible_value), 0)
    trace = handlers.trace(filled).get_trace()
    return {name: trace[name]["value"] for name in z}


def require_own_supports(
    model: Callable[..., Any], model_args: tuple, model_kwargs: Mapping[str, Any], z: Any
) -> None:
    """Refuse a block whose supports move with another block, which `Gibbs` would get wrong."""
    others = model_kwargs[GIBBS_SITES_KWARG]

    def constrain(others: Mapping[str, Any], z: Any) -> Any:
        return constrain_block(model, model_args, {**model_kwargs, GIBBS_SITES_KWARG: others}, z)

    used = used_arguments(constrain, others, z)[0]
    if needed := [name for name, is_used in used.items() if is_used]:
        raise InputError(
            f"The supports of the sites {sorted(z)} depend on {needed}, which another Gibbs block "
            "samples. Put them in one block."
        )
