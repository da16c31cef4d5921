"""The posterior of the discrete sites that sampling summed out, and their part in a prediction."""

import warnings
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from langevin_ppl._compat.numpyro_internals import was_scanned
from langevin_ppl.density.discrete import FAILED, draw_states
from langevin_ppl.density.inspection import inspect_model
from langevin_ppl.density.replay import Site, is_latent
from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.inference.results.predictive import (
    SiteDraws,
    at_draw,
    is_likelihood,
    map_draws,
    precision_of,
    trace_at,
)

Model = Callable[[], Any]


def posterior_states(fitted: Model, draws: SiteDraws, seed: int) -> dict[str, np.ndarray]:
    """For each draw, one of the discrete sites given it and the observations of `fitted`."""
    with precision_of(draws):
        sites = inspect_model(fitted, include_params=False)

    def run(key: jax.Array, draw: dict[str, Any]) -> tuple[None, dict[str, jax.Array]]:
        # A stream apart from the prediction's, which has the same seed.
        key = jax.random.fold_in(key, 2)
        return None, draw_states(fitted, partial(at_draw, draw=draw), sites, key)

    states = map_draws(run, draws, seed)
    for name, values in states.items():
        if (values == FAILED).any():
            raise InputError(
                f"The probabilities of the states of {name!r} are not finite at some draws. Keep "
                "every probability above 0, or call numpyro.enable_x64() before sampling."
            )
    return states


def _outline(model: Model, draws: SiteDraws) -> dict[str, Site]:
    """What a run shows of each sample site, without its values."""
    sites: dict[str, Site] = {}

    def run(draw: Mapping[str, Any]) -> None:
        for name, site in trace_at(model, draw, 0).items():
            if site["type"] == "sample":
                sites[name] = {
                    "shape": np.shape(site["value"]),
                    "plates": {frame.name for frame in site["cond_indep_stack"]},
                    "scanned": was_scanned(site),
                    "observed": is_likelihood(site),
                    "open": is_latent(site) and name not in draw,
                }

    with precision_of(draws):
        jax.eval_shape(run, {name: values[0, 0] for name, values in draws.items()})
    return sites


def _shared(sites: Mapping[str, Site], names: Collection[str]) -> list[str]:
    """Those of `names` that many rows share. New rows bring their own value of any other."""
    data = [x for k, x in sites.items() if k not in names and (x["observed"] or x["open"])]
    finest = [x["plates"] for x in data if not any(x["plates"] < y["plates"] for y in data)]
    return [
        name
        for name, site in sites.items()
        if name in names and site["open"] and not site["scanned"]
        if not (site["plates"] and site["plates"] in finest)
    ]


def states_for(
    new: Model, fitted: Model | None, names: Collection[str], draws: SiteDraws, seed: int
) -> dict[str, np.ndarray]:
    """The draws of the summed-out sites `names` that carry over from the fit to the model `new`."""
    if fitted is not None and _is_same_call(new, fitted):
        return posterior_states(fitted, draws, seed)
    sites = _outline(new, draws)
    if not (shared := _shared(sites, names)):
        return {}
    if fitted is None:
        if any(site["open"] for name, site in sites.items() if name not in names):
            raise InputError(
                f"The posterior of the discrete sites {shared} follows from the data of the fit, "
                "which a loaded posterior does not hold. Give those data, with their "
                "observations, or predict before saving."
            )
        _warn(
            f"A loaded posterior holds no draws of {shared}, so they are drawn given the "
            "observations in these arguments, which must be those of the fit."
        )
    states = posterior_states(fitted or new, draws, seed)
    if resized := [name for name in shared if states[name].shape[2:] != sites[name]["shape"]]:
        _warn(
            f"These arguments give the discrete sites {resized} another shape than in the fit, so "
            "they are taken as new and drawn from their prior. Keep the sizes of their plates to "
            "use their posterior."
        )
    return {name: states[name] for name in shared if name not in resized}


def _is_same_call(new: Model, fitted: Model) -> bool:
    assert isinstance(new, partial) and isinstance(fitted, partial)
    ours, theirs = (dict(jax.tree.leaves_with_path((x.args, x.keywords))) for x in (new, fitted))
    alike = new.func == fitted.func and ours.keys() == theirs.keys()
    return alike and all(_is_equal(ours[path], theirs[path]) for path in ours)


def _is_equal(one: Any, other: Any) -> bool:
    if one is other:
        return True
    one, other = np.asarray(one), np.asarray(other)
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")


def _warn(message: str) -> None:
    warnings.warn(message, LangevinWarning, stacklevel=4)
