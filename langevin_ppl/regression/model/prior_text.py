"""Priors as text: 'Normal(0, 10)' to a distribution, and back."""

import inspect
import math
import re
from typing import Any

import numpy as np
import numpyro.distributions as dist

from langevin_ppl.errors import InputError
from langevin_ppl.regression.model.horseshoe import Horseshoe

_NAMES = (
    *("Normal", "StudentT", "Cauchy", "Laplace", "Logistic", "Uniform", "TruncatedNormal"),
    *("HalfNormal", "HalfCauchy", "Exponential", "Gamma", "InverseGamma", "LogNormal", "Beta"),
    *("HalfStudentT", "Horseshoe"),
)


class HalfStudentT(dist.FoldedDistribution):
    """The size of a Student-t about zero, which is brms's usual prior for an SD."""

    pytree_data_fields = ("df", "scale")

    def __init__(self, df: float, scale: float = 1.0) -> None:
        if isinstance(scale, float) and not (df > 0 and scale > 0):
            raise ValueError("df and scale must be positive")
        self.df, self.scale = df, scale
        super().__init__(dist.StudentT(df, 0.0, scale))


def folded(prior: dist.Distribution) -> dist.Distribution:
    """For a positive parameter, a prior that is symmetric about zero means its half, as in Stan."""
    if type(prior) not in (dist.Normal, dist.Cauchy, dist.StudentT) or prior.loc != 0:
        return prior
    if isinstance(prior, dist.StudentT):
        return HalfStudentT(float(prior.df), float(prior.scale))
    return (dist.HalfNormal if isinstance(prior, dist.Normal) else dist.HalfCauchy)(prior.scale)


def parse_prior(text: str) -> Any:
    """A listed distribution with numbers as its arguments, or a bare number."""
    call = re.fullmatch(r"\s*(?:dist\.)?([\w-]+)\s*\(([^()]*)\)\s*", text)
    known = {name.lower(): name for name in _NAMES}
    try:
        if call is None:
            return float(text)
        name = known[re.sub("[-_]", "", call[1].lower())]
        family = {"HalfStudentT": HalfStudentT, "Horseshoe": Horseshoe}.get(name) or getattr(
            dist, name
        )
        pairs = [part.rpartition("=") for part in call[2].split(",") if part.strip()]
        keywords = {key.strip(): float(number) for key, _, number in pairs if key}
        return family(*(float(number) for key, _, number in pairs if not key), **keywords)
    except (AssertionError, KeyError, TypeError, ValueError):
        raise InputError(
            f"Cannot use the prior {text!r}. Write a distribution with valid numbers as NumPyro "
            f"takes them, such as Normal(0, 10). Choose from {', '.join(_NAMES)}."
        ) from None


def number_text(value: Any) -> str:
    """Four significant digits, without an exponent for everyday sizes."""
    number = float(value)
    return f"{number:.0f}" if 1e4 <= abs(number) < 1e9 else f"{number:z.4g}"


def describe(prior: Any, position: int = 0) -> str:
    """The prior of one parameter. `position` picks its entry from a prior for several."""
    if not isinstance(prior, dist.Distribution):
        return f"fixed at {number_text(prior)}"
    parts = []
    for name in inspect.signature(type(prior).__init__).parameters:
        value: Any = getattr(prior, name, None)
        if isinstance(value, dist.Distribution):
            parts.append(describe(value, position))
        elif isinstance(value, int | float) or hasattr(value, "dtype"):
            entries = np.ravel(value)
            parts.append(
                number_text(entries[position % len(entries)] if len(entries) else math.nan)
            )
    return f"{type(prior).__name__}({', '.join(parts)})"
