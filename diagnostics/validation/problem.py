"""A model with known posterior moments, and how far a set of draws is from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Samples = Mapping[str, np.ndarray]
Moments = Mapping[str, tuple[ArrayLike, ArrayLike]]


@dataclass(frozen=True, eq=False)
class Problem:
    """A NumPyro model, its data and the right answer.

    Attributes:
        moments: The true mean and SD of each quantity that is judged.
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

    def standardised(self, samples: Samples) -> np.ndarray:
        """The judged scalars, shifted and scaled so that the truth has mean 0 and SD 1."""
        pairs = [np.broadcast_arrays(*pair) for pair in self.moments.values()]
        mean, sd = (np.concatenate([np.ravel(pair[i]) for pair in pairs]) for i in (0, 1))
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
