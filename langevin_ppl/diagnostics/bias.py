"""The step-size bias of an unadjusted sampler, as a result and as an estimate from arrays."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

BiasStatus = Literal["exact", "small", "large", "unclear", "not checked"]


@dataclass(frozen=True, eq=False)
class Bias:
    """How far the step size moves the draws from the true posterior.

    Attributes:
        status: "exact" for a Metropolis-adjusted kernel; "small" or "large" against the limit;
            "unclear" when the check was too noisy to tell; "not checked" for bare draws.
        message: The finding and how it was reached, as a sentence.
        mean_error: The largest shift of a mean, in posterior SDs. NaN when not estimated.
        sd_error: The largest relative error of an SD; 0.15 means 15% too wide.
        table: When a check was run, a row per scalar with the columns `mean_error`,
            `mean_error_se`, `sd_error` and `sd_error_se`.
        gradient_evaluations: What the check cost.
    """

    status: BiasStatus = "not checked"
    message: str = "Step-size bias was not checked: the draws came without their sampler."
    mean_error: float = float("nan")
    sd_error: float = float("nan")
    table: pd.DataFrame | None = None
    gradient_evaluations: int = 0

    @property
    def variance_error(self) -> float:
        """The relative error of a variance that `sd_error` amounts to."""
        return (1 + self.sd_error) ** 2 - 1

    def __str__(self) -> str:
        return self.message
