"""What we need of NumPyro's sites and `MCMC`, beyond its documented interface."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import jax
import numpyro
from numpyro import handlers
from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.distributions.util import validate_sample as validate_sample
from numpyro.infer.gibbs import GIBBS_SITES_KWARG as GIBBS_SITES_KWARG
from numpyro.infer.mcmc import MCMC, MCMCKernel
from numpyro.util import is_prng_key as is_prng_key

Site = Mapping[str, Any]
# An enumerated `scan` runs its first steps apart, with this before a name once for each step.
_EARLIER = "_PREV_"
_WRAPPERS = numpyro.distributions.ExpandedDistribution, numpyro.distributions.MaskedDistribution


class ResumableKernel(MCMCKernel):
    """A kernel whose steps do not depend on `init`, which `MCMC` then skips on resuming."""

    _sample_fn = True


def model_arguments(mcmc: MCMC) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Those of the last run."""
    return mcmc._args, mcmc._kwargs


def of_run(name: Literal["rng_key", "init_params"]) -> Any:
    """Those of all chains in the `MCMC.run` that is under way, which shows a chain only its own."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code is MCMC.run.__code__:
            return frame.f_locals[name]
    return None


def scan_step(site: Site) -> Any:
    """The index of the step, for a site that is being run inside `scan`, and else None."""
    return site["infer"].get("_scan_current_index")


def was_scanned(site: Site) -> bool:
    """Whether a site of a finished trace has a leading axis for the steps of a `scan`."""
    return bool(site.get("_control_flow_done"))


def mark_if_reversed(message: dict[str, Any], mark: str) -> None:
    """Put `mark` in the `infer` of each site of a `scan` that runs backwards.

    NumPyro would sum a chain of discrete states in the data's order all the same, so that scan is
    turned into a forward one over the reversed data.
    """
    if message["fn"] is not scan_wrapper or not message["args"][-1]:
        return
    step, first, data, length, _ = message["args"]
    step = handlers.infer_config(step, lambda _: {mark: True})
    message["args"] = step, first, data, length, True
    if message["kwargs"].get("enum"):
        flipped = partial(jax.tree.map, lambda x: x[::-1])

        def forwards(*_: Any, **options: Any) -> Any:
            last, (trace, out) = scan_wrapper(step, first, flipped(data), length, False, **options)
            return last, (trace, flipped(out))

        message["fn"] = forwards


def plate_sizes(message: Site) -> tuple[int, int | None]:
    """A plate's size, and its subsample size if it has one."""
    return message["args"]


def choose_rows(message: dict[str, Any], rows: Any) -> None:
    """Make a plate take these rows, and scale its sites by its size over their number."""
    message["args"], message["value"] = (plate_sizes(message)[0], len(rows)), rows


def mask_of(distribution: Any) -> Any:
    """Which entries of its batch count."""
    mask = True
    while isinstance(distribution, _WRAPPERS):
        if isinstance(distribution, numpyro.distributions.MaskedDistribution):
            mask = mask & distribution._mask
        distribution = distribution.base_dist
    return mask


def stands_for_a_prior(site: Site) -> bool:
    """Whether an observed site that is being run is a reparameteriser's record of a prior.

    Nothing in the site says so, but the calls that led to it do: either a reparameteriser is at
    work on a latent site, or one has just given this site a value that the model did not.
    """
    frame, nearest = inspect.currentframe(), True
    while frame := frame and frame.f_back:
        if frame.f_code is handlers.reparam.process_message.__code__:
            return frame.f_locals["msg"]["value"] is None
        if frame.f_code is numpyro.sample.__code__ and nearest:
            nearest = False
            if frame.f_locals["obs"] is None and _is_reparameterised(site):
                return True
    return False


def _is_reparameterised(site: Site) -> bool:
    stack = numpyro.primitives._PYRO_STACK
    configs: list[Any] = [x.config for x in stack if isinstance(x, handlers.reparam)]
    latent = {**site, "is_observed": False, "value": None}
    return any(x(latent) if callable(x) else x.get(site["name"]) for x in configs)


def enumerated_log_density(
    model: Callable[[], Any], first_dim: int, substitute: Callable[[Any], Any]
) -> tuple[Any, dict[str, Site]]:
    """The log density of `substitute(model)` summed over its discrete sites, and the trace."""
    from numpyro.contrib import funsor

    enumerated = funsor.enum(funsor.config_enumerate(model), first_dim)
    return funsor.log_density(substitute(enumerated), (), {}, {})


def plain_name(name: str) -> tuple[str, int]:
    """In that trace, a site's own name and how many steps it lies before the rest of its `scan`."""
    steps = 0
    while name.startswith(_EARLIER):
        name, steps = name.removeprefix(_EARLIER), steps + 1
    return name, steps


def axis_positions(site: Site) -> tuple[int | None, int | None]:
    """In that trace, the axes of a discrete site's own states and of its `scan`, if it has them."""
    axes = {name: axis for axis, name in site["infer"]["dim_to_name"].items()}
    time = next((axis for name, axis in axes.items() if name.startswith("_time")), None)
    return axes.get(site["name"]), time


def axis_names(site: Site) -> dict[int, str]:
    """In that trace, the plates and discrete sites that a site varies with, by their axes."""
    return {axis: plain_name(name)[0] for axis, name in site["infer"]["dim_to_name"].items()}
