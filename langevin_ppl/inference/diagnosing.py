"""`diagnose`: the verdict on draws from any source."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import Diagnosis, adapter, diagnose_arrays
from langevin_ppl.diagnostics.datasets import deterministic_sites, from_dataset
from langevin_ppl.diagnostics.diagnosis import chosen_sites
from langevin_ppl.diagnostics.frames import from_frame
from langevin_ppl.errors import InputError

# Draws by site, and the arguments of `diagnose_arrays` that came with them.
Source = tuple[Mapping[str, Any], dict[str, Any]]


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
    if hasattr(draws, "get_samples") and hasattr(draws, "sampler"):
        from langevin_ppl.inference.finished_mcmc import diagnose_mcmc

        return diagnose_mcmc(draws, var_names)
    samples, context = _read(draws) if known is None else _from_diagnosis(known)
    return diagnose_arrays(chosen_sites(samples, var_names), **context)


def existing_diagnosis(result: Any) -> Diagnosis | None:
    """The diagnosis that one of our own results is, or carries."""
    for holder in (result, getattr(result, "posterior", None)):
        for candidate in (holder, getattr(holder, "diagnosis", None)):
            if isinstance(candidate, Diagnosis):
                return candidate
    return None


def _from_diagnosis(known: Diagnosis) -> Source:
    # What the sampler found wrong stays wrong, whichever sites are looked at.
    return known.samples, {
        "bias": known.bias,
        "problems": [finding for finding in known.findings if not finding.from_draws],
        "target_ess": known.target_ess,
        "deterministic": known.deterministic,
        "by_logarithm": known.bias.status != "not checked",
    }


def _read(draws: Any) -> Source:
    if (groups := adapter.groups_of(draws)) is not None:
        return _from_arviz(groups)
    if isinstance(draws, pd.DataFrame):
        samples, diverging = from_frame(draws)
        return samples, {"diverging": diverging}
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


def _from_arviz(groups: Mapping[str, Any]) -> Source:
    if "posterior" not in groups:
        raise InputError(
            f"The data have no posterior group, only {list(groups)}. Pass the group to judge."
        )
    stats = groups.get("sample_stats", {})
    return from_dataset(groups["posterior"]), {
        "deterministic": deterministic_sites(groups["posterior"]),
        "diverging": np.asarray(stats["diverging"]) if "diverging" in stats else None,
    }
