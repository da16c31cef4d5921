"""A model with a known posterior, and how far a set of draws is from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from truth import TAIL, Answer

Samples = Mapping[str, np.ndarray]
Moments = Mapping[str, Answer | tuple[ArrayLike, ArrayLike]]


def logs_of(*scales: str) -> Callable[[Samples], Samples]:
    """A `derive` that judges these sites as logs, where a missed neck shows."""
    return lambda samples: {**samples, **{site: np.log(samples[site]) for site in scales}}


@dataclass(frozen=True, eq=False)
class Problem:
    """A NumPyro model, its data and the right answer.

    Attributes:
        moments: The true mean and SD of each quantity that is judged. `tail_error` needs
            a whole `Answer`, with the 5% and 95% quantiles.
        derive: From the sites' draws to the judged quantities, where those are not sites.
        sampler: What to pass to `sample_posterior`; None is the default sampler.
    """

    model: Callable[..., Any]
    moments: Moments
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    kind: str = ""
    sampler: Any = None
    derive: Callable[[Samples], Samples] = dict

    @property
    def is_regression(self) -> bool:
        return self.kind == "regression"

    def judged(self, samples: Samples) -> np.ndarray:
        """The judged scalars side by side, as `[chain, draw, scalar]`."""
        quantities = self.derive(samples)
        blocks = [np.asarray(quantities[name], dtype=float) for name in self.moments]
        return np.concatenate([block.reshape(*block.shape[:2], -1) for block in blocks], axis=-1)

    def truth(self) -> np.ndarray:
        """The known values as `[statistic, scalar]`, in the order of `Answer`."""
        blocks = [np.array(np.broadcast_arrays(*known)) for known in self.moments.values()]
        return np.hstack([block.reshape(len(block), -1) for block in blocks])

    def standardised(self, samples: Samples) -> np.ndarray:
        """The judged scalars, shifted and scaled so that the truth has mean 0 and SD 1."""
        mean, sd = self.truth()[:2]
        judged = self.judged(samples)
        if judged.shape[-1] != mean.size:
            raise ValueError(f"{judged.shape[-1]} scalars were drawn, {mean.size} have moments.")
        return (judged - mean) / sd

    def errors(self, samples: Samples) -> tuple[float, float]:
        """The worst error of a mean, in true SDs, and the worst relative error of an SD.

        Draws that are not finite give infinite errors, which fail every comparison with a limit.
        """
        with np.errstate(all="ignore"):
            draws = self.standardised(samples)
            errors = np.abs([draws.mean(axis=(0, 1)), draws.std(axis=(0, 1), ddof=1) - 1])
        mean_error, sd_error = np.where(np.isfinite(errors), errors, np.inf).max(axis=1)
        return float(mean_error), float(sd_error)

    def tail_error(self, samples: Samples) -> float:
        """How far from 0.05 the share of draws beyond a true 5% or 95% quantile is, at worst."""
        _, _, low, high = self.truth()
        with np.errstate(all="ignore"):
            draws = self.judged(samples)
        if not np.isfinite(draws).all():
            return np.inf
        return float(np.abs(np.mean([draws < low, draws > high], axis=(1, 2)) - TAIL).max())
