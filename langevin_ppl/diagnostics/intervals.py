"""A central interval, given by the probability within it."""

import numbers

import numpy as np

from langevin_ppl.errors import InputError


def tail_probabilities(interval: float) -> np.ndarray:
    """The probabilities at the two ends of a central interval."""
    if not isinstance(interval, numbers.Real) or not 0 < interval < 1:
        raise InputError(f"interval={interval!r} cannot be used. Give a probability, such as 0.9.")
    return np.array([1 - interval, 1 + interval]) / 2


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def end_names(interval: float) -> dict[str, str]:
    """Headings for the columns `lower` and `upper`."""
    return dict(zip(("lower", "upper"), map(percent, tail_probabilities(interval)), strict=True))
