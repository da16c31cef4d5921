"""What to write in place of a keyword that NumPyro's `NUTS` or `MCMC` takes and we do not."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from langevin_ppl.errors import InputError

_ALWAYS = "Leave it out"
_NO_LENGTH = "These kernels build no tree, and tune their own lengths. Leave it out."
_EQUIVALENTS = {
    "target_accept_prob": "Langevin chooses its own rate. For shorter steps, as from a higher "
    "target_accept_prob, give Langevin a tolerance below its default of 0.04, such as 0.01.",
    "step_size": "Langevin tunes its step: give it a tolerance below 0.04 for a shorter one. ULA, "
    "MALA and SGLD take a fixed step_size.",
    "adapt_step_size": "The step is tuned unless you give ULA, MALA or SGLD a step_size.",
    "find_heuristic_step_size": f"{_ALWAYS}: tuning always searches for a first step.",
    "regularize_mass_matrix": f"{_ALWAYS}: the mass matrix is always regularised.",
    "kinetic_fn": f"{_ALWAYS}: the momentum is Normal, and inverse_mass_matrix sets its scale.",
    "max_tree_depth": f"{_NO_LENGTH} Langevin's steps_per_draw bounds the work of a draw of "
    "MCMC, and sample_posterior's max_steps that of a run.",
    "trajectory_length": f"{_NO_LENGTH} Langevin's nearest equivalent is 1 / friction.",
    "num_steps": "Langevin's steps_per_draw sets the steps from one draw of MCMC to the next.",
    "rng_key": "Give the key as seed=.",
    "random_seed": "Give it as seed=.",
    "chain_method": f"{_ALWAYS}: chains are vectorised, and chain_devices spreads them.",
    "jit_model_args": f"{_ALWAYS}: new data of the same shape never compile again.",
    "extra_fields": f"{_ALWAYS}: sample_stats has lp and diverging.",
    "postprocess_fn": f"{_ALWAYS}, and record what you need with numpyro.deterministic.",
}


class UnknownKeywordError(InputError, TypeError):
    """A `TypeError` too, as Python's own refusal of a keyword is."""


def refuse_keywords(
    callee: Callable[..., Any],
    unknown: Mapping[str, Any],
    model: Any,
    how_to_pass: str,
    kernel_options: Collection[str] = (),
) -> None:
    """Raise if `callee` was given `unknown` keywords, with the equivalent of the first.

    Args:
        how_to_pass: The way to give the model a keyword, with `{0}` for its name.
        kernel_options: Keywords that belong to the kernel which `callee` makes.
    """
    if not unknown:
        return
    name, of_model = next(iter(unknown)), _parameters(model)
    own = [known for known in _parameters(callee) if known != "unknown"]
    to_model = how_to_pass.format(name)
    if name in of_model:
        remedy = f"It is an argument of the model: {to_model}."
    elif name in kernel_options:
        remedy = f"It is an option of the kernel: sampler=lambda m: Langevin(m, {name}=...)."
    elif name in _EQUIVALENTS:
        remedy = _EQUIVALENTS[name]
    elif close := difflib.get_close_matches(name, own, 1):
        remedy = f"Did you mean {close[0]}=? If it is meant for the model, {to_model}."
    else:
        remedy = f"If it is meant for the model, {to_model}."
    raise UnknownKeywordError(f"{callee.__name__} does not take {name}=. {remedy}")


def _parameters(function: Any) -> list[str]:
    with suppress(TypeError, ValueError):
        return list(inspect.signature(function).parameters)
    return []
