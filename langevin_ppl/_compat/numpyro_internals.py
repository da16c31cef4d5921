"""What we need of NumPyro's sites and `MCMC`, beyond its documented interface."""

from collections.abc import Callable, Mapping
from typing import Any

from numpyro.distributions.util import validate_sample as validate_sample
from numpyro.infer.gibbs import GIBBS_SITES_KWARG as GIBBS_SITES_KWARG
from numpyro.infer.mcmc import MCMC, MCMCKernel
from numpyro.util import is_prng_key as is_prng_key

Site = Mapping[str, Any]


class ResumableKernel(MCMCKernel):
    """A kernel whose steps do not depend on `init`, which `MCMC` then skips on resuming."""

    _sample_fn = True


def model_arguments(mcmc: MCMC) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Those of the last run."""
    return mcmc._args, mcmc._kwargs


def scan_step(site: Site) -> Any:
    """The index of the step, for a site that is being run inside `scan`, and else None."""
    return site["infer"].get("_scan_current_index")


def was_scanned(site: Site) -> bool:
    """Whether a site of a finished trace has a leading axis for the steps of a `scan`."""
    return bool(site.get("_control_flow_done"))


def plate_sizes(message: Site) -> tuple[int, int | None]:
    """A plate's size, and its subsample size if it has one."""
    return message["args"]


def choose_rows(message: dict[str, Any], rows: Any) -> None:
    """Make a plate take these rows, and scale its sites by its size over their number."""
    message["args"], message["value"] = (plate_sizes(message)[0], len(rows)), rows


def enumerated_log_density(
    model: Callable[[], Any], first_dim: int, substitute: Callable[[Any], Any]
) -> tuple[Any, dict[str, Site]]:
    """The log density of `substitute(model)` summed over its discrete sites, and the trace."""
    from numpyro.contrib import funsor

    enumerated = funsor.enum(funsor.config_enumerate(model), first_dim)
    return funsor.log_density(substitute(enumerated), (), {}, {})


def named_axes(site: Site) -> set[str]:
    """In that trace, the plates and discrete sites that a site varies with."""
    return {axis.removeprefix("_PREV_") for axis in site["infer"]["dim_to_name"].values()}
