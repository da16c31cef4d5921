"""`diagnose`: the verdict on draws from any source."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import Bias, Diagnosis, adapter, diagnose_arrays
from langevin_ppl.diagnostics.datasets import deterministic_sites, from_dataset
from langevin_ppl.diagnostics.diagnosis import chosen_names
from langevin_ppl.diagnostics.frames import from_frame
from langevin_ppl.errors import InputError

# NumPyro's kernels that leave the posterior exactly invariant. HMCECS is approximate, and a Gibbs
# sampler is only as exact as its blocks.
_EXACT_KERNELS = {"HMC", "NUTS", "BarkerMH", "SA", "AIES", "ESS", "MixedHMC", "DiscreteHMCGibbs"}

Run = tuple[Mapping[str, Any], dict[str, Any]]


def diagnose(draws: Any, *, var_names: str | Sequence[str] | None = None) -> Diagnosis:
    """Say whether draws can be trusted, and if not, why and what to do.

    Args:
        draws: A `Posterior` or `RegressionFit`; a NumPyro `MCMC` that has run, with any kernel;
            ArviZ data; a dictionary of `[chain, draw, ...]` arrays; or a data frame with a row per
            draw and a `chain` column.
        var_names: The sites to judge. All by default.

    >>> import numpy as np
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> diagnose({"x": draws}).ok
    True
    >>> diagnose({"x": draws + np.arange(4)[:, None]}).ok
    False
    """
    known = existing_diagnosis(draws)
    if known is not None and var_names is None:
        return known
    samples, context = _read(draws) if known is None else _from_diagnosis(known)
    if var_names is not None:
        samples = {name: samples[name] for name in chosen_names(var_names, samples)}
    return diagnose_arrays(samples, **context)


def existing_diagnosis(result: Any) -> Diagnosis | None:
    """The diagnosis that one of our own results is, or carries."""
    for holder in (result, getattr(result, "posterior", None)):
        for candidate in (holder, getattr(holder, "diagnosis", None)):
            if isinstance(candidate, Diagnosis):
                return candidate
    return None


def _from_diagnosis(known: Diagnosis) -> Run:
    # What the sampler found wrong stays wrong, whichever sites are looked at.
    return known.samples, {
        "bias": known.bias,
        "problems": [problem for problem in known.problems if problem not in known.draw_problems],
        "target_ess": known.target_ess,
        "deterministic": known.deterministic,
    }


def _read(draws: Any) -> Run:
    if (groups := adapter.groups_of(draws)) is not None:
        return _from_arviz(groups)
    if isinstance(draws, pd.DataFrame):
        samples, diverging = from_frame(draws)
        return samples, {"diverging": diverging}
    if hasattr(draws, "get_samples") and hasattr(draws, "sampler"):
        return _from_mcmc(draws)
    if isinstance(draws, Mapping) or hasattr(draws, "__array__"):
        return _flattened(draws), {}
    hint = "Read a saved file with load() first." if isinstance(draws, str | os.PathLike) else ""
    raise InputError(
        f"A {type(draws).__name__} holds no draws to diagnose. Give a Posterior, a NumPyro MCMC, "
        f"ArviZ data, or a dictionary of [chain, draw, ...] arrays. {hint}".strip()
    )


def _flattened(tree: Any, prefix: str = "") -> dict[str, Any]:
    """Nested dictionaries under dotted names. A bare array is named x."""
    if not isinstance(tree, Mapping):
        return {prefix.removesuffix(".") if prefix else "x": tree}
    flat = {}
    for name, branch in tree.items():
        flat.update(_flattened(branch, f"{prefix}{name}."))
    return flat


def _from_arviz(groups: Mapping[str, Any]) -> Run:
    if "posterior" not in groups:
        raise InputError(
            f"The data have no posterior group, only {list(groups)}. Pass the group to judge."
        )
    stats = groups.get("sample_stats", {})
    return from_dataset(groups["posterior"]), {
        "deterministic": deterministic_sites(groups["posterior"]),
        "diverging": np.asarray(stats["diverging"]) if "diverging" in stats else None,
    }


def _from_mcmc(mcmc: Any) -> Run:
    import jax

    from langevin_ppl.inference.bias.decision import check_mcmc

    if mcmc.last_state is None:
        raise InputError("This MCMC has no draws yet. Call mcmc.run(...) first.")
    # A kernel with a potential_fn draws any pytree, or a bare array.
    sites = mcmc.get_samples(group_by_chain=True)
    samples = {
        jax.tree_util.keystr(path, simple=True, separator=".") or "x": values
        for path, values in jax.tree.leaves_with_path(sites)
    }
    context: dict[str, Any] = {}
    latent = getattr(mcmc.last_state, mcmc.sampler.sample_field, None)
    if isinstance(latent, Mapping):
        context["deterministic"] = [name for name in sites if name not in latent]
    if (checked := check_mcmc(mcmc)) is not None:
        context["bias"], context["problems"] = checked
    else:
        context["bias"] = _bias_of_other_kernel(type(mcmc.sampler))
        context["diverging"] = _divergences(mcmc.get_extra_fields(group_by_chain=True))
    return samples, context


def _bias_of_other_kernel(kernel: type) -> Bias:
    if kernel.__name__ in _EXACT_KERNELS and kernel.__module__.startswith("numpyro."):
        return Bias(
            "exact", f"{kernel.__name__} is exact, so there is no step-size bias.", 0.0, 0.0
        )
    return Bias(message=f"Step-size bias was not checked: there is no check for {kernel.__name__}.")


def _divergences(fields: Mapping[str, Any]) -> np.ndarray | None:
    flags = [np.asarray(values) for name, values in fields.items() if name.endswith("diverging")]
    return np.any(flags, axis=0) if flags else None
