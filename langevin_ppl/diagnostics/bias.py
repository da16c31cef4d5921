"""The step-size bias of an unadjusted sampler, as a result and as an estimate from arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import thresholds
from langevin_ppl.diagnostics.problem import Code

BiasStatus = Literal["exact", "small", "large", "unclear", "not checked"]
# The statuses that fail a run, with the code of the problem that each is.
FAILING: dict[BiasStatus, Code] = {"large": "large_bias", "unclear": "unclear_bias"}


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


def extrapolated_errors(coarse: np.ndarray, fine: np.ndarray, order: int) -> np.ndarray:
    """The coarse chain's errors of mean and SD, by Richardson extrapolation to a step of zero.

    Each input is `[..., 2, scalar]`: first and second moments, at one step and at half of it.
    The precision is extrapolated, not the variance, which is exact for ULA on a Gaussian.
    """
    gain = 2**order / (2**order - 1)
    means = [moments[..., 0, :] for moments in (coarse, fine)]
    precisions = [1 / (m[..., 1, :] - m[..., 0, :] ** 2) for m in (coarse, fine)]
    true_precision = precisions[0] + gain * (precisions[1] - precisions[0])
    true_precision = np.maximum(true_precision, precisions[1] / 4)
    mean_error = gain * (means[0] - means[1]) * np.sqrt(true_precision)
    return np.stack([mean_error, np.sqrt(true_precision / precisions[0]) - 1], axis=-2)


def bias_table(
    names: Sequence[str], coarse: np.ndarray, fine: np.ndarray, order: int
) -> pd.DataFrame:
    """`extrapolated_errors` from batch means `[batch, 2, scalar]`, with jackknife errors."""
    count = len(coarse)
    with np.errstate(all="ignore"):
        errors = extrapolated_errors(coarse.mean(0), fine.mean(0), order)
        left_out = [(batches.sum(0) - batches) / (count - 1) for batches in (coarse, fine)]
        spread = extrapolated_errors(left_out[0], left_out[1], order).std(0) * np.sqrt(count - 1)
    columns = {
        "mean_error": errors[0],
        "mean_error_se": spread[0],
        "sd_error": errors[1],
        "sd_error_se": spread[1],
    }
    return pd.DataFrame(columns, index=pd.Index(names))


def judge_bias(table: pd.DataFrame, noise_limit: np.ndarray) -> tuple[Bias, np.ndarray, bool]:
    """The finding, which scalars are at fault, and whether a longer check would not change it.

    A standard error above its scalar's `noise_limit` leaves the matter unclear, and so does
    an estimate of twice the limit that is only probably real.
    """
    errors = table[["mean_error", "sd_error"]].to_numpy()
    noise = table[["mean_error_se", "sd_error_se"]].to_numpy()
    # Among many scalars some estimates are large by chance.
    chance = NormalDist().inv_cdf(1 - thresholds.BIAS_FALSE_ALARM_RATE / errors.size) * noise
    evidence = np.nan_to_num(abs(errors) - chance, nan=-np.inf)
    worst_mean, worst_sd = evidence.argmax(0)
    found = (
        f"a shift of {errors[worst_mean, 0]:+.2f} ± {noise[worst_mean, 0]:.2f} SD in the mean of "
        f"{table.index[worst_mean]} and of {errors[worst_sd, 1]:+.1%} ± {noise[worst_sd, 1]:.1%} "
        f"in the SD of {table.index[worst_sd]}"
    )
    large = (abs(errors) > thresholds.BIAS_LIMIT) & (evidence > thresholds.PROVEN_BIAS)
    probable = abs(errors) > np.maximum(thresholds.ALARMING_SHARE_OF_CHANCE * chance, 2 * noise)
    alarming = probable & (abs(errors) > thresholds.ALARMING_BIAS)
    too_noisy = ~(noise <= noise_limit[:, None]) & np.isfinite(noise_limit)[:, None]
    at_fault = (large if large.any() else alarming | too_noisy).any(axis=1)
    status: BiasStatus
    if large.any():
        sharp = noise < thresholds.SETTLED_RELATIVE_NOISE * abs(errors)
        status, settled = "large", bool(sharp[large].any())
        message = f"The step size biases the draws: a coupled run at half the step finds {found}."
    elif at_fault.any():
        status, settled = "unclear", False
        message = (
            "Step-size bias could not be ruled out: a coupled run at half the step was too noisy, "
            f"and finds {found}."
        )
    else:
        margins = (abs(errors) + 2 * noise)[np.isfinite(noise_limit)]
        status, settled = "small", bool((margins < thresholds.SETTLED_SMALL_BIAS).all())
        message = f"Step-size bias is small: a coupled run at half the step finds at most {found}."
    largest = float(abs(errors[worst_mean, 0])), float(errors[worst_sd, 1])
    return Bias(status, message, *largest, table), at_fault, settled
