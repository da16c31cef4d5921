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
_ERRORS = ["mean_error", "sd_error", "q5_error", "q95_error"]
_WEIGHTS = np.array([1, 1, thresholds.TAIL_WEIGHT, thresholds.TAIL_WEIGHT])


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
            `sd_error`, `q5_error` and `q95_error`, and for each its standard error, as
            `mean_error_se`. The last two are errors in the share of draws beyond the quantile.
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
    """The coarse chain's errors, by Richardson extrapolation to a step of zero.

    Each input is `[..., 4, scalar]`, at one step and at half of it: the first and second moments,
    and the shares of the two tails.
    The precision is extrapolated, not the variance, which is exact for ULA on a Gaussian.
    """
    gain = 2**order / (2**order - 1)
    means = [moments[..., 0, :] for moments in (coarse, fine)]
    precisions = [1 / (m[..., 1, :] - m[..., 0, :] ** 2) for m in (coarse, fine)]
    true_precision = precisions[0] + gain * (precisions[1] - precisions[0])
    true_precision = np.maximum(true_precision, precisions[1] / 4)
    mean_error = gain * (means[0] - means[1]) * np.sqrt(true_precision)
    moments = np.stack([mean_error, np.sqrt(true_precision / precisions[0]) - 1], axis=-2)
    return np.concatenate([moments, gain * (coarse - fine)[..., 2:, :]], axis=-2)


def bias_table(
    names: Sequence[str], coarse: np.ndarray, fine: np.ndarray, order: int
) -> pd.DataFrame:
    """`extrapolated_errors` from batch means `[batch, 4, scalar]`, with jackknife errors."""
    count = len(coarse)
    with np.errstate(all="ignore"):
        errors = extrapolated_errors(coarse.mean(0), fine.mean(0), order)
        left_out = [(batches.sum(0) - batches) / (count - 1) for batches in (coarse, fine)]
        spread = extrapolated_errors(left_out[0], left_out[1], order).std(0) * np.sqrt(count - 1)
    columns: dict[str, np.ndarray] = {}
    for name, error, noise in zip(_ERRORS, errors, spread, strict=True):
        columns |= {name: error, f"{name}_se": noise}
    return pd.DataFrame(columns, index=pd.Index(names))


def _finding(table: pd.DataFrame, scalar: int, kind: int) -> str:
    name = table.index[scalar]
    error, noise = table[[_ERRORS[kind], f"{_ERRORS[kind]}_se"]].iloc[scalar]
    if kind == 0:
        return f"{error:+.2f} ± {noise:.2f} SD in the mean of {name}"
    if kind == 1:
        return f"{error:+.1%} ± {noise:.1%} in the SD of {name}"
    side = "lower" if kind == 2 else "upper"
    return f"{error:+.3f} ± {noise:.3f} in the share of the {side} 5% tail of {name}"


def judge_bias(table: pd.DataFrame, noise_limit: np.ndarray) -> tuple[Bias, np.ndarray, bool]:
    """The finding, which scalars are at fault, and whether a longer check would not change it.

    A standard error above its `noise_limit`, which is `[scalar, 4]`, leaves the matter unclear,
    and so does an estimate of twice the limit that is only probably real.
    """
    errors = table[_ERRORS].to_numpy() * _WEIGHTS
    noise = table[[f"{name}_se" for name in _ERRORS]].to_numpy() * _WEIGHTS
    # Among many scalars some estimates are large by chance.
    chance = NormalDist().inv_cdf(1 - thresholds.BIAS_FALSE_ALARM_RATE / errors.size) * noise
    evidence = np.nan_to_num(abs(errors) - chance, nan=-np.inf)
    large = (abs(errors) > thresholds.BIAS_LIMIT) & (evidence > thresholds.PROVEN_BIAS)
    probable = abs(errors) > np.maximum(thresholds.ALARMING_SHARE_OF_CHANCE * chance, 2 * noise)
    alarming = probable & (abs(errors) > thresholds.ALARMING_BIAS)
    unclear = alarming | (~(noise <= noise_limit) & np.isfinite(noise_limit))
    margins = abs(errors) + 2 * noise
    worst_mean, worst_sd = evidence.argmax(0)[:2]
    found = f"a shift of {_finding(table, worst_mean, 0)} and of {_finding(table, worst_sd, 1)}"

    def worst(flagged: np.ndarray, badness: np.ndarray) -> str:
        return _finding(table, *divmod(int(np.where(flagged, badness, -np.inf).argmax()), 4))

    status: BiasStatus
    if large.any():
        sharp = noise < thresholds.SETTLED_RELATIVE_NOISE * abs(errors)
        status, settled = "large", bool(sharp[large].any())
        found = found if large[:, :2].any() else f"a shift of {worst(large, evidence)}"
        message = f"The step size biases the draws: a second run at half the step finds {found}."
    elif unclear.any():
        status, settled = "unclear", False
        message = (
            "Step-size bias could not be ruled out: a second run at half the step was too noisy, "
            f"and finds a shift of {worst(unclear, margins)}."
        )
    else:
        clear = margins[np.isfinite(noise_limit)] < thresholds.SETTLED_SMALL_BIAS
        status, settled = "small", bool(clear.all())
        message = f"Step-size bias is small: a second run at half the step finds at most {found}."
    largest = float(abs(errors[worst_mean, 0])), float(errors[worst_sd, 1])
    at_fault = (large if large.any() else unclear).any(axis=1)
    return Bias(status, message, *largest, table), at_fault, settled
