"""The chance of lasting beyond a time: by the model, and by Kaplan and Meier's estimate."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from langevin_ppl.errors import InputError
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.results.averages import Averages
from langevin_ppl.regression.results.population import Population
from langevin_ppl.regression.results.predictive import Mixture, require_precisions

_DEFAULT_TIMES = 10


def checked_times(times: Any, fitted: Observations) -> np.ndarray:
    """By default, round ones across the fitted range."""
    if times is None:
        low, high = min(fitted.y.min(), 0), fitted.y.max()
        step = float(f"{(high - low) / _DEFAULT_TIMES:.1g}") or 1.0
        return (step * np.arange(low // step + 1, high // step + 1)).round(12)
    try:
        values = np.atleast_1d(np.asarray(times, float))
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim > 1 or not values.size or not np.isfinite(values).all():
        raise InputError(f"times={times!r} cannot be used. Give numbers, such as [30, 365].")
    return values


def lasting(mixture: Mixture, data: Observations, eta: np.ndarray, times: np.ndarray) -> Any:
    """`[row, draw, time]`, counted from the start, also for a row that entered later."""
    require_precisions(data)
    frozen = mixture.frozen(data.untruncated(), eta)
    return np.stack([1 - frozen.cdf(time) for time in times], axis=-1)


def survival_curves(population: Population, times: np.ndarray) -> Averages:
    family = population.mixture.family
    if family.support.labels is not None or family.support.is_circular:
        raise InputError(
            f"The response of the {family.name} family is not a time or a size, so it has no "
            "survival curve. Use means."
        )
    if family.is_working:
        raise InputError(
            "A survival curve needs the response's distribution, of which only one quantile was "
            "fitted. Use a family such as weibull or lognormal."
        )
    draws = replace(population, quantity=partial(lasting, times=times)).average()
    axes = (population.names, population.labels), (["time"], [(x,) for x in times])
    return Averages.of(np.moveaxis(draws, 1, -1), *axes)


def is_right_censored(data: Observations) -> bool:
    """Whether that and late entry are all that hides the response, as Kaplan and Meier need."""
    return data.additions.keys().isdisjoint(("high", "ceiling"))


def follow_up(data: Observations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """When each row came under watch, when it left, and whether with an event."""
    censored = data.additions.get("censored", np.zeros(len(data.y), bool))
    ends = np.where(censored, data.additions.get("low", 0), data.y)
    return data.additions.get("floor", np.full(len(ends), -np.inf)), ends, ~censored


def kaplan_meier(data: Observations, times: np.ndarray) -> np.ndarray:
    """NaN past the last row's time."""
    (starts, ends, is_event), counts = follow_up(data), data.counts
    events, places = np.unique(ends[is_event], return_inverse=True)

    def before(x: np.ndarray) -> np.ndarray:
        return np.bincount(events.searchsorted(x, "right"), counts, len(events) + 1).cumsum()[:-1]

    hazards = np.bincount(places, counts[is_event]) / (before(starts) - before(ends))
    curve = np.append(1.0, np.cumprod(1 - hazards))[events.searchsorted(times, "right")]
    return np.where((times <= ends.max()) | (curve == 0), curve, np.nan)
